"""Making one graph from another by a table of rules, in a single pass.

    def relu6(rewriter: Rewriter, node: Node) -> Value | None:
        layer = node.layer
        if isinstance(layer, Clip) and (layer.min, layer.max) == (0, 6):
            return rewriter.instead(node, "relu6", node.inputs).output
        return None

    graph = Rewriter(graph, [Rewrite(("clip",), relu6)]).run()

Each layer is copied, and then shown to the rules for its type. A rule looks back from there, at
layers that are already rewritten. It returns the tensor that takes the place of the layer's output
and has the same shape, or None. The layers that a rule adds are shown to the rules in their turn,
so a rule must not match its own result. Layers that a rewrite leaves unread are dropped.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from convplan.diagnostics import LayerError
from convplan.graph.builder import Builder
from convplan.graph.dtypes import assign_output_dtypes
from convplan.graph.formulas import Computed, Size, has_sizes, map_sizes, present_value
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, Value
from convplan.layers import Layer
from convplan.layers.axes import View
from convplan.passes.axis_sizes import KnownSizes, Product

Replacement = Value | Sequence[Value] | None
"""What takes the place of a layer's output, or of each of its outputs. None leaves the layer."""


class Rewrite(NamedTuple):
    types: tuple[str, ...]
    """The types of the last layer of its pattern. An empty tuple stands for all."""
    apply: Callable[[Any, Node], Replacement]
    """It gets the Rewriter and that layer."""
    needs_shapes: bool = True
    """If not, it also sees layers that have failed, and those behind them."""


def as_values(made: Value | Sequence[Value]) -> Sequence[Value]:
    return [made] if isinstance(made, Value) else made


def has_cost(node: Node) -> bool:
    """Whether a layer holds weights or does multiply-adds, which count even if nothing reads it."""
    if node.layer is None or node.shape is None:
        return True
    if node.arrays().keys() - node.borrowed.keys() or node.layer.unknown_figures():
        return True
    return node.layer.macs(node.input_shapes, node.shape) > 0


def settings_of(node: Node) -> dict[str, Any]:
    """The keys that a layer was given, with their formulas, as `Builder.add` takes them."""
    assert node.layer, "a layer with wrong settings is never rewritten"
    given = node.layer.model_fields_set - {"type", "like"}
    settings = {key: value for key, value in vars(node.layer).items() if key in given}
    if node.computed:
        settings.update(node.computed.settings)
    return settings


def measured_by(node: Node) -> Iterator[Value]:
    """The tensors of which a layer needs only the shape."""
    if node.like:
        yield node.like
    if node.computed:
        yield from node.computed.tensors()


class Rewriter(Builder):
    """One pass over a graph, which stays as it is. Rules add layers as with any Builder.

    `keeps_unread` says which of the layers that nothing reads stay in the graph; by default, all.
    """

    def __init__(
        self,
        source: Graph,
        rules: Iterable[Rewrite],
        keeps_unread: Callable[[Node], bool] = lambda _: True,
    ) -> None:
        super().__init__(source.name, source.dtype)
        self.source = source
        self.sizes = KnownSizes(source.conditions)
        self.never_negative: set[Product] = set()
        """The formulas for which a layer now checks that, so that no condition needs to."""
        self.renames = True
        """Whether a layer such as `view1` gets another name when it gets another type."""
        self._rules = list(rules)
        self._rules_by_type: dict[str, list[Rewrite]] = {}
        self._keeps_unread = keeps_unread
        self._successors: dict[Value, Value] = {}
        # How often each tensor's values are read, and how often only its shape. Layers that are
        # yet to be copied count too.
        self._reads: Counter[Value] = Counter()
        self._measures: Counter[Value] = Counter()
        self._placed: list[Node] = []
        self._added: list[Node] = []
        self._dropped: set[Node] = set()
        self._absorbed: set[Node] = set()
        self._amended: dict[tuple[int, str], tuple[Layer, Layer]] = {}
        self._old_failures = {failure.node: failure for failure in source.failures.values()}
        self._errors: dict[Node, LayerError] = {}
        self._taken.update(source.names, (node.name for node in source.nodes))

    def run(self) -> Graph:
        conditions = self.conditions()
        nodes = self._count_readers(conditions)
        for value in self.source.inputs:
            self.origin = value.producer.origin
            self._succeed(value, self.take_input(value))
            self._visit_added()
        for node in nodes:
            self._visit(self._copy(node))
        graph = self.graph
        outputs = self.outputs()
        for condition in conditions:
            self._carry_condition(condition)
        graph.nodes = [node for node in self._placed + self._added if node not in self._dropped]
        graph.outputs = outputs
        graph.description = self.source.description
        graph.unused_params = self.source.unused_params
        graph.conditions.fixed |= self.source.conditions.fixed
        self._carry_names()
        self._carry_errors()
        return graph

    # What rules use

    def is_read(self, value: Value) -> bool:
        return self._reads[value] > 0

    def is_read_once(self, value: Value) -> bool:
        """True if one layer needs its values, once, and it is not an output of the network."""
        return self._reads[value] == 1

    def is_measured(self, value: Value) -> bool:
        """True if a setting or a condition follows its shape."""
        return self._measures[value] > 0

    def is_sound(self, node: Node) -> bool:
        """True for a layer that has its shapes and no error."""
        return node.layer is not None and node.shape is not None and node not in self._errors

    def sole_source(self, value: Value, *types: str) -> Node | None:
        """The sound layer of one of these types that makes a tensor for one reader alone."""
        node = value.producer
        is_source = node.type in types and value is node.output
        if is_source and self.is_read_once(value) and self.is_sound(node):
            return node
        return None

    def replaceable(self, value: Value, *types: str) -> Node | None:
        """As `sole_source`, if nothing follows the tensor's shape either, so it can go."""
        if self.is_measured(value):
            return None
        return self.sole_source(value, *types)

    def instead(self, node: Node, type: str, inputs: Sequence[Value], **settings: Any) -> Node:
        """Add the layer that inherits a layer's name, place and weights. That one is dropped."""
        name = node.name
        if self.renames and type != node.type and _has_automatic_name(node):
            name = ""
        self._taken.discard(name)
        around = self.scope, self.origin
        self.scope, self.origin = node.scope, node.origin
        heir = self.add(
            type, inputs, name, borrowed=node.borrowed, class_name=node.class_name, **settings
        )
        self.scope, self.origin = around
        heir.claims, heir.weights_in_use = node.claims, node.weights_in_use
        node.weights_in_use = {}
        for weight in heir.weights_in_use.values():
            weight.producer = heir
        self.absorb(node)
        return heir

    def amend(self, node: Node, **changes: Any) -> None:
        """Change settings of a layer in a way that keeps its shapes. None takes a key away."""
        assert node.layer, "a layer with wrong settings is never rewritten"
        if node.computed or has_sizes(tuple(changes.values())):
            self._amend_formulas(node, changes)
            changes = {key: present_value(value) for key, value in changes.items()}
        key = id(node.layer), repr(changes)
        if key not in self._amended:
            given = {name: getattr(node.layer, name) for name in node.layer.model_fields_set}
            settings = {k: v for k, v in (given | changes).items() if v is not None}
            # The old layer is kept too, so that no other can come to have its id.
            self._amended[key] = node.layer, type(node.layer).model_validate(settings)
        node.layer = self._amended[key][1]

    def absorb(self, node: Node) -> None:
        """Say that another layer now has this one's weights and work, so it need not be kept."""
        self._absorbed.add(node)

    def substitute(self, weight: Value, tensor: Value) -> None:
        """Let those who read a layer's weight read this tensor in its place."""
        self._succeed(weight, tensor)

    # What a pass may do differently

    def take_input(self, value: Value) -> Value:
        """Declare an input, and return the tensor that its readers get."""
        dtype = self.source.input_dtypes.get(value)
        copy = self.graph.add_input(value.name, value.shape, dtype, self.origin)
        copy.dtype = value.dtype
        return copy

    def conditions(self) -> list[Size]:
        """The conditions to carry over, in terms of the old graph."""
        return self.source.conditions.assumed

    def final_condition(self, condition: Size) -> Size | None:
        """One of those in terms of the new graph. It may be put more plainly, or left out."""
        return condition

    def outputs(self) -> dict[str, Value]:
        return {name: self.current(value) for name, value in self.source.outputs.items()}

    def moved_size(self, size: Size) -> Any:
        """A formula over the tensors that have taken the place of its own."""
        return size.moved(self.current, self.graph.conditions)

    def copied_layer(self, node: Node) -> Layer | None:
        """The settings that the copy of one of the old graph's layers starts with."""
        return node.layer

    def current(self, value: Value) -> Value:
        """The tensor that has taken this one's place."""
        while value in self._successors:
            value = self._successors[value]
        return value

    # Copying

    def _count_readers(self, conditions: list[Size]) -> list[Node]:
        """Count who reads the old graph's tensors. Returns the layers that are to be copied."""
        self._reads.update(self.source.outputs.values())
        for condition in conditions:
            self._measures.update(condition.tensors())
        kept = []
        for node in reversed(self.source.nodes):
            if not self._is_used(node):
                if node not in self._old_failures and not self._keeps_unread(node):
                    continue
                self.hold(node.output)  # so that whatever takes its place is kept too
            self._hold(node)
            kept.append(node)
        return kept[::-1]

    def _copy(self, old: Node) -> Node:
        node = Node(
            old.name,
            old.type,
            self.copied_layer(old),
            old.inputs,
            scope=old.scope,
            origin=old.origin,
        )
        node.class_name, node.claims = old.class_name, old.claims
        node.like, node.borrowed, node.computed = old.like, old.borrowed, old.computed
        self._rewire(node)
        if old in self._old_failures:
            self._errors[node] = self._old_failures[old].error
        if node.layer is old.layer and node.input_shapes == old.input_shapes:
            for before, after in zip(old.outputs, node.outputs, strict=True):
                after.shape, after.dtype = before.shape, before.dtype
        else:
            self._work_out(node)
        for before, after in zip(old.outputs, node.outputs, strict=True):
            self._succeed(before, after)
        for name, before in old.weights_in_use.items():
            after = node.weights_in_use[name] = Value(node, name, before.role)
            after.shape, after.dtype = before.shape, before.dtype
            self._succeed(before, after)
        return node

    def _rewire(self, node: Node) -> None:
        current = self.current
        node.inputs = tuple([current(value) for value in node.inputs])
        if node.like:
            node.like = current(node.like)
        if node.borrowed:
            node.borrowed = {name: current(value) for name, value in node.borrowed.items()}
        if node.computed:
            settings = node.computed.settings.items()
            moved = {key: map_sizes(setting, self.moved_size) for key, setting in settings}
            node.computed = Computed.among(moved)

    def _work_out(self, node: Node) -> None:
        try:
            self.graph.add(node)
        except LayerError as error:
            self._errors[node] = error
        assign_output_dtypes(node, self.graph.dtype)

    def append(self, node: Node) -> None:
        self._work_out(node)
        self._hold(node)
        self._added.append(node)

    def _amend_formulas(self, node: Node, changes: dict[str, Any]) -> None:
        before = list(measured_by(node))
        if node.computed:
            changes = {**node.computed.settings, **changes}
        node.computed = Computed.among(changes)
        self._remeasure(before, measured_by(node))

    def _remeasure(self, before: Sequence[Value], after: Iterable[Value]) -> None:
        self._measures.update(after)
        self._measures.subtract(before)
        self._drop_unused([value.producer for value in before])

    # Applying the rules

    def _visit(self, node: Node) -> None:
        if node.type not in self._rules_by_type:
            rules = [rule for rule in self._rules if node.type in rule.types or not rule.types]
            self._rules_by_type[node.type] = rules
        self.scope, self.origin = node.scope, node.origin
        is_sound = self.is_sound(node)
        for rule in self._rules_by_type[node.type]:
            if node.layer is None or (rule.needs_shapes and not is_sound):
                continue
            replacement = rule.apply(self, node)
            if replacement is not None:
                self._replace(node, replacement)
                return
            assert not self._added, "a rule that adds layers must use them"
        self._placed.append(node)

    def _replace(self, node: Node, replacement: Value | Sequence[Value]) -> None:
        for before, after in zip(node.outputs, as_values(replacement), strict=True):
            self._succeed(before, after)
        self._drop_unused(self._drop(node))
        self._visit_added()

    def _visit_added(self) -> None:
        added, self._added = self._added, []
        for node in added:
            if node not in self._dropped:
                self._rewire(node)
                self._visit(node)

    # Counting readers

    def _succeed(self, before: Value, after: Value) -> None:
        self._successors[before] = after
        self._reads[after] = self._reads.get(after, 0) + self._reads.pop(before, 0)
        if before in self._measures:
            self._measures[after] += self._measures.pop(before)

    def _hold(self, node: Node) -> None:
        reads = self._reads
        for value in node.reads:
            reads[value] = reads.get(value, 0) + 1
        if node.like or node.computed:
            self._measures.update(measured_by(node))

    def _is_used(self, node: Node) -> bool:
        for value in (*node.outputs, *node.weights_in_use.values()):
            if self._reads.get(value) or self._measures.get(value):
                return True
        return False

    def _drop(self, node: Node) -> list[Node]:
        """Take a layer out. Returns those that may have lost their last reader."""
        self._dropped.add(node)
        sources = []
        for value in map(self.current, node.reads):
            self._reads[value] -= 1
            sources.append(value.producer)
        for value in map(self.current, measured_by(node)):
            self._measures[value] -= 1
            sources.append(value.producer)
        return sources

    def _drop_unused(self, candidates: list[Node]) -> None:
        while candidates:
            node = candidates.pop()
            if self._is_used(node) or node in self._dropped or node in self._errors:
                continue
            if node in self._absorbed or not has_cost(node):
                candidates += self._drop(node)

    def release(self, value: Value) -> None:
        """Say that a tensor has one reader fewer, as when another becomes the network's output."""
        self._reads[value] -= 1
        self._drop_unused([value.producer])

    def hold(self, value: Value) -> None:
        """The reverse of `release`."""
        self._reads[value] += 1

    # Finishing

    def _carry_condition(self, old: Size) -> None:
        moved = self.moved_size(old)
        final = self.final_condition(moved)
        before = list(moved.tensors())
        if final is None:
            self._remeasure(before, ())
        else:
            self._remeasure(before, final.tensors())
            self.graph.conditions.assumed.append(final)

    def _carry_names(self) -> None:
        names = {}
        for name, old in self.source.names.items():
            value = self.current(old)
            while value.producer in self._dropped and only_relabels(value.producer):
                value = self.current(value.producer.inputs[0])
            if value.producer not in self._dropped and value is not old:
                names[name] = value
        names.update((value.name, value) for value in self.graph.inputs)
        for node in self.graph.nodes:
            names[node.name] = node.output
            if node.output.port or len(node.outputs) > 1:
                names.update((value.name, value) for value in node.outputs)
        self.graph.names = names

    def _carry_errors(self) -> None:
        graph, source = self.graph, self.source
        graph.errors[:0] = [found for found in source.errors if found not in source.failures]
        if self._errors:
            for node in graph.nodes:
                if error := self._errors.get(node):
                    graph.errors.append(graph.explain(node, error, node.input_shapes))


def _has_automatic_name(node: Node) -> bool:
    """True for a name such as `block.view3`, which would mislead on a layer of another type."""
    is_counted = re.fullmatch(rf"(.*\.)?{re.escape(node.type)}\d+", node.name)
    return bool(is_counted) and not node.class_name and not node.claims


def only_relabels(node: Node) -> bool:
    """True for a view that changes nothing but the letters."""
    return isinstance(node.layer, View) and node.layer.shape is None
