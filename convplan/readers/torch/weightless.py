"""Letting code make and handle parameters that take no memory, on a machine without a GPU."""

import math
import re
import sys
from collections.abc import Sequence
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from convplan.readers.making import owner_of
from convplan.readers.torch.calls import Call, identify, tensors_in
from convplan.readers.torch.private import tree_leaves
from convplan.readers.watcher import NEEDS_VALUES, Watcher

_MOST_VALUES = {"empty": 2**20} | dict.fromkeys(("zeros", "ones", "rand", "randn"), 2**26)
"""A larger array that a module makes for itself is not even reserved."""
_INITIALISERS = re.compile(r"\w*(normal|uniform)|erfinv|clamp|constant|fill|zero|copy|orthogonal")
_LACKS_VALUES = re.compile("[Mm]eta|incompatible t")
"""In PyTorch's errors about a tensor without values."""
_META, _CPU = torch.device("meta"), torch.device("cpu")


class Weightless(TorchFunctionMode):
    """What is computed from a tensor without values has none either. All else is on the CPU."""

    def __init__(self, watcher: Watcher) -> None:
        super().__init__()
        self.leaves_values = False
        """For Keras on top of PyTorch, which has its own way of doing without them."""
        self._watcher = watcher
        self._twins = WeakIdKeyDictionary()
        self._meant_for_meta: WeakSet[torch.UntypedStorage] = WeakSet()

    def registered(self, module: nn.Module, name: str, weights: nn.Parameter) -> Any:
        """Only parameters lose their values: buffers and other tensors may hold settings."""
        if is_lazy(weights) or self.leaves_values:
            return None
        if weights not in self._twins:  # one that is registered twice stays one
            is_real = self._watcher.gives_values(weights.nbytes)
            self._twins[weights] = None
            if not (is_real or weights.is_meta):
                self._twins[weights] = nn.Parameter(weights.to(_META), weights.requires_grad)
        return self._twins[weights]

    def __torch_function__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        call = Call(identify(func), args, kwargs or {})
        if self.leaves_values:
            return call.run()
        if func.__name__ == "__get__":
            if call.function.name == "device" and self._is_emptied(args[0]):
                return _CPU
            return call.run()
        if _asks_for_meta(call):
            result = call.run()
            self._meant_for_meta.update(x.untyped_storage() for x in tensors_in(result))
            return result
        tensors = tensors_in([args, list(call.kwargs.values())])
        if self._watcher.why_real or not any(x.is_meta for x in tensors):
            device = _META if self._is_too_large(call) else _CPU
            return _placed(call, device).run()
        if call.writes and not tensors[0].is_meta:
            self._watcher.stop(NEEDS_VALUES)
        if call.writes and _INITIALISERS.fullmatch(call.function.name):
            return tensors[0]  # PyTorch takes a second to import its own rules for these
        try:
            return _placed(call, _META).mapped(_without_values).run()
        except (RuntimeError, TypeError) as error:
            if isinstance(error, NotImplementedError) or _LACKS_VALUES.search(str(error)):
                self._watcher.stop(NEEDS_VALUES)
            raise

    def _is_emptied(self, x: Tensor) -> bool:
        """Whether it lacks values by our doing. Libraries use the meta device too."""
        return x.is_meta and x.untyped_storage() not in self._meant_for_meta

    def _is_too_large(self, call: Call) -> bool:
        most = _MOST_VALUES.get(call.function.name)
        if most is None or self._watcher.why_real:
            return False
        sizes = [size for size in tree_leaves(call.args) if type(size) is int]
        return math.prod(sizes) > most and isinstance(_caller(), nn.Module)


def _caller() -> object:
    """The object whose method has made the call that a mode has caught."""
    frame = sys._getframe(1)
    while frame.f_back and isinstance(owner_of(frame), TorchFunctionMode):
        frame = frame.f_back
    return owner_of(frame)


def _without_values(argument: object) -> object:
    """PyTorch takes numbers and indices from the CPU as they are."""
    if isinstance(argument, Tensor) and argument.dim() and argument.dtype is not torch.bool:
        return argument.to(_META)
    return argument


def _placed(call: Call, device: torch.device) -> Call:
    """The call with this device for any that it names."""
    name, args, kwargs = call.function.name, list(call.args), dict(call.kwargs)
    if name in ("cuda", "cpu", "pin_memory"):
        return Call(identify(Tensor.to), (args[0], device), {})
    if name == "to" and len(args) > 1 and _is_device(args[1]):
        args[1] = device
    if _is_device(kwargs.get("device")) or (device is _META and name in _MOST_VALUES):
        kwargs["device"] = device
    kwargs.pop("pin_memory", None)
    return Call(call.function, args, kwargs)


def _is_device(argument: object) -> bool:
    return type(argument) in (str, int, torch.device)


def _asks_for_meta(call: Call) -> bool:
    named = [call.kwargs.get("device")]
    if call.function.name == "to":
        named += call.args[1:2]
    return any(_is_device(one) and str(one) == "meta" for one in named)
