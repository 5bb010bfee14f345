"""Reading one call of a layer: finding its reader, its types, and its stand-in if it has none."""

import re
from dataclasses import replace

from convplan.dtypes import BYTES_PER_VALUE, FLOATS
from convplan.geometry import Dims
from convplan.graph.nodes import Value, rank_of, shape_of
from convplan.readers.errors import NoRule

# Importing a module of readers puts them in the table.
from convplan.readers.keras import read_attention, read_recurrent, read_spatial  # noqa: F401
from convplan.readers.keras.call import LayerCall, as_plain_text, listed, policy_of
from convplan.readers.keras.config import EXPORTED, Config, is_built_in
from convplan.readers.keras.masks import pass_on_mask
from convplan.readers.keras.read_exported import exported
from convplan.readers.keras.read_layers import TRAINING_ONLY, left_out
from convplan.readers.keras.table import LAYERS, OPERATIONS, apply
from convplan.readers.keras.tensorflow_names import TENSORFLOW, tensorflow_keys
from convplan.readers.keras.wiring import Declared, replaced

_TENSORFLOW_WRAPPERS = ("TFOpLambda", "SlicingOpLambda")
_KEEP_INPUT_TYPE = ("Embedding", "Identity", "Layer", "TimeDistributed")
_WITHOUT_WEIGHTS = re.compile(
    "Lambda|Activation|Multiply|Resizing|UpSampling.D|Random.*|CenterCrop|Normalization"
    "|.*Lookup|Hash.*|CategoryEncoding|Discretization|MelSpectrogram|STFTSpectrogram|AutoContrast"
    "|.*Equalization"
)
_CHANGE_BATCH = re.compile(
    "Nonzero|Where|GetItem|Slice|Reshape|Pad|Tile|Kron|Outer|Diag.*|Trace|V(stack|split)|Rot90|Cov"
    "|Bincount|Histogram|Segment.*|Meshgrid|Tensordot|Einsum|Take.*|.*(range|space)|Corr.*"
)


def is_operation(entry: Config) -> bool:
    is_of_keras_ops = (entry.get("module") or "").startswith(("keras.src.ops", "keras.src.activ"))
    return is_of_keras_ops or entry["class_name"] in _TENSORFLOW_WRAPPERS


def operator_name(entry: Config) -> str:
    if entry["class_name"] in _TENSORFLOW_WRAPPERS:
        return as_plain_text(f"tf.{entry['config']['function']}")
    return as_plain_text(entry["class_name"])


def read_call(call: LayerCall) -> list[Value]:
    """The results of a layer or an operation. Raises NoRule where no kind expresses it."""
    if not call.inputs:
        raise NoRule("it reads no tensor")
    if is_operation(call.entry):
        return _read_operation(call)
    config = call.entry["config"]
    if isinstance(config.get("dtype"), dict) and "mode" in config["dtype"]["config"]:
        raise NoRule("it is quantised")
    call = replace(call, policy=policy_of(config) or call.policy)
    results = _read_layer(_autocast(call))
    if call.policy.weights != call.policy.compute:
        results = [_in_compute_type(call, y) for y in results]
    pass_on_mask(call, results[0])
    return results


def _read_layer(call: LayerCall) -> list[Value]:
    if (registered := call.entry.get("registered_name") or "").startswith(EXPORTED):
        return exported(call, registered.removeprefix(EXPORTED))
    if not is_built_in(call.entry):
        raise NoRule("it is a custom layer, whose code is not read")
    if TRAINING_ONLY.fullmatch(call.class_name):
        return [left_out(call)]
    if call.class_name not in LAYERS:
        raise NoRule
    return apply(LAYERS[call.class_name], call, call.entry["config"] | call.kwargs)


def _read_operation(call: LayerCall) -> list[Value]:
    name, keys = call.class_name, call.entry["config"] | call.kwargs
    if name in _TENSORFLOW_WRAPPERS:
        name = TENSORFLOW.get(keys["function"].rpartition(".")[2], "")
        keys = tensorflow_keys(name, call.kwargs)
    if name not in OPERATIONS:
        raise NoRule
    return apply(OPERATIONS[name], call, keys)


def _autocast(call: LayerCall) -> LayerCall:
    """A layer converts the floating-point tensors that it gets to the type that it computes in."""
    if call.class_name in _KEEP_INPUT_TYPE:
        return call
    casts = {x: _in_compute_type(call, x) for x in dict.fromkeys(call.inputs)}
    if all(x is cast for x, cast in casts.items()):
        return call
    args, kwargs = replaced([call.args, call.kwargs], Value, casts.__getitem__)
    return replace(call, args=args, kwargs=kwargs, inputs=[casts[x] for x in call.inputs])


def _in_compute_type(call: LayerCall, x: Value) -> Value:
    wanted = call.policy.compute
    if x.dtype not in FLOATS or x.dtype == wanted:
        return x
    y = call.step("cast", x, to=call.builder.own_dtype(wanted))
    if x in call.state.masks:
        call.state.masks[y] = call.state.masks[x]
    return y


def as_opaque(call: LayerCall, recorded: dict[int, Declared]) -> dict[int, Value] | None:
    """An unsupported layer's results by their numbers; None if their shapes are not known."""
    config = call.entry["config"]
    if not recorded and call.class_name == "Lambda":
        match config.get("output_shape"):
            case [*sizes] if all(isinstance(size, int) for size in sizes):
                recorded = {0: Declared([None, *sizes], None)}
    found = [_at_this_batch(call, declared.shape) for declared in recorded.values()]
    shapes = [shape for shape in found if shape is not None]
    if not shapes or len(shapes) < len(found):
        return None
    dtypes = [dtype or call.policy.compute for _, dtype in recorded.values()]
    if not set(dtypes) <= BYTES_PER_VALUE.keys():
        return None
    params = call.entry.get("params")
    has_no_weights = is_operation(call.entry) or (
        is_built_in(call.entry) and _WITHOUT_WEIGHTS.fullmatch(call.class_name)
    )
    are_usual = set(dtypes) == {call.builder.graph.dtype}
    results = call.opaque(
        call.inputs,
        shapes,
        operator=operator_name(call.entry),
        dtypes=None if are_usual else dtypes,
        params=params,
        more_params=params is None and not has_no_weights,
    )
    pass_on_mask(call, results[0])
    return dict(zip(recorded, results, strict=True))


def _at_this_batch(call: LayerCall, recorded: list[int | None] | None) -> Dims | None:
    """A recorded shape, if no size but the batch's is open."""
    if recorded is None or not call.inputs:
        return None
    sizes = list(recorded)
    x = call.inputs[0]
    if sizes and shape_of(x).dims and sizes[0] in (None, call.built_size(x, 0)):
        if is_operation(call.entry) and not _keeps_batch(call):
            return None
        sizes[0] = shape_of(x).dims[0]
    known = tuple(size for size in sizes if isinstance(size, int))
    if len(known) < len(sizes):
        return None
    return known


def _keeps_batch(call: LayerCall) -> bool:
    """False for an operation whose first axis may be open for another reason than the batch."""
    axis = call.entry["config"].get("axis", -1)
    is_along_batch = axis is None or 0 in listed(axis) or -rank_of(call.inputs[0]) in listed(axis)
    return not is_along_batch and not _CHANGE_BATCH.fullmatch(call.class_name)
