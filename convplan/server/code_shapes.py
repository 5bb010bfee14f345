"""The shape that each line of a model's code gives."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from convplan.graph.code import CodeOrigin, Place, calls_of
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, Value
from convplan.planner.plan import Plan
from convplan.report.fold import Row, describe_shapes, outline


class Line(NamedTuple):
    file: str
    number: int


class _Run(NamedTuple):
    """One pass over a line: the layers that it made, there or in what it called."""

    line: Line
    nodes: list[Node]


def shapes_by_line(operators: Graph) -> dict[Line, list[str]]:
    """For each line, what it gave each time that it ran.

    The graph is the reader's own. Once layers are recognised, several lines may be one layer.
    """
    readers = operators.readers()
    outputs = set(operators.outputs.values())

    def results(nodes: Sequence[Node]) -> list[Value]:
        inside = set(nodes)
        made = [value for node in nodes for value in node.outputs if not value.is_stored]
        kept = [value for value in made if value in outputs or set(readers[value]) - inside]
        return kept or [nodes[-1].output]

    shapes: dict[Line, list[str]] = {}
    for line, nodes in _runs(operators.nodes):
        if all(node.shape is not None for node in nodes):
            shapes.setdefault(line, []).append(describe_shapes(results(nodes)))
    return shapes


def rows_by_line(plan: Plan) -> dict[Line, list[Row]]:
    """For each line, the layers that it calls. A module that it calls is one row."""
    beginning_at: dict[Node, list[Row]] = {}  # the outermost first
    for row in outline(plan, lambda row: True):
        if isinstance(row, Row):
            beginning_at.setdefault(row.layers[0].node, []).append(row)
    rows: dict[Line, list[Row]] = {}
    for line, nodes in _runs(plan.graph.nodes):
        left = set(nodes)
        for node in nodes:
            for row in beginning_at.get(node, ()):
                if _fits(row, left):
                    rows.setdefault(line, []).append(row)
                    left -= {layer.node for layer in row.layers}
    return rows


def _fits(row: Row, nodes: set[Node]) -> bool:
    """Whether a row has only these layers. A module of one layer is shown as that layer."""
    if row.group and len(row.layers) == 1:
        return False
    return all(layer.node in nodes for layer in row.layers)


def _lines_in_sequentials(node: Node) -> Iterator[Line]:
    """No line of the user's calls a member of a Sequential, so the line that makes it counts."""
    part = node.origin.part if isinstance(node.origin, CodeOrigin) else None
    while part and part.parent:
        if part.parent.class_name == "Sequential":
            yield from (Line(made.file, made.end_line) for made in part.made.users[:1])
        part = part.parent


def _runs(nodes: Sequence[Node]) -> list[_Run]:
    runs: list[_Run] = []
    running: dict[tuple[Line, tuple[Place, ...]], _Run] = {}
    for node in nodes:
        calls = calls_of(node)
        in_lists = list(_lines_in_sequentials(node))
        if not calls and not in_lists:
            continue
        # A comprehension is a call of its own on the same line. The outermost one counts.
        callers = {
            Line(call.file, call.end_line): calls[depth:] for depth, call in enumerate(calls, 1)
        }
        callers = dict.fromkeys(in_lists, ()) | callers
        earlier, running = running, {}
        for key in callers.items():
            if key not in earlier:
                earlier[key] = _Run(key[0], [])
                runs.append(earlier[key])
            running[key] = earlier[key]
            running[key].nodes.append(node)
    return runs
