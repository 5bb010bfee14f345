"""Operators that cut a tensor into parts, pick from it, or write into it."""

from collections.abc import Sequence
from typing import Any

import torch

from convplan.geometry import MAX_SIZE
from convplan.graph.builder import Weight
from convplan.graph.formulas import Size, present_value
from convplan.graph.nodes import Node, Value, shape_of
from convplan.layers.indexing import MAX_PARTS
from convplan.layers.reshape import Movement
from convplan.readers.errors import NoRule
from convplan.readers.targets import ids_out_of_range
from convplan.readers.torch.builder import TorchBuilder, is_plain, region_at
from convplan.readers.torch.operands import Array, Operand
from convplan.readers.torch.operators.arithmetic import Term, as_filling, masked_fill
from convplan.readers.torch.operators.table import (
    Ints,
    ResultLayout,
    axis_of,
    listed,
    need_rank,
    number,
    operator,
)
from convplan.readers.torch.signals import Rejected

_WHOLE = slice(None)


def _bounds(cut: slice) -> tuple[Any, Any, Any]:
    """A slice's start, stop and step. Each is None where it says nothing."""
    start, stop, step = number(cut.start), number(cut.stop), number(cut.step)
    if is_plain(start, 0):
        start = None
    if isinstance(stop, int) and stop >= MAX_SIZE:
        stop = None
    if is_plain(step, 1):
        step = None
    return start, stop, step


def _is_whole(cut: slice) -> bool:
    return all(bound is None for bound in _bounds(cut))


def _sliced(build: TorchBuilder, x: Value, axis: int, cut: slice) -> Value:
    if _is_whole(cut):
        return x
    start, stop, step = _bounds(cut)
    return build.layer("slice", [x], axis=axis, start=start, stop=stop, step=step)


@operator("slice", result=ResultLayout.VIEW)
def _slice(
    build: TorchBuilder, input: Operand, dim: int = 0, start: int | None = None,
    end: int | None = None, step: int = 1,
) -> Value:  # fmt: skip
    return _sliced(build, input.value, axis_of(dim, input.rank), slice(start, end, step))


@operator("narrow", result=ResultLayout.VIEW)
def _narrow(build: TorchBuilder, input: Operand, dim: int, start: int, length: int) -> Value:
    axis, start = axis_of(dim, input.rank), number(start)
    if start < 0:
        start += input.sizes[axis]
    if start + length > input.sizes[axis]:
        raise NoRule
    return _sliced(build, input.value, axis, slice(start, start + length))


@operator("select", result=ResultLayout.VIEW)
def _select(build: TorchBuilder, input: Operand, dim: int, index: int) -> Value:
    return build.layer("gather", [input.value], axis=axis_of(dim, input.rank), index=number(index))


# Parts

Parts = tuple[Value | None, ...]
"""None stands for a part that is empty."""


def _parts(build: TorchBuilder, x: Operand, axis: int, sizes: Sequence[int]) -> Parts:
    filled = [present_value(size) != 0 for size in sizes]
    for size in sizes:
        if isinstance(size, Size) and size.now() == 0:
            size.pinned()
    lengths = tuple(size for size, is_filled in zip(sizes, filled, strict=True) if is_filled)
    if len(lengths) > MAX_PARTS:
        raise NoRule
    node = build.add("split", [x.value], axis=axis, sizes=lengths)
    if len(node.outputs) != len(lengths):
        return (node.output,)
    outputs = iter(node.outputs)
    return tuple(next(outputs) if is_filled else None for is_filled in filled)


def _parts_of_size(build: TorchBuilder, x: Operand, axis: int, size: int) -> Parts:
    total = x.sizes[axis]
    count = (-(-total // size)).__index__()
    if count > MAX_PARTS:
        raise NoRule
    if total % size == 0:
        return build.add("split", [x.value], axis=axis, parts=count).outputs
    return build.add("split", [x.value], axis=axis, sizes=(*[size] * (count - 1), -1)).outputs


@operator("split", "unsafe_split", "split_with_sizes", result=ResultLayout.VIEW)
def _split(
    build: TorchBuilder, input: Operand, split_size_or_sections: Ints | None = None, dim: int = 0,
    *, split_size: Ints | None = None,
) -> Parts:  # fmt: skip
    sizes = split_size_or_sections
    if sizes is None:
        sizes = split_size
    axis = axis_of(dim, input.rank)
    if isinstance(sizes, list | tuple):
        return _parts(build, input, axis, listed(sizes))
    return _parts_of_size(build, input, axis, number(sizes))


@operator("chunk", "unsafe_chunk", result=ResultLayout.VIEW)
def _chunk(build: TorchBuilder, input: Operand, chunks: int, dim: int = 0) -> Parts:
    axis, chunks = axis_of(dim, input.rank), chunks.__index__()
    total = input.sizes[axis]
    if total % chunks == 0 and chunks <= MAX_PARTS:
        return build.add("split", [input.value], axis=axis, parts=chunks).outputs
    return _parts_of_size(build, input, axis, -(-total // chunks))


@operator("unbind", result=ResultLayout.VIEW)
def _unbind(build: TorchBuilder, input: Operand, dim: int = 0) -> Parts:
    axis = axis_of(dim, input.rank)
    count = input.sizes[axis].__index__()
    if count > MAX_PARTS:
        return tuple(_select(build, input, axis, index) for index in range(count))
    return build.add("split", [input.value], axis=axis, parts=count, keep_dims=False).outputs


# Indices in tensors


def _growth(build: TorchBuilder, indices: Value) -> int:
    """By how much the largest of some constant indices follows the input's size. It is 0 now.

    That is known for an `arange`, which is a running sum of ones. Other formulas fix the input.
    """
    node = indices.producer
    while node.type in ("view", "expand", "cast") or _adds_a_number(node):
        node = node.inputs[0].producer
    if node.type == "cumsum" and getattr(node.inputs[0].producer.layer, "values", None) == 1:
        count = build.sizes(node.output)[0]
        if len(shape_of(node.output).dims) == 1:
            return count - shape_of(node.output).dims[0]
    waiting, seen = [node], {node}
    while waiting:
        node = waiting.pop()
        if node.computed and not isinstance(node.layer, Movement):
            build.graph.conditions.fixed = True
        waiting += {x.producer for x in node.inputs} - seen
        seen.update(waiting)
    return 0


def _adds_a_number(node: Node) -> bool:
    if node.type != "add":
        return False
    term = node.inputs[1].producer
    return term.type == "constant" and not term.computed and not shape_of(term.output).dims


def _out_of_range(verb: str, index: int, size: int) -> Rejected:
    message = f"{verb} index {index} of an axis of size {size}"
    return Rejected(message, "indices count from 0", "index-out-of-range")


def _indices(build: TorchBuilder, index: Operand, size: int, lowest: int) -> Value:
    """A tensor of indices into an axis of this size, checked where its values are known."""
    build.need_integers(index)
    if index.dtype not in (torch.int64, torch.int32):
        raise NoRule
    known = index.known
    if known is not None and not known.is_meta:
        least, most = int(known.min()), int(known.max())
        if build.varying and isinstance(index.source, Value):
            most += _growth(build, index.source)
        if most >= size:
            raise _out_of_range("picks", most, size)
        if least < lowest:
            raise _out_of_range("picks", least, size)
    return index.value


@operator("index_select")
def _index_select(build: TorchBuilder, input: Operand, dim: int, index: Operand) -> Value:
    need_rank(index, 0, 1)
    axis = axis_of(dim, input.rank)
    indices = _indices(build, index, input.sizes[axis], 0)
    if index.rank == 0:
        indices = build.reshaped(indices, (1,))
    return build.layer("gather", [input.value, indices], axis=axis)


@operator("gather")
def _gather(
    build: TorchBuilder, input: Operand, dim: int, index: Operand, *, sparse_grad: bool = False
) -> Value:
    axis = axis_of(dim, input.rank)
    indices = _indices(build, index, input.sizes[axis], 0)
    return build.layer("gather", [input.value, indices], axis=axis, elementwise=True)


@operator("embedding")
def _embedding(
    build: TorchBuilder, weight: Operand, indices: Operand, padding_idx: int = -1,
    scale_grad_by_freq: bool = False, sparse: bool = False,
) -> Value:  # fmt: skip
    """The last three arguments bear on gradients alone."""
    need_rank(weight, 2)
    vocabulary, dim = weight.sizes
    known = indices.known
    if known is not None and not (known.is_meta or indices.is_float):
        words = ids_out_of_range(int(known.min()), int(known.max()), weight.dims[0])
        if words:
            raise Rejected(*words, "index-out-of-range")
    ids = build.without_letters(_indices(build, indices, vocabulary, 0))
    weights = {"table": Weight(weight.weight)}
    y = build.layer("embedding", [ids], weights=weights, vocabulary=vocabulary, dim=dim)
    return build.cast(y, weight.dtype)


# Square brackets


def _axes_taken(item: object) -> int:
    if item is None or item is ...:
        return 0
    if isinstance(item, Operand) and item.dtype is torch.bool:
        return item.rank
    return 1


def _items(x: Operand, index: object) -> list[Any]:
    """What stands in the brackets, with an item for each axis and no ellipsis."""
    items = list(index) if isinstance(index, tuple) else [index]
    if any(isinstance(item, bool | str | float | list | tuple) for item in items):
        raise NoRule
    axes_left = x.rank - sum(map(_axes_taken, items))
    ellipses = [position for position, item in enumerate(items) if item is ...]
    if len(ellipses) > 1:
        raise NoRule
    if axes_left < 0:
        message = f"has more indices than its input has axes ({x.rank})"
        raise Rejected(message, "leave one out, or add an axis", "rank-mismatch")
    at = ellipses[0] if ellipses else len(items)
    items[at : at + 1] = [_WHOLE] * axes_left
    return items


def _cut_out(
    build: TorchBuilder, x: Operand, items: Sequence[Any]
) -> tuple[Value, dict[int, Operand]]:
    """Apply numbers, slices and None. Gives also the tensors of indices, by their axes."""
    y, axis = x.value, 0
    kept: list[Any] = []
    for item in items:
        if item is None:
            kept.append(None)
        elif isinstance(item, Operand):
            kept += [item] + [_WHOLE] * (_axes_taken(item) - 1)
            axis += _axes_taken(item)
        elif isinstance(item, slice):
            y = _sliced(build, y, axis, item)
            kept.append(_WHOLE)
            axis += 1
        else:
            y = build.layer("gather", [y], axis=axis, index=item)
    if any(item is None for item in kept):
        sizes = iter(build.sizes(y))
        y = build.reshaped(y, [1 if item is None else next(sizes) for item in kept])
    return y, {axis: item for axis, item in enumerate(kept) if isinstance(item, Operand)}


@operator("getitem", result=ResultLayout.VIEW)
def _getitem(build: TorchBuilder, input: Operand, index: object) -> Value:
    return _cut_out(build, input, _items(input, index))[0]


@operator("getitem by tensors")
def _getitem_by_tensors(build: TorchBuilder, input: Operand, index: object) -> Value:
    x, tensors = _cut_out(build, input, _items(input, index))
    sizes = build.sizes(x)
    indices: dict[int, Value] = {}
    for axis, tensor in tensors.items():
        if tensor.dtype is torch.bool:
            indices |= _positions_in_mask(build, tensor, axis, sizes)
        else:
            indices[axis] = _indices(build, tensor, sizes[axis], -sizes[axis])
    axes = list(indices)
    if len(axes) == 1:
        return build.layer("gather", [x, indices[axes[0]]], axis=axes[0])
    # The axes that are picked from become one. Unless they are neighbours, it comes first.
    first = 0
    if axes[-1] - axes[0] == len(axes) - 1:
        first = axes[0]
    others = [axis for axis in range(len(sizes)) if axis not in axes]
    x = build.transposed(x, [*others[:first], *axes, *others[first:]])
    x = build.reshaped(x, [*[0] * first, -1, *(sizes[axis] for axis in others[first:])])
    position = None
    for axis, value in indices.items():
        own = build.layer("remainder", [build.cast(value, torch.int64)], value=sizes[axis])
        if position is not None:
            stride = build.constant(sizes[axis], (), torch.int64)
            own = build.elementwise("add", [build.elementwise("multiply", [position, stride]), own])
        position = own
    assert position, "there are two axes or more"
    return build.layer("gather", [x, position], axis=first)


def _positions_in_mask(
    build: TorchBuilder, mask: Operand, first_axis: int, sizes: Sequence[int]
) -> dict[int, Value]:
    if mask.rank == 0 or mask.known is None or mask.known.is_meta:
        raise NoRule
    if tuple(sizes[first_axis : first_axis + mask.rank]) != mask.dims or not mask.values().any():
        raise NoRule
    columns = mask.values().nonzero().unbind(1)
    return {first_axis + n: build.value_of(Array(column, None)) for n, column in enumerate(columns)}


@operator("index")
def _index(build: TorchBuilder, input: Operand, indices: Sequence[Operand | None]) -> Value:
    return _getitem_by_tensors(build, input, tuple(_WHOLE if i is None else i for i in indices))


@operator("setitem")
def _setitem(build: TorchBuilder, input: Operand, index: object, value: Term) -> Value:
    items = _items(input, index)
    if input.dtype.is_complex or isinstance(value, list | tuple | complex):
        raise NoRule
    if any(isinstance(item, Operand) for item in items):
        return _set_by_mask(build, input, items, value)
    # What is written lines up with the axes that the brackets leave, and may have more 1s in front.
    update = as_filling(build, value, input.dtype)
    given = list(build.sizes(update))
    sizes: list[int] = []
    for item in reversed(items):
        size = 1
        if given and (item is None or isinstance(item, slice)):
            size = given.pop()
        if item is not None:
            sizes.insert(0, size)
        elif size != 1:
            raise NoRule
    if any(size != 1 for size in given):
        raise NoRule
    rank, has_only_slices = len(shape_of(update).dims), all(type(i) is slice for i in items)
    if rank > input.rank or (rank and not has_only_slices):
        update = build.reshaped(update, sizes)
    return _overwritten(build, input, [item for item in items if item is not None], update)


def _overwritten(build: TorchBuilder, x: Operand, items: Sequence[Any], update: Value) -> Value:
    region = {}
    for axis, (item, size) in enumerate(zip(items, x.sizes, strict=True)):
        if not isinstance(item, slice):
            if not -size <= item < size:
                raise _out_of_range("writes at", item, size)
            region[axis] = region_at(item, size)
        elif not _is_whole(item):
            start, stop, step = _bounds(item)
            if start is None:
                start = 0
            if stop is None:
                stop = size
            if step is None:
                step = 1
            region[axis] = (start, stop, step)
    if not region:
        return build.expanded(update, x.sizes)
    start, stop, step = zip(*region.values(), strict=True)
    return build.layer(
        "overwrite", [x.value, update], axis=tuple(region), start=start, stop=stop, step=step
    )


def _set_by_mask(build: TorchBuilder, x: Operand, items: Sequence[Any], value: Term) -> Value:
    """`x[mask] = number`, which keeps its shape whatever the mask holds."""
    mask, *others = items
    is_number = not isinstance(value, Operand) or value.rank == 0
    if not isinstance(mask, Operand) or mask.dtype is not torch.bool or not is_number:
        raise NoRule
    if not all(isinstance(item, slice) and _is_whole(item) for item in others):
        raise NoRule
    if mask.sizes != x.sizes[: mask.rank]:
        raise NoRule
    if not others:
        return masked_fill(build, x, mask, value)
    sizes = (*mask.sizes, *[1] * len(others))
    stretched = Operand(build, build.reshaped(mask.value, sizes), present_value(sizes), mask.dtype)
    return masked_fill(build, x, stretched, value)
