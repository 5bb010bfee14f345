"""The layers that `export` defines where Keras has none. Their configs hold their kinds' keys."""

from convplan.graph.nodes import Value
from convplan.interop.keras.call import Call, Unsupported, rank_of
from convplan.interop.keras.config import Config
from convplan.interop.keras.wiring import leaves
from convplan.layers import KINDS

_HOLD_A_TENSOR = ("parameter", "constant")
_NOT_SETTINGS = ("name", "trainable", "dtype", "start", "deviation")
"""The last two only say how a weight is first filled."""
_DEFAULTS: dict[str, Config] = {
    "avg_pool": {"count_include_pad": False},
    "gather": {"elementwise": True},
}


def exported(call: Call, kind: str) -> list[Value]:
    if kind == "for_each_sample":
        x, like = call.inputs
        return [call.add("expand", x, shape=[call.sizes(like)[0], *[-1] * (rank_of(x) - 1)])]
    if kind == "keep":
        return [call.inputs[0]]
    if kind not in KINDS:
        raise Unsupported
    config = call.entry["config"]
    settings = {key: value for key, value in config.items() if key not in _NOT_SETTINGS}
    if unknown := settings.keys() - (KINDS[kind].model_fields.keys() - {"type", "like"}):
        raise Unsupported(f"it sets {min(unknown)}")
    settings = _DEFAULTS.get(kind, {}) | settings
    owner = call.state.owners.get(call.key)
    if kind in _HOLD_A_TENSOR:
        if owner:
            return [owner.output]
        inputs = []  # its input only ties it into the model
        dtype = config.get("dtype")
        dtype = dtype["config"]["name"] if isinstance(dtype, dict) else dtype
        settings["dtype"] = None if dtype == call.builder.graph.dtype else dtype
    else:
        x, *others = leaves([call.args, call.kwargs.get("hidden"), call.kwargs.get("cell")], Value)
        inputs = [call.as_map(x, channels_first=False), *others]
    borrowed = {name: owner.weight(name) for name in owner.arrays()} if owner else {}
    node = call.builder.add(kind, inputs, **call.naming(kind, ""), borrowed=borrowed, **settings)
    call.state.owners.setdefault(call.key, node)
    return list(node.outputs)
