"""Reading a model so that its spec is right at other input sizes too, or else refuses them.

The model is read twice: with plain numbers, and with sizes that remember how they were computed.
Those only act like an `int`. Where a model fails on them or tells them apart, its spec is fixed.
"""

from convplan.diagnostics import CallError
from convplan.graph.code import RefusalReason
from convplan.graph.formulas import Size
from convplan.graph.graph import Graph
from convplan.layers.reshape import Movement
from convplan.readers.inputs import GivenInputs
from convplan.readers.torch.read import read_torch
from convplan.readers.uses import ModelUse

_SCATTER = ("transpose", "slice", "split", "gather", "expand")
"""The kinds whose results may not be contiguous."""


def read_with_formulas(use: ModelUse, given: GivenInputs, any_batch: bool = True) -> Graph:
    """Without `any_batch`, it holds only at this batch size, which saves a reading."""
    plain = read_torch(use, given).graph
    if plain.errors or any(node.type == "opaque" for node in plain.nodes):
        return plain
    try:
        general = read_torch(use, given, keep_formulas=True).graph
    except CallError:
        return plain
    if general.errors or general.conditions.fixed or _outline(general) != _outline(plain):
        return plain
    if any_batch:
        _keep_a_needed_batch_of_one(general, use, given)
    return general


def _keep_a_needed_batch_of_one(graph: Graph, use: ModelUse, given: GivenInputs) -> None:
    """An axis of size 1 lies anywhere in memory, so a `view` may work only while it is 1."""
    firsts = [x.shape.dims[0] for x in graph.inputs if x.shape]
    if set(firsts) != {1} or not any(node.type in _SCATTER for node in graph.nodes):
        return
    errors = read_torch(use, given.at_batch(2), stop_at_error=True).graph.errors
    if errors and errors[0].facts is RefusalReason.STRIDED_VIEW:
        Size.of_axis(graph.inputs[0], 0, graph.conditions).pinned()


def _outline(graph: Graph) -> list[object]:
    """What both readings must share.

    They differ in what is computed from sizes alone, and in steps that do nothing at this size.
    """
    follow_the_input = set(graph.inputs)
    steps: list[object] = []
    for node in graph.nodes:
        if follow_the_input.isdisjoint(node.reads):
            continue
        follow_the_input.update(node.outputs)
        if not isinstance(node.layer, Movement) and node.type not in ("pad", "rescale"):
            steps.append((node.type, node.shape and node.shape.dims))
    outputs = [value.shape and value.shape.dims for value in graph.outputs.values()]
    return [steps, outputs, graph.unused_params]
