"""What is known of each module of a model: its path, its class, and where it was made."""

import sys
from collections.abc import Callable, Iterator, Mapping
from types import FrameType

from torch import nn

from convplan.graph.code import NO_CALLS, CallStack, Part
from convplan.readers.making import Workshop, constructor_of
from convplan.readers.torch.private import CHILDREN_ATTRIBUTE

_RECURRENT_PARAMETERS = (
    "input_size", "hidden_size", "num_layers", "bias", "batch_first", "dropout", "bidirectional",
)  # fmt: skip
_MOST_NESTED = 3


class ModelParts:
    def __init__(
        self, modules: Mapping[str, nn.Module], made: Mapping[str, CallStack], workshop: Workshop
    ) -> None:
        self.modules = modules  # by path
        self.outermost: FrameType | None = None
        """The frame that calls the model."""
        self._made = made
        self._paths = {id(module): path for path, module in modules.items()}
        self._parts: dict[int, Part] = {}
        self._made_in_forward: dict[int, tuple[nn.Module, CallStack]] = {}
        self._in_containers: dict[int, tuple[str, str, nn.Module]] | None = None
        self._unregistered: list[nn.Module] = []  # kept alive, so that no other gets their ids
        self.workshop = workshop

    def register_parameter(
        self, register: Callable[..., None], module: nn.Module, name: str, param: object
    ) -> None:
        """Wraps PyTorch's method, to see the parameters that are made while `forward` runs."""
        if param is not None and id(module) not in self._paths:
            stack = CallStack.of(sys._getframe(1), self.outermost)
            self._made_in_forward.setdefault(id(module), (module, stack))
        register(module, name, param)

    def of(self, module: nn.Module) -> Part:
        if id(module) not in self._parts:
            path = self._paths.get(id(module))
            if path is not None:
                return self.at(path)
            self._parts[id(module)] = self._unregistered_part(module)
        return self._parts[id(module)]

    def at(self, path: str) -> Part:
        module = self.modules[path]
        if id(module) not in self._parts:
            part = self._parts[id(module)] = _described(module, path)
            part.made = self._made.get(path, NO_CALLS)
            outer = path.rpartition(".")[0]
            if path and outer in self.modules:
                part.parent = self.at(outer)
        return self._parts[id(module)]

    def _unregistered_part(self, module: nn.Module) -> Part:
        self._unregistered.append(module)
        if self._in_containers is None:
            self._in_containers = {}
            for owner in self.modules.values():
                self._search(owner)
        part = _described(module, "")
        part.made = self.workshop.made(module)
        if id(module) in self._made_in_forward:
            part.holder, part.made = "forward", self._made_in_forward[id(module)][1]
        elif id(module) in self._in_containers:
            part.path, part.holder, owner = self._in_containers[id(module)]
            part.parent = self.of(owner)
        else:
            part.holder = "outside"
        return part

    def _search(self, owner: nn.Module) -> None:
        """Note the modules that one of the model's modules keeps in plain lists and the like."""
        assert self._in_containers is not None
        prefix = self._paths[id(owner)]
        for name, value in vars(owner).items():
            if name == CHILDREN_ATTRIBUTE or type(value) not in (list, tuple, dict):
                continue
            for path, held in _modules_in(value, f"{prefix}.{name}".lstrip("."), depth=0):
                for inner, module in held.named_modules(prefix=path):
                    self._in_containers.setdefault(id(module), (inner, type(value).__name__, owner))


def _modules_in(value: object, path: str, depth: int) -> Iterator[tuple[str, nn.Module]]:
    if isinstance(value, nn.Module):
        yield path, value
    elif isinstance(value, list | tuple | dict) and depth < _MOST_NESTED:
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for key, item in items:
            yield from _modules_in(item, f"{path}.{key}", depth + 1)


def is_stock(module: nn.Module) -> bool:
    """Whether PyTorch's own code computes it. A function that `exec` has made has no module."""
    return (getattr(type(module).forward, "__module__", None) or "").startswith("torch.nn.")


def _described(module: nn.Module, path: str) -> Part:
    kind, is_pytorchs = type(module), is_stock(module)
    parameters, constructor = constructor_of(kind)
    if isinstance(module, nn.RNNBase) and not parameters:
        parameters = _RECURRENT_PARAMETERS  # its constructor takes *args
    in_channels = None
    if is_pytorchs:
        in_channels = vars(module).get("in_channels")
    return Part(
        path=path,
        class_name=kind.__name__,
        is_stock=is_pytorchs,
        parameters=parameters,
        constructor=constructor,
        in_channels=in_channels,
    )
