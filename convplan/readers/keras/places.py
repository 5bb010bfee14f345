"""Giving the layers of a Keras model's graph their places in the user's code."""

import sys
from collections.abc import Iterator
from typing import Any

from convplan.graph.code import CallStack, CodeOrigin, Part, Raised
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node
from convplan.patches import Patches
from convplan.readers.inputs import GivenInputs
from convplan.readers.keras.live import FailedCall
from convplan.readers.keras.read import read_keras_model
from convplan.readers.making import Workshop, constructor_of
from convplan.text import described


def read_with_places(model: Any, given: GivenInputs, workshop: Workshop, training: bool) -> Graph:
    """As `read_keras_model`. An exception in a subclassed model's `call` is the graph's error."""
    try:
        with Patches() as patches:
            workshop.outermost = sys._getframe()
            if "keras" in sys.modules and hasattr(sys.modules["keras"], "Layer"):
                workshop.watch_keras(patches)
            graph = read_keras_model(model, given, training)
    except FailedCall as failure:
        return _failed(type(model).__name__, failure.error)
    _add_places(graph, model, workshop)
    return graph


def _failed(name: str, error: Exception) -> Graph:
    graph = Graph(name)
    origin = CodeOrigin(CallStack.of_error(error), raised=Raised.of(error))
    node = Node("call", "forward", origin=origin)
    graph.add(node)
    graph.errors.append(node.finding("model-error", f"raises {described(error)}"))
    return graph


def _add_places(graph: Graph, model: Any, workshop: Workshop) -> None:
    """A node is named after its layer, or it lies in a group that is."""
    origins = dict(_origins(model, _part(model, "", None, workshop), workshop))
    for node in graph.nodes:
        steps = node.name.split(".")
        for length in range(len(steps), 0, -1):
            if origin := origins.get(".".join(steps[:length])) or origins.get(steps[length - 1]):
                node.origin = origin
                break


def _part(layer: Any, path: str, parent: Part | None, workshop: Workshop) -> Part:
    kind = type(layer)
    parameters, constructor = constructor_of(kind)
    made = workshop.made(layer)
    # What can be wrong with a nested model itself is the input that it declares.
    first = next(iter(getattr(layer, "_layers", ())), None)
    if type(first).__name__ == "InputLayer" and workshop.made(first).users:
        made = workshop.made(first)
    return Part(
        path=path,
        class_name=kind.__name__,
        is_stock=kind.__module__.partition(".")[0] == "keras",
        parameters=parameters,
        made=made,
        constructor=constructor,
        parent=parent,
    )


def _origins(model: Any, outer: Part, workshop: Workshop) -> Iterator[tuple[str, CodeOrigin]]:
    for layer in getattr(model, "_layers", ()):
        part = _part(layer, f"{outer.path}.{layer.name}".lstrip("."), outer, workshop)
        origin = CodeOrigin(workshop.called(layer), part=part)
        yield from _origins(layer, part, workshop)
        yield layer.name, origin
        yield part.path, origin
