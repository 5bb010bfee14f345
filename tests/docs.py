"""Runs the examples of a Markdown page, top to bottom, in the current folder.

- In a `console` block, each `$ convplan …` line is run. The lines below it are its output, where
  `...` stands for any lines. With no output shown, it must only succeed.
- A `toml` or `python` block that starts with a comment holding a file's name is saved to that file.
- Any other `python` block is a doctest if it has `>>>`, and else is executed.
"""

import doctest
import re
import shlex
import shutil
from pathlib import Path

from tests.helpers import ROOT

NEED_FRAMEWORKS = [
    "README.md",
    "docs/debugging.md",
    "docs/scripts.md",
    "docs/importing.md",
    "docs/exporting.md",
    "docs/diagrams.md",
]
PAGES = ["README.md", *(f"docs/{path.name}" for path in sorted((ROOT / "docs").glob("*.md")))]


def blocks(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(r"^```(\w+)\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


def run_console(body, convplan):
    for step in re.split(r"^\$ ", body.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
        command, *shown = step.rstrip().split("\n")
        program, *args = shlex.split(command)
        assert program == "convplan"
        result = convplan(*args)
        output = "".join(line.rstrip() + "\n" for line in result.output.rstrip().split("\n"))
        pattern = "".join(
            "(.*\n)*" if line == "..." else re.escape(line.rstrip()) + "\n" for line in shown
        )
        assert re.fullmatch(pattern, output) if shown else result.exit_code == 0, (
            f"{command}\n{output}"
        )


def run_page(page, convplan):
    shutil.copytree(ROOT / "specs", "specs")
    names = {}
    for language, body in blocks(page):
        if language in ("toml", "python") and (file := re.match(r"# ([\w/]+\.\w+)\n", body)):
            Path(file[1]).parent.mkdir(exist_ok=True)
            Path(file[1]).write_text(body, encoding="utf-8")
        elif language == "console":
            run_console(body, convplan)
        elif language == "python" and ">>>" in body:
            test = doctest.DocTestParser().get_doctest(body, names, page, page, 0)
            runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
            assert not runner.run(test, clear_globs=False).failed
            names = test.globs
        elif language == "python":
            exec(body, names)
