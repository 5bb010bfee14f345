"""The orders in which a file may hold a network's operators.

The converter finishes one branch before it starts another, and takes them by the names of their
first layers. An export has the spec's names. With Keras's own names, `zero_padding` comes last, and
the others may come in any order, since `conv2d_10` sorts before `conv2d_9`.
"""

import math
import random
import re
from collections.abc import Callable, Iterator

from convplan.targets.tflite_micro.convert import Converted
from convplan.targets.tflite_micro.emitter import Draft
from convplan.targets.tflite_micro.program import Program, Tensor

_MOST_ORDERS = 48
_MOST_OPERATORS = 20_000
"""In all orders together, so that the time for a large network stays in proportion."""

Arrange = Callable[[list[Draft]], list[Draft]]
"""Puts the first operators of the branches that part at one tensor in order."""


def programs(converted: Converted) -> Iterator[Program]:
    """By the spec's names, then in each way alike at all forks, then in seeded random ways."""
    walk = _Walk(converted)
    most_ways = math.factorial(min(walk.most_branches, 4))
    tries = max(2, min(_MOST_ORDERS, _MOST_OPERATORS // max(len(walk.operators), 1)))
    shuffle = random.Random(0)
    arrangements: list[Arrange] = [_by_name]
    for way in range(tries if most_ways > 1 else 0):
        arrangements.append(_pads_last(way if way < most_ways else shuffle))
    for order in dict.fromkeys(map(walk.order, arrangements)):
        constants = dict.fromkeys(x for op in order for x in op.inputs if x.is_constant)
        tensors = [*converted.inputs, *constants, *(op.outputs[0] for op in order)]
        yield Program(tensors, order, converted.inputs, converted.outputs)


def _by_name(branches: list[Draft]) -> list[Draft]:
    def keras_name(operator: Draft) -> str:
        assert operator.node
        return re.sub(r"\W+", "_", operator.node.name) + "/"

    return sorted(branches, key=keras_name)


def _pads_last(way: int | random.Random) -> Arrange:
    def arrange(branches: list[Draft]) -> list[Draft]:
        left, arranged = list(branches), []
        number = way if isinstance(way, int) else way.getrandbits(64)
        while left:
            number, position = divmod(number, len(left))
            arranged.append(left.pop(position))
        return sorted(arranged, key=lambda operator: operator.code == "PAD")

    return arrange


class _Walk:
    """An operator that `stays_close` goes along with the one before it, and is no branch."""

    def __init__(self, converted: Converted) -> None:
        self.operators = _needed(converted)
        self.followers: dict[Draft | None, list[Draft]] = {}
        self.branches: dict[Draft | None, dict[Draft, None]] = {}
        leaders: dict[Tensor, Draft | None] = dict.fromkeys(converted.inputs)
        for operator in self.operators:
            sources = [leaders[x] for x in operator.inputs if x in leaders] or [None]
            if operator.stays_close:
                self.followers.setdefault(sources[0], []).append(operator)
                leaders[operator.outputs[0]] = sources[0]
                continue
            leaders[operator.outputs[0]] = operator
            for source in sources:
                self.branches.setdefault(source, {})[operator] = None
        self.most_branches = max(map(len, self.branches.values()), default=1)

    def order(self, arrange: Arrange) -> tuple[Draft, ...]:
        """The reverse of the order in which a search from the inputs is done with each."""
        seen: set[Draft] = set()
        finished: list[Draft] = []

        def visit(operator: Draft | None) -> tuple[Draft | None, list[Draft]]:
            branches = list(self.branches.get(operator, ()))
            return operator, arrange(branches) if len(branches) > 1 else branches

        stack = [visit(None)]
        while stack:
            operator, waiting = stack[-1]
            if not waiting:
                stack.pop()
                finished += reversed(self.followers.get(operator, []))
                finished += [operator] if operator else []
            elif (branch := waiting.pop()) not in seen:
                seen.add(branch)
                stack.append(visit(branch))
        return tuple(reversed(finished))


def _needed(converted: Converted) -> list[Draft]:
    """The operators that the outputs depend on, in the order in which they were made."""
    wanted, needed = set(converted.outputs), []
    for y, operator in reversed(converted.producers.items()):
        if y in wanted:
            wanted.update(operator.inputs)
            needed.append(operator)
    return needed[::-1]
