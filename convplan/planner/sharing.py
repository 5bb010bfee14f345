"""`weights_from`: pairing up the layers that share weights."""

from collections.abc import Sequence

from convplan.diagnostics import LayerError
from convplan.geometry import Shape
from convplan.layers import Layer
from convplan.layers.base import Weights
from convplan.planner.graph import Node
from convplan.text import count, dims


def _arrays(layer: Layer, x: Shape) -> Weights:
    return layer.weights(x) | layer.buffers(x)


def _mismatch(message: str) -> LayerError:
    help = "layers that share weights need the same settings and input channels"
    return LayerError("weights-mismatch", message, "weights_from", help)


def check_shared(layer: Layer, x: Shape, owner: Layer, owner_x: Shape, owner_name: str) -> None:
    mine, theirs = _arrays(layer, x), _arrays(owner, owner_x)
    if mine != theirs:
        a, b = (", ".join(f"{k} {dims(v)}" for k, v in arrays.items()) for arrays in (mine, theirs))
        raise _mismatch(f"needs the weights {a}, but {owner_name} has {b}")


def share(nodes: Sequence[Node], owners: Sequence[Node], target: str) -> None:
    """Point each of `nodes` that has weights at its owner. Raises LayerError."""
    if any(node.shape is None for node in (*nodes, *owners)):
        return
    mine, theirs = _weighted(nodes), _weighted(owners)
    if len(mine) != len(theirs):
        raise _mismatch(
            f"has {count(len(mine), 'layer')} with weights, but {target} has {len(theirs)}"
        )
    for (node, layer, x), (owner, owner_layer, owner_x) in zip(mine, theirs, strict=True):
        check_shared(layer, x, owner_layer, owner_x, owner.name)
        node.shares = owner.shares or owner


def _weighted(nodes: Sequence[Node]) -> list[tuple[Node, Layer, Shape]]:
    return [
        (node, node.layer, x)
        for node in nodes
        if node.layer and (x := node.inputs[0].shape) and _arrays(node.layer, x)
    ]
