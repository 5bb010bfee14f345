"""The table from Keras's layers and operations to the functions that read them.

A reader's parameters have the names and the defaults that Keras gives to the layer's settings and
arguments. So a key that no reader names is found here, and none can be ignored by oversight.
"""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import TypeVar

from convplan.graph.nodes import Value
from convplan.readers.errors import Damaged, NoRule
from convplan.readers.keras.call import LayerCall
from convplan.readers.keras.config import Config
from convplan.text import quoted

Reader = Callable[..., Value | list[Value]]
R = TypeVar("R", bound=Reader)

LAYERS: dict[str, Reader] = {}
OPERATIONS: dict[str, Reader] = {}
"""By the name of the class that stands for the operation in a config of Keras 3."""

_NO_EFFECT = {
    "name", "trainable", "dtype", "autocast", "training", "seed", "batch_input_shape",
    "input_length", "momentum", "renorm_momentum", "renorm_clipping", "synchronized", "fused",
    "noise_shape", "unit_forget_bias", "unroll", "implementation", "use_cudnn", "flash_attention",
    "zero_output_for_mask", "lora_alpha", "query_shape", "key_shape", "value_shape",
}  # fmt: skip
"""Keys that are read elsewhere, or that matter only to training or to the speed of a backend."""
_OF_TRAINING = ("_initializer", "_regularizer", "_constraint")
_SWITCHED_OFF = {"groups": 1, "renorm": False, "time_major": False, "sparse": False}
"""Keys that are understood only at these values."""


def layer(*names: str) -> Callable[[R], R]:
    """Register a layer's reader. `{}` in a name stands for 1, 2 and 3."""

    def register(reader: R) -> R:
        LAYERS.update({name.format(rank): reader for name in names for rank in (1, 2, 3)})
        return reader

    return register


def operation(*names: str) -> Callable[[R], R]:
    def register(reader: R) -> R:
        OPERATIONS.update(dict.fromkeys(names, reader))
        return reader

    return register


def apply(reader: Reader, call: LayerCall, keys: Config) -> list[Value]:
    """Give a reader the call's arguments and those of the keys that it names."""
    parameters = _parameters(reader)
    for key, value in keys.items():
        if key not in parameters and not _is_harmless(key, value):
            raise NoRule(f"it sets {key}")
    for number, (key, parameter) in enumerate(parameters.items()):
        is_needed = parameter.default is parameter.empty and parameter.kind is not _ALL_ARGUMENTS
        is_given = key in keys or (number <= len(call.args) and parameter.kind is not _KEYWORD)
        if is_needed and not is_given:
            raise Damaged(f"the layer {quoted(call.name)} lacks {quoted(key)}")
    result = reader(call, *call.args, **{key: keys[key] for key in keys if key in parameters})
    return [result] if isinstance(result, Value) else result


_ALL_ARGUMENTS = inspect.Parameter.VAR_POSITIONAL
_KEYWORD = inspect.Parameter.KEYWORD_ONLY


@cache
def _parameters(reader: Reader) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(reader).parameters


def _is_harmless(key: str, value: object) -> bool:
    if value is None or key in _NO_EFFECT or key.endswith(_OF_TRAINING):
        return True
    return key in _SWITCHED_OFF and value == _SWITCHED_OFF[key]
