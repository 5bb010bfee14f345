"""The steps as source for Mermaid and Graphviz, which do their own layout."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from convplan.planner.plan import Plan
from convplan.report.diagram.boxes import COLOURS
from convplan.report.diagram.steps import DiagramStep, network_steps
from convplan.report.fold import describe, with_class
from convplan.report.svg import GREY, INK, RED
from convplan.text import printable

_DARK = ("dense or embedding", "block", "attention or product", "recurrent")


def _lines(step: DiagramStep) -> list[str]:
    name, what = step.name, " ".join(step.words)
    if step.row:
        name, what = with_class(name, step.row.class_name, step.row.type), describe(step.row)
    lines = [name, what, step.gives]
    if step.failed:
        lines.append("error")
    return [printable(line) for line in lines if line]


class _Paint(NamedTuple):
    fill: str
    outline: str
    text: str


def _paint(step: DiagramStep) -> _Paint:
    fill = COLOURS[step.family]
    if step.failed:
        return _Paint(fill=fill, outline=RED, text=RED)
    if step.family in _DARK:
        return _Paint(fill=fill, outline=INK, text="#ffffff")
    return _Paint(fill=fill, outline=INK, text="#000000")


def _edges(steps: Sequence[DiagramStep], arrow: str) -> list[str]:
    return [f"n{source} {arrow} n{n}" for n, step in enumerate(steps) for source in step.sources]


def _mermaid_text(text: str) -> str:
    """Mermaid reads HTML, Markdown and directives in a label, but not in its entity codes."""
    return re.sub(r"[^\w ×/.]|(?<![^\W_])_|_(?![^\W_])", lambda m: f"#{ord(m[0])};", text)


def render_mermaid(plan: Plan, depth: int | None = None) -> str:
    steps = network_steps(plan, depth)
    nodes, classes = [], {}
    for n, step in enumerate(steps):
        name = step.family.split()[0]
        paint = _paint(step)
        classes[name] = (
            f"classDef {name} fill:{paint.fill},stroke:{paint.outline},color:{paint.text}"
        )
        label = "<br>".join(map(_mermaid_text, _lines(step)))
        nodes.append(f'n{n}["{label}"]:::{name}')
    return "\n  ".join(["flowchart TD", *nodes, *_edges(steps, "-->"), *classes.values()]) + "\n"


def _dot_text(*lines: str) -> str:
    """Graphviz reads backslash escapes and HTML entities in a quoted string."""
    spelled = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(line.translate(spelled) for line in lines) + '"'


def render_dot(plan: Plan, depth: int | None = None) -> str:
    steps = network_steps(plan, depth)
    lines = [
        f"digraph {_dot_text(printable(plan.name)[:1000])} {{",
        'node [shape=box, style="rounded,filled", fontname="Helvetica", fontsize=11]',
        f'edge [color="{GREY}", arrowsize=0.7]',
    ]
    for n, step in enumerate(steps):
        paint = _paint(step)
        colours = f'fillcolor="{paint.fill}", color="{paint.outline}", fontcolor="{paint.text}"'
        lines.append(f"n{n} [label={_dot_text(*_lines(step))}, {colours}]")
    return "\n  ".join([*lines, *_edges(steps, "->")]) + "\n}\n"
