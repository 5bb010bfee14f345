"""Normalisation and scaling."""

import math
from collections.abc import Sequence
from typing import Annotated, ClassVar

from convplan.diagnostics import LayerError
from convplan.geometry import Dims, Shape
from convplan.layers.activation import Activated
from convplan.layers.backward import Autocast, Backward, Extra, How, Keeps, Needs, Result, pointwise
from convplan.layers.base import (
    Dependence,
    Pointwise,
    Storage,
    Weighted,
    Weights,
    across,
    axis_positions,
    kind,
    need_channels,
    need_divisible,
    need_letters,
    need_spatial,
)
from convplan.text import dims
from convplan.values import (
    AnyShape,
    Axes,
    Count,
    Dtype,
    Flag,
    ListOf,
    MaybeCount,
    Number,
    Positive,
    Takes,
)

_Constants = Annotated[Number | ListOf[Number], Takes("a number, or one per channel")]


class Channelwise(Activated, Pointwise):
    """A layer that keeps its input's shape."""

    storage: ClassVar[Storage] = "in_place"
    in_channels: MaybeCount = None

    def output(self, inputs: Sequence[Shape]) -> Shape:
        need_channels(self.in_channels, inputs[0])
        return inputs[0]


class Norm(Weighted, Channelwise):
    """A layer that normalises, and then may multiply and add what it has learned."""

    scale: Flag = True
    center: Flag = True
    epsilon: Positive = 1e-5

    def weight_shape(self, x: Shape) -> Dims:
        return (x.channels,)

    def own_weights(self, x: Shape) -> Weights:
        learned = {"scale": self.scale, "bias": self.center}
        return {name: self.weight_shape(x) for name, wanted in learned.items() if wanted}

    def learned_steps(self) -> int:
        """The operations on each value after it is normalised: a product, a sum, or both."""
        return [self.scale, self.center].count(True)

    def own_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        return (5 + self.learned_steps()) * y.size

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        return Backward(Keeps.INPUTS, result=Result.NEW_LIKE_INPUT)


@kind("layer_norm")
class LayerNorm(Norm):
    """Normalises the channels at each position, or the values along each `axis` together.

    `scale` and `center` are learned for each of those values. `sizes`, those of the axes, is
    checked if given.
    """

    axis: Axes = "C"
    sizes: AnyShape | None = None

    def weight_shape(self, x: Shape) -> Dims:
        """The sizes of the normalised axes, in the tensor's order."""
        return tuple(x.dims[position] for position in sorted(axis_positions(self.axis, x)))

    def output(self, inputs: Sequence[Shape]) -> Shape:
        x = inputs[0]
        arriving = self.weight_shape(x)
        if self.sizes is not None and (len(self.sizes) != len(arriving) or self.sizes != arriving):
            raise LayerError(
                "channels-mismatch",
                f"expects to normalise {dims(self.sizes)}, but gets {dims(arriving)} "
                f"({x.described})",
                "sizes",
                "correct sizes, or leave it out: it is only a check",
            )
        return super().output(inputs)

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        return across(self.axis, y)

    @property
    def autocast(self) -> Autocast:
        return Autocast.FLOAT32 if self.type == "layer_norm" else Autocast.AS_GIVEN

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        x = inputs[0]
        rows = x.size // math.prod(x.dims[axis] for axis in axis_positions(self.axis, x))
        copy = 0 if how.is_contiguous else x.size
        statistics = (Extra(2 * rows, "float32"),)
        return Backward(Keeps.INPUTS, statistics, forward_scratch=copy, backward_scratch=2 * copy)


@kind("rms_norm")
class RmsNorm(LayerNorm):
    """As `layer_norm`, but it divides by the root mean square and subtracts no mean."""

    center: Flag = False

    def own_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        return (3 + self.learned_steps()) * y.size


@kind("batch_norm")
class BatchNorm(Norm):
    """Normalises each channel by its running mean and variance, which are buffers.

    `statistics_dtype` is their type, where that is not the type of its weights.
    """

    statistics_dtype: Dtype | None = None

    def dtype_of_weight(self, name: str, network_dtype: str) -> str:
        if self.statistics_dtype and name in ("mean", "variance"):
            return self.statistics_dtype
        return super().dtype_of_weight(name, network_dtype)

    def buffers(self, inputs: Sequence[Shape]) -> Weights:
        x = inputs[0]
        return {"mean": (x.channels,), "variance": (x.channels,)}

    def own_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        return 2 * y.size  # at inference it folds into one scale and one shift


@kind("group_norm")
class GroupNorm(Norm):
    """Normalises each of `groups` groups of channels over all positions."""

    is_global: ClassVar[bool] = True

    groups: Count

    def output(self, inputs: Sequence[Shape]) -> Shape:
        need_letters(inputs[0])
        need_divisible(inputs[0].channels, "input channels", self.groups, "groups")
        return super().output(inputs)

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        return [None] * y.spatial_rank

    @property
    def autocast(self) -> Autocast:
        return Autocast.FLOAT32

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        return Backward(Keeps.INPUTS, needs=Needs.ROWS)


@kind("instance_norm")
class InstanceNorm(Norm):
    """Normalises each channel over all positions. As in PyTorch, it learns nothing by default."""

    is_global: ClassVar[bool] = True

    scale: Flag = False
    center: Flag = False

    def output(self, inputs: Sequence[Shape]) -> Shape:
        need_spatial(inputs[0])
        return super().output(inputs)

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        return [None] * y.spatial_rank


@kind("lrn")
class LocalResponseNorm(Channelwise):
    """Divides by (`k` + `alpha` × the mean square of `size` neighbouring channels) ^ `beta`."""

    size: Count = 5
    alpha: Number = 1e-4
    beta: Number = 0.75
    k: Number = 1.0

    def own_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        return (self.size + 4) * y.size

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        # PyTorch spells it out: it keeps the padded squares, their sums and the divisors.
        squares = Extra(y.size // y.channels * (y.channels + self.size - 1))
        extras = (squares, Extra(2 * y.size, "float32"))
        return Backward(Keeps.INPUTS, extras, backward_scratch=3 * y.size)


@kind("scale")
class Scale(Weighted, Channelwise):
    """Multiplies each channel by a learned factor, and with `bias` adds a learned offset."""

    bias: Flag = False

    def own_weights(self, x: Shape) -> Weights:
        if self.bias:
            return {"scale": (x.channels,), "bias": (x.channels,)}
        return {"scale": (x.channels,)}

    def own_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        return 2 * y.size if self.bias else y.size

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        return pointwise(Keeps.FACTORS, y.size)


@kind("rescale")
class Rescale(Channelwise):
    """x × `scale` + `offset`, with constants."""

    scale: _Constants = 1.0
    offset: _Constants = 0.0

    def output(self, inputs: Sequence[Shape]) -> Shape:
        for key, value in (("scale", self.scale), ("offset", self.offset)):
            if isinstance(value, tuple) and len(value) != inputs[0].channels:
                raise LayerError(
                    "channels-mismatch",
                    f"has {len(value)} values for {key}, but gets {inputs[0].channels} channels",
                    key,
                    "give one number, or one per channel",
                )
        return super().output(inputs)

    def own_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        return 2 * y.size

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        return pointwise(Keeps.NOTHING)
