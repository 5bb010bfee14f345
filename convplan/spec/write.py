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
    """The spec's text with these values, and all else as it was written.

    A value that is not there yet must be a key of a top-level table, such as a limit.
    """
    text = to_toml(source.data) if source.text is None else source.text
    for location, value in values.items():
        places, pair = find(text, [location]), toml_pairs({str(location[-1]): value})
        table = places.get(location[:1])
        if location in places:
            (start, end), new = places[location].value, toml_value(value)
        elif table is None:
            start, end, new = len(text), len(text), f"\n[{location[0]}]\n{pair}\n"
        elif text[table.value[0]] == "[":  # a header
            start, end, new = table.value[1], table.value[1], f"\n{pair}"
        elif text[table.value[0]] == "{":
            start, end, new = table.value[0] + 1, table.value[0] + 1, f" {pair},"
        else:  # dotted keys
            start, end, new = table.key[0], table.key[0], f"{location[0]}.{pair}\n"
        text = text[:start] + new + text[end:]
    return text
