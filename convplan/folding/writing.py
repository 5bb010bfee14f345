"""From a folding to the tables of a spec."""

from collections.abc import Mapping, Sequence
from typing import Any

from convplan.folding.bodies import Body, Entry, Folding
from convplan.folding.calls import Call, Part
from convplan.folding.forms import Blank, Fixed, Form, Formula, Setting
from convplan.folding.names import UniqueNames, identifier
from convplan.folding.series import series_term
from convplan.folding.templates import Template
from convplan.folding.variables import Expression, Purpose, Term, Variables, is_same, operand
from convplan.folding.wiring import Reference, Wiring
from convplan.graph.nodes import Node
from convplan.spec.describe import describe_network, sources_value
from convplan.spec.source import Document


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
        wanted = identifier(template.fullest.call.group.type)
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
        self._single_copies = {
            name
            for name, entry in self._body.entries.items()
            if entry.is_repeat and max(map(len, self._copies(entry))) == 1
        }
        self.layers: list[Document] = []
        previous = Reference(next(iter(self._body.inputs.values()), "input"))
        for entry in self._body.entries.values():
            self.layers.append(self._entry(entry, previous))
            previous = Reference(entry.name)
        self._last = previous

    def block(self) -> Document:
        block: Document = {}
        if len(self._body.inputs) > 1:
            block["inputs"] = list(self._body.inputs.values())
        if self._variables.all:
            block["vars"] = {variable.name: variable.default for variable in self._variables.all}
        # What lies deeper is read by its path, and may not be there in every use.
        read = [name for name in self._body.entries if any(name in x.read for x in self._uses)]
        outputs = dict.fromkeys([self._body.result_reference, *map(Reference, read)])
        if list(outputs) != [self._last]:
            block["outputs"] = [str(self._written(reference)) for reference in outputs]
        return block | {"layers": self.layers}

    def _copies(self, entry: Entry) -> list[Sequence[Part]]:
        """What an entry stands for in each use: nothing where it is off."""
        return [_copies_in(use, entry.name) for use in self._uses]

    def _written(self, reference: Reference) -> Reference:
        """A repeat that never has a second copy is written as its first."""
        return reference._replace(copy="0") if reference.head in self._single_copies else reference

    def _entry(self, entry: Entry, previous: Reference) -> Document:
        copies = self._copies(entry)
        table: Document = {
            "type": entry.type if isinstance(entry.type, str) else self._names[entry.type],
            "name": str(self._written(Reference(entry.name))),
        }
        wiring = entry.wiring.changed(self._written)
        if wiring.sources and entry.wiring.sources != (previous,):
            table["from"] = sources_value(list(map(str, wiring.sources)))
        if entry.is_repeat and entry.name not in self._single_copies:
            lengths = [len(parts) or None for parts in copies]
            purpose = Purpose(name="depth", entry=entry.name, key="repeat")
            table["repeat"] = _value(self._variables.term(lengths, purpose))
        if isinstance(entry.type, str):
            table |= self._settings(entry, wiring)
        else:
            table |= self._arguments(entry, self._writers[entry.type])
        if wiring.like:
            table["like"] = str(wiring.like)
        if wiring.lender:
            table["weights_from"] = str(wiring.lender)
        if wiring.borrowed:
            table["weights_from"] = {weight: str(tensor) for weight, tensor in wiring.borrowed}
        if not all(copies):
            purpose = Purpose(name=_flag_name(entry.name), entry=entry.name, key="when")
            table["when"] = _value(self._variables.term(list(map(bool, copies)), purpose))
        return table

    def _arguments(self, entry: Entry, inner: "_BlockWriter") -> Document:
        numbers = [
            [inner._use_numbers[part] for part in parts if isinstance(part, Call)]
            for parts in self._copies(entry)
        ]
        arguments = {}
        for variable in inner._variables.all:
            values = [[variable.column[number] for number in use] for use in numbers]
            purpose = Purpose(name=variable.name, entry=entry.name, key=variable.key)
            term = series_term(values, self._variables, purpose)
            goes_unsaid = variable.has_usual_value and is_same(term, variable.default)
            if term is not None and not goes_unsaid:
                arguments[variable.name] = _value(term)
        return arguments

    def _settings(self, entry: Entry, wiring: Wiring) -> Document:
        forms = [
            [self._folding.forms[part] for part in parts if isinstance(part, Node)]
            for parts in self._copies(entry)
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
    return body.entries[name].copies if name in body.entries else ()


def _flag_name(entry_name: str) -> str:
    """`has_downsample` for `downsample.0`, which is most often off along with its neighbours."""
    words = [word for word in entry_name.split(".") if not word.isdigit()]
    return f"has_{words[0] if words else entry_name}"


def _value(term: Term | None) -> Setting | None:
    return str(term) if isinstance(term, Expression) else term


def _filled_in(form: Form, terms: Mapping[Blank, Term], tensors: Sequence[str]) -> Any:
    if isinstance(form, Blank):
        return _value(terms[form])
    if isinstance(form, Fixed):
        return form.value
    if isinstance(form, Formula):
        numbers = [operand(terms[blank]) for blank in form.blanks]
        return str(Expression(form.text.format(*numbers, tensors=tensors)))
    return [_filled_in(item, terms, tensors) for item in form]
