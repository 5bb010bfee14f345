"""A plan as an ONNX model, with random weights."""

import onnx
from onnx import helper

from convplan.graph.nodes import Value
from convplan.planner.plan import Plan
from convplan.text import printable
from convplan.version import __version__
from convplan.writers import lowering
from convplan.writers.onnx import write_layers
from convplan.writers.onnx.write_file import serialise
from convplan.writers.onnx.write_graph import GraphWriter, element_type
from convplan.writers.onnx.write_opset import lowest_opset, move_axes_to_inputs

FRAMEWORK = lowering.Framework(
    channels_first=True,
    pads_itself=write_layers.pads_itself,
    can_share=write_layers.can_share,
    must_separate=write_layers.must_separate,
    lacks=write_layers.lacks,
)


def write_onnx(plan: Plan) -> bytes:
    network = lowering.lower(plan, FRAMEWORK)
    model = onnx.ModelProto(
        producer_name="convplan",
        producer_version=__version__,
        doc_string=printable(plan.description),
    )
    graph = onnx.GraphProto(name=printable(plan.name))
    writer = GraphWriter(graph, network)

    def declared(name: str, x: Value) -> onnx.ValueInfoProto:
        dims = network.sizes(x, free="N")
        return helper.make_tensor_value_info(name, element_type(x.dtype), dims)

    graph.input.extend(declared(writer.tensors[x], x) for x in network.graph.inputs)
    lowering.write_each(network.layers(), lambda node: write_layers.write(writer, node))
    for name, y in network.outputs().items():
        graph.output.append(declared(writer.output(name, y), y))
    opset = lowest_opset(graph)
    move_axes_to_inputs(writer, opset)
    model.opset_import.append(helper.make_opsetid("", opset))
    model.ir_version = helper.find_min_ir_version_for(model.opset_import)
    return serialise(model, graph, list(writer.weights.values()))
