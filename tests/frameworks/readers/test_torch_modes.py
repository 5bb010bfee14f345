"""A model's own `train` is called for a reading, and leaves the model as it was."""

import copy

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

import convplan as api  # noqa: E402
from benchmarks import sweep  # noqa: E402


class Merging(nn.Linear):
    """A low-rank update, which evaluation mode merges into the weight."""

    def __init__(self):
        super().__init__(8, 8)
        self.down, self.up = nn.Parameter(torch.ones(8, 2)), nn.Parameter(torch.ones(2, 8))
        self.merged = False

    def train(self, mode=True):
        if not mode and not self.merged:
            self.weight.data += (self.down @ self.up).T
            self.merged = True
        return super().train(mode)

    def forward(self, x):
        y = super().forward(x)
        return y if self.merged else y + x @ self.down @ self.up


class WithTable(nn.Linear):
    def __init__(self):
        super().__init__(8, 8)
        self.register_buffer("places", torch.arange(8).flip(0))

    def train(self, mode=True):
        self.table = self.bias[self.places]
        return super().train(mode)

    def forward(self, x):
        return super().forward(x) + self.table


class Frozen(nn.Sequential):
    def train(self, mode=True):
        super().train(mode)
        self[1].eval()
        return self


@pytest.mark.parametrize("make", [Merging, WithTable])
def test_the_figures_are_those_after_eval(make):
    model = make()
    before = copy.deepcopy(model)
    checked = api.check(model, input="3x8")
    assert model.training
    assert vars(model).keys() == vars(before).keys()
    assert torch.equal(model.weight, before.weight)
    expected = sweep.torch_figures(before.eval(), "3x8", "cpu")
    assert sweep.compared(checked, expected).word == "exact"


def test_a_frozen_norm_takes_a_single_sample_in_training():
    layers = nn.Linear(8, 4), nn.BatchNorm1d(4)
    assert not api.check(nn.Sequential(*layers), input="1x8", train=True)
    assert api.check(Frozen(*layers), input="1x8", train=True)
