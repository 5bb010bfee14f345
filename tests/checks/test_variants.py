import json
from pathlib import Path

import jsonschema
import pytest

import convplan
from tests.helpers import error, findings, toml

NET = """\
input = { shape = [1, 8, 8], layout = "CHW" }
vars = { width = 2, kernel = 3 }
layers = [
  { type = "conv", filters = "${width}", kernel = "${kernel}", activation = "relu" },
  { type = "flatten" },
  { type = "dense", units = 1 },
]
limits = { params = 100 }

[variants.large]
vars = { width = 4 }
limits = { params = 200 }

[variants.small]
input = { shape = [1, 4, 4] }
"""


def params(width, side):
    return width * 10 + width * (side - 2) ** 2 + 1


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, params(2, 8)),
        ({"variant": "large"}, params(4, 8)),
        ({"variant": "small"}, params(2, 4)),
        ({"variant": "large", "vars": {"width": 3}}, params(3, 8)),
        ({"variant": "small", "input": "5x5"}, params(2, 5)),
    ],
)
def test_a_variant_and_the_callers_changes(options, expected):
    assert convplan.plan(toml(NET), **options).totals.params == expected


@pytest.mark.parametrize("written", ['"4x4"', '{ shape = [1, "${2 * width}", 4], layout = "CHW" }'])
def test_other_spellings_of_the_input(written):
    spec = toml(NET.replace("{ shape = [1, 4, 4] }", written))
    assert convplan.plan(spec, variant="small").totals.params == params(2, 4)
    jsonschema.validate(spec.data, convplan.schema())


def test_check_says_which_variant_has_a_finding():
    assert findings(NET) == ()
    spec = NET.replace("200", "150")
    found = error(spec)
    assert (found.rule, found.line) == ("over-limit", 12)
    assert found.message.endswith('(in variant "large")')
    assert findings(spec, variant="small") == ()
    assert convplan.plan(toml(spec)).totals.params == params(2, 8)


def test_a_finding_shows_once():
    assert "variant" not in error(NET.replace("units", "unist")).message
    spec = NET + "vars.kernel = 5\n[variants.tiny]\ninput = '4x4'\nvars.kernel = 5"
    assert error(spec).message.endswith('(in variants "small" and "tiny")')


@pytest.mark.parametrize(
    ("line", "rule"),
    [
        ("vars = { widht = 1 }", "unknown-key"),
        ("vars = { width = true }", "wrong-value"),
        ("vars = { width = '${nothing}' }", "bad-expression"),
        ("layers = []", "unknown-key"),
        ("limits = { prams = 1 }", "unknown-key"),
        ("input = 3", "wrong-value"),
        ("input = 'big'", "wrong-value"),
        ("input = { shape = [4, 4] }", "rank-mismatch"),
        ("inputs = { other = '4x4' }", "unknown-key"),
    ],
)
def test_a_fault_in_a_variant_is_at_its_line(line, rule):
    found = error(f"{NET}[variants.bad]\n{line}")
    assert (found.rule, found.line) == (rule, 17)


def test_a_spec_for_one_input_has_no_variant_with_another():
    assert error("fixed_input = true\n" + NET).rule == "other-size"


def test_expect_describes_the_specs_own_input():
    assert findings(NET.replace('"relu"', '"relu", expect = [-1, 6, 6]')) == ()


@pytest.mark.parametrize("variant", [None, "large"])
def test_no_fix_breaks_another_variant(tmp_path, variant):
    path, text = tmp_path / "net.toml", NET.replace("units = 1", "units = 1, in_features = 72")
    path.write_text(text)
    assert not convplan.fix(path, variant=variant).applied
    convplan.fix(path, unsafe=True, variant=variant)
    assert convplan.plan(path).totals.params == params(2, 8)


def test_a_fix_edits_the_variants_own_var(tmp_path):
    path = tmp_path / "net.toml"
    path.write_text(NET + "vars = { kernel = 5 }\n")
    assert convplan.fix(path, unsafe=True)
    assert convplan.plan(path).totals.params == params(2, 8)


def test_a_fault_that_all_share_is_fixed(tmp_path):
    path = tmp_path / "net.toml"
    path.write_text(NET.replace("units", "unist"))
    assert convplan.fix(path)
    assert path.read_text() == NET


@pytest.mark.parametrize(
    "command",
    ["check", "report", "run", "draw", "export --to torch", "solve input", "diff zoo:lenet5"],
)
def test_every_command_takes_a_variant(convplan, command):
    Path("net.toml").write_text(NET)
    words = [*command.split(), "net.toml"]
    small = convplan(*words, "--variant", "small")
    assert small.exit_code == 0
    assert small.output != convplan(*words).output
    unknown = convplan(*words, "--variant", "smal")
    assert unknown.exit_code == 2
    assert 'has no variant "smal"' in unknown.output


def test_a_fit_of_a_variant_is_written_into_it(convplan):
    Path("net.toml").write_text(NET)
    fit = "solve fit net.toml --variant small --vary width=1..20 --maximize width -o out.toml"
    convplan(*fit.split())
    for options, expected in [((), params(2, 8)), (("--variant", "small"), params(7, 4))]:
        result = convplan("report", "out.toml", "--format", "json", *options)
        assert json.loads(result.output)["totals"]["params"] == expected
