"""`diff` tells whether a shipped ONNX model is still the planned network."""

import pytest

import convplan
from tests.helpers import chain

pytest.importorskip("onnx")

NAMES = ["cat_classifier", "googlenet", "shufflenet_v2_x1_0", "tcn", "text_cnn", "unet3d"]


@pytest.fixture
def shipped(tmp_path):
    def export(spec, **options):
        path = tmp_path / "model.onnx"
        path.write_bytes(convplan.export(spec, "onnx", **options))
        return path

    return export


@pytest.mark.parametrize("name", NAMES)
def test_an_exported_spec_is_the_same_network(shipped, name):
    assert convplan.diff(f"zoo:{name}", shipped(f"zoo:{name}")).same


def test_what_the_exporter_spells_otherwise(shipped):
    spec = chain("20x20x3:HWC conv:4,k=3,p=1,padding_mode=reflect crop:size=12 adaptive_avg_pool:4")
    spec["layers"] += [{"type": "average", "from": ["adaptive_avg_pool1"] * 3}]
    assert convplan.diff(shipped(spec, batch=8), spec).same


def test_a_model_that_has_drifted(shipped):
    (change,) = convplan.diff("zoo:text_cnn", shipped("zoo:text_cnn", vars={"classes": 5})).changes
    assert (change.old_name, change.settings) == ("dense1", {"units": (2, 5)})


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v2", "densenet121"])
def test_torchvision_as_pytorch_exports_it(tmp_path, name):
    torch, models = pytest.importorskip("torch"), pytest.importorskip("torchvision.models")
    model, path = models.get_model(name).eval(), tmp_path / "model.onnx"
    torch.manual_seed(0)
    for array in model.parameters():  # the exporter would share arrays that are equal
        array.data.normal_()
    torch.onnx.export(model, (torch.zeros(1, 3, 224, 224),), path, dynamo=False)
    result = convplan.diff(f"zoo:{name}", path)
    assert (result.same, "folded" in result.notes[-1]) == (True, True)
    assert not convplan.diff(f"zoo:{name}", path, vars={"classes": 10}).same
