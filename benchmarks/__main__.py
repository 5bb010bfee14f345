"""`python -m benchmarks [SECTION…]` measures, and rewrites the tables in README.md beside it."""

import compileall
import sys
import time
from importlib import import_module

from tabulate import tabulate

from benchmarks.harness import ROOT

PAGE = ROOT / "benchmarks" / "README.md"
SECTIONS = ["planner", "scaling", "models", "executor", "server"]
HEADERS = ["Work", "convplan", "Compared with", "Ratio"]
END = "<!-- end -->"


def _start(section: str) -> str:
    return f"<!-- {section} -->\n"


def _measure(section: str) -> str:
    """The section's table. Each row is printed as soon as it is known, with its goal."""
    rows = []
    for result in import_module(f"benchmarks.{section}").measure():
        rows.append([result.work, result.ours, result.theirs, result.ratio])
        goal = f"{'meets' if result.met else 'MISSES'} its goal of {result.goal}"
        print(*rows[-1], goal, sep=" | ", flush=True)
    return tabulate(rows, HEADERS, "github", disable_numparse=True)


def _write(section: str, table: str) -> None:
    before, start, rest = PAGE.read_text(encoding="utf-8").partition(_start(section))
    _, _, after = rest.partition(END)
    PAGE.write_text(f"{before}{start}{table}\n{END}{after}", encoding="utf-8")


def main() -> None:
    sections = sys.argv[1:] or SECTIONS
    for section in sections:
        if section not in SECTIONS:
            sys.exit(f"there is no section {section}; the sections are {', '.join(SECTIONS)}")
        if _start(section) not in PAGE.read_text(encoding="utf-8"):
            sys.exit(f"{PAGE} has no place for the table of {section}")
    compileall.compile_dir(ROOT / "convplan", quiet=1)  # as pip does for the peers
    for section in sections:
        start = time.perf_counter()
        _write(section, _measure(section))
        print(f"Measuring {section} took {time.perf_counter() - start:.0f} s.\n", flush=True)


if __name__ == "__main__":
    main()
