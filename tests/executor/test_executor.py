"""The executor, through the Python API. Its values meet PyTorch's in tests/frameworks."""

import math

import numpy as np
import pytest
from hypothesis import given, settings

import convplan
from convplan.executor.kernels import kernel_of
from convplan.layers import KINDS
from tests.frameworks.general_networks import general_graphs
from tests.frameworks.networks import graphs

SLOW = {"unet": {"input": "188x188x1"}, "unet3d": {"input": "1x16x16x16"}}
SLOW |= {"r3d_18": {"input": "3x4x32x32"}, "vgg16": {"input": "3x32x32"}}
SLOW |= {"vit_b_16": {"vars": {"depth": 2}}, "conv_tasnet": {"input": "1x800"}}
SLOW |= {"mobilevit_s": {"input": "3x64x64"}, "yolov8n": {"input": "3x64x64"}}


def spec(shape, layout, *layers, **keys):
    return {"input": {"shape": shape, "layout": layout}, "layers": list(layers), **keys}


CONV = spec([2, 4], "CL", {"type": "conv", "filters": 1, "kernel": 3})
WEIGHTS = {"conv1.kernel": [[[1, 0, -1], [0, 10, 0]]], "conv1.bias": [0.5]}
DATA = [[1, 2, 4, 8], [1, 2, 3, 4]]
TOKENS = spec([3], "L", {"type": "embedding", "vocabulary": 4, "dim": 2})
TWINS = {
    "inputs": {name: {"shape": [3], "layout": "C"} for name in ("left", "right")},
    "layers": [
        {"type": "dense", "name": "a", "from": "left", "units": 2},
        {"type": "dense", "name": "b", "from": "right", "units": 2, "weights_from": "a"},
    ],
    "outputs": ["a", "b"],
}


@pytest.mark.parametrize("kind", sorted(KINDS.keys() - {"opaque"}))
def test_every_kind_has_a_kernel(kind):
    assert callable(kernel_of(kind).build)


def test_an_opaque_layer_is_refused_by_name():
    network = spec([2], "C", {"type": "opaque", "operator": "fft", "shapes": [[2]]})
    with pytest.raises(convplan.SpecError, match=r"opaque1 can't be run.*no kernel for fft"):
        convplan.run(network)


def test_a_convolution_worked_by_arithmetic():
    run = convplan.run(CONV, data=DATA, weights=WEIGHTS)
    assert run.output.tolist() == [[1 - 4 + 20 + 0.5, 2 - 8 + 30 + 0.5]]
    assert (run.layers[0].actual, run.layers[0].actual_params) == ((1, 2), 7)


def test_a_transposed_kernel_has_its_filters_first_too():
    layer = {"type": "conv_transpose", "name": "up", "filters": 2, "kernel": 2, "stride": 2}
    weights = {"up.kernel": [[[1, 2]], [[3, 4]]], "up.bias": [0, 0]}
    run = convplan.run(spec([1, 2], "CL", layer), data=[[1, 10]], weights=weights)
    assert run.output.tolist() == [[1, 2, 10, 20], [3, 4, 30, 40]]


@settings(max_examples=400)
@given(graphs() | general_graphs())
def test_random_graphs_run_as_planned(network):
    run = convplan.run(network)
    assert run.ok
    assert {name: array.shape for name, array in run.outputs.items()} == run.plan.outputs


@pytest.mark.parametrize("name", convplan.zoo())
def test_the_zoo_runs_as_planned_and_ends_in_varied_values(name):
    run = convplan.run(f"zoo:{name}", batch=2, **SLOW.get(name, {}))
    assert run.ok
    assert run.peak_activation_bytes == run.plan.totals.peak_activation_bytes
    for output in run.outputs.values():
        assert np.isfinite(output).all()
        assert not np.array_equal(*output)  # the input still matters at the end


def test_one_seed_gives_one_result():
    first, again, other = (convplan.run("zoo:lenet5", seed=seed).output for seed in (7, 7, 8))
    assert np.array_equal(first, again)
    assert np.array_equal(first, convplan.run("zoo:lenet5", seed=7, repeat=3).output)
    assert not np.array_equal(first, other)


def test_shared_weights_are_the_same_values():
    run = convplan.run(TWINS, data={"left": [1, 2, 3], "right": [1, 2, 3]})
    assert np.array_equal(run.outputs["a"], run.outputs["b"])
    assert [layer.actual_params for layer in run.layers] == [8, 0]
    with pytest.raises(ValueError, match="a and b"):
        _ = run.output


def test_weights_that_come_from_the_input_are_read_in_each_pass():
    layers = [
        {"type": "rescale", "name": "twice", "scale": 2},
        {"type": "scale", "weights_from": {"scale": "twice"}},
    ]
    assert convplan.run(spec([2], "C", *layers), data=[1, 3], repeat=3).output.tolist() == [4, 36]


def test_a_parameter_is_never_overwritten():
    layers = [
        {"type": "parameter", "name": "p", "shape": [2]},
        {"type": "view", "shape": [1, 2]},
        {"type": "negative"},
        {"type": "add", "from": ["negative1", "input"]},
    ]
    value = np.array([1, 2], "float32")
    run = convplan.run(spec([2], "C", *layers), data=[5, 5], weights={"p.value": value}, repeat=2)
    assert (run.output.tolist(), value.tolist()) == ([[4, 3]], [1, 2])


@pytest.mark.parametrize("kind", ["add", "multiply", "average", "concat"])
def test_a_join_of_one_tensor_gives_that_tensor(kind):
    layers = {"type": "split", "name": "part", "parts": 1}, {"type": kind, "from": ["part.*"]}
    assert convplan.run(spec([2], "C", *layers), data=[3, 4]).output.tolist() == [3, 4]


@pytest.mark.parametrize("seed", range(3))
def test_random_indices_fit_their_axis_whatever_is_added_to_them(seed):
    layers = [
        {"type": "constant", "name": "ids", "shape": [50], "dtype": "int64"},
        {"type": "constant", "name": "offset", "shape": [], "dtype": "int64", "values": 2},
        {"type": "add", "name": "moved", "from": ["ids", "offset"]},
        {"type": "gather", "name": "direct", "from": ["input", "ids"]},
        {"type": "gather", "name": "shifted", "from": ["input", "moved"]},
    ]
    run = convplan.run(
        spec([3], "C", *layers, outputs=["direct", "shifted"]), data=[7, 8, 9], seed=seed
    )
    assert [set(picked) for picked in run.outputs.values()] == [{7, 8, 9}] * 2


def test_a_written_index_outside_its_axis_is_an_error():
    layers = [
        {"type": "constant", "name": "ids", "shape": [2], "dtype": "int64", "values": [0, 3]},
        {"type": "gather", "from": ["input", "ids"]},
    ]
    with pytest.raises(convplan.CallError, match=r"gather1 needs indices.* -3 to 2, but gets 3"):
        convplan.run(spec([3], "C", *layers))


def test_a_scalar_goes_in_and_comes_out():
    run = convplan.run(spec([], "none", {"type": "square"}), data=3)
    assert (run.output.shape, run.output.item()) == ((), 9)
    assert "square1: scalar, equal to 9" in str(run)


def test_a_complex_tensor_is_refused():
    with pytest.raises(convplan.SpecError, match="cast1 can't be run: it is complex64"):
        convplan.run(spec([2], "C", {"type": "cast", "to": "complex64"}))


def test_the_callers_arrays_stay_as_they_were():
    x, scale = np.array([-1, 2], "float32"), np.array([3, 4], "float32")
    network = spec([2], "C", {"type": "relu"}, {"type": "scale"})
    run = convplan.run(network, data=x, weights={"scale1.scale": scale}, repeat=2)
    assert (run.output.tolist(), x.tolist(), scale.tolist()) == ([0, 8], [-1, 2], [3, 4])


def test_a_view_keeps_its_source_from_being_overwritten():
    layers = {"type": "identity", "name": "view"}, {"type": "relu", "from": "input"}
    network = spec([2], "C", *layers, {"type": "add", "from": ["relu1", "view", "relu1"]})
    assert convplan.run(network, data=[-1, 2]).output.tolist() == [-1, 6]


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16", "int8"])
def test_only_float64_computes_in_anything_but_float32(dtype):
    run = convplan.run(CONV | {"dtype": dtype})
    assert run.output.dtype == run.dtype == ("float64" if dtype == "float64" else "float32")


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        ({"kernel": 1, "stride": 2**40}, [[1]]),
        ({"kernel": 2, "dilation": 2**39, "padding": "causal"}, [[1, 2], [3, 4]]),
        ({"kernel": 1, "stride": 2**30, "padding": 2**30}, [[0, 0, 0], [0, 1, 0], [0, 0, 0]]),
    ],
)
def test_vast_padding_is_never_allocated(layer, expected):
    network = spec([2, 2], "HW", {"type": "conv", "filters": 1, "bias": False} | layer)
    weights = {"conv1.kernel": np.ones((layer["kernel"], layer["kernel"], 1, 1))}
    run = convplan.run(network, data=[[1, 2], [3, 4]], weights=weights)
    assert run.output[..., 0].tolist() == expected


def test_the_mean_of_a_long_signal_does_not_drift():
    network = spec([2**21, 2], "LC", {"type": "global_avg_pool"})
    run = convplan.run(network, data=np.full((2**21, 2), 0.1))
    np.testing.assert_allclose(run.output, 0.1, 1e-6)


@pytest.mark.parametrize("length", [257, 4099, 70_001])
def test_global_pools_read_every_position(length):
    x = np.arange(2 * length * 3.0).reshape(2, length, 3)
    for kind, expected in ("global_avg_pool", x.mean(1)), ("global_max_pool", x[:, -1]):
        run = convplan.run(spec(x.shape, "NLC", {"type": kind}, dtype="float64"), data=x)
        assert np.array_equal(run.output, expected)


def test_an_overflow_is_told_and_is_no_mismatch():
    run = convplan.run(spec([1], "C", {"type": "rescale", "scale": 1e12}), data=[1e30])
    assert run.ok
    assert run.output == math.inf
    assert "infinite or NaN" in str(run)


def test_progress_rises_to_one():
    shares = []
    convplan.run("zoo:lenet5", repeat=2, progress=shares.append)
    assert shares == sorted(set(shares))
    assert (len(shares), shares[7], shares[-1]) == (16, 0.5, 1)


@pytest.mark.parametrize(
    ("network", "arguments", "message"),
    [
        (CONV, {"data": np.zeros((4, 2))}, r"is 4×2, but the spec takes 2×4 \(CL\); transpose"),
        (CONV, {"data": np.zeros((5, 2, 4))}, "pass --batch 5"),
        (CONV, {"data": 3}, "is a single number"),
        (CONV, {"data": [[1], [1, 2]]}, "rows differ"),
        (CONV, {"data": np.zeros((2, 4), complex)}, "real numbers, not of complex128"),
        (CONV, {"data": {"x": DATA}}, 'the input "input"; "x" is given'),
        (TWINS, {"data": [1, 2, 3]}, "2 inputs, left and right"),
        (TWINS, {"data": {"left": [1, 2, 3]}}, 'no array is given for the input "right"'),
        (TWINS, {"weights": {"b.bias": [0, 0]}}, "b takes its bias from a.bias"),
        (CONV, {"weights": {}}, 'the weight "conv1.kernel" and 1 more'),
        (CONV, {"weights": WEIGHTS | {"conv1.bais": 0}}, 'did you mean "conv1.bias"'),
        (CONV, {"weights": WEIGHTS | {"conv1.kernel": np.ones((3, 2, 1))}}, "takes 1×2×3; its"),
        (CONV, {"weights": np.ones(7)}, "arrays with names"),
        (TOKENS, {"data": [0, 4, 1]}, "from 0 to 3, but gets 4"),
        (TOKENS, {"data": [0, -1, 1]}, "but gets -1"),
        (TOKENS, {"data": [0, 1.5, 1]}, "must hold int32 values, but has 1.5"),
        (TOKENS, {"data": [0, math.nan, 1]}, "but has nan"),
        (CONV, {"seed": -1}, "seed must be a whole number from 0"),
        (CONV, {"repeat": 0}, "repeat must be"),
        (CONV, {"max_memory": "plenty"}, "must be a size"),
    ],
)
def test_a_wrong_call_names_its_cause(network, arguments, message):
    with pytest.raises(convplan.CallError, match=message):
        convplan.run(network, **arguments)
