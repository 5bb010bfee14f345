"""From what a caller passes to what the planner takes."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypedDict

from convplan.diagnostics import CallError, SpecError
from convplan.planner.graph import Request
from convplan.spec.arguments import Sized, parse_limit, parse_shape
from convplan.spec.model import VAR, Spec
from convplan.spec.positions import locate
from convplan.spec.source import Source, read
from convplan.text import quoted
from convplan.values import COUNT, Takes, WrongValue

SpecLike = str | os.PathLike[str] | Mapping[str, Any] | Source
"""A path, `zoo:NAME`, `-` for standard input, or a spec as a dictionary."""
ShapeLike = str | int | Sequence[int]


class Options(TypedDict, total=False):
    """The changes that every function which reads a spec accepts."""

    input: ShapeLike | Mapping[str, ShapeLike] | None
    batch: int | None
    vars: Mapping[str, Any] | None
    limits: Mapping[str, int | str] | None


def load(spec: SpecLike, options: Options) -> Source:
    if isinstance(spec, Source):
        return spec
    if isinstance(spec, Mapping):
        return Source("", dict(spec))
    return read(os.fspath(spec))


def input_sizes(options: Options) -> dict[str | None, Sized]:
    given = options.get("input")
    if isinstance(given, Mapping):
        return {name: parse_shape(shape) for name, shape in given.items()}
    return {} if given is None else {None: parse_shape(given)}


def make_request(source: Source, options: Options) -> Request:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    sizes, batch = input_sizes(options), options.get("batch")
    variables = {k: argument(k, v, VAR) for k, v in (options.get("vars") or {}).items()}
    limits = dict(parse_limit(*limit) for limit in (options.get("limits") or {}).items())
    batch = None if batch is None else argument("batch", batch, COUNT)
    return Request(Spec(source.data), sizes, batch, variables, limits, expects=not sizes)


def argument(name: str, value: Any, takes: Takes) -> Any:
    """Check a caller's value as a spec's would be checked."""
    try:
        return takes(value)
    except WrongValue as error:
        raise CallError(f"{name} must be {error.expected}, not {quoted(value)}") from None


@contextmanager
def located(source: Source) -> Iterator[None]:
    """Give the findings of a SpecError their file, line and column."""
    try:
        yield
    except SpecError as error:
        raise SpecError(locate(error.diagnostics, source)) from None
