"""The scripts of scripts.txt."""

from pathlib import Path
from typing import NamedTuple

START = """\
import numpy as np, torch, torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
torch.manual_seed(0)
X, Y = torch.randn(40, 8), torch.arange(40) % 3
def mlp(outputs=3):
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, outputs))
def fit(model, batches=((X, Y),)):
    opt = torch.optim.Adam(model.parameters())
    for epoch in range(2):
        for x, y in batches:
            opt.zero_grad()
            loss = F.cross_entropy(model(x), y)
            loss.backward()
            opt.step()
            print(loss.item())
"""
KERAS_START = """\
import keras
def dense(loss):
    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(3, activation="softmax")])
    model.compile("adam", loss)
    return model
"""


class Script(NamedTuple):
    name: str
    rule: str
    pattern: str
    text: str

    @property
    def line(self):
        return next(n for n, line in enumerate(self.text.splitlines(), 1) if "# <-" in line)


def _scripts():
    _, *entries = Path(__file__).with_suffix(".txt").read_text(encoding="utf-8").split("\n=== ")
    for entry in entries:
        heading, _, body = entry.partition("\n")
        name, rule, pattern = heading.split(" | ")
        start = START + KERAS_START if name.startswith("keras") else START
        yield Script(name, rule, pattern, start + body)


SCRIPTS = list(_scripts())
