"""Operators that cut tensors apart and join them."""

from collections.abc import Mapping, Sequence

from convplan.interop.tracing.operands import Unsupported, map_sized, measured
from convplan.interop.tracing.view import View
from convplan.layers.resize import Crop

_MOST_COPIES = 4096


def cut(name: str, x: View, slices: Mapping[int, slice]) -> View:
    """Python's slices, by axis."""
    if any((s.step or 1) < 1 for s in slices.values()):
        raise Unsupported("it slices backwards")
    bounds = {axis: s.indices(x.dims[axis]) for axis, s in slices.items()}
    slices = {
        axis: s
        for axis, s in slices.items()
        if bounds[axis] != (0, x.dims[axis], 1) or set(measured([s.start, s.stop])) - {x.base}
    }
    if not slices:
        return x
    if 0 in slices:
        raise Unsupported("it takes a part of the batch")
    y, letters = x.lettered()
    whole, all_slices = y, slices
    if x.origin[0] == "cut" and slices.keys().isdisjoint(x.origin[2]):  # a crop, axis by axis
        whole, all_slices = x.origin[1], {**x.origin[2], **slices}
    if cropped := _crop(name, whole, all_slices):
        return cropped
    for axis, s in slices.items():
        if bounds[axis] != (0, x.dims[axis], 1):
            stop = None if s.stop is None or s.stop > x.dims[axis] else max(s.stop, -x.dims[axis])
            start = max(s.start or 0, -x.dims[axis])
            y = y.layer("slice", name, axis=letters[axis], start=start, stop=stop, step=s.step)
    y = y.of(y.base, y.order)
    y.origin = ("cut", whole, all_slices)
    return y


def _crop(name: str, x: View, slices: Mapping[int, slice]) -> View | None:
    """The crop, if there is one, that does what these slices do at any input size."""
    x, letters = x.lettered()
    shape = x.base.shape
    if any(letters[axis] == "C" or (s.step or 1) > 1 for axis, s in slices.items()):
        return None
    cuts = [slices.get(letters.index(letter), slice(None)) for letter in shape.axes]
    spans = [s.indices(n)[:2] for s, n in zip(cuts, shape.spatial, strict=True)]
    margins = [(start, n - stop) for (start, stop), n in zip(spans, shape.spatial, strict=True)]
    numbers = [n for s in cuts for n in (s.start, s.stop)]
    like = map_sized([stop - start for start, stop in spans], numbers, other_than=x.base)
    if like and Crop(type="crop").margins(shape, like.shape) == margins:
        return x.layer("crop", name, like=like)
    from_edges = all(
        (s.start or 0) >= 0 and ((s.stop or -1) < 0 or after == 0)
        for s, (_, after) in zip(cuts, margins, strict=True)
    )
    if from_edges and len(slices) > 1:
        return x.layer("crop", name, margin=margins)
    return None


def split(name: str, x: View, axis: int, sizes: Sequence[int]) -> list[View]:
    if sum(sizes) != x.dims[axis] or len(sizes) > _MOST_COPIES:
        raise Unsupported(f"it splits an axis of size {x.dims[axis]} into {list(sizes[:8])}")
    parts, start = [], 0
    for size in sizes:
        parts.append(cut(name, x, {axis: slice(start, start + size)}))
        start += size
    return parts


def pieces(total: int, size: int) -> list[int]:
    """Parts of one size, and a smaller one for what is left."""
    if size < 1 or total > size * _MOST_COPIES:
        raise Unsupported(f"it splits an axis of size {total} into parts of {size}")
    return [min(size, total - start) for start in range(0, total, size)]


def concat(name: str, parts: Sequence[View], axis: int) -> View:
    if not all(isinstance(part, View) for part in parts):
        raise Unsupported("it joins a constant or a parameter")
    if len(parts) == 1:
        return parts[0]
    axis = parts[0].axis(axis)
    if axis == 0:
        raise Unsupported("it joins along the batch axis")
    lead, letters = parts[0].lettered(axis)
    others = [part.beside(lead) for part in parts[1:]]
    return lead.layer("concat", name, *others, axis=letters[axis])


def tile(name: str, x: View, copies: Sequence[int]) -> View:
    if len(copies) != len(x.dims) or not all(0 < n <= _MOST_COPIES for n in copies):
        raise Unsupported(f"it repeats its input {list(copies)} times")
    for axis, n in enumerate(copies):
        x = concat(name, [x] * n, axis)
    return x
