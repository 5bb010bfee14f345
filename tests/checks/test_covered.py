"""A verdict says what was checked, and an incomplete figure passes no limit."""

import json
import re
from pathlib import Path

import pytest

import convplan
from tests.repositories import net, write

CUT_SHORT = """\
input = { shape = [1, 8, 8], layout = "CHW" }
ignore = ["partly-read"]
layers = [
  { type = "conv", filters = 2, kernel = 3 },
  { type = "opaque", name = "rest", operator = "the rest", shapes = [[1]], cut_short = "an if" },
]
"""
# The convolution has 2 × 6 × 6 outputs of 9 products each, and lies beside 64 inputs.
MACS, PEAK = 648, 4 * (64 + 72)


@pytest.fixture(autouse=True)
def files(convplan):
    write({"cut.toml": CUT_SHORT, "net.toml": net(2, "[variants.wide]\nvars = { units = 3 }\n")})


@pytest.mark.parametrize(
    ("words", "verdict"),
    [
        ("net.toml", "ok (the spec, at 9; 1 variant)"),
        ("net.toml --variant wide --input 5", 'ok (the variant "wide", at 5)'),
        ("net.toml --limit macs=1k", "ok (the spec, at 9; the limit on macs; 1 variant)"),
        ("cut.toml", "ok (the spec, at 1×8×8; left out the rest)"),
    ],
)
def test_the_verdict_says_what_was_checked(convplan, words, verdict):
    assert convplan("check", *words.split()).stdout.endswith(f".toml: {verdict}\n")


@pytest.mark.parametrize("words", ["--quiet", "--format json", "--format sarif", "--diff"])
def test_without_verdicts_what_was_left_out_is_named_all_the_same(convplan, words):
    write({"model.onnx": ""})
    stderr = convplan("check", ".", *words.split()).stderr
    assert "cut.toml: left out the rest" in stderr
    assert "left out 1 model file (model.onnx)" in stderr


def test_a_limit_of_the_project_that_does_not_apply_is_named(convplan):
    write({"convplan.toml": "limits = { receptive_field = 5 }\n"})
    assert "left out the project's limit on receptive_field" in convplan("check", "net.toml").stdout
    assert convplan("check", "cut.toml").exit_code == 1


@pytest.mark.parametrize(
    "figure", ["macs", "flops", "weight_memory", "activation_memory", "receptive_field"]
)
@pytest.mark.parametrize(
    "words",
    ["check cut.toml", "report cut.toml", "report cut.toml cut.toml", "diff cut.toml cut.toml"],
)
def test_what_is_not_read_passes_no_limit(convplan, words, figure):
    result = convplan(*words.split(), "--limit", f"{figure}=1G")
    assert result.exit_code == 1
    assert "its limit can't be checked" in result.output


@pytest.mark.parametrize(
    "words",
    [
        "report cut.toml",
        "report cut.toml --format html",
        "report cut.toml --format markdown --columns macs,live_bytes",
        "report cut.toml cut.toml",
        "report cut.toml cut.toml --format csv",
        "diff cut.toml cut.toml",
    ],
)
def test_no_format_gives_an_incomplete_total_as_a_plain_number(convplan, words):
    text = convplan(*words.split()).stdout
    assert re.search(f"at least {MACS}", text)
    assert re.search(f"at least {PEAK}", text)


def test_in_python_an_incomplete_figure_prints_as_a_bound():
    plan = convplan.plan(Path("cut.toml"))
    assert (plan.totals.macs, plan.totals.peak_activation_bytes) == (MACS, PEAK)
    assert f"{plan.totals.macs}, {plan.layers[1].macs}" == f"at least {MACS}, at least 0"
    assert f"{plan.totals.params}" == "20"
    assert json.loads(json.dumps(plan.to_json()))["totals"]["macs"] == MACS
