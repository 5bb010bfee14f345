"""What kernels share.

Whatever its layout in the spec, a tensor is held as one contiguous array of batch, spatial axes
and channels, because a convolution's windows are quickest to gather in that order. A tensor
without letters keeps its order. One that has no batch axis is held behind an axis of size 1.
"""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from convplan.geometry import Dims, is_layout

Array = NDArray[Any]
Update = Callable[[Array], object]
"""Changes an array in place."""

BLOCK = 2**16
"""So many values, and a few temporaries of their size, stay in the processor's cache."""

T = TypeVar("T")


def is_channels_first(layout: str) -> bool:
    return bool(layout) and not layout.endswith("C")


def shown(array: Array, layout: str) -> Array:
    """A view of a held array in the spec's layout."""
    if is_channels_first(layout):
        array = array.transpose(0, -1, *range(1, array.ndim - 1))
    if not layout.startswith("N"):
        array = array[0, ...]
    return array


def held(array: Array, layout: str) -> Array:
    """The inverse of `shown`. The view is not contiguous where the channels came first."""
    if not layout.startswith("N"):
        array = array[None]
    if is_channels_first(layout):
        array = array.transpose(0, *range(2, array.ndim), 1)
    return array


def for_each_axis(value: T | tuple[T, ...], axes: int) -> tuple[T, ...]:
    """A setting that may be given once for all of so many axes."""
    return value if isinstance(value, tuple) else (value,) * axes


class ArraySpec(NamedTuple):
    """What a kernel knows of an array that it will be given."""

    shape: Dims  # as held
    layout: str  # as shown
    dtype: np.dtype[Any]
    spare: bool = False  # nothing reads it later, so it may be overwritten
    is_random: bool = False  # its values follow from some that the run made up

    @property
    def spatial(self) -> Dims:
        return self.shape[1:-1]

    @property
    def channels(self) -> int:
        return self.shape[-1]

    @property
    def channels_first(self) -> bool:
        return is_channels_first(self.layout)

    @property
    def batched(self) -> bool:
        return self.layout.startswith("N")

    @property
    def rank(self) -> int:
        """The number of axes that the spec shows."""
        return len(self.shape) if self.batched else len(self.shape) - 1

    def position(self, name: str | int) -> int:
        """Where an axis stands in the shown array."""
        if isinstance(name, int):
            return range(self.rank)[name]
        if not self.layout:
            return self.rank - 1
        return self.layout.index(name)

    def positions(self, names: str | int | tuple[str | int, ...]) -> Dims:
        if isinstance(names, tuple):
            return tuple(map(self.position, names))
        return (self.position(names),)

    def axis(self, name: str | int) -> int:
        """Where an axis stands in the held array."""
        position = self.position(name)
        if not self.layout:
            return position + 1
        return f"N{self.layout.strip('NC')}C".index(self.layout[position])

    def behind_batch(self, letters: str) -> str:
        """A layout with these letters, and with a batch axis if this tensor has one."""
        return "N" + letters if self.batched else letters

    def layout_without(self, positions: Collection[int]) -> str:
        """The letters that are left when some axes go, if they still make a layout."""
        left = "".join(name for p, name in enumerate(self.layout) if p not in positions)
        if "C" in left and is_layout(left):
            return left
        return ""

    def layout_with(self, spatial: str) -> str:
        """A layout with these spatial letters, whose batch and channels stand as they do here."""
        if self.channels_first:
            return self.behind_batch("C" + spatial)
        return self.behind_batch(spatial + "C")

    def each(self, value: T | tuple[T, ...]) -> tuple[T, ...]:
        """A setting for each spatial axis."""
        return for_each_axis(value, len(self.spatial))


class Weights(Protocol):
    """Where a kernel gets the layer's arrays."""

    dtype: np.dtype[Any]
    """The type of the arrays, and of the layer's first output."""

    def __call__(
        self, name: str, shape: Dims, low: float, high: float, axes: Sequence[int] | None = None
    ) -> Array:
        """One of the layer's arrays, to read only. A random one lies between `low` and `high`.

        `axes` transposes it into the order in which a user gives it.
        """


class Step(NamedTuple):
    """A layer with one output, ready to run."""

    apply: Callable[..., Array]  # takes the arrays that `from` names
    layout: str

    @property
    def layouts(self) -> Sequence[str]:
        return [self.layout]


class Fork(NamedTuple):
    """A layer with several outputs, ready to run."""

    apply: Callable[..., Sequence[Array]]
    layouts: Sequence[str]


Build = Callable[[Any, Sequence[ArraySpec], Weights], Step | Fork]
"""From a layer's settings and its operands: those of `from`, then that of `like`."""
B = TypeVar("B", bound=Build)


class Kernel(NamedTuple):
    build: Build
    copies: int  # temporaries as large as its input or output; most kernels work in blocks instead
    own_types: Collection[int]  # the inputs that are not first converted to the output's type


KERNELS: dict[str, Kernel] = {}


def kernel(*kinds: str, copies: int = 0, own_types: Collection[int] = ()) -> Callable[[B], B]:
    """Register the function that prepares these kinds of layer."""

    def register(build: B) -> B:
        KERNELS.update(dict.fromkeys(kinds, Kernel(build, copies, own_types)))
        return build

    return register


def held_apart(result: Array, layout: str, sources: Sequence[Array]) -> Array:
    """A shown array as it is held, in memory that it shares with none of `sources`."""
    array = held(np.asarray(result), layout)
    if any(np.may_share_memory(array, source) for source in sources):
        return array.copy()
    return np.ascontiguousarray(array)


def on_shown(inputs: Sequence[ArraySpec], function: Callable[..., Array], layout: str) -> Step:
    """A step whose `function` takes and gives arrays as the spec shows them."""

    def apply(*arrays: Array) -> Array:
        views = [shown(array, x.layout) for array, x in zip(arrays, inputs, strict=False)]
        return held_apart(function(*views), layout, arrays)

    return Step(apply, layout)


class BadIndex(Exception):
    """The data is at fault, not the plan. The message reads on from the layer's name."""


def as_indices(values: Array, source: ArraySpec, allowed: range, what: str) -> Array:
    """Values as positions along an axis. Raises BadIndex for one that is not `allowed`."""
    indices = values.astype(np.intp)
    if source.is_random:
        # Arithmetic can take made-up values anywhere, and that is no fault of the network's.
        indices %= allowed.stop
        if values.dtype.kind != "f":
            return indices
        wrong = values != np.trunc(values)
    else:
        wrong = (indices != values) | (indices < allowed.start) | (indices >= allowed.stop)
    if wrong.any():
        raise BadIndex(
            f"needs {what}, whole numbers from {allowed.start:,} to {allowed.stop - 1:,}, "
            f"but gets {values[wrong].flat[0]:.10g}"
        )
    return indices


def overwriting(x: ArraySpec, *updates: Update) -> Step:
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
    per_row = positions
    if positions >= 4 * least:
        per_row = next((n for n in range(least, 4 * least) if positions % n == 0), 1)
    row = np.tile(values, per_row)

    def update(array: Array) -> None:
        rows = array.reshape(-1, len(row))
        operation(rows, row, out=rows)

    return update


def along(axis: int, index: int | slice) -> tuple[int | slice, ...]:
    return (*[slice(None)] * axis, index)


def spread(values: Array, axis: int, ndim: int) -> Array:
    """A vector, shaped to broadcast along one axis."""
    return values.reshape(-1, *[1] * (ndim - axis - 1))
