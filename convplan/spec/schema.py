"""The JSON Schema of a spec, made from the models, for completion in editors."""

from inspect import cleandoc
from typing import Any

from convplan.layers import KINDS, Layer
from convplan.spec.aliases import key_spellings
from convplan.spec.model import FIGURES, WIRING, Block, Input, Network, Wiring
from convplan.values import JsonSchema, Model, keys_of

_EXPRESSION = {"$ref": "#/definitions/expression"}


def _computable(schema: JsonSchema) -> JsonSchema:
    """The schema, with an expression allowed in place of it and of its items."""
    if "anyOf" in schema:
        return {"anyOf": [_computable(option) for option in schema["anyOf"]]}
    items = {"items": _computable(schema["items"])} if "items" in schema else {}
    return {"anyOf": [schema | items, _EXPRESSION]}


def _properties(model: type[Model], computable: bool) -> dict[str, JsonSchema]:
    properties = {}
    for field, (key, takes) in zip(
        model.model_fields.values(), keys_of(model).items(), strict=True
    ):
        schema = _computable(takes.schema) if computable else takes.schema
        default = {"default": field.default} if isinstance(field.default, int | float | str) else {}
        properties[key] = schema | {"description": takes.expected} | default
    return properties


def _table(model: type[Model], computable: bool = False, **special: JsonSchema) -> JsonSchema:
    return {
        "type": "object",
        "properties": _properties(model, computable) | special,
        "required": [key for key, field in model.model_fields.items() if field.is_required()],
        "additionalProperties": False,
    }


def _kind(model: type[Layer]) -> JsonSchema:
    own, spellings = _properties(model, computable=True), key_spellings(model)
    required = [key for key, field in model.model_fields.items() if field.is_required()]
    settings = {
        "description": cleandoc(model.__doc__ or ""),
        "properties": {key: {} for key in WIRING} | {s: own[key] for s, key in spellings.items()},
        "additionalProperties": False,
    }
    needs = [
        {"anyOf": [{"required": [s]} for s, meant in spellings.items() if meant == key]}
        for key in required
        if key != "type"
    ]
    names = [name for name, kind in KINDS.items() if kind is model]
    return {
        "if": {"properties": {"type": {"enum": names}}, "required": ["type"]},
        "then": settings | ({"allOf": needs} if needs else {}),
    }


def _each(schema: JsonSchema) -> JsonSchema:
    return {"type": "object", "additionalProperties": schema}


def schema() -> dict[str, Any]:
    """The JSON Schema (draft 7) of a spec."""
    layers = {"type": "array", "minItems": 1, "items": {"$ref": "#/definitions/layer"}}
    tensor = {"$ref": "#/definitions/input"}
    variables = _each({"type": ["number", "boolean", "string", "array"]})
    limits = {
        "type": "object",
        "properties": {figure: {"type": ["number", "string"]} for figure in FIGURES},
        "additionalProperties": False,
    }
    # Any other type may be a block's name or a framework's spelling.
    layer = _table(Wiring, True, type={"anyOf": [{"enum": list(KINDS)}, {"type": "string"}]})
    layer |= {
        "additionalProperties": True,
        "allOf": list(map(_kind, dict.fromkeys(KINDS.values()))),
    }
    network = _table(
        Network,
        input=tensor,
        inputs=_each(tensor),
        vars=variables,
        layers=layers,
        blocks=_each(_table(Block, vars=variables, layers=layers)),
        limits=limits,
    )
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "convplan spec",
        **network,
        "oneOf": [{"required": ["input"]}, {"required": ["inputs"]}],
        "definitions": {
            "expression": {"type": "string", "pattern": r"^\$\{[\s\S]*\}$"},
            "input": _table(Input, computable=True),
            "layer": layer,
        },
    }
