"""Lowering for a microcontroller, whose runtime has few kernels and works in whole numbers.

The Keras export and the figures of a target both use these passes, and so agree on the layers.
"""

from collections.abc import Sequence

from convplan.geometry import Pair, Shape
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, Value, shape_of
from convplan.layers.activation import activation_of
from convplan.layers.pool import Pool
from convplan.layers.reshape import PixelShuffle, PixelUnshuffle
from convplan.layers.resize import Upsample
from convplan.passes.lower.basics import NodeTest, Parts, rewritten
from convplan.passes.lower.kinds import decompose
from convplan.passes.lower.pads import is_padded, pool_margins
from convplan.passes.rewriter import Replacement

SHUFFLES = ("channel_shuffle", "pixel_shuffle", "pixel_unshuffle")
_NEVER_NEGATIVE = ("relu", "relu6", "sigmoid", "hardsigmoid", "abs")
_KEEP_THE_SIGN = ("max_pool", "avg_pool", "concat", "identity", "dropout")


def finite_pool_pads(graph: Graph, pads_itself: NodeTest) -> Graph:
    """Pad the max pools of a quantised network with values that can't win, in place of −∞.

    No scale can hold −∞. A pool for which there are no such values is left as it is.
    """
    has_pools = any(node.type == "max_pool" for node in graph.nodes)
    if not has_pools or graph.dtype not in ("int8", "uint8"):
        return graph
    never_negative = _never_negative(graph)

    def pad_first(parts: Parts) -> Replacement:
        node, layer = parts.node, parts.node.layer
        assert isinstance(layer, Pool)
        x = node.inputs[0]
        pads = pool_margins(layer, shape_of(x)).ignored
        if pads_itself(node) or not is_padded(pads):
            return None
        if node.name in never_negative:
            mode = "zeros"
        elif _mirrors_within_windows(layer, shape_of(x), pads):
            mode = "reflect"
        else:
            return None
        x = parts.add("pad", x, padding=tuple(pads), mode=mode)
        return parts.again([x], padding=None, ceil_mode=None).output

    return rewritten(graph, ("max_pool",), pad_first)


def _never_negative(graph: Graph) -> set[str]:
    """The names of the layers whose values are known to be 0 or more."""
    found: set[str] = set()
    for node in graph.nodes:
        assert node.layer
        ending = activation_of(node.layer)
        keeps_sign = node.type in _KEEP_THE_SIGN and ending == "identity"
        inherits = keeps_sign and all(x.producer.name in found for x in node.inputs)
        if inherits or node.type in _NEVER_NEGATIVE or ending in _NEVER_NEGATIVE:
            found.add(node.name)
    return found


def _mirrors_within_windows(layer: Pool, x: Shape, pads: Sequence[Pair]) -> bool:
    """Whether each window that reads a mirrored row reads the row itself too."""
    for window, n, pair in zip(layer.windows(x), x.spatial, pads, strict=True):
        if window.dilation > 1 or 2 * max(pair) >= window.kernel or max(pair) >= n:
            return False
    return True


def in_device_kinds(graph: Graph) -> Graph:
    """Spell out shuffles, and upsample a sequence as an image. The channels must be last."""

    def is_shuffle(node: Node) -> bool:
        return node.type in SHUFFLES

    if any(map(is_shuffle, graph.nodes)):
        graph = rewritten(graph, ("pixel_shuffle", "pixel_unshuffle"), _shuffle_in_five_axes)
        graph = decompose(graph, is_shuffle)
    if any(node.type == "upsample" for node in graph.nodes):
        graph = rewritten(graph, ("upsample",), _upsample_as_image)
    return graph


def _shuffle_in_five_axes(parts: Parts) -> Value | None:
    """The runtime transposes no more, so the rows of an image share an axis with the batch."""
    layer, x, y = parts.node.layer, parts.node.inputs[0], shape_of(parts.node.output)
    assert isinstance(layer, PixelShuffle | PixelUnshuffle)
    if y.spatial_rank != 2:
        return None
    scale = layer.scale
    if isinstance(layer, PixelUnshuffle):
        cells = parts.viewed(x, (-1, scale, y.spatial[1], scale, shape_of(x).channels))
        moved = parts.transposed(cells, (0, 2, 4, 1, 3))
    else:
        cells = parts.viewed(x, (-1, shape_of(x).spatial[1], y.channels, scale, scale))
        moved = parts.transposed(cells, (0, 3, 1, 4, 2))
    return parts.viewed(moved, (-1, *y.dims[1:]), y.layout)


def _upsample_as_image(parts: Parts) -> Value | None:
    layer, x, y = parts.node.layer, parts.node.inputs[0], shape_of(parts.node.output)
    assert isinstance(layer, Upsample)
    if y.spatial_rank != 1:
        return None
    image = parts.viewed(x, (0, 1, *shape_of(x).dims[1:]), "NHWC")
    if layer.scale:
        resized = parts.again([image], scale=(1.0, *layer.factors(shape_of(x))))
    else:
        resized = parts.again([image], size=(1, *y.spatial))
    return parts.viewed(resized.output, (0, *y.dims[1:]), y.layout)
