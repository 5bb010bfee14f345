"""From a framework's operators to the layers that a person would have written."""

from convplan.graph.graph import Graph


def recognise(graph: Graph, drop_batch_axis: bool = False) -> Graph:
    """The same network in its plainest form, with the same figures, outputs and errors."""
    return graph
