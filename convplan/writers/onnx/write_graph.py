"""Adding nodes, constants and weights to an ONNX graph."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import GraphProto, TensorProto, helper, numpy_helper

from convplan.geometry import Dims
from convplan.graph.nodes import Node, Value
from convplan.text import printable
from convplan.unique_names import UniqueNames
from convplan.writers import lowering

_TYPE_NAMES = {"float32": "FLOAT", "float64": "DOUBLE", "float8": "FLOAT8E4M3FN"}


def element_type(dtype: str) -> int:
    return int(getattr(TensorProto, _TYPE_NAMES.get(dtype, dtype.upper())))


class Initializer(NamedTuple):
    """An initializer that has no values yet."""

    name: str
    shape: Dims
    dtype: str
    first: lowering.FirstValues
    is_learned: bool


class GraphWriter:
    """A layer's main node and its last tensor get the layer's name; the rest are named after it."""

    def __init__(self, graph: GraphProto, network: lowering.Lowered) -> None:
        self.graph = graph
        self.names = UniqueNames()
        self.tensors = {x: self.names.take(printable(x.name)) for x in network.graph.inputs}
        self.output_names = {}
        for name, y in network.outputs().items():
            if y in network.graph.inputs and y.name == name:
                self.output_names[name] = self.tensors[y]
            else:
                self.output_names[name] = self.names.take(printable(name))
            self.tensors.setdefault(y, self.output_names[name])
        self.weights: dict[tuple[Node, str], Initializer] = {}
        self.layer = network.graph.inputs[0].producer
        self.name = self.last = ""
        self._operands: list[str] = []
        self._made: dict[Value, str] = {x: self.tensors[x] for x in network.graph.inputs}

    def begin(self, layer: Node) -> list[str]:
        """Start on a layer, and return its operands."""
        for y in layer.outputs:
            if y not in self.tensors:
                self.tensors[y] = self.names.take(printable(y.name))
            self._made[y] = self.tensors[y]
        self.layer, self.name = layer, self.tensors[layer.output]
        self._operands = [self._made[x] for x in lowering.operands(layer)]
        self.last = self._operands[0] if self._operands else ""
        return self._operands

    def end(self, result: Value) -> None:
        """Say that the last tensor is this output of the layer."""
        if self.graph.node and self.graph.node[-1].output[0] == self.last:
            self.last = self.graph.node[-1].output[0] = self.tensors[result]
        self._made[result] = self.last

    def node(self, op: str, *inputs: str, main: bool = False, **attributes: Any) -> str:
        return self.several(op, inputs, 1, main, **attributes)[0]

    def several(
        self, op: str, inputs: Sequence[str], count: int, main: bool = False, **attributes: Any
    ) -> list[str]:
        """A node with so many outputs."""
        outputs = [self.names.take(f"{self.name}/{op}") for _ in range(count)]
        name = self.name if main else outputs[0]
        self.graph.node.append(helper.make_node(op, inputs, outputs, name, **attributes))
        self.last = outputs[0]
        return outputs

    def then(self, op: str, *others: str, main: bool = False, **attributes: Any) -> str:
        """A node on the last result."""
        return self.node(op, self.last, *others, main=main, **attributes)

    def _constant(self, array: np.ndarray[Any, Any], op: str = "Constant", *inputs: str) -> str:
        # A node, so that the initializers are the weights and nothing else.
        last = self.last
        name = self.node(op, *inputs, value=numpy_helper.from_array(array))
        self.last = last
        return name

    def constant(self, values: Any, dtype: str, shape: Dims | None = None) -> str:
        array = np.array(values).astype(dtype)
        if shape is not None:
            array = array.reshape(shape)
        return self._constant(array)

    def integers(self, values: Iterable[int]) -> str:
        return self.constant(list(values), "int64")

    def floats(self, values: Any, shape: Dims | None = None) -> str:
        return self.constant(values, "float32", shape)

    def filled(self, shape: Dims, value: float, dtype: str = "float32") -> str:
        fill = np.array([value]).astype(dtype)
        return self._constant(fill, "ConstantOfShape", self.integers(shape))

    def weight(self, key: str, shape: Dims, dtype: str = "float32") -> str:
        """The initializer `LAYER.KEY`. Layers that share weights get the same one."""
        owner = self.layer.shares or self.layer
        if key in owner.borrowed:
            return self._operands[len(owner.inputs) + list(owner.borrowed).index(key)]
        if (owner, key) not in self.weights:
            stored = owner.claims[key].stored
            self.weights[owner, key] = Initializer(
                name=self.names.take(printable(stored.name)),
                shape=shape,
                dtype=dtype,
                first=lowering.first_values(owner, key),
                is_learned=stored.learned,
            )
        return self.weights[owner, key].name

    def output(self, name: str, tensor: Value) -> str:
        """The tensor for one of the network's outputs, which has that output's name."""
        wanted = self.output_names[name]
        if self._made[tensor] != wanted:
            self.graph.node.append(helper.make_node("Identity", [self._made[tensor]], [wanted]))
        return wanted
