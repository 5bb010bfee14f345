"""Layers that rearrange the axes of a tensor of any rank."""

from collections.abc import Sequence

import numpy as np

from convplan.executor.kernels.base import (
    Array,
    Operand,
    Step,
    Weights,
    held,
    kernel,
    on_shown,
    shown,
)
from convplan.geometry import is_layout
from convplan.layers.axes import Expand, Tile, Transpose, View


@kernel("view", copies=2)
def view(layer: View, inputs: Sequence[Operand], weights: Weights) -> Step:
    def apply(array: Array) -> Array:
        result = shown(array, inputs[0].layout)
        if layer.shape is not None:
            sizes = [size or result.shape[position] for position, size in enumerate(layer.shape)]
            result = result.reshape(sizes)
        return np.ascontiguousarray(held(result, layer.layout))

    return Step(apply, layer.layout)


@kernel("transpose")
def transpose(layer: Transpose, inputs: Sequence[Operand], weights: Weights) -> Step:
    x = inputs[0]
    order, layout = x.positions(layer.order), layer.layout
    if layout is None:
        letters = "".join(x.layout[position] for position in order) if x.layout else ""
        layout = letters if is_layout(letters) else ""
    return on_shown(inputs, lambda array: array.transpose(order), layout)


@kernel("expand")
def expand(layer: Expand, inputs: Sequence[Operand], weights: Weights) -> Step:
    x = inputs[0]

    def stretched(array: Array) -> Array:
        from_end = enumerate(layer.shape, -len(layer.shape))
        sizes = [array.shape[position] if size == -1 else size for position, size in from_end]
        return np.broadcast_to(array, sizes)

    return on_shown(inputs, stretched, x.layout if len(layer.shape) == x.rank else "")


@kernel("tile", copies=2)
def tile(layer: Tile, inputs: Sequence[Operand], weights: Weights) -> Step:
    x = inputs[0]
    layout = x.layout if len(layer.times) <= x.rank else ""
    return on_shown(inputs, lambda array: np.tile(array, layer.times), layout)
