"""Values for a script that asks for those of a tensor which has none, as in `loss.item()`.

They only let the script go on as it would in a healthy run. They must never be shown or kept.
"""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from convplan.graph.nodes import Value
from convplan.layers.activation import Softmax
from convplan.patches import without_warnings
from convplan.readers.torch.calls import Call, tensors_in
from convplan.readers.torch.tensors import Tensors, Traced

_MOST_COMPUTED = 2**16
"""Values. Larger tensors are not computed with, so that the time does not grow with the batch."""


class Guesses:
    def __init__(self, tensors: Tensors) -> None:
        self._tensors = tensors
        self._guesses = WeakIdKeyDictionary()
        self._generator = torch.Generator().manual_seed(0)

    def run(self, call: Call) -> Any:
        """The call for real, on guesses."""
        real = call.mapped(lambda x: self._of(x) if isinstance(x, Tensor) else x)
        real.kwargs.pop("device", None)
        with without_warnings():
            return real.run_aside()

    def carry_on(self, call: Call, result: Any) -> None:
        """Small results get the values that follow, so that `isfinite(loss)` holds."""
        given = tensors_in(call.leaves())
        results = [y for y in tensors_in(result) if isinstance(y, Traced)]
        if call.writes or "out" in call.kwargs or not results:
            return
        if any(isinstance(x, nn.Parameter) for x in given):
            return
        if max(x.numel() for x in (*given, *results)) <= _MOST_COMPUTED:
            with suppress(Exception):  # made-up values may not suit it
                self.keep(result, self.run(call))
        elif call.function.name in ("all", "isfinite"):
            self.keep(result, torch.ones((), dtype=torch.bool).expand(results[0].shape))

    def keep(self, result: Any, values: Any) -> None:
        for y, guess in zip(tensors_in(result), tensors_in(values), strict=True):
            self._guesses[y] = guess.nan_to_num(0.5, 0.5, 0.5)

    def _of(self, x: Tensor) -> Tensor:
        if not (self._tensors.stands_in(x) or x.is_meta):
            return x.detach()
        operand = self._tensors.operand(x)
        if operand.known is not None and not operand.known.is_meta:
            return operand.known
        if x not in self._guesses or self._guesses[x].shape != x.shape:
            self._guesses[x] = self._made_up(x, operand.source)
        guess: Tensor = self._guesses[x]
        return guess

    def _made_up(self, x: Tensor, source: object) -> Tensor:
        """Zero is a valid index, and a number between 0 and 1 a valid probability."""
        if not x.is_floating_point():
            return torch.zeros(x.shape, dtype=x.dtype)
        values = torch.empty(x.shape).uniform_(0.1, 0.9, generator=self._generator)
        if isinstance(source, Value) and isinstance(layer := source.producer.layer, Softmax):
            axis = layer.axis if isinstance(layer.axis, int) else 1
            values = getattr(values, source.producer.type)(axis)
        return values.to(x.dtype)
