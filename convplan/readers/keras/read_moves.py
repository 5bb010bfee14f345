"""The operations that join, rearrange and pick values."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from convplan.graph.nodes import Value, rank_of
from convplan.layers.indexing import MAX_PARTS
from convplan.readers.errors import NoRule
from convplan.readers.keras.call import (
    LayerCall,
    axis_name,
    axis_names,
    flattened,
    listed,
    positions_of,
    rejected,
    spread,
    swapped,
)
from convplan.readers.keras.read_operations import Axes, Operand
from convplan.readers.keras.table import operation
from convplan.readers.keras.wiring import leaves, unwrapped

# Rearrangements


@operation("Concatenate")
def concatenate(call: LayerCall, xs: Value | list[Operand], *, axis: int = 0) -> Value:
    if not isinstance(xs, list):
        xs = [xs]
    parts = [call.tensor(x) for x in xs]
    if len(parts) == 1:
        return call.add("identity", parts[0])
    parts = call.builder.aligned(parts)
    lead = next((x for x in parts if x.shape and x.shape.layout), parts[0])
    return call.add("concat", *parts, axis=axis_name(lead, axis))


@operation("Stack")
def _stack(call: LayerCall, xs: list[Operand], *, axis: int = 0) -> Value:
    return call.add("stack", *map(call.tensor, xs), axis=axis)


@operation("Reshape")
def _reshape(call: LayerCall, x: Value, *, newshape: int | list[int | None]) -> Value:
    sizes = listed(newshape)
    if not all(size is None or (isinstance(size, int) and size) for size in sizes):
        raise NoRule("its shape is computed")
    return _lettered_view(call, x, [size or -1 for size in sizes])


def _lettered_view(call: LayerCall, x: Value, pattern: Sequence[Any]) -> Value:
    keeps_batch = pattern[:1] == [0]
    if x.shape is not None and pattern[:1] == [-1]:
        keeps_batch = math.prod(pattern[1:]) == math.prod(x.shape.dims[1:])
    layout = call.letters_for(len(pattern)) if keeps_batch else ""
    return call.add("view", x, shape=pattern, layout=layout)


@operation("Ravel")
def _ravel(call: LayerCall, x: Value) -> Value:
    return call.add("view", x, shape=[-1])


@operation("ExpandDims")
def _expand_dims(call: LayerCall, x: Value, *, axis: int | list[int]) -> Value:
    rank = rank_of(x) + len(listed(axis))
    sizes: list[Any] = list(call.sizes(x))
    positions = sorted(range(rank)[position] for position in listed(axis))
    for position in positions:
        sizes.insert(position, 1)
    return _lettered_view(call, x, _with_kept(sizes, positions[0]))


def _with_kept(sizes: list[Any], kept: int) -> list[Any]:
    """A view's shape that keeps so many axes, and needs no formula for a sole later size."""
    later = sizes[kept:]
    if sum(1 for size in later if not isinstance(size, int)) == 1:
        later = [size if isinstance(size, int) else -1 for size in later]
    return [0] * kept + later


@operation("Squeeze")
def _squeeze(call: LayerCall, x: Value, *, axis: Axes = None) -> Value:
    sizes = call.sizes(x)
    if axis is None:
        gone = [position for position, size in enumerate(sizes) if size == 1]
    else:
        gone = sorted(positions_of(x, axis))
        if not all(sizes[position] == 1 for position in gone):
            raise rejected("reshape-mismatch", f"drops an axis of {x.shape} whose size is not 1")
    if not gone:
        return call.add("identity", x)
    rest = [size for position, size in enumerate(sizes) if position not in gone]
    return _lettered_view(call, x, _with_kept(rest, gone[0]))


@operation("Transpose")
def _transpose(call: LayerCall, x: Value, *, axes: list[int] | None = None) -> Value:
    return call.add("transpose", x, order=axes or list(reversed(range(rank_of(x)))))


@operation("Swapaxes")
def _swapaxes(call: LayerCall, x: Value, *, axis1: int, axis2: int) -> Value:
    return call.add("transpose", x, order=swapped(rank_of(x), axis1, axis2))


@operation("Moveaxis")
def _moveaxis(
    call: LayerCall, x: Value, *, source: int | list[int], destination: int | list[int]
) -> Value:
    moved, places = positions_of(x, source), positions_of(x, destination)
    order = [axis for axis in range(rank_of(x)) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return call.add("transpose", x, order=order)


@operation("Flip")
def _flip(call: LayerCall, x: Value, *, axis: Axes = None) -> Value:
    return call.add("flip", x, axis=axis_names(x, axis))


@operation("Roll")
def _roll(call: LayerCall, x: Value, *, shift: int | list[int], axis: Axes = None) -> Value:
    if axis is None:
        raise NoRule("it rolls the whole batch")
    shifts = list(spread(shift, len(listed(axis))))
    return call.add("roll", x, shift=unwrapped(shifts), axis=axis_names(x, axis))


@operation("Tile")
def _tile(call: LayerCall, x: Value, *, repeats: int | list[int]) -> Value:
    return call.add("tile", x, times=_numbers(listed(repeats)))


@operation("Repeat")
def _repeat(
    call: LayerCall, x: Value, *, repeats: int | list[int], axis: int | None = None
) -> Value:
    if axis is None or not isinstance(repeats, int):
        raise NoRule("it repeats the whole batch, or some values more often than others")
    return call.repeat(x, axis, repeats, role="")


@operation("BroadcastTo")
def _broadcast_to(call: LayerCall, x: Value, *, shape: list[int]) -> Value:
    return call.add("expand", x, shape=_numbers(shape))


def _numbers(setting: Any) -> Any:
    if any(leaves(setting, Value)):
        raise NoRule("a tensor gives one of its settings")
    return setting


@operation("Pad")
def _pad(
    call: LayerCall,
    x: Value,
    constant_values: Operand | None = None,
    *,
    pad_width: int | list[Any],
    mode: str = "constant",
) -> Value:
    if mode.lower() not in ("constant", "reflect"):
        raise NoRule(f"it pads in {mode} mode")
    sizes, values = flattened(_numbers(pad_width))
    pairs: list[Any]
    if len(values) <= 2:
        pairs = [[values[0], values[-1]]] * rank_of(x)
    elif sizes == (rank_of(x), 2):
        pairs = [values[start : start + 2] for start in range(0, len(values), 2)]
    else:
        raise rejected("rank-mismatch", f"has {len(values)} pads for an input of {x.shape}")
    keys: dict[str, Any] = {"mode": mode.lower(), "value": _numbers(constant_values) or 0}
    margins = {axis: (pair[0], pair[1]) for axis, pair in enumerate(pairs) if any(pair)}
    if not margins:
        return call.add("identity", x)
    return call.builder.padded(x, margins, **call.naming("pad", ""), **keys)


# Picking


@operation("GetItem")
def _get_item(call: LayerCall, x: Value, key: Any) -> Value:
    if not isinstance(key, list):
        key = [key]
    y, axis = x, 0
    for item in _index_for_each_axis(x, key):
        if item is None:
            y = _expand_dims(call, y, axis=axis)
        elif isinstance(item, int):
            y = call.add("gather", y, axis=axis_name(y, axis), index=item)
            continue
        elif item != slice(None):
            y = _slice(call, y, axis, item)
        axis += 1
    return y


def _index_for_each_axis(x: Value, key: list[Any]) -> list[int | slice | None]:
    items = []
    for item in _numbers(key):
        if isinstance(item, dict):  # a slice of Keras 2
            item = slice(item["start"], item["stop"], item["step"])
        if isinstance(item, list):
            raise NoRule("it indexes by an array")
        items.append(item)
    missing = rank_of(x) - sum(1 for item in items if item is not None and item is not ...)
    if missing < 0:
        raise rejected("rank-mismatch", f"has more indices than its input ({x.shape}) has axes")
    if ... not in items:
        items.append(...)
    gap = items.index(...)
    return [*items[:gap], *[slice(None)] * missing, *items[gap + 1 :]]


def _slice(call: LayerCall, x: Value, axis: int, part: slice) -> Value:
    start, stop, step = part.start, part.stop, part.step or 1
    if step < 0:
        # In the reversed axis, the place that was i is -1 - i.
        x = call.step("flip", x, axis=axis_name(x, axis))
        if start is not None:
            start = -1 - start
        if stop is not None:
            stop = -1 - stop
        step = -step
    return call.add("slice", x, start=start, stop=stop, step=step, axis=axis_name(x, axis))


@operation("Take")
def _take(call: LayerCall, x: Operand, indices: Operand, *, axis: int | None = None) -> Value:
    source = call.tensor(x)
    if axis is None:
        source, axis = call.step("view", source, shape=[-1]), 0
    if not isinstance(indices, Value):
        sizes, values = flattened(indices)
        if len(sizes) <= 1:
            return call.add("gather", source, axis=axis_name(source, axis), index=indices)
        indices = call.step("constant", shape=sizes, values=values, dtype="int32")
    return call.add(
        "gather", source, call.builder.without_letters(indices), axis=axis_name(source, axis)
    )


@operation("Split")
def _split(
    call: LayerCall,
    x: Value,
    *,
    indices_or_sections: int | list[int] | None = None,
    num_or_size_splits: int | list[int] | None = None,
    axis: int = 0,
) -> list[Value]:
    """Keras lists the places of the cuts, and TensorFlow the sizes of the parts."""
    gives_sizes = indices_or_sections is None
    setting = num_or_size_splits if gives_sizes else indices_or_sections
    cuts = _numbers(setting)
    if isinstance(cuts, int):
        return _parts(call, x, axis, parts=cuts)
    if gives_sizes:
        return _parts(call, x, axis, sizes=cuts)
    sizes = [stop - start for start, stop in pairwise([0, *cuts])]
    if all(size > 0 for size in sizes):
        return _parts(call, x, axis, sizes=[*sizes, -1])
    return [_slice(call, x, axis, slice(*ends)) for ends in pairwise([0, *cuts, None])]


@operation("Unstack")
def _unstack(call: LayerCall, x: Value, *, num: int | None = None, axis: int = 0) -> list[Value]:
    return _parts(call, x, axis, parts=num or int(call.sizes(x)[axis]), keep_dims=False)


def _parts(call: LayerCall, x: Value, axis: int, **keys: Any) -> list[Value]:
    if keys.get("parts", 0) > MAX_PARTS:
        raise NoRule(f"it has over {MAX_PARTS:,} parts")
    node = call.builder.add("split", [x], **call.naming("", ""), axis=axis_name(x, axis), **keys)
    return list(node.outputs)
