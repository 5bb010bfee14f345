"""A run's inputs and weights, each made only when it is needed: the caller's, or random ones."""

import math
import zlib
from collections.abc import Sequence

import numpy as np

from convplan.executor.given import Given
from convplan.executor.kernels.base import BLOCK, Array, held
from convplan.executor.kernels.dense import token_limit
from convplan.geometry import Dims
from convplan.layers.dense import Embedding
from convplan.planner.plan import Plan
from convplan.text import dims


def compute_dtype(plan: Plan) -> np.dtype[np.floating]:
    """NumPy has no fast arithmetic below float32, and a spec says nothing of quantisation."""
    return np.dtype(np.float64 if plan.dtype == "float64" else np.float32)


class Supply:
    def __init__(self, plan: Plan, seed: int, data: Given | None, weights: Given | None) -> None:
        self._plan, self._seed, self._data, self._weights = plan, seed, data, weights
        self._dtype = compute_dtype(plan)
        self._vocabularies: dict[str, int] = {}  # for each tensor that leads to an embedding
        for layer in reversed(plan.layers):
            limit = self._vocabularies.get(layer.name)
            if isinstance(layer.settings, Embedding):
                limit = token_limit(layer.settings, self._dtype)
            if limit:
                for name in layer.from_:
                    self._vocabularies[name] = min(limit, self._vocabularies.get(name, limit))

    def input(self, name: str) -> Array:
        """A new array, as kernels hold it."""
        x = self._plan.inputs[name]
        if self._data is not None:
            array = np.asarray(self._data[name]).reshape(x.dims)
            return np.array(held(array, x.layout), self._dtype, order="C")
        shape = (x.dims[0] if x.batched else 1, *x.spatial, x.channels)
        if name not in self._vocabularies:
            return self._uniform(name, shape, -1.0, 1.0)
        array = self._uniform(name, shape, 0, self._vocabularies[name])
        return np.floor(array, out=array).clip(0, self._vocabularies[name] - 1, out=array)

    def weight(self, name: str, shape: Dims, low: float, high: float, axes: Sequence[int]) -> Array:
        """An array of `shape`, which the caller gives transposed by `axes`."""
        if self._weights is None:
            return self._uniform(name, shape, low, high)
        needed = tuple(shape[axis] for axis in axes)
        if name not in self._weights or self._weights[name].shape != needed:
            raise ValueError(f"it needs {name} of {dims(needed)}, which the plan does not have")
        array = np.asarray(self._weights[name]).transpose(np.argsort(axes))
        return np.ascontiguousarray(array, self._dtype)

    def _uniform(self, name: str, shape: Dims, low: float, high: float) -> Array:
        """The values follow from the seed and the name alone, so shared weights come out equal."""
        bits = np.random.SFC64([self._seed, zlib.crc32(name.encode(errors="replace"))])
        array = np.empty(math.prod(shape), self._dtype)
        step, middle = (high - low) / 2**16, (high + low) / 2
        for start in range(0, array.size, BLOCK):
            # Sixteen random bits a value are plenty, and thrice as quick as Generator.random.
            block = array[start : start + BLOCK]
            block[...] = bits.random_raw(-(-block.size // 4)).view("<i2")[: block.size]
            block *= step
            if middle:
                block += middle
        return array.reshape(shape)
