"""Second entries, for the arguments that an operator's first entry has no rule for.

Like the composites, they are PyTorch code.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from convplan.readers.errors import NoRule
from convplan.readers.torch.operators.table import (
    FALLBACKS,
    F,
    Ints,
    OperatorEntry,
    ResultLayout,
    per_axis,
)


def fallback(*names: str) -> Callable[[F], F]:
    def register(translate: F) -> F:
        FALLBACKS.update(dict.fromkeys(names, OperatorEntry(translate, ResultLayout.COMPOSITE)))
        return translate

    return register


# The positions of a pool's maxima


def _positions_of_maxima(x: Tensor, windows: Sequence[Sequence[Sequence[int]]]) -> Tensor:
    """`windows` holds, for each spatial axis and each output along it, the rows that it reads."""
    rank = len(windows)
    table = torch.zeros([1] * 2 * rank, dtype=torch.int64)
    for axis, rows in enumerate(windows):
        width = max(map(len, rows))
        # A row that stands twice changes no maximum, so short windows are filled up with one.
        filled = torch.tensor([[*own, *[own[-1]] * (width - len(own))] for own in rows])
        sizes = [1] * 2 * rank
        sizes[axis], sizes[rank + axis] = filled.shape
        table = table * int(x.size(axis - rank)) + filled.view(sizes)
    table = table.flatten(rank)
    candidates = x.flatten(-rank)[..., table]
    chosen = candidates.argmax(-1, keepdim=True)
    return table.expand(candidates.shape).gather(-1, chosen).squeeze(-1)


def _max_pool_with_indices(
    rank: int, input: Tensor, kernel_size: Ints, stride: Ints | None = None, padding: Ints = 0,
    dilation: Ints = 1, ceil_mode: bool = False, return_indices: bool = True,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    if not return_indices:
        raise NoRule
    pool = getattr(functional, f"max_pool{rank}d")
    y = pool(input, kernel_size, stride, padding, dilation, ceil_mode=ceil_mode)
    settings = [per_axis(n, rank) for n in (kernel_size, stride or kernel_size, padding, dilation)]
    windows = []
    for axis, (kernel, step, pad, gap) in enumerate(zip(*settings, strict=True), start=-rank):
        size, starts = int(input.size(axis)), [i * step - pad for i in range(y.size(axis))]
        taps = [range(start, start + kernel * gap, gap) for start in starts]
        windows.append([[row for row in own if 0 <= row < size] or [0] for own in taps])
    return y, _positions_of_maxima(input, windows)


def _adaptive_max_pool_with_indices(
    rank: int, input: Tensor, output_size: Any, return_indices: bool = True
) -> tuple[Tensor, Tensor]:
    if not return_indices:
        raise NoRule
    y = getattr(functional, f"adaptive_max_pool{rank}d")(input, output_size)
    windows = []
    for axis in range(-rank, 0):
        n, out = int(input.size(axis)), int(y.size(axis))
        windows.append([range(i * n // out, -(-(i + 1) * n // out)) for i in range(out)])
    return y, _positions_of_maxima(input, windows)


for _rank in (1, 2, 3):
    fallback(f"F.max_pool{_rank}d_with_indices")(partial(_max_pool_with_indices, _rank))
    fallback(f"F.adaptive_max_pool{_rank}d_with_indices")(
        partial(_adaptive_max_pool_with_indices, _rank)
    )


# Settings that no kind has


def _avg_pool_with_divisor(
    rank: int, input: Tensor, kernel_size: Ints, stride: Ints | None = None, padding: Ints = 0,
    ceil_mode: bool = False, count_include_pad: bool = True, divisor_override: int | None = None,
) -> Tensor:  # fmt: skip
    if not divisor_override or not ceil_mode or input.dim() <= rank:
        raise NoRule
    pool = getattr(functional, f"avg_pool{rank}d")
    mean: Tensor = pool(input, kernel_size, stride, padding, ceil_mode, count_include_pad=False)
    ones = torch.ones([1, *map(int, input.shape[-rank:])], dtype=input.dtype)
    shares: Tensor = pool(ones, kernel_size, stride, padding, True, False, divisor_override)
    return mean * shares


for _rank in (2, 3):
    fallback(f"avg_pool{_rank}d")(partial(_avg_pool_with_divisor, _rank))


@fallback("pad")
def _pad_and_cut(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """The rows that are copied may lie in the part that a negative margin cuts off."""
    if mode not in ("reflect", "replicate") or all(n >= 0 for n in pad):
        raise NoRule
    padded = functional.pad(input, [max(n, 0) for n in pad], mode, value)
    return functional.pad(padded, [min(n, 0) for n in pad])


def _variance(
    root: bool, with_mean: bool, input: Tensor, dim: Any = None, keepdim: bool = False, *,
    correction: float | None = None,
) -> Tensor | tuple[Tensor, Tensor]:  # fmt: skip
    if not correction or not input.numel():
        raise NoRule
    y = input.var(dim, correction=0, keepdim=keepdim)
    count = input.numel() // y.numel()
    factor = math.inf
    if count > correction:
        factor = count / (count - correction)
    y = y * factor
    if root:
        y = y.sqrt()
    if with_mean:
        return y, input.mean(dim, keepdim)
    return y


for _name, _root in (("var", False), ("std", True)):
    fallback(_name)(partial(_variance, _root, False))
    fallback(f"{_name}_mean")(partial(_variance, _root, True))


@fallback("scaled_dot_product_attention")
def _attention_with_dropout(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None,
    dropout_p: float = 0.0, is_causal: bool = False, *, scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:  # fmt: skip
    if not dropout_p or min(query.dim(), key.dim(), value.dim()) < 3:
        raise NoRule
    if enable_gqa:
        key, value = (x.repeat_interleave(query.size(-3) // x.size(-3), -3) for x in (key, value))
    scores = query @ key.mT
    if scale is None:
        scale = query.size(-1) ** -0.5
    scores = scores * scale
    if is_causal:
        is_later = torch.arange(key.size(-2)) > torch.arange(query.size(-2))[:, None]
        scores = scores.masked_fill(is_later, -math.inf)
    if attn_mask is not None and attn_mask.dtype is torch.bool:
        scores = scores.masked_fill(~attn_mask, -math.inf)
    elif attn_mask is not None:
        scores = scores + attn_mask
    return functional.dropout(scores.softmax(-1), dropout_p) @ value


# PyTorch lets a scalar stand for one value along one axis


def _on_a_scalar(name: str, input: Tensor, *args: Any, **keywords: Any) -> Any:
    if input.dim():
        raise NoRule
    result = getattr(input.reshape(1), name)(*args, **keywords)
    if isinstance(result, Tensor):
        return result.reshape(())
    return type(result)([part.reshape(()) for part in result])


for _name in ("softmax", "log_softmax", "cumsum", "topk", "index_select"):
    fallback(_name)(partial(_on_a_scalar, _name))


@fallback("celu")
def _celu(input: Tensor, alpha: float = 1.0) -> Tensor:
    if alpha == 0 or not input.is_floating_point():
        raise NoRule
    return torch.where(input > 0, input, torch.expm1(input / alpha) * alpha)
