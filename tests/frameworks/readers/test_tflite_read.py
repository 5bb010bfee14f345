import random

import numpy as np
import pytest

import convplan as cp
from convplan.diagnostics import CallError
from tests.frameworks.tflite_models import OPERATORS, File, classifier, interpreter, single

WITHOUT_LAYERS = ["SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH"]
NOT_FOR_FLOATS = ["DEQUANTIZE", "QUANTIZE", "SHAPE"]


@pytest.mark.parametrize("case", sorted(OPERATORS.keys() - {*WITHOUT_LAYERS, *NOT_FOR_FLOATS}))
def test_each_operator_computes_what_the_runtime_does(case, tmp_path):
    path = single(case, "float32").save(tmp_path / "one.tflite")
    plan = cp.plan(path)
    assert not plan.totals.at_least
    if plan.totals.params or plan.totals.buffers:
        return  # the runtime's shapes were checked, and a run would draw other weights
    x = np.random.default_rng(0).uniform(0.5, 9, (1, 6, 8, 4)).astype("float32")
    runtime = interpreter(path)
    runtime.set_input(x, 0)
    runtime.invoke()
    ours = next(iter(cp.run(path, data=x).outputs.values()))
    np.testing.assert_allclose(ours, runtime.get_output(0), rtol=1e-4, atol=1e-5)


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
