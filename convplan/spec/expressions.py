"""`"${…}"` expressions: a small part of Python's grammar, turned into closures, never into code."""

import ast
import math
import operator
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from convplan.geometry import MAX_SIZE
from convplan.graph.formulas import Size, Unavailable, computed
from convplan.patches import without_warnings
from convplan.spec.source import MAX_NESTING
from convplan.text import quoted, suggest

MAX_LENGTH = 1000
MAX_ITEMS = 10_000

Vars = dict[str, Any]
"""Vars by name, with `$index`, `$in_channels`, `$block_channels` and the function `$shape`.

A value of None has been lost to an error.
"""
Formula = Callable[[Vars], Any]


class ExpressionError(Exception):
    def __init__(self, message: str, help: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.help = help


def divisible(x: float, by: int) -> int:
    """The nearest multiple of `by`, but never more than 10% below x."""
    nearest: int = _extreme("max", by, math.floor(x / by + 0.5) * by)
    if nearest < 0.9 * x:
        return nearest + by
    return nearest


def _extreme(function: str, *values: Any) -> Any:
    """min or max. Comparing sizes in Python would fix which of them is the larger."""
    if len(values) == 1:
        values = tuple(values[0])
    if not all(isinstance(value, int | float | Size) for value in values):
        raise TypeError
    if len(values) == 1:
        return values[0]
    return computed(function, *values)


def _power(base: Any, exponent: Any) -> Any:
    low, high = (part.now() if isinstance(part, Size) else part for part in (base, exponent))
    if abs(low) > 1 and high * math.log2(abs(low)) > 41:
        raise OverflowError
    return base**exponent


_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
}
_UNARY: dict[type, Callable[[Any], Any]] = {
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "min": lambda *values: _extreme("min", *values),
    "max": lambda *values: _extreme("max", *values),
    "round": lambda x: round(x),  # one argument: round(1, -10**12) would never return
    "ceil": math.ceil,
    "floor": math.floor,
    "abs": abs,
    "len": len,
    "divisible": divisible,
}
_GRAMMAR = f"use arithmetic, comparisons, x if c else y, list[i] and {', '.join(FUNCTIONS)}"
_BUILT_IN = {
    "index": "index exists only on the entry that has repeat; pass it to a block as an argument",
    "in_channels": "in_channels exists only in a layer's own keys",
    "block_channels": "block_channels exists only inside a block",
}


def is_expression(value: object) -> bool:
    return isinstance(value, str) and value.startswith("${") and value.endswith("}")


def compile_value(value: Any, depth: int = 0) -> Formula | None:
    """A function that computes the value, or None where the value holds no expression."""
    if is_expression(value):
        return _compile(value)
    if not isinstance(value, list | tuple) or depth > MAX_NESTING:
        return None
    formulas = [compile_value(item, depth + 1) for item in value]
    if not any(formulas):
        return None
    parts = list(zip(formulas, value, strict=True))
    return lambda scope: _list([formula(scope) if formula else item for formula, item in parts])


def evaluate(value: Any, scope: Vars) -> Any:
    formula = compile_value(value)
    return formula(scope) if formula else value


def names_in(value: Any, depth: int = 0) -> Iterator[str]:
    """The names that the expressions in a value mention."""
    if is_expression(value):
        yield from _names(value)
    elif isinstance(value, list | tuple) and depth <= MAX_NESTING:
        for item in value:
            yield from names_in(item, depth + 1)


@lru_cache(4096)
def _names(text: str) -> tuple[str, ...]:
    try:
        return tuple(node.id for node in ast.walk(_parse(text)) if isinstance(node, ast.Name))
    except ExpressionError:
        return ()


def _parse(text: str) -> ast.expr:
    body = " ".join(text[2:-1].split("\n")).strip()
    if len(body) > MAX_LENGTH:
        raise ExpressionError("is over 1,000 characters long", "move parts of it into vars")
    try:
        with without_warnings():
            return ast.parse(body, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        help = _GRAMMAR
        if "${" in body:
            help = "write one ${…} around the whole expression"
        raise ExpressionError("can't be read as an expression", help) from None


@lru_cache(4096)
def _compile(text: str) -> Formula:
    def fail(error: ExpressionError) -> ExpressionError:
        return ExpressionError(f"{quoted(text)} {error.message}", error.help)

    try:
        formula = _build(_parse(text), 0)
    except ExpressionError as error:
        fault = error  # raised on use: a layer whose `when` is false is never evaluated

        def formula(scope: Vars) -> Any:
            raise ExpressionError(fault.message, fault.help)

    def run(scope: Vars) -> Any:
        try:
            return formula(scope)
        except ExpressionError as error:
            raise fail(error) from None
        except ZeroDivisionError:
            raise fail(ExpressionError("divides by zero", "check the divisor's value")) from None
        except OverflowError:
            raise fail(
                ExpressionError("reaches a value above 2^40", "use smaller values")
            ) from None
        except (TypeError, ValueError):
            help = "check that each var is of the sort meant: a number, text or a list"
            raise fail(ExpressionError("combines values that do not go together", help)) from None

    return run


def _number(value: Any) -> Any:
    if isinstance(value, Size):
        _number(value.value or 0)
        return value
    if not isinstance(value, int | float):
        raise TypeError
    if not abs(value) <= MAX_SIZE:
        raise OverflowError
    return value


def _list(items: list[Any]) -> list[Any]:
    """Lists of vars that are lists could double at every step."""
    level, total = items, 0
    for _ in range(MAX_NESTING):
        total += len(level)
        nested = [item for item in level if isinstance(item, list)]
        if not nested:
            return items
        if total + sum(map(len, nested)) > MAX_ITEMS:
            break
        level = [inner for item in nested for inner in item]
    raise ExpressionError("builds a list that is too large or too deeply nested", "use a flat list")


def _variable(name: str) -> Formula:
    built_in = f"${name}"

    def look_up(scope: Vars) -> Any:
        if name in scope:
            value = scope[name]
        elif built_in in scope:
            value = scope[built_in]
            if not isinstance(value, int):
                raise Unavailable
        elif name.lower() in ("true", "false"):
            return name.lower() == "true"
        else:
            help = _BUILT_IN.get(name) or suggest(
                name, (n.lstrip("$") for n in scope if n != "$shape"), "vars"
            )
            raise ExpressionError(f'uses "{name}", which is not a var here', help)
        if value is None:
            raise Unavailable
        return value

    return look_up


def _item(items: Any, index: Any) -> Any:
    if not isinstance(items, list):
        raise TypeError
    if isinstance(index, float) and index.is_integer():
        index = int(index)
    if not -len(items) <= index < len(items):
        raise ExpressionError(
            f"asks for item {index} of a list of {len(items)}", "items count from 0"
        )
    return items[index]


def _build(node: ast.expr, depth: int) -> Formula:
    """The function that computes one node of an expression's syntax tree."""
    if depth > MAX_NESTING:
        raise ExpressionError(f"is nested more than {MAX_NESTING} deep", "move parts into vars")
    match node:
        case ast.Constant(str() as text):
            return lambda scope: text
        case ast.Constant(int() | float() as value):
            return lambda scope: _number(value)
        case ast.Name(name):
            return _variable(name)
        case ast.List(elements) | ast.Tuple(elements):
            items = _build_parts(elements, depth)
            return lambda scope: _list([item(scope) for item in items])
        case ast.IfExp(test, body, orelse):
            condition, if_true, if_false = _build_parts([test, body, orelse], depth)
            return lambda scope: if_true(scope) if condition(scope) else if_false(scope)
        case ast.Subscript(container, index):
            sequence, position = _build_parts([container, index], depth)
            return lambda scope: _item(sequence(scope), position(scope))
        case ast.Call(ast.Name(name), arguments, []):
            return _build_call(name, arguments, depth)
    return _build_operator(node, depth)


def _build_parts(nodes: list[ast.expr], depth: int) -> list[Formula]:
    return [_build(node, depth + 1) for node in nodes]


def _build_operator(node: ast.expr, depth: int) -> Formula:
    match node:
        case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
            apply = _ARITHMETIC[type(op)]
            a, b = _build_parts([left, right], depth)
            return lambda scope: _number(apply(_number(a(scope)), _number(b(scope))))
        case ast.UnaryOp(sign, operand) if type(sign) in _UNARY:
            unary = _UNARY[type(sign)]
            a = _build(operand, depth + 1)
            return lambda scope: unary(a(scope))
        case ast.BoolOp(logic, values):
            return _logic(_build_parts(values, depth), stop_at=isinstance(logic, ast.Or))
        case ast.Compare(left, ops, rest) if all(type(op) in _COMPARISONS for op in ops):
            tests = [_COMPARISONS[type(op)] for op in ops]
            return _comparison(tests, _build_parts([left, *rest], depth))
        case ast.BinOp(op=ast.BitXor()):
            raise ExpressionError("uses ^", "write a power as 2 ** n")
    raise ExpressionError("uses something that expressions do not allow", _GRAMMAR)


def _build_call(name: str, arguments: list[ast.expr], depth: int) -> Formula:
    if name == "shape" and len(arguments) == 1:
        return _shape(_build(arguments[0], depth + 1))
    if name not in FUNCTIONS:
        help = suggest(name, [*FUNCTIONS, "shape"], "functions")
        raise ExpressionError(f'calls "{name}", which is not a function here', help)
    return _call(FUNCTIONS[name], _build_parts(arguments, depth))


def _call(function: Callable[..., Any], args: list[Formula]) -> Formula:
    return lambda scope: _number(function(*[arg(scope) for arg in args]))


def _shape(tensor: Formula) -> Formula:
    def run(scope: Vars) -> Any:
        if "$shape" not in scope:
            raise ExpressionError("asks for a shape", "shape() exists only in layers and blocks")
        return scope["$shape"](str(tensor(scope)))

    return run


def _logic(operands: list[Formula], stop_at: bool) -> Formula:
    def run(scope: Vars) -> Any:
        for operand in operands:
            if bool(value := operand(scope)) == stop_at:
                break
        return value

    return run


def _comparison(tests: list[Callable[[Any, Any], Any]], operands: list[Formula]) -> Formula:
    first, steps = operands[0], list(zip(tests, operands[1:], strict=True))

    def run(scope: Vars) -> bool:
        left = first(scope)
        for test, operand in steps:
            if not test(left, right := operand(scope)):
                return False
            left = right
        return True

    return run
