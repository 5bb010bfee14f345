"""Refusing an input for which a spec no longer describes the model that it was made from."""

from convplan.diagnostics import Diagnostic, Location, SpecError
from convplan.geometry import Shape
from convplan.graph.formulas import Unavailable
from convplan.planner.expansion import Expansion
from convplan.spec.expressions import ExpressionError, Vars, evaluate
from convplan.text import quoted

_ADVICE = "give the model itself in place of this spec, with that input"


def check_fixed_input(graph: Expansion, declared: dict[str, Shape]) -> None:
    """Raise SpecError where the spec holds for its own input only, and has been given another."""
    opaque = next((node for node in graph.nodes if node.type == "opaque"), None)
    if opaque is None and not graph.request.spec.network.fixed_input:
        return
    graph.conditions.fixed = True
    for name, shape in graph.input_shapes().items():
        own = declared[name]
        is_symbolic = not all(isinstance(size, int) for size in shape.dims)
        if is_symbolic or _with_batch(shape) != _with_batch(own):
            message = f"this spec holds only where {name} is {own}"
            if opaque:
                reason = f"can't follow another size, so {message}"
                raise SpecError([opaque.finding("other-size", reason, "type", _ADVICE)])
            raise _refusal(message, ("fixed_input",))


def _with_batch(shape: Shape) -> tuple[int, ...]:
    return (shape.batch, *shape.sample.dims)


def check_conditions(graph: Expansion, variables: Vars) -> None:
    """Raise SpecError at the first of the spec's `conditions` that does not hold."""
    for index, condition in enumerate(graph.request.spec.network.conditions):
        at = ("conditions", index)
        try:
            holds = bool(evaluate(condition, variables))
        except ExpressionError as error:
            graph.errors.append(Diagnostic("bad-expression", error.message, at, error.help))
        except Unavailable:
            graph.lost_values = True
        else:
            if not holds:
                message = (
                    f"at this size the model fails or takes another path: {quoted(condition)} "
                    "does not hold"
                )
                raise _refusal(message, at)


def _refusal(message: str, at: Location) -> SpecError:
    return SpecError([Diagnostic("other-size", message, at, _ADVICE)])
