"""Building a model whose parameters take no memory, and no time to initialise."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

_LARGE = 2**20


def weightless(make: Callable[[], Any]) -> Any:
    """Build a model whose parameters hold no values, if it can be built so."""
    twins = WeakIdKeyDictionary()
    with (
        suppress(RuntimeError),
        _Weightless(),
        register_module_parameter_registration_hook(partial(_emptied, twins)),
    ):
        return make()
    return make()  # it reads or assigns its weights' values as it is built


def _emptied(
    twins: WeakIdKeyDictionary, module: nn.Module, name: str, weights: nn.Parameter
) -> Any:
    """Only parameters lose their values: buffers and other tensors may hold settings."""
    if is_lazy(weights) or weights.is_meta:
        return None
    if weights not in twins:  # one that is registered twice stays one
        twins[weights] = nn.Parameter(weights.to("meta"), weights.requires_grad)
    return twins[weights]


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
