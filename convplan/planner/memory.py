"""Activation memory by tensor lifetimes, with the layers run in the spec's order."""

from collections.abc import Iterable, Mapping, Sequence

from convplan.planner.graph import Node


def live_values(
    inputs: Sequence[Node],
    nodes: Sequence[Node],
    outputs: Iterable[Node],
    sizes: Mapping[Node, int],
) -> list[int]:
    """For each layer, the number of values held while it runs."""
    owner = {node: node for node in inputs}  # of the storage that a tensor lies in
    last_read: dict[Node, int] = {}
    for step, node in enumerate(nodes):
        for source in node.inputs:
            last_read[owner[source]] = step
        is_view = node.layer and node.layer.storage == "view"
        owner[node] = owner[node.inputs[0]] if is_view else node
    last_read.update({owner[node]: len(nodes) for node in outputs if node in owner})

    freed = [0] * (len(nodes) + 1)
    for node in inputs:
        freed[last_read.get(node, 0)] += sizes[node]
    live, held = sum(sizes[node] for node in inputs), []
    for step, node in enumerate(nodes):
        size = sizes[node] if owner[node] is node else 0
        overwrites = (
            node.layer
            and node.layer.storage == "in_place"
            and any(_alike(x, node) and last_read[owner[x]] == step for x in node.inputs)
        )
        held.append(live if overwrites else live + size)
        freed[last_read.get(node, step)] += size
        live += size - freed[step]
    return held


def _alike(a: Node, b: Node) -> bool:
    """The letters may differ: a join takes those of its first input."""
    return bool(a.shape and b.shape and a.shape.dims == b.shape.dims)
