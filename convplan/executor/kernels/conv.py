"""Convolutions: each tile's windows become the rows of one matrix product."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import product

import numpy as np

from convplan.executor.kernels.base import (
    Array,
    ArraySpec,
    Step,
    Weights,
    kernel,
    per_channel,
)
from convplan.executor.kernels.windows import TILE, AxisWindows, axes_of, boxes, output_shape, tiles
from convplan.geometry import Dims
from convplan.layers.conv import Conv, ConvTranspose, DepthwiseConv, Projection

Product = Callable[[Array, Array], object]
"""Fills a tile of the output from its windows."""


def kernel_weights(x: ArraySpec, weights: Weights, shape: Dims, terms: float) -> Array:
    """A kernel with its filters last. Each output is a sum of `terms` products."""
    bound, last = math.sqrt(6 / terms), len(shape) - 1  # He's scale, which a ReLU halves again
    axes = None
    if x.channels_first:
        axes = (last, last - 1, *range(last - 1))
    return weights("kernel", shape, -bound, bound, axes)


def with_bias(layer: Projection, step: Step, weights: Weights, shape: Dims) -> Step:
    if not layer.bias:
        return step
    add = per_channel(np.add, weights("bias", shape[-1:], -0.1, 0.1), shape)

    def apply(array: Array) -> Array:
        result = step.apply(array)
        add(result)
        return result

    return Step(apply, step.layout)


def _plain(filters: Array) -> Product:
    matrix = filters.reshape(-1, filters.shape[-1])
    depth, count = matrix.shape
    if filters.ndim > 3 and filters.shape[-3] * filters.shape[-2] < 16:
        # A window's rows are too short to copy quickly, so copy along the output's rows.
        rank = filters.ndim - 1
        order = (*range(rank, 2 * rank), *range(rank))
        return lambda windows, out: np.matmul(
            windows.transpose(order).reshape(depth, -1).T, matrix, out=out.reshape(-1, count)
        )
    return lambda windows, out: np.matmul(
        np.ascontiguousarray(windows).reshape(-1, depth), matrix, out=out.reshape(-1, count)
    )


def _grouped(filters: Array, groups: int) -> Product:
    reads, rank = filters.shape[-2], filters.ndim - 1
    matrices = filters.reshape(-1, groups, filters.shape[-1] // groups).swapaxes(0, 1)
    _, depth, count = matrices.shape
    bundle = np.dtype((np.void, reads * filters.itemsize))  # a group's channels move as one item
    order = (2 * rank - 1, *range(2 * rank - 1))

    def multiply(windows: Array, out: Array) -> None:
        rows = windows.view(bundle).transpose(order).copy().view(filters.dtype)
        columns = out.reshape(-1, groups, count).swapaxes(0, 1)
        np.matmul(rows.reshape(groups, -1, depth), matrices, out=columns)

    return multiply


def _depthwise(filters: Array, stride: int, width: int) -> Product:
    """`width` is the most outputs that a tile has along the last spatial axis."""
    rank, filters = filters.ndim - 2, filters[..., 0, :]
    taps = "ijk"[:rank]
    rule = f"...{taps}c,{taps}c->...c"
    if stride > 1:
        return lambda windows, out: np.einsum(rule, windows, filters, out=out)
    # Neighbouring windows are adjacent, so width and channels merge into one long inner loop.
    row = np.tile(filters, width)
    order = (*range(rank), *range(rank + 1, 2 * rank + 1), rank, 2 * rank + 1)

    def multiply(windows: Array, out: Array) -> None:
        lines = out.reshape(*out.shape[:-2], -1)
        merged = windows.transpose(order).reshape(*lines.shape[:-1], *row.shape[:-1], -1)
        np.einsum(rule, merged, row[..., : lines.shape[-1]], out=lines)

    return multiply


@kernel("conv", "depthwise_conv")
def conv(layer: Conv | DepthwiseConv, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    x = inputs[0]
    if isinstance(layer, Conv):
        count, groups = layer.filters, layer.groups
    else:
        count, groups = x.channels * layer.multiplier, x.channels
    axes = axes_of(x, layer.kernel, layer.stride, layer.dilation, layer.padding)
    shape, sizes = output_shape(x, axes, count), x.each(layer.kernel)
    depth = math.prod(sizes) * x.channels
    filters = kernel_weights(x, weights, (*sizes, x.channels // groups, count), depth / groups)
    if groups == 1:
        # BLAS packs the filters anew for each tile, which only many rows repay.
        most, multiply = max(TILE // depth, min(2 * count, 512)), _plain(filters)
        if all(axis == AxisWindows(axis.size) for axis in axes):
            most = math.prod(shape)  # the input is its own matrix of windows
    elif groups == x.channels == count:
        most = max(4 * TILE // depth, 1)
        multiply = _depthwise(filters, axes[-1].stride, min(most, shape[-2]))
    else:
        most, multiply = TILE // depth, _grouped(filters, groups)
    parts = tiles(x, axes, most, layer.padding_mode)

    def apply(array: Array) -> Array:
        result = np.empty(shape, x.dtype)
        for box, windows in parts():
            multiply(windows(array), result[box])
        return result

    return with_bias(layer, Step(apply, x.layout), weights, shape)


def _spreading(layer: ConvTranspose, x: ArraySpec) -> Iterator[tuple[AxisWindows, int]]:
    """For each axis: the windows that the inputs spread over, and the output's size."""
    axes = axes_of(x, layer.kernel, layer.stride, layer.dilation, layer.padding)
    for axis, extra in zip(axes, x.each(layer.output_padding), strict=True):
        span = (axis.kernel - 1) * axis.dilation + 1
        size = (axis.size - 1) * axis.stride + span - axis.before - axis.after + extra
        if layer.padding == "same":
            size = axis.size * axis.stride
            axis = axis._replace(before=max(span - axis.stride, 0) // 2)
        elif layer.padding == "causal":  # it is the end that is cut
            axis = axis._replace(before=0)
        yield axis, size


def landings(axis: AxisWindows, size: int, part: slice) -> list[tuple[int, slice, slice]]:
    """For each tap: which of a tile's rows it carries into the output, and to where."""
    found = []
    for tap in range(axis.kernel):
        start = part.start * axis.stride + tap * axis.dilation - axis.before
        first = len(range(start, 0, axis.stride))
        stop = min(len(range(start, size, axis.stride)), part.stop - part.start)
        if first < stop:
            target = slice(start + first * axis.stride, start + stop * axis.stride, axis.stride)
            found.append((tap, slice(first, stop), target))
    return found


@kernel("conv_transpose")
def conv_transpose(layer: ConvTranspose, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    x, groups, count = inputs[0], layer.groups, layer.filters
    axes, spatial = zip(*_spreading(layer, x), strict=True)
    shape, sizes, reads = (x.shape[0], *spatial, count), x.each(layer.kernel), x.channels // groups
    terms = reads * math.prod(min(max(a.kernel / a.stride, 1), a.size) for a in axes)
    filters = kernel_weights(x, weights, (*sizes, reads, count), terms)
    taps = math.prod(sizes)
    matrices = filters.reshape(taps, reads, groups, -1).swapaxes(1, 2)
    parts = list(boxes(x.shape[:-1], max(TILE // (taps * count), min(reads, 256))))

    def apply(array: Array) -> Array:
        result = np.zeros(shape, x.dtype)
        for box in parts:
            tile = array[box]
            shares = np.empty((*sizes, *tile.shape[:-1], count), x.dtype)
            rows = tile.reshape(-1, groups, reads).swapaxes(0, 1)
            columns = shares.reshape(taps, -1, groups, count // groups).swapaxes(1, 2)
            np.matmul(rows, matrices, out=columns)
            for landing in product(*map(landings, axes, spatial, box[1:])):
                tap, source, target = zip(*landing, strict=True)
                result[box[0], *target] += shares[*tap, :, *source]
        return result

    return with_bias(layer, Step(apply, x.layout), weights, shape)
