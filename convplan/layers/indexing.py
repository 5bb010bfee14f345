"""Layers that cut a tensor into parts, pick from it, or write into it."""

import math
from collections.abc import Sequence
from typing import Annotated, ClassVar

from pydantic import Field

from convplan.diagnostics import LayerError
from convplan.geometry import Dims, Shape, larger
from convplan.layers.backward import Backward, Gradient, How, Keeps, Result, view
from convplan.layers.base import (
    AxisNames,
    Dependence,
    Reads,
    acts_on_positions,
    as_tuple,
    axis_position,
    axis_positions,
    kind,
    spread,
    without_axes,
)
from convplan.layers.merge import broadcast
from convplan.layers.reshape import Movement, clamped
from convplan.text import count, dims, quoted
from convplan.values import AnyAxis, Axes, Count, Flag, Integer, Integers, ListOf, Pattern, Takes

MAX_PARTS = 4096

_Parts = Annotated[Count, Field(le=MAX_PARTS), Takes("a whole number from 1 to 4,096")]


def _moved_along(axes: AxisNames, x: Shape) -> Reads:
    """What a layer reads that moves values along these axes alone."""
    return Reads.MOVED if acts_on_positions(axes, x) else Reads.OWN_POSITION


@kind("split")
class Split(Movement):
    """Cuts its input along `axis` into so many equal `parts`, or into parts of these `sizes`.

    One size may be -1. The parts are called `NAME.0`, `NAME.1` and so on, and `NAME.*` is all of
    them. Without `keep_dims`, each part must have size 1 there, and loses the axis.
    """

    cuts: ClassVar[bool] = True

    parts: _Parts | None = None
    sizes: Pattern | None = None
    axis: AnyAxis = "C"
    keep_dims: Flag = True

    def ports(self) -> tuple[str, ...]:
        parts = self.parts or 1
        if self.sizes:
            parts = len(self.sizes)
        return tuple(map(str, range(parts)))

    def lengths(self, x: Shape) -> Dims:
        """The size of each part along the axis."""
        total = x.dims[axis_position(self.axis, x)]
        if self.sizes is not None and self.parts is not None:
            raise LayerError("conflicting-keys", "has parts and sizes", "sizes", "keep only one")
        if self.sizes is not None:
            return self._given_lengths(self.sizes, total)
        if self.parts is None:
            raise LayerError("missing-key", "needs parts or sizes", None, "add one of them")
        if total % self.parts != 0:
            message = f"can't cut {total} into {self.parts} equal parts"
            raise LayerError("not-divisible", message, "parts", "give each part's size in sizes")
        return (total // self.parts,) * self.parts

    def _given_lengths(self, sizes: Dims, total: int) -> Dims:
        free = sum(1 for size in sizes if size == -1)
        rest = total - sum(size for size in sizes if size != -1)
        if free > 1:
            raise LayerError("wrong-value", "has more than one -1", "sizes", "give the other sizes")
        is_wrong = rest < 1 if free else rest != 0
        if is_wrong:
            message = f"cuts an axis of size {total} into {quoted(sizes)}"
            help = "the sizes must add up to that of the axis; one may be -1"
            raise LayerError("reshape-mismatch", message, "sizes", help)
        return tuple(rest if size == -1 else size for size in sizes)

    def outputs(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        x = inputs[0]
        position, lengths = axis_position(self.axis, x), self.lengths(x)
        if self.keep_dims:
            return tuple(x.with_size(position, length) for length in lengths)
        if any(length != 1 for length in lengths):
            message = f"drops the axis from parts of size {quoted(lengths)}"
            help = "only parts of size 1 can lose their axis"
            raise LayerError("reshape-mismatch", message, "keep_dims", help)
        return (without_axes(x, [position]),) * len(lengths)

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        if not self.keep_dims:
            return Reads.MOVED
        return _moved_along(self.axis, inputs[0])

    def summary(self, inputs: Sequence[Shape]) -> str:
        return f"in {len(self.ports())}"

    @property
    def is_view(self) -> bool:
        return True

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        return view(Result.PART)


@kind("stack")
class Stack(Movement):
    """Joins tensors of one shape along a new axis, at the position `axis` of the result."""

    goes_by_position: ClassVar[bool] = True
    arity: ClassVar[tuple[int, float]] = (1, math.inf)

    axis: Integer

    def stretches(self, inputs: Sequence[Shape]) -> bool:
        return False

    def output(self, inputs: Sequence[Shape]) -> Shape:
        first = inputs[0]
        for x in inputs[1:]:
            if len(x.dims) != len(first.dims) or x.dims != first.dims:
                message = f"stacks {first} and {x}, which differ"
                raise LayerError("join-mismatch", message, "from", "give all inputs one shape")
        position = axis_position(self.axis, Shape((*first.dims, 1), ""))
        return Shape((*first.dims[:position], len(inputs), *first.dims[position:]), "")

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        return Reads.MOVED

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        return Backward(gradient=Gradient.SLICED)


@kind("gather")
class Gather(Movement):
    """Picks along `axis`: one `index`, a list of them, or those that a second input holds.

    The axis is replaced by the axes of the indices, so a single index removes it. A negative index
    counts from the end. With `elementwise`, the second input has as many axes as the first and an
    index for each value of the result, as in `torch.gather`.
    """

    cuts: ClassVar[bool] = True
    arity: ClassVar[tuple[int, float]] = (1, 2)

    axis: AnyAxis = "C"
    index: Integers | None = None
    elementwise: Flag = False

    def output(self, inputs: Sequence[Shape]) -> Shape:
        x = inputs[0]
        position = axis_position(self.axis, x)
        if len(inputs) == 2:
            if self.index is not None:
                message = "has index, and a second input for its indices too"
                raise LayerError("conflicting-keys", message, "index", "keep only one")
            if self.elementwise:
                return self._elementwise(x, inputs[1], position)
            picked = inputs[1].dims
            if len(picked) == 1:
                return x.with_size(position, picked[0])
            return Shape((*x.dims[:position], *picked, *x.dims[position + 1 :]), "")
        if self.index is None or self.elementwise:
            help = "add index, or name a tensor of indices second in from"
            raise LayerError("missing-key", "needs its indices", None, help)
        self._need_inside(as_tuple(self.index), x, position)
        if isinstance(self.index, tuple):
            return x.with_size(position, len(self.index))
        return without_axes(x, [position])

    def _need_inside(self, indices: Dims, x: Shape, position: int) -> None:
        size = x.dims[position]
        for index in (min(indices), max(indices)):
            if index > size - 1 or index < -size:
                raise LayerError(
                    "index-out-of-range",
                    f"picks index {index} of an axis of size {size} ({x})",
                    "index",
                    "indices count from 0, or from -1 at the end",
                )

    def _elementwise(self, x: Shape, indices: Shape, position: int) -> Shape:
        others = [axis for axis in range(len(x.dims)) if axis != position]
        if len(indices.dims) != len(x.dims) or any(indices.dims[a] > x.dims[a] for a in others):
            raise LayerError(
                "join-mismatch",
                f"picks from {x} by indices of {indices}",
                "from",
                "the indices need as many axes, and may be larger only along the axis picked from",
            )
        return Shape(indices.dims, x.layout)

    def output_dtypes(self, given: Sequence[str], network_dtype: str) -> tuple[str, ...]:
        return (given[0],)

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        x = inputs[0]
        if len(inputs) == 2:
            return Reads.UNKNOWN
        if x.layout != y.layout:
            return Reads.MOVED
        return _moved_along(self.axis, x)

    @property
    def is_view(self) -> bool:
        return isinstance(self.index, int)

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        if self.is_view:
            return view(Result.PART)
        return Backward(Keeps.INPUTS if self.elementwise else Keeps.FACTORS)


@kind("overwrite")
class Overwrite(Movement):
    """A copy of its first input, with its second written over a part of it.

    The part is `start`:`stop`:`step` along each `axis`, with one number for each. The second
    input is stretched to fit it.
    """

    arity: ClassVar[tuple[int, float]] = (2, 2)

    axis: Axes
    start: Integers
    stop: Integers
    step: Annotated[Count | ListOf[Count], Takes("a whole number of at least 1, or a list")] = 1

    def stretches(self, inputs: Sequence[Shape]) -> bool:
        return False  # the result has the shape of the first input

    def region(self, x: Shape) -> dict[int, slice]:
        """The part that is written, by the position of each axis that it cuts."""
        positions = axis_positions(self.axis, x)
        columns = []
        for key in ("start", "stop", "step"):
            values = spread(getattr(self, key), len(positions))
            if len(values) != len(positions):
                message = (
                    f"has {count(len(values), 'value')} for {key}, "
                    f"and {count(len(positions), 'axis', 'axes')}"
                )
                raise LayerError("rank-mismatch", message, key, "give one for each axis")
            columns.append(values)
        return {p: slice(*bounds) for p, *bounds in zip(positions, *columns, strict=True)}

    def output(self, inputs: Sequence[Shape]) -> Shape:
        x, update = inputs
        part = list(x.dims)
        for position, cut in self.region(x).items():
            start, stop = (clamped(end, x.dims[position]) for end in (cut.start, cut.stop))
            part[position] = larger((stop - start - 1) // cut.step + 1, 0)
        stretched = broadcast(tuple(part), update.dims)
        if stretched is None or len(stretched) != len(part) or list(stretched) != part:
            message = f"writes {update} over a part that is {dims(part)}"
            help = "sizes pair up from the last axis, and only a size of 1 stretches"
            raise LayerError("join-mismatch", message, "from", help)
        return x

    def output_dtypes(self, given: Sequence[str], network_dtype: str) -> tuple[str, ...]:
        return (given[0],)


@kind("roll")
class Roll(Movement):
    """Shifts values along each `axis` by `shift`. What leaves at one end comes in at the other."""

    shift: Integers
    axis: Axes

    def output(self, inputs: Sequence[Shape]) -> Shape:
        shifts, axes = as_tuple(self.shift), axis_positions(self.axis, inputs[0])
        if len(shifts) != len(axes):
            message = f"has {count(len(shifts), 'shift')} for {count(len(axes), 'axis', 'axes')}"
            raise LayerError("rank-mismatch", message, "shift", "give one for each axis")
        return inputs[0]

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        return _moved_along(self.axis, y)


@kind("flip")
class Flip(Movement):
    """Reverses the order of the values along each `axis`."""

    axis: Axes

    def output(self, inputs: Sequence[Shape]) -> Shape:
        axis_positions(self.axis, inputs[0])
        return inputs[0]

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        return _moved_along(self.axis, y)
