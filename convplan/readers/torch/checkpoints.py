"""How saved weights differ from those of the model that is to load them."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from convplan.graph.code import CheckpointMisfit


def misfit_of(model: nn.Module, saved: Mapping[str, Any], is_strict: bool) -> CheckpointMisfit:
    own = model.state_dict(keep_vars=True)
    other_sizes = [
        (name, tuple(saved[name].shape), tuple(x.shape))
        for name, x in own.items()
        if isinstance(saved.get(name), Tensor) and not is_lazy(x) and saved[name].shape != x.shape
    ]
    missing = [name for name in own if name not in saved and "num_batches_tracked" not in name]
    unexpected = [str(name) for name in saved if name not in own]
    nested = [str(name) for name, value in saved.items() if isinstance(value, Mapping)]
    holding = [name for name in nested if not saved[name].keys().isdisjoint(own)]
    layers = [name.rpartition(".")[0] for name, _ in model.named_parameters()]
    return CheckpointMisfit(
        other_sizes=other_sizes,
        missing=missing if is_strict else [],
        unexpected=unexpected if is_strict else [],
        nested=next(iter(holding), ""),
        last_layer=layers[-1] if layers else "",
    )
