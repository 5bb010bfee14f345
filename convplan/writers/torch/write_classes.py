"""One class for the uses of a block: what differs between them becomes its arguments.

A use may lack steps of the class, as where a `when` was false; a flag then switches those off.
"""

import re
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from convplan.unique_names import UniqueNames
from convplan.writers.source import REQUIRED, Arg, Code, WrittenCall, bare, call
from convplan.writers.torch.write_blocks import RESERVED, ClassBody, ClassStatement
from convplan.writers.torch.write_layers import FACTORY

_CHANNELS = ("channels", "groups", "start", "stop")
_IDENTITY = call(FACTORY, bare("activation", Code("nn.Identity")))
_ABSENT = object()
_MOST_TRIED = 8

Calls = list[WrittenCall | None]
"""For each step of a class, its call in one use; None where that use lacks it."""


class ClassArgument(NamedTuple):
    name: str
    key: str  # of the first argument that needs it
    values: tuple[Any, ...]  # for each use
    default: Any

    def declared(self) -> Code | Arg:
        """As it stands in the signature of `__init__`."""
        if self.default is REQUIRED:
            return Code(self.name)
        return Arg(self.name, self.default)


class ClassTemplate(NamedTuple):
    """A class. Its steps' calls mention its parameters."""

    body: ClassBody
    parameters: Sequence[ClassArgument] = ()
    flags: dict[str, str] = {}  # noqa: RUF012  # by the name of the step that each switches on
    kept: Sequence[str] = ()  # the parameters that `forward` needs

    def arguments(self, use: int) -> Iterator[Arg]:
        """What one use passes to the class. The channels in front go by position."""
        in_place = True
        for name, _, values, default in self.parameters:
            in_place = in_place and default is REQUIRED and name.endswith("channels")
            value = default if values[use] is _ABSENT else values[use]
            yield Arg(name, value, default=default, positional=in_place)


def _skeleton(made: WrittenCall) -> WrittenCall:
    """The call without the values that may become parameters, which are those with a key."""
    return made.mapped(lambda arg: Arg(arg.key, None) if arg.key else arg)


def _align(use: ClassBody, full: ClassBody) -> Calls | None:
    """Match a use with a class whose other steps pass their first operand through."""
    meant = {name: name for name in full.inputs}
    steps = iter(use.steps)
    step = next(steps, None)
    calls: Calls = []
    for wanted in full.steps:
        operands = tuple(meant[tensor] for tensor in wanted.operands)
        like = wanted._replace(call=_skeleton(wanted.call), operands=operands)
        if step and step._replace(call=_skeleton(step.call)) == like:
            meant |= {tensor: tensor for tensor in step.results}
            calls.append(step.call)
            step = next(steps, None)
        elif wanted.can_be_skipped:
            meant[wanted.results[0]] = operands[0]
            stand_in = _IDENTITY if wanted.call.head == FACTORY else None
            calls.append(stand_in)
        else:
            return None
    outputs = tuple(meant[tensor] for tensor in full.outputs)
    if step is None and use.inputs == full.inputs and use.outputs == outputs:
        return calls
    return None


def templates(uses: Sequence[ClassBody]) -> Iterator[tuple[ClassTemplate, list[ClassBody]]]:
    """As few classes as serve these uses of one block, each with its uses."""
    families: list[dict[ClassBody, Calls]] = []
    for use in sorted(uses, key=lambda use: -len(use.steps)):
        for family in families[-_MOST_TRIED:]:
            if (calls := _align(use, next(iter(family)))) is not None:
                family[use] = calls
                break
        else:
            families.append({use: [step.call for step in use.steps]})
    for family in families:
        yield _Signature(list(family)).template(list(family.values())), list(family)


def _in_proportion(name: str, pairs: Sequence[tuple[int, int]]) -> str | None:
    """The second of each pair as one multiple, or one fraction, of the first, which is `name`."""
    known, wanted = pairs[0]
    times = wanted // known
    if all(a * times == b for a, b in pairs):
        return f"{times} * {name}"
    share = known // (wanted or 1)
    if all(a == b * share for a, b in pairs):
        return f"{name} // {share}"
    return None


class _Signature:
    """Finds the parameters of a class, from the values that differ between its uses."""

    def __init__(self, uses: Sequence[ClassBody]) -> None:
        self.uses = uses
        self.names = UniqueNames(
            [*RESERVED, *(name for s in uses[0].steps for name in (s.name, *s.results))]
        )
        self.parameters: list[ClassArgument] = []
        self.kept: dict[str, None] = {}

    def template(self, calls: Sequence[Calls]) -> ClassTemplate:
        body = self.uses[0]
        columns = dict(zip(body.steps, zip(*calls, strict=True), strict=True))
        # The steps that all uses have come first: the others can mostly borrow their parameters.
        ordered = sorted(body.steps, key=lambda step: None in columns[step])
        general = {step: self.general(step, columns[step]) for step in ordered}
        flags: dict[str, str] = {}
        by_presence: dict[Hashable, str] = {}
        for step, column in columns.items():
            if not all(present := tuple(made is not None for made in column)):
                if present not in by_presence:
                    by_presence[present] = self.add(f"with_{step.name}", "with", present, False)
                flags[step.name] = by_presence[present]
        self.parameters.sort(key=lambda p: (p.default is not REQUIRED, "channels" not in p.name))
        steps = tuple(step._replace(call=general[step]) for step in body.steps)
        return ClassTemplate(body._replace(steps=steps), self.parameters, flags, list(self.kept))

    def general(self, step: ClassStatement, column: Sequence[WrittenCall | None]) -> WrittenCall:
        """The call that stands for those of all uses."""
        arguments = [made and made.leaves() for made in column]

        def generalise(arg: Arg) -> Arg:
            values = tuple(next(args).value if args else _ABSENT for args in arguments)
            if len(set(values) - {_ABSENT}) == 1:
                return arg
            self.take_input_channels(arg, values)
            code = self.derive(arg, values) or self.new(step, arg, values)
            if step.call.is_function:
                code = re.sub(r"[A-Za-z]\w*", self.keep, code)
            return arg._replace(value=Code(code))

        return step.call.mapped(generalise)

    def keep(self, parameter: re.Match[str]) -> str:
        self.kept[parameter[0]] = None
        return f"self.{parameter[0]}"

    def take_input_channels(self, arg: Arg, values: Sequence[Any]) -> None:
        """The block's own input channels are a better parameter than a step's."""
        ins, outs = zip(*(use.channels for use in self.uses), strict=True)
        same = all(value in (n, _ABSENT) for value, n in zip(values, ins, strict=True))
        if same and arg.key.endswith("channels") and all(p.values != ins for p in self.parameters):
            name = "channels" if ins == outs else "in_channels"
            self.add(name, arg.key, ins, REQUIRED)
            self.parameters.insert(0, self.parameters.pop())

    def derive(self, arg: Arg, values: Sequence[Any]) -> str | None:
        """The values in terms of a parameter that the class has already."""
        found = None
        for name, key, known, _ in self.parameters:
            pairs = [pair for pair in zip(known, values, strict=True) if pair[1] is not _ABSENT]
            channels = key.endswith(_CHANNELS) and arg.key.endswith(_CHANNELS)
            if (channels or key == arg.key) and all(a == b for a, b in pairs):
                return name
            if found or not all(type(a) is type(b) is int and a > 0 for a, b in pairs):
                continue
            is_padding = key == "kernel_size" and arg.key == "padding"
            if channels:
                found = _in_proportion(name, pairs)
            elif is_padding and all(kernel // 2 == padding for kernel, padding in pairs):
                found = f"{name} // 2"
        return found

    def new(self, step: ClassStatement, arg: Arg, values: tuple[Any, ...]) -> str:
        name = arg.key
        if name.endswith("channels"):
            is_output = values == tuple(use.channels[1] for use in self.uses)
            name = "out_channels" if is_output else f"{step.name}_channels"
        elif any(parameter.name == name for parameter in self.parameters):
            name = f"{step.name}_{name}"
        default = REQUIRED
        if arg.default in values:
            default = arg.default
        elif _ABSENT in values:
            default = None
        return self.add(name, arg.key, values, default)

    def add(self, name: str, key: str, values: tuple[Any, ...], default: Any) -> str:
        self.parameters.append(ClassArgument(self.names.take(name), key, values, default))
        return self.parameters[-1].name
