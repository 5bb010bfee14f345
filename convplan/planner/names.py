"""Naming layers, and finding what a name or a type refers to."""

from itertools import islice

from convplan.diagnostics import Diagnostic, SpecError
from convplan.planner.faults import Faults, Poisoned
from convplan.planner.graph import Node
from convplan.spec.aliases import Kind, find_kind, is_spelled_as_keras, unknown_type_help
from convplan.spec.expressions import ExpressionError, Unavailable
from convplan.text import quoted, suggest

MAX_NAME = 1000
_MOST_COMPARED = 500  # recent names, in looking for the one that was meant


class Names:
    def __init__(self, faults: Faults) -> None:
        self.faults = faults
        self.paths = faults.graph.names
        self.spec = faults.graph.request.spec
        self._meanings: dict[str, str | Kind | None] = {}
        owners = [self.spec.network.layers, *(block.layers for block in self.spec.blocks.values())]
        self._keras = is_spelled_as_keras(owners)

    def meaning(self, spelling: str) -> str | Kind | None:
        """The block's name or the kind that a `type` stands for."""
        if spelling not in self._meanings:
            self._meanings[spelling] = self.spec.block_named(spelling) or find_kind(
                spelling, self._keras
            )
        return self._meanings[spelling]

    def unknown_type(self, node: Node, spelling: str) -> Poisoned:
        help = unknown_type_help(spelling, self.spec.blocks)
        message = f"there is no kind of layer or block called {quoted(spelling)}"
        found = Diagnostic("unknown-type", message, node.entry.locate("type"), help)
        return self.faults.within(node, [found])

    def stem(self, node: Node) -> str:
        """What an entry is counted as. A fault in its type is reported only if it is wanted."""
        entry = node.entry
        try:
            formula = entry.formulas.get("type")
            spelling = formula(node.frame.scope) if formula else entry.wiring.get("type")
        except (ExpressionError, Unavailable):
            return "layer"
        if not isinstance(spelling, str):
            return "layer"
        meaning = self.meaning(spelling) or spelling
        return meaning if isinstance(meaning, str) else meaning.name

    def automatic(self, node: Node, counts: dict[str, int]) -> str:
        """The type and its count, or the next count that no other layer has taken."""
        prefix, stem = node.frame.prefix, node.type
        while (
            name := f"{stem}{counts[stem]}"
        ) in node.entry.siblings or prefix + name in self.paths:
            counts[stem] += 1
        return name

    def claim(self, node: Node) -> None:
        if node.name in self.paths:
            message, help = (
                "is already the name of a layer or input",
                "give each layer its own name",
            )
            raise self.faults.fault(node, "duplicate-name", message, "name", help)
        if len(node.name) > MAX_NAME:
            message = f"a layer's name is over {MAX_NAME:,} characters long"
            raise SpecError(
                [Diagnostic("too-large", message, node.entry.locate("name"), "shorten it")]
            )

    def resolve(self, name: str, node: Node, key: str) -> Node:
        """The node that a name in this layer's key means; one with no shape if there is none."""
        prefix, siblings = node.frame.prefix, node.entry.siblings
        if found := self.paths.get(prefix + name):
            return found
        outer = self.paths.get(prefix + name.partition(".")[0])
        if outer and outer.shape is None:  # a path into a block that failed
            return outer
        if name in siblings:
            help = f"{name} does not come before this layer; move it up"
        elif prefix and name in self.paths:
            help = "names are local to a block; pass it in through the block's inputs"
        else:
            recent = islice(reversed(self.paths), _MOST_COMPARED)
            local = [path.removeprefix(prefix) for path in recent if path.startswith(prefix)]
            choices = [n for n in reversed(local) if "." in name or "." not in n or n in siblings]
            help = suggest(name, choices, "names")
        message = f"names {quoted(name)}, but no earlier layer or input is called that"
        self.faults.fault(node, "unknown-name", message, key, help)
        return node.poisoned(name)
