"""What every kind of layer states about itself. All figures derive from these few methods."""

import builtins
import math
from collections.abc import Callable, Container, Sequence
from enum import Enum, auto
from typing import ClassVar, Literal, TypeVar

from convplan.diagnostics import LayerError
from convplan.dtypes import fractional, promoted
from convplan.geometry import Dims, Reach, Shape, is_layout
from convplan.layers.backward import Autocast, Backward, How
from convplan.text import count, dims
from convplan.values import Dtype, Model, Name

Weights = dict[str, Dims]
Storage = Literal["new", "in_place", "view"]
Holds = Literal["activation", "parameter", "buffer", "constant"]
AxisName = str | int
"""An axis as a letter of the layout, or as a position that counts from 0 or from -1."""
AxisNames = AxisName | tuple[AxisName, ...]


class Reads(Enum):
    """Which positions of its inputs one position of a layer's output depends on."""

    OWN_POSITION = auto()
    EVERYTHING = auto()
    MOVED = auto()  # one position, elsewhere; `spatial_sources` may say where
    UNKNOWN = auto()


Reaches = Sequence[Reach | None]
"""One per spatial axis of the output; None where an output reads the whole axis."""
Dependence = Reads | Reaches


class Layer(Model):
    """A layer's own settings. Its name and its wiring belong to the graph.

    `inputs` holds the shapes that `from` names, followed by that of `like` where the kind has one.
    `y` is the shape of the first output.
    """

    type: Name

    arity: ClassVar[tuple[int, float]] = (1, 1)
    """The fewest and the most inputs."""
    storage: ClassVar[Storage] = "new"
    keeps_integers: ClassVar[bool] = False
    """True where whole numbers in give whole numbers out."""
    grows: ClassVar[bool] = False
    """True where its outputs and costs never fall as its inputs grow. Searches then bisect."""
    has_fixed_reach: ClassVar[bool] = False
    """True where an output reads the same neighbours at every size, or else a whole axis."""
    is_global: ClassVar[bool] = False
    """True where reading a whole axis counts as seeing the whole input, even behind a crop."""
    cuts: ClassVar[bool] = False
    """True where it may pass on only some of the positions that it gets."""
    enlarges: ClassVar[bool] = False
    """True where it is there to make a map larger."""
    goes_by_position: ClassVar[bool] = False
    """True where its result depends on the end at which its inputs have their channels."""
    is_recurrent: ClassVar[bool] = False
    width_key: ClassVar[str | None] = None
    """The key that says how many channels it gives."""

    @property
    def ends_in(self) -> str:
        """The activation that its key `activation` names."""
        return "identity"

    @property
    def declared_width(self) -> int | None:
        """The channels or features that it is said to get, which is only a check."""
        return vars(self).get("in_channels")

    @property
    def named_axes(self) -> AxisNames | None:
        """Its key `axis`, if it has that."""
        return vars(self).get("axis")

    @property
    def new_shape(self) -> Dims | None:
        """The sizes that it is to arrange its values in, if it is a reshape or a view."""
        return None

    @property
    def runs_one_way(self) -> bool:
        """True where only its last position has seen the whole sequence."""
        return False

    @property
    def holds(self) -> Holds:
        """What its outputs are to the network."""
        return "activation"

    def ports(self) -> tuple[str, ...]:
        """What each output is called behind the layer's name; "" is the name alone."""
        return ("",)

    def output(self, inputs: Sequence[Shape]) -> Shape:
        """The shape of the one output. A kind with several overrides `outputs` instead."""
        raise NotImplementedError

    def outputs(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        """The outputs' shapes. Raises LayerError where the layer can't take these inputs."""
        return (self.output(inputs),)

    def stretches(self, inputs: Sequence[Shape]) -> bool:
        """Whether a size of 1 in one input may stretch to that of another."""
        return len(inputs) > 1

    def output_despite_error(self, inputs: Sequence[Shape]) -> Shape | None:
        """The output where it is certain although `output` failed, so checking can go on."""
        return None

    def output_dtypes(self, given: Sequence[str], network_dtype: str) -> tuple[str, ...]:
        """The type of each output, from those of the inputs."""
        dtype = promoted(given)
        if not self.keeps_integers:
            dtype = fractional(dtype, network_dtype)
        return (dtype,) * len(self.ports())

    def weights(self, inputs: Sequence[Shape]) -> Weights:
        """The shapes of the learned arrays."""
        return {}

    def buffers(self, inputs: Sequence[Shape]) -> Weights:
        """The shapes of the arrays that are kept but not learned."""
        return {}

    def arrays(self, inputs: Sequence[Shape]) -> Weights:
        """The shapes of its weights and buffers together."""
        return self.weights(inputs) | self.buffers(inputs)

    def dtype_of_weight(self, name: str, network_dtype: str) -> str:
        return network_dtype

    def macs(self, inputs: Sequence[Shape], y: Shape) -> int:
        return 0

    def other_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        """The work beyond the multiply-adds. No default: no kind may count as zero by oversight."""
        raise NotImplementedError

    @property
    def autocast(self) -> Autocast:
        return Autocast.AS_GIVEN

    @property
    def is_view(self) -> bool:
        """True where PyTorch can give its output without moving a value."""
        return False

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        """What it costs in training, but for its key `activation`. No default, as for FLOPs."""
        raise NotImplementedError

    @property
    def why_cut_short(self) -> str | None:
        """Where it stands for all the rest of a model: why that was not read."""
        return None

    def unknown_figures(self) -> tuple[str, ...]:
        """The figures to which the layer adds more than it can say."""
        return ()

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        """What an output reads of the inputs. It is unknown unless a kind states it."""
        return Reads.UNKNOWN

    def spatial_sources(self, x: Shape, y: Shape) -> Sequence[int | None] | None:
        """For a layer that moves axes: which spatial axis of the input each of the output's was."""
        return None

    def counts_axes_from_front(self) -> bool:
        """True if it would mean something else once a batch axis is put in front."""
        return any(isinstance(axis, int) and axis >= 0 for axis in as_tuple(self.named_axes))

    def is_exact(self, inputs: Sequence[Shape]) -> bool:
        """False where a window drops a row or a crop is uneven."""
        return True

    def summary(self, inputs: Sequence[Shape]) -> str:
        """The settings that matter most, for tables and diagrams: `5×5 /2`."""
        return ""

    def explain(self, inputs: Sequence[Shape], y: Shape) -> list[str]:
        """The layer's arithmetic, worked as a textbook would."""
        lines = []
        if weights := self.weights(inputs):
            terms = " + ".join(f"{dims(shape)} ({name})" for name, shape in weights.items())
            lines.append(f"{terms} = {count(total_size(weights), 'parameter')}")
        return lines


class Pointwise(Layer):
    """A layer whose output at a position depends on its inputs at that position alone."""

    grows: ClassVar[bool] = True
    has_fixed_reach: ClassVar[bool] = True

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        return Reads.OWN_POSITION


class Weighted(Layer):
    """A layer whose weights may be stored in another type than the network's."""

    weight_dtype: Dtype | None = None
    bias_dtype: Dtype | None = None

    def dtype_of_weight(self, name: str, network_dtype: str) -> str:
        if self.bias_dtype and name.endswith("bias"):
            return self.bias_dtype
        return self.weight_dtype or network_dtype


def total_size(weights: Weights) -> int:
    return sum(map(math.prod, weights.values()))


REGISTERED: dict[str, type[Layer]] = {}
"""The kinds of the families that have been imported. `convplan.layers.KINDS` has them all."""
L = TypeVar("L", bound=builtins.type[Layer])
T = TypeVar("T")


def kind(*names: str) -> Callable[[L], L]:
    """Register a class under the `type` names that it serves."""

    def register(cls: L) -> L:
        REGISTERED.update(dict.fromkeys(names, cls))
        return cls

    return register


def as_tuple(value: T | tuple[T, ...]) -> tuple[T, ...]:
    """The items of a key that takes one value or a list."""
    return value if isinstance(value, tuple) else (value,)


def spread(value: T | tuple[T, ...], length: int) -> tuple[T, ...]:
    """The items of a key that takes a list, or one value for all `length` places."""
    return value if isinstance(value, tuple) else (value,) * length


def per_axis(value: T | tuple[T, ...], x: Shape, key: str) -> tuple[T, ...]:
    """Spread a key's one value over the spatial axes, or check that it has one for each."""
    if not isinstance(value, tuple):
        return (value,) * x.spatial_rank
    if len(value) != x.spatial_rank:
        help = f"give one value, or one for each of {', '.join(x.axes)}"
        if key == "padding" and x.spatial_rank == 1:
            help += "; a [before, after] pair needs two brackets"
        raise LayerError(
            "rank-mismatch",
            f"has {count(len(value), 'value')} for {key}, but its input is {x.spatial_rank}D "
            f"({x}, {x.layout})",
            key,
            help,
        )
    return value


def need_letters(x: Shape) -> None:
    if not x.layout:
        raise LayerError(
            "missing-layout",
            f"needs to know which axis is which, but its input ({x}) has no letters",
            "type",
            'name the axes first, as in { type = "view", layout = "NCHW" }',
        )


def need_spatial(x: Shape) -> None:
    if not x.spatial_rank:
        need_letters(x)
        raise LayerError(
            "rank-mismatch",
            f"needs spatial axes, but its input is flat ({x.described})",
            "type",
            "move it before the layer that flattens, or reshape its input into a map",
        )


def need_channels(declared: int | None, x: Shape) -> None:
    if declared is not None and declared != x.channels:
        raise LayerError(
            "channels-mismatch",
            f"expects {count(declared, 'channel')}, but gets {x.channels} ({x.described})",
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


def axis_position(axis: AxisName, x: Shape, key: str = "axis") -> int:
    """Where an axis stands, counted from 0. On a tensor without letters, C is the last axis."""
    if axis == "C" and not x.layout:
        axis = -1
    if isinstance(axis, int):
        if not -len(x.dims) <= axis < len(x.dims):
            raise LayerError(
                "unknown-axis",
                f"names the axis {axis}, but its input ({x}) has "
                f"{count(len(x.dims), 'axis', 'axes')}",
                key,
                "positions count from 0, or from -1 at the end",
            )
        return axis % len(x.dims)
    if not x.layout:
        message = f"names the axis {axis}, but its input ({x}) has no letters"
        raise LayerError("unknown-axis", message, key, "give the axis's position, such as -2")
    if axis not in x.layout:
        raise LayerError(
            "unknown-axis",
            f"names the axis {axis}, but its input's layout is {x.layout}",
            key,
            f"choose one of {', '.join(x.sample.layout)}",
        )
    return x.layout.index(axis)


def axis_positions(axes: AxisNames, x: Shape, key: str = "axis") -> Dims:
    names: tuple[AxisName, ...] = as_tuple(axes)
    positions = tuple(axis_position(axis, x, key) for axis in names)
    if len(set(positions)) < len(positions):
        raise LayerError("unknown-axis", "names an axis twice", key, "name each axis once")
    return positions


def spatial_index(position: int, x: Shape) -> int | None:
    """Which of the spatial axes stands at this position, if any."""
    letter = x.layout[position : position + 1]
    if letter and letter in x.axes:
        return x.axes.index(letter)
    return None


def with_letters(sizes: Dims, layout: str) -> Shape:
    """These sizes with a letter for each, or with none at all."""
    if layout and (len(layout) != len(sizes) or "C" not in layout):
        raise LayerError(
            "rank-mismatch",
            f"has the layout {layout} for the shape {dims(sizes)}",
            "layout",
            "give one letter for each axis, with C among them, or leave the layout out",
        )
    return Shape(sizes, layout)


def without_axes(x: Shape, positions: Container[int]) -> Shape:
    """The shape less some axes. It keeps its letters if they still make a layout."""
    sizes = tuple(size for position, size in enumerate(x.dims) if position not in positions)
    layout = "".join(name for position, name in enumerate(x.layout) if position not in positions)
    if "C" in layout and is_layout(layout):
        return Shape(sizes, layout)
    return Shape(sizes, "")


def acts_on_positions(axes: AxisNames, x: Shape) -> bool:
    """False only if the axes are known to be other than spatial."""
    positions = axis_positions(axes, x)
    return not x.layout or any(spatial_index(position, x) is not None for position in positions)


def across(axes: AxisNames, x: Shape, reach: Reach | None = None) -> Dependence:
    """What a layer reads that acts along some axes alone; by default, all of each."""
    if not x.layout:
        return Reads.UNKNOWN
    touched = {spatial_index(position, x) for position in axis_positions(axes, x)}
    if touched == {None}:
        return Reads.OWN_POSITION
    return [reach if index in touched else Reach.shifted(0) for index in range(x.spatial_rank)]
