"""Adding nodes, constants and weights to an ONNX graph."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from onnx import GraphProto, helper, numpy_helper

from convplan.geometry import Dims
from convplan.interop.naming import Names
from convplan.planner.plan import PlannedLayer
from convplan.text import printable


class Weight(NamedTuple):
    """An initializer that has no values yet."""

    name: str
    key: str
    shape: Dims
    fan_in: int  # 0 where the values are not random


class GraphWriter:
    """A layer's main node and its last tensor get the layer's name; the rest are named after it."""

    def __init__(self, graph: GraphProto, names: Iterable[str]) -> None:
        self.graph = graph
        self.names = Names()
        self.tensors = {name: self.names.take(printable(name)) for name in names}
        self.weights: dict[tuple[str, str], Weight] = {}
        self.name = self.owner = self.last = ""

    def begin(self, layer: PlannedLayer) -> list[str]:
        """Start on a layer, and return its input tensors."""
        self.name, self.owner = self.tensors[layer.name], layer.weights_from or layer.name
        self.last = self.tensors[layer.from_[0]]
        return [self.tensors[name] for name in layer.from_]

    def end(self) -> None:
        self.graph.node[-1].output[0] = self.name

    def node(self, op: str, *inputs: str, main: bool = False, **attributes: Any) -> str:
        self.last = self.names.take(f"{self.name}/{op}")
        name = self.name if main else self.last
        self.graph.node.append(helper.make_node(op, inputs, [self.last], name, **attributes))
        return self.last

    def then(self, op: str, *others: str, main: bool = False, **attributes: Any) -> str:
        """A node on the last result."""
        return self.node(op, self.last, *others, main=main, **attributes)

    def _constant(self, array: np.ndarray[Any, Any], op: str = "Constant", *inputs: str) -> str:
        # A node, so that the initializers are the weights and nothing else.
        last = self.last
        name = self.node(op, *inputs, value=numpy_helper.from_array(array))
        self.last = last
        return name

    def integers(self, values: Iterable[int]) -> str:
        return self._constant(np.array(list(values), np.int64))

    def floats(self, values: Any, shape: Dims | None = None) -> str:
        array = np.array(values, np.float32)
        return self._constant(array if shape is None else array.reshape(shape))

    def filled(self, shape: Dims, value: float) -> str:
        return self._constant(
            np.array([value], np.float32), "ConstantOfShape", self.integers(shape)
        )

    def weight(self, key: str, shape: Dims, fan_in: int = 0) -> str:
        """The initializer `LAYER.KEY`. Layers that share weights get the same one."""
        if (self.owner, key) not in self.weights:
            name = self.names.take(f"{self.tensors[self.owner]}.{key}")
            self.weights[self.owner, key] = Weight(name, key, shape, fan_in)
        return self.weights[self.owner, key].name

    def output(self, name: str, tensor: str) -> str:
        """An output's tensor. The output of a block is called as the block is."""
        if name != tensor:
            self.name = self.names.take(printable(name))
            self.node("Identity", self.tensors[tensor], main=True)
            self.end()
            return self.name
        return self.tensors[tensor]
