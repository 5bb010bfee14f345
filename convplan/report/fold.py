"""A plan's layers as a tree of rows, with blocks and repeats folded below some depth."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from convplan.geometry import Shape
from convplan.planner.graph import Group
from convplan.planner.plan import Plan, PlannedLayer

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
    def short_name(self) -> str:
        """The name within its parent."""
        parents = self.layers[0].parents
        return self.name[len(parents[self.level - 1].name) + 1 :] if self.level else self.name


def fold(plan: Plan, depth: int | None = None) -> list[Row]:
    """The rows with `depth` levels of blocks opened; by default, as many as fit one screen."""
    by_name = {layer.name: layer for layer in plan.layers}

    def rows(layers: Sequence[PlannedLayer], level: int, depth: int) -> Iterator[Row]:
        for group, run in groupby(layers, lambda layer: layer.parents[level : level + 1]):
            members = list(run)
            if not group:
                yield from (Row(one.name, level, (one,), one, one.output) for one in members)
                continue
            tensor = plan.tensors.get(group[0].name, "")
            last = None if tensor in plan.inputs else by_name.get(tensor, members[-1])
            output = last.output if last else plan.inputs[tensor]
            yield Row(group[0].name, level, members, last, output, group[0], level < depth)
            if level < depth:
                yield from rows(members, level + 1, depth)

    if depth is not None:
        return list(rows(plan.layers, 0, depth))
    best = list(rows(plan.layers, 0, 0))
    for deeper in range(1, max((len(layer.parents) for layer in plan.layers), default=0) + 1):
        if (
            len(best) > SCREEN_ROWS
            or len(opened := list(rows(plan.layers, 0, deeper))) > SCREEN_ROWS
        ):
            break
        best = opened
    return best


def describe(row: Row) -> str:
    """What the row does: `conv 5×5 /2 relu`, or `bottleneck ×3`."""
    if row.group:
        return row.group.type + (f" ×{row.group.copies}" if (row.group.copies or 1) > 1 else "")
    layer = row.layers[0]
    activation = getattr(layer.settings, "activation", "identity")
    words = [layer.type, layer.settings.summary(layer.input_shapes[0])]
    return " ".join(filter(None, [*words, activation.removeprefix("identity")]))
