"""A plan's layers as a tree of rows, with blocks and repeats folded below some depth."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, islice
from typing import NamedTuple

from convplan.geometry import Shape
from convplan.graph.nodes import Group
from convplan.planner.plan import Plan, PlannedLayer, UnplannedLayer

SCREEN_ROWS = 30


class Row(NamedTuple):
    """A layer, or a block or repeat that stands for all its `layers`."""

    name: str
    level: int
    layers: Sequence[PlannedLayer]
    last: PlannedLayer | None  # the layer that gives its output; None where an input passes through
    output: Shape
    group: Group | None = None
    is_open: bool = False  # its children follow as rows of their own

    @property
    def type(self) -> str:
        return (self.group or self.layers[0]).type

    @property
    def is_reached(self) -> bool:
        return True


class Gap(NamedTuple):
    """A layer that has no shape, or a block or repeat that could not be planned to its end."""

    name: str
    level: int
    layers: Sequence[PlannedLayer | UnplannedLayer]
    group: Group | None = None
    is_open: bool = False

    @property
    def type(self) -> str:
        return (self.group or self.layers[0]).type

    @property
    def is_reached(self) -> bool:
        """Whether any of it was tried."""
        return any(isinstance(one, PlannedLayer) or one.reached for one in self.layers)


def _in_order(plan: Plan) -> list[PlannedLayer | UnplannedLayer]:
    layers: list[PlannedLayer | UnplannedLayer] = []
    done = 0
    for unplanned in plan.unplanned:
        layers += [*plan.layers[done : unplanned.position], unplanned]
        done = unplanned.position
    return [*layers, *plan.layers[done:]]


def outline(plan: Plan, opens: Callable[[Row | Gap], bool]) -> Iterator[Row | Gap]:
    """The rows in the spec's order. A block or repeat is followed by its own where it `opens`."""
    by_name = {layer.name: layer for layer in plan.layers}

    def block_row(
        group: Group, level: int, members: Sequence[PlannedLayer | UnplannedLayer]
    ) -> Row | Gap:
        planned = [one for one in members if isinstance(one, PlannedLayer)]
        tensor = plan.tensors.get(group.name, members[-1].name)
        if len(planned) == len(members):
            if tensor in by_name:
                return Row(
                    group.name, level, planned, by_name[tensor], by_name[tensor].output, group
                )
            if tensor in plan.inputs:
                return Row(group.name, level, planned, None, plan.inputs[tensor], group)
        return Gap(group.name, level, members, group)

    def rows(layers: Sequence[PlannedLayer | UnplannedLayer], level: int) -> Iterator[Row | Gap]:
        for groups, run in groupby(layers, lambda layer: layer.parents[level : level + 1]):
            if not groups:
                yield from (_layer_row(layer, level) for layer in run)
                continue
            members = list(run)
            row = block_row(groups[0], level, members)
            if opens(row):
                yield row._replace(is_open=True)
                yield from rows(members, level + 1)
            else:
                yield row

    return rows(_in_order(plan), 0)


def _layer_row(layer: PlannedLayer | UnplannedLayer, level: int) -> Row | Gap:
    if isinstance(layer, UnplannedLayer):
        return Gap(layer.name, level, (layer,))
    return Row(layer.name, level, (layer,), layer, layer.output)


def open_rows(plan: Plan, opens: Callable[[Group, int], bool]) -> list[Row]:
    """The rows that have a shape, with each block opened for which `opens(group, level)` holds.

    An incomplete block has no output to stand for it, so its layers always stand for themselves.
    """

    def is_open(row: Row | Gap) -> bool:
        return isinstance(row, Gap) or (row.group is not None and opens(row.group, row.level))

    return [row for row in outline(plan, is_open) if isinstance(row, Row)]


def fitting_depth(plan: Plan) -> int:
    """How many levels of blocks can be opened within one screen."""
    deepest = max((len(layer.parents) for layer in plan.layers), default=0)

    def fits(depth: int) -> bool:
        rows = outline(plan, lambda row: row.level < depth and row.is_reached)
        return len(list(islice(rows, SCREEN_ROWS + 1))) <= SCREEN_ROWS

    depth = 0
    while depth < deepest and fits(depth + 1):
        depth += 1
    return depth


def fold(plan: Plan, depth: int | None = None) -> list[Row]:
    """The rows with `depth` levels of blocks opened; by default, as many as fit one screen."""
    levels = fitting_depth(plan) if depth is None else depth
    return open_rows(plan, lambda group, level: level < levels)


def given_name(name: str, type: str) -> str:
    """A path without its last part, where that is only the type and a count."""
    parent, _, own = name.rpartition(".")
    return parent if own.startswith(type) and own[len(type) :].isdigit() else name


def describe_group(group: Group) -> str:
    return f"{group.type} ×{group.copies}" if (group.copies or 1) > 1 else group.type


def describe(row: Row) -> str:
    """What the row does: `conv 5×5 /2 relu`, or `bottleneck ×3`."""
    if row.group:
        return describe_group(row.group)
    layer = row.layers[0]
    activation = getattr(layer.settings, "activation", "identity")
    words = [layer.type, layer.settings.summary(layer.input_shapes)]
    return " ".join(filter(None, [*words, activation.removeprefix("identity")]))
