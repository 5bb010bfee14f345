"""`weights_from`: pairing up the layers that share weights."""

from collections.abc import Sequence

from convplan.diagnostics import LayerError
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


def _spelled(arrays: Weights) -> str:
    return ", ".join(f"{name} {dims(shape)}" for name, shape in arrays.items())


def _mismatch(message: str) -> LayerError:
    help = "layers that share weights need the same settings and input channels"
    return LayerError("weights-mismatch", message, "weights_from", help)
