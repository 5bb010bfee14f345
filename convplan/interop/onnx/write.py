"""A plan as an ONNX model, with random weights."""

import math

import numpy as np
import onnx
from onnx import helper

from convplan import __version__
from convplan.diagnostics import CallError
from convplan.graph.nodes import Value
from convplan.interop import lowering
from convplan.interop.onnx import write_layers
from convplan.interop.onnx.survey import BUFFER
from convplan.interop.onnx.write_graph import GraphWriter, Initializer, element_type
from convplan.interop.onnx.write_opset import lowest_opset, move_axes_to_inputs
from convplan.planner.plan import Plan
from convplan.text import printable

TARGET = lowering.Target(
    channels_first=True,
    pads_itself=write_layers.pads_itself,
    can_share=write_layers.can_share,
    must_separate=write_layers.must_separate,
    lacks=write_layers.lacks,
)
_MOST_BYTES = 2**31 - 1  # protobuf's limit on a message
_BYTES_AROUND_VALUES = 128  # more than an initializer's shape and tags take


def write_onnx(plan: Plan) -> bytes:
    network = lowering.lower(plan, TARGET)
    model = onnx.ModelProto(
        producer_name="convplan",
        producer_version=__version__,
        doc_string=printable(plan.description),
    )
    graph = model.graph
    graph.name = printable(plan.name)
    writer = GraphWriter(graph, network)

    def declared(name: str, x: Value) -> onnx.ValueInfoProto:
        dims = ["N" if size is None else size for size in network.sizes(x)]
        return helper.make_tensor_value_info(name, element_type(x.dtype), dims)

    graph.input.extend(declared(writer.tensors[x], x) for x in network.graph.inputs)
    lowering.write_each(network.layers(), lambda node: write_layers.write(writer, node))
    for name, y in network.outputs().items():
        graph.output.append(declared(writer.output(name, y), y))
    opset = lowest_opset(graph)
    move_axes_to_inputs(writer, opset)
    model.opset_import.append(helper.make_opsetid("", opset))
    model.ir_version = helper.find_min_ir_version_for(model.opset_import)
    weights = list(writer.weights.values())
    _need_room(model.ByteSize() + sum(map(_most_bytes, weights)))
    random = np.random.default_rng(0)
    # Each is made in its place in the model, since building it apart would copy it once more.
    for weight in weights:
        tensor = graph.initializer.add(name=weight.name, dims=weight.shape)
        tensor.data_type = element_type(weight.dtype)
        if not weight.is_learned:
            tensor.doc_string = BUFFER
        tensor.raw_data = _values(weight, random)
    serialised: bytes = model.SerializeToString()
    return serialised


def _numpy_type(weight: Initializer) -> np.dtype[np.generic]:
    return np.dtype(weight.dtype).newbyteorder("<")


def _most_bytes(weight: Initializer) -> int:
    values = math.prod(weight.shape) * _numpy_type(weight).itemsize
    return values + len(weight.name.encode()) + _BYTES_AROUND_VALUES


def _need_room(size: int) -> None:
    if size > _MOST_BYTES:
        raise CallError(
            f"the model would take {size / 2**30:,.2f} GiB, but an ONNX file holds under 2 GiB; "
            "make the network smaller, or export it to torch or keras"
        )


def _values(weight: Initializer, random: np.random.Generator) -> bytes:
    if not weight.first.deviation:
        return np.full(weight.shape, weight.first.constant, _numpy_type(weight)).tobytes()
    values = random.random(math.prod(weight.shape), np.float32)
    values -= 0.5
    values *= math.sqrt(12) * weight.first.deviation
    return values.astype(_numpy_type(weight), copy=False).tobytes()
