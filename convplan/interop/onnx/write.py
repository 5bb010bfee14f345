"""A plan as an ONNX model, with random weights."""

import onnx
from onnx import TensorProto, helper

from convplan import __version__
from convplan.geometry import Shape
from convplan.interop import lowering
from convplan.interop.onnx.write_file import need_room, serialise
from convplan.interop.onnx.write_graph import GraphWriter
from convplan.interop.onnx.write_layers import lower
from convplan.interop.onnx.write_opset import lowest_opset
from convplan.planner.plan import Plan
from convplan.text import printable


def write_onnx(plan: Plan) -> bytes:
    need_room(4 * (plan.totals.params + plan.totals.buffers))
    graph, tokens = onnx.GraphProto(name=printable(plan.name)), lowering.token_inputs(plan)
    writer = GraphWriter(graph, [*plan.inputs, *(layer.name for layer in plan.layers)])
    for name, x in plan.inputs.items():
        graph.input.append(_declared(writer.tensors[name], x, name in tokens))
    lowering.lower_all(plan, lambda layer: lower(writer, layer, tokens))
    for name, y in zip(plan.outputs, lowering.output_shapes(plan), strict=True):
        graph.output.append(_declared(writer.output(name, plan.tensors[name]), y))
    opsets = [helper.make_opsetid("", lowest_opset(graph))]
    model = onnx.ModelProto(
        ir_version=helper.find_min_ir_version_for(opsets),
        opset_import=opsets,
        producer_name="convplan",
        producer_version=__version__,
        doc_string=printable(plan.description),
    )
    return serialise(model, graph, list(writer.weights.values()))


def _declared(name: str, x: Shape, tokens: bool = False) -> onnx.ValueInfoProto:
    dims = [x.dims[0] if x.batched else "N", *lowering.sizes(x, True, tokens)]
    return helper.make_tensor_value_info(
        name, TensorProto.INT64 if tokens else TensorProto.FLOAT, dims
    )
