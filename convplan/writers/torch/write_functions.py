"""The kinds of layer that PyTorch code writes as a function, a method or an operator."""

from collections.abc import Sequence
from typing import Any

from convplan.geometry import Shape
from convplan.graph.nodes import Node, shape_of
from convplan.layers import (
    attention,
    axes,
    conv,
    functions,
    indexing,
    merge,
    patches,
    products,
    reductions,
    reshape,
    resize,
)
from convplan.layers.base import as_tuple, axis_positions
from convplan.passes.lower.pads import margins
from convplan.writers import lowering
from convplan.writers.source import Arg, Code, Placeholder, WrittenCall, as_list, bare, call
from convplan.writers.torch.write_layers import sides, upsample_args, window_args

_X = Placeholder(0)
_SIGNS = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "floor_divide": "//",
    "remainder": "%", "matmul": "@", "equal": "==", "not_equal": "!=", "less": "<",
    "less_equal": "<=", "greater": ">", "greater_equal": ">=", "logical_and": "&",
    "logical_or": "|", "logical_xor": "^",
}  # fmt: skip
_REDUCTIONS = {
    "reduce_max": "amax",
    "reduce_min": "amin",
    "reduce_product": "prod",
    "variance": "var",
}


def function(node: Node) -> WrittenCall:
    layer = node.layer
    given = [Placeholder(number) for number in range(len(node.inputs))]
    match layer:
        case conv.Convolution():
            return _convolution(node, layer)
        case functions.Binary():
            return _binary(node, layer)
        case merge.Elementwise() | products.Matmul():
            return _combined(layer.type, given)
        case functions.Unary() | functions.Where():
            return call(f"torch.{layer.type}", *given)
        case reductions.Reduce():
            return _reduction(layer, node.input_shapes[0])
        case indexing.Gather():
            return _gather(layer, node.input_shapes)
        case reshape.Movement():
            return _movement(node, given)
    return _other(node, given)


def _other(node: Node, given: Sequence[Placeholder]) -> WrittenCall:
    layer, x, y = node.layer, node.input_shapes[0], shape_of(node.output)
    match layer:
        case merge.Concat():
            return call("torch.cat", as_list(given), Arg("dim", layer.axis))
        case functions.Cast():
            return call(".to", _X, Code(f"torch.{node.output.dtype}"))
        case products.Einsum():
            return call("torch.einsum", layer.equation, *given)
        case attention.DotProductAttention():
            keys = Arg("is_causal", layer.causal, False), Arg("scale", layer.scale, None)
            if len(given) == 4 and len(node.input_shapes[3].dims) < 2:
                mask = call("torch.atleast_2d", given[3])
                return call("F.scaled_dot_product_attention", *given[:3], mask, *keys)
            return call("F.scaled_dot_product_attention", *given, *keys)
        case reductions.Cumsum():
            return call(".cumsum", _X, layer.axis)
        case reductions.TopK():
            keys = Arg("dim", layer.axis), Arg("largest", layer.largest, True)
            return call(".topk", _X, bare("k", layer.k), *keys)
        case reductions.Normalize():
            keys = Arg("p", layer.power, 2), Arg("eps", layer.epsilon, 1e-12)
            return call("F.normalize", _X, Arg("dim", layer.axis), *keys)
        case resize.Upsample():
            return call("F.interpolate", _X, *upsample_args(layer, x, y), Arg("antialias", True))
        case resize.Pad():
            first = min(layer.margins_by_position(x, y))
            widths = bare("margins", sides(lowering.pad_widths(layer, x, y)[first:]))
            value = lowering.number_for(node.output, layer.value)
            return call("F.pad", _X, widths, Arg("value", value, 0))
    raise lowering.no_mapping(node)


def _combined(type: str, given: Sequence[Any]) -> WrittenCall:
    if type in _SIGNS:
        return call(f"\n{_SIGNS[type]} ".join(["{}"] * len(given)), *given)
    head = "torch.pow" if type == "power" else f"torch.{type}"
    if len(given) == 2:
        return call(head, *given)
    return call("functools.reduce", Code(head), as_list(given))


def _binary(node: Node, layer: functions.Binary) -> WrittenCall:
    if layer.value is None:
        return _combined(layer.type, [_X, Placeholder(1)])
    if layer.type.startswith("logical"):
        return _combined(layer.type, [_X, bare("value", bool(layer.value))])
    value = bare("value", lowering.number_for(node.inputs[0], layer.value))
    if layer.type == "minimum":
        return call(".clamp", _X, value._replace(key="max", positional=False))
    if layer.type == "atan2":
        return _combined(layer.type, [_X, call(".new_tensor", _X, value)])
    return _combined(layer.type, [_X, value])


def _reduction(layer: reductions.Reduce, x: Shape) -> WrittenCall:
    method = "." + _REDUCTIONS.get(layer.type, layer.type.removeprefix("reduce_"))
    keep = Arg("keepdim", layer.keep_dims, False)
    if isinstance(layer, reductions.Variance):
        return call(method, _X, layer.axis, Arg("correction", layer.correction, 1), keep)
    if layer.type != "reduce_product":
        return call(method, _X, layer.axis, keep)
    product: WrittenCall | Placeholder = _X
    for position in sorted(layer.positions(x), reverse=True):  # it takes one axis at a time
        product = call(method, product, position, keep)
    assert isinstance(product, WrittenCall)
    return product


def _gather(layer: indexing.Gather, inputs: Sequence[Shape]) -> WrittenCall:
    (position,) = axis_positions(layer.axis, inputs[0])
    if layer.elementwise:  # torch.gather takes no index from the end
        size = bare("size", inputs[0].dims[position])
        return call(".gather", _X, position, call("{} % {}", Placeholder(1), size))
    index: Any = Placeholder(1)
    if isinstance(layer.index, tuple):
        index = as_list(layer.index)
    elif layer.index is not None:
        index = layer.index
    return call(f"{{}}[{':, ' * position}{{}}]", _X, index)


def _movement(node: Node, given: Sequence[Placeholder]) -> WrittenCall:
    layer = node.layer
    match layer:
        case axes.View():
            return _reshape(layer.shape or ())
        case axes.Transpose():
            return call(".permute", _X, *layer.order)
        case axes.Expand():
            sizes = [bare("size", size) for size in layer.shape]
            for number, (position, size) in enumerate(lowering.followed_sizes(node), 1):
                sizes[position] = bare(
                    "", call(f"{{}}.shape[{size.operands[1]}]", Placeholder(number))
                )
            return call(".expand", _X, *sizes)
        case axes.Tile():
            return call(".tile", _X, bare("times", layer.times))
        case indexing.Split():
            return _split(layer, node.input_shapes[0])
        case indexing.Stack():
            return call("torch.stack", as_list(given), Arg("dim", layer.axis))
        case indexing.Roll():
            return call(".roll", _X, bare("shift", layer.shift), Arg("dims", layer.axis))
        case indexing.Flip():
            return call(".flip", _X, *as_tuple(layer.axis))
        case patches.Frames():
            return call(
                ".unfold", _X, layer.axis, bare("size", layer.size), bare("step", layer.step)
            )
    raise lowering.no_mapping(node)


def _reshape(pattern: Sequence[int]) -> WrittenCall:
    if not pattern:
        return call(".reshape", _X, ())
    is_one_free = sum(size < 1 for size in pattern) == 1
    sizes: list[Any] = []
    for position, size in enumerate(pattern):
        if size > 0:
            sizes.append(bare("size", size))
        elif size == -1 or is_one_free:
            sizes.append(-1)
        else:
            sizes.append(call(f"{{}}.shape[{position}]", _X))
    return call(".reshape", _X, *sizes)


def _split(layer: indexing.Split, x: Shape) -> WrittenCall:
    lengths = layer.lengths(x)
    if len(lengths) == 1 and layer.keep_dims:
        return call("{}", _X)
    if len(lengths) == 1:
        return call(".squeeze", _X, layer.axis)
    if not layer.keep_dims:
        return call(".unbind", _X, layer.axis)
    if layer.parts:
        return call(".chunk", _X, layer.parts, Arg("dim", layer.axis))
    return call(".split", _X, bare("sizes", lengths), Arg("dim", layer.axis))


def _convolution(node: Node, layer: conv.Convolution) -> WrittenCall:
    """A convolution that reads its weights as tensors."""
    x = node.input_shapes[0]
    weights: dict[str, Any] = {name: Placeholder(n) for n, name in enumerate(node.borrowed, 1)}
    groups, head = layer.grouping(x)[1], f"F.conv{x.spatial_rank}d"
    given: WrittenCall | Placeholder = _X
    keys = window_args(layer, x)[1:]
    if isinstance(layer, conv.ConvTranspose):
        head = f"F.conv_transpose{x.spatial_rank}d"
        grouped = call(".unflatten", weights["kernel"], 0, (groups, -1))
        weights["kernel"] = call(".flatten", call(".transpose", grouped, 1, 2), 0, 1)
    elif layer.padding_mode != "zeros":
        widths = bare("margins", sides(margins(layer, x)))
        given = call("F.pad", _X, widths, Arg("mode", layer.padding_mode))
        keys = [key for key in keys if key.key != "padding"]
    arrays = [weights[name] for name in ("kernel", "bias") if name in weights]
    return call(head, given, *arrays, *keys, Arg("groups", groups, 1))
