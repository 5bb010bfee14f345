"""Lowering to a target's layout: a batch axis in front, and the channels first or last.

Inputs, outputs and the layers that work on maps take the target's layout. Dense layers, layer
norms, attention and recurrent layers take their channels last. Other layers take a tensor as it
comes, so a transpose is added only where a layer needs one.

Afterwards every axis is named by its position, all reshaping is a `view` or a `transpose`, and
tensors stretch as in NumPy. Attention and recurrent layers read NLC, and a layer norm works on the
last axes. The graph must have been through `fix_sizes` and `separate_weights`.
"""

import math
import string
from collections.abc import Callable, Sequence
from typing import Any

from convplan.geometry import Dims, Shape
from convplan.graph.dtypes import assign_dtypes
from convplan.graph.formulas import Size
from convplan.graph.graph import Graph
from convplan.graph.nodes import TOP_LEVEL, Node, Value
from convplan.graph.stored import Arrangement
from convplan.layers import (
    activation,
    attention,
    axes,
    conv,
    dense,
    functions,
    indexing,
    merge,
    norm,
    patches,
    pool,
    products,
    recurrent,
    reductions,
    reshape,
    resize,
    tensors,
)
from convplan.layers.base import Layer, as_tuple, axis_position, axis_positions
from convplan.rewrite.lower import MAIN, shape_of, sound
from convplan.rewrite.lower_placement import Placement, batched_layout, describes_one_sample
from convplan.rewrite.lower_types import token_inputs
from convplan.rewrite.rewriter import settings_of


def move_channels(graph: Graph, channels_first: bool) -> Graph:
    return sound(_Mover(graph, channels_first).run())


def inverse(order: Sequence[int]) -> Dims:
    return tuple(order.index(position) for position in range(len(order)))


def to_end(positions: Sequence[int], rank: int) -> Dims:
    """The order that moves these axes to the end."""
    return (*(position for position in range(rank) if position not in positions), *positions)


def _kernel_order(rank: int, to_channels_first: bool) -> Dims:
    """From (*kernel, reads, units) to (units, reads, *kernel), or back."""
    order = (rank - 1, rank - 2, *range(rank - 2))
    return order if to_channels_first else inverse(order)


class _Mover(Placement):
    def __init__(self, source: Graph, channels_first: bool) -> None:
        super().__init__(source, channels_first)
        self.source = source
        self.tokens = token_inputs(source)
        self.heirs: dict[Node, Node] = {}

    def run(self) -> Graph:
        graph = self.builder.graph
        for old in self.source.inputs:
            dtype, origin = old.dtype, old.producer.origin
            self.held[old] = graph.add_input(old.name, self.input_shape(old), dtype, origin)
        for node in self.source.nodes:
            assert node.layer
            self.begin(node)
            rule = next(_RULES[kind] for kind in type(node.layer).__mro__ if kind in _RULES)
            rule(self, node, node.layer)
        graph.outputs = {name: self.output(old) for name, old in self.source.outputs.items()}
        graph.description, graph.unused_params = self.source.description, self.source.unused_params
        assign_dtypes(graph)
        return graph

    def input_shape(self, old: Value) -> Shape:
        x = shape_of(old)
        if not x.layout:
            return x
        if old in self.tokens:
            return Shape((x.batch, *x.spatial), "")
        layout = batched_layout(x, self.channels_first)
        return Shape((x.batch, *(x.dims[x.layout.index(axis)] for axis in layout[1:])), layout)

    def output(self, old: Value) -> Value:
        self.begin(old.producer)
        self.builder.scope = TOP_LEVEL
        y = shape_of(old)
        if y.layout:
            return self.as_map(old, self.channels_first)
        if describes_one_sample(self.source) and not self.gains_batch(old):
            return self.parts.viewed(self.held[old], (1, *y.dims))
        return self.held[old]

    def again(
        self, node: Node, inputs: Sequence[Value], arrange: Arrangement | None = None, **keys: Any
    ) -> Node:
        """The layer on its new inputs. `arrange` is what that does to its kernel or its slope."""
        claims = dict(node.claims)
        if owner := node.shares:
            borrowed = {name: self.heirs[owner].weight(name) for name in node.borrowed}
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
        heir.claims, self.heirs[node] = claims, heir
        return heir

    # Layers that work on maps or on channels

    def anywhere(self, node: Node, layer: Layer) -> None:
        self.held[node.output] = self.again(node, [self.held[node.inputs[0]]]).output

    def on_map(self, node: Node, layer: Layer, arrange: Arrangement | None = None) -> None:
        x = self.as_map(node.inputs[0], self.channels_first)
        self.hold_map(node.output, self.again(node, [x], arrange).output, self.channels_first)

    def convolution(self, node: Node, layer: Layer) -> None:
        x, arrange = node.input_shapes[0], None
        if x.channels_first != self.channels_first:
            arrange = Arrangement(order=_kernel_order(x.spatial_rank + 2, self.channels_first))
        self.on_map(node, layer, arrange)

    def on_channels(self, node: Node, layer: Layer) -> None:
        x = node.input_shapes[0]
        if x.layout:
            self.on_map(node, layer)
        else:
            self.on_rows(node, x.channels)

    def on_rows(
        self, node: Node, width: int, arrange: Arrangement | None = None, **keys: Any
    ) -> None:
        """The layer on a tensor without letters, which it sees as a batch of flat samples."""
        x = self.held[node.inputs[0]]
        dims, result = shape_of(x).dims, shape_of(node.output).dims
        if len(dims) == 2 and dims[1] == width:
            y = self.again(node, [self.parts.labelled(x, "NC")], arrange, **keys).output
            self.hold_written(node.output, y)
            return
        y = self.again(node, [self.parts.viewed(x, (-1, width), "NC")], arrange, **keys).output
        if self.gains_batch(node.output):
            result = (1, *result)
        self.held[node.output] = self.parts.viewed(y, (-1, *result[1:]) if result else ())

    def prelu(self, node: Node, layer: activation.Prelu) -> None:
        x = node.input_shapes[0]
        if layer.slopes == "one" and x.layout:
            self.anywhere(node, layer)
        elif layer.slopes != "value":
            self.on_channels(node, layer)
        elif x.layout:
            wanted = batched_layout(x, self.channels_first)[1:]
            self.on_map(node, layer, Arrangement(order=tuple(map(x.sample.layout.index, wanted))))
        else:
            self.on_rows(node, x.size, Arrangement(split=(x.size,)))

    def rescale(self, node: Node, layer: norm.Rescale) -> None:
        if isinstance(layer.scale, tuple) or isinstance(layer.offset, tuple):
            self.on_channels(node, layer)
        else:
            x = self.held[node.inputs[0]]
            self.held[node.output] = self.again(node, [x], in_channels=None).output

    def pad(self, node: Node, layer: resize.Pad) -> None:
        if layer.axis is None:
            self.on_map(node, layer)
        else:
            self.along_axes(node, layer)

    # Layers that take their channels last

    def dense_layer(self, node: Node, layer: dense.Dense) -> None:
        x, arrange = node.input_shapes[0], None
        if x.channels_first:
            arrange = Arrangement(order=(1, 0))
        if len(shape_of(self.held[node.inputs[0]]).dims) == 1:
            self.on_rows(node, x.channels)
        else:
            self.on_last_axes(node, [axis_position(layer.axis or "C", x)], arrange, axis=None)

    def layer_norm(self, node: Node, layer: norm.LayerNorm) -> None:
        positions = sorted(axis_positions(layer.axis, node.input_shapes[0]))
        self.on_last_axes(node, positions, axis=tuple(range(-len(positions), 0)), in_channels=None)

    def on_last_axes(
        self, node: Node, positions: Sequence[int], arrange: Arrangement | None = None, **keys: Any
    ) -> None:
        old, x = node.inputs[0], node.input_shapes[0]
        if x.layout and [x.layout[position] for position in positions] == ["C"]:
            y = self.again(node, [self.as_map(old, channels_first=False)], arrange, **keys).output
            self.hold_map(node.output, y, channels_first=False)
            return
        new = self.as_written(old)
        order = to_end([self.position(old, p) for p in positions], len(shape_of(new).dims))
        y = self.again(node, [self.parts.transposed(new, order)], arrange, **keys).output
        self.hold_written(node.output, self.parts.transposed(y, inverse(order)))

    def embedding(self, node: Node, layer: Layer) -> None:
        x, ids = node.input_shapes[0], self.held[node.inputs[0]]
        if x.layout:
            y = self.again(node, [self.parts.viewed(ids, (0, *x.spatial))]).output
            self.hold_map(node.output, y, channels_first=False)
        else:
            self.anywhere(node, layer)

    def attention_layer(self, node: Node, layer: Layer) -> None:
        sequences = []
        for old, new in zip(node.inputs, self.maps_in_one_batch(node.inputs, False), strict=True):
            x = shape_of(old)
            sequences.append(self.parts.viewed(new, (0, math.prod(x.spatial), x.channels), "NLC"))
        y, x = self.again(node, sequences).output, node.input_shapes[0]
        self.hold_map(node.output, self.parts.viewed(y, (0, *x.spatial, x.channels)), False)

    def recurrent_layer(self, node: Node, layer: Layer) -> None:
        lead = next((old for old in node.inputs if self.gains_batch(old)), None)
        inputs = [self.as_map(node.inputs[0], channels_first=False)]
        for old in node.inputs[1:]:
            state = self.as_written(old)
            dims = shape_of(state).dims
            inputs.append(self.parts.viewed(state, dims if len(dims) == 2 else (1, *dims), "NC"))
        for number, old in enumerate(node.inputs):
            if lead and not self.gains_batch(old):
                inputs[number] = self.for_each_sample(inputs[number], lead)
        self.held.update(zip(node.outputs, self.again(node, inputs).outputs, strict=True))

    # Layers that join tensors

    def maps_in_one_batch(self, olds: Sequence[Value], channels_first: bool) -> list[Value]:
        lead = next((old for old in olds if self.has_samples(old)), None)
        news = []
        for old in olds:
            new = self.as_map(old, channels_first)
            if lead and not self.has_samples(old):
                new = self.for_each_sample(new, lead)
            news.append(new)
        return news

    def common_side(self, olds: Sequence[Value]) -> bool:
        """Whether to join maps with their channels first: as they come, or else as the target's."""
        maps = [old for old in olds if shape_of(old).spatial_rank]
        sides = {self.is_held_first(old) for old in maps if self.has_samples(old)}
        return sides.pop() if len(sides) == 1 else self.channels_first

    def elementwise(self, node: Node, layer: Layer) -> None:
        y = shape_of(node.output)
        if len(node.inputs) == 1:
            if isinstance(layer, functions.Binary):
                self.anywhere(node, layer)
            else:  # a repeat with a single copy was gathered
                self.held[node.output] = self.held[node.inputs[0]]
            return
        keys = {"broadcast": True} if isinstance(layer, merge.Elementwise) else {}
        unlettered = [old for old in node.inputs if not shape_of(old).layout]
        are_numbers = all(shape_of(x).size == 1 and not self.gains_batch(x) for x in unlettered)
        if y.layout and are_numbers:
            first = self.common_side(node.inputs)
            inputs = [self.stretching_over(old, y, first) for old in node.inputs]
            self.hold_map(node.output, self.again(node, inputs, None, **keys).output, first)
        else:
            inputs = [self.aligned(old, len(y.dims)) for old in node.inputs]
            self.hold_written(node.output, self.again(node, inputs, None, **keys).output)

    def stretching_over(self, old: Value, y: Shape, channels_first: bool) -> Value:
        x = shape_of(old)
        if not x.layout:
            return self.held[old]
        if x.spatial_rank == y.spatial_rank:
            return self.as_map(old, channels_first)
        ones = (1,) * y.spatial_rank
        dims = (x.channels, *ones) if channels_first else (*ones, x.channels)
        return self.parts.viewed(self.held[old], (0, *dims), batched_layout(y, channels_first))

    def concat(self, node: Node, layer: merge.Concat) -> None:
        y = shape_of(node.output)
        position = axis_position(layer.axis, y)
        if len(node.inputs) == 1:
            self.held[node.output] = self.held[node.inputs[0]]
        elif all(x.layout for x in node.input_shapes):
            first = self.common_side(node.inputs)
            axis = batched_layout(y, first).index(y.layout[position])
            heir = self.again(node, self.maps_in_one_batch(node.inputs, first), axis=axis)
            self.hold_map(node.output, heir.output, first)
        else:
            inputs = self.in_one_batch(node.inputs, len(y.dims))
            for number, x in enumerate(node.input_shapes):
                if y.batched and x.layout and not x.batched:
                    lead = next(old for old in node.inputs if shape_of(old).batched)
                    shared = self.parts.viewed(inputs[number], (1, *x.dims))
                    inputs[number] = self.for_each_sample(shared, lead)
            heir = self.again(node, inputs, axis=self.position(node.output, position))
            self.hold_written(node.output, heir.output)

    def stack(self, node: Node, layer: indexing.Stack) -> None:
        y = shape_of(node.output)
        axis = self.position(node.output, axis_position(layer.axis, y))
        heir = self.again(node, self.in_one_batch(node.inputs, len(y.dims) - 1), axis=axis)
        self.hold_written(node.output, heir.output)

    def overwrite(self, node: Node, layer: indexing.Overwrite) -> None:
        x = node.input_shapes[0]
        positions = tuple(self.position(node.output, p) for p in axis_positions(layer.axis, x))
        heir = self.again(node, self.in_one_batch(node.inputs, len(x.dims)), axis=positions)
        self.hold_written(node.output, heir.output)

    def gather(self, node: Node, layer: indexing.Gather) -> None:
        if len(node.inputs) == 1:
            self.along_axes(node, layer)
            return
        x = node.input_shapes[0]
        if layer.elementwise:
            inputs = self.in_one_batch(node.inputs, len(x.dims))
        else:
            inputs = [self.as_written(old) for old in node.inputs]
        axis = self.position(node.inputs[0], axis_position(layer.axis, x))
        self.hold_written(node.output, self.again(node, inputs, axis=axis).output)

    def matmul(self, node: Node, layer: Layer) -> None:
        (a, b), y = node.inputs, node.output
        left, right = shape_of(a).dims, shape_of(b).dims
        if not self.gains_batch(y) or (not self.gains_batch(b) and len(right) <= 2):
            self.hold_written(y, self.again(node, [self.as_written(a), self.as_written(b)]).output)
            return
        # Behind a batch axis a vector would be taken for a matrix, so it is made one.
        left = left if len(left) > 1 else (1, *left)
        right = right if len(right) > 1 else (*right, 1)
        inputs = []
        for old, dims in ((a, left), (b, right)):
            if self.gains_batch(old):
                dims = (0, *[1] * (max(len(left), len(right)) - len(dims)), *dims)
            inputs.append(self.parts.viewed(self.as_written(old), dims))
        product = self.again(node, inputs).output
        self.hold_written(y, self.parts.viewed(product, (0, *shape_of(y).dims)))

    def einsum(self, node: Node, layer: products.Einsum) -> None:
        terms, result = layer.parsed()
        batch = next(c for c in "n" + string.ascii_letters if c not in layer.equation)
        for number, old in enumerate(node.inputs):
            if self.gains_batch(old):
                terms[number] = batch + terms[number]
        if self.gains_batch(node.output):
            result = batch + result
        inputs = [self.as_written(old) for old in node.inputs]
        heir = self.again(node, inputs, equation=f"{','.join(terms)}->{result}")
        self.hold_written(node.output, heir.output)

    def dot_product_attention(self, node: Node, layer: Layer) -> None:
        rank = len(shape_of(node.output).dims)
        self.hold_written(
            node.output, self.again(node, self.in_one_batch(node.inputs, rank)).output
        )

    # Layers that name or move axes

    def along_axes(self, node: Node, layer: Any) -> None:
        """For the kinds with one input and the key `axis`."""
        old, x = node.inputs[0], node.input_shapes[0]
        results = [shape_of(y) for y in node.outputs]
        stays_map = all(y.layout and y.batched == x.batched for y in results)
        positions = axis_positions(as_tuple(layer.axis), x)
        if stays_map:
            new = self.held[old]
            positions = tuple(shape_of(new).layout.index(x.layout[p]) for p in positions)
        else:
            new = self.as_written(old)
            positions = tuple(self.position(old, p) for p in positions)
        heir = self.again(node, [new], axis=positions if len(positions) > 1 else positions[0])
        for before, after in zip(node.outputs, heir.outputs, strict=True):
            if stays_map:
                self.held[before] = after
            else:
                self.hold_written(before, after)

    def reshape_layer(self, node: Node, layer: Layer) -> None:
        """A flatten or a reshape means the spec's own order of values."""
        old, x, y = node.inputs[0], node.input_shapes[0], shape_of(node.output)
        new, first = self.held[old], y.channels_first
        keeps_channels = (x.channels, x.channels_first) == (y.channels, y.channels_first)
        if keeps_channels and x.spatial_rank:
            first = self.is_held_first(old)
        elif x.channels > 1 and math.prod(x.spatial) > 1:
            new = self.as_map(old, x.channels_first)
        dims = (y.channels, *y.spatial) if first else (*y.spatial, y.channels)
        if dims != shape_of(new).dims[1:]:
            new = self.parts.named(MAIN, "view", [new], shape=(0, *dims)).output
        self.hold_map(node.output, new, first)

    def permute(self, node: Node, layer: reshape.Permute) -> None:
        x, y = node.input_shapes[0], shape_of(node.output)
        order = layer.permutation(x)
        if x.batched:
            order = (0, *(position + 1 for position in order))
        if len(x.dims) == len(y.dims):
            self.reorder(node, order)
            return
        # A layout without C has added a channel axis of size 1.
        new = self.as_map(node.inputs[0], x.channels_first)
        new = self.parts.transposed(new, (0, *(p + 1 for p in layer.permutation(x))))
        self.hold_map(node.output, self.parts.viewed(new, (0, *y.sample.dims)), y.channels_first)

    def transpose(self, node: Node, layer: axes.Transpose) -> None:
        self.reorder(node, layer.permutation(node.input_shapes[0]))

    def reorder(self, node: Node, order: Dims) -> None:
        old, x, y = node.inputs[0], node.input_shapes[0], shape_of(node.output)
        are_maps = bool(x.layout and y.layout) and x.batched == y.batched
        # Channels that are moved to the end are wanted there, by dense layers or attention.
        to_last = x.channels_first and not y.channels_first
        first = self.is_held_first(old) and not to_last
        if are_maps:
            new = self.held[old]
            was = {"N": "N"} | {y.layout[p]: x.layout[source] for p, source in enumerate(order)}
            order = tuple(shape_of(new).layout.index(was[a]) for a in batched_layout(y, first))
        else:
            new = self.as_written(old)
            if self.gains_batch(old):
                order = (0, *(position + 1 for position in order))
        if list(order) != sorted(order):
            new = self.parts.named(MAIN, "transpose", [new], order=order, layout="").output
        if are_maps:
            self.hold_map(node.output, new, first)
        else:
            self.hold_written(node.output, new)

    def view(self, node: Node, layer: axes.View) -> None:
        old, y = node.inputs[0], shape_of(node.output)
        new, shape = self.as_written(old), layer.shape
        if shape is not None:
            if self.gains_batch(old):
                shape = (0, *y.dims)
            new = self.again(node, [new], shape=shape, layout=None).output
        self.hold_written(node.output, new)

    def expand(self, node: Node, layer: axes.Expand) -> None:
        old, y = node.inputs[0], shape_of(node.output)
        arriving = (None,) * (len(y.dims) - len(shape_of(old).dims)) + shape_of(old).dims
        shape: list[int | Size] = []
        for had, size, given in zip(arriving, y.dims, settings_of(node)["shape"], strict=True):
            if isinstance(given, Size):
                tensor, axis = given.operands
                is_batch = shape_of(tensor).batched and axis % len(shape_of(tensor).dims) == 0
                new = self.held[tensor] if is_batch else self.as_written(tensor)
                shape.append(self.builder.size(new, 0 if is_batch else axis))
            else:
                shape.append(-1 if had == size else size)
        if self.gains_batch(old):
            shape.insert(0, -1)
        heir = self.again(node, [self.aligned(old, len(y.dims))], shape=tuple(shape))
        self.hold_written(node.output, heir.output)

    def tile(self, node: Node, layer: axes.Tile) -> None:
        new = self.aligned(node.inputs[0], len(layer.times))
        self.hold_written(node.output, self.again(node, [new]).output)

    def stored(self, node: Node, layer: tensors.Held) -> None:
        y = shape_of(node.output)
        if y.layout and not y.batched:
            y = Shape((1, *y.dims), "N" + y.layout)
        self.held[node.output] = self.again(node, [], shape=y.dims, layout=y.layout).output


_RULES: dict[type[Layer], Callable[[_Mover, Node, Any], None]] = {
    activation.Activation: _Mover.anywhere,
    activation.Prelu: _Mover.prelu,
    activation.Softmax: _Mover.along_axes,
    attention.Attention: _Mover.attention_layer,
    attention.DotProductAttention: _Mover.dot_product_attention,
    axes.Expand: _Mover.expand,
    axes.Tile: _Mover.tile,
    axes.Transpose: _Mover.transpose,
    axes.View: _Mover.view,
    conv.Convolution: _Mover.convolution,
    dense.Dense: _Mover.dense_layer,
    dense.Embedding: _Mover.embedding,
    functions.Cast: _Mover.anywhere,
    functions.Function: _Mover.elementwise,
    functions.Unary: _Mover.anywhere,
    indexing.Flip: _Mover.along_axes,
    indexing.Gather: _Mover.gather,
    indexing.Overwrite: _Mover.overwrite,
    indexing.Roll: _Mover.along_axes,
    indexing.Split: _Mover.along_axes,
    indexing.Stack: _Mover.stack,
    merge.Concat: _Mover.concat,
    merge.Elementwise: _Mover.elementwise,
    norm.Channelwise: _Mover.on_channels,
    norm.LayerNorm: _Mover.layer_norm,
    norm.Rescale: _Mover.rescale,
    patches.Fold: _Mover.on_map,
    patches.Frames: _Mover.along_axes,
    patches.Unfold: _Mover.on_map,
    pool.AdaptivePool: _Mover.on_map,
    pool.GlobalPool: _Mover.on_map,
    pool.Pool: _Mover.on_map,
    products.Einsum: _Mover.einsum,
    products.Matmul: _Mover.matmul,
    recurrent.Recurrent: _Mover.recurrent_layer,
    reductions.Cumsum: _Mover.along_axes,
    reductions.Normalize: _Mover.along_axes,
    reductions.Reduce: _Mover.along_axes,
    reductions.TopK: _Mover.along_axes,
    reshape.ChannelShuffle: _Mover.on_channels,
    reshape.Flatten: _Mover.reshape_layer,
    reshape.Identity: _Mover.anywhere,
    reshape.Permute: _Mover.permute,
    reshape.PixelShuffle: _Mover.on_map,
    reshape.PixelUnshuffle: _Mover.on_map,
    reshape.Reshape: _Mover.reshape_layer,
    reshape.Slice: _Mover.along_axes,
    resize.Pad: _Mover.pad,
    resize.Resize: _Mover.on_map,
    tensors.Held: _Mover.stored,
}
"""A kind takes the rule of its nearest class."""
