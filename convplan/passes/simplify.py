"""Plainer formulas: numbers for those that never change, and no detour to read a size."""

from functools import partial
from typing import Any

from convplan.graph.formulas import Size, computed, map_sizes
from convplan.graph.nodes import Node, Value
from convplan.passes.axis_sizes import pinned_axis
from convplan.passes.rewriter import Rewrite, Rewriter, only_relabels

_MOVING = ("view", "reshape", "flatten", "transpose", "permute")


def simplified(rewriter: Rewriter, size: Size) -> Any:
    """The formula, or a number in its place."""
    sizes = rewriter.sizes
    if sizes.is_constant(size) or sizes.of_formula(size).is_constant:
        return size.now()
    if size.operation != "axis":
        return computed(size.operation, *map_sizes(size.operands, partial(simplified, rewriter)))
    tensor, axis = size.operands
    product = sizes.of_formula(size)
    while _is_detour(rewriter, tensor) and product in sizes.of(source := tensor.producer.inputs[0]):
        if not only_relabels(tensor.producer):
            axis = sizes.of(source).index(product)
        tensor = source
    return Size.of_axis(tensor, axis, size.conditions)


def _is_detour(rewriter: Rewriter, tensor: Value) -> bool:
    """True for a tensor that is likely to be left with no use but to have its size read."""
    node = tensor.producer
    return only_relabels(node) or (node.type in _MOVING and not rewriter.is_read(tensor))


def always_holds(rewriter: Rewriter, condition: Size) -> bool:
    """True where the graph, and the conditions on its inputs, leave a condition no way to fail."""
    sizes = rewriter.sizes
    if pinned_axis(condition):
        return False
    if sizes.is_constant(condition):
        return True
    if condition.operation == "axis":
        return False
    sides = [sizes.of_formula(side) for side in condition.operands]
    if all(side.is_constant for side in sides):
        return True
    return condition.operation in ("==", "<=", ">=") and sides[0] == sides[1]


def _simplify_settings(rewriter: Rewriter, node: Node) -> None:
    if node.computed:
        changes = {
            key: map_sizes(formula, partial(simplified, rewriter))
            for key, formula in node.computed.settings.items()
        }
        rewriter.amend(node, **changes)


RULES = (Rewrite((), _simplify_settings),)
