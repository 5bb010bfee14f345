"""Python files on the command line: marks, folders, scripts, and what is run."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.helpers import ROOT

pytest.importorskip("torch")

NET = """
class Net(nn.Module):
    def __init__(self, classes=2):
        super().__init__()
        self.fc = nn.Linear(4, classes)
    def forward(self, x):
        return self.fc(x)
"""
PLAIN = "from torch import nn" + NET
DATABASE = "import sqlite3\nsqlite3.connect('runs.db')\n"
MARKED = "from torch import nn\nopen('ran', 'w').close()\n# convplan: --input 3x4" + NET


def write(path, text):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")


def outputs(convplan, *words):
    result = convplan("report", *words, "--format", "json")
    assert result.exit_code == 0, result.output
    return list(json.loads(result.stdout)["outputs"].values())


def test_a_folder_runs_marked_files_only_when_asked(convplan):
    write("nets/a.py", MARKED)
    write("nets/other.py", "raise SystemExit('not marked')\n")
    write("nets/spec.toml", (ROOT / "specs" / "lenet5.toml").read_text(encoding="utf-8"))
    assert "left out 1 marked Python file" in convplan("check", "nets").stdout
    assert not Path("ran").exists()
    assert "a.py: ok" in convplan("check", "nets", "--python").stdout
    assert Path("ran").exists()


def test_each_mark_is_a_check(convplan):
    marks = "--input 3x4 --expect 3x2\n# convplan: --input 3x4 --arg classes=9 --limit params=20"
    write("a.py", MARKED.replace("--input 3x4", marks))
    result = convplan("check", "a.py", "--format", "json")
    assert [(found["rule"], found["line"]) for found in json.loads(result.stdout)] == [
        ("over-limit", 4)
    ]
    assert "2 marks" in convplan("report", "a.py").output


@pytest.mark.parametrize(
    "command", ["report a.py", "report a.py a.py", "diff a.py a.py", "export a.py --to torch"]
)
def test_every_command_keeps_a_marks_limit(convplan, command):
    write("a.py", MARKED.replace("3x4", "3x4 --limit params=9"))
    result = convplan(*command.split())
    assert result.exit_code == 1
    assert f"params is {4 * 2 + 2}, over the limit of 9" in result.output


def test_a_comparison_keeps_each_marks_dtype(convplan):
    write("a.py", MARKED)
    write("b.py", MARKED.replace("3x4", "3x4 --dtype float16"))
    plans = json.loads(convplan("report", "a.py", "b.py", "--format", "json").stdout)
    assert [plan["totals"]["weight_bytes"] for plan in plans] == [10 * 4, 10 * 2]


def test_the_hook_runs_marked_files_and_passes_over_the_rest(convplan):
    hooks = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text(encoding="utf-8"))
    hook = next(hook for hook in hooks if hook["id"] == "convplan-python")
    words = shlex.split(hook["entry"])[1:]
    write("a.py", MARKED.replace("3x4", "3x5"))
    write("other.py", "open('other', 'w').close()\n")
    assert convplan(*words, "other.py").exit_code == 0
    assert convplan(*words, "a.py", "other.py").exit_code == 1
    assert not Path("other").exists()


def test_a_file_with_several_models_lists_them(convplan):
    write("a.py", PLAIN)
    assert outputs(convplan, "a.py", "--input", "3x4", "--arg", "classes=5") == [[3, 5]]
    write("a.py", PLAIN + NET.replace("Net", "Other"))
    result = convplan("check", "a.py", "--input", "3x4")
    assert result.exit_code == 2
    assert "Net and Other" in result.output


def test_a_script_neither_trains_nor_saves(convplan):
    write(
        "train.py",
        "import argparse, torch\nimport a_plotting_library\nfrom torch import nn\n"
        "parser = argparse.ArgumentParser()\n"
        "parser.add_argument('--classes', type=int, default=7)\nargs = parser.parse_args()\n"
        "loader = torch.utils.data.DataLoader(open('data'))\nprint('ready')\n"
        f"{NET}model = Net().cuda()\nmodel.fc = nn.Linear(4, args.classes)\n"
        "for x in loader:\n    model(x).sum().backward()\ntorch.save(model, 'weights.pt')\n",
    )
    assert outputs(convplan, "train.py", "--input", "3x4") == [[3, 7]]
    assert not Path("weights.pt").exists()


@pytest.mark.parametrize(
    "trial", ["out = model(x)", "model.forward(x)", "def test(net): net(x)\ntest(model)"]
)
def test_a_script_that_tries_its_model_gets_the_cause(convplan, trial):
    write("a.py", f"import torch\n{PLAIN}model = Net()\nx = torch.rand(3, 5)\n{trial}\n")
    result = convplan("check", "a.py", "--input", "3x5")
    assert "error[features-mismatch]: fc expects 4 features, but 5 arrive" in result.stdout


def test_required_arguments_are_taken_from_the_scripts_own_call(convplan):
    maker = (
        "from torch import nn\ndef build(features, classes): return nn.Linear(features, classes)\n"
    )
    main = "if __name__ == '__main__':\n    n = 7\n    model = build(4, classes=n)\n"
    write("a.py", maker + main)
    assert outputs(convplan, "a.py", "--input", "3x4") == [[3, 7]]
    assert outputs(convplan, "a.py:build", "--input", "3x4") == [[3, 7]]
    for doubt in ("    n = 8\n", "    other = build(4, 2)\n"):
        write("a.py", maker + main + doubt)
        assert "--arg NAME=VALUE" in convplan("check", "a.py:build", "--input", "3x4").output


@pytest.mark.parametrize("line", ["from parts import Net", "from .parts import Net"])
def test_modules_beside_the_file_are_imported(convplan, line):
    write("nets/parts.py", PLAIN)
    write("nets/main.py", f"{line}\nprint('noise')\n")
    assert outputs(convplan, "nets/main.py:Net", "--input", "3x4") == [[3, 2]]


@pytest.mark.parametrize("fault", ["def forward(self, x)\n", "def forward(self, x: Tensr):\n"])
def test_a_file_that_can_not_be_imported_has_a_finding(convplan, fault):
    write("a.py", PLAIN.replace("def forward(self, x):\n", fault))
    result = convplan("check", "a.py", "--input", "3x4", "--format", "github")
    assert result.exit_code == 1
    assert "file=a.py,line=6" in result.stdout


def test_what_goes_around_print_stays_out_of_the_results(tmp_path):
    write(tmp_path / "a.py", "import os\nos.write(1, b'noise\\n')\nos.chdir('..')\n" + PLAIN)
    command = [
        sys.executable,
        "-m",
        "convplan",
        "check",
        "a.py",
        "--input",
        "3x4",
        "--format",
        "json",
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert (json.loads(result.stdout), result.stderr) == ([], "noise\n")


def test_only_a_python_model_trains(convplan):
    assert convplan("check", "zoo:lenet5", "--train").exit_code == 2
    assert convplan("check", "zoo:lenet5", "--expect", "10").exit_code == 0
    assert convplan("check", "zoo:lenet5", "--expect", "11").exit_code == 1


@pytest.mark.parametrize(
    "command",
    [
        "export parts:Net --to torch -o parts.py",
        "export main.py:Net --to torch -o parts.py",
        "report main.py:Net -o sizes.json",
        "report main.py:Net -o runs.db",
        "run main.py:Net --save sizes.json",
    ],
)
def test_a_result_replaces_nothing_that_the_code_has_read(convplan, command):
    write("parts.py", PLAIN)
    write("main.py", "from parts import Net\nopen('sizes.json').read()\n" + DATABASE)
    write("runs.db", "")
    write("sizes.json", "[]")
    result = convplan(*command.split(), "--input", "3x4", "--force")
    assert (result.exit_code, "is an input" in result.stderr) == (2, True)
    assert (Path("parts.py").read_text(), Path("sizes.json").read_text()) == (PLAIN, "[]")


@pytest.mark.parametrize(
    "model", ["torch.nn.Linear(4, 2)", "keras.Sequential([keras.layers.Dense(2)])"]
)
def test_the_callers_process_imports_no_framework(tmp_path, model):
    write(tmp_path / "a.py", f"import {model.partition('.')[0]}\nmodel = {model}\n")
    code = "import convplan, sys; convplan.import_model('a.py:model', '3x4'); print(*sys.modules)"
    command = [sys.executable, "-c", code]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert {"torch", "keras"}.isdisjoint(result.stdout.split())


def test_an_input_puts_the_marks_aside(convplan):
    write("a.py", MARKED.replace("3x4", "3x4 --arg classes=9"))
    assert outputs(convplan, "a.py") == [[3, 9]]
    assert outputs(convplan, "a.py", "--input", "5x4") == [[5, 2]]


def test_a_wrong_option_is_refused_beside_a_mark(convplan):
    write("a.py", MARKED)
    assert convplan("check", "a.py", "--batch", "0").exit_code == 2


@pytest.mark.parametrize("command", ["report a.py", "report a.py a.py"])
def test_every_report_keeps_a_marks_expect(convplan, command):
    write("a.py", MARKED.replace("3x4", "3x4 --expect 3x5"))
    result = convplan(*command.split())
    assert (result.exit_code, "expect-mismatch" in result.output) == (1, True)
