"""Layers that join several tensors."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from convplan.executor.kernels.base import BLOCK, Array, Operand, Step, Weights, kernel
from convplan.executor.kernels.windows import boxes
from convplan.layers.merge import Concat, Elementwise

_OPERATIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "maximum": np.maximum,
    "average": np.add,
}


@kernel(*_OPERATIONS)
def elementwise(layer: Elementwise, inputs: Sequence[Operand], weights: Weights) -> Step:
    combine, widest = _OPERATIONS[layer.type], max(inputs, key=lambda x: len(x.shape))
    flat = (1,) * len(widest.spatial)  # flat features stretch over a map
    shapes = [(x.shape[0], *(x.spatial or flat), x.channels) for x in inputs]
    if not layer.broadcast and len(set(shapes)) > 1:
        raise ValueError("its inputs differ in shape")
    shape = np.broadcast_shapes(*shapes)
    spare = next((i for i, x in enumerate(inputs) if x.spare and x.shape == shape), None)

    def apply(*arrays: Array) -> Array:
        result = np.empty(shape, widest.dtype) if spare is None else arrays[spare]
        terms = [array.reshape(own) for array, own in zip(arrays, shapes, strict=True)]
        if len(terms) == 2:
            combine(*terms, out=result)
        else:  # the result may lie in any term, so each block is read whole before it is written
            terms = [np.broadcast_to(term, shape) for term in terms]
            for box in boxes(shape, BLOCK):
                result[box] = reduce(combine, [term[box] for term in terms])
        if layer.type == "average":
            result /= len(terms)
        return result

    return Step(apply, widest.layout)


@kernel("concat")
def concat(layer: Concat, inputs: Sequence[Operand], weights: Weights) -> Step:
    axis = inputs[0].axis(layer.axis)
    return Step(lambda *arrays: np.concatenate(arrays, axis), inputs[0].layout)
