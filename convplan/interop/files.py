"""Model files, read as data."""

from collections.abc import Mapping
from pathlib import Path

from convplan.diagnostics import SpecError
from convplan.interop.extras import require
from convplan.spec.arguments import Sized
from convplan.spec.source import Source

SUFFIXES = (".onnx", ".keras", ".json")


def read_model(path: str, sizes: Mapping[str | None, Sized]) -> Source:
    """The spec of an ONNX file, a `.keras` file or a Keras config."""
    try:
        if path.lower().endswith(".onnx"):
            require("onnx")
            from convplan.interop.onnx.read import read_onnx
            from convplan.interop.onnx.skim import skim

            return Source(path, read_onnx(skim(path), sizes, Path(path).stem))
        from convplan.interop.keras.read import read_keras_file

        return Source(path, read_keras_file(path, sizes))
    except SpecError as error:
        raise SpecError(found._replace(path=path) for found in error.diagnostics) from None
