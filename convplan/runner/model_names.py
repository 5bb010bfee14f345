"""Finding the models that a Python file defines, without running it."""

import ast
import re

_MODEL_BASES = re.compile(r".*(Module|Model|Sequential|Net|Layer|Transformer)\d*")
_NO_MODELS = re.compile(r".*(Loss|Function|Dataset|DataModule)")
_MAKES_MODELS = re.compile(
    r"(.*\.)?(Sequential|Model|create_model|models\.\w+|applications\.[\w.]+|smp\.\w+)"
)
_MAY_MAKE_MODELS = re.compile(
    r"(torch\.)?nn\.(?!Parameter)[A-Z]\w+|([\w.]+\.)?[A-Z]\w*(Model|[Nn]et\d*|For[A-Z]\w+)"
)
"""A single layer, or a library's class. These count only in a file that has no other model."""
_LIBRARIES = ("torchvision.models", "timm", "keras.applications", "tensorflow.keras.applications")
_GIVE_THE_MODEL_BACK = ("to", "cuda", "cpu", "eval", "train", "half", "float", "double")


def model_names(text: bytes, takes_arguments: bool = False) -> list[str]:
    """The classes, functions and instances that are models, and no part of another one.

    With `takes_arguments`, a class comes before its instance.
    """
    tree = ast.parse(text)
    if names := _whole_models(tree.body, _imported_makers(tree.body), takes_arguments):
        return names
    called = {ast.unparse(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
    likely = {name for name in called if _MAY_MAKE_MODELS.fullmatch(name)}
    likely -= {name for name in likely if _NO_MODELS.fullmatch(name)}
    return _whole_models(tree.body, likely, takes_arguments)


def _whole_models(statements: list[ast.stmt], makers: set[str], takes_arguments: bool) -> list[str]:
    found: dict[str, ast.stmt] = {}
    for _ in range(2):  # a function may use a class that stands below it
        for statement in statements:
            name = _model_name(statement, makers)
            is_instance = isinstance(statement, ast.Assign)
            if name and not (takes_arguments and is_instance):
                found[name] = statement
            if name and not is_instance:  # calling an instance gives a tensor
                makers.add(name)
    # A function that needs arguments makes a part, and is no model of its own unless it is alone.
    whole = {name: s for name, s in found.items() if takes_arguments or not _needs_arguments(s)}
    used: set[str] = set()
    for name, statement in found.items():
        makes_a_part = isinstance(statement, ast.FunctionDef) and name not in whole
        if not makes_a_part:
            used |= _outer_names(statement) - {name}
    names = [name for name in whole if name not in used] or [n for n in found if n not in used]
    return sorted(names, key=lambda name: found[name].lineno)


def _outer_names(statement: ast.stmt) -> set[str]:
    """The names that it mentions, less the local variables of a class or a function."""
    names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
    mentioned = {node.id for node in names}
    if isinstance(statement, ast.Assign):
        return mentioned
    return mentioned - {node.id for node in names if isinstance(node.ctx, ast.Store)}


def _needs_arguments(statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.FunctionDef):
        return False
    return len(statement.args.args) > len(statement.args.defaults)


def _imported_makers(statements: list[ast.stmt]) -> set[str]:
    return {
        alias.asname or alias.name
        for statement in statements
        if isinstance(statement, ast.ImportFrom) and (statement.module or "").startswith(_LIBRARIES)
        for alias in statement.names
    }


def _model_name(statement: ast.stmt, makers: set[str]) -> str | None:
    match statement:
        case ast.ClassDef(name=name, bases=bases, body=body) if bases:
            spelled = [ast.unparse(base) for base in bases]
            methods = {method.name for method in body if isinstance(method, ast.FunctionDef)}
            if any(map(_NO_MODELS.fullmatch, [name, *spelled])):
                return None
            has_base = any(base in makers or _MODEL_BASES.fullmatch(base) for base in spelled)
            return name if has_base or methods & {"forward", "call"} else None
        case ast.Assign(targets=[ast.Name(id=name)], value=value) if _is_model(value, makers):
            return name
        case ast.FunctionDef(name=name) if _returns_model(statement, makers):
            return name
    return None


def _is_model(value: ast.expr | None, makers: set[str]) -> bool:
    if not isinstance(value, ast.Call):
        return False
    function = value.func
    if isinstance(function, ast.Attribute) and function.attr in _GIVE_THE_MODEL_BACK:
        return _is_model(function.value, makers)
    spelled = ast.unparse(function)
    return spelled in makers or bool(_MAKES_MODELS.fullmatch(spelled))


def _returns_model(function: ast.FunctionDef, makers: set[str]) -> bool:
    models = {
        ast.unparse(node.targets[0])
        for node in ast.walk(function)
        if isinstance(node, ast.Assign) and _is_model(node.value, makers)
    }
    results = [node.value for node in ast.walk(function) if isinstance(node, ast.Return)]
    return any(
        _is_model(result, makers) or ast.unparse(result).partition(".")[0] in models
        for result in results
        if result
    )
