"""From what a caller passes to what the planner takes."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypedDict

from convplan.api.native import native
from convplan.api.overrides import check_overrides
from convplan.diagnostics import CallError, Location, SpecError
from convplan.lint.linter import unknown_rules
from convplan.planner.expand import expand
from convplan.planner.graph import Request
from convplan.planner.shapes import new_expects
from convplan.spec.arguments import Sized, parse_limit, parse_shape
from convplan.spec.model import Spec, Var
from convplan.spec.positions import locate
from convplan.spec.source import Source, read
from convplan.spec.write import with_values
from convplan.text import quoted
from convplan.values import Count, RuleNames, ValueType, WrongValue, parse

SpecLike = str | os.PathLike[str] | Mapping[str, Any] | Source
"""A path, `zoo:NAME`, `-` for standard input, or a spec as a dictionary."""
ShapeLike = str | int | Sequence[int]


class Options(TypedDict, total=False):
    """The changes that every function which reads a spec accepts."""

    input: ShapeLike | Mapping[str, ShapeLike] | None
    batch: int | None
    vars: Mapping[str, Any] | None
    limits: Mapping[str, int | str] | None
    select: Sequence[str]
    ignore: Sequence[str]


def load(spec: SpecLike, options: Options) -> Source:
    if isinstance(spec, Source):
        return spec
    if isinstance(spec, Mapping):
        return Source("", native(spec))
    path = os.fspath(spec)
    if path.lower().endswith((".onnx", ".keras")):
        from convplan.interop.files import read_model

        return read_model(path, input_sizes(options))
    return read(path)


def input_sizes(options: Options) -> dict[str | None, Sized]:
    given = native(options.get("input"))
    if isinstance(given, Mapping):
        return {name: parse_shape(shape) for name, shape in given.items()}
    return {} if given is None else {None: parse_shape(given)}


def make_request(source: Source, options: Options) -> Request:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    sizes, batch = input_sizes(options), options.get("batch")
    variables = {k: argument(k, v, Var) for k, v in (options.get("vars") or {}).items()}
    limits = parse_limits(options.get("limits"))
    batch = None if batch is None else argument("batch", batch, Count)
    select, ignore = (_rules(options.get(key, ())) for key in ("select", "ignore"))
    request = Request(Spec(source.data), sizes, batch, variables, limits, not sizes, select, ignore)
    check_overrides(request)
    return request


def parse_limits(given: Mapping[str, int | str] | None) -> dict[str, int]:
    """A caller's limits by figure, which may be spelled in several ways but limited only once."""
    limits: dict[str, int] = {}
    for spelling, value in native(given or {}).items():
        figure, amount = parse_limit(spelling, value)
        if limits.setdefault(figure, amount) != amount:
            raise CallError(f"the limit on {figure} is given twice; keep one")
    return limits


def _rules(names: Any) -> tuple[str, ...]:
    rules: tuple[str, ...] = argument("select and ignore", names, RuleNames)
    for found in unknown_rules([((), rules)]):
        raise CallError(f"{found.message}; {found.help}")
    return rules


def argument(name: str, value: Any, value_type: ValueType) -> Any:
    """Check a caller's value as a spec's would be checked."""
    try:
        return parse(value_type, native(value))
    except WrongValue as error:
        raise CallError(f"{name} must be {error.expected}, not {quoted(value)}") from None


@contextmanager
def located(source: Source) -> Iterator[None]:
    """Give the findings of a SpecError their file, line and column."""
    try:
        yield
    except SpecError as error:
        raise SpecError(locate(error.diagnostics, source)) from None


def rewritten(source: Source, values: Mapping[str, Any], options: Options) -> str:
    """The spec's text with these vars and the caller's other changes, and its comments kept."""
    request = make_request(source, options)
    request = request._replace(vars={**request.vars, **values}, expects=False)
    graph = expand(request)
    changes: dict[Location, Any] = {("vars", name): value for name, value in request.vars.items()}
    for node in graph.inputs if request.sizes or request.batch else ():
        if node.shape:
            changes[(*node.entry.location, "shape")] = node.shape.dims
            changes[(*node.entry.location, "layout")] = node.shape.layout
    for figure, amount in native(options.get("limits") or {}).items():
        changes["limits", parse_limit(figure, amount)[0]] = amount
    return with_values(source, changes | new_expects(graph))
