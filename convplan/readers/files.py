"""The one table of model files: which reader takes which suffix. Every file is read as data."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from convplan.diagnostics import CallError, SpecError
from convplan.graph.graph import Graph
from convplan.readers.extras import require_and_import
from convplan.readers.inputs import GivenInputs

Reader = Callable[[str, GivenInputs], Graph]


def _read_onnx(path: str, given: GivenInputs) -> Graph:
    require_and_import("onnx")
    from convplan.readers.onnx.read import read_onnx
    from convplan.readers.onnx.skim import skim

    return read_onnx(skim(path), given, Path(path).stem)


def _read_keras(path: str, given: GivenInputs) -> Graph:
    from convplan.readers.keras.read import read_keras_file

    return read_keras_file(path, given)


def _read_tflite(path: str, given: GivenInputs) -> Graph:
    require_and_import("tflite")
    from convplan.readers.tflite.read import read_tflite

    return read_tflite(path, given)


READERS: dict[str, Reader] = {
    ".onnx": _read_onnx,
    ".keras": _read_keras,
    ".json": _read_keras,
    ".h5": _read_keras,
    ".hdf5": _read_keras,
    ".tflite": _read_tflite,
}

_NAME_THE_CLASS = "name the model's class instead, as in model.py:Net --input 1x3x224x224"
_CONVERT = "convert it to ONNX, or use the model that it was made from"
_UNREAD_FORMATS = {
    (".pt", ".pth", ".pt2", ".ptl"): ("a PyTorch checkpoint or archive", _NAME_THE_CLASS),
    (".ckpt",): ("a training checkpoint", _NAME_THE_CLASS),
    (".pkl", ".pickle", ".joblib"): ("a Python pickle", _NAME_THE_CLASS),
    (".safetensors",): ("a safetensors file of weights", _NAME_THE_CLASS),
    (".npz", ".npy"): ("a NumPy file of arrays", "it holds no layers, so give the model itself"),
    (".bin", ".weights"): ("a file of weights", "it holds no layers, so give the model itself"),
    (".pb", ".pbtxt"): ("a TensorFlow graph or SavedModel", _CONVERT),
    (".mlmodel", ".mlpackage"): ("a Core ML model", _CONVERT),
    (".gguf", ".ggml"): ("a GGUF or GGML model", _CONVERT),
    (".caffemodel", ".prototxt"): ("a Caffe model", _CONVERT),
    (".pdmodel", ".pdparams", ".pdiparams"): ("a PaddlePaddle model", _CONVERT),
    (".pte",): ("an ExecuTorch program", _NAME_THE_CLASS),
    (".engine", ".trt"): ("a TensorRT engine", "give the .onnx file that it was built from"),
    (".ipynb",): ("a notebook", "call convplan.check(model, input=…) in one of its cells"),
    (".ort",): ("an ONNX Runtime model", "give the .onnx file that it was made from"),
}
_UNREAD = {suffix: about for suffixes, about in _UNREAD_FORMATS.items() for suffix in suffixes}


def is_model_file(path: str) -> bool:
    """True for a format that has a reader, and for one that is only known by name."""
    suffix = _suffix(path)
    return suffix in READERS or suffix in _UNREAD


def read_model(path: str, given: GivenInputs) -> Graph:
    """A model file's operators, one by one. Raises CallError for a format that has no reader."""
    suffix = _suffix(path)
    if suffix not in READERS:
        name, advice = _UNREAD[suffix]
        raise CallError(f"{path} is {name}, which convplan does not read; {advice}")
    if is_lfs_pointer(_start_of(path)):
        advice = "run git lfs pull, or give lfs: true to the checkout in CI"
        raise CallError(f"{path} is a Git LFS pointer, and not the model; {advice}")
    try:
        return READERS[suffix](path, given)
    except SpecError as error:
        raise SpecError(found._replace(path=path) for found in error.diagnostics) from None


def is_lfs_pointer(content: bytes) -> bool:
    return content.startswith(b"version https://") and b"\noid sha256:" in content[:1024]


def _start_of(path: str) -> bytes:
    """Nothing where it is no readable file. Its reader says why."""
    with suppress(OSError, ValueError):
        if Path(path).is_file():
            with Path(path).open("rb") as stream:
                return stream.read(1024)
    return b""


def _suffix(path: str) -> str:
    return Path(path).suffix.lower()
