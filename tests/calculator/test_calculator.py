"""`calc` as a student types it. Every expected figure is worked by hand."""

import contextlib
import json
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convplan as api

RESNET_STEM = [
    "(conv1): Conv2d(3, 64, kernel_size=(7, 7), stride=(2, 2), padding=(3, 3), bias=False)",
    "(bn1): BatchNorm2d(64, eps=1e-05, momentum=0.1, affine=True, track_running_stats=True)",
    "(relu): ReLU(inplace=True)",
    "(maxpool): MaxPool2d(kernel_size=3, stride=2, padding=1, dilation=1, ceil_mode=False)",
]
PRINTED = """Sequential(
  (0): Conv2d(1, 6, kernel_size=(5, 5), stride=(1, 1), padding=same)
  (1): Flatten(start_dim=1, end_dim=-1)
)"""
CODE = """net = nn.Sequential(
    nn.LazyConv2d(6, kernel_size=5, padding=2), nn.Sigmoid(),  # as in LeNet
    nn.AvgPool2d(kernel_size=2, stride=2))"""
HOMEWORK = [
    ("224,224,3 conv:64,f=7,s=2,p=3", [112, 112, 64], 148 * 64),
    ("'(3, 224, 224)' conv:64,f=7,s=2,p=3 pool", [64, 56, 56], 148 * 64),
    ("28x28 conv2d:32,3", [26, 26, 32], 10 * 32),
    ("28x28 conv:6,f=5 pool", [12, 12, 6], 26 * 6),
    ("6x6 conv:1,f=3,bias=false", [4, 4, 1], 9),
    ("7x7x512 flatten fc:4096", [4096], 25089 * 4096),
    ("512x4x4 conv:256,1", [256, 4, 4], 513 * 256),
    ("28x28x192 conv:32,f=5,p=same", [28, 28, 32], 4801 * 32),
    ("28x28x192 conv:16,f=1 conv:32,f=5,pad=2", [28, 28, 32], 193 * 16 + 401 * 32),
    ("32x32x3 conv:K=10,F=5,S=1,P=2", [32, 32, 10], 760),
    ("227x227x3 conv:96,11,s=4 pool:3,s=2", [27, 27, 96], 364 * 96),
    ("63x63x16 conv:32,f=7,s=2", [29, 29, 32], 785 * 32),
    ("32x32x16 maxpool:f=2,s=2", [16, 16, 16], 0),
    ("300x300x3 flatten dense:100", [100], 27_000_100),
    ("480x640x3 conv:filters=8,3", [478, 638, 8], 28 * 8),
    ("32x32x32x16 conv3d:32,3", [30, 30, 30, 32], 433 * 32),
    ("8x8 'conv:2,k=(3, 5)'", [6, 4, 2], 32),
    ("8x8 'Conv2D(2, 3, padding=‘same’)'", [8, 8, 2], 20),
    ("784 dense:10", [10], 7850),
    ("100 conv:4,5", [96, 4], 24),
    ("3x32x32 'nn.Conv2d(3, 16, 5)'", [16, 28, 28], 76 * 16),
    ("32x32x3 'nn.Conv2d(3, 16, 5)'", [28, 28, 16], 76 * 16),
    ("""32x32x3 "Conv2D(32, (3, 3), padding='same')" """, [32, 32, 32], 28 * 32),
    ("64x64x64 'Conv2D(8, 3)'", [62, 62, 8], 577 * 8),
    ("400 'Linear(400, 120)'", [120], 401 * 120),
    ("'(784,)' 'Dense(10)'", [10], 7850),
    ("64x784 'nn.Linear(784, 10)'", [64, 10], 7850),
    ("16x5x5 flatten 'self.fc1 = nn.Linear(16 * 5 * 5, 120)'", [120], 401 * 120),
    ("512x4x4 'nn.ConvTranspose2d(512, 256, 4, 2, 1, bias=False)'", [256, 8, 8], 512 * 256 * 16),
    ("'torch.Size([20, 16, 50])' 'nn.Conv1d(16, 33, 3, stride=2)'", [20, 33, 24], 49 * 33),
    (
        "'(None, 28, 28, 1)' 'model.add(layers.Conv2D(4, 3, input_shape=(28, 28, 1)))'",
        [26, 26, 4],
        40,
    ),
    ("8x8x2 'x = Conv2D(4, 3, kernel_initializer=glorot(seed=0))(x)' 'PReLU()'", [6, 6, 4], 220),
    ("100 'Embedding(1000, 64)' 'Conv1D(8, 3)'", [98, 8], 64000 + 193 * 8),
    ("1x8x8 '(pool): MaxPool2d(2)' '(pool): MaxPool2d(2)'", [1, 2, 2], 0),
    (shlex.join(["3x224x224", *RESNET_STEM]), [64, 56, 56], 147 * 64 + 128),
    (shlex.join(["1x28x28", PRINTED]), [4704], 156),
    (shlex.join(["1x1x28x28", CODE]), [1, 6, 14, 14], 156),
]


@pytest.mark.parametrize(("words", "shape", "params"), HOMEWORK)
def test_homework(words, shape, params, convplan):
    result = convplan("calc", *shlex.split(words), "--format", "json")
    report = json.loads(result.stdout)
    assert result.exit_code == 0
    assert (list(report["outputs"].values()), report["totals"]["params"]) == ([shape], params)


def test_the_first_line_says_how_the_shape_was_read(convplan):
    assert convplan("calc", "28x28x192", "pool").stdout.startswith("Read 28×28×192 as HWC: ")
    assert "Read" not in convplan("calc", "28x28x192:HWC", "pool").output
    assert "Read 28×28 as HW" in convplan("new", "28x28", "--classes", 2).stderr


@pytest.mark.parametrize(
    ("words", "shapes"),
    [
        ("calc 8x8x8 conv:4,3 --batch 2 --format csv", ["8x8x8:HWC", "8x8x8:CHW", "8x8x8:DHW"]),
        ("calc 100x8 'conv1d:4,3' 'nn.ReLU()'", ["100x8:LC", "100x8:CL"]),
        ("calc 32x32x3 'nn.Conv2d(32, 4, 3)'", ["32x32x3:HWC", "32x32x3:CHW"]),
        ("calc 3x32x32 'Conv2D(4, 3)'", ["3x32x32:CHW", "3x32x32:HWC"]),
        ("new 49x10 --classes 3 --limit params=9k", ["49x10:HW", "49x10:LC", "49x10:CL"]),
    ],
)
def test_several_readings_are_listed_as_commands_that_work(words, shapes, convplan):
    name, shape, *rest = shlex.split(words)
    result = convplan(name, shape, *rest)
    commands = [shlex.split(line) for line in result.stderr.splitlines() if "convplan " in line]
    assert (result.exit_code, result.stdout) == (2, "")
    assert [command[2] for command in commands] == shapes
    assert all(sorted(command[3:]) == sorted(rest) for command in commands)
    assert any(convplan(*command[1:]).exit_code == 0 for command in commands)


@pytest.mark.parametrize("shape", ["8x8x1:float16", "8x8x1:HWC:float16", "(None, 8, 8, 1):float16"])
def test_a_type_after_the_shape_is_the_inputs(shape):
    totals = api.calc(shape, "conv:4,3").totals
    assert totals.peak_activation_bytes == (8 * 8 + 6 * 6 * 4) * 2
    assert totals.weight_bytes == 40 * 4


def test_a_draft_keeps_the_type_of_its_input(convplan):
    result = convplan("new", "32x32x3:uint8", "--classes", 3)
    assert 'layout = "HWC", dtype = "uint8" }' in result.stdout
    assert "Read 32×32×3 as HWC" in result.stderr


def test_python_is_told_every_reading():
    with pytest.raises(api.CallError, match=r"100x8:LC for .* or 100x8:CL for"):
        api.calc("100x8", "conv1d:4,3")


@pytest.mark.parametrize(
    ("layers", "rule", "marked"),
    [
        (["conv:4,f=50"], "empty-output", "f=50"),
        (["pool", "conv:4,3,strid=2"], "unknown-key", "strid=2"),
        (["conv:4"], "missing-key", "conv"),
        (["cnv:4"], "unknown-type", "cnv"),
        (["pool", "(größe): Conv2d(7, 4, 5)"], "channels-mismatch", "7"),
        (["nn.Flatten(), nn.Linear(9 * 9, 2)"], "features-mismatch", "9 * 9"),
        (["nn.Linear(784, 2)"], "missing-flatten", "nn.Linear"),
    ],
)
def test_errors_point_at_the_typed_word(layers, rule, marked):
    with pytest.raises(api.SpecError) as caught:
        api.calc("1x28x28", *layers)
    (found,) = caught.value.diagnostics
    assert found.source_line == " ".join(["1x28x28", *layers])
    assert (found.rule, found.source_line[found.column - 1 : found.end_column - 1]) == (
        rule,
        marked,
    )
    assert "{" not in found.help
    assert " = " not in found.help


@pytest.mark.parametrize(
    ("word", "problem"),
    [
        ("nn.Conv2d(4, width, 3)", "width is not known"),
        ("nn.Conv2d(4, open('x', 'w'), 3)", "is not known"),
        ("nn.Conv2d(4, 8)", "needs kernel_size"),
        ("nn.Conv2d(4, 8, 3, strides=2)", 'did you mean "stride"'),
        ("nn.Conv2d(4, 8, 3, kernel_size=3)", "given twice"),
        ("nn.Conv2d(4, 8, 3, 2, 'same')", "stride of 1"),
        ("nn.Conv2d(4, 8, 3, dtype=torch.float16)", "dtype"),
        ("nn.Conv2d(4, 8, 3", "whole and in quotes"),
        ("conv2d(4, 8, 3)", '"Conv2d", "Conv2D"'),
        ("nn.BatchNorm2d(4, track_running_stats=False)", "track_running_stats"),
        ("nn.LayerNorm([4, 8, 8])", "last axis"),
        ("F.relu(x)", '"ReLU", "ReLU6"'),
        ("nn.Flatten(2)", "start_dim"),
        ("nn.PReLU(3)", "number of channels"),
        ("nn.Softmax(dim=0)", "batch axis"),
        ("PReLU()", "nn.PReLU"),
        ("Conv2D(4, 3, padding=1)", "only a word"),
        ("Conv2D(4, 3, data_format='channels_last')", "data_format"),
        ("Conv2D(4, 3, input_shape=(4, 9, 9))", "4×9×9"),
        ("Conv2D(4, 3, trainable=False)", "trainable"),
        ("Dense(4, lora_rank=2)", "lora_rank"),
        ("BatchNormalization()", "axis names the channels"),
        ("Dense(" + "1 + " * 200 + "1)", "nested"),
    ],
)
def test_what_cannot_be_counted_is_refused(word, problem):
    with pytest.raises(api.CallError, match=problem):
        api.calc("4x8x8:CHW", word)


CLASSES = [
    *["nn.Conv2d", "Conv2DTranspose", "Linear", "Dense", "PReLU", "layers.PReLU", "ZeroPad2d"],
    *["Softmax", "Reshape", "Unflatten", "AdaptiveAvgPool2d", "(a): LayerNorm", "Activation"],
    *["Cropping1D", "GroupNormalization", "layers.ReLU", "Sequential", "UpSampling2D"],
]
ARGUMENTS = [
    *["3", "8", "-1", "0", "1e999", "None", "True", "'same'", "()", "(3, None)", "[[1], 2]", "x"],
    *["*x", "**x", "1 / 0", "2 ** 9999", "padding=()", "strides=2", "input_shape=3", "b''", "''"],
]


@settings(max_examples=400)
@given(st.sampled_from(CLASSES), st.lists(st.sampled_from(ARGUMENTS), max_size=5))
def test_any_constructor_gives_a_plan_or_a_message(name, arguments):
    with contextlib.suppress(api.SpecError, api.CallError):
        assert api.calc("8x8x3", f"{name}({', '.join(arguments)})").complete
