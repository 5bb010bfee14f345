"""The kinds that only move values, spelled out in views, transposes, slices and pads.

These are rules of `kinds.decompose`.
"""

import math
from collections.abc import Callable, Mapping, Sequence

from convplan.geometry import Pair, Window, inverse
from convplan.graph.nodes import Value, rank_of, shape_of
from convplan.layers import indexing, patches, reshape, resize
from convplan.layers.base import as_tuple, axis_positions
from convplan.passes.lower.basics import Parts, expand_pattern

Axes = Mapping[str, int]
"""The sizes of a sample's axes, by names that a rule makes up."""


def _rearranged(parts: Parts, x: Value, axes: Axes, order: Sequence[str]) -> Value:
    """See each sample as having these axes, reorder them, and give it the layer's output shape."""
    names = list(axes)
    x = parts.viewed(x, (0, *axes.values()))
    x = parts.transposed(x, (0, *(names.index(name) + 1 for name in order)))
    return parts.viewed(x, (0, *shape_of(parts.node.output).dims[1:]))


def _in_layout(parts: Parts, channels: Axes, positions: Axes) -> Axes:
    if parts.node.input_shapes[0].channels_first:
        return {**channels, **positions}
    return {**positions, **channels}


def _channel_shuffle(parts: Parts, layer: reshape.ChannelShuffle, x: Value) -> Value:
    shape = shape_of(x)
    members = shape.channels // layer.groups
    positions = dict(zip(shape.axes, shape.spatial, strict=True))
    before = _in_layout(parts, {"group": layer.groups, "member": members}, positions)
    after = _in_layout(parts, {"member": members, "group": layer.groups}, positions)
    return _rearranged(parts, x, before, list(after))


def _pixel_shuffle(
    parts: Parts, layer: reshape.PixelShuffle | reshape.PixelUnshuffle, x: Value
) -> Value:
    coarse, fine = shape_of(x), shape_of(parts.node.output)
    if isinstance(layer, reshape.PixelUnshuffle):
        coarse, fine = fine, coarse
    cells = dict(zip(coarse.axes, coarse.spatial, strict=True))
    within = {f"within {axis}": layer.scale for axis in cells}
    pixels: dict[str, int] = {}
    for axis, size in cells.items():
        pixels |= {axis: size, f"within {axis}": layer.scale}
    packed = _in_layout(parts, {"C": fine.channels, **within}, cells)
    spread = _in_layout(parts, {"C": fine.channels}, pixels)
    if isinstance(layer, reshape.PixelUnshuffle):
        return _rearranged(parts, x, spread, list(packed))
    return _rearranged(parts, x, packed, list(spread))


def _unfold(parts: Parts, layer: patches.Unfold, x: Value) -> Value:
    shape, taps, positions = shape_of(x), {}, {}
    for axis, n, window in zip(shape.axes, shape.spatial, layer.windows(shape), strict=True):
        position = shape.layout.index(axis)
        x = _padded(parts, x, position, window.pads(n))
        x = parts.add("frames", x, axis=position, size=window.span, step=window.stride)
        x = parts.sliced(x, rank_of(x) - 1, 0, window.span, window.dilation)
        positions[axis], taps[f"tap {axis}"] = window.output(n), window.kernel
    before = {**_in_layout(parts, {"C": shape.channels}, positions), **taps}
    after = _in_layout(parts, {"C": shape.channels, **taps}, positions)
    return _rearranged(parts, x, before, list(after))


def _padded(parts: Parts, x: Value, position: int, pair: Pair) -> Value:
    return parts.add("pad", x, axis=position, padding=(pair,)) if any(pair) else x


def _fold(parts: Parts, layer: patches.Fold, x: Value) -> Value:
    y = shape_of(parts.node.output)
    (down, across), (height, width) = layer.windows(y), y.spatial
    if not y.channels_first:
        x = parts.transposed(x, (0, 2, 1))
    counts = down.output(height), across.output(width)
    x = parts.viewed(x, (0, y.channels, down.kernel, across.kernel, *counts))
    x = _overlapped(parts, parts.transposed(x, (0, 1, 2, 4, 3, 5)), across, width)
    x = _overlapped(parts, parts.transposed(x, (0, 1, 4, 2, 3)), down, height)
    if y.channels_first:
        return parts.transposed(x, (0, 1, 3, 2))
    return parts.transposed(x, (0, 3, 2, 1))


def _overlapped(parts: Parts, x: Value, window: Window, size: int) -> Value:
    """From last axes of taps and of windows to one of `size` positions. Overlaps add up."""
    _, *front, taps, count = shape_of(x).dims
    last, (before, after) = len(front) + 1, window.pads(size)
    if window.stride > 1:
        x = parts.viewed(x, (0, *front, taps, count, 1))
        x = _padded(parts, x, last + 2, (0, window.stride - 1))
        x = parts.viewed(x, (0, *front, taps, count * window.stride))
    room = max(window.span - 1, before + size + after - count * window.stride)
    placed = []
    for tap in range(taps):
        offset = tap * window.dilation
        row = parts.add("gather", x, axis=last, index=tap)
        placed.append(_padded(parts, row, last, (offset, room - offset)))
    total = parts.join("add", *placed) if taps > 1 else placed[0]
    return parts.sliced(total, last, before, before + size)


def _joined(parts: Parts, pieces: Sequence[Value], position: int) -> Value:
    return parts.add("concat", *pieces, axis=position) if len(pieces) > 1 else pieces[0]


def _roll(parts: Parts, layer: indexing.Roll, x: Value) -> Value:
    shape = shape_of(x)
    for position, shift in zip(
        axis_positions(layer.axis, shape), as_tuple(layer.shift), strict=True
    ):
        n = shape.dims[position]
        if cut := -shift % n:
            ends = [parts.sliced(x, position, cut, n), parts.sliced(x, position, 0, cut)]
            x = _joined(parts, ends, position)
    return x


def _overwrite(parts: Parts, layer: indexing.Overwrite, x: Value, update: Value) -> Value:
    dims = shape_of(x).dims
    rows = {p: range(dims[p])[cut] for p, cut in layer.region(shape_of(x)).items()}
    if not all(rows.values()):
        return x
    part = list(dims)
    for position, written in rows.items():
        part[position] = len(written)
    given = shape_of(update).dims
    if list(given) != part:
        update = parts.add("expand", update, shape=expand_pattern(given, part))
    return _written(parts, x, update, list(rows.items()))


def _written(parts: Parts, x: Value, update: Value, region: Sequence[tuple[int, range]]) -> Value:
    if not region:
        return update
    position, rows = region[0]
    n = shape_of(x).dims[position]
    if len(region) > 1:
        inner = parts.sliced(x, position, rows.start, rows.stop, rows.step)
        update = _written(parts, inner, update, region[1:])
    if rows.step > 1:
        index = list(range(n))
        for new_row, row in enumerate(rows, start=n):
            index[row] = new_row
        both = _joined(parts, [x, update], position)
        return parts.add("gather", both, axis=position, index=tuple(index))
    pieces = [update]
    if rows.start:
        pieces.insert(0, parts.sliced(x, position, 0, rows.start))
    if rows.stop < n:
        pieces.append(parts.sliced(x, position, rows.stop, n))
    return _joined(parts, pieces, position)


def _pad_with_own_rows(parts: Parts, layer: resize.Pad, x: Value) -> Value:
    margins = layer.margins_by_position(shape_of(x), shape_of(parts.node.output))
    for position, (before, after) in margins.items():
        n = shape_of(x).dims[position]
        front = _own_rows(parts, x, position, range(-before, 0), layer.mode)
        back = _own_rows(parts, x, position, range(n, n + after), layer.mode)
        x = _joined(parts, [*front, x, *back], position)
    return x


def _own_rows(parts: Parts, x: Value, position: int, rows: range, mode: str) -> list[Value]:
    """The tensor that fills these rows outside an axis, unless there are none."""
    if not rows:
        return []
    index = tuple(_row_for(row, shape_of(x).dims[position], mode) for row in rows)
    return [parts.add("gather", x, axis=position, index=index)]


def _row_for(row: int, n: int, mode: str) -> int:
    """The row of an axis of size n that stands at a position outside it."""
    if mode == "circular":
        return row % n
    edge = min(max(row, 0), n - 1)
    if mode == "replicate":
        return edge
    return 2 * edge - row


def _upsample_each_axis(parts: Parts, layer: resize.Upsample, x: Value) -> Value:
    """For the modes that a target has only in 2D: each axis in turn is the width of a map."""
    shape, y = shape_of(x), shape_of(parts.node.output)
    dims = list(shape.dims)
    for axis, factor, size in zip(shape.axes, layer.factors(shape), y.spatial, strict=True):
        position = shape.layout.index(axis)
        order = [*range(len(dims)), position]
        order.remove(position)
        x = parts.transposed(x, order)
        others = shape_of(x).dims[1:-1]
        target = {"scale": (1.0, factor)} if layer.scale else {"size": (1, size)}
        x = parts.add(
            "upsample",
            parts.viewed(x, (0, math.prod(others), 1, dims[position]), "NCHW"),
            **target,
            mode=layer.mode,
            align_corners=layer.align_corners,
            antialias=layer.antialias,
        )
        x = parts.viewed(x, (0, *others, size))
        x = parts.transposed(x, inverse(order))
    return x


MOVES: dict[str, Callable[..., Value]] = {
    "channel_shuffle": _channel_shuffle,
    "fold": _fold,
    "overwrite": _overwrite,
    "pad": _pad_with_own_rows,
    "pixel_shuffle": _pixel_shuffle,
    "pixel_unshuffle": _pixel_shuffle,
    "roll": _roll,
    "unfold": _unfold,
    "upsample": _upsample_each_axis,
}
