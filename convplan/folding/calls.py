"""A graph's layers as a tree of module calls, and which of those calls could be blocks."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import groupby

from convplan.graph.graph import Graph
from convplan.graph.nodes import Group, Node, Value

_CALL_COUNT = re.compile(r"_\d+$")
_MANY = 4
_NUMBER = re.compile(r"\d+")


@dataclass(eq=False)
class ModuleCall:
    """One call of a module, or one use of a block: the layers from `start` up to `stop`."""

    group: Group
    start: int
    stop: int
    children: list["ModuleCall | Node"]

    @property
    def name(self) -> str:
        return self.group.name

    @property
    def type(self) -> str:
        return self.group.type


Part = ModuleCall | Node


class CallTree:
    """The calls of a graph. The root stands for the network itself."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._positions = {node: position for position, node in enumerate(graph.nodes)}
        self.weighted = {node for node in graph.nodes if node.arrays()}
        self.root = ModuleCall(
            group=Group("", ""),
            start=0,
            stop=len(graph.nodes),
            children=self._parts(graph.nodes, level=0),
        )
        self._lift_growing_concats()
        parts = (part for call in self.calls() for part in call.children)
        self._name_counts = Counter(map(_last_word, parts))

    def _parts(self, nodes: Sequence[Node], level: int) -> list[Part]:
        parts: list[Part] = []
        for groups, run in groupby(nodes, lambda node: node.scope.groups[level : level + 1]):
            inside = list(run)
            if not groups:
                parts += inside
                continue
            start = self.position(inside[0])
            children = self._parts(inside, level + 1)
            parts.append(ModuleCall(groups[0], start, stop=start + len(inside), children=children))
        return parts

    def position(self, node: Node) -> int:
        """Where a layer stands in the graph; -1 for an input."""
        return self._positions.get(node, -1)

    def start(self, part: Part) -> int:
        return part.start if isinstance(part, ModuleCall) else self.position(part)

    def holds(self, call: ModuleCall, node: Node) -> bool:
        return call.start <= self.position(node) < call.stop

    def nodes(self, call: ModuleCall) -> Sequence[Node]:
        return self.graph.nodes[call.start : call.stop]

    def calls(self, within: ModuleCall | None = None) -> Iterator[ModuleCall]:
        """The root, or the given call, and then all the calls inside it."""
        call = within or self.root
        yield call
        for child in call.children:
            if isinstance(child, ModuleCall):
                yield from self.calls(child)

    def has_rare_name(self, part: Part) -> bool:
        """True where nothing else in the network has a path that ends alike."""
        return self._name_counts[_last_word(part)] == 1

    def result(self, call: ModuleCall) -> Value:
        """What the module returned if it made that itself, and else its last layer's output."""
        returned = self.graph.names.get(call.name)
        if returned and self.holds(call, returned.producer):
            return returned
        return self.graph.nodes[call.stop - 1].output

    def _lift_growing_concats(self) -> None:
        """Move a concat out of a module that begins by joining ever more tensors, as in DenseNet.

        A block takes a fixed number of inputs, so no block could stand for all those calls.
        """
        lengths: dict[str, set[int]] = {}
        for call in self.calls():
            if concat := _leading_concat(call):
                lengths.setdefault(call.type, set()).add(len(concat.inputs))
        growing = {type for type, seen in lengths.items() if len(seen) > 2}
        for parent in list(self.calls()):
            parts: list[Part] = []
            for part in parent.children:
                if isinstance(part, ModuleCall) and part.type in growing and _leading_concat(part):
                    parts.append(part.children.pop(0))
                    part.start += 1
                parts.append(part)
            parent.children = parts


def _last_word(part: Part) -> str:
    return part.name.rpartition(".")[2]


def _leading_concat(call: ModuleCall) -> Node | None:
    first = call.children[0]
    if isinstance(first, Node) and first.type == "concat" and len(call.children) > 1:
        return first
    return None


def local_name(path: str, call: ModuleCall) -> str:
    """What a layer or a call is called inside another. It may not be the only one called so."""
    if not call.name or path.startswith(f"{call.name}."):
        return path.removeprefix(f"{call.name}.")
    # This is a later call of a module, or the layer belongs to another. Only the end of its path
    # is the same in every such call.
    words = _CALL_COUNT.sub("", path).split(".")
    for word in _CALL_COUNT.sub("", call.name).split("."):
        if len(words) == 1 or words[0] != word:
            break
        del words[0]
    return ".".join(words)


def containers(tree: CallTree) -> set[ModuleCall]:
    """The calls that only hold others: repeats, and Sequentials of modules.

    Among many of its like, a Sequential is a module in its own right, as in ConvMixer.
    """
    found = set()
    for parent in tree.calls():
        calls = [child for child in parent.children if isinstance(child, ModuleCall)]
        contents = Counter(map(_contents, calls))
        for call in calls:
            is_module = contents[_contents(call)] >= _MANY and len(set(_contents(call))) > 1
            if call.group.copies is not None or (_holds_a_list(call) and not is_module):
                found.add(call)
    return found


def _contents(call: ModuleCall) -> tuple[str, ...]:
    return tuple(child.type for child in call.children)


def _holds_a_list(call: ModuleCall) -> bool:
    return any(
        isinstance(child, ModuleCall) and _NUMBER.fullmatch(local_name(child.name, call))
        for child in call.children
    )


class Outline:
    """The tree without the `inlined` calls, whose contents take their places."""

    def __init__(self, tree: CallTree, inlined: Set[ModuleCall]) -> None:
        self.tree = tree
        self._inlined = inlined
        self.members: dict[ModuleCall, list[Part]] = {}
        self.twins: dict[ModuleCall, ModuleCall] = {}
        """For a call that uses all the weights of an earlier one beside it: that one."""
        self.in_twins: set[Node] = set()
        self.levels: list[list[ModuleCall]] = []
        """The calls that are left, by how deep they lie."""
        level = [tree.root]
        while level:
            self.levels.append(level)
            for call in level:
                self.members[call] = list(self._members(call, owners={}))
            level = [
                one for call in level for one in self.members[call] if isinstance(one, ModuleCall)
            ]

    def _members(self, call: ModuleCall, owners: dict[Node, ModuleCall]) -> Iterator[Part]:
        """`owners` collects the calls so far, each by its first layer that has weights."""
        for child in call.children:
            if isinstance(child, Node) or self._stays(child, owners):
                yield child
            else:
                yield from self._members(child, owners)

    def _stays(self, call: ModuleCall, owners: dict[Node, ModuleCall]) -> bool:
        if call in self._inlined:
            return False
        weighted = self._weighted(call)
        lenders = [node.shares for node in weighted if node not in self.in_twins]
        if all(lender is None or self.tree.holds(call, lender) for lender in lenders):
            if weighted:
                owners[weighted[0]] = call
            return True
        # Names are local to a block, so it can use the weights of others only as a whole.
        twin = owners.get(weighted[0].shares or weighted[0])
        if twin is None or lenders != [node.shares or node for node in self._weighted(twin)]:
            return False
        self.twins[call] = twin
        self.in_twins.update(weighted)
        return True

    def _weighted(self, call: ModuleCall) -> list[Node]:
        return [node for node in self.tree.nodes(call) if node in self.tree.weighted]
