"""The mode and the wrappers under which a script is followed."""

import sys
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from convplan.graph.code import is_users_file
from convplan.patches import Patches
from convplan.readers.making import Workshop
from convplan.readers.torch.calls import Call, identify
from convplan.readers.torch.script.loaders import Loaders, Slices
from convplan.readers.torch.script.models import ModelCalls
from convplan.readers.torch.script.optimizers import Optimizers
from convplan.readers.torch.script.progress import Progress
from convplan.readers.torch.signals import OwnFault
from convplan.readers.torch.tensors import Traced
from convplan.readers.torch.weightless import Weightless
from convplan.readers.watcher import Watcher
from convplan.text import described

_Function = Callable[..., Any]


class Following(TorchFunctionMode):
    """Hands each call to the trace if it concerns a model's results, and else lets it run."""

    def __init__(
        self, patches: Patches, watcher: Watcher, workshop: Workshop, weightless: Weightless
    ) -> None:
        super().__init__()
        self.workshop = workshop
        self.progress = Progress(watcher, lambda: self.optimizers.have_all_stepped())
        self.models = ModelCalls(patches, self.progress)
        self.optimizers: Optimizers = Optimizers(
            patches, self.progress, self.models, lambda: len(workshop.all_made())
        )
        self.loaders = Loaders(self.progress)
        self.refused: tuple[BaseException, str, bool] | None = None
        """PyTorch's latest exception, with its operator and whether the trace had a part in it."""
        self.reads_gradients = False
        self._slices = Slices(self.progress)
        self._weightless = weightless
        patches.wrap(torch.utils.data.DataLoader, "__iter__", self._batches)
        patches.wrap(torch.autocast, "__init__", _note_autocast)
        patches.wrap(torch.autocast, "__enter__", partial(self._autocast, 1))
        patches.wrap(torch.autocast, "__exit__", partial(self._autocast, -1))
        patches.wrap(torch.jit, "script", _uncompiled_module)

    def __torch_function__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        call, trace = Call(identify(func), args, kwargs or {}), self.models.trace
        name = call.function.name
        if name in ("backward", "set_grad_enabled"):
            return call.run()  # the first leads to `torch.autograd.backward`
        if trace and self._asks_for_gradient(call):
            self.reads_gradients = True
            return torch.zeros_like(args[0])
        is_traced = trace is not None and trace.takes(call)
        try:
            if trace and is_traced:
                trace.tracer.autocast = self.progress.autocasts > 0
                return trace.read(call)
            result = self._weightless.__torch_function__(func, types, args, kwargs)
        except Exception as error:
            *_, (innermost, _) = traceback.walk_tb(error.__traceback__)
            if innermost.f_globals.get("__name__", "").startswith(__package__):
                raise OwnFault(described(error)) from error
            self.refused = error, name, is_traced
            raise
        if name == "getitem" and self.progress.is_followed:
            return self._slices.with_extremes(call, result)
        return result

    def _asks_for_gradient(self, call: Call) -> bool:
        """No backward pass has run, but the script's own code may count on its results."""
        if call.function.name != "grad" or not self.progress.steps or not call.args:
            return False
        x = call.args[0]
        is_real = isinstance(x, torch.Tensor) and not isinstance(x, Traced)
        return is_real and x.requires_grad and is_users_file(sys._getframe(2).f_code.co_filename)

    def _batches(self, iterate: _Function, loader: Any) -> Any:
        return self.loaders.batches(loader, iterate(loader))

    def _autocast(self, change: int, method: _Function, autocast: Any, *others: object) -> None:
        """It is only noted: the CPU's own would change the types of the trace's small trials."""
        if vars(autocast).get(_IS_ASKED_FOR):
            self.progress.autocasts += change


_IS_ASKED_FOR = "convplan_is_asked_for"


def _note_autocast(
    init: _Function, autocast: Any, device_type: str, dtype: Any = None, enabled: bool = True,
    cache_enabled: bool | None = None,
) -> None:  # fmt: skip
    """Without a GPU, PyTorch would turn it off and warn."""
    init(autocast, "cpu", enabled=False)
    vars(autocast)[_IS_ASKED_FOR] = enabled and dtype is not torch.float32


def _uncompiled_module(script: _Function, obj: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(obj, nn.Module):
        return obj
    # It looks up a function's names in the frame of its caller.
    return script(obj, *args, **kwargs | {"_frames_up": kwargs.get("_frames_up", 0) + 2})
