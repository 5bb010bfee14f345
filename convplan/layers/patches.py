"""Layers that lay the windows of a tensor side by side, or put them back."""

import math
from collections.abc import Sequence
from typing import ClassVar

from convplan.diagnostics import LayerError
from convplan.geometry import Shape, Window
from convplan.layers.backward import Backward, How, Result, view
from convplan.layers.base import (
    Dependence,
    Reads,
    axis_position,
    kind,
    need_divisible,
    need_spatial,
    spread,
)
from convplan.layers.reshape import Movement
from convplan.layers.sliding import Sliding, make_windows
from convplan.text import dims
from convplan.values import AnyAxis, Count, Padding, Sizes


@kind("unfold")
class Unfold(Sliding, Movement):
    """Turns a map into a sequence with one position for each window, as `nn.Unfold` does.

    The channels of a position are the window's values, channel by channel.
    """

    kernel: Sizes
    stride: Sizes = 1
    padding: Padding = "valid"
    dilation: Sizes = 1

    def windows(self, x: Shape) -> Sequence[Window]:
        return make_windows(x, self.kernel, self.stride, self.dilation, self.padding)

    def output(self, inputs: Sequence[Shape]) -> Shape:
        x = inputs[0]
        length = math.prod(self.slide(x))
        channels = x.channels * math.prod(window.kernel for window in self.windows(x))
        if x.channels_first:
            return x.with_sample(Shape((channels, length), "CL"))
        return x.with_sample(Shape((length, channels), "LC"))

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        if inputs[0].spatial_rank != 1:
            return Reads.UNKNOWN
        return super().reach(inputs, y)


@kind("fold")
class Fold(Sliding, Movement):
    """The reverse of `unfold`: puts each position back as a window of a 2D map of this `size`.

    Where windows overlap, their values add up.
    """

    grows: ClassVar[bool] = False
    slides_over_input: ClassVar[bool] = False

    size: Sizes
    kernel: Sizes
    stride: Sizes = 1
    padding: Padding = "valid"
    dilation: Sizes = 1

    def _map(self, x: Shape) -> Shape:
        """The shape that the windows were taken from, with one channel."""
        size = spread(self.size, 2)
        if x.spatial_rank != 1 or len(size) != 2:
            message = f"makes a 2D map of a sequence, but has {x} ({x.layout}) and {dims(size)}"
            raise LayerError("rank-mismatch", message, "size", "give a height and a width")
        if x.channels_first:
            return x.with_sample(Shape((1, *size), "CHW"))
        return x.with_sample(Shape((*size, 1), "HWC"))

    def windows(self, x: Shape) -> Sequence[Window]:
        """The windows on the map, given either the sequence or the map."""
        target = x if x.spatial_rank == 2 else self._map(x)
        return make_windows(target, self.kernel, self.stride, self.dilation, self.padding)

    def output(self, inputs: Sequence[Shape]) -> Shape:
        x = inputs[0]
        need_spatial(x)
        target = self._map(x)
        cell = math.prod(window.kernel for window in self.windows(target))
        need_divisible(x.channels, "input channels", cell, "kernel")
        counts = self.slide(target)
        if math.prod(counts) != x.spatial[0]:
            raise LayerError(
                "reshape-mismatch",
                f"gets {x.spatial[0]} windows, but its map has room for {dims(counts)}",
                "size",
                "give it the size, kernel, stride and padding that the windows were taken with",
            )
        return target.resized(target.spatial, x.channels // cell)

    def other_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        return inputs[0].size

    def is_exact(self, inputs: Sequence[Shape]) -> bool:
        return True

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        return Reads.UNKNOWN

    def explain(self, inputs: Sequence[Shape], y: Shape) -> list[str]:
        return []


@kind("frames")
class Frames(Movement):
    """Cuts `axis` into frames of `size` that lie `step` apart, as `Tensor.unfold` does.

    The axis then counts the frames, and a new last axis runs within each.
    """

    cuts: ClassVar[bool] = True

    axis: AnyAxis
    size: Count
    step: Count = 1

    def output(self, inputs: Sequence[Shape]) -> Shape:
        x = inputs[0]
        position = axis_position(self.axis, x)
        frames = Window(self.size, self.step).output(x.dims[position])
        if frames < 1:
            message = f"cuts frames of {self.size} from an axis of size {x.dims[position]}"
            raise LayerError("empty-output", message, "size", "use a larger input")
        return Shape((*x.with_size(position, frames).dims, self.size), "")

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        return Reads.MOVED

    @property
    def is_view(self) -> bool:
        return True

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        return view(Result.PART)
