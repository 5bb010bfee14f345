"""Rules for margins that a model computes: to centre one map on another, or to pad as "same".

Such formulas are written in many ways, so they are compared by their values at a range of sizes.
"""

from collections.abc import Mapping
from itertools import product
from typing import Any

from convplan.geometry import Window
from convplan.graph.formulas import Size, computed, map_sizes
from convplan.graph.nodes import Node, Value
from convplan.layers.conv import Convolution
from convplan.layers.pool import MaxPool
from convplan.layers.reshape import Slice
from convplan.layers.resize import Pad
from convplan.layers.sliding import pairs
from convplan.passes.axis_sizes import Product, is_computed, setting
from convplan.passes.recognise.spatial import measured_maps
from convplan.passes.rewriter import Replacement, Rewrite, Rewriter, settings_of

_SMALL_SIZES = (1, 2, 3, 16, 1001, 65536)
_DIFFERENCES = (0, 1, 2, 3, 4, 5, 6, 7, 100, 1001, 65536)


class _NotComparable(Exception):
    """A formula follows another size than those that are tried."""


def _at(rewriter: Rewriter, formula: object, given: Mapping[Product, int]) -> Any:
    """A setting's value where some sizes have these values."""

    def value_of(size: Size) -> Any:
        known = rewriter.sizes.of_formula(size)
        if known in given:
            return given[known]
        if size.operation == "axis":
            raise _NotComparable
        try:
            return computed(size.operation, *map_sizes(size.operands, value_of))
        except ArithmeticError:
            raise _NotComparable from None

    return map_sizes(formula, value_of)


def _centres(
    rewriter: Rewriter, node: Node, formulas: object, small: Product, large: Product
) -> bool:
    """Whether a pad's margins, or a slice's ends, are those of the small axis within the large."""
    for inner, difference in product(_SMALL_SIZES, _DIFFERENCES):
        outer, before = inner + difference, difference // 2
        try:
            found = _at(rewriter, formulas, {small: inner, large: outer})
        except _NotComparable:
            return False
        if node.type == "pad":
            is_centred = found == (before, difference - before)
        else:
            is_whole = all(end is None or isinstance(end, int) for end in found)
            is_centred = is_whole and range(outer)[slice(*found)] == range(before, before + inner)
        if not is_centred:
            return False
    return True


def _other_maps(x: Value, formulas: object) -> list[Value]:
    assert x.shape
    maps = measured_maps(formulas)
    return [other for other in maps if other.shape and other.shape.axes == x.shape.axes]


def _centre_pad(rewriter: Rewriter, node: Node) -> Replacement:
    assert isinstance(node.layer, Pad)
    if not is_computed(node, "padding") or node.layer.axis is not None:
        return None
    x, sizes = node.inputs[0], rewriter.sizes
    margins = pairs(setting(node, "padding"), node.input_shapes[0], "padding")
    for other in _other_maps(x, margins):
        axes = zip(margins, sizes.spatial(x), sizes.spatial(other), strict=True)
        if all(_centres(rewriter, node, *axis) for axis in axes):
            rewriter.never_negative.update(sizes.of_formula(n) for pair in margins for n in pair)
            settings = settings_of(node) | {"padding": None}
            return rewriter.instead(node, "pad", [x], like=other, **settings).output
    return None


def _centre_crop(rewriter: Rewriter, node: Node) -> Replacement:
    """A slice along each spatial axis in turn."""
    letters, x = node.input_shapes[0].axes, node.output
    ends: dict[object, tuple[object, object]] = {}
    cut: Node | None = node
    while cut and isinstance(cut.layer, Slice) and cut.computed and cut.layer.axis not in ends:
        if cut.layer.step != 1 or is_computed(cut, "step"):
            break
        ends[cut.layer.axis], x = (setting(cut, "start"), setting(cut, "stop")), cut.inputs[0]
        cut = rewriter.sole_source(x, "slice")
    if not letters or ends.keys() != set(letters):
        return None
    formulas, sizes = [ends[letter] for letter in letters], rewriter.sizes
    for other in _other_maps(x, formulas):
        axes = zip(formulas, sizes.spatial(other), sizes.spatial(x), strict=True)
        if all(_centres(rewriter, node, *axis) for axis in axes):
            return rewriter.instead(node, "crop", [x], like=other).output
    return None


def _pads_as_same(rewriter: Rewriter, margins: object, size: Product, window: Window) -> bool:
    if window.padding not in ("valid", (0, 0)) or window.ceil_mode or window.stride > 64:
        return False
    same = window._replace(padding="same")
    tried = [first + step for first in _SMALL_SIZES for step in range(window.stride)]
    try:
        return all(_at(rewriter, margins, {size: n}) == same.pads(n) for n in tried)
    except _NotComparable:
        return False


def _same_padding(rewriter: Rewriter, node: Node) -> Replacement:
    """A pad that works out TensorFlow's margins for the convolution or the pool after it."""
    assert isinstance(node.layer, Convolution | MaxPool)
    source = rewriter.replaceable(node.inputs[0], "pad")
    if source is None or node.computed or not isinstance(pad := source.layer, Pad):
        return None
    fill = float("-inf") if isinstance(node.layer, MaxPool) else 0
    adds_fill = pad.axis is None and pad.mode == "zeros" and pad.value == fill
    if not adds_fill or not is_computed(source, "padding"):
        return None
    x = source.input_shapes[0]
    margins = pairs(setting(source, "padding"), x, "padding")
    axes = zip(
        margins, rewriter.sizes.spatial(source.inputs[0]), node.layer.windows(x), strict=True
    )
    if not all(_pads_as_same(rewriter, *axis) for axis in axes):
        return None
    settings = settings_of(node) | {"padding": "same", "padding_mode": None}
    return rewriter.instead(node, node.type, source.inputs, **settings).output


RULES = (
    Rewrite(("pad",), _centre_pad),
    Rewrite(("slice",), _centre_crop),
    Rewrite(("conv", "depthwise_conv", "max_pool"), _same_padding),
)
