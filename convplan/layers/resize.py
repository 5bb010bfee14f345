"""Layers that change the spatial size without a window: pad, crop and upsample."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Annotated

from convplan.diagnostics import LayerError
from convplan.geometry import Pair, Reach, Shape
from convplan.layers.base import Layer, Reaches, kind, need_spatial, per_axis
from convplan.layers.conv import PADDING_MODE
from convplan.layers.sliding import need_fill, pairs
from convplan.text import compact, dims, listed
from convplan.values import (
    Flag,
    Margins,
    MaybeName,
    MaybeSizes,
    Number,
    PerAxis,
    Positive,
    Takes,
    word,
)

_Factors = Annotated[Positive | PerAxis[Positive], Takes("a number above 0, or one per axis")]
_MODE = word("nearest", "nearest_exact", "linear", bilinear="linear", trilinear="linear")


class Resize(Layer):
    """A layer whose target is `size`, the spatial size of `like`, or a key of its own."""

    size: MaybeSizes = None
    like: MaybeName = None

    def target(self, inputs: Sequence[Shape], own_key: str) -> Sequence[int] | None:
        """The spatial size asked for; None where the kind's own key decides."""
        x = inputs[0]
        need_spatial(x)
        keys = (own_key, "size", "like")
        given = [key for key in keys if getattr(self, key) is not None]
        if not given:
            raise LayerError("missing-key", f"needs {listed(keys, 'or')}", None, "add one of them")
        if len(given) > 1:
            raise LayerError("conflicting-keys", f"has {listed(given)}", given[1], "keep only one")
        if self.like is None:
            return None if self.size is None else per_axis(self.size, x, "size")
        if inputs[1].rank != x.rank:
            raise LayerError(
                "rank-mismatch",
                f"has a {x.rank}D input, but {self.like} is {inputs[1].rank}D",
                "like",
                "name a layer with as many spatial axes",
            )
        return inputs[1].spatial

    def other_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        return 0

    def need_room(self, inner: Sequence[int], outer: Sequence[int], message: str) -> None:
        if short := [a for a, (m, n) in enumerate(zip(inner, outer, strict=True)) if m > n]:
            help = "a crop only makes a map smaller and a pad only larger; upsample does both"
            raise LayerError(
                "resize-mismatch", message, "like" if self.like else "size", help, short
            )


def _centred(inner: Sequence[int], outer: Sequence[int]) -> list[Pair]:
    """An odd difference leaves the extra row at the end."""
    return [((n - m) // 2, (n - m + 1) // 2) for m, n in zip(inner, outer, strict=True)]


def _need_filled(sizes: Sequence[int], x: Shape, key: str) -> None:
    if empty := [axis for axis, size in enumerate(sizes) if size < 1]:
        raise LayerError(
            "empty-output",
            f"leaves nothing of its {dims(x.spatial)} input "
            f"along {listed(x.axes[a] for a in empty)}",
            key,
            f"use a larger input, or change {key}",
            empty,
        )


@kind("pad")
class Pad(Resize):
    """Adds `padding`, or pads evenly up to `size` or `like`. `"zeros"` fills in `value`."""

    padding: Margins | None = None
    mode: Annotated[str, PADDING_MODE] = "zeros"
    value: Number = 0.0

    def margins(self, x: Shape, y: Shape) -> list[Pair]:
        if self.padding is None:
            return _centred(x.spatial, y.spatial)
        return pairs(self.padding, x, "padding")

    def output(self, inputs: Sequence[Shape]) -> Shape:
        x, sizes = inputs[0], self.target(inputs, "padding")
        if sizes is None:
            sizes = [n + sum(pair) for n, pair in zip(x.spatial, self.margins(x, x), strict=True)]
        else:
            self.need_room(x.spatial, sizes, f"can't pad {dims(x.spatial)} to {dims(sizes)}")
        y = x.resized(sizes)
        if self.mode != "zeros":
            need_fill(self.mode, self.margins(x, y), x, "mode")
        return y

    def reach(self, x: Shape, y: Shape) -> Reaches | None:
        return [Reach.shifted(-before) for before, _ in self.margins(x, y)]


@kind("crop")
class Crop(Resize):
    """Cuts out the centre, of `size` or as large as `like`, or cuts `margin` from the edges."""

    margin: Margins | None = None

    def margins(self, x: Shape, y: Shape) -> list[Pair]:
        if self.margin is None:
            return _centred(y.spatial, x.spatial)
        return pairs(self.margin, x, "margin")

    def output(self, inputs: Sequence[Shape]) -> Shape:
        x, sizes = inputs[0], self.target(inputs, "margin")
        if sizes is None:
            sizes = [n - sum(pair) for n, pair in zip(x.spatial, self.margins(x, x), strict=True)]
            _need_filled(sizes, x, "margin")
        else:
            self.need_room(sizes, x.spatial, f"can't crop {dims(x.spatial)} to {dims(sizes)}")
        return x.resized(sizes)

    def is_exact(self, inputs: Sequence[Shape]) -> bool:
        margins = self.margins(inputs[0], self.output(inputs))
        return self.margin is not None or all(before == after for before, after in margins)

    def reach(self, x: Shape, y: Shape) -> Reaches | None:
        return [Reach.shifted(before) for before, _ in self.margins(x, y)]


def _scaled(n: int, factor: float) -> int:
    """PyTorch's floating-point product, in whole numbers where that is the same."""
    times, over = factor.as_integer_ratio()
    return n * times // over if over <= 1024 else math.floor(n * factor)


@kind("upsample")
class Upsample(Resize):
    """Resamples by `scale` (rounding down), or to `size` or `like`, as PyTorch's `interpolate`.

    `"linear"` is bilinear in 2D and trilinear in 3D; only it takes `align_corners`.
    """

    scale: _Factors | None = None
    mode: Annotated[str, _MODE] = "nearest"
    align_corners: Flag = False

    def factors(self, x: Shape) -> tuple[float, ...]:
        return per_axis(self.scale or 1.0, x, "scale")

    def output(self, inputs: Sequence[Shape]) -> Shape:
        x, sizes = inputs[0], self.target(inputs, "scale")
        if self.align_corners and self.mode != "linear":
            message = f'has align_corners, which means nothing in mode "{self.mode}"'
            raise LayerError("conflicting-keys", message, "align_corners", "leave it out")
        if sizes is None:
            sizes = list(map(_scaled, x.spatial, self.factors(x)))
            _need_filled(sizes, x, "scale")
        return x.resized(sizes)

    def other_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        corners: int = 2**y.rank
        return (2 * corners - 1) * y.size if self.mode == "linear" else 0

    def reach(self, x: Shape, y: Shape) -> Reaches | None:
        return list(map(self._axis_reach, x.spatial, y.spatial, self.factors(x)))

    def _axis_reach(self, n: int, out: int, factor: float) -> Reach:
        if self.align_corners and min(n, out) > 1:
            ratio, centre = Fraction(n - 1, out - 1), 0
        else:
            ratio = (
                (1 / Fraction(factor)).limit_denominator(out) if self.scale else Fraction(n, out)
            )
            centre = self.mode != "nearest"
        step, period = ratio.as_integer_ratio()

        def taps(i: int) -> range:
            # The position in the input, in units of 1 / (2 × period).
            position = (2 * i + centre) * step
            if self.mode != "linear" or n == 1:
                return range(position // (2 * period), position // (2 * period) + 1)
            row, between = divmod(position - centre * period, 2 * period)
            return range(row, row + 1 + bool(between))

        return Reach(period, step, taps)

    def summary(self, x: Shape) -> str:
        return f"×{compact(f'{factor:g}' for factor in self.factors(x))}" if self.scale else ""
