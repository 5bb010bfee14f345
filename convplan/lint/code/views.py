"""Help for a `view` that can't work. `reshape` copies the values, and a write would miss them."""

import ast
from collections.abc import Iterator

from convplan.graph.code import RefusalReason
from convplan.lint.code.model import Explanation, Fault, Suggestion
from convplan.lint.code.sources import Snippet


def strided_view(fault: Fault) -> Explanation | None:
    call = fault.written.own_call
    if fault.found.facts is not RefusalReason.STRIDED_VIEW or call is None or call.callee != "view":
        return None
    assert isinstance(call.node, ast.Call), "only a call has a callee"
    if _is_written_through(call):
        words = "the code writes through it, so call .contiguous() where the tensor is made"
        return Explanation([Suggestion(words)], call)
    end = call.of(call.node.func).after("reshape")
    edits = [end._replace(column=end.column - len("view"))]
    callers = [fault.model.sources.at(place) for place in fault.written.origin.stack.users]
    is_safe = not any(any(_written(snippet.function or snippet.node)) for snippet in callers)
    return Explanation([Suggestion(f"write {call.with_edits(edits)}", edits, is_safe)], call)


def _is_written_through(view: Snippet) -> bool:
    """Whether its function writes into the view, or into the tensor while it keeps the view."""
    function, base = view.function or view.node, _root(view.node)
    statement = next(view.around(), None)
    if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == base:
        return False  # in `x = x.view(…)`, the view is all that is left of the tensor
    aliases: set[str] = set()
    for node in ast.walk(function):
        if isinstance(node, ast.Assign):
            takes_alias = _root(node.value) in aliases and node.lineno > view.node.lineno
            if view.node in _steps(node.value) or takes_alias:
                aliases.update(one.id for one in node.targets if isinstance(one, ast.Name))
    for target in _written(function):
        if view.node in _steps(target):
            return True
        if aliases and _root(target) in {base, *aliases} and target.lineno > view.node.lineno:
            return True
    return False


def _written(code: ast.AST) -> Iterator[ast.expr]:
    """What it may change in place."""
    for node in ast.walk(code):
        match node:
            case ast.Subscript(value=target, ctx=ast.Store()) | ast.AugAssign(target=target):
                yield target
            case ast.Call(func=ast.Attribute(value=target, attr=name)) if _is_in_place(name):
                yield from (target, *node.args[:1])
            case ast.keyword(arg="out", value=target):
                yield target
            case ast.Expr(value=ast.Call(func=function, args=arguments)):
                if ast.unparse(function) != "print":  # it is called for its effect
                    yield from arguments


def _is_in_place(method: str) -> bool:
    return method.endswith("_") and not method.startswith("_")


def _steps(expression: ast.AST) -> Iterator[ast.AST]:
    """`y.view(2, -1)[0]`, then `y.view(2, -1)`, `y.view` and `y`."""
    yield expression
    if isinstance(expression, ast.Call):
        yield from _steps(expression.func)
    elif isinstance(expression, ast.Attribute | ast.Subscript):
        yield from _steps(expression.value)


def _root(expression: ast.AST) -> str:
    return ast.unparse(list(_steps(expression))[-1])
