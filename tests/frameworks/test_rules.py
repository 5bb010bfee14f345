"""Every documented rule can be triggered. Those with an example in their text are tested by it."""

import subprocess
from pathlib import Path

import pytest

from convplan.lint.rules import all_rules
from tests.frameworks.bug_reports import REPORTS, TORCH
from tests.frameworks.steps.scripts import SCRIPTS
from tests.helpers import ROOT

pytest.importorskip("torch")

INPUT = 'input = { shape = [4, 8, 8], layout = "CHW" }\n'
RELU = INPUT + 'layers = [{ type = "relu" }]\n'
OPAQUE = INPUT + 'layers = [{ type = "opaque", operator = "mystery", shapes = [[4]] }]\n'
DEVICE = "--target tflite-micro --dtype int8"


def layer(keys):
    return f"{INPUT}layers = [{{ {keys} }}]\n"


SPECS = {
    "syntax": ("input = {", "check"),
    "misplaced-key": (f"[vars]\nn = 1\n{RELU}", "check"),
    "bad-expression": (layer('type = "conv", kernel = 1, filters = "${2 +}"'), "check"),
    "bad-name": (f'vars = {{ "a b" = 1 }}\n{RELU}', "check"),
    "bad-include": (f'include = ["none.toml"]\n{RELU}', "check"),
    "recursive-block": (layer('type = "b"') + '[blocks.b]\nlayers = [{ type = "b" }]\n', "check"),
    "other-size": (f"fixed_input = true\n{RELU}", "check --input 4x9x9"),
    "over-limit": (RELU, "check --limit activation_memory=1"),
    "no-kernel": (layer('type = "lrn"'), f"check {DEVICE}"),
    "no-device-figure": (OPAQUE, f"check {DEVICE}"),
    "not-exportable": (OPAQUE, "export --to torch"),
    "unsupported-operator": (OPAQUE, "run"),
    "partly-read": (OPAQUE.replace("shapes", 'cut_short = "it needs values", shapes'), "check"),
    "text-as-flag": (
        layer('type = "b", on = "no"')
        + '[blocks.b]\nvars = { on = true }\nlayers = [{ type = "relu", when = "${on}" }]\n',
        "check",
    ),
    "unused-var": (f"vars = {{ n = 1 }}\n{RELU}", "check"),
    "unused-block": (f'{RELU}[blocks.b]\nlayers = [{{ type = "relu" }}]\n', "check"),
    "expect-skipped": (layer('type = "relu", expect = [4, 8, 8]'), "check --input 4x9x9"),
    "ideal-figure": (RELU, "check --dtype int8 --limit weight_memory=1MiB"),
    "device-note": (
        (ROOT / "specs" / "resnext50_32x4d.toml").read_text("utf-8"),
        f"check {DEVICE}",
    ),
}
MODELS = {
    "partly-run": "n = 2\nn = len(open('missing').read())\nmodel = nn.Linear(4, n)\n",
    "unused-parameters": "class Net(nn.Module):\n    def __init__(self):\n"
    "        super().__init__()\n        self.a, self.b = nn.Linear(4, 4), nn.Linear(4, 4)\n"
    "    def forward(self, x):\n        return self.a(self.a(x))\n",
}


@pytest.mark.parametrize("rule", SPECS)
def test_a_spec_breaks_the_rule(rule, convplan):
    text, command = SPECS[rule]
    Path("net.toml").write_text(text, encoding="utf-8")
    assert f"{all_rules()[rule].severity}[{rule}]" in convplan(*command.split(), "net.toml").output


@pytest.mark.parametrize("rule", MODELS)
def test_a_model_breaks_the_rule(rule, convplan):
    Path("model.py").write_text(TORCH + MODELS[rule], encoding="utf-8")
    assert f"warning[{rule}]" in convplan("check", "model.py", "--input", "2x4").output


def test_a_file_that_can_not_be_compared_is_not_checked(convplan):
    for words in (
        "init -q",
        "-c user.name=a -c user.email=a@example.org commit -qm a --allow-empty",
    ):
        subprocess.run(["git", *words.split()], check=True)
    Path("net.onnx").write_text("no model", encoding="utf-8")
    assert "error[not-checked]" in convplan("diff", "--base", "HEAD").output


def test_no_rule_is_left_out():
    with_examples = {name for name, rule in all_rules().items() if rule.example}
    triggered = {*with_examples, *SPECS, *MODELS, "not-checked"}
    triggered.update(one.rule for one in (*REPORTS, *SCRIPTS))
    assert set(all_rules()) <= triggered
