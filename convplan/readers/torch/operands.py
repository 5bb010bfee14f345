"""A tensor as the operators' table sees it, and the memory that several tensors may share."""

import math
from typing import TYPE_CHECKING, Any

import torch

from convplan.geometry import Dims
from convplan.graph.nodes import Value
from convplan.graph.stored import Stored
from convplan.readers.torch.signals import NeedsValues

if TYPE_CHECKING:
    from convplan.readers.torch.builder import TorchBuilder

Path = tuple[Value, ...]
"""The outputs of the layers that lead from a whole tensor to a view of it."""

_DTYPES = (
    "bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float16",
    "bfloat16", "float32", "float64", "complex64", "complex128",
)  # fmt: skip
DTYPE_NAMES: dict[torch.dtype, str] = {getattr(torch, name): name for name in _DTYPES}


def dtype_name(dtype: torch.dtype) -> str:
    """convplan's name for a type. A rare one goes by the nearest usual type."""
    if dtype in DTYPE_NAMES:
        return DTYPE_NAMES[dtype]
    if dtype.is_floating_point:
        return "float8"
    if dtype.is_complex:
        return "complex64"
    return f"int{8 * dtype.itemsize}"


def dtype_of(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, name, torch.float8_e4m3fn)
    return dtype


class Array:
    """A parameter, a buffer or a constant. It joins the graph when a layer first needs it."""

    __slots__ = ("is_learned", "is_noise", "is_registered", "name", "parts", "stored", "tensor")

    def __init__(self, tensor: torch.Tensor, name: str | None) -> None:
        self.tensor = tensor
        self.name = name
        self.is_learned = isinstance(tensor, torch.nn.Parameter)
        self.is_registered = name is not None
        self.is_noise = False  # random numbers of this pass have a part in it
        self.stored: Stored | None = None
        self.parts: list[Stored] = []
        """The runs of rows that layers hold one by one, as attention does its projections."""


class Memory:
    """What a tensor and its views share. A write through one of them changes them all."""

    __slots__ = ("has_values", "unsaved", "whole", "writes")

    def __init__(self, whole: Value | Array) -> None:
        self.whole = whole
        self.writes = 0
        self.unsaved: tuple[Path, Value] | None = None
        """The last write through a view. It reaches `whole` only if another view is read."""
        self.has_values = True
        """False once something that only a real run knows has been written here."""


class Operand:
    """A tensor of the model: what it holds at present, and how PyTorch lays it out."""

    __slots__ = (
        "_known", "_meta", "alive", "builder", "dims", "dtype", "memory", "path", "seen_writes",
        "source",
    )  # fmt: skip

    def __init__(
        self,
        builder: "TorchBuilder",
        source: Value | Array,
        dims: Dims,
        dtype: torch.dtype,
        meta: torch.Tensor | None = None,
    ) -> None:
        self.builder = builder
        self.source = source
        self.dims = dims
        self.dtype = dtype
        self.memory: Memory | None = None  # None while it has no views
        self.path: Path = ()
        self.seen_writes = 0
        self.alive: Any = None  # by which the tape learns when the code lets go of it
        self._meta = meta  # None stands for a contiguous one
        self._known: torch.Tensor | None = None

    @property
    def value(self) -> Value:
        return self.builder.value_of(self.source)

    @property
    def weight(self) -> Stored | Value:
        """The same, for a layer that may hold it as a weight of its own."""
        return self.builder.weight_of(self.source)

    @property
    def sizes(self) -> Dims:
        """As `dims`, but a size that follows the input's may be a Size."""
        if isinstance(self.source, Array) or self.builder.varying is None:
            return self.dims
        return self.builder.sizes(self.source)

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def numel(self) -> int:
        return math.prod(self.dims)

    @property
    def is_float(self) -> bool:
        return self.dtype.is_floating_point

    @property
    def is_contiguous(self) -> bool:
        return self._meta is None or self._meta.is_contiguous()

    @property
    def meta(self) -> torch.Tensor:
        """A tensor with its sizes, strides and type, and no values."""
        if self._meta is None:
            self._meta = torch.empty(self.dims, dtype=self.dtype, device="meta")
        return self._meta

    @property
    def known(self) -> torch.Tensor | None:
        """The real tensor, where no input and no parameter has a part in it."""
        if self.memory and not self.memory.has_values:
            return None
        return self._known

    @known.setter
    def known(self, tensor: torch.Tensor | None) -> None:
        self._known = tensor

    def values(self) -> torch.Tensor:
        """Its values, for code that goes on as if it never had others."""
        if self.known is None or self.known.is_meta:
            raise NeedsValues("a tensor in place of a number")
        if isinstance(self.source, Value):
            self.builder.graph.conditions.fixed = True
        return self.known

    def __index__(self) -> int:
        return self.values().__index__()
