"""Writing down a model's calls of PyTorch, so that its memory in training can be followed."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count, pairwise
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from convplan.graph.nodes import Node, Value
from convplan.graph.tape import IN_ORDER, Order, TapedCall, Variable
from convplan.patches import Patches
from convplan.readers.torch import oracle
from convplan.readers.torch.builder import TorchBuilder
from convplan.readers.torch.calls import Call
from convplan.readers.torch.operands import Array, Operand
from convplan.readers.torch.private import OpOverload

_CHECKPOINTING = "torch.utils.checkpoint"
_PRODUCTS = ("addmm", "baddbmm", "lstm_cell", "gru_cell")
_CUT_THE_GRADIENT = ("detach", "data")


class _Alive:
    """Dies with its Operand, which dies with the last tensor that stands for it."""

    __slots__ = ("events", "number")

    def __init__(self, number: int, events: list[Any]) -> None:
        self.number = number
        self.events = events

    def __del__(self) -> None:
        self.events.append(self.number)


class Taping:
    def __init__(self, build: TorchBuilder) -> None:
        self.events: list[Any] = []
        """Those of a Tape, or of a script's step."""
        self.composites: list[str] = []
        """The names of the calls that are being read as several."""
        self._build = build
        self._numbers = count()
        self._grad_modes = [True]  # those that the model has entered
        self._checkpoints = 0
        self._checkpoint_frame: FrameType | None = None

    @property
    def has_gradient(self) -> bool:
        return self._grad_modes[-1]

    @has_gradient.setter
    def has_gradient(self, is_on: bool) -> None:
        """For a script, whose calls run in PyTorch's own mode."""
        self._grad_modes[-1] = is_on

    def watch_grad_mode(self, patches: Patches) -> None:
        """PyTorch's own flag says nothing, since the whole reading is under `no_grad`."""
        modes = {torch.no_grad: False, torch.inference_mode: False, torch.enable_grad: True}
        for mode, has_gradient in modes.items():
            patches.wrap(mode, "__enter__", partial(self._enter_mode, has_gradient))
            patches.wrap(mode, "__exit__", self._leave_mode)

    def _enter_mode(self, has_gradient: bool, enter: Callable[..., Any], mode: object) -> Any:
        if sys._getframe(2).f_globals.get("__name__") == _CHECKPOINTING:
            has_gradient = self._grad_modes[-1]  # it computes the gradients later
        self._grad_modes.append(has_gradient)
        return enter(mode)

    def _leave_mode(self, leave: Callable[..., Any], *arguments: object) -> Any:
        if len(self._grad_modes) > 1:  # the reading's own began before the watch
            self._grad_modes.pop()
        return leave(*arguments)

    def variable(self, x: Operand, source: Value | Array | None = None) -> Variable:
        """`source` is what it stood for before a write."""
        if x.alive is None:
            x.alive = _Alive(next(self._numbers), self.events)
        source = source or x.source
        value = source if isinstance(source, Value) else self._build.tensor_of(source)
        return Variable(x.alive.number, value, _order_of(x))

    def record(
        self,
        call: Call,
        nodes: Sequence[Node],
        before: Sequence[tuple[Operand, Value | Array]],
        results: Sequence[Operand],
    ) -> None:
        """`before` has the call's operands, each with what it stood for when the call began."""
        name, first = call.function.name, before[0][0]
        shares = any(y is first or (y.memory and y.memory is first.memory) for y in results)
        self.events.append(
            TapedCall(
                operator=name,
                nodes=tuple(nodes),
                reads=tuple([self.variable(x, source) for x, source in before]),
                gives=tuple([self.variable(y) for y in results]),
                is_view=shares and not call.writes,
                in_place=call.writes,
                with_scores=name == "multi_head_attention_forward" and len(results) > 1,
                is_part_of_product=any(one in _PRODUCTS for one in self.composites),
                has_gradient=self.has_gradient and name not in _CUT_THE_GRADIENT,
                checkpoint=self.checkpoint(),
                origin=self._build.origin,
                is_part=bool(self.composites) or isinstance(call.function.run, OpOverload),
            )
        )

    def checkpoint(self) -> int:
        """The code may have imported `checkpoint` by name, so only the stack tells of it."""
        outermost = None
        frame: FrameType | None = sys._getframe()
        while frame:
            code = frame.f_code
            if code.co_name == "checkpoint" and frame.f_globals.get("__name__") == _CHECKPOINTING:
                outermost = frame
            frame = frame.f_back
        if outermost is not None and outermost is not self._checkpoint_frame:
            self._checkpoints += 1
        self._checkpoint_frame = outermost
        return self._checkpoints if outermost else 0


def _order_of(x: Operand) -> Order:
    if x.is_contiguous:
        return IN_ORDER
    return Order(False, _has_matrices_in_order(x.meta), oracle.has_channels_last(x))


def _has_matrices_in_order(x: Tensor) -> bool:
    front = [(n, step) for n, step in zip(x.shape[:-2], x.stride(), strict=False) if n > 1]
    return all(outer == n * step for (_, outer), (n, step) in pairwise(front))
