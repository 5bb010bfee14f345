"""A constructor's arguments, read from its syntax tree. Nothing in it is ever run."""

import ast
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from convplan.calculator.typed import TypedLayer
from convplan.diagnostics import CallError
from convplan.geometry import Shape
from convplan.spec.expressions import ExpressionError, evaluate
from convplan.spec.positions import Span
from convplan.text import count, listed, suggest

_TAKE_WORDS = {"padding", "padding_mode", "mode", "activation", "dtype"}
"""These may stand without quotes: `print(model)` leaves them out, and so does a careless shell."""


class Constructor(NamedTuple):
    """A framework's class: its parameters in order, and the function that reads a call of it."""

    parameters: str  # those after a * are given by name only
    read: Callable[["ConstructorCall"], list[TypedLayer]]

    @property
    def positional(self) -> list[str]:
        return self.parameters.partition("*")[0].split()

    @property
    def names(self) -> list[str]:
        return self.parameters.replace("*", "").split()


class Given(NamedTuple):
    """An argument's value, and the parameter that it was given for."""

    value: Any
    parameter: str


class ConstructorCall:
    """One call of a constructor. It remembers which arguments were read, so that none is lost."""

    def __init__(
        self,
        word: str,
        node: ast.Call,
        name: str,
        constructor: Constructor,
        find_input: Callable[[], Shape | None],
    ) -> None:
        self.word = word
        self.node = node
        self.name = name
        self.find_input = find_input  # gives None where an earlier fault hides the shape
        self.arguments = self._bind(constructor)
        self._read: set[str] = set()

    def _bind(self, constructor: Constructor) -> dict[str, ast.expr]:
        positional = constructor.positional
        if len(self.node.args) > len(positional):
            raise self.error(f"{self.name} takes {count(len(positional), 'argument')} by position")
        arguments = dict(zip(positional, self.node.args, strict=False))
        for keyword in self.node.keywords:
            name = keyword.arg or "**"
            if name not in constructor.names:
                help = suggest(name, constructor.names, "arguments")
                raise self.error(f'{self.name} has no argument "{name}"; {help}')
            if name in arguments:
                raise self.error(f"{name} is given twice; the order is {', '.join(positional[:5])}")
            arguments[name] = keyword.value
        return arguments

    @property
    def rank(self) -> int:
        """The 1, 2 or 3 in the class's name; 0 where it has none."""
        return next((rank for rank in (1, 2, 3) if f"{rank}d" in self.name.lower()), 0)

    def error(self, problem: str) -> CallError:
        return CallError(f"in {self.word.strip()}, {problem}")

    def get(self, parameter: str, default: Any = None) -> Any:
        self._read.add(parameter)
        if parameter not in self.arguments:
            return default
        return self._value(self.arguments[parameter], parameter)

    def optional(self, parameter: str, default: Any = None) -> Given:
        return Given(self.get(parameter, default), parameter)

    def required(self, parameter: str) -> Given:
        given = self.optional(parameter)
        if given.value is None:
            raise self.error(f"{self.name} needs {parameter}")
        return given

    def need(self, parameter: str, *allowed: object) -> None:
        """Refuse an argument unless it is left out or has one of these values."""
        if parameter in self.arguments and self.get(parameter) not in allowed:
            values = listed(map(repr, allowed), "or")
            raise self.error(f"convplan can count {self.name} only where {parameter} is {values}")

    def layer(self, kind: str, **keys: object) -> TypedLayer:
        """A spec's layer. A key whose value is None is left to the kind's default."""
        layer = TypedLayer({"type": kind}, {"type": self._span(self.node.func)})
        for key, given in keys.items():
            value = given
            if isinstance(given, Given):
                value = given.value
                if given.parameter in self.arguments:
                    layer.spans[key] = self._span(self.arguments[given.parameter])
            if value is not None:
                layer.table[key] = value
        return layer

    def unread(self) -> Iterable[str]:
        return [parameter for parameter in self.arguments if parameter not in self._read]

    def _span(self, node: ast.expr) -> Span:
        # The tree counts bytes, and a finding counts characters.
        encoded = self.word.encode()
        start = len(encoded[: node.col_offset].decode())
        stop = len(encoded[: node.end_col_offset].decode())
        return start, stop

    def _value(self, node: ast.expr, parameter: str) -> Any:
        match node:
            case ast.Constant(value=int() | float() | str() | None as value):
                if not (isinstance(value, str) and "$" in value):
                    return value
            case ast.Tuple(elts=items) | ast.List(elts=items):
                return [self._value(item, parameter) for item in items]
            case ast.Name(id=name) | ast.Attribute(attr=name) if parameter in _TAKE_WORDS:
                return name
            case ast.BinOp() | ast.UnaryOp():
                try:
                    return evaluate(f"${{{ast.unparse(node)}}}", {})
                except ExpressionError:
                    pass
        raise self.error(f"the value of {ast.unparse(node)} is not known; write {parameter} out")


def axis_letter(call: ConstructorCall, parameter: str, position: Any, layout: str) -> str:
    """The letter of the axis at a framework's position, which counts the batch axis as 0."""
    letters = "N" + layout
    if type(position) is not int or not -len(letters) <= position < len(letters):
        raise call.error(f"{parameter} must name one of the axes {letters}, by its position")
    if letters[position] == "N":
        raise call.error(f"{parameter} names the batch axis, and convplan plans one sample")
    return letters[position]
