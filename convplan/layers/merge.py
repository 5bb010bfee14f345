"""Layers that join several tensors, and the rule by which their shapes stretch."""

import math
from collections.abc import Iterable, Sequence
from typing import ClassVar

from convplan.diagnostics import LayerError
from convplan.geometry import Dims, Shape
from convplan.layers.activation import Activated
from convplan.layers.backward import Backward, Gradient, How, Keeps, pointwise
from convplan.layers.base import Pointwise, Storage, axis_position, kind
from convplan.text import listed
from convplan.values import AnyAxis, Flag


def _plainer(first: int, second: int) -> int:
    """Of two equal sizes, a plain number serves the size search better than a symbolic one."""
    return second if isinstance(second, int) else first


def _stretched(first: int, second: int) -> int | None:
    """The size that both stretch to, if there is one."""
    # A plain 1 is looked for first, since a symbolic size would take the question as a demand.
    if isinstance(second, int) and second == 1:
        return first
    if isinstance(first, int) and first == 1:
        return second
    if first == second:
        return _plainer(first, second)
    if second == 1:
        return first
    if first == 1:
        return second
    return None


def broadcast(first: Dims, second: Dims) -> Dims | None:
    """The shape that both stretch to, as in NumPy. None if there is none."""
    rank = max(len(first), len(second))
    first = (1,) * (rank - len(first)) + first
    second = (1,) * (rank - len(second)) + second
    sizes = []
    for pair in zip(first, second, strict=True):
        size = _stretched(*pair)
        if size is None:
            return None
        sizes.append(size)
    return tuple(sizes)


def joined_shape(inputs: Sequence[Shape], stretch: bool) -> Shape:
    """The shape of a result that is computed value by value.

    Tensors with letters pair their axes by those, and stretch only if asked to. Where one has no
    letters, sizes pair up from the last axis and always stretch.
    """
    y = inputs[0]
    for x in inputs[1:]:
        if y.layout and x.layout:
            y = _join_lettered(y, x, stretch)
        else:
            y = _join_by_position(y, x)
    return y


def _join_by_position(a: Shape, b: Shape) -> Shape:
    sizes = broadcast(a.dims, b.dims)
    if sizes is None:
        raise LayerError(
            "join-mismatch",
            f"joins {a} and {b}, which do not stretch to one shape",
            "from",
            "sizes pair up from the last axis, and each pair must be equal or hold a 1",
        )
    layout = a.layout or b.layout
    if len(layout) != len(sizes):  # the result has gained axes that have no letters
        layout = ""
    return Shape(sizes, layout)


def _join_lettered(a: Shape, b: Shape, stretch: bool) -> Shape:
    a, b = _in_batch_of(a, b), _in_batch_of(b, a)
    if stretch and a.spatial_rank and not b.spatial_rank:
        b = _as_map(b, a)
    elif stretch and b.spatial_rank and not a.spatial_rank:
        a = _as_map(a, b)
    _need_alike(a, b)
    sizes, wrong = [], []
    for position, (m, n) in enumerate(zip(a.dims, b.dims, strict=True)):
        if stretch and (size := _stretched(m, n)) is not None:
            sizes.append(size)
        elif stretch or m != n:
            wrong.append(position)
        else:
            sizes.append(_plainer(m, n))
    if wrong:
        raise _mismatch(a, b, wrong)
    return Shape(tuple(sizes), a.layout)


def _in_batch_of(x: Shape, other: Shape) -> Shape:
    """A tensor with letters but no batch axis is shared by all samples."""
    if x.layout and not x.batched:
        return other.with_sample(x)
    return x


def _as_map(flat: Shape, like: Shape) -> Shape:
    return flat.with_sample(like.sample.resized([1] * like.spatial_rank, flat.channels))


def _need_alike(a: Shape, b: Shape) -> None:
    if (a.spatial_rank, a.channels_first) != (b.spatial_rank, b.channels_first):
        raise LayerError(
            "join-mismatch",
            f"joins tensors of different layouts: {a} ({a.layout}) and {b} ({b.layout})",
            "from",
            "bring both into one layout with permute, reshape or flatten",
        )


def _mismatch(a: Shape, b: Shape, positions: Iterable[int]) -> LayerError:
    names = [a.layout[position] if a.layout else f"axis {position}" for position in positions]
    return LayerError(
        "join-mismatch",
        f"joins {a} and {b}, which differ along {listed(names)}",
        key="from",
        help="give both branches the same strides, padding and channels, or crop or resize one",
        axes=[a.axes.index(name) for name in names if name in a.axes],
    )


@kind("add", "maximum", "average")
class Elementwise(Activated, Pointwise):
    """Combines its inputs value by value.

    With `broadcast`, an axis of size 1 stretches, and flat features stretch over a map. A tensor
    without letters always stretches, as in NumPy.
    """

    arity: ClassVar[tuple[int, float]] = (2, math.inf)
    storage: ClassVar[Storage] = "in_place"
    keeps_integers: ClassVar[bool] = True
    broadcast: Flag = False

    def stretches(self, inputs: Sequence[Shape]) -> bool:
        return self.broadcast or not all(x.layout for x in inputs)

    def output(self, inputs: Sequence[Shape]) -> Shape:
        return joined_shape(inputs, self.broadcast)

    def own_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        steps = len(inputs) - 1
        if self.type == "average":
            steps += 1  # the division
        return steps * y.size

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        if self.type == "maximum":
            return pointwise(Keeps.INPUTS, y.size)
        return pointwise(Keeps.NOTHING)._replace(gradient=Gradient.PASSED_ON)


@kind("subtract")
class Subtract(Elementwise):
    """Its first input minus its second."""

    arity: ClassVar[tuple[int, float]] = (2, 2)


@kind("multiply")
class Multiply(Elementwise):
    """The product of its inputs. It broadcasts, as a squeeze-and-excite gate needs."""

    broadcast: Flag = True

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        # The gradient of a stretched input is summed from one of the full size.
        is_stretched = any(x.size < y.size for x in inputs)
        return pointwise(Keeps.FACTORS, y.size if is_stretched else 0)


@kind("concat")
class Concat(Activated, Pointwise):
    """Lays its inputs end to end along `axis`."""

    arity: ClassVar[tuple[int, float]] = (2, math.inf)
    keeps_integers: ClassVar[bool] = True
    axis: AnyAxis = "C"

    def stretches(self, inputs: Sequence[Shape]) -> bool:
        return False

    def output(self, inputs: Sequence[Shape]) -> Shape:
        lettered = [x for x in inputs if x.layout]
        batched = [x for x in lettered if x.batched]
        lead = (batched or lettered or inputs)[0]  # the input that says most about its axes
        parts = [_in_batch_of(x, lead) for x in inputs]
        joined = axis_position(self.axis, lead)
        first = parts[0]
        for x in parts[1:]:
            self._need_fit(first, x, joined)
        if len(first.dims) != len(lead.dims):
            raise self._rank_mismatch(first, lead)
        y = first.with_size(joined, sum(x.dims[joined] for x in parts))
        return Shape(y.dims, first.layout or lead.layout)

    def _need_fit(self, first: Shape, x: Shape, joined: int) -> None:
        if first.layout and x.layout:
            _need_alike(first, x)
        if len(first.dims) != len(x.dims):
            raise self._rank_mismatch(first, x)
        others = (position for position in range(len(x.dims)) if position != joined)
        if wrong := [position for position in others if first.dims[position] != x.dims[position]]:
            raise _mismatch(first, x, wrong)

    def _rank_mismatch(self, a: Shape, b: Shape) -> LayerError:
        message = f"joins {a} and {b}, which do not have the same number of axes"
        return LayerError("join-mismatch", message, "from", "give one of them the axis it lacks")

    def own_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        return 0  # it only copies

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        return Backward(gradient=Gradient.SLICED)
