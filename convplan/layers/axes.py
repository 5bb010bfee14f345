"""Layers that rearrange the axes of a tensor of any rank. Positions count the batch axis too."""

import math
from collections.abc import Sequence
from typing import Annotated, ClassVar

from pydantic import Field

from convplan.diagnostics import LayerError
from convplan.geometry import MAX_RANK, MAX_SIZE, Dims, Shape, is_layout
from convplan.layers.backward import Backward, How, Result, view
from convplan.layers.base import (
    Dependence,
    Reads,
    Storage,
    axis_positions,
    kind,
    spatial_index,
    with_letters,
)
from convplan.layers.reshape import Movement, is_misfit, reshape_mismatch
from convplan.text import count, quoted
from convplan.values import LIST, WHOLE, AnyAxis, AnyLayout, Count, ListOf, Takes

_NewShape = Annotated[
    tuple[Annotated[int, Field(ge=-1, le=MAX_SIZE), WHOLE], ...],
    Field(max_length=MAX_RANK),
    LIST,
    Takes("a list of sizes, in which 0 keeps the input's size there and -1 takes what is left"),
]


@kind("view")
class View(Movement):
    """Gives the values a new `shape` of any rank, which includes the batch axis.

    A size of 0 keeps the input's size at that position, and one size may be -1. The result has
    the letters of `layout`, or none. Without `shape`, only the letters change.
    """

    goes_by_position: ClassVar[bool] = True
    storage: ClassVar[Storage] = "view"

    shape: _NewShape | None = None
    layout: AnyLayout = ""

    @property
    def new_shape(self) -> Dims | None:
        return self.shape

    def output(self, inputs: Sequence[Shape]) -> Shape:
        x = inputs[0]
        if self.shape is None:
            return with_letters(x.dims, self.layout)
        return with_letters(self._sizes(x, self.shape), self.layout)

    def _sizes(self, x: Shape, pattern: Dims) -> Dims:
        # Kept axes are left out of both products, so that the size search need not divide by them.
        kept = [position for position, size in enumerate(pattern) if size == 0]
        free = [position for position, size in enumerate(pattern) if size == -1]
        if len(free) > 1:
            raise LayerError("wrong-value", "has more than one -1", "shape", "give the other sizes")
        if kept and kept[-1] >= len(x.dims):
            message = f"keeps axis {kept[-1]} with a 0, but its input ({x}) has no such axis"
            raise LayerError("unknown-axis", message, "shape", "give that size as a number")
        arriving = math.prod(n for position, n in enumerate(x.dims) if position not in kept)
        asked = math.prod(n for position, n in enumerate(pattern) if position not in kept + free)
        if is_misfit(arriving, asked, has_free=bool(free)):
            holds = asked * math.prod(x.dims[position] for position in kept)
            raise reshape_mismatch(x, pattern, holds, has_free=bool(free))
        sizes = list(pattern)
        for position in kept:
            sizes[position] = x.dims[position]
        for position in free:
            sizes[position] = arriving // asked
        return tuple(sizes)

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        x = inputs[0]
        keeps_positions = x.layout == y.layout and x.spatial == y.spatial
        if x.layout and keeps_positions and x.channels == y.channels:
            return Reads.OWN_POSITION
        return Reads.MOVED

    def counts_axes_from_front(self) -> bool:
        return True

    @property
    def is_view(self) -> bool:
        return True

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        return view(Result.RESHAPED)


@kind("transpose")
class Transpose(Movement):
    """Reorders the axes of a tensor of any rank: `order` lists the input's axes in their new order.

    Letters move with their axes if they then make a layout, and are dropped if not. `layout`
    names the result's axes anew.
    """

    goes_by_position: ClassVar[bool] = True

    order: Annotated[ListOf[AnyAxis], Takes("a list of the input's axes, as letters or positions")]
    layout: AnyLayout | None = None

    def permutation(self, x: Shape) -> Dims:
        """For each axis of the output, its position in the input."""
        order = axis_positions(self.order, x, "order")
        if len(order) != len(x.dims):
            raise LayerError(
                "rank-mismatch",
                f"orders {count(len(order), 'axis', 'axes')}, "
                f"but its input ({x}) has {len(x.dims)}",
                "order",
                "name every axis once, the batch axis too",
            )
        return order

    def output(self, inputs: Sequence[Shape]) -> Shape:
        x = inputs[0]
        order = self.permutation(x)
        sizes = tuple(x.dims[position] for position in order)
        if self.layout is not None:
            return with_letters(sizes, self.layout)
        if x.layout:
            letters = "".join(x.layout[position] for position in order)
            if is_layout(letters):
                return Shape(sizes, letters)
        return Shape(sizes, "")

    def spatial_sources(self, x: Shape, y: Shape) -> Sequence[int | None] | None:
        if not x.layout or not y.layout:
            return None
        pairs = zip(self.permutation(x), y.layout, strict=True)
        return [spatial_index(position, x) for position, letter in pairs if letter in y.axes]

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        return Reads.MOVED

    def counts_axes_from_front(self) -> bool:
        return True

    def summary(self, inputs: Sequence[Shape]) -> str:
        return ",".join(map(str, self.order))

    @property
    def is_view(self) -> bool:
        return True

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        return view(Result.PERMUTED)


@kind("expand")
class Expand(Movement):
    """Stretches axes of size 1 to `shape`, which may add axes in front. -1 keeps a size."""

    goes_by_position: ClassVar[bool] = True

    shape: Annotated[
        ListOf[Annotated[int, Field(ge=-1, le=MAX_SIZE), WHOLE]],
        Takes("a list of sizes, in which -1 keeps the input's size"),
    ]

    def output(self, inputs: Sequence[Shape]) -> Shape:
        x = inputs[0]
        added = len(self.shape) - len(x.dims)
        if added < 0 or any(size < 1 for size in self.shape[:added]):
            raise self._mismatch(x)
        sizes = list(self.shape[:added])
        for old, new in zip(x.dims, self.shape[added:], strict=True):
            if new == -1:
                sizes.append(old)
            elif new == 0 or (old != new and old != 1):
                raise self._mismatch(x)
            else:
                sizes.append(new)
        return Shape(tuple(sizes), "" if added else x.layout)

    def _mismatch(self, x: Shape) -> LayerError:
        message = f"can't stretch {x} to {quoted(self.shape)}"
        help = "only an axis of size 1 stretches, and sizes pair up from the last axis"
        return LayerError("reshape-mismatch", message, "shape", help)

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        return Reads.MOVED

    def counts_axes_from_front(self) -> bool:
        return True

    @property
    def is_view(self) -> bool:
        return True

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        return view(Result.PERMUTED)


@kind("tile")
class Tile(Movement):
    """Lays `times` copies of its input end to end. The counts pair up from the last axis."""

    goes_by_position: ClassVar[bool] = True

    times: Annotated[ListOf[Count], Takes("a list of counts, each at least 1")]

    def output(self, inputs: Sequence[Shape]) -> Shape:
        x = inputs[0]
        added = len(self.times) - len(x.dims)
        sizes = (1,) * added + x.dims
        times = (1,) * -added + self.times
        tiled = tuple(size * copies for size, copies in zip(sizes, times, strict=True))
        return Shape(tiled, "" if added > 0 else x.layout)

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        x = inputs[0]
        return Reads.OWN_POSITION if x.spatial == y.spatial else Reads.MOVED
