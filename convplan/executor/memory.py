"""The memory that a run will need, estimated beforehand, and the bytes that it holds as it goes."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from convplan.executor.dtypes import held_dtype
from convplan.executor.kernels import kernel_of
from convplan.executor.kernels.base import BLOCK, Array
from convplan.executor.kernels.windows import TILE
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, Value
from convplan.layers.base import per_axis, total_size
from convplan.layers.conv import Convolution, ConvTranspose
from convplan.layers.norm import LayerNorm
from convplan.layers.pool import Pool
from convplan.planner.memory import live_bytes

_TILED_KINDS = ("attention", "dot_product_attention", "lstm", "gru", "rnn", "unfold")


class Need(NamedTuple):
    """Bytes, at the layer where their sum is greatest."""

    tensors: int
    weights: int
    scratch: int
    layer: str

    @property
    def total(self) -> int:
        return self.tensors + self.weights + self.scratch


def _size(value: Value) -> int:
    return value.shape.size if value.shape else 0


def _width(value: Value, graph: Graph) -> int:
    return held_dtype(value.dtype or graph.dtype, graph.dtype).itemsize


def _bytes(value: Value, graph: Graph) -> int:
    return _size(value) * _width(value, graph)


def planned_bytes(graph: Graph) -> list[int]:
    """The plan's live bytes at each layer, for the types in which a run holds the tensors."""
    sizes = {value: 0 if value.is_stored else _bytes(value, graph) for value in graph.values()}
    return live_bytes(graph.inputs, graph.nodes, graph.outputs.values(), sizes)


def _scratch(node: Node) -> int:
    """A generous count of the values in a kernel's temporaries."""
    y, settings = node.shape, node.layer
    assert y, "only a complete plan is run"
    x = node.input_shapes[0] if node.inputs else y
    largest = max(map(_size, (*node.inputs, *node.outputs)))
    values = 8 * min(largest, max(BLOCK, y.channels))
    if copies := kernel_of(node.type).copies:
        values += copies * largest + 32 * max((*x.spatial, *y.spatial), default=0)  # and indices
    if isinstance(settings, Convolution | Pool):
        moving, read = y, x
        if isinstance(settings, ConvTranspose):
            moving, read = x, y
        window = math.prod(per_axis(settings.kernel, x, "kernel")) * read.channels
        tile = max(4 * TILE, window, 2 * total_size(node.arrays()))
        values += 4 * min(tile, window * moving.size // moving.channels)
    if isinstance(settings, LayerNorm):
        values += 2 * math.prod(settings.weight_shape(x))
    if node.type in _TILED_KINDS:
        values += 4 * min(TILE, largest**2) + 32 * _size(node.outputs[-1]) // math.prod(y.spatial)
    return values


def _conversions(node: Node, graph: Graph) -> int:
    """The bytes of the copies that give a layer's inputs the type of its output."""
    own_types = kernel_of(node.type).own_types
    return sum(
        _size(value) * _width(node.output, graph)
        for place, value in enumerate(node.inputs)
        if value.dtype != node.output.dtype and place not in own_types
    )


def estimate(graph: Graph, has_data: bool, has_weights: bool, keeps_weights: bool) -> Need:
    """Given arrays count twice for a moment: as they are read, and as they are held."""
    inputs = {value.name: _bytes(value, graph) for value in graph.inputs}
    needs = []
    for name, size in inputs.items():
        scratch = size if has_data else 0
        needs.append(Need(tensors=sum(inputs.values()), weights=0, scratch=scratch, layer=name))
    sizes = [total_size(node.arrays()) * _width(node.output, graph) for node in graph.nodes]
    read_later = [value for value in graph.values() if value.is_stored]
    read_later += [value for node in graph.nodes for value in node.weights_in_use.values()]
    stored, kept = sum(_bytes(value, graph) for value in read_later), sum(sizes)
    for node, size, live in zip(graph.nodes, sizes, planned_bytes(graph), strict=True):
        width = max(4, _width(node.output, graph))
        scratch = _scratch(node) * width + _conversions(node, graph)
        if has_weights:
            scratch = max(scratch, size)
        own = kept if keeps_weights else size
        needs.append(Need(tensors=live, weights=stored + own, scratch=scratch, layer=node.name))
    return max(needs, key=lambda need: need.total)


class LiveArrays:
    """The arrays that are alive. Views of one array count once, and stored tensors not at all."""

    def __init__(self) -> None:
        self.arrays: dict[Value, Array] = {}
        self.bytes = 0
        self._holders: dict[int, set[Value]] = {}
        self._stored: set[Value] = set()

    def is_stored(self, value: Value) -> bool:
        """True for a weight, a parameter or a constant, or a view of one."""
        return value in self._stored

    def is_held_only_by(self, value: Value, holders: set[Value]) -> bool:
        """True if it is not stored, and no tensor but `holders` lies in its memory."""
        if value in self._stored:
            return False
        return self._holders[id(_storage(self.arrays[value]))] <= holders

    def add(self, value: Value, array: Array, is_stored: bool = False) -> None:
        self.arrays[value], storage = array, _storage(array)
        if is_stored:
            self._stored.add(value)
            return
        if id(storage) not in self._holders:
            self.bytes += storage.nbytes
        self._holders.setdefault(id(storage), set()).add(value)

    def drop(self, values: Iterable[Value]) -> None:
        for value in values:
            storage = _storage(self.arrays.pop(value))
            if value in self._stored:
                continue
            self._holders[id(storage)].remove(value)
            if not self._holders[id(storage)]:
                del self._holders[id(storage)]
                self.bytes -= storage.nbytes


def _storage(array: Array) -> Array:
    return array if array.base is None else array.base
