"""Layers that join several tensors."""

import math
from collections.abc import Iterable, Sequence
from typing import ClassVar, Literal

from convplan.diagnostics import LayerError
from convplan.geometry import Shape
from convplan.layers.activation import Activated
from convplan.layers.base import axis_position, kind
from convplan.text import listed
from convplan.values import Axis, Flag


def _need_alike(a: Shape, b: Shape) -> None:
    if (a.rank, a.batched, a.channels_first) != (b.rank, b.batched, b.channels_first):
        raise LayerError(
            "join-mismatch",
            f"joins tensors of different layouts: {a} ({a.layout}) and {b} ({b.layout})",
            "from",
            "bring both into one layout with permute, reshape or flatten",
        )


def _mismatch(a: Shape, b: Shape, positions: Iterable[int]) -> LayerError:
    letters = [a.layout[position] for position in positions]
    return LayerError(
        "join-mismatch",
        f"joins {a} and {b}, which differ along {listed(letters)}",
        "from",
        "give both branches the same strides, padding and channels, or crop or resize one",
        [a.axes.index(letter) for letter in letters if letter in a.axes],
    )


@kind("add", "maximum", "average")
class Elementwise(Activated):
    """Combines its inputs value by value.

    With `broadcast`, an axis of size 1 stretches, and flat features stretch over a map.
    """

    arity: ClassVar[tuple[int, float]] = (2, math.inf)
    storage: ClassVar[Literal["in_place"]] = "in_place"
    broadcast: Flag = False

    def output(self, inputs: Sequence[Shape]) -> Shape:
        y = inputs[0]
        for x in inputs[1:]:
            y = self._combine(y, x)
        return y

    def _combine(self, a: Shape, b: Shape) -> Shape:
        if self.broadcast and a.batched == b.batched and bool(a.rank) != bool(b.rank):
            a, b = (a, _as_map(b, a)) if a.rank else (_as_map(a, b), b)
        _need_alike(a, b)
        sizes, wrong = [], []
        for position, (m, n) in enumerate(zip(a.dims, b.dims, strict=True)):
            differ = m != n  # asked first, so that the size search learns of the link between them
            if self.broadcast and (n == 1 or m == 1):
                sizes.append(m + n - 1)  # the one that is not 1
            elif differ:
                wrong.append(position)
            else:
                sizes.append(m)
        if wrong:
            raise _mismatch(a, b, wrong)
        return Shape(tuple(sizes), a.layout)

    def own_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        return (len(inputs) - 1 + (self.type == "average")) * y.size


def _as_map(flat: Shape, like: Shape) -> Shape:
    return flat.with_sample(like.sample.resized([1] * like.rank, flat.channels))


@kind("subtract")
class Subtract(Elementwise):
    """Its first input minus its second."""

    arity: ClassVar[tuple[int, float]] = (2, 2)


@kind("multiply")
class Multiply(Elementwise):
    """The product of its inputs. It broadcasts, as a squeeze-and-excite gate needs."""

    broadcast: Flag = True


@kind("concat")
class Concat(Activated):
    """Lays its inputs end to end along `axis`."""

    arity: ClassVar[tuple[int, float]] = (2, math.inf)
    axis: Axis = "C"

    def output(self, inputs: Sequence[Shape]) -> Shape:
        first = inputs[0]
        joined = axis_position(self.axis, first)
        for x in inputs[1:]:
            _need_alike(first, x)
            others = (p for p in range(len(x.dims)) if p != joined)
            if wrong := [p for p in others if first.dims[p] != x.dims[p]]:
                raise _mismatch(first, x, wrong)
        return first.with_size(joined, sum(x.dims[joined] for x in inputs))

    def own_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        return 0  # it only copies
