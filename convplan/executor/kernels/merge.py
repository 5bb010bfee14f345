"""Layers that join several tensors."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from convplan.executor.kernels.base import (
    BLOCK,
    Array,
    ArraySpec,
    Step,
    Weights,
    held,
    kernel,
    shown,
)
from convplan.executor.kernels.windows import boxes
from convplan.layers.merge import Concat, Elementwise

_OPERATIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "maximum": np.maximum,
    "average": np.add,
}


def _over_map(term: Array, ndim: int) -> Array:
    """Flat features gain spatial axes of size 1."""
    return term[:, *[None] * (ndim - term.ndim)]


def _aligned(arrays: Sequence[Array], inputs: Sequence[ArraySpec]) -> tuple[list[Array], str]:
    """Views of the arrays whose axes are those of the result as it is held, and its layout."""
    terms, layout = [arrays[0]], inputs[0].layout
    for array, x in zip(arrays[1:], inputs[1:], strict=True):
        if layout and x.layout:
            ndim = max(terms[0].ndim, array.ndim)
            is_batched = layout.startswith("N") or x.batched
            if terms[0].ndim < ndim:
                layout = x.layout
            if is_batched:
                layout = "N" + layout.removeprefix("N")
            terms = [_over_map(term, ndim) for term in (*terms, array)]
        else:
            views = [*(shown(term, layout) for term in terms), shown(array, x.layout)]
            rank = max(view.ndim for view in views)
            layout = layout or x.layout
            if len(layout) != rank:
                layout = ""
            terms = [held(view[*[None] * (rank - view.ndim), ...], layout) for view in views]
    return terms, layout


def joining(
    inputs: Sequence[ArraySpec],
    dtype: np.dtype[Any],
    compute: Callable[[list[Array], Array], object],
) -> Step:
    """A step that works value by value: `compute` fills the result from terms that stretch to it.

    The result lies in one of the inputs where that is spare, and may be any of the terms.
    """
    blanks, layout = _aligned([np.broadcast_to(0, x.shape) for x in inputs], inputs)
    shape = tuple(map(max, zip(*(blank.shape for blank in blanks), strict=True)))
    result = ArraySpec(shape, layout, dtype)
    reusable = [
        place
        for place, x in enumerate(inputs)
        if x.spare
        and (x.shape, x.rank, x.dtype) == (shape, result.rank, dtype)
        and x.channels_first == result.channels_first
    ]

    def apply(*arrays: Array) -> Array:
        out = arrays[reusable[0]] if reusable else np.empty(shape, dtype)
        compute(_aligned(arrays, inputs)[0], out)
        return out

    return Step(apply, layout)


@kernel(*_OPERATIONS)
def elementwise(layer: Elementwise, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    combine = _OPERATIONS[layer.type]
    must_agree = not layer.broadcast and all(x.layout for x in inputs)
    if must_agree and len({x.shape[1:] for x in inputs}) > 1:
        raise ValueError("its inputs differ in shape")

    def compute(terms: list[Array], out: Array) -> None:
        if len(terms) == 2:
            combine(*terms, out=out)
        else:  # the result may lie in any term, so each block is read whole before it is written
            terms = [np.broadcast_to(term, out.shape) for term in terms]
            for box in boxes(out.shape, BLOCK):
                out[box] = reduce(combine, [term[box] for term in terms])
        if layer.type == "average":
            out /= len(terms)

    return joining(inputs, weights.dtype, compute)


@kernel("concat")
def concat(layer: Concat, inputs: Sequence[ArraySpec], weights: Weights) -> Step:
    lettered = [x for x in inputs if x.layout]
    batched = [x for x in lettered if x.batched]
    lead = (batched or lettered or inputs)[0]
    axis = lead.axis(layer.axis)

    def like_lead(array: Array, x: ArraySpec) -> Array:
        if not x.layout:
            return held(shown(array, ""), lead.layout)
        if lead.batched and not x.batched:
            return np.broadcast_to(array, (lead.shape[0], *x.shape[1:]))
        return array

    def apply(*arrays: Array) -> Array:
        parts = list(map(like_lead, arrays, inputs))
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return np.concatenate(parts, axis, out=np.empty(shape, lead.dtype))

    return Step(apply, lead.behind_batch((inputs[0].layout or lead.layout).removeprefix("N")))
