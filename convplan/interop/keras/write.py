"""A plan as the source of a functional Keras model."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from convplan.interop import lowering, source
from convplan.interop.keras.write_helpers import HELPERS
from convplan.interop.keras.write_layers import Part, lower
from convplan.interop.lowering import Inexpressible, Refused
from convplan.interop.naming import Names, identifier
from convplan.interop.source import INDENT, WIDTH, Arg, Call, Code, as_list, call, flat, lines
from convplan.planner.plan import Plan, PlannedLayer

_FROM = "from keras import "
_IMPORTS = ({"keras": "import ", "np": "import numpy as ", "layers": _FROM, "ops": _FROM},)
_RESERVED = ("x", "out", "inputs", "float", *_IMPORTS[0], *HELPERS)
_NAMED_BY_KERAS = re.compile(r"(absolute|clip|gelu|get_item|leaky_relu|log_softmax|pad)(_\d+)?")
"""The operations that we write name themselves, and a model's names must be unique."""


class _Step(NamedTuple):
    result: Hashable
    name: str
    operands: Sequence[Hashable]
    call: Call
    weights: Hashable | None  # the layer that owns them, and their role in it


def write_keras(plan: Plan) -> str:
    tokens, names = lowering.token_inputs(plan), Names(_RESERVED)
    inputs: dict[Hashable, str] = {name: _take(names, name) for name in plan.inputs}
    steps = list(_steps(_needed(plan), _lowered(plan, tokens), names))
    outputs: list[Hashable] = list(lowering.output_tensors(plan))
    for index, tensor in enumerate(outputs):
        if tensor in inputs:  # Keras 3.10 refuses an input that goes straight out
            outputs[index] = (tensor, "output", index)
            name = _take(names, f"{tensor}_output")
            steps.append(_Step(outputs[index], name, [tensor], call("layers.Identity"), None))
    variables = source.variables({}, [step[:3] for step in steps], outputs)
    variables |= {tensor: "inputs" if name == "input" else name for tensor, name in inputs.items()}
    text = ["def build():"]
    for name, x in plan.inputs.items():
        declared = call(
            "keras.Input",
            lowering.sizes(x, False, name in tokens),
            Arg("batch_size", x.dims[0] if x.batched else None, None),
            Arg("dtype", "int32" if name in tokens else None, None),
            Arg("name", inputs[name]),
        )
        text += lines(f"{INDENT}{variables[name]} = ", declared)
    text += _statements(steps, variables, names)
    ends = (_one_or_list([variables[name] for name in end]) for end in (plan.inputs, outputs))
    text += lines(
        f"{INDENT}return ", call("keras.Model", *ends, Arg("name", identifier(plan.name)))
    )
    return source.module(plan, False, _IMPORTS, HELPERS, ["\n".join(text)])


def _take(names: Names, wanted: str) -> str:
    name = identifier(wanted)
    while _NAMED_BY_KERAS.fullmatch(taken := names.take(name)):
        name += "_layer"
    return taken


def _one_or_list(variables: Sequence[str]) -> Code | Call:
    return as_list(map(Code, variables)) if variables[1:] else Code(variables[0])


def _needed(plan: Plan) -> list[PlannedLayer]:
    """A functional model holds only what leads to an output, so nothing else may have weights."""
    needed = set(lowering.output_tensors(plan))
    for layer in reversed(plan.layers):
        if layer.name in needed:
            needed.update(layer.from_)
    kept = {layer.weights_from or layer.name for layer in plan.layers if layer.name in needed}
    lost = [name for name in plan.inputs if name not in needed]
    lost += [one.name for one in plan.layers if one.params + one.buffers and one.name not in kept]
    if lost:
        message = "leads to no output, so a Keras model would leave it out"
        raise Refused(
            dict.fromkeys(lost, Inexpressible(message, None, "remove it, or add it to outputs"))
        )
    return [layer for layer in plan.layers if layer.name in needed]


def _lowered(plan: Plan, tokens: set[str]) -> dict[str, list[Part]]:
    """Keras shares whole layers. Where the uses differ, as much as can be is taken out of them."""
    by_name = {layer.name: layer for layer in plan.layers}
    unlike = {
        owner.name
        for layer in plan.layers
        if (owner := by_name.get(layer.weights_from or ""))
        and (layer.settings, layer.input_shapes) != (owner.settings, owner.input_shapes)
    }
    first: dict[str, list[Part]] = {}

    def lower_checked(layer: PlannedLayer) -> list[Part]:
        owner = layer.weights_from or layer.name
        parts = lower(layer, tokens, apart=owner in unlike)
        weighted = [part for part in parts if part.has_weights]
        same_rank = (
            layer.input_shapes[0].spatial_rank == by_name[owner].input_shapes[0].spatial_rank
        )
        if first.setdefault(owner, weighted) != weighted or not (
            same_rank or layer.type == "dense"
        ):
            raise Inexpressible(
                f"shares the weights of {owner} but not its settings, which Keras would share",
                "weights_from",
                "give both the same settings",
            )
        return parts

    return lowering.lower_all(plan, lower_checked)


def _steps(
    layers: Sequence[PlannedLayer], parts: Mapping[str, Sequence[Part]], names: Names
) -> Iterator[_Step]:
    for layer in layers:
        operands: Sequence[Hashable] = layer.from_
        for number, part in enumerate(parts[layer.name], 1):
            result = layer.name if number == len(parts[layer.name]) else (layer.name, number)
            weights = (layer.weights_from or layer.name, part.role) if part.has_weights else None
            name = _take(names, f"{layer.name}_{part.role}")
            yield _Step(result, name, operands, part.call, weights)
            operands = [result]


def _statements(
    steps: Sequence[_Step], variables: Mapping[Hashable, str], names: Names
) -> Iterator[str]:
    uses = Counter(step.weights for step in steps if step.weights)
    shared: dict[Hashable, str] = {}
    for step in steps:
        target = f"{INDENT}{variables[step.result]} = "
        operands = [variables[tensor] for tensor in step.operands]
        if step.call.is_function:
            yield from lines(target, step.call.on(operands))
            continue
        layer = call(step.call.head, *step.call.args, Arg("name", step.name))
        given = _one_or_list(operands)
        if uses[step.weights] > 1:
            if step.weights not in shared:
                shared[step.weights] = names.take(f"shared_{step.name}")
                yield from lines(f"{INDENT}{shared[step.weights]} = ", layer)
            yield from lines(target, call(shared[step.weights], given))
        else:
            yield from _applied(target, layer, given)


def _applied(target: str, layer: Call, given: Code | Call) -> list[str]:
    """`layer(given)`, broken at the last bracket that lets its beginning fit."""
    if len(head := target + flat(layer)) < WIDTH:
        return lines(head, call("", given))
    *opening, closing = lines(target, layer, force=True)
    return [*opening, *lines(closing, call("", given))]
