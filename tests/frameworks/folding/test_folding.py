"""Real models import as short specs that keep their figures and their names."""

import keras
import pytest
import timm
import torch
import torchvision
from torch import nn

import convplan as api
from convplan.spec.write import to_toml


def imported(model, input="1x3x224x224"):
    spec = api.from_torch(model, input)
    plan, direct = api.plan(spec), api.plan(model, input=input)
    assert plan.totals.params == sum(weight.numel() for weight in model.parameters())
    for figure in ("macs", "flops", "weight_memory", "activation_memory"):
        assert plan.totals.figure(figure) == direct.totals.figure(figure)
    return spec, plan


@pytest.mark.parametrize(
    ("make", "most_lines"),
    [
        (torchvision.models.resnet50, 50),
        (torchvision.models.efficientnet_b0, 60),
        (lambda: timm.create_model("vit_tiny_patch16_224"), 60),
    ],
)
def test_a_model_is_short_and_its_weights_keep_their_paths(make, most_lines):
    with torch.device("meta"):
        model = make()
    spec, plan = imported(model)
    assert to_toml(spec).count("\n") <= most_lines
    convolutions = {name for name, one in model.named_modules() if isinstance(one, nn.Conv2d)}
    assert convolutions <= {layer.name for layer in plan.layers}


class Twins(nn.Module):
    def __init__(self):
        super().__init__()
        self.tower = nn.Sequential(*(nn.Conv2d(3, 3, size) for size in (1, 3, 1, 3, 1, 3, 1, 3)))

    def forward(self, x):
        return self.tower(x) - self.tower(x.flip(3))


def test_a_module_that_is_called_twice_is_one_block_with_shared_weights():
    spec, _ = imported(Twins(), "1x3x16x16")
    assert [entry["weights_from"] for entry in spec["layers"] if "weights_from" in entry] == [
        "tower"
    ]


def test_nested_keras_models_become_a_block():
    def unit(name):
        layers = keras.layers
        x = keras.Input((8, 8, 4))
        y = layers.Conv2D(4, 3, padding="same", name=f"{name}_wide")(x)
        y = layers.BatchNormalization(name=f"{name}_norm")(y)
        y = layers.Conv2D(4, 1, name=f"{name}_narrow")(y)
        return keras.Model(x, layers.Add(name=f"{name}_sum")([x, y]), name=name)

    model = keras.Sequential([keras.Input((8, 8, 4)), *(unit(name) for name in "abcde")])
    spec = api.from_keras(model)
    [block] = spec["blocks"]
    assert [entry["type"] for entry in spec["layers"][-4:]] == [block] * 4
    assert api.plan(spec).totals.params == sum(w.numpy().size for w in model.trainable_weights)
