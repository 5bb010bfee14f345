"""Turning a framework's model into a spec, as a dictionary that `plan` takes."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from convplan.diagnostics import CallError
from convplan.folding.fold import fold
from convplan.network.models import ModelNetwork
from convplan.network.opening import (
    names_python,
    open_in_memory,
    open_network,
)
from convplan.network.options import (
    Choices,
    Options,
    ShapeLike,
)
from convplan.readers.files import is_model_file
from convplan.readers.python_source import framework_of
from convplan.spec.source import Document

Inputs = ShapeLike | Mapping[str, ShapeLike]


def import_model(
    source: str | os.PathLike[str],
    input: Inputs | None = None,
    arguments: Mapping[str, Any] | None = None,
    batch: int | None = None,
    *,
    unguarded: bool = False,
    argv: Sequence[str] = (),
) -> Document:
    """The spec of a model file, or of `file.py:NAME` or `package.module:NAME`.

    The last two run that code, and call NAME with `arguments`. A PyTorch model needs `input`.
    """
    source = os.fspath(source)
    if not (is_model_file(source) or names_python(source)):
        raise CallError(
            f"can't import {source}: give an .onnx, .keras, .h5 or .tflite file, "
            "a Keras config's .json, "
            "or a class or function as file.py:NAME or package.module:NAME"
        )
    options: Options = {"input": input, "batch": batch, "arguments": arguments}
    model = open_network(source, Choices.of(options | {"unguarded": unguarded, "argv": argv}))
    assert isinstance(model, ModelNetwork), "it is no spec"
    return fold(model.for_any_size())


def from_torch(
    module: Any, input: Inputs, name: str | None = None, *, unguarded: bool = False
) -> Document:
    """The spec of a `torch.nn.Module`, which is left as it was.

    `input` is as "1x3x224x224" or "3x224x224:CHW", or a dictionary of such for several inputs.
    """
    if framework_of(module) != "torch":
        advice = "; use from_keras" if framework_of(module) else ""
        raise CallError(f"expected a torch.nn.Module, but got {type(module).__name__}{advice}")
    choices = Choices.of({"input": input, "unguarded": unguarded})
    return fold(open_in_memory(module, choices, name).for_any_size())


def from_keras(model: Any, input: Inputs | None = None, *, unguarded: bool = False) -> Document:
    """The spec of a Keras model. `input` is needed where the model's sizes are dynamic."""
    if framework_of(model) != "keras":
        raise CallError(f"expected a Keras model, not a {type(model).__name__}")
    return fold(open_in_memory(model, Choices.of({"input": input, "unguarded": unguarded})).graph)
