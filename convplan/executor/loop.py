"""The run loop. From the plan it takes the graph, and the figures to compare with."""

import math
from collections.abc import Callable, Mapping, Sequence
from time import perf_counter

import numpy as np

from convplan.diagnostics import CallError
from convplan.executor.dtypes import held_dtype
from convplan.executor.kernels.base import Array, ArraySpec, BadIndex, held, shown
from convplan.executor.memory import LiveArrays
from convplan.executor.prepared import LayerWeights, Prepared
from convplan.executor.result import RunLayer
from convplan.executor.supply import Supply
from convplan.geometry import Dims, Shape
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, Value
from convplan.planner.plan import Plan, PlannedLayer
from convplan.text import dims

Progress = Callable[[PlannedLayer], object]
"""Called after each layer."""


def _endings(graph: Graph) -> list[set[Value]]:
    """For each layer, the tensors that nothing needs after it."""
    last_use = dict.fromkeys(graph.inputs, 0)
    for position, node in enumerate(graph.nodes):
        for value in (*node.outputs, *node.weights_in_use.values(), *node.reads):
            last_use[value] = position
    endings: list[set[Value]] = [set() for _ in graph.nodes]
    outputs = set(graph.outputs.values())
    for value, position in last_use.items():
        if endings and value not in outputs:
            endings[position].add(value)
    return endings


class Executor:
    """`check` makes the first pass. With `keep`, `forward` makes more on the same weights."""

    def __init__(self, plan: Plan, supply: Supply, keep: bool) -> None:
        self.layers: list[RunLayer] = []
        self.seconds: list[float] = []  # each layer's least
        self.peak_bytes = 0
        self._plan, self._graph, self._supply, self._keep = plan, plan.graph, supply, keep
        self._endings = _endings(plan.graph)
        self._operands: dict[Value, ArraySpec] = {}
        self._prepared: list[Prepared] = []
        self._lent: dict[Value, Array] = {}  # kept weights that other layers read
        self._follow_data: set[Node] = set()  # layers whose weights are computed in each pass

    @np.errstate(all="ignore")  # an overflow shows in the outputs, as in any framework
    def check(self, progress: Progress | None = None) -> dict[str, Array]:
        """Run each layer and compare it with the plan. No outputs come where a kernel fails."""
        tensors = LiveArrays()
        for value, x in zip(self._graph.inputs, self._plan.inputs.values(), strict=True):
            tensors.add(value, self._supply.input(value))
            self._note(value, tensors.arrays[value], x.layout, not self._supply.has_data)
        self.peak_bytes = tensors.bytes
        for layer, ending in zip(self._plan.layers, self._endings, strict=True):
            row = self._check_layer(layer, tensors, ending)
            self.layers.append(row)
            self.seconds.append(row.seconds)
            if row.actual is None:
                return {}
            replaced: set[Value] = set()
            if layer.settings.storage == "view":
                # Where a view has to reorder values, the copy takes its source's place.
                replaced = ending.intersection(layer.node.inputs)
            tensors.drop(replaced)
            self.peak_bytes = max(self.peak_bytes, tensors.bytes)
            tensors.drop(ending - replaced)
            if progress:
                progress(layer)
        return self._shown(self._graph.outputs, tensors.arrays)

    @np.errstate(all="ignore")
    def forward(self, progress: Progress | None = None) -> dict[str, Array]:
        arrays = self._lent | {value: self._supply.input(value) for value in self._graph.inputs}
        for position, layer in enumerate(self._plan.layers):
            node, prepared = layer.node, self._prepared[position]
            if node in self._follow_data:
                weights = self._weights(node, arrays)
                prepared = Prepared(node, prepared.operands, weights, self._graph.dtype)
            start = perf_counter()
            arrays.update(
                zip(node.outputs, prepared([arrays[x] for x in node.inputs]), strict=True)
            )
            self.seconds[position] = min(self.seconds[position], perf_counter() - start)
            for value in self._endings[position]:
                del arrays[value]
            if progress:
                progress(layer)
        return self._shown(self._graph.outputs, arrays)

    def _shown(
        self, values: Mapping[str, Value], arrays: Mapping[Value, Array]
    ) -> dict[str, Array]:
        return {name: shown(arrays[x], self._operands[x].layout) for name, x in values.items()}

    def _note(self, value: Value, array: Array, layout: str, is_random: bool) -> None:
        self._operands[value] = ArraySpec(array.shape, layout, array.dtype, is_random=is_random)

    def _weights(self, node: Node, arrays: Mapping[Value, Array]) -> LayerWeights:
        dtype = held_dtype(node.output.dtype, self._graph.dtype)
        return LayerWeights(node, dtype, self._supply, self._shown(node.borrowed, arrays))

    def _check_layer(
        self, layer: PlannedLayer, tensors: LiveArrays, ending: set[Value]
    ) -> RunLayer:
        node = layer.node
        free = ending.difference(node.borrowed.values())
        operands = [
            self._operands[value]._replace(spare=tensors.is_held_only_by(value, free))
            for value in node.inputs
        ]
        if node.like:
            operands.append(self._operands[node.like])
        row = RunLayer(
            name=layer.name,
            type=layer.type,
            predicted=layer.shape,
            actual=None,
            predicted_params=layer.params,
            actual_params=None,
            flops=layer.flops,
            seconds=0.0,
            problem=None,
        )
        weights = self._weights(node, tensors.arrays)
        try:
            prepared = Prepared(node, operands, weights, self._graph.dtype)
            start = perf_counter()
            results = prepared([tensors.arrays[value] for value in node.inputs])
            seconds = perf_counter() - start
        except BadIndex as error:
            raise CallError(f"{layer.name} {error}") from None
        except CallError:
            raise
        except (ValueError, IndexError, TypeError, ArithmeticError) as error:
            return row._replace(problem=f"could not run: {error}")  # the plan let too much through
        if self._keep:
            self._prepared.append(prepared)
            if not all(map(tensors.is_stored, node.borrowed.values())):
                self._follow_data.add(node)
        self._add_results(
            layer, tensors, list(zip(results, prepared.layouts, strict=True)), weights
        )
        actual = [
            Shape(shown(array, layout).shape, layout)
            for array, layout in zip(results, prepared.layouts, strict=True)
        ]
        row = row._replace(
            actual=actual[0].dims, actual_params=_learned(node, weights.shapes), seconds=seconds
        )
        return row._replace(problem=_difference(node, row, actual, weights.shapes))

    def _add_results(
        self,
        layer: PlannedLayer,
        tensors: LiveArrays,
        results: Sequence[tuple[Array, str]],
        weights: LayerWeights,
    ) -> None:
        """Make a layer's outputs, and those of its weights that others read, known."""
        node, has_random_weights = layer.node, not self._supply.has_weights
        is_random = any(self._operands[value].is_random for value in node.reads)
        if has_random_weights and weights.shapes.keys() - node.borrowed.keys():
            is_random = True
        is_stored = layer.settings.storage == "view" and all(map(tensors.is_stored, node.inputs))
        for value, (array, layout) in zip(node.outputs, results, strict=True):
            tensors.add(value, array, is_stored)
            self._note(value, array, layout, is_random)
        for name, value in node.weights_in_use.items():
            array = np.ascontiguousarray(held(weights.lent[name], ""))
            tensors.add(value, array, is_stored=True)
            self._note(value, array, "", has_random_weights)
            if self._keep:
                self._lent[value] = array


def _learned(node: Node, used: Mapping[str, Dims]) -> int:
    """The parameters among the arrays that a kernel used."""
    if node.type == "constant":
        return 0
    others = {"mean", "variance", *node.borrowed}
    return sum(math.prod(shape) for name, shape in used.items() if name not in others)


def _spelled(arrays: Mapping[str, Dims]) -> str:
    return ", ".join(f"{name} {dims(shape)}" for name, shape in arrays.items()) or "no weights"


def _difference(
    node: Node, row: RunLayer, outputs: Sequence[Shape], used: Mapping[str, Dims]
) -> str | None:
    """How a layer differs from the plan, if it does."""
    for value, actual in zip(node.outputs, outputs, strict=True):
        which = f" as {value.name}" if value.port else ""
        if value.shape and actual.dims != value.shape.dims:
            return f"gives {actual}{which}, but the plan says {value.shape}"
        if value.shape and actual.layout != value.shape.layout:
            return f"gives {actual.described}{which}, but the plan says {value.shape.described}"
    if used != node.arrays():
        return f"has {_spelled(used)}, but the plan says {_spelled(node.arrays())}"
    if row.actual_params != row.predicted_params:
        return f"has {row.actual_params:,} parameters, but the plan says {row.predicted_params:,}"
    return None
