"""What all passes of lowering build on, and the first of them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from convplan.geometry import Dims, Shape
from convplan.graph.builder import Builder
from convplan.graph.formulas import Computed, Size
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, Value, shape_of
from convplan.graph.propagate import propagate
from convplan.graph.stored import AS_IT_IS, Claim, Stored
from convplan.layers.activation import Activated
from convplan.passes.rewriter import (
    Replacement,
    Rewrite,
    Rewriter,
    measured_by,
    only_relabels,
    settings_of,
)

NodeTest = Callable[[Node], bool]
MAIN = ""
"""The role of the layer that keeps the name."""


def never(node: Node) -> bool:
    return False


def expand_pattern(dims: Dims, wanted: Sequence[int]) -> Dims:
    """The shape for an `expand` from these sizes to the wanted ones: -1 where an axis is kept."""
    arriving = (None,) * (len(wanted) - len(dims)) + dims
    return tuple(-1 if had == size else size for had, size in zip(arriving, wanted, strict=True))


def unlabelled(value: Value) -> Value:
    """The tensor that this one is, but for its letters."""
    while only_relabels(value.producer):
        value = value.producer.inputs[0]
    return value


def following_inputs(graph: Graph) -> set[Value]:
    """The tensors whose values or sizes come from the network's inputs."""
    found = set(graph.inputs)
    for node in graph.nodes:
        if not found.isdisjoint((*node.reads, *measured_by(node))):
            found.update(node.outputs)
    return found


class Parts:
    """Adds the layers that stand for one layer."""

    def __init__(self, builder: Builder, node: Node) -> None:
        self.builder = builder
        self.node = node

    def named(self, role: str, type: str, inputs: Sequence[Value], **settings: Any) -> Node:
        name = self.node.name
        if role == MAIN:
            self.builder.free(name)
        else:
            name += f"/{role}"
        return self.builder.add(type, inputs, name, **settings)

    def add(self, type: str, *inputs: Value, **settings: Any) -> Value:
        """A layer whose role is its type."""
        return self.named(type, type, inputs, **settings).output

    def join(self, type: str, *inputs: Value) -> Value:
        """An add, subtract or multiply whose inputs stretch."""
        return self.add(type, *inputs, broadcast=True)

    def inherit(
        self,
        role: str,
        type: str,
        inputs: Sequence[Value],
        takes: Mapping[str, str],
        **settings: Any,
    ) -> Node:
        """A layer that takes over weights. `takes` maps its names for them to the old layer's."""
        old = self.node
        borrowed = {new: old.borrowed[name] for new, name in takes.items() if name in old.borrowed}
        heir = self.named(role, type, inputs, borrowed=borrowed, **settings)
        heir.claims = {new: old.claims[name] for new, name in takes.items() if name in old.claims}
        for new, name in takes.items():
            if weight := old.weights_in_use.pop(name, None):
                weight.producer, weight.port = heir, new
                heir.weights_in_use[new] = weight
        return heir

    def again(self, inputs: Sequence[Value], **changes: Any) -> Node:
        """The layer itself, on other inputs or with other settings. None takes a key away."""
        takes = {name: name for name in self.node.arrays()}
        return self.inherit(MAIN, self.node.type, inputs, takes, **settings_of(self.node) | changes)

    def labelled(self, x: Value, layout: str) -> Value:
        return x if shape_of(x).layout == layout else self.add("view", x, layout=layout)

    def viewed(self, x: Value, shape: Dims, layout: str = "") -> Value:
        """As a `view`, in whose shape a first 0 keeps the batch size."""
        dims = shape_of(x).dims
        if shape == dims or (dims and shape == (0, *dims[1:])):
            return self.labelled(x, layout)
        return self.add("view", x, shape=shape, layout=layout)

    def transposed(self, x: Value, order: Sequence[int], layout: str = "") -> Value:
        if list(order) == sorted(order):
            return self.labelled(x, layout)
        return self.named("order", "transpose", [x], order=tuple(order), layout=layout).output

    def sliced(self, x: Value, axis: int, start: int, stop: int, step: int = 1) -> Value:
        if (start, step) == (0, 1) and stop >= shape_of(x).dims[axis]:
            return x
        return self.add("slice", x, axis=axis, start=start, stop=stop, step=step)


def rewritten(graph: Graph, types: Sequence[str], rule: Callable[[Parts], Replacement]) -> Graph:
    """The graph with one rule applied to the layers of these types, or else to all."""

    def apply(rewriter: Rewriter, node: Node) -> Replacement:
        return rule(Parts(rewriter, node))

    return sound(Rewriter(graph, [Rewrite(tuple(types), apply)]).run())


def sound(graph: Graph) -> Graph:
    assert not graph.errors, f"lowering broke the network: {graph.errors[0].message}"
    return graph


def name_weights(graph: Graph) -> Graph:
    """Let each layer claim its arrays as `LAYER.WEIGHT`, which stays their name in later passes."""
    graph = Rewriter(graph, []).run()
    for node in graph.nodes:
        if arrays := node.arrays():
            assert node.layer
            learned, claims = node.layer.weights(node.input_shapes), {}
            for name in arrays.keys() - node.borrowed.keys():
                stored = Stored(
                    key=(node.name, name),
                    name=f"{node.name}.{name}",
                    dims=arrays[name],
                    dtype=node.layer.dtype_of_weight(name, graph.dtype),
                    learned=name in learned,
                )
                claims[name] = Claim(stored, AS_IT_IS)
            node.claims = claims
    return graph


def fix_sizes(graph: Graph) -> Graph:
    """Turn `like` and the settings that follow sizes into numbers.

    Only the batch size stays free: in a view as 0 or -1, and in an expand as another tensor's size.
    """
    follows_sizes = any(node.like or node.computed or node.type == "view" for node in graph.nodes)
    if not (follows_sizes or graph.conditions.assumed):
        return graph
    rewriter = Rewriter(graph, [])
    graph = rewriter.run()
    doubled = graph.input_shapes()
    for name, x in doubled.items():
        if x.batched:
            doubled[name] = x.with_size(0, 2 * x.batch)
    other = propagate(graph, doubled).shapes
    graph.conditions.assumed = []
    for node in graph.nodes:
        formulas, node.computed = node.computed, None
        if node.like:
            node.like = None
            rewriter.amend(node, like=None, size=shape_of(node.output).spatial)
        elif node.output not in other:
            continue
        elif node.type == "view" and not only_relabels(node):
            rewriter.amend(node, shape=_pattern_for_any_batch(node, other))
        elif node.type == "expand" and formulas:
            node.computed = _batch_sizes_only(formulas, other)
    return graph


def _pattern_for_any_batch(view: Node, other: Mapping[Value, Shape]) -> Dims:
    """`other` holds the shapes at another batch size."""
    x, y = view.inputs[0], view.output
    arriving = list(zip(shape_of(x).dims, other[x].dims, strict=True))
    pattern: list[int] = []
    for position, sizes in enumerate(zip(shape_of(y).dims, other[y].dims, strict=True)):
        if sizes[0] == sizes[1]:
            pattern.append(sizes[0])
        elif arriving[position : position + 1] == [sizes]:
            pattern.append(0)
        elif -1 not in pattern:
            pattern.append(-1)
        else:
            pattern.append(sizes[0])
    return tuple(pattern)


def _batch_sizes_only(formulas: Computed, other: Mapping[Value, Shape]) -> Computed | None:
    shape = []
    for size in formulas.settings["shape"]:
        if isinstance(size, Size):
            follows_batch = size.operation == "axis" and size.at(other.__getitem__) != size.now()
            if not follows_batch:
                size = size.now()
        shape.append(size)
    return Computed.among({"shape": tuple(shape)})


def split_activations(graph: Graph, stays_fused: NodeTest = never) -> Graph:
    """Give the activation that a layer ends in a layer of its own."""

    def split(parts: Parts) -> Replacement:
        node, layer = parts.node, parts.node.layer
        if not isinstance(layer, Activated) or layer.activation == "identity" or stays_fused(node):
            return None
        own = {name: name for name in node.arrays() if name != "slope"}
        settings = settings_of(node) | {"activation": None}
        bare = parts.inherit(MAIN, node.type, node.inputs, own, **settings)
        return parts.inherit("act", layer.activation, bare.outputs, {"slope": "slope"}).output

    return rewritten(graph, (), split)
