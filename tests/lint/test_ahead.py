"""Mending a chain of errors, each of which hides the next, in one go."""

import pytest

import convplan
from convplan.checks import fixing
from convplan.checks.drafts import Drafts
from convplan.lint.fixes.ahead import fixes_ahead
from convplan.network.opening import open_network
from convplan.network.options import Choices
from convplan.spec.write import to_toml

INPUT = {"shape": [8, 16, 16], "layout": "CHW"}


def conv(**keys):
    return {"type": "conv", "filters": 8, "kernel": 3, "padding": 1, "activation": "relu", **keys}


def residuals(branches):
    layers = [conv(name="sum0")]
    for number, branch in enumerate(branches):
        sources = [f"sum{number}", f"branch{number}"]
        layers.append(branch | {"name": sources[1]})
        layers.append({"type": "add", "name": f"sum{number + 1}", "from": sources})
    return {"input": INPUT, "layers": layers}


def wrong_groups(faults):
    return {"input": INPUT, "layers": [conv(groups=3)] * faults}


def missing_padding(faults):
    return residuals([conv(padding=0)] * faults)


def missing_projections(faults):
    return residuals([conv(filters=16 + 8 * number) for number in range(faults)])


@pytest.fixture
def file(tmp_path):
    return tmp_path / "net.toml"


def mend_ahead(file, spec):
    file.write_text(to_toml(spec))
    network = open_network(file, Choices())
    fixes, drafts = fixes_ahead(network.request, network.source), Drafts()
    drafts.apply(fixes)
    drafts.write()
    return fixes


@pytest.mark.parametrize("chain", [wrong_groups, missing_padding, missing_projections])
def test_it_gives_the_text_that_a_round_for_each_fault_gives(chain, file):
    file.write_text(to_toml(chain(5)))
    assert len(convplan.check(file).diagnostics) == 1
    assert convplan.fix(file, unsafe=True)
    by_rounds = file.read_text()
    assert len(mend_ahead(file, chain(5))) == 5
    assert file.read_text() == by_rounds


@pytest.mark.parametrize("chain", [wrong_groups, missing_padding, missing_projections])
def test_a_long_chain_takes_no_more_checks_than_a_short_one(chain, file, monkeypatch):
    checks, check = [], fixing.check_with_variants
    monkeypatch.setattr(fixing, "check_with_variants", lambda *a: checks.append(1) or check(*a))
    counts = []
    for faults in (12, 60):
        checks.clear()
        file.write_text(to_toml(chain(faults)))
        assert len(convplan.fix(file, unsafe=True).applied) == faults
        counts.append(len(checks))
    assert counts[0] == counts[1]
    assert convplan.check(file)


@pytest.mark.parametrize("keys", [{"groups": 3}, {"in_channels": 5}])
def test_it_stops_at_a_line_that_stands_for_several_layers(keys, file):
    layers = [conv(groups=3), {"type": "unit", "repeat": 2}]
    spec = {"input": INPUT, "blocks": {"unit": {"layers": [conv(**keys)]}}, "layers": layers}
    assert len(mend_ahead(file, spec)) == 1


def test_it_stops_where_another_input_size_may_be_the_best_remedy(file):
    layers = [conv(groups=3), conv(kernel=21, padding=0), conv(kernel=5, padding=0)]
    assert len(mend_ahead(file, {"input": INPUT, "layers": layers})) == 1


def test_no_fix_is_given_where_the_text_would_become_another_network(file):
    """The last layer's filters are not known until the remedy has been made in the text."""
    shuffle = {"type": "pixel_shuffle", "scale": 2}
    layers = [conv(filters=7), shuffle, conv(filters="${in_channels}")]
    assert not mend_ahead(file, {"input": INPUT, "layers": layers})


def test_it_stops_at_a_var_which_other_layers_may_use(file):
    layers = [conv(groups=3), conv(groups="${groups}"), conv(groups=3)]
    assert len(mend_ahead(file, {"input": INPUT, "vars": {"groups": 3}, "layers": layers})) == 1


def test_safe_fixes_alone_never_look_ahead(file, monkeypatch):
    monkeypatch.setattr("convplan.checks.drafts._LOOK_AHEAD_EVERY", 1)
    spec = wrong_groups(20)
    file.write_text(to_toml(spec))
    assert not convplan.fix(file).applied
    spec["layers"].append({"type": "conv", "filters": 8, "kernal": 1})  # a safe fix starts a round
    file.write_text(to_toml(spec))
    assert [fix.title for fix in convplan.fix(file).applied] == ['write "kernel"']
