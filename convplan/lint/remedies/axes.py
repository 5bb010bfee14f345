"""Remedies where the sizes are right, but their axes are swapped, missing or unnamed."""

from collections.abc import Iterator

from convplan.geometry import Shape, layout_for, one_or_all
from convplan.graph.graph import Failure, Graph
from convplan.graph.nodes import Node, Role
from convplan.lint.causes import (
    PICTURE_CHANNELS,
    REARRANGING,
    channel_source,
    looks_swapped,
    nearby,
    nearby_layers,
    swapped,
)
from convplan.lint.changes import Cause, Remedy, SetInput, Settings, inserting, setting


def transposition(rank: int, first: int, second: int) -> Settings:
    """The layer that exchanges two axes."""
    order = list(range(rank))
    order[first], order[second] = order[second], order[first]
    return {"type": "transpose", "order": tuple(order)}


def _has_declared_channels_elsewhere(x: Shape, declared: int | None) -> bool:
    """True if the other end has the channels that a layer declares, and not by chance."""
    if not x.spatial_rank or declared != swapped(x).channels or declared == x.channels:
        return False
    is_picture = x.spatial_rank > 1 and x.channels in PICTURE_CHANNELS
    return declared in PICTURE_CHANNELS or not is_picture


def swapped_inputs(graph: Graph, failure: Failure) -> Iterator[Remedy]:
    """Reading an input with its channels at the other end, where something hints at that."""
    node, error = failure.node, failure.error
    declared = node.kind.declared_width
    source = channel_source(node.inputs[0]) if node.inputs else None
    for tensor in graph.inputs:
        x = tensor.shape
        if not x or not x.spatial_rank:
            continue
        is_short_signal = x.spatial_rank == 1 and swapped(x).channels <= 4 < x.channels
        if (
            looks_swapped(x)
            or (is_short_signal and error.axes)
            or (tensor is source and _has_declared_channels_elsewhere(x, declared))
        ):
            yield Remedy(Cause.SWAPPED_AXES, (SetInput(tensor, swapped(x)),))


def swapped_before(node: Node, x: Shape, declared: int) -> Iterator[Remedy]:
    """Moving the axis that has the declared size to where a layer looks for it.

    Channels that a layer has just made are where their letter says, whatever the other sizes are.
    """
    if not x.layout:
        if len(x.dims) > 2 and x.dims[-2] == declared:
            yield inserting(Cause.SWAPPED_AXES, node, transposition(len(x.dims), -2, -1))
        return
    is_rearranged = channel_source(node.inputs[0]).producer.type in REARRANGING
    if is_rearranged and _has_declared_channels_elsewhere(x, declared):
        axes = list(range(len(x.sample.dims)))
        if x.channels_first:
            order = axes[-1:] + axes[:-1]
        else:
            order = axes[1:] + axes[:1]
        layer = {"type": "permute", "order": tuple(order), "layout": x.sample.layout}
        yield inserting(Cause.SWAPPED_AXES, node, layer)


def missing_letters(graph: Graph, failure: Failure) -> Iterator[Remedy]:
    """Letters for a map that has none, with the channels where an earlier map's size stands."""
    node, x = failure.node, failure.shapes[0]
    if x.layout or not node.inputs:
        yield from _layouts_for_reshape(node, x)
        return
    shapes = (tensor.shape for tensor in nearby(node.inputs[0]))
    earlier = next((shape for shape in shapes if shape and shape.layout), None)
    batches = [True, False] if earlier is None else [earlier.batched]
    options = []
    for is_batched in batches:
        batch_letter = "N" if is_batched else ""
        sample_rank = len(x.dims) - len(batch_letter)
        if 1 <= sample_rank <= 4:
            for is_first in (True, False):
                options.append(Shape(x.dims, batch_letter + layout_for(sample_rank, is_first)))
    if earlier is None:
        options.sort(key=lambda y: (y.spatial_rank != 2, y.channels))
    else:
        options.sort(
            key=lambda y: (
                y.channels != earlier.channels,
                y.channels_first != earlier.channels_first,
            )
        )
    source = node.inputs[0]
    for y in dict.fromkeys(options):
        if source.role is Role.INPUT:
            yield Remedy(Cause.MISSING_LETTERS, (SetInput(source, y),))
        elif source.producer.type in ("view", "transpose"):
            yield setting(Cause.MISSING_LETTERS, source.producer, layout=y.layout)
        else:
            yield inserting(Cause.MISSING_LETTERS, node, {"type": "view", "layout": y.layout})


def _layouts_for_reshape(node: Node, x: Shape) -> Iterator[Remedy]:
    """The channels stay at their end; in new sizes, they are at the end that is not a side."""
    sizes = node.kind.new_shape or ()
    if node.type != "reshape" or not 2 <= len(sizes) <= 4:
        return
    if x.spatial_rank:
        is_first = x.channels_first
    else:
        is_first = sizes[0] != sizes[1]
    for first in (is_first, not is_first):
        yield setting(Cause.MISSING_LETTERS, node, layout=layout_for(len(sizes), first))


def wrong_rank(graph: Graph, failure: Failure) -> Iterator[Remedy]:
    """A kind, or a key with a value for each axis, meets another number of axes."""
    node, key, x = failure.node, failure.error.key or "", failure.shapes[0]
    if node.kind.is_recurrent:
        yield from _sequences_from_map(node, x)
        return
    values = getattr(node.layer, key, None)
    if key == "type":
        sources = nearby_layers(node.inputs[0])
        pool = next((source for source in sources if source.type.startswith("global_")), None)
        if pool and not x.spatial_rank:
            yield setting(Cause.MISSING_AXIS, pool, keep_dims=True)
        yield from _inputs_of_other_rank(node, x)
        yield setting(Cause.WRONG_SETTING, node, type=node.type)
    elif isinstance(values, tuple) and key not in ("order", "dtypes"):
        if key == "padding" and len(values) == 2 and x.spatial_rank == 1:
            yield setting(Cause.WRONG_SETTING, node, padding=(values,))
        yield from _inputs_of_other_rank(node, x)
        if one_or_all(values) == values[0]:
            yield setting(Cause.WRONG_SETTING, node, **{key: values[0]})
        elif len(values) > x.spatial_rank > 0:
            yield setting(Cause.WRONG_SETTING, node, **{key: values[-x.spatial_rank :]})


def _inputs_of_other_rank(node: Node, x: Shape) -> Iterator[Remedy]:
    """A grey picture that was given no channel axis, or a batch axis that has another letter."""
    source = channel_source(node.inputs[0])
    if source.role is not Role.INPUT or source.shape != x:
        return
    declared = node.kind.declared_width
    if x.spatial_rank == 1 and min(x.sample.dims) > 4 and declared in (None, 1):
        picture = Shape((*x.sample.dims, 1), "HWC")
        if x.channels_first:
            picture = Shape((1, *x.sample.dims), "CHW")
        yield Remedy(Cause.MISSING_AXIS, (SetInput(source, x.with_sample(picture)),))
    if x.spatial_rank == 3 and not x.batched:
        for layout in ("NCHW", "NHWC"):
            pictures = Shape(x.dims, layout)
            if pictures.channels in PICTURE_CHANNELS:
                yield Remedy(Cause.MISSING_AXIS, (SetInput(source, pictures),))


def _sequences_from_map(node: Node, x: Shape) -> Iterator[Remedy]:
    """One axis of a map becomes the steps and the others join the channels, or all are steps."""
    if x.spatial_rank < 2:
        return
    sizes = dict(zip(x.axes, x.spatial, strict=True))
    # Text and sound run along the last axis, unless another is called time.
    for steps in sorted(
        x.axes, key=lambda axis: (axis != "T", sizes[axis] == 1, -x.axes.index(axis))
    ):
        layers: list[Settings] = []
        order = "C" + x.axes.replace(steps, "") + steps
        if order != x.sample.layout:
            layers.append({"type": "permute", "order": order})
        features = x.sample.size // sizes[steps]
        layers.append({"type": "reshape", "shape": (features, -1), "layout": "C" + steps})
        layers.append({"type": "permute", "layout": steps + "C"})
        yield inserting(Cause.MISSING_FLATTEN, node, *layers)
    positions: list[Settings] = [{"type": "reshape", "shape": (-1, x.channels), "layout": "LC"}]
    if x.channels_first:
        positions.insert(0, {"type": "permute", "layout": x.axes + "C"})
    yield inserting(Cause.MISSING_FLATTEN, node, *positions)
