"""Operators that give a tensor another shape, or join and repeat tensors."""

from collections.abc import Sequence
from functools import reduce

import torch

from convplan.graph.nodes import Value
from convplan.readers.errors import NoRule
from convplan.readers.torch.builder import TorchBuilder, are_same, is_plain
from convplan.readers.torch.operands import Array, Operand
from convplan.readers.torch.operators.table import (
    Ints,
    ResultLayout,
    axes_of,
    axis_of,
    listed,
    operator,
    spread,
)


@operator("detach", "alias", "data", "lift_fresh", result=ResultLayout.VIEW)
def _alias(build: TorchBuilder, input: Operand) -> Value | Array:
    return input.source


@operator("contiguous", result=ResultLayout.VIEW)
def _contiguous(
    build: TorchBuilder, input: Operand, memory_format: torch.memory_format | None = None
) -> Value | Array:
    if build.varying and isinstance(input.source, Value):
        build.varying.made_contiguous.add(input.path[-1] if input.path else input.source)
    return input.source


@operator("clone", result=ResultLayout.POINTWISE)
def _clone(
    build: TorchBuilder, input: Operand, *, memory_format: torch.memory_format | None = None
) -> Value | Array:
    return input.source


def reshaped(build: TorchBuilder, x: Operand, sizes: Sequence[int]) -> Value | Array:
    if are_same(x.sizes, sizes):
        return x.source
    return build.reshaped(x.value, sizes)


@operator("view", "reshape", "unsafe_view", result=ResultLayout.VIEW)
def _view(
    build: TorchBuilder, input: Operand, *sizes: Ints, shape: Ints | None = None,
    size: Ints | None = None,
) -> Value | Array:  # fmt: skip
    if shape is None:
        shape = size
    asked = spread(sizes, shape)
    if any(isinstance(size, torch.dtype) or is_plain(size, 0) for size in asked):
        raise NoRule
    return reshaped(build, input, asked)


@operator("view_as", "reshape_as", result=ResultLayout.VIEW)
def _view_as(build: TorchBuilder, input: Operand, other: Operand) -> Value | Array:
    return reshaped(build, input, other.sizes)


@operator("flatten", "ravel", result=ResultLayout.VIEW)
def _flatten(
    build: TorchBuilder, input: Operand, start_dim: int = 0, end_dim: int = -1
) -> Value | Array:
    if input.rank == 0:
        return reshaped(build, input, (1,))
    first, last = axis_of(start_dim, input.rank), axis_of(end_dim, input.rank)
    if first == last:
        return input.source
    x = input.value
    if first == 1 and last == input.rank - 1 and x.shape and x.shape.batched:
        return build.layer("flatten", [x])
    return build.reshaped(x, (*[0] * first, -1, *input.sizes[last + 1 :]))


@operator("unflatten", result=ResultLayout.VIEW)
def _unflatten(build: TorchBuilder, input: Operand, dim: int, sizes: Ints) -> Value:
    axis = axis_of(dim, input.rank)
    return build.reshaped(input.value, (*[0] * axis, *listed(sizes), *input.sizes[axis + 1 :]))


@operator("squeeze", result=ResultLayout.VIEW)
def _squeeze(
    build: TorchBuilder, input: Operand, *dims: Ints, dim: Ints | None = None
) -> Value | Array:
    if input.rank == 0:
        return input.source
    asked: Sequence[int] = range(input.rank)
    if dims or dim is not None:
        asked = [axis_of(axis, input.rank) for axis in spread(dims, dim)]
    kept = [size for axis, size in enumerate(input.sizes) if axis not in asked or size != 1]
    return reshaped(build, input, kept)


@operator("unsqueeze", result=ResultLayout.VIEW)
def _unsqueeze(build: TorchBuilder, input: Operand, dim: int) -> Value:
    axis, sizes = axis_of(dim, input.rank + 1), input.sizes
    return build.reshaped(input.value, (*sizes[:axis], 1, *sizes[axis:]))


@operator("permute", result=ResultLayout.VIEW)
def _permute(build: TorchBuilder, input: Operand, *axes: Ints, dims: Ints | None = None) -> Value:
    order = [axis_of(axis, input.rank) for axis in spread(axes, dims)]
    return build.transposed(input.value, order)


@operator("transpose", "swapaxes", "swapdims", result=ResultLayout.VIEW)
def _transpose(build: TorchBuilder, input: Operand, dim0: int, dim1: int) -> Value:
    order = list(range(input.rank))
    if order:
        first, second = axis_of(dim0, input.rank), axis_of(dim1, input.rank)
        order[first], order[second] = second, first
    return build.transposed(input.value, order)


@operator("t", "T", result=ResultLayout.VIEW)
def _reverse_axes(build: TorchBuilder, input: Operand) -> Value:
    return build.transposed(input.value, range(input.rank)[::-1])


@operator("mT", result=ResultLayout.VIEW)
def _transpose_matrices(build: TorchBuilder, input: Operand) -> Value:
    return _transpose(build, input, -2, -1)


@operator("movedim", "moveaxis", result=ResultLayout.VIEW)
def _move_axes(build: TorchBuilder, input: Operand, source: Ints, destination: Ints) -> Value:
    moved = [axis_of(axis, input.rank) for axis in listed(source)]
    places = [axis_of(axis, input.rank) for axis in listed(destination)]
    order = [axis for axis in range(input.rank) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return build.transposed(input.value, order)


@operator("expand", "broadcast_to", result=ResultLayout.VIEW)
def _expand(
    build: TorchBuilder, input: Operand, *sizes: Ints, size: Ints | None = None,
    implicit: bool = False,
) -> Value:  # fmt: skip
    return build.expanded(input.value, spread(sizes, size))


@operator("expand_as", result=ResultLayout.VIEW)
def _expand_as(build: TorchBuilder, input: Operand, other: Operand) -> Value:
    return build.expanded(input.value, other.sizes)


@operator("unfold", result=ResultLayout.VIEW)
def _frames(build: TorchBuilder, input: Operand, dimension: int, size: int, step: int) -> Value:
    axis = axis_of(dimension, input.rank)
    return build.layer("frames", [input.value], axis=axis, size=size, step=step)


@operator("tile")
def _tile(build: TorchBuilder, input: Operand, *copies: Ints, dims: Ints | None = None) -> Value:
    times = spread(copies, dims)
    if len(times) <= input.rank and all(is_plain(count, 1) for count in times):
        return input.value
    return build.layer("tile", [input.value], times=times)


@operator("repeat")
def _repeat(
    build: TorchBuilder, input: Operand, *copies: Ints, repeats: Ints | None = None
) -> Value:
    times = spread(copies, repeats)
    if len(times) < input.rank:
        raise NoRule
    return _tile(build, input, times)


@operator("repeat_interleave")
def _repeat_interleave(
    build: TorchBuilder, input: Operand, repeats: int | Operand, dim: int | None = None, *,
    output_size: int | None = None,
) -> Value:  # fmt: skip
    x = input.value
    if dim is None:
        x = build.reshaped(x, (-1,))
    sizes = build.sizes(x)
    axis = axis_of(dim or 0, len(sizes))
    if isinstance(repeats, Operand):
        index = torch.arange(sizes[axis].__index__()).repeat_interleave(repeats.values())
        y = build.layer("gather", [x], axis=axis, index=tuple(index.tolist()))
    else:
        before, size, after = sizes[:axis], sizes[axis], sizes[axis + 1 :]
        column = build.reshaped(x, (*before, size, 1, *after))
        copies = build.expanded(column, (*[-1] * (axis + 1), repeats, *[-1] * len(after)))
        y = build.reshaped(copies, (*before, size * repeats, *after))
    if output_size is not None and build.sizes(y)[axis] != output_size:
        raise NoRule
    return y


def _in_one_dtype(build: TorchBuilder, tensors: Sequence[Operand]) -> list[Value]:
    dtype = reduce(torch.promote_types, [x.dtype for x in tensors])
    return [build.cast(x.value, dtype) for x in tensors if x.numel]


@operator("cat", "concat", "concatenate", result=ResultLayout.MAP)
def _concat(build: TorchBuilder, tensors: Sequence[Operand], dim: int = 0) -> Value:
    parts = [x for x in tensors if x.numel]
    if not parts:
        raise NoRule
    axis = axis_of(dim, parts[0].rank)
    others = parts[0].dims[:axis] + parts[0].dims[axis + 1 :]
    for x in tensors:
        if not x.numel and x.dims != (0,) and x.dims[:axis] + x.dims[axis + 1 :] != others:
            raise NoRule
    return build.concat(_in_one_dtype(build, tensors), axis)


@operator("stack")
def _stack(build: TorchBuilder, tensors: Sequence[Operand], dim: int = 0) -> Value:
    axis = axis_of(dim, tensors[0].rank + 1)
    return build.layer("stack", _in_one_dtype(build, tensors), axis=axis)


@operator("flip", result=ResultLayout.POINTWISE)
def _flip(build: TorchBuilder, input: Operand, *axes: Ints, dims: Ints | None = None) -> Value:
    flipped = spread(axes, dims)
    if not flipped:
        return input.value
    return build.layer("flip", [input.value], axis=axes_of(flipped, input.rank))


@operator("roll", result=ResultLayout.MAP)
def _roll(build: TorchBuilder, input: Operand, shifts: Ints, dims: Ints | None = None) -> Value:
    if dims is None or not listed(dims):
        flat = build.layer("roll", [build.reshaped(input.value, (-1,))], shift=shifts, axis=0)
        return build.reshaped(flat, input.sizes)
    return build.layer("roll", [input.value], shift=listed(shifts), axis=axes_of(dims, input.rank))
