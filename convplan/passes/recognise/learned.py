"""Rules that make a loose parameter the weight of a layer, and norms that are spelled out."""

from typing import Any, NamedTuple

from convplan.geometry import Dims
from convplan.graph.builder import dtype_key
from convplan.graph.nodes import Node, Role, Value
from convplan.graph.stored import Arrangement, Claim
from convplan.layers.base import Weighted
from convplan.layers.norm import LayerNorm, Norm, Rescale
from convplan.layers.reductions import Reduce
from convplan.passes.axis_sizes import axis_order
from convplan.passes.recognise.arithmetic import constant_values, is_per_channel
from convplan.passes.recognise.letters import (
    before_relabelling,
    in_place_of,
    layout_of,
    replaced_by,
    with_its_letters,
)
from convplan.passes.rewriter import Replacement, Rewrite, Rewriter, settings_of

_BIAS_KEYS = {
    **dict.fromkeys(("conv", "depthwise_conv", "conv_transpose", "dense", "scale"), "bias"),
    **dict.fromkeys(("layer_norm", "rms_norm", "group_norm", "instance_norm"), "center"),
}


def _loose_parameter(rewriter: Rewriter, value: Value) -> Node | None:
    """The parameter that a tensor is, or is a view of, if it has no other use."""
    while view := rewriter.replaceable(value, "view"):
        value = view.inputs[0]
    return _free_parameter(rewriter, value)


def _free_parameter(rewriter: Rewriter, value: Value) -> Node | None:
    """The parameter that a tensor is, if it has a fixed shape and no other use."""
    parameter = rewriter.replaceable(value, "parameter")
    if parameter is None or parameter.weights_in_use or parameter.computed:
        return None
    return parameter


def _per_channel_parameter(rewriter: Rewriter, node: Node) -> tuple[Value, Node] | None:
    """The tensor that a join meets a parameter with, if that has one value for each channel."""
    if len(node.inputs) != 2:
        return None
    for x, other in (node.inputs, node.inputs[::-1]):
        parameter = _loose_parameter(rewriter, other)
        if not (parameter and x.shape and other.shape) or x.shape != node.shape or x.is_stored:
            continue
        if is_per_channel(other.shape, x.shape) and x.dtype == node.output.dtype:
            return x, parameter
    return None


def _give(rewriter: Rewriter, host: Node, weight: str, parameter: Node) -> None:
    """Make a parameter one of a layer's own weights."""
    assert isinstance(host.layer, Weighted)
    dtype = parameter.output.dtype
    if host.layer.dtype_of_weight(weight, rewriter.graph.dtype) != dtype:
        rewriter.amend(host, **{dtype_key(weight): dtype})
    if claim := parameter.claims.get("value"):
        host.claims = {**host.claims, weight: claim}
    rewriter.absorb(parameter)


def _bare_host(rewriter: Rewriter, x: Value) -> Node | None:
    """The layer before, if it can take another weight for each channel."""
    host = rewriter.sole_source(x, *_BIAS_KEYS)
    if host is None or host.borrowed or host.weights_in_use:
        return None
    keys = vars(host.layer)
    is_on_channels = keys.get("axis") in (None, "C") or (keys["axis"] == -1 and _is_last(x))
    if not is_on_channels or host.kind.ends_in != "identity" or keys[_BIAS_KEYS[host.type]]:
        return None
    return host


def _is_last(x: Value) -> bool:
    return x.shape is not None and not x.shape.channels_first


def _learned_factor(rewriter: Rewriter, node: Node) -> Replacement:
    found = _per_channel_parameter(rewriter, node)
    if found is None:
        return None
    x, parameter = found
    activation = node.kind.ends_in
    if activation == "prelu":
        return None
    host = _bare_host(rewriter, x)
    settings: dict[str, Any] = {"activation": activation}
    if not rewriter.sizes.has_fixed_channels(x):
        # A parameter fits one number of channels, where a layer's weights would follow them.
        assert x.shape
        settings["in_channels"] = x.shape.channels
    if host and isinstance(host.layer, Norm) and not host.layer.scale:
        rewriter.amend(host, scale=True, **settings)
    else:
        host = rewriter.instead(node, "scale", [x], **settings)
    _give(rewriter, host, "scale", parameter)
    return host.output


def _learned_bias(rewriter: Rewriter, node: Node) -> Replacement:
    found = _per_channel_parameter(rewriter, node)
    if found is None:
        return None
    x, parameter = found
    host, activation = _bare_host(rewriter, x), node.kind.ends_in
    if host is None or activation == "prelu":
        return None
    is_checked = host.kind.declared_width is not None
    if not is_checked and not rewriter.sizes.has_fixed_channels(x):
        return None
    rewriter.amend(host, activation=activation, **{_BIAS_KEYS[host.type]: True})
    _give(rewriter, host, "bias", parameter)
    return x


def _share_among_samples(rewriter: Rewriter, node: Node) -> Replacement:
    """A class token or a table of positions has letters, and needs no batch axis of its own."""
    y = node.shape
    assert y
    if not y.batched or node.computed or node.kind.named_axes in (0, -len(y.dims)):
        return None
    for position, x in enumerate(node.inputs):
        others = node.inputs[:position] + node.inputs[position + 1 :]
        lead = next((other for other in others if layout_of(other) == y.layout), None)
        parameter = lead and _per_sample_parameter(rewriter, node, x, lead)
        if parameter and x.shape:
            settings = settings_of(parameter) | {"shape": x.shape.dims[1:], "layout": y.layout[1:]}
            shared = rewriter.instead(parameter, "parameter", [], **settings).output
            inputs = [*others[:position], shared, *others[position:]]
            return rewriter.instead(node, node.type, inputs, **settings_of(node)).output
    return None


def _per_sample_parameter(rewriter: Rewriter, join: Node, x: Value, lead: Value) -> Node | None:
    """The parameter that is the same for each sample: stretched by a sum, or by an expand."""
    if not (x.shape and lead.shape) or x.shape.layout or len(x.shape.dims) != len(lead.shape.dims):
        return None
    source = x
    if join.type == "concat":
        expand = rewriter.replaceable(x, "expand")
        if expand is None or rewriter.sizes.of(x)[0] != rewriter.sizes.of(lead)[0]:
            return None
        source = expand.inputs[0]
        if rewriter.sizes.of(source)[1:] != rewriter.sizes.of(x)[1:]:
            return None
    elif x.shape.dims[1:] != lead.shape.dims[1:] or 1 in x.shape.dims[1:]:
        return None
    parameter = _free_parameter(rewriter, source)
    if parameter and parameter.shape and parameter.shape.dims[0] == 1:
        return parameter
    return None


def _matmul_as_dense(rewriter: Rewriter, node: Node) -> Replacement:
    """A product with a learned matrix, which may be transposed first."""
    x, matrix = with_its_letters(node.inputs[0]), node.inputs[1]
    sizes = node.input_shapes[1].dims
    if len(sizes) != 2 or not _is_last(x) or x.is_stored or x.dtype != node.output.dtype:
        return None
    if transpose := rewriter.replaceable(matrix, "transpose"):
        matrix = transpose.inputs[0]
    parameter = _free_parameter(rewriter, matrix)
    if parameter is None:
        return None
    dense = rewriter.instead(node, "dense", [x], units=sizes[1], in_features=sizes[0], bias=False)
    _give(rewriter, dense, "kernel", parameter)
    if transpose and (claim := dense.claims.get("kernel")):
        dense.claims = {"kernel": Claim(claim.stored, Arrangement(order=axis_order(transpose)))}
    return in_place_of(rewriter, node, dense)


def _made_by(value: Value, type: str) -> Node | None:
    """The layer that makes a tensor, if it is of this type and has no formula or activation."""
    node = before_relabelling(value).producer
    if node.type != type or node.computed or node.kind.ends_in != "identity":
        return None
    return node


def _squared(value: Value) -> Value | None:
    if node := _made_by(value, "square"):
        return node.inputs[0]
    if node := _made_by(value, "power"):
        if len(node.inputs) > 1:
            is_square = constant_values(node.inputs[1]) == (2,)
        else:
            is_square = vars(node.layer)["value"] == 2
        if is_square:
            return node.inputs[0]
    if (node := _made_by(value, "multiply")) and node.inputs == (node.inputs[0],) * 2:
        return node.inputs[0]
    return None


class _Reduction(NamedTuple):
    """A tensor, and the axes along which a mean or a variance of it is taken."""

    source: Value
    axes: Dims


def _along(value: Value, type: str) -> _Reduction | None:
    """The input and the axes of a reduction that keeps them."""
    node = _made_by(value, type)
    if node is None or not isinstance(node.layer, Reduce) or not node.layer.keep_dims:
        return None
    if getattr(node.layer, "correction", 0):
        return None
    axes = node.layer.positions(node.input_shapes[0])
    return _Reduction(source=before_relabelling(node.inputs[0]), axes=axes)


def _centred(value: Value) -> _Reduction | None:
    """For x − mean(x): x, and the axes of the mean."""
    node = _made_by(value, "subtract")
    if node is None:
        return None
    mean = _along(node.inputs[1], "reduce_mean")
    if mean and mean.source is before_relabelling(node.inputs[0]):
        return mean
    return None


def _mean_square(value: Value) -> _Reduction | None:
    """For mean(x²): x, and the axes."""
    mean = _along(value, "reduce_mean")
    if mean and (base := _squared(mean.source)):
        return _Reduction(before_relabelling(base), mean.axes)
    return None


def _variance(value: Value) -> _Reduction | None:
    """For a variance, or the mean of (x − mean(x))²: x, and the axes."""
    mean = _mean_square(value)
    if mean is None:
        return _along(value, "variance")
    centred = _centred(mean.source)
    if centred and centred.axes == mean.axes:
        return centred
    return None


def _divided_by_root(node: Node) -> tuple[Value, Value] | None:
    """For a / sqrt(b) or a × rsqrt(b): a and b."""
    if len(node.inputs) != 2 or node.kind.ends_in != "identity":
        return None
    if node.type == "divide":
        if root := _made_by(node.inputs[1], "sqrt"):
            return node.inputs[0], root.inputs[0]
        return None
    for numerator, other in (node.inputs, node.inputs[::-1]):
        if inverse := _made_by(other, "reciprocal"):
            root = _made_by(inverse.inputs[0], "sqrt")
        else:
            root = _made_by(other, "rsqrt")
        if root:
            return numerator, root.inputs[0]
    return None


def _spelled_norm(rewriter: Rewriter, node: Node) -> Replacement:
    """(x − mean) / sqrt(variance + epsilon), or x / sqrt(mean(x²) + epsilon)."""
    quotient = _divided_by_root(node)
    if quotient is None:
        return None
    dividend, under_root = quotient
    shift = _made_by(under_root, "rescale")
    if not shift or not isinstance(line := shift.layer, Rescale):
        return None
    if line.scale != 1 or isinstance(line.offset, tuple) or line.offset <= 0:
        return None
    numerator, spread = before_relabelling(dividend), shift.inputs[0]
    centred, mean = _centred(numerator), _mean_square(spread)
    if centred and centred == _variance(spread):
        type, x, axes = "layer_norm", centred.source, centred.axes
    elif mean and mean.source is numerator:
        type, x, axes = "rms_norm", numerator, mean.axes
    else:
        return None
    settings = {"axis": axes, "epsilon": line.offset, "scale": False, "center": False}
    return replaced_by(rewriter, node, type, [x], **settings)


def _last_axis_by_default(rewriter: Rewriter, node: Node) -> None:
    """On a tensor without letters, C is the last axis."""
    x = node.input_shapes[0]
    last = (-1, len(x.dims) - 1, (-1,), (len(x.dims) - 1,))
    if not x.layout and vars(node.layer)["axis"] in last and not node.computed:
        rewriter.amend(node, axis=None)


def _drop_needless_checks(rewriter: Rewriter, node: Node) -> None:
    """`in_channels` and `sizes` only repeat the layer before, unless the channels can change."""
    keys = vars(node.layer)
    checks = []
    if keys.get("in_channels"):
        checks.append("in_channels")
    if isinstance(node.layer, LayerNorm) and node.layer.sizes and node.layer.axis == "C":
        checks.append("sizes")
    if not checks or node.inputs[0].role is Role.INPUT:
        return
    if rewriter.sizes.has_fixed_channels(node.inputs[0]):
        rewriter.amend(node, **dict.fromkeys(checks))


RULES = (
    Rewrite(("divide", "multiply"), _spelled_norm),
    Rewrite(("multiply",), _learned_factor),
    Rewrite(("add",), _learned_bias),
    Rewrite(("add", "concat"), _share_among_samples),
    Rewrite(("matmul",), _matmul_as_dense),
    Rewrite(("layer_norm", "rms_norm", "softmax", "log_softmax"), _last_axis_by_default),
    Rewrite((), _drop_needless_checks),
)
