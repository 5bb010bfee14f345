"""A caller's vars, inputs and batch either take effect or are refused."""

import numpy as np
import pytest

import convplan
from convplan import CallError
from tests.helpers import chain, rules

NET = {
    "input": {"shape": ["${n}", "${side}", "${side}", 4], "layout": "NHWC"},
    "vars": {"n": 1, "half": 4, "side": "${2 * half}", "wide": True, "k": 3, "p": 0, "act": "relu"},
    "layers": [
        {
            "type": "conv",
            "filters": "${64 if wide else 8}",
            "kernel": "${k}",
            "padding": "${p}",
            "activation": "${act}",
        }
    ],
}


@pytest.mark.parametrize(
    "given",
    [{"wide": "no"}, {"wide": 0}, {"wide": [False]}, {"k": True}, {"side": "big"}, {"act": 1}],
)
def test_a_value_of_another_type_is_refused(given):
    ((name, value),) = given.items()
    with pytest.raises(CallError, match=f"the var {name} must be"):
        convplan.check(NET, vars=given)
    with pytest.raises(CallError, match=f"the var {name} must be"):
        convplan.solve_fit(NET, {name: [value]}, maximize="params")


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({"vars": {"wide": False}}, (1, 6, 6, 8)),
        ({"vars": {"k": [3, 5]}}, (1, 6, 4, 64)),
        ({"vars": {"p": "same"}}, (1, 8, 8, 64)),
        ({"vars": {"k": 5}, "input": 10}, (1, 6, 6, 64)),
        ({"vars": {"half": 5}, "input": 10}, (1, 8, 8, 64)),
        ({"vars": {"n": 2}, "input": 10}, (2, 8, 8, 64)),
        ({"vars": {"half": 5}, "batch": 3}, (3, 8, 8, 64)),
        ({"input": "3x9x9x4", "batch": 3}, (3, 7, 7, 64)),
        ({"vars": {"wide": np.False_, "k": np.array([3, 5])}}, (1, 6, 4, 8)),
        ({"input": np.array([9, 10]), "batch": np.int64(2)}, (2, 7, 8, 64)),
        ({"input": np.int32(9), "limits": {"params": np.int64(10**6)}}, (1, 7, 7, 64)),
    ],
)
def test_changes_that_take_effect(options, shape):
    assert convplan.plan(NET, **options).layers[0].shape == shape


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vars": {"side": 12}, "input": 10}, "side .* --input"),
        ({"vars": {"half": 6}, "input": "4x10x10:CHW"}, "half .* --input"),
        ({"vars": {"n": 2}, "batch": 3}, "n .* --batch"),
        ({"input": "2x9x9x4", "batch": 3}, "batch of 2"),
        ({"limits": {"params": 5, "PARAMS": 6}}, "given twice"),
    ],
)
def test_a_change_that_another_would_undo(options, message):
    with pytest.raises(CallError, match=message):
        convplan.check(NET, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input": 10}, "--input replaces"),
        ({"vars": {"side": 9}}, "both set and varied"),
        ({"minimize": "macs"}, "given twice"),
        ({"minimize": "params", "top": 1}, "one objective"),
    ],
)
def test_a_search_that_would_ignore_an_option(options, message):
    with pytest.raises(CallError, match=message):
        convplan.solve_fit(NET, {"side": [10, 12, 14]}, maximize="macs", **options)


@pytest.mark.parametrize("values", [np.arange(1, 6), range(1, 6), list(np.arange(1.0, 6.0))])
def test_a_search_over_arrays_and_ranges(values):
    found = convplan.solve_fit(NET, {"k": values}, maximize="params", limits={"params": 5000})
    assert found.best[0].to_json()["vars"] == {"k": 4}
    assert found.best[0].totals.params == 4 * 4 * 4 * 64 + 64


@pytest.mark.parametrize(
    ("sizes", "working"),
    [
        (range(1, 8), (5, 6, 7)),
        (range(2, 11, 4), (6, 10)),
        (range(4, 6), (5,)),
        (np.arange(2, 11, 4), (6, 10)),
        (np.array([1, 6]), (5, 6)),
    ],
)
def test_input_sizes_in_a_range(sizes, working):
    assert convplan.solve_input(chain("9:L conv:1,k=5"), range=sizes).axes[0].sizes == working


def test_numpy_values_in_a_spec():
    layers = [{"type": "conv", "filters": np.int64(2), "kernel": np.array([3]), "bias": np.False_}]
    spec = {"input": {"shape": np.array([9, 4]), "layout": "LC"}, "layers": layers}
    assert convplan.plan(spec).totals.params == 3 * 4 * 2


def test_a_result_is_true_only_where_it_succeeded():
    assert convplan.check(chain("9:L conv:1,k=5"))
    failed = convplan.check(chain("4:L conv:1,k=5"))
    assert not failed
    assert "error[empty-output]" in repr(failed)
    assert not convplan.solve_fit(NET, {"k": [3]}, maximize="params", limits={"params": 1})
    assert not convplan.solve_input(chain("9:L conv:1,k=5"), same_size=True)


@pytest.mark.parametrize(("value", "expected"), [("no", ["text-as-flag"]), (False, [])])
def test_text_for_a_blocks_flag(value, expected):
    layers = [{"type": "dense", "units": "${64 if wide else 8}"}]
    spec = chain("4:C", blocks={"head": {"vars": {"wide": True}, "layers": layers}})
    assert rules(spec | {"layers": [{"type": "head", "wide": value}]}) == expected
