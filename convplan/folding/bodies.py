"""What each call holds: its entries, and how they are wired to each other and to its inputs."""

from bisect import bisect_right
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from convplan.folding.calls import ModuleCall, Outline, Part, local_name
from convplan.folding.equality import is_symmetric
from convplan.folding.forms import Form, LayerForm
from convplan.folding.repeats import Member, MemberRun, alone, runs
from convplan.folding.templates import Template, Templates
from convplan.folding.wiring import EVERY_COPY, EntryWiring, Reference
from convplan.graph.nodes import Node, Value
from convplan.unique_names import UniqueNames

_GATHERING_KINDS = ("concat", "stack")


class FoldedEntry(NamedTuple):
    """An item of a `layers` list, in one call."""

    name: str
    type: str | Template
    forms: tuple[tuple[str, Form], ...]  # a layer's settings
    wiring: EntryWiring
    is_repeat: bool
    copies: Sequence[Part]

    def structure(self) -> Hashable:
        """All that must be equal in the uses of one block."""
        return self.name, self.type, self.forms, self.wiring, self.is_repeat


@dataclass
class Folding:
    """One way to fold a graph. `bodies` and `template_of` fill up from the innermost calls."""

    outline: Outline
    forms: Mapping[Node, LayerForm]
    templates: Templates
    allows_repeats: bool
    bodies: dict[ModuleCall, "Body"] = field(default_factory=dict)
    template_of: dict[ModuleCall, Template] = field(default_factory=dict)
    first_names: dict[Hashable, Sequence[str]] = field(default_factory=dict)
    """For each class and what it holds: the names that its members had in the first call."""

    def __post_init__(self) -> None:
        for level in reversed(self.outline.levels):
            self.bodies |= {call: Body(call, self) for call in level}
            for call in sorted(level, key=lambda call: -len(self.bodies[call].entries)):
                self.template_of[call] = self.templates.add(self.bodies[call])

    @property
    def network(self) -> "Body":
        return self.bodies[self.outline.tree.root]


class Body:
    """The contents of one call. Those of the calls inside it must be known already."""

    def __init__(self, call: ModuleCall, folding: Folding) -> None:
        self.call = call
        self._folding = folding
        self._tree = folding.outline.tree
        self._parts = folding.outline.members[call]
        self._starts = [self._tree.start(part) for part in self._parts]
        self.inputs = self._named_inputs()
        """The tensors that it needs from outside, and what it calls each."""
        self.result = self._tree.result(call)
        self.read: set[str] = set()
        """The entries whose outputs are read from outside, besides the result."""

        members = list(map(self._member, self._parts, self._member_names()))
        self.values: Hashable = hash(tuple((member.name, member.values) for member in members))
        """Equal for two calls where all their settings are."""
        into_runs = runs if folding.allows_repeats else alone
        found = list(into_runs(members))
        self._lengths = {run.name: len(run.members) for run in found if run.is_repeat}
        self._places = dict(_places(found))
        self.entries = {run.name: self._entry(run) for run in found}
        self.result_reference = self.reference(self.result)

    def structure(self) -> Hashable:
        entries = tuple(entry.structure() for entry in self.entries.values())
        return self.call.type, len(self.inputs), entries, self.result_reference

    def _member_names(self) -> Sequence[str]:
        """Their own names, unless each call of the class has new ones, as Keras gives them."""
        unique = UniqueNames(self.inputs.values())
        own = [unique.take(local_name(part.name, self.call)) for part in self._parts]
        if 2 * sum(map(self._tree.has_rare_name, self._parts)) <= len(own):
            return own
        contents = (self.call.type, len(self.inputs), tuple(map(self._type_of, self._parts)))
        return self._folding.first_names.setdefault(contents, own)

    def _type_of(self, part: Part) -> str | Template:
        if isinstance(part, ModuleCall):
            return self._folding.template_of[part]
        return part.type

    def _named_inputs(self) -> dict[Value, str]:
        if self.call is self._tree.root:
            return {value: value.name for value in self._tree.graph.inputs}
        nodes = self._tree.nodes(self.call)
        # What flows through the call comes first, as a repeat passes only that from copy to copy.
        needed = [x for node in nodes for x in node.inputs if not x.is_stored]
        needed += [x for node in nodes for x in self._needs(node)]
        outer = dict.fromkeys(x for x in needed if not self._tree.holds(self.call, x.producer))
        names = ["input", *(f"input{n}" for n in range(2, len(outer) + 1))]
        return dict(zip(outer, names, strict=False))

    def _needs(self, node: Node) -> Iterator[Value]:
        yield from node.operands
        yield from self._folding.forms[node].measured
        if not node.shares:
            yield from node.borrowed.values()

    def _member(self, part: Part, name: str) -> Member:
        kind: Hashable = None
        if isinstance(part, ModuleCall):
            body = self._folding.bodies[part]
            if part not in self._folding.outline.twins:
                kind = self._folding.template_of[part]
            return Member(
                name=name,
                part=part,
                kind=kind,
                values=body.values,
                inputs=list(body.inputs),
                result=body.result,
            )
        form = self._folding.forms[part]
        if not (part.like or part.borrowed or part.computed):
            kind = (part.type, form.forms)
        return Member(
            name=name,
            part=part,
            kind=kind,
            values=repr([*form.values.values()]),
            inputs=part.inputs,
            result=part.output,
        )

    def _entry(self, run: MemberRun) -> FoldedEntry:
        first = run.members[0].part
        forms: tuple[tuple[str, Form], ...] = ()
        if isinstance(first, ModuleCall):
            wiring = EntryWiring(sources=tuple(map(self.reference, run.members[0].inputs)))
            if twin := self._folding.outline.twins.get(first):
                wiring = wiring._replace(lender=self._places[twin])
        else:
            forms, wiring = self._folding.forms[first].forms, self._layer_wiring(first)
        return FoldedEntry(
            name=run.name,
            type=self._type_of(first),
            forms=forms,
            wiring=wiring,
            is_repeat=run.is_repeat,
            copies=[member.part for member in run.members],
        )

    def _layer_wiring(self, node: Node) -> EntryWiring:
        wiring = EntryWiring(
            sources=tuple(self._sources(node)),
            measured=tuple(map(self.reference, self._folding.forms[node].measured)),
        )
        if node.like:
            wiring = wiring._replace(like=self.reference(node.like))
        if node.shares is None:
            borrowed = tuple((name, self.reference(x)) for name, x in node.borrowed.items())
            return wiring._replace(borrowed=borrowed)
        if node in self._folding.outline.in_twins:
            return wiring
        return wiring._replace(lender=self._layer_reference(node.shares))

    def _sources(self, node: Node) -> Iterator[Reference]:
        """A layer's inputs, with a `*` where it takes the same tensor from each copy in turn."""
        numbered = [self._numbered_reference(value) for value in node.inputs]
        is_in_block = self.call is not self._tree.root
        if is_in_block and is_symmetric(node) and node.inputs[0] in self.inputs:
            # With the branch first, a use that has no shortcut can pass the branch on.
            numbered.reverse()
        position = 0
        while position < len(numbered):
            first = numbered[position]
            copies = 0
            if first.copy == "0":
                copies = self._lengths[first.head]
            may_gather = copies > 1 or (copies == 1 and node.type in _GATHERING_KINDS)
            if may_gather and _counts_up(numbered[position : position + copies], copies):
                yield first._replace(copy=EVERY_COPY)
                position += copies
            else:
                yield self._shortened(first)
                position += 1

    def reference(self, value: Value) -> Reference:
        """The shortest name that a tensor has here."""
        return self._shortened(self._numbered_reference(value))

    def full_path(self, value: Value) -> str:
        """The name of a tensor by way of the very layer that makes it."""
        if value in self.inputs:
            return self.inputs[value]
        layer = str(self._layer_reference(value.producer))
        return str(Reference(layer, tail=value.port))

    def _shortened(self, reference: Reference) -> Reference:
        """A repeat's name alone means the result of its last copy."""
        is_last = reference.copy == str(self._lengths.get(reference.head, 0) - 1)
        if is_last and not reference.tail:
            return reference._replace(copy="")
        return reference

    def _numbered_reference(self, value: Value) -> Reference:
        if value in self.inputs:
            return Reference(self.inputs[value])
        part = self._holder(value.producer)
        if isinstance(part, Node):
            return self._places[part]._replace(tail=value.port)
        inner = self._folding.bodies[part]
        if value is inner.result:
            return self._places[part]
        inside = inner._numbered_reference(value)
        if inside == Reference(inside.head):
            inner.read.add(inside.head)
        return self._places[part]._replace(tail=str(inside))

    def _layer_reference(self, node: Node) -> Reference:
        part = self._holder(node)
        if isinstance(part, Node):
            return self._places[part]
        inner = self._folding.bodies[part]
        return self._places[part]._replace(tail=str(inner._layer_reference(node)))

    def _holder(self, node: Node) -> Part:
        """The member that is this layer, or that has it inside."""
        return self._parts[bisect_right(self._starts, self._tree.position(node)) - 1]


def _places(found: Iterable[MemberRun]) -> Iterator[tuple[Part, Reference]]:
    for run in found:
        for index, member in enumerate(run.members):
            copy = str(index) if run.is_repeat else ""
            yield member.part, Reference(run.name, copy)


def _counts_up(references: Sequence[Reference], copies: int) -> bool:
    """Whether these are the same tensor of each of a repeat's copies, in order."""
    first = references[0]
    return len(references) == copies and all(
        reference == first._replace(copy=str(index)) for index, reference in enumerate(references)
    )
