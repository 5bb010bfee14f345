"""Layers that pass values on or rearrange them."""

from collections.abc import Callable, Sequence

import numpy as np

from convplan.executor.kernels.base import (
    Array,
    ArraySpec,
    Step,
    Weights,
    along,
    held,
    kernel,
    shown,
)
from convplan.geometry import Shape
from convplan.layers.reshape import (
    ChannelShuffle,
    Identity,
    Permute,
    PixelShuffle,
    PixelUnshuffle,
    Reshape,
    Slice,
)


@kernel("identity", "dropout")
def identity(layer: Identity, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    return Step(lambda array: array, inputs[0].layout)


def _rearranged(x: ArraySpec, layout: str, change: Callable[[Array], Array], copy: bool) -> Step:
    """A step that changes the array as the spec shows it, but always with a batch axis."""
    old, letters = "N" + x.layout.lstrip("N"), layout.lstrip("N")
    lacks_channels = "C" not in letters
    if lacks_channels:
        letters += "C"

    def apply(array: Array) -> Array:
        result = change(shown(array, old))
        if lacks_channels:
            result = result[..., None]
        result = held(result, "N" + letters)
        return result.copy() if copy else np.ascontiguousarray(result)

    return Step(apply, x.behind_batch(letters))


@kernel("flatten", copies=1)
def flatten(layer: Identity, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    return _rearranged(inputs[0], "C", lambda array: array.reshape(len(array), -1), copy=False)


@kernel("reshape", copies=2)
def reshape(layer: Reshape, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    x = inputs[0]
    usual = "C" if len(layer.shape) == 1 else x.layout
    layout = layer.layout or usual
    return _rearranged(x, layout, lambda array: array.reshape(len(array), *layer.shape), copy=False)


@kernel("permute")
def permute(layer: Permute, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    x = inputs[0]
    order = layer.permutation(Shape(x.shape, x.layout))  # it only reads the spellings of `order`
    layout = layer.layout or "".join(x.layout.lstrip("N")[position] for position in order)
    axes = (0, *(position + 1 for position in order))
    return _rearranged(x, layout, lambda array: array.transpose(axes), copy=True)


@kernel("slice")
def slice_(layer: Slice, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    part = along(inputs[0].axis(layer.axis), slice(layer.start, layer.stop, layer.step))
    return Step(lambda array: array[part].copy(), inputs[0].layout)


@kernel("channel_shuffle")
def channel_shuffle(layer: ChannelShuffle, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    order = np.arange(inputs[0].channels).reshape(layer.groups, -1).T.ravel()
    # No index wraps, but that mode is the quickest.
    return Step(lambda array: array.take(order, -1, mode="wrap"), inputs[0].layout)


@kernel("pixel_shuffle")
def pixel_shuffle(layer: PixelShuffle, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    x, rank = inputs[0], len(inputs[0].spatial)
    split = (*x.shape[:-1], -1, *[layer.scale] * rank)
    order = (0, *(a for axis in range(1, rank + 1) for a in (axis, axis + rank + 1)), rank + 1)
    shape = (x.shape[0], *(size * layer.scale for size in x.spatial), -1)
    return Step(lambda array: array.reshape(split).transpose(order).copy().reshape(shape), x.layout)


@kernel("pixel_unshuffle")
def pixel_unshuffle(layer: PixelUnshuffle, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    x, rank = inputs[0], len(inputs[0].spatial)
    cells = [size // layer.scale for size in x.spatial]
    split = (x.shape[0], *(size for count in cells for size in (count, layer.scale)), x.channels)
    order = (0, *range(1, 2 * rank + 2, 2), *range(2, 2 * rank + 1, 2))
    shape = (x.shape[0], *cells, -1)
    return Step(lambda array: array.reshape(split).transpose(order).copy().reshape(shape), x.layout)
