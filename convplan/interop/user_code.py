"""Building the model that `file.py:NAME` or `package.module:NAME` names, by running that code."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from functools import reduce
from importlib import import_module, invalidate_caches
from importlib.util import module_from_spec, spec_from_file_location
from inspect import signature
from pathlib import Path
from types import ModuleType
from typing import Any

from convplan.diagnostics import CallError
from convplan.interop.extras import require
from convplan.interop.python_source import framework_of
from convplan.text import described, nearest


class UserCode:
    """A file or a module of the user's, and the surroundings in which it runs."""

    def __init__(self, source: str) -> None:
        self.place, _, self.name = source.rpartition(":")
        self.file = Path(self.place).resolve() if self.place.endswith(".py") else None
        self._folders = [Path.cwd()]
        if self.file:
            self._folders.insert(0, self.file.parent)
            self._folders.append(_package_root(self.file))
        self._modules: dict[str, ModuleType] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        """The code sees none of our arguments, and what it prints stays out of our results.

        Its modules are imported only for this time, since another folder may have the same names.
        """
        argv, path, writes_bytecode = sys.argv, sys.path[:], sys.dont_write_bytecode
        imported = set(sys.modules)
        sys.argv, sys.dont_write_bytecode = [self.place], True
        sys.path[:0] = map(str, self._folders)
        sys.modules.update({k: v for k, v in self._modules.items() if k not in imported})
        invalidate_caches()
        try:
            with redirect_stdout(sys.stderr):
                yield
        finally:
            sys.argv, sys.path[:], sys.dont_write_bytecode = argv, path, writes_bytecode
            own = [name for name in sys.modules.keys() - imported if self._is_own(name)]
            self._modules |= {name: sys.modules.pop(name) for name in own}

    def _is_own(self, name: str) -> bool:
        """Whether a module was found in one of the folders that only this code has on its path."""
        top = name.partition(".")[0]
        attributes = getattr(sys.modules.get(top), "__dict__", {})
        places = [attributes.get("__file__"), *attributes.get("__path__", ())]
        folders = {Path(place).parent for place in places if isinstance(place, str)}
        return top != "convplan" and not folders.isdisjoint(self._folders)

    def build(self, arguments: Mapping[str, Any]) -> object:
        """The model. Call this while the code is `running`."""
        owner = self._imported()
        try:
            maker: Any = reduce(getattr, self.name.split("."), owner)
        except AttributeError:
            match = nearest(self.name, dir(owner))
            advice = f'; did you mean "{match}"?' if match else ""
            raise CallError(f'{self.place} has no "{self.name}"{advice}') from None
        if framework_of(maker):
            if arguments:
                raise CallError(f"{self.name} is a model already, so it takes no arguments")
            return maker
        try:
            model = _made(maker, arguments)
        except (Exception, SystemExit) as error:
            advice = (
                "; give its arguments with --arg NAME=VALUE" if type(error) is TypeError else ""
            )
            raise CallError(f"calling {self.name} raised {described(error)}{advice}") from error
        if not framework_of(model):
            raise CallError(
                f"{self.name} returned {type(model).__name__}, "
                "not a torch.nn.Module or a Keras model"
            )
        return model

    def _imported(self) -> ModuleType:
        if self.file and not self.file.is_file():
            raise CallError(f"there is no file {self.place}")
        try:
            return _import_file(self.file) if self.file else import_module(self.place)
        except (Exception, SystemExit) as error:
            if isinstance(error, ModuleNotFoundError) and error.name == "torch":
                require("torch")
            raise CallError(f"can't import {self.place}: {described(error)}") from error


def _package_root(file: Path) -> Path:
    """The folder from which a file is imported: its own, or that above its package."""
    folder = file.parent
    while (folder / "__init__.py").is_file() and folder != folder.parent:
        folder = folder.parent
    return folder


def _import_file(file: Path) -> ModuleType:
    """Run a file as it is now, whatever has been imported under its name before."""
    name = ".".join(file.relative_to(_package_root(file)).with_suffix("").parts)
    if name in sys.modules:
        name += "_as_it_is_now"
    spec = spec_from_file_location(name, file)
    assert spec, "any .py file has one"
    module = sys.modules[name] = module_from_spec(spec)
    exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    return module


def _made(maker: Callable[..., object], arguments: Mapping[str, Any]) -> object:
    # By default, torchvision's segmentation models download their backbone's weights.
    if "weights_backbone" in signature(maker).parameters:
        arguments = {"weights_backbone": None, **arguments}
    namespace = vars(sys.modules.get(getattr(maker, "__module__", ""), sys))
    modules = [
        getattr(item, "__name__", "") for item in namespace.values() if isinstance(item, ModuleType)
    ]
    if "torch" not in sys.modules or any(name.startswith("keras") for name in modules):
        return maker(**arguments)
    from convplan.interop.torch.weightless import weightless

    return weightless(lambda: maker(**arguments))
