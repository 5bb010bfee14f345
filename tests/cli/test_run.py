"""`convplan run`: its table, its files, and that it catches a planner that is wrong."""

import io
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from convplan.cli import output
from convplan.geometry import Window
from convplan.layers.dense import Dense
from convplan.layers.merge import Elementwise
from convplan.planner import count

DENSE = """
input = { shape = [2], layout = "C" }
layers = [{ type = "dense", name = "file", units = 3 }]
"""
PAIR = """
inputs = { a = { shape = [2], layout = "C" }, b = { shape = [SIZE], layout = "C" } }
layers = [{ type = "subtract", from = ["a", "b"] }]
"""


@pytest.fixture
def _files(convplan):
    Path("net.toml").write_text(DENSE)
    np.save("x.npy", [1, 10])
    np.savez_compressed("w.npz", **{"file.kernel": [[1, 2, 3], [4, 5, 6]], "file.bias": [0, 0, 1]})


def test_the_table_has_predicted_beside_actual(convplan):
    result = convplan("run", "zoo:cat_classifier")
    assert (result.exit_code, result.stderr) == (0, "")
    row = next(line for line in result.stdout.splitlines() if line.startswith("conv2")).split()
    assert row[1:5] == ["17×17×20", "17×17×20", "5,020", "5,020"]
    assert "GFLOP/s" in result.stdout
    assert result.stdout.endswith("ok: 5 layers ran as planned\n")


def test_json(convplan):
    report = json.loads(convplan("run", "zoo:cat_classifier", "--batch=2", "--format=json").stdout)
    first = report["layers"][0]
    assert report["ok"] is True
    assert first["name"] == "conv1"
    assert first["predicted"] == first["actual"] == [2, 37, 37, 10]
    assert first["seconds"] > 0


def test_a_spec_with_errors_is_not_run(convplan):
    arguments = "run", "zoo:cat_classifier", "--input", "8x8x3"
    text, data = convplan(*arguments), convplan(*arguments, "--format", "json")
    assert (text.exit_code, text.stdout, data.exit_code) == (1, "", 1)
    assert "empty-output" in text.stderr
    assert json.loads(data.stdout)["ok"] is False


def test_a_wrong_size_rule_is_caught(convplan, monkeypatch):
    rule = Window.output
    monkeypatch.setattr(Window, "output", lambda self, n: rule(self, n) + 1)
    result = convplan("run", "zoo:conv2d_filters", "--input", "8x8x3", "--save", "out.npz")
    assert result.exit_code == 1
    assert "conv1 gives 4×4×16, but the plan says 5×5×16" in result.stdout
    assert not Path("out.npz").exists()


def test_a_wrong_padding_rule_is_caught(convplan, monkeypatch):
    monkeypatch.setattr(Window, "pads", lambda self, n: (0, 0))
    Path("net.toml").write_text(
        'input = { shape = [9], layout = "L" }\n'
        'layers = [{ type = "conv", filters = 2, kernel = 3, padding = "half" }]'
    )
    result = convplan("run", "net.toml", "--format", "json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["ok"]) == (1, False)
    assert (report["layers"][0]["predicted"], report["layers"][0]["actual"]) == ([7, 2], [9, 2])


@pytest.mark.usefixtures("_files")
def test_a_wrong_weight_rule_is_caught(convplan, monkeypatch):
    monkeypatch.setattr(Dense, "own_weights", lambda self, x: {"kernel": (3, 2), "bias": (3,)})
    result = convplan("run", "net.toml")
    assert result.exit_code == 1
    assert "has kernel 2×3, bias 3, but the plan says kernel 3×2, bias 3" in result.stdout
    np.savez("planned.npz", **{"file.kernel": np.ones((3, 2)), "file.bias": np.ones(3)})
    result = convplan("run", "net.toml", "--weights", "planned.npz")
    assert result.exit_code == 1
    assert "file could not run: it needs file.kernel of 2×3" in result.stdout


@pytest.mark.usefixtures("_files")
def test_a_wrong_count_is_caught(convplan, monkeypatch):
    monkeypatch.setattr(count, "math", SimpleNamespace(prod=lambda shape: 1))
    result = convplan("run", "net.toml")
    assert result.exit_code == 1
    assert "file has 9 parameters, but the plan says 2" in result.stdout


def test_a_kernel_that_fails_is_a_mismatch(convplan, monkeypatch):
    monkeypatch.setattr(Elementwise, "output", lambda self, inputs: inputs[0])
    Path("net.toml").write_text(PAIR.replace("SIZE", "1"))
    result = convplan("run", "net.toml", "--repeat", 2)
    assert result.exit_code == 1
    assert "subtract1 could not run: its inputs differ in shape" in result.stdout


@pytest.mark.usefixtures("_files")
def test_arrays_come_from_files_and_go_to_one(convplan):
    arguments = "run", "net.toml", "--data", "x.npy", "--weights", "w.npz", "--save", "out.npz"
    assert convplan(*arguments).exit_code == 0
    with np.load("out.npz") as saved:
        assert saved["file"].tolist() == [41, 52, 64]
    again = convplan(*arguments)
    assert (again.exit_code, again.stdout) == (2, "")
    assert "--force" in again.stderr
    assert convplan(*arguments, "--force").exit_code == 0


@pytest.mark.parametrize("data", [["both.npz"], ["b=b.npy", "--data", "a=a.npy"]])
def test_several_inputs_go_by_name(convplan, data):
    Path("net.toml").write_text(PAIR.replace("SIZE", "2"))
    np.savez("both.npz", b=[1, 2], a=[10, 10])
    np.save("a.npy", [10, 10])
    np.save("b.npy", [1, 2])
    assert convplan("run", "net.toml", "--data", *data, "--save", "out.npz").exit_code == 0
    with np.load("out.npz") as saved:
        assert saved["subtract1"].tolist() == [9, 8]


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.usefixtures("_files")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--data", "absent.npy"], "can't read absent.npy: no such file"),
        (["--data", "."], "can't read ."),
        (["--data", "net.toml"], "not written by numpy.save"),
        (["--data", "short.npy"], "can't read short.npy: it is damaged"),
        (["--data", "pickled.npy"], "not of object values"),
        (["--data", "vast.npy"], "is 1099511627776, but the spec takes 2"),
        (["--data", "input=w.npz"], "must be one array"),
        (["--weights", "x.npy"], "arrays with names"),
        (["--weights", "short.npz"], "can't read short.npz"),
        (["--save", "-"], "--save needs a file"),
    ],
)
def test_a_bad_file_or_option_exits_with_2(convplan, arguments, message):
    Path("short.npy").write_bytes(Path("x.npy").read_bytes()[:-3])
    Path("short.npz").write_bytes(Path("w.npz").read_bytes()[:-30])
    np.save("pickled.npy", np.array([Trap(), Trap()]))
    with Path("vast.npy").open("wb") as stream:
        header = {"descr": "<f4", "fortran_order": False, "shape": (2**40,)}
        np.lib.format.write_array_header_1_0(stream, header)
    result = convplan("run", "net.toml", *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert not Path("sprung").exists()


@pytest.mark.parametrize(
    ("is_terminal", "patience", "appears"), [(True, 0, True), (True, 60, False), (False, 0, False)]
)
def test_the_bar_is_for_long_runs_on_a_terminal(monkeypatch, is_terminal, patience, appears):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(output, "PATIENCE", patience)
    with output.progress_bar("Running") as show:
        show(0.5)
    assert "50%" in stream.getvalue() if appears else stream.getvalue() == ""
