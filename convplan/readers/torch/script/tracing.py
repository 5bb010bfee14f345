"""The one trace of a script: the calls of its models, and its own on what those give."""

import sys
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from convplan.graph.code import CallStack, CodeOrigin
from convplan.graph.steps import MadeAnArray, NeedsGradient
from convplan.graph.tape import Variable
from convplan.readers.inputs import ModelInput
from convplan.readers.torch.builder import TorchBuilder
from convplan.readers.torch.calls import Call, tensors_in, with_results
from convplan.readers.torch.examples import Slot
from convplan.readers.torch.losses import note_loss
from convplan.readers.torch.operands import dtype_name
from convplan.readers.torch.private import is_in_own_function, leaves_behind
from convplan.readers.torch.script.guesses import Guesses
from convplan.readers.torch.signals import Assumptions, NeedsValues, ReadAgain, Rejected
from convplan.readers.torch.tensors import Traced
from convplan.readers.torch.tracer import Tracer

_FEW_VALUES = 64
_MOST_GUESSED = 2**26
_DIFFERENCES = ("sub", "rsub", "subtract")


class _Builder(TorchBuilder):
    def need_integers(self, indices: Any) -> None:
        """A script's tensors have the types that they have."""
        try:
            super().need_integers(indices)
        except ReadAgain:
            message = f"needs whole numbers for its indices, but gets {dtype_name(indices.dtype)}"
            raise Rejected(message, "convert them with .long()") from None


class ScriptTrace:
    """Its methods must be called where no mode sees their own calls of PyTorch."""

    def __init__(self, dtype: torch.dtype, on_guess: Callable[[], None]) -> None:
        self.names: dict[int, str] = {}
        """Those of the models' parameters and buffers, by id."""
        assumptions = Assumptions(reads_attention_weights=True)
        self.build = _Builder("step", dtype_name(dtype), assumptions, training=True)
        self.build.stops_at_error = self.build.graph.conditions.fixed = True
        self.tracer = Tracer(self.build, self.names)
        self.tracer.before_layers = self._note_call
        self.events = self.tracer.taping.events
        self.is_in_model = False
        self.values_taken: CallStack | None = None
        """Where the script was last given a guess."""
        self.has_guessed_sizes = False
        self.has_own_gradients = False
        self._guesses = Guesses(self.tracer.tensors)
        self._on_guess = on_guess

    def takes(self, call: Call) -> bool:
        if self.is_in_model:
            return True
        return any(map(self.tracer.tensors.stands_in, tensors_in(call.leaves())))

    def read(self, call: Call) -> Any:
        has_gradient = self.tracer.taping.has_gradient = self._has_gradient()
        name, first = call.function.name, next(iter(call.args), None)
        if name == "requires_grad" and isinstance(first, Traced):
            return self._requires_grad(call, first, has_gradient)
        if name in ("register_hook", "retain_grad") and isinstance(first, Traced):
            return RemovableHandle(OrderedDict())  # no backward pass will run
        is_array = name in ("numpy", "array") and not call.kwargs.get("force")
        if is_array and has_gradient and isinstance(first, Traced):
            self.events.append(MadeAnArray(self.variable(first), CallStack.of(sys._getframe())))
        with torch.no_grad():
            prepared = self._with_inputs(call)
            try:
                result = self.tracer.__torch_function__(
                    call.function.run, (), prepared.args, prepared.kwargs
                )
            except NeedsValues as need:
                return self._guessed(call, need)
            is_decision = any(y.dtype is torch.bool for y in tensors_in(result))
            if is_decision or not self.is_in_model:
                self._guesses.carry_on(call, result)
        if name in _DIFFERENCES and not self.is_in_model:
            self._note_difference(tensors_in(call.args))
        return result

    def _note_call(self, operator: str) -> None:
        self.build.origin = CodeOrigin(CallStack.of(sys._getframe(3)), operator)

    def _has_gradient(self) -> bool:
        """A Function's own `forward` runs without gradients, and gives them later."""
        if torch.is_grad_enabled():
            return True
        if not is_in_own_function():
            return False
        self.has_own_gradients |= not self.tracer.taping.checkpoint()
        return True

    def _requires_grad(self, call: Call, x: Traced, has_gradient: bool) -> object:
        if call.function.run.__name__ == "__get__":
            return has_gradient and x.is_floating_point()
        if all([*call.args[1:], *call.kwargs.values()]):
            self.events.append(NeedsGradient(self.variable(x), ()))
        return x

    def _note_difference(self, pair: list[Tensor]) -> None:
        """One between a model's result and real data is a loss that is written out."""
        outputs = [x for x in pair if isinstance(x, Traced)]
        if len(pair) == 2 and len(outputs) == 1:
            target = pair[pair[0] is outputs[0]]
            note_loss(self.build, "sub", outputs[0].operand, self.input(target).operand)

    # Tensors that come from outside

    def _with_inputs(self, call: Call) -> Call:
        """The trace would keep a constant for good, so the script's large ones become inputs."""
        written = tensors_in(call.leaves())[:1] if call.writes else [call.kwargs.get("out")]

        def entered(x: object) -> object:
            if not isinstance(x, Tensor) or isinstance(x, nn.Parameter):
                return x
            if any(x is one for one in written):
                return x
            if isinstance(x, Traced) or x.requires_grad:
                return self.traced(x)
            is_data = x.is_floating_point() and x.numel() > _FEW_VALUES and not self.is_in_model
            return self.traced(x) if is_data else x

        return call.mapped(entered)

    def traced(self, x: Tensor, with_values: bool = True) -> Tensor:
        """The tensor as one of the trace, unless it can only be a constant."""
        if isinstance(x, Traced):
            if x.requires_grad:  # only the script sets this, as by `Variable(x, True)`
                self.events.append(NeedsGradient(self.variable(x), ()))
            return x
        if self.tracer.tensors.stands_in(x) or not x.numel() or x.layout is not torch.strided:
            return x
        y = self.input(x)
        if x.requires_grad:
            self.events.append(NeedsGradient(self.variable(y), self._weights_behind(x)))
        elif with_values or not x.is_floating_point():
            y.operand.known = x
        return y

    def _weights_behind(self, x: Tensor) -> tuple[str, ...]:
        leaves = [x, *leaves_behind(x)]
        return tuple(self.names[id(leaf)] for leaf in leaves if id(leaf) in self.names)

    def input(self, like: Tensor | Slot) -> Traced:
        slot = like if isinstance(like, Slot) else Slot.of(like, "", with_values=False)
        value = self.build.model_input("", ModelInput(slot.dims, ""), dtype_name(slot.dtype))
        return self.tracer.tensors.traced(value, slot.dims, slot.dtype, slot.meta)

    def variable(self, x: Tensor) -> Variable:
        return self.tracer.taping.variable(self.tracer.up_to_date(x))

    # What can't be read

    def _guessed(self, call: Call, need: NeedsValues) -> Any:
        given = tensors_in(call.leaves())
        if call.writes and given and self.tracer.tensors.stands_in(given[0]):
            self.has_own_gradients = True  # what it writes is lost to the trace
            return None if call.function.name == "setitem" else given[0]
        if any(x.numel() > _MOST_GUESSED for x in given):
            raise need
        self._on_guess()
        self.values_taken = CallStack.of(sys._getframe())
        try:
            result = self._guesses.run(call)
        except Exception:
            if call.function.name.endswith("_loss"):
                raise  # a loss looks at sizes and lengths, and those are true
            raise need from None  # made-up values may not suit it
        self.has_guessed_sizes |= any(y.dim() for y in tensors_in(result))
        traced = self.depending_on(call, given, result)
        self._guesses.keep(traced, result)
        return traced

    def depending_on(self, call: Call, given: Iterable[Tensor], like: Any) -> Any:
        """Tensors with the shapes that `like` has, which come from the given ones somehow."""
        operands = [self.tracer.up_to_date(x) for x in given if x.numel()]
        examples = [y for y in tensors_in(like) if y.numel()]
        if len(examples) < len(tensors_in(like)):
            self.has_own_gradients = True  # an empty result carries none
        if not examples:
            return like
        self._note_call(call.function.name)
        start = len(self.build.graph.nodes)
        shapes, dtypes = [tuple(y.shape) for y in examples], [dtype_name(y.dtype) for y in examples]
        node = self.build.opaque(call.function.name, [x.value for x in operands], shapes, dtypes, 0)
        values = iter(node.outputs)

        def traced(y: Tensor) -> Tensor:
            if not y.numel():
                return y
            return self.tracer.tensors.traced(next(values), tuple(y.shape), y.dtype)

        result = with_results(like, traced)
        results = [y.operand for y in tensors_in(result) if isinstance(y, Traced)]
        before = [(x, x.source) for x in operands]
        self.tracer.taping.record(call, self.build.graph.nodes[start:], before, results)
        return result
