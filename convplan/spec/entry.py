"""One item of a `layers` list, read once however often it is expanded."""

from collections.abc import Mapping, Sequence, Set
from typing import Any

from convplan.diagnostics import Diagnostic, Location, SpecError
from convplan.graph.nodes import Origin
from convplan.layers import Layer
from convplan.spec.aliases import KEYS, Kind
from convplan.spec.expressions import Formula, compile_value
from convplan.spec.model import WIRING
from convplan.spec.source import Document
from convplan.values import validate


class Entry(Origin):
    __slots__ = ("formulas", "location", "parsed", "settings", "siblings", "wiring")

    def __init__(self, raw: Mapping[str, Any], location: Location) -> None:
        self.location = location
        self.wiring: Document = {}  # the keys of every layer
        self.settings: Document = {}  # the kind's own keys, or the block's arguments
        self.formulas: dict[str, Formula] = {}
        self.parsed: Document = {}  # those of `wiring` that are fixed, once validated
        self.siblings: Set[str] = frozenset()  # the names given in its list
        for key, value in zip(map(str, raw), raw.values(), strict=True):
            if key not in WIRING and key.lower() in WIRING and key.lower() not in raw:
                key = key.lower()
            if key in WIRING:
                self.wiring[key] = value
            else:
                self.settings[key] = value
            if type(value) is not int and (formula := compile_value(value)):
                self.formulas[key] = formula

    def __reduce__(self) -> tuple[Any, ...]:
        # Formulas are closures, which can't be pickled but can be compiled again.
        return Entry, (self.wiring | self.settings, self.location)

    def placed(self, found: Diagnostic, key: str | None) -> Diagnostic:
        return found._replace(location=self.locate(key))

    def written(self, key: str) -> str:
        """The spelling that this entry has for a key."""
        return next((k for k in self.settings if key in (k.lower(), KEYS.get(k.lower()))), key)

    def locate(self, key: str | None) -> Location:
        """The location of a key; of `type` where the key is left out."""
        if key is None:
            return self.location
        key = self.written(key)
        if key not in self.settings and key not in self.wiring:
            key = "type"
        return (*self.location, key)

    def build(self, kind: Kind, values: Document, name: str) -> Layer:
        """Validate evaluated settings as a layer of this kind, or raise SpecError."""
        data: Document = {"type": kind.name}
        spelled: dict[str, str] = {}
        for written, value in values.items():
            key = kind.keys.get(written.lower(), written)
            if key in data:
                message = f"{name} gives {key} twice, as {spelled[key]} and as {written}"
                at = (*self.location, written)
                raise SpecError([Diagnostic("conflicting-keys", message, at, "keep only one")])
            data[key], spelled[key] = value, written
        try:
            return validate(kind.model, kind.completed(data), self.location, name, tuple(WIRING))
        except SpecError as error:
            raise SpecError(self._as_spelled(d, spelled) for d in error.diagnostics) from None

    def _as_spelled(self, found: Diagnostic, spelled: Mapping[str, str]) -> Diagnostic:
        """A finding about a key, moved to the spelling that this entry has for it."""
        inside = found.location[len(self.location) :]
        if not inside:
            return found
        return found._replace(location=(*self.location, spelled.get(str(inside[0]), "")))


def read_entries(raws: Sequence[Any], owner: Location) -> list[Entry]:
    """The entries of a `layers` list. An item that is not a table gives an empty one."""
    entries = [
        Entry(raw if isinstance(raw, dict) else {}, (*owner, "layers", index))
        for index, raw in enumerate(raws)
    ]
    names = {name for entry in entries if isinstance(name := entry.wiring.get("name"), str)}
    for entry in entries:
        entry.siblings = names
    return entries
