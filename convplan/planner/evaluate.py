"""Evaluating and validating an entry's keys, for one copy of it."""

from typing import Any

from convplan.diagnostics import Diagnostic, Location, SpecError
from convplan.graph.formulas import (
    Computed,
    Size,
    Unavailable,
    has_sizes,
    map_sizes,
    present_value,
)
from convplan.layers import Layer
from convplan.planner.expansion import Site
from convplan.planner.faults import Faults, Poisoned
from convplan.spec.aliases import Kind
from convplan.spec.entry import Entry
from convplan.spec.expressions import ExpressionError, Formula, Vars, compile_value
from convplan.spec.model import WIRING, Block, Var
from convplan.spec.source import Document
from convplan.text import quoted, suggest
from convplan.values import WrongValue, parse, wrong_value


class Evaluator:
    """Turns the keys of an entry into values and layers, and records what is wrong with them."""

    def __init__(self, faults: Faults) -> None:
        self.faults = faults
        self.met_sizes = False
        """True once an expression has asked for a shape. Until then no value can hold a Size."""
        # Networks repeat themselves, so each distinct thing is validated once.
        self._layers: dict[str, Layer] = {}
        self._sound_uses: set[tuple[Entry, str]] = set()

    def compute(self, formula: Formula, variables: Vars, site: Site, at: Location) -> Any:
        """An expression's value; None where it has none."""
        try:
            return formula(variables)
        except ExpressionError as error:
            self.faults.within(site, [Diagnostic("bad-expression", error.message, at, error.help)])
        except Unavailable:
            self.faults.graph.lost_values = True
        return None

    def wiring(self, site: Site, key: str) -> Any:
        """The value of one of the keys of every layer, which the entry must have."""
        entry = site.entry
        if key in entry.parsed:
            return entry.parsed[key]
        value, formula = entry.wiring[key], entry.formulas.get(key)
        if formula:
            value = self.compute(formula, site.frame.vars, site, (*entry.location, key))
            value = self._decided(value, key)
            if key == "when" and isinstance(value, bool):
                return value
        try:
            parsed = parse(WIRING[key], value)
        except WrongValue as error:
            raise self.faults.within(
                site, [wrong_value(key, value, error, entry.locate(key))]
            ) from None
        if not formula:
            entry.parsed[key] = parsed
        return parsed

    def _decided(self, value: Any, key: str) -> Any:
        """A computed value in plain numbers: these keys decide what the graph is."""
        if value is None:
            raise Poisoned
        try:
            if key == "when" and isinstance(value, int | float | Size):
                return bool(value)  # as in Python: "${index % 2}"
            if not self.met_sizes:
                return value
            if key == "expect":
                return present_value(value)
            return map_sizes(value, Size.pinned)
        except Unavailable:
            self.faults.graph.lost_values = True
            raise Poisoned from None

    def _settings(self, site: Site) -> Document:
        entry = site.entry
        if not entry.formulas:
            return entry.settings
        values = entry.settings.copy()
        for key, formula in entry.formulas.items():
            if key in values:
                values[key] = self.compute(formula, site.frame.vars, site, (*entry.location, key))
        return values

    def bind(
        self, variables: Vars, defaults: Document, given: Document, at: Location, site: Site
    ) -> None:
        """Add vars to those in reach. A default may be an expression of the vars before it."""
        variables.update(given)
        for name, value in defaults.items():
            if name not in given:
                if formula := compile_value(value):
                    value = self.compute(formula, variables, site, (*at, name))
                variables[name] = value

    def arguments(self, use: Site, name: str, block: Block) -> tuple[Document, bool]:
        """A use's arguments, and whether the block declares them all."""
        entry = use.entry
        if (entry, name) in self._sound_uses:
            return self._settings(use), True
        unknown = [key for key in entry.settings if key not in block.vars]
        for key, value in entry.settings.items():
            at = (*entry.location, key)
            if key in unknown:
                help = suggest(key, [*block.vars, *WIRING], "arguments and keys")
                message = f'the block "{name}" has no argument {quoted(key)}'
                self.faults.within(use, [Diagnostic("unknown-key", message, at, help, on_key=True)])
            try:
                parse(Var, value)
            except WrongValue as error:
                raise self.faults.within(use, [wrong_value(key, value, error, at)]) from None
        if not unknown:
            self._sound_uses.add((entry, name))
        return self._settings(use), not unknown

    def layer(self, site: Site, kind: Kind) -> tuple[Layer | None, Computed | None]:
        """The layer's settings, and the formulas of those that follow other tensors' sizes."""
        values = self._settings(site)
        formulas = {}
        if self.met_sizes:
            formulas = {
                key: values[key]
                for key in site.entry.formulas
                if key in values and has_sizes(values[key])
            }
        if not formulas:
            return self._validated(site, kind, values), None
        present = {key: present_value(value) for key, value in formulas.items()}
        by_key = {kind.keys.get(key.lower(), key): value for key, value in formulas.items()}
        return self._validated(site, kind, values | present), Computed(by_key)

    def _validated(self, site: Site, kind: Kind, values: Document) -> Layer | None:
        entry = site.entry
        try:
            # Unlike ==, a value's spelling tells true from 1.
            key = f"{kind.name}{id(kind)}{values}"
        except (RecursionError, ValueError):  # nested or long past what Python will spell
            key = str(entry.location)
        if key not in self._layers:
            try:
                self._layers[key] = entry.build(kind, values, site.name)
            except SpecError as error:
                lost = {(*entry.location, k) for k in entry.formulas if values.get(k, 0) is None}
                news = (d for d in error.diagnostics if d.location not in lost or d.on_key)
                self.faults.within(site, news)
                return None
        return self._layers[key]
