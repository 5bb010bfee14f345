"""Shapes, layouts and sliding windows: the only place that knows (n + 2p − f) / s + 1.

The size search passes symbolic sizes through this module and the kinds' `output` rules. So those
treat a size with arithmetic, comparisons, `smaller` and `larger` only, and write a check as
`if <it is wrong>: raise`.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol, TypeVar, cast

from convplan import text

MAX_SIZE = 2**40
MAX_RANK = 32
SPATIAL = "DHWLTF"
Dims = tuple[int, ...]
Pair = tuple[int, int]
T = TypeVar("T")

_USUAL_LETTERS = ("", "L", "HW", "DHW")  # by the number of spatial axes
_LAYOUT = re.compile(rf"N?(C[{SPATIAL}]{{0,3}}|[{SPATIAL}]{{1,3}}C?)")


def length(sizes: range) -> int:
    """As len(), which on 32-bit Python overflows past 2^31."""
    if not sizes:
        return 0
    return (sizes[-1] - sizes[0]) // sizes.step + 1


def is_layout(layout: str) -> bool:
    return bool(_LAYOUT.fullmatch(layout)) and len(set(layout)) == len(layout)


def layout_for(axes: int, first: bool, spatial: str = "") -> str:
    """The layout of so many axes (the batch axis apart), with these letters if they fit."""
    rank = axes - 1
    if len(spatial) != rank:
        spatial = _USUAL_LETTERS[rank]
    return "C" + spatial if first else spatial + "C"


def one_or_all(values: Iterable[T]) -> T | tuple[T, ...]:
    """`3` for (3, 3): a setting that is the same on every axis is written once."""
    items = tuple(values)
    return items[0] if len(set(items)) == 1 else items


def inverse(order: Sequence[int]) -> Dims:
    """The order of axes that undoes this one."""
    return tuple(order.index(axis) for axis in range(len(order)))


class SymbolicSize(Protocol):
    """Stands in for an `int` in a shape, with all its arithmetic and comparisons."""

    def smaller(self, other: "Dim") -> "Dim": ...


Dim = int | SymbolicSize


def smaller(first: int, second: int) -> int:
    """`min` for sizes. Of two symbolic ones, it may not be known which is the smaller."""
    left, right = cast(tuple[Dim, Dim], (first, second))
    if not isinstance(left, int | float):
        return cast(int, left.smaller(right))
    if not isinstance(right, int | float):
        return cast(int, right.smaller(left))
    return min(first, second)


def larger(first: int, second: int) -> int:
    """`max` for sizes, which may be symbolic."""
    return -smaller(-first, -second)


class Shape(NamedTuple):
    """A tensor's sizes, and the letter of each if it has letters.

    A tensor with letters always has a channel axis. One without has the layout "", any number of
    axes, and none that counts as spatial or as the batch; its last axis serves as the channels.
    """

    dims: Dims
    layout: str

    @classmethod
    def of(cls, dims: Iterable[int], layout: str) -> "Shape":
        """The shape that a spec means: without `C` there is one channel, last."""
        if layout and "C" not in layout:
            return cls((*dims, 1), layout + "C")
        return cls(tuple(dims), layout)

    def __str__(self) -> str:
        return text.dims(self.dims) or "scalar"

    @property
    def described(self) -> str:
        """The sizes, and the letters if there are any: `3×8×8, CHW`."""
        return f"{self}, {self.layout}" if self.layout else str(self)

    @property
    def channels_first(self) -> bool:
        return self.layout[-1:] not in ("C", "")

    @property
    def batched(self) -> bool:
        return self.layout[:1] == "N"

    @property
    def batch(self) -> int:
        """The number of samples."""
        return self.dims[0] if self.batched else 1

    @property
    def channels(self) -> int:
        if not self.dims:
            return 1
        return self.dims[self.layout.find("C")]  # -1 where there are no letters

    @property
    def axes(self) -> str:
        """The letters of the spatial axes."""
        return self.layout.strip("NC")

    @property
    def spatial_rank(self) -> int:
        """The number of spatial axes."""
        return len(self.layout.strip("NC"))

    @property
    def spatial(self) -> Dims:
        if not self.layout:
            return ()
        start = 1 if self.layout[0] == "N" else 0
        if self.layout[-1] == "C":
            return self.dims[start:-1]
        return self.dims[start + 1 :]

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    @property
    def sample(self) -> "Shape":
        """The shape without its batch axis."""
        return Shape(self.dims[1:], self.layout[1:]) if self.batched else self

    def with_sample(self, sample: "Shape") -> "Shape":
        """Another shape behind the same batch axis."""
        if not self.batched:
            return sample
        return Shape((self.dims[0], *sample.dims), "N" + sample.layout)

    def resized(self, spatial: Iterable[int], channels: int | None = None) -> "Shape":
        """The same layout at other sizes. The tensor must have letters."""
        batch = self.dims[:1] if self.layout[0] == "N" else ()
        if channels is None:
            channels = self.channels
        if self.layout[-1] == "C":
            return Shape((*batch, *spatial, channels), self.layout)
        return Shape((*batch, channels, *spatial), self.layout)

    def with_size(self, position: int, size: int) -> "Shape":
        return Shape((*self.dims[:position], size, *self.dims[position + 1 :]), self.layout)


class Reach(NamedTuple):
    """Which input positions each output position reads, along one endless axis.

    `taps(i)` is given for 0 ≤ i < period; `period` outputs on, the same taps stand `step` further.
    """

    period: int
    step: int
    taps: Callable[[int], range]

    @classmethod
    def shifted(cls, offset: int, step: int = 1) -> "Reach":
        """Output i reads the one position offset + i × step."""
        return cls(period=1, step=step, taps=lambda _: range(offset, offset + 1))

    @property
    def is_own_position(self) -> bool:
        """True if output i reads input i and nothing else."""
        return self.period == 1 and self.step == 1 and self.taps(0) == range(1)


class Window(NamedTuple):
    """A kernel that slides along one axis."""

    kernel: int
    stride: int = 1
    dilation: int = 1
    padding: Pair | str = (0, 0)
    ceil_mode: bool = False

    @property
    def span(self) -> int:
        """The rows from the first tap to the last."""
        return self.dilation * (self.kernel - 1) + 1

    def pads(self, n: int) -> Pair:
        """The padding before and after an input of size n."""
        if not isinstance(self.padding, str):
            return self.padding
        if self.padding == "same":
            total = larger((self.output(n) - 1) * self.stride + self.span - n, 0)
            return total // 2, total - total // 2
        extra = self.span - 1
        if self.padding == "half":
            return extra // 2, extra // 2
        if self.padding == "causal":
            return extra, 0
        if self.padding == "full":
            return extra, extra
        return 0, 0

    def output(self, n: int) -> int:
        """The number of windows, which is below 1 where none fits."""
        if self.padding == "same":
            return (n - 1) // self.stride + 1
        before, after = self.pads(n)
        room = n + (before + after - self.span)
        if not self.ceil_mode:
            return room // self.stride + 1
        # As in PyTorch, no window may start beyond the input.
        return smaller(room + self.stride - 1, n + before - 1) // self.stride + 1

    def unread(self, n: int) -> int:
        """How many rows of real input lie beyond the last window."""
        return larger(n + self.pads(n)[0] - ((self.output(n) - 1) * self.stride + self.span), 0)

    def reach(self, n: int) -> Reach:
        first = -self.pads(n)[0]
        taps = range(first, first + self.span, self.dilation)
        return Reach(period=1, step=self.stride, taps=lambda _: taps)

    def trims(self) -> Pair:
        """What a transposed convolution cuts from each end; a negative cut adds rows."""
        if self.padding == "same":
            before = max(self.span - self.stride, 0) // 2
            return before, self.span - self.stride - before
        before, after = self.pads(0)
        return (after, before) if self.padding == "causal" else (before, after)

    def transposed_output(self, n: int, output_padding: int) -> int:
        return (n - 1) * self.stride + (self.span - sum(self.trims()) + output_padding)

    def transposed_reach(self) -> Reach:
        before, common = self.trims()[0], math.gcd(self.stride, self.dilation)
        stride, dilation = self.stride // common, self.dilation // common

        def taps(i: int) -> range:
            # Input j reaches output i through tap t where j × stride + t × dilation = i + before.
            target, gap = divmod(i + before, common)
            used = range(target * pow(dilation, -1, stride) % stride, self.kernel, stride)
            if gap or not used:
                return range(0)
            first, last = ((target - t * dilation) // stride for t in (used[-1], used[0]))
            return range(first, last + 1, dilation)

        return Reach(period=self.stride, step=1, taps=taps)

    def explain(self, n: int) -> str:
        """The size rule in letters, then in numbers."""
        out, (before, after) = self.output(n), self.pads(n)
        f, span = self._span_terms()
        if self.padding == "same":
            needed = (out - 1) * self.stride + self.span - n
            return (
                f"⌈n / s⌉ = ⌈{n} / {self.stride}⌉ = {out}, for which it pads "
                f"(out − 1) × s + {f} − n = ({out} − 1) × {self.stride} + {span} − {n} = {needed}: "
                f"{before} before and {after} after"
            )
        p, pads = self._pad_terms((before, after), "+")
        left, right = "⌈⌉" if self.ceil_mode else "⌊⌋"
        rule = (
            f"{left}(n + {p} − {f}) / s{right} + 1 = "
            f"{left}({n} + {pads} − {span}) / {self.stride}{right} + 1 = "
        )
        if self.ceil_mode and out * self.stride < n + before + after - self.span + self.stride:
            return f"{rule}{out + 1}, but a window may not start beyond the input: {out}"
        return f"{rule}{out}"

    def explain_transposed(self, n: int, output_padding: int) -> str:
        out = self.transposed_output(n, output_padding)
        if self.padding == "same":
            return f"n × s = {n} × {self.stride} = {out}"
        p, pads = self._pad_terms(self.trims(), "−")
        f, span = self._span_terms()
        letters = f"(n − 1) × s − {p} + {f}"
        numbers = f"({n} − 1) × {self.stride} − {pads} + {span}"
        if output_padding:
            return f"{letters} + o = {numbers} + {output_padding} = {out}"
        return f"{letters} = {numbers} = {out}"

    def _span_terms(self) -> tuple[str, str]:
        """The span in letters, and in numbers."""
        if self.dilation == 1:
            return "f", str(self.kernel)
        return "(d(f − 1) + 1)", f"({self.dilation}×{self.kernel - 1} + 1)"

    @staticmethod
    def _pad_terms(pads: Pair, sign: str) -> tuple[str, str]:
        """The padding in letters, and in numbers."""
        if pads[0] == pads[1]:
            return "2p", str(sum(pads))
        return f"p1 {sign} p2", f"{pads[0]} {sign} {pads[1]}"


def with_batch(inputs: Sequence[Dims], batch: int, axis: int = 0) -> list[Dims]:
    """A model's inputs with another number of samples, which the first has along `axis`.

    A recurrent state has them along the second of its three axes. Other tensors may have none.
    """
    own, changed = inputs[0][axis], []
    for sizes in inputs:
        places = [axis, 1] if len(sizes) == 3 else [axis, 0]
        at = next((at for at in places if sizes[at : at + 1] == (own,)), None)
        changed.append(sizes if at is None else (*sizes[:at], batch, *sizes[at + 1 :]))
    return changed
