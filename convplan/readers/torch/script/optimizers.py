"""A script's backward passes and optimisers, which are written down and not run."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from convplan.graph.code import CallStack
from convplan.graph.steps import BackwardCalled, GradientsCleared, WeightsUpdated
from convplan.patches import Patches
from convplan.readers.torch.calls import Call, identify, tensors_in
from convplan.readers.torch.private import without_modes
from convplan.readers.torch.script.models import ModelCalls
from convplan.readers.torch.script.progress import Progress
from convplan.readers.torch.script.tracing import ScriptTrace
from convplan.readers.watcher import TRAINS
from convplan.text import dims

_Function = Callable[..., Any]


class NoScalarLoss(RuntimeError):
    """PyTorch raises on a backward pass from several values that are given no gradient."""


@dataclass(eq=False)
class MadeOptimizer:
    made: CallStack
    modules_before: int  # how many the script had made by then
    has_stepped: bool = False


class Optimizers:
    def __init__(
        self, patches: Patches, progress: Progress, models: ModelCalls, modules: Callable[[], int]
    ) -> None:
        self.made: dict[torch.optim.Optimizer, MadeOptimizer] = {}
        self._patches = patches
        self._progress = progress
        self._models = models
        self._count_modules = modules
        self._watched: set[type] = set()
        patches.wrap(torch.autograd, "backward", self._backward)
        patches.wrap(torch.autograd, "grad", self._grad)
        patches.wrap(torch.optim.Optimizer, "add_param_group", self._add_group)
        patches.wrap(torch.optim.Optimizer, "zero_grad", self._zero_grad)
        patches.wrap(nn.Module, "zero_grad", self._zero_grad)

    def have_all_stepped(self) -> bool:
        return all(one.has_stepped for one in self.made.values())

    def _trace(self) -> ScriptTrace:
        """Training that no model has a part in can't be followed."""
        if self._models.trace is None or not self._progress.is_followed:
            self._progress.watcher.stop(TRAINS)
        return self._models.trace

    def names_of(self, weights: Iterable[Tensor]) -> frozenset[str]:
        names = self._models.trace.names if self._models.trace else {}
        return frozenset(names[id(x)] for x in weights if id(x) in names)

    def _backward(
        self, backward: _Function, tensors: Tensor | Sequence[Tensor], grad_tensors: Any = None,
        retain_graph: bool | None = None, create_graph: bool = False, *others: Any, **options: Any,
    ) -> None:  # fmt: skip
        trace, stack = self._trace(), CallStack.of(sys._getframe())
        with without_modes():
            losses = tensors_in(tensors)
            for loss in losses if grad_tensors is None else ():
                if loss.numel() != 1:
                    raise NoScalarLoss(f"backward needs one number, but gets {dims(loss.shape)}")
            held = [trace.traced(loss) for loss in losses]
            variables = tuple(map(trace.variable, held))
        retains = create_graph if retain_graph is None else retain_graph
        trace.events.append(BackwardCalled(variables, retains, stack, trace.values_taken))
        trace.values_taken = None
        self._progress.note_backward(stack.places[:1])

    def _grad(
        self, grad: _Function, outputs: Any, inputs: Any, *others: Any, **options: Any
    ) -> Any:
        """Each gradient has its tensor's shape, and depends on the outputs."""
        trace = self._trace()
        wanted = [inputs] if isinstance(inputs, Tensor) else list(inputs)
        with without_modes():
            trace.tracer.taping.has_gradient = trace.has_own_gradients = True
            given = [trace.traced(y) for y in tensors_in(outputs)]
            return trace.depending_on(Call(identify(grad), (), {}), given, tuple(wanted))

    def _add_group(self, add: _Function, optimizer: Any, param_group: Any) -> None:
        add(optimizer, param_group)
        if optimizer not in self.made:
            made = CallStack.of(sys._getframe())
            self.made[optimizer] = MadeOptimizer(made, self._count_modules())
        if type(optimizer) not in self._watched:
            self._watched.add(type(optimizer))
            self._patches.wrap(type(optimizer), "step", self._step)

    def _step(self, step: _Function, optimizer: Any, closure: Any = None, **options: Any) -> Any:
        loss = None
        if closure is not None:  # Lightning makes the whole step in it
            with torch.enable_grad():
                loss = closure()
        trace, held = self._trace(), held_by(optimizer)
        trace.events.append(WeightsUpdated(self.names_of(held), CallStack.of(sys._getframe())))
        for other, made in self.made.items():  # one may wrap another
            made.has_stepped |= other is optimizer or other.param_groups is optimizer.param_groups
        self._progress.note_update()
        return loss

    def _zero_grad(self, zero_grad: _Function, owner: Any, *args: Any, **kwargs: Any) -> None:
        if self._models.trace:
            weights = owner.parameters() if isinstance(owner, nn.Module) else held_by(owner)
            self._models.trace.events.append(GradientsCleared(self.names_of(weights)))


def held_by(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [x for group in optimizer.param_groups for x in group["params"]]
