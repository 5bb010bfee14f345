"""The search for a cause and a fix never costs the finding."""

import convplan
from convplan.lint import causes
from tests.helpers import chain, error


def test_a_gate_beside_maps_that_differ():
    found = error(chain("8x8x4:HWC conv:4,3,name=a global_avg_pool:name=g multiply:from=g+a+input"))
    assert found.rule == "join-mismatch"
    assert found.notes == ("to a, H and W go 8 → 6",)


def test_a_size_that_rounds_to_zero():
    spec = chain("100:C reshape:[1e-300,1,1],layout=CHW")
    assert error(spec).rule == "wrong-value"


def test_a_dense_layer_on_an_axis_that_is_gone():
    assert error(chain("4x4:HW flatten dense:2,axis=W")).rule == "unknown-axis"


def test_a_failing_search_leaves_the_finding(monkeypatch):
    monkeypatch.setattr(causes, "trails", lambda *_: 1 / 0)
    found = error(chain("4:L conv:1,k=5"))
    assert found.rule == "empty-output"
    assert found.notes[0].startswith("the search for a cause and a fix failed")


def test_the_name_that_was_meant_among_hundreds():
    layers = [{"type": "relu", "name": f"stage{number}"} for number in range(400)]
    spec = chain("4:C", layers=[*layers, {"type": "relu", "from": "stge217"}])
    assert error(spec).help == 'did you mean "stage217"?'


def test_help_words_a_change_once_for_this_layer_and_for_several():
    conv = {"type": "conv", "filters": 1, "kernel": 3}
    spec = {"input": {"shape": [4, 4, 1], "layout": "HWC"}, "layers": [conv, conv]}
    (found,) = convplan.check(spec).diagnostics
    assert found.help.endswith('set padding = "same" on this layer, or on conv1 and conv2')
