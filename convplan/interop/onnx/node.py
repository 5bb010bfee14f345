"""One operator of an ONNX graph, with its inputs resolved."""

from collections.abc import Hashable
from typing import Any, NamedTuple

from onnx import NodeProto, helper

from convplan.interop.onnx.constants import Attributes, Constant
from convplan.interop.tracing.operands import Array, Unsupported
from convplan.interop.tracing.view import View

Value = View | Constant


def attributes_of(node: NodeProto) -> Attributes:
    def plain(value: Any) -> Any:
        if isinstance(value, float):
            return float(f"{value:.7g}")  # it was stored in single precision
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    return {item.name: plain(helper.get_attribute_value(item)) for item in node.attribute}


class Node(NamedTuple):
    name: str
    inputs: list[Value | None]
    attributes: Attributes
    outputs: int
    opset: int
    producer: str

    def get(self, key: str, default: Any = None) -> Any:
        return self.attributes.get(key, default)

    @property
    def x(self) -> View:
        """The first input."""
        if not isinstance(self.inputs[0], View):
            raise Unsupported("its first input does not come from the network's")
        return self.inputs[0]

    def constant(self, position: int) -> Constant | None:
        value = self.inputs[position] if position < len(self.inputs) else None
        if isinstance(value, View):
            raise Unsupported("its weights or settings are computed from the network's input")
        return value

    def numbers(self, position: int, attribute: str = "") -> Any:
        """An input's values, or else the attribute that held them in earlier opsets."""
        constant = self.constant(position)
        return constant.numbers if constant else self.get(attribute)

    def number(self, position: int, attribute: str) -> Any:
        return next(iter(self.numbers(position) or ()), self.get(attribute))

    def weights(self, position: int, neutral: float | None = None) -> Any:
        """An input that is learned, if it is given.

        An operator that has to be given a scale or a bias gets a `neutral` literal for none.
        """
        constant = self.constant(position)
        if constant is None:
            return None
        if neutral is not None and not constant.stored and set(constant.numbers) == {neutral}:
            return None
        return self._array(constant, position, learned=True)

    def operand(self, position: int) -> View | Array:
        """An operand of arithmetic. ONNX does not say which constants are learned.

        Those are taken to be that are stored per channel, and not in front of the first weights.
        """
        value = self.inputs[position]
        if not isinstance(value, Constant):
            return self._replace(inputs=[value]).x
        x = next(each for each in self.inputs if isinstance(each, View))
        single = x.base.settings.get("units", x.base.shape.channels) == 1
        per_channel = bool(value.dims) and (max(value.dims) > 1 or single)
        # Our own exporter stores nothing but weights.
        inside = x.base.trained or x.base.type.endswith("_norm")
        learned = bool(value.stored) and (self.producer == "convplan" or (per_channel and inside))
        return self._array(value, position, learned)

    def _array(self, constant: Constant, position: int, learned: bool) -> Array:
        # With its position, so that a scale and a bias that happen to be equal stay apart.
        key: Hashable = (constant.stored or constant, position)
        array = Array(constant.dims, {}, lambda: constant.numbers, key)
        return array._replace(learned={key: array.size}) if learned else array
