"""The tensors of an ONNX graph that don't depend on its input's values: weights and settings."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from convplan.dtypes import BYTES_PER_VALUE
from convplan.geometry import MAX_RANK, MAX_SIZE, Dims
from convplan.graph.formulas import Size, has_sizes
from convplan.graph.stored import AS_IT_IS, Arrangement, Stored
from convplan.layers.tensors import MAX_VALUES
from convplan.readers.errors import Damaged, NoRule
from convplan.text import quoted

Array = NDArray[Any]
"""Its items are Python objects where some of them are Sizes."""

_RENAMED_TYPES = {"float": "float32", "double": "float64"}


class Invalid(Exception):
    """The operator breaks ONNX's own rules. The text says how."""


def type_name(element_type: int) -> str:
    """ONNX's own word for a type, such as "double"."""
    return str(TensorProto.DataType.Name(element_type)).lower()


def dtype_of(element_type: int) -> str:
    """A spec's word for one of ONNX's types."""
    name = type_name(element_type)
    if name.startswith("float8"):
        return "float8"
    dtype = _RENAMED_TYPES.get(name, name)
    if dtype not in BYTES_PER_VALUE:
        raise NoRule(f"convplan has no type for its {name} values")
    return dtype


def is_float(element_type: int) -> bool:
    return "float" in type_name(element_type) or element_type == TensorProto.DOUBLE


class RecurrentPart(NamedTuple):
    """A piece of an array in which ONNX packs a recurrent layer's directions and gates."""

    direction: int
    blocks: Dims  # which blocks of `units` rows it takes, in the layer's own order
    units: int


class ArrayKey(NamedTuple):
    """Identifies one of a model's arrays."""

    tensor: str  # its name in the file
    use: Hashable = None  # tells apart the arrays that an exporter merged because they were equal
    part: RecurrentPart | None = None


@dataclass(frozen=True, eq=False)
class KnownTensor:
    """Its values are read only when they are asked for, and those of a large one never are."""

    dims: Dims
    element_type: int
    load: Callable[[], Array] | None = None
    stored: Stored | None = None  # the array of the file that it is, perhaps in another shape
    arrangement: Arrangement = AS_IT_IS  # how the axes of that array have been moved

    @classmethod
    def of(cls, values: Any, element_type: int) -> "KnownTensor":
        array = np.asarray(values)
        if array.dtype != object or not has_sizes(array.ravel().tolist()):
            array = array.astype(helper.tensor_dtype_to_np_dtype(element_type))
        return cls(array.shape, element_type, lambda: array)

    @classmethod
    def of_tensor(cls, tensor: TensorProto) -> "KnownTensor":
        _check_tensor(tensor)
        dims = tuple(tensor.dims)
        if tensor.data_location == TensorProto.EXTERNAL or math.prod(dims) > MAX_VALUES:
            return cls(dims, tensor.data_type)
        return cls(dims, tensor.data_type, lambda: numpy_helper.to_array(tensor))

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    @property
    def is_learned(self) -> bool:
        return self.stored is not None and self.stored.learned

    @property
    def is_known(self) -> bool:
        """True if its values can be read, and are part of the network's design."""
        return self.load is not None and not self.is_learned

    @cached_property
    def array(self) -> Array:
        if self.load is None:
            name = quoted(self.stored.name) if self.stored else "a large constant"
            raise NoRule(f"it needs the values of {name}, which are not read")
        return self.load()

    @property
    def has_sizes(self) -> bool:
        return self.stored is None and self.load is not None and self.array.dtype == object

    @property
    def numbers(self) -> list[Any]:
        """Its values in one list. Any of them may be a Size."""
        flat = self.array.ravel()
        if flat.dtype == np.float32:
            return list(map(as_typed, flat))
        return list(flat.tolist())

    def is_all(self, number: float) -> bool:
        return self.load is not None and not self.has_sizes and bool((self.array == number).all())


def as_typed(number: float) -> float:
    """The shortest decimal that single precision stores so: 0.1, and not 0.10000000149."""
    return float(str(np.float32(number)))


def present(number: Any) -> Any:
    """A number that may be a Size as it is now, with nothing assumed."""
    return number.now() if isinstance(number, Size) else number


def as_number(value: Any) -> Any:
    """True and False as 1 and 0, which is how a layer's keys take them."""
    return int(value) if isinstance(value, bool) else value


def check_dims(name: str, dims: Dims) -> None:
    if len(dims) > MAX_RANK or min(dims, default=0) < 0 or math.prod(dims) > MAX_SIZE:
        raise Damaged(f"the array {quoted(name)} has sizes that no array has")


def _check_tensor(tensor: TensorProto) -> None:
    check_dims(tensor.name, tuple(tensor.dims))
    if not tensor.data_type or tensor.data_type not in TensorProto.DataType.values():
        raise Damaged(f"the array {quoted(tensor.name)} has no known type")
    lengths = [int(entry.value) for entry in tensor.external_data if entry.key == "length"]
    held = lengths[0] if lengths else len(tensor.raw_data)
    try:
        needed = math.prod(tensor.dims) * BYTES_PER_VALUE[dtype_of(tensor.data_type)]
    except NoRule:
        return  # whatever reads it is refused
    if held not in (0, needed):
        raise Damaged(f"the array {quoted(tensor.name)} has {held:,} bytes, but needs {needed:,}")
