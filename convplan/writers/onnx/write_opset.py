"""The lowest opset at which a graph means what we wrote, so that older runtimes can load it."""

from onnx import GraphProto, NodeProto, TensorProto, defs

from convplan.writers.onnx.write_graph import GraphWriter

OLDEST = 13
"""Before this opset, Softmax, Squeeze and Resize have other forms than those that we write."""


def lowest_opset(graph: GraphProto) -> int:
    opset = OLDEST
    for node in graph.node:
        needed = _meaning_since(node)
        while not _has_form(node, needed):
            needed += 1
        opset = max(opset, needed)
    return opset


def move_axes_to_inputs(g: GraphWriter, opset: int) -> None:
    """From opset 18 on, every reduction takes its axes as an input."""
    if opset < 18:
        return
    nodes = list(g.graph.node)
    del g.graph.node[:]
    for node in nodes:
        if node.op_type.startswith("Reduce") and len(node.input) == 1:
            (axes,) = (attribute for attribute in node.attribute if attribute.name == "axes")
            g.name = node.name
            node.input.append(g.integers(axes.ints))
            node.attribute.remove(axes)
        g.graph.node.append(node)


def _meaning_since(node: NodeProto) -> int:
    """The changes that an operator's list of inputs and attributes does not show."""
    if node.op_type == "GroupNormalization":
        return 21  # until then it had a scale for each group, not for each channel
    if node.op_type == "Pad" and any(attribute.s == b"wrap" for attribute in node.attribute):
        return 19
    if node.op_type == "Cast" and node.attribute[0].i == TensorProto.FLOAT8E4M3FN:
        return 19
    return OLDEST


def _has_form(node: NodeProto, opset: int) -> bool:
    """True if the opset has the node's operator, with all its inputs and attributes."""
    assert opset <= defs.onnx_opset_version(), f"no opset has this form of {node.op_type}"
    try:
        schema = defs.get_schema(node.op_type, opset)
    except defs.SchemaError:
        return False
    names = {attribute.name for attribute in node.attribute}
    return len(node.input) <= schema.max_input and names <= schema.attributes.keys()
