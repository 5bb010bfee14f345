"""Following the samples of a batch through a model, to see where they stop being kept apart."""

import math
from typing import NamedTuple

from convplan.geometry import Dims, Shape
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, Value
from convplan.layers.base import axis_position, axis_positions
from convplan.layers.reductions import Reduce
from convplan.lint.causes import nearby

_KEEP_THE_FIRST_AXIS = ("flatten", "embedding", "unfold", "fold", "frames")
_JOIN_OR_CUT = ("gather", "split", "slice", "stack", "concat")
_NOT_FOLLOWED = ("opaque", "einsum")


class Samples(NamedTuple):
    """Where the samples of the batch lie in one tensor."""

    axis: int | None  # None where no one axis holds them
    batch: int  # how many there are
    inner: int = 1  # the entries along that axis for each sample
    outer: int = 1  # how often the whole batch is repeated along it
    since: Node | None = None  # the layer since which there is not one entry for each sample

    @property
    def are_apart(self) -> bool:
        return self.since is None


def follow_samples(graph: Graph) -> dict[Value, Samples]:
    """The first axis of an input holds the samples. A tensor is left out where nothing is known."""
    known: dict[Value, Samples] = {}
    for value in graph.inputs:
        first, x = graph.inputs[0].shape, value.shape
        if first and x and len(x.dims) > 1 and x.dims[0] == first.dims[0]:
            known[value] = Samples(axis=0, batch=x.dims[0])
    for node in graph.nodes:
        sources = [x for x in node.inputs if x in known]
        if not sources or node.type in _NOT_FOLLOWED:
            continue
        if _takes_one_sample(node, known[sources[0]]):
            return {}
        for value in node.outputs:
            if value.shape and (samples := _after(node, sources, known, value.shape)):
                known[value] = samples
    return known


def _takes_one_sample(node: Node, samples: Samples) -> bool:
    """True where a convolution reads the first axis as channels, so that it is no batch."""
    y = node.shape
    is_unbatched_map = y is not None and y.channels_first and not y.batched
    return is_unbatched_map and node.type == "view" and samples.axis == 0 and samples.are_apart


def _after(
    node: Node, sources: list[Value], known: dict[Value, Samples], y: Shape
) -> Samples | None:
    x, samples = sources[0].shape, known[sources[0]]
    if x is None:
        return None
    if samples.axis is None:
        none_has_axis = all(known[source].axis is None for source in sources)
        return samples if none_has_axis else None
    if node.type == "view":
        return _viewed(node, samples, x.dims, y.dims)
    if node.type == "transpose":
        order = axis_positions(getattr(node.layer, "order", ()), x)
        return samples._replace(axis=order.index(samples.axis))
    if node.type == "gather" and sources[0] is not node.inputs[0]:
        return None  # the samples only give the indices, which have axes of their own
    if isinstance(node.layer, Reduce) or node.type in _JOIN_OR_CUT:
        return _along_axes(node, samples, x, y)
    if node.kind.is_recurrent and len(y.dims) < len(x.dims):  # its last state
        return samples if samples.axis == 0 else Samples(None, samples.batch, since=node)
    if node.type in _KEEP_THE_FIRST_AXIS or node.type.startswith("global_"):
        return samples if samples.axis == 0 else None
    return _aligned(sources, known, y)


def _aligned(sources: list[Value], known: dict[Value, Samples], y: Shape) -> Samples | None:
    """After a layer that keeps each axis in its place, counted from the last."""
    places = set()
    for source in sources:
        axis, x = known[source].axis, source.shape
        if axis is None or x is None:
            return None
        position = axis + len(y.dims) - len(x.dims)
        if position < 0 or y.dims[position] != x.dims[axis]:
            return None
        places.add(position)
    if len(places) != 1:
        return None
    return known[sources[0]]._replace(axis=places.pop())


def _along_axes(node: Node, samples: Samples, x: Shape, y: Shape) -> Samples | None:
    """After a layer that joins, cuts or reduces along the axes that it names."""
    named, axis = node.kind.named_axes, samples.axis
    if named is None or axis is None:
        return None
    if node.type == "stack" and isinstance(named, int):
        if axis_position(named, y) <= axis:
            axis += 1
        return samples._replace(axis=axis)
    axes = axis_positions(named, x)
    if axis not in axes:
        if len(y.dims) == len(x.dims) or axis < min(axes):
            return samples
        if len(y.dims) > len(x.dims):
            return None
        return samples._replace(axis=axis - sum(other < axis for other in axes))
    if node.type == "concat" and y.dims[axis] % x.dims[axis] == 0:
        outer = samples.outer * y.dims[axis] // x.dims[axis]
        return samples._replace(outer=outer, since=samples.since or node)
    is_one_index = node.type == "gather" and len(y.dims) < len(x.dims)
    if samples.are_apart and (isinstance(node.layer, Reduce) or is_one_index):
        return Samples(None, samples.batch, since=node)
    return None


def _viewed(node: Node, samples: Samples, before: Dims, after: Dims) -> Samples | None:
    """A view keeps the order of the values, so each sample still has the same run of them."""
    assert samples.axis is not None, "only samples on an axis are followed through a view"
    if before == after:
        return samples
    step = math.prod(before[samples.axis + 1 :]) * samples.inner
    whole = step * samples.batch
    since = samples.since or node
    for axis, size in enumerate(after):
        below = math.prod(after[axis + 1 :])
        if step % below == 0 and (below * size) % whole == 0:
            inner, outer = step // below, below * size // whole
            if inner == outer == 1:
                return Samples(axis, samples.batch)
            return Samples(axis, samples.batch, inner, outer, since)
    if not after:
        return None  # a scalar
    return Samples(None, samples.batch, since=since)


def is_last_state(tensor: Value) -> bool:
    """True for what a recurrent module gives beside its steps: a state for each of its layers."""
    for source in nearby(tensor):
        if source.producer.kind.is_recurrent:
            return source is not source.producer.output
        if source.producer.type not in ("view", "stack", "concat", "split", "transpose"):
            break
    return False


def keeps_features(view: Node) -> bool:
    """True for a view such as N×T×C to N·T×C, which is how a layer is applied to each step."""
    x, y = view.inputs[0].shape, view.shape
    if view.type != "view" or x is None or y is None or len(y.dims) < 2:
        return False
    if is_last_state(view.inputs[0]):
        return False
    kept = 1
    if x.channels_first and len(y.dims) == 2:
        kept = len(x.dims) - 1  # the features of a map are a whole sample
    return x.dims[-1] > 1 and x.dims[-kept:] == y.dims[-kept:]
