"""The types of a spec's values, and pydantic's errors put in a spec writer's words.

Each type is an ordinary pydantic type. Its wording completes the sentence "kernel must be …",
and is shown in errors, in the JSON Schema and in the reference. To declare a new one:

    Shifts = Annotated[ListOf[Integer], Takes("a list of whole numbers")]
    Reduction = Annotated[str, word("sum", "mean", average="mean")]

A key that may be left out is declared as `Shifts | None = None`. Errors are worded key by key,
so a model has no validators that span several keys.
"""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from functools import cache
from typing import Annotated, Any, Literal, TypeVar, get_args, get_type_hints

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    TypeAdapter,
    ValidationError,
)
from pydantic_core import CoreSchema, ErrorDetails, core_schema

from convplan.diagnostics import Diagnostic, Location, SpecError
from convplan.dtypes import BYTES_PER_VALUE
from convplan.geometry import MAX_RANK, MAX_SIZE, SPATIAL, is_layout
from convplan.text import DidYouMean, listed, nearest, quoted, suggest

JsonSchema = dict[str, Any]
ValueType = Any
"""One of the types below, such as `Count`, where it is passed as a value."""

T = TypeVar("T")


class Model(BaseModel):
    """Strict, frozen, closed to unknown keys, and built on first use to keep start-up short."""

    model_config = ConfigDict(strict=True, frozen=True, extra="forbid", defer_build=True)


class WrongValue(ValueError):
    """A value that its type refuses: what was expected in its place, and how to mend it."""

    def __init__(self, expected: str, help: str | None = None) -> None:
        super().__init__(expected)
        self.expected = expected
        self.help = help


class Takes:
    """The last annotation of a type, which gives its wording. Each type needs one of its own.

    It also keeps the schema that pydantic builds for the type. Many fields share a type, and
    building it again for each would slow start-up.
    """

    def __init__(self, expected: str) -> None:
        self.expected = expected
        self._schema: CoreSchema | None = None

    def __get_pydantic_core_schema__(self, base: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        if self._schema is None:
            self._schema = self._build(base, handler)
        return copy(self._schema)

    def _build(self, base: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return handler(base)


class Words(Takes):
    """The annotation that makes a `str` one of some fixed words, in any letter case."""

    def __init__(self, words: tuple[str, ...], synonyms: Mapping[str, str]) -> None:
        super().__init__(listed((f'"{word}"' for word in words), "or"))
        self.words = words
        self.meanings = {**synonyms, **{word: word for word in words}}

    def normalise(self, value: object) -> object:
        if not isinstance(value, str):
            return value
        spelled = value.strip().lower().replace("-", "_")
        return self.meanings.get(spelled, spelled)

    def _build(self, base: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        choice = core_schema.literal_schema(list(self.words))
        return core_schema.no_info_before_validator_function(self.normalise, choice)

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchema:
        # Editors offer the words of the first option, and accept the spellings of the second.
        spellings = any_case(self.meanings).replace("_", "[-_]")
        spelled = {"type": "string", "pattern": rf"^\s*({spellings})\s*$"}
        return {"anyOf": [{"enum": list(self.words)}, spelled]}


def word(*words: str, **synonyms: str) -> Words:
    """A choice of words. Each keyword is another spelling of the word that it is set to."""
    return Words(words, synonyms)


def any_case(words: Iterable[str]) -> str:
    """A pattern for any of these plain words. JSON Schema has no flag to ignore letter case."""
    return re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", "|".join(words))


def plain_int(value: Any) -> Any:
    """Turn NumPy's integers, and the like, into Python's."""
    if isinstance(value, int) or not hasattr(value, "__index__"):
        return value
    try:
        return value.__index__()
    except TypeError:  # an array has the method, but is no integer
        return value


def _whole_as_int(value: object) -> object:
    # 0.07 * 100 is 7.000000000000001 in binary, and is meant as 7.
    if isinstance(value, float) and math.isfinite(value) and abs(value - round(value)) < 1e-9:
        return round(value)
    return plain_int(value)


def _list_as_tuple(value: object) -> object:
    return tuple(value) if isinstance(value, list) else value


def _name_as_tuple(value: object) -> object:
    return (value,) if isinstance(value, str) else _list_as_tuple(value)


def _capitals(value: object) -> object:
    return value.strip().upper() if isinstance(value, str) else value


def _check_name(name: str) -> str:
    # With min_length, pydantic would also refuse the undecodable bytes that a file's name may hold.
    if not name:
        raise ValueError("empty")
    return name


def _check_layout(layout: str) -> str:
    if not is_layout(layout):
        raise ValueError("not a layout")
    return layout


def _check_any_layout(layout: str) -> str:
    return "" if layout in ("", "NONE") else _check_layout(layout)


# The parts that types are made of. They have no wording of their own.
WHOLE = BeforeValidator(_whole_as_int)
"""After an `int` and its bounds: accepts 32.0 for 32."""
LIST = BeforeValidator(_list_as_tuple)
"""After a `tuple` and its bounds: accepts a list, which is all that TOML has."""
CAPITALS = BeforeValidator(_capitals)

ListOf = Annotated[tuple[T, ...], Field(min_length=1), LIST]
"""A list of any length but 0."""
PerAxis = Annotated[tuple[T, ...], Field(min_length=1, max_length=3), LIST]
"""A list with an item for each spatial axis."""

Flag = Annotated[bool, Takes("true or false")]
Text = Annotated[str, Takes("text in quotes")]
Name = Annotated[str, AfterValidator(_check_name), Takes("a name in quotes")]
ONE_OR_MORE = BeforeValidator(_name_as_tuple, json_schema_input_type=str | list[str])
Names = Annotated[
    tuple[Name, ...], Field(min_length=1), ONE_OR_MORE, Takes("a name or a list of names")
]
RuleNames = Annotated[tuple[Name, ...], ONE_OR_MORE, Takes("a list of rule names")]

Count = Annotated[int, Field(ge=1, le=MAX_SIZE), WHOLE, Takes("a whole number of at least 1")]
Natural = Annotated[int, Field(ge=0, le=MAX_SIZE), WHOLE, Takes("a whole number from 0")]
Integer = Annotated[int, Field(ge=-MAX_SIZE, le=MAX_SIZE), WHOLE, Takes("a whole number")]
Number = Annotated[float, Field(ge=-MAX_SIZE, le=MAX_SIZE, allow_inf_nan=False), Takes("a number")]
Positive = Annotated[
    float, Field(gt=0, le=MAX_SIZE, allow_inf_nan=False), Takes("a number above 0")
]
Unbounded = Annotated[float, Takes("a number, which may be inf or -inf")]
Rate = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False), Takes("a number from 0 to 1")]
Integers = Annotated[Integer | ListOf[Integer], Takes("a whole number, or a list of them")]

Sizes = Annotated[Count | PerAxis[Count], Takes("a whole number of at least 1, or one per axis")]
Offsets = Annotated[Natural | PerAxis[Natural], Takes("a whole number from 0, or one per axis")]
Dimensions = Annotated[
    tuple[Count, ...],
    Field(min_length=1, max_length=5),
    LIST,
    Takes("a list of sizes, each a whole number of at least 1"),
]
Pattern = Annotated[
    tuple[Count | Annotated[Literal[-1], WHOLE], ...],
    Field(min_length=1),
    LIST,
    Takes("a list of sizes, each at least 1 or else -1"),
]

_MARGINS = "a whole number from 0, one per axis, a [before, after] pair per axis"
_PADDING_WORD = word("valid", "same", "half", "causal", "full")
_Pair = Annotated[tuple[Natural, Natural], LIST]
Margins = Annotated[Natural | PerAxis[Natural | _Pair], Takes(_MARGINS)]
Padding = Annotated[
    Margins | Annotated[str, _PADDING_WORD], Takes(f"{_MARGINS}, {_PADDING_WORD.expected}")
]

Layout = Annotated[
    str,
    AfterValidator(_check_layout),
    CAPITALS,
    Takes(
        'a layout such as "HWC" or "NCL": N (optional) first, up to three of D H W L T F, '
        "and C before or after those"
    ),
]
AnyLayout = Annotated[
    str,
    AfterValidator(_check_any_layout),
    CAPITALS,
    Takes(
        'a layout such as "HWC" or "NCL": N (optional) first, up to three of D H W L T F, '
        'and C before or after those; or "none"'
    ),
]
AnyShape = Annotated[
    tuple[Count, ...],
    Field(max_length=MAX_RANK),
    LIST,
    Takes("a list of sizes, each a whole number of at least 1"),
]
Dtype = Annotated[str, word(*BYTES_PER_VALUE)]
Axis = Annotated[
    str,
    Field(pattern=f"^[C{SPATIAL}c{SPATIAL.lower()}]$"),
    CAPITALS,
    Takes('a letter of the layout other than N, such as "C" or "H"'),
]
AnyAxis = Annotated[
    Axis | Integer, Takes('an axis, as a letter of the layout ("C") or as a position (-1)')
]
Axes = Annotated[
    AnyAxis | ListOf[AnyAxis], Takes('an axis or a list of axes, as letters ("C") or positions')
]

MaybeCount = Count | None
MaybeName = Name | None
MaybeSizes = Sizes | None

M = TypeVar("M", bound=Model)


@cache
def keys_of(model: type[Model]) -> dict[str, ValueType]:
    """A model's keys as a spec spells them, and the type of each."""
    types = get_type_hints(model, include_extras=True)
    return {field.alias or name: types[name] for name, field in model.model_fields.items()}


def _annotations(value_type: ValueType) -> Iterator[object]:
    """The annotations of a type and of its parts, the outermost and latest first."""
    parts = get_args(value_type)
    if hasattr(value_type, "__metadata__"):  # Annotated[base, ...]
        yield from reversed(parts[1:])
        parts = parts[:1]
    for part in parts:
        yield from _annotations(part)


def wording(value_type: ValueType) -> str:
    """What a type takes, such as "a number above 0"."""
    for annotation in _annotations(value_type):
        if isinstance(annotation, Takes):
            return annotation.expected
    raise TypeError(f"{value_type} has no wording: annotate it with Takes()")


@cache
def _adapter(value_type: ValueType) -> TypeAdapter[Any]:
    return TypeAdapter(value_type, config=ConfigDict(strict=True))


def parse(value_type: ValueType, value: object) -> Any:
    """Validate one value as a model's field would be, or raise WrongValue."""
    if value is None:  # it stands for a key that is left out, and can't be given
        raise WrongValue(wording(value_type))
    try:
        return _adapter(value_type).validate_python(value)
    except ValidationError as error:
        details = error.errors(include_url=False)
    expected = _broken_limit(details) or wording(value_type)
    raise WrongValue(expected, _help(value_type, value, details))


def _broken_limit(details: list[ErrorDetails]) -> str | None:
    """The limit that a value breaks, if it is one that the types' wording leaves out."""
    expected = None
    for detail in details:
        context = detail.get("ctx", {})
        bound = context.get("le", context.get("ge", 0))
        if isinstance(context.get("error"), WrongValue):
            return str(context["error"].expected)
        beyond_floats = detail["type"] == "float_type" and type(detail["input"]) is int
        beyond_bound = type(bound) is float and abs(bound) == MAX_SIZE
        if detail["type"] == "finite_number" or beyond_floats or beyond_bound:
            return "a finite number of at most 2^40"
        if bound == MAX_SIZE:
            expected = "at most 2^40"
    return expected


def _help(value_type: ValueType, value: object, details: list[ErrorDetails]) -> str | None:
    if isinstance(value, str):
        for annotation in _annotations(value_type):
            if isinstance(annotation, Words):
                match = nearest(str(annotation.normalise(value)), annotation.words)
                return DidYouMean(value, match) if match else None
    if any(detail["type"] == "int_type" and type(detail["input"]) is float for detail in details):
        try:
            _adapter(value_type).validate_python(_rounded_down(value))
        except (ValueError, OverflowError, RecursionError):  # rounding would not mend it
            return None
        return "round it with round(), ceil() or divisible()"
    return None


def _rounded_down(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_rounded_down(item) for item in value]
    return math.floor(value) if isinstance(value, float) else value


def validate(
    model: type[M], data: Mapping[str, Any], at: Location, owner: str, also: tuple[str, ...] = ()
) -> M:
    """Build a model, or raise SpecError. `also` names valid keys that are read elsewhere."""
    if all(value is not None for value in data.values()):
        try:
            return model.model_validate(dict(data))
        except ValidationError:
            pass  # each key is now checked by itself, to word its fault
    keys = keys_of(model)
    unknown = [str(key) for key in data if key not in keys][:20]
    meant = {nearest(key, keys) for key in unknown}
    found = []
    for key, field in zip(keys, model.model_fields.values(), strict=True):
        if key in data:
            try:
                parse(keys[key], data[key])
            except WrongValue as error:
                found.append(wrong_value(key, data[key], error, (*at, key)))
        elif field.is_required() and key not in meant:
            help = f"add {key}: {wording(keys[key])}"
            found.append(Diagnostic("missing-key", f"{owner} needs {key}", at, help))
    for key in unknown:
        help = suggest(key, dict.fromkeys([*keys, *also]), "keys")
        message = f"{owner} has no key {quoted(key)}"
        found.append(Diagnostic("unknown-key", message, (*at, key), help, on_key=True))
    raise SpecError(found)


def wrong_value(key: str, value: object, error: WrongValue, at: Location) -> Diagnostic:
    help = error.help
    if isinstance(value, str) and help is None:
        if "$" in value or value.startswith("{"):
            help = 'an expression must be the whole value, as in "${2 * width}"'
        elif value.strip().lower() in ("true", "false") or value.strip().isdigit():
            help = f"write it without quotes: {value.strip().lower()}"
        elif value.isidentifier() and "number" in error.expected:
            help = f'if you mean a var, write "${{{value}}}"'
    message = f"{key} must be {error.expected}, not {quoted(value)}"
    return Diagnostic("wrong-value", message, at, help)
