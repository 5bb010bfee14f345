"""Pasted constructors and Keras's spellings, against the frameworks' own classes."""

import inspect

import keras
import pytest
import torch
from torch import nn

import convplan
from convplan.calculator import keras_calls, torch_calls

TORCH = {
    "6x12x10:CHW": [
        *["Conv2d(6, 4, 3, 2, 1, 2, 2, False)", "Conv2d(6, 4, (3, 5), padding='same')"],
        *["Conv2d(6, 4, 3, 1, 1, padding_mode='reflect')", "LazyConv2d(4, 3, 2)"],
        *["ConvTranspose2d(6, 4, 3, 2, 1, 1, 2, False, 2)", "ConvTranspose2d(6, 4, 1, 2)"],
        *["MaxPool2d(3)", "MaxPool2d(3, 2, 1, 2, False, True)", "AvgPool2d(3, 2, 1, True)"],
        *["AdaptiveAvgPool2d((None, 3))", "AdaptiveMaxPool2d(1)", "Linear(10, 3)", "Flatten()"],
        *["BatchNorm2d(6)", "BatchNorm2d(6, affine=False)", "InstanceNorm2d(6)", "GroupNorm(2, 6)"],
        *["InstanceNorm2d(6, affine=True)", "LocalResponseNorm(3)", "Dropout2d(0.1)", "PReLU(6)"],
        *["ZeroPad2d((1, 2, 3, 4))", "ConstantPad2d(1, 2.0)", "ReflectionPad2d(2)", "ReLU6()"],
        *["Upsample(5)", "Upsample(scale_factor=2)", "UpsamplingBilinear2d(scale_factor=2)"],
        *["ChannelShuffle(2)", "Softmax(dim=1)", "GELU()", "Hardtanh()", "Softplus()", "PReLU()"],
    ],
    "4x9:CL": ["Conv1d(4, 2, 3)", "BatchNorm1d(4)", "ZeroPad1d((1, 2))", "AvgPool1d(2)"],
    "9x4:LC": ["LayerNorm(4)", "LayerNorm(4, bias=False)", "Linear(4, 2, False)"],
    "2x4x5x6:CDHW": ["Conv3d(2, 3, (1, 2, 3))", "MaxPool3d((1, 2, 2))"],
    "12:C": ["Unflatten(1, (3, 2, 2))", "LazyLinear(5)", "BatchNorm1d(12)"],
}
KERAS = {
    "12x10x6:HWC": [
        *["Conv2D(4, 3, 2, 'same', None, 1, 2, 'relu', False)", "Conv2D(4, 3, dilation_rate=2)"],
        *[
            "Conv2DTranspose(4, 1, 2)",
            "Conv2DTranspose(4, (2, 5), (3, 2))",
            "Dense(3, None, False)",
        ],
        *["Conv2DTranspose(4, 3, 2, 'same')", "Conv2DTranspose(4, 3, 2, 'same', 1)"],
        *["Conv2DTranspose(4, 3, 2, 'same', 0)", "Conv2DTranspose(4, 3, 2, 'valid', 1)"],
        *["Conv2DTranspose(4, 1, 2, 'valid', 0)", "Conv2D(4, 3, activation='leaky_relu')"],
        *["DepthwiseConv2D(3, 2, 'same', 2)", "SeparableConv2D(4, 3, depth_multiplier=2)"],
        *["MaxPooling2D()", "MaxPool2D(3, 2, 'same')", "AveragePooling2D(3)", "Flatten()"],
        *["GlobalAveragePooling2D()", "GlobalMaxPooling2D(keepdims=True)", "Reshape((-1, 4))"],
        *["BatchNormalization(3)", "BatchNormalization(scale=False)", "LayerNormalization()"],
        *["GroupNormalization(2)", "UpSampling2D()", "UpSampling2D((1, 3))", "ZeroPadding2D()"],
        *["ZeroPadding2D((1, 2))", "ZeroPadding2D(((1, 2), (3, 4)))", "Cropping2D((1, 2))"],
        *["PReLU()", "PReLU(shared_axes=[1, 2])", "ReLU(6)", "Softmax()", "Activation('tanh')"],
    ],
    "9x4:LC": [
        *["Conv1D(2, 3, padding='causal')", "ZeroPadding1D((1, 2))", "Cropping1D()"],
        *["Cropping1D((0, 2))", "UpSampling1D()", "MaxPooling1D()"],
    ],
}


def each(table):
    return [(shape, call) for shape, calls in table.items() for call in calls]


def batch_of(shape):
    return torch.ones(2, *map(int, shape.partition(":")[0].split("x")))


def figures(plan):
    return plan.layers[-1].shape, plan.totals.params


@pytest.mark.parametrize(("shape", "call"), each(TORCH))
def test_pytorch_as_typed_and_as_printed(shape, call):
    module = eval(f"nn.{call}")
    output = module(batch_of(shape))
    expected = tuple(output.shape[1:]), sum(p.numel() for p in module.parameters())
    assert figures(convplan.calc(shape, f"nn.{call}")) == expected
    if not (call.startswith("AvgPool") and module.ceil_mode):  # PyTorch does not print that
        assert figures(convplan.calc(shape, str(nn.Sequential(module)))) == expected


@pytest.mark.parametrize(("shape", "call"), each(KERAS))
def test_keras_as_typed(shape, call):
    layer = eval(f"keras.layers.{call}")
    output = layer(keras.Input(tuple(batch_of(shape).shape[1:])))
    learned = sum(weight.value.numel() for weight in layer.trainable_weights)
    assert figures(convplan.calc(shape, f"layers.{call}")) == (output.shape[1:], learned)


@pytest.mark.parametrize(
    ("module", "constructors"),
    [(nn, torch_calls.CONSTRUCTORS), (keras.layers, keras_calls.CONSTRUCTORS)],
)
def test_every_order_of_arguments_is_the_frameworks(module, constructors):
    for name, constructor in constructors.items():
        _, *real = inspect.signature(getattr(module, name).__init__).parameters
        assert constructor.positional == real[: len(constructor.positional)], name


@pytest.mark.parametrize(
    ("name", "ours", "theirs"),
    [
        ("BatchNormalization", "epsilon", "epsilon"),
        ("LayerNormalization", "epsilon", "epsilon"),
        ("GroupNormalization", "epsilon", "epsilon"),
        ("GroupNormalization", "groups", "groups"),
        ("LeakyReLU", "slope", "negative_slope"),
    ],
)
def test_defaults_are_those_of_keras(name, ours, theirs):
    expected = getattr(getattr(keras.layers, name)(), theirs)
    for words in (["Conv2D:32,1", name], ["Conv2D(32, 1)", f"{name}()"]):
        assert getattr(convplan.calc("4x4x1", *words).layers[-1].settings, ours) == expected
