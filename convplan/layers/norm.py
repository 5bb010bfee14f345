"""Normalisation and scaling, all on the channel axis."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal

from convplan.diagnostics import LayerError
from convplan.geometry import Shape
from convplan.layers.activation import Activated
from convplan.layers.base import Reaches, Weights, kind, need_channels, need_divisible, need_spatial
from convplan.values import Count, Flag, ListOf, MaybeCount, Number, Positive, Takes

_Constants = Annotated[Number | ListOf[Number], Takes("a number, or one per channel")]


class Channelwise(Activated):
    """A layer that keeps its input's shape."""

    storage: ClassVar[Literal["in_place"]] = "in_place"
    in_channels: MaybeCount = None

    def output(self, inputs: Sequence[Shape]) -> Shape:
        need_channels(self.in_channels, inputs[0])
        return inputs[0]


@kind("layer_norm")
class Norm(Channelwise):
    """Normalises the channels at each position. `scale` and `center` are learned per channel."""

    scale: Flag = True
    center: Flag = True
    epsilon: Positive = 1e-5

    def own_weights(self, x: Shape) -> Weights:
        learned = {"scale": self.scale, "bias": self.center}
        return {name: (x.channels,) for name, wanted in learned.items() if wanted}

    def own_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        return (5 + self.scale + self.center) * y.size


@kind("batch_norm")
class BatchNorm(Norm):
    """Normalises each channel by its running mean and variance, which are buffers."""

    def buffers(self, x: Shape) -> Weights:
        return {"mean": (x.channels,), "variance": (x.channels,)}

    def own_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        return 2 * y.size  # at inference it folds into one scale and one shift


@kind("group_norm")
class GroupNorm(Norm):
    """Normalises each of `groups` groups of channels over all positions."""

    groups: Count

    def output(self, inputs: Sequence[Shape]) -> Shape:
        need_divisible(inputs[0].channels, "input channels", self.groups, "groups")
        return super().output(inputs)

    def reach(self, x: Shape, y: Shape) -> Reaches | None:
        return [None] * y.rank


@kind("instance_norm")
class InstanceNorm(Norm):
    """Normalises each channel over all positions. As in PyTorch, it learns nothing by default."""

    scale: Flag = False
    center: Flag = False

    def output(self, inputs: Sequence[Shape]) -> Shape:
        need_spatial(inputs[0])
        return super().output(inputs)

    def reach(self, x: Shape, y: Shape) -> Reaches | None:
        return [None] * y.rank


@kind("lrn")
class LocalResponseNorm(Channelwise):
    """Divides by (`k` + `alpha` × the mean square of `size` neighbouring channels) ^ `beta`."""

    size: Count = 5
    alpha: Number = 1e-4
    beta: Number = 0.75
    k: Number = 1.0

    def own_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        return (self.size + 4) * y.size


@kind("scale")
class Scale(Channelwise):
    """Multiplies each channel by a learned factor, and with `bias` adds a learned offset."""

    bias: Flag = False

    def own_weights(self, x: Shape) -> Weights:
        return dict.fromkeys(("scale", "bias") if self.bias else ("scale",), (x.channels,))

    def own_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        return (1 + self.bias) * y.size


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
