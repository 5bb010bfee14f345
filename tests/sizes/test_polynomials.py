"""Proofs through an axis that mixes height and width, against planning each size."""

from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convplan
from convplan.planner.expand import expand
from convplan.planner.expansion import Request
from convplan.sizes.search import find_sizes
from convplan.sizes.trial import Demands, Inputs
from convplan.spec.arguments import Sized
from convplan.spec.model import Spec

LONGEST = 18
WINDOWS = st.fixed_dictionaries(
    {
        "type": st.just("conv"),
        "filters": st.just(4),
        "kernel": st.integers(1, 3),
        "stride": st.lists(st.integers(1, 3), min_size=2, max_size=2),
        "padding": st.sampled_from(["valid", "same", "half"]),
    }
)


def flattened(name, source):
    return {"type": "reshape", "name": name, "from": source, "shape": [4, -1], "layout": "CL"}


def learned(name, length):
    return {"type": "parameter", "name": name, "shape": [4, length], "layout": "CL"}


def sizes_of(name, *axes):
    return [f"${{shape('{name}')[{axis}]}}" for axis in axes]


def endings(number):
    """What networks do with the sequences `p` and `q`, which are the maps `a` and `b`."""
    token = [learned("t", 1), {"type": "concat", "name": "s", "from": ["t", "p"], "axis": "L"}]
    return [
        [{"type": "attention", "from": ["p", "q"], "heads": 2}],
        [{"type": "add", "from": ["p", "q"]}],
        [*token, learned("table", number), {"type": "add", "from": ["s", "table"]}],
        [
            *token,
            {"type": "slice", "axis": "L", "start": 1},
            {"type": "add", "from": ["slice1", "q"]},
        ],
        [{"type": "view", "from": "p", "shape": [4, *sizes_of("b", 1, 2)]}],
        [{"type": "view", "from": "p", "shape": [-1, *sizes_of("b", 1, 2)]}],
        [{"type": "view", "from": "p", "shape": [-1, number]}],
        [{"type": "gather", "from": "p", "axis": "L", "index": number - 1}],
        [{"type": "slice", "from": "p", "axis": "L", "start": number - 1}],
        [{"type": "split", "from": "p", "axis": "L", "parts": 2}],
        [{"type": "concat", "from": ["p", "q"], "axis": "L"}, {"type": "lstm", "units": 2}],
        [
            {"type": "transpose", "from": "p", "order": [1, 0]},
            {"type": "matmul", "from": ["transpose1", "q"]},
            {"type": "view", "shape": [*sizes_of("p", 1), *sizes_of("p", 1)]},
        ],
    ]


def network(first, second, ending):
    layers = [first | {"name": "a"}, second | {"name": "b", "from": "input"}]
    layers += [flattened("p", "a"), flattened("q", "b"), *ending]
    return {"input": {"shape": [1, 6, 6], "layout": "CHW"}, "layers": layers}


def runs(spec, height, width):
    return not expand(Request(Spec(spec), {None: Sized((height, width))})).errors


@settings(max_examples=60)
@given(
    WINDOWS,
    WINDOWS,
    st.booleans(),
    st.integers(1, 13).flatmap(lambda n: st.sampled_from(endings(n))),
)
def test_a_proof_agrees_with_planning_each_size(first, second, alike, ending):
    spec = network(first, first if alike else second, ending)
    request = Request(Spec(spec))
    found = find_sizes(request, Inputs.of(expand(request)), Demands(), budget=20_000)
    if found is None:  # no proof is claimed
        return
    sides = range(1, LONGEST + 1)
    claimed = {
        sizes
        for heights, widths in found.combinations or [found.sets]
        for sizes in product(heights.within(sides), widths.within(sides))
    }
    assert claimed == {sizes for sizes in product(sides, sides) if runs(spec, *sizes)}


@pytest.mark.parametrize("index", [0, 1, 2, 3, 4, 5, 10, 11])
def test_the_usual_uses_of_a_sequence_are_proved(index):
    patches = {"type": "conv", "filters": 4, "kernel": 2, "stride": 2}
    found = convplan.solve_input(network(patches, patches, endings(10)[index]))
    assert found.proved
    assert found.nearest == (6, 6)


def test_what_one_axis_asks_of_the_other_may_depend_on_its_size():
    # An odd number of rows needs an even number of columns, to give two equal parts.
    rows = {"type": "conv", "filters": 4, "kernel": 1, "stride": [3, 1]}
    found = convplan.solve_input(network(rows, rows | {"stride": [2, 1]}, endings(1)[9]))
    assert not (found.proved and found.independent)


def test_a_table_of_positions_ties_the_axes():
    found = convplan.solve_input("zoo:vit_b_16")
    assert found.proved
    assert [axis.rule for axis in found.axes] == ["224 to 239"] * 2
    # 196 patches can be laid out in as many ways as 196 has divisors.
    assert len(found.combinations) == sum(196 % rows == 0 for rows in range(1, 197))


@pytest.mark.parametrize("name", ["yolov8n", "mobilevit_s"])
def test_a_limit_on_a_hybrid_is_proved(name):
    found = convplan.solve_input(f"zoo:{name}", limits={"macs": "500M"})
    assert found.proved
    assert convplan.plan(f"zoo:{name}", input=found.largest).totals.macs <= 500_000_000
    assert convplan.plan(f"zoo:{name}", input=found.largest[0] + 64).totals.macs > 500_000_000
