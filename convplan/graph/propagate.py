"""The one walk that takes shapes through layers: as a graph is built, and again at other sizes."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from convplan.diagnostics import LayerError
from convplan.geometry import Shape
from convplan.graph.nodes import Node, Value
from convplan.layers import Layer
from convplan.layers.base import Weights
from convplan.text import dims, listed

if TYPE_CHECKING:
    from convplan.graph.graph import Graph

ShapeOf = Callable[[Value], Shape]


def settings_at(node: Node, shape_of: ShapeOf) -> Layer:
    """A layer's settings, with those that follow other tensors' sizes computed anew."""
    assert node.layer, "a layer with wrong settings is never worked out"
    if node.computed:
        return node.computed.layer_at(node.layer, shape_of)
    return node.layer


def output_shapes(node: Node, shape_of: ShapeOf) -> tuple[Shape, ...]:
    """The shapes of a layer's outputs. Raises LayerError where it can't take its inputs."""
    layer = settings_at(node, shape_of)
    inputs = [shape_of(value) for value in node.operands]
    outputs = layer.outputs(inputs)
    if node.borrowed:
        check_borrowed(layer.arrays(inputs), node.borrowed, shape_of)
    return outputs


def outputs_despite(error: LayerError, node: Node, shape_of: ShapeOf) -> tuple[Shape, ...]:
    """The outputs that are certain although a layer failed, so that checking can go on."""
    assert node.layer, "a layer with wrong settings is never worked out"
    inputs = [shape_of(value) for value in node.operands]
    if error.rule == "channels-mismatch" and error.key in ("in_channels", "sizes"):
        # These keys only state what arrives, and have no part in the output.
        try:
            return node.layer.model_copy(update={error.key: None}).outputs(inputs)
        except LayerError:
            return ()
    output = node.layer.output_despite_error(inputs)
    return () if output is None else (output,)


def check_borrowed(needed: Weights, borrowed: Mapping[str, Value], shape_of: ShapeOf) -> None:
    """Raise LayerError unless each tensor has the shape of the weight that it stands for."""
    for name, value in borrowed.items():
        if name not in needed:
            help = "leave out weights_from"
            if needed:
                help = f"its weights are {listed(needed)}"
            message = f"has no weight called {name}"
            raise LayerError("weights-mismatch", message, "weights_from", help)
        given = shape_of(value).dims
        if len(given) != len(needed[name]) or given != needed[name]:
            raise LayerError(
                "weights-mismatch",
                f"needs a {name} of {dims(needed[name])}, but {value.name} is {dims(given)}",
                "weights_from",
                "a tensor that stands for a weight must have that weight's shape",
            )


class Pass(NamedTuple):
    """The result of taking other input shapes through a graph."""

    shapes: dict[Value, Shape]  # as far as the pass came
    failed: Node | None


def propagate(
    graph: "Graph",
    inputs: Mapping[str, Shape],
    accepts: Callable[[Layer, list[Shape]], bool] | None = None,
    outputs_of: Callable[[Node, ShapeOf], tuple[Shape, ...]] = output_shapes,
) -> Pass:
    """Take other input shapes through a graph, which stays as it is. Sizes may be symbolic.

    The pass ends at the first layer that fails, or whose inputs `accepts` turns down.
    """
    shapes = {value: inputs[value.name] for value in graph.inputs}
    shape_of = shapes.__getitem__
    for node in graph.nodes:
        try:
            shapes.update(zip(node.outputs, outputs_of(node, shape_of), strict=True))
        except LayerError:
            return Pass(shapes, failed=node)
        if accepts is None and not node.weights_in_use:
            continue
        layer = settings_at(node, shape_of)
        operands = [shapes[value] for value in node.operands]
        if accepts and not accepts(layer, operands):
            return Pass(shapes, failed=node)
        for name, value in node.weights_in_use.items():
            shapes[value] = Shape(layer.arrays(operands)[name], "")
    return Pass(shapes, failed=None)
