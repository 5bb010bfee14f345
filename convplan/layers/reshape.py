"""Layers that pass values on or rearrange them, with no arithmetic."""

import math
from collections.abc import Sequence
from typing import Annotated, ClassVar

from pydantic import BeforeValidator

from convplan.diagnostics import LayerError
from convplan.geometry import Dims, Reach, Shape, is_layout, larger, layout_for, smaller
from convplan.layers.backward import Backward, Extra, How, Keeps, Result, pointwise, view
from convplan.layers.base import (
    Dependence,
    Layer,
    Pointwise,
    Reads,
    Storage,
    across,
    axis_position,
    kind,
    need_divisible,
    need_letters,
    need_spatial,
    spatial_index,
)
from convplan.text import dims, quoted
from convplan.values import (
    CAPITALS,
    AnyAxis,
    Count,
    Integer,
    Layout,
    ListOf,
    Natural,
    Pattern,
    Rate,
    Takes,
)


class Movement(Layer):
    """A layer that only passes values on, to wherever its kind says."""

    grows: ClassVar[bool] = True
    keeps_integers: ClassVar[bool] = True

    def other_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        return 0

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        return Backward()


@kind("identity")
class Identity(Movement, Pointwise):
    """Passes its input on."""

    storage: ClassVar[Storage] = "view"

    def output(self, inputs: Sequence[Shape]) -> Shape:
        return inputs[0]

    @property
    def is_view(self) -> bool:
        return True

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        return view(Result.SAME)


@kind("dropout")
class Dropout(Identity):
    """Drops values at `rate` in training. At inference it passes its input on."""

    rate: Rate = 0.5

    def summary(self, inputs: Sequence[Shape]) -> str:
        return f"{self.rate:g}"

    @property
    def is_view(self) -> bool:
        return not self.rate

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        if not self.rate:
            return view(Result.SAME)
        if "feature" in how.operator:  # one number for each channel
            return pointwise(Keeps.NOTHING)
        mask = Extra(y.size) if how.in_place else Extra(y.size, "bool")
        return pointwise(Keeps.NOTHING)._replace(extras=(mask,))


@kind("flatten")
class Flatten(Identity):
    """Joins all axes but the batch axis, in the layout's order."""

    def output(self, inputs: Sequence[Shape]) -> Shape:
        need_letters(inputs[0])
        return inputs[0].with_sample(Shape((inputs[0].sample.size,), "C"))

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        return Reads.MOVED

    def spatial_sources(self, x: Shape, y: Shape) -> Sequence[int | None] | None:
        return []

    def explain(self, inputs: Sequence[Shape], y: Shape) -> list[str]:
        return [f"{inputs[0].sample} = {y.channels:,} features"]

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        x = inputs[0]
        if not how.operator and x.spatial_rank > 1 and not x.channels_first and x.channels > 1:
            return Backward()  # the export has its channels first, and copies them to the end
        return view(Result.RESHAPED)


def _labelled(sizes: Sequence[int], layout: str) -> Shape:
    layout = layout.removeprefix("N")
    if len(layout) != len(sizes):
        raise LayerError(
            "rank-mismatch",
            f"has the layout {layout} for {len(sizes)} axes (the batch axis apart)",
            "layout",
            "give one letter for each axis",
        )
    return Shape.of(sizes, layout)


def is_misfit(arriving: int, asked: int, has_free: bool) -> bool:
    """Whether a shape can't hold the values that arrive. `asked` leaves out its free size, -1."""
    if has_free:
        return arriving % asked != 0
    return arriving != asked


def reshape_mismatch(x: Shape, pattern: Dims, holds: int, has_free: bool) -> LayerError:
    amount = f"a multiple of {holds}" if has_free else f"{holds}"
    return LayerError(
        "reshape-mismatch",
        f"reshapes {x.size} values ({x}) to {quoted(pattern)}, which holds {amount}",
        "shape",
        "the shape must hold as many values as arrive; one size may be -1",
    )


@kind("reshape")
class Reshape(Identity):
    """Gives the values a new `shape`, which has no batch axis and may hold one -1.

    It needs `layout` unless the result is flat or has as many axes as the input.
    """

    goes_by_position: ClassVar[bool] = True

    shape: Pattern
    layout: Layout | None = None

    @property
    def new_shape(self) -> Dims | None:
        return self.shape

    def output(self, inputs: Sequence[Shape]) -> Shape:
        need_letters(inputs[0])
        x = inputs[0].sample
        if self.layout:
            layout = self.layout
        elif len(self.shape) == 1:
            layout = "C"
        elif len(self.shape) == len(x.dims):
            layout = x.layout
        else:
            raise LayerError(
                "missing-layout",
                f"needs a layout: its input ({x.described}) does not tell which axis is which",
                "shape",
                'add layout, with a letter for each axis, such as "CHW" or "HWC"',
            )
        if self.shape.count(-1) > 1:
            raise LayerError("wrong-value", "has more than one -1", "shape", "give the other sizes")
        known = math.prod(size for size in self.shape if size != -1)
        has_free = -1 in self.shape
        if is_misfit(x.size, known, has_free):
            raise reshape_mismatch(x, self.shape, known, has_free)
        sizes = [x.size // known if size == -1 else size for size in self.shape]
        return inputs[0].with_sample(_labelled(sizes, layout))

    def spatial_sources(self, x: Shape, y: Shape) -> Sequence[int | None] | None:
        if x.channels_first == y.channels_first and x.spatial == y.spatial:
            return None
        return [None] * y.spatial_rank

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        if self.spatial_sources(inputs[0], y) is None:
            return Reads.OWN_POSITION
        return Reads.MOVED

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        return view(Result.RESHAPED)


def _join_letters(value: object) -> object:
    if isinstance(value, list | tuple) and value and all(isinstance(v, str) for v in value):
        return "".join(value)
    return value


_Letters = Annotated[
    str, CAPITALS, BeforeValidator(_join_letters, json_schema_input_type=str | list[str])
]
_Order = Annotated[
    _Letters | ListOf[Natural],
    Takes('the input\'s axes in their new order, as letters ("WHC") or positions ([1, 0, 2])'),
]


@kind("permute")
class Permute(Movement):
    """Reorders axes. `layout` alone moves the channel axis.

    Under `order` the letters move with their axes, unless `layout` names the axes anew.
    """

    has_fixed_reach: ClassVar[bool] = True

    layout: Layout | None = None
    order: _Order | None = None

    def permutation(self, x: Shape) -> Dims:
        """For each axis of the output, its position in the input; the batch axis is left out."""
        need_letters(x)
        old = x.sample.layout
        if self.order is None:
            if self.layout is None:
                raise LayerError("missing-key", "needs layout or order", None, "add one of them")
            new = self.layout.removeprefix("N")
            if sorted(new) != sorted(old):  # the spatial axes are only renamed
                new = layout_for(len(old), first=new[0] == "C", spatial=x.axes)
            return tuple(map(old.index, new))
        if isinstance(self.order, str):
            order = [old.find(letter) for letter in self.order.removeprefix("N")]
        else:
            # Positions may count the batch axis, as PyTorch's and Keras's do.
            order = list(self.order)
            if len(order) > len(old) and order[0] == 0:
                del order[0]
            if 0 not in order:
                order = [position - 1 for position in order]
        if sorted(order) != list(range(len(old))):
            raise LayerError(
                "unknown-axis",
                f"has the order {quoted(self.order)}, which does not name each axis of {old} once",
                "order",
                "name every axis once; the batch axis stays first",
            )
        return tuple(order)

    def output(self, inputs: Sequence[Shape]) -> Shape:
        x, order = inputs[0].sample, self.permutation(inputs[0])
        layout = self.layout or "".join(x.layout[position] for position in order)
        if not is_layout(layout):
            raise LayerError(
                "missing-layout",
                f"leaves the channel axis between spatial axes ({layout})",
                "order",
                "add layout, to say what the reordered axes now stand for",
            )
        return inputs[0].with_sample(_labelled([x.dims[position] for position in order], layout))

    def spatial_sources(self, x: Shape, y: Shape) -> Sequence[int | None] | None:
        pairs = zip(self.permutation(x), y.sample.layout, strict=False)
        return [spatial_index(position, x.sample) for position, letter in pairs if letter != "C"]

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        return Reads.MOVED

    @property
    def is_view(self) -> bool:
        return True

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        return view(Result.PERMUTED)


def clamped(position: int, size: int) -> int:
    """An end of a slice, which may count from the axis's end or lie outside it."""
    if position < 0:
        return larger(size + position, 0)
    return smaller(size, position)


@kind("slice")
class Slice(Movement):
    """Takes `start:stop:step` along `axis`, as Python does."""

    cuts: ClassVar[bool] = True

    start: Integer = 0
    stop: Integer | None = None
    step: Count = 1
    axis: AnyAxis = "C"

    def _bounds(self, n: int) -> tuple[int, int]:
        start = clamped(self.start, n)
        stop = n if self.stop is None else clamped(self.stop, n)
        return start, stop

    def output(self, inputs: Sequence[Shape]) -> Shape:
        x = inputs[0]
        position = axis_position(self.axis, x)
        start, stop = self._bounds(x.dims[position])
        if stop - start < 1:
            spatial = spatial_index(position, x)
            raise LayerError(
                "empty-output",
                f"takes {self._range()} of {self._axis_name()}, which has size "
                f"{x.dims[position]}: nothing is left",
                key="start",
                help="choose a start that lies before the stop and inside the axis",
                axes=[] if spatial is None else [spatial],
            )
        return x.with_size(position, (stop - start - 1) // self.step + 1)

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        x = inputs[0]
        start, _ = self._bounds(x.dims[axis_position(self.axis, x)])
        if not x.layout:
            return Reads.MOVED
        return across(self.axis, x, Reach.shifted(start, self.step))

    def _axis_name(self) -> str:
        return self.axis if isinstance(self.axis, str) else f"axis {self.axis}"

    def _range(self) -> str:
        text = f"{self.start}:"
        if self.stop is not None:
            text += f"{self.stop}"
        if self.step > 1:
            text += f":{self.step}"
        return text

    def summary(self, inputs: Sequence[Shape]) -> str:
        return f"{self._axis_name()} {self._range()}"

    @property
    def is_view(self) -> bool:
        return True

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        return view(Result.PART)


@kind("channel_shuffle")
class ChannelShuffle(Movement, Pointwise):
    """Interleaves `groups` groups of channels."""

    groups: Count

    def output(self, inputs: Sequence[Shape]) -> Shape:
        need_divisible(inputs[0].channels, "input channels", self.groups, "groups")
        return inputs[0]


@kind("pixel_shuffle")
class PixelShuffle(Movement):
    """Trades channels for `scale` times the size on each spatial axis, in PyTorch's order."""

    enlarges: ClassVar[bool] = True

    scale: Count

    def output(self, inputs: Sequence[Shape]) -> Shape:
        x = inputs[0]
        need_spatial(x)
        cell = self.scale**x.spatial_rank
        need_divisible(x.channels, "input channels", cell, "scale")
        return x.resized([n * self.scale for n in x.spatial], x.channels // cell)

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        return [Reach(self.scale, 1, lambda _: range(1))] * y.spatial_rank

    def summary(self, inputs: Sequence[Shape]) -> str:
        return f"×{self.scale}"


@kind("pixel_unshuffle")
class PixelUnshuffle(Movement):
    """The reverse of `pixel_shuffle`: cells of `scale` a side become channels."""

    has_fixed_reach: ClassVar[bool] = True

    scale: Count

    def output(self, inputs: Sequence[Shape]) -> Shape:
        x = inputs[0]
        need_spatial(x)
        if uneven := [axis for axis, size in enumerate(x.spatial) if size % self.scale != 0]:
            raise LayerError(
                "not-divisible",
                f"cuts {dims(x.spatial)} into cells of {self.scale}, which leaves some over",
                key="scale",
                help=f"each spatial size must be a multiple of {self.scale}",
                axes=uneven,
            )
        return x.resized(
            [n // self.scale for n in x.spatial], x.channels * self.scale**x.spatial_rank
        )

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        return [Reach(1, self.scale, lambda _: range(self.scale))] * y.spatial_rank

    def summary(self, inputs: Sequence[Shape]) -> str:
        return f"/{self.scale}"
