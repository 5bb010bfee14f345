"""Gathering the calls that one block can stand for."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from convplan.folding.wiring import Reference

if TYPE_CHECKING:
    from convplan.folding.bodies import Body

_MOST_TRIED = 8
"""Of a class's templates, in looking for a fuller one. Trying all could take quadratic time."""
_NOTHING = Reference("")


@dataclass(eq=False)
class Template:
    """A block, and the calls that are its uses. The first has all of the block's entries."""

    uses: list["Body"]

    @property
    def fullest(self) -> "Body":
        return self.uses[0]


class Templates:
    """All of a network's templates. Each comes after those that it uses."""

    def __init__(self, allows_when: bool) -> None:
        self.all: list[Template] = []
        self._allows_when = allows_when
        self._by_structure: dict[Hashable, Template] = {}
        self._by_class: dict[str, list[Template]] = {}

    def add(self, body: "Body") -> Template:
        """The template of a call. Give calls with more entries first."""
        structure = body.structure()
        template = self._by_structure.get(structure) or self._fuller(body)
        if template is None:
            template = Template(uses=[])
            self.all.append(template)
            self._by_class.setdefault(body.call.type, []).append(template)
        self._by_structure[structure] = template
        template.uses.append(body)
        return template

    def _fuller(self, body: "Body") -> Template | None:
        if self._allows_when:
            for template in self._by_class.get(body.call.type, [])[-_MOST_TRIED:]:
                if _is_part_of(body, template.fullest):
                    return template
        return None


def _is_part_of(body: "Body", full: "Body") -> bool:
    """Whether `when` can make a body of a fuller one: an entry that is off passes its input on."""
    if len(body.inputs) != len(full.inputs) or 2 * len(body.entries) < len(full.entries):
        return False
    if [name for name in full.entries if name in body.entries] != list(body.entries):
        return False
    passed_on: dict[str, Reference] = {}

    def followed(reference: Reference) -> Reference:
        if reference.head not in passed_on:
            return reference
        if reference.copy or reference.tail:
            return _NOTHING
        return passed_on[reference.head]

    for name, entry in full.entries.items():
        wiring = entry.wiring.changed(followed)
        if name in body.entries:
            if body.entries[name].structure() != entry._replace(wiring=wiring).structure():
                return False
        elif not wiring.sources:
            passed_on[name] = _NOTHING
        else:
            # The first source is looked up even where the entry is off.
            first = entry.wiring.sources[0]
            if first.copy or (first.tail and first.head in passed_on):
                return False
            passed_on[name] = wiring.sources[0]
    return followed(full.result_reference) == body.result_reference
