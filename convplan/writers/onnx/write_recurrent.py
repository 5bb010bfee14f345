"""A recurrent layer as ONNX nodes. They take the steps first, and keep the directions apart."""

from collections.abc import Sequence
from typing import Any

from convplan.graph.nodes import Node
from convplan.layers.recurrent import Gru, Recurrent, Rnn
from convplan.writers.onnx.write_graph import GraphWriter


def recurrent(g: GraphWriter, node: Node, layer: Recurrent, inputs: Sequence[str]) -> None:
    directions, units = len(layer.directions), layer.units
    steps = g.then("Transpose", perm=(1, 0, 2))
    weights = _weights(g, layer, node.input_shapes[0].channels)
    starts = []
    for state in inputs[1:]:
        g.node("Reshape", state, g.integers([0, directions, units]))
        starts.append(g.then("Transpose", perm=(1, 0, 2)))
    given = [steps, *weights, "", *starts]
    while not given[-1]:
        given.pop()
    op = layer.type.upper()
    results = g.several(op, given, len(node.outputs), main=True, **_attributes(layer))
    for number, result in enumerate(node.outputs):
        if number == 0 and layer.sequences:
            g.node("Transpose", results[0], perm=(2, 0, 1, 3))
            g.then("Reshape", g.integers([0, 0, directions * units]))
        else:
            g.node("Transpose", results[max(number, 1)], perm=(1, 0, 2))
            g.then("Flatten")
        g.end(result)


def _weights(g: GraphWriter, layer: Recurrent, channels: int) -> list[str]:
    directions, width = len(layer.directions), layer.gates * layer.units
    kernel = g.weight("kernel", (directions, width, channels))
    recurrent_kernel = g.weight("recurrent_kernel", (directions, width, layer.units))
    bias = ""
    if layer.bias:
        bias = g.weight("bias", (directions, len(layer.biases) * width))
    if len(layer.biases) == 1:
        bias = g.node("Pad", bias, g.integers([0, 0, 0, width]))
    return [kernel, recurrent_kernel, bias]


def _attributes(layer: Recurrent) -> dict[str, Any]:
    attributes: dict[str, Any] = {"hidden_size": layer.units}
    if layer.bidirectional:
        attributes["direction"] = "bidirectional"
    if isinstance(layer, Gru):
        attributes["linear_before_reset"] = int(layer.reset_after)
    if isinstance(layer, Rnn):
        attributes["activations"] = [layer.nonlinearity.title()] * len(layer.directions)
    return attributes
