"""Checking, planning and solving, beside torchinfo, onnx-tool and ultralytics-thop."""

import gc
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path

import thop
import torch
import torchinfo
import torchvision
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed._tools.mem_tracker import MemTracker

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
            "solve limit": [CONVPLAN, "solve", "input", RESNET, "--limit", "macs=2G"],
            "solve batch": [CONVPLAN, "solve", "batch", RESNET, "--gpu-memory", "8GiB"],
            "check unet": [CONVPLAN, "check", unet],
            "solve unet": [CONVPLAN, "solve", "input", unet, "--exact"],
        },
        rounds=15,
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
    yield within("the same with `--limit macs=2G`", took["solve limit"], "`check`", ours, 3)
    yield within("`solve batch` ResNet-50", took["solve batch"], "`check`", ours, 2)
    yield within(
        "`solve input --exact` U-Net", took["solve unet"], "`check`", took["check unet"], 2
    )


def _folder(folder: Path) -> Iterator[Result]:
    specs = [
        path for path in sorted(RESNET.parent.glob("*.toml")) if b"[blocks." in path.read_bytes()
    ]
    (many := folder / "many").mkdir()
    for number in range(1000):
        shutil.copy(specs[number % len(specs)], many / f"{number}.toml")
    costs = processes({"many": [CONVPLAN, "check", many], "one": [CONVPLAN, "check", RESNET]}, 3)
    yield within("`check` 1,000 zoo specs", costs["many"].seconds, "one", costs["one"].seconds, 40)


def _modules() -> Iterator[Result]:
    sample = torch.zeros(1, 3, 224, 224)
    for name, label, goal in (("resnet50", "ResNet-50", 2), ("vit_b_16", "ViT-B/16", 5)):
        model = torchvision.models.get_model(name).eval()
        warm = calls(
            {
                "plan": partial(convplan.plan, model, input=sample.shape),
                "thop": partial(thop.profile, model, (sample,), verbose=False),
            },
            tidy=True,
        )
        work = f"`plan(module)` {label}, warm"
        yield faster(work, warm["plan"], "ultralytics-thop", warm["thop"], goal)


def _track_memory() -> None:
    """Two steps on tensors without values, so that the optimiser has its state."""
    with FakeTensorMode():
        model, batch = torchvision.models.resnet50(), torch.zeros(32, 3, 224, 224)
        optimizer, tracker = torch.optim.Adam(model.parameters(), foreach=True), MemTracker()
        tracker.track_external(model, optimizer, batch)
        with tracker:
            for _ in range(2):
                tracker.reset_mod_stats()
                optimizer.zero_grad()
                model(batch).mean().backward()
                optimizer.step()


def _training() -> Iterator[Result]:
    model = torchvision.models.resnet50()

    def ours() -> int:
        return convplan.plan(model, input="32x3x224x224", train=True).totals.training_bytes

    took = calls({"ours": ours, "tracker": _track_memory}, 5, tidy=True)
    work = "training memory of ResNet-50 by `plan(module)`, warm"
    yield faster(work, took["ours"], "MemTracker", took["tracker"], 20)


def _fit() -> Iterator[Result]:
    def mobilenet(width: float, resolution: int = 224) -> None:
        model = torchvision.models.mobilenet_v2(width_mult=width)
        torchinfo.summary(model, (1, 3, resolution, resolution), verbose=0)

    def vit(depth: int) -> None:
        model = torchvision.models.VisionTransformer(224, 16, depth, 12, 768, 3072)
        torchinfo.summary(model, (1, 3, 224, 224), verbose=0)

    sizes = {"width": [n / 10 for n in range(3, 15)], "resolution": range(96, 257, 32)}
    widths = {"width": [n / 50 for n in range(15, 87)]}
    yield _fit_beside(mobilenet, "mobilenet_v2", sizes, "72 MobileNetV2s by width and resolution")
    yield _fit_beside(mobilenet, "mobilenet_v2", widths, "72 MobileNetV2s by width")
    yield _fit_beside(vit, "vit_b_16", {"depth": range(1, 13)}, "12 ViTs by depth")


def _fit_beside(
    summarise: Callable[..., None], spec: str, grid: Mapping[str, Sequence[float]], label: str
) -> Result:
    def by_hand() -> None:
        for values in product(*grid.values()):
            summarise(*values)

    ours = partial(convplan.solve_fit, f"zoo:{spec}", grid, maximize="macs")
    took = calls({"ours": ours, "by hand": by_hand}, 3, tidy=True)
    work = f"`solve_fit()`, {label}"
    return faster(work, took["ours"], "torchvision and torchinfo", took["by hand"], 25)


def _scans() -> Iterator[Result]:
    """The searches that have no proof, and so try each size."""
    swin = ["torchvision.models:swin_t", "--input", "3x224x224:CHW"]
    device = ["zoo:mobilenet_v2", "--dtype", "int8", "--target", "tflite-micro"]
    for label, network, limit, goal in (
        ("Swin-T in PyTorch", swin, [], 4),
        ("MobileNetV2, `ram=300KiB`", device, ["--limit", "ram=300KiB"], 10),
        ("MobileNetV2, `ram=1MiB`", device, ["--limit", "ram=1MiB"], 10),
    ):
        solve = [CONVPLAN, "solve", "input", *network, *limit]
        costs = processes({"solve": solve, "report": [CONVPLAN, "report", *network]})
        ours, report = costs["solve"].seconds, costs["report"].seconds
        yield within(f"`solve input` {label}", ours, "`report`", report, goal)


def measure() -> Iterator[Result]:
    gc.freeze()  # or whoever happens to start a full collection pays for all of PyTorch's objects
    with tempfile.TemporaryDirectory() as name:
        yield from _resnet(Path(name))
        yield from _folder(Path(name))
    yield from _scans()
    yield from _modules()
    yield from _training()
    yield from _fit()
