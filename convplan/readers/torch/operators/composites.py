"""Operators that are a few others in a row. These entries are PyTorch code, and are read as such.

They take the model's own tensors. An entry that raises NoRule does so before its first operator.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from convplan.readers.errors import NoRule
from convplan.readers.torch.operators.table import F, Ints, ResultLayout, operator


def composite(*names: str) -> Callable[[F], F]:
    return operator(*names, result=ResultLayout.COMPOSITE)


def _need_floats(*tensors: Tensor) -> None:
    if not all(x.is_floating_point() and x.dtype is tensors[0].dtype for x in tensors):
        raise NoRule


# Products


def _plus_product(input: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    if beta == 0:
        return product * alpha
    return product * alpha + (input * beta).expand(product.shape)


@composite("addmm")
def _addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    _need_floats(input, mat1, mat2)
    return _plus_product(input, torch.mm(mat1, mat2), beta, alpha)


@composite("baddbmm")
def _baddbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    _need_floats(input, batch1, batch2)
    return _plus_product(input, torch.bmm(batch1, batch2), beta, alpha)


@composite("outer", "ger")
def _outer(input: Tensor, vec2: Tensor) -> Tensor:
    if input.dim() != 1 or vec2.dim() != 1:
        raise NoRule
    return input[:, None] * vec2


@composite("addcmul")
def _addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    _need_floats(input, tensor1, tensor2)
    return input + tensor1 * tensor2 * value


@composite("addcdiv")
def _addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    _need_floats(input, tensor1, tensor2)
    return input + tensor1 / tensor2 * value


@composite("lerp")
def _lerp(input: Tensor, end: Tensor, weight: Tensor | float) -> Tensor:
    _need_floats(input, end)
    if isinstance(weight, Tensor):
        _need_floats(input, weight)
    return input + (end - input) * weight


# Norms


@composite("linalg_vector_norm")
def _vector_norm(
    x: Tensor, ord: float = 2, dim: Ints | None = None, keepdim: bool = False, *,
    dtype: torch.dtype | None = None,
) -> Tensor:  # fmt: skip
    _need_floats(x)
    if dtype is not None:
        if not dtype.is_floating_point or dtype.itemsize < x.dtype.itemsize:
            raise NoRule
        x = x.to(dtype)
    axes: Any = () if dim is None else dim
    if ord == 2:
        return x.square().sum(axes, keepdim).sqrt()
    if ord == 1:
        return x.abs().sum(axes, keepdim)
    if ord == 0:
        return (x != 0).sum(axes, keepdim).to(x.dtype)
    if ord == math.inf:
        return x.abs().amax(axes, keepdim)
    if ord == -math.inf:
        return x.abs().amin(axes, keepdim)
    return x.abs().pow(ord).sum(axes, keepdim).pow(1 / ord)


@composite("weight_norm")
def _weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    _need_floats(v, g)
    others = [axis for axis in range(v.dim()) if dim == -1 or axis != dim % v.dim()]
    if not others:
        return v.sign() * g
    return functional.normalize(v, dim=others, eps=0) * g  # type: ignore[arg-type]


@composite("cosine_similarity")
def _cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    _need_floats(x1, x2)
    if x1.dim() != x2.dim() or not -x1.dim() <= dim < x1.dim() or x1.size(dim) != x2.size(dim):
        raise NoRule
    first, second = (functional.normalize(x, dim=dim, eps=eps) for x in (x1, x2))
    return (first * second).sum(dim)


# Functions of each value


@composite("glu")
def _glu(input: Tensor, dim: int = -1) -> Tensor:
    _need_floats(input)
    if not -input.dim() <= dim < input.dim() or input.size(dim) % 2 != 0:
        raise NoRule
    values, gates = input.chunk(2, dim)
    return values * gates.sigmoid()


@composite("log_sigmoid")
def _log_sigmoid(input: Tensor) -> Tensor:
    _need_floats(input)
    return -functional.softplus(-input)


@composite("threshold")
def _threshold(input: Tensor, threshold: float, value: float) -> Tensor:
    _need_floats(input)
    return torch.where(input <= threshold, value, input)


@composite("hardshrink")
def _hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    _need_floats(input)
    return torch.where(input.abs() <= lambd, 0, input)


@composite("softshrink")
def _softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    _need_floats(input)
    if lambd < 0:
        raise NoRule
    return input - input.clamp(-lambd, lambd)


@composite("rrelu")
def _rrelu(
    input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False
) -> Tensor:
    _need_floats(input)
    if training or lower > upper:
        raise NoRule
    return functional.leaky_relu(input, (lower + upper) / 2)


@composite("log2")
def _log2(input: Tensor) -> Tensor:
    return input.log() / math.log(2)


@composite("log10")
def _log10(input: Tensor) -> Tensor:
    return input.log() / math.log(10)


@composite("exp2")
def _exp2(input: Tensor) -> Tensor:
    return torch.exp(input * math.log(2))


@composite("logit")
def _logit(input: Tensor, eps: float | None = None) -> Tensor:
    _need_floats(input)
    if eps is not None:
        if not 0 <= eps <= 0.5:
            raise NoRule
        input = input.clamp(eps, 1 - eps)
    return torch.log(input / (1 - input))


@composite("isfinite")
def _isfinite(input: Tensor) -> Tensor:
    _need_floats(input)
    return input.abs() < math.inf


@composite("nan_to_num")
def _nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    _need_floats(input)
    limits = torch.finfo(input.dtype)
    if posinf is None:
        posinf = limits.max
    if neginf is None:
        neginf = limits.min
    y = torch.where(input.isnan(), nan or 0.0, input)
    y = torch.where(input == math.inf, posinf, y)
    return torch.where(input == -math.inf, neginf, y)


# Rearranging


def _diagonals(x: Tensor) -> Tensor:
    """For each place of a matrix, the number of the diagonal that it is on."""
    if x.dim() < 2:
        raise NoRule
    return torch.arange(x.size(-1)) - torch.arange(x.size(-2))[:, None]


@composite("tril")
def _tril(input: Tensor, diagonal: int = 0) -> Tensor:
    return input.masked_fill(_diagonals(input) > diagonal, 0)


@composite("triu")
def _triu(input: Tensor, diagonal: int = 0) -> Tensor:
    return input.masked_fill(_diagonals(input) < diagonal, 0)


@composite("meshgrid")
def _meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    lines = list(tensors)
    if isinstance(tensors[0], list | tuple):
        lines = list(tensors[0])
    if indexing not in (None, "ij", "xy"):
        raise NoRule
    if any(x.dim() != 1 or x.dtype is not lines[0].dtype for x in lines):
        raise NoRule
    axes = list(range(len(lines)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    sizes = [lines[axis].size(0) for axis in axes]
    grids = []
    for line, axis in zip(lines, axes, strict=True):
        along_axis = [1] * len(lines)
        along_axis[axis] = -1
        grids.append(line.view(along_axis).expand(sizes))
    return tuple(grids)


@composite("one_hot")
def _one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    if num_classes < 1 or input.dtype is not torch.int64:
        raise NoRule
    return (input[..., None] == torch.arange(num_classes)).long()


# One step of a recurrent layer


def _gates(
    x: Tensor, hidden: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor | None, b_hh: Tensor | None
) -> tuple[Tensor, Tensor]:
    if x.dim() != 2 or hidden.dim() != 2 or x.size(0) != hidden.size(0):
        raise NoRule
    return functional.linear(x, w_ih, b_ih), functional.linear(hidden, w_hh, b_hh)


@composite("lstm_cell")
def _lstm_cell(
    input: Tensor, hx: Sequence[Tensor], w_ih: Tensor, w_hh: Tensor, b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    if len(hx) != 2 or hx[0].shape != hx[1].shape:
        raise NoRule
    from_input, from_hidden = _gates(input, hx[0], w_ih, w_hh, b_ih, b_hh)
    enter, forget, candidate, leave = (from_input + from_hidden).chunk(4, 1)
    cell = forget.sigmoid() * hx[1] + enter.sigmoid() * candidate.tanh()
    return leave.sigmoid() * cell.tanh(), cell


@composite("gru_cell")
def _gru_cell(
    input: Tensor, hx: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> Tensor:  # fmt: skip
    from_input, from_hidden = (x.chunk(3, 1) for x in _gates(input, hx, w_ih, w_hh, b_ih, b_hh))
    reset = torch.sigmoid(from_input[0] + from_hidden[0])
    update = torch.sigmoid(from_input[1] + from_hidden[1])
    candidate = torch.tanh(from_input[2] + reset * from_hidden[2])
    return candidate + update * (hx - candidate)
