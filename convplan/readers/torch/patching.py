"""The wrappers that are put on PyTorch: while a model is read, and while a script runs.

`readers/making.py` and `runner/guard.py` add those that every framework gets.
"""

import inspect
import os
import threading
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.distributions import Distribution
from torch.nn.modules import module as hooks
from torch.optim.optimizer import register_optimizer_step_pre_hook

from convplan.graph.code import MISFIT
from convplan.patches import Patches
from convplan.readers.python_source import framework_of
from convplan.readers.torch.checkpoints import misfit_of
from convplan.readers.torch.private import SAMPLE_CHECK_METHOD
from convplan.readers.torch.weightless import Weightless
from convplan.readers.watcher import Watcher

_MOST_PASSES = 20
_LARGE_FILE = 2**26
_Function = Callable[..., Any]
_WITHOUT_A_GPU = {
    "set_device": None,
    "synchronize": None,
    "reset_peak_memory_stats": None,
    "current_device": 0,
    "get_device_name": "a GPU",
    "get_device_capability": (8, 0),
    "is_bf16_supported": True,
}
"""What a script is told by the functions of `torch.cuda` that would raise."""


def patch_for_reading(patches: Patches, register_parameter: _Function) -> None:
    patch_distributions(patches)
    patches.wrap(torch, "manual_seed", _keep_the_seed)
    patches.wrap(nn.Module, "register_parameter", register_parameter)


def patch_distributions(patches: Patches) -> None:
    patches.wrap(Distribution, "__init__", _unchecked_distribution)
    patches.wrap(Distribution, SAMPLE_CHECK_METHOD, lambda *arguments: None)


def _keep_the_seed(manual_seed: object, seed: object) -> torch.Generator:
    return torch.default_generator


def _unchecked_distribution(
    init: Callable[..., None], /, *args: Any, validate_args: object = None, **kwargs: Any
) -> None:
    """PyTorch's distributions check the values of their arguments, which a reading lacks."""
    own, shapes = args[0], args[1:3]
    init(own, *shapes, **kwargs, validate_args=False)


class TorchScripts:
    """Watches a script: it builds its model, and is stopped before it trains."""

    def __init__(
        self, patches: Patches, watcher: Watcher, seen: Callable[[Any], Any], counts_passes: bool
    ) -> None:
        """`seen` gives the file that the script finds at a path."""
        self.mode = Weightless(watcher)
        """To be entered by each thread that runs the script."""
        self._watcher = watcher
        self._seen = seen
        self._depths: Counter[int] = Counter()  # by thread: the modules that are being called
        for hook in (
            hooks.register_module_parameter_registration_hook(self.mode.registered),
            hooks.register_module_module_registration_hook(self._note_holding),
            register_optimizer_step_pre_hook(watcher.stop_training),
        ):
            patches.enter_context(hook)
        patches.wrap(torch.autograd, "backward", watcher.stop_training)
        patches.wrap(torch.autograd, "grad", watcher.stop_training)
        patches.wrap(torch.optim.Optimizer, "add_param_group", self._note_optimised)
        for name in ("zero_grad", "state_dict", "load_state_dict"):
            patches.wrap(torch.optim.Optimizer, name, _without_compiler)
        if counts_passes:
            patches.wrap(nn.Module, "__call__", self._count_passes)
        patches.wrap(nn.Module, "load_state_dict", self._load_weights)
        if not torch.cuda.is_available():
            for name, answer in _WITHOUT_A_GPU.items():
                patches.wrap(torch.cuda, name, partial(_answer, answer))
        patches.wrap(torch, "compile", _uncompiled)
        patches.wrap(torch, "load", self._load)
        patches.wrap(torch.utils.data.DataLoader, "__iter__", _in_this_process)
        warnings.filterwarnings("ignore", ".*copying from a non-meta parameter")

    def _note_holding(self, holder: nn.Module, name: str, module: nn.Module) -> None:
        self._watcher.once_held.add(id(module))

    def _note_optimised(self, add: _Function, optimiser: Any, param_group: Any) -> None:
        _without_compiler(add, optimiser, param_group)
        self._watcher.optimised.update(map(id, optimiser.param_groups[-1]["params"]))

    def _count_passes(self, call: _Function, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Evaluation can take hours. Transforms of images are modules too, but have no weights."""
        thread = threading.get_ident()
        is_outermost = self._depths[thread] == 0 and framework_of(module) == "torch"
        if is_outermost and next(module.parameters(), None) is not None:
            self._watcher.count("calls a model over and over", _MOST_PASSES, module)
        self._depths[thread] += 1
        try:
            return call(module, *args, **kwargs)
        finally:
            self._depths[thread] -= 1

    def _load_weights(
        self, load: _Function, module: nn.Module, state_dict: Any, strict: bool = True, **kw: Any
    ) -> Any:
        try:
            result = load(module, state_dict, strict, **kw)
        except RuntimeError as error:
            setattr(error, MISFIT, misfit_of(module, state_dict, strict))
            raise
        loaded = (x for name, x in module.named_parameters() if name in state_dict)
        self._watcher.loaded.update(map(id, loaded))
        return result

    def _load(self, load: _Function, f: Any, map_location: Any = None, **options: Any) -> Any:
        """A large checkpoint takes memory only as far as it is used."""
        if isinstance(f, str | os.PathLike):
            f = self._seen(f)
            if os.stat(f).st_size > _LARGE_FILE and zipfile.is_zipfile(f):  # noqa: PTH116
                options["mmap"] = True
        if str(map_location) == "meta":
            return load(f, "meta", **options)
        return load(f, "cpu", **options)


def _answer(answer: object, *arguments: object, **keywords: object) -> object:
    return answer


def _without_compiler(method: _Function, /, *args: Any, **kwargs: Any) -> Any:
    """These methods would take a second to import the compiler, only to turn it off."""
    return inspect.unwrap(method)(*args, **kwargs)


def _uncompiled(compile: _Function, model: Any = None, **options: Any) -> Any:
    if model is None:  # as a decorator with options
        return lambda function: function
    return model


def _in_this_process(iterate: _Function, loader: Any) -> Any:
    vars(loader).update(num_workers=0, persistent_workers=False, pin_memory=False, timeout=0)
    return iterate(loader)
