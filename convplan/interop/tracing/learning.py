"""Operators with weights."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from convplan.geometry import Pair
from convplan.interop.tidy import unpadded
from convplan.interop.tracing.operands import Array, Unsupported, measured
from convplan.interop.tracing.view import View
from convplan.layers.sliding import make_windows
from convplan.text import dims


class Padded(NamedTuple):
    """How a channels-first map was padded, for a window that takes the padding over."""

    x: View
    margins: list[Pair]
    mode: str
    value: float


def as_map(x: View, rank: int) -> View:
    """The channels-first map that a window slides over. An input may leave out its one channel."""
    if len(x.dims) == rank + 1 and x.base.shape.spatial_rank == rank and x.base.shape.channels == 1:
        x = x.unsqueeze("", [1])
    return x.plain(first=True)


def _own_padding(name: str, x: View) -> Padded | None:
    """The pad that made x, where it is a part of the layer of this name."""
    padded = x.origin[1] if x.origin[0] == "pad" else None
    return padded if padded and name and x.base.name.startswith(name) and not padded.value else None


def conv(
    name: str,
    x: View,
    kernel: Array,
    bias: Array | None,
    groups: int,
    transposed: bool = False,
    **window: Any,
) -> View:
    """`window` holds the spec's keys for the stride, the padding and the like."""
    if not 3 <= len(kernel.dims) <= 5 or groups < 1:
        raise Unsupported(f"its kernel is {dims(kernel.dims)}, in {groups} groups")
    filters, channels = kernel.dims[0], kernel.dims[1] * groups
    keys = {"kernel": kernel.dims[2:], **window}
    if not transposed and unpadded(window["padding"]) and (padded := _own_padding(name, x)):
        x, margins, mode, _ = padded
        keys |= {"padding": margins, "padding_mode": mode}
        if measured(n for pair in margins for n in pair) and _is_same(x, margins, keys):
            keys["padding"] = "same"
    if transposed:
        type, keys = "conv_transpose", {"filters": channels, **keys, "groups": groups}
        channels = filters
    elif groups == channels > 1 and filters % channels == 0:
        type, keys = "depthwise_conv", {**keys, "multiplier": filters // channels}
    else:
        type, keys = "conv", {"filters": filters, **keys, "groups": groups}
    x = as_map(x, len(kernel.dims) - 2)
    return x.layer(type, name, arrays=[kernel, bias], **keys, bias=bool(bias), in_channels=channels)


def _is_same(x: View, margins: Sequence[Pair], keys: dict[str, Any]) -> bool:
    shape = x.plain(first=True).base.shape
    if len(keys["kernel"]) != shape.spatial_rank:
        return False
    windows = make_windows(shape, keys["kernel"], keys["stride"], keys["dilation"], "same")
    return [w.pads(n) for w, n in zip(windows, shape.spatial, strict=True)] == list(margins)


def dense(name: str, x: View, kernel: Array, bias: Array | None, transposed: bool = False) -> View:
    """On the last axis. The kernel is units × features, or the other way where `transposed`."""
    if not isinstance(kernel, Array) or len(kernel.dims) != 2:
        raise Unsupported("it does not multiply by a matrix of weights")
    units, features = kernel.dims[:: -1 if transposed else 1]
    base = x.base
    if base.type == "reshape" and base.sources[0].sound > base.sound and x.dims[1:] == (features,):
        # `view(-1, 400)` only repeats in_features, whose fault `check` explains best.
        x = x.of(x.draft.add("flatten", base.name, base.sources))
    x, letters = x.lettered(len(x.dims) - 1)
    # On a channels-first map, `axis` is left out where that reports a forgotten flatten.
    stated = x.base.shape.channels_first and x.dims[-1] == features
    axis = letters[-1] if stated or (x.order and letters[-1] != x.base.shape.layout[-1]) else None
    keys = {"units": units, "axis": axis, "bias": bool(bias), "in_features": features}
    return x.layer("dense", name, arrays=[kernel, bias], **keys)


def embedding(name: str, ids: View, table: Array) -> View:
    if len(table.dims) != 2:
        raise Unsupported("its table is not a matrix")
    x = ids.unsqueeze("", [-1]).by_channel(len(ids.dims))
    return x.layer("embedding", name, arrays=[table], vocabulary=table.dims[0], dim=table.dims[1])


def norm(
    type: str,
    name: str,
    x: View,
    scale: Array | None,
    bias: Array | None,
    mean: Array | None = None,
    axis: int = 1,
    **keys: Any,
) -> View:
    """A norm on the channels at `axis`. Its arrays tell how many channels it expects."""
    sizes = [array.size for array in (scale, bias, mean) if array]
    keys |= {"scale": bool(scale), "center": bool(bias), "in_channels": next(iter(sizes), None)}
    y = x.by_channel(axis).layer(type, name, arrays=[scale, bias], **keys)
    if mean:  # two norms that learn nothing may still share their statistics
        y.base.weights += (mean.key,)
    return y


def layer_norm(
    name: str, x: View, axes: int, scale: Array | None, bias: Array | None, epsilon: float
) -> View:
    """Over so many of the last axes. Several are joined for the purpose."""
    start = x.axis(-axes)
    flat = x.flatten("", start, len(x.dims)) if axes > 1 else x
    y = norm("layer_norm", name, flat, scale, bias, axis=start, epsilon=epsilon)
    return y.reshape("", x.dims) if axes > 1 else y


def prelu(name: str, x: View, slope: Array, axis: int | None) -> View:
    """`axis` is the one that has a slope at each position; None where every value has its own."""
    if slope.size == 1:
        return x.lettered()[0].layer("prelu", name, arrays=[slope])
    if axis is None:
        return x.lettered()[0].layer("prelu", name, arrays=[slope], slopes="value")
    return x.by_channel(axis).layer("prelu", name, arrays=[slope], slopes="channel")
