"""The shapes of a graph's tensors at every input size, from the kinds' own shape rules."""

from collections.abc import Container
from typing import Any

from convplan.diagnostics import LayerError
from convplan.geometry import Shape
from convplan.graph.formulas import Unavailable
from convplan.graph.nodes import Node, Role, Value
from convplan.graph.propagate import output_shapes
from convplan.graph.terms import Unknowns


class TermShapes:
    """Shapes with a Term for each size that may follow the input, and a number for the others.

    Each is worked out once, when it is first asked for, so the graph may still be growing.
    """

    def __init__(self, pinned: Container[object] = ()) -> None:
        """`pinned` has the name and the axis for each size of an input that never changes."""
        self.unknowns = Unknowns()
        self._pinned = pinned
        self._known: dict[Value, Shape] = {}

    def of(self, value: Value) -> Shape:
        """For a tensor that has a shape. It does not recurse, since a network may be deep."""
        waiting = [value]
        while value not in self._known:
            tensor = waiting[-1]
            needs = [x for x in tensor.producer.needs if x.shape and x not in self._known]
            if tensor in self._known:
                waiting.pop()
            elif tensor not in tensor.producer.outputs:  # a layer's weight
                assert tensor.shape, "a weight has a shape"
                self._known[tensor] = tensor.shape
            elif needs:
                waiting += needs
            else:
                node = tensor.producer
                self._known.update(zip(node.outputs, self._outputs(node), strict=True))
        return self._known[value]

    def _outputs(self, node: Node) -> list[Shape]:
        if node.layer is None or not all(x.shape for x in node.needs):
            return [self._unrelated(y) for y in node.outputs]
        self.unknowns.compared.clear()
        try:
            shapes = output_shapes(node, self._known.__getitem__)
        except (LayerError, Unavailable):
            return [self._unrelated(y) for y in node.outputs]
        # Of two sizes that a join has compared, either may be the 1 that stretches.
        stretches = node.layer.stretches(node.input_shapes)
        return [
            Shape(tuple(self.unknowns.axis(size, stretches) for size in y.dims), y.layout)
            for y in shapes
        ]

    def _unrelated(self, x: Value) -> Shape:
        """With sizes of which nothing is known."""
        assert x.shape, "only a tensor that has a shape is asked about"
        sizes: list[Any] = []
        for axis, size in enumerate(x.shape.dims):
            if x.role is Role.INPUT and (x.name, axis) in self._pinned:
                sizes.append(size)
            else:
                sizes.append(self.unknowns.new((x, axis), size, least=1))
        return Shape(tuple(sizes), x.shape.layout)
