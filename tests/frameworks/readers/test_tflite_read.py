import random

import numpy as np
import pytest

import convplan as cp
from convplan.diagnostics import CallError, SpecError
from tests.frameworks.tflite_models import (
    OPERATORS,
    RELU,
    File,
    classifier,
    interpreter,
    single,
    upsampler,
)

WITHOUT_LAYERS = ["SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH"]
NOT_FOR_FLOATS = ["DEQUANTIZE", "QUANTIZE", "SHAPE"]
MAP = (1, 6, 8, 4)
SIGN_BIT = 5


def drawn():
    return np.random.default_rng(0).uniform(0.5, 9, MAP).astype("float32")


def ours(path, x):
    return next(iter(cp.run(path, data=x).outputs.values()))


def assert_runs_alike(path, x):
    runtime = interpreter(path)
    runtime.set_input(x, 0)
    runtime.invoke()
    np.testing.assert_allclose(ours(path, x), runtime.get_output(0), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("case", sorted(OPERATORS.keys() - {*WITHOUT_LAYERS, *NOT_FOR_FLOATS}))
def test_each_operator_computes_what_the_runtime_does(case, tmp_path):
    path = single(case, "float32").save(tmp_path / "one.tflite")
    plan = cp.plan(path)
    assert not plan.totals.at_least
    if plan.totals.params or plan.totals.buffers:
        return  # the runtime's shapes were checked, and a run would draw other weights
    assert_runs_alike(path, drawn())


def resize(code, sizes, corners, centres):
    file, options = File("float32"), code.title().replace("_", "")
    inputs = [file.input(*MAP), file.integers(sizes)]
    file.add(code, inputs, (1, *sizes, 4), options, alignCorners=corners, halfPixelCenters=centres)
    return file


@pytest.mark.parametrize("sizes", [(13, 17), (11, 15), (4, 3), (1, 8)])
@pytest.mark.parametrize(
    ("code", "corners", "centres"),
    [
        ("RESIZE_NEAREST_NEIGHBOR", False, False),
        ("RESIZE_NEAREST_NEIGHBOR", False, True),
        ("RESIZE_NEAREST_NEIGHBOR", True, False),
        ("RESIZE_NEAREST_NEIGHBOR", True, True),
        ("RESIZE_BILINEAR", False, True),
        ("RESIZE_BILINEAR", True, False),
    ],
)
def test_the_options_of_a_resize(code, corners, centres, sizes, tmp_path):
    assert_runs_alike(resize(code, sizes, corners, centres).save(tmp_path / "one.tflite"), drawn())


def test_a_resize_that_no_layer_does_is_counted_but_not_run(tmp_path):
    path = resize("RESIZE_BILINEAR", (13, 17), False, False).save(tmp_path / "one.tflite")
    plan = cp.plan(path, target="tflite-micro")
    assert plan.layers[-1].shape == (1, 13, 17, 4)
    assert plan.totals.macs == 0
    assert "macs" not in plan.totals.at_least
    with pytest.raises(SpecError, match="no kernel for RESIZE_BILINEAR"):
        cp.run(path)


def test_an_l2_norm_keeps_its_activation_and_its_least_norm(tmp_path):
    file = single("L2_NORMALIZATION", "float32")
    assert_runs_alike(file.save(tmp_path / "plain.tflite"), drawn() * 1e-8)
    file.graph.operators[0].builtinOptions.fusedActivationFunction = RELU
    x = drawn() - 5
    expected = np.maximum(x / np.linalg.norm(x, axis=-1, keepdims=True), 0)
    np.testing.assert_allclose(ours(file.save(tmp_path / "fused.tflite"), x), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("case", "option", "value"),
    [("ADD", "fusedActivationFunction", SIGN_BIT), ("FULLY_CONNECTED", "weightsFormat", 1)],
)
def test_an_option_that_no_layer_has_makes_it_opaque(case, option, value, tmp_path):
    file = single(case, "int8")
    setattr(file.graph.operators[0].builtinOptions, option, value)
    assert cp.plan(file.save(tmp_path / "one.tflite")).layers[-1].settings.operator == case


def test_slopes_along_the_width_are_not_taken_for_those_of_the_channels(tmp_path):
    file = File("float32")
    inputs = [file.input(1, 6, 4, 4), file.constant(np.ones((1, 4, 1), "float32"))]
    file.add("PRELU", inputs, (1, 6, 4, 4))
    assert cp.plan(file.save(tmp_path / "one.tflite")).layers[-1].type == "opaque"


def test_padded_channels(tmp_path):
    file = File("float32")
    amounts = file.integers([[0, 0], [0, 0], [1, 0], [0, 4]])
    file.add("PAD", [file.input(*MAP), amounts], (1, 6, 9, 8))
    assert_runs_alike(file.save(tmp_path / "one.tflite"), drawn())


def test_sizes_that_the_file_leaves_free_are_worked_out(tmp_path):
    plan = cp.plan(upsampler().save(tmp_path / "net.tflite"))
    assert plan.layers[-1].shape == (1, 6, 16, 5)
    assert plan.totals.macs == 6 * 16 * 5 * 36


def test_a_free_size_that_can_not_be_worked_out_is_not_taken_for_1(tmp_path):
    file = upsampler()
    file.add("L2_POOL_2D", file.graph.outputs, [file.free((1, 6, 16, 5), 0, 1)])
    with pytest.raises(CallError, match="L2_POOL_2D gives is known only when it runs"):
        cp.plan(file.save(tmp_path / "net.tflite"))


def test_a_shape_may_be_used_as_values(tmp_path):
    file = File("float32")
    x = file.input(*MAP)
    shape = file.add("SHAPE", [x], [file.sizes(4)], "Shape")
    file.add("MUL", [x, file.add("CAST", [shape], (4,))], MAP, "Mul")
    assert_runs_alike(file.save(tmp_path / "net.tflite"), drawn())


@pytest.mark.parametrize("case", WITHOUT_LAYERS)
def test_an_operator_without_layers_is_opaque(case, tmp_path):
    plan = cp.plan(single(case, "int8").save(tmp_path / "one.tflite"))
    assert plan.layers[-1].settings.operator == case


def test_counts_and_types(tmp_path):
    plan = cp.plan(classifier().save(tmp_path / "net.tflite"))
    kernels, biases = 8 * 27 + 72 + 3 * 8, 8 + 8 + 3
    assert plan.dtype == "int8"
    assert plan.totals.params == kernels + biases
    assert plan.totals.weight_bytes == kernels + 4 * biases
    assert plan.totals.macs == 64 * (8 * 27 + 72) + 3 * 8
    assert plan.layers[0].settings.activation == "relu"


def test_float_ends_keep_their_type(tmp_path):
    file = File("int8")
    x = file.add("QUANTIZE", [file.input(1, 40, dtype="float32")], (1, 40))
    x = file.add("FULLY_CONNECTED", [x, *file.weights(5, 40)], (1, 5), "FullyConnected")
    file.add("DEQUANTIZE", [x], [file.tensor((1, 5), "float32")])
    plan = cp.plan(file.save(tmp_path / "net.tflite"))
    assert plan.graph.inputs[0].dtype == "float32"
    assert [layer.dtype for layer in plan.layers] == ["int8", "int8", "float32"]


def test_another_input(tmp_path):
    path = classifier().save(tmp_path / "net.tflite")
    larger = cp.plan(path, input="32x32x3", target="tflite-micro")
    assert larger.totals.macs == 256 * (8 * 27 + 72) + 3 * 8
    assert larger.totals.flash_bytes != path.stat().st_size
    fixed = single("RESIZE_BILINEAR", "int8").save(tmp_path / "fixed.tflite")
    with pytest.raises(CallError, match="takes only 1×6×8×4"):
        cp.plan(fixed, input="9x9x4")


def test_its_spec_has_the_same_figures(tmp_path):
    path = classifier().save(tmp_path / "net.tflite")
    assert cp.plan(cp.import_model(path)).totals == cp.plan(path).totals


def test_a_damaged_file_never_gives_a_traceback(tmp_path):
    path = classifier().save(tmp_path / "net.tflite")
    data, draw = path.read_bytes(), random.Random(0)
    for length in (0, 7, 100, len(data) // 2):
        path.write_bytes(data[:length])
        with pytest.raises(CallError, match="not a sound TensorFlow Lite model"):
            cp.check(path)
    refused = 0
    for _ in range(400):
        damaged = bytearray(data)
        for _ in range(3):
            damaged[draw.randrange(len(data))] = draw.choice([0, 1, 127, 255, draw.randrange(256)])
        path.write_bytes(damaged)
        try:
            cp.check(path, target="tflite-micro")
        except CallError:
            refused += 1
    assert refused > 100


def test_float16_weights_stay_that(tmp_path):
    file = File("float32")
    x, stored = file.input(1, 40), file.constant(np.ones((5, 40), "float16"))
    kernel = file.add("DEQUANTIZE", [stored], (5, 40))
    file.add("FULLY_CONNECTED", [x, kernel], (1, 5), "FullyConnected")
    path = file.save(tmp_path / "net.tflite")
    assert cp.plan(path).totals.weight_bytes == 2 * 200
    assert "DEQUANTIZE on float16" in repr(cp.check(path, target="tflite-micro"))
