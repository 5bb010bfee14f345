"""Normalisation and scaling, as at inference."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from convplan.executor.kernels.base import (
    BLOCK,
    Array,
    ArraySpec,
    Step,
    Update,
    Weights,
    in_blocks,
    kernel,
    overwriting,
    per_channel,
)
from convplan.executor.kernels.rows import mean
from convplan.executor.kernels.windows import boxes
from convplan.geometry import Dims
from convplan.layers.norm import (
    BatchNorm,
    GroupNorm,
    LayerNorm,
    LocalResponseNorm,
    Norm,
    Rescale,
    Scale,
)


def _learned(
    weights: Weights,
    shape: Dims,
    has_scale: bool,
    has_bias: bool,
    axes: Sequence[int] | None = None,
) -> tuple[Array | None, Array | None]:
    """A layer's scale and its bias."""
    scale = bias = None
    if has_scale:
        scale = weights("scale", shape, 0.5, 1.2, axes)
    if has_bias:
        bias = weights("bias", shape, -0.1, 0.1, axes)
    return scale, bias


def _affine(x: ArraySpec, scale: Array | None, shift: Array | None) -> list[Update]:
    updates = []
    if scale is not None:
        updates.append(per_channel(np.multiply, scale, x.shape))
    if shift is not None:
        updates.append(per_channel(np.add, shift, x.shape))
    return updates


@kernel("batch_norm")
def batch_norm(layer: BatchNorm, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    x = inputs[0]
    scale, bias = _learned(weights, (x.channels,), layer.scale, layer.center)
    centre = weights("mean", (x.channels,), -0.1, 0.1)
    deviation = np.sqrt(weights("variance", (x.channels,), 0.8, 1.2) + layer.epsilon)
    if scale is None:
        scale = np.ones_like(centre)
    if bias is None:
        bias = np.zeros_like(centre)
    factor = scale / deviation
    return overwriting(x, *_affine(x, factor, bias - centre * factor))


@kernel("layer_norm", "rms_norm")
def layer_norm(layer: LayerNorm, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    x = inputs[0]
    in_spec_order = [x.axis(position) for position in sorted(x.positions(layer.axis))]
    axes = tuple(sorted(in_spec_order))
    sizes, order = tuple(x.shape[a] for a in axes), [axes.index(a) for a in in_spec_order]
    scale, bias = _learned(weights, sizes, layer.scale, layer.center, order)
    width, subtracts_mean = math.prod(sizes), layer.type == "layer_norm"

    def normalise_rows(rows: Array) -> None:
        if subtracts_mean:
            rows -= np.einsum("pc->p", rows)[:, None] / width
        rows *= (np.vecdot(rows, rows)[:, None] / width + layer.epsilon) ** -0.5
        if scale is not None:
            rows *= scale.ravel()
        if bias is not None:
            rows += bias.ravel()

    def normalise_moved(array: Array) -> None:
        moved = np.moveaxis(array, axes, range(-len(axes), 0))
        for box in boxes(moved.shape[: -len(axes)], BLOCK // width):
            block = moved[box].copy()
            normalise_rows(block.reshape(-1, width))
            moved[box] = block

    if axes[0] == len(x.shape) - len(axes):  # they are the last axes already
        return overwriting(x, in_blocks(normalise_rows, width))
    return overwriting(x, normalise_moved)


@kernel("group_norm", "instance_norm", copies=4)
def group_norm(layer: Norm, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    x = inputs[0]
    groups = layer.groups if isinstance(layer, GroupNorm) else x.channels

    def group_mean(rows: Array) -> Array:
        means: Array = mean(rows, (1,)).reshape(len(rows), 1, groups, -1).mean(-1)
        return means.repeat(x.channels // groups, -1)

    def normalise(array: Array) -> None:
        rows = array.reshape(len(array), -1, x.channels)
        rows -= group_mean(rows)
        rows *= (group_mean(rows * rows) + layer.epsilon) ** -0.5

    scale, bias = _learned(weights, (x.channels,), layer.scale, layer.center)
    return overwriting(x, normalise, *_affine(x, scale, bias))


@kernel("lrn")
def lrn(layer: LocalResponseNorm, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    x = inputs[0]
    # Neighbours beyond the last channel are zeros, so a window need not reach further.
    before, after = (min(side, x.channels) for side in (layer.size // 2, (layer.size - 1) // 2))

    def normalise(rows: Array) -> None:
        squares = np.pad(rows * rows, [(0, 0), (before, after)])
        sums = sliding_window_view(squares, x.channels, 1).sum(1)
        rows /= (layer.k + layer.alpha / layer.size * sums) ** layer.beta

    return overwriting(x, in_blocks(normalise, x.channels))


@kernel("scale")
def scale(layer: Scale, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    x = inputs[0]
    factors, bias = _learned(weights, (x.channels,), has_scale=True, has_bias=layer.bias)
    return overwriting(x, *_affine(x, factors, bias))


@kernel("rescale")
def rescale(layer: Rescale, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    x = inputs[0]
    factor, offset = (np.full(x.channels, value, x.dtype) for value in (layer.scale, layer.offset))
    return overwriting(x, *_affine(x, factor, offset))
