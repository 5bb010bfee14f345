"""What convolutions and pools share: a window on each spatial axis."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import ClassVar

from convplan.diagnostics import LayerError
from convplan.geometry import Dims, Pair, Shape, Window
from convplan.layers.base import (
    Dependence,
    Layer,
    need_spatial,
    per_axis,
)
from convplan.text import compact, dims, listed
from convplan.values import Margins


def per_axis_margins(margins: Margins, x: Shape, key: str) -> tuple[int | Pair, ...]:
    if not isinstance(margins, tuple):
        return (margins,) * x.spatial_rank
    return per_axis(margins, x, key)


def as_pair(margin: int | Pair) -> Pair:
    return margin if isinstance(margin, tuple) else (margin, margin)


def pairs(margins: Margins, x: Shape, key: str) -> list[Pair]:
    """A (before, after) pair for each spatial axis."""
    return [as_pair(margin) for margin in per_axis_margins(margins, x, key)]


@lru_cache(1024)
def _uniform_windows(
    rank: int, kernel: int, stride: int, dilation: int, padding: Pair | str, ceil_mode: bool
) -> tuple[Window, ...]:
    return (Window(kernel, stride, dilation, padding, ceil_mode),) * rank


def make_windows(
    x: Shape,
    kernel: int | Dims,
    stride: int | Dims,
    dilation: int | Dims,
    padding: Margins | str,
    ceil_mode: bool = False,
) -> Sequence[Window]:
    """A window for each spatial axis, from settings that hold one value or one per axis."""
    need_spatial(x)
    if tuple not in (type(kernel), type(stride), type(dilation), type(padding)):
        both = padding if isinstance(padding, str) else (padding, padding)
        return _uniform_windows(x.spatial_rank, kernel, stride, dilation, both, ceil_mode)
    pads: list[Pair | str]
    if isinstance(padding, str):
        pads = [padding] * x.spatial_rank
    else:
        pads = list(pairs(padding, x, "padding"))
    return [
        Window(kernel=k, stride=s, dilation=d, padding=p, ceil_mode=ceil_mode)
        for k, s, d, p in zip(
            per_axis(kernel, x, "kernel"),
            per_axis(stride, x, "stride"),
            per_axis(dilation, x, "dilation"),
            pads,
            strict=True,
        )
    ]


def need_fill(mode: str, pads: Sequence[Pair], x: Shape, key: str) -> None:
    for axis, (n, pair) in enumerate(zip(x.spatial, pads, strict=True)):
        need_rows(mode, pair, n, x.axes[axis], key, [axis])


def need_rows(
    mode: str, pair: Pair, size: int, axis_name: str, key: str, axes: Sequence[int] = ()
) -> None:
    """Reflecting and wrapping copy rows of the input, so there must be enough of them."""
    if mode not in ("reflect", "circular"):
        return
    most = size - 1 if mode == "reflect" else size
    if max(pair) > most:
        raise LayerError(
            "padding-too-large",
            f"pads {axis_name} by {max(pair)} in {mode} mode, but it has only size {size}",
            key=key,
            help="pad with zeros, pad less, or use a larger input",
            axes=axes,
        )


def explain_axes(x: Shape, rule: Callable[[int], str]) -> list[str]:
    """A line for each spatial axis; axes with the same arithmetic share one."""
    letters: dict[str, list[str]] = {}
    for axis, letter in enumerate(x.axes):
        letters.setdefault(rule(axis), []).append(letter)
    return [f"{', '.join(names)}: {line}" for line, names in letters.items()]


class Sliding(Layer):
    """A layer that slides a window over its input."""

    slides_over_input: ClassVar[bool] = True
    """False where its windows lie on its output."""

    def windows(self, x: Shape) -> Sequence[Window]:
        raise NotImplementedError

    def slide(self, x: Shape) -> list[int]:
        """The output's spatial sizes."""
        windows = self.windows(x)
        sizes = [w.output(n) for w, n in zip(windows, x.spatial, strict=True)]
        if empty := [axis for axis, size in enumerate(sizes) if size < 1]:
            spans = [w.span for w in windows]
            window = f"{dims(spans)} window"
            if spans != [w.kernel for w in windows]:
                window += " (with dilation)"
            help = "use a larger input, more padding, or fewer strides and pools before this layer"
            raise LayerError(
                "empty-output",
                f"has a {window} that does not fit its {dims(x.spatial)} "
                f"input along {listed(x.axes[axis] for axis in empty)}",
                key="kernel",
                help=help,
                axes=empty,
            )
        return sizes

    def unread(self, x: Shape) -> list[int]:
        """For each axis, the rows at its end that no window reads."""
        return [w.unread(n) for w, n in zip(self.windows(x), x.spatial, strict=True)]

    def is_exact(self, inputs: Sequence[Shape]) -> bool:
        return not any(rows > 0 for rows in self.unread(inputs[0]))

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        x = inputs[0]
        return [w.reach(n) for w, n in zip(self.windows(x), x.spatial, strict=True)]

    def summary(self, inputs: Sequence[Shape]) -> str:
        kernels, strides, dilations, _, _ = zip(*self.windows(inputs[0]), strict=True)
        words = [dims(kernels)]
        if max(strides) > 1:
            words.append(f"/{compact(strides)}")
        if max(dilations) > 1:
            words.append(f"d{compact(dilations)}")
        return " ".join(words)

    def explain(self, inputs: Sequence[Shape], y: Shape) -> list[str]:
        x, windows = inputs[0], self.windows(inputs[0])
        return explain_axes(x, lambda axis: windows[axis].explain(x.spatial[axis]))
