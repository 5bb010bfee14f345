"""From a remedy for a graph to operations on the spec that the graph came from."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import chain, count
from typing import Any, NamedTuple

from convplan.diagnostics import Diagnostic, Location
from convplan.geometry import Shape
from convplan.graph.nodes import Node, Value
from convplan.lint.changes import Change, Insert, Remedy, Remove, Rewire, SetInput, SetKeys
from convplan.lint.fixes.variables import Assigner, NotEditable
from convplan.lint.fixes.wording import word_layers, word_remedy
from convplan.planner.expansion import Expansion, entry_of
from convplan.spec.edits import AddLayer, Delete, Operation, SetValue, value_at
from convplan.spec.expressions import is_expression, names_in
from convplan.spec.write import toml_value


class Proposal(NamedTuple):
    """A fix for a finding, before the edited text has been planned."""

    finding: Diagnostic
    title: str
    safe: bool
    operations: tuple[Operation, ...]
    only_shapes: Mapping[Value, Shape | None] | None = None
    """Where it edits a var, which other layers may use too: the only shapes that may change."""


def _prefix(node: Node) -> str:
    """What stands before the names that are local to a layer's block."""
    return node.scope.uses[0].name + "." if node.scope.uses else ""


class Proposer:
    def __init__(self, graph: Expansion) -> None:
        self.graph = graph
        self.data = graph.request.spec.data
        self.assigner = Assigner(graph.request)
        self.new_names: set[str] = set()

    def propose(
        self, found: Diagnostic, node: Node, remedy: Remedy, shapes: Mapping[Value, Shape | None]
    ) -> Proposal:
        """`shapes` are those that the remedy changes. Raises NotEditable."""
        by_place: dict[tuple[type, Location], Operation] = {}
        added: list[Operation] = []
        for operation in (op for change in remedy.changes for op in self._operations(change)):
            if isinstance(operation, AddLayer):
                added.append(operation)
            elif by_place.setdefault((type(operation), operation.location), operation) != operation:
                raise NotEditable  # one place in the text would need two values
        variables = [op for op in by_place.values() if self._sets_var(op)]
        steps = self._word_vars(variables) or self._word_wiring(remedy.changes[0], added)
        return Proposal(
            finding=found,
            title=word_remedy(remedy, node, steps),
            safe=False,  # other shapes or weights make it another network
            operations=(*added, *by_place.values()),
            only_shapes=shapes if variables else None,
        )

    def _sets_var(self, operation: Operation) -> bool:
        """True for a var of the network, or an argument of a block."""
        location = operation.location
        if not isinstance(operation, SetValue):
            return False
        if location[0] == "vars":
            return True
        use = location[:4] if location[0] == "blocks" else location[:2]
        name = self.graph.request.spec.block_named(str(value_at(self.data, (*use, "type"))))
        return name is not None and location[len(use)] in self.graph.request.spec.blocks[name].vars

    def _word_vars(self, operations: list[Operation]) -> str | None:
        steps = []
        for operation in operations:
            location = operation.location
            if not isinstance(operation, SetValue) or isinstance(location[-1], int):
                return None
            name, value = str(location[-1]), toml_value(operation.value)
            if location[0] != "vars":
                steps.append(f"set the argument {name} = {value}")
            elif self.graph.request.sizes and self._sizes_input(name):
                option = f"--set {name}={value} in place of --input"
                steps.append(f"set the var {name} = {value} (or give {option})")
            else:
                steps.append(f"set the var {name} = {value}")
        return " and ".join(steps) or None

    def _sizes_input(self, var: str) -> bool:
        return var in names_in(value_at(self.data, ("input", "shape")))

    def _word_wiring(self, change: Change, added: list[Operation]) -> str | None:
        """New layers that need names, and the `from` that then reads the last of them."""
        layers = [operation.layer for operation in added if isinstance(operation, AddLayer)]
        if not isinstance(change, Insert) or "name" not in layers[-1]:
            return None
        sources = self._sources(change.node)
        sources[change.position] = layers[-1]["name"]
        reads = sources if len(sources) > 1 else sources[0]
        return f"put {word_layers(layers)} before it and set from = {toml_value(reads)}"

    def _operations(self, change: Change) -> Iterator[Operation]:
        if isinstance(change, SetInput):
            yield from self._set_input(change)
        elif isinstance(change, SetKeys):
            yield from self._set_keys(change)
        elif isinstance(change, Insert):
            yield from self._insert(change)
        elif isinstance(change, Rewire):
            name = self._local_name(change.source, change.node)
            yield self._set_source(change.node, change.position, name)
        else:
            yield from self._remove(change)

    def _key(self, node: Node, key: str) -> Location:
        """The location of a key, in the entry's own spelling."""
        entry = entry_of(node)
        written = (name for name in value_at(self.data, entry.location) if name.lower() == key)
        return (*entry.location, next(written, entry.written(key)))

    def _set_keys(self, change: SetKeys) -> Iterator[Operation]:
        node = change.node
        for key, value in change.values.items():
            old = getattr(node.layer, key, None)
            if key == "expect":
                old = self.graph.expectations[node].dims
            elif key == "type" and value != node.type:
                yield from self._keep_names(node, {node.type, str(value)})
            yield from self.assigner.assign(self._key(node, key), value, node.scope.uses, old)

    def _set_input(self, change: SetInput) -> Iterator[Operation]:
        request, at = self.graph.request, entry_of(change.tensor.producer).location
        if request.sizes.keys() & {None, change.tensor.name} or change.tensor.shape is None:
            raise NotEditable  # the caller's input holds, whatever the file says
        layout = str(value_at(self.data, (*at, "layout"))).upper()
        old, new = (self._as_written(x, layout) for x in (change.tensor.shape, change.shape))
        if new.dims != old.dims:
            yield from self.assigner.assign((*at, "shape"), new.dims, (), old.dims)
        if new.layout != old.layout:
            yield from self.assigner.assign((*at, "layout"), new.layout, ())

    def _as_written(self, x: Shape, layout: str) -> Shape:
        """A shape without the axes that the caller's batch, or a layout without C, have added."""
        if self.graph.request.batch is not None and not layout.startswith("N"):
            x = x.sample
        if x.layout == layout + "C" and x.channels == 1:
            return Shape(x.dims[:-1], layout)
        return x

    def _sources(self, node: Node) -> list[str]:
        """The names in a layer's `from`, where each is plain and stands for one input."""
        written = entry_of(node).wiring.get("from")
        names = list(written) if isinstance(written, list) else [written]
        is_plain = all(isinstance(n, str) and "*" not in n and not is_expression(n) for n in names)
        if not is_plain or len(names) != len(node.inputs):
            raise NotEditable
        return list(map(str, names))

    def _set_source(self, node: Node, position: int, name: str) -> SetValue:
        if "from" in entry_of(node).wiring:
            self._sources(node)  # refuses a * and an expression
        location = self._key(node, "from")
        if isinstance(value_at(self.data, location), list):
            location = (*location, position)
        return SetValue(location, name)

    def _local_name(self, tensor: Value, reader: Node) -> str:
        prefix = _prefix(reader)
        paths = (path for path, named in self.graph.names.items() if named is tensor)
        names = [path.removeprefix(prefix) for path in paths if path.startswith(prefix)]
        if not names:
            raise NotEditable
        return min(names, key=lambda name: name.count("."))

    def _insert(self, change: Insert) -> Iterator[Operation]:
        node = change.node
        layers: list[dict[str, Any]] = [dict(layer) for layer in change.layers]
        kinds = {layer["type"] for layer in layers}
        if any(map(self.graph.request.spec.block_named, kinds)):
            raise NotEditable  # a block of that name hides the kind
        if "from" in entry_of(node).wiring:
            sources = self._sources(node)
            name = self._new_name(sources[change.position], layers[-1]["type"])
            layers[0] = {"type": layers[0]["type"], "from": sources[change.position]} | layers[0]
            layers[-1] = {"type": layers[-1]["type"], "name": name} | layers[-1]
            if change.like is not None:
                layers[0]["like"] = sources[change.like]
            yield self._set_source(node, change.position, name)
        yield from (AddLayer(entry_of(node).location, layer) for layer in layers)
        yield from self._keep_names(node, kinds)

    def _remove(self, change: Remove) -> Iterator[Operation]:
        node = change.node
        is_plain = entry_of(node).wiring.keys() <= {"type", "name"}
        if not is_plain or node.name.removeprefix(_prefix(node)) in self._mentioned:
            raise NotEditable
        yield Delete(entry_of(node).location)
        yield from self._keep_names(node, {node.type})

    def _new_name(self, source: str, kind: str) -> str:
        stem = f"{source.replace('.', '_')}_{kind}"
        names = chain([stem], (f"{stem}{number}" for number in count(2)))
        name = next(n for n in names if n not in self._words and n not in self.new_names)
        self.new_names.add(name)
        return name

    def _keep_names(self, at: Node, kinds: set[str]) -> Iterator[Operation]:
        """Automatic names count the layers of a kind, so one more or fewer would shift them.

        From this layer on, each such name that the spec mentions is written out.
        """
        location = entry_of(at).location
        for kind in sorted(kinds):
            for later, name in self._automatic_names[location[:-1], kind].items():
                if later >= location:
                    yield SetValue((*later, "name"), name)

    @cached_property
    def _words(self) -> set[str]:
        return set(re.findall(r"\w+", repr(self.data)))

    @cached_property
    def _mentioned(self) -> set[str]:
        """Every word that may refer to a layer."""
        spec = self.graph.request.spec
        lists = [spec.network.layers, *(block.layers for block in spec.blocks.values())]
        values = [
            value
            for layers in lists
            for layer in layers
            if isinstance(layer, dict)
            for key, value in layer.items()
            if key not in ("name", "type")
        ]
        values += [spec.network.outputs, spec.network.conditions, spec.network.vars]
        values += [(block.outputs, block.vars) for block in spec.blocks.values()]
        return set(re.findall(r"\w+", repr(values)))

    @cached_property
    def _automatic_names(self) -> dict[tuple[Location, str], dict[Location, str]]:
        """By list and kind, the layers that have no `name` and are mentioned all the same."""
        names: dict[tuple[Location, str], dict[Location, str]] = defaultdict(dict)
        for node in self.graph.nodes:
            entry, name = entry_of(node), node.name.removeprefix(_prefix(node)).partition(".")[0]
            if "name" not in entry.wiring and name in self._mentioned:
                names[entry.location[:-1], node.type][entry.location] = name
        return names
