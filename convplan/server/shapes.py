"""What the editor shows of a plan: each layer's shape beside it, and its figures on hover."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from convplan.diagnostics import Location
from convplan.graph.nodes import Origin
from convplan.planner.expansion import entry_of
from convplan.planner.plan import Plan, PlannedLayer
from convplan.report.columns import cell
from convplan.report.explain import joined_shapes, working
from convplan.report.fold import Gap, Row, describe, describe_results, is_repeat, outline
from convplan.text import printable

_MOST_LABELS = 3
_MOST_DESCRIBED = 4


class Shown(NamedTuple):
    """A shape and its figures, for a stretch of a file. Places are offsets."""

    start: int
    end: int
    anchor: int  # where the label stands
    label: str
    details: str


def rows_by_location(plan: Plan) -> dict[Location, list[Row]]:
    """For each table of a spec's layers, what it became: in a block, a row for each use."""
    locations: dict[str, Location] = {}
    for node in plan.graph.nodes:
        locations[node.name] = entry_of(node).location
        locations |= {use.name: use.location for use in node.scope.uses}
    rows: dict[Location, list[Row]] = {}
    around: list[Row | Gap] = []
    for row in outline(plan, lambda row: True):
        around[row.level :] = [row]
        # A repeat stands for its copies, and is written where they are.
        if row.level and is_repeat(around[-2]):
            if isinstance(repeat := around[-2], Row) and repeat.layers[0] is row.layers[0]:
                rows.setdefault(locations[row.name], []).append(repeat)
        elif isinstance(row, Row) and not is_repeat(row):
            rows.setdefault(locations[row.name], []).append(row)
    return rows


def label_of(shapes: Iterable[str]) -> str:
    """One line may run many times. Each of its shapes is shown once, and of many only the ends."""
    distinct = list(dict.fromkeys(shapes))
    if len(distinct) > _MOST_LABELS:
        distinct[1:-1] = ["…"]
    return " | ".join(distinct)


def label_of_rows(rows: Sequence[Row]) -> str:
    return label_of(map(describe_results, rows))


def details_of(rows: Sequence[Row], plan: Plan) -> str:
    """The figures of a few rows. Of those with equal shapes and costs, the first is shown."""
    distinct: dict[object, Row] = {}
    for row in rows:
        costs = [(layer.shape, layer.params, layer.macs) for layer in row.layers]
        distinct.setdefault(tuple(costs), row)
    chosen = list(distinct.values())[:_MOST_DESCRIBED]
    paragraphs = [_figures(row, plan) for row in chosen]
    if len(rows) > len(chosen):
        paragraphs.append(f"and {len(rows) - len(chosen):,} more")
    return "\n\n".join(paragraphs)


def _figures(row: Row, plan: Plan) -> str:
    shapes = describe_results(row)
    if not row.group and (inputs := row.layers[0].node.inputs):
        shapes = f"{joined_shapes(inputs)} → {shapes}"
    if row.output.layout and len(row.results) == 1:
        shapes += f", {row.output.layout}"
    figures: Mapping[str, str] = {
        "parameters": cell("params", row, plan) or "0",
        "MACs": cell("macs", row, plan) or "0",
        "receptive field": cell("receptive_field", row, plan),
    }
    lines = [printable(f"{row.name} ({describe(row)}): {shapes}")]
    lines += [f"  {name}: {figure}" for name, figure in figures.items() if figure]
    return "\n".join([*lines, *_formulas(row)])


def _formulas(row: Row) -> Iterator[str]:
    """Those of a layer, or of a small block. A repeat's are those of its first copy."""
    first_copies: dict[Origin, PlannedLayer] = {}
    for layer in row.layers:
        first_copies.setdefault(layer.node.origin, layer)
    if len(first_copies) > _MOST_DESCRIBED:
        return
    for layer in first_copies.values():
        if formulas := working(layer):
            yield ""
            if row.group:
                yield f"  {printable(layer.name)}"
            yield from (f"  {formula}" for formula in formulas)
