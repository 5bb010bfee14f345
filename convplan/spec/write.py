"""Writing specs in the style of those in the zoo: one layer to a line."""

import json
import re
from collections.abc import Mapping
from typing import Any

from convplan.diagnostics import Location
from convplan.spec.positions import find
from convplan.spec.source import Document, Source


def toml_value(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{{ {toml_pairs(value)} }}" if value else "{}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(toml_value, value))}]"
    if isinstance(value, float):
        return repr(value)
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else toml_value(key)


def toml_pairs(table: Mapping[str, Any], separator: str = ", ") -> str:
    return separator.join(f"{_key(key)} = {toml_value(value)}" for key, value in table.items())


def _body(table: Document) -> str:
    head = {key: value for key, value in table.items() if key not in ("layers", "blocks")}
    layers = "".join(f"  {toml_value(layer)},\n" for layer in table["layers"])
    lines = toml_pairs(head, "\n")
    return f"{lines}\n\nlayers = [\n{layers}]\n".lstrip()


def to_toml(data: Document) -> str:
    blocks = [f"[blocks.{_key(name)}]\n{_body(b)}" for name, b in data.get("blocks", {}).items()]
    return "\n".join([_body(data), *blocks])


def with_values(source: Source, values: Mapping[Location, Any]) -> str:
    """The spec's text with other values at some places, and all else as it was written."""
    text = to_toml(source.data) if source.text is None else source.text
    places = find(text, values)
    for location in sorted(values, key=lambda at: places[at].value, reverse=True):
        start, end = places[location].value
        text = text[:start] + toml_value(values[location]) + text[end:]
    return text
