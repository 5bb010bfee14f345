"""Lowering the padding that a target's layer lacks to a pad or a crop of its own."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from convplan.geometry import Dims, Pair, Shape
from convplan.graph.graph import Graph
from convplan.graph.nodes import Value, shape_of
from convplan.layers.base import per_axis
from convplan.layers.conv import Convolution, ConvTranspose
from convplan.layers.patches import Unfold
from convplan.layers.pool import AvgPool, Pool
from convplan.layers.sliding import Sliding
from convplan.passes.lower.basics import NodeTest, Parts, rewritten
from convplan.passes.rewriter import Replacement

_TYPES = ("conv", "depthwise_conv", "conv_transpose", "max_pool", "avg_pool", "unfold")


def margins(layer: Sliding, x: Shape) -> list[Pair]:
    return [window.pads(n) for window, n in zip(layer.windows(x), x.spatial, strict=True)]


def is_padded(pads: Sequence[Pair]) -> bool:
    return any(map(any, pads))


class PoolMargins(NamedTuple):
    """The padding of a pool without `ceil_mode` that does the same as a given one."""

    zeros: list[Pair]  # added first; they count in a mean
    ignored: list[Pair]  # around those


def pool_margins(layer: Pool, x: Shape) -> PoolMargins:
    counts = isinstance(layer, AvgPool) and layer.counts_padding
    zeros, ignored = [], []
    for window, n in zip(layer.windows(x), x.spatial, strict=True):
        before, after = window.pads(n)
        beyond = max((window.output(n) - 1) * window.stride + window.span - before - n, 0)
        if counts:
            zeros.append((before, after))
            ignored.append((0, max(beyond - after, 0)))
        else:
            zeros.append((0, 0))
            ignored.append((before, max(beyond, after)))
    return PoolMargins(zeros, ignored)


def transposed_margins(layer: ConvTranspose, x: Shape) -> list[Pair]:
    """What is cut from each end of the full output. A negative cut adds rows."""
    extras = per_axis(layer.output_padding, x, "output_padding")
    trims = [window.trims() for window in layer.windows(x)]
    return [(before, after - extra) for (before, after), extra in zip(trims, extras, strict=True)]


def cuts_and_extras(layer: ConvTranspose, x: Shape) -> tuple[list[Pair], Dims]:
    """The same as what is cut and the rows that are added, none of them negative."""
    pairs = transposed_margins(layer, x)
    return [(a, max(b, 0)) for a, b in pairs], tuple(max(-b, 0) for _, b in pairs)


def explicit_pads(graph: Graph, pads_itself: NodeTest) -> Graph:
    """Take the padding out of each convolution, pool and unfold that fails `pads_itself`.

    An average pool keeps the padding that does not count in its mean, which no pad can express.
    """

    def take_out(parts: Parts) -> Replacement:
        node, layer = parts.node, parts.node.layer
        if pads_itself(node):
            return None
        if isinstance(layer, ConvTranspose):
            return _cropped(parts, layer)
        if isinstance(layer, Pool):
            return _padded_pool(parts, layer)
        assert isinstance(layer, Convolution | Unfold)
        pads = margins(layer, node.input_shapes[0])
        if not is_padded(pads):
            return None
        mode = getattr(layer, "padding_mode", None)  # an unfold has none
        x = parts.add("pad", node.inputs[0], padding=tuple(pads), mode=mode)
        return parts.again([x], padding=None, padding_mode=None).output

    return rewritten(graph, _TYPES, take_out)


def _cropped(parts: Parts, layer: ConvTranspose) -> Value | None:
    cuts, extras = cuts_and_extras(layer, parts.node.input_shapes[0])
    if not is_padded(cuts):
        return None
    full = parts.again(parts.node.inputs, padding=None, output_padding=extras)
    return parts.add("crop", full.output, margin=tuple(cuts))


def _padded_pool(parts: Parts, layer: Pool) -> Value | None:
    x = parts.node.inputs[0]
    zeros, ignored = pool_margins(layer, shape_of(x))
    if not isinstance(layer, AvgPool):
        if not is_padded(ignored):
            return None
        x = parts.add("pad", x, padding=tuple(ignored), value=-math.inf)
        return parts.again([x], padding=None, ceil_mode=None).output
    if is_padded(zeros):
        x = parts.add("pad", x, padding=tuple(zeros))
    elif not layer.ceil_mode:
        return None
    return parts.again([x], padding=tuple(ignored), ceil_mode=None, count_include_pad=False).output
