"""What a rule is, and what its function gets to look at."""

from collections.abc import Callable, Iterable, Iterator
from inspect import cleandoc
from typing import NamedTuple

from convplan.diagnostics import Diagnostic, Severity
from convplan.geometry import Shape
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, Value
from convplan.layers import Layer
from convplan.planner.plan import Plan

Label = Callable[[Node], str]
"""What a layer's source calls it. In a Sequential its name is a number, and reads as a figure."""


def own_name(node: Node) -> str:
    return node.name


class Step(NamedTuple):
    """A layer that has a shape, with that of its first input."""

    node: Node
    layer: Layer
    x: Shape
    y: Shape


class Context:
    """A planned network. Where it has errors, its steps are the layers that those left sound."""

    def __init__(self, graph: Graph, plan: Plan, label: Label = own_name) -> None:
        self.label = label
        self.graph = graph
        self.plan = plan
        self.outputs = set(graph.outputs.values())
        self.readers = graph.readers()
        self.steps: dict[Node, Step] = {}
        self._by_model: dict[type[Layer], list[Step]] = {}
        for node in graph.nodes:
            if node.layer and node.shape and node.inputs and (x := node.inputs[0].shape):
                step = self.steps[node] = Step(node, node.layer, x, node.shape)
                self._by_model.setdefault(type(node.layer), []).append(step)

    def of(self, *models: type[Layer]) -> Iterator[Step]:
        """The steps whose layers are of these classes."""
        for model, steps in self._by_model.items():
            if any(base in model.__mro__ for base in models):
                yield from steps

    def sole_reader(self, tensor: Value) -> Node | None:
        readers = self.readers[tensor]
        return readers[0] if len(readers) == 1 and tensor not in self.outputs else None


Hit = tuple[Node | None, Diagnostic]
"""A finding, and the layer whose `ignore` applies to it."""
Check = Callable[[Context], Iterable[Hit]]


class Rule(NamedTuple):
    name: str
    severity: Severity
    text: str  # a line that sums it up, then the reasons
    example: str | None = None  # `calc`'s arguments for a network that breaks it
    check: Check | None = None  # None for errors, which the planner finds

    @property
    def summary(self) -> str:
        return self.text.partition("\n")[0]

    def hits(self, context: Context) -> Iterable[Hit]:
        return self.check(context) if self.check else ()


RULES: dict[str, Rule] = {}


def rule(name: str, severity: Severity, example: str | None = None) -> Callable[[Check], Check]:
    """Register a function as a rule. Its docstring is the rule's documentation."""

    def register(check: Check) -> Check:
        text = cleandoc(check.__doc__ or "")
        RULES[name] = Rule(name=name, severity=severity, text=text, example=example, check=check)
        return check

    return register


def hit(node: Node, message: str, key: str | None, help: str) -> Hit:
    """A finding at a layer. The linter fills in the rule's name and severity."""
    return node, node.finding("", message, key, help)
