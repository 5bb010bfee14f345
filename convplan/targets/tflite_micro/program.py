"""A network as the runtime sees it: the tensors and operators of a .tflite file."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from convplan.dtypes import BYTES_PER_VALUE
from convplan.geometry import Dims
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node


class Quantisation(NamedTuple):
    scale: float
    zero_point: int


class Tensor:
    quantisation: Quantisation | None = None  # only a file tells it
    is_misstated = False  # its size is left free, and the file has a stand-in that is not `dims`

    def __init__(
        self, name: str, dims: Dims, dtype: str, *, is_constant: bool = False, scales: int = 0
    ) -> None:
        self.name = name
        self.dims = dims
        self.dtype = dtype
        self.is_constant = is_constant
        self.scales = scales
        """How many quantisation scales it has: none, one, or one for each channel."""
        self.made_of: list[object] = [self]
        """What a constant's values come from. The file holds equal values once."""

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    @property
    def bytes(self) -> int:
        return self.size * BYTES_PER_VALUE[self.dtype]


class Operator:
    activation: str | None = None  # the one that is fused into it, such as RELU
    switches: frozenset[str] = frozenset()  # those of its options that a kernel may lack

    def __init__(
        self,
        code: str,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        node: Node | None = None,
    ) -> None:
        self.code = code
        """Its name in the file format, such as CONV_2D."""
        self.inputs = list(inputs)
        self.outputs = list(outputs)
        self.node = node
        """The layer that it is, or is a part of."""


class Program(NamedTuple):
    """Both lists are in the file's order, on which the layout of the arena depends."""

    tensors: Sequence[Tensor]
    operators: Sequence[Operator]
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]


class Compiled(NamedTuple):
    """What a .tflite file says beyond its layers. It holds at the file's own input and `dtype`."""

    program: Program
    dtype: str
    file_bytes: int
    has_own_layout: bool  # its metadata places the tensors in the arena


class InKeras(NamedTuple):
    """What a Keras model says beyond its recognised layers."""

    layers: Graph  # Keras's own, one by one
    has_free_batch: bool


def aligned(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment
