"""The arguments with which a script makes its model, in code that convplan does not run."""

import ast
from collections import Counter
from collections.abc import Callable

from convplan.signatures import signature


def arguments_in_script(text: bytes, name: str, maker: Callable[..., object]) -> dict[str, object]:
    """Those of `Net(4, classes=2)` in `main`.

    Empty unless every call in the file has the same arguments, and they are all constants.
    """
    try:
        parameters = signature(maker)
    except (TypeError, ValueError):
        return {}
    named = [p for p in parameters.parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD]
    tree = ast.parse(text)
    constants = _assigned_once(tree)

    def value(node: ast.expr) -> object:
        if isinstance(node, ast.Name):
            node = constants.get(node.id, node)
        return ast.literal_eval(node)

    found: list[dict[str, object]] = []
    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and ast.unparse(call.func) == name:
            try:
                arguments = {p.name: value(node) for p, node in zip(named, call.args, strict=False)}
                arguments |= {str(keyword.arg): value(keyword.value) for keyword in call.keywords}
                parameters.bind(**arguments)
            except (TypeError, ValueError):
                return {}
            if len(call.args) > len(named):
                return {}
            found.append(arguments)
    return found[0] if found and all(other == found[0] for other in found) else {}


def needs_arguments(maker: Callable[..., object]) -> bool:
    try:
        signature(maker).bind()
    except TypeError:
        return True
    except ValueError:  # it is written in C
        return False
    return False


def _assigned_once(tree: ast.Module) -> dict[str, ast.expr]:
    """The values of the names that the file binds only once, in a plain assignment."""
    bound: Counter[str] = Counter()
    values: dict[str, ast.expr] = {}
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name, ctx=ast.Store()):
                bound[name] += 1
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                values[name] = value
            case ast.FunctionDef(name=function, args=parameters) if function != "__init__":
                bound.update(one.arg for one in ast.walk(parameters) if isinstance(one, ast.arg))
    return {name: value for name, value in values.items() if bound[name] == 1}
