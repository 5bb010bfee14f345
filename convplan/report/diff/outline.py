"""A plan as a list of operations to compare."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from convplan.geometry import Shape
from convplan.layers import Layer
from convplan.planner.plan import Plan, PlannedLayer
from convplan.report.diff.meaning import Setting, Settings, meaning
from convplan.report.fold import Row, describe, given_name

_COMMUTING = ("add", "multiply", "maximum", "average")


@dataclass(eq=False, slots=True)
class Operation:
    """An input, a layer, or a layer with those that were merged into it."""

    name: str
    kind: str
    shape: Shape
    settings: Settings = field(default_factory=dict)
    sources: list["Operation"] = field(default_factory=list)
    row: Row | None = None
    shares: "Operation | None" = None

    @property
    def given_name(self) -> str:
        """The path without its automatic parts, which shift when a layer or block is inserted."""
        if self.row is None:
            return self.name
        layer, parts, start = self.row.layers[0], [], 0
        for name, kind in [part[:2] for part in layer.parents] + [(layer.name, layer.type)]:
            parts.append(given_name(name[start:], kind))
            start = len(name) + 1
        return ".".join(filter(None, parts))

    @property
    def description(self) -> str:
        return describe(self.row) if self.row else "input"

    @property
    def effect(self) -> tuple[object, ...]:
        return self.kind, *[setting.effect for setting in self.settings.values()]

    @property
    def commutes(self) -> bool:
        return self.kind in _COMMUTING

    @property
    def planned(self) -> tuple[Layer, Shape, Shape]:
        """The layer as the plan has it, with its first input and its output."""
        assert self.row
        layer = self.row.layers[0]
        return layer.settings, layer.input_shapes[0], self.shape

    def amend(self, **values: Setting) -> None:
        self.settings = self.settings | values  # equal layers share their settings


@dataclass
class Outline:
    inputs: list[Operation]
    layers: list[Operation]
    outputs: list[Operation]

    def readers(self) -> Counter[Operation]:
        return Counter([*self.outputs, *(source for op in self.layers for source in op.sources)])

    def followers(self) -> Iterator[tuple[Operation, Operation]]:
        """Each layer that is the only reader of its only input, after that input."""
        readers = self.readers()
        for op in self.layers:
            if len(op.sources) == 1 and readers[op.sources[0]] == 1:
                yield op.sources[0], op

    def without(self, gone: Iterable[Operation]) -> "Outline":
        """Take out operations of one input each, so that their readers read that input."""
        stands_for: dict[Operation, Operation] = {}
        for op in gone:
            stands_for[op] = stands_for.get(op.sources[0], op.sources[0])
        layers = [op for op in self.layers if op not in stands_for]
        for op in layers if stands_for else ():
            op.sources = [stands_for.get(source, source) for source in op.sources]
        return Outline(self.inputs, layers, [stands_for.get(op, op) for op in self.outputs])


def _needed(plan: Plan) -> list[PlannedLayer]:
    """The layers that the outputs are computed from."""
    names = {plan.tensors[name] for name in plan.outputs}
    for layer in reversed(plan.layers):
        if layer.name in names:
            names.update(layer.from_)
    return [layer for layer in plan.layers if layer.name in names]


def as_written(plan: Plan, inference: bool) -> Outline:
    """For `inference`, without dropout and without layers that lead to no output."""
    inputs = [Operation(name, "input", x) for name, x in plan.inputs.items()]
    by_name = {op.name: op for op in inputs}
    known: dict[tuple[int, Shape, Shape], tuple[str, Settings]] = {}
    layers = []
    for layer in _needed(plan) if inference else plan.layers:
        sources, x, y = [by_name[name] for name in layer.from_], layer.input_shapes[0], layer.output
        if layer.type == "dropout" and inference:
            by_name[layer.name] = sources[0]
            continue
        if (key := (id(layer.settings), x, y)) not in known:
            known[key] = meaning(layer.settings, x, y)
        kind, settings = known[key]
        row, shares = Row(layer.name, 0, (layer,), layer, y), by_name.get(layer.weights_from or "")
        by_name[layer.name] = Operation(layer.name, kind, y, settings, sources, row, shares)
        layers.append(by_name[layer.name])
    return Outline(inputs, layers, [by_name[plan.tensors[name]] for name in plan.outputs])
