"""Every command on the zoo and on broken specs."""

from pathlib import Path

import pytest

from convplan.lint.rules import all_rules
from convplan.spec.write import to_toml
from tests.helpers import SPECS, cases, chain
from tests.snapshots import transcript

BROKEN = {
    case["id"]: case["spec"] for case in cases("field-reports") if "fails_at" in case["expected"]
} | {name: chain(rule.example) for name, rule in all_rules().items() if rule.example}


@pytest.mark.parametrize("name", [path.stem for path in SPECS])
def test_zoo(name, convplan, snapshot):
    commands = [
        "check {} --select all",
        "report {} --depth 9 --columns all --format csv",
        "report {} --explain",
        "report {} --format json",
        "report {} --format html",
        "report {} --target tflite-micro --dtype int8 --depth 0",
        "draw {}",
        "draw {} --format mermaid",
        "export {} --to torch",
        "export {} --to keras",
        "solve input {}",
        "diff zoo:resnet18 {}",
    ]
    assert transcript(convplan, *(one.format(f"zoo:{name}") for one in commands)) == snapshot


@pytest.mark.parametrize("name", BROKEN)
def test_broken_spec(name, convplan, snapshot):
    Path("net.toml").write_text(to_toml(BROKEN[name]), encoding="utf-8")
    commands = ["check net.toml -q --select all", "check net.toml --diff --unsafe-fixes"]
    assert transcript(convplan, *commands) == snapshot


@pytest.mark.parametrize(
    "command",
    [
        "calc 39x39x3 conv:10,f=3 conv:20,f=5,s=2 pool flatten dense:10",
        "calc 3x32x32 'nn.Conv2d(3, 16, 5)' 'nn.MaxPool2d(2)' --format toml",
        "calc 28x28x1 'Conv2D(8, 3, padding=\"same\")' 'Flatten()' 'Dense(10)' --format latex",
        "check zoo:lenet5 --input 1x28x28 --format github",
        "check zoo:lenet5 --input 1x28x28 --format gitlab",
        "diff zoo:resnet50 zoo:resnext50_32x4d --format markdown",
        "diff zoo:lenet5 zoo:cat_classifier --format json",
        "draw zoo:unet --format dot",
        "new 32x32x3 --classes 10 --limit params=50k",
        "new 49x10x1 --classes 12 --target tflite-micro --dtype int8 --limit ram=32KiB",
        "report zoo:resnet18 zoo:mobilenet_v2 --format markdown",
        "rules",
        "rules cancelled-bias",
        "run zoo:lenet5 --format json",
        "solve fit zoo:tcn --vary filters=8..128:8 --limit params=100k --maximize params",
        "solve input zoo:unet --exact --range 100..300",
        "solve layer --from 37 --to 17",
        "solve layer --from 7x7 --to 14x14 --type conv_transpose --format json",
        "zoo",
    ],
)
def test_other_commands(command, convplan, snapshot):
    assert transcript(convplan, command) == snapshot
