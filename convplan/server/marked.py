"""Checking one marked Python file, inside the worker process."""

import io
import re
from contextlib import redirect_stderr, suppress
from pathlib import Path
from typing import NamedTuple

from convplan.api.planning import check
from convplan.checks.python import check_python
from convplan.diagnostics import CallError, Diagnostic
from convplan.graph.graph import Graph
from convplan.layers import KINDS
from convplan.network.options import Choices
from convplan.planner.plan import Plan
from convplan.server import NOT_CHECKED
from convplan.server.code_shapes import Line, rows_by_line, shapes_by_line
from convplan.server.shapes import details_of, label_of
from convplan.text import described

_MOST_LOGGED = 4000


class LineShape(NamedTuple):
    line: int
    label: str
    details: str


class FileCheck(NamedTuple):
    findings: tuple[Diagnostic, ...]
    shapes: dict[str, list[LineShape]]  # by file
    printed: str = ""  # by the code, with the notes on its stop and on its files


def check_marked(path: str) -> FileCheck:
    """The findings of all of a file's marks, and the shapes in all the code that they run."""
    labels: dict[Line, list[str]] = {}
    details: dict[Line, list[str]] = {}

    def note_shapes(operators: Graph, plan: Plan) -> None:
        for line, shapes in shapes_by_line(operators).items():
            labels.setdefault(line, []).extend(shapes)
        for line, rows in rows_by_line(plan).items():
            details.setdefault(line, []).append(details_of(rows, plan))

    printed = io.StringIO()
    try:
        with redirect_stderr(printed):
            findings = check_python(
                path, Choices(), with_fixes=True, on_plan=note_shapes
            ).diagnostics
    except CallError as error:
        findings = (_refusal(path, str(error)),)
    except Exception as error:  # the editor must get an answer
        findings = (Diagnostic(NOT_CHECKED, f"the check stopped with {described(error)}"),)
    shapes: dict[str, list[LineShape]] = {}
    for line, all_shapes in labels.items():
        label = label_of(all_shapes)
        text = "\n\n".join(dict.fromkeys(details.get(line, [label])))
        shapes.setdefault(line.file, []).append(LineShape(line.number, label, text))
    return FileCheck(
        findings=tuple(map(_with_whole_paths, findings)),
        shapes=shapes,
        printed=printed.getvalue()[-_MOST_LOGGED:],
    )


def _refusal(path: str, message: str) -> Diagnostic:
    if at_mark := re.match(rf"{re.escape(path)}:(\d+): ", message):
        return Diagnostic(NOT_CHECKED, message[at_mark.end() :], line=int(at_mark[1]))
    return Diagnostic(NOT_CHECKED, message)


def _with_whole_paths(found: Diagnostic) -> Diagnostic:
    """A finding's paths start from the current folder, and the server has another."""

    def whole(path: str) -> str:
        return path and str(Path(path).absolute())

    fixes = [
        fix._replace(edits=tuple(edit._replace(path=whole(edit.path)) for edit in fix.edits))
        for fix in found.fixes
    ]
    related = [place._replace(path=whole(place.path)) for place in found.related]
    return found._replace(path=whole(found.path), related=tuple(related), fixes=tuple(fixes))


def warm_up() -> None:
    """Do now what every check would otherwise do on first use."""
    for model in KINDS.values():
        model.model_rebuild()
    with suppress(CallError):  # without a working PyTorch, a check that needs it will say so
        sizes = {"in_features": 5, "out_features": 2}  # so that there is a fault to explain
        check("torch.nn:Linear", arguments=sizes, input="2x4")
