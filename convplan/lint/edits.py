"""Changes to a spec, in words and as a request to plan."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from convplan.diagnostics import Location
from convplan.graph.nodes import Node
from convplan.planner.expansion import Request, entry_of
from convplan.spec.model import Spec
from convplan.spec.source import Document
from convplan.spec.write import toml_pairs, toml_value
from convplan.text import listed


class Fix(NamedTuple):
    text: str
    request: Request


def _edited(value: Any, at: Location, changes: Document, before: Sequence[Document]) -> Any:
    """A copy with new keys in the table at `at`, and new entries before that table."""
    step, rest = at[0], at[1:]
    inner = _edited(value[step], rest, changes, before) if rest else {**value[step], **changes}
    if isinstance(step, str):
        return {**value, step: inner}
    return [*value[:step], *before, inner, *value[step + 1 :]]


def set_keys(request: Request, nodes: Sequence[Node], failing: Node, **changes: Any) -> Fix:
    """Give some layers new values. Keys keep the spelling that the spec has for them."""
    data, spelled = request.spec.data, changes
    entries = {entry_of(node): node for node in nodes}  # a block's line is named by its last use
    for entry in entries:
        spelled = {entry.written(key): value for key, value in changes.items()}
        data = _edited(data, entry.location, spelled, ())
    where = "" if nodes == [failing] else f" on {listed(node.name for node in entries.values())}"
    return Fix(f"set {toml_pairs(spelled, ' and ')}{where}", request._replace(spec=Spec(data)))


def insert_before(request: Request, node: Node, layer: Document) -> Fix:
    text = f"put {toml_value(layer)} before it"
    changes = {}
    if "from" in entry_of(node).wiring:
        layer = layer | {"name": f"{layer['type']}_out", "from": entry_of(node).wiring["from"]}
        changes = {"from": layer["name"]}
        text = f"put {toml_value(layer)} before it and set {toml_pairs(changes)}"
    data = _edited(request.spec.data, entry_of(node).location, changes, [layer])
    return Fix(text, request._replace(spec=Spec(data)))


def reroute(request: Request, join: Node, index: int, layer: Document, why: str) -> Fix:
    """Pass one input of a join through a new layer."""
    sources = list(entry_of(join).wiring["from"])
    old, new = sources[index], f"{sources[index]}_{layer['type']}"
    sources[index] = new
    layer = {"type": layer["type"], "name": new, "from": old} | layer
    data = _edited(request.spec.data, entry_of(join).location, {"from": sources}, [layer])
    text = f"{why}: put {toml_value(layer)} before the join and set from = {toml_value(sources)}"
    return Fix(text, request._replace(spec=Spec(data)))
