"""The terms in which a kind says what it costs in training, as eager PyTorch runs it on CUDA."""

from enum import Enum, Flag, auto
from typing import NamedTuple


class Keeps(Flag):
    """The tensors that a layer holds on to until its backward pass."""

    NOTHING = 0
    INPUTS = auto()  # with its weights
    OUTPUT = auto()
    FACTORS = auto()  # each input or weight, but only where another one needs a gradient


class Gradient(Enum):
    """What the backward pass gives each input."""

    NEW = auto()
    PASSED_ON = auto()  # the output's own gradient, unless the input was stretched
    SLICED = auto()  # a view of the output's gradient
    NONE = auto()


class Result(Enum):
    """Where a layer's output lies in memory."""

    NEW = auto()
    NEW_LIKE_INPUT = auto()  # with its axes in the order that the input's have
    NEW_PERMUTED = auto()
    NEW_BY_POSITION = auto()  # as attention gives it, so that joining the heads copies nothing
    SAME = auto()  # it is the input
    RESHAPED = auto()  # a view where the input's order allows that, and else a copy
    PERMUTED = auto()  # a view
    PART = auto()  # a view with gaps


class Needs(Enum):
    """How an input must lie in memory. Any other is copied first."""

    NOTHING = auto()
    ROWS = auto()  # all of it in order
    MATRICES = auto()  # the axes before the last two in order


class Autocast(Enum):
    """The type that a layer works in under mixed precision."""

    AS_GIVEN = auto()
    HALF = auto()
    FLOAT32 = auto()


class Extra(NamedTuple):
    """A tensor that a layer makes only for its backward pass."""

    values: int
    dtype: str = ""  # by default the type that it works in


class How(NamedTuple):
    """The circumstances of one call."""

    is_half: bool = False  # it works in 16 bits
    in_place: bool = False
    is_contiguous: bool = True  # its first input
    has_channels_last: bool = False  # in memory
    operator: str = ""  # PyTorch's name, for a model's own code
    with_scores: bool = False  # attention is asked for its weights too


class Backward(NamedTuple):
    """Scratch space counts in values of the type that the layer works in."""

    keeps: Keeps = Keeps.NOTHING
    extras: tuple[Extra, ...] = ()
    result: Result = Result.NEW
    gradient: Gradient = Gradient.NEW
    needs: Needs = Needs.NOTHING
    forward_scratch: int = 0
    backward_scratch: int = 0


def pointwise(keeps: Keeps, backward_scratch: int = 0) -> Backward:
    return Backward(keeps, result=Result.NEW_LIKE_INPUT, backward_scratch=backward_scratch)


def view(result: Result) -> Backward:
    """The gradient of a part is as large as the whole."""
    if result is Result.PART:
        return Backward(result=result)
    return Backward(result=result, gradient=Gradient.PASSED_ON)


WITHOUT_GRADIENT = Backward(gradient=Gradient.NONE)
