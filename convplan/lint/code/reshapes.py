"""Finding a reshape that stands where a permute was meant."""

import ast
import itertools
import math
from collections.abc import Callable, Iterator

from convplan.geometry import Dims
from convplan.graph.nodes import Node
from convplan.lint.code.subject import Answer, Subject, Suggestion, Warned
from convplan.lint.code.wording import permutation


def scrambled(subject: Subject, is_shown: Callable[[Node], bool]) -> Iterator[Warned]:
    for node in subject.trace.graph.nodes:
        x, y = node.inputs[0].shape if node.inputs else None, node.shape
        if node.type != "view" or x is None or y is None or x.dims == y.dims:
            continue
        moved = _moved_axis(x.dims, y.dims)
        written = subject.written(node)
        if moved is None or written.module or node.inputs[0].is_stored or not is_shown(node):
            continue
        samples = subject.samples.get(node.output)
        is_flattening = len(y.dims) == 2 and samples is not None and not samples.are_apart
        if written.origin.operator in ("view", "reshape") and not is_flattening:
            message = f"turns {x} into {y} without moving any value, which scrambles the axes"
            answer = Answer([_with_permute(subject, node, x.dims, y.dims, *moved)], written.called)
            yield Warned(node.finding("", message), node, answer)


def _runs(sizes: Dims) -> list[int]:
    """For each axis, how many values it spans together with those after it; then a 1."""
    return [math.prod(sizes[axis:]) for axis in range(len(sizes) + 1)]


def _moved_axis(before: Dims, after: Dims) -> tuple[int, int] | None:
    """An axis whose size turns up at another place among the same values: from where, to where.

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
                        return source, target
    return None


def _with_permute(
    subject: Subject, node: Node, before: Dims, after: Dims, source: int, target: int
) -> Suggestion:
    call = subject.written(node).own_call
    function = call.node.func if call and isinstance(call.node, ast.Call) else None
    is_method = isinstance(function, ast.Attribute) and ast.unparse(function.value) != "torch"
    receiver = (
        call.of(function.value)
        if call and isinstance(function, ast.Attribute) and is_method
        else None
    )
    name = receiver.text if receiver and len(receiver.text) < 30 else "x"
    if sorted(before) == sorted(after):
        method = permutation(_order_of(after, before))
        edits = [call.replaced(receiver.text + method)] if call and receiver else []
        return Suggestion(f"write {name}{method}", edits)
    order = _order_that_gives(before, after, source, target)
    if order is not None:
        method = permutation(order)
        edits = []
        if call and receiver and isinstance(function, ast.expr):
            start, end = receiver.after(""), call.of(function).after(f"{method}.reshape")
            edits = [end._replace(line=start.line, column=start.column)]
        return Suggestion(f"move the axis first: write {name}{method}.reshape(…)", edits)
    order = _order_that_gives(after, before, target, source)
    if order is None:
        return Suggestion("move the axes with permute, and only merge or split them with reshape")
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
