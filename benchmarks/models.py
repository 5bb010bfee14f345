"""Checking PyTorch code, beside importing PyTorch, torchinfo and thop."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import (
    CONVPLAN,
    Result,
    faster,
    megabytes_of_all,
    processes,
    python,
    within,
    within_memory,
)

SMALL = """
from torch import nn

model = nn.Sequential(
    nn.Conv2d(1, 6, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2),
    nn.Flatten(), nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 10),
)
"""
TORCHINFO = """
import torchinfo, torchvision
torchinfo.summary(torchvision.models.vit_l_16(), (1, 3, 224, 224))
"""
THOP = """
import thop, torch, torchvision
thop.profile(torchvision.models.vit_l_16(), (torch.zeros(1, 3, 224, 224),))
"""
SET_UP = """
import torch, torchvision
model = torchvision.models.resnet50()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
pictures = torchvision.datasets.FakeData(10_000, transform=torchvision.transforms.ToTensor())
loader = torch.utils.data.DataLoader(pictures, batch_size={batch}, shuffle=True)
"""
TRAINING = """
for epoch in range(90):
    for x, y in loader:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        print(loss.item())
"""


def _script(file: Path) -> Iterator[Result]:
    larger = file.with_name("larger.py")
    file.write_text(SET_UP.format(batch=32) + TRAINING, encoding="utf-8")
    larger.write_text(SET_UP.format(batch=256) + TRAINING, encoding="utf-8")
    costs = processes(
        {
            "check": [CONVPLAN, "check", file],
            "larger": [CONVPLAN, "check", larger],
            "set-up": python(SET_UP.format(batch=32)),
        },
        rounds=5,
    )
    took = {name: cost.seconds for name, cost in costs.items()}
    work = "`check` a ResNet-50 script, at a batch of 32"
    yield within(work, took["check"], "its own set-up", took["set-up"], 1.3)
    yield within("the same at a batch of 256", took["larger"], "at 32", took["check"], 1.1)


def _small_model(file: Path) -> Iterator[Result]:
    file.write_text(SMALL, encoding="utf-8")
    costs = processes(
        {
            "sound": [CONVPLAN, "check", file, "--input", "8x1x32x32"],
            "broken": [CONVPLAN, "check", file, "--input", "8x1x28x28"],
            "torch": python("import torch"),
        },
        failing=["broken"],
    )
    floor = "`import torch`", costs["torch"].seconds
    yield within("`check` a small model, whole process", costs["sound"].seconds, *floor, 1.2)
    yield within("the same with an error, help included", costs["broken"].seconds, *floor, 1.2)


def _vision_transformer() -> Iterator[Result]:
    commands = {
        "check": [CONVPLAN, "check", "torchvision.models:vit_l_16", "--input", "1x3x224x224"],
        "torchinfo": python(TORCHINFO),
        "thop": python(THOP),
    }
    costs = processes(commands, rounds=3)
    memory = {name: megabytes_of_all(command) for name, command in commands.items()}
    ours = costs.pop("check")
    for peer, theirs in costs.items():
        yield faster("`check` ViT-L/16, whole process", ours.seconds, peer, theirs.seconds, 2)
        yield within_memory("its peak memory", memory["check"], peer, memory[peer], 0.5)


def measure() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        yield from _small_model(Path(folder) / "model.py")
        yield from _script(Path(folder) / "train.py")
    yield from _vision_transformer()
