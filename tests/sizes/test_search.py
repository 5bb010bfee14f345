"""`solve input` against brute force, and its symbolic arithmetic against integers."""

import math
import operator
import re
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convplan
from convplan.planner.expand import expand
from convplan.planner.expansion import Request
from convplan.sizes.sets import SizeSet
from convplan.sizes.stairs import ENDLESS, NeedsSplit, SizeRun, Stairs
from convplan.sizes.trial import Inputs
from convplan.spec.model import Spec
from tests.frameworks.networks import chains, graphs
from tests.helpers import cases, chain

REPORTS = {case["id"]: case["spec"] for case in cases("field-reports")}


def solve(spec, **options):
    is_words = isinstance(spec, str) and not spec.startswith("zoo:")
    return convplan.solve_input(chain(spec) if is_words else spec, **options)


def test_every_length_at_which_an_encoder_decoder_runs():
    (case,) = cases("input-sizes")
    (axis,) = solve(case["spec"], range=(1, 200)).axes
    assert list(axis.sizes) == case["expected"]["sizes_1_to_200"]
    assert axis.rule == "at least 14"


@pytest.mark.parametrize(
    ("spec", "options", "rules", "nearest", "output"),
    [
        (REPORTS["keras-four-blocks-on-28"], {}, ["at least 46"] * 2, (46,), "⌊(n + 2) / 16⌋ − 2"),
        (REPORTS["unet-358-concat"], {}, ["multiples of 8"] * 2, (352, 360), "n"),
        (REPORTS["autoencoder-23-returns-20"], {"same_size": True}, ["8k + 4"] * 2, (20, 28), "n"),
        (REPORTS["c3d-too-few-frames"], {}, ["16 to 31", "96 to 127", "96 to 127"], (16,), "1"),
        ("zoo:unet", {"exact": True}, ["16k + 12, at least 188"] * 2, (556, 588), "n − 184"),
        ("zoo:resnet50", {}, ["any size"] * 2, (223, 225), "⌈n / 32⌉"),
        ("zoo:lenet5", {"input": "28x28"}, ["32 to 35"] * 2, (32,), "5"),
        ("8:L conv_transpose:1,k=3,s=2", {}, ["any size"], (7, 9), "2n + 1"),
        ("8:L max_pool:3,s=2", {"exact": True}, ["2k + 1, at least 3"], (7, 9), "(n − 1) / 2"),
        ("8:L max_pool:1000000000", {}, ["at least 1000000000"], (10**9,), None),
    ],
)
def test_rules(spec, options, rules, nearest, output):
    found = solve(spec, **options)
    assert found.proved
    assert [axis.rule for axis in found.axes] == rules
    assert (found.axes[0].nearest, found.axes[0].output) == (nearest, output)


def test_tied_axes_give_every_combination():
    found = solve("zoo:lenet5")
    assert not found.independent
    # 16 channels of h × w make 400 features, where h = ⌊(n − 12) / 4⌋.
    assert {(way["H"], way["W"]) for way in found.combinations} == {
        (f"{4 * h + 12} to {4 * h + 15}", f"{4 * w + 12} to {4 * w + 15}")
        for h, w in [(1, 25), (5, 5), (25, 1)]
    }


@pytest.mark.parametrize(
    ("spec", "conflicts"),
    [
        (REPORTS["fc-in-features-1050"], ("dense1",)),
        ("20:L crop:20 flatten:from=input dense:1,in_features=10", ("crop1", "dense1")),
    ],
)
def test_no_solution_names_the_layers(spec, conflicts):
    found = solve(spec)
    assert (found.nearest, found.conflicts) == (None, conflicts)


def test_a_network_that_depends_on_the_size_is_only_searched():
    spec = chain("8:L flatten")
    spec["layers"].append({"type": "dense", "units": "${in_channels / 4}"})
    found = solve(spec, range=(1, 20))
    assert not found.proved
    assert found.axes[0].sizes == (4, 8, 12, 16, 20)
    assert "searched from 1 to 20" in found.axes[0].rule


def test_axes_that_meet_in_a_broadcast_are_not_taken_as_independent():
    found = solve("4x4x1:HWC permute:order=WHC multiply:from=input+permute1", range=(1, 9))
    assert (found.proved, found.axes[0].sizes) == (False, (1, 4))


def test_inputs_of_one_size_part_if_they_must():
    spec = chain("1:L max_pool:2,from=b add:from=a+max_pool1")
    del spec["input"]
    spec["inputs"] = {name: {"shape": [8], "layout": "L"} for name in "ab"}
    a, b = solve(spec).nearest
    assert b // 2 == a


def test_the_sizes_within_a_limit():
    # Each output takes 3 × 4 multiply-adds.
    (axis,) = solve("8:L conv:4,k=3", limits={"macs": 120}, range=(1, 50)).axes
    assert axis.sizes == tuple(range(3, 13))


def test_a_fault_that_no_size_mends_is_an_error():
    with pytest.raises(convplan.SpecError, match="kernal"):
        solve("8:L conv:4,kernal=3")


def value_of(formula, n):
    text = formula.partition(", which")[0].replace("−", "-")
    text = re.sub(r"(\d)([n⌊⌈])", r"\1*\2", text)
    text = text.replace("⌊", "floor(").replace("⌈", "ceil(").replace("⌋", ")").replace("⌉", ")")
    return eval(text, {"n": n, "floor": math.floor, "ceil": math.ceil})


def brute_force(spec, sizes, exact):
    """The shapes by layer at these sizes, or None where they fail."""
    request = Request(Spec(spec))
    graph = expand(Inputs.of(expand(request)).request(request, sizes))
    if graph.errors:
        return None
    if exact and not all(n.layer.is_exact([x.shape for x in n.operands]) for n in graph.nodes):
        return None
    return {node.name: node.shape for node in (*graph.inputs, *graph.nodes)}


@settings(max_examples=150)
@given(chains() | graphs(), st.booleans())
def test_equals_brute_force(spec, exact):
    if not Inputs.of(expand(Request(Spec(spec)))).axes:
        return
    found = solve(spec, exact=exact, range=(1, 30))
    if found.nearest is None:
        sizes = product(range(1, 31, 1 if len(found.axes) == 1 else 7), repeat=len(found.axes))
        assert not found.proved or not any(brute_force(spec, at, exact) for at in sizes)
        return
    for index, axis in enumerate(found.axes):
        for n in range(1, 31):
            at = [*found.nearest[:index], n, *found.nearest[index + 1 :]]
            shapes = brute_force(spec, at, exact)
            assert (n in axis.sizes) == bool(shapes)
            if shapes and axis.output and len(spec.get("inputs", [])) < 2:
                assert shapes[found.output].spatial[index] == value_of(axis.output, n)


STAIRS = st.tuples(
    st.integers(-6, 6).filter(bool), st.integers(-30, 30), st.integers(1, 5), st.integers(0, 9)
)
OPERATIONS = [operator.add, operator.sub, operator.lt, operator.gt, operator.eq]


@settings(max_examples=1000)
@given(
    STAIRS,
    STAIRS | st.integers(1, 12),
    st.sampled_from([*OPERATIONS, operator.floordiv, operator.mod]),
)
def test_symbolic_arithmetic_holds_for_its_whole_run(left, right, operation):
    def value(term, k):
        return term if isinstance(term, int) else term[0] * ((k + term[3]) // term[2]) + term[1]

    run = SizeRun()
    right = right if operation in OPERATIONS or isinstance(right, int) else right[2]
    try:
        result = operation(
            Stairs(run, *left), right if isinstance(right, int) else Stairs(run, *right)
        )
    except NeedsSplit as split:
        result = split
    if isinstance(result, NeedsSplit):
        assert result.factor > 1
        return
    assert run.length > 0
    for k in range(min(run.length, 300)):
        actual = result.at(k) if isinstance(result, Stairs) else result
        assert actual == operation(value(left, k), value(right, k))


@pytest.mark.parametrize(
    ("runs", "rule"),
    [
        ([range(5, 9), range(9, ENDLESS, 2), range(10, ENDLESS, 2)], "at least 5"),
        ([range(16, ENDLESS, 16), range(24, ENDLESS, 16)], "multiples of 8, at least 16"),
        ([range(1, 4), range(12, ENDLESS, 4)], "1 to 3; or multiples of 4, at least 12"),
        ([range(8, ENDLESS, 4), range(7, ENDLESS, 4)], "4k or 4k + 3, at least 7"),
        ([range(r, ENDLESS, 8) for r in (1, 2, 3, 4, 6)], "8k + (1 to 4, 6)"),
        ([range(4, 20, 4), range(30, 31)], "4 to 16 in steps of 4 or 30"),
    ],
)
def test_wording_of_rules(runs, rule):
    assert SizeSet(runs).rule == rule


def test_where_only_the_demands_leave_no_size_the_answer_without_them_is_given():
    found = convplan.solve_input(chain("9:L conv:1,k=5"), same_size=True)
    assert not found
    assert found.without_demands.axes[0].rule == "at least 5"
    assert found.to_json()["without_demands"]["nearest"] == (9,)
    assert convplan.solve_input(chain("9:L conv:1,k=5"), exact=True).without_demands is None
