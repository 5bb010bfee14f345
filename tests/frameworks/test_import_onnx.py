"""ONNX files: the onnx package's own, PyTorch's exports, and damaged ones."""

import math
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")

from onnx import TensorProto, helper, numpy_helper  # noqa: E402
from onnx.backend.test.loader import DATA_DIR  # noqa: E402

import convplan as api  # noqa: E402
from convplan.interop.onnx.read import read_onnx  # noqa: E402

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
    maps = declared(values[node.output[0]] for node in graph.node if node.op_type == "Conv")
    assert [layer.shape for layer in plan.layers if "conv" in layer.type] == maps


def exported(model, path, shape, **options):
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnxscript")
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model.eval(), (torch.zeros(shape),), path, verbose=False, **options)
    return path


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize(
    "name", ["resnet18", "mobilenet_v3_small", "shufflenet_v2_x0_5", "convnext_tiny"]
)
def test_both_exporters(name, dynamo, tmp_path):
    models = pytest.importorskip("torchvision.models")
    from benchmarks.sweep import torch_figures

    model = models.get_model(name)
    for key, array in model.named_parameters():
        if key.endswith("bias"):  # the exporters drop a bias of zeros
            array.data.uniform_()
    path = exported(model, tmp_path / "net.onnx", (1, 3, 64, 64), dynamo=dynamo)
    path.with_suffix(".onnx.data").unlink(missing_ok=True)
    plan, theirs = api.plan(path), torch_figures(model, (3, 64, 64))
    assert list(plan.outputs.values()) == [(1, 1000)]
    assert plan.totals.macs == theirs["macs"]
    # Each batch norm is folded into its convolution: a bias for a scale and a bias.
    folded = sum(m.num_features for m in model.modules() if hasattr(m, "running_mean"))
    assert theirs["params"] - plan.totals.params == folded


@pytest.mark.parametrize("opset", [13, 17])
@pytest.mark.parametrize(
    "name",
    [
        "view by batch",
        "resize to the skip",
        "pad to the skip",
        "crop the skip",
        "squeeze and excite",
        "spelled norm",
        "volumes",
    ],
)
def test_shape_arithmetic_is_folded(name, opset, tmp_path):
    from tests.frameworks.test_import_torch import MODELS, assert_agrees

    make, shape, other = MODELS[name]
    sizes = [1, *map(int, shape.split("x"))]
    dynamic = {"x": [0, *range(2, len(sizes))]}
    options = {"input_names": ["x"], "dynamic_axes": dynamic, "opset_version": opset}
    path = exported(make(), tmp_path / "net.onnx", sizes, dynamo=False, **options)
    spec = api.import_model(path, shape)
    spec["input"] = {"shape": sizes[1:], "layout": spec["input"]["layout"][1:]}
    assert_agrees(spec, make(), shape)
    assert_agrees(spec, make(), other)


@cache
def operator_tests():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        return collect_testcases()


@pytest.mark.parametrize(
    ("operator", "refused"),
    [
        ("Conv", ()),
        ("ConvTranspose", ()),
        ("MaxPool", ("with_argmax",)),
        ("AveragePool", ("dilations",)),
    ],
)
def test_onnx_operator_tests(operator, refused):
    cases = [c for c in operator_tests() if [n.op_type for n in c.model.graph.node] == [operator]]
    assert len(cases) > 5
    for case in cases:
        if any(word in case.name for word in refused):
            with pytest.raises(api.SpecError, match=f"unsupported-operator.*{operator}"):
                read_onnx(case.model, {}, case.name)
            continue
        spec = read_onnx(case.model, {}, case.name)
        (layer,) = api.plan(spec).layers
        (x, *arrays), (expected,) = case.data_sets[0]
        if operator == "ConvTranspose":  # ONNX puts the input channels first
            grouped = arrays[0].reshape(layer.settings.groups, -1, *arrays[0].shape[1:])
            arrays[0] = grouped.swapaxes(1, 2).reshape(layer.weights["kernel"])
        weights = {f"{layer.name}.{k}": a for k, a in zip(layer.weights, arrays, strict=True)}
        (actual,) = api.run(spec, data=x, weights=weights).outputs.values()
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-5, err_msg=case.name)


def saved(path, nodes, shape, opset=17, **arrays):
    """A model from x to y."""
    x, y = (
        helper.make_tensor_value_info(n, TensorProto.FLOAT, s)
        for n, s in (("x", shape), ("y", None))
    )
    stored = [numpy_helper.from_array(np.asarray(a), name) for name, a in arrays.items()]
    graph = helper.make_graph(nodes, "graph", [x], [y], stored)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)]), path)
    return path


def node(op, inputs, output, **attributes):
    return helper.make_node(op, inputs.split(), [output], output, **attributes)


def small(path, shape):
    return saved(path, [node("Conv", "x w", "y")], shape, w=np.ones((4, 3, 3, 3), "f"))


def test_dynamic_sizes(convplan):
    assert api.plan(small("a.onnx", ["N", 3, 8, 8])).outputs == {"y": (1, 4, 6, 6)}
    result = convplan("report", small("b.onnx", ["N", 3, "H", "W"]))
    assert (result.exit_code, "--input" in result.stderr) == (2, True)
    for given in ("1x3x9x7", "3x9x7", "9x7", {"x": "3x9x7"}, "1x3x9x7:NCHW"):
        assert api.plan("b.onnx", input=given).outputs == {"y": (1, 4, 7, 5)}
    with pytest.raises(api.CallError, match='no input "z"'):
        api.plan("a.onnx", input={"z": "3x9x7"})


def test_a_fixed_batch_can_be_changed(tmp_path):
    nodes = [node("Reshape", "x to", "flat"), node("MatMul", "flat w", "y")]
    path = saved(tmp_path / "a.onnx", nodes, [1, 2, 3], to=[1, 6], w=np.ones((6, 5), "f"))
    assert api.plan(path, input="8x2x3").totals.macs == 8 * 6 * 5


def test_a_channels_last_model(tmp_path):
    nodes = [
        node("Sub", "x mean", "centred"),
        node("Transpose", "centred", "first", perm=[0, 3, 1, 2]),
        node("Conv", "first w", "conv"),
        node("Transpose", "conv", "y", perm=[0, 2, 3, 1]),
    ]
    arrays = {"mean": np.float32([0.1, 0.2, 0.3]), "w": np.ones((4, 3, 3, 3), "f")}
    plan = api.plan(saved(tmp_path / "a.onnx", nodes, [1, 8, 9, 3], **arrays))
    assert (plan.inputs["input"].layout, plan.outputs) == ("NHWC", {"y": (1, 6, 7, 4)})
    assert plan.totals.params == arrays["w"].size
    assert plan.layers[0].settings.offset == (-0.1, -0.2, -0.3)


def test_weights_are_not_read(tmp_path, monkeypatch):
    path = small(tmp_path / "a.onnx", [1, 3, 8, 8])
    monkeypatch.delattr(numpy_helper, "to_array")
    assert api.plan(path).totals.params == math.prod((4, 3, 3, 3))


def test_each_refusal_is_listed(convplan):
    nodes = [
        node("Sin", "x", "wave"),
        node("Relu", "wave", "relu"),
        node("Odd", "relu", "odd", domain="org.example"),
        node("Concat", "odd odd", "y", axis=1),
    ]
    result = convplan("report", saved("a.onnx", nodes, [1, 3, 8]))
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.count("unsupported-operator") == 2
    assert "Sin at wave" in result.stderr
    assert "org.example.Odd at odd" in result.stderr


@pytest.mark.parametrize(
    "nodes",
    [
        [node("Conv", "x", "y")],
        [node("MaxPool", "x", "y")],
        [node("MaxPool", "x", "y", kernel_shape=[0])],
        [node("Transpose", "x", "y", perm=[0, 7, 1])],
        [node("ConstantOfShape", "huge", "c"), node("Add", "c c", "d"), node("Add", "x d", "y")],
        [node("Tile", "x huge", "y")],
    ],
)
def test_a_malformed_operator_is_refused(nodes, tmp_path):
    with pytest.raises(api.SpecError, match="unsupported-operator"):
        api.plan(saved(tmp_path / "a.onnx", nodes, [1, 3, 8], huge=[1, 2**20, 2**20]))


def test_unreadable_files(convplan):
    whole = small(Path("whole.onnx"), [1, 3, 8, 8]).read_bytes()
    for name, content in {"cut": whole[:200], "empty": b"", "text": b"hello, world\n"}.items():
        Path(f"{name}.onnx").write_bytes(content)
    saved("old.onnx", [node("Relu", "x", "y")], [1, 3], opset=8)
    saved("loose.onnx", [node("Relu", "z", "y")], [1, 3])
    for name, message in {
        "cut": "cut short",
        "empty": "not an ONNX model",
        "text": "not an ONNX model",
        "absent": "no such file",
        "old": "opset 8",
        "loose": 'reads "z"',
    }.items():
        result = convplan("import", f"{name}.onnx")
        assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
