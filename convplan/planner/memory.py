"""Activation memory by tensor lifetimes, with the layers run in the graph's order."""

from collections.abc import Iterable, Mapping, Sequence

from convplan.graph.nodes import Node, Value


def live_bytes(
    inputs: Sequence[Value],
    nodes: Sequence[Node],
    outputs: Iterable[Value],
    sizes: Mapping[Value, int],
) -> list[int]:
    """For each layer, the bytes that are held while it runs. `sizes` has each tensor's bytes."""
    holder, last_read = _lifetimes(inputs, nodes)
    last_read.update({holder[value]: len(nodes) for value in outputs if value in holder})

    freed = [0] * (len(nodes) + 1)
    for value in inputs:
        freed[last_read.get(value, 0)] += sizes[value]
    live = sum(sizes[value] for value in inputs)
    held = []
    for step, node in enumerate(nodes):
        new = 0
        for value in node.outputs:
            if holder.get(value) is value:
                new += sizes[value]
                freed[last_read.get(value, step)] += sizes[value]
        overwrites = False
        if node.layer and node.layer.storage == "in_place":
            overwrites = any(
                value in holder
                and last_read[holder[value]] == step
                and _has_room(value, node.output, sizes)
                for value in node.inputs
            )
        held.append(live if overwrites else live + new)
        live += new - freed[step]
    return held


def _lifetimes(
    inputs: Sequence[Value], nodes: Sequence[Node]
) -> tuple[dict[Value, Value], dict[Value, int]]:
    """Whose storage each tensor lies in, and the last step that reads each storage.

    Weights, and views and transposes of them, lie in no activation's storage, and are left out.
    """
    holder = {value: value for value in inputs}
    last_read: dict[Value, int] = {}
    for step, node in enumerate(nodes):
        for value in node.reads:
            if value in holder:
                last_read[holder[value]] = step
        if node.type == "transpose" and node.inputs[0] not in holder:
            continue  # a weight is read in another order, not copied
        if not node.layer or node.layer.storage != "view" or node.is_noise:
            for value in node.outputs:
                holder[value] = value
        elif node.inputs and node.inputs[0] in holder:
            holder[node.output] = holder[node.inputs[0]]
    return holder, last_read


def _has_room(old: Value, new: Value, sizes: Mapping[Value, int]) -> bool:
    """The letters may differ: a join takes those of its first input."""
    if old.shape is None or new.shape is None:
        return False
    return old.shape.dims == new.shape.dims and sizes[old] == sizes[new]
