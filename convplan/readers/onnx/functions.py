"""Replacing the calls of a model's own functions by their bodies."""

from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter

from onnx import ModelProto, NodeProto, checker, inliner

from convplan.planner.bounds import MAX_LAYERS
from convplan.readers.errors import Damaged, NoRule
from convplan.readers.onnx.survey import with_branches

_Function = tuple[str, str, str]
"""Its domain, its name and its overload."""


def without_functions(model: ModelProto) -> ModelProto:
    if not model.functions:
        return model
    if _inlined_size(model) > MAX_LAYERS:
        raise NoRule(f"its functions expand to more than {MAX_LAYERS:,} operators")
    try:
        return inliner.inline_local_functions(model)
    except (RuntimeError, checker.ValidationError):
        raise Damaged("its functions do not suit their calls") from None


def _calls(nodes: Iterable[NodeProto]) -> list[_Function]:
    return [(node.domain, node.op_type, node.overload) for node in with_branches(nodes)]


def _inlined_size(model: ModelProto) -> int:
    bodies = {(f.domain, f.name, f.overload): _calls(f.node) for f in model.functions}
    sizes: dict[_Function, int] = {}
    try:
        for function in TopologicalSorter(bodies).static_order():
            size = 1 + sum(sizes[call] for call in bodies.get(function, ()))
            sizes[function] = min(size, MAX_LAYERS + 1)
    except CycleError:
        raise Damaged("one of its functions calls itself") from None
    return sum(sizes.get(call, 1) for call in _calls(model.graph.node))
