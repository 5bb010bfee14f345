"""Layers in the short form `conv:20,k=5,s=2`."""

import re
from typing import Any

from convplan.calculator.typed import TypedLayer
from convplan.diagnostics import CallError
from convplan.spec.aliases import Kind, find_kind
from convplan.spec.arguments import parse_value, split_items
from convplan.spec.source import Document
from convplan.text import quoted

_TUPLE = re.compile(r"\(([-\d, ]+)\)")
_SHORT_KEYS = {
    "k": "kernel",
    "f": "kernel",
    "s": "stride",
    "p": "padding",
    "pad": "padding",
    "d": "dilation",
    "g": "groups",
}
_FIRST_KEYS = {
    "crop": "size",
    "dropout": "rate",
    "elu": "alpha",
    "leaky_relu": "slope",
    "lrn": "size",
    "pad": "padding",
    "permute": "layout",
    "rescale": "scale",
    "slice": "start",
    "softmax": "axis",
    "upsample": "scale",
}
"""What a bare value stands for in the kinds that require no key."""


def read_short_form(word: str) -> TypedLayer:
    word = _TUPLE.sub(r"[\1]", word)
    spelling, _, rest = word.partition(":")
    is_plain_pool = spelling.strip().lower() == "pool"
    table: Document = {"type": spelling}
    if is_plain_pool:
        table["type"] = "max_pool"
    spans = {"type": (0, len(spelling))}
    kind = find_kind(table["type"])
    items = split_items(rest)
    if kind is None:  # the planner names the unknown type, and needs no bare value for that
        items = [item for item in items if "=" in item]
        keys = list(map(_typed_key, items))
    else:
        keys = _keys(word, items, kind)
    end = len(spelling) + 1
    for key, item in zip(keys, items, strict=True):
        if key in table:
            raise CallError(f"in {word}, {key} is given twice")
        start = word.index(item, end)
        end = start + len(item)
        table[key] = _value(key, item.split("=", 1)[-1])
        spans[key] = (start, end)
    if kind and is_plain_pool and "kernel" not in [kind.keys.get(key.lower()) for key in keys]:
        table["kernel"] = 2
    return TypedLayer(table, spans)


def _typed_key(item: str) -> str:
    return item.partition("=")[0].strip()


def _keys(word: str, items: list[str], kind: Kind) -> list[str]:
    """The key that each item gives."""
    typed = [_typed_key(item) for item in items if "=" in item]
    named = {key: _long_key(key, kind) for key in typed}
    if "K" in named and "F" in named and "filters" in kind.keys:
        named["K"] = "filters"  # a common notation: K filters of size F
    taken = {kind.keys.get(key.lower()) for key in named.values()}
    free = [key for key in _bare_keys(kind) if key not in taken]
    keys = []
    for item in items:
        if "=" in item:
            keys.append(named[_typed_key(item)])
        elif free:
            keys.append(free.pop(0))
        else:
            key = "stride" if "stride" in kind.keys else "KEY"
            raise CallError(f"in {word}, {quoted(item)} needs a key, as in {key}={item}")
    return keys


def _long_key(key: str, kind: Kind) -> str:
    if key.lower() in kind.keys:
        return key
    long_key = _SHORT_KEYS.get(key.lower(), key)
    return long_key if long_key in kind.keys else key


def _bare_keys(kind: Kind) -> list[str]:
    """The keys that values without one fill, in order. Filters come before the kernel."""
    if kind.name in _FIRST_KEYS:
        return [_FIRST_KEYS[kind.name]]
    fields = kind.model.model_fields
    required = [key for key, field in fields.items() if field.is_required() and key != "type"]
    return sorted(required, key=lambda key: key == "kernel")


def _value(key: str, text: str) -> Any:
    value = parse_value(text)
    if key in ("shape", "expect") and isinstance(value, int):
        return [value]
    if key == "from" and isinstance(value, str):
        return re.split(r"\s*[+,]\s*", text.strip("[] "))
    return value
