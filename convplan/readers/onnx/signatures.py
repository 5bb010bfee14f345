"""Holding a node to its operator's definition at the model's opset, as a runtime does."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from onnx import AttributeProto, NodeProto, TensorProto, defs, helper

from convplan.readers.onnx.constants import Invalid, as_typed, type_name
from convplan.text import count, quoted

_Option = defs.OpSchema.FormalParameterOption
_TYPE_NUMBERS = {f"tensor({name.lower()})": number for name, number in TensorProto.DataType.items()}
UNKNOWN_TYPE = 0


class FormalParameter(NamedTuple):
    """An input or an output of an operator."""

    name: str
    type_variable: str  # parameters with the same one have the same type; "" binds nothing
    types: frozenset[int]
    is_required: bool


class Signature(NamedTuple):
    inputs: list[FormalParameter]
    outputs: list[FormalParameter]
    input_counts: range
    output_counts: range
    attribute_types: dict[str, int]
    required: list[str]
    defaults: dict[str, Any]

    def check(self, node: NodeProto) -> None:
        """Raise Invalid for wrong numbers of inputs or outputs, or wrong attributes."""
        if len(node.input) not in self.input_counts:
            raise Invalid(f"it can't take {count(len(node.input), 'input')}")
        if len(node.output) not in self.output_counts:
            raise Invalid(f"it can't give {count(len(node.output), 'output')}")
        for name, parameter in zip(node.input, self.inputs, strict=False):
            if parameter.is_required and not name:
                raise Invalid(f"it lacks its input {parameter.name}")
        given = {attribute.name: attribute.type for attribute in node.attribute}
        for name, kind in given.items():
            if name not in self.attribute_types and not name.startswith("__"):
                raise Invalid(f"it has no attribute {quoted(name)} at this opset")
            if kind != self.attribute_types.get(name, kind):
                raise Invalid(f"its attribute {name} has the wrong type")
        for name in self.required:
            if name not in given:
                raise Invalid(f"it lacks the attribute {name}")

    def output_types(self, given: Sequence[int], outputs: int) -> list[int]:
        """The outputs' types, where the inputs' decide them. Raises Invalid where those clash."""
        bound: dict[str, int] = {}
        for position, element_type in enumerate(given):
            parameter = self.inputs[min(position, len(self.inputs) - 1)]
            if element_type == UNKNOWN_TYPE:
                continue
            name = type_name(element_type)
            if element_type not in parameter.types:
                raise Invalid(f"its input {parameter.name} can't be of type {name}")
            first = bound.setdefault(parameter.type_variable, element_type)
            if parameter.type_variable and first != element_type:
                raise Invalid(f"it mixes the types {type_name(first)} and {name}")
        bound.pop("", None)
        types = []
        for position in range(outputs):
            parameter = self.outputs[min(position, len(self.outputs) - 1)]
            only = min(parameter.types) if len(parameter.types) == 1 else UNKNOWN_TYPE
            types.append(bound.get(parameter.type_variable, only))
        return types


@cache
def signature_of(operator: str, opset: int) -> Signature:
    """Of an operator of the standard domain. Raises Invalid where the opset has no such one."""
    try:
        schema = defs.get_schema(operator, opset)
    except defs.SchemaError:
        raise Invalid(f"opset {opset} has no such operator") from None
    # Runtimes still take the first GroupNormalization, which ONNX has withdrawn.
    if schema.deprecated and operator != "GroupNormalization":
        raise Invalid(f"opset {opset} no longer has this operator")
    attributes: dict[str, Any] = schema.attributes
    return Signature(
        inputs=list(map(_parameter, schema.inputs)),
        outputs=list(map(_parameter, schema.outputs)),
        input_counts=range(schema.min_input, schema.max_input + 1),
        output_counts=range(schema.min_output, schema.max_output + 1),
        attribute_types={name: int(each.type) for name, each in attributes.items()},
        required=[name for name, each in attributes.items() if each.required],
        defaults={
            name: attribute_value(each.default_value)
            for name, each in attributes.items()
            if each.default_value.type
        },
    )


def _parameter(formal: defs.OpSchema.FormalParameter) -> FormalParameter:
    return FormalParameter(
        name=formal.name,
        type_variable=formal.type_str if formal.is_homogeneous else "",
        types=frozenset(_TYPE_NUMBERS.get(name, UNKNOWN_TYPE) for name in formal.types),
        is_required=formal.option != _Option.Optional,
    )


def attribute_value(attribute: AttributeProto) -> Any:
    return _plain(helper.get_attribute_value(attribute))


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, float):
        return as_typed(value)
    return value
