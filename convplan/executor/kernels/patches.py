"""Layers that lay the windows of a tensor side by side, or put them back."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from convplan.executor.kernels.base import (
    Array,
    ArraySpec,
    Step,
    Weights,
    along,
    for_each_axis,
    kernel,
    on_shown,
)
from convplan.executor.kernels.conv import landings
from convplan.executor.kernels.windows import TILE, axes_of, output_shape, tiles
from convplan.layers.patches import Fold, Frames, Unfold


@kernel("unfold")
def unfold(layer: Unfold, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    x = inputs[0]
    axes = axes_of(x, layer.kernel, layer.stride, layer.dilation, layer.padding)
    shape = (*output_shape(x, axes, x.channels), *x.each(layer.kernel))
    depth = x.channels * math.prod(x.each(layer.kernel))
    parts = tiles(x, axes, TILE // depth)

    def apply(array: Array) -> Array:
        result = np.empty(shape, x.dtype)
        for box, windows in parts():
            result[box] = np.moveaxis(windows(array), -1, len(box))
        return result.reshape(len(array), -1, depth)

    return Step(apply, x.layout_with("L"))


@kernel("fold")
def fold(layer: Fold, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    x = inputs[0]
    size = for_each_axis(layer.size, 2)
    layout = x.layout_with("HW")
    target = ArraySpec((x.shape[0], *size, 1), layout, x.dtype)
    axes = axes_of(target, layer.kernel, layer.stride, layer.dilation, layer.padding)
    reached = [landings(axis, axis.size, slice(0, len(axis.starts))) for axis in axes]

    def apply(array: Array) -> Array:
        windows = array.reshape(*output_shape(target, axes, -1), *target.each(layer.kernel))
        result = np.zeros((len(array), *size, windows.shape[3]), x.dtype)
        for landing in product(*reached):
            tap, source, place = zip(*landing, strict=True)
            result[:, *place] += windows[:, *source, :, *tap]
        return result

    return Step(apply, layout)


@kernel("frames")
def frames(layer: Frames, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    position = inputs[0].position(layer.axis)
    starts = along(position, slice(None, None, layer.step))
    return on_shown(
        inputs, lambda array: sliding_window_view(array, layer.size, position)[starts], ""
    )
