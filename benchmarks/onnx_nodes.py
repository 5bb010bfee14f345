"""Read all of ONNX's node tests, and compare shapes and values: python -m benchmarks.onnx_nodes

It exits with 1 if any result is wrong, or if under 80% of those for common operators are read.
"""

import sys
from collections import Counter

from tests.frameworks.onnx_models import COMMON_OPERATORS, node_tests, operator_of, outcome

_GOAL = 0.8


def main() -> int:
    everything: Counter[str] = Counter()
    common: Counter[str] = Counter()
    for case in node_tests():
        try:
            result = outcome(case)
        except Exception as error:
            result = "wrong"
            print(f"{case.name}: {type(error).__name__}: {' '.join(str(error).split())[:200]}")
        everything[result] += 1
        if operator_of(case) in COMMON_OPERATORS:
            common[result] += 1
    for title, counts in (("all tests", everything), ("common operators", common)):
        shares = ", ".join(f"{number} {result}" for result, number in counts.most_common())
        print(f"{title}: {shares}")
    return 1 if everything["wrong"] or common["read"] < _GOAL * common.total() else 0


if __name__ == "__main__":
    sys.exit(main())
