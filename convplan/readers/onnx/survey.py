"""What the wiring of an ONNX graph says about its tensors, before any operator is read.

Above all, ONNX does not record which arrays are learned, so that is judged from how each is used.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto

from convplan.readers.errors import Damaged
from convplan.readers.onnx.constants import KnownTensor, is_float
from convplan.text import quoted

STANDARD_DOMAINS = ("", "ai.onnx")
WEIGHT_POSITIONS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("Conv", "ConvTranspose", "Gemm", "BatchNormalization"), (1, 2)),
    **dict.fromkeys(("InstanceNormalization", "GroupNormalization", "LayerNormalization"), (1, 2)),
    **dict.fromkeys(("MatMul", "PRelu", "RMSNormalization", "MatMulInteger", "ConvInteger"), (1,)),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), (1, 2, 3, 7)),
    "QLinearConv": (3, 8),
    "QLinearMatMul": (3,),
    "QGemm": (3, 6),
    "DynamicQuantizeLSTM": (1, 2, 3),
}
"""Which of an operator's inputs are its weights."""
_STATISTICS_POSITIONS = {"BatchNormalization": (3, 4)}
_SETTING_POSITIONS = {
    **dict.fromkeys(("Resize", "Upsample", "Reshape", "Pad", "Slice"), (1, 2, 3)),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), (1, 2)),
}
_SAME_ARRAY = (
    "Identity", "Cast", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "QuantizeLinear",
    "DequantizeLinear",
)  # fmt: skip
_READ_ONLY_SHAPES = ("Shape", "Size")
_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_LONGEST_SETTING = 8
_STEPS_TO_SOFTMAX = 10
_KIND_IN_PYTORCH = "pkg.torch.export.graph_signature.InputSpec.kind"

BUFFER = "buffer"
"""What `export` writes in the doc_string of an initializer that is not learned."""


class Consumer(NamedTuple):
    node: NodeProto
    position: int


class Survey:
    def __init__(self, model: ModelProto, nodes: Sequence[NodeProto]) -> None:
        graph = model.graph
        self.producer = model.producer_name
        self.nodes = list(with_branches(nodes))
        self.makers = {name: node for node in self.nodes for name in node.output}
        self.uses: dict[str, list[Consumer]] = defaultdict(list)
        for node in self.nodes:
            for position, name in enumerate(node.input):
                self.uses[name].append(Consumer(node, position))
        self.outputs = {info.name for each in _graphs(graph, self.nodes) for info in each.output}
        self.arrays = {tensor.name for tensor in graph.initializer}
        self._buffers = {tensor.name for tensor in graph.initializer if tensor.doc_string == BUFFER}
        self.arrays |= {sparse.values.name for sparse in graph.sparse_initializer}
        inputs = {info.name for info in graph.input} - self.arrays
        self.activations = self._downstream(inputs)
        """The tensors that depend on the values of an input."""
        self._behind_weights = self._downstream(
            name for node in self.nodes if node.op_type in WEIGHT_POSITIONS for name in node.output
        )
        self._weights = self._upstream(WEIGHT_POSITIONS, _SAME_ARRAY)
        self._statistics = self._upstream(_STATISTICS_POSITIONS, _SAME_ARRAY)
        self._settings = self._upstream(_SETTING_POSITIONS, (*_SAME_ARRAY, "Concat", *_ARITHMETIC))
        self._kinds: dict[str, str] = {
            info.name: entry.value
            for info in (*graph.input, *graph.value_info)
            for entry in info.metadata_props
            if entry.key == _KIND_IN_PYTORCH
        }

    @property
    def marks_parameters(self) -> bool:
        """True for PyTorch's newer exporter, which says what each of the model's arrays is."""
        return bool(self._kinds)

    def is_used(self, name: str) -> bool:
        return bool(name) and (bool(self.uses[name]) or name in self.outputs)

    def makes_activation(self, node: NodeProto) -> bool:
        """False for shape arithmetic, and for any other work on constants."""
        return not self.activations.isdisjoint(node.output)

    def is_statistic(self, name: str) -> bool:
        """True for a batch norm's mean or variance."""
        return name in self._statistics

    def is_only_a_weight(self, name: str) -> bool:
        """True for an input that stands for a weight, in a file that was saved without them."""
        uses = self.uses[name]
        return bool(uses) and all(
            position in WEIGHT_POSITIONS.get(node.op_type, ())
            or position in _STATISTICS_POSITIONS.get(node.op_type, ())
            for node, position in uses
        )

    def is_learned(self, name: str, array: KnownTensor) -> bool:
        """Whether an array of the file, or the value of a Constant node, counts as parameters."""
        if self.is_statistic(name):
            return False
        if name in self._kinds:
            return self._kinds[name] == "PARAMETER"
        if name in self.makers and self.producer in ("pytorch", "convplan"):
            return False  # these two write nothing learned as a node
        if self.producer == "convplan" and name in self.arrays:
            return name not in self._buffers
        if name in self._weights:
            return not self._is_filler(name, array)
        if name in self.makers and self.arrays:
            return False
        return self._is_learned_operand(name, array)

    def _is_filler(self, name: str, array: KnownTensor) -> bool:
        """True for the ones or zeros that a norm must be given although it learns nothing."""
        is_made_up = name in self.makers or self.marks_parameters
        in_norms = all("Normalization" in use.node.op_type for use in self.uses[name])
        return is_made_up and in_norms and (array.is_all(0) or array.is_all(1))

    def _is_learned_operand(self, name: str, array: KnownTensor) -> bool:
        uses = self.uses[name]
        is_quantised = any(use.node.op_type == "DequantizeLinear" for use in uses)
        if name in self._settings and array.size <= _LONGEST_SETTING:
            return False
        if any(use.node.op_type == "DequantizeLinear" and use.position for use in uses):
            return False
        if all(use.node.op_type == "ScatterND" for use in uses):
            return False  # a mask that the model's code fills in piece by piece
        if not (is_float(array.element_type) or is_quantised) or not array.dims:
            return False
        if any(map(self._adds_a_bias, uses)):
            return True
        if array.size <= 1 or _is_grid(array):
            return False
        # What PyTorch's exporters work out and add to attention's scores is a mask, or a table
        # with its entries repeated.
        is_worked_out = self.marks_parameters or name.startswith("onnx::")
        is_matrix = array.size > max(array.dims)
        if is_worked_out and is_matrix and all(self._leads_to_softmax(use.node) for use in uses):
            return False
        # In front of the first weights, a number for each channel is a dataset's mean or spread.
        return not (max(array.dims) == array.size and all(map(self._prepares_input, uses)))

    def _adds_a_bias(self, use: Consumer) -> bool:
        if use.node.op_type != "Add" or len(use.node.input) != 2:
            return False
        product = self.makers.get(use.node.input[1 - use.position])
        if product is None or product.op_type not in ("MatMul", "Conv", "ConvTranspose"):
            return False
        return not self.activations.issuperset(product.input)

    def _leads_to_softmax(self, node: NodeProto) -> bool:
        for _ in range(_STEPS_TO_SOFTMAX):
            if node.op_type not in ("Add", *_SAME_ARRAY) or len(self.uses[node.output[0]]) != 1:
                break
            node = self.uses[node.output[0]][0].node
        return bool(node.op_type == "Softmax")

    def _prepares_input(self, use: Consumer) -> bool:
        return use.node.op_type in _ARITHMETIC and self._behind_weights.isdisjoint(use.node.input)

    def _downstream(self, sources: Iterable[str]) -> set[str]:
        found = set(sources)
        for node in self.nodes:
            if node.op_type not in _READ_ONLY_SHAPES and not found.isdisjoint(needs(node)):
                found.update(filter(None, node.output))
        return found

    def _upstream(self, positions: Mapping[str, Sequence[int]], through: Sequence[str]) -> set[str]:
        """The tensors that reach these inputs of these operators, perhaps through some others."""
        found: set[str] = set()
        for node in reversed(self.nodes):
            wanted = positions.get(node.op_type, ())
            found.update(name for position, name in enumerate(node.input) if position in wanted)
            is_constant = not self.makes_activation(node)
            if node.op_type in through and is_constant and not found.isdisjoint(node.output):
                if node.op_type in _SAME_ARRAY:
                    found.update(node.input[:1])  # the others are its settings
                else:
                    found.update(node.input)
        return found


def _is_grid(array: KnownTensor) -> bool:
    """True for whole and half numbers, as in anchors and masks. Nothing learned looks like that."""
    if array.load is None or not is_float(array.element_type):
        return False
    doubled = 2 * array.array.astype(np.float64)
    return bool((doubled == np.round(doubled)).all() and doubled.min() != doubled.max())


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _graphs(graph: GraphProto, nodes: Iterable[NodeProto]) -> list[GraphProto]:
    return [graph, *(inner for node in nodes for inner in subgraphs(node))]


def with_branches(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """The nodes, each after those of its own subgraphs."""
    for node in nodes:
        for graph in subgraphs(node):
            yield from with_branches(graph.node)
        yield node


def needs(node: NodeProto) -> list[str]:
    """The tensors that a node reads, itself or from inside its subgraphs."""
    names = list(filter(None, node.input))
    for graph in subgraphs(node):
        own = {name for inner in graph.node for name in inner.output}
        own |= {each.name for each in (*graph.input, *graph.initializer)}
        names += [name for inner in graph.node for name in needs(inner) if name not in own]
    return names


def in_order(nodes: Sequence[NodeProto]) -> Sequence[NodeProto]:
    """The nodes, each after those that it reads. ONNX asks for that, but runtimes do not insist."""
    makers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        # Protobuf hands over as bytes what is not UTF-8.
        if not all(isinstance(text, str) for text in (node.op_type, node.domain, *node.output)):
            raise Damaged("it has a name that is not text")
        for name in filter(None, node.output):
            if makers.setdefault(name, index) != index:
                raise Damaged(f"two operators make {quoted(name)}")
    sources = {
        index: [makers[name] for name in needs(node) if name in makers]
        for index, node in enumerate(nodes)
    }
    if all(source < index for index, earlier in sources.items() for source in earlier):
        return nodes
    try:
        return [nodes[index] for index in TopologicalSorter(sources).static_order()]
    except CycleError:
        raise Damaged("its operators read each other in a circle") from None
