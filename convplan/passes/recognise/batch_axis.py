"""Taking off a batch axis of size 1, which a model has only because its framework needs one."""

from typing import Any

from convplan.graph.formulas import Size, map_sizes
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, Value
from convplan.layers.base import as_tuple
from convplan.passes.rewriter import Rewriter


class _NeedsBatchAxis(Exception):
    """A layer or a formula would mean something else without it."""


def without_batch_axis(graph: Graph) -> Graph:
    """The same network for one sample, or the graph as it is if any layer needs the axis."""
    if not all(x.shape and x.shape.batched and x.shape.batch == 1 for x in graph.inputs):
        return graph
    batched = graph
    if any(_squeezes(x.producer) for x in graph.outputs.values()):
        batched = _Unsqueezer(graph, rules=()).run()
    if any(map(_numbers_its_axes, batched.nodes)):
        return graph
    try:
        result = _Unbatcher(batched, rules=()).run()
    except _NeedsBatchAxis:
        return graph
    for before, after in zip(batched.values(), result.values(), strict=True):
        expected = before.shape.sample if before.shape else None
        if after.shape != expected:
            return graph
    if len(result.errors) != len(graph.errors):
        return graph
    return result


def _squeezes(node: Node) -> bool:
    """True for a view whose result is one sample of its input, or that sample's sole score."""
    if node.type != "view" or node.shape is None or not node.input_shapes[0].batched:
        return False
    sample = node.input_shapes[0].sample
    is_score = sample.dims == (1,) and not node.shape.dims
    return (sample.dims == node.shape.dims or is_score) and not node.shape.layout


class _Unsqueezer(Rewriter):
    """A model that drops the batch axis from a result itself needs no view for that."""

    def outputs(self) -> dict[str, Value]:
        outputs = {}
        for value in super().outputs().values():
            source = value
            if _squeezes(value.producer):
                batched = value.producer.inputs[0]
                if batched.producer.layer is not None and self.is_read_once(batched):
                    source = batched
            self.hold(source)
            self.release(value)
            outputs[source.name] = source
        return outputs


def _numbers_its_axes(node: Node) -> bool:
    """True where a layer could go wrong without the axis, or in a batch that is given later."""
    if node.layer is None:
        return False
    if node.shape is None:
        return node.layer.counts_axes_from_front() or node.type in ("matmul", "einsum")
    batched = [x for x in node.input_shapes if x.batched]
    if not batched:
        return node.shape.batched
    if node.layer.counts_axes_from_front() or not node.shape.batched or node.shape.batch != 1:
        return True
    return -len(batched[0].dims) in as_tuple(node.kind.named_axes)


class _Unbatcher(Rewriter):
    def take_input(self, value: Value) -> Value:
        copy = super().take_input(value)
        assert value.shape
        copy.shape = value.shape.sample
        return copy

    def moved_size(self, size: Size) -> Any:
        """Axes are counted from the end, which a batch axis does not move."""
        if size.operation != "axis":
            operands = map_sizes(size.operands, self.moved_size)
            return Size(size.operation, operands, size.value, self.graph.conditions)
        tensor, axis = size.operands
        if tensor.shape and tensor.shape.batched:
            rank = len(tensor.shape.dims)
            if axis % rank == 0:
                raise _NeedsBatchAxis
            axis = axis % rank - rank
        return Size("axis", (self.current(tensor), axis), size.value, self.graph.conditions)
