"""One node of an ONNX graph with its inputs at hand, and the table of how each operator is read."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from onnx import NodeProto

from convplan.geometry import Dims
from convplan.graph.builder import Weight
from convplan.graph.formulas import Size
from convplan.graph.nodes import Lost, Node, Value
from convplan.graph.stored import AS_IT_IS, Arrangement
from convplan.readers.errors import NoRule
from convplan.readers.onnx.constants import Invalid, KnownTensor, dtype_of, present
from convplan.readers.onnx.fixed_sizes import FixedSizes
from convplan.readers.onnx.scopes import OperatorPlace
from convplan.readers.onnx.survey import STANDARD_DOMAINS, Survey
from convplan.readers.translator import Translator
from convplan.text import count

Tensor = Value | KnownTensor
Operand = Tensor | list[Value]
"""A list is one of ONNX's sequences."""
Number = Any
"""A whole number, a float, or a Size that stands for one."""


class OnnxBuilder(Translator):
    """A translator that also takes the constants of an ONNX graph."""

    def __init__(self, name: str, dtype: str, survey: Survey, is_quantised: bool) -> None:
        super().__init__(name, dtype)
        self.survey = survey
        self.is_quantised = is_quantised
        self.fixed = FixedSizes()
        self._placed: dict[KnownTensor, Value] = {}

    def placed(self, tensor: Tensor) -> Value:
        """The tensor as a value of the graph. A constant gets its layer when it is first needed."""
        if isinstance(tensor, Value):
            return tensor
        if not tensor.size:
            raise NoRule("it computes with a tensor that has no values")
        if tensor not in self._placed:
            self._placed[tensor] = self._new_value(tensor)
        return self._placed[tensor]

    def _new_value(self, constant: KnownTensor) -> Value:
        if constant.stored is None or constant.is_known:
            numbers = constant.numbers
            if not constant.has_sizes and len(set(numbers)) == 1:
                numbers = numbers[0]
            return self.filled(constant.dims, numbers, dtype_of(constant.element_type))
        value = self.tensor(constant.stored)
        split, order = constant.arrangement
        if split is not None and order is not None:
            value = self.layer("transpose", [self._viewed(value, split)], order=order)
        return self._viewed(value, constant.dims)

    def filled(self, shape: Sequence[Number], values: Any, dtype: str, name: str = "") -> Value:
        """A constant layer that has one number for all its values, or a list of them."""
        if dtype == "bool" and isinstance(values, list):
            values = list(map(int, values))
        elif dtype == "bool":
            values = int(values)
        own_dtype = self.own_dtype(dtype)
        return self.layer("constant", [], name, shape=shape, values=values, dtype=own_dtype)

    def placeholder(self, type: str, inputs: Sequence[Value], name: str) -> Node:
        """A layer with no settings and no shape, which keeps an operator's place in the tables."""
        node = Node(self._unique(name, type), type, None, tuple(inputs), scope=self.scope)
        self.append(node)
        return node

    def cast(self, x: Value, dtype: str, name: str = "") -> Value:
        if x.dtype == dtype or x.shape is None:
            return x
        return self.layer("cast", [x], name, to=self.own_dtype(dtype))

    def sizes(self, x: Tensor) -> list[Number]:
        """The tensor's shape, for settings that follow it."""
        if isinstance(x, KnownTensor) or x.producer.type == "parameter":
            return list(sizes_of(x))
        return [self.size(x, axis) for axis in range(len(sizes_of(x)))]

    def reshaped(self, x: Value, sizes: Sequence[Number], name: str = "", **keys: Any) -> Value:
        """A view, in which an axis that stays where it is stands as a 0."""
        shape = [0 if is_axis(size, x, axis) else size for axis, size in enumerate(sizes)]
        return self.layer("view", [x], name, shape=shape, **keys)


def sizes_of(tensor: Tensor) -> Dims:
    if isinstance(tensor, KnownTensor):
        return tensor.dims
    if tensor.shape is None:
        raise Lost
    return tensor.shape.dims


def is_axis(size: Number, x: Value, axis: int) -> bool:
    """True if the number is by its formula the size of this axis of this tensor."""
    if not isinstance(size, Size) or size.operation != "axis":
        return False
    return size.operands[0] is x and size.operands[1] == axis


def position_of(axis: Number, rank: int) -> int:
    if not -rank <= present(axis) < rank:
        raise Invalid(f"it names the axis {axis} of a tensor with {count(rank, 'axis', 'axes')}")
    return int(axis) % rank


def positions_of(axes: Sequence[Number], rank: int) -> list[int]:
    positions = [position_of(axis, rank) for axis in axes]
    if len(set(positions)) < len(positions):
        raise Invalid("it names an axis twice")
    return positions


@dataclass
class Operation:
    builder: OnnxBuilder
    node: NodeProto
    operator: str
    opset: int
    place: OperatorPlace
    inputs: list[Operand | None]
    attributes: Mapping[str, Any]  # with the defaults of this opset
    input_types: Sequence[int]
    output_types: list[int]

    @property
    def is_standard(self) -> bool:
        return self.node.domain in STANDARD_DOMAINS

    @property
    def full_name(self) -> str:
        """The operator, behind its domain where that is not the standard one."""
        if self.is_standard:
            return self.operator
        return f"{self.node.domain}.{self.operator}"

    @property
    def name(self) -> str:
        """For the one layer that does the operator's main work."""
        return self.place.name

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)

    def has(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] is not None

    def gives(self, position: int) -> bool:
        """True if anything reads this output."""
        outputs = self.node.output
        return position < len(outputs) and self.builder.survey.is_used(outputs[position])

    def tensor(self, position: int) -> Tensor:
        operand = self.inputs[position] if self.has(position) else None
        if operand is None:
            raise Invalid("it lacks an input")
        if isinstance(operand, list):
            raise NoRule("it reads a sequence")
        return operand

    def tensors(self) -> list[Tensor]:
        return [self.tensor(position) for position in range(len(self.inputs))]

    def dims(self, position: int = 0) -> Dims:
        return sizes_of(self.tensor(position))

    @property
    def rank(self) -> int:
        """That of the first input."""
        return len(self.dims())

    def value(self, position: int = 0) -> Value:
        return self.builder.placed(self.tensor(position))

    def values(self) -> list[Value]:
        return list(map(self.builder.placed, self.tensors()))

    def map(self, least_rank: int = 3) -> Value:
        """The first input, with letters for a batch axis, the channels and then the others."""
        if self.rank < least_rank:
            raise Invalid(f"its input has only {count(self.rank, 'axis', 'axes')}")
        if self.rank > 5:
            raise NoRule("its input has more than three spatial axes")
        return self.builder.as_map(self.value(), channels_first=True)

    def axis(self) -> int:
        """The attribute `axis`, as a position in the first input."""
        return position_of(self.get("axis", 0), self.rank)

    def numbers(self, position: int, attribute: str = "") -> list[Number] | None:
        """A setting: an input's values, or else the attribute that held them in earlier opsets."""
        if not self.has(position):
            given = self.get(attribute)
            if given is None or isinstance(given, list):
                return given
            return [given]
        tensor = self.tensor(position)
        if isinstance(tensor, Value):
            raise NoRule("its settings depend on the values of a tensor")
        return tensor.numbers

    def number(self, position: int, attribute: str = "") -> Number:
        numbers = self.numbers(position, attribute)
        if not numbers:
            return None
        if len(numbers) > 1:
            raise Invalid("it has a list where it needs one number")
        return numbers[0]

    def scalar(self, position: int) -> Number:
        """An input that is one fixed number, or else None."""
        tensor = self.tensor(position)
        if isinstance(tensor, KnownTensor) and tensor.is_known and tensor.size == 1:
            return tensor.numbers[0]
        return None

    def layer(self, type: str, inputs: Sequence[Value], **keys: Any) -> Value:
        """The layer that does the operator's main work."""
        class_name = self.place.class_name
        return self.builder.layer(type, inputs, self.name, class_name=class_name, **keys)

    def weight(self, position: int, arrangement: Arrangement = AS_IT_IS) -> Weight:
        """An input as a layer's weight. `arrangement` starts from the shape that it arrives in."""
        tensor = self.tensor(position)
        if isinstance(tensor, Value) or tensor.stored is None:
            return Weight(self.value(position), arrangement)
        stored = tensor.stored
        if arrangement.order is None:
            return Weight(stored, tensor.arrangement)
        if tensor.arrangement.order is not None:
            return Weight(self.value(position), arrangement)
        if arrangement.split is None and tensor.dims != stored.dims:
            return Weight(stored, arrangement._replace(split=tensor.dims))
        return Weight(stored, arrangement)


Results = Tensor | Sequence[Operand | None]
"""One output, or all of them. None is an output that nothing reads."""
Translate = Callable[[Operation], Results]
T = TypeVar("T", bound=Translate)


class OperatorRule(NamedTuple):
    translate: Translate
    attributes: frozenset[str]  # any other must have its default, or the layer is opaque
    outputs: float  # how many of the operator's outputs it can give


TRANSLATIONS: dict[str, OperatorRule] = {}
"""By operator. The modules called read_*.py fill it."""


def reads(*operators: str, attributes: str = "", outputs: float = 1) -> Callable[[T], T]:
    """Register how operators are read, and name the attributes that the function takes care of."""

    def register(translate: T) -> T:
        translation = OperatorRule(translate, frozenset(attributes.split()), outputs)
        TRANSLATIONS.update(dict.fromkeys(operators, translation))
        return translate

    return register


ANY_NUMBER = math.inf
