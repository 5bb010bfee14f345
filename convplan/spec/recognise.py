"""Telling a spec, even a faulty one, from the other TOML files of a project."""

import re
from pathlib import Path
from typing import Any

from convplan.spec.aliases import find_kind
from convplan.spec.model import misplaced_layers
from convplan.spec.source import MAX_BYTES, Document

_TYPE = re.compile(r"\btype\s*[=:]\W{0,4}(\w+)")
_SHAPE = re.compile(r"\bshape\s*[=:]\s*[\[(]")
_INCLUDED = re.compile(r"zoo:\w+|[^*]+\.toml")


def could_be_spec(data: Document) -> bool:
    """Whether it has any of the keys that a spec needs."""
    has_key = data.keys() & {"layers", "input", "inputs"} or misplaced_layers(data)
    return bool(has_key) or is_spec(data)


def is_spec(data: Document) -> bool:
    """Whether it has an input with a shape, or a layer of a known kind.

    The keys alone prove nothing: other programs have an `[input]` or `layers` too.
    """
    data = {key.lower(): value for key, value in data.items()}  # `Layers` is a faulty spec's
    inputs = [data.get("input")]
    if isinstance(data.get("inputs"), dict):
        inputs += data["inputs"].values()
    if any(isinstance(table, dict) and isinstance(table.get("shape"), list) for table in inputs):
        return True
    owner: Any = data
    if "layers" not in data:
        for key in misplaced_layers(data) or ():
            owner = owner[key]
    layers = owner.get("layers")
    return isinstance(layers, list) and any(
        isinstance(layer, dict) and find_kind(str(layer.get("type"))) for layer in layers
    )


def has_blocks(data: Document) -> bool:
    """Whether it has a block whose layers have a type."""
    blocks = data.get("blocks")
    if not isinstance(blocks, dict):
        return False
    lists = [block.get("layers") for block in blocks.values() if isinstance(block, dict)]
    layers = (layer for items in lists if isinstance(items, list) for layer in items)
    return any(isinstance(layer, dict) and "type" in map(str.lower, layer) for layer in layers)


def is_block_file(data: Document) -> bool:
    """Whether it has no network of its own, but has blocks or only gathers those of other files."""
    if could_be_spec(data):
        return False
    if has_blocks(data):
        return True
    # Other programs have an `include` too.
    items = data.get("include")
    return (
        data.keys() <= {"name", "description", "include"}
        and isinstance(items, list)
        and bool(items)
        and all(_INCLUDED.fullmatch(str(item)) for item in items)
    )


def is_spec_with_bad_syntax(path: str) -> bool:
    """`is_spec` for a file that does not parse, judged by its words."""
    with Path(path).open("rb") as file:
        # Without its zero bytes, a spec that was saved as UTF-16 has its words too.
        text = file.read(MAX_BYTES).replace(b"\0", b"").decode("ascii", errors="ignore")
    return has_words_of_spec(text)


def has_words_of_spec(text: str) -> bool:
    if "input" in text and _SHAPE.search(text):
        return True
    return "layers" in text and any(find_kind(word) for word in set(_TYPE.findall(text)))
