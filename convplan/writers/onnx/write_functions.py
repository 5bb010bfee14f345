"""The kinds that work on tensors of any rank, as ONNX nodes."""

import math
from collections.abc import Sequence

import numpy as np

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
    tensors,
)
from convplan.layers.base import axis_position, axis_positions
from convplan.passes.lower.layout_maps import to_end
from convplan.writers import lowering
from convplan.writers.onnx.write_graph import GraphWriter, element_type

_END = 2**63 - 1
_OPERATORS = {
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "maximum": "Max", "minimum": "Min",
    "divide": "Div", "power": "Pow", "less_equal": "LessOrEqual", "greater_equal": "GreaterOrEqual",
    "logical_and": "And", "logical_or": "Or", "logical_xor": "Xor", "logical_not": "Not",
    "negative": "Neg", "isnan": "IsNaN", "isinf": "IsInf", "matmul": "MatMul",
    "reduce_sum": "ReduceSum", "reduce_mean": "ReduceMean", "reduce_max": "ReduceMax",
    "reduce_min": "ReduceMin", "reduce_product": "ReduceProd", "reduce_any": "ReduceMax",
    "reduce_all": "ReduceMin", "logsumexp": "ReduceLogSumExp", "argmax": "ArgMax",
    "argmin": "ArgMin",
}  # fmt: skip
"""The others are called as their kinds are, with a capital."""


def _operator(type: str) -> str:
    return _OPERATORS.get(type, type.title())


def write_function(g: GraphWriter, node: Node, inputs: Sequence[str]) -> None:
    layer = node.layer
    match layer:
        case tensors.Held():
            _stored(g, layer, node.output.dtype)
        case functions.Unary():
            _unary(g, layer.type, inputs[0])
        case functions.Binary():
            dtype = node.inputs[0].dtype
            other = _second_operand(g, inputs, layer.value, dtype)
            _binary(g, layer.type, inputs[0], other, dtype)
        case merge.Elementwise():
            for number, operand in enumerate(inputs[1:], 2):
                g.then(_operator(layer.type), operand, main=number == len(inputs))
        case reductions.Reduce():
            _reduce(g, layer, node.input_shapes[0])
        case indexing.Split():
            _split(g, node, layer)
        case indexing.Gather():
            index = _second_operand(g, inputs, layer.index, "int64")
            op = "GatherElements" if layer.elementwise else "Gather"
            g.then(op, index, axis=layer.axis, main=True)
        case reshape.Movement():
            _movement(g, node, inputs)
        case _:
            _other(g, node, inputs)


def _second_operand(g: GraphWriter, inputs: Sequence[str], setting: object, dtype: str) -> str:
    """The second input, or the setting that stands for it."""
    if setting is None:
        return inputs[1]
    return g.constant(setting, dtype)


def _other(g: GraphWriter, node: Node, inputs: Sequence[str]) -> None:
    layer = node.layer
    match layer:
        case functions.Where() | products.Matmul():
            g.node(_operator(layer.type), *inputs, main=True)
        case functions.Cast():
            g.then("Cast", to=element_type(node.output.dtype), main=True)
        case merge.Concat():
            g.node("Concat", *inputs, axis=layer.axis, main=True)
        case products.Einsum():
            g.node("Einsum", *inputs, equation=layer.equation, main=True)
        case reductions.Cumsum():
            g.then("CumSum", g.constant(layer.axis, "int64"), main=True)
        case reductions.TopK():
            given = [inputs[0], g.integers([layer.k])]
            both = g.several(
                "TopK", given, 2, main=True, axis=layer.axis, largest=int(layer.largest)
            )
            for made, result in zip(both, node.outputs, strict=True):
                g.last = made
                g.end(result)
        case _:
            raise lowering.no_mapping(node)


def _stored(g: GraphWriter, layer: tensors.Held, dtype: str) -> None:
    if not isinstance(layer, tensors.Constant) or layer.values is None:
        g.last = g.weight("value", layer.shape, dtype)
    elif isinstance(layer.values, tuple) or math.prod(layer.shape) == 1:
        g.last = g.constant(layer.values, dtype, layer.shape)
    else:
        g.last = g.filled(layer.shape, layer.values, dtype)


def _unary(g: GraphWriter, type: str, x: str) -> None:
    match type:
        case "square":
            g.then("Mul", x, main=True)
        case "rsqrt":
            g.then("Sqrt")
            g.then("Reciprocal", main=True)
        case "expm1":
            g.then("Exp")
            g.then("Sub", g.floats(1), main=True)
        case "log1p":
            g.then("Add", g.floats(1))
            g.then("Log", main=True)
        case "trunc":
            is_negative = g.then("Less", g.floats(0))
            g.node("Where", is_negative, g.node("Ceil", x), g.node("Floor", x), main=True)
        case _:
            g.then(_operator(type), main=True)


def _binary(g: GraphWriter, type: str, x: str, other: str, dtype: str) -> None:
    match type:
        case "not_equal":
            g.then("Equal", other)
            g.then("Not", main=True)
        case "remainder" if dtype == "int64":
            g.then("Mod", other, main=True)
        case "floor_divide" if dtype == "int64":
            g.node("Sub", x, g.then("Mod", other))
            g.then("Div", other, main=True)
        case "floor_divide":
            g.then("Div", other)
            g.then("Floor", main=True)
        case "remainder":
            g.then("Div", other)
            g.then("Floor")
            g.node("Sub", x, g.then("Mul", other), main=True)
        case "atan2":
            _atan2(g, x, other)
        case _:
            g.then(_operator(type), other, main=True)


def _atan2(g: GraphWriter, y: str, x: str) -> None:
    zero = g.floats(0)
    slope = g.node("Where", g.node("Equal", y, zero), zero, g.node("Div", y, x))
    half_turn = g.node("Where", g.node("Less", y, zero), g.floats(-math.pi), g.floats(math.pi))
    turn = g.node("Where", g.node("Less", x, zero), half_turn, zero)
    g.node("Add", g.node("Atan", slope), turn, main=True)


def _reduce(g: GraphWriter, layer: reductions.Reduce, x: Shape) -> None:
    op, positions, keep = _operator(layer.type), layer.positions(x), int(layer.keep_dims)
    if isinstance(layer, reductions.ArgExtreme):
        g.then(op, axis=positions[0], keepdims=keep, main=True)
    elif layer.type == "reduce_sum":
        g.then(op, g.integers(positions), keepdims=keep, main=True)
    elif layer.type in ("reduce_any", "reduce_all"):
        g.then("Cast", to=element_type("int32"))
        g.then(op, axes=positions, keepdims=keep, main=True)
        g.then("Cast", to=element_type("bool"))
    else:
        g.then(op, axes=positions, keepdims=keep, main=True)


def _split(g: GraphWriter, node: Node, layer: indexing.Split) -> None:
    x = node.input_shapes[0]
    lengths, position = layer.lengths(x), axis_position(layer.axis, x)
    parts = g.several(
        "Split", [g.last, g.integers(lengths)], len(lengths), main=True, axis=position
    )
    for part, result in zip(parts, node.outputs, strict=True):
        g.last = part
        if not layer.keep_dims:
            g.then("Squeeze", g.integers([position]))
        g.end(result)


def _movement(g: GraphWriter, node: Node, inputs: Sequence[str]) -> None:
    layer, x = node.layer, node.input_shapes[0]
    match layer:
        case reshape.Dropout() if layer.rate < 1:  # ONNX has no rate of 1
            g.then("Dropout", g.floats(layer.rate), main=True)
        case reshape.Identity():
            g.then("Identity", main=True)
        case axes.View(shape=(0, _)):
            g.then("Flatten", main=True)
        case axes.View():
            g.then("Reshape", g.integers(layer.shape or ()), main=True)
        case axes.Transpose():
            g.then("Transpose", perm=layer.order, main=True)
        case axes.Expand():
            _expand(g, node, layer, inputs)
        case reshape.Slice():
            stop = _END if layer.stop is None else layer.stop
            bounds = layer.start, stop, axis_position(layer.axis, x), layer.step
            g.then("Slice", *(g.integers([value]) for value in bounds), main=True)
        case reshape.PixelShuffle():
            g.then("DepthToSpace", blocksize=layer.scale, mode="CRD", main=True)
        case _:
            _rearrangement(g, node, inputs)


def _rearrangement(g: GraphWriter, node: Node, inputs: Sequence[str]) -> None:
    layer, x, y = node.layer, node.input_shapes[0], shape_of(node.output)
    match layer:
        case axes.Tile():
            if added := len(y.dims) - len(x.dims):
                g.then("Unsqueeze", g.integers(range(added)))
            ones = [1] * (len(y.dims) - len(layer.times))
            g.then("Tile", g.integers([*ones, *layer.times]), main=True)
        case indexing.Stack():
            new_axis = g.integers([layer.axis])
            parts = [g.node("Unsqueeze", one, new_axis) for one in inputs]
            g.node("Concat", *parts, axis=layer.axis, main=True)
        case indexing.Flip():
            positions = axis_positions(layer.axis, x)
            starts, stops = ([end] * len(positions) for end in (-1, -_END))
            g.then("Slice", *map(g.integers, (starts, stops, positions, starts)), main=True)
        case patches.Frames():
            position = axis_position(layer.axis, x)
            rows = np.arange(y.dims[position])[:, None] * layer.step + np.arange(layer.size)
            g.then("Gather", g.constant(rows, "int64"), axis=position, main=True)
            if position + 2 < len(y.dims):
                g.then("Transpose", perm=to_end([position + 1], len(y.dims)))
        case _:
            raise lowering.no_mapping(node)


def _expand(g: GraphWriter, node: Node, layer: axes.Expand, inputs: Sequence[str]) -> None:
    sizes = [abs(size) for size in layer.shape]  # in ONNX a 1 keeps a size
    followed = dict(lowering.followed_sizes(node))
    if not followed:
        g.then("Expand", g.integers(sizes), main=True)
        return
    pieces, measured = [], iter(inputs[1:])
    for position, size in enumerate(sizes):
        if position in followed:
            g.node("Shape", next(measured))
            pieces.append(g.then("Gather", g.integers([followed[position].operands[1]])))
        else:
            pieces.append(g.integers([size]))
    g.node("Expand", inputs[0], g.node("Concat", *pieces, axis=0), main=True)
