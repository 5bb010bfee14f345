"""Rules, limits, and the causes and fixes of errors."""

import re

import pytest

import convplan
from convplan.lint.rules import all_rules
from tests.helpers import ROOT, cases, chain, error, findings, rules

REPORTS = {case["id"]: case["spec"] for case in cases("field-reports")}


@pytest.mark.parametrize(
    ("report", "phrases"),
    [
        ("fc-in-features-1050", ["1568 arrive (32×7×7)", "set in_features = 1568"]),
        ("keras-four-blocks-on-28", ["28 → 26 → 13 → 11 → 5 → 3 → 1", "at least 46 a side"]),
        ("layout-last-data-first-model", ["looks swapped", 'layout = "HWC"']),
        ("conv1d-channels-and-length-swapped", ["shape = [10, 1]", "100 features, but 1000"]),
        (
            "c3d-too-few-frames",
            ["D goes 12 → 6 → 3 → 1 → 0", "8192 features, but 32768", "16 to 31"],
        ),
        (
            "unet-358-concat",
            ["358 → 179 → 89 → 44 → 88", "89 to 44", "multiples of 8", "352 or 360"],
        ),
        ("unet-valid-needs-crop", ["56×56×512 and 64×64×512", "crop skip3 by 4 on each side"]),
        ("groups-do-not-divide", ["69 input channels", "68 channels"]),
        ("groups-do-not-divide-variant2", ["73 filters", "filters = 72"]),
    ],
)
def test_the_message_leads_to_the_cause(report, phrases):
    found = error(REPORTS[report])
    text = " ".join([found.message, *found.notes, found.help])
    assert [phrase for phrase in phrases if phrase not in text] == []


def test_lenet_on_a_smaller_image():
    found = error(ROOT / "specs" / "lenet5.toml", input="1x28x28")
    assert found.message == "dense1 expects 400 features, but 256 arrive (16×4×4)"
    assert found.notes == ("H and W go 28 → 24 → 12 → 8 → 4",)
    assert found.help == "set in_features = 256, or use an input of 32 to 35 a side"


@pytest.mark.parametrize(
    "rule", [r for r in all_rules().values() if r.example], ids=lambda r: r.name
)
def test_each_example_breaks_its_rule(rule):
    found = findings(chain(rule.example), select=[rule.name])
    assert (rule.name, rule.severity) in [(f.rule, f.severity) for f in found]


def test_every_rule_that_the_source_raises_is_documented():
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "convplan").rglob("*.py"))
    raised = re.findall(r'\b(?:Diagnostic|LayerError|fault)\(\s*(?:\w+,\s*)?"([a-z-]+)"', source)
    assert len(set(raised)) > 20
    assert set(raised) <= set(all_rules())


@pytest.mark.parametrize(
    "words",
    [
        "11:L max_pool:2,ceil_mode=true",
        "10:L conv:1,k=3,s=2,p=1",
        "8:L conv:4,k=3,s=2,p=1 conv:4,k=1,s=2,from=input add:from=conv1+conv2",
        "10x3:LC dense:8",
        "8x8x3:HWC conv:4,k=3 dense:10,axis=C",
        "8x8x3:HWC global_avg_pool:keep_dims=true dense:10",
        "8:L softmax:L",
        "100x1x1:CHW conv_transpose:4,k=3,s=2",
        "64x56x56:CHW relu",
        "8:L conv_transpose:1,k=4,s=2",
        "8:L conv:4,k=3,activation=relu batch_norm",
        "8:L conv:4,k=3 batch_norm add:from=conv1+batch_norm1",
        "8:L relu sigmoid",
        "4:C dense:4 batch_norm dense:4,weights_from=dense1",
        "8:L conv:1,k=3 crop:from=input,like=conv1",
        "2x3x4x4:NCHW conv:4,k=1 view:shape=[0,-1] dense:10",
        "3x4x4:CHW conv:4,k=1 permute:layout=HWC dense:10",
        "8x3:LC conv:4,k=1 lstm:units=4 dense:10",
        "1x8:LC transpose:order=[1,0] matmul:from=input+transpose1 softmax",
        "4x4:LC softmax:L softmax",
    ],
)
def test_sound_networks_get_no_warning(words):
    assert rules(chain(words)) == []


@pytest.mark.parametrize(
    ("words", "rule"),
    [
        ("9:L conv:1,k=1,s=2", "unread-input"),
        ("9:L max_pool:2 crop:from=input,like=max_pool1 add:from=crop1+max_pool1", "unread-input"),
        ("8:L conv:4,k=3 dense:2 softmax", "dense-on-map"),
        ("4:C dense:1 softmax", "softmax-one-unit"),
        ("3x224x224:HWC relu", "layout-swapped"),
        ("8:L conv_transpose:1,k=2,s=2,d=2", "checkerboard"),
        ("4:C dense:4 batch_norm", "cancelled-bias"),
        ("4:C relu dropout relu", "double-activation"),
    ],
)
def test_more_warnings(words, rule):
    assert rules(chain(words)) == [rule]


def test_unused_vars_and_blocks():
    spec = chain("8:L used", vars={"idle": 1, "hidden": 2, "wanted": 3})
    conv = {"type": "conv", "filters": "${wanted}", "kernel": "${hidden}"}
    spec["blocks"] = {
        "used": {
            "vars": {"hidden": 1, "spare": 1},
            "layers": [conv, {"type": "off", "when": False}],
        },
        "off": {"layers": [{"type": "relu"}]},
        "forgotten": {"layers": [{"type": "relu"}]},
    }
    assert {found.location for found in findings(spec)} == {
        ("vars", "idle"),
        ("vars", "hidden"),
        ("blocks", "used", "vars", "spare"),
        ("blocks", "forgotten"),
    }


def test_select_and_ignore():
    words = "11:C dense:4 dense:4 batch_norm"
    assert rules(chain(words)) == ["cancelled-bias"]
    assert sorted(rules(chain(words, select=["linear-stack"]))) == [
        "cancelled-bias",
        "linear-stack",
    ]
    assert rules(chain(words, ignore=["Cancelled-Bias"])) == []
    assert rules(chain(words), ignore=["all"]) == []
    assert '"cancelled-bias"' in error(chain(words, ignore=["canceled-bias"])).help


def test_ignore_on_a_use_covers_the_block_and_warnings_come_once():
    blocks = {"unit": {"layers": chain("4:C dense:4 batch_norm")["layers"]}}
    assert rules(chain("4:C unit:repeat=3", blocks=blocks)) == ["cancelled-bias"]
    assert rules(chain("4:C unit:ignore=cancelled-bias", blocks=blocks)) == []


def test_an_error_cannot_be_ignored():
    spec = chain("4:C dense:1,in_features=5,ignore=features-mismatch", ignore=["all"])
    assert rules(spec) == ["features-mismatch"]


@pytest.mark.parametrize(
    ("figure", "equal", "less"),
    [
        ("params", "1k", 999),
        ("macs", "0.000096M", "95"),
        ("flops", 200, "0.1K"),
        ("weight_memory", "4 kB", "3.9KiB"),
        ("activation_memory", "96B", 95),
        ("receptive_field", 12, 11),
    ],
)
def test_a_figure_may_equal_its_limit(figure, equal, less):
    # An embedding of 896 values, then 8 filters of 12 weights and a bias on one window.
    spec = chain("12:L embedding:896,1 conv:8,k=12", limits={figure: less})
    assert rules(spec) == ["over-limit"]
    assert rules(spec, limits={figure: equal}) == []


def test_a_limit_on_a_figure_that_is_missing_is_an_error():
    with pytest.raises(convplan.SpecError, match="no such figure"):
        convplan.plan(chain("4:C dense:1"), limits={"receptive_field": 3})
