"""The config of a Keras model in memory, with what only the model itself can tell."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from convplan.diagnostics import CallError
from convplan.patches import Patches
from convplan.readers.errors import Damaged
from convplan.readers.inputs import GivenInputs
from convplan.readers.keras.config import EXPORTED, Config, is_built_in, parse
from convplan.readers.keras.wiring import leaves, unwrapped
from convplan.signatures import signature


class FailedCall(CallError):
    """A model's own `call` has raised an error that it would raise on real tensors too."""

    def __init__(self, error: Exception) -> None:
        super().__init__(str(error))
        self.error = error


@dataclass(frozen=True)
class _Identity:
    """It is equal for all uses of one layer, and goes to another process without the weights."""

    layer: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (id(self.layer),)


def is_wired_in_code(model: Any) -> bool:
    """True for a subclassed model, and for a layer that is no model."""
    if not hasattr(model, "to_json"):
        return True
    return type(model).call.__module__.partition(".")[0] not in ("keras", "tf_keras")


def config_of(model: Any) -> Config:
    try:
        config: Config = parse(model.to_json())
    except (NotImplementedError, TypeError) as error:
        raise Damaged(f"Keras can't write its config: {str(error).strip()[:200]}") from None
    layers = list(_with_layers(config, model))
    counted: set[int] = set()
    # A weight that a custom layer shares with one of Keras's own counts for the latter.
    for entry, layer in sorted(layers, key=lambda pair: not is_built_in(pair[0])):
        # Only an archive says which layers its nested models have in common; say it here too.
        entry["shared_object_id"] = _Identity(layer)
        if "layers" in entry["config"]:
            outputs = getattr(layer, "outputs", None) or ()
            entry["output_shapes"] = [(list(y.shape), str(y.dtype)) for y in outputs]
        elif layer.built and (layer.trainable or not layer.weights):
            own = [weight for weight in layer.trainable_weights if id(weight) not in counted]
            entry["params"] = sum(math.prod(weight.shape) for weight in own)
            counted.update(map(id, own))
        if body := _body(entry, layer):
            entry["body"] = body | {"class_name": entry["class_name"]}
    if settings := getattr(sys.modules.get("keras"), "config", None):
        config["image_data_format"] = settings.image_data_format()
    return config


def _with_layers(entry: Config, layer: Any) -> Iterator[tuple[Config, Any]]:
    """Each entry of a config with the layer that it was written from."""
    yield entry, layer
    for key in ("layer", "cell"):  # what a wrapper holds may be shared too
        if is_built_in(entry) and key in entry["config"] and hasattr(layer, key):
            yield from _with_layers(entry["config"][key], getattr(layer, key))
    layers = {inner.name: inner for inner in getattr(layer, "layers", ())}
    if not layers:
        return
    for inner in entry["config"].get("layers", ()):
        if (name := inner.get("name") or inner["config"].get("name")) in layers:
            yield from _with_layers(inner, layers[name])


def _body(entry: Config, layer: Any) -> Config | None:
    """What a custom layer or a Lambda does, as a functional model's config.

    None unless it is called once, with tensors alone, and only calls layers and operations on them.
    """
    import keras  # type: ignore[import-untyped]

    is_lambda = isinstance(layer, keras.layers.Lambda)
    is_custom = not is_built_in(entry) and "layers" not in entry["config"]
    if not (is_lambda or is_custom) or (entry.get("registered_name") or "").startswith(EXPORTED):
        return None
    parameters = signature(layer.call).parameters
    makes_masks = type(layer).compute_mask is not keras.Layer.compute_mask
    if entry["config"].get("mask") or (is_custom and (makes_masks or "mask" in parameters)):
        return None
    try:
        arguments = _sole_call(entry)
        inputs = list(leaves(arguments, keras.KerasTensor))
        keywords = {"training": False} if "training" in parameters else {}
        functional = keras.Model(inputs, layer.call(*arguments, **keywords))
        if _weights_left_out(layer, functional):
            return None
        return config_of(functional)
    except Exception:  # it is the user's code, which may raise anything on symbolic tensors
        return None


def _sole_call(entry: Config) -> list[Any]:
    """New symbolic tensors for a layer's arguments. Raises ValueError where there is more to it."""
    import keras

    def symbolic(argument: Any) -> Any:
        match argument:
            case {"class_name": "__keras_tensor__", "config": {"shape": shape, "dtype": dtype}}:
                return keras.Input(batch_shape=shape, dtype=dtype)
            case list():
                return list(map(symbolic, argument))
        raise ValueError("an argument is not a tensor")

    match entry.get("inbound_nodes"):
        case None:  # in a Sequential model
            x = entry["shared_object_id"].layer.input
            return [keras.Input(batch_shape=x.shape, dtype=x.dtype)]
        case [{"args": arguments, "kwargs": keywords}] if not any(keywords.values()):
            return list(map(symbolic, arguments))
    raise ValueError("it is called several times, or with keywords")


def _weights_left_out(layer: Any, functional: Any) -> list[Any]:
    wired = {id(weight) for weight in functional.weights}
    own = layer.trainable_weights if layer.trainable else layer.weights
    return [weight for weight in own if id(weight) not in wired]


def as_functional(model: Any, given: GivenInputs, training: bool = False) -> Any:
    """A subclassed model's layers as a functional model, from a call on symbolic tensors.

    As any first call does, this builds the layers that are not built yet.
    """
    import keras

    subject = f"the class {type(model).__name__} wires its layers in code"
    if not given.sizes:
        raise CallError(f"{subject}, so it needs its input, as in --input 1x28x28x1")
    inputs = [
        keras.Input(
            batch_shape=given.called_with(size).dims, name=name or "input", dtype=size.dtype
        )
        for name, size in given.sizes.items()
    ]
    parameters = signature(model.call).parameters
    named = {x.name: x for x in inputs}
    is_model = isinstance(model, keras.Model)
    call = model.call if is_model else model
    if training and "training" in parameters:
        call = partial(call, training=True)
    try:
        if is_model and not model.built and type(model).build is not keras.Model.build:
            model.build(unwrapped([x.shape for x in inputs]))
        with Patches() as patches:
            patches.wrap(keras.Layer, "add_loss", lambda *arguments: None)  # it needs values
            if named.keys() <= parameters.keys():
                outputs = call(**named)
            else:
                outputs = call(unwrapped(inputs))
        functional = keras.Model(inputs, outputs, name=type(model).__name__)
    except Exception as error:  # it is the user's code, which may raise anything
        is_about_symbols = "KerasTensor" in str(error).partition("Arguments received")[0]
        if isinstance(error, ValueError | NameError | AttributeError) and not is_about_symbols:
            raise FailedCall(error) from None
        cause = " ".join(str(error).replace("\x1b[1m", "").replace("\x1b[0m", "").split())[:400]
        raise CallError(f"{subject}, which fails on symbolic tensors: {cause}") from None
    if lost := _weights_left_out(model, functional):
        raise CallError(
            f"{subject}, and its weight {lost[0].path} belongs to no layer that it calls"
        )
    return functional
