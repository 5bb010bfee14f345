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


@pytest.mark.parametrize(
    ("size", "macs", "positions"),
    [((320, 320), 1_092_998_400, 2100), ((384, 448), 1_836_237_312, 3528)],
)
def test_yolov8n_has_the_figures_of_ultralytics(size, macs, positions):
    """They are those of Ultralytics 8.4's DetectionModel, under PyTorch's FLOP counter."""
    plan = convplan.plan("zoo:yolov8n", input=(3, *size), batch=1)
    assert (plan.totals.params, plan.totals.macs) == (3_157_200, macs)
    height, width = size
    maps = [(1, 8 * stride, height // stride, width // stride) for stride in (8, 16, 32)]
    assert list(plan.outputs.values()) == [*((1, n, positions) for n in (84, 64, 80)), *maps]


def test_yolov8n_fails_at_357_as_in_ultralytics():
    checked = convplan.check("zoo:yolov8n", input=(3, 357, 357))
    assert {found.rule for found in checked.diagnostics} >= {"join-mismatch"}
