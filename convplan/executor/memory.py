"""The memory that a run will need, estimated beforehand, and the bytes that it holds as it goes."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from convplan.dtypes import BYTES_PER_VALUE
from convplan.executor.given import planned_arrays
from convplan.executor.kernels import KERNELS
from convplan.executor.kernels.base import BLOCK, Array
from convplan.executor.kernels.windows import TILE
from convplan.executor.supply import compute_dtype
from convplan.layers.base import per_axis, total_size
from convplan.layers.conv import Convolution, ConvTranspose
from convplan.layers.pool import Pool
from convplan.planner.plan import Plan, PlannedLayer


class Need(NamedTuple):
    """Bytes, at the layer where their sum is greatest."""

    tensors: int
    weights: int
    scratch: int
    layer: str

    @property
    def total(self) -> int:
        return self.tensors + self.weights + self.scratch


def _scratch(layer: PlannedLayer) -> int:
    """A generous count of the values in a kernel's temporaries."""
    x, y, settings = layer.input_shapes[0], layer.output, layer.settings
    largest = max(x.size, y.size)
    values = 8 * min(largest, max(BLOCK, y.channels))
    if copies := KERNELS[layer.type].copies:
        values += copies * largest + 16 * max((*x.spatial, *y.spatial), default=0)  # and indices
    if isinstance(settings, Convolution | Pool):
        moving, read = (x, y) if isinstance(settings, ConvTranspose) else (y, x)
        window = math.prod(per_axis(settings.kernel, x, "kernel")) * read.channels
        tile = max(4 * TILE, window, 2 * total_size(dict(layer.weights)))
        values += 4 * min(tile, window * moving.size // moving.channels)
    return values


def estimate(plan: Plan, has_data: bool, has_weights: bool, keeps_weights: bool) -> Need:
    """Given arrays count twice for a moment: as they are read, and as they are held."""
    width, declared = compute_dtype(plan).itemsize, BYTES_PER_VALUE[plan.dtype]
    inputs = {name: x.size * width for name, x in plan.inputs.items()}
    needs = [Need(sum(inputs.values()), 0, n * has_data, name) for name, n in inputs.items()]
    sizes = [total_size(planned_arrays(layer)) * width for layer in plan.layers]
    kept = sum(sizes) * keeps_weights
    for layer, size in zip(plan.layers, sizes, strict=True):
        scratch = max(_scratch(layer) * width, size * has_weights)
        needs.append(Need(layer.live_bytes // declared * width, kept or size, scratch, layer.name))
    return max(needs, key=lambda need: need.total)


class Tensors:
    """The arrays that are alive, by name. Views of one array count once."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self.bytes = 0
        self._holders: dict[int, set[str]] = {}

    def holders(self, name: str) -> set[str]:
        """The tensors that lie in the same memory as this one."""
        return self._holders[id(_storage(self.arrays[name]))]

    def add(self, name: str, array: Array) -> None:
        self.arrays[name], storage = array, _storage(array)
        if id(storage) not in self._holders:
            self.bytes += storage.nbytes
        self._holders.setdefault(id(storage), set()).add(name)

    def drop(self, names: Iterable[str]) -> None:
        for name in names:
            storage = _storage(self.arrays.pop(name))
            self._holders[id(storage)].remove(name)
            if not self._holders[id(storage)]:
                del self._holders[id(storage)]
                self.bytes -= storage.nbytes


def _storage(array: Array) -> Array:
    return array if array.base is None else array.base
