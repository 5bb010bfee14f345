"""What an entry of the table is, and how entries read PyTorch's arguments.

An entry takes the builder and then PyTorch's own arguments, under their own names. A tensor
arrives as an Operand, and any number may be a Size. An entry has no `**keywords`, so a keyword that
it does not know can't be ignored: such a call is left to PyTorch, as is one that raises NoRule.

One entry serves `torch.relu`, `Tensor.relu`, `relu_` and ATen's `relu`. The functions of
`torch.nn.functional` that are written in Python are `F.name`, and need an entry only where the
operators that they call would lose something.
"""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple, TypeVar

from convplan.graph.code import MixedDtypes
from convplan.readers.errors import NoRule
from convplan.readers.torch.operands import Operand, dtype_name
from convplan.readers.torch.signals import Rejected
from convplan.text import count, dims

Ints = int | Sequence[int]
F = TypeVar("F", bound=Callable[..., Any])


class ResultLayout(Enum):
    """How PyTorch lays out an operator's result, on which a later `view` or write depends."""

    NEW = auto()  # contiguous
    MAP = auto()  # channels last if an operand is, and else contiguous
    POINTWISE = auto()  # as its operands
    PROBED = auto()  # in a way that only PyTorch can tell
    RECURRENT = auto()  # with time outermost, even where the batch axis comes first
    VIEW = auto()  # it moves no values, and may share its first operand's memory
    SAME = auto()  # the entry returns an Operand where the result is that very tensor
    CREATED = auto()  # it reads at most the sizes and the type of its operand
    COMPOSITE = auto()  # the entry is PyTorch code, and takes tensors and no builder


class OperatorEntry(NamedTuple):
    translate: Callable[..., Any]
    result: ResultLayout


OPERATORS: dict[str, OperatorEntry] = {}
FALLBACKS: dict[str, OperatorEntry] = {}
"""Tried where an operator has no entry, or where its entry raises NoRule."""


def operator(*names: str, result: ResultLayout = ResultLayout.NEW) -> Callable[[F], F]:
    def register(translate: F) -> F:
        OPERATORS.update(dict.fromkeys(names, OperatorEntry(translate, result)))
        return translate

    return register


def variant(
    name: str,
    translate: Callable[..., Any],
    *settings: Any,
    result: ResultLayout = ResultLayout.NEW,
) -> None:
    """Register one of the operators that a function serves. It takes `settings` first."""
    OPERATORS[name] = OperatorEntry(partial(translate, *settings), result)


def axis_of(dim: int, rank: int) -> int:
    """An axis, counted from 0."""
    if rank == 0:
        raise NoRule
    dim = dim.__index__()
    if not -rank <= dim < rank:
        message = f"names dim {dim}, but its input has {count(rank, 'axis', 'axes')}"
        raise Rejected(message, "dims count from 0, or from -1 at the end", "unknown-axis")
    return dim % rank


def axes_of(dim: Ints | None, rank: int) -> tuple[int, ...]:
    """Some axes. None, or none at all, means all."""
    if rank == 0:
        raise NoRule
    if dim is None:
        return tuple(range(rank))
    return tuple(axis_of(axis, rank) for axis in listed(dim)) or tuple(range(rank))


def number(value: Any) -> Any:
    """A number, which PyTorch also takes as a tensor of one value."""
    return value.values().item() if isinstance(value, Operand) else value


def listed(value: Any) -> tuple[Any, ...]:
    """The items of an argument that is one number or several."""
    items = value if isinstance(value, list | tuple) else (value,)
    return tuple([number(item) for item in items])


def spread(given: Sequence[Any], keyword: Any = None) -> tuple[int, ...]:
    """Sizes or axes, which PyTorch takes one by one, as one sequence or by a keyword."""
    if keyword is not None:
        return listed(keyword)
    if len(given) == 1:
        return listed(given[0])
    return listed(given)


def per_axis(value: Any, rank: int) -> tuple[Any, ...]:
    values = listed(value)
    return values * rank if len(values) == 1 else values


def need_rank(x: Operand, *ranks: int) -> None:
    if x.rank not in ranks:
        raise Rejected(
            f"needs a tensor with {' or '.join(map(str, ranks))} axes, but gets "
            f"{dims(x.dims) or 'a scalar'}",
            "add the missing axis with unsqueeze, or use the layer for that number of axes",
            "rank-mismatch",
        )


def need_one_dtype(x: Operand, *others: Operand | None) -> None:
    for other in others:
        if other is not None and other.dtype is not x.dtype:
            mixed = MixedDtypes(dtype_name(x.dtype), dtype_name(other.dtype))
            raise Rejected(
                f"mixes {mixed.first} and {mixed.second}",
                "convert one of them with .to(), so that both have one type",
                facts=mixed,
            )


def need_floats(x: Operand, *others: Operand | None) -> None:
    need_one_dtype(x, *others)
    if not x.is_float:
        message = f"needs values with fractions, but gets {dtype_name(x.dtype)}"
        raise Rejected(message, "convert them with .float()")
