"""The layers that `export` defines where Keras has none. Their configs hold their kinds' keys."""

from convplan.graph.builder import Weight
from convplan.graph.nodes import Value, rank_of, shape_of
from convplan.layers import KINDS
from convplan.readers.errors import NoRule
from convplan.readers.keras.call import LayerCall, spread
from convplan.readers.keras.config import Config
from convplan.readers.keras.read_spatial import transposed_padding
from convplan.readers.keras.wiring import leaves

_HOLD_A_TENSOR = ("parameter", "constant")
_NOT_SETTINGS = ("name", "trainable", "dtype", "start", "deviation")
"""The last two only say how a weight is first filled."""
_DEFAULTS: dict[str, Config] = {
    "avg_pool": {"count_include_pad": False},
    "gather": {"elementwise": True},
}


def exported(call: LayerCall, kind: str) -> list[Value]:
    if kind == "for_each_sample":
        x, like = call.inputs
        return [call.add("expand", x, shape=[call.sizes(like)[0], *[-1] * (rank_of(x) - 1)])]
    if kind == "keep":
        return [call.inputs[0]]
    if kind == "conv_transpose_with":
        return [_transposed_conv_with(call)]
    if kind not in KINDS:
        raise NoRule
    config = call.entry["config"]
    settings = {key: value for key, value in config.items() if key not in _NOT_SETTINGS}
    if unknown := settings.keys() - (KINDS[kind].model_fields.keys() - {"type", "like"}):
        raise NoRule(f"it sets {min(unknown)}")
    settings = _DEFAULTS.get(kind, {}) | settings
    owner = call.state.owners.get(call.key)
    if kind in _HOLD_A_TENSOR:
        if owner:
            return [owner.output]
        inputs = []  # its input only ties it into the model
        dtype = config.get("dtype")
        if isinstance(dtype, dict):
            dtype = dtype["config"]["name"]
        settings["dtype"] = call.builder.own_dtype(dtype)
    else:
        x, *others = leaves([call.args, call.kwargs.get("hidden"), call.kwargs.get("cell")], Value)
        inputs = [call.as_map(x, channels_first=False), *others]
    borrowed = {}
    if owner:
        borrowed = {name: owner.weight(name) for name in owner.arrays()}
    node = call.builder.add(kind, inputs, **call.naming(kind, ""), borrowed=borrowed, **settings)
    call.state.owners.setdefault(call.key, node)
    return list(node.outputs)


def _transposed_conv_with(call: LayerCall) -> Value:
    """A transposed convolution whose weights are its other inputs, in convplan's order of axes."""
    x, *arrays = call.inputs
    weights = {}
    for array in arrays:
        name = "bias" if rank_of(array) == 1 else "kernel"
        weights[name] = array
    *kernel, _, filters = shape_of(weights["kernel"]).dims
    config, rank = call.entry["config"], len(kernel)
    strides = spread(config.get("strides", 1), rank)
    dilations = spread(config.get("dilation_rate", 1), rank)
    extra = config.get("output_padding")
    return call.add(
        "conv_transpose",
        call.as_map(x, channels_first=False),
        filters=filters,
        kernel=kernel,
        stride=strides,
        dilation=dilations,
        bias="bias" in weights,
        weights={name: Weight(array) for name, array in weights.items()},
        **transposed_padding(kernel, strides, dilations, "valid", extra, rank),
    )
