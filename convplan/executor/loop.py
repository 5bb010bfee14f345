"""The run loop. From the plan it takes the wiring, the settings and the figures to compare with."""

import math
from collections.abc import Callable, Sequence
from time import perf_counter

import numpy as np

from convplan.diagnostics import CallError
from convplan.executor.given import planned_arrays
from convplan.executor.kernels import KERNELS
from convplan.executor.kernels.activation import activation
from convplan.executor.kernels.base import Array, Operand, Step, Update, shown
from convplan.executor.kernels.dense import BadToken
from convplan.executor.memory import Tensors
from convplan.executor.result import RunLayer
from convplan.executor.supply import Supply
from convplan.geometry import Dims
from convplan.planner.plan import Plan, PlannedLayer
from convplan.text import dims

_BUFFERS = ("mean", "variance")

Progress = Callable[[PlannedLayer], object]
"""Called after each layer."""


class Executor:
    """`check` makes the first pass. With `keep`, `forward` makes more on the same weights."""

    def __init__(self, plan: Plan, supply: Supply, keep: bool) -> None:
        self.plan, self._supply, self._keep = plan, supply, keep
        self.layers: list[RunLayer] = []
        self.seconds: list[float] = []  # each layer's least
        self.peak_bytes = 0
        self._operands: dict[str, Operand] = {}
        self._steps: list[tuple[Step, Update | None]] = []
        self._outputs = {name: plan.tensors[name] for name in plan.outputs}
        last_use = dict.fromkeys(plan.inputs, 0)
        for position, layer in enumerate(plan.layers):
            last_use |= dict.fromkeys((layer.name, *layer.from_), position)
        last_use |= dict.fromkeys(self._outputs.values(), len(plan.layers))
        self._ending: list[set[str]] = [set() for _ in range(len(plan.layers) + 1)]
        for name, position in last_use.items():
            self._ending[position].add(name)

    @np.errstate(all="ignore")  # an overflow shows in the outputs, as in any framework
    def check(self, progress: Progress | None = None) -> dict[str, Array]:
        """Run each layer and compare it with the plan. No outputs come where a kernel fails."""
        tensors = Tensors()
        for name, x in self.plan.inputs.items():
            self._add(tensors, name, self._supply.input(name), x.layout)
        self.peak_bytes = tensors.bytes
        for layer, ending in zip(self.plan.layers, self._ending, strict=False):
            row = self._check_layer(layer, tensors, ending)
            self.layers.append(row)
            self.seconds.append(row.seconds)
            if row.actual is None:
                return {}
            # Where a view has to reorder values, the copy takes its source's place.
            replaced = ending & {*layer.from_} if layer.settings.storage == "view" else set()
            tensors.drop(replaced)
            self.peak_bytes = max(self.peak_bytes, tensors.bytes)
            tensors.drop(ending - replaced)
            if progress:
                progress(layer)
        return self._shown(tensors.arrays)

    @np.errstate(all="ignore")
    def forward(self, progress: Progress | None = None) -> dict[str, Array]:
        arrays = {name: self._supply.input(name) for name in self.plan.inputs}
        for position, (step, finish) in enumerate(self._steps):
            layer, start = self.plan.layers[position], perf_counter()
            arrays[layer.name] = step.apply(*[arrays[name] for name in layer.from_])
            if finish:
                finish(arrays[layer.name])
            self.seconds[position] = min(self.seconds[position], perf_counter() - start)
            for name in self._ending[position]:
                del arrays[name]
            if progress:
                progress(layer)
        return self._shown(arrays)

    def _shown(self, arrays: dict[str, Array]) -> dict[str, Array]:
        return {
            name: shown(arrays[tensor], self._operands[tensor].layout)
            for name, tensor in self._outputs.items()
        }

    def _add(self, tensors: Tensors, name: str, array: Array, layout: str) -> None:
        tensors.add(name, array)
        self._operands[name] = Operand(array.shape, layout, array.dtype)

    def _check_layer(self, layer: PlannedLayer, tensors: Tensors, ending: set[str]) -> RunLayer:
        used: dict[str, Dims] = {}

        def weights(
            name: str, shape: Dims, low: float, high: float, axes: Sequence[int] | None = None
        ) -> Array:
            axes = axes or range(len(shape))
            used[name] = tuple(shape[axis] for axis in axes)
            owner = layer.weights_from or layer.name
            return self._supply.weight(f"{owner}.{name}", shape, low, high, axes)

        operands = [
            self._operands[name]._replace(spare=tensors.holders(name) <= ending)
            for name in layer.from_
        ]
        operands += [self._operands[layer.like]] if layer.like else []
        row = RunLayer(
            layer.name, layer.type, layer.shape, None, layer.params, None, layer.flops, 0.0, None
        )
        try:
            step, finish = KERNELS[layer.type].build(layer.settings, operands, weights), None
            if (name := getattr(layer.settings, "activation", "identity")) != "identity":
                finish = activation(name, weights)
            start = perf_counter()
            result = step.apply(*[tensors.arrays[name] for name in layer.from_])
            if finish:
                finish(result)
            seconds = perf_counter() - start
        except BadToken as error:
            raise CallError(f"{layer.name} {error}") from None
        except CallError:
            raise
        except (ValueError, IndexError, ArithmeticError) as error:  # the plan let too much through
            return row._replace(problem=f"could not run: {error}")
        if self._keep:
            self._steps.append((step, finish))
        self._add(tensors, layer.name, result, step.layout)
        learned = sum(math.prod(shape) for name, shape in used.items() if name not in _BUFFERS)
        row = row._replace(
            actual=shown(result, step.layout).shape,
            actual_params=0 if layer.weights_from else learned,
            seconds=seconds,
        )
        return row._replace(problem=_difference(row, planned_arrays(layer), used))


def _difference(row: RunLayer, planned: dict[str, Dims], used: dict[str, Dims]) -> str | None:
    if row.actual != row.predicted:
        return f"gives {dims(row.actual or ())}, but the plan says {dims(row.predicted)}"
    if used != planned:
        actual, predicted = (
            ", ".join(f"{name} {dims(shape)}" for name, shape in arrays.items()) or "no weights"
            for arrays in (used, planned)
        )
        return f"has {actual}, but the plan says {predicted}"
    if row.actual_params != row.predicted_params:
        return f"has {row.actual_params:,} parameters, but the plan says {row.predicted_params:,}"
    return None
