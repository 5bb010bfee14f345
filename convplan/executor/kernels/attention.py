"""Attention, a tile of queries at a time, so that the scores never exist all at once."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from convplan.executor.kernels.activation import exponentiate
from convplan.executor.kernels.base import Array, ArraySpec, Step, Weights, kernel, on_shown
from convplan.executor.kernels.rows import reduced
from convplan.executor.kernels.windows import TILE, boxes
from convplan.layers.attention import Attention, DotProductAttention


def _attend(
    queries: Array,
    keys: Array,
    values: Array,
    out: Array,
    mask: Array | None = None,
    causal: bool = False,
) -> None:
    """Fill `out` from queries that are already scaled. All stretch to its axes in front."""
    front, count = out.shape[:-2], keys.shape[-2]
    queries, keys, values = (
        np.broadcast_to(array, (*front, *array.shape[-2:])) for array in (queries, keys, values)
    )
    if mask is not None:
        mask = np.broadcast_to(mask, (*out.shape[:-1], count))
    for box in boxes(out.shape[:-1], max(TILE // count, 1)):
        scores = queries[box] @ keys[box[:-1]].mT
        if mask is not None and mask.dtype == bool:
            np.copyto(scores, -np.inf, where=~mask[box])
        elif mask is not None:
            scores += mask[box]
        if causal:
            later = np.arange(count) > np.arange(box[-1].start, box[-1].stop)[:, None]
            np.copyto(scores, -np.inf, where=later)
        exponentiate(scores, scores.ndim - 1)
        totals = reduced(np.add, scores, (scores.ndim - 1,))
        totals[totals == 0] = 1  # as in PyTorch, a query that may look nowhere gives zeros
        np.divide(scores @ values[box[:-1]], totals, out=out[box])


def _projection(
    layer: Attention, weights: Weights, name: str, reads: int, width: int
) -> Callable[[Array], Array]:
    bound = math.sqrt(3 / reads)
    matrix = weights(f"{name}_kernel", (reads, width), -bound, bound)
    bias = None
    if layer.bias:
        bias = weights(f"{name}_bias", (width,), -0.1, 0.1)

    def project(array: Array) -> Array:
        result: Array = array.reshape(-1, reads) @ matrix
        if bias is not None:
            result += bias
        return result.reshape(len(array), -1, width)

    return project


@kernel("attention", copies=5)
def attention(layer: Attention, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    x, width, remembered = inputs[0], inputs[0].channels, inputs[-1].channels
    to_queries = _projection(layer, weights, "query", width, width)
    to_keys = _projection(layer, weights, "key", remembered, width)
    to_values = _projection(layer, weights, "value", remembered, width)
    to_output = _projection(layer, weights, "output", width, width)

    def by_head(array: Array) -> Array:
        return array.reshape(*array.shape[:2], layer.heads, -1).swapaxes(1, 2)

    def apply(*arrays: Array) -> Array:
        queries, keys, values = to_queries(arrays[0]), to_keys(arrays[-1]), to_values(arrays[-1])
        queries *= (width / layer.heads) ** -0.5
        # A tile's queries are read before its result is written, so they can share their memory.
        _attend(by_head(queries), by_head(keys), by_head(values), out=by_head(queries))
        return to_output(queries).reshape(x.shape)

    return Step(apply, x.layout)


@kernel("dot_product_attention", copies=3, own_types=[3])
def dot_product_attention(
    layer: DotProductAttention, inputs: Sequence[ArraySpec], weights: Weights
) -> Step:
    def attend(queries: Array, keys: Array, values: Array, mask: Array | None = None) -> Array:
        scale = layer.scale
        if scale is None:
            scale = queries.shape[-1] ** -0.5
        front = np.broadcast_shapes(queries.shape[:-2], keys.shape[:-2], values.shape[:-2])
        out = np.empty((*front, queries.shape[-2], values.shape[-1]), queries.dtype)
        _attend(queries * scale, keys, values, out, mask, layer.causal)
        return out

    return on_shown(inputs, attend, "")
