"""Layers that rearrange the axes of a tensor of any rank."""

from collections.abc import Sequence

import numpy as np

from convplan.executor.kernels.base import (
    Array,
    ArraySpec,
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
def view(layer: View, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    def apply(array: Array) -> Array:
        result = shown(array, inputs[0].layout)
        if layer.shape is not None:
            sizes = [size or result.shape[position] for position, size in enumerate(layer.shape)]
            result = result.reshape(sizes)
        return np.ascontiguousarray(held(result, layer.layout))

    return Step(apply, layer.layout)


@kernel("transpose")
def transpose(layer: Transpose, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    x = inputs[0]
    order, layout = x.positions(layer.order), layer.layout
    if layout is None and x.layout:
        letters = "".join(x.layout[position] for position in order)
        if is_layout(letters):
            layout = letters
    return on_shown(inputs, lambda array: array.transpose(order), layout or "")


@kernel("expand")
def expand(layer: Expand, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    x = inputs[0]

    def stretched(array: Array) -> Array:
        sizes = list(layer.shape)
        for position in range(-len(sizes), 0):
            if sizes[position] == -1:
                sizes[position] = array.shape[position]
        return np.broadcast_to(array, sizes)

    layout = x.layout if len(layer.shape) == x.rank else ""
    return on_shown(inputs, stretched, layout)


@kernel("tile", copies=2)
def tile(layer: Tile, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    x = inputs[0]
    layout = x.layout if len(layer.times) <= x.rank else ""
    return on_shown(inputs, lambda array: np.tile(array, layer.times), layout)
