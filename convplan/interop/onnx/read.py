"""Reading an ONNX file. Only the shapes of its weights are looked at, and no other file is."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
from onnx import ModelProto, NodeProto, ValueInfoProto

from convplan.diagnostics import CallError
from convplan.geometry import layout_for
from convplan.interop.draft import Draft, Tensor
from convplan.interop.onnx.constants import FOLDED, Constant, fold
from convplan.interop.onnx.node import Node, Value, attributes_of
from convplan.interop.onnx.operators import OPERATORS
from convplan.interop.tracing.operands import Unsupported
from convplan.interop.tracing.view import View
from convplan.layers.conv import Projection
from convplan.layers.dense import Embedding
from convplan.spec.arguments import Sized
from convplan.spec.source import Document
from convplan.text import quoted

FIRST_OPSET = 9
_STANDARD = ("", "ai.onnx")
_WEIGHTED = {
    "Conv", "ConvTranspose", "Gemm", "MatMul", "PRelu", "BatchNormalization",
    "InstanceNormalization", "GroupNormalization", "LayerNormalization",
}  # fmt: skip
_PREPARING = {"Cast", "Identity", "Add", "Sub", "Mul", "Div", "Clip", "Pad", "Resize"}
_MALFORMED = (
    ArithmeticError, AssertionError, AttributeError, LookupError, RecursionError, TypeError,
    ValueError,
)  # fmt: skip


def read_onnx(model: ModelProto, sizes: Mapping[str | None, Sized], name: str) -> Document:
    opset = max((o.version for o in model.opset_import if o.domain in _STANDARD), default=None)
    if opset is not None and opset < FIRST_OPSET:
        raise CallError(
            f"the model is at opset {opset}, and {FIRST_OPSET} is the first that can be read; "
            "raise it with onnx.version_converter"
        )
    reader = _Reader(model, Draft(name, sizes), opset or FIRST_OPSET)
    for node in model.graph.node:
        reader.read(node)
    outputs = [reader.output(info.name) for info in model.graph.output]
    if model.producer_name == "pytorch":
        _unshare_equal_arrays(reader.draft.tensors)
    return reader.draft.document(outputs)


class _Reader:
    def __init__(self, model: ModelProto, draft: Draft, opset: int) -> None:
        graph = model.graph
        self.producer = model.producer_name
        self.draft = draft
        self.opset = opset
        # A Tensor is a refusal or lies behind one, and has no known shape.
        self.values: dict[str, Value | Tensor] = {
            tensor.name: Constant.of_tensor(tensor, tensor.name) for tensor in graph.initializer
        }
        inputs = {info.name: info for info in graph.input if info.name not in self.values}
        # What reads each input, at which position, after any preparation.
        readers: dict[str, list[tuple[NodeProto, int]]] = {name: [] for name in inputs}
        for node in graph.node:
            for position, source in enumerate(node.input):
                if source in readers:
                    readers[source].append((node, position))
                    if node.op_type in _PREPARING:
                        readers.update(dict.fromkeys(node.output, readers[source]))
        for name, info in inputs.items():
            self.values[name] = self.input(info, readers[name])
        if not draft.inputs:
            raise CallError("the model has no input")

    def input(self, info: ValueInfoProto, readers: Sequence[tuple[NodeProto, int]]) -> Value:
        kind = info.type.tensor_type
        sizes = [d.dim_value if d.dim_value > 0 else None for d in kind.shape.dim]
        as_weights = readers and all(n.op_type in _WEIGHTED and at > 0 for n, at in readers)
        if as_weights and sizes and None not in sizes:
            return Constant.of_input(info.name, tuple(n or 0 for n in sizes))
        given = self.draft.given(info.name)
        if given and given.layout and not sizes:
            sizes = [None, *given.dims[given.layout[0] == "N" :]]
        if not 2 <= len(sizes) <= 5:
            found = f"has rank {len(sizes)}" if sizes else "has no shape; give it as SHAPE:LAYOUT"
            raise CallError(
                f"the input {quoted(info.name)} {found}: it needs a batch axis and one to four more"
            )
        layout = _layout(sizes, readers)
        x = self.draft.input(info.name, sizes, layout)
        # The graph's own reshapes hold at the graph's own batch size.
        batch = sizes[0] or (x.shape.dims[0] if x.shape.batched else 1)
        return View.of_input(self.draft, x, batch)

    def value(self, name: str, reader: str) -> Value | Tensor:
        if name not in self.values:
            raise CallError(
                f"the model is damaged: {reader} reads {quoted(name)}, which nothing makes first"
            )
        return self.values[name]

    def output(self, name: str) -> Tensor:
        value = self.value(name, "its output")
        if isinstance(value, Constant):
            return self.draft.refuse("the output", name, [], "it does not depend on the input")
        return value.output() if isinstance(value, View) else value

    def read(self, proto: NodeProto) -> None:
        op = proto.op_type if proto.domain in _STANDARD else f"{proto.domain}.{proto.op_type}"
        name = str(proto.name or next(iter(proto.output), ""))
        inputs = [self.value(source, name) if source else None for source in proto.input]
        sources = [
            x.base if isinstance(x, View) else x for x in inputs if isinstance(x, View | Tensor)
        ]
        self.draft.spellings[name] = op
        results: Sequence[Value | Tensor]
        try:
            known = [x for x in inputs if not isinstance(x, Tensor)]
            if len(known) == len(inputs):
                node = Node(
                    name, known, attributes_of(proto), len(proto.output), self.opset, self.producer
                )
                results = _apply(op, node)
            elif op in OPERATORS or op in FOLDED:
                results = [self.draft.skip(sources)] * len(proto.output)
            else:
                raise Unsupported
        except (Unsupported, *_MALFORMED) as error:
            malformed = "its inputs or attributes are not as the operator requires"
            reason = str(error) if isinstance(error, Unsupported) else malformed
            results = [self.draft.refuse(op, name, sources, reason)] * len(proto.output)
        self.values.update(zip(proto.output, results, strict=False))
        for unknown in proto.output[len(results) :]:
            self.values[unknown] = self.draft.refuse(
                op, name, sources, "only its first output can be"
            )


def _apply(op: str, node: Node) -> Sequence[Value]:
    x = node.inputs[0] if node.inputs else None
    if op == "Shape" and x:
        return [Constant.of(np.array(x.dims[node.get("start") : node.get("end")], dtype=object))]
    if (op == "CastLike" and isinstance(x, Constant)) or not any(
        isinstance(each, View) for each in node.inputs
    ):
        return [fold(op, node.inputs, node.attributes)]
    if op not in OPERATORS:
        raise Unsupported
    result = OPERATORS[op](node)
    return [result] if isinstance(result, View) else result


def _layout(sizes: Sequence[int | None], readers: Sequence[tuple[NodeProto, int]]) -> str:
    """ONNX computes with the channels first, so a model that has them last must move them."""
    if len(sizes) < 5 and any(n.op_type == "Gather" and at for n, at in readers):  # token ids
        return "N" + layout_for(len(sizes), first=True)[1:]
    last = len(sizes) - 1
    transposes = [node for node, _ in readers if node.op_type == "Transpose"]
    moved = any(a.ints[1:2] == [last] for node in transposes for a in node.attribute)
    # One channel is moved by a mere reshape.
    moved |= last < 4 and sizes[last] == 1 and any(n.op_type == "Reshape" for n, _ in readers)
    return "N" + layout_for(last, first=sizes[1] == 1 or not moved)


def _unshare_equal_arrays(tensors: Sequence[Tensor]) -> None:
    """PyTorch's exporters store equal arrays once, such as those of two untrained norms.

    So a kernel decides what is shared: a layer without one is shared only behind one that is.
    """
    seen: set[Hashable] = set()
    shared: set[Tensor] = set()
    for tensor in tensors:
        behind = not shared.isdisjoint(tensor.sources)
        if tensor.weights and not tensor.superseded:
            has_kernel = isinstance(tensor.layer, Projection | Embedding)
            key = tensor.weights[0] if has_kernel else tensor.weights
            behind = key in seen and (has_kernel or behind)
            tensor.weights = (key if behind or key not in seen else tensor,)
            seen.add(key)
        if behind:
            shared.add(tensor)
