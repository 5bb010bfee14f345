"""A function that calls modules, as a module that holds them."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import nn
from torch.nn.modules import module as hooks

from convplan.unique_names import UniqueNames

METHOD = "function"
"""The attribute that is called in the place of `forward`."""


class Holder(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        vars(self)[METHOD] = function


def holder_of(function: Callable[..., Any], read: Callable[[Holder], object]) -> Holder:
    """Only running the function shows which modules it calls, so `read` must do that."""
    holder, called = Holder(function), list[nn.Module]()
    with hooks.register_module_forward_pre_hook(lambda module, inputs: called.append(module)):
        read(holder)
    names = UniqueNames(dir(holder))
    was_called = set(map(id, called))
    for name, thing in _in_reach(function).items():
        is_run = isinstance(thing, nn.Module) and was_called & set(map(id, thing.modules()))
        if is_run or isinstance(thing, nn.Parameter):
            setattr(holder, names.take(name), thing)
    held = set(map(id, holder.modules()))
    for module in called:
        if id(module) not in held and next(module.parameters(), None) is not None:
            holder.add_module(names.take(type(module).__name__.lower()), module)
            held.update(map(id, module.modules()))
    return holder


def _in_reach(function: Callable[..., Any]) -> dict[str, object]:
    """What the function knows by name."""
    if isinstance(function, partial):
        return _in_reach(function.func) | function.keywords
    if inspect.isfunction(function):
        variables = inspect.getclosurevars(function)
        return {**variables.globals, **variables.nonlocals}
    return dict(getattr(getattr(function, "__self__", function), "__dict__", {}))
