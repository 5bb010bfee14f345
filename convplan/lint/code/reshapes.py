"""Finding a reshape that stands where a permute was meant."""

import ast
import itertools
import math
from collections.abc import Callable, Iterator

from convplan.geometry import Dims
from convplan.graph.nodes import Node
from convplan.lint.causes import first_input_shape
from convplan.lint.code.model import CodeModel, Explanation, Suggestion, Warned
from convplan.lint.code.sources import Snippet
from convplan.lint.code.wording import permutation


def scrambled(model: CodeModel, is_shown: Callable[[Node], bool]) -> Iterator[Warned]:
    for node in model.trace.graph.nodes:
        x, y = first_input_shape(node), node.shape
        if node.type != "view" or x is None or y is None or x.dims == y.dims:
            continue
        written, samples = model.written(node), model.samples.get(node.output)
        if written.origin.operator not in ("view", "reshape") or written.module:
            continue
        changes_batch = samples is not None and len(y.dims) == 2 and y.dims[0] != samples.batch
        if changes_batch or node.inputs[0].is_stored:
            continue
        for source, target in _moved_axes(x.dims, y.dims):
            if not is_shown(node):
                break
            if suggestion := _with_permute(written.own_call, x.dims, y.dims, source, target):
                message = f"turns {x} into {y} without moving any value, which scrambles the axes"
                yield Warned(
                    node.finding("", message), node, Explanation([suggestion], written.called)
                )
                break


def _runs(sizes: Dims) -> list[int]:
    """For each axis, how many values it spans together with those after it; then a 1."""
    return [math.prod(sizes[axis:]) for axis in range(len(sizes) + 1)]


def _moved_axes(before: Dims, after: Dims) -> Iterator[tuple[int, int]]:
    """The axes whose sizes turn up at another place among the same values: from, and to.

    Merging axes and splitting one are what a reshape is for, whatever sizes they give.
    """
    old, new = _runs(before), _runs(after)
    shared = sorted(set(old) & set(new))
    for low, high in itertools.pairwise(shared):
        sources = [a for a, size in enumerate(before) if size > 1 and low < old[a] <= high]
        targets = [a for a, size in enumerate(after) if size > 1 and low < new[a] <= high]
        if len(sources) > 1 and len(targets) > 1:
            for target in targets:
                for source in sources:
                    if before[source] == after[target]:
                        yield source, target


def _receiver(call: Snippet | None) -> Snippet | None:
    """The `x` of `x.view(…)`. `torch.reshape(x, …)` has none."""
    if call and isinstance(call.node, ast.Call) and isinstance(call.node.func, ast.Attribute):
        owner = call.node.func.value
        if ast.unparse(owner) != "torch":
            return call.of(owner)
    return None


def _with_permute(
    call: Snippet | None, before: Dims, after: Dims, source: int, target: int
) -> Suggestion | None:
    """None where no permute gives the new shape, so that a size recurs only by chance."""
    receiver = _receiver(call)
    name = "x"
    if receiver and len(receiver.text) < 30:
        name = receiver.text
    edits = []
    if sorted(before) == sorted(after):
        method = permutation(_order_of(after, before))
        if call and receiver:
            edits = [call.replaced(receiver.text + method)]
        return Suggestion(f"write {name}{method}", edits)
    order = _order_that_gives(before, after, source, target)
    if order is not None:
        method = permutation(order)
        if call and receiver and isinstance(call.node, ast.Call):
            start, end = receiver.after(""), call.of(call.node.func).after(f"{method}.reshape")
            edits = [end._replace(line=start.line, column=start.column)]
        return Suggestion(f"move the axis first: write {name}{method}.reshape(…)", edits)
    order = _order_that_gives(after, before, target, source)
    if order is None:
        return None
    split = ", ".join(str(after[axis]) for axis in order)
    back = permutation([order.index(axis) for axis in range(len(order))])
    return Suggestion(f"split first, then move the axis: write {name}.reshape({split}){back}")


def _order_of(wanted: Dims, sizes: Dims) -> list[int]:
    """The order of axes that gives the wanted sizes. Equal ones keep their order."""
    order: list[int] = []
    for size in wanted:
        order.append(next(a for a, n in enumerate(sizes) if n == size and a not in order))
    return order


def _order_that_gives(sizes: Dims, merged: Dims, source: int, target: int) -> list[int] | None:
    """The order, with one axis moved, after which only merging is left to do."""
    others = [axis for axis in range(len(sizes)) if axis != source]
    for position in range(len(sizes)):
        order = [*others[:position], source, *others[position:]]
        runs = _runs(tuple(sizes[axis] for axis in order))
        if runs[position] == _runs(merged)[target] and set(_runs(merged)) <= set(runs):
            return order
    return None
