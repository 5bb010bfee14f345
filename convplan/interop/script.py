"""Running as much of a script as its model needs.

People keep a model in the file that also loads data, trains and saves. Such a file runs from the
top as usual, until the model is defined, or until a statement trains, loads data or fails. From
there on only definitions run, and the statements from which the model is made.
"""

import __future__

import ast
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from traceback import walk_tb
from types import ModuleType

from convplan.text import described, printable

_WORK = re.compile(
    r"backward|step|fit\w*|train\w*|evaluate\w*|predict\w*|main|save\w*|dump|export|show"
    r"|DataLoader|load_data\w*|\w+_from_directory|read_csv|load_state_dict|load_weights|summary"
)
"""The names of the calls that do a script's work, as against defining its model."""
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*_FUNCTIONS, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)


def run_script(
    text: bytes, file: Path, module: ModuleType, wanted: str, between: Callable[[], None]
) -> None:
    """Run a file in a module, for the sake of one name. `between` is called between statements."""
    statements = ast.parse(text, file).body
    script = _Script(statements, wanted)
    flags, is_sparing, has_told = 0, False, False
    last = max(map(statements.index, script.needed), default=len(statements))
    for number, statement in enumerate(statements):
        is_needed = statement in script.needed
        is_work = not is_needed and not _is_main_guard(statement) and script.is_work(statement)
        if is_work and not has_told:
            note(
                f"{file.name}:{statement.lineno} is left out, with all that {wanted} does not need"
            )
            has_told = True
        is_sparing |= number > last or is_work
        if is_sparing and not is_needed and not _only_defines(statement):
            continue
        if isinstance(statement, ast.ImportFrom) and statement.module == "__future__":
            for feature in statement.names:
                flags |= getattr(__future__, feature.name).compiler_flag
        code = compile(ast.Module([statement], []), file, "exec", flags, dont_inherit=True)
        between()
        try:
            exec(code, vars(module))
        except (Exception, SystemExit) as error:
            only_tries_it = not _bound(statement) and _comes_from_forward(error)
            lacks_torch = isinstance(error, ModuleNotFoundError) and error.name == "torch"
            if (is_needed and not only_tries_it) or not script.needed or lacks_torch:
                raise
            is_sparing = True
            note(
                f"{file.name}:{statement.lineno} raises {described(error)}; {wanted} can do without"
            )


def _comes_from_forward(error: BaseException) -> bool:
    """Such an error is found again when the model is read, and then with its cause."""
    return any(frame.f_code.co_name == "forward" for frame, _ in walk_tb(error.__traceback__))


def note(text: str) -> None:
    print(printable(f"note: {text}"), file=sys.stderr)


class _Script:
    def __init__(self, statements: list[ast.stmt], wanted: str) -> None:
        self.functions = {s.name: s for s in statements if isinstance(s, _FUNCTIONS)}
        imports = [node for s in statements for node in _running(s) if isinstance(node, _IMPORTS)]
        self.imported = {name for node in imports for name in _bound(node)}
        self.needed = self._needed(statements, wanted)

    def _needed(self, statements: list[ast.stmt], wanted: str) -> set[ast.stmt]:
        """The statements that bind or change the name, or any name that those read."""
        writers: dict[str, list[ast.stmt]] = {}
        for statement in statements:
            if _is_main_guard(statement):
                continue
            names = _bound(statement)
            if self.is_work(statement):
                # A loop that trains may well reuse a name such as `x`, or `model`.
                names = set() if isinstance(statement, ast.For | ast.While) else names
            else:
                names |= self._changed(statement)
            for name in names:
                writers.setdefault(name, []).append(statement)
        needed: set[ast.stmt] = set(writers.get("*", ()))
        if wanted not in writers:
            return set()
        waiting = [wanted]
        while waiting:
            for statement in writers.pop(waiting.pop(), ()):
                if statement not in needed:
                    needed.add(statement)
                    waiting += _read(statement)
        return needed

    def _changed(self, statement: ast.stmt) -> set[str]:
        """As by `model.fc = …`, `model.add(…)` or `prune(model)`."""
        changed: list[ast.expr] = []
        for node in _running(statement):
            if isinstance(node, ast.Attribute | ast.Subscript) and type(node.ctx) is not ast.Load:
                changed.append(node)
            elif isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
                if isinstance(call.func, ast.Attribute) and _root(call.func) not in self.imported:
                    changed.append(call.func)
                elif _root(call.func) != "print":
                    changed += [*call.args, *(keyword.value for keyword in call.keywords)]
        return set(map(_root, changed))

    def is_work(self, statement: ast.stmt) -> bool:
        """Whether it trains, loads data or saves, be it through the script's own functions."""
        waiting, seen = list(_running(statement)), set()
        while waiting:
            call = waiting.pop()
            if not isinstance(call, ast.Call):
                continue
            name = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
            if isinstance(call.func, ast.Name) and name in self.functions:
                waiting += [] if name in seen else ast.walk(self.functions[name])
                seen.add(name)
            elif _WORK.fullmatch(name) or any(key.arg == "download" for key in call.keywords):
                return True
        return False


def _running(node: ast.AST) -> Iterator[ast.AST]:
    """A statement and its parts, without the insides of the functions and classes it defines."""
    yield node
    if not isinstance(node, (*_DEFINITIONS, ast.Lambda)):
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.comprehension):
                yield from _running(child)


def _bound(statement: ast.AST) -> set[str]:
    names = set()
    for node in _running(statement):
        if isinstance(node, _DEFINITIONS):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names


def _read(node: ast.AST) -> set[str]:
    """The global names that a statement reads, now or when its functions are called."""
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Load) else set()
    if not isinstance(node, _FUNCTIONS):
        return {name for child in ast.iter_child_nodes(node) for name in _read(child)}
    own = {argument.arg for argument in ast.walk(node.args) if isinstance(argument, ast.arg)}
    own.update(*map(_bound, node.body))
    inside = {name for statement in node.body for name in _read(statement)}
    heading = [node.args, *node.decorator_list]
    return (inside - own).union(*map(_read, heading))


def _root(expression: ast.expr) -> str:
    """`model` for `model.layers[0].fc`."""
    while isinstance(expression, ast.Attribute | ast.Subscript):
        expression = expression.value
    return expression.id if isinstance(expression, ast.Name) else ""


def _is_main_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "__name__" in _read(statement.test)


def _only_defines(statement: ast.stmt) -> bool:
    """Code may look these up by name, in ways that can't be seen."""
    if isinstance(statement, (*_DEFINITIONS, *_IMPORTS)):
        return True
    is_assignment = isinstance(statement, ast.Assign | ast.AnnAssign)
    return is_assignment and not any(isinstance(part, ast.Call) for part in ast.walk(statement))
