"""Each tool's MACs beside those of PyTorch's own counter: python -m benchmarks.counts"""

import contextlib
import io
import tempfile
import warnings
from pathlib import Path

import onnx_tool
import thop
import torch
import torchinfo
import torchvision
from fvcore.nn import FlopCountAnalysis
from tabulate import tabulate
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

import convplan

MODELS = {
    "ResNet-50": (torchvision.models.resnet50, (1, 3, 224, 224)),
    "ViT-B/16": (torchvision.models.vit_b_16, (1, 3, 224, 224)),
    "Transposed convolution": (
        lambda: nn.Sequential(nn.ConvTranspose2d(64, 32, 4, stride=2, padding=1)),
        (1, 64, 16, 16),
    ),
    "LSTM": (lambda: nn.Sequential(nn.LSTM(64, 128, batch_first=True)), (1, 100, 64)),
}


def by_pytorch(model: nn.Module, x: Tensor) -> float:
    # On the CPU, the counter misses fused attention and LSTMs.
    with FlopCounterMode(display=False) as counter:
        model.to("meta")(x.to("meta"))
    return counter.get_total_flops() / 2


def by_convplan(model: nn.Module, x: Tensor) -> float:
    return convplan.plan(model, input=tuple(x.shape)).totals.macs


def by_torchinfo(model: nn.Module, x: Tensor) -> float:
    return torchinfo.summary(model, input_data=x, verbose=0).total_mult_adds


def by_thop(model: nn.Module, x: Tensor) -> float:
    macs, _params = thop.profile(model, (x,), verbose=False)
    return macs


def by_fvcore(model: nn.Module, x: Tensor) -> float:
    analysis = FlopCountAnalysis(model, x)
    return analysis.unsupported_ops_warnings(False).uncalled_modules_warnings(False).total()


def by_onnx_tool(model: nn.Module, x: Tensor) -> float:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        path = str(Path(folder) / "model.onnx")
        torch.onnx.export(model, (x,), path, dynamo=False)
        graph = onnx_tool.Model(path).graph
        graph.shape_infer(None)
        graph.profile()
    return graph.macs[0]


TOOLS = {
    "convplan": by_convplan,
    "torchinfo": by_torchinfo,
    "ultralytics-thop": by_thop,
    "fvcore": by_fvcore,
    "onnx-tool": by_onnx_tool,
}


def main() -> None:
    warnings.simplefilter("ignore")
    rows = []
    for name, (build, shape) in MODELS.items():
        x = torch.zeros(shape)
        expected = by_pytorch(build().eval(), x)
        shares = [count(build().eval(), x) / expected for count in TOOLS.values()]
        rows.append([name, f"{expected:,.0f}", *(f"{share:.1%}" for share in shares)])
    print(tabulate(rows, ["Model", "PyTorch's MACs", *TOOLS], "github", disable_numparse=True))


if __name__ == "__main__":
    main()
