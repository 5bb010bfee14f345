"""Lowering to a target's layout: a batch axis in front, and the channels first or last.

Inputs, outputs and the layers that work on maps take the target's layout. Dense layers, layer
norms, attention and recurrent layers take their channels last. Other layers take a tensor as it
comes, so a transpose is added only where a layer needs one.

Afterwards every axis is named by its position, all reshaping is a `view` or a `transpose`, and
tensors stretch as in NumPy. Attention and recurrent layers read NLC, and a layer norm works on the
last axes. The graph must have been through `fix_sizes` and `separate_weights`.
"""

from collections.abc import Callable
from typing import Any

from convplan.geometry import Shape
from convplan.graph.dtypes import assign_dtypes
from convplan.graph.graph import Graph
from convplan.graph.nodes import TOP_LEVEL, Node, Value, shape_of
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
from convplan.layers.base import Layer
from convplan.passes.lower import layout_axes as axis_rules
from convplan.passes.lower import layout_joins as join_rules
from convplan.passes.lower import layout_maps as map_rules
from convplan.passes.lower.basics import sound
from convplan.passes.lower.placement import Placement, batched_layout, describes_one_sample
from convplan.passes.lower.types import token_inputs


def move_channels(graph: Graph, channels_first: bool) -> Graph:
    placement = Placement(graph, channels_first)
    moved, tokens = placement.builder.graph, token_inputs(graph)
    for old in graph.inputs:
        shape = _input_shape(shape_of(old), old in tokens, channels_first)
        placement.held[old] = moved.add_input(old.name, shape, old.dtype, old.producer.origin)
    for node in graph.nodes:
        assert node.layer
        placement.begin(node)
        rule = next(_RULES[kind] for kind in type(node.layer).__mro__ if kind in _RULES)
        rule(placement, node, node.layer)
    moved.outputs = {name: _output(placement, old) for name, old in graph.outputs.items()}
    moved.description, moved.unused_params = graph.description, graph.unused_params
    assign_dtypes(moved)
    return sound(moved)


def _input_shape(x: Shape, holds_tokens: bool, channels_first: bool) -> Shape:
    if not x.layout:
        return x
    if holds_tokens:
        return Shape((x.batch, *x.spatial), "")
    layout = batched_layout(x, channels_first)
    return Shape((x.batch, *(x.dims[x.layout.index(axis)] for axis in layout[1:])), layout)


def _output(placement: Placement, old: Value) -> Value:
    placement.begin(old.producer)
    placement.builder.scope = TOP_LEVEL
    y = shape_of(old)
    if y.layout:
        return placement.as_map(old, placement.channels_first)
    if describes_one_sample(placement.source) and not placement.gains_batch(old):
        return placement.parts.viewed(placement.held[old], (1, *y.dims))
    return placement.held[old]


_RULES: dict[type[Layer], Callable[[Placement, Node, Any], None]] = {
    activation.Activation: axis_rules.anywhere,
    activation.Prelu: map_rules.prelu,
    activation.Softmax: axis_rules.along_axes,
    attention.Attention: map_rules.attention_layer,
    attention.DotProductAttention: join_rules.dot_product_attention,
    axes.Expand: axis_rules.expand,
    axes.Tile: axis_rules.tile,
    axes.Transpose: axis_rules.transpose,
    axes.View: axis_rules.view,
    conv.Convolution: map_rules.convolution,
    dense.Dense: map_rules.dense_layer,
    dense.Embedding: map_rules.embedding,
    functions.Cast: axis_rules.anywhere,
    functions.Function: join_rules.elementwise,
    functions.Unary: axis_rules.anywhere,
    indexing.Flip: axis_rules.along_axes,
    indexing.Gather: join_rules.gather,
    indexing.Overwrite: join_rules.overwrite,
    indexing.Roll: axis_rules.along_axes,
    indexing.Split: axis_rules.along_axes,
    indexing.Stack: join_rules.stack,
    merge.Concat: join_rules.concat,
    merge.Elementwise: join_rules.elementwise,
    norm.Channelwise: map_rules.on_channels,
    norm.LayerNorm: map_rules.layer_norm,
    norm.Rescale: map_rules.rescale,
    patches.Fold: map_rules.on_map,
    patches.Frames: axis_rules.along_axes,
    patches.Unfold: map_rules.on_map,
    pool.AdaptivePool: map_rules.on_map,
    pool.GlobalPool: map_rules.on_map,
    pool.Pool: map_rules.on_map,
    products.Einsum: join_rules.einsum,
    products.Matmul: join_rules.matmul,
    recurrent.Recurrent: map_rules.recurrent_layer,
    reductions.Cumsum: axis_rules.along_axes,
    reductions.Normalize: axis_rules.along_axes,
    reductions.Reduce: axis_rules.along_axes,
    reductions.TopK: axis_rules.along_axes,
    reshape.ChannelShuffle: map_rules.on_channels,
    reshape.Flatten: axis_rules.reshape_layer,
    reshape.Identity: axis_rules.anywhere,
    reshape.Permute: axis_rules.permute,
    reshape.PixelShuffle: map_rules.on_map,
    reshape.PixelUnshuffle: map_rules.on_map,
    reshape.Reshape: axis_rules.reshape_layer,
    reshape.Slice: axis_rules.along_axes,
    resize.Pad: map_rules.pad,
    resize.Resize: map_rules.on_map,
    tensors.Held: axis_rules.stored,
}
"""A kind takes the rule of its nearest class."""
