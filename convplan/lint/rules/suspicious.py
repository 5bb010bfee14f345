"""Warnings for networks that run but are probably wrong."""

import math
from collections.abc import Iterator
from typing import NamedTuple, cast

from convplan.diagnostics import Diagnostic
from convplan.geometry import Shape, Window, one_or_all
from convplan.graph.nodes import Node, Value
from convplan.layers import Layer
from convplan.layers.activation import Activated, Activation, Clip, Softmax, activation_of
from convplan.layers.base import axis_position, per_axis
from convplan.layers.conv import Conv, ConvTranspose, DepthwiseConv, Projection
from convplan.layers.dense import Dense
from convplan.layers.norm import BatchNorm, InstanceNorm
from convplan.layers.pool import Pool
from convplan.layers.resize import Crop
from convplan.layers.sliding import Sliding
from convplan.lint.causes import before_views, looks_swapped, nearby_layers, swapped
from convplan.lint.changes import Cause, Remedy, Remove, SetInput, inserting, setting
from convplan.lint.context import Context, ShapedLayer
from convplan.lint.rules.registry import Hit, hit, rule
from convplan.text import count, listed


class _Skipped(NamedTuple):
    """What no window reads along one axis."""

    last_rows: int
    has_gaps: bool  # between the windows


def _skipped(step: ShapedLayer | None) -> dict[str, _Skipped]:
    """By axis, for the axes along which a layer skips anything."""
    if step is None:
        return {}
    layer, x = step.layer, step.x
    if not isinstance(layer, Sliding) or not layer.slides_over_input or layer.type == "unfold":
        return {}
    skipped = {}
    for axis, size, output_size, window in zip(
        x.axes, x.spatial, step.y.spatial, layer.windows(x), strict=True
    ):
        last_rows = window.unread(size)
        has_gaps = window.stride > window.span and output_size > 1
        if last_rows or has_gaps:
            skipped[axis] = _Skipped(last_rows=last_rows, has_gaps=has_gaps)
    return skipped


def _cuts_every_end(step: ShapedLayer | None) -> bool:
    if step is None or not isinstance(step.layer, Crop):
        return False
    return all(after for _, after in step.layer.margins(step.x, step.y))


def _way_to_read_all(step: ShapedLayer) -> str:
    layer = step.layer
    if isinstance(layer, Sliding) and any(w.stride > w.span for w in layer.windows(step.x)):
        return "a kernel as wide as the stride"
    if isinstance(layer, Pool):
        return "ceil_mode = true"
    return 'padding = "same"'


def _read_to_the_end(node: Node) -> Iterator[Remedy]:
    if isinstance(node.layer, Pool):
        yield setting(Cause.ROUNDING, node, ceil_mode=True)
    else:
        yield setting(Cause.MISSING_PADDING, node, padding="same")


@rule(
    "unread-input",
    "warning",
    "11x11x1:HWC max_pool:2",
    remedies=_read_to_the_end,
    code_help="choose an input size that the strides divide",
)
def unread_input(context: Context) -> Iterator[Hit]:
    """No window reads some rows of a tensor.

    Either the last window ends before the input does, or a stride is longer than its kernel.
    What lies there can't affect the output. A tensor that another layer reads whole is fine.
    """
    for step in context.of(Conv, DepthwiseConv, Pool):
        node, source = step.node, step.node.inputs[0]
        if getattr(step.layer, "stride", 1) == 1 or not (skipped := _skipped(step)):
            continue
        # Lazily, so that only the first of many readers looks at all the others.
        readers = (r for r in context.readers[source] if not _cuts_every_end(context.steps.get(r)))
        if next(readers) is not node or source in context.outputs:
            continue
        others = [_skipped(context.steps.get(reader)) for reader in readers]
        axes = [axis for axis in skipped if all(axis in other for other in others)]
        if gaps := [axis for axis in axes if skipped[axis].has_gaps]:
            message = f"skips rows along {listed(gaps)}: its stride is longer than its kernel"
            yield hit(node, message, "stride", "widen the kernel, or pool before this layer")
        elif axes:
            rows = count(max(skipped[axis].last_rows for axis in axes), "row").removeprefix("1 ")
            mend = _way_to_read_all(step)
            help = f"use {mend}, or another input size"
            message = f"never reads the last {rows} along {listed(axes)} of its {step.x} input"
            yield hit(node, message, "stride", help, facts=Cause.INPUT_SIZE)


def _is_meant_by_position(dense: Node) -> bool:
    """True if, since the last window, the map was rearranged for this or treated as a sequence."""
    for node in nearby_layers(dense.inputs[0]):
        if isinstance(node.layer, Sliding):
            break
        if node.kind.is_recurrent or node.type in ("permute", "transpose", "attention"):
            return True
    return False


def _flatten_or_pool(node: Node) -> Iterator[Remedy]:
    yield inserting(Cause.MISSING_FLATTEN, node, {"type": "flatten"})
    yield inserting(Cause.MISSING_FLATTEN, node, {"type": "global_avg_pool"})


@rule("dense-on-map", "warning", "28x28x1:HWC conv:8,k=3 dense:10", remedies=_flatten_or_pool)
def dense_on_map(context: Context) -> Iterator[Hit]:
    """The last dense layer sits on a map that was never flattened.

    It then gives a result for every position, not one for the sample. If that is meant, as for
    tagging each word, say so with `axis = "C"`.
    """
    for output in context.graph.outputs.values():
        node = output.producer
        while isinstance(node.layer, Activation) or node.type in ("dropout", "identity"):
            node = node.inputs[0].producer
        if not (isinstance(node.layer, Dense) and node.layer.axis is None and node.shape):
            continue
        y = node.shape
        if not y.spatial_rank or y.sample.size == y.channels or _is_meant_by_position(node):
            continue
        if y.spatial_rank > 1 or any(context.of(Sliding)):
            help = 'add flatten or global_avg_pool before it; or set axis = "C" if this is meant'
            yield hit(node, f"gives {y}: a result for every position of a map", "type", help)


def _softmax_axis(layer: Layer, y: Shape) -> int:
    axis = layer.axis if isinstance(layer, Softmax) else "C"
    return axis_position(axis, y)


def _has_scores(tensor: Value) -> bool:
    """True if a product of two tensors gave these values, and no layer with weights since."""
    for node in nearby_layers(tensor):
        if isinstance(node.layer, Projection):
            break
        if node.type in ("matmul", "einsum"):
            return True
    return False


def _use_sigmoid(node: Node) -> Iterator[Remedy]:
    if node.type == "softmax":
        yield setting(Cause.WRONG_SETTING, node, type="sigmoid")
    elif node.kind.ends_in == "softmax":
        yield setting(Cause.WRONG_SETTING, node, activation="sigmoid")


@rule(
    "softmax-one-unit",
    "warning",
    "64:C dense:1,activation=softmax",
    remedies=_use_sigmoid,
    code_help="use a sigmoid for one unit, or give each class a unit",
)
def softmax_one_unit(context: Context) -> Iterator[Hit]:
    """A softmax runs over a single value.

    Its output is then always 1, and nothing before it can learn.
    """
    for node, layer, _, y in context.of(Activation, Activated):
        if activation_of(layer) in ("softmax", "log_softmax"):
            # Attention over a single key is sound, and has one score for each query.
            is_attention = not y.layout and _has_scores(node.inputs[0])
            if y.dims and y.dims[_softmax_axis(layer, y)] == 1 and not is_attention:
                message = "takes a softmax over one unit, which gives a constant"
                yield hit(node, message, "activation", 'use "sigmoid", or a unit for each class')


def _swap_layout(node: Node) -> Iterator[Remedy]:
    if node.shape:
        yield Remedy(Cause.SWAPPED_AXES, (SetInput(node.output, swapped(node.shape)),))


@rule(
    "layout-swapped",
    "warning",
    "150x150x3:CHW conv:32,k=3",
    remedies=_swap_layout,
    code_help="the channels look to be at the wrong end; permute the input",
)
def layout_swapped(context: Context) -> Iterator[Hit]:
    """An input's layout seems to have the channels at the wrong end.

    `[150, 150, 3]` read as `CHW` is 150 channels of a 150×3 picture. It may well run, with
    wrong figures. The rule fires where one end has 1, 3 or 4 and the channels are 16 or more.
    """
    for tensor in context.graph.inputs:
        if (x := tensor.shape) and looks_swapped(x) and not context.graph.failures:
            message = f"{tensor.name} is {x}, which as {x.layout} has {x.channels} channels"
            help = f'the layout looks swapped: write layout = "{swapped(x).layout}"'
            yield None, tensor.producer.origin.placed(Diagnostic("", message, help=help), "layout")


def overlaps_unevenly(window: Window) -> bool:
    """True if, transposed, the window gives some outputs more taps than others."""
    return window.kernel % window.stride != 0 or math.gcd(window.stride, window.dilation) > 1


def _widen_kernel(node: Node) -> Iterator[Remedy]:
    """The next kernel that is a multiple of the stride, with the padding that keeps the size."""
    layer, x = node.layer, node.inputs[0].shape
    if not isinstance(layer, ConvTranspose) or x is None or layer.dilation != 1:
        return
    windows = layer.windows(x)
    kernels = [-(-window.kernel // window.stride) * window.stride for window in windows]
    values: dict[str, object] = {"kernel": one_or_all(kernels)}
    if layer.padding != "same":
        extras = per_axis(layer.output_padding, x, "output_padding")
        trimmed = [
            kernel - window.kernel + sum(window.pads(0)) - extra
            for kernel, window, extra in zip(kernels, windows, extras, strict=True)
        ]
        # An odd number of rows is trimmed as one more, of which output_padding gives one back.
        padding = one_or_all((rows + 1) // 2 for rows in trimmed)
        output_padding = one_or_all(rows % 2 for rows in trimmed)
        if padding != layer.padding:
            values["padding"] = padding
        if output_padding != layer.output_padding:
            values["output_padding"] = output_padding
    yield setting(Cause.WRONG_SETTING, node, **values)


@rule("checkerboard", "warning", "8x8x4:HWC conv_transpose:4,k=3,s=2", remedies=_widen_kernel)
def checkerboard(context: Context) -> Iterator[Hit]:
    """A transposed convolution's kernel is not a multiple of its stride.

    Some outputs then get more taps than their neighbours, which prints a checkerboard on images.
    """
    for node, layer, x, _ in context.of(ConvTranspose):
        for window, n in zip(cast(ConvTranspose, layer).windows(x), x.spatial, strict=True):
            if n > 1 and overlaps_unevenly(window):
                kernel = -(-window.kernel // window.stride) * window.stride
                mend = f"a kernel of {kernel}" if window.dilation == 1 else "no dilation"
                message = (
                    f"overlaps unevenly with kernel {window.kernel} and stride {window.stride}, "
                    "which makes checkerboards"
                )
                yield hit(node, message, "kernel", f"use {mend}, or upsample and then convolve")
                break


def _ends_in_channel_bias(node: Node) -> bool:
    """True if the last thing that a layer does is to add a bias to each channel."""
    layer = node.layer
    if not isinstance(layer, Activated) or not getattr(layer, "bias", False):
        return False
    return layer.ends_in == "identity" and layer.named_axes in (None, "C")


def _drop_bias(node: Node) -> Iterator[Remedy]:
    yield setting(Cause.NEEDLESS, node, bias=False)


@rule("cancelled-bias", "warning", "8x8x3:HWC conv:8,k=3 batch_norm", remedies=_drop_bias)
def cancelled_bias(context: Context) -> Iterator[Hit]:
    """A bias goes straight into a batch norm or an instance norm.

    The norm subtracts each channel's mean, and the bias with it, so those parameters do nothing.
    """
    # A shared bias is wasted only if every layer that has it loses it.
    normed = {step.node.inputs[0].producer for step in context.of(BatchNorm, InstanceNorm)}
    needed = set()
    for node in context.graph.nodes:
        if "bias" in node.borrowed:
            owner = node.borrowed["bias"].producer
            if node not in normed or owner not in normed:
                needed |= {node, owner}
    for norm in context.of(BatchNorm, InstanceNorm):
        node = norm.node.inputs[0].producer
        if _ends_in_channel_bias(node) and context.sole_reader(node.output) and node not in needed:
            message = f"has a bias that {context.label(norm.node)} cancels"
            yield hit(node, message, "bias", "set bias = false")


def _differ_in_axis(first: Node, second: ShapedLayer) -> bool:
    """True if two softmaxes run over different values, as over rows and then over columns."""
    if first.layer is None or first.shape is None or not second.y.dims or not first.shape.dims:
        return False
    axes = _softmax_axis(first.layer, first.shape), _softmax_axis(second.layer, second.y)
    if first.shape.dims == second.y.dims:
        return axes[0] != axes[1]
    return first.shape.dims[axes[0]] != second.y.dims[axes[1]]


def _are_other_clips(first: Layer | None, second: Layer | None) -> bool:
    """Clips with different bounds each do a part of the work."""
    if not (isinstance(first, Clip) and isinstance(second, Clip)):
        return False
    return (first.min, first.max) != (second.min, second.max)


def _drop_second(node: Node) -> Iterator[Remedy]:
    """Which of two different activations was meant, nothing tells."""
    first = before_views(node.inputs[0]).layer
    if first and isinstance(node.layer, Activation) and activation_of(first) == node.type:
        yield Remedy(Cause.NEEDLESS, (Remove(node),))


@rule(
    "double-activation",
    "warning",
    "64:C dense:10,activation=softmax softmax",
    remedies=_drop_second,
    code_help="keep only one of the two",
)
def double_activation(context: Context) -> Iterator[Hit]:
    """An activation is applied to values that have just been through it.

    A second ReLU only wastes time, but a second softmax or sigmoid flattens the result. A softmax
    of a sigmoid, or a sigmoid of a softmax, counts too.
    """
    squashing = {"sigmoid", "softmax", "log_softmax"}
    for step in context.of(Activation):
        node, source = step.node, before_views(step.node.inputs[0])
        first = activation_of(source.layer) if source.layer else "identity"
        if "softmax" in first and "softmax" in node.type and _differ_in_axis(source, step):
            continue
        if _are_other_clips(source.layer, node.layer):
            continue
        if first == node.type or {first, node.type} <= squashing:
            message = f"applies {node.type}, but {context.label(source)} already ends in {first}"
            yield hit(node, message, "type", "keep only one of the two")
