"""Warnings about a loss that runs, but does not measure what is meant."""

import math
from collections.abc import Iterator
from itertools import zip_longest

from convplan.diagnostics import Diagnostic
from convplan.geometry import Dims
from convplan.graph.code import LossCall
from convplan.graph.nodes import Node, Value
from convplan.lint.code.model import CodeModel, Explanation, Suggestion, Warned
from convplan.text import dims

_APPLIED_BY = {
    "nll_loss": "",
    "cross_entropy": "softmax",
    "binary_cross_entropy_with_logits": "sigmoid",
}
_PASS_VALUES_ON = ("cast", "dropout", "concat", "stack", "gather", "overwrite", "identity")


def broadcasts(model: CodeModel) -> Iterator[Warned]:
    for loss in model.losses:
        x, y = loss.output_dims, loss.target_dims
        if loss.name in ("cross_entropy", "nll_loss") or not _is_stretched_by_mistake(loss):
            continue
        name = "the difference" if loss.name == "sub" else loss.name
        message = (
            f"{name} stretches an output of {dims(x)} and a target of {dims(y)} "
            f"to {dims(_stretched(x, y))}, and so compares every pair"
        )
        words = "make the model's output as large as the target"
        if math.prod(x) == math.prod(y):
            words = "give both one shape, as with target.view_as(output)"
        elif y == x[:1] * 2:
            words = f"the target is {dims(y)} already: before this, {x[0]}×1 meets {x[0]} in a sum"
        explanation = Explanation([Suggestion(words)], model.sources.innermost(loss.stack))
        yield Warned(Diagnostic("", message), None, explanation)


def _stretched(x: Dims, y: Dims) -> Dims:
    return tuple(map(max, zip_longest(x[::-1], y[::-1], fillvalue=1)))[::-1]


def _is_stretched_by_mistake(loss: LossCall) -> bool:
    x, y = loss.output_dims, loss.target_dims
    both = _stretched(x, y)
    if math.prod(x) == math.prod(y) == math.prod(both) or 1 in (math.prod(x), math.prod(y)):
        return False
    if loss.name == "sub":  # code stretches tensors for many good reasons
        return sorted([x, y]) == [x[:1], (x[0], 1)]
    if not loss.is_reduced and len(x) == len(y):
        return False  # the script wants each pair's loss
    is_one_for_all = both == x and math.prod(y) == math.prod(x[1:]) and y[:1] != x[:1]
    return not is_one_for_all


def squashed_twice(model: CodeModel) -> Iterator[Warned]:
    """A loss that applies a softmax or a sigmoid itself gets values that have been through one."""
    for loss in model.losses:
        at_loss = model.sources.innermost(loss.stack)
        if loss.name.endswith("from_logits"):
            message = f"{loss.name} gets an output that has been through a softmax or a sigmoid"
            words = "leave out the last layer's activation, or from_logits=True"
            yield Warned(Diagnostic("", message), None, Explanation([Suggestion(words)], at_loss))
        elif loss.name in _APPLIED_BY and loss.output and (first := _squashing(loss.output)):
            message = (
                f"{loss.name} applies a {_APPLIED_BY[loss.name]} itself, "
                f"but its input has been through this {first.type} already"
            )
            words = f"give the loss the scores from before the {first.type}"
            if loss.name == "nll_loss":
                message = f"nll_loss needs logarithms, but gets the values of this {first.type}"
                words = "use log_softmax in its place"
            related = [at_loss.related("the loss is computed")] if at_loss else []
            at = model.written(first).called or at_loss
            yield Warned(
                Diagnostic("", message), None, Explanation([Suggestion(words)], at, related=related)
            )


def of_one_class(model: CodeModel) -> Iterator[Warned]:
    for loss in model.losses:
        if loss.name == "cross_entropy" and loss.output_dims[1:2] == (1,):
            message = "cross_entropy applies a softmax to a single unit, so the loss is always 0"
            words = "use BCEWithLogitsLoss, or give each class a unit"
            explanation = Explanation([Suggestion(words)], model.sources.innermost(loss.stack))
            yield Warned(Diagnostic("", message), None, explanation)


def _squashing(output: Value) -> Node | None:
    """The softmax or the sigmoid whose very values these are."""
    waiting, seen = [output], set()
    while waiting:
        node = waiting.pop().producer
        if node.type in ("softmax", "sigmoid"):
            return node
        if node not in seen and (node.kind.is_view or node.type in _PASS_VALUES_ON):
            seen.add(node)
            waiting += node.inputs[:1] if node.type == "gather" else node.inputs
    return None


IN_LOSSES = {"double-activation": squashed_twice, "softmax-one-unit": of_one_class}
"""Rules for layers that the layer inside a loss can break too."""
