"""The table of model files."""

import sys

import pytest

import convplan
from convplan.diagnostics import CallError


@pytest.mark.parametrize(
    ("name", "format"),
    [
        ("best.pt", "PyTorch"),
        ("BEST.PTH", "PyTorch"),
        ("model.safetensors", "safetensors"),
        ("saved_model.pb", "TensorFlow"),
        ("net.mlmodel", "Core ML"),
        ("llama.gguf", "GGUF"),
        ("weights.npz", "NumPy"),
        ("train.ipynb", "notebook"),
    ],
)
@pytest.mark.parametrize("function", [convplan.check, convplan.import_model])
def test_a_format_without_a_reader_is_named(tmp_path, name, format, function):
    path = tmp_path / name
    path.write_bytes(b"\x80\x02\xff")
    with pytest.raises(CallError, match=f"{format}.*does not read"):
        function(path)


@pytest.mark.parametrize(
    ("name", "package"), [("a.h5", "h5py"), ("a.onnx", "onnx"), ("a.tflite", "tflite")]
)
def test_a_library_that_fails_to_import_is_no_fault_of_the_file(
    tmp_path, monkeypatch, name, package
):
    (tmp_path / f"{package}.py").write_text("raise ValueError('dtype size')", encoding="utf-8")
    (tmp_path / name).touch()
    monkeypatch.delitem(sys.modules, package, raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(CallError, match=rf"{package} .* fails to import \(ValueError: dtype size"):
        convplan.plan(tmp_path / name)
