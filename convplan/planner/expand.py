"""One walk over a spec that expands blocks and repeats and propagates shapes.

A fault poisons what depends on it, silently; everything else is still checked.
"""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

from convplan.diagnostics import Diagnostic, LayerError, Location, SpecError, Use
from convplan.geometry import MAX_SIZE, Dims, Shape
from convplan.layers import KINDS, Layer
from convplan.planner import bounds
from convplan.planner.graph import Failure, Frame, Graph, Group, Node, Request
from convplan.planner.inputs import check_request, declared_inputs, input_shape
from convplan.planner.sharing import share
from convplan.spec.aliases import Kind, find_kind
from convplan.spec.entry import Entry
from convplan.spec.expressions import ExpressionError, Formula, Scope, Unavailable, compile_value
from convplan.spec.model import VAR, WIRING
from convplan.spec.source import MAX_NESTING, Document
from convplan.text import count, listed, quoted, suggest
from convplan.values import WrongValue, wrong_value

MAX_ERRORS = 1000
MAX_NAME = 1000


class _Poisoned(Exception):
    """The entry can't be expanded. The reason has been reported."""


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


class _Walk:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.spec = request.spec
        self.graph = Graph(request)
        self.names = self.graph.names
        self.network_vars: Scope = {}
        self.block_names = {name.lower(): name for name in self.spec.blocks}
        self.spans: dict[str, tuple[int, int, int | None]] = {}  # a group's nodes, and its copies
        self.reported: set[tuple[Location, str, str | None]] = set()
        self.steps = 0
        # Networks repeat themselves, so each list, layer and shape is worked out once.
        self.lists: dict[Location, tuple[list[Entry], set[str]]] = {}
        self.layers: dict[str, Layer] = {}
        self.shapes: dict[tuple[Any, ...], Shape] = {}

    # Faults

    def report(self, found: Diagnostic) -> None:
        """Keep one finding for each place in the text, however often that place is expanded."""
        key = found.location, found.rule, found.help if found.rule == "missing-key" else None
        if key in self.reported:
            return
        self.reported.add(key)
        self.graph.errors.append(found)
        if len(self.reported) >= MAX_ERRORS:
            message = f"checking stopped after {MAX_ERRORS:,} errors"
            raise SpecError([Diagnostic("too-large", message, found.location, "mend those first")])

    def fault(self, node: Node, rule: str, message: str, key: str | None, help: str) -> _Poisoned:
        self.report(node.finding(rule, message, key, help))
        return _Poisoned()

    def report_at(self, node: Node, found: Iterable[Diagnostic]) -> _Poisoned:
        for diagnostic in found:
            self.report(diagnostic._replace(layer=node.name or None, uses=node.frame.uses))
        return _Poisoned()

    def fail(self, node: Node, error: LayerError, shapes: tuple[Shape, ...]) -> None:
        found = node.finding(error.rule, error.message, error.key, error.help)
        self.graph.failures[found] = Failure(node, error, shapes)
        self.report(found)

    # Values

    def compute(self, formula: Formula, scope: Scope, at: Location, node: Node) -> Any:
        """An expression's value; None where it has none."""
        try:
            return formula(scope)
        except ExpressionError as error:
            self.report_at(node, [Diagnostic("bad-expression", error.message, at, error.help)])
        except Unavailable:
            self.graph.lost_values = True
        return None

    def wiring(self, node: Node, key: str) -> Any:
        """The value of one of the keys of every layer, which the entry must have."""
        entry = node.entry
        value = entry.wiring[key]
        if key in entry.formulas:
            value = self.compute(
                entry.formulas[key], node.frame.scope, (*entry.location, key), node
            )
            if value is None:
                raise _Poisoned
        elif value and type(value) is str and key in ("type", "name"):
            return value
        try:
            return WIRING[key](value)
        except WrongValue as error:
            raise self.report_at(
                node, [wrong_value(key, value, error, entry.locate(key))]
            ) from None

    def settings(self, node: Node) -> Document:
        entry, scope = node.entry, node.frame.scope
        if not entry.formulas:
            return entry.settings
        values = entry.settings.copy()
        for key, formula in entry.formulas.items():
            if key in values:
                values[key] = self.compute(formula, scope, (*entry.location, key), node)
        return values

    def bind(
        self, scope: Scope, defaults: Document, given: Document, at: Location, node: Node
    ) -> None:
        """Add vars to a scope. A default may be an expression of the vars before it."""
        scope.update(given)
        for name, value in defaults.items():
            if name not in given:
                formula = compile_value(value)
                scope[name] = self.compute(formula, scope, (*at, name), node) if formula else value

    # Names

    def resolve(self, name: str, node: Node, key: str) -> Node:
        prefix = node.frame.prefix
        if found := self.names.get(prefix + name):
            return found
        outer = self.names.get(prefix + name.partition(".")[0])
        if outer and outer.shape is None:  # a path into a block that failed
            return outer
        recent = islice(reversed(self.names), 500)
        local = [path.removeprefix(prefix) for path in recent if path.startswith(prefix)]
        siblings = self.lists.get(node.entry.location[:-2], ([], set()))[1]
        if name in siblings:
            help = f"{name} does not come before this layer; move it up"
        elif prefix and name in self.names:
            help = "names are local to a block; pass it in through the block's inputs"
        else:
            choices = [n for n in reversed(local) if "." in name or "." not in n or n in siblings]
            help = suggest(name, choices, "names")
        message = f"names {quoted(name)}, but no earlier layer or input is called that"
        self.fault(node, "unknown-name", message, key, help)
        return Node(name, "", node.entry, node.frame)

    def name(self, node: Node, counts: dict[str, int], taken: set[str]) -> str:
        entry, prefix = node.entry, node.frame.prefix
        spelling = entry.wiring.get("type")
        if "type" in entry.formulas:
            try:
                spelling = entry.formulas["type"](node.frame.scope)
            except (ExpressionError, Unavailable):  # reported later, if the layer is wanted
                spelling = None
        meaning = self.meaning(spelling) if isinstance(spelling, str) else None
        if meaning is None:
            meaning = (
                spelling if isinstance(spelling, str) and "type" not in entry.formulas else "layer"
            )
        node.type = stem = meaning if isinstance(meaning, str) else meaning.name
        counts[stem] = counts.get(stem, 0) + 1
        if "name" in entry.wiring:
            return prefix + str(self.wiring(node, "name"))
        while (name := f"{stem}{counts[stem]}") in taken or prefix + name in self.names:
            counts[stem] += 1
        return prefix + name

    def claim(self, node: Node) -> None:
        if node.name in self.names:
            help = "give each layer its own name"
            raise self.fault(
                node, "duplicate-name", "is already the name of a layer or input", "name", help
            )
        if len(node.name) > MAX_NAME:
            message = f"a layer's name is over {MAX_NAME:,} characters long"
            raise SpecError(
                [Diagnostic("too-large", message, node.entry.locate("name"), "shorten it")]
            )

    def meaning(self, spelling: str) -> str | Kind | None:
        """The block's name or the kind that a `type` stands for."""
        if spelling in self.spec.blocks:
            return spelling
        return self.block_names.get(spelling.lower()) or find_kind(spelling)

    # The walk

    def network(self) -> None:
        network, graph = self.spec.network, self.graph
        frame = Frame("", {})
        top = Node("", "", Entry({}, ()), frame)
        self.bind(self.network_vars, network.vars, dict(self.request.vars), ("vars",), top)
        frame.scope.update(self.network_vars)
        for name, (raw, at) in declared_inputs(network).items():
            node = self.names[name] = Node(name, "input", Entry({}, at), frame)
            graph.inputs.append(node)
            try:
                node.shape = input_shape(name, raw, at, frame.scope, self.request)
            except SpecError as error:
                self.report_at(top, error.diagnostics)
            except Unavailable:
                pass
        last = self.sequence(network.layers, (), frame, graph.inputs)
        top = Node("outputs", "", Entry({"outputs": 0}, ()), frame)
        graph.outputs = {name: self.resolve(name, top, "outputs") for name in network.outputs}
        graph.outputs = graph.outputs or {last.name: last}

    def entries(self, raws: Sequence[Any], owner: Location) -> tuple[list[Entry], set[str]]:
        """A list's entries and the names that they give."""
        if owner not in self.lists:
            entries = []
            for index, raw in enumerate(raws):
                at = (*owner, "layers", index)
                if not isinstance(raw, dict):
                    message = f"a layer must be a table, not {quoted(raw)}"
                    self.report(Diagnostic("wrong-value", message, at, 'write { type = "…" }'))
                    raw = {"type": None}
                    self.reported.add(((*at, "type"), "wrong-value", None))
                entries.append(Entry(raw, at))
            names = {name for e in entries if isinstance(name := e.wiring.get("name"), str)}
            self.lists[owner] = entries, names
        return self.lists[owner]

    def sequence(
        self, raws: Sequence[Any], owner: Location, frame: Frame, inputs: Sequence[Node]
    ) -> Node:
        entries, taken = self.entries(raws, owner)
        if len(inputs) == 1 and "input" not in taken:
            self.names[frame.prefix + "input"] = inputs[0]
        previous = inputs[0]
        counts: dict[str, int] = {}
        for entry in entries:
            node = Node("", "", entry, frame, (previous,))
            try:
                previous = self.entry(node, counts, taken)
            except _Poisoned:
                previous = node
            self.names[node.name] = previous
        return previous

    def entry(self, node: Node, counts: dict[str, int], taken: set[str]) -> Node:
        """Expand an entry, and return the node that holds its output."""
        wiring, scope = node.entry.wiring, node.frame.scope
        scope["$in_channels"] = _channels(node.inputs[0])
        if "repeat" in wiring:
            scope["$index"] = 0
        else:
            scope.pop("$index", None)
        node.name = self.name(node, counts, taken)
        self.claim(node)
        if "from" in wiring:
            node.inputs = tuple(self.resolve(n, node, "from") for n in self.wiring(node, "from"))
            scope["$in_channels"] = _channels(node.inputs[0])
        if "ignore" in wiring:
            rules = self.graph.ignores[node.entry.locate("ignore")] = self.wiring(node, "ignore")
            node.frame = node.frame._replace(ignore=node.frame.ignore | {r.lower() for r in rules})
        if "repeat" in wiring:
            return self.repeat(node, self.wiring(node, "repeat"))
        return self.copy(node, None, last=True)

    def repeat(self, whole: Node, copies: int) -> Node:
        entry, scope, start = whole.entry, whole.frame.scope, len(self.graph.nodes)
        if copies > (bounds.MAX_STEPS if "when" in entry.wiring else bounds.MAX_LAYERS):
            raise bounds.too_many_layers(entry.locate("repeat"))
        group = Group(whole.name, whole.type, copies)
        frame = whole.frame._replace(parents=(*whole.frame.parents, group))
        previous = whole.inputs[0]
        for index in range(copies):
            scope["$index"], scope["$in_channels"] = index, _channels(previous)
            node = Node(
                f"{whole.name}.{index}", whole.type, entry, frame, (previous, *whole.inputs[1:])
            )
            self.claim(node)
            previous = self.names[node.name] = self.copy(node, index, last=index == copies - 1)
        self.spans[whole.name] = start, len(self.graph.nodes), copies
        return previous

    def copy(self, node: Node, index: int | None, last: bool) -> Node:
        entry, nodes = node.entry, self.graph.nodes
        wiring, start = entry.wiring, len(nodes)
        self.steps += 1
        if self.steps > bounds.MAX_STEPS or start > bounds.MAX_LAYERS:
            raise bounds.too_many_layers(entry.location)
        if "when" in wiring and not self.wiring(node, "when"):
            return node.inputs[0]
        if "type" not in wiring:
            raise self.fault(
                node, "missing-key", "needs a type", None, 'add one, such as type = "conv"'
            )
        spelling = self.wiring(node, "type")
        meaning = self.meaning(spelling)
        if meaning is None:
            help = suggest(spelling, [*KINDS, *self.spec.blocks], "commonest types")
            message = f"there is no kind of layer or block called {quoted(spelling)}"
            raise self.report_at(
                node, [Diagnostic("unknown-type", message, entry.locate("type"), help)]
            )
        output = (
            self.block(node, meaning) if isinstance(meaning, str) else self.layer(node, meaning)
        )
        if "weights_from" in wiring:
            self.share(node, nodes[start:], index)
        # A fixed `expect` on a repeat describes its last copy.
        if "expect" in wiring and (last or "expect" in entry.formulas):
            return self.expect(node, output)
        return output

    def block(self, use: Node, name: str) -> Node:
        block, outer, start = self.spec.blocks[name], use.frame, len(self.graph.nodes)
        if len(outer.uses) >= MAX_NESTING:
            chain = [u.block for u in reversed(outer.uses)]
            at = use.entry.locate("type")
            raise bounds.uses_itself([*chain, name], at) if name in chain else bounds.too_deep(at)
        self.graph.used_blocks.add(name)
        arguments, inputs = self.arguments(use, name), use.inputs
        if len(inputs) != len(block.inputs):
            message = f"gets {count(len(inputs), 'input')}, but {name} takes {len(block.inputs)}"
            help = f"from must name one for each of the block's inputs: {listed(block.inputs)}"
            raise self.fault(use, "input-count", message, "from", help)
        frame = Frame(
            use.name + ".",
            {**self.network_vars, "$block_channels": _channels(inputs[0])},
            (*outer.parents, Group(use.name, name)),
            (Use(name, use.name, use.entry.location), *outer.uses),
            outer.ignore,
        )
        self.bind(frame.scope, block.vars, arguments, ("blocks", name, "vars"), use)
        for local, source in zip(block.inputs, inputs, strict=True):
            self.names[frame.prefix + local] = source
        output = self.sequence(block.layers, ("blocks", name), frame, inputs)
        self.spans[use.name] = start, len(self.graph.nodes), None
        return output

    def arguments(self, use: Node, name: str) -> Document:
        declared, arguments = self.spec.blocks[name].vars, self.settings(use)
        for key, value in arguments.items():
            at = (*use.entry.location, key)
            if key not in declared:
                help = suggest(str(key), [*declared, *WIRING], "arguments and keys")
                message = f'the block "{name}" has no argument {quoted(key)}'
                self.report_at(use, [Diagnostic("unknown-key", message, at, help, on_key=True)])
                use.inputs = tuple(Node(n.name, "", use.entry, use.frame) for n in use.inputs)
            elif key not in use.entry.formulas and type(value) not in (str, bool):
                try:
                    VAR(value)
                except WrongValue as error:
                    raise self.report_at(use, [wrong_value(key, value, error, at)]) from None
        return arguments

    def layer(self, node: Node, kind: Kind) -> Node:
        node.type = kind.name
        self.graph.nodes.append(node)
        if len(self.graph.nodes) > bounds.MAX_LAYERS:
            raise bounds.too_many_layers(node.entry.location)
        layer = node.layer = self.validated(node, kind)
        if layer is None:
            return node
        fewest, most = layer.arity
        if not fewest <= len(node.inputs) <= most:
            takes = count(fewest, "input") + (" or more" if most > fewest else "")
            help = (
                'list them, as in from = ["a", "b"]'
                if fewest > 1
                else "join them first, with concat"
            )
            self.fault(
                node, "input-count", f"takes {takes}, but gets {len(node.inputs)}", "from", help
            )
            return node
        if "like" in kind.keys and (like := getattr(layer, "like", None)):
            node.like = self.resolve(like, node, "like")
        shapes: tuple[Any, ...] = tuple([operand.shape for operand in node.operands])
        if None in shapes:
            return node
        key = (id(layer), kind.ranks, shapes)
        try:
            node.shape = self.shapes.get(key) or self.shapes.setdefault(
                key, _output(layer, kind, shapes)
            )
        except LayerError as error:
            self.fail(node, error, shapes)
            node.shape = layer.output_despite_error(shapes[0])
        return node

    def validated(self, node: Node, kind: Kind) -> Layer | None:
        values = self.settings(node)
        try:
            # Unlike ==, a value's spelling tells true from 1.
            key = f"{kind.name}{id(kind.keys)}{values}"
        except (RecursionError, ValueError):  # nested or long past what Python will spell
            key = str(node.entry.location)
        try:
            layer = self.layers.get(key)
            if layer is None:
                layer = self.layers[key] = node.entry.build(kind, values, node.name)
        except SpecError as error:
            lost = {
                (*node.entry.location, k) for k in node.entry.formulas if values.get(k, 0) is None
            }
            self.report_at(
                node, (d for d in error.diagnostics if d.location not in lost or d.on_key)
            )
        return layer

    def share(self, node: Node, nodes: list[Node], index: int | None) -> None:
        name = self.wiring(node, "weights_from")
        owner, path = self.resolve(name, node, "weights_from"), node.frame.prefix + name
        if owner.shape is None:
            return
        if index is not None and path in self.spans and self.spans[path][2] is not None:
            path = f"{path}.{index}"
        if path in self.spans:
            owners = self.graph.nodes[slice(*self.spans[path][:2])]
        else:
            owners = [found] if (found := self.names.get(path)) and found.name == path else []
        try:
            share(nodes, owners, path)
        except LayerError as error:
            self.fail(node, error, ())

    def expect(self, node: Node, output: Node) -> Node:
        expected, shape = self.wiring(node, "expect"), output.shape
        if not self.request.expects:
            self.graph.skipped_expects.append(node.entry.locate("expect"))
        elif shape and not _fits(expected, shape, any_batch=self.request.batch is not None):
            message = f"gives {list(shape.dims)} ({shape.layout}), but expect says {list(expected)}"
            help = "correct expect, or the layers before it"
            pairs = zip(expected[::-1], shape.dims[::-1], shape.layout[::-1], strict=False)
            axes = [
                shape.axes.index(a) for e, n, a in pairs if a in shape.axes and e not in (n, -1)
            ]
            self.fail(
                node, LayerError("expect-mismatch", message, "expect", help, axes[::-1]), (shape,)
            )
            return Node(output.name, "", node.entry, node.frame)
        return output


def _channels(node: Node) -> int | None:
    return node.shape.channels if node.shape else None


def _output(layer: Layer, kind: Kind, shapes: tuple[Shape, ...]) -> Shape:
    x = shapes[0]
    if kind.ranks and x.rank not in kind.ranks:
        message = f"is a {kind.ranks[0]}D layer, but its input is {x.rank}D ({x}, {x.layout})"
        help = f'check the layout; type = "{kind.name}" takes 1D, 2D and 3D alike'
        raise LayerError("rank-mismatch", message, "type", help)
    y = layer.output(shapes)
    if max(y.dims) > MAX_SIZE:
        raise LayerError("too-large", "gives a size above 2^40", "type", "use smaller sizes")
    return y


def _fits(expected: Dims, shape: Shape, any_batch: bool) -> bool:
    if shape.batched and (any_batch or len(expected) < len(shape.dims)):
        expected, shape = expected[len(expected) == len(shape.dims) :], shape.sample
    return len(expected) == len(shape.dims) and all(
        e in (n, -1) for e, n in zip(expected, shape.dims, strict=True)
    )
