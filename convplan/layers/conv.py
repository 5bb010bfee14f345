"""Convolutions: plain, depthwise and transposed."""

import math
from collections.abc import Sequence
from typing import Annotated, ClassVar

from convplan.diagnostics import LayerError
from convplan.geometry import Dims, Shape, Window
from convplan.layers.activation import Activated
from convplan.layers.backward import Autocast, Backward, Extra, How, Keeps
from convplan.layers.base import (
    Dependence,
    Weighted,
    Weights,
    kind,
    need_channels,
    need_divisible,
    per_axis,
    total_size,
)
from convplan.layers.sliding import Sliding, explain_axes, make_windows, need_fill
from convplan.text import count, dims, listed
from convplan.values import Count, Flag, MaybeCount, Offsets, Padding, Sizes, word

PADDING_MODE = word(
    "zeros", "reflect", "replicate", "circular", constant="zeros", edge="replicate", wrap="circular"
)


class Projection(Weighted, Activated):
    """A layer whose every output is a weighted sum, plus a bias."""

    bias: Flag = True

    def projection_weights(self, x: Shape, kernel: Dims, reads: int, units: int) -> Weights:
        shape = (units, reads, *kernel) if x.channels_first else (*kernel, reads, units)
        if self.bias:
            return {"kernel": shape, "bias": (units,)}
        return {"kernel": shape}

    def own_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        return y.size if self.bias else 0

    def explain_cost(
        self, x: Shape, y: Shape, letters: tuple[str, str], reads: str, units: int
    ) -> list[str]:
        """`letters` and (`reads`, `units`) name the weights of one unit and the number of units."""
        rule = "({} + 1) × {}" if self.bias else "{} × {}"
        slope = " + 1 slope" if self.activation == "prelu" else ""
        total = count(total_size(self.weights([x])), "parameter")
        macs = self.macs([x], y)
        uses = macs // math.prod(self.own_weights(x)["kernel"])
        return [
            f"{rule.format(*letters)} = {rule.format(reads, units)}{slope} = {total}",
            f"weights × positions = {reads} × {units} × {uses:,} = {count(macs, 'MAC')}",
        ]

    @property
    def autocast(self) -> Autocast:
        return Autocast.HALF


class Convolution(Sliding, Projection):
    """What the three kinds of convolution share."""

    grows: ClassVar[bool] = True

    kernel: Sizes
    stride: Sizes = 1
    padding: Padding = "valid"
    dilation: Sizes = 1
    padding_mode: Annotated[str, PADDING_MODE] = "zeros"
    in_channels: MaybeCount = None

    def grouping(self, x: Shape) -> tuple[int, int]:
        """The number of filters and of groups."""
        raise NotImplementedError

    def windows(self, x: Shape) -> Sequence[Window]:
        return make_windows(x, self.kernel, self.stride, self.dilation, self.padding)

    def output(self, inputs: Sequence[Shape]) -> Shape:
        x = inputs[0]
        need_channels(self.in_channels, x)
        filters, groups = self.grouping(x)
        if groups != 1:
            need_divisible(x.channels, "input channels", groups, "groups")
            need_divisible(filters, "filters", groups, "groups")
        y = x.resized(self.slide(x), filters)
        if self.padding_mode != "zeros":
            pads = [w.pads(n) for w, n in zip(self.windows(x), x.spatial, strict=True)]
            need_fill(self.padding_mode, pads, x, "padding_mode")
        return y

    def own_weights(self, x: Shape) -> Weights:
        filters, groups = self.grouping(x)
        kernel = per_axis(self.kernel, x, "kernel")
        return self.projection_weights(x, kernel, x.channels // groups, filters)

    def macs(self, inputs: Sequence[Shape], y: Shape) -> int:
        x = inputs[0]
        volume = math.prod(per_axis(self.kernel, x, "kernel"))
        return y.size * (x.channels // self.grouping(x)[1]) * volume

    def explain_sizes(self, x: Shape, y: Shape) -> list[str]:
        return Sliding.explain(self, [x], y)

    def explain(self, inputs: Sequence[Shape], y: Shape) -> list[str]:
        x = inputs[0]
        filters, groups = self.grouping(x)
        channels = "c" if groups == 1 else "c/g"
        letters = dims([*"f" * x.spatial_rank, channels]), "filters"
        reads = dims([*per_axis(self.kernel, x, "kernel"), x.channels // groups])
        return self.explain_sizes(x, y) + self.explain_cost(x, y, letters, reads, filters)

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        x, keeps = inputs[0], Keeps.INPUTS
        extras: tuple[Extra, ...] = ()
        pads = [w.pads(n) for w, n in zip(self.windows(x), x.spatial, strict=True)]
        is_uneven = any(before != after for before, after in pads)
        if self.slides_over_input and (is_uneven or self.padding_mode != "zeros"):
            sizes = [n + sum(pair) for n, pair in zip(x.spatial, pads, strict=True)]
            extras = (Extra(x.batch * x.channels * math.prod(sizes)),)  # a padded copy
            if self.padding_mode in ("zeros", "circular"):
                keeps = Keeps.NOTHING
        # cuDNN works on copies with the channels last, which it fills up for its tensor cores.
        multiple = 8 if how.is_half else 1
        before, after = (t.size // t.channels * _rounded_up(t.channels, multiple) for t in (x, y))
        is_depthwise = self.grouping(x)[1] == x.channels > 1
        is_product = all(w.kernel == w.stride == 1 for w in self.windows(x))
        if is_depthwise or is_product or how.has_channels_last:
            return Backward(keeps, extras)
        copies = before + after
        return Backward(keeps, extras, forward_scratch=copies, backward_scratch=copies)


def _rounded_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


@kind("conv")
class Conv(Convolution):
    """A convolution. `in_channels` is checked if given."""

    width_key: ClassVar[str | None] = "filters"

    filters: Count
    groups: Count = 1

    def grouping(self, x: Shape) -> tuple[int, int]:
        return self.filters, self.groups

    def summary(self, inputs: Sequence[Shape]) -> str:
        window = super().summary(inputs)
        return f"{window} g{self.groups}" if self.groups > 1 else window


@kind("depthwise_conv")
class DepthwiseConv(Convolution):
    """A convolution with `multiplier` filters for each input channel, which read only that one."""

    multiplier: Count = 1

    def grouping(self, x: Shape) -> tuple[int, int]:
        return x.channels * self.multiplier, x.channels


@kind("conv_transpose")
class ConvTranspose(Conv):
    """A transposed convolution. Padding trims the output, and `"same"` gives n × stride."""

    enlarges: ClassVar[bool] = True
    slides_over_input: ClassVar[bool] = False

    output_padding: Offsets = 0
    padding_mode: Annotated[str, word("zeros")] = "zeros"

    def slide(self, x: Shape) -> list[int]:
        windows, extras = self.windows(x), per_axis(self.output_padding, x, "output_padding")
        if self.padding == "same" and any(extras):
            raise LayerError(
                "conflicting-keys",
                'has output_padding, but padding = "same" already fixes its size at n × stride',
                "output_padding",
                "leave out output_padding, or give the padding in numbers",
            )
        for window, extra in zip(windows, extras, strict=True):
            if extra >= max(window.stride, window.dilation):
                raise LayerError(
                    "padding-too-large",
                    f"has output_padding {extra}, which must be less than its stride "
                    f"({window.stride}) or its dilation ({window.dilation})",
                    "output_padding",
                    "lower output_padding, and pad less or widen the kernel for a larger output",
                )
        sizes = list(map(Window.transposed_output, windows, x.spatial, extras))
        if empty := [axis for axis, size in enumerate(sizes) if size < 1]:
            raise LayerError(
                "empty-output",
                f"has padding that trims its whole output along {listed(x.axes[a] for a in empty)}",
                key="padding",
                help="pad less: a transposed convolution's padding makes its output smaller",
                axes=empty,
            )
        return sizes

    def unread(self, x: Shape) -> list[int]:
        return [0] * x.spatial_rank

    def macs(self, inputs: Sequence[Shape], y: Shape) -> int:
        x = inputs[0]
        volume = math.prod(per_axis(self.kernel, x, "kernel"))
        return x.size * (self.filters // self.groups) * volume

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        return [window.transposed_reach() for window in self.windows(inputs[0])]

    def explain_sizes(self, x: Shape, y: Shape) -> list[str]:
        windows, extras = self.windows(x), per_axis(self.output_padding, x, "output_padding")
        return explain_axes(x, lambda a: windows[a].explain_transposed(x.spatial[a], extras[a]))
