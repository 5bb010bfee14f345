"""What an operator takes besides the network's tensors: sizes and arrays."""

import math
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from convplan.geometry import Dims
from convplan.interop.draft import Tensor

MAX_VALUES = 2**16
"""The largest constant whose values are ever looked at."""


class Unsupported(Exception):
    """No layer expresses this use of an operator. The message, if any, says why."""


def _measuring(function: Callable[[int, int], int]) -> Callable[..., Any]:
    def method(self: "Size", other: object) -> Any:
        if not isinstance(other, int):
            return NotImplemented
        return Size(function(int(self), int(other)), measured([self, other]))

    return method


class Size(int):
    """A number that remembers the maps whose spatial sizes it was worked out from.

    That tells `size = skip.shape[2:]` from a fixed size, so the spec holds at other inputs.
    """

    of: Sequence[Tensor]

    def __new__(cls, value: int, of: Sequence[Tensor] = ()) -> "Size":
        size = super().__new__(cls, value)
        size.of = of[-4:]
        return size

    def __neg__(self) -> "Size":
        return Size(-int(self), self.of)

    __add__ = __radd__ = _measuring(operator.add)
    __mul__ = __rmul__ = _measuring(operator.mul)
    __sub__ = _measuring(operator.sub)
    __rsub__ = _measuring(lambda a, b: b - a)
    __floordiv__ = _measuring(operator.floordiv)


def measured(numbers: Iterable[object]) -> list[Tensor]:
    """The maps that any of these numbers was worked out from."""
    return list(dict.fromkeys(x for n in numbers if isinstance(n, Size) for x in n.of))


def map_sized(
    spatial: Sequence[int], numbers: Iterable[object], other_than: Tensor
) -> Tensor | None:
    """The map of this spatial size that the numbers were worked out from, if there is one."""
    found = (x for x in measured(numbers) if x.shape.spatial == tuple(spatial))
    return next((x for x in found if x is not other_than), None)


class Array(NamedTuple):
    """An operand that does not depend on the input: weights, or a constant."""

    dims: Dims
    learned: Mapping[Hashable, int]  # the parameters that it comes from, and their sizes
    values: Callable[[], Sequence[float]]  # flat; may raise Unsupported
    key: Hashable = None  # the same wherever this very array is used

    @classmethod
    def scalar(cls, value: float) -> "Array":
        return cls((), {}, lambda: [value])

    @property
    def size(self) -> int:
        return math.prod(self.dims)
