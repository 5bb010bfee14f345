"""Checking, planning and solving, beside torchinfo and onnx-tool."""

import gc
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
import torchinfo
import torchvision

import convplan
from benchmarks.harness import (
    CONVPLAN,
    ROOT,
    Result,
    calls,
    faster,
    processes,
    python,
    within,
    within_memory,
)

RESNET = ROOT / "specs" / "resnet50.toml"
TORCHINFO = """
import torchinfo, torchvision
torchinfo.summary(torchvision.models.resnet50(), (1, 3, 224, 224))
"""
ONNX_TOOL = "import onnx_tool, sys; onnx_tool.model_profile(sys.argv[1])"
FLOOR = """
import click, pydantic, tabulate, tomli
class Model(pydantic.BaseModel):
    size: int
"""


def _resnet(folder: Path) -> Iterator[Result]:
    model, sample = torchvision.models.resnet50().eval(), torch.zeros(1, 3, 224, 224)
    onnx_file, broken = folder / "resnet50.onnx", folder / "broken.toml"
    torch.onnx.export(model, (sample,), onnx_file, external_data=False, verbose=False)
    text = RESNET.read_text(encoding="utf-8")
    broken.write_text(text.replace('stride = "${stride}", act', "act"), encoding="utf-8")
    unet = ROOT / "specs" / "unet.toml"
    costs = processes(
        {
            "check": [CONVPLAN, "check", RESNET],
            "floor": python(FLOOR),
            "broken": [CONVPLAN, "check", broken],
            "onnx-tool": python(ONNX_TOOL, onnx_file),
            "report": [CONVPLAN, "report", onnx_file],
            "torchinfo": python(TORCHINFO),
            "solve": [CONVPLAN, "solve", "input", RESNET],
            "check unet": [CONVPLAN, "check", unet],
            "solve unet": [CONVPLAN, "solve", "input", unet, "--exact"],
        },
        rounds=11,
        failing=["broken"],
    )
    took = {name: cost.seconds for name, cost in costs.items()}
    work, ours, memory = "`check` ResNet-50, whole process", took["check"], costs["check"].megabytes
    yield faster(work, ours, "onnx-tool", took["onnx-tool"], 2)
    yield faster("the same", ours, "torchinfo", took["torchinfo"], 20)
    yield within("the same", ours, "importing its libraries", took["floor"], 1.25)
    theirs = f"torchinfo: {costs['torchinfo'].megabytes:.0f} MB"
    yield Result("its peak memory", f"{memory:.0f} MB", theirs, "", "< 45 MB", memory < 45)
    yield within("`check` with an error, help included", took["broken"], "clean", ours, 2)
    yield faster("`report resnet50.onnx`", took["report"], "onnx-tool", took["onnx-tool"], 1)
    yield within("`solve input` ResNet-50", took["solve"], "`check`", ours, 2)
    yield within(
        "`solve input --exact` U-Net", took["solve unet"], "`check`", took["check unet"], 2
    )

    warm = calls(
        {
            "plan": lambda: convplan.plan(RESNET),
            "summary": lambda: torchinfo.summary(model, input_data=sample, verbose=0),
        },
        rounds=31,
    )
    yield faster("`plan()` ResNet-50, warm", warm["plan"], "torchinfo", warm["summary"], 20)


def _folder(folder: Path) -> Iterator[Result]:
    specs = [
        path for path in sorted(RESNET.parent.glob("*.toml")) if b"[blocks." in path.read_bytes()
    ]
    (many := folder / "many").mkdir()
    for number in range(1000):
        shutil.copy(specs[number % len(specs)], many / f"{number}.toml")
    costs = processes({"many": [CONVPLAN, "check", many], "one": [CONVPLAN, "check", RESNET]}, 3)
    yield within("`check` 1,000 zoo specs", costs["many"].seconds, "one", costs["one"].seconds, 40)


def _long_spec(form: str, layers: int) -> str:
    conv = 'type = "conv", filters = 8, kernel = 3, padding = 1'
    if form == "repeats":
        entries = [f"{conv}, repeat = {layers}"]
    elif form == "a chain":
        entries = [conv] * layers
    else:
        entries = []
        for n in range(1, layers // 2 + 1):
            sources = [f"conv{earlier}" for earlier in range(max(n - 8, 1), n + 1)]
            entries += [conv, f'type = "concat", from = {["input", *sources]}']
    lines = "".join(f"{{ {entry} }},\n" for entry in entries)
    return f'input = {{ shape = [8, 16, 16], layout = "CHW" }}\nlayers = [\n{lines}]\n'


def _scaling(folder: Path) -> Iterator[Result]:
    for form in ("a chain", "repeats", "dense skips"):
        commands = {}
        for layers in (10_000, 100_000):
            (path := folder / f"{layers}.toml").write_text(_long_spec(form, layers))
            commands[str(layers)] = [CONVPLAN, "check", path]
        small, large = processes(commands, 3).values()
        yield within(
            f"`check` 100,000 layers as {form}", large.seconds, "10,000", small.seconds, 11
        )
        yield within_memory("its peak memory", large.megabytes, "10,000", small.megabytes, 11)


def _fit() -> Iterator[Result]:
    grid = {"width": [n / 10 for n in range(3, 15)], "resolution": list(range(96, 257, 32))}

    def by_hand() -> None:
        for width in grid["width"]:
            for size in grid["resolution"]:
                model = torchvision.models.mobilenet_v2(width_mult=width)
                torchinfo.summary(model, (1, 3, size, size), verbose=0)

    def ours() -> None:
        convplan.solve_fit("zoo:mobilenet_v2", grid, maximize="macs")

    took = calls({"ours": ours, "by hand": by_hand}, 3)
    work = "`solve_fit()`, 72 MobileNetV2s, one process"
    yield faster(work, took["ours"], "torchvision and torchinfo", took["by hand"], 20)


def measure() -> Iterator[Result]:
    gc.freeze()  # or whoever happens to start a full collection pays for all of PyTorch's objects
    with tempfile.TemporaryDirectory() as name:
        for part in (_resnet, _folder, _scaling):
            yield from part(Path(name))
    yield from _fit()
