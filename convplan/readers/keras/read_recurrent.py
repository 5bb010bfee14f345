"""Keras's recurrent layers, and the wrappers that run a layer along a sequence."""

import math
import re
from dataclasses import replace
from typing import NamedTuple

from convplan.geometry import Dims, Window
from convplan.graph.builder import Weight
from convplan.graph.nodes import Value, rank_of, shape_of
from convplan.readers.errors import NoRule
from convplan.readers.keras.call import LayerCall, need_rank, policy_of, rejected
from convplan.readers.keras.config import Config, is_built_in
from convplan.readers.keras.read_activations import Activation
from convplan.readers.keras.read_spatial import PerAxis, per_axis, spatial_rank
from convplan.readers.keras.table import LAYERS, apply, layer
from convplan.readers.keras.wiring import leaves

States = Value | list[Value] | None


class Cell(NamedTuple):
    kind: str
    gates: int
    states: int


_CELLS = {
    "LSTM": Cell("lstm", gates=4, states=2),
    "GRU": Cell("gru", gates=3, states=1),
    "SimpleRNN": Cell("rnn", gates=1, states=1),
}
_IGNORE_MASK_AND_BATCH = re.compile(
    "Flatten|Reshape|Dropout|Activation|.*Conv.D.*|(Max|Average)Pooling.D|Global.*Pooling[23]D"
)
_MERGE_MODES = {"sum": "add", "mul": "multiply", "ave": "average"}


def _sequence_and_states(inputs: Value | list[Value], initial_state: States) -> list[Value]:
    """Keras 2 lists the states to start from behind the sequence."""
    return list(leaves([inputs, initial_state], Value))


def _result_shapes(
    x: Value, state: Dims, states: int, return_sequences: bool, return_state: bool
) -> list[Dims]:
    """For a layer that keeps so many states, each of the shape `state` for one sample."""
    batch, steps, *_ = shape_of(x).dims
    last = (batch, *state)
    result = (batch, steps, *state) if return_sequences else last
    if return_state:
        return [result] + [last] * states
    return [result]


@layer(*_CELLS)
def _recurrent(
    call: LayerCall,
    inputs: Value | list[Value],
    initial_state: States = None,
    mask: Value | None = None,
    *,
    units: int,
    activation: Activation = "tanh",
    recurrent_activation: Activation = "sigmoid",
    use_bias: bool = True,
    reset_after: bool = False,
    return_sequences: bool = False,
    return_state: bool = False,
    go_backwards: bool = False,
    stateful: bool = False,
    dropout: float = 0.0,
    recurrent_dropout: float = 0.0,
    backward: LayerCall | None = None,
) -> list[Value]:
    """`backward` is the other direction, where one of our layers is to hold both."""
    x, *states = _sequence_and_states(inputs, initial_state)
    need_rank(x, 3)
    if stateful and call.built_size(x, 0) != int(call.sizes(x)[0]):
        raise rejected("join-mismatch", "is stateful, and keeps states for another batch size")
    cell = _CELLS[call.class_name]
    two_biases = cell.kind == "gru" and bool(reset_after)
    features = call.built_size(x, -1)
    weights = _weights(call, "", features, units, use_bias, two_biases)
    if backward:
        weights |= _weights(backward, "backward_", features, units, use_bias, two_biases)

    is_masked = call.has_mask(x, mask)
    is_random = call.training and bool(dropout or recurrent_dropout)
    if is_masked or is_random or not _has_kind(cell, activation, recurrent_activation):
        batch, steps, _ = shape_of(x).dims
        width = call.needed_size(x, -1) + units
        _need_built_for(call, x, -1)
        biases = 0
        if use_bias:
            biases = 2 if two_biases else 1
        operator = call.class_name
        if is_masked:
            operator += " with a mask"
        return call.opaque(
            [x, *states, *leaves(mask, Value)],
            _result_shapes(x, (units,), cell.states, return_sequences, return_state),
            operator=operator,
            params=cell.gates * units * (width + biases),
            known_macs=batch * steps * cell.gates * units * width,
        )

    sequence = call.as_map(x, channels_first=False)
    if go_backwards:
        axis = sequence.shape.axes if sequence.shape else "L"
        sequence = call.step("flip", sequence, axis=axis)
    keys: Config = {}
    if cell.kind == "gru":
        keys["reset_after"] = bool(reset_after)
    elif cell.kind == "rnn":
        keys["nonlinearity"] = activation
    node = call.builder.add(
        cell.kind, [sequence, *states], **call.naming("", ""), units=units, weights=weights,
        sequences=bool(return_sequences), bias=bool(use_bias), in_channels=features,
        single_bias=bool(use_bias) and not two_biases, bidirectional=backward is not None, **keys,
    )  # fmt: skip
    if return_state:
        return list(node.outputs)
    return [node.output]


def _has_kind(cell: Cell, activation: Activation, recurrent_activation: Activation) -> bool:
    if cell.kind == "rnn":
        return activation in ("tanh", "relu")
    return activation == "tanh" and recurrent_activation == "sigmoid"


def _need_built_for(call: LayerCall, x: Value, axis: int) -> None:
    built, given = call.needed_size(x, axis), shape_of(x).dims[axis]
    if built != given:
        raise rejected("channels-mismatch", f"expects {built} channels, but gets {given}")


def _weights(
    call: LayerCall,
    direction: str,
    features: int | None,
    units: int,
    use_bias: bool,
    two_biases: bool,
) -> dict[str, Weight]:
    """Keras keeps a GRU's two biases in one array, and its update gate before its reset gate."""
    if features is None:
        return {}
    width = _CELLS[call.class_name].gates * units
    shapes = {"kernel": (features, width), "recurrent_kernel": (units, width), "bias": (width,)}
    if not use_bias:
        del shapes["bias"]
    elif two_biases:
        shapes["recurrent_bias"] = (width,)
    return {direction + name: call.weight(name, *sizes) for name, sizes in shapes.items()}


@layer("RNN")
def _cells(
    call: LayerCall,
    inputs: Value | list[Value],
    initial_state: States = None,
    mask: Value | None = None,
    *,
    cell: Config,
    return_sequences: bool = False,
    return_state: bool = False,
    go_backwards: bool = False,
    stateful: bool = False,
) -> list[Value]:
    """One of Keras's own cells, or a stack of them, each of which reads the one before."""
    x, *states = _sequence_and_states(inputs, initial_state)
    stack = [cell]
    if cell["class_name"] == "StackedRNNCells":
        stack = cell["config"]["cells"]
    if len(stack) > 1 and call.has_mask(x, mask):
        raise NoRule("it runs a stack of cells under a mask")
    last_states = []
    for number, entry in enumerate(stack, 1):
        name = entry["class_name"].removesuffix("Cell")
        if name not in _CELLS or not is_built_in(entry):
            raise NoRule("its cell is a custom layer, whose code is not read")
        config = entry["config"] | {
            "return_sequences": return_sequences or number < len(stack),
            "return_state": return_state,
            "go_backwards": go_backwards and number == 1,
            "stateful": stateful,
        }
        key = entry.get("shared_object_id", (call.key, number))
        own = {"class_name": name, "config": config, "shared_object_id": key}
        starts, states = states[: _CELLS[name].states], states[_CELLS[name].states :]
        role = ""
        if len(stack) > 1:
            role = entry["config"].get("name", str(number))
        x, *ends = call.inner(own, role, x, initial_state=starts, mask=mask)
        last_states += ends
    return [x, *last_states]


@layer("Bidirectional")
def _bidirectional(
    call: LayerCall,
    inputs: Value | list[Value],
    initial_state: States = None,
    mask: Value | None = None,
    *,
    layer: Config,
    backward_layer: Config | None = None,
    merge_mode: str | None = "concat",
) -> list[Value]:
    x, *states = _sequence_and_states(inputs, initial_state)
    config = layer["config"]
    if backward_layer is None:
        turned = config | {"go_backwards": not config.get("go_backwards")}
        backward_layer = layer | {"config": turned, "shared_object_id": (call.key, "backward")}
    is_plain = not states and not call.has_mask(x, mask) and not call.training
    if is_plain and merge_mode == "concat" and _are_one_layer(layer, backward_layer):
        return _both_directions(call, x, layer, backward_layer)
    half = len(states) // 2
    forward, *forward_states = call.inner(
        layer, "forward", x, initial_state=states[:half], mask=mask
    )
    backward, *backward_states = call.inner(
        backward_layer, "backward", x, initial_state=states[half:], mask=mask
    )
    if config.get("return_sequences"):
        backward = call.step("flip", backward, axis=1)
    if merge_mode is None:
        merged = [forward, backward]
    elif merge_mode == "concat":
        merged = [call.add("concat", *call.builder.aligned([forward, backward]), axis=-1)]
    else:
        merged = [call.combine(_MERGE_MODES[merge_mode], forward, backward)]
    return [*merged, *forward_states, *backward_states]


def _are_one_layer(forward: Config, backward: Config) -> bool:
    """True if one of our layers can hold both: they differ only in their direction."""
    name, config = forward["class_name"], forward["config"]
    if name not in _CELLS or backward["class_name"] != name:
        return False
    if not (is_built_in(forward) and is_built_in(backward)):
        return False
    if config.get("go_backwards") or config.get("return_state"):
        return False
    differing = {
        key for key in config | backward["config"] if config.get(key) != backward["config"].get(key)
    }
    if differing - {"name", "go_backwards", "dtype", "seed"}:
        return False
    activations = config.get("activation", "tanh"), config.get("recurrent_activation", "sigmoid")
    return _has_kind(_CELLS[name], *activations)


def _both_directions(call: LayerCall, x: Value, forward: Config, backward: Config) -> list[Value]:
    policy = policy_of(forward["config"]) or call.policy
    ahead = replace(call, entry=forward, args=[x], inputs=[x], policy=policy)
    call.state.built_for.setdefault(ahead.key, call.state.built_for.get(call.key, []))
    behind = replace(ahead, entry=backward, name=call.name_of("backward"))
    outputs = apply(LAYERS[ahead.class_name], ahead, forward["config"] | {"backward": behind})
    outputs[0].producer.class_name = call.class_name
    return outputs


@layer("TimeDistributed")
def _time_distributed(
    call: LayerCall, x: Value, mask: Value | None = None, *, layer: Config
) -> Value:
    """The steps of all samples go through the layer as one batch."""
    if x.shape is not None and rank_of(x) < 3:
        need_rank(x, 3)
    if layer["class_name"] == "Dense" and is_built_in(layer):
        return call.inner(layer, "", x)[0]
    has_extras = call.training or call.has_mask(x, mask)
    if has_extras and not _IGNORE_MASK_AND_BATCH.fullmatch(layer["class_name"]):
        raise NoRule("it is called with a mask, or with training=True")
    batch, steps, *sample = call.sizes(x)
    frames = call.add(
        "view", x, role="frames", shape=[-1, *sample], layout=call.letters_for(len(sample) + 1)
    )
    y, *others = call.inner(layer, "", frames)
    if others:
        raise NoRule("its layer has several outputs")
    result = call.sizes_from(y, 1)
    layout = call.letters_for(len(result) + 2)
    return call.add("view", y, role="steps", shape=[batch, steps, *result], layout=layout)


@layer("ConvLSTM{}D")
def _conv_lstm(
    call: LayerCall,
    inputs: Value | list[Value],
    initial_state: States = None,
    mask: Value | None = None,
    *,
    filters: int,
    kernel_size: PerAxis,
    strides: PerAxis = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: PerAxis = 1,
    use_bias: bool = True,
    return_sequences: bool = False,
    return_state: bool = False,
    # These change only its values.
    activation: Activation = "tanh",
    recurrent_activation: Activation = "sigmoid",
    go_backwards: bool = False,
    stateful: bool = False,
    dropout: float = 0.0,
    recurrent_dropout: float = 0.0,
) -> list[Value]:
    """No kind computes it, but its shapes, parameters and MACs are known."""
    x, *states = _sequence_and_states(inputs, initial_state)
    need_rank(x, spatial_rank(call) + 3)
    is_first = data_format == "channels_first"
    channel_axis = 2 if is_first else -1
    _need_built_for(call, x, channel_axis)
    dims = list(shape_of(x).dims)
    channels = dims.pop(channel_axis)
    batch, steps, *frame = dims
    kernel = per_axis(call, kernel_size)
    settings = zip(
        frame, kernel, per_axis(call, strides), per_axis(call, dilation_rate), strict=True
    )
    sizes = [Window(k, stride, dilation, padding).output(n) for n, k, stride, dilation in settings]
    if min(sizes) < 1:
        raise rejected("empty-output", f"has a window that does not fit its input ({x.shape})")
    state = (filters, *sizes) if is_first else (*sizes, filters)
    params = kernels = math.prod(kernel) * (channels + filters) * 4 * filters
    if use_bias:
        params += 4 * filters
    return call.opaque(
        [x, *states, *leaves(mask, Value)],
        _result_shapes(x, state, _CELLS["LSTM"].states, return_sequences, return_state),
        params=params,
        known_macs=batch * steps * math.prod(sizes) * kernels,
    )
