"""Passing sizes through an expanded graph again, with the kinds' own shape rules."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from convplan.geometry import Shape
from convplan.graph.graph import Graph
from convplan.graph.propagate import Pass, propagate
from convplan.layers import Layer
from convplan.planner.expansion import Request
from convplan.planner.inputs import with_shapes


class Demands(NamedTuple):
    """What a size must give, beyond a network that runs."""

    exact: bool = False
    same_size: bool = False


class SearchAxis(NamedTuple):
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
            owner = "" if linked else name
            for index, (letter, size) in enumerate(zip(shape.axes, shape.spatial, strict=True)):
                places.setdefault((letter, size, owner), []).append((name, index))
        letters = [letter for letter, _, _ in places]
        self.axes: list[SearchAxis] = []
        for (letter, size, _), at in places.items():
            label = letter
            if letters.count(letter) > 1:
                first_input, _ = at[0]
                label = f"{first_input}.{letter}"
            self.axes.append(SearchAxis(label=label, size=size, places=tuple(at)))

    @classmethod
    def of(cls, graph: Graph) -> "Inputs":
        return cls(graph.input_shapes())

    def at(self, sizes: Sequence[Any]) -> dict[str, Shape]:
        """The inputs' shapes, given a size for each axis."""
        chosen = {p: size for axis, size in zip(self.axes, sizes, strict=True) for p in axis.places}
        shapes = dict(self.shapes)
        for name, shape in self.shapes.items():
            if rank := shape.spatial_rank:
                shapes[name] = shape.resized([chosen[name, index] for index in range(rank)])
        return shapes

    def request(self, request: Request, sizes: Sequence[Any]) -> Request:
        """The same request at other sizes, where `expect` no longer applies."""
        return with_shapes(request, self.at(sizes))._replace(expects=False)


def try_shapes(graph: Graph, inputs: Mapping[str, Shape], demands: Demands) -> Pass:
    """Take sizes through a graph. A layer also fails where it does not meet the demands."""
    accepts = _is_exact if demands.exact else None
    result = propagate(graph, inputs, accepts)
    if demands.same_size and result.failed is None:
        wanted = next(shape for shape in inputs.values() if shape.spatial_rank).spatial
        for output in graph.outputs.values():
            sizes = result.shapes[output].spatial
            if len(sizes) != len(wanted) or sizes != wanted:
                return Pass(result.shapes, failed=output.producer)
    return result


def _is_exact(layer: Layer, inputs: list[Shape]) -> bool:
    return layer.is_exact(inputs)
