"""Each kind of layer as Keras layers and operations."""

import math
from collections.abc import Sequence
from itertools import starmap
from operator import lt
from typing import NamedTuple

from convplan.geometry import Pair, Shape, Window, one_or_all
from convplan.interop import lowering
from convplan.interop.lowering import is_padded
from convplan.interop.source import Arg, Call, Operand, call
from convplan.layers import Layer, activation, conv, dense, merge, norm, pool, reshape, resize
from convplan.planner.plan import PlannedLayer

# Keras knows these by name, with the same settings. Its "leaky_relu" has another slope.
_BY_NAME = {"hardsigmoid": "hard_sigmoid", "hardswish": "hard_silu"} | {
    name: name
    for name in (
        "relu", "relu6", "silu", "sigmoid", "tanh", "selu", "mish", "softplus", "softsign", "elu",
        "gelu", "softmax", "log_softmax",
    )
}  # fmt: skip
_FILLS = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


class Part(NamedTuple):
    """A layer or an operation. The first of a layer takes its inputs; the rest form a chain."""

    call: Call
    role: str = ""  # what its name adds to the layer's
    has_weights: bool = False


def lower(layer: PlannedLayer, tokens: set[str], apart: bool) -> list[Part]:
    """With `apart`, padding and activation get Keras layers of their own."""
    settings, x, y = layer.settings, layer.input_shapes[0], layer.output
    stages = lowering.stages(layer)
    if isinstance(settings, conv.Convolution) and _is_beyond_keras(settings, x):
        parts = _own_convolution(settings, x)
    elif isinstance(settings, conv.Convolution | dense.Dense):
        along_channels = not isinstance(settings, dense.Dense) or settings.axis in (None, "C")
        name = _BY_NAME.get(settings.activation) if along_channels and not apart else None
        stages = stages[:1] if name else stages
        keys = Arg("activation", name, None), Arg("use_bias", settings.bias, True)
        if isinstance(settings, dense.Dense):
            parts = _dense(settings, x, keys)
        else:
            parts = _convolution(settings, x, keys, apart)
    else:
        parts = _parts(settings, x, y, layer.from_[0] in tokens)
    for role, ending, _ in stages[1:]:
        parts += [part._replace(role=role) for part in _parts(ending, y, y)]
    return parts


def _parts(layer: Layer, x: Shape, y: Shape, given_ids: bool = False) -> list[Part]:
    match layer:
        case pool.Pool():
            return _pool(layer, x)
        case dense.Embedding():
            table = Part(call("layers.Embedding", layer.vocabulary, layer.dim), has_weights=True)
            if not x.spatial_rank:
                return [table, Part(call("layers.Flatten"), "flatten")]
            return [table] if given_ids else [Part(_reshape(x.spatial), "ids"), table]
        case activation.Hardsigmoid() if layer.slope != 1 / 6:
            line = call("layers.Rescaling", layer.slope, Arg("offset", 0.5))
            return [Part(line, "line"), Part(call("layers.ReLU", Arg("max_value", 1.0)))]
        case reshape.Flatten() | reshape.Reshape() | reshape.Permute():
            moves = lowering.moves(layer, x, y, first=False)
            return [
                Part(call("layers.Permute", move.order[1:]), "order" * (len(moves) > 1))
                if move.order
                else Part(_reshape(move.sizes))
                for move in moves
            ] or [Part(call("layers.Identity"))]
    own = layer.own_weights(x) if isinstance(layer, activation.Activated) else layer.weights([x])
    return [Part(_layer(layer, x, y), has_weights=bool(own or layer.buffers([x])))]


def _layer(layer: Layer, x: Shape, y: Shape) -> Call:
    """The kinds that are always one layer or one operation."""
    match layer:
        case activation.Activation():
            return _activation(layer, x)
        case pool.GlobalPool():
            head = f"layers.Global{_pooling(layer, x)}"
            return call(head, Arg("keepdims", layer.keep_dims, False))
        case pool.AdaptivePool():
            windows = list(filter(None, map(lowering.even_windows, x.spatial, y.spatial)))
            if len(windows) == x.spatial_rank:
                return _pool_call(layer, x, [Window(*window) for window in windows], "valid")
            # Keras has layers for this only from 3.13.
            head = "AdaptiveMean" if layer.type == "adaptive_avg_pool" else "AdaptiveMax"
            return call(head, Arg("size", y.spatial))
        case norm.Norm():
            return _norm(layer)
        case norm.LocalResponseNorm():
            keys = (Arg(key, getattr(layer, key)) for key in ("size", "alpha", "beta", "k"))
            return call("LocalResponseNorm", *keys)
        case norm.Scale():
            return call("Scale", Arg("bias", layer.bias, False))
        case norm.Rescale():
            return call("layers.Rescaling", layer.scale, Arg("offset", layer.offset, 0))
        case merge.Elementwise():
            return call(f"layers.{layer.type.title()}")
        case merge.Concat():
            return call("layers.Concatenate", _axis(layer.axis, x))
        case reshape.Dropout():
            return call("layers.Dropout", layer.rate)
        case reshape.Identity():
            return call("layers.Identity")
        case reshape.Slice():
            before = (
                "..., " if layer.axis == "C" else ":, " * lowering.position(layer.axis, x, False)
            )
            stop, step = (
                "" if layer.stop is None else layer.stop,
                f":{layer.step}" * (layer.step > 1),
            )
            return call(f"{{}}[{before}{layer.start or ''}:{stop}{step}]", Operand(0))
        case reshape.ChannelShuffle():
            return call("ChannelShuffle", Arg("groups", layer.groups))
        case reshape.PixelShuffle():
            return call("PixelShuffle", Arg("scale", layer.scale))
        case resize.Pad():
            return _pad(layer.margins(x, y), layer.mode, layer.value)
        case resize.Crop():
            return _crop(layer.margins(x, y))
        case resize.Upsample():
            return _upsample(layer, x, y)
    raise lowering.no_mapping(layer)


def _axis(axis: str | int, x: Shape) -> Arg:
    return Arg("axis", -1 if axis == "C" else lowering.position(axis, x, False), -1)


def _activation(layer: activation.Activation, x: Shape) -> Call:
    match layer:
        case activation.Softmax(type="softmax"):
            return call("layers.Softmax", _axis(layer.axis, x))
        case activation.Softmax() if layer.axis != "C":
            return call("ops.log_softmax", Operand(0), _axis(layer.axis, x))
        case activation.Clip():
            low = -math.inf if layer.min is None else layer.min
            return call("ops.clip", Operand(0), low, math.inf if layer.max is None else layer.max)
        case activation.LeakyRelu() if layer.slope < 0:  # which the layer refuses
            return call("ops.leaky_relu", Operand(0), layer.slope)
        case activation.LeakyRelu():
            return call("layers.LeakyReLU", layer.slope)
        case activation.Elu():
            return call("layers.ELU", Arg("alpha", layer.alpha, 1))
        case activation.Gelu(approximate=True):
            return call("ops.gelu", Operand(0), Arg("approximate", True))
        case activation.Prelu():
            shared = {"one": x.spatial_rank + 1, "channel": x.spatial_rank, "value": 0}[
                layer.slopes
            ]
            return call("layers.PReLU", Arg("shared_axes", tuple(range(1, shared + 1)), ()))
        case activation.Activation(type="abs"):
            return call("ops.abs", Operand(0))
        case activation.Activation(type="relu"):
            return call("layers.ReLU")
    return call("layers.Activation", _BY_NAME[layer.type])


def _norm(layer: norm.Norm) -> Call:
    keys = (
        Arg("epsilon", layer.epsilon, 1e-3),
        Arg("center", layer.center, True),
        Arg("scale", layer.scale, True),
    )
    if isinstance(layer, norm.GroupNorm | norm.InstanceNorm):
        groups = layer.groups if isinstance(layer, norm.GroupNorm) else -1
        return call("layers.GroupNormalization", Arg("groups", groups), *keys)
    return call(f"layers.{layer.type.removesuffix('_norm').title()}Normalization", *keys)


def _reshape(sizes: Sequence[int]) -> Call:
    return call("layers.Reshape", sizes) if sizes[1:] else call("layers.Flatten")


def _margins(pads: Sequence[Pair]) -> object:
    if len({side for pair in pads for side in pair}) == 1:
        return pads[0][0]
    return tuple(pads) if pads[1:] else pads[0]


def _pad(pads: Sequence[Pair], mode: str = "zeros", value: float = 0) -> Call:
    if mode != "zeros":
        return call("Pad", Arg("padding", tuple(pads)), Arg("mode", _FILLS[mode]))
    if value:
        return call("ops.pad", Operand(0), ((0, 0), *pads, (0, 0)), Arg("constant_values", value))
    return call(f"layers.ZeroPadding{len(pads)}D", _margins(pads))


def _crop(cuts: Sequence[Pair]) -> Call:
    return call(f"layers.Cropping{len(cuts)}D", _margins(cuts))


def _upsample(layer: resize.Upsample, x: Shape, y: Shape) -> Call:
    factors, linear = lowering.whole_factors(layer, x, y), layer.mode == "linear"
    by_sizes = lowering.follows_sizes(layer, x, y)
    if factors and not linear:
        return call(f"layers.UpSampling{x.spatial_rank}D", one_or_all(factors))
    if linear and x.spatial_rank == 2 and by_sizes and not layer.align_corners:
        if factors:
            return call(
                "layers.UpSampling2D", one_or_all(factors), Arg("interpolation", "bilinear")
            )
        return call("layers.Resizing", *y.spatial)
    return call(
        "Interpolate",
        Arg("mode", layer.mode),
        Arg("scale", layer.factors(x)) if layer.scale else Arg("size", y.spatial),
        Arg("align_corners", layer.align_corners, False),
    )


def _dense(layer: dense.Dense, x: Shape, keys: Sequence[Arg]) -> list[Part]:
    made = Part(call("layers.Dense", layer.units, *keys), has_weights=True)
    if layer.axis is None or layer.axis == "C":
        return [made]
    there, back = lowering.to_last(lowering.position(layer.axis, x, False), x.spatial_rank + 2)
    turn, unturn = (call("layers.Permute", order[1:]) for order in (there, back))
    return [Part(turn, "order"), made, Part(unturn, "back")]


def _is_beyond_keras(layer: conv.Convolution, x: Shape) -> bool:
    _, strides, dilations, _, _ = zip(*layer.windows(x), strict=True)
    if isinstance(layer, conv.ConvTranspose):
        if layer.groups > 1 or lowering.extends_past_stride(layer, x):
            return True
        extras = lowering.cuts_and_extras(layer, x)[1]
        # Keras 3.10 refuses an output_padding with a 0 in it.
        if 0 in extras and any(map(lt, _unasked_rows(layer, x), extras)):
            return True
    return bool(max(strides) > 1 and max(dilations) > 1)


def _own_convolution(layer: conv.Convolution, x: Shape) -> list[Part]:
    kernel, strides, dilations, _, _ = zip(*layer.windows(x), strict=True)
    filters, groups = layer.grouping(x)
    keys = {"kernel": kernel, "stride": strides, "dilation": dilations, "groups": groups}
    args = filters, *starmap(Arg, keys.items()), Arg("bias", layer.bias)
    if isinstance(layer, conv.ConvTranspose):
        cuts, extras = lowering.cuts_and_extras(layer, x)
        made = Part(call("TransposedConv", *args, Arg("output_padding", extras)), has_weights=True)
        return [made, Part(_crop(cuts), "crop")] if is_padded(cuts) else [made]
    made = Part(call("StridedDilatedConv", *args), has_weights=True)
    pads = lowering.margins(layer, x)
    return [Part(_pad(pads, layer.padding_mode), "pad"), made] if is_padded(pads) else [made]


def _convolution(layer: conv.Convolution, x: Shape, keys: Sequence[Arg], apart: bool) -> list[Part]:
    kernel, strides, dilations, _, _ = zip(*layer.windows(x), strict=True)
    filters, groups = layer.grouping(x)
    window = (
        one_or_all(kernel),
        Arg("strides", one_or_all(strides), 1),
        Arg("dilation_rate", one_or_all(dilations), 1),
    )
    if isinstance(layer, conv.ConvTranspose):
        padding, cuts = _transposed_padding(layer, x, apart)
        head = f"layers.Conv{x.spatial_rank}DTranspose"
        made = Part(call(head, filters, *window, *padding, *keys), has_weights=True)
        return [made, Part(_crop(cuts), "crop")] if is_padded(cuts) else [made]
    pads = lowering.margins(layer, x)
    word = "valid"
    if layer.padding_mode == "zeros" and not apart:
        word = _padding_word(layer.windows(x), x, pads, causal=layer.type == "conv")
    keys = [Arg("padding", word, "valid"), *keys]
    if isinstance(layer, conv.DepthwiseConv) and x.spatial_rank < 3:
        multiplier = Arg("depth_multiplier", layer.multiplier, 1)
        layer_call = call(f"layers.DepthwiseConv{x.spatial_rank}D", *window, multiplier, *keys)
    else:
        layer_call = call(
            f"layers.Conv{x.spatial_rank}D", filters, *window, Arg("groups", groups, 1), *keys
        )
    made = Part(layer_call, has_weights=True)
    if word == "valid" and is_padded(pads):
        return [Part(_pad(pads, layer.padding_mode), "pad"), made]
    return [made]


def _padding_word(
    windows: Sequence[Window], x: Shape, pads: Sequence[Pair], causal: bool = False
) -> str:
    """Keras's word for the same windows; "valid" where it has none."""

    def placed(window: Window, n: int, padding: Pair | str) -> Pair:
        other = window._replace(padding=padding, ceil_mode=False)
        return other.pads(n)[0], other.output(n)

    axes = list(zip(windows, x.spatial, pads, strict=True))
    words = ["same", "causal"] if causal and x.spatial_rank == 1 else ["same"]
    for word in words if is_padded(pads) else ():
        if all(placed(w, n, word) == placed(w, n, pair) for w, n, pair in axes):
            return word
    return "valid"


def _transposed_padding(
    layer: conv.ConvTranspose, x: Shape, apart: bool
) -> tuple[list[Arg], list[Pair]]:
    """The layer's arguments, and what is left to crop."""
    windows, margins = layer.windows(x), lowering.transposed_margins(layer, x)
    same = [window._replace(padding="same").trims() for window in windows]
    # On PyTorch, Keras 3.10 misplaces a "same" that cuts more from one end than from the other.
    is_even = all(before == after for before, after in same)
    if is_padded(margins) and margins == same and is_even and not apart:
        return [Arg("padding", "same")], []
    cuts, extras = lowering.cuts_and_extras(layer, x)
    unasked = _unasked_rows(layer, x)
    if 0 not in extras:
        return [Arg("output_padding", one_or_all(extras), one_or_all(unasked))], cuts
    axes = zip(cuts, unasked, extras, strict=True)
    return [], [(before, after + rows - extra) for (before, after), rows, extra in axes]


def _unasked_rows(layer: conv.ConvTranspose, x: Shape) -> list[int]:
    """Left to itself, Keras fills the last stride where the kernel is shorter than that."""
    return [max(window.stride - window.span, 0) for window in layer.windows(x)]


def _pooling(layer: Layer, x: Shape) -> str:
    return f"{'Average' if 'avg' in layer.type else 'Max'}Pooling{x.spatial_rank}D"


def _pool_call(layer: Layer, x: Shape, windows: Sequence[Window], word: str) -> Call:
    kernel, strides, _, _, _ = map(one_or_all, zip(*windows, strict=True))
    keys = Arg("strides", strides, kernel), Arg("padding", word, "valid")
    return call(f"layers.{_pooling(layer, x)}", kernel, *keys)


def _pool(layer: pool.Pool, x: Shape) -> list[Part]:
    """Keras has only "valid" and "same", and ignores the padding of "same"."""
    windows = layer.windows(x)
    kernel, strides, dilations, _, _ = zip(*windows, strict=True)
    keys = Arg("kernel", kernel), Arg("stride", strides)
    zeros, ignored = lowering.pool_margins(layer, x)
    parts = [Part(_pad(zeros), "pad")] if is_padded(zeros) else []
    dilated = max(dilations) > 1
    # On PyTorch, a 3D mean refuses an input smaller than its kernel, even under "same".
    small = (
        isinstance(layer, pool.AvgPool) and x.spatial_rank == 3 and any(map(lt, x.spatial, kernel))
    )
    word = "valid" if parts or dilated or small else _padding_word(windows, x, ignored)
    if word == "valid" and is_padded(ignored):
        if isinstance(layer, pool.AvgPool):
            return [*parts, Part(call("PaddedMean", *keys, Arg("padding", tuple(ignored))))]
        parts.append(Part(_pad(ignored, value=-math.inf), "pad"))
    if dilated:
        return [*parts, Part(call("DilatedMaxPool", *keys, Arg("dilation", dilations)))]
    return [*parts, Part(_pool_call(layer, x, windows, word))]
