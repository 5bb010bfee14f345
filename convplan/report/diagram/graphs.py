"""The steps as source for Mermaid and Graphviz, which do their own layout."""

import re
from collections.abc import Sequence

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
    lines = [name, what, step.gives, "error" if step.failed else ""]
    return [printable(line) for line in lines if line]


def _paint(step: DiagramStep) -> tuple[str, str, str]:
    """The colours of the fill, the outline and the text."""
    if step.failed:
        return COLOURS[step.family], RED, RED
    return COLOURS[step.family], INK, "#ffffff" if step.family in _DARK else "#000000"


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
        classes[name] = "classDef {} fill:{},stroke:{},color:{}".format(name, *_paint(step))
        nodes.append(f'n{n}["{"<br>".join(map(_mermaid_text, _lines(step)))}"]:::{name}')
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
        paint = 'fillcolor="{}", color="{}", fontcolor="{}"'.format(*_paint(step))
        lines.append(f"n{n} [label={_dot_text(*_lines(step))}, {paint}]")
    return "\n  ".join([*lines, *_edges(steps, "->")]) + "\n}\n"
