"""What kernels share.

Whatever its layout in the spec, a tensor is held as one contiguous array of batch, spatial axes
and channels, because a convolution's windows are quickest to gather in that order.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from convplan.geometry import Dims

Array = NDArray[Any]
Update = Callable[[Array], object]
"""Changes an array in place."""

BLOCK = 2**16
"""So many values, and a few temporaries of their size, stay in the processor's cache."""

T = TypeVar("T")


def held_layout(layout: str) -> str:
    return "N" + layout.strip("NC") + "C"


def shown(array: Array, layout: str) -> Array:
    """A view of a held array in the spec's layout."""
    if layout[-1] != "C":
        array = np.moveaxis(array, -1, 1)
    return array if layout[0] == "N" else array[0]


def held(array: Array, layout: str) -> Array:
    """The inverse of `shown`. The view is not contiguous where the channels came first."""
    if layout[0] != "N":
        array = array[None]
    return array if layout[-1] == "C" else np.moveaxis(array, 1, -1)


class Operand(NamedTuple):
    """What a kernel knows of an array that it will be given."""

    shape: Dims  # as held
    layout: str  # as shown
    dtype: np.dtype[Any]
    spare: bool = False  # nothing reads it later, so it may be overwritten

    @property
    def spatial(self) -> Dims:
        return self.shape[1:-1]

    @property
    def channels(self) -> int:
        return self.shape[-1]

    def axis(self, name: str | int) -> int:
        letter = self.layout[name] if isinstance(name, int) else name
        return held_layout(self.layout).index(letter)

    def each(self, value: T | tuple[T, ...]) -> tuple[T, ...]:
        """A setting for each spatial axis."""
        return value if isinstance(value, tuple) else (value,) * len(self.spatial)


class Weights(Protocol):
    def __call__(
        self, name: str, shape: Dims, low: float, high: float, axes: Sequence[int] | None = None
    ) -> Array:
        """One of the layer's arrays, to read only. A random one lies between `low` and `high`.

        `axes` transposes it into the order in which a user gives it.
        """


class Step(NamedTuple):
    """A layer that is ready to run."""

    apply: Callable[..., Array]  # takes the arrays that `from` names
    layout: str


Build = Callable[[Any, Sequence[Operand], Weights], Step]
"""From a layer's settings and its operands: those of `from`, then that of `like`."""


class Kernel(NamedTuple):
    build: Build
    copies: int  # temporaries as large as its input or output; most kernels work in blocks instead


KERNELS: dict[str, Kernel] = {}


def kernel(*kinds: str, copies: int = 0) -> Callable[[Build], Build]:
    def register(build: Build) -> Build:
        KERNELS.update(dict.fromkeys(kinds, Kernel(build, copies)))
        return build

    return register


def overwriting(x: Operand, *updates: Update) -> Step:
    """A step that updates its input, or a copy where the input is still needed."""

    def apply(array: Array) -> Array:
        result = array if x.spare else array.copy()
        for update in updates:
            update(result)
        return result

    return Step(apply, x.layout)


def in_blocks(update: Update, width: int = 1) -> Update:
    """Update an array a block at a time, as rows of `width` values."""
    height = max(BLOCK // width, 1)

    def run(array: Array) -> None:
        rows = array.reshape(-1, width)
        for start in range(0, len(rows), height):
            update(rows[start : start + height])

    return run


def per_channel(operation: np.ufunc, values: Array, shape: Dims) -> Update:
    """Combine an array of `shape` with a value for each channel."""
    # NumPy is twice as fast on rows longer than its buffer of 8,192, so positions share a row.
    positions, least = math.prod(shape[:-1]), -(-8192 // len(values))
    fitting = (n for n in range(least, 4 * least) if positions % n == 0)
    row = np.tile(values, positions if positions < 4 * least else next(fitting, 1))

    def update(array: Array) -> None:
        rows = array.reshape(-1, len(row))
        operation(rows, row, out=rows)

    return update


def along(axis: int, index: int | slice) -> tuple[int | slice, ...]:
    return (*[slice(None)] * axis, index)


def spread(values: Array, axis: int, ndim: int) -> Array:
    """A vector, shaped to broadcast along one axis."""
    return values.reshape(-1, *[1] * (ndim - axis - 1))
