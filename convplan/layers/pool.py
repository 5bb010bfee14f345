"""Pools: sliding, global and adaptive."""

import math
from collections.abc import Sequence
from typing import ClassVar

from convplan.diagnostics import LayerError
from convplan.geometry import Dims, Reach, Shape, Window
from convplan.layers.backward import Backward, Extra, How, Keeps
from convplan.layers.base import (
    Dependence,
    Layer,
    kind,
    need_spatial,
    per_axis,
)
from convplan.layers.sliding import Sliding, make_windows, per_axis_margins
from convplan.values import Flag, MaybeSizes, Padding, Sizes


def _pool_flops(layer: Layer, reads: int, y: Shape) -> int:
    """Both combine their values in pairs; an average then divides."""
    return reads if "avg" in layer.type else reads - y.size


class Pool(Sliding):
    """What the two sliding pools share."""

    grows: ClassVar[bool] = True

    kernel: Sizes
    stride: MaybeSizes = None
    padding: Padding = "valid"
    ceil_mode: Flag = False

    def dilations(self) -> int | Dims:
        return 1

    def windows(self, x: Shape) -> Sequence[Window]:
        stride = self.stride or self.kernel
        return make_windows(x, self.kernel, stride, self.dilations(), self.padding, self.ceil_mode)

    def output(self, inputs: Sequence[Shape]) -> Shape:
        x = inputs[0]
        if not isinstance(self.padding, str):
            windows, pads = self.windows(x), per_axis_margins(self.padding, x, "padding")
            for window, pad in zip(windows, pads, strict=True):
                # A number follows PyTorch. A pair may go as far as ONNX lets it.
                most = window.span - 1 if isinstance(pad, tuple) else window.kernel // 2
                if max(window.pads(0)) > most:
                    raise LayerError(
                        "padding-too-large",
                        f"pads by {max(window.pads(0))}, but a pool with kernel {window.kernel} "
                        f"may pad by at most {most}",
                        "padding",
                        "pad less, or put a pad layer before the pool",
                    )
        return x.resized(self.slide(x))

    def other_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        return _pool_flops(self, y.size * math.prod(per_axis(self.kernel, y, "kernel")), y)


@kind("max_pool")
class MaxPool(Pool):
    """The largest value in each window. The stride is the kernel unless given."""

    keeps_integers: ClassVar[bool] = True

    dilation: Sizes = 1

    def dilations(self) -> int | Dims:
        return self.dilation

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        return Backward(Keeps.INPUTS, (Extra(y.size, "int64"),))


@kind("avg_pool")
class AvgPool(Pool):
    """The mean of each window. The stride is the kernel unless given.

    Padding counts in the mean, except under `"same"`; `count_include_pad` overrides that.
    """

    count_include_pad: Flag | None = None

    @property
    def counts_padding(self) -> bool:
        if self.count_include_pad is None:
            return self.padding != "same"
        return self.count_include_pad

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        return Backward(Keeps.INPUTS)


@kind("global_avg_pool", "global_max_pool")
class GlobalPool(Layer):
    """Pools all spatial axes away, or down to size 1 with `keep_dims`."""

    grows: ClassVar[bool] = True
    has_fixed_reach: ClassVar[bool] = True
    is_global: ClassVar[bool] = True

    keep_dims: Flag = False

    def output(self, inputs: Sequence[Shape]) -> Shape:
        x = inputs[0]
        need_spatial(x)
        if self.keep_dims:
            return x.resized([1] * x.spatial_rank)
        return x.with_sample(Shape((x.channels,), "C"))

    def other_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        return _pool_flops(self, inputs[0].size, y)

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        return [None] * y.spatial_rank

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        return _adaptive_backward(self.type, y)


@kind("adaptive_avg_pool", "adaptive_max_pool")
class AdaptivePool(Layer):
    """Pools to a fixed `size`. Window i is [⌊i·n/size⌋, ⌈(i+1)·n/size⌉)."""

    grows: ClassVar[bool] = True
    is_global: ClassVar[bool] = True

    size: Sizes

    def output(self, inputs: Sequence[Shape]) -> Shape:
        x = inputs[0]
        need_spatial(x)
        return x.resized(per_axis(self.size, x, "size"))

    def other_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        # Neighbouring windows share a row wherever their border is not a whole number.
        rows = [
            n + out - math.gcd(n, out) for n, out in zip(inputs[0].spatial, y.spatial, strict=True)
        ]
        return _pool_flops(self, y.resized(rows).size, y)

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        return list(map(_adaptive_reach, inputs[0].spatial, y.spatial))

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        return _adaptive_backward(self.type, y)


def _adaptive_reach(n: int, out: int) -> Reach | None:
    if out == 1:
        return None
    common = math.gcd(n, out)
    return Reach(out // common, n // common, lambda i: range(i * n // out, -(-(i + 1) * n // out)))


def _adaptive_backward(type: str, y: Shape) -> Backward:
    if "max" in type:
        return Backward(Keeps.INPUTS, (Extra(y.size, "int64"),))
    if all(n == 1 for n in y.spatial):  # PyTorch takes the mean
        return Backward()
    return Backward(Keeps.INPUTS)
