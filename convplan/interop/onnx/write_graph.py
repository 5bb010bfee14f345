"""Adding nodes, constants and weights to an ONNX graph."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from onnx import GraphProto, TensorProto, helper, numpy_helper

from convplan.geometry import Dims
from convplan.interop.naming import Names
from convplan.planner.plan import PlannedLayer
from convplan.text import printable

_FIRST_VALUES = {"scale": 1.0, "variance": 1.0, "slope": 0.25}
_BYTES_AROUND_DATA = 16


class GraphWriter:
    """A layer's main node and its last tensor get the layer's name; the rest are named after it."""

    def __init__(self, graph: GraphProto, names: Iterable[str]) -> None:
        self.graph = graph
        self.names = Names()
        self.tensors = {name: self.names.take(printable(name)) for name in names}
        self.weights: dict[tuple[str, str], str] = {}
        self.unfilled: list[tuple[TensorProto, str, int]] = []
        self.weight_bytes = 0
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
        return self._constant(np.float32([value]), "ConstantOfShape", self.integers(shape))

    def weight(self, key: str, shape: Dims, fan_in: int = 0) -> str:
        """The initializer `LAYER.KEY`, as yet without values. With a `fan_in` they are random."""
        if (self.owner, key) not in self.weights:
            name = self.names.take(f"{self.tensors[self.owner]}.{key}")
            tensor = self.graph.initializer.add(name=name, data_type=TensorProto.FLOAT, dims=shape)
            self.weights[self.owner, key] = name
            self.unfilled.append((tensor, key, fan_in))
            self.weight_bytes += 4 * math.prod(shape) + _BYTES_AROUND_DATA
        return self.weights[self.owner, key]

    def output(self, name: str, tensor: str) -> str:
        """An output's tensor. The output of a block is called as the block is."""
        if name != tensor:
            self.name = self.names.take(printable(name))
            self.node("Identity", self.tensors[tensor], main=True)
            self.end()
            return self.name
        return self.tensors[tensor]

    def fill_weights(self) -> None:
        """Seeded, and scaled so that a layer keeps the variance of its input."""
        random = np.random.default_rng(0)
        for tensor, key, fan_in in self.unfilled:
            size = math.prod(tensor.dims)
            if fan_in:
                values = random.random(size, np.float32)
                values -= 0.5
                values *= math.sqrt(12 / fan_in)
            else:
                values = np.full(size, _FIRST_VALUES.get(key, 0), np.float32)
            data = values.astype("<f4", copy=False).tobytes()
            del values
            tensor.raw_data = data
