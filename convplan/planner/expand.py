"""One walk over a spec that expands blocks and repeats and propagates shapes.

A fault poisons what depends on it, silently; everything else is still checked.
"""

from collections.abc import Sequence
from typing import Any

from convplan.diagnostics import Diagnostic, LayerError, Location, SpecError, Use
from convplan.geometry import Shape
from convplan.planner import bounds
from convplan.planner.evaluate import Evaluator
from convplan.planner.faults import Faults, Poisoned
from convplan.planner.graph import Frame, Graph, Group, Node, Request
from convplan.planner.inputs import check_request, declared_inputs, input_shape
from convplan.planner.names import Names
from convplan.planner.shapes import check_expect, output_shape
from convplan.planner.sharing import share
from convplan.spec.aliases import Kind
from convplan.spec.entry import Entry, read_entries
from convplan.spec.expressions import Scope, Unavailable
from convplan.spec.source import MAX_NESTING
from convplan.text import count, listed, quoted


def expand(request: Request) -> Graph:
    """The graph, with its errors. Raises SpecError only where nothing can be expanded."""
    walk = _Walk(request)
    try:
        check_request(request)
        bounds.check_bounds(request.spec)
        walk.network()
    except SpecError as error:
        raise SpecError([*walk.graph.errors, *error.diagnostics]) from None
    return walk.graph


def _channels(node: Node) -> int | None:
    return node.shape.channels if node.shape else None


class _Walk:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.spec = request.spec
        self.graph = Graph(request)
        self.faults = Faults(self.graph)
        self.values = Evaluator(self.faults)
        self.names = Names(self.faults)
        self.paths = self.graph.names
        self.network_vars: Scope = {}
        self.spans: dict[str, tuple[int, int, int | None]] = {}  # a group's nodes, and its copies
        self.steps = 0
        self.lists: dict[Location, list[Entry]] = {}
        self.shapes: dict[tuple[Any, ...], Shape] = {}  # equal layers on equal shapes, worked once

    def network(self) -> None:
        network, graph, frame = self.spec.network, self.graph, Frame("", {})
        top = Node("", "", Entry({}, ()), frame)
        self.values.bind(self.network_vars, network.vars, dict(self.request.vars), ("vars",), top)
        frame.scope.update(self.network_vars)
        for name, (raw, at) in declared_inputs(network).items():
            node = self.paths[name] = Node(name, "input", Entry({}, at), frame)
            graph.inputs.append(node)
            try:
                node.shape = input_shape(name, raw, at, frame.scope, self.request)
            except SpecError as error:
                self.faults.within(top, error.diagnostics)
            except Unavailable:
                pass
        last = self.sequence(network.layers, (), frame, graph.inputs)
        top = Node("outputs", "", Entry({"outputs": network.outputs}, ()), frame)
        graph.outputs = {name: self.names.resolve(name, top, "outputs") for name in network.outputs}
        graph.outputs = graph.outputs or {last.name: last}

    def sequence(
        self, raws: Sequence[Any], owner: Location, frame: Frame, inputs: Sequence[Node]
    ) -> Node:
        if owner not in self.lists:
            self.lists[owner] = read_entries(raws, owner)
        entries = self.lists[owner]
        if len(inputs) == 1 and "input" not in entries[0].siblings:
            self.paths[frame.prefix + "input"] = inputs[0]
        previous = inputs[0]
        counts: dict[str, int] = {}
        for raw, entry in zip(raws, entries, strict=True):
            node, start = Node("", "", entry, frame, (previous,)), len(self.graph.nodes)
            try:
                if not isinstance(raw, dict):
                    message, help = (
                        f"a layer must be a table, not {quoted(raw)}",
                        'write { type = "…" }',
                    )
                    raise self.faults.within(
                        node, [Diagnostic("wrong-value", message, entry.location, help)]
                    )
                previous = self.entry(node, counts)
            except Poisoned:
                previous = node
                if len(self.graph.nodes) == start:
                    self.graph.dropped.setdefault(start, []).append(node)
            self.paths[node.name] = previous
        return previous

    def entry(self, node: Node, counts: dict[str, int]) -> Node:
        """Expand an entry, and return the node that holds its output."""
        wiring, scope, value = node.entry.wiring, node.frame.scope, self.values.wiring
        if node.entry.formulas:
            scope["$in_channels"] = _channels(node.inputs[0])
            if "repeat" in wiring:
                scope["$index"] = 0
            else:
                scope.pop("$index", None)
        node.type = self.names.stem(node)
        counts[node.type] = counts.get(node.type, 0) + 1
        name = value(node, "name") if "name" in wiring else self.names.automatic(node, counts)
        node.name = node.frame.prefix + name
        self.names.claim(node)
        if "from" in wiring:
            # Only the first source passes through, so the others wait for `when`.
            node.inputs = (self.names.resolve(value(node, "from")[0], node, "from"),)
            scope["$in_channels"] = _channels(node.inputs[0])
        if "ignore" in wiring:
            rules = self.graph.ignores[node.entry.locate("ignore")] = value(node, "ignore")
            node.frame = node.frame._replace(ignore=node.frame.ignore | {r.lower() for r in rules})
        if "repeat" in wiring:
            return self.repeat(node, value(node, "repeat"))
        return self.copy(node, None, True)

    def repeat(self, whole: Node, copies: int) -> Node:
        entry, scope, start = whole.entry, whole.frame.scope, len(self.graph.nodes)
        if copies > (bounds.MAX_STEPS if "when" in entry.wiring else bounds.MAX_LAYERS):
            raise bounds.too_many_layers(entry.locate("repeat"))
        group = Group(whole.name, whole.type, copies)
        frame = whole.frame._replace(parents=(*whole.frame.parents, group))
        (previous,) = whole.inputs
        for index in range(copies):
            scope["$index"], scope["$in_channels"] = index, _channels(previous)
            node = Node(f"{whole.name}.{index}", whole.type, entry, frame, (previous,))
            self.names.claim(node)
            previous = self.paths[node.name] = self.copy(node, index, index == copies - 1)
        self.spans[whole.name] = start, len(self.graph.nodes), copies
        return previous

    def copy(self, node: Node, index: int | None, is_last: bool) -> Node:
        entry, nodes = node.entry, self.graph.nodes
        wiring, start = entry.wiring, len(nodes)
        self.steps += 1
        if self.steps > bounds.MAX_STEPS:
            raise bounds.too_many_layers(entry.location)
        if "when" in wiring and not self.values.wiring(node, "when"):
            return node.inputs[0]
        if "from" in wiring and (others := self.values.wiring(node, "from")[1:]):
            node.inputs += tuple([self.names.resolve(name, node, "from") for name in others])
        if "type" not in wiring:
            help = 'add one, such as type = "conv"'
            raise self.faults.fault(node, "missing-key", "needs a type", None, help)
        spelling = self.values.wiring(node, "type")
        meaning = self.names.meaning(spelling)
        if meaning is None:
            raise self.names.unknown_type(node, spelling)
        output = (
            self.block(node, meaning) if isinstance(meaning, str) else self.layer(node, meaning)
        )
        if "weights_from" in wiring:
            self.share(node, nodes[start:], index)
        # A fixed `expect` on a repeat describes its last copy.
        if "expect" in wiring and (is_last or "expect" in entry.formulas):
            return self.expect(node, output)
        return output

    def block(self, use: Node, name: str) -> Node:
        block, outer, start = self.spec.blocks[name], use.frame, len(self.graph.nodes)
        if len(outer.uses) >= MAX_NESTING:
            chain, at = [u.block for u in reversed(outer.uses)], use.entry.locate("type")
            raise bounds.uses_itself([*chain, name], at) if name in chain else bounds.too_deep(at)
        self.graph.used_blocks.add(name)
        arguments, are_known = self.values.arguments(use, name, block)
        inputs = use.inputs if are_known else [use.poisoned(x.name) for x in use.inputs]
        if len(inputs) != len(block.inputs):
            message = f"gets {count(len(inputs), 'input')}, but {name} takes {len(block.inputs)}"
            help = f"from must name one for each of the block's inputs: {listed(block.inputs)}"
            if len(block.inputs) == 1:
                help = 'to take several, a block names them: inputs = ["x", "skip"]'
            raise self.faults.fault(use, "input-count", message, "from", help)
        frame = Frame(
            use.name + ".",
            {**self.network_vars, "$block_channels": _channels(inputs[0])},
            (*outer.parents, Group(use.name, name)),
            (Use(name, use.name, use.entry.location), *outer.uses),
            outer.ignore,
        )
        self.values.bind(frame.scope, block.vars, arguments, ("blocks", name, "vars"), use)
        for local, source in zip(block.inputs, inputs, strict=True):
            self.paths[frame.prefix + local] = source
        output = self.sequence(block.layers, ("blocks", name), frame, inputs)
        frame.scope.clear()  # the nodes keep the frame, but only the walk needs its vars
        self.spans[use.name] = start, len(self.graph.nodes), None
        return output

    def layer(self, node: Node, kind: Kind) -> Node:
        node.type = kind.name
        self.graph.nodes.append(node)
        if len(self.graph.nodes) > bounds.MAX_LAYERS:
            raise bounds.too_many_layers(node.entry.location)
        layer = node.layer = self.values.layer(node, kind)
        if layer is None:
            return node
        fewest, most = layer.arity
        if not fewest <= len(node.inputs) <= most:
            takes = count(fewest, "input") + (" or more" if most > fewest else "")
            message = f"takes {takes}, but gets {len(node.inputs)}"
            help = (
                'list them, as in from = ["a", "b"]'
                if fewest > 1
                else "join them first, with concat"
            )
            raise self.faults.fault(node, "input-count", message, "from", help)
        if "like" in kind.keys and (like := getattr(layer, "like", None)):
            node.like = self.names.resolve(like, node, "like")
        shapes: tuple[Any, ...] = tuple([operand.shape for operand in node.operands])
        if None in shapes:
            return node
        key = (id(layer), kind.ranks, shapes)
        try:
            node.shape = self.shapes.get(key) or self.shapes.setdefault(
                key, output_shape(layer, kind, shapes)
            )
        except LayerError as error:
            self.faults.shape_error(node, error, shapes)
            node.shape = layer.output_despite_error(shapes[0])
        return node

    def share(self, node: Node, nodes: list[Node], index: int | None) -> None:
        name = self.values.wiring(node, "weights_from")
        owner, path = self.names.resolve(name, node, "weights_from"), node.frame.prefix + name
        if owner.shape is None:
            return
        if index is not None and path in self.spans and self.spans[path][2] is not None:
            path = f"{path}.{index}"
        if path in self.spans:
            owners = self.graph.nodes[slice(*self.spans[path][:2])]
        else:
            owners = [found] if (found := self.paths.get(path)) and found.name == path else []
        try:
            share(nodes, owners, path)
        except LayerError as error:
            self.faults.shape_error(node, error, ())

    def expect(self, node: Node, output: Node) -> Node:
        expected = self.values.wiring(node, "expect")
        if not self.request.expects:
            self.graph.skipped_expects.append((node, expected, output.shape))
        elif output.shape:
            try:
                check_expect(expected, output.shape, any_batch=self.request.batch is not None)
            except LayerError as error:
                self.faults.shape_error(node, error, (output.shape,))
                return node.poisoned(output.name)
        return output
