"""Rules for the layers that pool, pad, crop and resize."""

from collections.abc import Sequence

from convplan.dtypes import has_fractions
from convplan.geometry import Pair
from convplan.graph.formulas import sizes_in
from convplan.graph.nodes import Node, Value
from convplan.layers.base import as_tuple, axis_positions, per_axis
from convplan.layers.conv import Conv, Convolution
from convplan.layers.pool import AdaptivePool, GlobalPool, MaxPool, Pool
from convplan.layers.reductions import Reduce
from convplan.layers.reshape import Slice
from convplan.layers.resize import Crop, Pad
from convplan.layers.sliding import pairs
from convplan.passes.axis_sizes import is_computed, setting
from convplan.passes.recognise.letters import before_relabelling, replaced_by
from convplan.passes.rewriter import Replacement, Rewrite, Rewriter, settings_of

_GLOBAL_POOLS = {
    "reduce_mean": "global_avg_pool",
    "avg_pool": "global_avg_pool",
    "adaptive_avg_pool": "global_avg_pool",
    "reduce_max": "global_max_pool",
    "max_pool": "global_max_pool",
    "adaptive_max_pool": "global_max_pool",
}


def _reduction_as_pool(rewriter: Rewriter, node: Node) -> Replacement:
    """The mean or the maximum of a whole map, which may be taken one axis at a time."""
    assert isinstance(node.layer, Reduce)
    x = node.inputs[0]
    if _reduced_letters(node) != set(node.input_shapes[0].axes) or not has_fractions(x.dtype):
        return None
    while not node.layer.keep_dims and (first := rewriter.sole_source(x, node.type)):
        if not _reduced_letters(first) <= set(first.input_shapes[0].axes):
            break
        x = first.inputs[0]
    type = _GLOBAL_POOLS[node.type]
    return rewriter.instead(node, type, [x], keep_dims=node.layer.keep_dims).output


def _reduced_letters(node: Node) -> set[str | int]:
    assert isinstance(node.layer, Reduce)
    return set(as_tuple(node.layer.axis))


def _whole_map_pool(rewriter: Rewriter, node: Node) -> Replacement:
    """An adaptive pool to size 1, or a pool whose kernel was read off its map."""
    x = node.inputs[0]
    if not has_fractions(x.dtype):
        return None
    if isinstance(node.layer, AdaptivePool):
        is_whole = not node.computed and set(as_tuple(node.layer.size)) == {1}
    else:
        is_whole = is_computed(node, "kernel") and _covers_its_map(rewriter, node)
    if not is_whole:
        return None
    return rewriter.instead(node, _GLOBAL_POOLS[node.type], [x], keep_dims=True).output


def _covers_its_map(rewriter: Rewriter, node: Node) -> bool:
    assert isinstance(node.layer, Pool)
    x, sizes = node.input_shapes[0], rewriter.sizes
    kernel = tuple(map(sizes.of_formula, per_axis(setting(node, "kernel"), x, "kernel")))
    is_plain = all(
        w.padding in ("valid", (0, 0)) and w.dilation == 1 for w in node.layer.windows(x)
    )
    if not is_plain or is_computed(node, "padding"):
        return False
    spatial = sizes.spatial(node.inputs[0])
    if kernel == spatial:
        return True
    # One side of a square map may stand for both. The comparison records that it must be square.
    if x.spatial_rank != 2 or len({*x.spatial}) > 1 or kernel not in [(n, n) for n in spatial]:
        return False
    rows, columns = (rewriter.size(node.inputs[0], x.layout.index(letter)) for letter in x.axes)
    return bool(rows == columns)


def _flatten_into_pool(rewriter: Rewriter, node: Node) -> Replacement:
    pool = rewriter.replaceable(node.inputs[0], "global_avg_pool", "global_max_pool")
    if pool is None or not isinstance(pool.layer, GlobalPool):
        return None
    return rewriter.instead(pool, pool.type, pool.inputs).output


def _pad_spatial_axes(rewriter: Rewriter, node: Node) -> None:
    """A pad along spatial axes alone need not name them."""
    assert isinstance(node.layer, Pad)
    x = node.input_shapes[0]
    if node.layer.axis is None or not x.spatial_rank:
        return
    letters = [x.layout[position] for position in axis_positions(node.layer.axis, x)]
    margins = setting(node, "padding")
    if not isinstance(margins, tuple):
        margins = (margins,) * len(letters)
    by_letter = dict(zip(letters, margins, strict=True))
    if by_letter.keys() <= set(x.axes):
        rewriter.amend(node, axis=None, padding=tuple(by_letter.get(a, 0) for a in x.axes))


def _fixed_pad(rewriter: Rewriter, node: Node) -> Pad | None:
    """The pad before a layer, if it adds the same rows at every size and has no other reader.

    A pad that is a layer of the model, with a class of its own, stays one.
    """
    pad = rewriter.replaceable(node.inputs[0], "pad")
    if pad is None or pad.computed or node.computed or not isinstance(pad.layer, Pad):
        return None
    if pad.class_name or pad.layer.padding is None or pad.layer.axis is not None:
        return None
    return pad.layer


def _own_margins(node: Node) -> list[Pair] | None:
    """What a convolution or a pool pads by, unless that follows its input's size."""
    assert isinstance(node.layer, Convolution | Pool)
    if node.layer.padding == "same":
        return None
    return [window.pads(0) for window in node.layer.windows(node.input_shapes[0])]


def _summed(first: Sequence[Pair], second: Sequence[Pair]) -> tuple[Pair, ...]:
    return tuple((a[0] + b[0], a[1] + b[1]) for a, b in zip(first, second, strict=True))


def _pad_into_conv(rewriter: Rewriter, node: Node) -> Replacement:
    assert isinstance(node.layer, Convolution)
    pad = _fixed_pad(rewriter, node)
    if pad is None or pad.value != 0 or (own := _own_margins(node)) is None:
        return None
    pads_itself = any(pair != (0, 0) for pair in own)
    both_add_zeros = pad.mode == "zeros" and node.layer.padding_mode == "zeros"
    if pads_itself and not both_add_zeros:
        return None
    x = node.input_shapes[0]
    changes = {"padding": _summed(own, pad.margins(x, x)), "padding_mode": pad.mode}
    inputs = node.inputs[0].producer.inputs
    return rewriter.instead(node, node.type, inputs, **settings_of(node) | changes).output


def _conv_as_depthwise(rewriter: Rewriter, node: Node) -> Replacement:
    """A convolution with a group for each channel."""
    assert isinstance(node.layer, Conv)
    groups = node.layer.groups
    if groups == 1 or groups != node.input_shapes[0].channels or node.computed:
        return None
    changes = {"filters": None, "groups": None, "multiplier": node.layer.filters // groups}
    if node.layer.in_channels is None and not rewriter.sizes.has_fixed_channels(node.inputs[0]):
        return None
    return rewriter.instead(
        node, "depthwise_conv", node.inputs, **settings_of(node) | changes
    ).output


def _pad_into_max_pool(rewriter: Rewriter, node: Node) -> Replacement:
    assert isinstance(node.layer, MaxPool)
    pad = _fixed_pad(rewriter, node)
    if pad is None or (pad.mode, pad.value) != ("zeros", float("-inf")) or node.layer.ceil_mode:
        return None
    if (own := _own_margins(node)) is None:
        return None
    x = node.input_shapes[0]
    padding = _summed(own, pad.margins(x, x))
    if any(max(pair) >= w.span for pair, w in zip(padding, node.layer.windows(x), strict=True)):
        return None
    settings = settings_of(node) | {"padding": padding}
    return rewriter.instead(node, node.type, node.inputs[0].producer.inputs, **settings).output


def _slice_as_crop(rewriter: Rewriter, node: Node) -> Replacement:
    """A slice that cuts so many rows from the edges of a map."""
    layer, x = node.layer, node.input_shapes[0]
    assert isinstance(layer, Slice)
    if node.computed or layer.step != 1 or layer.axis not in tuple(x.axes):
        return None
    if layer.start < 0 or (layer.stop is not None and layer.stop >= 0):
        return None
    cuts = {layer.axis: (layer.start, -(layer.stop or 0))}
    margin = tuple(cuts.get(letter, (0, 0)) for letter in x.axes)
    return rewriter.instead(node, "crop", node.inputs, margin=margin).output


def merge_crops(rewriter: Rewriter, node: Node) -> Replacement:
    first = rewriter.replaceable(node.inputs[0], "crop")
    if first is None:
        return None
    margins = []
    for crop in (first, node):
        if not isinstance(crop.layer, Crop) or crop.layer.margin is None or crop.computed:
            return None
        margins.append(pairs(crop.layer.margin, crop.input_shapes[0], "margin"))
    return rewriter.instead(first, "crop", first.inputs, margin=_summed(*margins)).output


def _size_as_like_or_scale(rewriter: Rewriter, node: Node) -> Replacement:
    """A size that is another map's, or a multiple of the layer's own."""
    if not is_computed(node, "size"):
        return None
    sizes, x = rewriter.sizes, node.inputs[0]
    target = sizes.spatial(node.output)
    settings = settings_of(node) | {"size": None}
    for other in measured_maps(setting(node, "size")):
        if other is not x and sizes.spatial(other) == target:
            return replaced_by(rewriter, node, node.type, [x], like=other, **settings)
    factors = [new.over(old) for new, old in zip(target, sizes.spatial(x), strict=True)]
    scale = tuple(factor.factor for factor in factors if factor and factor.is_constant)
    if node.type == "upsample" and len(scale) == len(target):
        return rewriter.instead(node, "upsample", [x], **settings | {"scale": scale}).output
    return None


def measured_maps(formulas: object) -> list[Value]:
    """The maps whose sizes a setting is computed from."""
    tensors = [tensor for size in sizes_in(formulas) for tensor in size.tensors()]
    sources = dict.fromkeys([*tensors, *map(before_relabelling, tensors)])
    return [tensor for tensor in sources if tensor.shape and tensor.shape.spatial_rank]


RULES = (
    Rewrite(("reduce_mean", "reduce_max"), _reduction_as_pool),
    Rewrite(("avg_pool", "max_pool", "adaptive_avg_pool", "adaptive_max_pool"), _whole_map_pool),
    Rewrite(("flatten",), _flatten_into_pool),
    Rewrite(("pad",), _pad_spatial_axes),
    Rewrite(("conv", "depthwise_conv"), _pad_into_conv),
    Rewrite(("conv",), _conv_as_depthwise),
    Rewrite(("max_pool",), _pad_into_max_pool),
    Rewrite(("slice",), _slice_as_crop),
    Rewrite(("crop",), merge_crops),
    Rewrite(("upsample", "pad", "crop"), _size_as_like_or_scale),
)
