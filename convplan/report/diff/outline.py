"""A plan as a list of operations to compare: as it was written, or in a normal form."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from zlib import crc32

from convplan.geometry import Shape
from convplan.layers import KINDS, Layer
from convplan.layers.activation import Activation
from convplan.layers.conv import Convolution, ConvTranspose
from convplan.layers.reshape import Flatten, Permute, Reshape
from convplan.layers.resize import Pad
from convplan.planner.plan import Plan
from convplan.report.diff.meaning import Setting, Settings, extent, meaning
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
    depth: int = 0  # the longest way from an input

    @property
    def given_name(self) -> str:
        """The path without its automatic parts, which shift when a layer or block is inserted."""
        if self.row is None:
            return self.name
        layer, parts, start = self.row.layers[0], [], 0
        for name, kind in [part[:2] for part in layer.parents] + [layer[:2]]:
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

    def amend(self, **values: Setting) -> None:
        self.settings = self.settings | values  # equal layers share their settings


@dataclass
class Outline:
    inputs: list[Operation]
    layers: list[Operation]
    outputs: list[Operation]

    def readers(self) -> Counter[Operation]:
        return Counter([*self.outputs, *(source for op in self.layers for source in op.sources)])

    def without(self, gone: Iterable[Operation]) -> "Outline":
        """Take out operations of one input each, so that their readers read that input."""
        stands_for: dict[Operation, Operation] = {}
        for op in gone:
            stands_for[op] = stands_for.get(op.sources[0], op.sources[0])
        layers = [op for op in self.layers if op not in stands_for]
        for op in layers if stands_for else ():
            op.sources = [stands_for.get(source, source) for source in op.sources]
        return Outline(self.inputs, layers, [stands_for.get(op, op) for op in self.outputs])


def _does_nothing(layer: Layer, x: Shape, y: Shape) -> bool:
    """Whether it only changes how a tensor is laid out, if that."""
    if extent(x) != extent(y):
        return False
    if isinstance(layer, Permute):
        return not extent(x)[0] or layer.spatial_sources(x, y) == list(range(y.rank))
    if isinstance(layer, Flatten | Reshape):
        return not extent(x)[0] or x.channels == 1 or x.channels_first == y.channels_first
    return layer.type == "identity"


def as_written(plan: Plan, dropout: bool) -> Outline:
    inputs = [Operation(name, "input", x) for name, x in plan.inputs.items()]
    by_name = {op.name: op for op in inputs}
    known: dict[tuple[int, Shape, Shape], tuple[str, Settings]] = {}
    layers = []
    for layer in plan.layers:
        sources, x, y = [by_name[name] for name in layer.from_], layer.input_shapes[0], layer.output
        if layer.type == "dropout" and not dropout:
            by_name[layer.name] = sources[0]
            continue
        if (key := (id(layer.settings), x, y)) not in known:
            known[key] = meaning(layer.settings, x, y)
        kind, settings = known[key]
        row, shares = Row(layer.name, 0, (layer,), layer, y), by_name.get(layer.weights_from or "")
        depth = 1 + max([source.depth for source in sources])
        by_name[layer.name] = Operation(layer.name, kind, y, settings, sources, row, shares, depth)
        layers.append(by_name[layer.name])
    return Outline(inputs, layers, [by_name[plan.tensors[name]] for name in plan.outputs])


def _layer(op: Operation) -> tuple[Layer, Shape, Shape]:
    assert op.row
    layer = op.row.layers[0]
    return layer.settings, layer.input_shapes[0], layer.output


def _followers(outline: Outline) -> Iterator[tuple[Operation, Operation]]:
    """Each layer that is the only reader of its only input, after that input."""
    readers = outline.readers()
    for op in outline.layers:
        if len(op.sources) == 1 and readers[op.sources[0]] == 1:
            yield op.sources[0], op


def _is_bare(op: Operation) -> bool:
    return "activation" in op.settings and op.settings["activation"].effect == "identity"


def foldable_norms(outline: Outline) -> Iterator[tuple[Operation, Operation]]:
    """Each convolution or dense layer whose batch norm an exporter could fold into it."""
    for first, op in _followers(outline):
        if op.kind == "batch_norm" and "bias" in first.settings and _is_bare(first):
            yield first, op


def fold_norms(outline: Outline) -> Outline:
    pairs = list(foldable_norms(outline))
    for first, norm in pairs:
        first.amend(bias=Setting(True, True), activation=norm.settings["activation"])
    return outline.without(norm for _, norm in pairs)


@lru_cache
def _default_effect(kind: str, x: Shape) -> tuple[object, ...]:
    """Only an activation with its default settings can be the key of another layer."""
    return Operation("", kind, x, meaning(KINDS[kind](type=kind), x, x)[1]).effect


def _merge_activations(outline: Outline) -> Iterator[Operation]:
    for first, op in _followers(outline):
        is_function = isinstance(_layer(op)[0], Activation) and op.kind != "clip"
        if is_function and _is_bare(first) and op.effect == _default_effect(op.kind, op.shape):
            first.amend(activation=Setting(op.kind, op.kind))
            yield op


def _merge_pads(outline: Outline) -> Iterator[Operation]:
    for first, op in _followers(outline):
        if first.kind != "pad":
            continue
        (pad, x, y), conv = _layer(first), _layer(op)[0]
        if not isinstance(conv, Convolution) or isinstance(conv, ConvTranspose):
            continue
        assert isinstance(pad, Pad)
        if not pad.value and not op.settings["padding_mode"].effect:
            pads = tuple(pad.margins(x, y))
            mode = Setting(pad.mode, any(map(any, pads)) and pad.mode)
            op.amend(padding=Setting(pads, pads), padding_mode=mode)
            yield first


def _in_graph_order(outline: Outline) -> Outline:
    """The layers in an order that depends on the wiring alone: each branch whole, longest first."""
    marks: dict[Operation, int] = {}
    for op in outline.layers:
        if op.commutes:
            op.sources.sort(key=lambda source: (-source.depth, marks.get(source, 0)))
        op.depth = 1 + max([source.depth for source in op.sources])
        marks[op] = crc32(repr([op.effect, *map(marks.get, op.sources)]).encode())
    seen, ordered = set(outline.inputs), []
    stack = [(op, False) for op in (*outline.layers[::-1], *outline.outputs[::-1])]
    while stack:
        op, ready = stack.pop()
        if ready:
            ordered.append(op)
        elif op not in seen:
            seen.add(op)
            stack += [(op, True), *((source, False) for source in reversed(op.sources))]
    return Outline(outline.inputs, ordered, outline.outputs)


def normalised(outline: Outline) -> Outline:
    """Without changes of layout, and with activations and pads inside the layers they serve."""
    outline = outline.without(op for op in outline.layers if _does_nothing(*_layer(op)))
    outline = outline.without(_merge_activations(outline))
    return _in_graph_order(outline.without(_merge_pads(outline)))
