"""Giving each tensor of a graph the type of its values."""

from collections.abc import Sequence

from convplan.dtypes import BYTES_PER_VALUE, FLOATS, INTEGERS, index_dtype, promoted
from convplan.geometry import Shape
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, Value
from convplan.layers.base import Pointwise
from convplan.layers.dense import Embedding
from convplan.layers.reshape import Movement

_KEEP_IDS = ("concat", "pad", "crop")

_KnownDtypes = dict[tuple[int, tuple[str, ...]], tuple[str, ...]]
"""The types of a layer's outputs, by the layer's `id` and the types of its inputs."""


def assign_dtypes(graph: Graph) -> None:
    """Work out all types from the graph's own. Call it again after changing `graph.dtype`."""
    vocabularies = _vocabularies(graph)
    for value in graph.inputs:
        if value in graph.input_dtypes:
            value.dtype = graph.input_dtypes[value]
        elif value in vocabularies:
            value.dtype = index_dtype(vocabularies[value], BYTES_PER_VALUE[graph.dtype])
        else:
            value.dtype = graph.dtype
    known: _KnownDtypes = {}
    for node in graph.nodes:
        assign_output_dtypes(node, graph.dtype, known)


def assign_output_dtypes(node: Node, network_dtype: str, known: _KnownDtypes | None = None) -> None:
    """Give a layer's tensors their types. `known` saves asking equal layers the same again."""
    layer = node.layer
    if layer is None or node.shape is None:
        return
    given = [value.dtype or network_dtype for value in node.inputs]
    if len(set(given)) > 1 and isinstance(layer, Pointwise):
        first = 1 if node.type == "where" else 0  # its condition has no say in the type
        given[first:] = _with_weak_scalars(node.input_shapes[first:], given[first:])
    if known is None:
        known = {}
    key = id(layer), tuple(given)
    if key not in known:
        known[key] = layer.output_dtypes(given, network_dtype)
    for position, dtype in enumerate(known[key]):
        node.outputs[position].dtype = dtype
    for name, value in node.weights_in_use.items():
        value.dtype = layer.dtype_of_weight(name, network_dtype)


def _with_weak_scalars(shapes: Sequence[Shape], dtypes: list[str]) -> list[str]:
    """As in PyTorch, a scalar does not widen the floats, or the integers, that it joins.

    Several tensors are joined from left to right, so each comes in with the type of the result.
    """
    if all(x.dims for x in shapes):
        return dtypes
    result, is_scalar = dtypes[0], not shapes[0].dims
    for x, dtype in zip(shapes[1:], dtypes[1:], strict=False):
        is_one_family = any(result in family and dtype in family for family in (FLOATS, INTEGERS))
        if not is_one_family or is_scalar == (not x.dims):
            result = promoted([result, dtype])
        elif is_scalar:
            result = dtype
        is_scalar = is_scalar and not x.dims
    return [result] * len(dtypes)


def _vocabularies(graph: Graph) -> dict[Value, int]:
    """For each tensor that reaches an embedding unchanged, how many ids it must tell apart."""
    vocabularies: dict[Value, int] = {}
    for node in reversed(graph.nodes):
        if isinstance(node.layer, Embedding):
            count = node.layer.vocabulary
        elif vocabularies and (isinstance(node.layer, Movement) or node.type in _KEEP_IDS):
            count = max(vocabularies.get(value, 0) for value in node.outputs)
        else:
            continue
        if count:
            for value in node.inputs:
                vocabularies[value] = max(count, vocabularies.get(value, 0))
    return vocabularies
