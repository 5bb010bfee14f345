"""The values that a spec's keys take, and pydantic's errors put in a spec writer's words."""

import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import core_schema

from convplan.diagnostics import Diagnostic, Location, SpecError
from convplan.geometry import MAX_SIZE, SPATIAL, Dims, Pair, is_layout
from convplan.text import listed, nearest, quoted, suggest

JsonSchema = dict[str, Any]


class Model(BaseModel):
    """Frozen, closed to unknown keys, and built on first use, which keeps start-up short."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class WrongValue(ValueError):
    """Raised by a parser. Without `expected`, the key's general description is used."""

    def __init__(self, expected: str = "", help: str | None = None) -> None:
        super().__init__(expected)
        self.expected = expected
        self.help = help


class Takes:
    """What a key takes: in words, as JSON Schema, and as the function that parses it."""

    def __init__(self, expected: str, schema: JsonSchema, parse: Callable[[Any], Any]) -> None:
        self.expected = expected
        self.schema = schema
        self._parse = parse

    def __call__(self, value: Any) -> Any:
        try:
            return self._parse(value)
        except WrongValue as error:
            raise WrongValue(error.expected or self.expected, error.help) from None

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_plain_validator_function(self)


def whole(value: Any, least: int = 1) -> int:
    # 0.07 * 100 is 7.000000000000001 in binary, and is meant as 7.
    if type(value) is float and math.isfinite(value) and abs(value - round(value)) < 1e-9:
        value = round(value)
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        fraction = type(value) is float and value > least
        raise WrongValue(help="round it with round(), ceil() or divisible()" if fraction else None)
    if abs(value) > MAX_SIZE:
        raise WrongValue("at most 2^40")
    return int(value)


def number(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise WrongValue
    if not abs(value) <= MAX_SIZE:
        raise WrongValue("a finite number of at most 2^40")
    return float(value)


def positive(value: Any) -> float:
    return only(number(value), number(value) > 0)


T = TypeVar("T")


def only(value: T, condition: object) -> T:
    if not condition:
        raise WrongValue
    return value


def each(value: Any, parse: Callable[[Any], T], most: float = math.inf) -> tuple[T, ...]:
    only(value, isinstance(value, list | tuple) and 0 < len(value) <= most)
    return tuple(parse(item) for item in value)


def one_or_each(value: Any, parse: Callable[[Any], T], most: float = 3) -> T | tuple[T, ...]:
    return each(value, parse, most) if isinstance(value, list | tuple) else parse(value)


def one_or_list(schema: JsonSchema) -> JsonSchema:
    return {"anyOf": [schema, {"type": "array", "items": schema}]}


def word(*words: str, **synonyms: str) -> Takes:
    """One of some fixed words, in any letter case."""
    meanings = {**synonyms, **{w: w for w in words}}

    def parse(value: Any) -> str:
        spelled = only(value, isinstance(value, str)).strip().lower().replace("-", "_")
        if spelled not in meanings:
            match = nearest(spelled, words)
            raise WrongValue(help=match and f'did you mean "{match}"?')
        return meanings[spelled]

    return Takes(listed((f'"{w}"' for w in words), "or"), {"enum": list(meanings)}, parse)


def _name(value: Any) -> str:
    return str(only(value, isinstance(value, str) and value))


def _names(value: Any) -> tuple[str, ...]:
    return each([value] if isinstance(value, str) else value, _name)


def _layout(value: Any) -> str:
    return only(_name(value).strip().upper(), is_layout(value.strip().upper()))


def _axis(value: Any) -> str:
    return only(_name(value).upper(), value.upper() in {"C", *SPATIAL})


def _margin(value: Any) -> int | Pair:
    if not isinstance(value, list | tuple):
        return whole(value, 0)
    before, after = only(value, len(value) == 2)
    return whole(before, 0), whole(after, 0)


def _padding(value: Any) -> Any:
    if isinstance(value, str):
        try:
            return _PADDING_WORD(value)
        except WrongValue as error:
            raise WrongValue(help=error.help) from None
    return one_or_each(value, _margin)


def _integer(least: int) -> JsonSchema:
    return {"type": "integer", "minimum": least}


_PADDING_WORD = word("valid", "same", "half", "causal", "full")
_STRING: JsonSchema = {"type": "string"}
_NUMBER: JsonSchema = {"type": "number"}
_MARGINS = one_or_list(one_or_list(_integer(0)))
_MARGINS_EXPECTED = "a whole number from 0, one per axis, a [before, after] pair per axis"

FLAG = Takes("true or false", {"type": "boolean"}, lambda v: only(v, isinstance(v, bool)))
TEXT = Takes("text in quotes", _STRING, lambda v: only(v, isinstance(v, str)))
NAME = Takes("a name in quotes", _STRING, _name)
NAMES = Takes("a name or a list of names", one_or_list(_STRING), _names)
RULES = Takes("a list of rule names", one_or_list(_STRING), lambda v: () if v == [] else _names(v))
COUNT = Takes("a whole number of at least 1", _integer(1), whole)
NATURAL = Takes("a whole number from 0", _integer(0), lambda v: whole(v, 0))
INTEGER = Takes("a whole number", {"type": "integer"}, lambda v: whole(v, -MAX_SIZE))
NUMBER = Takes("a number", _NUMBER, number)
POSITIVE = Takes("a number above 0", _NUMBER, positive)
RATE = Takes("a number from 0 to 1", _NUMBER, lambda v: only(number(v), 0 <= v <= 1))
SIZES = Takes(
    "a whole number of at least 1, or one per axis",
    one_or_list(_integer(1)),
    lambda v: one_or_each(v, whole),
)
OFFSETS = Takes(
    "a whole number from 0, or one per axis",
    one_or_list(_integer(0)),
    lambda v: one_or_each(v, lambda item: whole(item, 0)),
)
PATTERN = Takes(
    "a list of sizes, each at least 1 or else -1",
    {"type": "array", "items": _integer(-1)},
    lambda v: each(v, lambda item: only(whole(item, -1), item != 0), 6),
)
MARGINS = Takes(_MARGINS_EXPECTED, _MARGINS, lambda v: one_or_each(v, _margin))
PADDING = Takes(
    f"{_MARGINS_EXPECTED}, {_PADDING_WORD.expected}",
    {"anyOf": [_MARGINS, _PADDING_WORD.schema]},
    _padding,
)
LAYOUT = Takes(
    'a layout such as "HWC" or "NCL": N (optional) first, up to three of D H W L T, '
    "and C before or after those",
    _STRING,
    _layout,
)
AXIS = Takes('a letter of the layout other than N, such as "C" or "H"', _STRING, _axis)

Margins = int | tuple[int | Pair, ...]

Flag = Annotated[bool, FLAG]
Count = Annotated[int, COUNT]
MaybeCount = Annotated[int | None, COUNT]
MaybeName = Annotated[str | None, NAME]
Number = Annotated[float, NUMBER]
Positive = Annotated[float, POSITIVE]
Sizes = Annotated[int | Dims, SIZES]
MaybeSizes = Annotated[int | Dims | None, SIZES]
Padding = Annotated[Margins | str, PADDING]
Axis = Annotated[str, AXIS]

M = TypeVar("M", bound=Model)


def keys_of(model: type[Model]) -> dict[str, Takes]:
    """A model's keys as a spec spells them, and what each takes."""
    return {
        field.alias or name: next(item for item in field.metadata if isinstance(item, Takes))
        for name, field in model.model_fields.items()
    }


def validate(
    model: type[M], data: Mapping[str, Any], at: Location, owner: str, also: tuple[str, ...] = ()
) -> M:
    """Build a model, or raise SpecError. `also` names valid keys that are read elsewhere."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        details = error.errors(include_url=False)
    keys = keys_of(model)
    unknown = [str(key) for key in data if key not in keys]
    meant = {nearest(key, keys) for key in unknown[:20]}
    found = []
    for detail in details:
        key = str(detail["loc"][0])
        if detail["type"] == "missing":
            if key not in meant:
                help = f"add {key}: {keys[key].expected}"
                found.append(Diagnostic("missing-key", f"{owner} needs {key}", at, help))
        elif key in keys:
            found.append(wrong_value(key, detail["input"], detail["ctx"]["error"], (*at, key)))
    for key in unknown[:20]:
        help = suggest(key, dict.fromkeys([*keys, *also]), "keys")
        message = f"{owner} has no key {quoted(key)}"
        found.append(Diagnostic("unknown-key", message, (*at, key), help, on_key=True))
    raise SpecError(found)


def wrong_value(key: str, value: Any, error: WrongValue, at: Location) -> Diagnostic:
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
