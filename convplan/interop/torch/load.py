"""Building the model that `package.module:callable` names. This runs the user's code."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import reduce
from importlib import import_module, invalidate_caches
from inspect import signature
from pathlib import Path
from typing import Any

from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode

from convplan.diagnostics import CallError
from convplan.interop.torch.read import described
from convplan.text import nearest

_LARGE = 2**20


@contextmanager
def importable(source: str) -> Iterator[str]:
    """Put the current folder, or that of a `.py` file, on the path. Gives the module's name."""
    place = source.rpartition(":")[0]
    file = Path(place)
    folder = str(file.parent.resolve() if place.endswith(".py") else Path.cwd())
    sys.path.insert(0, folder)
    invalidate_caches()
    try:
        yield file.stem if place.endswith(".py") else place
    finally:
        sys.path.remove(folder)


def build(module: str, attribute: str, arguments: Mapping[str, Any]) -> nn.Module:
    try:
        owner = import_module(module)
    except (Exception, SystemExit) as error:
        raise CallError(f"can't import {module}: {described(error)}") from error
    try:
        maker: Any = reduce(getattr, attribute.split("."), owner)
    except AttributeError:
        match = nearest(attribute, dir(owner))
        advice = f'; did you mean "{match}"?' if match else ""
        raise CallError(f'{module} has no "{attribute}"{advice}') from None
    if isinstance(maker, nn.Module) and not arguments:
        return maker
    try:
        # By default, torchvision's segmentation models download their backbone's weights.
        if "weights_backbone" in signature(maker).parameters:
            arguments = {"weights_backbone": None, **arguments}
        model = weightless(lambda: maker(**arguments))
    except (Exception, SystemExit) as error:
        advice = "; give its arguments with --arg NAME=VALUE" if type(error) is TypeError else ""
        raise CallError(f"calling {attribute} raised {described(error)}{advice}") from error
    if not isinstance(model, nn.Module):
        raise CallError(f"{attribute} returned {type(model).__name__}, not a torch.nn.Module")
    return model


def weightless(make: Callable[[], Any]) -> Any:
    """Build a model whose parameters hold no values, if it can be built so."""
    with (
        suppress(RuntimeError),
        _Weightless(),
        register_module_parameter_registration_hook(_emptied),
    ):
        return make()
    return make()  # it reads or assigns its weights' values as it is built


def _emptied(module: nn.Module, name: str, weights: nn.Parameter) -> Any:
    """Only parameters lose their values: buffers and other tensors may hold settings."""
    if is_lazy(weights) or weights.is_meta:
        return None
    return nn.Parameter(weights.to("meta"), weights.requires_grad)


class _Weightless(TorchFunctionMode):
    """Large arrays are not even reserved, and empty ones not initialised."""

    def __torch_function__(
        self,
        func: Any,
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func.__name__ == "empty":
            empty = func(*args, **kwargs | {"device": "meta"})
            if empty.numel() > _LARGE:
                return empty
        elif func.__name__ in ("normal_", "uniform_", "kaiming_uniform_", "erfinv_", "clamp_"):
            target = args[0] if args else kwargs["tensor"]
            if target.is_meta:
                return target
        return func(*args, **kwargs)
