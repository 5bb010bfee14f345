"""A plan's layers as a tree of rows, with blocks and repeats folded below some depth."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, islice
from typing import NamedTuple

from convplan.geometry import Shape
from convplan.graph.nodes import Group, Value
from convplan.layers import Layer
from convplan.planner.plan import Plan, PlannedLayer, UnplannedLayer

SCREEN_ROWS = 30
_NUMBER = re.compile(r"\d+(_\d+)?")
"""The name of a member of a Sequential, with the count that a later call of it gets."""


class Row(NamedTuple):
    """A layer, or a block or repeat that stands for all its `layers`."""

    name: str
    level: int
    layers: Sequence[PlannedLayer]
    last: PlannedLayer | None  # the layer that gives its output; None where an input passes through
    output: Shape
    results: Sequence[Value]  # its output, and then those of its other tensors that are read
    group: Group | None = None
    is_open: bool = False  # its children follow as rows of their own

    @property
    def type(self) -> str:
        return (self.group or self.layers[0]).type

    @property
    def class_name(self) -> str:
        """The framework's name for a model's layer. That of a module is its `type`."""
        return "" if self.group else self.layers[0].node.class_name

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
    class_name: str = ""

    @property
    def type(self) -> str:
        return (self.group or self.layers[0]).type

    @property
    def is_reached(self) -> bool:
        """Whether any of it was tried."""
        return any(isinstance(one, PlannedLayer) or one.reached for one in self.layers)


def is_repeat(row: Row | Gap) -> bool:
    return row.group is not None and row.group.copies is not None


def _in_order(plan: Plan) -> list[PlannedLayer | UnplannedLayer]:
    layers: list[PlannedLayer | UnplannedLayer] = []
    done = 0
    for unplanned in plan.unplanned:
        layers += [*plan.layers[done : unplanned.position], unplanned]
        done = unplanned.position
    return [*layers, *plan.layers[done:]]


class _RowMaker:
    """Makes a plan's rows, for which it must know which tensors are read after each."""

    def __init__(self, plan: Plan) -> None:
        self.graph = plan.graph
        self.planned = {layer.node: layer for layer in plan.layers}
        self.classes = {node.name: node.class_name for node in plan.graph.nodes}
        self.positions = {node: position for position, node in enumerate(plan.graph.nodes)}
        self.last_read = {x: at for node, at in self.positions.items() for x in node.inputs}
        self.last_read |= dict.fromkeys(plan.graph.outputs.values(), len(self.positions))

    def layer(self, layer: PlannedLayer | UnplannedLayer, level: int) -> Row | Gap:
        if isinstance(layer, UnplannedLayer):
            return Gap(layer.name, level, (layer,), class_name=self.classes[layer.name])
        first, *others = layer.node.outputs
        results = [first, *(value for value in others if value in self.last_read)]
        return Row(
            name=layer.name,
            level=level,
            layers=(layer,),
            last=layer,
            output=layer.output,
            results=results,
        )

    def block(
        self, group: Group, level: int, members: Sequence[PlannedLayer | UnplannedLayer]
    ) -> Row | Gap:
        planned = [one for one in members if isinstance(one, PlannedLayer)]
        if len(planned) < len(members):
            return Gap(group.name, level, members, group)
        end = self.positions[planned[-1].node]
        result = self.graph.names.get(group.name)
        # A model's module may return no tensor, or have other layers in the midst of its own.
        if result is None or self.positions.get(result.producer, 0) > end:
            result = planned[-1].node.output
        if result.shape is None:
            return Gap(group.name, level, members, group)
        made = (value for layer in planned for value in layer.node.outputs)
        others = [y for y in made if y is not result and self.last_read.get(y, end) > end]
        return Row(
            name=group.name,
            level=level,
            layers=planned,
            last=self.planned.get(result.producer),
            output=result.shape,
            group=group,
            results=[result, *others],
        )


def outline(plan: Plan, opens: Callable[[Row | Gap], bool]) -> Iterator[Row | Gap]:
    """The rows in the spec's order. A block or repeat is followed by its own where it `opens`."""
    maker = _RowMaker(plan)

    def rows(layers: Sequence[PlannedLayer | UnplannedLayer], level: int) -> Iterator[Row | Gap]:
        for groups, run in groupby(layers, lambda layer: layer.parents[level : level + 1]):
            if not groups:
                yield from (maker.layer(layer, level) for layer in run)
                continue
            members = list(run)
            row = maker.block(groups[0], level, members)
            if opens(row):
                yield row._replace(is_open=True)
                yield from rows(members, level + 1)
            else:
                yield row

    return rows(_in_order(plan), 0)


def open_rows(plan: Plan, opens: Callable[[Group, int], bool]) -> list[Row]:
    """The rows that have a shape, with each block opened for which `opens(group, level)` holds.

    An incomplete block has no output to stand for it, so its layers always stand for themselves.
    """

    def is_open(row: Row | Gap) -> bool:
        return isinstance(row, Gap) or (row.group is not None and opens(row.group, row.level))

    return [row for row in outline(plan, is_open) if isinstance(row, Row)]


def levels_to_open(plan: Plan, asked: int | None) -> int:
    """How many levels of blocks to open: those asked for, or else as many as fit one screen."""
    if asked is not None:
        return asked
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
    levels = levels_to_open(plan, depth)
    return open_rows(plan, lambda group, level: level < levels)


def given_name(name: str, type: str) -> str:
    """A path without its last part, where that is only the type and a count."""
    parent, _, own = name.rpartition(".")
    if own.startswith(type) and own[len(type) :].isdigit():
        return parent
    return name


def name_within(name: str, block: Group) -> str:
    """A path without that of its block. A module's member keeps enough of it to be no number."""
    short = name.removeprefix(f"{block.name}.")
    if block.copies is not None:
        return short
    parts, kept = name.split("."), short.count(".") + 1
    while kept < len(parts) and _NUMBER.fullmatch(parts[-kept]):
        kept += 1
    return ".".join(parts[-kept:])


def with_class(name: str, class_name: str, type: str) -> str:
    """`features.3 (Conv2d)`. The class is left out where the name and the type say it all."""
    is_news = class_name.lower() != type.replace("_", "")
    if class_name and (is_news or _NUMBER.fullmatch(name.rpartition(".")[2])):
        return f"{name} ({class_name})"
    return name


def describe_results(row: Row) -> str:
    """The shapes that a row gives."""
    return describe_shapes(row.results)


def describe_shapes(values: Sequence[Value]) -> str:
    """`8×4`, `3 of 8×4`, `8×4, 2×4` or `8×4 and 2 more`."""
    shapes = [str(value.shape) for value in values]
    if len(shapes) == 1:
        return shapes[0]
    if len(set(shapes)) == 1:
        return f"{len(shapes):,} of {shapes[0]}"
    if len(shapes) == 2:
        return ", ".join(shapes)
    return f"{shapes[0]} and {len(shapes) - 1:,} more"


def describe_group(group: Group) -> str:
    if group.copies and group.copies > 1:
        return f"{group.type} ×{group.copies}"
    return group.type


def describe(row: Row) -> str:
    """What the row does: `conv 5×5 /2 relu`, or `bottleneck ×3`."""
    if row.group:
        return describe_group(row.group)
    return describe_layer(row.layers[0].settings, row.layers[0].input_shapes)


def describe_layer(layer: Layer, inputs: Sequence[Shape]) -> str:
    activation = layer.ends_in
    words = [layer.type, layer.summary(inputs), activation.removeprefix("identity")]
    return " ".join(filter(None, words))
