"""What a variant asks of the planner, beyond its vars and limits."""

from typing import Any

from convplan.diagnostics import CallError, Diagnostic, Location, SpecError
from convplan.graph.formulas import Unavailable
from convplan.network.overrides import check_var_types, vars_in_reach
from convplan.planner.expansion import Request
from convplan.planner.inputs import declared_input, declared_inputs
from convplan.spec.arguments import Sized, parse_shape
from convplan.spec.expressions import names_in
from convplan.spec.model import Variant, table_at
from convplan.spec.source import Source
from convplan.spec.variants import read_variant
from convplan.text import listed, quoted, suggest


def variant_request(request: Request, source: Source) -> Request:
    """The request with the variant's input, which acts as `--input` does and yields to it."""
    assert source.variant is not None, "the spec was assembled as a variant"
    variant, at = read_variant(source, source.variant), ("variants", source.variant)
    _check_types(variant, source, at)
    sizes: dict[str | None, Sized] = {}
    for name, (written, place) in _inputs(variant, request, at).items():
        if name not in request.sizes and None not in request.sizes:
            try:
                sizes[name] = _size(name, written, place, request)
            except CallError as error:
                raise SpecError([Diagnostic("wrong-value", str(error), place)]) from None
            except Unavailable:
                continue  # a var has failed, which the planner reports
    if not sizes:
        return request
    return request._replace(sizes={**sizes, **request.sizes}, expects=False)


def _check_types(variant: Variant, source: Source, at: Location) -> None:
    defaults = source.main.data.get("vars", {})
    for name, value in variant.vars.items():
        if not any(names_in(value)):
            try:
                check_var_types(defaults, {name: value})
            except CallError as error:
                found = Diagnostic("wrong-value", str(error), (*at, "vars", name))
                raise SpecError([found]) from None


def _inputs(variant: Variant, request: Request, at: Location) -> dict[str, tuple[Any, Location]]:
    """What the variant writes for each input that it changes, and where."""
    names = list(declared_inputs(request.spec.network))
    for name in variant.inputs:
        if name not in names:
            message, help = f"the spec has no input {quoted(name)}", suggest(name, names, "inputs")
            place = (*at, "inputs", name)
            raise SpecError([Diagnostic("unknown-key", message, place, help, on_key=True)])
    if variant.input is None:
        return {name: (raw, (*at, "inputs", name)) for name, raw in variant.inputs.items()}
    if variant.inputs or len(names) > 1:
        message = f"input does not say which of {listed(names)} it is"
        if variant.inputs:
            message = "the variant has both input and inputs"
        help = f"write only inputs = {{ {names[0]} = {{ shape = […] }} }}"
        raise SpecError([Diagnostic("conflicting-keys", message, (*at, "input"), help)])
    return {names[0]: (variant.input, (*at, "input"))}


def _size(name: str, written: Any, at: Location, request: Request) -> Sized:
    """A table takes from the spec's own input what it leaves out."""
    if isinstance(written, str):
        return parse_shape(written)
    own = table_at(*declared_inputs(request.spec.network)[name])
    table = table_at(written, at)
    if table.get("dtype", own.get("dtype")) != own.get("dtype"):
        raise CallError("a variant changes the shape and layout of an input, but not its dtype")
    scope = vars_in_reach(request.spec.network.vars, dict(request.vars))
    declared = declared_input(name, own | table, at, scope)
    return Sized(tuple(declared.shape), declared.layout or None)
