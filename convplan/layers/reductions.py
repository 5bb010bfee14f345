"""Layers that combine the values along some axes."""

import math
from collections.abc import Sequence
from typing import ClassVar

from convplan.diagnostics import LayerError
from convplan.dtypes import has_fractions
from convplan.geometry import Dims, Shape
from convplan.layers.backward import Autocast, Backward, Extra, How, Keeps
from convplan.layers.base import (
    Dependence,
    Layer,
    Reads,
    across,
    acts_on_positions,
    as_tuple,
    axis_position,
    axis_positions,
    kind,
    without_axes,
)
from convplan.values import AnyAxis, Axes, Count, Flag, Natural, Positive

_FLOPS_PER_INPUT = {"variance": 3, "logsumexp": 3}
"""The others take one operation for each value that they read."""


def _as_summed(dtype: str, network_dtype: str) -> str:
    """Whole numbers add up as int64, unless they are a quantised network's own values."""
    if has_fractions(dtype) or dtype == network_dtype:
        return dtype
    return "int64"


@kind(
    "reduce_sum", "reduce_mean", "reduce_max", "reduce_min", "reduce_product", "reduce_any",
    "reduce_all", "logsumexp",
)  # fmt: skip
class Reduce(Layer):
    """Combines the values along each `axis` into one. With `keep_dims` the axes stay, at size 1."""

    grows: ClassVar[bool] = True

    axis: Axes
    keep_dims: Flag = False

    def positions(self, x: Shape) -> Dims:
        return axis_positions(self.axis, x)

    def output(self, inputs: Sequence[Shape]) -> Shape:
        x = inputs[0]
        positions = self.positions(x)
        if not self.keep_dims:
            return without_axes(x, positions)
        sizes = list(x.dims)
        for position in positions:
            sizes[position] = 1
        return Shape(tuple(sizes), x.layout)

    def output_dtypes(self, given: Sequence[str], network_dtype: str) -> tuple[str, ...]:
        if self.type in ("reduce_any", "reduce_all"):
            return ("bool",)
        if self.type in ("reduce_max", "reduce_min"):
            return (given[0],)
        if self.type in ("reduce_sum", "reduce_product"):
            return (_as_summed(given[0], network_dtype),)
        return super().output_dtypes(given, network_dtype)

    def other_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        return _FLOPS_PER_INPUT.get(self.type, 1) * inputs[0].size

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        x = inputs[0]
        if x.spatial_rank:
            reduced = {x.layout[position] for position in self.positions(x)}
            if reduced >= set(x.axes):
                return Reads.EVERYTHING
        return across(self.axis, x) if self.keep_dims else Reads.UNKNOWN

    def summary(self, inputs: Sequence[Shape]) -> str:
        return ",".join(map(str, as_tuple(self.axis)))

    @property
    def autocast(self) -> Autocast:
        is_wide = self.type in ("reduce_sum", "reduce_product", "logsumexp")
        return Autocast.FLOAT32 if is_wide else Autocast.AS_GIVEN

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        if self.type in ("reduce_sum", "reduce_mean"):
            return Backward()
        if self.type == "variance":
            return Backward(Keeps.INPUTS, backward_scratch=inputs[0].size)
        if how.operator in ("max", "min") and y.dims:  # they keep only the positions
            return Backward(extras=(Extra(y.size, "int64"),))
        return Backward(Keeps.INPUTS | Keeps.OUTPUT, backward_scratch=inputs[0].size)


@kind("variance")
class Variance(Reduce):
    """The sum of squared distances from the mean along each `axis`, over n − `correction`."""

    correction: Natural = 0


@kind("argmax", "argmin")
class ArgExtreme(Reduce):
    """The first position along `axis` of the largest, or the smallest, value."""

    axis: AnyAxis = "C"

    def output_dtypes(self, given: Sequence[str], network_dtype: str) -> tuple[str, ...]:
        return ("int64",)


@kind("cumsum")
class Cumsum(Layer):
    """The running sum along `axis`."""

    grows: ClassVar[bool] = True

    axis: AnyAxis

    def output(self, inputs: Sequence[Shape]) -> Shape:
        axis_position(self.axis, inputs[0])
        return inputs[0]

    def output_dtypes(self, given: Sequence[str], network_dtype: str) -> tuple[str, ...]:
        return (_as_summed(given[0], network_dtype),)

    def other_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        return y.size

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        return Reads.UNKNOWN if acts_on_positions(self.axis, y) else Reads.OWN_POSITION

    @property
    def autocast(self) -> Autocast:
        return Autocast.FLOAT32

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        return Backward(backward_scratch=y.size)


@kind("top_k")
class TopK(Layer):
    """The `k` largest values along `axis`, largest first; or the smallest, without `largest`.

    `NAME.indices` holds their positions.
    """

    grows: ClassVar[bool] = True

    k: Count
    axis: AnyAxis = "C"
    largest: Flag = True

    def ports(self) -> tuple[str, ...]:
        return ("", "indices")

    def outputs(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        x = inputs[0]
        position = axis_position(self.axis, x)
        if x.dims[position] < self.k:
            message = f"takes the top {self.k} of an axis of size {x.dims[position]}"
            raise LayerError("index-out-of-range", message, "k", "lower k")
        y = x.with_size(position, self.k)
        return y, y

    def output_dtypes(self, given: Sequence[str], network_dtype: str) -> tuple[str, ...]:
        return given[0], "int64"

    def other_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        return inputs[0].size * self.k.bit_length()  # each value sinks through a heap of k

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        return across(self.axis, inputs[0])

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        return Backward(extras=(Extra(y.size, "int64"),))


@kind("normalize")
class Normalize(Layer):
    """Divides by the `power`-norm along each `axis`, or by `epsilon` where that is larger."""

    grows: ClassVar[bool] = True

    axis: Axes = "C"
    power: Positive = 2.0
    epsilon: Positive = 1e-12

    def output(self, inputs: Sequence[Shape]) -> Shape:
        axis_positions(self.axis, inputs[0])
        return inputs[0]

    def other_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        return 3 * y.size

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        return across(self.axis, y)

    @property
    def autocast(self) -> Autocast:
        return Autocast.FLOAT32

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        norms = y.size // math.prod(y.dims[axis] for axis in axis_positions(self.axis, y))
        return Backward(Keeps.INPUTS, (Extra(2 * norms),), backward_scratch=3 * y.size)
