"""Expanding a spec's blocks and repeats into a graph, which works out each shape as it grows.

A fault poisons what depends on it, silently; everything else is still checked.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from convplan.diagnostics import CallError, Diagnostic, LayerError, Location, SpecError, Use
from convplan.geometry import Shape
from convplan.graph.formulas import SizesOf, Unavailable
from convplan.graph.graph import Expectation
from convplan.graph.nodes import TOP_LEVEL, Group, Node, Scope, Value, failed_value
from convplan.planner import bounds
from convplan.planner.conditions import check_conditions, check_fixed_input
from convplan.planner.evaluate import Evaluator
from convplan.planner.expansion import Expansion, Frame, Request, Site, SkippedExpect
from convplan.planner.faults import Faults, Poisoned
from convplan.planner.inputs import (
    changed_input,
    check_request,
    declared_input,
    declared_inputs,
    given_for,
)
from convplan.planner.names import NameResolver
from convplan.planner.shapes import check_expect, check_rank, first_to_count_from_front
from convplan.planner.sharing import share
from convplan.spec.aliases import Kind
from convplan.spec.entry import Entry, read_entries
from convplan.spec.expressions import ExpressionError
from convplan.spec.source import MAX_NESTING
from convplan.text import count, listed, quoted
from convplan.training.weights import advice_if_unknown, refuse_unknown


def expand(request: Request) -> Expansion:
    """The graph, with its errors. Raises SpecError only where nothing can be expanded."""
    walk = _Walk(request)
    try:
        check_request(request)
        bounds.check_bounds(request.spec)
        walk.network()
    except SpecError as error:
        raise SpecError([*walk.graph.errors, *error.diagnostics]) from None
    graph = walk.graph
    # At a size that the spec does not describe, its other errors would be made up.
    check_fixed_input(graph, walk.declared)
    shapes = graph.input_shapes().items()
    changed = [x for name, x in shapes if x.batched != walk.declared[name].batched]
    node = first_to_count_from_front(graph) if changed else None
    has_lost_batch = changed and not any(x.batched for x in changed)
    if has_lost_batch and (node or request.spec.network.conditions):
        return expand(request._replace(batch=1))  # one sample is a batch of one
    check_conditions(graph, walk.top.vars)
    _check_frozen(graph)
    if node:
        raise CallError(
            f"{node.name} counts axes from the front, so the input can't gain a batch axis; "
            "keep the spec's layout, or write N into it"
        )
    return graph


def _check_frozen(graph: Expansion) -> None:
    if graph.errors or not graph.training.frozen:
        return
    refuse_unknown(graph, graph.request.freeze)
    for position, name in enumerate(graph.request.spec.training.frozen):
        if advice := advice_if_unknown(graph, name):
            message = f"there is no layer {quoted(name)} to freeze"
            at = ("training", "frozen", position)
            graph.errors.append(Diagnostic("unknown-name", message, at, advice))


def _channels(value: Value) -> int | None:
    return value.shape.channels if value.shape else None


class _Span(NamedTuple):
    """Where the layers of a block's use, or of a repeat, stand in the graph."""

    start: int
    stop: int
    is_repeat: bool


class _Walk:
    """One pass through a spec, in the order in which its layers run."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.spec = request.spec
        self.graph = Expansion(request)
        self.faults = Faults(self.graph)
        self.values = Evaluator(self.faults)
        self.names = NameResolver(self.faults)
        self.paths = self.graph.names
        self.top = Frame("", {}, TOP_LEVEL)
        self.declared: dict[str, Shape] = {}  # the inputs, before the caller's changes
        self.spans: dict[str, _Span] = {}
        self.steps = 0
        self.lists: dict[Location, list[Entry]] = {}

    def network(self) -> None:
        network, graph, frame = self.spec.network, self.graph, self.top
        site = Site("", "", Entry({}, ()), frame)
        self.values.bind(graph.vars, network.vars, dict(self.request.vars), ("vars",), site)
        frame.vars.update(graph.vars)
        for name, (raw, at) in declared_inputs(network).items():
            self.input(name, raw, at, site)
        frame.vars["$shape"] = partial(self.sizes_of, "")
        last = self.sequence(network.layers, (), frame, graph.inputs)
        site = Site("outputs", "", Entry({"outputs": network.outputs}, ()), frame)
        graph.outputs = self.outputs(network.outputs, site) or {last.name: last}

    def input(self, name: str, raw: Any, at: Location, site: Site) -> None:
        shape, dtype = None, None
        try:
            declared = declared_input(name, raw, at, site.frame.vars)
            self.declared[name] = Shape.of(declared.shape, declared.layout)
            shape, dtype = changed_input(name, declared, self.request), declared.dtype
            if given := given_for(name, self.request):
                dtype = given.dtype or dtype
        except SpecError as error:
            self.faults.within(site, error.diagnostics)
        except Unavailable:
            pass
        if not isinstance(raw, dict):
            raw = {}
        self.graph.add_input(name, shape, dtype, Entry(raw, at))

    def outputs(self, names: Sequence[str], site: Site) -> dict[str, Value]:
        """The tensors that an `outputs` key lists, by their names there."""
        outputs: dict[str, Value] = {}
        for name in names:
            values = self.names.resolve_all(name, site, "outputs")
            if "*" in name:
                outputs |= {value.name.removeprefix(site.frame.prefix): value for value in values}
            else:
                outputs[name] = values[0]
        return outputs

    def sizes_of(self, prefix: str, name: str) -> SizesOf:
        """What `shape(name)` gives in an expression."""
        tensor = self.names.find(prefix + name)
        if tensor is None:
            outer = self.paths.get(prefix + name.partition(".")[0])
            if outer and outer.shape is None:
                raise Unavailable
            message = f"asks for the shape of {quoted(name)}, but no earlier layer is called that"
            raise ExpressionError(message, "name an input or an earlier layer of this block")
        if tensor.shape is None:
            raise Unavailable
        self.values.met_sizes = True
        return SizesOf(tensor, self.graph.conditions)

    def sequence(
        self, raws: Sequence[Any], owner: Location, frame: Frame, inputs: Sequence[Value]
    ) -> Value:
        """Expand a `layers` list, and return the output of its last entry."""
        if owner not in self.lists:
            self.lists[owner] = read_entries(raws, owner)
        entries = self.lists[owner]
        if len(inputs) == 1 and "input" not in entries[0].siblings:
            self.paths[frame.prefix + "input"] = inputs[0]
        previous = inputs[0]
        counts: dict[str, int] = {}
        for raw, entry in zip(raws, entries, strict=True):
            site = Site("", "", entry, frame, (previous,))  # it gets its name and type later
            start = len(self.graph.nodes)
            try:
                if not isinstance(raw, dict):
                    message = f"a layer must be a table, not {quoted(raw)}"
                    found = Diagnostic(
                        "wrong-value", message, entry.location, 'write { type = "…" }'
                    )
                    raise self.faults.within(site, [found])
                previous = self.entry(site, counts)
            except Poisoned:
                failed = site.as_node()
                if len(self.graph.nodes) == start:
                    self.graph.add(failed)
                previous = failed.output
            self.paths[site.name] = previous
        return previous

    def entry(self, site: Site, counts: dict[str, int]) -> Value:
        """Expand an entry, and return its output."""
        wiring, variables = site.entry.wiring, site.frame.vars
        if site.entry.formulas:
            variables["$in_channels"] = _channels(site.inputs[0])
            if "repeat" in wiring:
                variables["$index"] = 0
            else:
                variables.pop("$index", None)
        site.type = self.names.stem(site)
        counts[site.type] = counts.get(site.type, 0) + 1
        if "name" in wiring:
            name = self.values.wiring(site, "name")
        else:
            name = self.names.automatic(site, counts)
        site.name = site.frame.prefix + name
        self.names.claim(site)
        if "from" in wiring:
            # Only the first source passes through, so the others wait for `when`.
            site.inputs = tuple(self.sources(self.values.wiring(site, "from")[:1], site))
            variables["$in_channels"] = _channels(site.inputs[0])
        if "ignore" in wiring:
            rules = self.values.wiring(site, "ignore")
            self.graph.ignores[site.entry.locate("ignore")] = rules
            scope = site.frame.scope
            scope = scope._replace(ignore=scope.ignore | {rule.lower() for rule in rules})
            site.frame = site.frame._replace(scope=scope)
        if "repeat" in wiring:
            return self.repeat(site, self.values.wiring(site, "repeat"))
        return self.copy(site, index=None, is_last=True)

    def sources(self, names: Sequence[str], site: Site) -> list[Value]:
        found = [value for name in names for value in self.names.resolve_all(name, site, "from")]
        self.steps += len(found) - len(names)  # a * can stand for very many
        return found

    def repeat(self, whole: Site, copies: int) -> Value:
        """Expand the copies of an entry, each of which reads the one before it."""
        entry, variables, start = whole.entry, whole.frame.vars, len(self.graph.nodes)
        most = bounds.MAX_LAYERS
        if "when" in entry.wiring:  # a copy that is left out takes a step, but makes no layer
            most = bounds.MAX_STEPS
        if copies > most:
            raise bounds.too_many_layers(entry.locate("repeat"))
        scope = whole.frame.scope
        scope = scope._replace(groups=(*scope.groups, Group(whole.name, whole.type, copies)))
        frame = whole.frame._replace(scope=scope)
        previous, *others = whole.inputs
        paths = self.names.members[whole.name] = []
        for index in range(copies):
            variables["$index"], variables["$in_channels"] = index, _channels(previous)
            site = Site(f"{whole.name}.{index}", whole.type, entry, frame, (previous, *others))
            self.names.claim(site)
            previous = self.paths[site.name] = self.copy(site, index, index == copies - 1)
            paths.append(site.name)
        # A repeat's named outputs are those of its last copy.
        if paths:
            for path in self.names.members.get(paths[-1], ()):
                self.paths.setdefault(whole.name + path.removeprefix(paths[-1]), self.paths[path])
        self.spans[whole.name] = _Span(start, len(self.graph.nodes), is_repeat=True)
        return previous

    def copy(self, site: Site, index: int | None, is_last: bool) -> Value:
        """Expand an entry once. `index` says which copy of a repeat this is, if any."""
        entry, start = site.entry, len(self.graph.nodes)
        wiring = entry.wiring
        self.steps += 1
        if self.steps > bounds.MAX_STEPS:
            raise bounds.too_many_layers(entry.location)
        if "when" in wiring and not self.values.wiring(site, "when"):
            return site.inputs[0]
        if "from" in wiring:
            site.inputs += tuple(self.sources(self.values.wiring(site, "from")[1:], site))
        if "type" not in wiring:
            help = 'add one, such as type = "conv"'
            raise self.faults.fault(site, "missing-key", "needs a type", None, help)
        spelling = self.values.wiring(site, "type")
        meaning = self.names.meaning(spelling)
        if meaning is None:
            raise self.names.unknown_type(site, spelling)
        if isinstance(meaning, str):
            output = self.block(site, meaning)
        else:
            output = self.layer(site, meaning)
        if "weights_from" in wiring:
            self.share(site, self.graph.nodes[start:], index)
        # A fixed `expect` on a repeat describes its last copy.
        if "expect" in wiring and (is_last or "expect" in entry.formulas):
            self.expect(site, output)
        return output

    def block(self, use: Site, name: str) -> Value:
        """Expand one use of a block, and return its first output."""
        block, outer, start = self.spec.blocks[name], use.frame.scope, len(self.graph.nodes)
        if len(outer.uses) >= MAX_NESTING:
            chain, at = [u.block for u in reversed(outer.uses)], use.entry.locate("type")
            if name in chain:
                raise bounds.uses_itself([*chain, name], at)
            raise bounds.too_deep(at)
        self.graph.used_blocks.add(name)
        arguments, are_known = self.values.arguments(use, name, block)
        inputs = use.inputs
        if not are_known:  # a misspelt argument would make up errors inside the block
            inputs = tuple(failed_value(x.name) for x in inputs)
        if len(inputs) != len(block.inputs):
            message = f"gets {count(len(inputs), 'input')}, but {name} takes {len(block.inputs)}"
            help = f"from must name one for each of the block's inputs: {listed(block.inputs)}"
            if len(block.inputs) == 1:
                help = 'to take several, a block names them: inputs = ["x", "skip"]'
            raise self.faults.fault(use, "input-count", message, "from", help)
        prefix = use.name + "."
        variables = {
            **self.graph.vars,
            "$block_channels": _channels(inputs[0]),
            "$shape": partial(self.sizes_of, prefix),
        }
        scope = Scope(
            groups=(*outer.groups, Group(use.name, name)),
            uses=(Use(name, use.name, use.entry.location), *outer.uses),
            ignore=outer.ignore,
        )
        frame = Frame(prefix, variables, scope)
        for local, source in zip(block.inputs, inputs, strict=True):
            self.paths[prefix + local] = source
        self.values.bind(variables, block.vars, arguments, ("blocks", name, "vars"), use)
        output = self.sequence(block.layers, ("blocks", name), frame, inputs)
        self.spans[use.name] = _Span(start, len(self.graph.nodes), is_repeat=False)
        if not block.outputs:
            return output
        entry = Entry({"outputs": block.outputs}, ("blocks", name))
        outputs = self.outputs(block.outputs, Site(use.name, name, entry, frame))
        self.paths.update({prefix + local: value for local, value in outputs.items()})
        self.names.members[use.name] = [prefix + local for local in outputs]
        self.graph.offered.update(outputs.values())
        return next(iter(outputs.values()))

    def layer(self, site: Site, kind: Kind) -> Value:
        if len(self.graph.nodes) >= bounds.MAX_LAYERS:
            raise bounds.too_many_layers(site.entry.location)
        site.type = kind.name
        if kind.model.arity[1] == 0 and "from" not in site.entry.wiring:
            site.inputs = ()
        layer, computed = self.values.layer(site, kind)
        if layer is not None:
            self.check_input_count(site, layer.arity)
        node = Node(
            site.name, kind.name, layer, site.inputs, scope=site.frame.scope, origin=site.entry
        )
        node.computed = computed
        if "like" in kind.keys and (like := getattr(layer, "like", None)):
            node.like = self.names.resolve(like, site, "like")
        if isinstance(site.entry.wiring.get("weights_from"), dict):
            named = self.values.wiring(site, "weights_from")
            node.borrowed = {
                weight: self.names.resolve(name, site, "weights_from")
                for weight, name in named.items()
            }
        self.add(node, kind)
        if len(node.outputs) > 1 or node.output.port:
            ports = {value.name: value for value in node.outputs}
            self.names.members[node.name] = list(ports)
            self.paths.update(ports)
            self.steps += len(ports)
        return node.output

    def add(self, node: Node, kind: Kind) -> None:
        try:
            if kind.ranks and node.layer and (x := node.inputs[0].shape):
                check_rank(kind, x)
        except LayerError as error:
            self.graph.nodes.append(node)
            self.faults.shape_error(node, error, node.input_shapes)
            return
        try:
            self.graph.add(node)
        except LayerError as error:
            self.faults.shape_error(node, error, node.input_shapes)
        except Unavailable:
            self.graph.lost_values = True

    def check_input_count(self, site: Site, arity: tuple[int, float]) -> None:
        fewest, most = arity
        if fewest <= len(site.inputs) <= most:
            return
        gathers = "*" in str(site.entry.wiring.get("from"))
        if gathers and len(site.inputs) == 1 and most > fewest:
            return  # a repeat may have a single copy
        takes = count(fewest, "input")
        if most > fewest + 2:
            takes += " or more"
        elif most > fewest:
            takes += f" or up to {most}"
        if len(site.inputs) < fewest:
            help = 'list them, as in from = ["a", "b"]'
        elif most:
            help = "join them first, with concat"
        else:
            help = "leave out from"
        message = f"takes {takes}, but gets {len(site.inputs)}"
        raise self.faults.fault(site, "input-count", message, "from", help)

    def share(self, site: Site, nodes: list[Node], index: int | None) -> None:
        """Let the layers of an entry borrow the weights that its `weights_from` names."""
        name = self.values.wiring(site, "weights_from")
        if isinstance(name, dict):
            if site.name in self.spans:
                message = "is a block, so it can't name its weights one by one"
                help = "name another use of the block"
                self.faults.fault(site, "weights-mismatch", message, "weights_from", help)
            return
        owner, path = self.names.resolve(name, site, "weights_from"), site.frame.prefix + name
        if owner.shape is None:
            return
        if index is not None and path in self.spans and self.spans[path].is_repeat:
            path = f"{path}.{index}"
        try:
            share(nodes, self.nodes_called(path), path)
        except LayerError as error:
            self.faults.shape_error(site.as_node(), error, ())

    def nodes_called(self, path: str) -> list[Node]:
        """The layers of the block's use or the repeat with this full name, or the one layer."""
        if span := self.spans.get(path):
            return self.graph.nodes[span.start : span.stop]
        found = self.paths.get(path)
        if found and found.producer.name == path:
            return [found.producer]
        return []

    def expect(self, site: Site, output: Value) -> None:
        expected = self.values.wiring(site, "expect")
        node = output.producer
        if node.name != site.name:  # a block has no node of its own
            node = site.as_node()
        if not self.request.expects:
            self.graph.skipped_expects.append(SkippedExpect(node, expected, output.shape))
            return
        any_batch = self.request.batch is not None
        self.graph.expectations[node] = Expectation(node, output, expected, any_batch)
        if output.shape:
            try:
                check_expect(expected, output.shape, any_batch)
            except LayerError as error:
                self.faults.shape_error(node, error, (output.shape,))
