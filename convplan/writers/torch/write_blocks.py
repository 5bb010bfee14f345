"""From a graph's flat list of layers back to modules within modules."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from convplan.graph.nodes import Group, Node, Value, shape_of
from convplan.unique_names import UniqueNames
from convplan.writers.lowering import Lowered
from convplan.writers.naming import identifier
from convplan.writers.source import Arg, Code, Placeholder, WrittenCall, as_list, bare, call
from convplan.writers.torch.write_statements import Statement

SEQUENTIAL = "nn.Sequential"
MODULE_LIST = "nn.ModuleList"
BLOCK = "{} "
"""The head of a call whose one argument is a ClassBody, until that has a class."""

RESERVED = """
    self super x out torch nn F functools without with_single_bias by_direction side_by_side
    range float
    T_destination add_module apply bfloat16 buffers call_super_init children compile cpu cuda double
    dump_patches eval extra_repr forward get_buffer get_extra_state get_parameter get_submodule half
    ipu load_state_dict modules mtia named_buffers named_children named_modules named_parameters
    parameters register_backward_hook register_buffer register_forward_hook
    register_forward_pre_hook register_full_backward_hook register_full_backward_pre_hook
    register_load_state_dict_post_hook register_load_state_dict_pre_hook register_module
    register_parameter register_state_dict_post_hook register_state_dict_pre_hook set_extra_state
    set_submodule share_memory state_dict to to_empty train training type xpu zero_grad
""".split()  # noqa: SIM905
"""What the generated code itself uses, and the attributes of nn.Module."""


class ClassStatement(NamedTuple):
    """A statement in a class. Its name is that of its module, and its tensors have local names."""

    name: str
    call: WrittenCall
    operands: tuple[str, ...]
    results: tuple[str, ...]
    arguments: tuple[Arg, ...]
    unpacking: str
    runs: bool

    @property
    def can_be_skipped(self) -> bool:
        """True if passing its first operand on could stand for it."""
        return bool(self.operands) and len(self.results) == 1 and not self.unpacking


class ClassBody(NamedTuple):
    """One use of a block, or the network. Uses that need the same code are equal."""

    block: str
    inputs: tuple[str, ...]
    steps: tuple[ClassStatement, ...]
    outputs: tuple[str, ...]
    channels: tuple[int, int] = (0, 0)  # of its first input and of its first output


class Holder(NamedTuple):
    """A module with weights."""

    path: str
    owner: Node  # the layer that owns them
    owns: bool
    call: WrittenCall
    arrays: tuple[str, ...]  # the attributes that hold them


class _Item(NamedTuple):
    """A statement that has no place in a class yet."""

    name: str
    statement: Statement
    holders: Sequence[Holder] = ()
    member: int | None = None  # the module that it calls of the list that came before it

    @property
    def is_module(self) -> bool:
        """True for a module that is called with its operands, and returns its results."""
        statement = self.statement
        return statement.runs and not statement.call.is_function and not statement.arguments


_ARRAYS = {"bias": "bias", "mean": "running_mean", "variance": "running_var"}


def _under(prefix: str, holders: Sequence[Holder]) -> list[Holder]:
    return [holder._replace(path=prefix + holder.path) for holder in holders]


def network(
    lowered: Lowered, statements: Mapping[Node, Sequence[Statement]]
) -> tuple[ClassBody, list[Holder]]:
    inputs, outputs = lowered.graph.inputs, list(lowered.outputs().values())
    items = list(_Tree(statements, outputs).items(list(statements), 0, ""))
    return _body("", {x: identifier(x.name) for x in inputs}, items, outputs)


class _Tree:
    def __init__(
        self, statements: Mapping[Node, Sequence[Statement]], outputs: Sequence[Value]
    ) -> None:
        self.statements = statements
        self.reads: Counter[Hashable] = Counter(outputs)
        for own in statements.values():
            self.reads.update(tensor for statement in own for tensor in statement.operands)

    def items(self, nodes: Sequence[Node], level: int, prefix: str) -> Iterator[_Item]:
        for groups, run in groupby(nodes, lambda node: node.scope.groups[level : level + 1]):
            if not groups:
                for node in run:
                    yield from self.layer(node, node.name.removeprefix(prefix))
            elif groups[0].copies is None:
                yield self.block(groups[0], list(run), level + 1, prefix)
            else:
                yield from self.repeat(groups[0], list(run), level + 1, prefix)

    def layer(self, node: Node, name: str) -> Iterator[_Item]:
        first, *others = self.statements[node]
        item = _Item(name, first)
        if node.arrays() and first.runs and not first.call.is_function:
            arrays = tuple(_ARRAYS.get(key, "weight") for key in node.arrays())
            holder = Holder(
                path="",
                owner=node.shares or node,
                owns=not node.shares,
                call=first.call,
                arrays=arrays,
            )
            item = item._replace(holders=[holder])
        yield item
        for statement in others:
            if self.reads[statement.results[0]]:
                yield _Item(f"{name}_{statement.role}", statement)
            else:
                self.reads.subtract(statement.operands)

    def ends(self, items: Sequence[_Item]) -> tuple[list[Hashable], list[Hashable]]:
        """What some statements read of the rest of the network, and what they give to it."""
        inner = Counter(tensor for item in items for tensor in item.statement.operands)
        made = {tensor: item for item in items for tensor in item.statement.results}
        outputs = []
        for tensor, item in made.items():
            # A block's last use may have an output that nothing reads. It keeps its class so.
            is_loose_end = not any(self.reads[result] for result in item.statement.results)
            if self.reads[tensor] > inner[tensor] or is_loose_end:
                outputs.append(tensor)
        return [tensor for tensor in inner if tensor not in made], outputs

    def block(self, group: Group, nodes: Sequence[Node], level: int, prefix: str) -> _Item:
        items = list(self.items(nodes, level, group.name + "."))
        inputs, outputs = self.ends(items)
        # From here on the block counts as one reader of each of its inputs.
        self.reads.subtract(tensor for item in items for tensor in item.statement.operands)
        self.reads.update(inputs)
        names = {tensor: f"x{number}" for number, tensor in enumerate(inputs, 1)}
        body, holders = _body(group.type, names, items, outputs)
        body = body._replace(channels=(_channels(inputs), _channels(outputs)))
        statement = Statement(call(BLOCK, bare("", body)), tuple(inputs), tuple(outputs))
        return _Item(group.name.removeprefix(prefix), statement, holders)

    def repeat(
        self, group: Group, nodes: Sequence[Node], level: int, prefix: str
    ) -> Iterator[_Item]:
        """A Sequential where the copies form a chain, or else a ModuleList if each is a module."""
        name, items = group.name.removeprefix(prefix), list(self.items(nodes, level, prefix))
        if not all(item.is_module and item.statement.operands for item in items):
            yield from items
            return
        own = [item.statement for item in items]
        holders = [h for i, item in enumerate(items) for h in _under(f"[{i}]", item.holders)]
        is_chain = all(b.operands == a.results for a, b in pairwise(own))
        is_chain &= all(len(one.operands) == len(one.results) == 1 for one in own)
        if is_chain and all(self.reads[one.results[0]] == 1 for one in own[:-1]):
            sequence = call(SEQUENTIAL, *(one.call for one in own))
            yield _Item(name, Statement(sequence, own[0].operands, own[-1].results), holders)
            return
        modules = call(MODULE_LIST, as_list(one.call for one in own))
        yield _Item(name, Statement(modules, (), (), runs=False), holders)
        for index, item in enumerate(items):
            yield _Item(item.name, item.statement, member=index)


def _channels(tensors: Sequence[Hashable]) -> int:
    if tensors and isinstance(first := tensors[0], Value):
        return shape_of(first).channels
    return 0


def _result_names(name: str, results: Sequence[Hashable], names: UniqueNames) -> list[str]:
    """A single result is called as its step is, and several by their own last names too."""
    if len(results) == 1:
        return [name]
    wanted = []
    for tensor in results:
        own = "state"
        if isinstance(tensor, Value):
            own = tensor.name.rpartition(".")[2]
        if own == name:
            own = "output"
        wanted.append(identifier(f"{name}_{own}"))
    return [names.take(one) for one in wanted]


def _body(
    block: str, inputs: Mapping[Any, str], items: Sequence[_Item], outputs: Sequence[Hashable]
) -> tuple[ClassBody, list[Holder]]:
    names = UniqueNames(RESERVED)
    local = dict.fromkeys(inputs, "x")
    if len(inputs) > 1:
        local = {tensor: names.take(name) for tensor, name in inputs.items()}
    steps, holders, last_list = [], [], ""
    modules: dict[Hashable, str] = {}
    for item in items:
        name, statement = names.take(identifier(item.name)), item.statement
        made, owners = statement.call, tuple(holder.owner for holder in item.holders)
        if made.head == MODULE_LIST:
            last_list = name
        if item.member is not None:
            given = map(Placeholder, range(len(statement.operands)))
            made = call(f"self.{last_list}[{item.member}]", *given)
        elif (owners, made) in modules:  # the same weights in the same module: that module again
            made = WrittenCall(f"self.{modules[owners, made]}{{}}", (bare("", Code()),))
        else:
            holders += _under(f".{name}", item.holders)
            if owners and set(owners) == {holder.owner for holder in item.holders if holder.owns}:
                modules[owners, made] = name
        results = _result_names(name, statement.results, names)
        local.update(zip(statement.results, results, strict=True))
        steps.append(
            ClassStatement(
                name=name,
                call=made,
                operands=tuple(local[tensor] for tensor in statement.operands),
                results=tuple(results),
                arguments=statement.arguments,
                unpacking=statement.unpacking,
                runs=statement.runs,
            )
        )
    body = ClassBody(
        block=block,
        inputs=tuple(local[tensor] for tensor in inputs),
        steps=tuple(steps),
        outputs=tuple(local[tensor] for tensor in outputs),
    )
    return body, holders
