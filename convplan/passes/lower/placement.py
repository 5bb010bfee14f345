"""Where the axes of each tensor stand while `move_channels` rebuilds a graph."""

from collections.abc import Sequence
from typing import Any

from convplan.geometry import Dims, Shape
from convplan.graph.builder import Builder
from convplan.graph.graph import Graph
from convplan.graph.nodes import Group, Node, Value, rank_of, shape_of
from convplan.graph.stored import Arrangement
from convplan.layers.base import axis_position
from convplan.layers.indexing import Gather
from convplan.passes.lower.basics import MAIN, Parts, following_inputs
from convplan.passes.rewriter import settings_of


def describes_one_sample(graph: Graph) -> bool:
    """True if every input has letters, and none has a batch axis."""
    return all(shape_of(x).layout and not shape_of(x).batched for x in graph.inputs)


def takes_any_batch(graph: Graph) -> bool:
    """True if the graph describes one sample, and its layers can do that for many at once."""
    if not describes_one_sample(graph):
        return False
    following = following_inputs(graph)
    for node in graph.nodes:
        if any(shape_of(y).batched for y in node.outputs):
            return False
        if not following.isdisjoint(node.borrowed.values()):
            return False
        if isinstance(node.layer, Gather) and not following.isdisjoint(node.inputs[1:]):
            # Each sample may pick its own rows of a table, but not from its own values.
            table, position = node.inputs[0], axis_position(node.layer.axis, node.input_shapes[0])
            if table in following or position != 0 or node.layer.elementwise:
                return False
    return True


def batched_layout(x: Shape, channels_first: bool) -> str:
    return f"NC{x.axes}" if channels_first else f"N{x.axes}C"


def map_dims(channels: int, spatial: Dims, channels_first: bool) -> Dims:
    return (channels, *spatial) if channels_first else (*spatial, channels)


class Placement:
    """The tensors of the new graph, by those of the old one.

    A tensor with letters is held with a batch axis, and with its channels first or last, whichever
    its layer gave. One without letters is held as it was, behind a batch axis if it `gains_batch`.
    """

    def __init__(self, source: Graph, channels_first: bool) -> None:
        self.builder = Builder(source.name, source.dtype)
        self.source = source
        self.channels_first = channels_first
        self.parts = Parts(self.builder, source.inputs[0].producer)
        """Adds the layers for the old layer that is being rebuilt."""
        self.held: dict[Value, Value] = {}
        self._heirs: dict[Node, Node] = {}
        self._gaining = following_inputs(source) if takes_any_batch(source) else set()
        self._moved: dict[tuple[Value, tuple[Group, ...]], Value] = {}

    def begin(self, node: Node) -> None:
        self.parts = Parts(self.builder, node)
        self.builder.scope, self.builder.origin = node.scope, node.origin

    def gains_batch(self, old: Value) -> bool:
        """True if it stood for one sample, and now stands for any number."""
        return old in self._gaining

    def has_samples(self, old: Value) -> bool:
        return self.gains_batch(old) or shape_of(old).batched

    def is_held_first(self, old: Value) -> bool:
        return shape_of(self.held[old]).channels_first

    def as_map(self, old: Value, channels_first: bool) -> Value:
        """A tensor with letters, with its channels on the given side."""
        held = self.held[old]
        layout = batched_layout(shape_of(old), channels_first)
        if shape_of(held).layout == layout:
            return held
        # A block moves what it reads itself, so that all its uses have the same layers.
        key = old, self.builder.scope.groups
        if key not in self._moved:
            order = [shape_of(held).layout.index(letter) for letter in layout]
            self._moved[key] = self.parts.transposed(held, order, layout)
        return self._moved[key]

    def as_written(self, old: Value) -> Value:
        """A tensor without letters in the spec's order, behind a batch axis if it gains one."""
        x = shape_of(old)
        if not x.layout:
            return self.held[old]
        new = self.as_map(old, x.channels_first)
        if self.has_samples(old):
            return self.parts.labelled(new, "")
        return self.parts.viewed(new, x.dims)

    def position(self, old: Value, position: int) -> int:
        """Where one of the spec's axes stands in `as_written`."""
        return position + 1 if self.gains_batch(old) else position

    def aligned(self, old: Value, rank: int) -> Value:
        """As written, and ready to be stretched against tensors that had this rank."""
        new, dims = self.as_written(old), shape_of(old).dims
        if not self.gains_batch(old):
            return new
        return self.parts.viewed(new, (0, *[1] * (rank - len(dims)), *dims))

    def for_each_sample(self, new: Value, like: Value) -> Value:
        """A tensor whose batch axis has size 1, stretched to the batch of an old tensor."""
        batch = self.builder.size(self.held[like], 0)
        return self.parts.add("expand", new, shape=(batch, *[-1] * (rank_of(new) - 1)))

    def in_one_batch(self, olds: Sequence[Value], rank: int) -> list[Value]:
        """All as `aligned`. If one gains a batch axis, the others are stretched to it."""
        lead = next((old for old in olds if self.gains_batch(old)), None)
        news = []
        for old in olds:
            new = self.aligned(old, rank)
            if lead and not self.gains_batch(old):
                dims = shape_of(old).dims
                new = self.parts.viewed(new, (*[1] * (rank + 1 - len(dims)), *dims))
                new = self.for_each_sample(new, lead)
            news.append(new)
        return news

    def hold_map(self, old: Value, new: Value, channels_first: bool) -> None:
        self.held[old] = self.parts.labelled(new, batched_layout(shape_of(old), channels_first))

    def hold_written(self, old: Value, new: Value) -> None:
        """The reverse of `as_written`."""
        y = shape_of(old)
        if not y.layout:
            self.held[old] = self.parts.labelled(new, "")
            return
        if not self.has_samples(old):
            new = self.parts.viewed(new, (1, *y.dims))
        self.hold_map(old, new, y.channels_first)

    def maps_in_one_batch(self, olds: Sequence[Value], channels_first: bool) -> list[Value]:
        """All as `as_map`. If one has samples, the others are stretched to them."""
        lead = next((old for old in olds if self.has_samples(old)), None)
        news = []
        for old in olds:
            new = self.as_map(old, channels_first)
            if lead and not self.has_samples(old):
                new = self.for_each_sample(new, lead)
            news.append(new)
        return news

    def again(
        self, node: Node, inputs: Sequence[Value], arrange: Arrangement | None = None, **keys: Any
    ) -> Node:
        """The layer on its new inputs. `arrange` is what that does to its kernel or its slope."""
        claims = dict(node.claims)
        if owner := node.shares:
            borrowed = {name: self._heirs[owner].weight(name) for name in node.borrowed}
        else:
            borrowed = {name: self.as_written(old) for name, old in node.borrowed.items()}
        name = "slope" if node.type == "prelu" else "kernel"
        if arrange and name in claims:
            claims[name] = claims[name]._replace(arrangement=arrange)
        elif arrange and not owner:
            if arrange.split:
                borrowed[name] = self.parts.viewed(borrowed[name], arrange.split)
            borrowed[name] = self.parts.transposed(borrowed[name], arrange.order or ())
        settings = settings_of(node) | keys
        heir = self.parts.named(MAIN, node.type, inputs, borrowed=borrowed, **settings)
        heir.claims, self._heirs[node] = claims, heir
        return heir

    def again_written(self, node: Node, inputs: Sequence[Value], **keys: Any) -> None:
        """Add the layer `again`, and hold its output, whose axes are in the spec's order."""
        self.hold_written(node.output, self.again(node, inputs, **keys).output)
