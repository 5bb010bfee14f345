"""From a plan's flat list of layers back to modules within modules."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from convplan.graph.nodes import Group
from convplan.interop.lowering import output_tensors
from convplan.interop.naming import Names, identifier
from convplan.interop.source import Call, Code, bare, call
from convplan.interop.torch.write_layers import Part
from convplan.planner.plan import Plan, PlannedLayer

SEQUENTIAL = "nn.Sequential"
BLOCK = "{} "
"""The head of a call whose one argument is a Body, until that has a class."""

RESERVED = """
    self super x out torch nn functools range float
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


class Step(NamedTuple):
    """A line of `forward`. Its name is that of its module and of its result."""

    name: str
    call: Call
    operands: tuple[str, ...]


class Body(NamedTuple):
    """One use of a block, or the network. Uses that need the same code are equal."""

    block: str
    inputs: tuple[str, ...]
    steps: tuple[Step, ...]
    outputs: tuple[str, ...]
    channels: tuple[int, int] = (0, 0)  # of its first input and of its output


class Holder(NamedTuple):
    """A module with weights."""

    path: str
    weights: tuple[str, str]  # the layer that owns them, and their role in it
    owns: bool
    part: Part


class _Item(NamedTuple):
    """A step that has no place in a class yet. Its tensors are named as in the whole network."""

    name: str
    call: Call
    operands: tuple[Hashable, ...]
    result: Hashable
    holders: tuple[Holder, ...]


def _under(prefix: str, holders: Sequence[Holder]) -> list[Holder]:
    return [holder._replace(path=prefix + holder.path) for holder in holders]


def network(plan: Plan, parts: Mapping[str, Sequence[Part]]) -> tuple[Body, list[Holder]]:
    items = list(_Tree(plan, parts).items(plan.layers, 0, ""))
    names = list(map(identifier, plan.inputs)) if len(plan.inputs) > 1 else []
    return _body("", list(plan.inputs), items, output_tensors(plan), names)


class _Tree:
    def __init__(self, plan: Plan, parts: Mapping[str, Sequence[Part]]) -> None:
        self.parts = parts
        self.tensors = plan.tensors
        self.shapes = {**plan.inputs, **{layer.name: layer.output for layer in plan.layers}}
        self.index = {layer.name: index for index, layer in enumerate(plan.layers)}
        self.last_read = {name: self.index[one.name] for one in plan.layers for name in one.from_}
        self.last_read |= dict.fromkeys(output_tensors(plan), len(plan.layers))

    def items(self, layers: Sequence[PlannedLayer], level: int, prefix: str) -> Iterator[_Item]:
        for groups, run in groupby(layers, lambda layer: layer.parents[level : level + 1]):
            if groups:
                yield from self.group(groups[0], list(run), level + 1, prefix)
            else:
                for layer in run:
                    yield from self.layer(layer, layer.name.removeprefix(prefix))

    def layer(self, layer: PlannedLayer, name: str) -> Iterator[_Item]:
        parts = self.parts[layer.name]
        operands: tuple[Hashable, ...] = layer.from_
        for number, part in enumerate(parts, 1):
            result = layer.name if number == len(parts) else (layer.name, number)
            weights = layer.weights_from or layer.name, part.role
            holders = (Holder("", weights, not layer.weights_from, part),) if part.arrays else ()
            yield _Item(f"{name}_{part.role}", part.call, operands, result, holders)
            operands = (result,)

    def group(
        self, group: Group, layers: Sequence[PlannedLayer], level: int, prefix: str
    ) -> Iterator[_Item]:
        """A block as a class and a repeat as a Sequential; else, their steps in line."""
        name, result = group.name.removeprefix(prefix), self.tensors[group.name]
        end, own = self.index[layers[-1].name], {layer.name for layer in layers}
        sealed = result in own and all(self.last_read.get(n, 0) <= end for n in own - {result})
        if sealed and group.copies is None:
            inputs = list(dict.fromkeys(n for one in layers for n in one.from_ if n not in own))
            items = list(self.items(layers, level, group.name + "."))
            body, holders = _body(group.type, inputs, items, [result], [])
            body = body._replace(
                channels=(self.shapes[inputs[0]].channels, self.shapes[result].channels)
            )
            yield _Item(name, call(BLOCK, bare("", body)), tuple(inputs), result, tuple(holders))
            return
        items = list(self.items(layers, level, prefix))
        chain = all(b.operands == (a.result,) for a, b in pairwise(items))
        modules = all(len(item.operands) == 1 and not item.call.is_function for item in items)
        if not (sealed and chain and modules and items[-1].result == result):
            yield from items
            return
        holders = [h for i, item in enumerate(items) for h in _under(f"[{i}]", item.holders)]
        sequence = call(SEQUENTIAL, *(item.call for item in items))
        yield _Item(name, sequence, items[0].operands, result, tuple(holders))


def _body(
    block: str,
    inputs: Sequence[str],
    items: Sequence[_Item],
    outputs: Sequence[str],
    input_names: Sequence[str],
) -> tuple[Body, list[Holder]]:
    names = Names(RESERVED)
    wanted = input_names or [f"x{number + 1}" for number in range(len(inputs))]
    local: dict[Hashable, str] = {
        tensor: names.take(name) if inputs[1:] else "x"
        for tensor, name in zip(inputs, wanted, strict=True)
    }
    steps, holders = [], []
    owners: dict[Hashable, str] = {}
    for item in items:
        name = local[item.result] = names.take(identifier(item.name))
        made, weights = item.call, tuple(holder.weights for holder in item.holders)
        if (weights, made) in owners:  # the same weights in the same module: that module again
            made = Call(f"self.{owners[weights, made]}{{}}", (bare("", Code()),))
        else:
            holders += _under(f".{name}", item.holders)
            if weights and set(weights) == {h.weights for h in item.holders if h.owns}:
                owners[weights, made] = name
        steps.append(Step(name, made, tuple(local[tensor] for tensor in item.operands)))
    given, returned = (tuple(local[tensor] for tensor in group) for group in (inputs, outputs))
    return Body(block, given, tuple(steps), returned), holders
