"""`weights_from`: pairing up the layers that share weights."""

from collections.abc import Sequence

from convplan.diagnostics import LayerError
from convplan.graph.formulas import Computed, Size, map_sizes
from convplan.graph.nodes import Node
from convplan.layers.base import Weights
from convplan.text import count, dims


def share(nodes: Sequence[Node], owners: Sequence[Node], target: str) -> None:
    """Let each of `nodes` that has weights borrow those of its owner. Raises LayerError."""
    if any(node.shape is None for node in (*nodes, *owners)):
        return
    mine = [node for node in nodes if node.arrays()]
    theirs = [owner for owner in owners if owner.arrays()]
    if len(mine) != len(theirs):
        raise _mismatch(
            f"has {count(len(mine), 'layer')} with weights, but {target} has {len(theirs)}"
        )
    for node, owner in zip(mine, theirs, strict=True):
        needed, offered = node.arrays(), owner.arrays()
        if needed != offered:
            raise _mismatch(
                f"needs the weights {_spelled(needed)}, but {owner.name} has {_spelled(offered)}"
            )
        node.borrowed = {name: owner.weight(name) for name in needed}
    _read_from_owners(nodes)


def _read_from_owners(nodes: Sequence[Node]) -> None:
    """A block's layers may read each other's weights, which now belong to other layers."""
    moved = {}
    for node in nodes:
        for name in node.weights_in_use.keys() & node.borrowed.keys():
            moved[node.weights_in_use.pop(name)] = node.borrowed[name]

    if not moved:
        return

    def moved_size(size: Size) -> Size:
        return size.moved(lambda tensor: moved.get(tensor, tensor), size.conditions)

    for node in nodes:
        node.inputs = tuple(moved.get(tensor, tensor) for tensor in node.inputs)
        if node.computed:
            formulas = node.computed.settings.items()
            node.computed = Computed({key: map_sizes(one, moved_size) for key, one in formulas})


def _spelled(arrays: Weights) -> str:
    return ", ".join(f"{name} {dims(shape)}" for name, shape in arrays.items())


def _mismatch(message: str) -> LayerError:
    help = "layers that share weights need the same settings and input channels"
    return LayerError("weights-mismatch", message, "weights_from", help)
