"""An expression that gives the model, in the names of a file or a module."""

import ast
from contextlib import suppress

from convplan.diagnostics import CallError
from convplan.graph.code import EXPRESSION_FILE
from convplan.runner.failures import NoModel
from convplan.runner.left_out import DoubtCause
from convplan.runner.script import Script
from convplan.runner.stage import Stop


def _parsed(expression: str) -> ast.Expression:
    try:
        return ast.parse(expression.strip(), EXPRESSION_FILE, "eval")
    except (SyntaxError, ValueError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else error
        raise CallError(f"{expression} is no expression in Python: {reason}") from None


def names_in(expression: str) -> set[str]:
    """Those that it looks up. One without any still has its file imported, and not run."""
    if not expression:
        return set()
    names = {node.id for node in ast.walk(_parsed(expression)) if isinstance(node, ast.Name)}
    return names or {"__name__"}


def evaluate(expression: str, script: Script) -> tuple[object, DoubtCause | None]:
    """Its value, and why that may not be the one that Python would give. Raises NoModel."""
    names, known = names_in(expression), {}

    def value() -> object:
        for name in names:
            with suppress(AttributeError):  # a package may import it only now
                known[name] = getattr(script.module, name)
        return eval(compile(_parsed(expression), EXPRESSION_FILE, "eval"), dict(known))

    thing, doubt = script.attempt(value), script.doubt_on_names(list(names))
    if isinstance(thing, Stop):
        is_lost = isinstance(thing.error, NameError) and doubt
        raise NoModel(doubt.stop if doubt and is_lost else thing, expression)
    if script.doubts:
        needs = [key for one in known.values() for key in script.needs_of(one)]
        doubt = doubt or script.doubts.cause_among(needs)
    return thing, doubt
