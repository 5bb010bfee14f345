"""Making small ONNX models, and running a read one with the file's own arrays."""

import warnings
from functools import cache

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import convplan
from convplan.network.models import ModelNetwork, recognised
from convplan.network.options import Choices
from convplan.readers.onnx.read import read_onnx
from tests.frameworks.weights import run_weights

COMMON_OPERATORS = """
    Abs Add And ArgMax AveragePool BatchNormalization Cast Ceil Clip Concat Conv ConvTranspose Cos
    CumSum DepthToSpace Div Dropout Einsum Elu Equal Erf Exp Expand Flatten Floor GRU Gather
    GatherElements Gelu Gemm GlobalAveragePool GlobalMaxPool Greater GroupNormalization HardSigmoid
    HardSwish Identity InstanceNormalization LRN LSTM LayerNormalization LeakyRelu Less Log
    LogSoftmax MatMul Max MaxPool Mean Min Mish Mul Neg Not PRelu Pad Pow RMSNormalization RNN
    Reciprocal ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Relu Reshape Resize Selu
    Shape Sigmoid Sin Slice Softmax Softplus SpaceToDepth Split Sqrt Squeeze Sub Sum Tanh Tile TopK
    Transpose Trilu Unsqueeze Where
""".split()  # noqa: SIM905
_ALWAYS_FED = {"Add", "Sub", "Mul", "Div", "Where", "Concat", "Max", "Min", "Equal", "Einsum"}


def node(operator, inputs, outputs, **attributes):
    """It is named for its first output. A `-` stands for an input that is left out."""
    names = ["" if name == "-" else name for name in inputs.split()]
    return helper.make_node(operator, names, outputs.split(), outputs.split()[0], **attributes)


def model_of(nodes, shape, opset=17, dtype=TensorProto.FLOAT, **arrays):
    """A model from x to y."""
    x = helper.make_tensor_value_info("x", dtype, shape)
    stored = [numpy_helper.from_array(np.asarray(array), name) for name, array in arrays.items()]
    graph = helper.make_graph(nodes, "graph", [x], [onnx.ValueInfoProto(name="y")], stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def saved(model, path):
    onnx.save(model, path)
    return path


def read(model, **options):
    """As `convplan` reads the model's file."""
    choices = Choices.of(options)
    graph = recognised(read_onnx(model, choices.inputs, "model"), choices)
    return ModelNetwork("model.onnx", graph, choices)


def runtime_outputs(model, feeds):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def our_outputs(model, network, feeds):
    """What `run` gives for a read model. `feeds` also holds the weights that are inputs."""
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    for literal in model.graph.node:
        if literal.op_type == "Constant" and literal.attribute[0].HasField("t"):
            arrays[literal.output[0]] = numpy_helper.to_array(literal.attribute[0].t)
    graph = network.graph
    keys = [claim.stored.key for layer in graph.nodes for claim in layer.claims.values()]
    weights = run_weights(graph, {key: _piece((arrays | feeds)[key.tensor], key) for key in keys})
    first = next(iter(feeds.values()))
    data = {x.name: _plain(feeds.get(x.name, first)).reshape(x.shape.dims) for x in graph.inputs}
    return list(convplan.run(network, data=data, weights=weights or None).outputs.values())


def _plain(array):
    """NumPy itself has no bfloat16 and no float8."""
    return array if array.dtype.isbuiltin == 1 else array.astype("f")


def _piece(array, key):
    array = _plain(array)
    if key.part is None:
        return array
    direction, blocks, units = key.part
    return np.concatenate([array[direction, b * units : (b + 1) * units] for b in blocks])


def assert_close(ours, theirs, tolerance=1e-4):
    assert [y.shape for y in ours] == [y.shape for y in theirs]
    for actual, expected in zip(ours, theirs, strict=True):
        if expected.dtype.itemsize == 2 and expected.dtype.kind not in "iu":
            tolerance = 2e-2
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_allclose(actual, expected, rtol=10 * tolerance, atol=tolerance)


def assert_runs_alike(model, shape):
    """convplan and onnxruntime give the same values for a model with one input."""
    feeds = {model.graph.input[0].name: np.random.default_rng(0).normal(size=shape).astype("f")}
    network = read(model, input=list(shape))
    assert_close(our_outputs(model, network, feeds), runtime_outputs(model, feeds))


@cache
def node_tests():
    """ONNX's own tests of its operators."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        return collect_testcases()


def operator_of(case):
    """None for a test that spells an operator out as several."""
    nodes = case.model.graph.node
    return nodes[0].op_type if len(nodes) == 1 and "_expanded" not in case.name else None


def outcome(case):
    """A node test is "read", "opaque", "cut short" or "refused". Raises where it is wrong."""
    inputs, expected = ([_array(each) for each in side] for side in case.data_sets[0])
    if not all(isinstance(each, np.ndarray) for each in (*inputs, *expected)):
        return "refused"  # sequences and optional values, which no layer has
    if any(x.size == 0 for x in inputs[:1]):
        return "refused"
    model, feeds = _with_settings_stored(case, inputs)
    try:
        network = read(model)
        checked = convplan.check(network)
    except convplan.CallError as error:
        if "damaged" in str(error):
            raise
        return "refused"
    if not checked.ok:
        errors = [found.message for found in checked.diagnostics if found.severity == "error"]
        assert all("can't follow" in message for message in errors), errors
        return "refused"
    if any(found.rule == "partly-read" for found in checked.diagnostics):
        return "cut short"  # its last layer stands for the rest, and claims no shape of it
    assert list(checked.plan.outputs.values()) == [y.shape for y in expected]
    if any(layer.type == "opaque" for layer in checked.plan.layers):
        return "opaque"
    assert_close(our_outputs(model, network, feeds), expected)
    return "read"


def _array(value):
    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def _with_settings_stored(case, inputs):
    """The tests feed every input, where a real model holds all but the first as constants.

    Its outputs lose their declared shapes, so that those can't be copied.
    """
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    graph, feeds = model.graph, {}
    for position, (info, array) in enumerate(zip(list(graph.input), inputs, strict=True)):
        if position == 0 or operator_of(case) in _ALWAYS_FED:
            feeds[info.name] = array
        else:
            graph.initializer.append(numpy_helper.from_array(array, info.name))
            graph.input.remove(info)
    for info in graph.output:
        info.type.tensor_type.ClearField("shape")
    return model, feeds
