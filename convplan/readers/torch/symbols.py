"""Sizes as the model's own code sees them, while it is read for a spec that follows other sizes.

PyTorch takes its own SymInt and SymFloat wherever it takes a number, so these wrap a Size in them.
A comparison gives a plain bool, and leaves its condition behind.
"""

import dis
import math
import numbers
import operator
import re
import sys
from collections.abc import Callable
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

import torch

from convplan.graph.formulas import Size, computed


class _Symbol:
    def __init__(self, size: Size) -> None:
        self.formula = size

    def __bool__(self) -> bool:
        return bool(self.formula)

    def __int__(self) -> int:
        if isinstance(self.formula.value, int):
            return int(self.formula.pinned())
        return int(self.formula)

    def __float__(self) -> float:
        return float(self.formula)

    def __hash__(self) -> int:
        return hash(self.formula)

    def __repr__(self) -> str:
        return self._text("", sys._getframe(1))

    __str__ = __repr__

    def __format__(self, spec: str) -> str:
        return self._text(spec, sys._getframe(1))

    def _text(self, spec: str, caller: FrameType) -> str:
        """A message takes nothing for granted. Other text may be a key that picks a layer."""
        if _is_in_a_message(caller.f_code, caller.f_lasti):
            return format(self.formula.now(), spec)
        return format(self.formula.pinned(), spec)

    def __trunc__(self) -> Any:
        if isinstance(self.formula.value, int):
            return self
        if self >= 0:  # type: ignore[operator]
            return as_number(math.floor(self.formula))
        return as_number(math.ceil(self.formula))

    def __round__(self, digits: int | None = None) -> Any:
        if digits is None:
            return as_number(round(self.formula))
        return round(self.formula.pinned(), digits)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __deepcopy__(self, memo: object) -> "_Symbol":
        return self

    def __sym_float__(self) -> Any:
        return as_number(self.formula * 1.0)

    def __sym_max__(self, other: Any) -> Any:
        return as_number(computed("max", self.formula, as_size(other)))

    def __sym_min__(self, other: Any) -> Any:
        return as_number(computed("min", self.formula, as_size(other)))


@lru_cache(1024)
def _is_in_a_message(code: CodeType, offset: int) -> bool:
    """Whether the statement here only raises, or calls for no result, as `print(...)` does."""
    for instruction in dis.get_instructions(code):
        if instruction.offset <= offset:
            continue
        if instruction.opname in ("POP_TOP", "RAISE_VARARGS"):
            return True
        if re.search("STORE|RETURN|YIELD|JUMP|COMPARE|CONTAINS|FOR_ITER", instruction.opname):
            return False
    return False


class SymbolicInt(_Symbol, torch.SymInt):
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """With this, `isinstance(n, int)` is true, as it is in a real run."""
        return int

    def __index__(self) -> int:
        return self.formula.__index__()

    def __rshift__(self, bits: Any) -> Any:
        return self // 2**bits

    def __lshift__(self, bits: Any) -> Any:
        return self * 2**bits


class SymbolicFloat(_Symbol, torch.SymFloat):  # type: ignore[misc]
    def is_integer(self) -> bool:
        return bool(self.formula % 1 == 0)


SYMBOLS = (SymbolicInt, SymbolicFloat)


def as_number(size: Any) -> Any:
    """A Size as the model's code gets it. Anything else stays as it is."""
    if not isinstance(size, Size):
        return size
    if isinstance(size.value, bool):
        return bool(size)
    if isinstance(size.value, int):
        return SymbolicInt(size)
    return SymbolicFloat(size)


def as_size(number: Any) -> Any:
    """The reverse. NumPy's numbers become Python's."""
    if isinstance(number, _Symbol):
        return number.formula
    if isinstance(number, numbers.Integral) and not isinstance(number, bool):
        return int(number)
    if isinstance(number, numbers.Real) and not isinstance(number, bool):
        return float(number)
    return number


def pinned(number: Any) -> Any:
    """A plain number, for code that can't follow another."""
    return number.formula.pinned() if isinstance(number, _Symbol) else number


def _method(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: _Symbol, *others: Any) -> Any:
        operands = [self.formula, *map(as_size, others)]
        if any(isinstance(other, torch.Tensor) for other in others):
            return NotImplemented
        if not all(isinstance(operand, Size | int | float) for operand in operands):
            operands[0] = self.formula.pinned()  # as in `[1] * n`
        if reflected:
            operands.reverse()
        return as_number(function(*operands))

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    setattr(_Symbol, f"__{_name}__", _method(getattr(operator, _name)))
    setattr(_Symbol, f"__r{_name}__", _method(getattr(operator, _name), reflected=True))
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs"):
    setattr(_Symbol, f"__{_name}__", _method(getattr(operator, _name)))
for _name in ("floor", "ceil"):
    setattr(_Symbol, f"__{_name}__", _method(getattr(math, _name)))
