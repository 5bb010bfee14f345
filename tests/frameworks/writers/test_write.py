"""Exported models, run in their frameworks beside `convplan.run`, and imported again."""

import contextlib
import copy
import subprocess
import sys
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convplan
from convplan.spec.source import zoo_paths
from convplan.writers.torch.write_blocks import RESERVED
from tests.exportable import LENDING, STRUCTURES, hostile
from tests.frameworks.exported import (
    Case,
    built,
    check_keras,
    check_onnx,
    check_torch,
    unless_inexpressible,
    without_dead_ends,
)
from tests.frameworks.general_networks import GENERAL_KINDS, general_graphs
from tests.frameworks.networks import MAP_KINDS, graphs
from tests.helpers import chain

torch = pytest.importorskip("torch")
keras = pytest.importorskip("keras")
onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("ruff")

from tests.frameworks.torch_general import General  # noqa: E402

CHECKS = {"torch": check_torch, "keras": check_keras, "onnx": check_onnx}
GENERAL_ZOO = ["vit_b_16", "yolov8n", "mobilevit_s", "crnn", "conv_tasnet"]
SMALLER = {
    "alexnet": {"input": "100x100"},
    "r3d_18": {"input": "4x32x32"},
    "conv_tasnet": {"input": "400"},
    "mobilevit_s": {"input": "64x64"},
    "vit_b_16": {"vars": {"resolution": 32, "depth": 2}},
    "yolov8n": {"input": "64x64"},
    "unet": {"input": "188x188"},
    "unet3d": {"input": "16x16x16"},
}


def assert_same_totals(spec, plan):
    totals = convplan.plan(spec).totals
    for figure in ("params", "buffers", "macs"):
        assert getattr(totals, figure) == getattr(plan.totals, figure)


@pytest.mark.parametrize("target", CHECKS)
@pytest.mark.parametrize("kind", MAP_KINDS)
@settings(max_examples=8)
@given(data=st.data())
def test_every_kind_computes_the_same(kind, target, data):
    spec = data.draw(graphs(kind))
    case = Case(without_dead_ends(spec) if target == "keras" else spec)
    with unless_inexpressible(target):
        model = CHECKS[target](case)
    if target == "keras":
        assert_same_totals(convplan.from_keras(model), case.plan)


@pytest.mark.parametrize("kind", GENERAL_KINDS)
@settings(max_examples=6)
@given(data=st.data())
def test_every_general_kind_computes_the_same(kind, data):
    spec = without_dead_ends(data.draw(general_graphs(kind)))
    reference = General(spec, torch.float32).run()  # its data suits each layer
    inputs, weights = (
        {name: tensor.detach().numpy() for name, tensor in arrays.items()}
        for arrays in (reference.data, reference.weights)
    )
    case = Case(spec, inputs, weights)
    for target, check in CHECKS.items():
        with unless_inexpressible(target):
            check(case)


@pytest.mark.parametrize("target", CHECKS)
@pytest.mark.parametrize("name", LENDING)
def test_weights_that_are_other_tensors(name, target):
    CHECKS[target](Case(LENDING[name]))


_PADDED_POOL = {"type": "max_pool", "kernel": 3, "stride": 2, "padding": 1}


@pytest.mark.parametrize("shape", [(4, 8, 6), (4, 8)])
@pytest.mark.parametrize(
    "layers",
    [
        [_PADDED_POOL],
        [{"type": "relu"}, _PADDED_POOL | {"ceil_mode": True}],
        [{"type": "upsample", "scale": 3}],
        [{"type": "pad", "padding": 2, "mode": "reflect"}],
        [{"type": "channel_shuffle", "groups": 2}],
        [{"type": "pixel_shuffle", "scale": 2}],
        [{"type": "pixel_unshuffle", "scale": 2}],
    ],
)
def test_keras_model_for_a_device_computes_the_same(layers, shape):
    layout = "CHW" if len(shape) == 3 else "CL"
    spec = {"input": {"shape": shape, "layout": layout}, "layers": layers}
    case = Case(spec)
    source = convplan.export(spec, "keras", dtype="int8", target="tflite-micro")
    y = built(source)(*case.inputs(first=False))
    case.compare([keras.ops.convert_to_numpy(y)], first=False)


@pytest.mark.parametrize("name", ["vit_b_16", "mobilevit_s"])
def test_torch_model_takes_another_batch_size(name):
    source = convplan.export(f"zoo:{name}", "torch", batch=2)
    x = convplan.plan(f"zoo:{name}", batch=5).inputs["input"]
    with torch.device("meta"):
        assert built(source)(torch.empty(x.dims)).shape == (5, 1000)


@pytest.mark.parametrize("name", GENERAL_ZOO)
def test_torch_model_has_the_plans_macs(name):
    from torch.utils.flop_counter import FlopCounterMode

    plan = convplan.plan(f"zoo:{name}")
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        model = built(convplan.export(f"zoo:{name}", "torch"))
        model(torch.empty(1, *plan.inputs["input"].sample.dims))
    assert counter.get_total_flops() == 2 * plan.totals.macs


@pytest.mark.parametrize("target", CHECKS)
@pytest.mark.parametrize("name", STRUCTURES)
def test_blocks(name, target):
    CHECKS[target](Case(STRUCTURES[name]))


@pytest.mark.parametrize("name", sorted(zoo_paths().keys() - {"vgg16"}))
def test_zoo(name):
    plan = convplan.plan(f"zoo:{name}")
    is_photo = any(x.spatial == (224, 224) for x in plan.inputs.values())
    case = Case(f"zoo:{name}", **SMALLER.get(name, {"input": "64x64"} if is_photo else {}))
    check_torch(case)
    check_onnx(case)
    assert_same_totals(convplan.from_keras(check_keras(case)), case.plan)


def test_vgg_without_its_weights():
    """Half a gigabyte is too much to copy three times; AlexNet has the same kinds of layer."""
    plan = convplan.plan("zoo:vgg16")
    with torch.device("meta"):
        model = built(convplan.export("zoo:vgg16", "torch"))
        assert model(torch.empty(1, 3, 224, 224)).shape == (1, 1000)
    assert sum(p.numel() for p in model.parameters()) == plan.totals.params
    with keras.device("meta"):
        model = built(convplan.export("zoo:vgg16", "keras"))
    assert (model.output_shape, model.count_params()) == ((None, 1000), plan.totals.params)
    assert_same_totals(convplan.from_keras(model), plan)


@pytest.mark.parametrize("target", CHECKS)
def test_weights_shared_under_other_settings(target):
    spec = copy.deepcopy(STRUCTURES["shared"])
    spec["layers"][4]["dilation"] = 2
    CHECKS[target](Case(spec))


@pytest.mark.parametrize("target", CHECKS)
@pytest.mark.parametrize(
    ("n", "keys"),
    [
        (14, {"size": 4}),  # 2 / (4 / 14) is just under 7 in float32
        (20, {"scale": 2.3, "mode": "nearest_exact"}),
        (10, {"scale": 0.7, "mode": "linear"}),
        (100, {"scale": 0.29, "mode": "linear"}),
        (5, {"scale": 1.1, "mode": "linear"}),
        (9, {"scale": 1.1, "mode": "nearest_exact"}),
    ],
)
def test_resampling_on_the_edge_of_rounding(n, keys, target):
    spec = {"input": {"shape": [2, n], "layout": "CL"}, "layers": [{"type": "upsample"} | keys]}
    CHECKS[target](Case(spec))


def test_any_name_is_safe():
    case = Case(hostile())
    check_torch(case)
    check_onnx(case)
    keras.backend.clear_session()  # so that operations take their plainest names
    assert built(case.export("keras")).count_params() == case.plan.totals.params


def test_no_layer_can_hide_an_attribute_of_a_module():
    # No exported name starts or ends with an underscore.
    assert {name for name in dir(torch.nn.Module()) if name == name.strip("_")} <= set(RESERVED)


def test_keras_model_with_our_layers_saves_and_loads(tmp_path):
    layers = [
        {"type": "conv", "filters": 8, "kernel": 2, "stride": 2, "dilation": 2},
        {"type": "conv_transpose", "filters": 8, "kernel": 2, "groups": 2},
        {"type": "pad", "padding": 1, "mode": "circular"},
        {"type": "max_pool", "kernel": 2, "stride": 1, "dilation": 2, "padding": 1},
        {"type": "avg_pool", "kernel": 3, "padding": "full", "count_include_pad": False},
        {"type": "upsample", "scale": 1.5},
        {"type": "channel_shuffle", "groups": 2},
        {"type": "pixel_shuffle", "scale": 2},
        {"type": "lrn"},
        {"type": "scale"},
    ]
    case = Case({"input": {"shape": [9, 8, 2], "layout": "HWC"}, "layers": layers})
    check_keras(case).save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    case.compare([keras.ops.convert_to_numpy(loaded(*case.inputs(first=False)))], first=False)
    assert_same_totals(tmp_path / "model.keras", case.plan)


def test_onnx_model_runs_as_written():
    model = convplan.export("zoo:lenet5", "onnx")
    assert model == convplan.export("zoo:lenet5", "onnx")
    session = onnxruntime.InferenceSession(model)
    (x,) = session.get_inputs()
    (y,) = session.run(None, {x.name: torch.randn(5, *x.shape[1:]).numpy()})
    assert y.shape == (5, 10)
    assert (y.std(axis=0) > 0).all()


def test_onnx_model_over_the_limit():
    spec = {
        "input": {"shape": [2**15], "layout": "C"},
        "layers": [{"type": "dense", "units": 2**14}],
    }
    with pytest.raises(convplan.CallError, match="under 2 GiB"):
        convplan.export(spec, "onnx")


def test_source_passes_ruff(tmp_path):
    specs = [
        hostile(),
        *(f"zoo:{name}" for name in zoo_paths()),
        *STRUCTURES.values(),
        *LENDING.values(),
    ]

    @settings(max_examples=150)
    @given(graphs() | general_graphs())
    def collect(spec):
        specs.append(without_dead_ends(spec))

    collect()
    for number, spec in enumerate(specs):
        for target in ("keras", "torch"):
            with contextlib.suppress(convplan.SpecError):  # the refusals are tested above
                source = convplan.export(spec, target)
                (tmp_path / f"{target}{number}.py").write_text(source, "utf-8")
    # The formatter has ways of its own with the very long names of spec 0.
    check = ["check", "--extend-select=E4,E7,F,I,B,UP,SIM,C4,RET"]
    for words in (check, ["format", "--diff", "--exclude=torch0.py,keras0.py"]):
        command = [sys.executable, "-m", "ruff", *words, "--isolated", "--no-cache", tmp_path]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(
    ("layer", "opset"),
    [
        ("conv:4,k=3", 13),
        ("hardswish", 14),
        ("layer_norm", 17),
        ("mish", 18),
        ("upsample:size=7,mode=linear", 18),
        ("pad:1,mode=circular", 19),
        ("gelu", 20),
        ("group_norm:2", 21),
    ],
)
def test_onnx_model_has_the_lowest_opset(layer, opset):
    case = Case(chain(f"4x5x5:CHW relu {layer}"))
    assert onnx.load_from_string(case.export("onnx")).opset_import[0].version == opset
    check_onnx(case)


def test_onnx_export_holds_the_weights_once():
    spec = {"input": {"shape": [4000], "layout": "C"}, "layers": [{"type": "dense", "units": 4000}]}
    tracemalloc.start()
    size = len(convplan.export(spec, "onnx"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * size


@pytest.mark.parametrize("bias", [True, False])
def test_keras_transposed_convolution_that_reads_its_kernel_is_read_again(bias):
    up = {"type": "conv_transpose", "filters": 3, "kernel": 3, "stride": 2, "bias": bias}
    layers = [
        {"type": "parameter", "name": "w", "shape": [3, 3, 2, 3]},
        up | {"from": "input", "weights_from": {"kernel": "w"}},
    ]
    spec = {"input": {"shape": [1, 5, 4, 2], "layout": "NHWC"}, "layers": layers}
    model = built(convplan.export(spec, "keras"))
    plan = convplan.plan(model)
    assert list(plan.outputs.values()) == [(1, *model.output_shape[1:])]
    assert plan.totals.params == model.count_params()
    assert plan.totals.macs == 5 * 4 * 3 * 3 * 2 * 3
