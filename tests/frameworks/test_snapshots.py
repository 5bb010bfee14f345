"""What is printed for broken models in Python, and the specs of public models.

The versions of the libraries are those of .ci/constraints.txt.
"""

from pathlib import Path

import pytest

from tests.frameworks.bug_reports import REPORTS
from tests.snapshots import transcript

pytest.importorskip("timm")

TORCHVISION = [
    "alexnet", "convnext_tiny", "densenet121", "efficientnet_b0", "efficientnet_v2_s", "maxvit_t",
    "mnasnet0_5", "mobilenet_v2", "mobilenet_v3_small", "regnet_y_400mf", "resnet50",
    "resnext50_32x4d", "shufflenet_v2_x0_5", "squeezenet1_1", "swin_t", "vgg11_bn", "vit_b_32",
    "segmentation.lraspp_mobilenet_v3_large",
]  # fmt: skip
TIMM = [
    "cait_xxs24_224", "coat_lite_tiny", "deit_tiny_distilled_patch16_224", "ecaresnet26t",
    "edgenext_xx_small", "ghostnet_050", "levit_128s", "mixer_s32_224", "mobilevit_xxs",
    "nf_regnet_b0", "pit_ti_224", "poolformer_s12", "pvt_v2_b0", "repvgg_a0", "resnest14d",
    "swin_tiny_patch4_window7_224", "xcit_nano_12_p16_224",
]  # fmt: skip
SOURCES = {name: f"torchvision.models:{name}" for name in TORCHVISION} | {
    name: f"timm:create_model --arg model_name={name}" for name in TIMM
}


@pytest.mark.parametrize("name", SOURCES)
def test_public_model(name, convplan, snapshot):
    assert transcript(convplan, f"import {SOURCES[name]} --input 3x224x224:CHW") == snapshot


@pytest.mark.parametrize("name", ["lenet5", "mobilenet_v2", "unet", "crnn", "vit_b_16"])
def test_model_file(name, convplan, snapshot):
    convplan("export", f"zoo:{name}", "--to", "onnx", "-o", "net.onnx")
    assert transcript(convplan, "import net.onnx", f"diff zoo:{name} net.onnx") == snapshot


@pytest.mark.parametrize("name", ["MobileNetV2", "EfficientNetB0", "ConvNeXtTiny"])
def test_keras_application(name, convplan, snapshot):
    command = f"import keras.applications:{name} --arg weights=None"
    assert transcript(convplan, command) == snapshot


@pytest.mark.parametrize(
    "report", [one for one in REPORTS if one.rule != "ok"], ids=lambda report: report.name
)
def test_broken_model(report, convplan, snapshot):
    Path("model.py").write_text(report.code, encoding="utf-8")
    assert transcript(convplan, f"check model.py -q {report.words}".rstrip()) == snapshot
