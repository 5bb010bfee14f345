"""Trying changes on a graph by working out shapes again, only as far as they differ."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from heapq import heappop, heappush
from typing import NamedTuple, cast

from pydantic import ValidationError

from convplan.diagnostics import LayerError
from convplan.geometry import Dims, Shape
from convplan.graph.formulas import Computed, Unavailable
from convplan.graph.graph import Expectation, Failure, Graph
from convplan.graph.nodes import Node, Value
from convplan.graph.propagate import output_shapes, outputs_despite, settings_at
from convplan.layers import KINDS, Layer
from convplan.lint.changes import Change, Insert, Rewire, SetInput, SetKeys, Settings
from convplan.planner.shapes import check_expect


class Outcome(NamedTuple):
    """What some changes do to a graph."""

    shapes: dict[Value, Shape | None]  # those that differ
    visited: set[Node]  # the layers that were worked out again
    failures: list[Failure]  # among those layers


class Trials:
    """Tries changes on one graph, which stays as it is unless they are applied."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.work = 0
        """The layers worked out so far, in all trials."""
        self._index()

    def _index(self) -> None:
        graph = self.graph
        self.order = {node: index for index, node in enumerate(graph.nodes)}
        self.dependents: dict[Value, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            for tensor in node.needs:
                self.dependents[tensor].append(node)
        self.expectations: dict[Value, list[Expectation]] = defaultdict(list)
        for expectation in graph.expectations.values():
            self.expectations[expectation.tensor].append(expectation)

    def run(self, changes: Sequence[Change], assumed: Mapping[Value, Shape] = {}) -> Outcome | None:
        """None where a change is not valid. `assumed` gives tensors other shapes outright."""
        trial = _Trial(self, changes)
        try:
            trial.propagate(assumed)
        except (ValidationError, Unavailable):
            return None
        finally:
            self.work += len(trial.outcome.visited)
        return trial.outcome

    def apply(self, changes: Sequence[Change]) -> None:
        """Give the graph's layers other settings and inputs, for changes that have been tried."""
        graph, trial = self.graph, _Trial(self, changes)
        trial.propagate({})
        for node, changed in trial.changed_layers.items():
            node.layer, node.computed, node.inputs = changed.layer, changed.computed, changed.inputs
        for tensor, shape in trial.outcome.shapes.items():
            tensor.shape = shape
        for found, failure in list(graph.failures.items()):
            if failure.node in trial.outcome.visited:
                del graph.failures[found]
        for failure in trial.outcome.failures:
            graph.explain(*failure)
        for reader, node in trial.new_layers:
            node.origin, node.scope = reader.origin, reader.scope
            graph.nodes.insert(graph.nodes.index(reader), node)
        if not all(isinstance(change, SetKeys) for change in changes):
            self._index()


def _with_settings(layer: Layer, values: Settings) -> Layer:
    given = {key: getattr(layer, key) for key in layer.model_fields_set} | dict(values)
    kept = {key: value for key, value in given.items() if value is not None}
    return KINDS[str(kept["type"])].model_validate(kept)


class _Trial:
    def __init__(self, trials: Trials, changes: Sequence[Change]) -> None:
        self.trials = trials
        self.outcome = Outcome(shapes={}, visited=set(), failures=[])
        self.inputs = {c.tensor: c.shape for c in changes if isinstance(c, SetInput)}
        self.changes: dict[Node, list[Change]] = {}
        self.expected: dict[Node, Dims] = {}
        self.waiting: list[int] = []  # a heap of positions in the graph
        self.changed_layers: dict[Node, Node] = {}
        self.new_layers: list[tuple[Node, Node]] = []  # each with the layer that it stands before
        for change in changes:
            if isinstance(change, SetKeys) and "expect" in change.values:
                self.expected[change.node] = cast(Dims, change.values["expect"])
            elif not isinstance(change, SetInput):
                self.changes.setdefault(change.node, []).append(change)

    def propagate(self, assumed: Mapping[Value, Shape]) -> None:
        graph = self.trials.graph
        for tensor, shape in {**self.inputs, **assumed}.items():
            self.record(tensor, shape)
        self.wake(self.changes)
        while self.waiting:
            node = graph.nodes[heappop(self.waiting)]
            if node not in self.outcome.visited:
                self.outcome.visited.add(node)
                self.work_out(node)
        tensors = [*self.outcome.shapes, *(node.output for node in self.changes)]
        tensors += [graph.expectations[node].tensor for node in self.expected]
        for tensor in dict.fromkeys(tensors):
            for expectation in self.trials.expectations.get(tensor, ()):
                self.check(expectation)

    def wake(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            heappush(self.waiting, self.trials.order[node])

    def shape(self, tensor: Value) -> Shape | None:
        return self.outcome.shapes.get(tensor, tensor.shape)

    def known_shape(self, tensor: Value) -> Shape:
        shape = self.shape(tensor)
        assert shape is not None, "a layer is worked out only once all that it reads is"
        return shape

    def record(self, tensor: Value, shape: Shape | None) -> None:
        if shape != tensor.shape:
            self.outcome.shapes[tensor] = shape
            self.wake(self.trials.dependents.get(tensor, ()))

    def work_out(self, node: Node) -> None:
        results: Sequence[Shape | None] = ()
        if node.layer and all(self.shape(tensor) is not None for tensor in node.needs):
            changed = node
            try:
                changed = self.changed(node)
                results = output_shapes(changed, self.known_shape)
                self.record_weights(changed)
                if node.claims and node not in self.changes:
                    self.need_same_weights(node)
            except LayerError as error:
                shapes = tuple(map(self.known_shape, changed.operands))
                self.outcome.failures.append(Failure(node, error, shapes))
                results = outputs_despite(error, changed, self.known_shape)
        shapes_left = iter(results)
        for tensor in node.outputs:
            self.record(tensor, next(shapes_left, None))

    def need_same_weights(self, node: Node) -> None:
        """A model's layer has been made for one width, whether or not its keys say so."""
        operands = [self.known_shape(operand) for operand in node.operands]
        for name, sizes in settings_at(node, self.known_shape).weights(operands).items():
            if name in node.claims and math.prod(sizes) != math.prod(node.claims[name].stored.dims):
                message = f"was not made for {operands[0]}" if operands else "has another size"
                raise LayerError("weights-mismatch", message, None, "change that layer too")

    def record_weights(self, node: Node) -> None:
        for name, tensor in node.weights_in_use.items():
            layer = settings_at(node, self.known_shape)
            operands = [self.known_shape(operand) for operand in node.operands]
            sizes = layer.arrays(operands).get(name)
            shape = None if sizes is None else Shape(sizes, "")
            self.record(tensor, shape)

    def changed(self, original: Node) -> Node:
        """A copy of a layer, with its changes made."""
        if original not in self.changes:
            return original
        node, inputs = copy(original), list(original.inputs)
        for change in self.changes[original]:
            if isinstance(change, SetKeys) and node.layer:
                node.layer = _with_settings(node.layer, change.values)
                if node.computed:
                    formulas = node.computed.settings
                    kept = {key: formulas[key] for key in formulas.keys() - change.values.keys()}
                    node.computed = Computed(kept) if kept else None
            elif isinstance(change, Rewire):
                inputs[change.position] = change.source
            elif isinstance(change, Insert):
                inputs[change.position] = self.inserted(change)
        node.inputs = tuple(inputs)
        self.changed_layers[original] = node
        return node

    def inserted(self, change: Insert) -> Value:
        """The output of the new layers."""
        tensor = change.node.inputs[change.position]
        like = None if change.like is None else change.node.inputs[change.like]
        for settings in change.layers:
            kind = str(settings["type"])
            keys = dict(settings)
            if like:
                keys["like"] = like.name
            node = Node(kind, kind, KINDS[kind].model_validate(keys), (tensor,))
            node.like = like
            self.new_layers.append((change.node, node))
            tensor = node.output
            tensor.shape = output_shapes(node, self.known_shape)[0]
        return tensor

    def check(self, expectation: Expectation) -> None:
        node, shape = expectation.node, self.shape(expectation.tensor)
        self.outcome.visited.add(node)
        if shape is None:
            return
        try:
            check_expect(self.expected.get(node, expectation.dims), shape, expectation.any_batch)
        except LayerError as error:
            self.outcome.failures.append(Failure(node, error, (shape,)))
