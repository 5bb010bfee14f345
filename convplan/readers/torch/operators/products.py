"""Matrix products."""

from collections.abc import Sequence

import torch

from convplan.graph.nodes import Value
from convplan.readers.einsum import written_out
from convplan.readers.errors import NoRule
from convplan.readers.torch.builder import TorchBuilder
from convplan.readers.torch.operands import Array, Operand, dtype_name
from convplan.readers.torch.operators.table import (
    ResultLayout,
    need_one_dtype,
    need_rank,
    operator,
    variant,
)
from convplan.readers.torch.private import stored_values
from convplan.readers.torch.signals import Rejected
from convplan.text import dims


def _need_numbers(x: Operand, *others: Operand | None) -> None:
    need_one_dtype(x, *others)
    if x.dtype is torch.bool or x.dtype.is_complex:
        raise NoRule


@operator("sparse product")
def _sparse_product(build: TorchBuilder, sparse: Operand, dense: Operand) -> Value:
    """Only the values that a sparse matrix has take part."""
    if (sparse.rank, dense.rank) != (2, 2) or sparse.known is None:
        raise NoRule
    if sparse.dims[1] != dense.dims[0]:
        message = f"multiplies {dims(sparse.dims)} by {dims(dense.dims)}"
        raise Rejected(message, "the inner sizes must be equal", "product-mismatch")
    macs = stored_values(sparse.known) * dense.dims[1]
    shape, dtype = (sparse.dims[0], dense.dims[1]), dtype_name(dense.dtype)
    return build.opaque("sparse product", [dense.value], [shape], [dtype], macs).output


@operator("linear")
def _linear(
    build: TorchBuilder, input: Operand, weight: Operand, bias: Operand | None = None
) -> Value:
    _need_numbers(input, weight, bias)
    if weight.rank != 2 or input.rank == 0 or not input.is_float:
        raise NoRule
    if bias is not None and bias.dims != weight.dims[:1]:
        raise NoRule
    for size in weight.sizes:
        size.__index__()  # a dense layer's sizes are plain numbers, so they become conditions
    own_bias = None if bias is None else bias.weight
    return build.dense(input.value, weight.weight, own_bias, units_first=True)


@operator("matmul")
def _matmul(build: TorchBuilder, input: Operand, other: Operand) -> Value:
    _need_numbers(input, other)
    is_kernel = isinstance(other.source, Array) and other.source.is_learned and other.rank == 2
    if is_kernel and input.rank and input.is_float:
        return build.dense(input.value, other.weight, None, units_first=False)
    return build.layer("matmul", [input.value, other.value])


@operator("rmatmul")
def _reversed_matmul(build: TorchBuilder, input: Operand, other: Operand) -> Value:
    return _matmul(build, other, input)


def _of_ranks(ranks: tuple[int, int], build: TorchBuilder, input: Operand, mat2: Operand) -> Value:
    need_rank(input, ranks[0])
    need_rank(mat2, ranks[1])
    if ranks == (3, 3) and input.sizes[0] != mat2.sizes[0]:
        message = f"multiplies {input.dims[0]} matrices by {mat2.dims[0]}"
        raise Rejected(message, "bmm does not stretch; matmul does", "product-mismatch")
    return _matmul(build, input, mat2)


for _name, _ranks in {"mm": (2, 2), "bmm": (3, 3), "mv": (2, 1), "dot": (1, 1)}.items():
    variant(_name, _of_ranks, _ranks)


@operator("vdot")
def _vdot(build: TorchBuilder, input: Operand, other: Operand) -> Value:
    return _of_ranks((1, 1), build, input, other)


@operator("einsum", result=ResultLayout.PROBED)
def _einsum(build: TorchBuilder, equation: str, *operands: Operand | Sequence[Operand]) -> Value:
    if isinstance(operands[0], list | tuple):
        operands = tuple(operands[0])
    if not isinstance(equation, str) or len(operands) > 2:
        raise NoRule  # PyTorch chooses the order of several products
    given = [x for x in operands if isinstance(x, Operand)]
    if not given[0].is_float or given[0].dtype is not given[-1].dtype:
        raise NoRule
    if equation.count(",") + 1 != len(given):
        raise NoRule
    spelled_out = str(written_out(equation, [x.rank for x in given]))
    return build.layer("einsum", [x.value for x in given], equation=spelled_out)
