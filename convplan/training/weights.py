"""Which of a network's weights are trained."""

import math
from collections.abc import Iterable, Iterator

from convplan.diagnostics import CallError
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node
from convplan.graph.tape import Training, is_within
from convplan.layers.base import Weights
from convplan.text import quoted, suggest


def is_trained(node: Node, weight: str, training: Training) -> bool:
    """For one of the learned arrays that a layer owns."""
    claim = node.claims.get(weight)
    if claim and (not claim.stored.is_trainable or training.freezes(claim.stored.name)):
        return False
    return not training.freezes(node.name)


def own_weights(node: Node) -> Weights:
    weights = node.kind.weights(node.input_shapes)
    return {name: dims for name, dims in weights.items() if name not in node.borrowed}


def trainable_params(node: Node, training: Training) -> int:
    owned = own_weights(node).items()
    return sum(math.prod(dims) for name, dims in owned if is_trained(node, name, training))


def advice_if_unknown(graph: Graph, frozen: str) -> str | None:
    """None where something in the network has this name."""
    names = dict.fromkeys(_names(graph))
    if any(is_within(name, frozen) for name in names):
        return None
    return suggest(frozen, names, "names")


def refuse_unknown(graph: Graph, frozen: Iterable[str]) -> None:
    """For the names that a caller gives."""
    for name in frozen:
        if advice := advice_if_unknown(graph, name):
            raise CallError(f"there is no layer {quoted(name)} to freeze; {advice}")


def wholly_frozen(graph: Graph) -> list[str]:
    """The outermost blocks and layers that have weights, of which none is trained."""
    has_trained: dict[str, bool] = {}
    for node in graph.nodes:
        if owned := own_weights(node):
            is_any_trained = any(is_trained(node, name, graph.training) for name in owned)
            groups = [one.name for one in node.scope.groups if is_within(node.name, one.name)]
            for name in (*groups, node.name):
                has_trained[name] = has_trained.get(name, False) or is_any_trained
    frozen: list[str] = []
    for name, is_any_trained in has_trained.items():
        if not is_any_trained and not (frozen and is_within(name, frozen[-1])):
            frozen.append(name)
    return frozen


def _names(graph: Graph) -> Iterator[str]:
    for node in graph.nodes:
        yield from (group.name for group in node.scope.groups)
        yield node.name
        yield from (claim.stored.name for claim in node.claims.values() if claim.stored.name)
