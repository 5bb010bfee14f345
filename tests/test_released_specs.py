"""Specs as they stood in the first release. They are never edited, and must keep their figures."""

import pytest

import convplan
from tests.helpers import ROOT

# Parameters and MACs are those that PyTorch counts for each network.
FIGURES = {
    "cat_classifier": (27_301, 2_796_590),
    "shufflenet_v2_x1_0": (2_278_604, 144_907_992),
    "unet": (31_030_658, 150_428_424_448),
}


@pytest.mark.parametrize("name", FIGURES)
def test_a_released_spec_opens_with_its_figures(name):
    plan = convplan.plan(ROOT / "tests" / "released" / f"{name}.toml")
    assert plan.diagnostics == ()
    assert (plan.totals.params, plan.totals.macs) == FIGURES[name]
