"""Recording the errors of one expansion, once for each place in the text."""

from collections.abc import Iterable

from convplan.diagnostics import Diagnostic, LayerError, Location, SpecError
from convplan.geometry import Shape
from convplan.graph.nodes import Node
from convplan.planner.expansion import Expansion, Site

MAX_ERRORS = 1000


class Poisoned(Exception):
    """The entry can't be expanded. The reason has been recorded."""


class Faults:
    """Methods that return Poisoned leave it to the caller to raise it, or else to go on."""

    def __init__(self, graph: Expansion) -> None:
        self.graph = graph
        self._seen: set[tuple[Location, str, str | None]] = set()

    def add(self, found: Diagnostic) -> None:
        # Missing keys all point at their table, so only their help tells them apart.
        help = found.help if found.rule == "missing-key" else None
        key = found.location, found.rule, help
        if key in self._seen:
            return
        self._seen.add(key)
        self.graph.errors.append(found)
        if len(self._seen) >= MAX_ERRORS:
            message = f"checking stopped after {MAX_ERRORS:,} errors"
            raise SpecError([Diagnostic("too-large", message, found.location, "mend those first")])

    def fault(self, site: Site, rule: str, message: str, key: str | None, help: str) -> Poisoned:
        self.add(site.as_node().finding(rule, message, key, help))
        return Poisoned()

    def within(self, site: Site, found: Iterable[Diagnostic]) -> Poisoned:
        """Record findings as this layer's, with the uses of blocks that led to it."""
        related = site.frame.scope.related
        for diagnostic in found:
            self.add(diagnostic._replace(layer=site.name or None, related=related))
        return Poisoned()

    def shape_error(self, node: Node, error: LayerError, shapes: tuple[Shape, ...]) -> None:
        self.add(self.graph.explain(node, error, shapes))
