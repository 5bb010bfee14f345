"""Operators that pool, resize and pad."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from convplan.geometry import Pair
from convplan.interop.tidy import unpadded
from convplan.interop.tracing.learning import Padded, as_map
from convplan.interop.tracing.operands import Unsupported, map_sized, measured
from convplan.interop.tracing.parts import cut, tile
from convplan.interop.tracing.view import View
from convplan.layers.resize import Pad


def pool(type: str, name: str, x: View, rank: int, **keys: Any) -> View:
    padded = x.origin[1] if x.origin[0] == "pad" else None
    if padded and padded.value == -math.inf and type == "max_pool" and unpadded(keys["padding"]):
        x, keys["padding"] = padded.x, padded.margins
    given, x = x, as_map(x, rank)
    # A kernel that was read off the map itself, as in `max_pool1d(x, x.size(2))`, grows with it.
    kernel = tuple(keys.get("kernel", ()))
    if kernel == x.dims[2:] and measured(kernel) and unpadded(keys["padding"]):
        return x.layer(f"global_{type}", name, keep_dims=True)
    y = x.layer(type, name, **keys)
    y.origin = (type, given)
    return y


def adaptive_pool(how: str, name: str, x: View, sizes: Sequence[int]) -> View:
    """`how` is "avg" or "max"."""
    if set(sizes) == {1} and not measured(sizes) and len(sizes) == len(x.dims) - 2:
        return pool(f"global_{how}_pool", name, x, len(sizes), keep_dims=True)
    return pool(f"adaptive_{how}_pool", name, x, len(sizes), size=tuple(sizes))


def _with_spatial(x: View, axes: Collection[int]) -> tuple[View, str]:
    """A view in which these axes are spatial, and its letters.

    To pad or pool the channels, another axis has to stand for them for a while.
    """
    if 0 in axes:
        raise Unsupported("it acts on the batch axis")
    free = [axis for axis in (1, len(x.dims) - 1) if axis not in axes]
    view, letters = x.lettered(next(iter(free), None))
    if letters.index("C") not in axes:
        return view, letters
    return (
        view.by_channel(free[0]).lettered()
        if free
        else x.unsqueeze("", [-1]).plain(False).lettered()
    )


def _restored(y: View, x: View, view: View) -> View:
    """A result made from `_with_spatial`'s view, with the axes that x had."""
    y = y.squeeze("", [-1]) if len(view.dims) > len(x.dims) else y
    moved = x.letters and not x.order and len(y.dims) == len(x.dims)
    return y.plain(x.base.shape.channels_first) if moved else y


def reduce(how: str, name: str, x: View, axes: Sequence[int] | None, keep: bool) -> View:
    """The mean ("avg") or the maximum ("max") along some axes."""
    axes = sorted({x.axis(axis) for axis in axes}) if axes else range(len(x.dims))
    view, letters = _with_spatial(x, axes)
    if len(axes) == view.base.shape.spatial_rank:
        y = view.layer(f"global_{how}_pool", name, keep_dims=keep)
    else:
        positions = map(letters.index, view.base.shape.axes)
        kernel = [view.dims[axis] if axis in axes else 1 for axis in positions]
        y = view.layer(f"{how}_pool", name, kernel=kernel)
        y = y if keep else y.squeeze("", axes)
    y = _restored(y, x, view)
    y.origin = (how, x, tuple(axes))
    return y


def resize(
    name: str, x: View, sizes: Sequence[int] | None, factors: Sequence[float] | None, **keys: Any
) -> View:
    """To these spatial sizes, or by these factors, with the channels at axis 1."""
    x = x.plain(first=True)
    if sizes is None:
        return x.layer("upsample", name, scale=factors, **keys)
    if like := map_sized(sizes, sizes, other_than=x.base):
        return x.layer("upsample", name, like=like, **keys)
    pairs = list(zip(sizes, x.dims[2:], strict=False))
    if all(measured([size]) == [x.base] and size % n == 0 for size, n in pairs):
        return x.layer("upsample", name, scale=[size // n for size, n in pairs], **keys)
    return x.layer("upsample", name, size=sizes, **keys)


def pad(name: str, x: View, margins: Mapping[int, Pair], mode: str, value: float) -> View:
    """`margins` is by axis. A negative one crops."""
    numbers = [n for pair in margins.values() for n in pair]
    if any(n < 0 for n in numbers):
        cuts = {
            axis: slice(-before if before <= 0 else 0, after if after < 0 else None)
            for axis, (before, after) in margins.items()
        }
        rest = {axis: (max(before, 0), max(after, 0)) for axis, (before, after) in margins.items()}
        x = cut(name, x, cuts)
        return pad(name, x, rest, mode, value) if max(numbers) > 0 else x
    margins = {axis: pair for axis, pair in margins.items() if any(pair) or measured(pair)}
    if not margins:
        return x
    view, letters = _with_spatial(x, margins)
    shape = view.base.shape
    pairs = [margins.get(letters.index(letter), (0, 0)) for letter in shape.axes]
    sizes = [n + sum(pair) for n, pair in zip(shape.spatial, pairs, strict=True)]
    like = map_sized(sizes, numbers, other_than=view.base)
    if like and Pad(type="pad").margins(shape, like.shape) == pairs:
        y = view.layer("pad", name, like=like, mode=mode, value=value)
    elif any(numbers):
        y = view.layer("pad", name, padding=pairs, mode=mode, value=value)
    else:
        return x
    y = _restored(y, x, view)
    if 1 not in margins and not y.base.like:
        by_axis = [margins.get(axis, (0, 0)) for axis in range(2, len(x.dims))]
        y.origin = ("pad", Padded(x, by_axis, mode, value))
    return y


def expand(name: str, x: View, sizes: Sequence[int]) -> View:
    """Stretch the axes of size 1. Arithmetic, which broadcasts, looks through the result."""
    if len(sizes) != len(x.dims):
        raise Unsupported("it adds axes")
    sizes = [size if n == 1 <= size else n for n, size in zip(x.dims, sizes, strict=True)]
    if tuple(sizes) == x.dims:
        return x
    y = x if tuple(sizes[2:]) == x.dims[2:] else resize(name, x, sizes[2:], None)
    y = tile(name, y, [size // n for size, n in zip(sizes, y.dims, strict=True)])
    y.origin = ("expand", x)
    return y
