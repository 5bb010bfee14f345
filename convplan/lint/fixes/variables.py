"""Giving a key a new value without losing an expression: its var or argument changes instead."""

from bisect import bisect_left
from contextlib import suppress
from typing import Any

from convplan.diagnostics import Location, Use
from convplan.graph.formulas import Unavailable
from convplan.planner.expansion import Request
from convplan.spec.edits import SetValue, value_at
from convplan.spec.expressions import ExpressionError, Vars, evaluate, is_expression, names_in

_LARGEST_VAR = 2**31
Uses = tuple[Use, ...]
"""The uses of blocks around a place, innermost first."""


class NotEditable(Exception):
    """No edit makes the change and leaves the spec's expressions as they are."""


def _as_lists(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_as_lists(item) for item in value]
    return value


def _has_expression(value: object) -> bool:
    if isinstance(value, list):
        return any(map(_has_expression, value))
    return is_expression(value)


class Assigner:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.spec = request.spec

    def assign(self, at: Location, new: object, uses: Uses, old: object = None) -> list[SetValue]:
        """The operations after which a place has a new value. Raises NotEditable.

        `old` is its present value, where the caller knows that.
        """
        written, new, old = value_at(self.spec.data, at), _as_lists(new), _as_lists(old)
        if written == new or (old == new and _has_expression(written)):
            return []
        if written is None and uses and self._can_pass_on(str(at[-1]), new, uses):
            return [SetValue(at, f"${{{at[-1]}}}")]
        if is_expression(written):
            return self._through_var(written, new, uses)
        if isinstance(written, list) and isinstance(new, list) and len(written) == len(new):
            if not isinstance(old, list) or len(old) != len(new):
                old = [None] * len(new)
            return [
                operation
                for index, item in enumerate(new)
                for operation in self.assign((*at, index), item, uses, old[index])
            ]
        if _has_expression(written):
            raise NotEditable
        return [SetValue(at, new)]

    def _can_pass_on(self, key: str, new: object, uses: Uses) -> bool:
        """True if the block has a var of a key's name, which has that value or may have it."""
        is_var = key in self.spec.blocks[uses[0].block].vars
        return is_var and self._scope(uses).get(key, new) == new

    def _through_var(self, expression: str, new: object, uses: Uses) -> list[SetValue]:
        scope = self._scope(uses)
        for name in dict.fromkeys(names_in(expression)):
            if name not in scope:
                continue
            with suppress(NotEditable):
                is_bare = expression[2:-1].strip() == name
                value = new if is_bare else _solve(expression, name, scope, new)
                return self._set_var(name, value, uses)
        raise NotEditable

    def _set_var(self, name: str, value: object, uses: Uses) -> list[SetValue]:
        """Change an argument where the block is used, so that its other uses stay as they are."""
        if not uses or name not in self.spec.blocks[uses[0].block].vars:
            if name in self.request.vars:
                raise NotEditable  # the caller's value holds, whatever the file says
            return self.assign(("vars", name), value, ())
        use = uses[0]
        argument, default = (*use.location, name), ("blocks", use.block, "vars", name)
        is_given = value_at(self.spec.data, argument) is not None
        if not is_given and _has_expression(value_at(self.spec.data, default)):
            raise NotEditable  # an argument would override the default's expression
        return self.assign(argument, value, uses[1:])

    def _scope(self, uses: Uses) -> Vars:
        """The vars in reach, but for those that follow a tensor or a repeat's index."""
        network = _bound(self.spec.network.vars, dict(self.request.vars), {})
        scope = network
        for use in reversed(uses):
            defaults = self.spec.blocks[use.block].vars
            written = value_at(self.spec.data, use.location)
            given = {name: _value(written[name], scope) for name in defaults if name in written}
            scope = _bound(defaults, given, network)
        return {name: value for name, value in scope.items() if value is not None}


def _value(written: Any, scope: Vars) -> Any:
    try:
        return evaluate(written, scope)
    except (ExpressionError, Unavailable):
        return None


def _bound(defaults: Vars, given: Vars, outer: Vars) -> Vars:
    scope = outer | given
    for name, written in defaults.items():
        if name not in given:
            scope[name] = _value(written, scope)
    return scope


def _solve(expression: str, name: str, scope: Vars, wanted: object) -> int:
    """The least value of a var at which an expression that grows with it gives `wanted`."""
    if type(wanted) is not int or type(scope[name]) is not int:
        raise NotEditable

    def result(value: int) -> float:
        found = _value(expression, scope | {name: value})
        return found if isinstance(found, int | float) else float("inf")

    value = bisect_left(range(_LARGEST_VAR - 1), float(wanted), lo=1, key=result)
    if result(value) != wanted:
        raise NotEditable
    return value
