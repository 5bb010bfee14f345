"""What a rule gets to look at: a planned network, and what is asked of it."""

from collections.abc import Callable, Iterator, Mapping
from operator import attrgetter
from typing import NamedTuple

from convplan.geometry import Dims, Shape
from convplan.graph.nodes import Node, Value
from convplan.layers import Layer
from convplan.planner.expansion import Ceiling
from convplan.planner.plan import Plan


class Policy(NamedTuple):
    """What is asked of a network: by the caller, by the project and by its own text."""

    limits: Mapping[str, int] = {}  # the caller's, which take the place of all others
    own_limits: Mapping[str, int] = {}  # a spec's
    ceilings: Mapping[str, Ceiling] = {}  # the project's
    select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    expect: Dims | None = None  # of the first output


class Names(NamedTuple):
    """What the source of a network calls its parts.

    In code that is not their name in the graph: in a Sequential that is a number, and would read
    as a figure.
    """

    layer: Callable[[Node], str] = attrgetter("name")
    tensor: Callable[[Value], str] = attrgetter("name")
    has_layouts: bool = True  # code gives its axes no letters


OWN_NAMES = Names()


class ShapedLayer(NamedTuple):
    """A layer that has a shape, with that of its first input."""

    node: Node
    layer: Layer
    x: Shape
    y: Shape


class Context:
    """A planned network. Where it has errors, its steps are the layers that those left sound."""

    def __init__(self, plan: Plan, policy: Policy, names: Names = OWN_NAMES) -> None:
        self.plan = plan
        self.policy = policy
        self.label = names.layer
        self.graph = graph = plan.graph
        self.outputs = set(graph.outputs.values())
        self.readers = graph.readers()
        self.steps: dict[Node, ShapedLayer] = {}
        self._by_class: dict[type[Layer], list[ShapedLayer]] = {}
        for node in graph.nodes:
            if node.layer and node.shape and node.inputs and (x := node.inputs[0].shape):
                step = self.steps[node] = ShapedLayer(node, node.layer, x, node.shape)
                self._by_class.setdefault(type(node.layer), []).append(step)

    def of(self, *classes: type[Layer]) -> Iterator[ShapedLayer]:
        """The steps whose layers are of these classes."""
        for layer_class, steps in self._by_class.items():
            if any(base in layer_class.__mro__ for base in classes):
                yield from steps

    def sole_reader(self, tensor: Value) -> Node | None:
        readers = self.readers[tensor]
        if len(readers) != 1 or tensor in self.outputs:
            return None
        return readers[0]
