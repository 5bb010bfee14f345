"""The part of a model behind an operator whose result has no known shape.

Such an operator is non-maximum suppression, or a loop. The model runs, so this is no error: the
rest of it becomes one opaque layer, which says where the reading ends.
"""

from collections.abc import Mapping, Sequence

from onnx import NodeProto

from convplan.graph.nodes import Value
from convplan.readers.onnx.constants import ArrayKey, KnownTensor, dtype_of
from convplan.readers.onnx.opaque import TensorType
from convplan.readers.onnx.operation import OnnxBuilder, Operand, Operation, sizes_of
from convplan.readers.onnx.survey import STANDARD_DOMAINS, needs, subgraphs

_DOMAINS_THAT_RUN = (*STANDARD_DOMAINS, "ai.onnx.ml", "com.microsoft")


class Unread:
    def __init__(self, builder: OnnxBuilder, operands: Mapping[str, Operand]) -> None:
        self.builder = builder
        self.operands = operands
        self.tensors: set[str] = set()
        """The names of all that is not read."""
        self._inputs: dict[Value, None] = {}
        self._arrays: dict[str, int] = {}
        self._place = self._reason = ""

    def may_begin(self, op: Operation) -> bool:
        """False where the model may not run at all, or where there is no network to report."""
        has_weights = any(node.claims for node in self.builder.graph.nodes)
        reads_network = any(isinstance(self.operands[name], Value) for name in needs(op.node))
        return op.node.domain in _DOMAINS_THAT_RUN and has_weights and reads_network

    def begin(self, op: Operation, reason: str) -> None:
        if not self._place:
            self._place = f"{op.full_name} at {op.node.name or op.node.output[0]}"
            self._reason = reason
        self.add(op.node)

    def add(self, node: NodeProto) -> None:
        self.tensors.update(node.output)
        for name in needs(node):
            operand = self.operands.get(name)
            if isinstance(operand, Value) and operand.shape is not None:
                self._inputs[operand] = None
            elif isinstance(operand, KnownTensor) and operand.stored and operand.is_learned:
                self._arrays[operand.stored.name] = operand.size
        for graph in subgraphs(node):
            for tensor in graph.initializer:
                array = KnownTensor.of_tensor(tensor)
                if self.builder.survey.is_learned(tensor.name, array):
                    self._arrays[tensor.name] = array.size

    def finish(self, outputs: Sequence[TensorType | None]) -> Sequence[Value]:
        """The layer's outputs: the model's where the file tells them, or else its last input."""
        graph, inputs = self.builder.graph, list(self._inputs)
        graph.conditions.fixed = True
        known = [output for output in outputs if output and output.dims is not None]
        if known and len(known) == len(outputs):
            shapes = [output.dims for output in known]
            dtypes = [dtype_of(output.element_type) for output in known]
        else:
            shapes, dtypes = [sizes_of(inputs[-1])], [inputs[-1].dtype]
        keys = (claim.stored.key for node in graph.nodes for claim in node.claims.values())
        held = {key.tensor for key in keys if isinstance(key, ArrayKey)}
        return self.builder.add(
            "opaque",
            inputs,
            "rest",
            operator="the rest of the model",
            cut_short=f"{self._place}: {self._reason}",
            shapes=shapes,
            dtypes=dtypes,
            params=sum(size for name, size in self._arrays.items() if name not in held),
        ).outputs
