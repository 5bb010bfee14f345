"""From what a caller points at to a Network."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Protocol

from convplan.diagnostics import CallError
from convplan.network.models import ModelNetwork, recognised
from convplan.network.native import native
from convplan.network.options import Choices
from convplan.network.specs import SpecNetwork
from convplan.readers.files import is_model_file, read_model
from convplan.readers.python_source import is_python_file, is_python_source
from convplan.spec.source import Source, read


class FrameworkModel(Protocol):
    """A `torch.nn.Module`, a method of one, a function that calls some, or a Keras model."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...


Network = SpecNetwork | ModelNetwork
"""It carries the caller's choices, so nothing that takes one needs options."""
SpecLike = str | os.PathLike[str] | Mapping[str, Any] | Source | Network | FrameworkModel
"""A path, `zoo:NAME`, `-` for standard input, a spec as a dictionary, `file.py:NAME` or a model."""


def open_network(spec: SpecLike, choices: Choices) -> Network:
    """Raises SpecError for a spec that is no TOML, and for code that builds no model."""
    if isinstance(spec, Network):
        return replace(spec, choices=choices) if any(choices) else spec
    if names_python(spec):
        from convplan.network.python_files import sole_target

        target = sole_target(str(spec), choices)
        return open_python(target.source, target.choices)
    if choices.arguments:
        raise CallError("only a class or function takes arguments, as in model.py:Net")
    if choices.argv:
        raise CallError("only a Python file takes a script's arguments")
    if callable(spec):
        return open_in_memory(spec, choices)
    if choices.real_inputs:
        raise CallError("args and kwargs are for a PyTorch model; give this its input")
    if choices.train:
        raise CallError("only a model in Python has a training mode, so leave out --train")
    if isinstance(spec, Source):
        return SpecNetwork(spec, choices)
    if isinstance(spec, Mapping):
        return SpecNetwork(Source("", native(spec)), choices)
    if not isinstance(spec, str | os.PathLike):
        raise TypeError(f"expected a spec, a path or a model, not {type(spec).__name__}")
    path = os.fspath(spec)
    if is_model_file(path):
        return ModelNetwork(path, recognised(read_model(path, choices.inputs), choices), choices)
    return SpecNetwork(read(path), choices)


def open_as_spec(spec: SpecLike, choices: Choices) -> SpecNetwork:
    """A model is written down as a spec, for work that changes it."""
    if choices.expect is not None:
        raise CallError("expect goes with check and plan only")
    return open_network(spec, choices).as_spec()


def names_python(spec: object) -> bool:
    """Whether it is `file.py`, `file.py:NAME` or `package.module:NAME`."""
    if not isinstance(spec, str | os.PathLike):
        return False
    return is_python_file(os.fspath(spec)) or is_python_source(os.fspath(spec))


def open_python(
    source: str, choices: Choices, texts: Mapping[str, str] = {}, is_trial: bool = False
) -> ModelNetwork:
    """`texts` are run in place of the files at those paths.

    A trial prints nothing and keeps no file.
    """
    from convplan.network.python_models import InProcess, PythonModel

    return ModelNetwork.as_offered(
        PythonModel(InProcess(source, choices, texts, is_trial)), choices
    )


def open_in_memory(model: object, choices: Choices, name: str | None = None) -> ModelNetwork:
    from convplan.network.python_models import InMemory, PythonModel
    from convplan.runner.reading import use_of

    home = InMemory(use_of(model, name, choices.real_inputs), choices.unguarded)
    return ModelNetwork.as_offered(PythonModel(home), choices)
