"""Writing Python source, laid out as `ruff format` would."""

import json
import math
import re
import textwrap
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from convplan.graph.nodes import Value
from convplan.passes.lower.types import token_inputs
from convplan.text import printable
from convplan.writers.lowering import Lowered

WIDTH = 88
INDENT = "    "
REQUIRED = object()


class Code(str):
    """Text that is written as it is. Any other string is written as a literal."""


class Placeholder(NamedTuple):
    """Stands for one of a step's inputs until the variables have names."""

    number: int


class Arg(NamedTuple):
    key: str
    value: Any
    default: Any = REQUIRED  # an argument that has this value is left out
    positional: bool = False

    @property
    def prefix(self) -> str:
        """What is written before its value."""
        return "" if self.positional else f"{self.key}="


class WrittenCall(NamedTuple):
    """`head(args)`; or, where the head holds `{}`, the arguments filled into it.

    A line break in such a head marks where it may be broken, and a leading `*` unpacks it.
    A head that begins with a dot is a method of the first argument.
    """

    head: str
    args: tuple[Arg, ...] = ()

    def mapped(self, change: Callable[[Arg], Arg]) -> "WrittenCall":
        """The call with each argument changed that is not a call itself, at any depth."""
        args = []
        for arg in self.args:
            if isinstance(arg.value, WrittenCall):
                args.append(arg._replace(value=arg.value.mapped(change)))
            else:
                args.append(change(arg))
        return WrittenCall(self.head, tuple(args))

    def leaves(self) -> Iterator[Arg]:
        for arg in self.args:
            if isinstance(arg.value, WrittenCall):
                yield from arg.value.leaves()
            else:
                yield arg

    @property
    def is_function(self) -> bool:
        """Whether it takes its tensors directly, rather than making a layer."""
        return any(isinstance(arg.value, Placeholder) for arg in self.leaves())

    def on(self, operands: Sequence[str]) -> "WrittenCall":
        def fill(arg: Arg) -> Arg:
            if isinstance(arg.value, Placeholder):
                return arg._replace(value=Code(operands[arg.value.number]))
            return arg

        return self.mapped(fill)


def call(head: str, *args: object) -> WrittenCall:
    """A value that is not an Arg is positional."""
    return WrittenCall(head, tuple(map(_as_arg, args)))


def _as_arg(value: object) -> Arg:
    return value if isinstance(value, Arg) else bare("", value)


def bare(key: str, value: object) -> Arg:
    return Arg(key, value, positional=True)


def as_list(items: Iterable[object]) -> WrittenCall:
    return call("[]", *items)


def _shown(node: WrittenCall) -> list[tuple[str, Any]]:
    args = node.args
    if node.head.startswith("."):
        args = args[1:]
    return [(arg.prefix, arg.value) for arg in args if arg.value != arg.default]


def _brackets(node: WrittenCall) -> tuple[str, str]:
    if node.head.startswith("."):
        return f"{flat(node.args[0].value)}{node.head}(", ")"
    if node.head in ("()", "[]"):
        return node.head[0], node.head[1]
    return f"{node.head}(", ")"


def flat(value: object) -> str:
    """A value or a call, on one line."""
    if isinstance(value, WrittenCall):
        items = [key + flat(item) for key, item in _shown(value)]
        if "{}" not in value.head:
            return ", ".join(items).join(_brackets(value))
        text = value.head.replace("\n", " ").format(*items)
        if text.startswith("*"):
            return f"*({text[1:]})"
        return text
    if isinstance(value, Code):
        return value
    if isinstance(value, tuple):
        comma = "," if len(value) == 1 else ""
        return f"({', '.join(map(flat, value))}{comma})"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, str):
        return json.dumps(value)
    return repr(value).replace("e+", "e")


def lines(before: str, value: object, after: str = "", force: bool = False) -> list[str]:
    """`before`, a value and `after`, broken up where they are too long. `before` is indented."""
    whole = before + flat(value) + after
    indent = before[: len(before) - len(before.lstrip())]
    inner = indent + INDENT
    if (len(whole) <= WIDTH and not force) or not isinstance(value, tuple):
        return [whole]
    if not isinstance(value, WrittenCall):
        value = call("()", *value)
    items = _shown(value)
    spelled = [key + flat(item) for key, item in items]
    if not items or ("{}" in value.head and "\n" not in value.head):
        return [whole]
    if "{}" in value.head:
        star = "*" if value.head.startswith("*") else ""
        parts = value.head.removeprefix("*").format(*spelled).split("\n")
        body = [inner + " ".join(parts)]
        if len(body[0]) > WIDTH:
            body = [*lines(inner, items[0][1]), *(inner + part for part in parts[1:])]
        return [f"{before}{star}(", *body, f"{indent}){after}"]
    opening, closing = _brackets(value)
    body = [inner + ", ".join(spelled)]
    if len(body[0]) > WIDTH or value.head in ("()", "[]"):
        body = [line for key, item in items for line in lines(inner + key, item, ",")]
    return [before + opening, *body, indent + closing + after]


class Assignment(NamedTuple):
    """A line of code, as far as the naming of variables needs it."""

    results: Mapping[Hashable, str]  # each tensor that it makes, and a name for that alone
    operands: Sequence[Hashable]


def variables(
    inputs: Mapping[Hashable, str], steps: Sequence[Assignment], outputs: Sequence[Hashable]
) -> dict[Hashable, str]:
    """Name each tensor of some steps.

    One that only the next step reads is `x`, or `out` while `x` is still needed.
    """
    reads = [*(step.operands for step in steps), outputs]
    last = {tensor: index for index, operands in enumerate(reads) for tensor in operands}
    readers = Counter(tensor for operands in reads for tensor in set(operands))
    names = dict(inputs)
    x_until = max((last.get(tensor, 0) for tensor in inputs if inputs[tensor] == "x"), default=0)
    for index, step in enumerate(steps):
        for tensor, name in step.results.items():
            names[tensor] = name if tensor in last else "_"
        passed_on = [t for t in step.results if readers[t] == 1 and last[t] == index + 1]
        if len(passed_on) == 1:
            names[passed_on[0]] = "x" if x_until <= index else "out"
    return names


def assigned(targets: str, value: object, indent: str) -> list[str]:
    """`targets = value`. Where the targets leave no room for the value, they get brackets."""
    is_flat_list = ", " in targets and "(" not in targets
    if is_flat_list and len(indent + targets) > WIDTH - 24:
        listed = [f"{indent}{INDENT}{name}," for name in targets.split(", ")]
        return [f"{indent}(", *listed, *lines(f"{indent}) = ", value)]
    return lines(f"{indent}{targets} = ", value)


def _escaped(line: str) -> str:
    return printable(line.replace("\\", "\\\\").replace('"', '\\"'))


def _docstring(network: Lowered, channels_first: bool) -> str:
    plan, tokens = network.plan, {x.name for x in token_inputs(network.plan.graph)}

    def described(x: Value, is_tokens: bool = False) -> str:
        shape = flat(network.sizes(x, free=Code("N")))
        if is_tokens:
            return f"{shape}, token ids"
        if x.dtype != "float32":
            return f"{shape}, {x.dtype}"
        return shape

    facts = [
        *(f"Input {x.name}: {described(x, x.name in tokens)}" for x in network.graph.inputs),
        *(f"Output {name}: {described(y)}" for name, y in network.outputs().items()),
        f"Parameters: {plan.totals.params - plan.totals.unused_params:,}",
    ]
    title = plan.name
    if plan.description:
        title += f": {plan.description}"
    place = "first" if channels_first else "last"
    note = f"Exported by convplan, with channels {place}."
    paragraphs = [[title.strip() or "network"], [note, *facts]]
    text = "\n\n".join(
        "\n".join(_escaped(line) for part in parts for line in textwrap.wrap(part, WIDTH - 8))
        for parts in paragraphs
    )
    return f'"""{text}\n"""'


def module(
    network: Lowered,
    channels_first: bool,
    imports: Sequence[Mapping[str, str]],
    helpers: Mapping[str, str],
    definitions: Sequence[str],
) -> str:
    """A whole file, with those of the helpers and imports that it uses.

    Each group of imports maps a name to the words that stand before it, such as `import `.
    """

    def used(code: str) -> set[str]:
        """The names that are called, looked into, or passed by keyword."""
        return set(re.findall(r"(?<![\w.])\w+(?=[.(])|(?<==)\w+", code))

    wanted = used("\n".join(definitions))
    for name in wanted & helpers.keys():
        wanted |= set(re.findall(r"^class \w+\((\w+)\)", helpers[name], re.MULTILINE))  # its base
    code = "\n\n\n".join([*(helpers[name] for name in helpers if name in wanted), *definitions])
    wanted = used(code)
    sections = [_docstring(network, channels_first)]
    for group in imports:
        needed = [name for name in group if name in wanted]
        by_start = groupby(needed, group.__getitem__)
        if statements := [start + ", ".join(names) for start, names in by_start]:
            sections.append("\n".join(statements))
    return "\n\n".join(sections) + f"\n\n\n{code}\n"


def by_name(definitions: str) -> dict[str, str]:
    """Split source text into its top-level classes and functions."""
    parts = definitions.strip().split("\n\n\n")
    return {re.findall(r"^(?:class|def) (\w+)", part, re.MULTILINE)[0]: part for part in parts}
