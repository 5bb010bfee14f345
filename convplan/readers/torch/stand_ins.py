"""Tensors for the model to go on with after an error, so that the rest of it is read too."""

from typing import Any

import torch

from convplan.graph.nodes import Value
from convplan.readers.torch import oracle
from convplan.readers.torch.calls import Call, with_results
from convplan.readers.torch.operands import Operand
from convplan.readers.torch.signals import CannotGoOn
from convplan.readers.torch.tensors import Tensors


def values_in(built: object) -> list[Value]:
    """The layers' outputs in what an entry returns."""
    parts = built if isinstance(built, tuple) else (built,)
    return [part for part in parts if isinstance(part, Value)]


def stand_ins(tensors: Tensors, call: Call, built: Value | tuple[Value | None, ...]) -> Any:
    """The result of a call that failed, or that reads what did. Its layers have no shapes."""
    lost = values_in(built)

    def stand_in(example: torch.Tensor) -> torch.Tensor:
        value = lost[0]
        if len(lost) > 1:  # the last one serves for all further results
            del lost[0]
        return tensors.traced(value, tuple(example.shape), example.dtype, example)

    for attempt in (
        call,
        _with_expected_channels(call, lost[0]),
        _with_agreeing_sizes(call, lost[0]),
    ):
        try:
            return with_results(oracle.on_meta(attempt), stand_in)
        except Exception:
            continue
    raise CannotGoOn


def _with_expected_channels(call: Call, result: Value) -> Call:
    """The call as it would be if its input had the channels or features that the layer expects."""
    x, node = call.args[0], result.producer
    if not isinstance(x, Operand) or not node.input_shapes:
        return call
    dims, layout = list(x.dims), node.input_shapes[0].layout
    if len(node.input_shapes[0].dims) != len(dims):
        return call
    if features := getattr(node.layer, "in_features", None):
        dims[-1] = features
    elif channels := getattr(node.layer, "in_channels", None):
        dims[layout.find("C")] = channels
    expected = Operand(x.builder, x.source, tuple(dims), x.dtype)
    return call._replace(args=(expected, *call.args[1:]))


def _with_agreeing_sizes(call: Call, result: Value) -> Call:
    """A view of a tensor that has as many values as it needs, or a join of tensors that agree."""
    node = result.producer
    operands = [x for x in call.leaves() if isinstance(x, Operand)]
    if not operands or node.type not in ("view", "concat", "add", "multiply"):
        return call
    first, sizes = operands[0], node.kind.new_shape
    axis = node.kind.named_axes

    def agreeing(x: object) -> object:
        if not isinstance(x, Operand):
            return x
        dims = list(first.dims)
        if node.type == "view" and sizes:
            dims = [size if size > 0 else first.dims[0] for size in sizes]
        elif node.type == "concat" and isinstance(axis, int) and x.rank == first.rank:
            dims[axis] = x.dims[axis]
        return Operand(x.builder, x.source, tuple(dims), x.dtype)

    return call.mapped(agreeing)
