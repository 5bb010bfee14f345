"""Which of the modules and layers that a script has made is its model."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from convplan.readers.making import Workshop
from convplan.readers.python_source import WRAPPERS, framework_of
from convplan.readers.watcher import Watcher


def models_made(
    workshop: Workshop, watcher: Watcher, variables: Iterable[object], makers: list[Any]
) -> list[Any]:
    """In order. With `makers`, only those that one of these classes or functions has a part in."""
    copies = [one for one in variables if framework_of(one) and not workshop.made(one).places]
    models = _whole([*copies, *workshop.standing_alone], watcher, makers)
    return [one for one in models if not makers or _comes_from(one, makers, workshop)]


def likeliest(models: list[Any], watcher: Watcher, variables: Iterable[object]) -> list[Any]:
    """One of them, unless the script leaves the choice open."""
    named = set(map(id, variables))
    preferences: list[Callable[[Any], bool]] = [
        lambda model: not watcher.optimised.isdisjoint(map(id, _weights(model))),
        lambda model: id(model) in named,
    ]
    for is_preferred in preferences:
        models = list(filter(is_preferred, models)) or models
    different = {_outline(model): model for model in models}
    return [one.module if type(one).__name__ in WRAPPERS else one for one in different.values()]


def _whole(candidates: list[Any], watcher: Watcher, makers: list[Any]) -> list[Any]:
    """Without the parts of others, and without those that gave their layers to a later one."""
    finished = [one for one in candidates if _is_finished(one)]
    held = {id(part) for one in finished for part in _parts(one) if part is not one}
    whole, later_weights = [], set[int]()
    for model in reversed(finished):
        if id(model) in held or id(model) in watcher.once_held:
            continue
        weights = set(map(id, _weights(model)))
        is_keras = framework_of(model) == "keras"
        is_network = hasattr(model, "to_json") if is_keras else bool(weights)
        if (is_network or type(model) in makers) and weights.isdisjoint(later_weights):
            whole.append(model)
            later_weights |= weights
    return whole[::-1]


def _is_finished(model: Any) -> bool:
    """Its constructor may have been stopped. TorchScript's modules are made from others."""
    return "Script" not in type(model).__name__ and not {"_modules", "_layers"}.isdisjoint(
        vars(model)
    )


def _comes_from(model: Any, makers: list[Any], workshop: Workshop) -> bool:
    classes = tuple(maker for maker in makers if isinstance(maker, type))
    functions = [inspect.unwrap(maker) for maker in makers if inspect.isfunction(maker)]
    return any(
        isinstance(part, classes)
        or any(workshop.made(part).passes_through(one.__code__) for one in functions)
        for part in _parts(model)
    )


def _parts(model: Any) -> list[Any]:
    if framework_of(model) == "keras":
        return list(model._flatten_layers())
    return list(model.modules())


def _weights(model: Any) -> list[Any]:
    if framework_of(model) == "keras":
        return [weight for part in _parts(model) for weight in part._trainable_variables]
    return list(model.parameters())


def _outline(model: Any) -> object:
    """It is the same for models that have the same plan, such as one for each fold."""
    if framework_of(model) == "keras":
        kinds = tuple(type(part) for part in _parts(model))
        return kinds, tuple(tuple(weight.shape) for weight in _weights(model))
    return repr(model), tuple(weight.data.shape for weight in _weights(model))
