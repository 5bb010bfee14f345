"""`export` as far as it can be judged without a framework."""

import ast
import subprocess
import sys

import pytest

import convplan as api
from convplan.layers import KINDS
from tests.exportable import STRUCTURES, hostile

SOURCES = ["torch", "keras"]
KEYS = {
    "filters": 4, "kernel": 2, "units": 3, "size": 3, "groups": 2, "scale": 2, "shape": [-1],
    "vocabulary": 5, "dim": 2,
}  # fmt: skip
CHOICES = {
    "clip": {"min": 0},
    "permute": {"order": "WHC"},
    "pad": {"padding": 1},
    "crop": {"size": 2},
    "upsample": {"scale": 2},
}
NET = """input = { shape = [8, 8, 2], layout = "HWC" }
layers = [
  { type = "conv", name = "a", filters = 2, kernel = 3 },
  { type = "conv", name = "b", filters = 2, kernel = 3, stride = 2, weights_from = "a" },
]
"""


def definitions(source):
    tree = ast.parse(source)
    return [node.name for node in tree.body if isinstance(node, ast.ClassDef | ast.FunctionDef)]


@pytest.mark.parametrize("target", SOURCES)
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_has_a_mapping(kind, target):
    fields = KINDS[kind].model_fields
    layer = {"type": kind, "from": ["input"] * KINDS[kind].arity[0]} | CHOICES.get(kind, {})
    layer |= {key: KEYS[key] for key in fields if key != "type" and fields[key].is_required()}
    shape = [6, 6, 1 if kind == "embedding" else 4]
    source = api.export({"input": {"shape": shape, "layout": "HWC"}, "layers": [layer]}, target)
    assert definitions(source)[-1] == "build"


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
    result = convplan("export", "net.toml", "--to", "keras", "-o", "net.py")
    assert result.exit_code == 1
    assert "b shares the weights of a but not its settings" in result.stderr
    assert "net.toml:4:" in result.stderr
    assert not (tmp_path / "net.py").exists()


@pytest.mark.parametrize(
    ("target", "second", "words"),
    [
        ("keras", {"type": "relu", "from": "input"}, "a leads to no output"),
        ("torch", {"type": "instance_norm"}, "normalises single values"),
        (
            "torch",
            {"type": "conv_transpose", "filters": 2, "kernel": 3, "weights_from": "a"},
            "stores in another order",
        ),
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
