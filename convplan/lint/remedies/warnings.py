"""Remedies for the warnings about a network that runs."""

from collections.abc import Callable, Iterator

from convplan.geometry import one_or_all
from convplan.graph.nodes import Node
from convplan.layers.activation import Activation, activation_of
from convplan.layers.base import per_axis
from convplan.layers.conv import ConvTranspose
from convplan.layers.pool import Pool
from convplan.lint.changes import Cause, Remedy, Remove, SetInput, inserting, setting
from convplan.lint.remedies.axes import swapped
from convplan.lint.suspicious import before_views


def _unread_input(node: Node) -> Iterator[Remedy]:
    if isinstance(node.layer, Pool):
        yield setting(Cause.ROUNDING, node, ceil_mode=True)
    else:
        yield setting(Cause.MISSING_PADDING, node, padding="same")


def _dense_on_map(node: Node) -> Iterator[Remedy]:
    yield inserting(Cause.MISSING_FLATTEN, node, {"type": "flatten"})
    yield inserting(Cause.MISSING_FLATTEN, node, {"type": "global_avg_pool"})


def _softmax_one_unit(node: Node) -> Iterator[Remedy]:
    if node.type == "softmax":
        yield setting(Cause.WRONG_SETTING, node, type="sigmoid")
    elif getattr(node.layer, "activation", None) == "softmax":
        yield setting(Cause.WRONG_SETTING, node, activation="sigmoid")


def _layout_swapped(node: Node) -> Iterator[Remedy]:
    if node.shape:
        yield Remedy(Cause.SWAPPED_AXES, (SetInput(node.output, swapped(node.shape)),))


def _checkerboard(node: Node) -> Iterator[Remedy]:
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


def _cancelled_bias(node: Node) -> Iterator[Remedy]:
    yield setting(Cause.NEEDLESS, node, bias=False)


def _double_activation(node: Node) -> Iterator[Remedy]:
    """Which of two different activations was meant, nothing tells."""
    first = before_views(node.inputs[0]).layer
    if first and isinstance(node.layer, Activation) and activation_of(first) == node.type:
        yield Remedy(Cause.NEEDLESS, (Remove(node),))


WARNING_REMEDIES: dict[str, Callable[[Node], Iterator[Remedy]]] = {
    "unread-input": _unread_input,
    "dense-on-map": _dense_on_map,
    "softmax-one-unit": _softmax_one_unit,
    "layout-swapped": _layout_swapped,
    "checkerboard": _checkerboard,
    "cancelled-bias": _cancelled_bias,
    "double-activation": _double_activation,
}
"""By rule. Each takes the layer, or the input, that the finding is about."""
