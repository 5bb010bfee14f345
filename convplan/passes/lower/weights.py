"""Lowering weights that a target's layers can't hold or share to tensors of their own."""

from collections.abc import Callable

from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, shape_of
from convplan.layers.conv import ConvTranspose
from convplan.layers.tensors import Held
from convplan.passes.lower.basics import MAIN, NodeTest, Parts, never, sound
from convplan.passes.rewriter import Replacement, Rewrite, Rewriter, settings_of

PairTest = Callable[[Node, Node], bool]


def reads_its_weights(node: Node) -> bool:
    """After `separate_weights`: true if all of a layer's weights are tensors of the graph."""
    return bool(node.borrowed) and node.shares is None


def separate_weights(graph: Graph, can_share: PairTest, must_separate: NodeTest = never) -> Graph:
    """Afterwards a layer owns all its weights, shares all of one other layer's, or reads them all.

    A weight that is read as a tensor becomes a `parameter` or a `constant`. `can_share` gets a
    layer and the owner of its weights, and says whether the target can tie the two.
    """
    apart = _to_separate(graph, can_share, must_separate)

    def separate(rewriter: Rewriter, node: Node) -> Replacement:
        if node.name not in apart:
            return None
        apart.remove(node.name)
        if isinstance(node.layer, Held):
            return _as_one_tensor(rewriter, node)
        borrowed = dict(node.borrowed)
        for name, dims in node.arrays().items():
            if name in borrowed:
                continue
            claim = node.claims[name]
            held = rewriter.add(claim.stored.kind, [], f"{node.name}/{name}", shape=dims)
            held.claims = {"value": claim}
            borrowed[name] = held.output
            if weight := node.weights_in_use.pop(name, None):
                rewriter.substitute(weight, held.output)
        parts = Parts(rewriter, node)
        heir = parts.named(MAIN, node.type, node.inputs, borrowed=borrowed, **settings_of(node))
        return heir.outputs

    return sound(Rewriter(graph, [Rewrite((), separate)]).run())


def _as_one_tensor(rewriter: Rewriter, node: Node) -> Replacement:
    """A parameter or a constant is its own weight."""
    parts, layout = Parts(rewriter, node), shape_of(node.output).layout
    if node.borrowed:
        return parts.labelled(node.borrowed["value"], layout)
    weight = node.weights_in_use.pop("value")
    held = parts.again([], layout=None).output
    rewriter.substitute(weight, held)
    return parts.labelled(held, layout)


def _to_separate(graph: Graph, can_share: PairTest, must_separate: NodeTest) -> set[str]:
    apart: set[str] = set()
    read = list(graph.outputs.values())
    for node in graph.nodes:
        read += node.inputs
        owner = node.shares
        if owner and _is_arranged_alike(node, owner) and can_share(node, owner):
            continue
        if node.borrowed or (must_separate(node) and node.arrays()):
            apart.add(node.name)
            read += node.borrowed.values()
    return apart | {x.producer.name for x in read if x.producer.weights_in_use.get(x.port) is x}


def _is_arranged_alike(node: Node, owner: Node) -> bool:
    """Weights of equal shape in a spec may stand in different orders in a framework."""
    if node.type != owner.type or isinstance(node.layer, Held):
        return False
    layer, model = node.layer, owner.layer
    x, other = node.input_shapes[0], owner.input_shapes[0]
    is_same_side = x.channels_first == other.channels_first
    if isinstance(layer, ConvTranspose) and isinstance(model, ConvTranspose):
        return is_same_side and layer.groups == model.groups
    if node.type == "prelu" and bool(x.layout) != bool(other.layout):
        return False
    has_order = any(len(dims) > 1 for dims in node.arrays().values())
    return not has_order or is_same_side
