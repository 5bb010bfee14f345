"""The table of model files."""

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
