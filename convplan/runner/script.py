"""Running a file's statements in order, and going on after a stop as far as the model needs."""

import __future__

import ast
import os
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial, reduce
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from convplan.readers.watcher import TRAINS
from convplan.runner.effects import FILES, Bindings, Effects, Key
from convplan.runner.imports import give_up_unfinished_imports
from convplan.runner.left_out import DoubtCause, Doubts, Piece, pieces_of
from convplan.runner.stage import Stop
from convplan.runner.surroundings import Surroundings

_FUTURE_FLAGS = __future__.annotations.compiler_flag


class Wanted(NamedTuple):
    """The model as far as it exists."""

    thing: Any  # the model, or the class or function that makes it
    is_model: bool
    needs: set[Key]  # all that it depends on


class Script:
    """The user's code, as far as it has run."""

    def __init__(self, surroundings: Surroundings) -> None:
        self.module = ModuleType("")
        self.text = b""
        self.whole: Piece | None = None
        self.doubts = Doubts(surroundings.texts, surroundings.workshop)
        self.stops: list[Stop] = []
        self.around = surroundings
        self._file = ""
        self._flags = 0
        self._stopped_statement = Piece([], "", Bindings({}, {}))

    @property
    def namespace(self) -> dict[str, Any]:
        return vars(self.module)

    def lookup(self, name: str) -> Any:
        """None if there is no such thing."""
        try:
            return reduce(getattr, name.split("."), self.module)
        except AttributeError:
            return None

    def names_of(self, thing: object) -> set[Key]:
        return {(id(self.namespace), name) for name, one in self.namespace.items() if one is thing}

    def needs_of(self, thing: object) -> set[Key]:
        """All that a model, a class or a function depends on."""
        effects = Effects(self.around.texts)
        effects.depend_on(thing)
        return effects.reads | self.names_of(thing)

    def doubt_on_names(self, names: list[str]) -> DoubtCause | None:
        keys = [(id(self.namespace), name.partition(".")[0]) for name in names]
        return self.doubts.cause_among(keys)

    def run_file(self, file: Path, names: set[str], wanted: Callable[[], Wanted | None]) -> None:
        """As an import where that gives the `names`, and else as a script. Raises SyntaxError."""
        self._file, texts = str(file), self.around.texts
        text = self.text = texts.text(self._file)
        self._flags = compile(text, file, "exec", dont_inherit=True).co_flags & _FUTURE_FLAGS
        tree = texts.tree(self._file)
        assert tree, "it has just been compiled"
        as_main = not names or bool(names & _assigned(tree, True) - _assigned(tree, False))
        self._import_package(file, text)
        self.module = _module_for(file, text, as_main)
        self.namespace["__doc__"] = ast.get_docstring(tree, clean=False)
        waiting = list(_statements(tree.body, as_main))
        self.whole = Piece(waiting[:], self._file, Bindings(self.namespace, {}))
        while waiting and not self.stops:
            self._run(waiting.pop(0))
        if self._has_called_a_model():
            return
        if self.stops and self.stops[0].is_the_end and wanted():
            self.doubts.take_back(self.stops.pop())  # Python would not have run the rest either
        elif waiting:
            with self.around.only_defining():
                self._go_on(waiting, wanted)

    def _import_package(self, file: Path, text: bytes) -> None:
        """Before a file that imports from it, as `python -m` does."""
        root = _package_root(file, text)
        package = file.parent.relative_to(root).parts
        imported = re.findall(rb"^\s*(?:from|import) (\.|\w+)", text, re.MULTILINE)
        if package and {b".", os.fsencode(package[0])}.intersection(imported):
            sys.path.insert(0, str(root))
            self.attempt(partial(import_module, ".".join(package)))

    def _has_called_a_model(self) -> bool:
        """Then the model is known as the script has it, and nothing after a stop can matter."""
        following, keras_call = self.around.following, self.around.keras_call
        return bool(following and following.models.calls) or bool(
            keras_call and keras_call.is_final
        )

    def _go_on(self, waiting: list[ast.stmt], wanted: Callable[[], Wanted | None]) -> None:
        while waiting:
            found, stops = wanted(), len(self.stops)
            is_training = found and found.is_model and self.stops[-1].doing == TRAINS
            count = self._how_many_matter(waiting, found) if found else 1
            if is_training or not count:
                # The rest may use a name that the stopped statement was to assign.
                stopped = self._stopped_statement
                rest = stopped._replace(statements=[*stopped.statements, *waiting])
                self.doubts.leave_out(self.stops[-1], [rest])
                return
            while count and waiting and len(self.stops) == stops:
                self._run(waiting.pop(0))
                count -= 1

    def _how_many_matter(self, waiting: list[ast.stmt], found: Wanted) -> int:
        """Up to the first statement that could change the model, or make it."""
        effects = Effects(self.around.texts, None if found.is_model else found.thing)
        scope = Bindings(self.namespace, {})
        for count, statement in enumerate(waiting, start=1):
            effects.add([statement], scope)
            if effects.makes or not found.needs.isdisjoint(effects.changes):
                return count
        return 0

    def _run(self, statement: ast.stmt) -> None:
        module = ast.Module([statement], [])
        code = compile(module, self._file, "exec", self._flags, dont_inherit=True)
        outcome = self.attempt(partial(exec, code, self.namespace), statement)
        was_stopped = isinstance(outcome, Stop) and outcome.error is None
        if was_stopped and isinstance(statement, ast.Import | ast.ImportFrom):
            # The module may have defined what is asked of it, before it was stopped.
            self.around.stage.attempt(partial(exec, code, self.namespace))

    def attempt(self, piece: Callable[[], Any], statement: ast.stmt | None = None) -> Any:
        """What the piece returns, or a Stop. The doubts that follow from it are kept."""
        around = self.around
        looks, skips = len(around.guard.files.looked_at), len(around.skipped)
        parts = len(around.workshop.all_made())
        outcome = around.stage.attempt(piece)
        for skipped in around.skipped[skips:]:
            place = skipped.stop.calls[0].place
            if not self.doubts.cause_among([FILES]):
                looks = skipped.looks_before
            self.doubts.add([FILES], DoubtCause(skipped.stop, place.file, place.line))
        cause = self._spread_doubts(statement, looks, parts) if self.doubts else None
        if isinstance(outcome, Stop):
            self._note_stop(outcome, statement, cause)
        return outcome

    def _spread_doubts(
        self, statement: ast.stmt | None, looks: int, parts: int
    ) -> DoubtCause | None:
        """What code makes or changes is in doubt, if anything that it has read is."""
        around, effects = self.around, Effects(self.around.texts)
        if around.has_looked_at_data(since=looks):
            effects.reads.add(FILES)
        effects.add([statement] if statement else [], Bindings(self.namespace, {}))
        cause = self.doubts.cause_among(effects.reads)
        if cause and statement:
            cause = cause._replace(file=self._file, line=statement.lineno)
        if cause:
            self.doubts.add([*effects.changes, *map(id, around.workshop.all_made()[parts:])], cause)
        return cause

    def _note_stop(self, stop: Stop, statement: ast.stmt | None, cause: DoubtCause | None) -> None:
        if not self.stops:
            self.around.give_up_open_files()
        if stop.error is None:
            give_up_unfinished_imports()
        self.stops.append(stop)
        if self._has_called_a_model():
            return
        pieces = pieces_of(stop, statement, self.namespace, self.around.texts)
        if statement and not pieces:
            pieces = [Piece([statement], self._file, Bindings(self.namespace, {}))]
        if statement:
            self._stopped_statement = pieces[-1]
        follows = cause if isinstance(stop.error, NameError | AttributeError | KeyError) else None
        self.doubts.leave_out(stop, pieces, follows)
        if stop.calls and stop.doing != TRAINS:
            # A library's function that was stopped may not have finished the model that it makes.
            place, workshop = stop.calls[0].place, self.around.workshop
            unfinished = [x for x in workshop.standing_alone if place in workshop.made(x).users[:1]]
            self.doubts.add(map(id, unfinished), DoubtCause(stop, place.file, place.line))


def _statements(block: list[ast.stmt], as_main: bool) -> Iterator[ast.stmt]:
    """Those under `if __name__ == "__main__":` are taken one by one, as all others are."""
    for statement in block:
        match statement:
            case ast.If(test=test) if ast.unparse(test) == "__name__ == '__main__'":
                yield from _statements(statement.body if as_main else statement.orelse, as_main)
            case ast.Expr(value=ast.Constant(value=str())):
                pass  # compiled by itself, it would become the module's docstring
            case _:
                yield statement


def _assigned(tree: ast.Module, as_main: bool) -> set[str]:
    """The names that the file's own statements assign or define."""
    names = set()
    for statement in _statements(tree.body, as_main):
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            names.add(statement.name)
        else:
            variables = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
            names.update(node.id for node in variables if isinstance(node.ctx, ast.Store))
    return names


def _package_root(file: Path, text: bytes) -> Path:
    """The folder from which a file is imported: its own, or that above its package."""
    folder = file.parent
    # Relative imports make a package of a folder, even without an __init__.py.
    dots = re.findall(rb"^from (\.+)", text, re.MULTILINE)
    for _ in range(max(map(len, dots), default=0)):
        folder = folder.parent
    while (folder / "__init__.py").is_file() and folder != folder.parent:
        folder = folder.parent
    return folder


def _module_for(file: Path, text: bytes, as_main: bool) -> ModuleType:
    root = _package_root(file, text)
    sys.path[:0] = map(str, (file.parent, Path.cwd(), root))
    name = ".".join(file.relative_to(root).with_suffix("").parts)
    if name in sys.modules:
        name += "_of_the_user"
    spec = spec_from_file_location(name, file)
    assert spec, "any .py file has one"
    module = module_from_spec(spec)
    if as_main:
        module.__name__ = "__main__"
    sys.modules[module.__name__] = module
    return module
