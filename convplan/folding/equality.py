"""Whether two graphs are the same in all but their names and scopes."""

from collections.abc import Callable

from convplan.graph.dtypes import assign_dtypes
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, Value
from convplan.spec.describe import describe_layer, describe_network
from convplan.spec.source import Document


def are_equal(a: Graph, b: Graph) -> bool:
    """They must have the same layers in the same order, wired and set alike, with equal shapes."""
    shapes_agree = [x.shape for x in a.values()] == [x.shape for x in b.values()]
    return shapes_agree and _without_names(a) == _without_names(b)


def is_symmetric(node: Node) -> bool:
    """True for a sum of two like tensors, which is the very same in either order."""
    if node.type != "add" or len(node.inputs) != 2:
        return False
    a, b = node.inputs
    return (a.shape, a.dtype) == (b.shape, b.dtype)


def _without_names(graph: Graph) -> Document:
    name_of = _by_position(graph)
    assign_dtypes(graph)
    layers = [describe_layer(node, name_of) for node in graph.nodes]
    for node, layer in zip(graph.nodes, layers, strict=True):
        if is_symmetric(node):
            layer["from"].sort()
    return describe_network(graph, layers, name_of)


def _by_position(graph: Graph) -> Callable[[Value], str]:
    nodes = [*(value.producer for value in graph.inputs), *graph.nodes]
    positions = {node: position for position, node in enumerate(nodes)}
    return lambda value: f"{positions[value.producer]}.{value.port}"
