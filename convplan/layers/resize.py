"""Layers that change the spatial size without a window: pad, crop and upsample."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Annotated, ClassVar

from convplan.diagnostics import LayerError
from convplan.geometry import Pair, Reach, Shape
from convplan.layers.backward import Autocast, Backward, How, Keeps, Result, view
from convplan.layers.base import (
    Dependence,
    Layer,
    Reads,
    axis_positions,
    kind,
    need_spatial,
    per_axis,
)
from convplan.layers.conv import PADDING_MODE
from convplan.layers.sliding import as_pair, need_fill, need_rows, pairs
from convplan.text import compact, dims, listed
from convplan.values import (
    Axes,
    Flag,
    Margins,
    MaybeName,
    MaybeSizes,
    PerAxis,
    Positive,
    Takes,
    Unbounded,
    word,
)

_Factors = Annotated[Positive | PerAxis[Positive], Takes("a number above 0, or one per axis")]
_MODE = word(
    "nearest", "nearest_exact", "linear", "cubic",
    bilinear="linear", trilinear="linear", bicubic="cubic",
)  # fmt: skip
_TAPS = {"linear": 2, "cubic": 4}
"""The rows along each axis that one output is mixed from."""


class Resize(Layer):
    """A layer whose target is `size`, the spatial size of `like`, or a key of its own."""

    grows: ClassVar[bool] = True
    keeps_integers: ClassVar[bool] = True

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
        if self.size is not None:
            return per_axis(self.size, x, "size")
        if self.like is None:
            return None
        if inputs[1].spatial_rank != x.spatial_rank:
            raise LayerError(
                "rank-mismatch",
                f"has a {x.spatial_rank}D input, but {self.like} is {inputs[1].spatial_rank}D",
                "like",
                "name a layer with as many spatial axes",
            )
        return inputs[1].spatial

    def other_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        return 0

    def need_room(self, inner: Sequence[int], outer: Sequence[int], message: str) -> None:
        if short := [a for a, (m, n) in enumerate(zip(inner, outer, strict=True)) if m > n]:
            help = "a crop only makes a map smaller and a pad only larger; upsample does both"
            key = "like" if self.like else "size"
            raise LayerError("resize-mismatch", message, key, help, axes=short)


def _centred(inner: Sequence[int], outer: Sequence[int]) -> list[Pair]:
    """An odd difference leaves the extra row at the end."""
    return [((n - m) // 2, (n - m + 1) // 2) for m, n in zip(inner, outer, strict=True)]


def _need_filled(sizes: Sequence[int], x: Shape, key: str) -> None:
    if empty := [axis for axis, size in enumerate(sizes) if size < 1]:
        raise LayerError(
            "empty-output",
            f"leaves nothing of its {dims(x.spatial)} input "
            f"along {listed(x.axes[a] for a in empty)}",
            key=key,
            help=f"use a larger input, or change {key}",
            axes=empty,
        )


@kind("pad")
class Pad(Resize):
    """Adds `padding`, or pads evenly up to `size` or `like`. `"zeros"` fills in `value`.

    With `axis`, `padding` is for those axes in place of the spatial ones, on any tensor.
    """

    padding: Margins | None = None
    mode: Annotated[str, PADDING_MODE] = "zeros"
    value: Unbounded = 0.0
    axis: Axes | None = None

    def margins(self, x: Shape, y: Shape) -> list[Pair]:
        if self.padding is None:
            return _centred(x.spatial, y.spatial)
        return pairs(self.padding, x, "padding")

    def margins_by_position(self, x: Shape, y: Shape) -> dict[int, Pair]:
        """What is added before and after each axis that is padded."""
        if self.axis is None:
            return dict(zip(map(x.layout.index, x.axes), self.margins(x, y), strict=True))
        positions = axis_positions(self.axis, x)
        if self.padding is None or self.size is not None or self.like is not None:
            message = "has axis, which goes with padding alone"
            raise LayerError("conflicting-keys", message, "axis", "give padding, not size or like")
        given = self.padding
        if not isinstance(given, tuple):
            given = (given,) * len(positions)
        if len(given) != len(positions):
            message = f"has {len(given)} values for padding, and {len(positions)} for axis"
            help = "give one for each axis; a [before, after] pair needs two brackets"
            raise LayerError("rank-mismatch", message, "padding", help)
        return dict(zip(positions, map(as_pair, given), strict=True))

    def _output_along_axes(self, x: Shape) -> Shape:
        y = x
        for position, pair in self.margins_by_position(x, x).items():
            need_rows(self.mode, pair, x.dims[position], f"axis {position}", "mode")
            y = y.with_size(position, x.dims[position] + sum(pair))
        return y

    def output(self, inputs: Sequence[Shape]) -> Shape:
        if self.axis is not None:
            return self._output_along_axes(inputs[0])
        x, sizes = inputs[0], self.target(inputs, "padding")
        if sizes is None:
            sizes = [n + sum(pair) for n, pair in zip(x.spatial, self.margins(x, x), strict=True)]
        else:
            self.need_room(x.spatial, sizes, f"can't pad {dims(x.spatial)} to {dims(sizes)}")
        y = x.resized(sizes)
        if self.mode != "zeros":
            need_fill(self.mode, self.margins(x, y), x, "mode")
        return y

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        if not y.spatial_rank:
            return Reads.MOVED
        margins = self.margins_by_position(inputs[0], y)
        return [Reach.shifted(-margins.get(y.layout.index(a), (0, 0))[0]) for a in y.axes]

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        return Backward(Keeps.INPUTS if self.mode in ("reflect", "replicate") else Keeps.NOTHING)


@kind("crop")
class Crop(Resize):
    """Cuts out the centre, of `size` or as large as `like`, or cuts `margin` from the edges."""

    cuts: ClassVar[bool] = True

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

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        return [Reach.shifted(before) for before, _ in self.margins(inputs[0], y)]

    @property
    def is_view(self) -> bool:
        return True

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        return view(Result.PART)


def _scaled(n: int, factor: float) -> int:
    """PyTorch's floating-point product, in whole numbers where that is the same."""
    times, over = factor.as_integer_ratio()
    if over <= 1024:
        return n * times // over
    return math.floor(n * factor)


@kind("upsample")
class Upsample(Resize):
    """Resamples by `scale` (rounding down), or to `size` or `like`, as PyTorch's `interpolate`.

    `"linear"` is bilinear in 2D and trilinear in 3D. Only it and `"cubic"` take `align_corners`,
    and `antialias`, which widens the filter where the map shrinks.
    """

    enlarges: ClassVar[bool] = True

    scale: _Factors | None = None
    mode: Annotated[str, _MODE] = "nearest"
    align_corners: Flag = False
    antialias: Flag = False

    def factors(self, x: Shape) -> tuple[float, ...]:
        return per_axis(self.scale or 1.0, x, "scale")

    def output(self, inputs: Sequence[Shape]) -> Shape:
        x, sizes = inputs[0], self.target(inputs, "scale")
        for key in ("align_corners", "antialias"):
            if getattr(self, key) and self.mode not in _TAPS:
                message = f'has {key}, which means nothing in mode "{self.mode}"'
                raise LayerError("conflicting-keys", message, key, "leave it out")
        if sizes is None:
            sizes = list(map(_scaled, x.spatial, self.factors(x)))
            _need_filled(sizes, x, "scale")
        return x.resized(sizes)

    def other_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        if self.mode not in _TAPS:
            return 0
        taps = 1
        for n, out in zip(inputs[0].spatial, y.spatial, strict=True):
            taps *= _TAPS[self.mode]
            if self.antialias:
                taps *= -(-n // out)  # the filter widens by the ratio, rounded up
        return (2 * taps - 1) * y.size

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        x = inputs[0]
        if self.mode == "cubic" or self.antialias:
            return Reads.UNKNOWN
        return list(map(self._axis_reach, x.spatial, y.spatial, self.factors(x)))

    def _axis_reach(self, n: int, out: int, factor: float) -> Reach:
        # The ratio is input rows per output row. `centre` is 1 where a row counts from its middle.
        if self.align_corners and min(n, out) > 1:
            ratio, centre = Fraction(n - 1, out - 1), 0
        else:
            ratio = Fraction(n, out)
            if self.scale:
                ratio = (1 / Fraction(factor)).limit_denominator(out)
            centre = 0 if self.mode == "nearest" else 1
        step, period = ratio.as_integer_ratio()

        def taps(i: int) -> range:
            # The position in the input, in units of 1 / (2 × period).
            position = (2 * i + centre) * step
            if self.mode != "linear" or n == 1:
                return range(position // (2 * period), position // (2 * period) + 1)
            row, between = divmod(position - centre * period, 2 * period)
            if between:
                return range(row, row + 2)
            return range(row, row + 1)

        return Reach(period, step, taps)

    def summary(self, inputs: Sequence[Shape]) -> str:
        if not self.scale:
            return ""
        return "×" + compact(f"{factor:g}" for factor in self.factors(inputs[0]))

    @property
    def autocast(self) -> Autocast:
        return Autocast.FLOAT32

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        return Backward()
