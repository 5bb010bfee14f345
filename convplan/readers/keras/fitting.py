"""Holding a Keras model to the data and the loss that a script gives to `fit` or `predict`."""

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from convplan.geometry import Dims
from convplan.graph.code import CallStack, LossCall, Raised
from convplan.graph.steps import ScriptStep, StepFault
from convplan.graph.tape import Training
from convplan.readers.keras.live import is_wired_in_code
from convplan.readers.targets import (
    LOSS_MISMATCH,
    Words,
    classes_out_of_range,
    ids_out_of_range,
    no_probabilities,
)
from convplan.readers.uses import Followed, ModelUse, ScriptUse, counted_as
from convplan.spec.arguments import Sized
from convplan.text import dims

_DEFAULT_BATCH = 32
_TRIAL_BATCH = 7
"""Samples that the loss is tried on. Few other axes have this size."""


class _Mismatch(Exception):
    def __init__(self, rule: str, message: str, help: str | None, raised: Raised | None = None):
        self.fault = StepFault(rule, message, help, CallStack([]), raised)


class _Data(NamedTuple):
    """All of it where it is in memory, and else the first batch."""

    x: Any
    y: Any
    batch: int
    is_whole: bool


def followed_call(model: Any, method: str, arguments: dict[str, Any]) -> Followed | None:
    """`arguments` are those of `fit` or `predict`, by name. None where the data can't be had."""
    data, stack = _data(arguments), CallStack.of(sys._getframe())
    if data is None:
        return None
    step, trains = ScriptStep(), method != "predict"
    try:
        outputs = _outputs(model, data.x)
        _check_ids(model, data.x)
        if trains:
            _check_training(model, data, outputs, step, stack)
            _check_last_batch(model, data)
            _check_validation(model, arguments.get("validation_data"), stack)
    except _Mismatch as mismatch:
        step.fault = mismatch.fault._replace(stack=stack)
    if not model.built and not is_wired_in_code(model) and step.fault is None:
        return None
    if trains and (optimizer := getattr(model, "optimizer", None)):
        optimizer = getattr(optimizer, "inner_optimizer", optimizer)
        kind = counted_as([type(optimizer).__name__], bool(getattr(optimizer, "momentum", 0)))
        step.training = Training(kind, model.dtype_policy.name.startswith("mixed"))
    use = ModelUse(model, type(model).__name__)
    sizes = _open_sizes(model, data)
    batch = data.batch if trains and not sizes else None
    return Followed([ScriptUse(use, sizes, batch, trains, 0)], step, has_trained=trains)


def _data(arguments: dict[str, Any]) -> _Data | None:
    import keras  # type: ignore[import-untyped]

    x, y = arguments["x"], arguments.get("y")
    if all(hasattr(one, "__array__") for one in keras.tree.flatten(x)):
        x, y = (keras.tree.map_structure(_as_array, one) for one in (x, y))
        samples = len(keras.tree.flatten(x)[0])
        return _Data(x, y, min(arguments.get("batch_size") or _DEFAULT_BATCH, samples), True)
    if isinstance(x, keras.utils.PyDataset):
        batch = x[0]
    elif isinstance(x, list):
        return _data({**arguments, "x": np.asarray(x), "y": None if y is None else np.asarray(y)})
    else:
        batch = next(iter(x), None) if hasattr(x, "__iter__") else None
    if batch is None:
        return None
    x, y, _ = keras.utils.unpack_x_y_sample_weight(keras.tree.map_structure(_as_array, batch))
    return _Data(x, y, len(keras.tree.flatten(x)[0]), False)


def _as_array(values: Any) -> Any:
    return None if values is None else np.asarray(values)


def _open_sizes(model: Any, data: _Data) -> dict[str | None, Sized]:
    """Those of the inputs, where the model does not declare them all."""
    import keras

    arrays = keras.tree.flatten(data.x)
    declared = _declared(model)
    if declared and all(None not in x.shape[1:] for x in declared):
        return {}
    names: Sequence[str | None] = [x.name for x in declared]
    if len(arrays) == 1:
        names = [None]
    elif len(names) != len(arrays):
        names = [f"input_{number}" for number in range(len(arrays))]
    return {n: Sized((data.batch, *x.shape[1:])) for n, x in zip(names, arrays, strict=True)}


# The inputs


def _declared(model: Any) -> list[Any]:
    if is_wired_in_code(model) or not model.built:
        return []
    return list(getattr(model, "inputs", None) or [])


def _outputs(model: Any, x: Any) -> Any:
    """Symbolic ones. None where the model's own code does not run on such."""
    import keras

    declared = _declared(model)
    ranks = {len(tensor.shape) for tensor in declared if tensor.shape[-1] == 1}

    def symbolic(array: Any) -> Any:
        """Keras adds a last axis of size 1 where the Input has one."""
        sample = array.shape[1:]
        if len(declared) == 1 and array.ndim + 1 in ranks:
            sample += (1,)
        dtype = {"f": "float32", "O": "string", "U": "string", "S": "string"}.get(array.dtype.kind)
        batch = declared[0].shape[0] if declared else None
        return keras.KerasTensor((batch, *sample), dtype or array.dtype.name)

    try:
        return model(keras.tree.map_structure(symbolic, x))
    except Exception as error:
        if is_wired_in_code(model):
            return None  # reading it tells a fault from code that needs values
        words = _other_input(declared, keras.tree.flatten(x))
        if words:
            raise _Mismatch("model-error", *words) from None
        raise _Mismatch("model-error", "the model", None, Raised.of(error)) from None


def _other_input(declared: Sequence[Any], arrays: Sequence[Any]) -> Words | None:
    if declared and len(declared) != len(arrays):
        message = f"the model has {len(declared)} inputs, but gets {len(arrays)}"
        return message, "pass an array for each Input, in a list"
    for tensor, array in zip(declared, arrays, strict=False):
        wanted, given = tuple(tensor.shape[1:]), array.shape[1:]
        fits = len(wanted) == len(given) and all(map(lambda a, b: a in (None, b), wanted, given))
        if not fits:
            message = (
                f"the model's Input is for samples of {dims(n or '?' for n in wanted)}, "
                f"but those of the data are {dims(given) or 'single numbers'}"
            )
            return message, _reshaping(wanted, array.shape)
    return None


def _reshaping(wanted: Dims, whole: Dims) -> str:
    given, declare = whole[1:], f"declare Input({whole[1:] or (1,)})"
    if whole == wanted:
        return "it lacks the batch axis: pass x[None]"
    if wanted[1:] == given:
        return f"Input leaves out the batch axis: {declare}"
    if None not in wanted and math.prod(wanted) == math.prod(given):
        if len(wanted) == len(given) > 1:
            return f"transpose the data, or {declare}"
        return f"pass x.reshape({(-1, *wanted)}), or {declare}"
    return f"{declare}, or bring the data to the model's size"


def _check_ids(model: Any, x: Any) -> None:
    import keras

    inputs = _declared(model)
    arrays = keras.tree.flatten(x)
    if isinstance(x, dict):
        arrays = [x.get(tensor.name) for tensor in inputs]
    for layer in model.layers:
        for tensor, ids in zip(inputs, arrays, strict=False):
            with suppress(AttributeError):  # a layer that was never called has no input
                is_table = isinstance(layer, keras.layers.Embedding) and layer.input is tensor
                words = is_table and ids_out_of_range(
                    int(ids.min()), int(ids.max()), layer.input_dim
                )
                if words:
                    raise _Mismatch("index-out-of-range", f"{layer.name} {words[0]}", words[1])


# The loss


def _check_training(
    model: Any, data: _Data, outputs: Any, step: ScriptStep, stack: CallStack
) -> None:
    import keras

    has_own_step = any(
        getattr(type(model), name).__module__.partition(".")[0] != "keras"
        for name in ("train_step", "compute_loss")
    )
    if not model.compiled:
        raise _Mismatch("model-error", "fit needs a compiled model", "call compile first")
    if outputs is None or has_own_step or data.y is None:
        step.left_out.append("the loss, which is in the model's own code")
        return
    arrays = keras.tree.flatten([data.x, data.y])
    counts = dict.fromkeys(len(array) for array in arrays if array is not None)
    if len(counts) > 1:
        message = f"fit gets arrays with {' and '.join(map(str, counts))} samples"
        raise _Mismatch(LOSS_MISMATCH, message, "give each sample one target")
    if not model.trainable_weights:
        help = "set trainable = True on the layers that are to learn, before compile"
        raise _Mismatch("backward-fails", "fit has nothing to train: all weights are frozen", help)
    pairs = list(_pairs(model, data.y, outputs))
    for name, loss, target, output in pairs:
        if words := _other_target(name, target, tuple(output.shape[1:]), loss):
            raise _Mismatch(LOSS_MISMATCH, f"{name} {words[0]}", words[1])
        if _setting(loss, "from_logits") and _is_squashed(output):
            step.losses = [*step.losses, LossCall(f"{name} with from_logits", stack, None, (), ())]
    _try_loss(model, data.y, outputs)
    step.checked.append("the loss, on " + ("all the data" if data.is_whole else "the first batch"))


def _check_last_batch(model: Any, data: _Data) -> None:
    import keras

    rest = len(keras.tree.flatten(data.x)[0]) % data.batch
    for layer in model.layers:
        if rest and getattr(layer, "stateful", False):
            message = f"{layer.name} has a state for {data.batch}, but the last batch has {rest}"
            raise _Mismatch("model-error", message, f"cut the data to a multiple of {data.batch}")


def _check_validation(model: Any, given: Any, stack: CallStack) -> None:
    if not isinstance(given, tuple | list) or len(given) < 2:
        return
    try:
        if data := _data({"x": given[0], "y": given[1]}):
            _check_ids(model, data.x)
            _check_training(model, data, _outputs(model, data.x), ScriptStep(), stack)
    except _Mismatch as mismatch:
        message = f"on validation_data, {mismatch.fault.message}"
        mismatch.fault = mismatch.fault._replace(message=message)
        raise


def _pairs(model: Any, y: Any, outputs: Any) -> Iterator[tuple[str, Any, Any, Any]]:
    """Each loss with its name, its target and its output, where it is plain which go together."""
    import keras

    tensors, names = keras.tree.flatten(outputs), getattr(model, "output_names", None) or []
    if isinstance(outputs, dict):
        names = sorted(outputs)

    def in_order(things: Any) -> list[Any]:
        if isinstance(things, dict):
            return [things.get(name) for name in names]
        return list(things) if isinstance(things, list | tuple) else [things] * len(tensors)

    for loss, target, output in zip(in_order(model.loss), in_order(y), tensors, strict=False):
        if loss is not None and target is not None:
            loss = keras.losses.get(loss)
            function = getattr(loss, "fn", loss)
            yield getattr(function, "__name__", "the loss"), loss, target, output


def _setting(loss: Any, name: str) -> Any:
    """None for a loss that is a plain function."""
    with suppress(AttributeError, NotImplementedError):
        return loss.get_config().get(name)
    return None


def _is_squashed(output: Any) -> bool:
    layer = output._keras_history.operation
    while getattr(layer, "layers", None):
        layer = layer.layers[-1]
    activation = getattr(getattr(layer, "activation", None), "__name__", type(layer).__name__)
    return activation.lower() in ("softmax", "sigmoid")


def _other_target(name: str, target: Any, output: Dims, loss: Any) -> Words | None:
    sample = target.shape[1:]
    if target.dtype.kind in "OUS":
        return "gets text for its targets", "turn the labels into numbers from 0"
    if None in output or not output:
        return None
    are_labels = sample in (output[:-1], (*output[:-1], 1))
    shapes = f"the output is {dims(output)} for each sample, and the target {dims(sample) or 1}"
    if name == "sparse_categorical_crossentropy" and sample == output != (1,):
        return f"needs labels, but {shapes}", 'use loss="categorical_crossentropy" for one-hot rows'
    if name == "sparse_categorical_crossentropy" and are_labels:
        labels = target[target != _setting(loss, "ignore_class")]
        return classes_out_of_range(int(labels.min()), int(labels.max()), output[-1])
    if name.endswith("crossentropy") and are_labels and output[-1] > 1:
        help = 'use loss="sparse_categorical_crossentropy", which takes labels as whole numbers'
        if name.startswith("binary"):
            help = f"give the last layer one unit with a sigmoid, or {help}"
        return f"needs a value for each unit, but {shapes}", help
    if name == "binary_crossentropy" and (are_labels or sample == output):
        return no_probabilities(float(target.min()), float(target.max()))
    if name.endswith("crossentropy") and sample != output and not are_labels:
        return f"can't compare them: {shapes}", _other_output(output, sample)
    return None


def _other_output(output: Dims, sample: Dims) -> str:
    if len(output) > max(len(sample), 1):
        return "flatten or pool before the last layer, or leave out return_sequences=True"
    if output[:-1] == sample[:-1] and sample:
        return f"give the last layer {sample[-1]} units"
    return "make the model's output as large as the target"


def _try_loss(model: Any, y: Any, outputs: Any) -> None:
    """Keras itself is the judge of all else, on a few samples."""
    import keras

    targets, tensors = keras.tree.flatten(y), keras.tree.flatten(outputs)
    if any(None in tensor.shape[1:] for tensor in tensors):
        return

    def few(target: Any) -> Any:
        rows = np.resize(target[:_TRIAL_BATCH], (_TRIAL_BATCH, *target.shape[1:]))
        return keras.ops.convert_to_tensor(rows.astype("float32") if rows.dtype == float else rows)

    def made_up(output: Any) -> Any:
        return keras.ops.full((_TRIAL_BATCH, *output.shape[1:]), 0.5, output.dtype)

    try:
        given = keras.tree.map_structure(few, y), keras.tree.map_structure(made_up, outputs)
        model._compile_loss(*given)
    except Exception as error:
        output, sample = tuple(tensors[0].shape[1:]), targets[0].shape[1:]
        if len(targets) == len(tensors) == 1 and output != sample:
            message = (
                f"the loss can't compare an output of {dims(output)} for each sample "
                f"with a target of {dims(sample) or 1}"
            )
            raise _Mismatch(LOSS_MISMATCH, message, _other_output(output, sample)) from None
        raise _Mismatch(LOSS_MISMATCH, "the loss", None, Raised.of(error)) from None
    try:
        if model._compile_metrics is not None:
            model._compile_metrics.update_state(*given)
    except Exception as error:
        help = "choose metrics that take the same targets as the loss does"
        raise _Mismatch(LOSS_MISMATCH, "a metric", help, Raised.of(error)) from None
