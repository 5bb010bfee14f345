"""A plan as PyTorch source: a class for the network, and one for each block."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from convplan.interop import lowering, source
from convplan.interop.naming import Names, class_name
from convplan.interop.source import INDENT, REQUIRED, Arg, Call, Code, bare, call, lines
from convplan.interop.torch.write_blocks import BLOCK, SEQUENTIAL, Body, Holder, Step, network
from convplan.interop.torch.write_classes import Template, templates
from convplan.interop.torch.write_helpers import HELPERS
from convplan.interop.torch.write_layers import lower
from convplan.planner.plan import Plan

_IMPORTS = ({"functools": "import "}, {"torch": "import ", "nn": "from torch import "})
_METHOD = INDENT * 2


def write_torch(plan: Plan) -> str:
    tokens = lowering.token_inputs(plan)
    body, holders = network(plan, lowering.lower_all(plan, lambda layer: lower(layer, tokens)))
    names = Names(HELPERS, separator="V")
    name = names.take(class_name(plan.name))
    made: dict[Body, Call] = {}
    definitions = []
    for uses in _in_order(body):
        filled = {_filled(use, made): use for use in uses}
        for template, served in templates(list(filled)):
            title = names.take(class_name(uses[0].block))
            definitions.append(_class(title, template))
            for number, use in enumerate(served):
                made[filled[use]] = Call(title, tuple(template.arguments(number)))
    definitions.append(_class(name, Template(_filled(body, made)), list(_ties(holders))))
    definitions.append(f"def build():\n{INDENT}return {name}()")
    return source.module(plan, True, _IMPORTS, HELPERS, definitions)


def _inner(body: Body) -> list[Body]:
    arguments = (arg.value for step in body.steps for arg in step.call.leaves())
    return [value for value in arguments if isinstance(value, Body)]


def _in_order(root: Body) -> Iterator[list[Body]]:
    """The distinct uses of each block, after those of the blocks that it uses."""
    waiting: dict[Body, list[Body]] = {}

    def collect(body: Body) -> None:
        for use in _inner(body):
            if use not in waiting:
                collect(use)
                waiting[use] = _inner(use)

    collect(root)
    while waiting:
        ready: dict[str, list[Body]] = {}
        held_up = set()
        for use, inner in waiting.items():
            if any(one in waiting for one in inner):
                held_up.add(use.block)
            else:
                ready.setdefault(use.block, []).append(use)
        # A block that uses itself is always held up, and gets a class for each depth.
        for uses in [ready[block] for block in ready if block not in held_up] or ready.values():
            yield uses
            for use in uses:
                del waiting[use]


def _filled(body: Body, made: dict[Body, Call]) -> Body:
    """The body with a constructor's call for each block in it."""

    def fill(node: Call) -> Call:
        if node.head == BLOCK:
            return made[node.args[0].value]
        if node.head != SEQUENTIAL:
            return node
        items: list[Call] = []
        for item, run in groupby(fill(arg.value) for arg in node.args):
            copies = len(list(run))
            loop = call("*{}\nfor _ in range({})", item, bare("copies", copies))
            items += [loop] if copies > 2 else [item] * copies
        return call(SEQUENTIAL, *items)

    return body._replace(steps=tuple(step._replace(call=fill(step.call)) for step in body.steps))


def _ties(holders: Sequence[Holder]) -> Iterator[str]:
    """Share the weights of modules that stand in different classes, or differ in their settings."""
    owners = {holder.weights: holder for holder in holders if holder.owns}
    for path, weights, owns, part in holders:
        if not owns:
            owner = owners[weights]
            for tail in [""] if part == owner.part else [f".{array}" for array in part.arrays]:
                yield f"{_METHOD}self{path}{tail} = self{owner.path}{tail}"


def _class(name: str, template: Template, ties: Sequence[str] = ()) -> str:
    parameters = (
        Code(p.name) if p.default is REQUIRED else Arg(p.name, p.default)
        for p in template.parameters
    )
    inputs = map(Code, template.body.inputs)
    text = [
        f"class {name}(nn.Module):",
        *lines(f"{INDENT}def ", call("__init__", Code("self"), *parameters), ":"),
        f"{_METHOD}super().__init__()",
        *_attributes(template),
        *([f"{_METHOD}# Shared weights", *ties] if ties else []),
        "",
        *lines(f"{INDENT}def ", call("forward", Code("self"), *inputs), ":"),
        *_forward(template),
    ]
    return "\n".join(text)


def _is_switched(template: Template, step: Step) -> bool:
    """Whether `forward` must ask the flag. A module of one input can be an Identity instead."""
    return step.name in template.flags and (step.call.is_function or len(step.operands) > 1)


def _attributes(template: Template) -> Iterator[str]:
    steps = template.body.steps
    for flag in dict.fromkeys(template.flags[s.name] for s in steps if _is_switched(template, s)):
        yield f"{_METHOD}self.{flag} = {flag}"
    for step in steps:
        if step.call.is_function:
            continue
        indent = _METHOD
        if step.name in template.flags:
            yield f"{indent}self.{step.name} = nn.Identity()"
            yield f"{indent}if {template.flags[step.name]}:"
            indent += INDENT
        yield from lines(f"{indent}self.{step.name} = ", step.call)


def _forward(template: Template) -> Iterator[str]:
    _, inputs, steps, outputs, _ = template.body
    names = source.variables(
        {name: name for name in inputs}, [(s.name, s.name, s.operands) for s in steps], outputs
    )
    for step in steps:
        operands = [names[tensor] for tensor in step.operands]
        if step.call.is_function:
            value = step.call.on(operands)
        else:
            value = call(f"self.{step.name}", *map(Code, operands))
        is_result = step is steps[-1] and outputs == (step.name,)
        target = "return " if is_result else f"{names[step.name]} = "
        if _is_switched(template, step):
            flag, passed = Code(template.flags[step.name]), Code(operands[0])
            value = call("{}\nif self.{}\nelse {}", value, flag, passed)
        yield from lines(_METHOD + target, value)
        if is_result:
            return
    returned = [Code(names[tensor]) for tensor in outputs]
    yield from lines(f"{_METHOD}return ", call(",\n".join(["{}"] * len(returned)), *returned))
