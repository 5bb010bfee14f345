"""What a layer's settings come to, however they were written."""

from typing import Any, NamedTuple

from convplan.geometry import Dims, Shape, one_or_all
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, Value
from convplan.layers import Layer
from convplan.layers.axes import Expand, Transpose, View
from convplan.layers.base import Weighted, axis_position, axis_positions
from convplan.layers.conv import Conv, Convolution, ConvTranspose, DepthwiseConv
from convplan.layers.indexing import Split
from convplan.layers.norm import LayerNorm
from convplan.layers.patches import Fold
from convplan.layers.pool import AdaptivePool, AvgPool, GlobalPool, Pool
from convplan.layers.reductions import Reduce
from convplan.layers.reshape import Flatten, Permute, Reshape, Slice
from convplan.layers.resize import Crop, Pad, Resize
from convplan.layers.sliding import Sliding
from convplan.layers.tensors import Held
from convplan.passes.lower.pads import is_padded, margins, pool_margins, transposed_margins


class Setting(NamedTuple):
    """Two settings agree if they are written alike or act alike.

    So `"same"` agrees with its numbers, and also with `"same"` on an input of another size.
    """

    written: Any
    effect: Any

    def agrees(self, other: "Setting") -> bool:
        return bool(self.effect == other.effect or self.written == other.written)


class Meaning(NamedTuple):
    kind: str
    settings: dict[str, Setting]

    @property
    def effect(self) -> tuple[object, ...]:
        return self.kind, *[setting.effect for setting in self.settings.values()]


_NO_EFFECT = ("type", "in_channels", "in_features", "broadcast")
"""Checks, and a key that only allows what the shapes then show."""


def _without_leading_ones(sizes: Dims) -> Dims:
    first = next((position for position, size in enumerate(sizes) if size > 1), len(sizes))
    return sizes[first:]


def extent(x: Shape) -> tuple[Dims, int]:
    """A shape apart from its layout and its batch. A 1×1 map counts as flat."""
    if not x.layout:
        return _without_leading_ones(x.dims[:-1]), x.channels
    if set(x.spatial) == {1}:
        return (), x.channels
    return x.spatial, x.channels


def sliced(layer: Slice, x: Shape) -> range:
    return range(x.dims[axis_position(layer.axis, x)])[layer.start : layer.stop : layer.step]


def rounded(value: Any) -> Any:
    """A model file keeps its constants as float32, and one for all channels may be spread out."""
    if isinstance(value, tuple) and value and isinstance(value[0], float):
        return one_or_all(map(rounded, value))
    if isinstance(value, float):
        return float(f"{value:.5g}")
    return value


def only_lays_out(node: Node) -> bool:
    """Whether a layer changes only how a tensor is laid out, if that."""
    layer, y = node.layer, node.shape
    if len(node.inputs) != 1 or y is None or len(node.outputs) > 1:
        return False
    x = node.input_shapes[0]
    if isinstance(layer, View) and x.dims == y.dims and not (x.layout and y.layout):
        return not x.channels_first and not y.channels_first
    if x.size != y.size or extent(x) != extent(y):
        return False
    is_flat = not extent(x)[0]
    if isinstance(layer, Permute | Transpose):
        sources = layer.spatial_sources(x, y)
        return x.batch == y.batch and (is_flat or sources == list(range(y.spatial_rank)))
    if isinstance(layer, Flatten | Reshape | View):
        return is_flat or x.channels == 1 or x.channels_first == y.channels_first
    if isinstance(layer, Pool):
        return all(window.kernel == window.stride == 1 for window in layer.windows(x))
    return isinstance(layer, AdaptivePool | GlobalPool | Resize | Slice) or node.type == "identity"


def _window_effects(layer: Sliding, x: Shape) -> dict[str, Any]:
    kernels, strides, dilations, _, _ = zip(*layer.windows(x), strict=True)
    spread = tuple(d if k > 1 else 1 for k, d in zip(kernels, dilations, strict=True))
    effects: dict[str, Any] = {"kernel": kernels, "stride": strides, "dilation": spread}
    if isinstance(layer, ConvTranspose):
        cuts = tuple(transposed_margins(layer, x))
        return effects | dict.fromkeys(("padding", "output_padding"), cuts)
    if isinstance(layer, Pool):
        edges = tuple(map(tuple, pool_margins(layer, x)))
        return effects | dict.fromkeys(("padding", "ceil_mode", "count_include_pad"), edges)
    pads = tuple(margins(layer, x))
    if isinstance(layer, Convolution):
        effects["padding_mode"] = is_padded(pads) and layer.padding_mode
    return effects | {"padding": pads}


def _axis_effect(position: int, x: Shape) -> int:
    """An axis's place from the end, with the channels last. One source's L is another's T."""
    if not x.layout:
        return position - len(x.dims)
    letters = "N" + x.axes + "C"
    return letters.index(x.layout[position]) - len(letters)


def _axis_setting(node: Node, x: Shape) -> Setting:
    """A number is shown as the letter that it stands for, which depends on the layout."""
    layer = node.layer
    if node.type in ("concat", "stack"):
        assert node.shape
        x = node.shape
    axes = vars(layer)["axis"]
    if axes is None:
        axes = "C"
    positions = axis_positions(axes, x)
    if isinstance(layer, Reduce | LayerNorm):  # their order does not matter
        positions = tuple(sorted(positions, key=lambda position: _axis_effect(position, x)))
    effects = tuple(_axis_effect(position, x) for position in positions)
    if not x.layout:
        return Setting(one_or_all(effects), effects)
    return Setting(one_or_all(x.layout[position] for position in positions), effects)


def _pad_effect(layer: Pad, x: Shape, y: Shape) -> object:
    margins = layer.margins_by_position(x, y).items()
    return tuple(
        sorted((_axis_effect(position, x), pair) for position, pair in margins if any(pair))
    )


def _order_effect(layer: Transpose, x: Shape) -> Dims:
    """Counted from the end, and without the axes in front that stay, such as a batch axis."""
    order = layer.permutation(x)
    first = next((axis for axis, source in enumerate(order) if axis != source), len(order))
    return tuple(source - len(order) for source in order[first:])


def _rearranging_effects(layer: Layer, x: Shape, y: Shape) -> dict[str, Any]:
    if isinstance(layer, Reshape | View | Expand | Held):
        return dict.fromkeys(("shape", "layout"), extent(y))
    if isinstance(layer, Permute):
        return dict.fromkeys(("order", "layout"), tuple(layer.spatial_sources(x, y) or ()))
    if isinstance(layer, Transpose):
        return {"order": _order_effect(layer, x), "layout": y.channels_first}
    if isinstance(layer, Split):
        return dict.fromkeys(("parts", "sizes"), layer.lengths(x))
    if isinstance(layer, Slice):
        taken = sliced(layer, x)
        return {"start": taken[0], "stop": taken[-1], "step": len(taken) > 1 and taken.step}
    return {}


def _effects(layer: Layer, x: Shape, y: Shape) -> dict[str, Any]:
    """For each key that can be spelled in several ways, what it does to this input."""
    if isinstance(layer, Fold):  # its windows lie on its output
        return _window_effects(layer, y) | {"size": y.spatial}
    if isinstance(layer, Sliding):
        return _window_effects(layer, x)
    if isinstance(layer, Pad):
        return dict.fromkeys(("size", "like", "padding", "axis"), _pad_effect(layer, x, y))
    if isinstance(layer, Crop):
        return dict.fromkeys(("size", "like", "margin"), tuple(layer.margins(x, y)))
    if isinstance(layer, Resize | AdaptivePool):
        return dict.fromkeys(("size", "like", "scale"), y.spatial)
    return _rearranging_effects(layer, x, y)


def _written(node: Node, network_dtype: str) -> dict[str, Any]:
    """The keys that count, with the defaults that follow from others filled in."""
    layer = node.layer
    written = {key: value for key, value in vars(layer).items() if key not in _NO_EFFECT}
    if "like" in written:  # the name is no part of the meaning
        written["like"] = written["like"] and "another layer"
    if isinstance(layer, Pool):
        written["stride"] = layer.stride or layer.kernel
    if isinstance(layer, AvgPool):
        written["count_include_pad"] = layer.counts_padding
    if isinstance(layer, GlobalPool):
        del written["keep_dims"]
    if isinstance(layer, LayerNorm):
        del written["sizes"]
    if isinstance(layer, Weighted) and layer.bias_dtype == (layer.weight_dtype or network_dtype):
        written["bias_dtype"] = None
    for key in ("weight_dtype", "dtype", "to"):
        if written.get(key) == network_dtype:
            written[key] = None
    return written


def _channels_at(x: Shape) -> str:
    """Where a tensor has its channels. Last stands in where that makes no difference."""
    if x.channels > 1 and extent(x)[0] and x.channels_first:
        return "first"
    return "last"


def _channel_order(node: Node, arriving: Shape) -> str:
    """For a kind that goes by position: where its inputs, and a reshape's result, have channels."""
    assert node.shape
    if node.type not in ("view", "reshape"):
        return ", ".join(map(_channels_at, node.input_shapes))
    ends = _channels_at(arriving), _channels_at(node.shape)
    keeps_channels = arriving.channels == node.shape.channels and ends[0] == ends[1]
    is_from_features = bool(arriving.layout) and not extent(arriving)[0]
    if keeps_channels or is_from_features:
        return "any"
    return " to ".join(ends)


def _group_settings(layer: Layer, x: Shape) -> dict[str, Setting]:
    """A depthwise convolution's filters and groups follow its input."""
    if isinstance(layer, DepthwiseConv):
        filters, groups = layer.grouping(x)
        return {
            "filters": Setting(f"{layer.multiplier} per channel", filters),
            "groups": Setting("one per channel", groups),
        }
    if isinstance(layer, Conv) and layer.groups == x.channels > 1:
        return {"groups": Setting("one per channel", layer.groups)}
    return {}


def meaning(node: Node, arriving: Value | None, network_dtype: str) -> Meaning:
    """A layer's kind and settings. `arriving` is its first input, before any flatten."""
    layer, y = node.layer, node.shape
    assert layer
    assert y
    x = node.input_shapes[0] if node.inputs else y
    effects, written = _effects(layer, x, y), _written(node, network_dtype)
    settings = {key: Setting(v, effects.get(key, rounded(v))) for key, v in written.items()}
    if "axis" in settings and "axis" not in effects:
        settings["axis"] = _axis_setting(node, x)
    if layer.goes_by_position and arriving and arriving.shape:
        order = _channel_order(node, arriving.shape)
        settings["channels"] = Setting(order, order)
    settings |= _group_settings(layer, x)
    if isinstance(layer, DepthwiseConv):
        del settings["multiplier"]
        return Meaning("conv", dict(sorted(settings.items())))
    return Meaning(node.type, dict(sorted(settings.items())))


def input_meaning(x: Value, graph: Graph) -> Meaning:
    """A type that follows the network's agrees with any other that does."""
    own_dtype = None
    if x in graph.input_dtypes and x.dtype != graph.dtype:
        own_dtype = x.dtype
    return Meaning("input", {"dtype": Setting(x.dtype, own_dtype)})
