"""Constructors as they are pasted from code or from `print(model)`, and whose they are."""

import ast
import re
import warnings
from collections.abc import Callable, Mapping, Set
from typing import NamedTuple

from convplan.calculator import keras_calls, torch_calls
from convplan.calculator.calls import Constructor, ConstructorCall
from convplan.calculator.typed import TypedLayer
from convplan.diagnostics import CallError
from convplan.geometry import Shape
from convplan.spec.aliases import nearest_few
from convplan.text import DidYouMean

_MAX_LENGTH = 20_000
_MAX_DEPTH = 40
_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")  # slides and PDFs curl them
_PRINTED_NAME = re.compile(r"\((\w+)\):\s*")
_CONSTRUCTOR = re.compile(r"\(\w+\):|[\w. =]+\(")
_PRINTED_SEQUENTIAL = re.compile(r"(\(\w+\):\s*)?Sequential\(|\)")


class Framework(NamedTuple):
    modules: Set[str]  # the names that may stand before a class's
    constructors: Mapping[str, Constructor]
    harmless: Set[str]
    read_common: Callable[[ConstructorCall], None]
    channels_first: bool


TORCH = Framework(
    modules={"torch", "nn"},
    constructors=torch_calls.CONSTRUCTORS,
    harmless=torch_calls.HARMLESS,
    read_common=torch_calls.read_common,
    channels_first=True,
)
KERAS = Framework(
    modules={"keras", "layers", "tf", "tfl"},
    constructors=keras_calls.CONSTRUCTORS,
    harmless=keras_calls.HARMLESS,
    read_common=keras_calls.read_common,
    channels_first=False,
)


class Pasted(NamedTuple):
    """One constructor in a word."""

    word: str
    node: ast.Call
    class_name: str
    layer_name: str | None
    frameworks: list[Framework]  # those that it may belong to


def is_pasted(word: str) -> bool:
    return bool(_CONSTRUCTOR.match(word.strip()))


def split_lines(word: str) -> list[str]:
    """A printed `Sequential` as a word for each layer; code over several lines as one line."""
    straight = word.translate(_STRAIGHT_QUOTES)
    lines = [line.strip() for line in straight.splitlines() if line.strip()]
    if len(lines) > 1 and any(_PRINTED_NAME.match(line) for line in lines):
        return [line for line in lines if not _PRINTED_SEQUENTIAL.fullmatch(line)]
    if is_pasted(word):
        return [" ".join(line.partition("#")[0].strip() for line in lines)]
    return [word]


def find_constructors(word: str) -> list[Pasted]:
    """The constructors in one line: there are several in a `Sequential`."""
    if len(word) > _MAX_LENGTH:
        raise CallError(f"a constructor may have at most {_MAX_LENGTH:,} characters")
    name, start = None, 0
    if printed := _PRINTED_NAME.match(word):
        name, start = printed[1], printed.end()
    statement = _parse(word, start)
    match statement:
        case ast.Assign(targets=[ast.Attribute(attr=attribute)]):  # self.conv1 = …
            name = attribute
    calls = _calls(word, statement.value)
    if len(calls) != 1 or (name and not name.isidentifier()):
        name = None
    return [_identify(word, node, name, is_printed=bool(printed)) for node in calls]


def _parse(word: str, start: int) -> ast.Expr | ast.Assign:
    # An empty statement as long as the printed name keeps the tree's columns those of the word.
    filler = ""
    if start:
        filler = "0;".ljust(len(word[:start].encode(errors="replace")))
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(filler + word[start:]).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        statements = []
    if start:
        statements = statements[1:]
    if len(statements) != 1 or not isinstance(statements[0], ast.Expr | ast.Assign):
        raise _unreadable(word)
    if _is_too_deep(statements[0]):
        raise CallError(f"a constructor may be nested at most {_MAX_DEPTH} deep")
    return statements[0]


def _is_too_deep(tree: ast.AST) -> bool:
    level = [tree]
    for _ in range(_MAX_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    return bool(level)


def _unreadable(word: str) -> CallError:
    return CallError(
        f"can't read {word} as a layer; give each constructor whole and in quotes, "
        'as in "nn.Conv2d(3, 16, 5)"'
    )


def _calls(word: str, node: ast.expr) -> list[ast.Call]:
    match node:
        case ast.Tuple(elts=items) | ast.List(elts=items) if items:
            return [call for item in items for call in _calls(word, item)]
        case ast.Call(func=ast.Call() as made, args=[ast.Name()], keywords=[]):  # Dense(10)(x)
            return _calls(word, made)
        case ast.Call(
            func=ast.Name(id="Sequential") | ast.Attribute(attr="Sequential" | "add"), keywords=[]
        ) if node.args:
            return [call for item in node.args for call in _calls(word, item)]
        case ast.Call(func=ast.Name() | ast.Attribute()):
            return [node]
    raise _unreadable(word)


def _identify(word: str, node: ast.Call, layer_name: str | None, is_printed: bool) -> Pasted:
    *modules, name = ast.unparse(node.func).split(".")
    frameworks = [TORCH] if is_printed else [TORCH, KERAS]
    if modules:
        frameworks = [f for f in frameworks if modules[0] in f.modules] or frameworks
    known = [f for f in frameworks if name in f.constructors]
    if not known:
        near = nearest_few(name, [choice for f in frameworks for choice in f.constructors])
        help = DidYouMean(name, *near) if near else "convplan import reads a whole model"
        raise CallError(f"in {word}, calc knows no constructor {ast.unparse(node.func)}; {help}")
    fitting = [f for f in known if _takes(f.constructors[name], node)]
    return Pasted(
        word=word, node=node, class_name=name, layer_name=layer_name, frameworks=fitting or known
    )


def _takes(constructor: Constructor, node: ast.Call) -> bool:
    if len(node.args) > len(constructor.positional):
        return False
    return all(keyword.arg in constructor.names for keyword in node.keywords)


def choose_framework(pasted: Pasted, chain: list[Pasted]) -> Framework | None:
    """Whose class it is. For a name that both have, the chain's other constructors may tell."""
    if len(pasted.frameworks) == 1:
        return pasted.frameworks[0]
    certain = [other.frameworks[0] for other in chain if len(other.frameworks) == 1]
    if certain and all(framework is certain[0] for framework in certain):
        return certain[0]
    return None


def read_pasted(
    pasted: Pasted, framework: Framework | None, find_input: Callable[[], Shape | None]
) -> list[TypedLayer]:
    """The layers that a constructor stands for. An argument that was not read is refused."""
    if framework is None:
        if pasted.class_name == "PReLU" and not pasted.node.args:
            raise CallError(
                f"{pasted.word} learns one slope in PyTorch and one for each value in Keras; "
                "write nn.PReLU() or layers.PReLU()"
            )
        framework = TORCH  # the other shared names have the same figures in both
    constructor = framework.constructors[pasted.class_name]
    call = ConstructorCall(pasted.word, pasted.node, pasted.class_name, constructor, find_input)
    framework.read_common(call)
    layers = constructor.read(call)
    for parameter in call.unread():
        if parameter not in framework.harmless:
            raise call.error(f"convplan can't count {call.name} with {parameter}")
    return layers
