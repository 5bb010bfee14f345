"""What every kind of layer states about itself. All figures derive from these few methods."""

import builtins
import math
from collections.abc import Callable, Sequence
from typing import ClassVar, Literal, TypeVar

from convplan.diagnostics import LayerError
from convplan.geometry import Dims, Reach, Shape
from convplan.text import count, dims
from convplan.values import Model, Name

Weights = dict[str, Dims]
Reaches = Sequence[Reach | None]
"""One per spatial axis of the output; None where an output reads the whole axis."""


class Layer(Model):
    """A layer's own settings. Its name and its wiring belong to the graph.

    `inputs` holds the shapes that `from` names, followed by that of `like` where the kind has one.
    """

    type: Name

    arity: ClassVar[tuple[int, float]] = (1, 1)
    """The fewest and the most inputs."""
    storage: ClassVar[Literal["new", "in_place", "view"]] = "new"

    def output(self, inputs: Sequence[Shape]) -> Shape:
        """The output's shape. Raises LayerError where the layer can't take these inputs."""
        raise NotImplementedError

    def weights(self, x: Shape) -> Weights:
        """The shapes of the learned arrays."""
        return {}

    def buffers(self, x: Shape) -> Weights:
        """The shapes of the arrays that are kept but not learned."""
        return {}

    def macs(self, x: Shape, y: Shape) -> int:
        return 0

    def other_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        """The work beyond the multiply-adds. No default: no kind may count as zero by oversight."""
        raise NotImplementedError

    def reach(self, x: Shape, y: Shape) -> Reaches | None:
        """What an output reads of its input; None where it reads only its own position."""
        return None

    def spatial_sources(self, x: Shape, y: Shape) -> Sequence[int | None] | None:
        """For a layer that moves axes: which spatial axis of the input each of the output's was."""
        return None

    def output_despite_error(self, x: Shape) -> Shape | None:
        """The output where it is certain although `output` failed, so checking can go on."""
        return None

    def is_exact(self, inputs: Sequence[Shape]) -> bool:
        """False where a window drops a row or a crop is uneven."""
        return True

    def summary(self, x: Shape) -> str:
        """The settings that matter most, for tables and diagrams: `5×5 /2`."""
        return ""

    def explain(self, inputs: Sequence[Shape], y: Shape) -> list[str]:
        """The layer's arithmetic, worked as a textbook would."""
        lines = []
        if weights := self.weights(inputs[0]):
            terms = " + ".join(f"{dims(shape)} ({name})" for name, shape in weights.items())
            lines.append(f"{terms} = {count(total_size(weights), 'parameter')}")
        return lines


def total_size(weights: Weights) -> int:
    return sum(map(math.prod, weights.values()))


KINDS: dict[str, type[Layer]] = {}
L = TypeVar("L", bound=builtins.type[Layer])
T = TypeVar("T")


def kind(*names: str) -> Callable[[L], L]:
    """Register a class under the `type` names that it serves."""

    def register(cls: L) -> L:
        KINDS.update(dict.fromkeys(names, cls))
        return cls

    return register


def per_axis(value: T | tuple[T, ...], x: Shape, key: str) -> tuple[T, ...]:
    """Spread a key's one value over the spatial axes, or check that it has one for each."""
    if not isinstance(value, tuple):
        return (value,) * x.rank
    if len(value) != x.rank:
        pair = key == "padding" and x.rank == 1
        raise LayerError(
            "rank-mismatch",
            f"has {count(len(value), 'value')} for {key}, but its input is {x.rank}D "
            f"({x}, {x.layout})",
            key,
            f"give one value, or one for each of {', '.join(x.axes)}"
            + ("; a [before, after] pair needs two brackets" if pair else ""),
        )
    return value


def need_spatial(x: Shape) -> None:
    if not x.rank:
        raise LayerError(
            "rank-mismatch",
            f"needs spatial axes, but its input is flat ({x}, {x.layout})",
            "type",
            "move it before the layer that flattens, or reshape its input into a map",
        )


def need_channels(declared: int | None, x: Shape) -> None:
    if declared is not None and declared != x.channels:
        raise LayerError(
            "channels-mismatch",
            f"expects {count(declared, 'channel')}, but gets {x.channels} ({x}, {x.layout})",
            "in_channels",
            "correct in_channels, or leave it out: it is only a check",
        )


def need_divisible(size: int, what: str, by: int, key: str) -> None:
    if size % by != 0:
        raise LayerError(
            "not-divisible",
            f"has {size} {what}, which do not divide into {by} groups",
            key,
            f"the {what} must be a multiple of {by}",
        )


def axis_position(axis: str, x: Shape) -> int:
    if axis not in x.layout:
        raise LayerError(
            "unknown-axis",
            f"names the axis {axis}, but its input's layout is {x.layout}",
            "axis",
            f"choose one of {', '.join(x.sample.layout)}",
        )
    return x.layout.index(axis)


def along(axis: str, x: Shape, reach: Reach | None) -> Reaches | None:
    """The reach of a layer that acts on one axis alone."""
    return None if axis == "C" else [reach if a == axis else Reach.shifted(0) for a in x.axes]
