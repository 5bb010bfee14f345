"""Each operator means what it does in ONNX: by ONNX's own tests, and by onnxruntime."""

from collections import Counter

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import convplan
from tests.frameworks.onnx_models import (
    COMMON_OPERATORS,
    assert_close,
    assert_runs_alike,
    model_of,
    node,
    node_tests,
    operator_of,
    our_outputs,
    outcome,
    read,
    runtime_outputs,
)


def test_node_tests_of_common_operators_are_never_wrong():
    cases = [case for case in node_tests() if operator_of(case) in COMMON_OPERATORS]
    outcomes = Counter(map(outcome, cases))
    assert outcomes["read"] >= 0.8 * len(cases) > 400


def drawn(*shape):
    return np.random.default_rng(1).normal(size=shape).astype("f")


SHAPE = (2, 4, 6, 5)
CASES = {
    "selu": (17, node("Selu", "x", "y", alpha=2.0, gamma=3.0)),
    "softmax over the rest": (11, node("Softmax", "x", "y", axis=2)),
    "softmax over one axis": (13, node("Softmax", "x", "y", axis=2)),
    "flatten at 0": (17, node("Flatten", "x", "y", axis=0)),
    "flatten at 3": (17, node("Flatten", "x", "y", axis=3)),
    "old slice": (9, node("Slice", "x", "y", starts=[1], ends=[-1], axes=[2])),
    "old pad": (9, node("Pad", "x", "y", pads=[0, 1, -1, 2, 0, 0, 1, 0], value=2.0)),
    "old clip": (9, node("Clip", "x", "y", min=0.1)),
    "old upsample": (7, node("Upsample", "x", "y", scales=[1.0, 1.0, 2.0, 3.0], mode="linear")),
    "group norm by group": (18, node("GroupNormalization", "x two two", "y", num_groups=2)),
    "same lower": (17, node("Conv", "x kernel", "y", auto_pad="SAME_LOWER", strides=[2, 3])),
    "transposed": (17, node("ConvTranspose", "x kernel", "y", auto_pad="SAME_UPPER", group=2)),
    "gather by coordinates": (17, node("GatherND", "x places", "y")),
    "slope for each row": (17, node("PRelu", "x rows", "y")),
}
ARRAYS = {
    "two": drawn(2),
    "kernel": drawn(4, 4, 2, 3),
    "rows": drawn(6, 1),
    "places": [[1, -1], [0, 2]],
}


@pytest.mark.parametrize("name", CASES)
def test_values_are_those_of_onnxruntime(name):
    opset, operator = CASES[name]
    assert_runs_alike(model_of([operator], SHAPE, opset, **ARRAYS), SHAPE)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
def test_automatic_padding_covers_a_dilated_kernel(auto_pad, stride):
    """onnxruntime does not run it, so ONNX's own reference is the judge."""
    keys = {"auto_pad": auto_pad, "dilations": [3, 2], "strides": [stride, stride]}
    model = model_of([node("Conv", "x kernel", "y", **keys)], SHAPE, **ARRAYS)
    feeds = {"x": drawn(*SHAPE)}
    ours = our_outputs(model, read(model, input=list(SHAPE)), feeds)
    assert_close(ours, ReferenceEvaluator(model).run(None, feeds))


def test_a_dilated_pool_with_automatic_padding_is_opaque():
    """onnxruntime pads it for the undilated kernel, against the standard."""
    pool = node("MaxPool", "x", "y", kernel_shape=[2, 2], dilations=[2, 2], auto_pad="SAME_UPPER")
    layer = convplan.plan(read(model_of([pool], SHAPE))).layers[-1]
    assert (layer.type, layer.shape) == ("opaque", SHAPE)


@pytest.mark.parametrize("scale", [0.5, 5 / 3, 2, 2.5])
@pytest.mark.parametrize("grid", ["half_pixel", "pytorch_half_pixel", "asymmetric"])
@pytest.mark.parametrize(
    "mode", ["linear", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
)
def test_resize(mode, grid, scale):
    keys = {"mode": mode} if mode == "linear" else {"nearest_mode": mode}
    resize = node("Resize", "x - scales", "y", coordinate_transformation_mode=grid, **keys)
    shape = (1, 2, 24, 7)
    assert_runs_alike(model_of([resize], shape, scales=np.float32([1, 1, scale, scale])), shape)


def test_an_opaque_resize_is_rounded_as_onnxruntime_rounds_it():
    resize = node("Resize", "x - scales", "y", mode="cubic", cubic_coeff_a=-0.5)
    model = model_of([resize], (1, 1, 24, 10), scales=np.float32([1, 1, 5 / 3, 0.7]))
    layer = convplan.plan(read(model)).layers[-1]
    (expected,) = runtime_outputs(model, {"x": drawn(1, 1, 24, 10)})
    assert (layer.type, layer.shape) == ("opaque", expected.shape)


def test_a_cast_to_whole_numbers_rounds():
    nodes = [node("Cast", "x", "whole", to=6), node("Cast", "whole", "y", to=1)]
    assert_runs_alike(model_of(nodes, SHAPE), SHAPE)
