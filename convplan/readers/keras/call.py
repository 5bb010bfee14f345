"""One call of a Keras layer, and the means to write it down as our layers.

Every tensor keeps Keras's axes, the batch axis too. Letters only say which of them holds the
channels, and change where a layer looks for those at the other end.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple, TypeVar

from convplan.diagnostics import LayerError
from convplan.dtypes import FLOATS, has_fractions
from convplan.geometry import Dims, Shape, layout_for
from convplan.graph.builder import Weight
from convplan.graph.formulas import Size, SizesOf, Unavailable
from convplan.graph.nodes import Node, Value, rank_of, shape_of
from convplan.graph.stored import Stored
from convplan.layers.base import AxisName, axis_position, axis_positions
from convplan.layers.tensors import MAX_VALUES
from convplan.readers.errors import NoRule
from convplan.readers.keras.config import Config
from convplan.readers.translator import Translator

T = TypeVar("T")
Mask = Callable[[], Value]
"""Gives the tensor that says which steps count. Its layers are added only if something asks."""
Constant = float | list[Any]
"""A number or an array, as a config writes it."""


class DtypePolicy(NamedTuple):
    """Keras's dtype policy: the type of a layer's weights, and the type that it computes in."""

    weights: str
    compute: str


def policy_of(config: Config) -> DtypePolicy | None:
    """None where the config names no policy of floating-point numbers."""
    name = config.get("dtype")
    if isinstance(name, dict):
        name = name["config"].get("name")
    if not isinstance(name, str) or name.removeprefix("mixed_") not in FLOATS:
        return None
    if name.startswith("mixed_"):
        return DtypePolicy(weights="float32", compute=name.removeprefix("mixed_"))
    return DtypePolicy(weights=name, compute=name)


@dataclass
class ModelState:
    """What all the calls of one model share."""

    builder: Translator
    read: Callable[["LayerCall"], list[Value]]
    channels_first: bool  # where nothing says otherwise
    rescales_first: bool  # Keras itself is set to channels_first
    is_keras_2: bool
    built_for: dict[Hashable, list[Dims]]
    """For each layer, the shapes of its first call, which sized its weights. 0 is unknown."""
    masks: dict[Value, Mask] = field(default_factory=dict)
    owners: dict[Hashable, Node] = field(default_factory=dict)
    """The first call of each layer whose weights are not known one by one."""
    remarks: list[str] = field(default_factory=list)


@dataclass
class LayerCall:
    """One call of a Keras layer, with the means to add the layers that stand for it."""

    state: ModelState
    name: str
    entry: Config
    args: list[Any]
    kwargs: Config
    inputs: list[Value]  # the tensors among the arguments
    policy: DtypePolicy
    training: bool = False  # the model asks for training's behaviour even at inference
    is_group: bool = False

    @property
    def builder(self) -> Translator:
        return self.state.builder

    @property
    def class_name(self) -> str:
        return as_plain_text(self.entry["class_name"])

    @property
    def key(self) -> Hashable:
        """Equal for the calls that share their weights."""
        if "shared_object_id" in self.entry:
            return "shared", self.entry["shared_object_id"]
        return id(self.entry)

    def inner(self, entry: Config, role: str, x: Value, **kwargs: Any) -> list[Value]:
        """Call a layer that this one wraps."""
        name = self.name_of(role) if role else self.name
        call = replace(self, name=name, entry=entry, args=[x], kwargs=kwargs, is_group=False)
        call.inputs = [x]
        return self.state.read(call)

    @contextmanager
    def group(self) -> Iterator["LayerCall"]:
        """For a layer that becomes so many of ours that they need a scope of their own."""
        with self.builder.group(self.name, self.class_name) as group:
            inside = replace(self, name=group.name, is_group=True)
            yield inside
        self.builder.graph.names[group.name] = self.builder.graph.nodes[-1].output

    # Layers

    def name_of(self, role: str) -> str:
        return f"{self.name}.{role}" if self.is_group else f"{self.name}_{role}"

    def naming(self, kind: str, role: str) -> Config:
        """Without a role, the new layer is the Keras layer itself."""
        if role or self.is_group:
            return {"name": self.name_of(role or kind)}
        return {"name": self.name, "class_name": self.class_name}

    def add(self, kind: str, *inputs: Value, role: str = "", **keys: Any) -> Value:
        return self.builder.layer(kind, inputs, **self.naming(kind, role), **keys)

    def step(self, kind: str, *inputs: Value, **keys: Any) -> Value:
        """A layer that is only a part of the Keras layer's work."""
        return self.add(kind, *inputs, role=kind, **keys)

    def combine(self, kind: str, *inputs: Value, role: str = "") -> Value:
        """A function of several tensors that stretch as in NumPy."""
        return self.builder.elementwise(kind, inputs, **self.naming(kind, role))

    def opaque(self, inputs: Sequence[Value], shapes: Sequence[Dims], **keys: Any) -> list[Value]:
        """The layer as one of which only the shapes and the given counts are known."""
        keys.setdefault("operator", self.class_name)
        node = self.builder.add(
            "opaque", inputs, self.name, class_name=self.class_name, shapes=shapes, **keys
        )
        if self.state.owners.setdefault(self.key, node) is not node and node.layer:
            node.layer = node.layer.model_copy(update={"params": 0})  # they are counted already
        self.builder.graph.conditions.fixed = True
        return [self.with_letters(output) for output in node.outputs]

    def random(self, x: Value) -> Value:
        """A layer that draws random numbers at inference, as it does under training=True."""
        operator = f"{self.class_name} in training mode"
        return self.opaque([x], [shape_of(x).dims], operator=operator, known_macs=0)[0]

    # Weights and constants

    def built_size(self, x: Value, axis: int) -> int | None:
        """The size that this axis of an input had when the layer made its weights."""
        shapes = self.state.built_for.get(self.key, ())
        number = self.inputs.index(x) if x in self.inputs else 0
        if x.shape is not None:
            axis = axis_position(axis, x.shape) - len(x.shape.dims)
        built = shapes[number] if number < len(shapes) else ()
        if -len(built) <= axis < len(built) and built[axis]:
            return built[axis]
        if x.shape is None:
            return None
        return x.shape.dims[axis]

    def needed_size(self, x: Value, axis: int) -> int:
        """As `built_size`, for a layer that can't be written down without it."""
        size = self.built_size(x, axis)
        if size is None:
            raise Unavailable
        return size

    def weight_sizes(self, x: Value, axes: Sequence[int], start: int) -> list[int]:
        """The sizes, from the axis `start` on, of a weight that varies only along these axes."""
        return [
            self.needed_size(x, axis) if axis in axes else 1 for axis in range(start, rank_of(x))
        ]

    def array(self, name: str, sizes: Sequence[int], learned: bool = True) -> Stored:
        """One of the layer's own arrays."""
        return Stored(
            key=(self.key, name),
            name=f"{self.name}.{name}",
            dims=tuple(sizes),
            dtype=self.policy.weights,
            learned=learned,
            is_trainable=self.entry["config"].get("trainable") is not False,
        )

    def weight(self, name: str, *sizes: int, learned: bool = True) -> Weight:
        return Weight(self.array(name, sizes, learned))

    def parameter(self, name: str, sizes: Sequence[int]) -> Value:
        return self.builder.tensor(self.array(name, sizes))

    def tensor(self, operand: Value | Constant) -> Value:
        """An operand as a tensor. A constant takes the type of the tensor that it meets."""
        if isinstance(operand, Value):
            return operand
        sizes, values = flattened(operand)
        dtype = self.inputs[-1].dtype
        if all(isinstance(value, bool) for value in values):
            dtype = "bool"
        elif dtype == "bool" or not has_fractions(dtype):
            is_whole = all(isinstance(value, int) for value in values)
            dtype = "int32" if is_whole else self.builder.graph.dtype
        kept: float | list[float] | None = [float(value) for value in values]
        if len(set(values)) == 1:
            kept = float(values[0])
        elif len(values) > MAX_VALUES:
            kept = None
        return self.step("constant", shape=sizes, values=kept, dtype=self.builder.own_dtype(dtype))

    # Axes

    def sizes(self, x: Value) -> SizesOf:
        return SizesOf(x, self.builder.graph.conditions)

    def as_map(self, x: Value, channels_first: bool) -> Value:
        return self.builder.as_map(x, channels_first)

    def letters_for(self, rank: int) -> str:
        """The layout of a tensor of which only the number of axes is known."""
        return default_layout(rank, self.state.channels_first)

    def with_letters(self, x: Value) -> Value:
        if x.shape is None or x.shape.layout:
            return x
        return self.as_map(x, self.state.channels_first)

    def on_channels(self, x: Value, axis: int, apply: Callable[[Value], Value]) -> Value:
        """Apply a layer that acts on the channels to any one axis."""
        if x.shape is None:
            return apply(x)
        position, rank = axis_position(axis, x.shape), len(x.shape.dims)
        if position == rank - 1:
            return apply(self.as_map(x, channels_first=False))
        if position == 1 and self.letters_for(rank):
            return apply(self.as_map(x, channels_first=True))
        order = swapped(rank, position, rank - 1)
        moved = self.step("transpose", x, order=order, layout=default_layout(rank, False))
        return self.step("transpose", apply(moved), order=order, layout=x.shape.layout)

    def view(self, x: Value, kept: int, *sizes: int | Size, role: str = "view") -> Value:
        """Keep so many axes at the front, and give the rest these sizes."""
        return self.add("view", x, role=role, shape=[0] * kept + list(sizes))

    def new_axis(self, x: Value, axis: int, role: str = "view") -> Value:
        """The tensor with an axis of size 1 at this position of the result."""
        position = axis_position(axis, Shape((*shape_of(x).dims, 1), ""))
        return self.view(x, position, 1, *self.sizes_from(x, position), role=role)

    def sizes_from(self, x: Value, position: int) -> Sequence[int | Size]:
        """The sizes from this axis on, for a view that changes nothing about them."""
        sizes = self.sizes(x)[position:]
        return [-1] if len(sizes) == 1 else sizes

    def repeat(self, x: Value, axis: int, times: int, role: str = "view") -> Value:
        """Each value `times` times in a row along an axis."""
        position = axis_position(axis, shape_of(x))
        copies = [1] * (rank_of(x) + 1)
        copies[position + 1] = times
        tiled = self.step("tile", self.new_axis(x, position + 1), times=copies)
        return self.view(tiled, position, -1, *self.sizes(x)[position + 1 :], role=role)

    # Masks

    def mask(self, x: Value, given: Value | None = None) -> Value | None:
        """The mask that the call names, or else the one that Keras carries along with `x`."""
        if given is not None:
            return given
        if x in self.state.masks:
            return self.state.masks[x]()
        return None

    def has_mask(self, x: Value, given: Value | None = None) -> bool:
        """Whether `mask` would give one. Asking this adds no layers."""
        return given is not None or x in self.state.masks

    def set_mask(self, x: Value, mask: Mask) -> None:
        self.state.masks[x] = cache(mask)

    def as_bool(self, x: Value) -> Value:
        return x if x.dtype == "bool" else self.step("cast", x, to="bool")


def as_plain_text(name: object) -> str:
    """A name that a spec would not take for an expression."""
    return str(name).replace("${", "$_{")


def default_layout(rank: int, channels_first: bool) -> str:
    """The letters for so many axes, the batch axis among them; none if no layout has as many."""
    if not 2 <= rank <= 5:
        return ""
    return "N" + layout_for(rank - 1, channels_first)


def positions_of(x: Value, axes: int | Sequence[int]) -> list[int]:
    return list(axis_positions(tuple(listed(axes)), shape_of(x)))


def rejected(rule: str, message: str, facts: object = None) -> LayerError:
    """For a call that Keras raises an error on, and that no layer of ours would."""
    return LayerError(
        rule, message, None, "change the layer, or the shape that reaches it", facts=facts
    )


def need_rank(x: Value, rank: int) -> None:
    if x.shape is not None and rank_of(x) != rank:
        message = f"needs an input of {rank} axes, with the batch axis, but gets {x.shape}"
        raise rejected("rank-mismatch", message)


def axis_name(x: Value, axis: int) -> AxisName:
    """An axis by its letter where it has one, which reads better than a position."""
    if x.shape is None or not x.shape.layout:
        return axis
    letter = x.shape.layout[axis_position(axis, x.shape)]
    return axis if letter == "N" else letter


def axis_names(x: Value, axes: int | Sequence[int] | None) -> AxisName | list[AxisName]:
    """As `axis_name`, for one axis, for several, or under None for all."""
    if axes is None:
        axes = range(rank_of(x))
    names = [axis_name(x, axis) for axis in listed(axes)]
    return names[0] if len(names) == 1 else names


def listed(setting: int | Sequence[T]) -> list[int | T]:
    return list(spread(setting, 1))


def spread(setting: int | Sequence[T], rank: int) -> tuple[int | T, ...]:
    """A setting for each of so many axes. One number stands for all of them."""
    return (setting,) * rank if isinstance(setting, int) else tuple(setting)


def swapped(rank: int, first: int, second: int) -> list[int]:
    """The order of axes in which two have changed places."""
    order = list(range(rank))
    order[first], order[second] = order[second], order[first]
    return order


def flattened(constant: Constant) -> tuple[Dims, list[float]]:
    """The shape of nested lists, and their numbers in order."""
    sizes, values = [], [constant]
    while isinstance(values[0], list):
        sizes.append(len(values[0]))
        values = [item for row in values for item in row]  # type: ignore[union-attr]
    if not all(isinstance(value, int | float) for value in values):
        raise NoRule("it has a constant that is not made of numbers")
    return tuple(sizes), values  # type: ignore[return-value]
