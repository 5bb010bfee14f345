"""Remedies where a layer gets other channels or features than it declares or can divide."""

import math
from collections.abc import Iterator

from convplan.graph.graph import Failure, Graph
from convplan.graph.nodes import Node, Role, Value
from convplan.layers.dense import Dense
from convplan.layers.norm import LayerNorm
from convplan.lint.causes import channel_source
from convplan.lint.changes import Cause, Remedy, SetInput, inserting, setting
from convplan.lint.remedies.axes import swapped_before

_MOST_GROUPS = 65_536


def other_width(tensor: Value, channels: int) -> Iterator[Remedy]:
    """Changing the layer, or the input, that decides a tensor's channels."""
    source = channel_source(tensor)
    x = source.shape
    if key := source.producer.kind.width_key:
        yield setting(Cause.WRONG_SETTING, source.producer, **{key: channels})
    elif source.role is Role.INPUT and x and x.layout:
        yield Remedy(Cause.WRONG_SETTING, (SetInput(source, x.resized(x.spatial, channels)),))


def wrong_channels(graph: Graph, failure: Failure) -> Iterator[Remedy]:
    node, x = failure.node, failure.shapes[0]
    if isinstance(node.layer, LayerNorm) and failure.error.key == "sizes":
        if node.layer.sizes == (x.channels,):
            yield setting(Cause.WRONG_AXIS, node, axis="C")
        if node.layer.sizes and len(node.layer.sizes) == 1:
            yield from swapped_before(node, x, node.layer.sizes[0])
        yield setting(Cause.DECLARED_SIZE, node, sizes=node.layer.weight_shape(x))
    elif failure.error.key == "in_channels" and (declared := node.kind.declared_width):
        yield from swapped_before(node, x, declared)
        yield setting(Cause.DECLARED_SIZE, node, in_channels=x.channels)
        yield from other_width(node.inputs[0], declared)


def wrong_features(graph: Graph, failure: Failure) -> Iterator[Remedy]:
    node, x = failure.node, failure.shapes[0]
    assert isinstance(node.layer, Dense)
    declared, features = node.layer.in_features or 0, node.layer.features(x)
    if x.spatial_rank and x.sample.size == declared:
        yield inserting(Cause.MISSING_FLATTEN, node, {"type": "flatten"})
    if not x.layout and len(x.dims) > 2 and math.prod(x.dims[1:]) == declared:
        yield inserting(Cause.MISSING_FLATTEN, node, {"type": "view", "shape": (0, -1)})
    if x.layout and x.channels == declared:
        yield setting(Cause.WRONG_AXIS, node, axis="C")
    yield from swapped_before(node, x, declared)
    yield setting(Cause.DECLARED_SIZE, node, in_features=features)
    if not x.spatial_rank and channel_source(node.inputs[0]).producer.type == "dense":
        yield from other_width(node.inputs[0], declared)


def missing_flatten(graph: Graph, failure: Failure) -> Iterator[Remedy]:
    node, x = failure.node, failure.shapes[0]
    by_position = setting(Cause.WRONG_AXIS, node, axis="C")
    source = channel_source(node.inputs[0]).producer
    if source.type == "dense" or source.kind.is_recurrent:
        yield by_position
    yield inserting(Cause.MISSING_FLATTEN, node, {"type": "flatten"})
    if x.sample.size > x.channels:
        yield inserting(Cause.MISSING_FLATTEN, node, {"type": "global_avg_pool"})
        yield by_position


def _nearest_multiple(size: int, factor: int) -> int:
    return max(round(size / factor), 1) * factor


def _nearest_divisor(size: int, wanted: int) -> int:
    candidates = range(1, min(size, 2 * wanted, _MOST_GROUPS) + 1)
    divisors = [n for n in candidates if size % n == 0]
    return min(reversed(divisors), key=lambda n: abs(n - wanted))


def not_divisible(graph: Graph, failure: Failure) -> Iterator[Remedy]:
    node, x = failure.node, failure.shapes[0]
    if node.type == "attention":
        yield from _other_heads(node, getattr(node.layer, "heads", 1), x.channels)
    elif node.type == "pixel_shuffle":
        cell = getattr(node.layer, "scale", 1) ** x.spatial_rank
        yield from other_width(node.inputs[0], _nearest_multiple(x.channels, cell))
    elif failure.error.key == "groups":
        groups = getattr(node.layer, "groups", 1)
        filters = getattr(node.layer, "filters", x.channels)
        if x.channels % groups == 0:
            yield setting(Cause.WRONG_SETTING, node, filters=_nearest_multiple(filters, groups))
        else:
            yield from other_width(node.inputs[0], _nearest_multiple(x.channels, groups))
        divisor = _nearest_divisor(math.gcd(x.channels, filters), groups)
        yield setting(Cause.WRONG_SETTING, node, groups=divisor)


def _other_heads(node: Node, heads: int, channels: int) -> Iterator[Remedy]:
    """Other heads leave every shape and count as it is, so they come first, unless one is left."""
    divisor = _nearest_divisor(channels, heads)
    if divisor > 1:
        yield setting(Cause.WRONG_SETTING, node, heads=divisor)
    yield from other_width(node.inputs[0], _nearest_multiple(channels, heads))
    if divisor == 1:
        yield setting(Cause.WRONG_SETTING, node, heads=1)
