"""`export` as far as it can be judged without a framework."""

import ast
import subprocess
import sys

import pytest

import convplan as api
from tests.exportable import STRUCTURES, hostile
from tests.helpers import chain

SOURCES = ["torch", "keras"]
SPELLINGS = [
    ("8x8x4:HWC conv:6,k=3,s=2", "nn.Conv2d(4, 6, 3, stride=2)", "layers.Conv2D(6, 3, strides=2, "),
    ("8x8x4:HWC max_pool:2", "nn.MaxPool2d(2, stride=2)", "layers.MaxPooling2D(2, "),
    ("8x8x4:HWC flatten", "x.permute(0, 2, 3, 1)", "layers.Flatten("),
    ("4x8x8:CHW flatten", "nn.Flatten()", "layers.Permute((3, 1, 2), "),
    (
        "5x8:LC attention:heads=2",
        "nn.MultiheadAttention(8, 2, ",
        "layers.MultiHeadAttention(2, 4, ",
    ),
    ("5x8:LC lstm:units=3", "nn.LSTM(8, 3, batch_first=True)", "= LSTM(3, "),
    ("5x8:LC lstm:units=3,single_bias=true", "with_single_bias(nn.LSTM(8, 3", "layers.LSTM(3, "),
    ("5x8:LC gru:units=3", "nn.GRU(8, 3, batch_first=True)", "layers.GRU(3, "),
    ("5x8:LC softmax:axis=0", "nn.Softmax(dim=2)", "layers.Softmax(axis=1, "),
    ("5x8:LC reduce_max:axis=L", "x.amax(2)", "ops.max(inputs, axis=1)"),
    ("5x8:LC cast:to=int8", "x.to(torch.int8)", 'ops.cast(inputs, "int8")'),
    ("4x4x2:HWC upsample:scale=2,mode=cubic", 'mode="bicubic"', 'mode="cubic"'),
]
NET = """input = { shape = [8, 8, 2], layout = "HWC" }
layers = [
  { type = "conv", name = "a", filters = 2, kernel = 8 },
  { type = "instance_norm", name = "b" },
]
"""


def definitions(source):
    tree = ast.parse(source)
    return [node.name for node in tree.body if isinstance(node, ast.ClassDef | ast.FunctionDef)]


@pytest.mark.parametrize(("layers", "in_torch", "in_keras"), SPELLINGS)
def test_a_layer_is_spelled_as_its_framework_does(layers, in_torch, in_keras):
    assert in_torch in api.export(chain(layers), "torch")
    assert in_keras in api.export(chain(layers), "keras")


def test_a_transformer_moves_no_channels():
    block = api.export("zoo:vit_b_16", "torch").split("class ")[1]
    assert "nn.MultiheadAttention(768, 12, batch_first=True)" in block
    assert "permute" not in block


def test_a_block_with_several_outputs_is_one_class():
    source = api.export("zoo:conv_tasnet", "torch")
    assert definitions(source) == ["Tcn", "ConvTasnet", "build"]
    assert "self.separator = nn.ModuleList(" in source


@pytest.mark.parametrize("target", SOURCES)
def test_an_opaque_layer_is_refused(target):
    layer = {"type": "opaque", "name": "fft", "operator": "rfft", "shapes": [[3]]}
    with pytest.raises(api.SpecError, match="fft stands for rfft") as raised:
        api.export({"input": {"shape": [4], "layout": "C"}, "layers": [layer]}, target)
    assert [found.rule for found in raised.value.diagnostics] == ["not-exportable"]


def test_a_block_is_one_class():
    source = api.export("zoo:resnet50", "torch")
    assert definitions(source) == ["Unit", "Bottleneck", "Resnet50", "build"]
    assert "self.fc = nn.Linear(2048, 1000)" in source


def test_a_long_repeat_is_a_loop():
    spec = STRUCTURES["shared"] | {"layers": [{"type": "unit", "repeat": 500}]}
    assert "nn.Sequential(*(Unit() for _ in range(500)))" in api.export(spec, "torch")


@pytest.mark.parametrize("target", SOURCES)
def test_names_stay_text(target):
    source = api.export(hostile(), target)
    tree = ast.parse(source)
    assert not any(isinstance(node, ast.Raise) for node in ast.walk(tree))
    assert "raise SystemExit" in ast.get_docstring(tree)
    assert source.replace("\n", "").isprintable()


@pytest.mark.parametrize("target", SOURCES)
def test_source_needs_no_framework(target):
    code = (
        f"import sys, convplan; convplan.export('zoo:unet', '{target}');"
        "sys.exit(bool({'torch', 'keras', 'onnx', 'numpy'} & sys.modules.keys()))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_command_writes_a_file(convplan, tmp_path):
    words = "export", "zoo:resnet18", "--to", "Keras", "--set", "classes=7", "-o", "net.py"
    assert convplan(*words).exit_code == 0
    assert "layers.Dense(7, " in (tmp_path / "net.py").read_text()
    assert convplan(*words).exit_code == 2
    assert convplan(*words, "--force").exit_code == 0


def test_source_is_not_written_as_a_model_file(convplan):
    result = convplan("export", "zoo:lenet5", "--to", "keras", "-o", "net.keras")
    assert (result.exit_code, "Python source" in result.stderr) == (2, True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_no_binary_on_a_terminal():
    import os

    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "convplan", "export", "zoo:lenet5", "--to", "onnx"]
    result = subprocess.run(command, stdout=theirs, stderr=subprocess.PIPE, text=True, timeout=60)
    for end in (ours, theirs):
        os.close(end)
    assert (result.returncode, "-o FILE" in result.stderr) == (2, True)


def test_refusal_points_at_the_key_and_writes_nothing(convplan, tmp_path):
    (tmp_path / "net.toml").write_text(NET)
    result = convplan("export", "net.toml", "--to", "torch", "-o", "net.py")
    assert result.exit_code == 1
    assert "b normalises single values" in result.stderr
    assert "net.toml:4:" in result.stderr
    assert not (tmp_path / "net.py").exists()


@pytest.mark.parametrize(
    ("target", "second", "words"),
    [
        ("keras", {"type": "relu", "from": "input"}, "a leads to no output"),
        ("torch", {"type": "instance_norm"}, "normalises single values"),
        ("torch", {"type": "cast", "to": "complex64"}, "complex numbers"),
    ],
)
def test_refusals(target, second, words):
    first = {"type": "conv", "name": "a", "filters": 2, "kernel": 3}
    spec = {"input": {"shape": [3, 2], "layout": "LC"}, "layers": [first, second]}
    with pytest.raises(api.SpecError, match=words):
        api.export(spec, target)


def test_unknown_target():
    with pytest.raises(api.CallError, match='did you mean "torch"'):
        api.export("zoo:lenet5", "pytorch")
