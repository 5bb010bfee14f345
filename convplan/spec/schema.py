"""The JSON Schema of a spec, for completion and checks in editors.

pydantic makes the schema of each model. This module joins those, and adds what is resolved before
a model sees its keys: expressions, other spellings, and the choice of a kind by its `type`.
"""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from convplan.layers import KINDS, Layer
from convplan.spec.aliases import TYPES, find_kind
from convplan.spec.keras_meanings import OPTIONAL_KEYS
from convplan.spec.model import (
    FIGURES,
    WIRING,
    Block,
    BlockFile,
    Input,
    Network,
    TrainingTable,
    Variant,
    Wiring,
)
from convplan.values import JsonSchema, Model, any_case, keys_of, wording


class _ForToml(GenerateJsonSchema):
    """TOML has no null, and editors read draft 7."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchema:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchema:
        if isinstance(schema.get("default"), int | float | str):
            return super().default_schema(schema)
        return self.generate_inner(schema["schema"])

    def tuple_schema(self, schema: core_schema.TupleSchema) -> JsonSchema:
        made = super().tuple_schema(schema)
        if "prefixItems" in made:
            made["items"] = made.pop("prefixItems")
        return made

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _reference(name: str) -> JsonSchema:
    return {"$ref": f"#/definitions/{name}"}


def _computable(schema: JsonSchema) -> JsonSchema:
    """The schema, with an expression allowed in place of it and of its items."""
    notes: JsonSchema = {key: schema[key] for key in ("description", "default") if key in schema}
    options = [_with_computable_items(option) for option in _options(schema)]
    return {"anyOf": [*options, _reference("expression")], **notes}


def _options(schema: JsonSchema) -> list[JsonSchema]:
    """The alternatives of a union, however it is nested, without their notes."""
    if "anyOf" in schema:
        return [option for member in schema["anyOf"] for option in _options(member)]
    return [{key: value for key, value in schema.items() if key not in ("description", "default")}]


def _with_computable_items(schema: JsonSchema) -> JsonSchema:
    items = schema.get("items")
    if isinstance(items, list):
        return schema | {"items": [_computable(item) for item in items]}
    if items:
        return schema | {"items": _computable(items)}
    return schema


def _table(model: type[Model], computable: bool = False, **nested: JsonSchema) -> JsonSchema:
    """A model's schema. `nested` describes the keys whose tables are validated later."""
    table = model.model_json_schema(schema_generator=_ForToml)
    del table["title"]
    properties = table["properties"]
    for key, value_type in keys_of(model).items():
        properties[key]["description"] = wording(value_type)
        if key in nested:
            properties[key] = nested[key]
        elif computable:
            properties[key] = _computable(properties[key])
    return table


def _table_of(schema: JsonSchema) -> JsonSchema:
    return {"type": "object", "additionalProperties": schema}


def _in_any_case(properties: dict[str, JsonSchema]) -> JsonSchema:
    """A closed table. Editors offer the keys as they are, and accept them in any letter case."""
    patterns = {f"^{any_case([key])}$": schema for key, schema in properties.items()}
    return {"properties": properties, "patternProperties": patterns, "additionalProperties": False}


def _has_any(keys: list[str]) -> JsonSchema:
    """A table with at least one of these keys, in any letter case."""
    return {"not": {"propertyNames": {"not": {"pattern": f"^({any_case(keys)})$"}}}}


def _type_pattern(spellings: list[str]) -> str:
    """A pattern for what `find_kind` reads as one of these: `Conv2d`, `conv_2D`, `CONV`."""
    gap = "([-_ ]|[123][dD])*"
    words = [gap.join(any_case([letter]) for letter in s.replace("_", "")) for s in spellings]
    return f"^{gap}({'|'.join(words)}){gap}$"


def _kinds() -> dict[str, JsonSchema]:
    """The definitions of the kinds: how each `type` is spelled, and the keys that it takes."""
    groups: dict[tuple[type[Layer], tuple[tuple[str, str], ...]], list[str]] = {}
    for spelling in dict.fromkeys([*KINDS, *TYPES]):
        if kind := find_kind(spelling):
            groups.setdefault((kind.model, tuple(kind.keys.items())), []).append(spelling)
    definitions = {}
    for (model, keys), spellings in groups.items():
        name = spellings[0]
        definitions[f"type.{name}"] = {"type": "string", "pattern": _type_pattern(spellings)}
        definitions[f"kind.{name}"] = _settings(name, model, dict(keys))
    return definitions


def _settings(name: str, model: type[Layer], spellings: dict[str, str]) -> JsonSchema:
    """The keys of one kind. `spellings` leads from each spelling to its key."""
    table = _table(model, computable=True)
    own = {spelling: table["properties"][key] for spelling, key in spellings.items()}
    settings = _in_any_case(own)
    for spelling in own:  # say each key once
        pointer = _reference(f"kind.{name}/properties/{spelling}")
        settings["patternProperties"][f"^{any_case([spelling])}$"] = pointer
    settings["patternProperties"][f"^({any_case(WIRING)})$"] = {}
    settings["description"] = table.get("description", "")
    for key in table["required"]:
        if key != "type":
            ways = [spelling for spelling, meant in spellings.items() if meant == key]
            needed = {"anyOf": [{"required": [key]}, _has_any(ways)]}
            if key in OPTIONAL_KEYS:
                has_default = {"pattern": f"^({any_case(OPTIONAL_KEYS[key])})$"}
                needed["anyOf"].append({"properties": {"type": has_default}})
            settings.setdefault("allOf", []).append(needed)
    return settings


def _layer() -> JsonSchema:
    """A layer. Its `type` may be any text here, since it may be a block's name."""
    layer = _table(Wiring, True, type={"anyOf": [{"enum": list(KINDS)}, {"type": "string"}]})
    del layer["required"]
    has_type = {"anyOf": [{"required": ["type"]}, _has_any(["type"])]}
    return layer | {"additionalProperties": True, "allOf": [has_type]}


def _unless_hidden(kind: str) -> JsonSchema:
    """Every layer of this kind takes only the kind's keys, unless a block has the kind's name."""
    spelled = _reference(f"type.{kind}")
    layer = {
        "if": {"properties": {"type": spelled}, "required": ["type"]},
        "then": _reference(f"kind.{kind}"),
    }
    layers = {"layers": {"items": layer}}
    return {
        "if": {"properties": {"blocks": {"propertyNames": {"not": spelled}}}},
        "then": {"properties": {**layers, "blocks": _table_of({"properties": layers})}},
    }


def _without_blocks(kinds: list[str]) -> JsonSchema:
    """Where a spec has no blocks and includes none, each `type` must be a kind."""
    spelled = [_reference(f"type.{kind}") for kind in kinds]
    known = {"anyOf": [{"enum": list(KINDS)}, *spelled, _reference("expression")]}
    return {
        "if": {
            "properties": {
                "blocks": {"maxProperties": 0},
                "include": {"maxItems": 0, "maxLength": 0},
            }
        },
        "then": {"properties": {"layers": {"items": {"properties": {"type": known}}}}},
    }


def schema() -> JsonSchema:
    """The JSON Schema (draft 7) of a spec, or of a file of blocks."""
    definitions = _kinds()
    kinds = [name.removeprefix("kind.") for name in definitions if name.startswith("kind.")]
    layers = {"type": "array", "minItems": 1, "items": _reference("layer")}
    variables = _table_of({"type": ["number", "boolean", "string", "array"]})
    amounts = {figure: {"type": ["number", "string"]} for figure in FIGURES}
    limits = {"type": "object", **_in_any_case(amounts)}
    other_input = {"anyOf": [_table(Input, computable=True) | {"required": []}, {"type": "string"}]}
    variant = _table(
        Variant, vars=variables, input=other_input, inputs=_table_of(other_input), limits=limits
    )
    network = _table(
        Network,
        input=_reference("input"),
        inputs=_table_of(_reference("input")),
        vars=variables,
        layers=layers,
        blocks=_table_of(_table(Block, vars=variables, layers=layers)),
        variants=_table_of(variant),
        limits=limits,
        training=_table(TrainingTable),
    )
    del network["required"]
    needs = [{"required": ["layers", "input"]}, {"required": ["layers", "inputs"]}]
    is_block_file = {
        "propertyNames": {"enum": list(keys_of(BlockFile))},
        "anyOf": [{"required": ["blocks"]}, {"required": ["include"]}],
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "convplan spec",
        **network,
        "oneOf": [*needs, is_block_file],
        **_without_blocks(kinds),
        "allOf": [_unless_hidden(kind) for kind in kinds],
        "definitions": {
            "expression": {"type": "string", "pattern": r"^\$\{[\s\S]*\}$"},
            "input": _table(Input, computable=True),
            "layer": _layer(),
            **definitions,
        },
    }
