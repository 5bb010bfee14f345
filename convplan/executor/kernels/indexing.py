"""Layers that cut a tensor into parts, pick from it, or write into it."""

from collections.abc import Sequence

import numpy as np

from convplan.executor.kernels.base import (
    Array,
    ArraySpec,
    Fork,
    Step,
    Weights,
    as_indices,
    for_each_axis,
    held_apart,
    kernel,
    on_shown,
    shown,
)
from convplan.layers.indexing import Flip, Gather, Overwrite, Roll, Split, Stack


@kernel("split")
def split(layer: Split, inputs: Sequence[ArraySpec], weights: Weights) -> Fork:
    x = inputs[0]
    position = x.position(layer.axis)
    layout = x.layout
    if not layer.keep_dims:
        layout = x.layout_without([position])
    cuts: int | Array = layer.parts or 1
    if layer.sizes is not None:
        rest = x.shape[x.axis(layer.axis)] - sum(size for size in layer.sizes if size != -1)
        cuts = np.cumsum([rest if size == -1 else size for size in layer.sizes])[:-1]

    def apply(array: Array) -> list[Array]:
        parts = np.split(shown(array, x.layout), cuts, position)
        if not layer.keep_dims:
            parts = [part.squeeze(position) for part in parts]
        return [held_apart(part, layout, [array]) for part in parts]

    return Fork(apply, [layout] * len(layer.ports()))


@kernel("stack", copies=1)
def stack(layer: Stack, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    return on_shown(inputs, lambda *arrays: np.stack(arrays, layer.axis), "")


@kernel("gather", copies=5, own_types=[1])
def gather(layer: Gather, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    x = inputs[0]
    position, size = x.position(layer.axis), x.shape[x.axis(layer.axis)]
    layout = x.layout
    if (index := layer.index) is not None:
        if not isinstance(index, tuple):
            layout = x.layout_without([position])
        return on_shown(inputs, lambda array: array.take(index, position), layout)

    def picked(array: Array, values: Array) -> Array:
        indices = as_indices(values, inputs[1], range(-size, size), "indices")
        if not layer.elementwise:
            return array.take(indices, position)
        part = [slice(length) for length in indices.shape]
        part[position] = slice(None)
        return np.take_along_axis(array[*part], indices, position)

    if not layer.elementwise and inputs[1].rank != 1:
        layout = ""
    return on_shown(inputs, picked, layout)


@kernel("overwrite")
def overwrite(layer: Overwrite, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    x, update = inputs
    positions, part = x.positions(layer.axis), [slice(None)] * x.rank
    starts, stops, steps = (
        for_each_axis(value, len(positions)) for value in (layer.start, layer.stop, layer.step)
    )
    for position, start, stop, step in zip(positions, starts, stops, steps, strict=True):
        part[position] = slice(start, stop, step)

    def apply(array: Array, values: Array) -> Array:
        result = array.copy()
        shown(result, x.layout)[*part] = shown(values, update.layout)
        return result

    return Step(apply, x.layout)


@kernel("roll")
def roll(layer: Roll, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    x = inputs[0]
    axes = tuple(map(x.axis, x.positions(layer.axis)))
    return Step(lambda array: np.roll(array, layer.shift, axes), x.layout)


@kernel("flip")
def flip(layer: Flip, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    x = inputs[0]
    return on_shown(inputs, lambda array: np.flip(array, x.positions(layer.axis)), x.layout)
