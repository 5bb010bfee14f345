"""Asking PyTorch itself what our rules do not say: strides, mixed types, and what it rejects.

The calls here have Operands for their tensors. PyTorch's meta kernels take a second to import, so
the common questions are put to its CPU kernels, on tiny tensors.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from convplan.geometry import Dims
from convplan.graph.formulas import Size
from convplan.patches import without_warnings
from convplan.readers.torch.calls import Call
from convplan.readers.torch.operands import Operand

_MOST_REAL_VALUES = 2**24


def _with_tensors(call: Call, tensor_for: Callable[[Operand], Tensor]) -> Call:
    tensors: dict[int, Tensor] = {}

    def plain(argument: object) -> object:
        if isinstance(argument, Operand):
            if id(argument) not in tensors:
                tensors[id(argument)] = tensor_for(argument)
            return tensors[id(argument)]
        if isinstance(argument, Size):
            return argument.now()
        return argument

    return call.mapped(plain)


def on_meta(call: Call) -> Any:
    """The result's sizes, strides and type. Each operand keeps its own."""

    def meta(x: Operand) -> Tensor:
        if x.rank == 0 and x.known is not None and not x.is_float and not call.writes:
            return x.known  # it may stand for a size or an index
        if call.function.in_place:
            return x.meta.detach()  # the call may change its sizes
        return x.meta

    call = _with_tensors(call, meta)
    if call.kwargs.get("device") is not None:
        call.kwargs["device"] = "meta"
    return call.run()


def with_known_values(call: Call) -> Call:
    return _with_tensors(call, lambda x: x.known)  # type: ignore[arg-type, return-value]


def is_small(operands: Sequence[Operand]) -> bool:
    return sum(x.numel for x in operands) <= _MOST_REAL_VALUES


def on_cpu(call: Call) -> Any:
    """Run the call on real tensors of these sizes, with made-up values where none are known."""

    def real(x: Operand) -> Tensor:
        if x.known is not None and not x.known.is_meta:
            if call.writes or "out" in call.kwargs:
                return x.known.clone()  # the call may write into it
            return x.known
        extent = 1 + sum((n - 1) * step for n, step in zip(x.dims, x.meta.stride(), strict=True))
        # Zero is a valid index, and one a valid divisor.
        values = torch.full((max(extent, 1),), int(x.is_float), dtype=x.dtype, device="cpu")
        return values.as_strided(x.dims, x.meta.stride())

    with without_warnings():
        return _with_tensors(call, real).run_aside()


def refusal(call: Call) -> Exception | None:
    """What PyTorch raises on real tensors of these sizes, if anything."""
    try:
        on_cpu(call)
    except Exception as error:
        return error
    return None


def in_miniature(call: Call, operands: Sequence[Operand]) -> Any:
    """The result for tiny tensors that have the types and the order in memory of the real ones."""
    sizes = sorted({size for x in operands for size in x.dims} | {1})
    small = {size: min(number, 4) for number, size in enumerate(sizes, start=1)}

    def tiny(x: Operand) -> Tensor:
        dims = [small[size] for size in x.dims]
        held = [n if step else 1 for n, step in zip(dims, x.meta.stride(), strict=True)]
        order = _outermost_first(x.meta)
        tensor = torch.empty_permuted(held, order, dtype=x.dtype, device="cpu").fill_(1)
        return tensor.expand(dims)

    call = _with_tensors(call, tiny)
    call.kwargs.pop("device", None)
    return call.run_aside()


def _outermost_first(x: Tensor) -> list[int]:
    strides, sizes = x.stride(), x.shape
    return sorted(range(x.dim()), key=lambda axis: (-strides[axis], -sizes[axis]))


def laid_out_like(example: Tensor, dims: Dims) -> Tensor | None:
    """A tensor of these sizes whose axes lie in memory as the example's. None is contiguous."""
    if example.is_contiguous() or example.dim() != len(dims):
        return None
    return in_order(dims, _outermost_first(example), example.dtype)


def in_order(dims: Dims, order: Sequence[int], dtype: torch.dtype) -> Tensor:
    strides, step = [0] * len(dims), 1
    for axis in reversed(order):
        strides[axis] = step
        step *= dims[axis]
    return torch.empty_strided(dims, strides, dtype=dtype, device="meta")


def has_channels_last(x: Operand) -> bool:
    if x.is_contiguous or x.rank not in (4, 5):
        return False
    order = (0, *range(2, x.rank), 1)
    strides = [x.meta.stride(axis) for axis in order if x.dims[axis] > 1]
    return x.meta.stride(1) > 0 and strides == sorted(strides, reverse=True)
