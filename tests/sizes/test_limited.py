"""`solve input` under limits, against arithmetic and against planning each size."""

import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convplan
from convplan.planner.count import Tally
from convplan.planner.expand import expand
from convplan.planner.expansion import Request
from convplan.sizes.limited import last_true
from convplan.sizes.trial import Inputs
from convplan.spec.model import FIGURES, Spec
from convplan.targets import DEVICE_FIGURES
from tests.frameworks.networks import chains, graphs
from tests.helpers import chain

IDEAL_FIGURES = [figure for figure in FIGURES if figure not in DEVICE_FIGURES]


def solve(words, **limits):
    return convplan.solve_input(chain(words), limits=limits)


@pytest.mark.parametrize("side", [8, 1024, 10**6])
def test_the_answer_is_found_from_any_present_size(side):
    # 864 MACs for each of (n − 2)² positions: 240² × 864 ≤ 50M < 241² × 864.
    found = solve(f"{side}x{side}x3:HWC conv:32,k=3", macs="50M")
    assert (found.proved, found.independent, found.largest) == (True, False, (242, 242))
    other = min(side, 242)
    assert found.nearest == (other, other)
    assert found.axes[0].rule == f"3 to {50_000_000 // (864 * (other - 2)) + 2}"


def test_a_limit_that_every_size_keeps_or_breaks():
    words = "9x9x3:HWC conv:4,k=3"  # 112 parameters
    assert [axis.rule for axis in solve(words, params=112).axes] == ["at least 3"] * 2
    none = solve(words, params=111)
    assert (none.proved, none.nearest, none.conflicts) == (True, None, ("the limit on params",))


def test_tied_axes_keep_the_combinations_within_the_limit():
    # h × w = 4 after the convolution. Its input has 18 values for 1 × 4, and 16 for 2 × 2.
    words = "3x6x1:HWC conv:1,k=3 flatten dense:1,in_features=4"
    found = solve(words, activation_memory=4 * (16 + 4))
    assert (found.nearest, found.combinations) == ((4, 4), ({"H": "4", "W": "4"},))


def test_a_figure_that_falls_again_is_searched():
    # The slice keeps 1, 2, 3, 4, 4, 4, 3, 2 and 1 values of 1 to 9.
    found = solve("5:L slice:start=-4,stop=6,axis=L conv:1,k=1", macs=2)
    assert (found.proved, found.axes[0].sizes) == (False, (1, 2, 8, 9))


def test_a_search_goes_to_where_the_limit_falls():
    found = solve("1000000:L upsample:0.7 conv:1,k=1", macs=7003)
    assert not found.proved
    assert found.nearest == (10_005,)  # 0.7 × 10,006 is over 7,004


@pytest.mark.parametrize("last", [0, 1, 7, 1000, 2**40])
@pytest.mark.parametrize("guess", [1, 7, 2**40])
def test_last_true(last, guess):
    assert last_true(lambda size: size <= last, guess) == last


@settings(max_examples=200)
@given(chains() | graphs(), st.sampled_from(IDEAL_FIGURES), st.sampled_from([0.5, 1, 2]))
def test_equals_planning_each_size(spec, figure, share):
    request = Request(Spec(spec))
    inputs = Inputs.of(expand(request))

    def value(sizes):
        graph = expand(inputs.request(request, sizes))
        return None if graph.errors else Tally(graph).totals().figure(figure)

    limit = max(int(share * (value([axis.size for axis in inputs.axes]) or 0)), 1)
    if not inputs.axes:
        return
    found = convplan.solve_input(spec, limits={figure: limit}, range=(1, 24))
    start = found.nearest or [axis.size for axis in inputs.axes]
    for index, axis in enumerate(found.axes):
        values = {n: value([*start[:index], n, *start[index + 1 :]]) for n in range(1, 25)}
        assert list(axis.sizes) == [n for n, v in values.items() if v is not None and v <= limit]


def test_no_length_overflows_on_32_bit_python(monkeypatch):
    def short_len(items):
        if len(items) >= 2**31:
            raise OverflowError
        return len(items)

    convplan.solve_input("zoo:lenet5")  # loads the modules
    for name, module in sys.modules.items():
        if name.startswith("convplan."):
            monkeypatch.setattr(module, "len", short_len, raising=False)
    assert convplan.solve_input("zoo:unet", exact=True).axes[0].rule == "16k + 12, at least 188"
    assert solve("8:L conv:1,k=1", macs=10**10).axes[0].rule == f"1 to {10**10}"
    assert convplan.plan(chain(f"{2**33}:L max_pool:{2**32}")).totals.receptive_field == (2**32,)
    with pytest.raises(convplan.SpecError, match="10 million"):
        convplan.solve_input("zoo:unet", range=(1, 2**40))


def test_a_field_that_is_the_whole_input_after_a_gate():
    found = convplan.solve_input("zoo:efficientnet_b0", limits={"receptive_field": 100})
    assert (found.proved, found.largest) == (True, (100, 100))
