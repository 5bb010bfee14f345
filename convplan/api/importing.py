"""Turning a framework's model into a spec, as a dictionary that `plan` takes."""

import os
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from typing import Any

from convplan.api.loading import ShapeLike, input_sizes, open_keras_model, open_network
from convplan.api.models import ReadModel
from convplan.diagnostics import CallError
from convplan.folding.fold import fold
from convplan.interop.extras import require
from convplan.interop.files import is_model_file
from convplan.spec.source import Document

Inputs = ShapeLike | Mapping[str, ShapeLike]


def import_model(
    source: str | os.PathLike[str],
    input: Inputs | None = None,
    arguments: Mapping[str, Any] | None = None,
    batch: int | None = None,
) -> Document:
    """The spec of an `.onnx`, `.keras`, `.h5` or `.json` file, or of `package.module:callable`.

    The last runs that code, with `arguments`, and needs `input` with a layout: "3x224x224:CHW".
    """
    source, sizes = os.fspath(source), input_sizes({"input": input})
    if is_model_file(source):
        if arguments:
            raise CallError("only a PyTorch class or function takes arguments")
        model = open_network(source, {"input": input, "batch": batch})
        return fold(model.graph) if isinstance(model, ReadModel) else model.data
    place, _, attribute = source.rpartition(":")
    if not (place and attribute.replace(".", "").isidentifier()):
        raise CallError(
            f"can't import {source}: give an .onnx, .keras or .h5 file, a Keras config's .json, "
            "or a PyTorch class or function as package.module:name"
        )
    _need_torch(sizes)
    from convplan.interop.torch.load import build, importable
    from convplan.interop.torch.read import read_torch

    # What the model prints is no part of the result.
    with importable(source) as module, redirect_stdout(sys.stderr):
        return read_torch(build(module, attribute, arguments or {}), sizes, attribute)


def from_torch(module: Any, input: Inputs, name: str | None = None) -> Document:
    """The spec of a `torch.nn.Module`, which is left as it was.

    `input` has a layout: "3x224x224:CHW", or a dictionary of such for several inputs.
    """
    _need_torch(sizes := input_sizes({"input": input}))
    from convplan.interop.torch.read import read_torch

    return read_torch(module, sizes, name)


def from_keras(model: Any, input: Inputs | None = None) -> Document:
    """The spec of a Keras model. `input` is needed where the model's sizes are dynamic."""
    return fold(open_keras_model(model, {"input": input}).graph)


def _need_torch(sizes: Mapping[str | None, object]) -> None:
    require("torch")
    if not sizes:
        raise CallError("a PyTorch model needs its input, as in --input 3x224x224:CHW")
