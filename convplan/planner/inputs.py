"""The network's inputs and vars, with the caller's changes applied."""

from collections.abc import Mapping
from typing import Any

from convplan.diagnostics import CallError, Diagnostic, Location, SpecError
from convplan.geometry import Shape
from convplan.planner.expansion import Request
from convplan.spec.arguments import Sized
from convplan.spec.expressions import ExpressionError, Vars, evaluate
from convplan.spec.layouts import layout_help
from convplan.spec.model import Input, Network, table_at
from convplan.text import count, dims, listed, suggest
from convplan.values import validate


def declared_inputs(network: Network) -> dict[str, tuple[Any, Location]]:
    """Each input's table and its location, by name."""
    if network.input is not None and network.inputs:
        message, help = "the spec has both input and inputs", "keep only one"
        raise SpecError([Diagnostic("conflicting-keys", message, ("inputs",), help, on_key=True)])
    if network.input is not None:
        return {"input": (network.input, ("input",))}
    if not network.inputs:
        help = 'add a line such as: input = { shape = [28, 28, 1], layout = "HWC" }'
        if any(isinstance(raw, dict) and "input" in raw for raw in network.layers):
            help = "move input above the first [[layers]] header: below it, it belongs to a layer"
        raise SpecError([Diagnostic("missing-key", "the spec needs an input", (), help)])
    return {name: (raw, ("inputs", name)) for name, raw in network.inputs.items()}


def check_request(request: Request) -> None:
    """Raise CallError where the caller names a var or an input that the spec lacks."""
    network = request.spec.network
    for var in request.vars:
        if var not in network.vars:
            raise CallError(f'the spec has no var "{var}"; {suggest(var, network.vars, "vars")}')
    names = list(declared_inputs(network))
    for name in request.sizes:
        if name is None and len(names) > 1:
            raise CallError(f"the spec has the inputs {listed(names)}; name one: {names[0]}=SHAPE")
        if name is not None and name not in names:
            raise CallError(f'the spec has no input "{name}"; {suggest(name, names, "inputs")}')


def declared_input(name: str, raw: Any, at: Location, scope: Vars) -> Input:
    """An input as the spec has it. Raises SpecError, or Unavailable where a var has failed."""
    table = {key: _evaluated(value, scope, (*at, key)) for key, value in table_at(raw, at).items()}
    if table.keys() - {"dtype"} == {"shape"}:
        shape = validate(Input, table | {"layout": "C"}, at, "the input").shape
        message = (
            f"the input needs a layout: {list(shape)} does not say which axis holds the channels"
        )
        help = layout_help(shape)
        raise SpecError([Diagnostic("missing-layout", message, at, help)])
    declared = validate(Input, table, at, "the input")
    if declared.layout and len(declared.shape) != len(declared.layout):
        message = (
            f'the layout "{declared.layout}" has {count(len(declared.layout), "letter")}, '
            f"but the shape has {count(len(declared.shape), 'size')}"
        )
        help = layout_help(declared.shape)
        raise SpecError([Diagnostic("rank-mismatch", message, (*at, "layout"), help)])
    return declared


def changed_input(name: str, declared: Input, request: Request) -> Shape:
    """An input's shape, with the caller's size and batch."""
    return _batched(resized(declared, given_for(name, request)), request.batch)


def given_for(name: str, request: Request) -> Sized | None:
    return request.sizes.get(name) or request.sizes.get(None)


def with_shapes(request: Request, shapes: Mapping[str, Shape]) -> Request:
    """The same request for inputs of other shapes. They keep the types that the caller gave."""
    sizes: dict[str | None, Sized] = {}
    for name, shape in shapes.items():
        given = given_for(name, request)
        sizes[name] = Sized(shape.dims, shape.layout or None, given.dtype if given else None)
    return request._replace(sizes=sizes)


def _evaluated(value: Any, scope: Mapping[str, Any], at: Location) -> Any:
    try:
        return evaluate(value, dict(scope))
    except ExpressionError as error:
        raise SpecError([Diagnostic("bad-expression", error.message, at, error.help)]) from None


def resized(declared: Input, given: Sized | None) -> Shape:
    """The caller gives all sizes, all but the batch, the spatial ones, or one for all those."""
    shape = Shape.of(declared.shape, declared.layout)
    if given is None:
        return shape
    if given.layout or len(given.dims) == len(declared.shape):
        return Shape.of(given.dims, given.layout or declared.layout)
    if shape.batched and len(given.dims) == len(declared.layout) - 1:
        return shape.with_sample(Shape.of(given.dims, declared.layout[1:]))
    if not shape.layout:
        raise CallError(f"the input {dims(given.dims)} needs as many sizes as the spec's {shape}")
    if shape.spatial_rank and len(given.dims) in (1, shape.spatial_rank):
        return shape.resized(given.dims * (shape.spatial_rank // len(given.dims)))
    raise CallError(
        f"the input {dims(given.dims)} does not fit the spec's layout {declared.layout}; "
        "give a size for each letter, or SHAPE:LAYOUT"
    )


def _batched(shape: Shape, batch: int | None) -> Shape:
    if batch is None:
        return shape
    if not shape.layout:
        raise CallError("an input without letters has no batch axis; give its shape with --input")
    return Shape((batch, *shape.sample.dims), "N" + shape.sample.layout)
