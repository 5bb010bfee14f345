"""The lowest opset at which a graph means what we wrote, so that older runtimes can load it."""

from onnx import GraphProto, NodeProto, defs

OLDEST = 13
"""Before this opset, Softmax, Squeeze and Resize have other forms than those that we write."""


def lowest_opset(graph: GraphProto) -> int:
    opset = OLDEST
    for node in graph.node:
        opset = max(opset, _meaning_since(node))
        while not _has_form(node, opset):
            opset += 1
    return opset


def _meaning_since(node: NodeProto) -> int:
    """The changes that an operator's list of inputs and attributes does not show."""
    if node.op_type == "GroupNormalization":
        return 21  # until then it had a scale for each group, not for each channel
    if node.op_type == "Pad" and any(attribute.s == b"wrap" for attribute in node.attribute):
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
