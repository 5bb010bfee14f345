"""What a layer's settings come to, however they were written."""

from typing import Any, NamedTuple

from convplan.geometry import Dims, Shape, one_or_all
from convplan.interop import lowering
from convplan.layers import Layer
from convplan.layers.base import axis_position
from convplan.layers.conv import Conv, Convolution, ConvTranspose, DepthwiseConv
from convplan.layers.pool import AdaptivePool, AvgPool, Pool
from convplan.layers.reshape import Permute, Reshape, Slice
from convplan.layers.resize import Crop, Pad, Resize
from convplan.layers.sliding import Sliding


class Setting(NamedTuple):
    """Two settings agree if they are written alike or act alike.

    So `"same"` agrees with its numbers, and also with `"same"` on an input of another size.
    """

    written: Any
    effect: Any

    def agrees(self, other: "Setting") -> bool:
        return bool(self.effect == other.effect or self.written == other.written)


Settings = dict[str, Setting]
_NO_EFFECT = ("type", "in_channels", "in_features", "broadcast", "keep_dims")
"""Checks, and keys that change nothing but axes of size 1."""


def extent(x: Shape) -> tuple[Dims, int]:
    """A shape apart from its layout and its batch. A 1×1 map counts as flat."""
    return () if set(x.spatial) == {1} else x.spatial, x.channels


def sliced(layer: Slice, x: Shape) -> range:
    return range(x.dims[axis_position(layer.axis, x)])[layer.start : layer.stop : layer.step]


def rounded(value: Any) -> Any:
    """A model file keeps its constants as float32, and one for all channels may be spread out."""
    if isinstance(value, tuple) and value and isinstance(value[0], float):
        return one_or_all(map(rounded, value))
    return float(f"{value:.5g}") if isinstance(value, float) else value


def _window_effects(layer: Sliding, x: Shape) -> dict[str, Any]:
    kernels, strides, dilations, _, _ = zip(*layer.windows(x), strict=True)
    spread = tuple(d if k > 1 else 1 for k, d in zip(kernels, dilations, strict=True))
    effects: dict[str, Any] = {"kernel": kernels, "stride": strides, "dilation": spread}
    if isinstance(layer, ConvTranspose):
        cuts = tuple(lowering.transposed_margins(layer, x))
        return effects | dict.fromkeys(("padding", "output_padding"), cuts)
    if isinstance(layer, Pool):
        edges = tuple(map(tuple, lowering.pool_margins(layer, x)))
        return effects | dict.fromkeys(("padding", "ceil_mode", "count_include_pad"), edges)
    assert isinstance(layer, Convolution)
    pads = tuple(lowering.margins(layer, x))
    return effects | {
        "padding": pads,
        "padding_mode": lowering.is_padded(pads) and layer.padding_mode,
    }


def _effects(layer: Layer, x: Shape, y: Shape) -> dict[str, Any]:
    """For each key that can be spelled in several ways, what it does to this input."""
    if isinstance(layer, Sliding):
        return _window_effects(layer, x)
    if isinstance(layer, Resize):
        target = tuple(layer.margins(x, y)) if isinstance(layer, Pad | Crop) else y.spatial
        return dict.fromkeys(("size", "like", "padding", "margin", "scale"), target)
    if isinstance(layer, AdaptivePool):
        return {"size": y.spatial}
    if isinstance(layer, Reshape):
        return dict.fromkeys(("shape", "layout"), extent(y))
    if isinstance(layer, Permute):
        return dict.fromkeys(("order", "layout"), tuple(layer.spatial_sources(x, y) or ()))
    effects: dict[str, Any] = {}
    if hasattr(layer, "axis"):  # one source's L is another's T
        effects["axis"] = (x.axes + "NC").index(layer.axis or "C")
    if isinstance(layer, Slice):
        taken = sliced(layer, x)
        effects |= {"start": taken[0], "stop": taken[-1], "step": len(taken) > 1 and taken.step}
    return effects


def meaning(layer: Layer, x: Shape, y: Shape) -> tuple[str, Settings]:
    """A layer's kind and settings. A depthwise convolution counts as a convolution."""
    kind, written = layer.type, {k: v for k, v in vars(layer).items() if k not in _NO_EFFECT}
    if "like" in written:  # the name is no part of the meaning
        written["like"] = written["like"] and "another layer"
    if isinstance(layer, Pool):
        written["stride"] = layer.stride or layer.kernel
    if isinstance(layer, AvgPool):
        written["count_include_pad"] = layer.counts_padding
    effects = _effects(layer, x, y)
    settings = {k: Setting(v, effects.get(k, rounded(v))) for k, v in written.items()}
    if isinstance(layer, DepthwiseConv):
        # Its filters and groups follow its input, so only the multiplier is its own.
        filters, groups = layer.grouping(x)
        del settings["multiplier"]
        settings["filters"] = Setting(f"{layer.multiplier} per channel", filters)
        settings["groups"] = Setting("one per channel", groups)
        kind = "conv"
    elif isinstance(layer, Conv) and layer.groups == x.channels > 1:
        settings["groups"] = Setting("one per channel", layer.groups)
    return kind, dict(sorted(settings.items()))
