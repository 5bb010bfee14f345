"""The kinds that work on tensors of any rank, as Keras operations or the layers that match them."""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from typing import Any

from convplan.geometry import Shape
from convplan.graph.nodes import Node, shape_of
from convplan.layers import (
    axes,
    functions,
    indexing,
    merge,
    patches,
    products,
    reductions,
    reshape,
    resize,
    tensors,
)
from convplan.layers.base import axis_position
from convplan.writers import lowering
from convplan.writers.source import Arg, Placeholder, WrittenCall, as_list, call

_X = Placeholder(0)
_OPERATIONS = {
    "asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2", "remainder": "mod",
    "reduce_product": "prod",
}  # fmt: skip
"""The others are called as their kinds are."""


def dtype_name(dtype: str) -> str:
    return "float8_e4m3fn" if dtype == "float8" else dtype


def keras_axis(axis: str | int, x: Shape) -> str | int:
    """Keras's usual name for the last axis is -1."""
    return -1 if axis == len(x.dims) - 1 else axis


def _operation(type: str) -> str:
    return "ops." + _OPERATIONS.get(type, type.removeprefix("reduce_"))


def function(node: Node, network: lowering.Lowered) -> WrittenCall:
    layer = node.layer
    given: list[Any] = [Placeholder(number) for number in range(len(node.inputs))]
    match layer:
        case tensors.Held():
            return _stored(node, layer)
        case merge.Elementwise() | merge.Concat():
            return _merge(node, network, given)
        case functions.Binary(value=float(value)):
            return call(_operation(layer.type), _X, lowering.number_for(node.inputs[0], value))
        case products.Matmul() if min(len(x.dims) for x in node.input_shapes) == 1:
            # Keras 3.10 works out a wrong shape for a product with a vector.
            sizes = tuple(size or -1 for size in network.sizes(node.output))
            return call("ops.reshape", call("ops.matmul", *given), sizes)
        case functions.Function() | products.Matmul():
            return call(_operation(layer.type), *given)
        case reductions.Reduce():
            keep = Arg("keepdims", layer.keep_dims, False)
            keys = [Arg("axis", layer.axis), keep]
            if layer.type == "reduce_product" and node.output.dtype == "int64":
                keys.append(Arg("dtype", "int64"))  # Keras would multiply in 32 bits
            return call(_operation(layer.type), _X, *keys)
        case axes.View() | axes.Transpose() | axes.Expand():
            return _reshaping(node, network)
        case reshape.Movement():
            return _movement(node, given)
    return _other(node, given)


def _other(node: Node, given: Sequence[Placeholder]) -> WrittenCall:
    layer, x = node.layer, node.input_shapes[0]
    match layer:
        case functions.Cast():
            return call("ops.cast", _X, dtype_name(node.output.dtype))
        case products.Einsum():
            return call("ops.einsum", layer.equation, *given)
        case reductions.Cumsum():
            return call("ops.cumsum", _X, Arg("axis", layer.axis))
        case reductions.TopK():
            keys = Arg("axis", layer.axis), Arg("largest", layer.largest, True)
            return call("TopK", layer.k, *keys)
        case resize.Pad():
            widths = lowering.pad_widths(layer, x, shape_of(node.output))
            value = lowering.number_for(node.output, layer.value)
            return call("ops.pad", _X, widths, Arg("constant_values", value, 0))
    raise lowering.no_mapping(node)


def _stored(node: Node, layer: tensors.Held) -> WrittenCall:
    dtype = Arg("dtype", node.output.dtype, "float32")
    if isinstance(layer, tensors.Constant) and layer.values is not None:
        values = lowering.typed_values(layer.values, node.output.dtype)
        return call("Constant", layer.shape, Arg("values", values), dtype)
    first = lowering.first_values(node, "value")
    start = Arg("start", first.constant, 0)
    if isinstance(layer, tensors.Constant):
        return call("Constant", layer.shape, start, dtype)
    deviation = Arg("deviation", float(f"{first.deviation:.2g}"), 0)
    return call("Parameter", layer.shape, start, deviation)


def _is_sample_wise(node: Node, network: lowering.Lowered) -> bool:
    """Whether Keras's layers fit, which take the first axis for the batch and compute in floats."""
    tensors = (*node.inputs, node.output)
    if any(len(shape_of(x).dims) < 2 or x.dtype != "float32" for x in tensors):
        return False
    return len({network.sizes(x)[0] for x in tensors}) == 1


def _merge(node: Node, network: lowering.Lowered, given: Sequence[Any]) -> WrittenCall:
    layer, y = node.layer, shape_of(node.output)
    fits = _is_sample_wise(node, network) and all(
        len(x.dims) == len(y.dims) for x in node.input_shapes
    )
    if isinstance(layer, merge.Concat):
        axis = keras_axis(layer.axis, y)
        if fits:
            return call("layers.Concatenate", Arg("axis", axis, -1))
        return call("ops.concatenate", as_list(given), Arg("axis", axis))
    if fits:
        return call(f"layers.{node.type.title()}")
    if node.type == "average":
        total = reduce(lambda a, b: call("ops.add", a, b), given)
        return call("ops.divide", total, len(given))
    combined: WrittenCall = reduce(lambda a, b: call(_operation(node.type), a, b), given)
    return combined


def _reshaping(node: Node, network: lowering.Lowered) -> WrittenCall:
    layer, x, y = node.layer, node.input_shapes[0], shape_of(node.output)
    fits = _is_sample_wise(node, network)
    if isinstance(layer, axes.Transpose):
        order = layer.permutation(x)
        if fits and order[0] == 0:
            return call("layers.Permute", order[1:])
        return call("ops.transpose", _X, order)
    if isinstance(layer, axes.View):
        # Where the batch is free, a view that does not keep it with a 0 has merged other axes in.
        if fits and layer.shape and (layer.shape[0] == 0 or node.output not in network.batched):
            if len(y.dims) > 2:
                return call("layers.Reshape", y.dims[1:])
            return call("layers.Flatten")
        return call("ops.reshape", _X, tuple(n or -1 for n in network.sizes(node.output)))
    if node.output not in network.batched:
        return call("ops.broadcast_to", _X, y.dims)
    if node.computed:
        return call("ForEachSample")
    return call("ops.tile", _X, tuple(new // old for old, new in zip(x.dims, y.dims, strict=True)))


def _indexed(position: int, x: Shape, index: str) -> WrittenCall:
    if position == 0:  # Keras takes a slice only in a tuple
        return call(f"{{}}[{index}, ...]", _X)
    if position == len(x.dims) - 1:
        return call(f"{{}}[..., {index}]", _X)
    return call(f"{{}}[{':, ' * position}{index}]", _X)


def _slice_text(layer: reshape.Slice) -> str:
    text = f"{layer.start or ''}:"
    if layer.stop is not None:
        text += str(layer.stop)
    if layer.step > 1:
        text += f":{layer.step}"
    return text


def _movement(node: Node, given: Sequence[Placeholder]) -> WrittenCall:
    layer, x, y = node.layer, node.input_shapes[0], shape_of(node.output)
    match layer:
        case reshape.Identity():
            return call("layers.Identity")
        case reshape.Slice():
            return _indexed(axis_position(layer.axis, x), x, _slice_text(layer))
        case axes.Tile():
            return call("ops.tile", _X, (1,) * (len(y.dims) - len(layer.times)) + layer.times)
        case indexing.Split():
            return _split(layer, x)
        case indexing.Gather():
            return _gather(layer, x)
        case indexing.Stack():
            return call("ops.stack", as_list(given), Arg("axis", layer.axis))
        case indexing.Roll():
            return call("ops.roll", _X, layer.shift, Arg("axis", layer.axis))
        case indexing.Flip():
            return call("ops.flip", _X, Arg("axis", layer.axis))
        case patches.Frames():
            keys = Arg("axis", layer.axis), Arg("size", layer.size), Arg("step", layer.step)
            return call("Frames", *keys)
    raise lowering.no_mapping(node)


def _split(layer: indexing.Split, x: Shape) -> WrittenCall:
    lengths, axis = layer.lengths(x), Arg("axis", layer.axis)
    if len(lengths) == 1 and layer.keep_dims:
        return call("{}", _X)
    if len(lengths) == 1:
        return call("ops.squeeze", _X, axis)
    if not layer.keep_dims:
        return call("ops.unstack", _X, axis)
    if layer.parts:
        return call("ops.split", _X, layer.parts, axis)
    return call("ops.split", _X, as_list(accumulate(lengths[:-1])), axis)


def _gather(layer: indexing.Gather, x: Shape) -> WrittenCall:
    position = axis_position(layer.axis, x)
    if isinstance(layer.index, int):
        return _indexed(position, x, str(layer.index))
    if layer.elementwise:
        return call("GatherElements", Arg("axis", position), Arg("elementwise", True))
    if layer.index:
        rows = as_list(index % x.dims[position] for index in layer.index)
        return call("ops.take", _X, call("np.array", rows), Arg("axis", position))
    return call("ops.take", _X, Placeholder(1), Arg("axis", position))
