import pytest

import convplan
from tests.helpers import SPECS, cases, errors, findings

FILES = ["worked-examples", "chains", "graphs", "receptive-fields", "field-reports"]
CASES = {
    f"{name}-{case.get('id', i)}": case for name in FILES for i, case in enumerate(cases(name))
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_case(case):
    expected = case["expected"]
    if "fails_at" in expected:
        first = errors(case["spec"])[0]
        assert first.layer == expected["fails_at"]
        assert first.help
        return
    plan = convplan.plan(case["spec"])
    shapes = {layer.name: list(layer.shape) for layer in plan.layers}
    assert expected.get("shapes", {}).items() <= shapes.items()
    for figure in expected.keys() & {"params", "buffers", "macs"}:
        assert getattr(plan.totals, figure) == expected[figure]
    if "receptive_field" in expected:
        assert list(plan.layers[-1].receptive_field) == expected["receptive_field"]


@pytest.mark.parametrize("case", cases("zoo"), ids=lambda case: case["model"])
def test_zoo_matches_torchvision(case):
    plan = convplan.plan(f"zoo:{case['model']}")
    assert plan.inputs["input"] == (tuple(case["input"]["shape"]), case["input"]["layout"])
    assert list(plan.layers[-1].shape) == case["output"]
    assert plan.totals[:3] == (case["params"], case["buffers"], case["macs"])


def test_original_unet():
    plan = convplan.plan("zoo:unet")
    assert plan.outputs == {"scores": (388, 388, 2)}
    assert (plan.totals.params, plan.totals.macs) == (31_030_658, 150_428_424_448)


@pytest.mark.parametrize("path", SPECS, ids=lambda path: path.stem)
def test_bundled_specs_have_no_findings(path):
    assert findings(path) == ()
