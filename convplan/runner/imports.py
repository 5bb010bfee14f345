"""How the user's code imports: its own files as they read now, and libraries under watch."""

import ast
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from convplan.graph.code import Place, is_users_file

Function = ast.FunctionDef | ast.AsyncFunctionDef


class Texts:
    """The user's files, with edited texts in the place of some."""

    def __init__(self, edited: Mapping[str, bytes]) -> None:
        self._texts = dict(edited)  # by real path
        self.gone = {Path(file) for file in edited if not Path(file).exists()}
        """Those that have a text and no file."""
        self._trees: dict[str, ast.Module] = {}
        self._calls: dict[str, dict[tuple[int | None, int | None], ast.Call]] = {}
        self._functions: dict[str, dict[tuple[int, str], Function]] = {}

    def text(self, file: str) -> bytes:
        real = Path(file).resolve()
        if str(real) not in self._texts:
            self._texts[str(real)] = real.read_bytes()
        return self._texts[str(real)]

    def tree(self, file: str) -> ast.Module | None:
        """None for code that has no file, such as that of an `exec`."""
        if file not in self._trees:
            try:
                self._trees[file] = ast.parse(self.text(file), file)
            except (OSError, SyntaxError, ValueError):
                return None
        return self._trees[file]

    def call_at(self, place: Place) -> ast.Call | None:
        if place.file not in self._calls:
            nodes = ast.walk(self.tree(place.file) or ast.Pass())
            calls = [node for node in nodes if isinstance(node, ast.Call)]
            self._calls[place.file] = {(one.end_lineno, one.end_col_offset): one for one in calls}
        return self._calls[place.file].get((place.end_line, place.end_offset))

    def function(self, code: CodeType) -> Function | None:
        """The `def` from which some code was compiled."""
        file = code.co_filename
        if file not in self._functions:
            nodes = ast.walk(self.tree(file) or ast.Pass())
            functions = [node for node in nodes if isinstance(node, Function)]
            self._functions[file] = {(first_line(node), node.name): node for node in functions}
        return self._functions[file].get((code.co_firstlineno, code.co_name))


def first_line(statement: ast.stmt) -> int:
    """With its decorators, which `lineno` leaves out."""
    return min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))


class OwnFiles(MetaPathFinder):
    """Cached bytecode would know neither of an edit nor of a stand-in."""

    def __init__(self, texts: Texts) -> None:
        self._texts = texts

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        texts = self._texts
        spec = self._among_gone(name, path) or PathFinder.find_spec(name, path)
        if spec and isinstance(spec.loader, SourceFileLoader) and is_users_file(spec.loader.path):

            class Loader(SourceFileLoader):
                def get_code(self, fullname: str) -> CodeType:
                    return compile(texts.text(self.path), self.path, "exec", dont_inherit=True)

            spec.loader = Loader(name, spec.loader.path)
        return spec

    def _among_gone(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        """A module that is only a text, as one is that has been deleted since a commit."""
        gone = self._texts.gone
        if not gone:
            return None
        for folder in path or sys.path:
            stem = Path(folder, name.rpartition(".")[2]).resolve()
            for file in (stem / "__init__.py", stem.with_suffix(".py")):
                if file in gone:
                    return spec_from_file_location(name, file)
        return None


class AfterImport(MetaPathFinder):
    """Calls functions as soon as a module is there, before the code that asked for it goes on."""

    def __init__(self) -> None:
        self._waiting: dict[str, list[Callable[[], None]]] = {}

    def of(self, name: str, call: Callable[[], None]) -> None:
        if name in sys.modules:
            call()
        else:
            self._waiting.setdefault(name, []).append(call)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._waiting:
            return None
        specs = (one.find_spec(name, path, target) for one in sys.meta_path if one is not self)
        spec = next(filter(None, specs), None)
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return spec
        loader: Any = spec.loader
        run = loader.exec_module

        def run_and_tell(module: ModuleType) -> None:
            run(module)
            for call in self._waiting.pop(name, ()):
                call()

        loader.exec_module = run_and_tell
        return spec


def install(texts: Texts) -> AfterImport:
    after_import = AfterImport()
    sys.meta_path.insert(sys.meta_path.index(PathFinder), OwnFiles(texts))
    sys.meta_path.insert(0, after_import)
    return after_import


def give_up_unfinished_imports() -> None:
    """Let modules whose import was stopped be used as they are, and not be waited for."""
    for module in list(sys.modules.values()):
        spec = getattr(module, "__dict__", {}).get("__spec__")
        if getattr(spec, "_initializing", False):
            vars(spec)["_initializing"] = False
