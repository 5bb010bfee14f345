"""Dropping the layers that only the reading itself brought about."""

from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, Value

_FREE = {
    "view", "flatten", "transpose", "expand", "slice", "gather", "split", "concat", "constant",
    "argmax", "argmin",
}  # fmt: skip
"""A model takes views that it never reads, and `max` gives positions whether asked or not."""


def drop_unused_layers(graph: Graph, keep_last: bool = False) -> None:
    """Drop what nothing reads, where it costs nothing. A graph with errors stays whole."""
    if graph.errors:
        return
    needed: set[Value] = set(graph.outputs.values())
    if not graph.conditions.fixed:
        for condition in graph.conditions.assumed:
            needed.update(condition.tensors())
    if keep_last and graph.nodes:
        needed.add(graph.nodes[-1].output)
    kept: list[Node] = []
    dropped: set[Node] = set()
    for node in reversed(graph.nodes):
        is_free = node.type in _FREE and not node.weights_in_use
        if is_free and needed.isdisjoint(node.outputs):
            dropped.add(node)
            continue
        kept.append(node)
        needed.update(node.reads)
        if node.computed:
            needed.update(node.computed.tensors())
    if dropped:
        graph.nodes = kept[::-1]
        graph.names = {
            k: value for k, value in graph.names.items() if value.producer not in dropped
        }
