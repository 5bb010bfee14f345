"""Writing specs in the style of those in the zoo: one layer to a line."""

import json
import re
from collections.abc import Mapping
from typing import Any

from convplan.diagnostics import Location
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
    if re.fullmatch(r"[A-Za-z0-9_-]+", key):
        return key
    return toml_value(key)


def toml_pairs(table: Mapping[str, Any], separator: str = ", ") -> str:
    return separator.join(f"{_key(key)} = {toml_value(value)}" for key, value in table.items())


def _remark(key: str, value: Any) -> str:
    if key == "fixed_input" and value is True:
        return "  # This spec holds for this input only. For another, read the model again."
    return ""


def _body(table: Document) -> str:
    head = {key: value for key, value in table.items() if key not in ("layers", "blocks")}
    layers = "".join(f"  {toml_value(layer)},\n" for layer in table["layers"])
    lines = "\n".join(toml_pairs({key: value}) + _remark(key, value) for key, value in head.items())
    return f"{lines}\n\nlayers = [\n{layers}]\n".lstrip()


def to_toml(data: Document) -> str:
    blocks = [f"[blocks.{_key(name)}]\n{_body(b)}" for name, b in data.get("blocks", {}).items()]
    return "\n".join([_body(data), *blocks])


def with_values(source: Source, values: Mapping[Location, Any]) -> str:
    """The spec's text with these values, and all else as it was written.

    A value that is not there yet must be a key of a table, such as a limit.
    """
    import tomlrt  # only writing needs it

    written = source.text
    if written is None:
        written = to_toml(source.data)
    document = tomlrt.loads(written)
    for (*path, key), value in values.items():
        if path and path[0] not in document:
            document[str(path[0])] = tomlrt.Table.section()
        table: Any = document
        for step in path:
            if isinstance(step, str) and step not in table:
                table[step] = {}
            table = table[step]
        _assign(table, _spelling(table, str(key)), value)
    text = tomlrt.dumps(document).removesuffix("\n") + "\n"
    return text.replace("\n", source.newline)


def _spelling(table: Mapping[str, Any], key: str) -> str:
    """The table's own spelling of a key, which may differ in letter case."""
    if key in table:
        return key
    return next((written for written in table if written.lower() == key), key)


def _assign(container: Any, key: str | int, value: Any) -> None:
    """Change only what differs, so that a list keeps its layout and the comments inside it."""
    old = container[key] if isinstance(key, int) else container.get(key)
    if isinstance(value, list | tuple):
        if isinstance(old, list) and len(old) == len(value):
            for index, item in enumerate(value):
                _assign(old, index, item)
        else:
            container[key] = list(value)
    elif type(old) is not type(value) or old != value:
        container[key] = value
