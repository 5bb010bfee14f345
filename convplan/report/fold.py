"""A plan's layers as a tree of rows, with blocks and repeats folded below some depth."""

from collections.abc import Callable, Iterator, Sequence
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


def open_rows(plan: Plan, opens: Callable[[Group, int], bool]) -> list[Row]:
    """The rows, with each block or repeat opened for which `opens(group, level)` holds."""
    by_name = {layer.name: layer for layer in plan.layers}

    def rows(layers: Sequence[PlannedLayer], level: int) -> Iterator[Row]:
        for group, run in groupby(layers, lambda layer: layer.parents[level : level + 1]):
            members = list(run)
            if not group:
                yield from (Row(one.name, level, (one,), one, one.output) for one in members)
                continue
            tensor = plan.tensors.get(group[0].name, "")
            last = None if tensor in plan.inputs else by_name.get(tensor, members[-1])
            output = last.output if last else plan.inputs[tensor]
            is_open = opens(group[0], level)
            yield Row(group[0].name, level, members, last, output, group[0], is_open)
            if is_open:
                yield from rows(members, level + 1)

    return list(rows(plan.layers, 0))


def fitting_depth(plan: Plan) -> int:
    """How many levels of blocks can be opened within one screen."""
    deepest = max((len(layer.parents) for layer in plan.layers), default=0)
    depth = 0
    while depth < deepest and len(fold(plan, depth + 1)) <= SCREEN_ROWS:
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


def describe(row: Row) -> str:
    """What the row does: `conv 5×5 /2 relu`, or `bottleneck ×3`."""
    if row.group:
        return row.group.type + (f" ×{row.group.copies}" if (row.group.copies or 1) > 1 else "")
    layer = row.layers[0]
    activation = getattr(layer.settings, "activation", "identity")
    words = [layer.type, layer.settings.summary(layer.input_shapes[0])]
    return " ".join(filter(None, [*words, activation.removeprefix("identity")]))
