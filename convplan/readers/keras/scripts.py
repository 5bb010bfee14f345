"""Watching a script that uses Keras: it builds its model, and is stopped before it trains."""

import math
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from convplan.dtypes import BYTES_PER_VALUE
from convplan.graph.code import MISFIT, CheckpointMisfit
from convplan.patches import Patches
from convplan.readers.uses import Followed
from convplan.readers.watcher import Watcher
from convplan.signatures import signature

_Function = Callable[..., Any]
_OTHER_SIZES = re.compile(
    r"variable.shape=(\(.*?\)).*?value.shape=.*?(\(.*?\)).*?path=([^,]+)", re.S
)


def watch_training(patches: Patches, watcher: Watcher, package: str) -> None:
    def stop_fitting(fit: _Function, model: Any, /, *args: Any, **kwargs: Any) -> None:
        if model.built:
            watcher.optimised.update(map(id, model.weights))
        watcher.stop_training()

    keras = sys.modules[package]
    patches.wrap(keras.Model, "fit", stop_fitting)
    patches.wrap(keras.Model, "train_on_batch", stop_fitting)
    patches.wrap(keras.Model, "load_weights", _load_weights)
    for name in ("apply", "apply_gradients", "stateless_apply"):
        if hasattr(keras.optimizers.Optimizer, name):
            patches.wrap(keras.optimizers.Optimizer, name, watcher.stop_training)


def _load_weights(load: _Function, model: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return load(model, *args, **kwargs)
    except ValueError as error:
        if sizes := _OTHER_SIZES.search(str(error)):
            own, saved = (tuple(map(int, re.findall(r"\d+", sizes[n]))) for n in (1, 2))
            setattr(error, MISFIT, CheckpointMisfit([(sizes[3], saved, own)], is_keras=True))
        raise


def follow_data(patches: Patches, watcher: Watcher, keep: Callable[[Followed], None]) -> None:
    """`keep` is given what each call shows. These wrappers lie over those of `watch_training`."""

    def follow(method: str, run: _Function, model: Any, /, *args: Any, **kwargs: Any) -> Any:
        from convplan.readers.keras.fitting import followed_call

        arguments = signature(run).bind(model, *args, **kwargs).arguments
        if method == "train_on_batch":
            arguments["batch_size"] = sys.maxsize
        # A generator would lose the batch that is looked at, and `predict` goes on.
        can_look = method != "predict" or not isinstance(arguments["x"], Iterator)
        if can_look and watcher.follows_this_thread():
            followed = followed_call(model, method, arguments)
            if followed:
                keep(followed)
            if followed and followed.step.fault:
                watcher.stop_training()
        return run(model, *args, **kwargs)

    for method in ("fit", "train_on_batch", "predict"):
        patches.wrap(sys.modules["keras"].Model, method, partial(follow, method))


def watch_gradients(patches: Patches, watcher: Watcher) -> None:
    """For a training loop that is written in TensorFlow."""
    patches.wrap(sys.modules["tensorflow"].GradientTape, "gradient", watcher.stop_training)


def put_off_weights(patches: Patches, watcher: Watcher) -> None:
    """A variable without a value is one that Keras knows: it draws a value wherever one is read."""
    keras = sys.modules["keras"]
    patches.wrap(keras.Variable, "_initialize_with_initializer", partial(_initialise, watcher))
    patches.wrap(keras.Variable, "_direct_assign", _assign)
    if keras.config.backend() == "torch":
        patches.wrap(keras.Layer, "_track_variables", _track_real_variables)
        patches.wrap(keras.Layer, "_post_track_variable", _track_if_real)


def _initialise(watcher: Watcher, initialise: _Function, variable: Any, initializer: Any) -> None:
    if watcher.gives_values(math.prod(variable.shape) * BYTES_PER_VALUE.get(variable.dtype, 4)):
        initialise(variable, initializer)
    else:
        vars(variable).update(_value=None, _initializer=initializer)
        variable._deferred_initialize = lambda: None


def _assign(assign: _Function, variable: Any, value: Any) -> None:
    if variable._value is None:
        variable._initialize(value)
    else:
        assign(variable, value)


def _track_real_variables(track: _Function, layer: Any) -> None:
    real = {one.path: one.value for one in layer.variables if one._value is not None}
    layer._torch_params = sys.modules["torch"].nn.ParameterDict(real)


def _track_if_real(track: _Function, layer: Any, variable: Any) -> None:
    if variable._value is not None:
        track(layer, variable)
