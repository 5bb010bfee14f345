"""A plan as the source of a functional Keras model."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, Value
from convplan.layers.attention import Attention
from convplan.layers.recurrent import Recurrent
from convplan.planner.expansion import Expansion
from convplan.planner.plan import Plan
from convplan.unique_names import UniqueNames
from convplan.writers import lowering, source
from convplan.writers.keras import write_layers
from convplan.writers.keras.write_functions import dtype_name
from convplan.writers.keras.write_helpers import HELPERS
from convplan.writers.keras.write_layers import KerasStep
from convplan.writers.lowering import Inexpressible, Lowered, Refused
from convplan.writers.naming import identifier
from convplan.writers.source import (
    INDENT,
    WIDTH,
    Arg,
    Assignment,
    Code,
    WrittenCall,
    as_list,
    call,
    flat,
    lines,
)

_FROM = "from keras import "
_IMPORTS = ({"keras": "import ", "np": "import numpy as ", "layers": _FROM, "ops": _FROM},)
_RESERVED = ("x", "out", "inputs", "float", *_IMPORTS[0], *HELPERS)


class _Step(NamedTuple):
    name: str
    call: WrittenCall
    operands: Sequence[Hashable]
    results: Sequence[Hashable]
    takes_list: bool = True  # if not, several operands are the arguments of its call
    owner: Node | None = None  # of its weights


def framework(graph: Graph) -> lowering.Framework:
    """Keras shares whole layers. Where the uses differ, as much as can be is taken out of them."""
    bare = set()
    for node in graph.nodes:
        owner = node.shares
        if (
            owner
            and node.input_shapes == owner.input_shapes
            and lowering.are_set_alike(node, owner)
        ):
            continue
        if node.borrowed:
            bare.add(node.name)
        bare.update(x.producer.name for x in node.reads if x.port in x.producer.weights_in_use)
    bare.update(y.producer.name for y in graph.outputs.values() if y.is_stored)
    bare.update(node.name for node in graph.nodes if node.shares and node.shares.name in bare)
    return lowering.Framework(
        channels_first=False,
        stays_fused=lambda node: node.name not in bare and write_layers.can_fuse(node),
        pads_itself=lambda node: node.name not in bare and write_layers.pads_itself(node),
        can_share=write_layers.can_share,
        must_separate=write_layers.must_separate,
        lacks=write_layers.lacks,
        id_dtype="int32",
        for_device=graph.target is not None,
    )


def write_keras(plan: Plan) -> str:
    network = lowering.lower(plan, framework(plan.graph))
    spare = _spare_outputs(network)
    nodes, needed = _needed(network, spare)
    # Keras shares whole layers, so all uses of a recurrent one must return the same outputs.
    stateful = {
        node.shares or node
        for node in nodes
        if len(node.inputs) > 1 or not needed.isdisjoint(node.outputs[1:])
    }
    parts = lowering.write_each(
        nodes, lambda node: write_layers.parts(node, network, (node.shares or node) in stateful)
    )
    names = _LayerNames(part.call for own in parts.values() for part in own)
    inputs: dict[Hashable, str] = {x: names.for_layer(x.name) for x in network.graph.inputs}
    steps = list(_steps(parts, network.graph.inputs[0], names))
    outputs: list[Hashable] = list(network.outputs().values())
    for index, (name, y) in enumerate(network.outputs().items()):
        # Keras 3.10 refuses an input that goes straight out.
        if y in inputs or y in outputs[:index]:
            outputs[index] = (y, "output", index)
            passed = call("layers.Identity")
            steps.append(_Step(names.for_layer(f"{name}_output"), passed, [y], [outputs[index]]))
    if spare:
        kept = _Step(names.for_layer("keep"), call("Keep"), [outputs[0], *spare], [object()])
        steps.append(kept)
        outputs[0] = kept.results[0]
    assignments = [Assignment(_result_names(step, names), step.operands) for step in steps]
    variables = source.variables({}, assignments, outputs)
    for tensor, name in inputs.items():
        variables[tensor] = "inputs" if name == "input" else name
    text = ["def build():"]
    for x in network.graph.inputs:
        text += lines(f"{INDENT}{variables[x]} = ", _declared(network, x, inputs[x]))
    text += _statements(steps, variables, names)
    ends = (_one_or_list([variables[tensor] for tensor in end]) for end in (inputs, outputs))
    model = call("keras.Model", *ends, Arg("name", identifier(plan.name)))
    text += lines(f"{INDENT}return ", model)
    return source.module(
        network,
        channels_first=False,
        imports=_IMPORTS,
        helpers=HELPERS,
        definitions=["\n".join(text)],
    )


class _LayerNames(UniqueNames):
    """The operations that we write name themselves, and a model's names must be unique."""

    def __init__(self, calls: Iterable[WrittenCall]) -> None:
        super().__init__(_RESERVED)
        operations = re.findall(r"\bops\.(\w+)", " ".join(map(flat, calls)))
        self.own = re.compile(rf"({'|'.join({'get_item', *operations})})(_\d+)?")

    def for_layer(self, wanted: str) -> str:
        name = identifier(wanted)
        while self.own.fullmatch(taken := self.take(name)):
            name += "_layer"
        return taken


def _declared(network: Lowered, x: Value, name: str) -> WrittenCall:
    sizes = network.sizes(x)
    keys = Arg("dtype", dtype_name(x.dtype), "float32"), Arg("name", name)
    if not sizes:
        return call("keras.Input", Arg("batch_shape", ()), *keys)
    batch = sizes[0]
    if batch is None and network.plan.graph.target:
        batch = 1  # on a device, a free batch size adds operators that compute shapes
    return call("keras.Input", sizes[1:], Arg("batch_size", batch, None), *keys)


def _one_or_list(variables: Sequence[str]) -> Code | WrittenCall:
    if len(variables) > 1:
        return as_list(map(Code, variables))
    return Code(variables[0])


def _leading_to(network: Lowered, ends: Iterable[Value]) -> tuple[list[Node], set[Value]]:
    """The layers that these tensors need, last first, and the tensors that those read."""
    needed, nodes = set(ends), []
    for node in reversed(network.layers()):
        if not needed.isdisjoint(node.outputs):
            needed.update(lowering.operands(node) or network.graph.inputs[:1])
            nodes.append(node)
    return nodes, needed


def _in_use(graph: Graph) -> set[str]:
    """The names of the inputs and layers that lead to an output of the network or of a block."""
    used = {y.producer for y in graph.outputs.values()}
    if isinstance(graph, Expansion):
        used.update(y.producer for y in graph.offered)
    for node in reversed(graph.nodes):
        if node in used:
            used.update(x.producer for x in node.reads)
    return {node.name for node in used}


def _spare_outputs(network: Lowered) -> list[Value]:
    """Tensors that the spec uses, but without which the model would lose weights or an input."""
    nodes, needed = _leading_to(network, network.outputs().values())
    used = set(nodes)
    unused = [node for node in network.layers() if node not in used]
    inputs = [x.producer for x in network.graph.inputs if x not in needed]
    if not inputs and not any(node.claims for node in unused):
        return []
    read = {x for node in unused for x in lowering.operands(node)}
    ends = [node for node in (*inputs, *unused) if read.isdisjoint(node.outputs)]
    names = _in_use(network.plan.graph)
    return [end.output for end in ends if {end.name, end.name.rpartition("/")[0]} & names]


def _needed(network: Lowered, spare: Sequence[Value]) -> tuple[list[Node], set[Value]]:
    """A functional model holds only what leads to an output, so nothing else may have weights."""
    nodes, needed = _leading_to(network, [*network.outputs().values(), *spare])
    kept = {node.shares or node for node in nodes}
    lost = [x.producer for x in network.graph.inputs if x not in needed]
    lost += [node for node in network.layers() if node.claims and node not in kept]
    if lost:
        message = "leads to no output, so a Keras model would leave it out"
        reason = Inexpressible(message, None, "remove it, or add it to outputs")
        raise Refused([reason.at(node) for node in lost])
    return nodes[::-1], needed


def _steps(
    parts: Mapping[Node, Sequence[KerasStep]], anchor: Value, names: _LayerNames
) -> Iterator[_Step]:
    """A Keras layer must be called on something, so one that holds a tensor gets the `anchor`."""
    for node, own in parts.items():
        operands: Sequence[Hashable] = lowering.operands(node) or [anchor]
        if isinstance(node.layer, Attention):
            operands = [operands[0], operands[-1]]
        owner: Node | None = node.shares or node
        for number, part in enumerate(own, 1):
            results: Sequence[Hashable] = node.outputs
            if number < len(own):
                results = [(node, number)]
            if isinstance(node.layer, Recurrent) and part.call.head not in HELPERS:
                results = results[:1]
            yield _Step(
                name=names.for_layer(f"{node.name}_{part.role}"),
                call=part.call,
                operands=operands,
                results=results,
                takes_list=not isinstance(node.layer, Attention | Recurrent),
                owner=owner,
            )
            operands, owner = results, None  # only the first part has weights


def _result_names(step: _Step, names: _LayerNames) -> dict[Hashable, str]:
    named = dict.fromkeys(step.results, step.name)
    for y in step.results:
        if isinstance(y, Value) and y.port:
            named[y] = names.for_layer(f"{step.name}_{y.port}")
    return named


def _statements(
    steps: Sequence[_Step], variables: Mapping[Hashable, str], names: UniqueNames
) -> Iterator[str]:
    uses = Counter(step.owner for step in steps if step.owner)
    shared: dict[Node | None, str] = {}
    for step in steps:
        targets = ", ".join(variables[tensor] for tensor in step.results)
        operands = [variables[tensor] for tensor in step.operands]
        if step.call.is_function:
            yield from source.assigned(targets, step.call.on(operands), INDENT)
            continue
        layer = call(step.call.head, *step.call.args, Arg("name", step.name))
        given: Sequence[Code | WrittenCall] = list(map(Code, operands))
        if step.takes_list:
            given = [_one_or_list(operands)]
        if step.owner and uses[step.owner] > 1:
            if step.owner not in shared:
                shared[step.owner] = names.take(f"shared_{step.name}")
                yield from lines(f"{INDENT}{shared[step.owner]} = ", layer)
            yield from source.assigned(targets, call(shared[step.owner], *given), INDENT)
        else:
            yield from _applied(f"{INDENT}{targets} = ", layer, given)


def _applied(target: str, layer: WrittenCall, given: Sequence[Code | WrittenCall]) -> list[str]:
    """`layer(given)`, broken at the last bracket that lets its beginning fit."""
    if len(head := target + flat(layer)) < WIDTH:
        return lines(head, call("", *given))
    *opening, closing = lines(target, layer, force=True)
    return [*opening, *lines(closing, call("", *given))]
