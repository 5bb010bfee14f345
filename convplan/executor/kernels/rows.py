"""Reducing an array along some axes, by whichever of NumPy's ways is quick for their place."""

import math

import numpy as np

from convplan.executor.kernels.base import Array
from convplan.geometry import Dims

_SHORT_ROW = 1024
"""Up to here NumPy's cost for each row outweighs the work, and a plain sum does not drift."""


def reduce_rows(combine: np.ufunc, rows: Array) -> Array:
    """Reduce the middle one of three axes.

    NumPy would take the rows one by one, which is slow on short ones and lets a long sum drift.
    So whole slabs of rows are combined, leaving a sixteenth each time.
    """
    if rows.shape[2] == 1:
        return _reduce_last(combine, rows[..., 0])[:, None]
    while (count := rows.shape[1]) > 256:
        whole = count - count % 16
        slabs = combine.reduce(rows[:, :whole].reshape(len(rows), 16, -1, rows.shape[2]), 1)
        rest = slabs[:, : count - whole]
        combine(rest, rows[:, whole:], out=rest)
        rows = slabs
    result: Array = combine.reduce(rows, 1)
    return result


def _reduce_last(combine: np.ufunc, rows: Array) -> Array:
    width = rows.shape[1]
    if combine is np.add and width <= _SHORT_ROW and rows.dtype.kind == "f":
        return rows @ np.ones(width, rows.dtype)
    result: Array = combine.reduce(rows, 1)
    return result


def reduced(combine: np.ufunc, array: Array, axes: Dims) -> Array:
    """A new array, in which those axes have size 1."""
    remaining = sorted(axes)
    while remaining:
        first = last = remaining.pop()
        while remaining and remaining[-1] == first - 1:  # neighbours are reduced as one axis
            first = remaining.pop()
        before, after = array.shape[:first], array.shape[last + 1 :]
        rows = array.reshape(math.prod(before), -1, math.prod(after))
        array = reduce_rows(combine, rows).reshape(*before, *[1] * (last + 1 - first), *after)
    return array


def mean(array: Array, axes: Dims) -> Array:
    """As `reduced`, for the mean."""
    total = reduced(np.add, array, axes)
    total /= array.size // total.size
    return total
