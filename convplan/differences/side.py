"""One side of a comparison: a graph's layers in an order to pair them in, and what each means."""

from collections.abc import Iterable
from zlib import crc32

from convplan.differences.meaning import Meaning, input_meaning, meaning, only_lays_out
from convplan.differences.normal import normal_form
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, Value
from convplan.report.fold import given_name

_COMMUTING = (
    "add", "multiply", "maximum", "minimum", "average", "equal", "not_equal", "logical_and",
    "logical_or", "logical_xor",
)  # fmt: skip


def commutes(node: Node) -> bool:
    return node.type in _COMMUTING


def given_path(node: Node) -> str:
    """The path without its automatic parts, which shift when a layer or block is inserted."""
    parts, start = [], 0
    for name, type in [*(group[:2] for group in node.scope.groups), (node.name, node.type)]:
        parts.append(given_name(name[start:], type))
        start = len(name) + 1
    return ".".join(filter(None, parts))


class Side:
    """With `ignores_layout`, a layer that only changes the layout is looked through."""

    def __init__(self, graph: Graph, ignores_layout: bool = False) -> None:
        self.graph = graph
        self.inputs = [value.producer for value in graph.inputs]
        self.layers: list[Node] = []
        self.meanings = {x.producer: input_meaning(x, graph) for x in graph.inputs}
        self._stands_for: dict[Value, Value] = {}
        known: dict[object, Meaning] = {}  # equal layers on equal shapes are worked out once
        for node in graph.nodes:
            if ignores_layout and only_lays_out(node):
                (self._stands_for[node.output],) = self.meant(node.inputs)
                continue
            arriving = _before_flatten(node)
            key = id(node.layer), node.input_shapes, arriving and arriving.shape
            if key not in known:
                known[key] = meaning(node, arriving, graph.dtype)
            self.meanings[node] = known[key]
            self.layers.append(node)
        self.outputs = self.meant(graph.outputs.values())

    @classmethod
    def in_normal_form(cls, graph: Graph, inference: bool) -> "Side":
        side = cls(normal_form(graph), ignores_layout=True)
        side.layers = side._in_wiring_order(with_unread=not inference)
        return side

    def meant(self, values: Iterable[Value]) -> list[Value]:
        return [self._stands_for.get(value, value) for value in values]

    def _in_wiring_order(self, with_unread: bool) -> list[Node]:
        """An order that depends on the wiring alone: each branch whole, and the longest first."""
        # For each layer: the longest way to it, and a checksum of all that leads to it.
        marks = dict.fromkeys(self.inputs, (0, 0))
        sources: dict[Node, list[Node]] = {}
        for node in self.layers:
            read = [x.producer for x in self.meant(node.inputs)]
            if commutes(node):
                read.sort(key=marks.__getitem__, reverse=True)
            before = [marks[source] for source in read]
            checksum = crc32(repr([self.meanings[node].effect, before]).encode())
            marks[node] = max(before, default=(0, 0))[0] + 1, checksum
            sources[node] = read + [x.producer for x in self.meant(node.borrowed.values())]
        ends = [x.producer for x in self.outputs]
        if with_unread:
            ends += self.layers
        seen, ordered = set(self.inputs), []
        stack = [(node, False) for node in reversed(ends)]
        while stack:
            node, is_ready = stack.pop()
            if is_ready:
                ordered.append(node)
            elif node not in seen:
                seen.add(node)
                stack += [(node, True), *((source, False) for source in reversed(sources[node]))]
        return ordered


def _before_flatten(node: Node) -> Value | None:
    """A layer's first input, or the map that a flatten made it of."""
    if not node.inputs:
        return None
    x = node.inputs[0]
    if x.producer.type == "flatten":
        return x.producer.inputs[0]
    return x
