"""Writing a graph down as a spec, which expands to the same graph again."""

from typing import Any

from convplan.diagnostics import SpecError
from convplan.graph.formulas import Size, map_sizes
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, Value
from convplan.spec.source import Document
from convplan.spec.tidy import tidy_settings


def describe(graph: Graph) -> Document:
    """The spec of a graph, one layer to an entry. Raises SpecError where settings are not valid."""
    if any(node.layer is None for node in graph.nodes):
        raise SpecError(graph.errors)
    document: Document = {}
    if graph.name:
        document["name"] = graph.name
    if graph.description:
        document["description"] = graph.description
    if graph.dtype != "float32":
        document["dtype"] = graph.dtype
    inputs = {value.name: _input(graph, value) for value in graph.inputs}
    document |= inputs if list(inputs) == ["input"] else {"inputs": inputs}
    if graph.conditions.fixed:
        document["fixed_input"] = True
    elif graph.conditions.assumed:
        document["conditions"] = list(dict.fromkeys(map(_expression, graph.conditions.assumed)))
    if graph.unused_params:
        document["unused_params"] = graph.unused_params
    layers, previous = [], graph.inputs[0]
    for node in graph.nodes:
        layers.append(_entry(node, previous))
        previous = node.output
    if list(graph.outputs.values()) != [previous]:
        document["outputs"] = [value.name for value in graph.outputs.values()]
    return document | {"layers": layers}


def _input(graph: Graph, value: Value) -> Document:
    assert value.shape, "a model's inputs have shapes"
    table = {"shape": list(value.shape.dims), "layout": value.shape.layout or "none"}
    if value in graph.input_dtypes:
        table["dtype"] = graph.input_dtypes[value]
    return table


def _entry(node: Node, previous: Value) -> Document:
    assert node.layer, "checked by the caller"
    entry: Document = {"type": node.type, "name": node.name}
    if node.inputs and node.inputs != (previous,):
        names = [value.name for value in node.inputs]
        entry["from"] = names[0] if len(names) == 1 else names
    entry |= tidy_settings(node.layer, node.inputs[0].shape if node.inputs else None)
    if node.like:
        entry["like"] = node.like.name
    if node.computed:
        for key, setting in node.computed.settings.items():
            entry[key] = _as_lists(map_sizes(setting, _expression))
    if owner := node.shares:
        entry["weights_from"] = owner.name
    elif node.borrowed:
        entry["weights_from"] = {weight: value.name for weight, value in node.borrowed.items()}
    return entry


def _expression(size: Size) -> str:
    return f"${{{size.text(lambda value: value.name)}}}"


def _as_lists(setting: Any) -> Any:
    return list(map(_as_lists, setting)) if isinstance(setting, tuple) else setting
