"""The orders in which a file may hold a network's operators.

The converter sorts TensorFlow's operations by a depth-first search. It starts from each constant,
the last name first, and at a fork it takes the readers in that order too. An export has the spec's
names, but for the operations that name themselves. A model that is written by hand may have any.
"""

import math
import random
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

from convplan.graph.nodes import Node
from convplan.targets.tflite_micro.convert import Converted
from convplan.targets.tflite_micro.emitter import Draft
from convplan.targets.tflite_micro.program import Program, Tensor

_MOST_ORDERS = 48
_MOST_OPERATORS = 20_000
"""In all orders together, so that the time for a large network stays in proportion."""
_NAME_ENDINGS = ("/", "_1/")
"""Some releases of Keras add a number to a layer's name, and conv1 then sorts behind conv10."""
_OF_NAMED_LAYERS = ("PAD", "LOGISTIC", "TANH", "RELU", "RELU6", "HARD_SWISH", "LEAKY_RELU", "PRELU")
_NAMED_KINDS = (
    "conv", "depthwise_conv", "conv_transpose", "dense", "batch_norm", "max_pool", "avg_pool",
    "global_avg_pool", "global_max_pool", "adaptive_avg_pool", "adaptive_max_pool", "upsample",
    "crop", "concat", "add", "multiply", "silu", "hardsigmoid",
)  # fmt: skip

Way = int | random.Random
"""The number of a permutation, or a source of such numbers."""
Arrange = Callable[[list[Draft]], list[Draft]]
"""Puts the first operators of the branches that part at one tensor in order."""


def exported_programs(converted: Converted) -> Iterator[Program]:
    """The orders that the export may get: mostly just one."""
    walk = _Walk(converted)
    forks = [list(branches) for branches in walk.branches.values() if len(branches) > 1]
    if not forks:
        return _programs(converted, [walk.order(list)])
    has_one_input = len(converted.inputs) == 1
    ways: list[Way] = [0]
    if not has_one_input or not all(map(_are_named, forks)):
        ways = _ways(walk)
    orders = [
        walk.order(_by_name(ending, way), starts)
        for ending in _NAME_ENDINGS
        for starts in _starts(walk.operators, ending)
        for way in ways
    ]
    if not has_one_input:
        orders += [walk.order(_in_way(way)) for way in ways]
    return _programs(converted, orders)


def any_programs(converted: Converted) -> Iterator[Program]:
    """A sample of the orders that other names would give."""
    walk = _Walk(converted)
    return _programs(converted, [walk.order(_in_way(way)) for way in _ways(walk)])


def _programs(converted: Converted, orders: list[tuple[Draft, ...]]) -> Iterator[Program]:
    for order in dict.fromkeys(orders):
        constants = dict.fromkeys(x for op in order for x in op.inputs if x.is_constant)
        tensors = [*converted.inputs, *constants, *(y for op in order for y in op.outputs)]
        yield Program(tensors, order, converted.inputs, converted.outputs)


def _keras_name(node: Node | None, ending: str) -> str:
    assert node
    return _as_identifier(node.name) + ending


@lru_cache(4096)
def _as_identifier(name: str) -> str:
    return re.sub(r"\W+", "_", name)


def _starts(operators: list[Draft], ending: str) -> Iterator[list[Draft]]:
    """The operators that read constants, by name, in each way that the converter may see them.

    One that took in a batch norm has its own place or the norm's, and equal settings may have been
    merged under another name.
    """

    def own_name(operator: Draft) -> str:
        return _keras_name(operator.node, ending)

    def last_name(operator: Draft) -> str:
        return max(_keras_name(node, ending) for node in (operator.node, *operator.folded))

    readers = [op for op in operators if any(x.is_constant for x in op.inputs)]
    for name in (own_name, last_name):
        by_name = sorted((op for op in readers if not op.stays_close), key=name)
        yield by_name
        yield [op for op in by_name if op.node and op.node.arrays()]


def _ways(walk: "_Walk") -> list[Way]:
    """Each way alike at all forks, and then seeded random ways."""
    alike = math.factorial(min(walk.most_branches, 4))
    if alike == 1:
        return [0]
    tries = max(2, min(_MOST_ORDERS, _MOST_OPERATORS // len(walk.operators)))
    shuffle = random.Random(0)
    return [way if way < alike else shuffle for way in range(tries)]


def _are_named(branches: list[Draft]) -> bool:
    """Whether each starts with a Keras layer that has the name of its node."""
    for operator in branches:
        assert operator.node
        is_layer = operator.code in _OF_NAMED_LAYERS or operator.node.type in _NAMED_KINDS
        if not is_layer or (operator.code == "PAD" and len(operator.inputs[0].dims) != 4):
            return False  # Keras pads a causal convolution within that layer
    return True


def _by_name(ending: str, otherwise: Way) -> Arrange:
    def arrange(branches: list[Draft]) -> list[Draft]:
        if _are_named(branches):
            return sorted(branches, key=lambda operator: _keras_name(operator.node, ending))
        return _in_way(otherwise)(branches)

    return arrange


def _in_way(way: Way) -> Arrange:
    def arrange(branches: list[Draft]) -> list[Draft]:
        left, arranged = list(branches), []
        number = way if isinstance(way, int) else way.getrandbits(64)
        while left:
            number, position = divmod(number, len(left))
            arranged.append(left.pop(position))
        return arranged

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
            leaders.update(dict.fromkeys(operator.outputs, operator))
            for source in sources:
                self.branches.setdefault(source, {})[operator] = None
        self.most_branches = max(map(len, self.branches.values()), default=1)

    def order(self, arrange: Arrange, starts: Sequence[Draft] = ()) -> tuple[Draft, ...]:
        """The reverse of the order in which a search is done with each. It begins at the last of
        `starts`, and comes to the inputs after them."""
        seen: set[Draft] = set()
        finished: list[Draft] = []

        def visit(operator: Draft | None) -> tuple[Draft | None, list[Draft]]:
            branches = list(self.branches.get(operator, ()))
            if len(branches) > 1:
                branches = arrange(branches)
            return operator, branches

        _, from_inputs = visit(None)
        stack: list[tuple[Draft | None, list[Draft]]] = [(None, [*from_inputs, *starts])]
        while stack:
            operator, waiting = stack[-1]
            if not waiting:
                stack.pop()
                finished += reversed(self.followers.get(operator, []))
                if operator:
                    finished.append(operator)
            elif (branch := waiting.pop()) not in seen:
                seen.add(branch)
                stack.append(visit(branch))
        return tuple(reversed(finished))


def _needed(converted: Converted) -> list[Draft]:
    """The operators that the outputs depend on, in the order in which they were made."""
    wanted, needed = set(converted.outputs), dict[Draft, None]()
    for y, operator in reversed(converted.producers.items()):
        if y in wanted:
            wanted.update(operator.inputs)
            needed[operator] = None
    return list(reversed(needed))
