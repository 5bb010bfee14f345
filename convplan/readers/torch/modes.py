"""Putting a model into training or evaluation mode for one reading.

What this stores in the modules is undone by `left_as_they_are`.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from convplan.readers.torch.private import BUFFERS_ATTRIBUTE, PARAMETERS_ATTRIBUTE


def set_mode(model: nn.Module, modules: list[nn.Module], training: bool) -> None:
    """A model's own `train` or `eval` may keep its norms frozen, or prepare a table."""
    # Models start in training mode, so only evaluation mode shows that the call was made.
    needs_call = (training or model.training) and any(map(_has_own_switch, modules))
    if needs_call and _switched(model, modules, training):
        return
    for part in modules:
        vars(part)["training"] = training


def _has_own_switch(module: nn.Module) -> bool:
    return type(module).train is not nn.Module.train or type(module).eval is not nn.Module.eval


def _switched(model: nn.Module, modules: list[nn.Module], training: bool) -> bool:
    """False where the model's own code needs the values of its arrays."""
    try:
        with _arrays_out_of_reach(modules):
            if training:
                model.train()
            else:
                model.eval()
    except RuntimeError:
        return False
    return True


@contextmanager
def _arrays_out_of_reach(modules: list[nn.Module]) -> Iterator[None]:
    """Twins without values take the arrays' places, since `eval` may merge weights in place."""
    places = [
        (table, name, x)
        for part in modules
        for table in (vars(part)[PARAMETERS_ATTRIBUTE], vars(part)[BUFFERS_ATTRIBUTE])
        for name, x in table.items()
        if x is not None and not is_lazy(x)
    ]
    for table, name, x in places:
        twin = torch.empty_like(x, device="meta")
        if isinstance(x, nn.Parameter):
            twin = nn.Parameter(twin, x.requires_grad)
        table[name] = twin
    try:
        yield
    finally:
        for table, name, x in places:
            table[name] = x
