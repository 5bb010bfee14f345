"""A plan as PyTorch source: a class for the network, and one for each block."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby

from convplan.planner.plan import Plan
from convplan.unique_names import UniqueNames
from convplan.writers import lowering, source
from convplan.writers.naming import class_name
from convplan.writers.source import INDENT, Assignment, Code, WrittenCall, bare, call, lines
from convplan.writers.torch import write_layers
from convplan.writers.torch.write_blocks import (
    BLOCK,
    MODULE_LIST,
    SEQUENTIAL,
    ClassBody,
    ClassStatement,
    Holder,
    network,
)
from convplan.writers.torch.write_classes import ClassTemplate, templates
from convplan.writers.torch.write_helpers import HELPERS
from convplan.writers.torch.write_statements import BUFFER, statements

FRAMEWORK = lowering.Framework(
    channels_first=True,
    pads_itself=write_layers.pads_itself,
    can_share=write_layers.can_share,
    must_separate=write_layers.must_separate,
    lacks=write_layers.lacks,
)
_IMPORTS = (
    {"functools": "import "},
    {"torch": "import ", "nn": "from torch import ", "F": "from torch.nn import functional as "},
)
_METHOD = INDENT * 2


def write_torch(plan: Plan) -> str:
    lowered = lowering.lower(plan, FRAMEWORK)
    body, holders = network(lowered, lowering.write_each(lowered.layers(), statements))
    names = UniqueNames([*HELPERS, "F"], separator="V")
    name = names.take(class_name(plan.name))
    made: dict[ClassBody, WrittenCall] = {}
    definitions = []
    for uses in _in_order(body):
        filled = {_filled(use, made): use for use in uses}
        for template, served in templates(list(filled)):
            title = names.take(class_name(uses[0].block))
            definitions.append(_class(title, template))
            for number, use in enumerate(served):
                made[filled[use]] = WrittenCall(title, tuple(template.arguments(number)))
    definitions.append(_class(name, ClassTemplate(_filled(body, made)), list(_ties(holders))))
    definitions.append(f"def build():\n{INDENT}return {name}()")
    return source.module(
        lowered, channels_first=True, imports=_IMPORTS, helpers=HELPERS, definitions=definitions
    )


def _inner(body: ClassBody) -> list[ClassBody]:
    arguments = (arg.value for step in body.steps for arg in step.call.leaves())
    return [value for value in arguments if isinstance(value, ClassBody)]


def _in_order(root: ClassBody) -> Iterator[list[ClassBody]]:
    """The distinct uses of each block, after those of the blocks that it uses."""
    waiting: dict[ClassBody, list[ClassBody]] = {}

    def collect(body: ClassBody) -> None:
        for use in _inner(body):
            if use not in waiting:
                collect(use)
                waiting[use] = _inner(use)

    collect(root)
    while waiting:
        ready: dict[str, list[ClassBody]] = {}
        held_up = set()
        for use, inner in waiting.items():
            if any(one in waiting for one in inner):
                held_up.add(use.block)
            else:
                ready.setdefault(use.block, []).append(use)
        # A block that uses itself is always held up, and gets a class for each depth.
        complete = [uses for block, uses in ready.items() if block not in held_up]
        for uses in complete or ready.values():
            yield uses
            for use in uses:
                del waiting[use]


def _filled(body: ClassBody, made: dict[ClassBody, WrittenCall]) -> ClassBody:
    """The body with a constructor's call for each block in it."""

    def fill(node: WrittenCall) -> WrittenCall:
        if node.head == BLOCK:
            return made[node.args[0].value]
        if node.head == MODULE_LIST:
            return call(MODULE_LIST, fill(node.args[0].value))
        if node.head not in (SEQUENTIAL, "[]") or node.is_function:
            return node
        items: list[WrittenCall] = []
        for item, run in groupby(fill(arg.value) for arg in node.args):
            copies = len(list(run))
            if copies > 2:
                items.append(call("*{}\nfor _ in range({})", item, bare("copies", copies)))
            else:
                items += [item] * copies
        return call(node.head, *items)

    return body._replace(steps=tuple(step._replace(call=fill(step.call)) for step in body.steps))


def _ties(holders: Sequence[Holder]) -> Iterator[str]:
    """Share the weights of modules that stand in different classes, or differ in their settings."""
    owners = {holder.owner: holder for holder in holders if holder.owns}
    for holder in holders:
        if holder.owns:
            continue
        owner = owners[holder.owner]
        if holder.call == owner.call:
            yield f"{_METHOD}self{holder.path} = self{owner.path}"
            continue
        for array in holder.arrays:
            yield f"{_METHOD}self{holder.path}.{array} = self{owner.path}.{array}"


def _class(name: str, template: ClassTemplate, ties: Sequence[str] = ()) -> str:
    parameters = (parameter.declared() for parameter in template.parameters)
    if ties:
        ties = [f"{_METHOD}# Shared weights", *ties]
    inputs = map(Code, template.body.inputs)
    text = [
        f"class {name}(nn.Module):",
        *lines(f"{INDENT}def ", call("__init__", Code("self"), *parameters), ":"),
        f"{_METHOD}super().__init__()",
        *_attributes(template),
        *ties,
        "",
        *lines(f"{INDENT}def ", call("forward", Code("self"), *inputs), ":"),
        *_forward(template),
    ]
    return "\n".join(text)


def _is_switched(template: ClassTemplate, step: ClassStatement) -> bool:
    """Whether `forward` must ask the flag. A module of one input can be an Identity instead."""
    return step.name in template.flags and (step.call.is_function or len(step.operands) > 1)


def _attributes(template: ClassTemplate) -> Iterator[str]:
    steps = template.body.steps
    flags = [template.flags[step.name] for step in steps if _is_switched(template, step)]
    for name in dict.fromkeys([*template.kept, *flags]):
        yield f"{_METHOD}self.{name} = {name}"
    for step in steps:
        if step.call.is_function:
            continue
        if step.call.head == BUFFER:
            yield from lines(_METHOD, call(BUFFER, step.name, *step.call.args))
            continue
        indent = _METHOD
        if step.name in template.flags:
            yield f"{indent}self.{step.name} = nn.Identity()"
            yield f"{indent}if {template.flags[step.name]}:"
            indent += INDENT
        yield from lines(f"{indent}self.{step.name} = ", step.call)


def _forward(template: ClassTemplate) -> Iterator[str]:
    body = template.body
    steps = [step for step in body.steps if step.runs]
    given: dict[Hashable, str] = {name: name for name in body.inputs}
    given |= {s.name: f"self.{s.name}" for s in body.steps if not s.runs}
    assignments = [Assignment({r: r for r in step.results}, step.operands) for step in steps]
    names = source.variables(given, assignments, body.outputs)
    for step in steps:
        operands = [names[tensor] for tensor in step.operands]
        if step.call.is_function:
            value = step.call.on(operands)
        elif step.arguments:
            value = WrittenCall(f"self.{step.name}", step.arguments).on(operands)
        else:
            value = call(f"self.{step.name}", *map(Code, operands))
        if _is_switched(template, step):
            flag, passed = Code(template.flags[step.name]), Code(operands[0])
            value = call("{}\nif self.{}\nelse {}", value, flag, passed)
        if step is steps[-1] and body.outputs == step.results and not step.unpacking:
            yield from lines(f"{_METHOD}return ", value)
            return
        results = [names[tensor] for tensor in step.results]
        targets = step.unpacking.format(*results).replace("(_, _)", "_") or ", ".join(results)
        yield from source.assigned(targets, value, _METHOD)
    returned = [Code(names[tensor]) for tensor in body.outputs]
    line = f"{_METHOD}return {', '.join(returned)}"
    if len(line) <= source.WIDTH or len(returned) == 1:
        yield line
    else:
        yield from lines(f"{_METHOD}return ", call("()", *returned))
