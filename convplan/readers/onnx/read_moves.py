"""ONNX's operators that make tensors, or that reshape, cut, join and index them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto

from convplan.geometry import MAX_SIZE
from convplan.graph.formulas import Size, computed, has_sizes
from convplan.graph.nodes import Lost, Value
from convplan.layers.indexing import MAX_PARTS
from convplan.readers.errors import NoRule
from convplan.readers.onnx.constants import (
    Invalid,
    KnownTensor,
    as_number,
    dtype_of,
    is_float,
    present,
)
from convplan.readers.onnx.evaluate import END_OF_AXIS, filling_of, is_negative, order_of, slices_of
from convplan.readers.onnx.operation import (
    ANY_NUMBER,
    Number,
    Operand,
    Operation,
    Tensor,
    position_of,
    positions_of,
    reads,
    sizes_of,
)
from convplan.readers.onnx.read_weighted import pairs_of
from convplan.text import dims, quoted

_PAD_MODES = {"constant": "zeros", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}


def _empty(op: Operation, sizes: Sequence[Number]) -> KnownTensor:
    """No tensor of a graph is empty, so one that is stays a constant until a Concat drops it."""
    return KnownTensor.of(np.empty([int(size) for size in sizes]), op.output_types[0])


def _list_of_sizes(op: Operation, position: int) -> list[Number]:
    if len(op.dims(position)) != 1:
        raise Invalid("its shape is not a list")
    return op.numbers(position) or []


def _of_sizes(sizes: Sequence[Number]) -> KnownTensor:
    return KnownTensor.of(np.fromiter(sizes, dtype=object), TensorProto.INT64)


@reads("Shape", attributes="start end")
def _shape(op: Operation) -> KnownTensor:
    return _of_sizes(op.builder.sizes(op.tensor(0))[op.get("start") : op.get("end")])


@reads("Size")
def _size(op: Operation) -> KnownTensor:
    total = _of_sizes([math.prod(op.builder.sizes(op.tensor(0)))])
    return KnownTensor.of(total.array.reshape(()), TensorProto.INT64)


@reads("ConstantOfShape", attributes="value")
def _constant_of_shape(op: Operation) -> Tensor:
    shape, (number,) = _list_of_sizes(op, 0), filling_of(op).numbers
    if 0 in map(present, shape):
        return _empty(op, shape)
    return op.builder.filled(shape, number, dtype_of(op.output_types[0]), op.name)


def _counting(op: Operation, length: Number, dtype: str) -> Value:
    """1, 2, 3 and so on, for a length that may follow the input."""
    return op.builder.layer("cumsum", [op.builder.filled([length], 1, dtype)], axis=0)


@reads("Range")
def _range(op: Operation) -> Tensor:
    start, limit, delta = (op.number(position) for position in range(3))
    if is_float(op.output_types[0]):
        length = math.ceil((limit - start) / delta)
    elif delta == 1:
        length = limit - start
    else:
        length = -((start - limit) // delta)
    if present(length) < 1:
        return _empty(op, [computed("max", length, 0)])
    dtype = dtype_of(op.output_types[0])
    steps = _counting(op, length, dtype)
    if delta != 1:
        steps = op.builder.elementwise("multiply", [steps, op.builder.filled((), delta, dtype)])
    return op.layer("add", [steps, op.builder.filled((), start - delta, dtype)])


@reads("Trilu", attributes="upper")
def _triangle(op: Operation) -> Value:
    if op.rank < 2:
        raise Invalid("its input is not a matrix")
    builder, diagonal, x = op.builder, op.number(1) or 0, op.value()
    rows, columns = (_counting(op, size, "int64") for size in builder.sizes(x)[-2:])
    offsets = builder.elementwise("subtract", [columns, builder.reshaped(rows, (-1, 1))])
    side = "greater_equal" if op.get("upper") else "less_equal"
    is_kept = builder.layer(side, [offsets], value=diagonal)
    return op.layer("where", [is_kept, x, builder.filled((), 0, x.dtype)])


@reads("Identity")
def _identity(op: Operation) -> list[Operand | None]:
    return op.inputs


@reads("Cast", "CastLike", attributes="to")
def _cast(op: Operation) -> Tensor:
    x, source, target = op.tensor(0), op.input_types[0], op.output_types[0]
    if source == target:
        return x
    if dtype_of(target) == "float8":
        raise NoRule("it rounds to a float8 type")
    if isinstance(x, KnownTensor) and is_float(source) and is_float(target):
        if x.is_known:
            return KnownTensor.of(x.array, target)
        # A weight counts in the type in which the file holds it.
        return replace(x, element_type=target)
    return op.builder.cast(op.value(), dtype_of(target), op.name)


# Shapes


@reads("Reshape", attributes="allowzero")
def _reshape(op: Operation) -> Value:
    builder, shape, x = op.builder, _list_of_sizes(op, 1), op.value()
    if op.get("allowzero") and 0 in map(present, shape):
        raise Invalid(f"it reshapes {dims(op.dims())} to a tensor with no values")
    if x.shape and not has_sizes(shape[1:]):
        shape = builder.fixed.pattern(shape, x.shape)
    return builder.reshaped(x, shape, op.name, class_name=op.place.class_name)


@reads("Flatten", attributes="axis")
def _flatten(op: Operation) -> Value:
    x = op.value()
    axis = op.get("axis")
    if axis != op.rank:  # unlike other operators, it may name the place behind the last axis
        axis = op.axis()
    if axis == 1 and x.shape and x.shape.batched:
        return op.layer("flatten", [x])
    return op.builder.reshaped(x, [math.prod(op.builder.sizes(x)[:axis]), -1], op.name)


@reads("Squeeze", attributes="axes")
def _squeeze(op: Operation) -> Value:
    x, axes = op.value(), op.numbers(1, "axes")
    sizes = op.builder.sizes(x)
    if axes:
        dropped = {position_of(axis, op.rank) for axis in axes}
    else:
        dropped = {axis for axis, size in enumerate(sizes) if size == 1}
    kept = [size for axis, size in enumerate(sizes) if axis not in dropped]
    return op.builder.reshaped(x, kept, op.name)


@reads("Unsqueeze", attributes="axes")
def _unsqueeze(op: Operation) -> Value:
    x, axes = op.value(), op.numbers(1, "axes") or []
    sizes = op.builder.sizes(x)
    added = sorted(positions_of(axes, op.rank + len(axes)))
    if added and added[0] < op.rank:
        sizes[-1] = -1  # it reads better than a formula
    for axis in added:
        sizes.insert(axis, 1)
    return op.builder.reshaped(x, sizes, op.name)


@reads("Transpose", attributes="perm")
def _transpose(op: Operation) -> Value:
    order = order_of(op)
    if not order:
        return op.value()
    return op.layer("transpose", [op.value()], order=order)


@reads("Expand")
def _expand(op: Operation) -> Tensor:
    wanted, own = _list_of_sizes(op, 1), op.dims()
    if 0 in map(present, wanted):
        raise NoRule("it makes a tensor with no values")
    x, added = op.value(), len(wanted) - len(own)
    shape: list[Number] = [-1] * -added + wanted[: max(added, 0)]
    for axis, size in enumerate(wanted[max(added, 0) :], start=max(-added, 0)):
        # Unlike in PyTorch, a wanted size of 1 keeps whatever size the tensor has.
        if isinstance(size, Size):
            keeps = own[axis] != 1 and size.now() == 1 and bool(size == 1)
        else:
            keeps = size == 1
        shape.append(-1 if keeps else size)
    if not shape:
        return x
    return op.layer("expand", [x], shape=shape)


@reads("Tile")
def _tile(op: Operation) -> Tensor:
    times = _list_of_sizes(op, 1)
    if len(times) != op.rank:
        raise Invalid("it does not have a number of repeats for each axis")
    if 0 in map(present, times):
        raise NoRule("it makes a tensor with no values")
    if not times:
        return op.tensor(0)
    return op.layer("tile", [op.value()], times=times)


@reads("DepthToSpace", attributes="blocksize mode")
def _depth_to_space(op: Operation) -> Value:
    x, scale = op.map(), op.get("blocksize")
    if _has_channels_innermost(op):
        x = op.builder.layer("channel_shuffle", [x], groups=scale**2)
    return op.layer("pixel_shuffle", [x], scale=scale)


@reads("SpaceToDepth", attributes="blocksize mode")
def _space_to_depth(op: Operation) -> Value:
    x = op.map()
    y = op.layer("pixel_unshuffle", [x], scale=op.get("blocksize"))
    if _has_channels_innermost(op):
        return op.builder.layer("channel_shuffle", [y], groups=op.builder.size(x, 1))
    return y


def _has_channels_innermost(op: Operation) -> bool:
    """True for TensorFlow's order of a block's values, and false for PyTorch's."""
    if op.rank != 4 or op.get("mode", "DCR") not in ("DCR", "CRD"):
        raise Invalid("it needs four axes, and the mode DCR or CRD")
    return bool(op.get("mode") != "CRD")


# Parts


@reads("Concat", attributes="axis")
def _concat(op: Operation) -> Tensor:
    parts = [tensor for tensor in op.tensors() if 0 not in sizes_of(tensor)]
    if not parts:
        return op.tensor(0)
    if len(parts) == 1:
        return parts[0]
    return op.builder.concat(list(map(op.builder.placed, parts)), op.get("axis"), op.name)


@reads("Slice", attributes="starts ends axes")
def _slice(op: Operation) -> Tensor:
    slices = slices_of(op)
    lengths = list(op.dims())
    for axis, cut in slices.items():
        if cut.step < 0 and present(cut.start) < -lengths[axis]:
            raise NoRule("it steps back from before the start of an axis")
        lengths[axis] = len(range(lengths[axis])[present(cut.start) : present(cut.stop) : cut.step])
    if 0 in lengths:
        op.builder.graph.conditions.fixed = True
        return _empty(op, lengths)
    y = op.value()
    for axis, cut in slices.items():
        y = _sliced(op, y, axis, cut)
    return y


def _sliced(op: Operation, x: Value, axis: int, cut: slice) -> Value:
    start, stop, step = cut.start, cut.stop, cut.step
    if step < 0:
        x = op.builder.layer("flip", [x], axis=axis)
        start, stop, step = -1 - start, -1 - stop, -step
    if not isinstance(start, Size) and start <= -END_OF_AXIS:
        start = 0
    if not isinstance(stop, Size) and stop >= END_OF_AXIS:
        stop = None
    if not isinstance(start, Size) and start == 0 and stop is None and step == 1:
        return x
    return op.layer("slice", [x], axis=axis, start=start, stop=stop, step=min(step, MAX_SIZE))


@reads("Split", attributes="axis split num_outputs", outputs=ANY_NUMBER)
def _split(op: Operation) -> Sequence[Tensor]:
    parts, sizes, axis = len(op.node.output), op.numbers(1, "split"), op.axis()
    if op.opset >= 18 and bool(sizes) == ("num_outputs" in op.attributes):
        raise Invalid("it needs either split or num_outputs")
    wanted = len(sizes) if sizes else op.get("num_outputs", parts)
    if wanted != parts:
        raise Invalid("it does not have an output for each part")
    if sizes:
        if min(map(present, sizes)) < 0:
            raise Invalid("it has a part of negative size")
        return _parts(op, axis, sizes)
    if op.opset >= 18 and (total := op.builder.sizes(op.value())[axis]) % parts != 0:
        # The last part is then the smaller one.
        longest = (total + parts - 1) // parts
        leaves_nothing = present(longest) * (parts - 1) == op.dims()[axis]
        last = 0 if leaves_nothing else -1
        return _parts(op, axis, [longest] * (parts - 1) + [last])
    return op.builder.add("split", [op.value()], op.name, axis=axis, parts=parts).outputs


def _parts(op: Operation, axis: int, sizes: Sequence[Number]) -> list[Tensor]:
    filled = [size for size in sizes if present(size) != 0]
    if not filled:
        raise NoRule("it makes only tensors with no values")
    split = op.builder.add("split", [op.value()], op.name, axis=axis, sizes=filled)
    if split.shape is None:
        raise Lost
    parts = iter(split.outputs)
    before, after = op.dims()[:axis], op.dims()[axis + 1 :]
    results: list[Tensor] = []
    for size in sizes:
        if present(size):
            results.append(next(parts))
        else:
            results.append(_empty(op, [*before, size, *after]))
    return results


@reads("SplitToSequence", attributes="axis keepdims")
def _split_to_sequence(op: Operation) -> list[Operand]:
    x, axis = op.value(), op.axis()
    total, sizes = op.builder.sizes(x)[axis], op.numbers(1) or [1]
    if not op.has(1) or not op.dims(1):
        (length,) = sizes
        parts = int((total + length - 1) // length)
        if not 0 < parts <= MAX_PARTS:
            raise NoRule(f"it makes more than {MAX_PARTS:,} parts")
        sizes = [length] * (parts - 1) + [-1]
    keep_dims = op.has(1) or bool(op.get("keepdims"))
    split = op.builder.add("split", [x], op.name, axis=axis, sizes=sizes, keep_dims=keep_dims)
    return [list(split.outputs)]


@reads("SequenceAt")
def _sequence_at(op: Operation) -> Value:
    sequence = op.inputs[0]
    if not isinstance(sequence, list):
        raise Invalid("its input is not a sequence")
    return sequence[int(op.number(1))]


@reads("Gather", attributes="axis")
def _gather(op: Operation) -> Value:
    table, indices, axis = op.tensor(0), op.tensor(1), op.axis()
    is_table = isinstance(table, KnownTensor) and table.is_learned and op.rank == 2
    if is_table and axis == 0 and isinstance(indices, Value):
        ids, (vocabulary, width) = op.builder.without_letters(indices), op.dims()
        weights = {"table": op.weight(0)}
        return op.layer("embedding", [ids], vocabulary=vocabulary, dim=width, weights=weights)
    if isinstance(indices, KnownTensor) and indices.is_known and indices.size:
        if op.dims() == (indices.size,) and _counts_up(indices):
            op.builder.size(op.value(), 0).pinned()
            return op.builder.reshaped(op.value(), indices.dims, op.name)
        if len(indices.dims) <= 1:
            index = indices.numbers if indices.dims else indices.numbers[0]
            return op.layer("gather", [op.value()], axis=axis, index=index)
        _check_indices(op, indices, axis)
    return op.layer("gather", op.values(), axis=axis)


def _counts_up(indices: KnownTensor) -> bool:
    return not indices.has_sizes and indices.numbers == list(range(indices.size))


@reads("GatherElements", attributes="axis")
def _gather_elements(op: Operation) -> Value:
    indices = op.tensor(1)
    if isinstance(indices, KnownTensor) and indices.is_known and indices.size:
        _check_indices(op, indices, op.axis())
    return op.layer("gather", op.values(), axis=op.axis(), elementwise=True)


@reads("GatherND")
def _gather_by_coordinates(op: Operation) -> Value:
    """With fixed coordinates, it is a gather from the axes that they name, joined into one."""
    builder, x, indices = op.builder, op.value(), op.tensor(1)
    if not isinstance(indices, KnownTensor) or not indices.is_known or indices.has_sizes:
        raise NoRule("its indices are computed")
    named = indices.dims[-1]
    sizes = tuple(int(size) for size in builder.sizes(x)[:named])
    if (indices.array >= sizes).any() or (indices.array < np.negative(sizes)).any():
        raise Invalid("it has an index beyond an axis")
    places = np.ravel_multi_index(tuple(np.moveaxis(indices.array, -1, 0)), sizes, mode="wrap")
    rows = builder.reshaped(x, [-1, *builder.sizes(x)[named:]])
    return op.layer(
        "gather", [rows, builder.placed(KnownTensor.of(places, TensorProto.INT64))], axis=0
    )


def _check_indices(op: Operation, indices: KnownTensor, axis: int) -> None:
    """A layer can't see the values of its second input, so their bound becomes a condition."""
    numbers = list(map(int, indices.numbers))
    if op.builder.sizes(op.tensor(0))[axis] < max(max(numbers) + 1, -min(numbers)):
        raise Invalid(f"it has an index beyond an axis of size {op.dims()[axis]}")


@reads("Pad", attributes="mode pads value")
def _pad(op: Operation) -> Value:
    pads, value = op.numbers(1, "pads") or [], op.number(2, "value") or 0
    axes = positions_of(op.numbers(3) or range(op.rank), op.rank)
    if len(pads) != 2 * len(axes) or op.get("mode") not in _PAD_MODES:
        raise Invalid(f"it has {len(pads)} pads, and the mode {quoted(op.get('mode'))}")
    for axis, pair in zip(axes, pairs_of(pads), strict=True):
        if op.dims()[axis] + sum(min(present(pad), 0) for pad in pair) < 1:
            if op.get("mode") != "constant":
                raise Invalid("it cuts away the whole axis that it pads from")
            raise NoRule("it cuts away a whole axis")
    y, margins = op.value(), {}
    for axis, (before, after) in zip(axes, pairs_of(pads), strict=True):
        # A negative pad cuts.
        if is_negative(before):
            y, before = op.builder.layer("slice", [y], axis=axis, start=-before), 0
        if is_negative(after):
            y, after = op.builder.layer("slice", [y], axis=axis, stop=after), 0
        if has_sizes([before, after]) or before or after:
            margins[axis] = (before, after)
    keys: dict[str, Any] = {"mode": _PAD_MODES[op.get("mode")]}
    if op.get("mode") == "constant":
        keys["value"] = as_number(value)
    return op.builder.padded(y, margins, op.name, class_name=op.place.class_name, **keys)
