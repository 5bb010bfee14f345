"""What the kernels refuse, against the runtime itself, on both sides of each limit."""

import numpy as np
import pytest

import convplan as cp
from tests.frameworks.tflite_models import (
    OPERATORS,
    RELU,
    File,
    interpreter,
    runs,
    single,
    upsampler,
)

TARGET = "tflite-micro"
MAP = (1, 6, 8, 4)
TANH = 4


@pytest.fixture
def refusals(tmp_path):
    """The findings on a file, once the runtime has agreed with the verdict."""

    def judge(file):
        path = file.save(tmp_path / "one.tflite")
        checked = cp.check(path, target=TARGET)
        errors = [found for found in checked.diagnostics if found.severity == "error"]
        assert all(found.rule == "no-kernel" and found.help for found in errors)
        assert checked.ok == runs(path)
        return errors

    return judge


def retype(file, number, dtype):
    tensors = file.graph.tensors
    other = tensors[file.tensor(tensors[number].shape, dtype)]
    tensors[number].type, tensors[number].quantization = other.type, other.quantization


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("case", ["MAXIMUM", "PACK", "UNPACK", "SLICE", "PAD", "EQUAL", "GATHER"])
def test_whole_numbers(case, dtype, refusals):
    refusals(single(case, dtype))


@pytest.mark.parametrize(
    ("case", "dtype", "is_refused"),
    [
        ("EQUAL", "bool", False),
        ("LESS", "bool", True),
        ("SLICE", "bool", False),
        ("GREATER", "int16", False),
        ("LESS", "int16", True),
        ("DIV", "int16", True),
        ("PRELU", "int16", True),
    ],
)
def test_other_types(case, dtype, is_refused, refusals):
    assert bool(refusals(single(case, dtype))) == is_refused


@pytest.mark.parametrize(
    ("case", "source", "result", "is_refused"),
    [
        ("ARG_MAX", "float32", "int64", True),
        ("CAST", "float32", "int64", True),
        ("CAST", "float32", "bool", False),
        ("QUANTIZE", "float32", "uint8", True),
        ("QUANTIZE", "int8", "uint8", False),
        ("CONV_2D", "int8", "int16", True),
    ],
)
def test_the_type_of_the_output(case, source, result, is_refused, refusals):
    file = single(case, source)
    retype(file, file.graph.outputs[0], result)
    assert bool(refusals(file)) == is_refused


def test_a_product_of_floats_and_quantised_weights(refusals):
    file = File("float32")
    inputs = [file.input(1, 4), file.constant(np.ones((4, 7), "int8"))]
    file.add("BATCH_MATMUL", inputs, (1, 7), "BatchMatMul")
    assert refusals(file)


@pytest.mark.parametrize("count", [10, 11])
def test_how_many_tensors_are_joined(count, refusals):
    file = File("int8")
    file.add("CONCATENATION", [file.input(1, 4)] * count, (1, 4 * count), "Concatenation", axis=1)
    assert bool(refusals(file)) == (count > 10)
    names = [f"branch{number}" for number in range(count)]
    layers = [{"type": "dense", "units": 4, "name": name, "from": "input"} for name in names]
    layers.append({"type": "concat", "from": names})
    checked = cp.check({"input": {"shape": [4], "layout": "C"}, "layers": layers}, target=TARGET)
    assert checked.ok == (count == 10)
    assert ("CONCATENATION of 11 tensors" in repr(checked)) == (count == 11)


def _whole_slice(file, x, shape):
    bounds = map(file.integers, ([0] * len(shape), shape, [1] * len(shape)))
    file.add("STRIDED_SLICE", [x, *bounds], shape, "StridedSlice")


@pytest.mark.parametrize("extra", [0, 1])
@pytest.mark.parametrize(
    ("most", "add"),
    [
        (4, _whole_slice),
        (4, lambda f, x, shape: f.add("L2_NORMALIZATION", [x], shape, "L2Norm")),
        (5, lambda f, x, shape: f.add("PAD", [x, f.integers([[0, 0]] * len(shape))], shape)),
        (5, lambda f, x, shape: f.add("TRANSPOSE", [x, f.integers(range(len(shape)))], shape)),
        (5, lambda f, x, shape: f.add("BATCH_MATMUL", [x, x], shape, "BatchMatMul")),
        (6, lambda f, x, shape: f.add("CONCATENATION", [x, x], (2, *shape[1:]), "Concatenation")),
    ],
)
def test_how_many_axes(most, add, extra, refusals):
    file, shape = File("float32"), (1, *[2] * (most + extra - 1))
    add(file, file.input(*shape), shape)
    assert len(refusals(file)) == extra


@pytest.mark.parametrize(
    "case",
    ["PAD", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "STRIDED_SLICE", "TRANSPOSE", "SPLIT_V"],
)
def test_settings_that_are_computed(case, refusals):
    file = single(case, "float32")
    setting = file.graph.operators[0].inputs[-1]
    file.graph.tensors[setting].buffer = 0
    file.graph.inputs.append(setting)
    (found,) = refusals(file)
    assert "with computed" in found.message


@pytest.mark.parametrize("case", ["CONCATENATION", "L2_NORMALIZATION", "ADD", "MAX_POOL_2D"])
def test_a_fused_relu(case, refusals):
    file = single(case, "float32")
    file.graph.operators[0].builtinOptions.fusedActivationFunction = RELU
    assert bool(refusals(file)) == (case in ("CONCATENATION", "L2_NORMALIZATION"))


def test_an_activation_that_the_runtime_would_leave_out(tmp_path):
    file = single("ADD", "float32")
    file.graph.operators[0].builtinOptions.fusedActivationFunction = TANH
    path = file.save(tmp_path / "one.tflite")
    runtime = interpreter(path)
    runtime.set_input(np.ones(MAP, "float32"), 0)
    runtime.invoke()
    assert runtime.get_output(0).max() == 2
    assert "ADD with a fused TANH" in repr(cp.check(path, target=TARGET))


def test_a_resize_that_aligns_corners_and_centres(refusals):
    file = single("RESIZE_BILINEAR", "float32")
    file.graph.operators[0].builtinOptions.alignCorners = True
    assert refusals(file)


@pytest.mark.parametrize(("field", "value"), [("scale", 1 / 128), ("zeroPoint", 3)])
@pytest.mark.parametrize("case", sorted(OPERATORS))
def test_the_scale_of_the_output(case, field, value, refusals):
    file = single(case, "int8")
    quantisation = file.graph.tensors[file.graph.outputs[0]].quantization
    if quantisation:
        setattr(quantisation, field, [value])
    refusals(file)


def test_arithmetic_on_shapes(refusals):
    file = File("float32")
    x = file.input(*MAP)
    shape = file.add("SHAPE", [x], [file.sizes(4)], "Shape")
    size = file.add("REDUCE_PROD", [shape, file.integers([0])], [file.sizes(1)], "Reducer")
    file.add("RESHAPE", [x, size], (192,))
    (found,) = refusals(file)
    assert "batch size of 1" in found.help


def test_upsampling_with_a_free_batch_size(refusals):
    tile, reshape = refusals(upsampler())
    assert 'layers.Resizing(h, w, interpolation="nearest")' in tile.help
    assert "batch size of 1" in reshape.help
