"""Refusing a caller's changes where they do not fit the spec, or where one would undo another."""

from collections.abc import Iterator, Mapping
from typing import Any

from convplan.diagnostics import CallError, Location, SpecError
from convplan.geometry import Shape
from convplan.graph.formulas import Unavailable
from convplan.planner.expansion import Request
from convplan.planner.inputs import changed_input, declared_input, declared_inputs, given_for
from convplan.spec.expressions import ExpressionError, Vars, evaluate, names_in
from convplan.text import listed, quoted
from convplan.values import Padding, WrongValue, parse

_FLAG, _NUMBER, _TEXT = "true or false", "a number", "text"


def check_overrides(request: Request) -> None:
    """Raise CallError where a var, an input or the batch size would not have the effect meant."""
    if request.vars:
        check_var_types(request.spec.network.vars, request.vars)
    if request.vars and (request.sizes or request.batch):
        _check_vars_reach_inputs(request)
    if request.sizes and request.batch:
        _check_batch(request)


def vars_in_reach(declared: Vars, given: Vars) -> Vars:
    """The network's vars, with the given values. A var whose expression fails is None."""
    scope = dict(given)
    for name, value in declared.items():
        if name not in given:
            try:
                scope[name] = evaluate(value, scope)
            except (ExpressionError, Unavailable):
                scope[name] = None
    return scope


def _single_values(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _single_values(item)
    elif value is not None:
        yield value


def _type_of(value: Any) -> str:
    if isinstance(value, bool):
        return _FLAG
    return _TEXT if isinstance(value, str) else _NUMBER


def _types_it_fits(value: Any) -> set[str]:
    """A padding such as "same" stands for a number, so either may replace the other."""
    if isinstance(value, str):
        try:
            parse(Padding, value)
        except WrongValue:
            return {_TEXT}
        return {_TEXT, _NUMBER}
    return {_type_of(value)}


def check_var_types(declared: Vars, given: Mapping[str, Any]) -> None:
    """A var keeps the type of its default. A list may replace one value, as in kernel=3x5."""
    defaults = vars_in_reach(declared, {})
    for name, value in given.items():
        own = list(_single_values(defaults.get(name)))
        allowed = {type_ for item in own for type_ in _types_it_fits(item)}
        fits = all(_types_it_fits(item) & allowed for item in _single_values(value))
        if isinstance(defaults.get(name), bool):
            fits = isinstance(value, bool)  # any list but the empty one would count as true
        if own and not fits:
            expected = listed(sorted({_type_of(item) for item in own}), "or")
            if isinstance(defaults[name], list):
                expected = f"a list in which each item is {expected}"
            message = f"the var {name} must be {expected}, not {quoted(value)}"
            if expected == _TEXT:
                message += f"; to give that as text, write {name}='\"{quoted(value)}\"'"
            raise CallError(message)


def _shape(name: str, raw: Any, at: Location, request: Request) -> Shape | None:
    """An input's shape; None where it has a fault, which the planner reports."""
    try:
        scope = vars_in_reach(request.spec.network.vars, dict(request.vars))
        declared = declared_input(name, raw, at, scope)
        return changed_input(name, declared, request)
    except (SpecError, Unavailable):
        return None


def _given_vars_behind(value: Any, request: Request) -> list[str]:
    """The caller's vars that a value is computed from, directly or through other vars."""
    needed = set(names_in(value))
    for name, default in reversed(request.spec.network.vars.items()):
        if name in needed and name not in request.vars:
            needed.update(names_in(default))
    return [name for name in request.vars if name in needed]


def _check_vars_reach_inputs(request: Request) -> None:
    for name, (raw, at) in declared_inputs(request.spec.network).items():
        own = _shape(name, raw, at, request._replace(sizes={}, batch=None))
        final = _shape(name, raw, at, request)
        if own is None or final is None or not own.layout:
            continue
        final_sizes = dict(zip(final.layout, final.dims, strict=True))
        written = raw["shape"]
        if not isinstance(written, list | tuple):  # one expression gives the whole shape
            written = [written] * len(own.dims)
        for letter, size, formula in zip(own.layout, own.dims, written, strict=True):
            variables = _given_vars_behind(formula, request)
            if variables and final_sizes.get(letter) != size:
                option = "--batch" if letter == "N" and request.batch else "--input"
                raise CallError(
                    f"the var {variables[0]} sets the size of {name} along {letter}, "
                    f"but {option} replaces that size; give only one of the two"
                )


def _check_batch(request: Request) -> None:
    for name, (raw, at) in declared_inputs(request.spec.network).items():
        given = given_for(name, request)
        shape = _shape(name, raw, at, request._replace(batch=None))
        if given is None or shape is None or not shape.batched:
            continue
        if len(given.dims) == len(shape.dims) and given.dims[0] != request.batch:
            raise CallError(
                f"--input gives a batch of {given.dims[0]}, but --batch gives {request.batch}; "
                "give only one of the two"
            )
