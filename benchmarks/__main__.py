"""`python -m benchmarks [PART…]` measures, and rewrites the docs' tables."""

import compileall
import re
import sys
from importlib import import_module

from tabulate import tabulate

from benchmarks.harness import ROOT

PAGE = ROOT / "docs" / "performance.md"
HEADERS = ["Work", "convplan", "Compared with", "Ratio", "Goal", "Met"]


def main() -> None:
    compileall.compile_dir(ROOT / "convplan", quiet=1)  # as pip does for the peers
    for part in sys.argv[1:] or ["planner", "models", "executor", "server"]:
        if f"<!-- {part} -->" not in PAGE.read_text(encoding="utf-8"):
            sys.exit(f"{PAGE} has no place for the table of {part}")
        rows = []
        for result in import_module(f"benchmarks.{part}").measure():
            rows.append([*result[:-1], "yes" if result.met else "**no**"])
            print(*rows[-1], sep=" | ", flush=True)
        table = tabulate(rows, HEADERS, "github", disable_numparse=True)
        between = rf"(?<=<!-- {part} -->\n).*?(?=<!-- end -->)"
        page = re.sub(between, table + "\n", PAGE.read_text(encoding="utf-8"), flags=re.DOTALL)
        PAGE.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
