"""Tensors that are made from sizes. They need layers only where those sizes follow the input's.

Each entry gives the values, in any type. The result is then cast to the type that PyTorch gave.
"""

import math
from typing import Any

import torch

from convplan.geometry import Dims
from convplan.graph.nodes import Value
from convplan.readers.errors import NoRule
from convplan.readers.torch.builder import TorchBuilder, is_plain
from convplan.readers.torch.operands import Operand
from convplan.readers.torch.operators.table import (
    Ints,
    ResultLayout,
    listed,
    number,
    operator,
    spread,
    variant,
)

_FILLS = {"zeros": 0, "empty": 0, "ones": 1, "rand": None, "randn": None}
"""None stands for random values, which are not kept."""


def _made(build: TorchBuilder, fill: float | None, sizes: Dims, dtype: torch.dtype) -> Value:
    if fill is None:
        return build.noise(sizes, dtype)
    return build.constant(fill, sizes, dtype)


def _filled(
    fill: float | None, build: TorchBuilder, *sizes: Ints, size: Ints | None = None,
    dtype: torch.dtype,
) -> Value:  # fmt: skip
    return _made(build, fill, spread(sizes, size), dtype)


def _filled_like(
    fill: float | None, build: TorchBuilder, input: Operand, *, dtype: torch.dtype
) -> Value:
    return _made(build, fill, input.sizes, dtype)


def _new_filled(
    fill: float | None, build: TorchBuilder, input: Operand, *sizes: Ints, size: Ints | None = None,
    dtype: torch.dtype,
) -> Value:  # fmt: skip
    return _made(build, fill, spread(sizes, size), dtype)


for _name, _fill in _FILLS.items():
    variant(_name, _filled, _fill, result=ResultLayout.CREATED)
    variant(f"{_name}_like", _filled_like, _fill, result=ResultLayout.CREATED)
    variant(f"new_{_name}", _new_filled, _fill, result=ResultLayout.CREATED)


def _in_type(fill: Any, dtype: torch.dtype) -> Any:
    if dtype is torch.bool:
        return bool(fill)
    if dtype.is_floating_point:
        return fill
    return math.trunc(fill)


@operator("full", result=ResultLayout.CREATED)
def _full(build: TorchBuilder, size: Ints, fill_value: float, *, dtype: torch.dtype) -> Value:
    return build.constant(_in_type(number(fill_value), dtype), listed(size), dtype)


@operator("full_like", result=ResultLayout.CREATED)
def _full_like(
    build: TorchBuilder, input: Operand, fill_value: float, *, dtype: torch.dtype
) -> Value:
    return _full(build, input.sizes, fill_value, dtype=dtype)


@operator("new_full", result=ResultLayout.CREATED)
def _new_full(
    build: TorchBuilder, input: Operand, size: Ints, fill_value: float, *, dtype: torch.dtype
) -> Value:
    return _full(build, size, fill_value, dtype=dtype)


def _steps(build: TorchBuilder, count: int, first: float, step: float, dtype: torch.dtype) -> Value:
    """first, first + step and so on, as a running sum of ones."""
    if dtype is torch.float32:
        exact = dtype
    elif dtype.is_floating_point:
        exact = torch.float64
    else:
        exact = torch.int64
    counted = build.layer("cumsum", [build.constant(1, (count,), exact)], axis=0)
    if not is_plain(step, 1):
        counted = build.elementwise("multiply", [counted, build.constant(step, (), exact)])
    if not is_plain(first - step, 0):
        counted = build.elementwise("add", [counted, build.constant(first - step, (), exact)])
    return build.cast(counted, dtype)


@operator("arange", result=ResultLayout.CREATED)
def _arange(
    build: TorchBuilder, start: float = 0, end: float | None = None, step: float = 1, *,
    dtype: torch.dtype,
) -> Value:  # fmt: skip
    if end is None:
        start, end = 0, start
    start, end, step = number(start), number(end), number(step)
    count = end - start
    if not is_plain(step, 1):
        count = count / step
    return _steps(build, math.ceil(count), start, step, dtype)


@operator("linspace", result=ResultLayout.CREATED)
def _linspace(
    build: TorchBuilder, start: float, end: float, steps: int, *, dtype: torch.dtype
) -> Value:
    if not dtype.is_floating_point:
        raise NoRule
    start, end = number(start), number(end)
    step: float = 0
    if steps > 1:
        step = (end - start) / (steps - 1)
    return _steps(build, steps, start, step, dtype)
