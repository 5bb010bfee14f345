"""Writing a graph down as a spec, which expands to the same graph again."""

from collections.abc import Callable, Sequence
from typing import Any

from convplan.diagnostics import SpecError
from convplan.graph.formulas import Size, map_sizes
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, Value
from convplan.spec.source import Document
from convplan.spec.tidy import tidy_settings
from convplan.training.weights import wholly_frozen

NameOf = Callable[[Value], str]
"""What the spec calls each tensor."""


def describe(graph: Graph) -> Document:
    """The spec of a graph, one layer to an entry. Raises SpecError where settings are not valid."""
    if any(node.layer is None for node in graph.nodes):
        raise SpecError(graph.errors)
    layers, previous = [], graph.inputs[0]
    for node in graph.nodes:
        entry = {"type": node.type, "name": node.name} | describe_layer(node, _own_name)
        if node.inputs == (previous,):
            del entry["from"]
        layers.append(entry)
        previous = node.output
    return describe_network(graph, layers, _own_name)


def describe_network(graph: Graph, layers: list[Document], name_of: NameOf) -> Document:
    """A spec with these layers, and all else that it must say of the graph."""
    document: Document = {}
    if graph.name:
        document["name"] = graph.name
    if graph.description:
        document["description"] = graph.description
    if graph.dtype != "float32":
        document["dtype"] = graph.dtype
    inputs = {value.name: _input(graph, value) for value in graph.inputs}
    if list(inputs) == ["input"]:
        document |= inputs
    else:
        document["inputs"] = inputs
    if graph.holds_for_one_input:
        document["fixed_input"] = True
    elif graph.conditions.assumed:
        conditions = (_expression(size, name_of) for size in graph.conditions.assumed)
        document["conditions"] = list(dict.fromkeys(conditions))
    if graph.unused_params:
        document["unused_params"] = graph.unused_params
    if list(graph.outputs.values()) != [node.output for node in graph.nodes[-1:]]:
        document["outputs"] = list(map(name_of, graph.outputs.values()))
    document["layers"] = layers
    if not graph.errors and (frozen := wholly_frozen(graph)):
        document["training"] = {"frozen": frozen}
    return document


def _input(graph: Graph, value: Value) -> Document:
    assert value.shape, "a model's inputs have shapes"
    table = {"shape": list(value.shape.dims), "layout": value.shape.layout or "none"}
    if value in graph.input_dtypes:
        table["dtype"] = graph.input_dtypes[value]
    return table


def describe_layer(node: Node, name_of: NameOf) -> Document:
    """A layer's entry, without its name."""
    assert node.layer, "only a layer with valid settings can be described"
    entry: Document = {"type": node.type}
    x = None
    if node.inputs:
        entry["from"] = sources_value(list(map(name_of, node.inputs)))
        x = node.inputs[0].shape
    entry |= tidy_settings(node.layer, x)
    if node.like:
        entry["like"] = name_of(node.like)
    if node.computed:
        for key, setting in node.computed.settings.items():
            entry[key] = _as_lists(map_sizes(setting, lambda size: _expression(size, name_of)))
    if owner := node.shares:
        entry["weights_from"] = name_of(Value(owner))  # the layer itself, not one of its outputs
    elif node.borrowed:
        entry["weights_from"] = {weight: name_of(x) for weight, x in node.borrowed.items()}
    return entry


def sources_value(names: Sequence[str]) -> str | list[str]:
    """The value of `from`."""
    return names[0] if len(names) == 1 else list(names)


def _own_name(value: Value) -> str:
    return value.name


def _expression(size: Size, name_of: NameOf) -> str:
    return f"${{{size.text(name_of)}}}"


def _as_lists(setting: Any) -> Any:
    if isinstance(setting, tuple):
        return list(map(_as_lists, setting))
    return setting
