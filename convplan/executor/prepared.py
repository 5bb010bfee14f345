"""One layer made ready to run: its kernel, with its weights and its activation."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from convplan.executor.dtypes import held_dtype
from convplan.executor.kernels import kernel_of
from convplan.executor.kernels.activation import activation
from convplan.executor.kernels.base import Array, ArraySpec, Step
from convplan.executor.supply import Supply, WantedArray, as_wanted
from convplan.geometry import Dims
from convplan.graph.nodes import Node
from convplan.layers.activation import Activated


class LayerWeights:
    """Hands a kernel the layer's arrays, and notes which it asks for."""

    def __init__(
        self, node: Node, dtype: np.dtype[Any], supply: Supply, borrowed: Mapping[str, Array]
    ) -> None:
        self.dtype = dtype
        self.shapes: dict[str, Dims] = {}
        """Of the arrays that were asked for, as a user gives them."""
        self.lent: dict[str, Array] = {}
        """Those of them that other layers read."""
        self._node, self._supply, self._borrowed = node, supply, borrowed

    def __call__(
        self, name: str, shape: Dims, low: float, high: float, axes: Sequence[int] | None = None
    ) -> Array:
        axes = axes or range(len(shape))
        self.shapes[name] = tuple(shape[axis] for axis in axes)
        if name in self._borrowed:
            if self._borrowed[name].shape != self.shapes[name]:
                raise ValueError(f"the tensor that stands for its {name} has another shape")
            return as_wanted(self._borrowed[name], self.dtype, axes)
        array = self._supply.weight(
            self._node, name, WantedArray(shape, self.dtype, low, high), axes
        )
        if name in self._node.weights_in_use:
            self.lent[name] = array.transpose(axes)
        return array


class Prepared:
    """A layer as a function of its inputs' arrays. Types follow the plan, and sizes do not."""

    def __init__(
        self, node: Node, operands: Sequence[ArraySpec], weights: LayerWeights, network_dtype: str
    ) -> None:
        kernel, self.operands = kernel_of(node.type), operands
        taken = list(operands)
        for place, x in enumerate(operands[: len(node.inputs)]):
            if x.dtype != weights.dtype and place not in kernel.own_types:
                taken[place] = x._replace(dtype=weights.dtype, spare=True)
        self._input_dtypes = [x.dtype for x in taken]
        self._output_dtypes = [held_dtype(value.dtype, network_dtype) for value in node.outputs]
        self._step = kernel.build(node.layer, taken, weights)
        self.layouts = self._step.layouts
        self._finish = None
        if isinstance(node.layer, Activated) and node.layer.activation != "identity":
            self._finish = activation(node.layer.activation, weights)

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        taken = map(np.asarray, arrays, self._input_dtypes)
        if isinstance(self._step, Step):
            results: Sequence[Array] = [self._step.apply(*taken)]
        else:
            results = self._step.apply(*taken)
        if self._finish:
            self._finish(results[0])
        return list(map(np.ascontiguousarray, results, self._output_dtypes))
