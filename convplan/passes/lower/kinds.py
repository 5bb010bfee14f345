"""Lowering the kinds that a target lacks to simpler ones, in a graph from `move_channels`.

The layers that one kind becomes are looked at in their turn, so attention can become dense layers
and a `dot_product_attention`, and that in turn two products and a softmax.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from convplan.graph.graph import Graph
from convplan.graph.nodes import Value, rank_of, shape_of
from convplan.layers import activation, attention, norm, recurrent, reductions
from convplan.layers.base import Layer, as_tuple
from convplan.passes.lower.basics import MAIN, NodeTest, Parts, rewritten
from convplan.passes.lower.moves import MOVES
from convplan.passes.lower.weights import reads_its_weights
from convplan.passes.rewriter import Replacement, as_values, settings_of


def decompose(graph: Graph, lacks: NodeTest) -> Graph:
    """Spell out each layer that the target `lacks`.

    So too each layer that reads its weights as tensors, except for convolutions.
    """

    def spell_out(parts: Parts) -> Replacement:
        node = parts.node
        if not reads_its_weights(node) and not lacks(node):
            return None
        made = _RULES[node.type](parts, node.layer, *node.inputs)
        pairs = zip(node.outputs, as_values(made), strict=True)
        return [parts.labelled(new, shape_of(old).layout) for old, new in pairs]

    return rewritten(graph, tuple(_RULES), spell_out)


# Layers that read their weights


def _weight(parts: Parts, name: str) -> Value:
    """A weight with a value for each channel, shaped to stretch over the layer's input."""
    x, weight = parts.node.input_shapes[0], parts.node.borrowed[name]
    if x.channels_first and shape_of(weight).dims == (x.channels,):
        return parts.viewed(weight, (x.channels, *[1] * x.spatial_rank))
    return weight


def _scaled_and_shifted(parts: Parts, layer: Layer, x: Value) -> Value:
    if "scale" in parts.node.borrowed:
        x = parts.join("multiply", x, _weight(parts, "scale"))
    if "bias" in parts.node.borrowed:
        x = parts.join("add", x, _weight(parts, "bias"))
    return x


def _projected(parts: Parts, x: Value, kernel: Value, bias: Value | None) -> Value:
    y = parts.add("matmul", x, kernel)
    return parts.join("add", y, bias) if bias else y


def _dense(parts: Parts, layer: Layer, x: Value) -> Value:
    weights = parts.node.borrowed
    y = _projected(parts, x, weights["kernel"], weights.get("bias"))
    ending = activation.activation_of(layer)
    return y if ending == "identity" else parts.add(ending, y)


def _embedding(parts: Parts, layer: Layer, ids: Value) -> Value:
    return parts.add("gather", parts.node.borrowed["table"], ids, axis=0)


def _prelu(parts: Parts, layer: Layer, x: Value) -> Value:
    leak = parts.join("multiply", parts.add("clip", x, max=0.0), _weight(parts, "slope"))
    return parts.join("add", parts.add("relu", x), leak)


def _norm(parts: Parts, layer: norm.Norm, x: Value) -> Value:
    def over_root(y: Value, variance: Value) -> Value:
        root = parts.add("sqrt", parts.add("rescale", variance, offset=layer.epsilon))
        return parts.add("divide", y, root)

    if isinstance(layer, norm.RmsNorm):
        squares = parts.add("square", x)
        y = over_root(x, parts.add("reduce_mean", squares, axis=layer.axis, keep_dims=True))
    elif isinstance(layer, norm.BatchNorm):
        y = over_root(parts.join("subtract", x, _weight(parts, "mean")), _weight(parts, "variance"))
    else:
        settings = settings_of(parts.node) | {"scale": False, "center": False}
        y = parts.named(MAIN, layer.type, [x], **settings).output
    return _scaled_and_shifted(parts, layer, y)


# Attention


def _attention(parts: Parts, layer: attention.Attention, x: Value, *memory: Value) -> Value:
    _, length, channels = shape_of(x).dims

    def projected(name: str, y: Value) -> Value:
        takes = {"kernel": f"{name}_kernel", "bias": f"{name}_bias"}
        return parts.inherit(name, "dense", [y], takes, units=channels, bias=layer.bias).output

    def in_heads(name: str, y: Value) -> Value:
        shape = (0, shape_of(y).dims[1], layer.heads, channels // layer.heads)
        return parts.transposed(parts.viewed(projected(name, y), shape), (0, 2, 1, 3))

    source = memory[0] if memory else x
    heads = [in_heads("query", x), in_heads("key", source), in_heads("value", source)]
    y = parts.transposed(parts.add("dot_product_attention", *heads), (0, 2, 1, 3))
    return projected("output", parts.viewed(y, (0, length, channels)))


def _dot_product_attention(
    parts: Parts, layer: attention.DotProductAttention, *inputs: Value
) -> Value:
    queries, keys, values, *masks = inputs
    *front, length, features = shape_of(keys).dims
    rank = len(front) + 2
    keys = parts.transposed(keys, (*range(rank - 2), rank - 1, rank - 2))
    scale = features**-0.5 if layer.scale is None else layer.scale
    scores = parts.add("rescale", parts.add("matmul", queries, keys), scale=scale)
    allowed = []
    for mask in masks:
        if mask.dtype == "bool":
            allowed.append(mask)
        else:
            scores = parts.join("add", scores, mask)
    if layer.causal:
        rows = parts.add("constant", shape=(shape_of(queries).dims[-2], 1), values=1.0)
        columns = parts.add("constant", shape=(length,), values=1.0)
        rows, columns = parts.add("cumsum", rows, axis=0), parts.add("cumsum", columns, axis=0)
        allowed.append(parts.add("less_equal", columns, rows))
    for mask in allowed:
        scores = parts.add("where", mask, scores, parts.add("constant", shape=(), values=-math.inf))
    shares = parts.add("softmax", scores, axis=rank_of(scores) - 1)
    if masks:  # a query that may look nowhere gives zeros, as in PyTorch
        is_hidden = parts.add("equal", scores, value=-math.inf)
        shares = parts.add("where", is_hidden, parts.add("constant", shape=(), values=0.0), shares)
    return parts.add("matmul", shares, values)


# Recurrent layers


class _Unrolled:
    """One direction of a recurrent layer that reads its weights, step by step."""

    def __init__(self, parts: Parts, layer: recurrent.Recurrent, direction: str) -> None:
        self.parts, self.layer, self.direction = parts, layer, direction

    def weight(self, name: str) -> Value | None:
        return self.parts.node.borrowed.get(self.direction + name)

    def projected(self, x: Value, prefix: str) -> Value:
        kernel = self.weight(f"{prefix}kernel")
        assert kernel
        return _projected(self.parts, x, kernel, self.weight(f"{prefix}bias"))

    def gates(self, x: Value) -> Sequence[Value]:
        return self.parts.named("gates", "split", [x], parts=self.layer.gates, axis=1).outputs

    def run(self, x: Value, states: Sequence[Value]) -> tuple[Value, Sequence[Value]]:
        """The outputs at all steps, and the last states."""
        given = self.projected(x, "")
        steps = range(shape_of(x).dims[1])
        order = steps[::-1] if self.direction else steps
        outputs = {}
        for step in order:
            states = self.step(self.parts.add("gather", given, axis=1, index=step), states)
            outputs[step] = states[0]
        return self.parts.add("stack", *(outputs[step] for step in steps), axis=1), states

    def step(self, given: Value, states: Sequence[Value]) -> Sequence[Value]:
        add, join, layer = self.parts.add, self.parts.join, self.layer
        if isinstance(layer, recurrent.Gru):
            return [self.gru_step(layer, given, states[0])]
        total = join("add", given, self.projected(states[0], "recurrent_"))
        if isinstance(layer, recurrent.Rnn):
            return [add(layer.nonlinearity, total)]
        input_gate, forget_gate, candidate, output_gate = self.gates(total)
        kept = join("multiply", add("sigmoid", forget_gate), states[1])
        admitted = join("multiply", add("sigmoid", input_gate), add("tanh", candidate))
        cell = join("add", kept, admitted)
        return [join("multiply", add("sigmoid", output_gate), add("tanh", cell)), cell]

    def gru_step(self, layer: recurrent.Gru, given: Value, hidden: Value) -> Value:
        add, join = self.parts.add, self.parts.join
        # Each holds the reset gate, the update gate and the candidate, in that order.
        seen, recalled = self.gates(given), self.gates(self.projected(hidden, "recurrent_"))
        reset, update = (add("sigmoid", join("add", seen[i], recalled[i])) for i in (0, 1))
        if layer.reset_after:
            past = join("multiply", reset, recalled[2])
        else:
            past = self.gates(self.projected(join("multiply", reset, hidden), "recurrent_"))[2]
        new = add("tanh", join("add", seen[2], past))
        return join("add", new, join("multiply", update, join("subtract", hidden, new)))


def _recurrent(parts: Parts, layer: recurrent.Recurrent, x: Value, *starts: Value) -> list[Value]:
    units, runs = layer.units, []
    for number, direction in enumerate(layer.directions):
        states = [parts.sliced(one, 1, number * units, (number + 1) * units) for one in starts]
        if not states:
            states = [parts.add("constant", shape=(1, units), values=0.0)] * len(layer.states)
        states = [parts.labelled(state, "") for state in states]
        output, last = _Unrolled(parts, layer, direction).run(x, states)
        if not layer.sequences:
            output = last[0]
        runs.append([output, *last])
    if len(runs) == 1:
        return runs[0]
    return [
        parts.add("concat", *both, axis=rank_of(both[0]) - 1) for both in zip(*runs, strict=True)
    ]


# Arithmetic


def _average(parts: Parts, layer: Layer, *inputs: Value) -> Value:
    total = parts.named("sum", "add", inputs, broadcast=True).output
    return parts.named(MAIN, "divide", [total], value=float(len(inputs))).output


def _hardsigmoid(parts: Parts, layer: activation.Hardsigmoid, x: Value) -> Value:
    line = parts.named("line", "rescale", [x], scale=layer.slope, offset=0.5).output
    return parts.named(MAIN, "clip", [line], min=0.0, max=1.0).output


def _variance(parts: Parts, layer: reductions.Variance, x: Value) -> Value:
    mean = parts.add("reduce_mean", x, axis=layer.axis, keep_dims=True)
    squares = parts.add("square", parts.join("subtract", x, mean))
    total = parts.add("reduce_sum", squares, axis=layer.axis, keep_dims=layer.keep_dims)
    count = math.prod(shape_of(x).dims[position] for position in layer.positions(shape_of(x)))
    return parts.add("divide", total, value=float(max(count - layer.correction, 0)))


def _normalize(parts: Parts, layer: reductions.Normalize, x: Value) -> Value:
    powers = parts.add("power", parts.add("abs", x), value=layer.power)
    total = parts.add("reduce_sum", powers, axis=as_tuple(layer.axis), keep_dims=True)
    length = parts.add("power", total, value=1 / layer.power)
    return parts.add("divide", x, parts.add("clip", length, min=layer.epsilon))


def _global_pool(parts: Parts, layer: Layer, x: Value) -> Value:
    pooled = parts.again([x], keep_dims=True).output
    return parts.named("flatten", "view", [pooled], shape=(0, shape_of(x).channels)).output


def _lrn_of_flat(parts: Parts, layer: Layer, x: Value) -> Value:
    channels = shape_of(x).channels
    y = parts.again([parts.viewed(x, (0, channels, 1), "NCL")]).output
    return parts.viewed(y, (0, channels))


_NORMS = ("layer_norm", "rms_norm", "batch_norm", "group_norm", "instance_norm")
_RULES: dict[str, Callable[..., Any]] = {
    **MOVES,
    **dict.fromkeys(_NORMS, _norm),
    **dict.fromkeys(("lstm", "gru", "rnn"), _recurrent),
    **dict.fromkeys(("global_avg_pool", "global_max_pool"), _global_pool),
    "attention": _attention,
    "average": _average,
    "dense": _dense,
    "dot_product_attention": _dot_product_attention,
    "embedding": _embedding,
    "hardsigmoid": _hardsigmoid,
    "lrn": _lrn_of_flat,
    "normalize": _normalize,
    "prelu": _prelu,
    "scale": _scaled_and_shifted,
    "variance": _variance,
}
