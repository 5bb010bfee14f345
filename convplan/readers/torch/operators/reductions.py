"""Operators that combine the values along some axes."""

from typing import Any

import torch

from convplan.graph.nodes import Value
from convplan.readers.errors import NoRule
from convplan.readers.torch.builder import TorchBuilder
from convplan.readers.torch.operands import Operand
from convplan.readers.torch.operators.arithmetic import maximum, minimum
from convplan.readers.torch.operators.table import (
    Ints,
    ResultLayout,
    axes_of,
    axis_of,
    listed,
    need_floats,
    operator,
    variant,
)


def _reduced(
    build: TorchBuilder, type: str, x: Value, input: Operand, dim: Ints | None, keepdim: bool,
    **keys: Any,
) -> Value:  # fmt: skip
    if input.dtype.is_complex:
        raise NoRule
    if input.rank == 0 and (dim is None or listed(dim) in ((), (0,), (-1,))):
        return build.layer(type, [build.reshaped(x, (1,))], axis=0, **keys)
    axes = axes_of(dim, input.rank)
    axis = axes[0] if len(axes) == 1 else axes
    return build.layer(type, [x], axis=axis, keep_dims=bool(keepdim), **keys)


def _total(
    type: str, build: TorchBuilder, input: Operand, dim: Ints | None = None, keepdim: bool = False,
    *, dtype: torch.dtype | None = None,
) -> Value:  # fmt: skip
    if type == "reduce_mean" and dtype is None:
        need_floats(input)
    elif type == "reduce_mean" and dtype and not dtype.is_floating_point:
        raise NoRule
    x = build.cast(input.value, dtype or input.dtype)
    y = _reduced(build, type, x, input, dim, keepdim)
    if dtype:
        return build.cast(y, dtype)
    return y


def _plain(
    type: str, build: TorchBuilder, input: Operand, dim: Ints | None = None, keepdim: bool = False
) -> Value:
    if type == "logsumexp":
        need_floats(input)
    if type in ("reduce_any", "reduce_all") and (input.dtype is torch.uint8 or dim in ((), [])):
        raise NoRule
    return _reduced(build, type, input.value, input, dim, keepdim)


def _position(
    type: str, build: TorchBuilder, input: Operand, dim: int | None = None, keepdim: bool = False
) -> Value:
    if input.dtype is torch.bool:
        raise NoRule
    if dim is not None:
        return _reduced(build, type, input.value, input, dim, keepdim)
    position = build.layer(type, [build.reshaped(input.value, (-1,))], axis=0)
    if keepdim:
        return build.reshaped(position, (1,) * input.rank)
    return position


def _extreme(
    which: str, build: TorchBuilder, input: Operand, dim: int | Operand | None = None,
    keepdim: bool = False, *, other: Operand | None = None,
) -> Value | tuple[Value, Value]:  # fmt: skip
    """`max` and `min`: of two tensors, of all values, or along an axis with their positions."""
    of_two = maximum if which == "max" else minimum
    if isinstance(dim, Operand):
        return of_two(build, input, dim)
    if other is not None:
        return of_two(build, input, other)
    values = _reduced(build, f"reduce_{which}", input.value, input, dim, keepdim)
    if dim is None:
        return values
    positions = _reduced(build, f"arg{which}", input.value, input, dim, keepdim)
    return getattr(torch.return_types, which)((values, positions))  # type: ignore[no-any-return]


def _spread(
    root: bool, with_mean: bool, build: TorchBuilder, input: Operand, dim: Ints | None = None,
    unbiased: bool | None = None, keepdim: bool = False, *, correction: float | None = None,
) -> Value | tuple[Value, Value]:  # fmt: skip
    """The variance, or its root."""
    need_floats(input)
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    if correction is None:
        correction = 0 if unbiased is False else 1
    y = _reduced(build, "variance", input.value, input, dim, keepdim, correction=correction)
    if root:
        y = build.layer("sqrt", [y])
    if with_mean:
        return y, _reduced(build, "reduce_mean", input.value, input, dim, keepdim)
    return y


for _name, _type in {"sum": "sum", "mean": "mean", "prod": "product"}.items():
    variant(_name, _total, f"reduce_{_type}")
for _name, _type in {"amax": "max", "amin": "min", "any": "any", "all": "all"}.items():
    variant(_name, _plain, f"reduce_{_type}")
variant("logsumexp", _plain, "logsumexp")
for _name in ("max", "min"):
    variant(_name, _extreme, _name, result=ResultLayout.POINTWISE)
    variant(f"arg{_name}", _position, f"arg{_name}")
for _name, _root in (("var", False), ("std", True)):
    variant(_name, _spread, _root, False)
    variant(f"{_name}_mean", _spread, _root, True)


@operator("cumsum")
def _cumsum(
    build: TorchBuilder, input: Operand, dim: int, *, dtype: torch.dtype | None = None
) -> Value:
    if input.dtype.is_complex:
        raise NoRule
    x = build.cast(input.value, dtype or input.dtype)
    y = build.layer("cumsum", [x], axis=axis_of(dim, input.rank))
    if dtype:
        return build.cast(y, dtype)
    return y


@operator("topk")
def _top_k(
    build: TorchBuilder, input: Operand, k: int, dim: int = -1, largest: bool = True,
    sorted: bool = True,
) -> tuple[Value, ...]:  # fmt: skip
    """Without `sorted` any order is right, and so the sorted one is."""
    if input.dtype.is_complex or input.dtype is torch.bool:
        raise NoRule
    axis = axis_of(dim, input.rank)
    node = build.add("top_k", [input.value], k=k, axis=axis, largest=bool(largest))
    if len(node.outputs) != 2:
        raise NoRule
    return torch.return_types.topk(node.outputs)  # type: ignore[arg-type, return-value]
