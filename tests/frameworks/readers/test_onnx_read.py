"""ONNX files as a whole: the onnx package's own, PyTorch's exports, and damaged ones."""

import random
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
import torchvision
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.loader import DATA_DIR
from onnxruntime import quantization
from onnxruntime.capi.onnxruntime_pybind11_state import Fail
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import convplan as api
from tests.frameworks.onnx_models import assert_runs_alike, model_of, node, runtime_outputs, saved

LIGHT = [
    "bvlc_alexnet", "densenet121", "inception_v1", "inception_v2", "resnet50", "shufflenet",
    "squeezenet", "vgg19", "zfnet512",
]  # fmt: skip


def declared(values):
    return [tuple(d.dim_value for d in value.type.tensor_type.shape.dim) for value in values]


@pytest.mark.parametrize("name", LIGHT)
def test_light_models(name):
    path = Path(DATA_DIR, "light", f"light_{name}.onnx")
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    plan = api.plan(path)
    assert list(plan.outputs.values()) == declared(graph.output)
    values = {value.name: value for value in (*graph.value_info, *graph.output)}
    maps = declared(values[each.output[0]] for each in graph.node if each.op_type == "Conv")
    assert [layer.shape for layer in plan.layers if "conv" in layer.type] == maps
    assert not plan.totals.at_least


# PyTorch's exports


def exported(model, path, shape, **options):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model.eval(), (torch.zeros(shape),), path, verbose=False, **options)
    return path


def torch_macs(model, shape):
    counter = FlopCounterMode(display=False)
    with torch.backends.mkldnn.flags(enabled=False), sdpa_kernel(SDPBackend.MATH), counter:
        model(torch.zeros(shape))
    return counter.get_total_flops() // 2


def torch_params(model):
    return sum(array.numel() for array in model.parameters())


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("name", ["shufflenet_v2_x0_5", "convnext_tiny"])
def test_untrained_cnns_without_their_data_file(name, dynamo, tmp_path):
    model = torchvision.models.get_model(name)
    for key, array in model.named_parameters():
        if key.endswith("bias"):  # the exporters drop a bias of zeros
            array.data.fill_(0.5)
    path = exported(model, tmp_path / "net.onnx", (1, 3, 64, 64), dynamo=dynamo)
    path.with_suffix(".onnx.data").unlink(missing_ok=True)
    plan = api.plan(path)
    assert list(plan.outputs.values()) == [(1, 1000)]
    assert plan.totals.macs == torch_macs(model, (1, 3, 64, 64))
    # Each batch norm is folded into its convolution: a bias for a scale and a bias.
    folded = sum(m.num_features for m in model.modules() if hasattr(m, "running_mean"))
    assert torch_params(model) - plan.totals.params == folded


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.proj = nn.LayerNorm(8), nn.Linear(8, 24), nn.Linear(8, 8)

    def forward(self, x):
        batch, length, _ = x.shape
        qkv = self.qkv(self.norm(x)).reshape(batch, length, 3, 2, 4).permute(2, 0, 3, 1, 4)
        y = F.scaled_dot_product_attention(*qkv.unbind(0))
        return x + F.gelu(self.proj(y.transpose(1, 2).reshape(batch, length, 8)))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.token = nn.Conv2d(3, 8, 4, 4), nn.Parameter(torch.randn(1, 1, 8))
        self.blocks = nn.Sequential(Block(), Block())

    def forward(self, x):
        x = self.stem(x).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1)
        return self.blocks(x)[:, 0]


class Crnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, (16, 3))
        self.lstm = nn.LSTM(4, 6, num_layers=2, bidirectional=True)
        self.gru = nn.GRU(12, 5, batch_first=True)

    def forward(self, x):
        x, _ = self.lstm(self.conv(x).squeeze(2).permute(2, 0, 1))
        return self.gru(x.transpose(0, 1))[0].log_softmax(-1)


class Skip(nn.Module):
    """Brings a smaller map back to the size of its input."""

    def __init__(self, restore):
        super().__init__()
        self.down, self.restore = nn.Conv2d(3, 3, 3, 2), restore

    def forward(self, x):
        return x + self.restore(self.down(x), *x.shape[2:])


MODELS = {
    "transformer": Transformer,
    "crnn": Crnn,
    "resize": lambda: Skip(lambda y, h, w: F.interpolate(y, (h, w), mode="bilinear")),
    "pad": lambda: Skip(lambda y, h, w: F.pad(y, (0, w - y.shape[3], 0, h - y.shape[2]))),
    "crop": lambda: Skip(lambda y, h, w: F.interpolate(y, scale_factor=3)[..., :h, :w]),
    "norms": lambda: nn.Sequential(nn.Conv2d(3, 4, 1), nn.GroupNorm(2, 4), nn.InstanceNorm2d(4)),
}
SHAPE = (1, 3, 16, 20)


def trained(name):
    torch.manual_seed(0)
    model = MODELS[name]().eval()
    for array in model.parameters():
        array.data.normal_(0, 0.3)
    return model


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("name", ["transformer", "crnn", "norms"])
def test_hybrids_from_both_exporters(name, dynamo, tmp_path):
    model = trained(name)
    path = exported(model, tmp_path / "net.onnx", SHAPE, dynamo=dynamo)
    totals = api.plan(path).totals
    assert (totals.params, totals.macs) == (torch_params(model), torch_macs(model, SHAPE))
    assert_runs_alike(onnx.load(path), SHAPE)


@pytest.mark.parametrize(("dynamo", "type"), [(False, "Module"), (True, "Block")])
def test_layers_stand_in_their_modules(dynamo, type, tmp_path):
    path = exported(trained("transformer"), tmp_path / "net.onnx", SHAPE, dynamo=dynamo)
    layer = next(layer for layer in api.plan(path).layers if layer.name == "blocks.1.qkv")
    assert [group.name for group in layer.node.scope.groups] == ["blocks", "blocks.1"]
    assert (layer.type, layer.node.scope.groups[-1].type) == ("dense", type)


@pytest.mark.parametrize("opset", [14, 17])
@pytest.mark.parametrize("name", MODELS)
def test_the_spec_of_a_dynamic_model_follows_other_sizes(name, opset, tmp_path):
    model = trained(name)
    options = {"input_names": ["x"], "dynamic_axes": {"x": [0, 3]}, "opset_version": opset}
    path = exported(model, tmp_path / "net.onnx", SHAPE, dynamo=False, **options)
    spec = api.import_model(path, SHAPE)
    assert_runs_alike(onnx.load(path), SHAPE)
    for shape in (3, 3, 16, 20), (1, 3, 16, 37):
        plan = api.plan(spec, input=shape)
        assert list(plan.outputs.values()) == [model(torch.zeros(shape)).shape]
        assert plan.totals.macs == torch_macs(model, shape)


def test_a_reshape_in_numbers_ties_the_spec_to_the_size_of_the_file(tmp_path):
    model = model_of([node("Reshape", "x to", "y")], [1, 4, 8, 8], to=[1, 2, 2, 8, 8])
    spec = api.import_model(saved(model, tmp_path / "a.onnx"))
    assert api.check(spec).ok
    assert not api.check(spec, input="4x16").ok  # as many values, but not the file's input
    with pytest.raises(api.CallError, match="dynamic"):
        api.check(tmp_path / "a.onnx", input="4x16")


def test_a_reshape_that_hides_the_batch_takes_no_other(tmp_path):
    nodes = [node("Reshape", "x to", "flat"), node("Gather", "flat index", "y")]
    path = saved(model_of(nodes, [1, 3], to=[-1], index=[[2, 1, 0]]), tmp_path / "a.onnx")
    assert not api.check(api.import_model(path), batch=4).ok
    with pytest.raises(api.CallError, match="dynamic"):
        api.check(path, batch=4)


@pytest.mark.parametrize(
    "first",
    [node("Relu", "x", "a"), node("Hardmax", "x", "a"), node("Resize", "x - scales", "a")],
    ids=["proved", "opaque", "rounded in single precision"],
)
def test_solve_input_gives_the_sizes_that_onnxruntime_takes(first, tmp_path):
    nodes = [
        first,
        node("MaxPool", "a", "half", kernel_shape=[2], strides=[2]),
        node("Concat", "half half", "whole", axis=2),
        node("Concat", "whole a", "y", axis=1),
    ]
    model = model_of(nodes, [1, 2, "length"], scales=np.float32([1, 1, 5 / 3]))
    sizes, runs = range(4, 30), []
    for size in sizes:
        with suppress(Fail):
            runtime_outputs(model, {"x": np.zeros((1, 2, size), "f")})
            runs.append(size)
    solved = api.solve_input(saved(model, tmp_path / "a.onnx"), input=6, range=sizes)
    assert list(solved.axes[0].sizes) == runs


# Inputs


def small(path, shape, dtype="float32"):
    kernel = np.ones((4, 3, 3, 3), dtype)
    element_type = helper.np_dtype_to_tensor_dtype(kernel.dtype)
    return saved(model_of([node("Conv", "x w", "y")], shape, dtype=element_type, w=kernel), path)


def test_dynamic_sizes(convplan):
    assert api.plan(small("a.onnx", ["N", 3, 8, 8])).outputs == {"y": (1, 4, 6, 6)}
    assert api.plan("a.onnx", batch=5).outputs == {"y": (5, 4, 6, 6)}
    result = convplan("report", small("b.onnx", ["N", 3, "H", "W"]))
    assert (result.exit_code, "--input" in result.stderr) == (2, True)
    for given in ("1x3x9x7", "3x9x7", "9x7", {"x": "3x9x7"}, "1x3x9x7:NCHW"):
        assert api.plan("b.onnx", input=given).outputs == {"y": (1, 4, 7, 5)}
    with pytest.raises(api.CallError, match='no input "z"'):
        api.plan("a.onnx", input={"z": "3x9x7"})


def test_a_fixed_batch_can_be_changed(tmp_path):
    nodes = [node("Reshape", "x to", "flat"), node("MatMul", "flat w", "y")]
    path = saved(model_of(nodes, [1, 2, 3], to=[1, 6], w=np.ones((6, 5), "f")), tmp_path / "a.onnx")
    assert api.plan(path, input="8x2x3").totals.macs == 8 * 6 * 5


def test_a_channels_last_model(tmp_path):
    nodes = [
        node("Sub", "x mean", "centred"),
        node("Transpose", "centred", "first", perm=[0, 3, 1, 2]),
        node("Conv", "first w", "conv"),
        node("Transpose", "conv", "y", perm=[0, 2, 3, 1]),
    ]
    arrays = {"mean": np.float32([0.1, 0.2, 0.3]), "w": np.ones((4, 3, 3, 3), "f")}
    plan = api.plan(saved(model_of(nodes, [1, 8, 9, 3], **arrays), tmp_path / "a.onnx"))
    assert (plan.inputs["input"].layout, plan.outputs) == ("NHWC", {"y": (1, 6, 7, 4)})
    assert plan.totals.params == arrays["w"].size
    assert plan.layers[0].settings.offset == (-0.1, -0.2, -0.3)


def test_a_sequence_that_is_convolved_as_a_map(tmp_path):
    nodes = [
        node("Unsqueeze", "x axes", "row"),
        node("Transpose", "row", "first", perm=[0, 3, 1, 2]),
        node("Conv", "first w", "y"),
    ]
    model = model_of(nodes, [1, 100, 6], axes=[1], w=np.ones((8, 6, 1, 3), "f"))
    assert api.plan(saved(model, tmp_path / "a.onnx")).inputs["input"].layout == "NLC"


# Arrays


def test_weights_are_not_read(tmp_path, monkeypatch):
    path = small(tmp_path / "a.onnx", [1, 3, 8, 8])
    monkeypatch.delattr(numpy_helper, "to_array")
    assert api.plan(path).totals.params == 4 * 3 * 3 * 3


def test_half_precision_takes_two_bytes(tmp_path):
    plan = api.plan(small(tmp_path / "a.onnx", [1, 3, 8, 8], "float16"))
    assert (plan.dtype, plan.totals.weight_bytes) == ("float16", 2 * 108)


def test_a_batch_norm_keeps_the_type_of_its_statistics(tmp_path):
    nodes = [node("BatchNormalization", "x scale bias mean variance", "y")]
    arrays = dict.fromkeys(("scale", "bias"), np.float16([0.5, 0.7, 0.9]))
    arrays |= dict.fromkeys(("mean", "variance"), np.float32([0.5, 0.7, 0.9]))
    model = model_of(nodes, [1, 3, 8], dtype=TensorProto.FLOAT16, **arrays)
    spec = api.import_model(saved(model, tmp_path / "a.onnx"))
    assert api.plan(spec).totals.weight_bytes == sum(array.nbytes for array in arrays.values())


def test_a_sparse_array_counts_in_full(tmp_path):
    model = model_of([node("MatMul", "x w", "y")], [1, 6])
    values = numpy_helper.from_array(np.float32([1]), "w")
    indices = numpy_helper.from_array(np.int64([3]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [6, 5]))
    assert api.plan(saved(model, tmp_path / "a.onnx")).totals.params == 30


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.left = [{"x": np.random.default_rng(0).normal(size=(1, 3, 8, 8)).astype("f")}]

    def get_next(self):
        return self.left.pop() if self.left else None


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_quantised_model_keeps_its_types(form, per_channel, tmp_path):
    nodes = [
        node("Conv", "x w b", "conv", pads=[1, 1, 1, 1]),
        node("Relu", "conv", "relu"),
        node("Add", "relu x", "sum"),
        node("GlobalAveragePool", "sum", "pool"),
        node("Flatten", "pool", "flat"),
        node("Gemm", "flat v c", "y", transB=1),
    ]
    shapes = {"w": (3, 3, 3, 3), "b": 3, "v": (5, 3), "c": 5}
    arrays = {k: np.random.default_rng(0).normal(size=s).astype("f") for k, s in shapes.items()}
    model = model_of(nodes, [1, 3, 8, 8], **arrays)
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 5]))
    path = tmp_path / "int8.onnx"
    options = {"quant_format": quantization.QuantFormat[form], "per_channel": per_channel}
    quantization.quantize_static(saved(model, tmp_path / "a.onnx"), path, Samples(), **options)
    plan = api.plan(path)
    assert (plan.dtype, plan.totals.macs) == ("int8", 81 * 64 + 15)
    assert plan.totals.weight_bytes == (81 + 15) + 4 * (3 + 5)
    first, *inner, last = plan.layers
    assert (first.type, last.type, last.node.output.dtype) == ("cast", "cast", "float32")
    assert {layer.node.output.dtype for layer in inner} == {"int8"}
    assert "cast" not in [layer.type for layer in inner]


# What is not read


def test_an_operator_without_a_layer_is_opaque(tmp_path):
    nodes = [node("Hardmax", "x", "one"), node("MatMul", "one w", "y")]
    plan = api.plan(saved(model_of(nodes, [2, 6], w=np.ones((6, 5), "f")), tmp_path / "a.onnx"))
    assert [layer.type for layer in plan.layers] == ["opaque", "dense"]
    assert (plan.totals.macs, plan.totals.at_least) == (2 * 6 * 5, ("flops",))


def test_the_reading_ends_where_a_shape_depends_on_values(tmp_path):
    nodes = [node("MatMul", "x w", "a"), node("NonZero", "a", "found"), node("Abs", "found", "y")]
    plan = api.plan(saved(model_of(nodes, [2, 6], w=np.ones((6, 5), "f")), tmp_path / "a.onnx"))
    (warning,) = plan.diagnostics
    assert (warning.rule, "NonZero at found" in warning.message) == ("partly-read", True)
    assert (plan.totals.params, plan.totals.macs, "macs" in plan.totals.at_least) == (30, 60, True)


def test_packed_weights_leave_the_parameters_a_lower_bound(tmp_path):
    packed = node("MatMulNBits", "x w", "y", domain="com.microsoft")
    model = model_of([packed], [1, 32], w=np.zeros((5, 1, 16), "uint8"))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 5]))
    plan = api.plan(saved(model, tmp_path / "a.onnx"))
    assert (list(plan.outputs.values()), "params" in plan.totals.at_least) == ([(1, 5)], True)


def test_an_operator_of_no_known_domain_is_refused_by_name(convplan):
    nodes = [node("Odd", "x", "odd", domain="org.example"), node("Relu", "odd", "y")]
    result = convplan("check", saved(model_of(nodes, [1, 3, 8]), "a.onnx"))
    assert result.exit_code == 1
    assert result.output.count("unsupported-operator") == 1
    assert "odd is an operator org.example.Odd" in result.output


def test_functions_are_inlined_and_operators_sorted():
    body = [node("Relu", "a", "r"), node("Add", "r a", "b")]
    model = model_of([node("Tanh", "f", "y"), node("F", "x", "f", domain="own")], [2, 3])
    model.functions.append(helper.make_function("own", "F", ["a"], ["b"], body, model.opset_import))
    model.opset_import.append(helper.make_opsetid("own", 1))
    assert_runs_alike(model, (2, 3))


REJECTED = {
    "no kernel": [node("Conv", "x", "y")],
    "other channels": [node("Conv", "x kernel", "y", group=3)],
    "other kernel_shape": [node("Conv", "x kernel", "y", kernel_shape=[2])],
    "no kernel_shape": [node("MaxPool", "x", "y")],
    "empty kernel": [node("MaxPool", "x", "y", kernel_shape=[0])],
    "wide pads": [node("MaxPool", "x", "y", kernel_shape=[2], pads=[2, 2])],
    "wrong perm": [node("Transpose", "x", "y", perm=[0, 7, 1])],
    "unknown attribute": [node("Relu", "x", "y", slope=0.5)],
    "later operator": [node("Gelu", "x", "y")],
    "mixed types": [node("Add", "x one", "y")],
    "no broadcast": [node("Add", "x kernel", "y")],
    "squeeze of 3": [node("Squeeze", "x one", "y")],
    "index beyond": [node("Gather", "x one", "y")],
    "gemm of a map": [node("Gemm", "x kernel", "y")],
    "huge": [node("Tile", "x huge", "y")],
}


@pytest.mark.parametrize("name", REJECTED)
def test_what_onnxruntime_rejects_is_not_ok(name, tmp_path):
    arrays = {"kernel": np.ones((3, 3, 3), "f"), "one": [1], "huge": [1, 2**50, 2**50]}
    model = model_of(REJECTED[name], [1, 3, 8], **arrays)
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        runtime_outputs(model, {"x": np.zeros((1, 3, 8), "f")})
    assert not api.check(saved(model, tmp_path / "a.onnx")).ok


def test_unreadable_files(convplan):
    whole = small(Path("whole.onnx"), [1, 3, 8, 8]).read_bytes()
    for name, content in {"cut": whole[:200], "empty": b"", "text": b"hello, world\n"}.items():
        Path(f"{name}.onnx").write_bytes(content)
    saved(model_of([node("Relu", "x", "y")], [1, 3], opset=6), "old.onnx")
    saved(model_of([node("Relu", "z", "y")], [1, 3]), "loose.onnx")
    saved(model_of([node("Relu", "y", "z"), node("Relu", "z", "y")], [1, 3]), "circle.onnx")
    short = onnx.load("whole.onnx")
    short.graph.initializer[0].dims[0] = 5
    saved(short, "short.onnx")
    for name, message in {
        "cut": "cut short",
        "empty": "not an ONNX model",
        "text": "not an ONNX model",
        "absent": "no such file",
        "old": "opset 6",
        "loose": 'reads "z"',
        "circle": "in a circle",
        "short": "has 432 bytes, but needs 540",
    }.items():
        result = convplan("import", f"{name}.onnx")
        assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize("name", ["transformer", "crnn"])
def test_flipped_bytes_give_no_traceback(name, tmp_path):
    path = exported(trained(name), tmp_path / "net.onnx", SHAPE, dynamo=False)
    whole, draw, refused = path.read_bytes(), random.Random(0), 0
    for _ in range(150):
        damaged = bytearray(whole)
        damaged[draw.randrange(len(whole))] ^= 1 << draw.randrange(8)
        path.write_bytes(damaged)
        try:
            refused += not api.check(path).ok
        except api.CallError:
            refused += 1
    assert refused > 30
