"""The kernels, strides and paddings that take one size to another."""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

from convplan.diagnostics import LayerError
from convplan.geometry import MAX_SIZE, Dims, Shape, Window, one_or_all
from convplan.layers import KINDS
from convplan.lint.suspicious import overlaps_unevenly
from convplan.sizes.limited import last_true

TYPES = ("conv", "depthwise_conv", "conv_transpose", "max_pool", "avg_pool")
MAX_KERNEL = 11
MAX_STRIDE = 8
_KEPT_PER_AXIS = 10

# The kernels that people reach for, commonest first.
_USUAL_KERNELS = {
    "conv": (3, 5, 7, 1, 2, 4),
    "depthwise_conv": (3, 5, 7),
    "conv_transpose": (2, 4, 3),
    "max_pool": (2, 3),
    "avg_pool": (2, 3),
}


class Choice(NamedTuple):
    """One way to do it. Each value is as a spec takes it: one number, or one per axis."""

    type: str
    kernel: int | Dims
    stride: int | Dims
    padding: int | Dims | str
    dilation: int | Dims
    output_padding: int | Dims
    flaws: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        return {k: list(v) if isinstance(v, tuple) else v for k, v in self._asdict().items()}

    def layer(self, filters: int) -> dict[str, Any]:
        """The layer as a spec's entry, without the keys that are at their defaults."""
        entry: dict[str, Any] = {"type": self.type}
        if "filters" in KINDS[self.type].model_fields:
            entry["filters"] = filters
        stride = self.kernel if "pool" in self.type else 1
        defaults = {
            "kernel": None,
            "stride": stride,
            "padding": 0,
            "dilation": 1,
            "output_padding": 0,
        }
        return entry | {k: getattr(self, k) for k, v in defaults.items() if getattr(self, k) != v}


class _Way(NamedTuple):
    """A choice along one axis."""

    kernel: int
    stride: int
    padding: int | str
    dilation: int
    output_padding: int

    @property
    def window(self) -> Window:
        padding = self.padding if isinstance(self.padding, str) else (self.padding, self.padding)
        return Window(self.kernel, self.stride, self.dilation, padding)


class _Search:
    def __init__(self, kind: str, n: int, out: int, dilation: int | None) -> None:
        self.kind, self.n, self.out = kind, n, out
        self.transposed = kind == "conv_transpose"
        self.ways = set(self._small(dilation or 1))
        needs_dilation = not self.ways and dilation is None and kind != "avg_pool"
        self.ways |= set(self._large(dilation or 1, needs_dilation))

    def size(self, way: _Way) -> int:
        if self.transposed:
            return way.window.transposed_output(self.n, way.output_padding)
        return way.window.output(self.n)

    def _strides(self) -> set[int]:
        low, high = sorted((self.n, self.out))
        strides = {*range(1, MAX_STRIDE + 1), high // low, -(-high // low)}
        # A single window has no stride to speak of.
        return (
            {1}
            if (self.n if self.transposed else self.out) == 1 and "pool" not in self.kind
            else strides
        )

    def _small(self, dilation: int) -> Iterator[_Way]:
        for stride in self._strides():
            for kernel in {*range(1, MAX_KERNEL + 1), stride, 2 * stride}:
                span = Window(kernel, stride, dilation).span
                pads = {*range(min(span, MAX_KERNEL)), (span - 1) // 2, max(span - stride, 0) // 2}
                for padding in pads:
                    way = _Way(kernel, stride, padding, dilation, 0)
                    way = way._replace(output_padding=(self.out - self.size(way)) * self.transposed)
                    if self.works(way):
                        yield way
                # "same" is news only where it pads unevenly.
                way = _Way(kernel, stride, "same", dilation, 0)
                before, after = way.window.trims() if self.transposed else way.window.pads(self.n)
                if before != after and self.works(way):
                    yield way

    def _large(self, dilation: int, needs_dilation: bool) -> Iterator[_Way]:
        """The one unpadded kernel that fits exactly at each stride, however wide it is."""
        for stride in self._strides():
            for key in ("kernel", "dilation") if needs_dilation else ("kernel",):
                way = self._widest(_Way(3, stride, 0, dilation, 0), key)
                if way and self.works(way):
                    yield way

    def _widest(self, way: _Way, key: str) -> _Way | None:
        def widened(width: Any) -> _Way:
            return way._replace(**{key: width})

        def overshoots(width: int) -> bool:
            size = self.size(widened(width))
            return size > self.out if self.transposed else size < self.out

        width = last_true(lambda width: not overshoots(width), guess=1)
        return widened(width) if width else None

    def ranked(self) -> list[_Way]:
        return sorted(self.ways, key=lambda way: (self.oddness(way), str(way)))

    def works(self, way: _Way) -> bool:
        if (
            way.output_padding < 0
            or max(way.kernel, way.dilation) > MAX_SIZE
            or self.size(way) != self.out
        ):
            return False
        try:  # the kind has the last word on what is valid
            layer = KINDS[self.kind].model_validate(Choice(self.kind, *way, ()).layer(1))
            return layer.output([Shape((self.n, 1), "LC")]).spatial == (self.out,)
        except LayerError:
            return False

    def flaws(self, way: _Way) -> list[str]:
        window = way.window
        if self.transposed:
            return ["makes checkerboards"] * (self.n > 1 and overlaps_unevenly(window))
        skips = window.stride > window.span and self.out > 1
        return ["drops rows"] * (skips or window.unread(self.n) > 0)

    def oddness(self, way: _Way) -> float:
        """How far a way is from common practice; 0 is textbook."""
        usual, window = _USUAL_KERNELS[self.kind], way.window
        if way.kernel == way.stride and "pool" in self.kind:
            kernel = 0
        elif way.kernel in usual:
            kernel = usual.index(way.kernel)
        else:
            kernel = 3 if way.kernel == way.stride else 4 + min(way.kernel, 30)
        centring = max(window.span - way.stride, 0) if self.transposed else window.span - 1
        padding = 0 if way.padding in (0, centring / 2) else 3 if way.padding == "same" else 5
        stride = 0 if way.stride == way.kernel else min(way.stride, MAX_STRIDE) / 4
        return 20 * len(self.flaws(way)) + kernel + padding + stride + (way.output_padding > 0)


def choose_layer(kind: str, sizes: Dims, targets: Dims, dilation: int | None) -> list[Choice]:
    """Every choice that is the same on all axes, and the best that are not; conventional first."""
    tasks = list(zip(sizes, targets, strict=True))
    searches = {task: _Search(kind, *task, dilation) for task in tasks}
    ranked = [search.ranked() for search in searches.values()]
    uniform = [way for way in ranked[0] if all(s.works(way) for s in searches.values())]
    numeric = [[w for w in ways if w.padding != "same"][:_KEPT_PER_AXIS] for ways in ranked]
    scored = {}
    for ways in [*((way,) * len(searches) for way in uniform), *product(*numeric)]:
        by_task = dict(zip(searches, ways, strict=True))
        kernel, stride, padding, spread, extra = map(
            one_or_all, zip(*map(by_task.__getitem__, tasks), strict=True)
        )
        flaws = {flaw for task, way in by_task.items() for flaw in searches[task].flaws(way)}
        choice = Choice(kind, kernel, stride, padding, spread, extra, tuple(flaws))
        uneven = sum(isinstance(value, tuple) for value in choice[1:6])
        scored[choice] = (
            sum(searches[task].oddness(way) for task, way in by_task.items()) + 2 * uneven
        )
    return sorted(scored, key=scored.__getitem__)
