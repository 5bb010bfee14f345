"""From a folding to the tables of a spec."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from convplan.folding.bodies import Body, FoldedEntry, Folding
from convplan.folding.calls import ModuleCall, Part
from convplan.folding.forms import Blank, FixedSetting, Form, Formula, Setting
from convplan.folding.names import identifier
from convplan.folding.series import series_term
from convplan.folding.templates import Template
from convplan.folding.variables import (
    Column,
    Expression,
    Purpose,
    Term,
    Variable,
    Variables,
    is_same,
    operand,
)
from convplan.folding.wiring import EVERY_COPY, EntryWiring, Reference
from convplan.graph.nodes import Node
from convplan.spec.describe import describe_network, sources_value
from convplan.spec.source import Document
from convplan.unique_names import UniqueNames

Copies = Sequence[Sequence[Part]]
"""What a table stands for in each use of its block: nothing where it is off."""

_MOST_UNROLLED = 5
_MOST_CHANGING = 3
"""A short repeat in which more arguments change reads better with a line for each copy."""


def write(folding: Folding) -> Document:
    """The spec: the network's own layers, and then its blocks from the outermost inwards."""
    *templates, network = folding.templates.all
    graph = folding.outline.tree.graph
    names = _block_names(templates, kinds={node.type for node in graph.nodes})
    writers: dict[Template, _BlockWriter] = {}
    for template in folding.templates.all:
        writers[template] = _BlockWriter(template, folding, names, writers)
    document = describe_network(graph, writers[network].layers, folding.network.full_path)
    if templates:
        document["blocks"] = {names[one]: writers[one].block() for one in reversed(templates)}
    return document


def _block_names(templates: Sequence[Template], kinds: set[str]) -> dict[Template, str]:
    """Each is named for its class. In any letter case, a block would hide a kind of its name."""
    taken = UniqueNames(kinds)
    names = {}
    for template in sorted(templates, key=lambda template: -len(template.uses)):
        wanted = identifier(template.fullest.call.type)
        if wanted.lower() in kinds:
            wanted += "_block" if wanted.islower() else "Block"
        suffix = taken.take(wanted.lower())[len(wanted) :]
        names[template] = wanted + suffix
    return names


class _BlockWriter:
    """Writes a template's entries. `writers` has those of the templates that it uses."""

    def __init__(
        self,
        template: Template,
        folding: Folding,
        names: Mapping[Template, str],
        writers: Mapping[Template, "_BlockWriter"],
    ) -> None:
        self._uses, self._body = template.uses, template.fullest
        self._folding, self._names, self._writers = folding, names, writers
        self._use_numbers = {use.call: number for number, use in enumerate(template.uses)}
        self._variables = Variables()
        self._constant_modules = set.intersection(
            *(set(map(_module, use.entries)) for use in self._uses)
        )
        self._unrolled: dict[str, int] = {}
        """The repeats that are written copy by copy, and their lengths."""
        self._previous = Reference(next(iter(self._body.inputs.values()), "input"))
        self.layers: list[Document] = []
        for entry in self._body.entries.values():
            self._add_entry(entry)

    def block(self) -> Document:
        block: Document = {}
        if len(self._body.inputs) > 1:
            block["inputs"] = list(self._body.inputs.values())
        if self._variables.all:
            block["vars"] = {variable.name: variable.default for variable in self._variables.all}
        # What lies deeper is read by its path, and may not be there in every use.
        read = [name for name in self._body.entries if any(name in x.read for x in self._uses)]
        references = [self._body.result_reference, *map(Reference, read)]
        outputs = list(dict.fromkeys(map(self._written, references)))
        if outputs != [self._previous]:
            block["outputs"] = list(map(str, outputs))
        return block | {"layers": self.layers}

    def _written(self, reference: Reference) -> Reference:
        """An unrolled repeat has no name of its own, so its last copy stands for it."""
        if reference.head in self._unrolled and not reference.copy:
            return reference._replace(copy=str(self._unrolled[reference.head] - 1))
        return reference

    def _written_sources(self, sources: Sequence[Reference]) -> Iterator[Reference]:
        for source in sources:
            if source.head in self._unrolled and source.copy == EVERY_COPY:
                yield from (
                    source._replace(copy=str(n)) for n in range(self._unrolled[source.head])
                )
            else:
                yield source

    def _add_entry(self, entry: FoldedEntry) -> None:
        copies = [_copies_in(use, entry.name) for use in self._uses]
        wiring = entry.wiring.changed(self._written)
        wiring = wiring._replace(sources=tuple(self._written_sources(wiring.sources)))
        if not entry.is_repeat or not self._is_better_unrolled(entry, copies):
            self._add_table(Reference(entry.name), entry, wiring, copies)
            return
        self._unrolled[entry.name] = len(entry.copies)
        for index in range(len(entry.copies)):
            one_copy = [parts[index : index + 1] for parts in copies]
            self._add_table(Reference(entry.name, str(index)), entry, wiring, one_copy)
            wiring = wiring._replace(sources=(self._previous, *wiring.sources[1:]))

    def _is_better_unrolled(self, entry: FoldedEntry, copies: Copies) -> bool:
        length = len(entry.copies)
        if length > _MOST_UNROLLED or any(len(parts) not in (0, length) for parts in copies):
            return False
        if length == 1:
            return True
        if isinstance(entry.type, str):
            return False
        inner = self._writers[entry.type]
        changing = [
            variable
            for variable in inner._variables.all
            if any(map(_changes_often, inner._values(variable, copies)))
        ]
        return len(changing) > _MOST_CHANGING

    def _add_table(
        self, name: Reference, entry: FoldedEntry, wiring: EntryWiring, copies: Copies
    ) -> None:
        table: Document = {"type": self._type_name(entry), "name": str(name)}
        if wiring.sources and wiring.sources != (self._previous,):
            table["from"] = sources_value(list(map(str, wiring.sources)))
        if entry.is_repeat and not name.copy:
            lengths = [len(parts) or None for parts in copies]
            purpose = Purpose(name="depth", entry=entry.name, key="repeat")
            table["repeat"] = _value(self._variables.term(lengths, purpose))
        if isinstance(entry.type, str):
            table |= self._settings(entry, wiring, copies)
        else:
            table |= self._arguments(entry, self._writers[entry.type], copies)
        if wiring.like:
            table["like"] = str(wiring.like)
        if wiring.lender:
            table["weights_from"] = str(wiring.lender)
        if wiring.borrowed:
            table["weights_from"] = {weight: str(tensor) for weight, tensor in wiring.borrowed}
        if not all(copies):
            purpose = Purpose(name=self._flag_name(entry.name), entry=entry.name, key="when")
            table["when"] = _value(self._variables.term(list(map(bool, copies)), purpose))
        self.layers.append(table)
        self._previous = name

    def _type_name(self, entry: FoldedEntry) -> str:
        if isinstance(entry.type, Template):
            return self._names[entry.type]
        return entry.type

    def _flag_name(self, entry_name: str) -> str:
        """`has_downsample` for `downsample.0`, where some use has none of that module."""
        module = _module(entry_name)
        if module.isdigit() or module in self._constant_modules:
            return f"has_{entry_name}"
        return f"has_{module}"

    def _values(self, variable: Variable, copies: Copies) -> list[Column]:
        """What one of this block's vars is in each of these calls of it."""
        return [
            [
                variable.column[self._use_numbers[part]]
                for part in parts
                if isinstance(part, ModuleCall)
            ]
            for parts in copies
        ]

    def _arguments(self, entry: FoldedEntry, inner: "_BlockWriter", copies: Copies) -> Document:
        arguments = {}
        for variable in inner._variables.all:
            purpose = Purpose(name=variable.name, entry=entry.name, key=variable.key)
            term = series_term(inner._values(variable, copies), self._variables, purpose)
            goes_unsaid = variable.has_usual_value and is_same(term, variable.default)
            if term is not None and not goes_unsaid:
                arguments[variable.name] = _value(term)
        return arguments

    def _settings(self, entry: FoldedEntry, wiring: EntryWiring, copies: Copies) -> Document:
        forms = [
            [self._folding.forms[part] for part in parts if isinstance(part, Node)]
            for parts in copies
        ]
        defaults = forms[0][0].defaults
        terms: dict[Blank, Term] = {}
        for blank in forms[0][0].values:
            values = [[form.values[blank] for form in use] for use in forms]
            name = "size" if blank.key == "shape" else blank.key
            purpose = Purpose(name=name, entry=entry.name, key=blank.key)
            term = series_term(values, self._variables, purpose)
            assert term is not None, "the fullest use has every entry"
            terms[blank] = term
        tensors = list(map(str, wiring.measured))
        settings = {key: _filled_in(form, terms, tensors) for key, form in entry.forms}
        return {key: value for key, value in settings.items() if value != defaults.get(key)}


def _copies_in(body: Body, name: str) -> Sequence[Part]:
    if name not in body.entries:
        return ()
    return body.entries[name].copies


def _changes_often(values: Column) -> bool:
    """False where only the first copy differs, which an expression says plainly."""
    return len({repr(value) for value in values[1:] if value is not None}) > 1


def _module(entry_name: str) -> str:
    return entry_name.partition(".")[0]


def _value(term: Term | None) -> Setting | None:
    return str(term) if isinstance(term, Expression) else term


def _filled_in(form: Form, terms: Mapping[Blank, Term], tensors: Sequence[str]) -> Any:
    if isinstance(form, Blank):
        return _value(terms[form])
    if isinstance(form, FixedSetting):
        return form.value
    if isinstance(form, Formula):
        numbers = [operand(terms[blank]) for blank in form.blanks]
        return str(Expression(form.text.format(*numbers, tensors=tensors)))
    return [_filled_in(item, terms, tensors) for item in form]
