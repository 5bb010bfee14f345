"""Naming layers, and finding what a name or a type refers to."""

from itertools import islice

from convplan.diagnostics import Diagnostic, SpecError
from convplan.graph.formulas import Unavailable
from convplan.graph.nodes import Value, failed_value
from convplan.planner.expansion import Site
from convplan.planner.faults import Faults, Poisoned
from convplan.spec.aliases import Kind, find_kind, is_spelled_as_keras, unknown_type_help
from convplan.spec.expressions import ExpressionError
from convplan.text import quoted, suggest

MAX_NAME = 1000
_MOST_COMPARED = 500  # recent names, in looking for the one that was meant


class NameResolver:
    """The names of one expansion: those that layers take, and those that they mention."""

    def __init__(self, faults: Faults) -> None:
        self.faults = faults
        self.paths = faults.graph.names
        self.spec = faults.graph.request.spec
        self.members: dict[str, list[str]] = {}
        """What `NAME.*` stands for: a repeat's copies, or a layer's or a block's outputs."""
        self._meanings: dict[str, str | Kind | None] = {}
        lists = [self.spec.network.layers, *(block.layers for block in self.spec.blocks.values())]
        self._keras = is_spelled_as_keras(lists)

    def meaning(self, spelling: str) -> str | Kind | None:
        """The block's name or the kind that a `type` stands for. A block hides a kind."""
        if spelling not in self._meanings:
            block = self.spec.block_named(spelling)
            self._meanings[spelling] = block or find_kind(spelling, self._keras)
        return self._meanings[spelling]

    def unknown_type(self, site: Site, spelling: str) -> Poisoned:
        help = unknown_type_help(spelling, self.spec.blocks)
        message = f"there is no kind of layer or block called {quoted(spelling)}"
        found = Diagnostic("unknown-type", message, site.entry.locate("type"), help)
        return self.faults.within(site, [found])

    def stem(self, site: Site) -> str:
        """What an entry is counted as. A fault in its type is reported only if it is wanted."""
        entry = site.entry
        try:
            formula = entry.formulas.get("type")
            spelling = formula(site.frame.vars) if formula else entry.wiring.get("type")
        except (ExpressionError, Unavailable):
            return "layer"
        if not isinstance(spelling, str):
            return "layer"
        meaning = self.meaning(spelling) or spelling
        return meaning if isinstance(meaning, str) else meaning.name

    def automatic(self, site: Site, counts: dict[str, int]) -> str:
        """The type and its count, or the next count that no other layer has taken."""
        prefix, stem = site.frame.prefix, site.type
        while True:
            name = f"{stem}{counts[stem]}"
            if name not in site.entry.siblings and prefix + name not in self.paths:
                return name
            counts[stem] += 1

    def claim(self, site: Site) -> None:
        if site.name in self.paths:
            message = "is already the name of a layer or input"
            help = "give each layer its own name"
            raise self.faults.fault(site, "duplicate-name", message, "name", help)
        if len(site.name) > MAX_NAME:
            message = f"a layer's name is over {MAX_NAME:,} characters long"
            raise SpecError(
                [Diagnostic("too-large", message, site.entry.locate("name"), "shorten it")]
            )

    def find(self, path: str) -> Value | None:
        """The tensor with this full name, which may be a layer's weight."""
        if path in self.paths:
            return self.paths[path]
        owner_path, _, weight = path.rpartition(".")
        owner = self.paths.get(owner_path)
        if owner and owner.producer.name == owner_path and weight in owner.producer.arrays():
            return owner.producer.weight(weight)
        return None

    def resolve(self, name: str, site: Site, key: str) -> Value:
        """The tensor that a name in this layer's key means; one with no shape if there is none."""
        prefix = site.frame.prefix
        if found := self.find(prefix + name):
            return found
        for outer_name in (name.partition(".")[0], name.rpartition(".")[0]):
            outer = self.paths.get(prefix + outer_name)
            if outer and outer.shape is None:  # a path into a block or a layer that failed
                return outer
        message = f"names {quoted(name)}, but no earlier layer or input is called that"
        self.faults.fault(site, "unknown-name", message, key, self._advice(name, site))
        return failed_value(name)

    def resolve_all(self, name: str, site: Site, key: str) -> list[Value]:
        """As `resolve`, but a `*` in the name stands for every copy or every output."""
        path = site.frame.prefix + name
        if ".*" in name and path not in self.paths and (found := self._matches(path)):
            return found
        return [self.resolve(name, site, key)]

    def _matches(self, pattern: str) -> list[Value]:
        head, star, tail = pattern.partition(".*")
        if not star:
            found = self.find(pattern)
            return [found] if found else []
        matches = []
        for member in self.members.get(head, ()):
            if inner := self._matches(member + tail):
                matches += inner
            elif self.paths[member].shape is None:
                # A copy that failed is kept, to silence the reader. One left out by `when` is not.
                matches.append(self.paths[member])
        return matches

    def _advice(self, name: str, site: Site) -> str:
        prefix, siblings = site.frame.prefix, site.entry.siblings
        if name in siblings:
            return f"{name} does not come before this layer; move it up"
        if prefix and name in self.paths:
            return "names are local to a block; pass it in through the block's inputs"
        recent = islice(reversed(self.paths), _MOST_COMPARED)
        local = [path.removeprefix(prefix) for path in recent if path.startswith(prefix)]
        choices = [n for n in reversed(local) if "." in name or "." not in n or n in siblings]
        return suggest(name, choices, "names")
