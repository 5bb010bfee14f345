"""The kernels, strides and paddings that take one size to another."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

from convplan.diagnostics import LayerError
from convplan.geometry import MAX_SIZE, Dims, Pair, Shape, Window, one_or_all
from convplan.layers import KINDS
from convplan.lint.rules.suspicious import overlaps_unevenly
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
        entry["kernel"] = self.kernel
        usual_stride = self.kernel if "pool" in self.type else 1
        defaults = {"stride": usual_stride, "padding": 0, "dilation": 1, "output_padding": 0}
        for key, default in defaults.items():
            if getattr(self, key) != default:
                entry[key] = getattr(self, key)
        return entry


class _AxisChoice(NamedTuple):
    """A choice along one axis."""

    kernel: int
    stride: int
    padding: int | str
    dilation: int
    output_padding: int = 0

    @property
    def window(self) -> Window:
        if isinstance(self.padding, str):
            return Window(self.kernel, self.stride, self.dilation, self.padding)
        return Window(self.kernel, self.stride, self.dilation, (self.padding, self.padding))


class Given(NamedTuple):
    """What the question fixes, for all axes."""

    kernel: int | None = None
    stride: int | None = None
    padding: int | None = None
    dilation: int | None = None

    def allows(self, way: _AxisChoice) -> bool:
        return all(own in (None, other) for own, other in zip(self, way, strict=False))


class _AxisSearch:
    """The ways in which a kind of layer takes one axis from the size `n` to the size `out`."""

    def __init__(self, kind: str, n: int, out: int, given: Given) -> None:
        self.kind, self.n, self.out, self.given = kind, n, out, given
        dilation = given.dilation
        self.transposed = kind == "conv_transpose"
        self.ways = set(self._small(dilation or 1))
        keys_to_widen = ["kernel"]
        if not self.ways and dilation is None and kind != "avg_pool":
            keys_to_widen.append("dilation")
        self.ways |= set(self._large(dilation or 1, keys_to_widen))

    def size(self, way: _AxisChoice) -> int:
        if self.transposed:
            return way.window.transposed_output(self.n, way.output_padding)
        return way.window.output(self.n)

    def _margins(self, window: Window) -> Pair:
        if self.transposed:
            return window.trims()
        return window.pads(self.n)

    def _strides(self) -> set[int]:
        if self.given.stride:
            return {self.given.stride}
        windows = self.n if self.transposed else self.out
        if windows == 1 and "pool" not in self.kind:
            return {1}  # a single window has no stride to speak of
        low, high = sorted((self.n, self.out))
        return {*range(1, MAX_STRIDE + 1), high // low, -(-high // low)}

    def _small(self, dilation: int) -> Iterator[_AxisChoice]:
        for stride in self._strides():
            for kernel in {*range(1, MAX_KERNEL + 1), stride, 2 * stride, self.given.kernel or 1}:
                span = Window(kernel, stride, dilation).span
                pads = {*range(min(span, MAX_KERNEL)), (span - 1) // 2, max(span - stride, 0) // 2}
                if self.given.kernel and not self.transposed:  # the least that reaches the size
                    least = -((self.n - span - (self.out - 1) * stride) // 2)
                    pads.add(min(max(least, 0), span))
                for padding in {*pads, self.given.padding or 0}:
                    way = _AxisChoice(kernel, stride, padding, dilation)
                    if self.transposed:
                        way = way._replace(output_padding=self.out - self.size(way))
                    if self.works(way):
                        yield way
                # "same" is news only where it pads unevenly.
                way = _AxisChoice(kernel, stride, "same", dilation)
                before, after = self._margins(way.window)
                if before != after and self.works(way):
                    yield way

    def _large(self, dilation: int, keys: Sequence[str]) -> Iterator[_AxisChoice]:
        """The one kernel that fits exactly at each stride, however wide it is."""
        padding = self.given.padding or 0
        for stride in self._strides():
            for key in keys:
                way = self._widest(
                    _AxisChoice(kernel=3, stride=stride, padding=padding, dilation=dilation), key
                )
                if way and self.works(way):
                    yield way

    def _widest(self, way: _AxisChoice, key: str) -> _AxisChoice | None:
        def widened(width: Any) -> _AxisChoice:
            return way._replace(**{key: width})

        def fits(width: int) -> bool:
            size = self.size(widened(width))
            if self.transposed:
                return size <= self.out
            return size >= self.out

        if width := last_true(fits, guess=1):
            return widened(width)
        return None

    def ranked(self) -> list[_AxisChoice]:
        return sorted(self.ways, key=lambda way: (self.oddness(way), str(way)))

    def works(self, way: _AxisChoice) -> bool:
        if (
            way.output_padding < 0
            or not self.given.allows(way)
            or max(way.kernel, way.dilation) > MAX_SIZE
            or self.size(way) != self.out
        ):
            return False
        try:  # the kind has the last word on what is valid
            layer = KINDS[self.kind].model_validate(Choice(self.kind, *way, flaws=()).layer(1))
            return layer.output([Shape((self.n, 1), "LC")]).spatial == (self.out,)
        except LayerError:
            return False

    def flaws(self, way: _AxisChoice) -> list[str]:
        window = way.window
        if self.transposed:
            if self.n > 1 and overlaps_unevenly(window):
                return ["makes checkerboards"]
            return []
        skips = window.stride > window.span and self.out > 1
        if skips or window.unread(self.n) > 0:
            return ["drops rows"]
        return []

    def oddness(self, way: _AxisChoice) -> float:
        """How far a way is from common practice; 0 is textbook."""
        oddness: float = 20 * len(self.flaws(way))
        oddness += self._kernel_oddness(way) + self._padding_oddness(way)
        if way.stride != way.kernel:
            oddness += min(way.stride, MAX_STRIDE) / 4
        if way.output_padding:
            oddness += 1
        return oddness

    def _kernel_oddness(self, way: _AxisChoice) -> int:
        usual = _USUAL_KERNELS[self.kind]
        if way.kernel == way.stride and "pool" in self.kind:
            return 0
        if way.kernel in usual:
            return usual.index(way.kernel)
        if way.kernel == way.stride:
            return 3
        return 4 + min(way.kernel, 30)

    def _padding_oddness(self, way: _AxisChoice) -> int:
        span = way.window.span
        centring = span - 1
        if self.transposed:
            centring = max(span - way.stride, 0)
        if way.padding in (0, centring / 2):
            return 0
        if way.padding == "same":
            return 3
        return 5


def _combined(kind: str, ways: Sequence[_AxisChoice], flaws: Iterable[str]) -> Choice:
    """The layer that takes one of these ways along each axis."""
    kernel, stride, padding, dilation, output_padding = map(one_or_all, zip(*ways, strict=True))
    return Choice(
        type=kind,
        kernel=kernel,
        stride=stride,
        padding=padding,
        dilation=dilation,
        output_padding=output_padding,
        flaws=tuple(flaws),
    )


def choose_layer(kind: str, sizes: Dims, targets: Dims, given: Given) -> list[Choice]:
    """Every choice that is the same on all axes, and the best that are not; conventional first."""
    tasks = list(zip(sizes, targets, strict=True))
    searches = {task: _AxisSearch(kind, *task, given) for task in tasks}
    ranked = [search.ranked() for search in searches.values()]
    uniform = [way for way in ranked[0] if all(s.works(way) for s in searches.values())]
    numeric = [[w for w in ways if w.padding != "same"][:_KEPT_PER_AXIS] for ways in ranked]
    scored = {}
    for ways in [*((way,) * len(searches) for way in uniform), *product(*numeric)]:
        by_task = dict(zip(searches, ways, strict=True))
        flaws = {flaw for task, way in by_task.items() for flaw in searches[task].flaws(way)}
        per_axis = [by_task[task] for task in tasks]
        uneven_keys = [values for values in zip(*per_axis, strict=True) if len(set(values)) > 1]
        oddness = sum(searches[task].oddness(way) for task, way in by_task.items())
        scored[_combined(kind, per_axis, flaws)] = oddness + 2 * len(uneven_keys)
    return sorted(scored, key=scored.__getitem__)
