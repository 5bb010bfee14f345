"""Evaluating and validating an entry's keys, for one copy of it."""

from typing import Any

from convplan.diagnostics import Diagnostic, Location, SpecError
from convplan.layers import Layer
from convplan.planner.faults import Faults, Poisoned
from convplan.planner.graph import Node
from convplan.spec.aliases import Kind
from convplan.spec.entry import Entry
from convplan.spec.expressions import ExpressionError, Formula, Scope, Unavailable, compile_value
from convplan.spec.model import WIRING, Block, Var
from convplan.spec.source import Document
from convplan.text import quoted, suggest
from convplan.values import WrongValue, parse, wrong_value


class Evaluator:
    def __init__(self, faults: Faults) -> None:
        self.faults = faults
        # Networks repeat themselves, so each distinct thing is validated once.
        self._layers: dict[str, Layer] = {}
        self._sound_uses: set[tuple[Entry, str]] = set()

    def _compute(
        self, formula: Formula, scope: Scope, node: Node, owner: Location, key: str
    ) -> Any:
        """An expression's value; None where it has none."""
        try:
            return formula(scope)
        except ExpressionError as error:
            found = Diagnostic("bad-expression", error.message, (*owner, key), error.help)
            self.faults.within(node, [found])
        except Unavailable:
            self.faults.graph.lost_values = True
        return None

    def wiring(self, node: Node, key: str) -> Any:
        """The value of one of the keys of every layer, which the entry must have."""
        entry = node.entry
        if key in entry.parsed:
            return entry.parsed[key]
        value, formula = entry.wiring[key], entry.formulas.get(key)
        if formula:
            value = self._compute(formula, node.frame.scope, node, entry.location, key)
            if value is None:
                raise Poisoned
            if key == "when" and isinstance(value, int | float):
                value = bool(value)  # as in Python: "${index % 2}"
        try:
            parsed = parse(WIRING[key], value)
        except WrongValue as error:
            raise self.faults.within(
                node, [wrong_value(key, value, error, entry.locate(key))]
            ) from None
        if not formula:
            entry.parsed[key] = parsed
        return parsed

    def _settings(self, node: Node) -> Document:
        entry, scope = node.entry, node.frame.scope
        if not entry.formulas:
            return entry.settings
        values = entry.settings.copy()
        for key, formula in entry.formulas.items():
            if key in values:
                values[key] = self._compute(formula, scope, node, entry.location, key)
        return values

    def bind(
        self, scope: Scope, defaults: Document, given: Document, at: Location, node: Node
    ) -> None:
        """Add vars to a scope. A default may be an expression of the vars before it."""
        scope.update(given)
        for name, value in defaults.items():
            if name not in given:
                formula = compile_value(value)
                scope[name] = self._compute(formula, scope, node, at, name) if formula else value

    def arguments(self, use: Node, name: str, block: Block) -> tuple[Document, bool]:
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

    def layer(self, node: Node, kind: Kind) -> Layer | None:
        entry, values = node.entry, self._settings(node)
        try:
            # Unlike ==, a value's spelling tells true from 1.
            key = f"{kind.name}{id(kind)}{values}"
        except (RecursionError, ValueError):  # nested or long past what Python will spell
            key = str(entry.location)
        if key not in self._layers:
            try:
                self._layers[key] = entry.build(kind, values, node.name)
            except SpecError as error:
                lost = {(*entry.location, k) for k in entry.formulas if values.get(k, 0) is None}
                news = (d for d in error.diagnostics if d.location not in lost or d.on_key)
                self.faults.within(node, news)
                return None
        return self._layers[key]
