"""Passing sizes through an expanded graph again, with the kinds' own shape rules."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from convplan.diagnostics import LayerError
from convplan.geometry import Shape
from convplan.planner.graph import Graph, Node, Request
from convplan.planner.sharing import check_shared
from convplan.spec.arguments import Sized


class Demands(NamedTuple):
    """What a size must give, beyond a network that runs."""

    exact: bool = False
    same_size: bool = False


class Axis(NamedTuple):
    """A size to search for."""

    label: str
    size: int
    places: tuple[tuple[str, int], ...]  # an input's name, and which of its spatial axes


class Inputs:
    """A network's inputs, with their spatial sizes left open."""

    def __init__(self, shapes: Mapping[str, Shape], linked: bool = True) -> None:
        """If `linked`, inputs that have an axis in common at one size keep it equal."""
        self.shapes = shapes
        places: dict[tuple[str, int, str], list[tuple[str, int]]] = {}
        for name, shape in shapes.items():
            for index, (letter, size) in enumerate(zip(shape.axes, shape.spatial, strict=True)):
                places.setdefault((letter, size, "" if linked else name), []).append((name, index))
        letters = [letter for letter, _, _ in places]
        self.axes = [
            Axis(letter if letters.count(letter) == 1 else f"{at[0][0]}.{letter}", size, tuple(at))
            for (letter, size, _), at in places.items()
        ]

    @classmethod
    def of(cls, graph: Graph) -> "Inputs":
        return cls({node.name: node.shape for node in graph.inputs if node.shape})

    def at(self, sizes: Sequence[Any]) -> dict[str, Shape]:
        """The inputs' shapes, given a size for each axis."""
        chosen = {p: size for axis, size in zip(self.axes, sizes, strict=True) for p in axis.places}
        return {
            name: shape.resized([chosen[name, index] for index in range(shape.rank)])
            for name, shape in self.shapes.items()
        }

    def request(self, request: Request, sizes: Sequence[Any]) -> Request:
        """The same request at other sizes, where `expect` no longer applies."""
        given = {name: Sized(*shape) for name, shape in self.at(sizes).items()}
        return request._replace(sizes=dict(given.items()), expects=False)


def try_shapes(
    graph: Graph, inputs: Mapping[str, Shape], demands: Demands
) -> tuple[Node | None, dict[Node, Shape]]:
    """The first layer that fails, if any, and the shapes up to it."""
    shapes = {node: inputs[node.name] for node in graph.inputs}
    for node in graph.nodes:
        layer, operands, owner = node.layer, [shapes[x] for x in node.operands], node.shares
        assert layer, "the graph has no errors"
        try:
            shapes[node] = layer.output(operands)
            if owner and owner.layer:
                check_shared(layer, operands[0], owner.layer, shapes[owner.inputs[0]], owner.name)
        except LayerError:
            return node, shapes
        if demands.exact and not layer.is_exact(operands):
            return node, shapes
    if demands.same_size:
        wanted = next(shape for shape in inputs.values() if shape.rank).spatial
        for node in graph.outputs.values():
            if len(shapes[node].spatial) != len(wanted) or shapes[node].spatial != wanted:
                return node, shapes
    return None, shapes
