"""The config of a Keras model in memory, with what only the model itself can tell."""

import inspect
import math
import sys
from collections.abc import Iterator
from typing import Any

from convplan.diagnostics import CallError
from convplan.interop.inputs import GivenInputs
from convplan.interop.keras.config import Config, Malformed, is_built_in, parse


def is_subclassed(model: Any) -> bool:
    """True where the model's own `call` does the wiring."""
    return type(model).call.__module__.partition(".")[0] not in ("keras", "tf_keras")


def config_of(model: Any) -> Config:
    try:
        config: Config = parse(model.to_json())
    except (NotImplementedError, TypeError) as error:
        raise Malformed(f"Keras can't write its config: {str(error).strip()[:200]}") from None
    layers = list(_with_layers(config, model))
    counted: set[int] = set()
    # A weight that a custom layer shares with one of Keras's own counts for the latter.
    for entry, layer in sorted(layers, key=lambda pair: not is_built_in(pair[0])):
        # Only an archive says which layers its nested models have in common; say it here too.
        entry["shared_object_id"] = id(layer)
        if "layers" in entry["config"]:
            outputs = getattr(layer, "outputs", None) or ()
            entry["output_shapes"] = [(list(y.shape), str(y.dtype)) for y in outputs]
        elif layer.built and (layer.trainable or not layer.weights):
            own = [weight for weight in layer.trainable_weights if id(weight) not in counted]
            entry["params"] = sum(math.prod(weight.shape) for weight in own)
            counted.update(map(id, own))
    if settings := getattr(sys.modules.get("keras"), "config", None):
        config["image_data_format"] = settings.image_data_format()
    return config


def _with_layers(entry: Config, layer: Any) -> Iterator[tuple[Config, Any]]:
    """Each entry of a config with the layer that it was written from."""
    yield entry, layer
    layers = {inner.name: inner for inner in getattr(layer, "layers", ())}
    for inner in entry["config"].get("layers", ()) if layers else ():
        if (name := inner.get("name") or inner["config"].get("name")) in layers:
            yield from _with_layers(inner, layers[name])


def as_functional(model: Any, given: GivenInputs) -> Any:
    """A subclassed model's layers as a functional model, from a call on symbolic tensors.

    As any first call does, this builds the layers that are not built yet.
    """
    import keras  # type: ignore[import-untyped]

    subject = f"the class {type(model).__name__} wires its layers in code"
    if not given.sizes:
        raise CallError(f"{subject}, so it needs its input, as in --input 1x28x28x1")
    inputs = [
        keras.Input(batch_shape=given.called_with(size).dims, name=name or "input")
        for name, size in given.sizes.items()
    ]
    parameters = inspect.signature(model.call).parameters
    named = {x.name: x for x in inputs}
    try:
        if not model.built and type(model).build is not keras.Model.build:
            shapes = [x.shape for x in inputs]
            model.build(shapes if shapes[1:] else shapes[0])
        if named.keys() <= parameters.keys():
            outputs = model.call(**named)
        else:
            outputs = model.call(inputs if inputs[1:] else inputs[0])
        functional = keras.Model(inputs, outputs, name=type(model).__name__)
    except Exception as error:  # it is the user's code, which may raise anything
        cause = " ".join(str(error).replace("\x1b[1m", "").replace("\x1b[0m", "").split())[:400]
        raise CallError(f"{subject}, which fails on symbolic tensors: {cause}") from None
    wired = {id(weight) for weight in functional.weights}
    if lost := [weight for weight in model.trainable_weights if id(weight) not in wired]:
        raise CallError(
            f"{subject}, and its weight {lost[0].path} belongs to no layer that it calls"
        )
    return functional
