"""The changes from one plan to another."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from convplan.differences.align import Pair, align
from convplan.differences.meaning import extent
from convplan.differences.normal import for_inference, with_folded_norms
from convplan.differences.result import Change, Diff, Values, Verb
from convplan.differences.side import Side, commutes
from convplan.dtypes import INTEGERS
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, Value
from convplan.planner.plan import Plan
from convplan.report.fold import describe_layer
from convplan.text import dims

_Place = tuple[int, str]
"""A tensor: the position of its layer among the pairs, and which of that layer's it is."""


def _pair_inputs(old: Sequence[Node], new: Sequence[Node]) -> list[Pair]:
    """By name, and the rest by position."""
    by_name, old_names = {node.name: node for node in new}, {node.name for node in old}
    renamed = (node for node in new if node.name not in old_names)
    pairs: list[Pair] = [(node, by_name.get(node.name) or next(renamed, None)) for node in old]
    return pairs + [(None, node) for node in renamed]


def _names(values: Iterable[Value]) -> list[str]:
    return [value.name for value in values]


def _lenders(node: Node) -> Any:
    """A layer's `weights_from`, as a spec has it."""
    if owner := node.shares:
        return owner.name
    return {weight: value.name for weight, value in node.borrowed.items()} or None


class _Difference(NamedTuple):
    verb: Verb
    old: Node | None
    new: Node | None
    settings: Values


class _Reading:
    """One way to see what changed: the layers of two sides in pairs."""

    def __init__(self, old: Side, new: Side, inference: bool) -> None:
        self._old, self._new, self._inference = old, new, inference
        pairs = _pair_inputs(old.inputs, new.inputs) + align(old, new)
        self._positions: dict[Node, int] = {}
        self._passed_on: dict[Node, _Place] = {}
        for position, pair in enumerate(pairs):
            for side, node in zip((old, new), pair, strict=True):
                if node and node.inputs and None in pair:
                    self._passed_on[node] = max(self._places(side, node.inputs))
                elif node:
                    self._positions[node] = position
        self.differences = [found for pair in pairs if (found := self._difference(*pair))]
        self.outputs: Values = {}
        if self._places(old, old.outputs) != self._places(new, new.outputs):
            self.outputs = {"outputs": (_names(old.outputs), _names(new.outputs))}

    @property
    def edits(self) -> int:
        return len(self.outputs) + sum(found.verb != "reshaped" for found in self.differences)

    def _places(self, side: Side, values: Iterable[Value]) -> list[_Place]:
        """Where tensors come from, looking through the layers that were added or removed."""
        return [
            self._passed_on.get(x.producer) or (self._positions[x.producer], x.port)
            for x in side.meant(values)
        ]

    def _difference(self, old: Node | None, new: Node | None) -> _Difference | None:
        if new is None:
            return _Difference("removed", old, new, {})
        if old is None:
            return _Difference("added", old, new, {})
        assert old.shape
        assert new.shape
        settings = self._settings(old, new) | self._wiring(old, new)
        if settings:
            return _Difference("changed", old, new, settings)
        if old.shape == new.shape or extent(old.shape) == extent(new.shape):
            return None
        if not new.inputs:  # no layer before it can be the cause
            return _Difference("changed", old, new, {})
        return _Difference("reshaped", old, new, {})

    def _settings(self, old: Node, new: Node) -> dict[str, tuple[Any, Any]]:
        before, after = self._old.meanings[old], self._new.meanings[new]
        values: dict[str, tuple[Any, Any]] = {}
        if before.kind != after.kind:
            values["type"] = before.kind, after.kind
        if old.layer is None and self._are_ids_of_any_width(old.output, new.output):
            return values
        for key, a in before.settings.items():
            if (b := after.settings.get(key)) and not a.agrees(b):
                values[key] = a.written, b.written
        return values

    def _are_ids_of_any_width(self, old: Value, new: Value) -> bool:
        """Where a spec leaves the type of its token ids open, an exporter chooses one."""
        are_stated = old in self._old.graph.input_dtypes and new in self._new.graph.input_dtypes
        return self._inference and not are_stated and {old.dtype, new.dtype} <= INTEGERS.keys()

    def _wiring(self, old: Node, new: Node) -> dict[str, tuple[Any, Any]]:
        values: dict[str, tuple[Any, Any]] = {}
        before, after = self._places(self._old, old.inputs), self._places(self._new, new.inputs)
        if commutes(new):
            before, after = sorted(before), sorted(after)
        if before != after:
            values["from"] = (
                _names(self._old.meant(old.inputs)),
                _names(self._new.meant(new.inputs)),
            )
        if self._borrowings(self._old, old) != self._borrowings(self._new, new):
            values["weights_from"] = _lenders(old), _lenders(new)
        return values

    def _borrowings(self, side: Side, node: Node) -> object:
        places = self._places(side, node.borrowed.values())
        if node.shares:
            return places[0][0]
        return dict(zip(node.borrowed, places, strict=True))


def _as_change(found: _Difference, old: Graph, new: Graph) -> Change:
    """A difference in the words of the graphs as they were written."""
    old_name, old_shape, new_shape = None, None, None
    node, graph = found.old, old
    if found.old:
        old_name, old_shape = found.old.name, found.old.shape
    if found.new:
        node, graph, new_shape = found.new, new, found.new.shape
    assert node
    if (value := graph.names.get(node.name)) and value.producer.name == node.name:
        node = value.producer
    description = "input"
    if node.layer:
        description = describe_layer(node.layer, node.input_shapes)
    return Change(
        change=found.verb,
        name=node.name,
        old_name=old_name,
        type=node.type,
        description=description,
        old_shape=old_shape,
        new_shape=new_shape,
        settings=found.settings,
    )


def _as_exported(
    graphs: Sequence[Graph], exported: tuple[bool, bool]
) -> tuple[list[Graph], list[str]]:
    """Both graphs without what an exporter would leave out, and notes that say so."""
    notes = []
    if any(node.type == "dropout" for graph in graphs for node in graph.nodes):
        notes.append("dropout is left out, as it does nothing in an exported model")
    plain = list(map(for_inference, graphs))
    folded = list(map(with_folded_norms, plain))
    for side, other in ((0, 1), (1, 0)):
        if exported[other] and (graph := folded[side]) and not folded[other]:
            plain[side] = graph
            notes.append(
                "batch norms are taken as folded into the layers before them, as exporters do; "
                "that changes the totals"
            )
    return plain, notes


def _best_reading(old: Graph, new: Graph, inference: bool) -> _Reading:
    """The written form gives the plainer account of an edit, and the normal form of a rewrite."""
    written = _Reading(Side(old), Side(new), inference)
    if not written.edits:
        return written
    before, after = (Side.in_normal_form(graph, inference) for graph in (old, new))
    return min(written, _Reading(before, after, inference), key=lambda reading: reading.edits)


def compare(old: Plan, new: Plan, exported: tuple[bool, bool] = (False, False)) -> Diff:
    """`exported` tells which of the two is a graph made for inference, as an ONNX file is."""
    inference = any(exported)
    graphs, notes = [old.graph, new.graph], list[str]()
    if inference:
        graphs, notes = _as_exported(graphs, exported)
    reading = _best_reading(graphs[0], graphs[1], inference)
    changes = tuple(_as_change(found, old.graph, new.graph) for found in reading.differences)

    network: dict[str, tuple[Any, Any]] = dict(reading.outputs)
    if old.dtype != new.dtype:
        network["dtype"] = old.dtype, new.dtype
    if not inference and old.totals.unused_params != new.totals.unused_params:
        network["unused_params"] = old.totals.unused_params, new.totals.unused_params
    a, b = (next(iter(plan.inputs.values())) for plan in (old, new))
    if a.channels_first != b.channels_first and a.spatial_rank and b.spatial_rank:
        notes.append(f"shapes are {dims(a.layout)} in the old and {dims(b.layout)} in the new")
    if a.batch != b.batch and inference:
        notes.append(f"the totals are for batches of {a.batch} and {b.batch}")
    elif a.batch != b.batch:
        network["batch"] = a.batch, b.batch
    return Diff(old=old, new=new, changes=changes, network=network, notes=tuple(notes))
