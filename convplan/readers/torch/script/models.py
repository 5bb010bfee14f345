"""Catching a script's calls of its models, and keeping what is needed to make each one again."""

import inspect
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from convplan.graph.code import is_users_file
from convplan.graph.steps import ModelCalled
from convplan.patches import Patches
from convplan.readers.making import owner_of
from convplan.readers.python_source import WRAPPERS, framework_of
from convplan.readers.torch.examples import Example, replaced
from convplan.readers.torch.modules import ModuleState
from convplan.readers.torch.parts import is_stock
from convplan.readers.torch.private import without_modes
from convplan.readers.torch.read import usual_dtype
from convplan.readers.torch.script.progress import Progress
from convplan.readers.torch.script.tracing import ScriptTrace
from convplan.readers.torch.tensors import Traced
from convplan.readers.uses import ModelUse
from convplan.unique_names import UniqueNames

_TRACED_EVALUATIONS = 3
"""So many equal calls without gradients are traced. Later ones get the same shapes at once."""
_Function = Callable[..., Any]


@dataclass(eq=False)
class ModelCall:
    model: nn.Module
    method: str  # "" for the model itself
    example: Example
    restore: Callable[[], None]
    is_training: bool
    has_gradient: bool
    autocast: bool
    last_batch: int
    error: BaseException | None = None

    def use(self, name: str, has_samples_first: bool) -> ModelUse:
        return ModelUse(
            self.model, name, self.method, self.example, self.restore, self.autocast,
            has_samples_first,
        )  # fmt: skip


class ModelCalls:
    def __init__(self, patches: Patches, progress: Progress) -> None:
        self.calls: list[ModelCall] = []
        self.trace: ScriptTrace | None = None
        """It begins with the first call."""
        self.names: dict[nn.Module, str] = {}
        """Of the models that have been called."""
        self._patches = patches
        self._progress = progress
        self._free_names = UniqueNames()
        self._arrays: dict[str, Tensor] = {}  # it also keeps their ids from being used again
        self._watched: set[type] = set()
        self._evaluations: Counter[object] = Counter()
        self._results: dict[object, Example] = {}
        patches.wrap(nn.Module, "__init__", self._watch_class)
        patches.wrap(nn.Module, "__call__", partial(self._forward, ""))

    def _watch_class(self, init: _Function, module: nn.Module, /, *args: Any, **kw: Any) -> None:
        """A script may call `forward` itself, or a method such as `training_step`."""
        for kind in type(module).__mro__:
            if kind not in self._watched and issubclass(kind, nn.Module) and kind is not nn.Module:
                self._watched.add(kind)
                for name, method in list(vars(kind).items()):
                    if name == "forward" and inspect.isfunction(method):
                        self._patches.wrap(kind, name, partial(self._forward, name))
                    elif _is_users_method(name, method):
                        self._patches.wrap(kind, name, partial(self._other_method, name))
        init(module, *args, **kw)

    def _is_a_model_call(self, module: object) -> bool:
        """Losses and transforms are modules too, but have no weights."""
        if (self.trace and self.trace.is_in_model) or not self._progress.is_followed:
            return False
        if framework_of(module) != "torch" or type(module).__name__ in WRAPPERS:
            return False
        assert isinstance(module, nn.Module), "it is PyTorch's"
        return not _is_being_made() and next(module.parameters(), None) is not None

    def _forward(self, method: str, run: _Function, model: Any, /, *args: Any, **kw: Any) -> Any:
        if not self._is_a_model_call(model):
            return run(model, *args, **kw)
        with without_modes():
            trace = self._trace_with(model)
            self._progress.note_model_call(len(trace.build.graph.nodes))
            example = Example.of(model.forward, args, kw)
            key = model, model.training, repr(example)
            if key in self._results and not torch.is_grad_enabled():
                earlier = self._results[key]
                tensors = {name: trace.input(slot) for name, slot in earlier.slots.items()}
                (result,), _ = earlier.filled(tensors)
                return result
            call = self._noted(model, method, example)
            args, kw = replaced([args, kw], Tensor, partial(_entered, trace, {}), depth=-2)
        self.calls.append(call)
        trace.is_in_model = True
        try:
            with trace.build.group("", self.names[model]):
                result = run(model, *args, **kw)
        except BaseException as error:
            call.error = error
            raise
        finally:
            trace.is_in_model = False
        with without_modes():
            self._note_result(call, key, result)
        return result

    def _note_result(self, call: ModelCall, key: object, result: object) -> None:
        assert self.trace, "a model has been called"
        if self.trace.tracer.tensors.lazy:  # the call has given its lazy layers their sizes
            self.trace.tracer.tensors.lazy.clear()
            call.restore = _state_of(call.model)
        if not call.has_gradient:
            self._evaluations[key] += 1
            if self._evaluations[key] >= _TRACED_EVALUATIONS:
                self._results[key] = Example.of(id, [result], {})

    def _other_method(
        self, method: str, run: _Function, model: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        """Where it only calls parts of its model, it takes the place of those calls."""
        if not self._is_a_model_call(model):
            return run(model, *args, **kwargs)
        with without_modes():
            example = Example.of(getattr(model, method), args, kwargs)
            call = None
            if example.slots:
                self._trace_with(model)
                call = self._noted(model, method, example)
        first, before = len(self.calls), self._progress.marks
        result = run(model, *args, **kwargs)
        called = {inner.model for inner in self.calls[first:]}
        are_parts = called and model not in called and called <= set(model.modules())
        if call and are_parts and self._progress.marks == before:
            self.calls[first:] = [call]
        return result

    def _noted(self, model: nn.Module, method: str, example: Example) -> ModelCall:
        return ModelCall(
            model=model,
            method=method,
            example=example,
            restore=_state_of(model),
            is_training=model.training,
            has_gradient=torch.is_grad_enabled(),
            autocast=self._progress.autocasts > 0,
            last_batch=self._progress.last_batch,
        )

    def _trace_with(self, model: nn.Module) -> ScriptTrace:
        """The trace, which now knows the model's arrays as they are."""
        arrays = [*model.named_parameters(), *model.named_buffers()]
        if self.trace is None:
            self.trace = ScriptTrace(usual_dtype([x for _, x in arrays]), self._progress.note_guess)
        trace = self.trace
        if model not in self.names:
            self.names[model] = self._name_for(model)
        for path, x in arrays:
            if id(x) not in trace.names:
                name = trace.names[id(x)] = self._free_names.take(f"{self.names[model]}.{path}")
                self._arrays[name] = x
            if is_lazy(x):
                trace.tracer.tensors.lazy.add(id(x))
        frozen = frozenset(name for name, x in self._arrays.items() if not x.requires_grad)
        trace.events.append(ModelCalled(frozen))
        return trace

    def _name_for(self, model: nn.Module) -> str:
        """A part of another model goes by its path."""
        for other, name in self.names.items():
            for path, part in other.named_modules():
                if part is model:
                    return f"{name}.{path}"
        name = type(model).__name__
        if is_stock(model) or name in self._free_names:
            name = _variable_for(model) or name
        return self._free_names.take(name)


def _variable_for(model: nn.Module) -> str | None:
    """What the script calls it. The outermost name tells the most."""
    names = []
    frame: FrameType | None = sys._getframe()
    while frame:
        if is_users_file(frame.f_code.co_filename):
            names += [name for name, one in frame.f_locals.items() if one is model]
        frame = frame.f_back
    return names[-1] if names else None


def _is_users_method(name: str, method: object) -> bool:
    is_public = inspect.isfunction(method) and not name.startswith("_")
    return is_public and is_users_file(inspect.unwrap(method).__code__.co_filename)  # type: ignore[arg-type]


def _is_being_made() -> bool:
    """A constructor may run some layers, to learn how many features they give."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_code.co_name == "__init__" and isinstance(owner_of(frame), nn.Module):
            return True
        frame = frame.f_back
    return False


def _entered(trace: ScriptTrace, entered: dict[int, Tensor], x: Tensor, path: str) -> Tensor:
    """A tensor that is passed twice stays one."""
    if isinstance(x, nn.Parameter) or (x.dim() == 0 and not x.requires_grad):
        return x
    if id(x) not in entered:
        entered[id(x)] = trace.traced(x, with_values=False)
    return entered[id(x)]


def _state_of(model: nn.Module) -> Callable[[], None]:
    """What puts the model back as it is now. What it keeps of earlier calls is then zeros."""
    modules = list(model.modules())
    state = ModuleState(modules)
    flags = [(x, x.requires_grad) for x in model.parameters()]

    def restore() -> None:
        state.restore()
        for x, requires_grad in flags:
            x.requires_grad = requires_grad
        for attributes in map(vars, modules):
            for name, value in attributes.items():
                if name != "_trainer":  # Lightning's, which holds far more than the model's state
                    attributes[name] = replaced(value, Traced, _zeros, depth=2)

    return restore


def _zeros(x: Traced, path: str) -> Tensor:
    return torch.zeros(x.shape, dtype=x.dtype)
