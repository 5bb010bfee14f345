"""What training needs to know beyond the layers: its settings, and what a model's code really does.

A graph has no copies, no writes in place and no variables. A tape lists the model's calls of
PyTorch as they came, each with the layers that it was read as.
"""

from collections.abc import Sequence
from typing import NamedTuple

from convplan.graph.nodes import NOWHERE, Node, Origin, Value


class Training(NamedTuple):
    """How a network is trained."""

    optimizer: str = "adam"
    amp: bool = False
    frozen: tuple[str, ...] = ()  # the names of layers, and of uses of blocks

    def changed(self, optimizer: str | None, amp: bool | None, frozen: Sequence[str]) -> "Training":
        """As a caller changes it. None says nothing."""
        if amp is None:
            amp = self.amp
        return Training(optimizer or self.optimizer, amp, (*self.frozen, *frozen))

    def freezes(self, name: str) -> bool:
        return any(is_within(name, frozen) for frozen in self.frozen)


def is_within(name: str, outer: str) -> bool:
    return name == outer or name.startswith(f"{outer}.")


class Order(NamedTuple):
    """How a tensor lies in memory."""

    is_contiguous: bool = True
    has_matrices_in_order: bool = True  # the axes before the last two count as one
    has_channels_last: bool = False


IN_ORDER = Order()


class Variable(NamedTuple):
    """A tensor as the code holds it. Two of them may stand for one Value, as after `clone`."""

    number: int
    value: Value | None  # None for a weight or a constant that no layer has read as a tensor
    order: Order = IN_ORDER


class TapedCall(NamedTuple):
    operator: str
    nodes: tuple[Node, ...]
    reads: tuple[Variable, ...]
    gives: tuple[Variable, ...]
    is_view: bool = False  # what it gives shares the memory of the first that it reads
    in_place: bool = False
    with_scores: bool = False  # attention is asked for its weights too
    is_part_of_product: bool = False  # of one such as `addmm`, which autocast takes as a whole
    has_gradient: bool = True  # False for `detach`, and under `no_grad`
    checkpoint: int = 0  # counts the calls of `checkpoint` from 1; 0 is outside any
    origin: Origin = NOWHERE
    is_part: bool = False  # of a call that is read as several, and may keep other tensors


class Tape(NamedTuple):
    inputs: tuple[Variable, ...]
    events: list[TapedCall | int]  # a number says that the code has let go of that variable
    outputs: tuple[Variable, ...]
    dtype: str  # the model's own
    in_training_mode: bool
    unused_frozen: int  # of the parameters that never run, those that are frozen
