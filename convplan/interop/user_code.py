"""Building the model that `file.py:NAME` or `package.module:NAME` names, by running that code."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import chdir, contextmanager, redirect_stdout
from functools import reduce
from importlib import import_module, invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from inspect import signature
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from convplan.diagnostics import CallError
from convplan.graph.code import Place, Raised, Stack
from convplan.interop.extras import require
from convplan.interop.making import Workshop
from convplan.interop.python_source import framework_of
from convplan.interop.script import note, run_script
from convplan.interop.script_arguments import arguments_in_script
from convplan.text import described, nearest


class BuildError(Exception):
    """The user's code raised an exception before there was a model."""

    def __init__(self, doing: str, error: BaseException, workshop: Workshop) -> None:
        super().__init__(f"{doing} raises {described(error)}")
        self.doing = doing
        self.raised = Raised.of(error)
        self.stack = Stack.of_error(error)
        layer = workshop.layer_behind(error).users[:1]
        if layer and self.stack.users[0].line < layer[0].line <= self.stack.users[0].end_line:
            self.stack = Stack([], layer)  # one of the layers in a Sequential's list
        if isinstance(error, SyntaxError) and error.filename and error.lineno:
            self.raised = self.raised._replace(text=error.msg)
            self.stack = Stack([], (Place(error.filename, error.lineno, error.lineno),))


class UserCode:
    """A file or a module of the user's, and the surroundings in which it runs."""

    def __init__(self, source: str, texts: Mapping[str, str] = {}) -> None:
        """`texts` are run in place of the files at those paths."""
        self.source = source
        self.texts = {Path(path).resolve(): text for path, text in texts.items()}
        self.workshop = Workshop()
        self.place, _, self.name = source.rpartition(":")
        self.file = Path(self.place).resolve() if self.place.endswith(".py") else None
        self._folders = [Path.cwd()]
        if self.file:
            self._root = _package_root(self.file)
            self._folders = [self.file.parent, Path.cwd(), self._root]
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
        finder = _EditedFiles(self.texts)
        sys.meta_path.insert(0, finder)
        invalidate_caches()
        try:
            with redirect_stdout(sys.stderr), _programs_print_to_stderr(), chdir("."):
                yield
        finally:
            sys.meta_path.remove(finder)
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
        with self.workshop.watching():
            return self._build(arguments)

    def _build(self, arguments: Mapping[str, Any]) -> object:
        owner = self._imported()
        self.workshop.watch_frameworks()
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
        if self.file and not arguments:
            arguments = arguments_in_script(self._text(self.file), self.name, maker)
            if arguments:
                given = ", ".join(f"{key}={value!r}" for key, value in arguments.items())
                note(f"{self.name} is made as the file makes it, with {given}")
        try:
            model = _made(maker, arguments)
        except (Exception, SystemExit) as error:
            if Stack.of_error(error).users:
                raise BuildError(f"{self.name}()", error, self.workshop) from error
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
            return self._import_file(self.file) if self.file else import_module(self.place)
        except (Exception, SystemExit) as error:
            if isinstance(error, ModuleNotFoundError) and error.name in ("torch", "keras"):
                require(error.name)
            is_located = isinstance(error, SyntaxError) or Stack.of_error(error).users
            if is_located and not isinstance(error, ModuleNotFoundError):
                raise BuildError(f"importing {self.place}", error, self.workshop) from error
            raise CallError(f"can't import {self.place}: {described(error)}") from error

    def _text(self, file: Path) -> bytes:
        return _encoded(self.texts[file]) if file in self.texts else file.read_bytes()

    def _import_file(self, file: Path) -> ModuleType:
        """Run a file as it is now, whatever has been imported under its name before."""
        name = ".".join(file.relative_to(self._root).with_suffix("").parts)
        if name in sys.modules:
            name += "_as_it_is_now"
        spec = spec_from_file_location(name, file)
        assert spec, "any .py file has one"
        module = sys.modules[name] = module_from_spec(spec)
        wanted = self.name.partition(".")[0]
        run_script(self._text(file), file, module, wanted, between=self.workshop.watch_frameworks)
        return module


@contextmanager
def _programs_print_to_stderr() -> Iterator[None]:
    """For what goes around `sys.stdout`: C code, and programs that the code starts."""
    if sys.__stdout__ is None or sys.__stderr__ is None:
        yield
        return
    sys.__stdout__.flush()
    results = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.__stdout__.flush()
        os.dup2(results, 1)
        os.close(results)


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


class _EditedFiles:
    """Lets `import` take edited texts in place of their files."""

    def __init__(self, texts: Mapping[Path, str]) -> None:
        self.texts = texts

    def find_spec(self, name: str, path: Any, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if self.texts else None
        if spec is None or spec.origin is None or Path(spec.origin).resolve() not in self.texts:
            return None
        file, text = spec.origin, self.texts[Path(spec.origin).resolve()]

        class Loader(SourceFileLoader):
            def get_code(self, fullname: str) -> CodeType:
                return compile(_encoded(text), file, "exec", dont_inherit=True)

        spec.loader = Loader(name, file)
        return spec


def _package_root(file: Path) -> Path:
    """The folder from which a file is imported: its own, or that above its package."""
    folder = file.parent
    # Relative imports make a package of a folder, even without an __init__.py.
    dots = re.findall(rb"^from (\.+)", file.read_bytes(), re.MULTILINE) if file.is_file() else []
    for _ in range(max(map(len, dots), default=0)):
        folder = folder.parent
    while (folder / "__init__.py").is_file() and folder != folder.parent:
        folder = folder.parent
    return folder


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
