"""A run's inputs and weights, each made only when it is needed: the caller's, or random ones."""

import math
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from convplan.diagnostics import CallError
from convplan.dtypes import has_fractions
from convplan.executor.dtypes import held_dtype
from convplan.executor.given import Given
from convplan.executor.kernels.base import BLOCK, Array, held
from convplan.geometry import Dims
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, Value
from convplan.layers.base import axis_position
from convplan.layers.dense import Embedding
from convplan.layers.reshape import Movement
from convplan.text import dims, quoted

_MOST_RANDOM_IDS = 2**16
"""A random value has 16 bits, and float32 holds each of these exactly."""


class WantedArray(NamedTuple):
    """An array that a kernel asks for. A random one lies between `low` and `high`."""

    shape: Dims
    dtype: np.dtype[Any]
    low: float
    high: float


class Supply:
    """Makes the arrays of a run, from the caller's data and weights or else from the seed."""

    def __init__(self, graph: Graph, seed: int, data: Given | None, weights: Given | None) -> None:
        self._graph, self._seed, self._data, self._weights = graph, seed, data, weights
        self._index_limits = _index_limits(graph)
        self.has_data, self.has_weights = data is not None, weights is not None

    def input(self, value: Value) -> Array:
        """A new array, as kernels hold it."""
        x, dtype = value.shape, held_dtype(value.dtype, self._graph.dtype)
        assert x, "only a complete plan is run"
        if self._data is None:
            shape = held(np.broadcast_to(0, x.dims), x.layout).shape
            wanted = WantedArray(shape, dtype, low=-1.0, high=1.0)
            return self._random(value.name, wanted, self._index_limits.get(value))
        array = np.asarray(self._data[value.name]).reshape(x.dims)
        _need_exact(array, dtype, f"the data for {quoted(value.name)}")
        return np.array(held(array, x.layout), dtype, order="C")

    def weight(self, node: Node, key: str, wanted: WantedArray, axes: Sequence[int]) -> Array:
        """One of a layer's own arrays, which the caller gives transposed by `axes`."""
        name = f"{node.name}.{key}"
        if self._weights is None:
            limit = None
            if not node.inputs:  # a parameter or a constant, which may serve as indices
                limit = self._index_limits.get(node.output)
            return self._random(name, wanted, limit)
        needed = tuple(wanted.shape[axis] for axis in axes)
        if name not in self._weights or self._weights[name].shape != needed:
            raise ValueError(f"it needs {name} of {dims(needed)}, which the plan does not have")
        array = np.asarray(self._weights[name])
        _need_exact(array, wanted.dtype, f"the weight {quoted(name)}")
        return as_wanted(array, wanted.dtype, axes)

    def _random(self, name: str, wanted: WantedArray, index_limit: int | None) -> Array:
        """The values follow from the seed and the name alone."""
        whole = _whole_numbers(wanted.dtype, index_limit)
        bits = np.random.SFC64([self._seed, zlib.crc32(name.encode(errors="replace"))])
        array = np.empty(math.prod(wanted.shape), wanted.dtype)
        step, middle = (wanted.high - wanted.low) / 2**16, (wanted.high + wanted.low) / 2
        for start in range(0, array.size, BLOCK):
            # Sixteen random bits a value are plenty, and thrice as quick as Generator.random.
            block = array[start : start + BLOCK]
            drawn = bits.random_raw(-(-block.size // 4)).view("<i2")[: block.size]
            if whole:
                block[...] = drawn.astype(np.int32) % len(whole) + whole.start
                continue
            block[...] = drawn
            block *= step
            if middle:
                block += middle
        return array.reshape(wanted.shape)


def as_wanted(array: Array, dtype: np.dtype[Any], axes: Sequence[int]) -> Array:
    """A weight in the order of axes and the type that its kernel asks for."""
    return np.asarray(array.transpose(np.argsort(axes)), dtype, order="C")


def _whole_numbers(dtype: np.dtype[Any], index_limit: int | None) -> range | None:
    """What a random array is drawn from, unless it holds fractions."""
    if dtype.kind == "b":
        return range(min(index_limit or 2, 2))
    if index_limit is not None:
        if dtype.kind != "f":
            index_limit = min(index_limit, int(np.iinfo(dtype).max) + 1)
        return range(min(index_limit, _MOST_RANDOM_IDS))
    if dtype.kind == "f":
        return None
    if dtype.itemsize > 2:  # a mask, a count or a divisor, for all of which 1 is safe
        return range(1, 2)
    if dtype.kind == "u":
        return range(256)
    return range(-127, 128)


def _need_exact(array: Array, dtype: np.dtype[Any], what: str) -> None:
    """Raise CallError where an integer or bool type would change a given value."""
    if dtype.kind == "f" or np.can_cast(array.dtype, dtype):
        return
    changed = array != array.astype(dtype)
    if changed.any():
        raise CallError(f"{what} must hold {dtype} values, but has {array[changed].flat[0]:.10g}")


def _index_limits(graph: Graph) -> dict[Value, int]:
    """For each tensor that leads to indices, the size of the shortest axis that they index."""
    limits: dict[Value, int] = {}

    def lower(value: Value, limit: int) -> None:
        limits[value] = min(limit, limits.get(value, limit))

    for node in reversed(graph.nodes):
        sources = node.inputs
        if isinstance(node.layer, Embedding):
            lower(sources[0], node.layer.vocabulary)
            continue
        if node.type == "gather" and len(sources) == 2:
            x = node.input_shapes[0]
            lower(sources[1], x.dims[axis_position(vars(node.layer)["axis"], x)])
            sources = sources[:1]
        passed_on = [limits[value] for value in node.outputs if value in limits]
        if passed_on:
            for value in sources:
                if _keeps_indices(node, value):
                    lower(value, min(passed_on))
    return limits


def _keeps_indices(node: Node, source: Value) -> bool:
    """True where the size of a layer's results follows that of this input's values."""
    if isinstance(node.layer, Movement) or node.type in ("concat", "pad", "crop", "cast"):
        return True
    is_whole = not has_fractions(source.dtype) and source.dtype != "bool"
    return is_whole and node.output.dtype == source.dtype
