"""Lowering the types of tensors to those that every framework computes in."""

from convplan.dtypes import FLOATS, has_fractions, promoted
from convplan.graph.dtypes import assign_dtypes
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, Value, shape_of
from convplan.layers.base import Weighted
from convplan.layers.functions import COMPARISONS
from convplan.layers.tensors import Held
from convplan.passes.lower.basics import Parts, rewritten
from convplan.passes.rewriter import Replacement, Rewriter

_TAKE_ANY_TYPE = (
    "cast", "identity", "view", "transpose", "slice", "split", "expand", "tile", "flip", "roll",
    "frames", "gather",
)  # fmt: skip
_JOIN = ("concat", "stack", "overwrite")
_LOGIC = ("logical_not", "logical_and", "logical_or", "logical_xor", "reduce_any", "reduce_all")
_EXACT_ON_INTEGERS = (
    "add", "subtract", "multiply", "maximum", "minimum", "negative", "square", "sign", "abs",
    "remainder", "floor_divide", "reduce_sum", "reduce_product", "reduce_max", "reduce_min",
    "cumsum", "argmax", "argmin", "top_k", "pad", "where", *COMPARISONS,
)  # fmt: skip


def token_inputs(graph: Graph) -> set[Value]:
    """The inputs that only embeddings read. They hold integers, and have no channel axis."""
    readers = graph.readers()
    return {
        x
        for x in graph.inputs
        if {(node.type, node.inputs[0]) for node in readers[x] if node.inputs} == {("embedding", x)}
        and all(x not in node.borrowed.values() for node in readers[x])
        and x not in graph.outputs.values()
        and (shape_of(x).spatial_rank or not shape_of(x).layout)
    }


def in_float32(graph: Graph, id_dtype: str) -> Graph:
    """Make float32 the type of the network and of its weights. Token ids get `id_dtype`."""
    rewriter = Rewriter(graph, [])
    graph = rewriter.run()
    graph.dtype = "float32"
    tokens = token_inputs(graph)
    for x in graph.inputs:
        dtype = id_dtype if x in tokens else graph.dtype
        graph.input_dtypes.setdefault(x, dtype)
    for node in graph.nodes:
        layer = node.layer
        if isinstance(layer, Weighted) and (layer.weight_dtype or layer.bias_dtype):
            rewriter.amend(node, weight_dtype=None, bias_dtype=None)
        elif isinstance(layer, Held) and (node.type == "parameter" or layer.dtype in FLOATS):
            rewriter.amend(node, dtype=None)
    assign_dtypes(graph)
    return graph


def explicit_casts(graph: Graph) -> Graph:
    """Let each layer compute in float32, int64 or bool, with casts from and to the other types."""
    return rewritten(graph, (), _with_casts)


def _with_casts(parts: Parts) -> Replacement:
    node = parts.node

    def cast(x: Value, dtype: str) -> Value:
        return x if x.dtype == dtype else parts.add("cast", x, to=dtype)

    wanted = _operand_dtypes(node)
    reads_float32 = all(weight.dtype == "float32" for weight in node.borrowed.values())
    if reads_float32 and wanted == [x.dtype for x in node.inputs]:
        return None
    if not reads_float32:
        node.borrowed = {name: cast(weight, "float32") for name, weight in node.borrowed.items()}
    heir = parts.again(list(map(cast, node.inputs, wanted)))
    return [cast(new, old.dtype) for new, old in zip(heir.outputs, node.outputs, strict=True)]


def _operand_dtypes(node: Node) -> list[str]:
    given = [x.dtype for x in node.inputs]
    if node.type == "gather" and len(given) == 2:
        return [given[0], "int64"]
    if node.type in _TAKE_ANY_TYPE:
        return given
    if node.type == "embedding":
        if given[0] == "int32":
            return ["int32"]
        return ["int64"]
    if node.type in _JOIN:
        return [node.output.dtype] * len(given)
    if node.type in _LOGIC:
        return ["bool"] * len(given)
    if node.type == "where":
        return ["bool", *[_working_dtype(node, given[1:])] * 2]
    if node.type == "dot_product_attention" and given[3:] == ["bool"]:
        return [*["float32"] * 3, "bool"]
    return [_working_dtype(node, given)] * len(given)


def _working_dtype(node: Node, given: list[str]) -> str:
    number = float(getattr(node.layer, "value", None) or 0)
    is_whole = not has_fractions(promoted(given)) and number.is_integer()
    if is_whole and node.type in _EXACT_ON_INTEGERS:
        return "int64"
    return "float32"
