"""Each kind of layer as PyTorch modules."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from convplan.geometry import Pair, Shape, Window, one_or_all
from convplan.interop import lowering
from convplan.interop.lowering import Move, is_padded
from convplan.interop.source import Arg, Call, Code, Operand, as_list, bare, call
from convplan.layers import Layer, activation, conv, dense, merge, norm, pool, reshape, resize
from convplan.planner.plan import PlannedLayer

FACTORY = "{}()"
"""The head of an activation without settings, whose class a block can take as an argument."""

_ACTIVATIONS = {
    "relu": "nn.ReLU",
    "relu6": "nn.ReLU6",
    "silu": "nn.SiLU",
    "hardswish": "nn.Hardswish",
    "hardsigmoid": "nn.Hardsigmoid",
    "sigmoid": "nn.Sigmoid",
    "tanh": "nn.Tanh",
    "selu": "nn.SELU",
    "mish": "nn.Mish",
    "softplus": "nn.Softplus",
    "softsign": "nn.Softsign",
    "leaky_relu": "nn.LeakyReLU",
    "prelu": "nn.PReLU",
    "elu": "nn.ELU",
    "gelu": "nn.GELU",
    "abs": "Abs",
}
_PADS = {
    "zeros": "Zero",
    "reflect": "Reflection",
    "replicate": "Replication",
    "circular": "Circular",
}
_ARRAYS = {"bias": "bias", "mean": "running_mean", "variance": "running_var"}


class Part(NamedTuple):
    """A module or an expression. The first of a layer takes its inputs; the rest form a chain."""

    call: Call
    role: str = ""  # what its name adds to the layer's
    arrays: tuple[str, ...] = ()  # the attributes that hold its weights and buffers


def lower(layer: PlannedLayer, tokens: set[str]) -> list[Part]:
    parts = []
    for role, settings, x in lowering.stages(layer):
        is_activated = isinstance(settings, activation.Activated)
        own = settings.own_weights(x) if is_activated else settings.weights([x])  # type: ignore[attr-defined]
        arrays = tuple(_ARRAYS.get(key, "weight") for key in own | settings.buffers([x]))
        for part in _parts(settings, x, layer, tokens):
            parts.append(part if part.role else Part(part.call, role, arrays))
    return parts


def _parts(layer: Layer, x: Shape, planned: PlannedLayer, tokens: set[str]) -> list[Part]:
    y = planned.output
    match layer:
        case conv.ConvTranspose():
            return _transposed(layer, x)
        case conv.Convolution():
            return _convolution(layer, x)
        case pool.Pool():
            return _pool(layer, x, y)
        case pool.GlobalPool() | pool.AdaptivePool():
            head = f"nn.Adaptive{'Avg' if 'avg' in layer.type else 'Max'}Pool{x.spatial_rank}d"
            pooled = Part(call(head, bare("output_size", one_or_all(y.spatial or [1]))))
            return [pooled] if y.spatial_rank else [pooled, Part(call("nn.Flatten"), "flatten")]
        case dense.Embedding():
            table = bare("vocabulary", layer.vocabulary), bare("out_channels", layer.dim)
            ids = Part(call("{}[:, 0].long()", Operand(0)), "ids")
            move = Part(call("{}.movedim(-1, 1)", Operand(0)), "move")
            given = planned.from_[0] in tokens
            return (
                [ids] * (not given)
                + [Part(call("nn.Embedding", *table))]
                + [move] * bool(x.spatial_rank)
            )
        case merge.Elementwise():
            return _elementwise(layer, planned.input_shapes, y)
        case activation.Hardsigmoid() if layer.slope != 1 / 6:
            line = call("Rescale", Arg("scale", layer.slope), Arg("offset", 0.5))
            return [Part(line, "line"), Part(call("Clamp", Arg("low", 0), Arg("high", 1)))]
        case norm.LocalResponseNorm():
            keys = Arg("alpha", layer.alpha, 1e-4), Arg("beta", layer.beta, 0.75)
            head = "nn.LocalResponseNorm"
            lrn = Part(call(head, bare("size", layer.size), *keys, Arg("k", layer.k, 1)))
            if x.spatial_rank:
                return [lrn]
            return [_move(Move((x.channels, 1)), "map"), lrn, _move(Move(y.sample.dims), "flat")]
        case reshape.Flatten() | reshape.Reshape() | reshape.Permute():
            moves = lowering.moves(layer, x, y, first=True)
            parts = [_move(move, "order" * bool(move.order and moves[1:])) for move in moves]
            return parts or [Part(call("nn.Identity"))]
    return [Part(_module(layer, x, y, len(planned.from_)))]


def _module(layer: Layer, x: Shape, y: Shape, inputs: int) -> Call:
    """The kinds that are always one module or one expression."""
    match layer:
        case activation.Activation():
            return _activation(layer, x)
        case norm.Norm():
            return _norm(layer, x)
        case norm.Scale():
            return call("Scale", bare("channels", x.channels), Arg("bias", layer.bias, False))
        case norm.Rescale():
            per_channel = isinstance(layer.scale, tuple) or isinstance(layer.offset, tuple)
            head = "RescaleChannels" if per_channel else "Rescale"
            return call(head, Arg("scale", layer.scale, 1), Arg("offset", layer.offset, 0))
        case dense.Dense():
            args = (
                bare("in_channels", layer.features(x)),
                bare("out_channels", layer.units),
                Arg("bias", layer.bias, True),
            )
            dim = lowering.position(layer.axis or "C", x, first=True)
            if dim == x.spatial_rank + 1:
                return call("nn.Linear", *args)
            return call("LinearAlong", *args, Arg("dim", dim, 1))
        case merge.Concat():
            dim = lowering.position(layer.axis, x, first=True)
            return call("torch.cat", as_list(map(Operand, range(inputs))), Arg("dim", dim))
        case reshape.Dropout():
            return call("nn.Dropout", bare("dropout", layer.rate))
        case reshape.Identity():
            return call("nn.Identity")
        case reshape.Slice():
            bounds = Arg("start", layer.start, 0), Arg("stop", layer.stop, None)
            dim = lowering.position(layer.axis, x, first=True)
            return call("Slice", *bounds, Arg("step", layer.step, 1), Arg("dim", dim, 1))
        case reshape.ChannelShuffle():
            groups = bare("shuffle_groups", layer.groups)
            if x.spatial_rank:
                return call("nn.ChannelShuffle", groups)
            return call(f"{{}}.unflatten(1, ({layer.groups}, -1)).mT.flatten(1)", Operand(0))
        case reshape.PixelShuffle():
            return call("nn." * (x.spatial_rank == 2) + "PixelShuffle", bare("scale", layer.scale))
        case resize.Pad():
            return _pad(layer.margins(x, y), layer.mode, layer.value)
        case resize.Crop():
            return _crop(layer.margins(x, y))
        case resize.Upsample():
            linear = ("linear", "bilinear", "trilinear")[x.spatial_rank - 1]
            mode = linear if layer.mode == "linear" else layer.mode.replace("_", "-")
            factors = (int(f) if f.is_integer() else f for f in layer.factors(x))
            return call(
                "nn.Upsample",
                Arg("scale_factor", one_or_all(factors))
                if layer.scale
                else Arg("size", one_or_all(y.spatial)),
                Arg("mode", mode, "nearest"),
                Arg("align_corners", layer.align_corners, False),
            )
    raise lowering.no_mapping(layer)


def _activation(layer: activation.Activation, x: Shape) -> Call:
    match layer:
        case activation.Softmax():
            head = "nn.Softmax" if layer.type == "softmax" else "nn.LogSoftmax"
            return call(head, Arg("dim", lowering.position(layer.axis, x, first=True)))
        case activation.Clip():
            return call("Clamp", Arg("low", layer.min, None), Arg("high", layer.max, None))
        case activation.LeakyRelu() if layer.slope != 0.01:
            return call("nn.LeakyReLU", bare("slope", layer.slope))
        case activation.Elu() if layer.alpha != 1:
            return call("nn.ELU", bare("alpha", layer.alpha))
        case activation.Gelu(approximate=True):
            return call("nn.GELU", Arg("approximate", "tanh"))
        case activation.Prelu(slopes="channel"):
            return call("nn.PReLU", bare("channels", x.channels))
        case activation.Prelu(slopes="value"):
            return call("PReLUPerValue", bare("shape", lowering.sizes(x, first=True)))
    return call(FACTORY, bare("activation", Code(_ACTIVATIONS[layer.type])))


def _norm(layer: norm.Norm, x: Shape) -> Call:
    head, affine = {
        "batch_norm": (f"nn.BatchNorm{x.spatial_rank or 1}d", "affine"),
        "instance_norm": (f"nn.InstanceNorm{x.spatial_rank}d", "affine"),
        "group_norm": ("nn.GroupNorm", "affine"),
        "layer_norm": ("ChannelNorm" if x.spatial_rank else "nn.LayerNorm", "elementwise_affine"),
    }[layer.type]
    if isinstance(layer, norm.GroupNorm | norm.InstanceNorm):
        grouped = x.size // layer.groups if isinstance(layer, norm.GroupNorm) else None
        if (grouped or math.prod(x.spatial)) == 1:
            message = "normalises single values, which PyTorch refuses"
            raise lowering.Inexpressible(message, "type", "remove it: its result is constant")
    made = call(
        head,
        *([bare("norm_groups", layer.groups)] if isinstance(layer, norm.GroupNorm) else []),
        bare("channels", x.channels),
        Arg("eps", layer.epsilon, 1e-5),
        Arg(affine, layer.scale or layer.center, layer.type != "instance_norm"),
    )
    if layer.scale == layer.center:
        return made
    return call("without", bare("unlearned", "bias" if layer.scale else "weight"), made)


def _elementwise(layer: merge.Elementwise, inputs: Sequence[Shape], y: Shape) -> list[Part]:
    as_map = "{}[:, :" + ", None" * y.spatial_rank + "]"
    operands = [
        Operand(i) if x.spatial_rank == y.spatial_rank else call(as_map, Operand(i))
        for i, x in enumerate(inputs)
    ]
    if layer.type == "maximum":
        if len(operands) == 2:
            return [Part(call("torch.maximum", *operands))]
        return [Part(call("functools.reduce", Code("torch.maximum"), as_list(operands)))]
    sign = {"subtract": "-", "multiply": "*"}.get(layer.type, "+")
    joined = call(f"\n{sign} ".join(["{}"] * len(operands)), *operands)
    if layer.type == "average":
        return [Part(joined, "sum"), Part(call(f"{{}} / {len(operands)}", Operand(0)))]
    return [Part(joined)]


def _move(move: Move, role: str) -> Part:
    if move.order:
        return Part(call("Permute", bare("dims", move.order)), role)
    if len(move.sizes) == 1:
        return Part(call("nn.Flatten"), role)
    return Part(call("Reshape", bare("shape", move.sizes)), role)


def _pad(pads: Sequence[Pair], mode: str = "zeros", value: float = 0) -> Call:
    # PyTorch lists the last axis first.
    margins = bare("margins", one_or_all(side for pair in reversed(pads) for side in pair))
    if mode == "zeros" and value:
        return call(f"nn.ConstantPad{len(pads)}d", margins, bare("value", value))
    return call(f"nn.{_PADS[mode]}Pad{len(pads)}d", margins)


def _crop(cuts: Sequence[Pair]) -> Call:
    return call("Crop", bare("margins", tuple(cuts)))


def _conv_call(
    head: str, layer: conv.Convolution, x: Shape, padding: Sequence[int], last: Arg
) -> Call:
    kernels, strides, dilations, _, _ = zip(*layer.windows(x), strict=True)
    filters, groups = layer.grouping(x)
    return call(
        f"nn.{head}{x.spatial_rank}d",
        bare("in_channels", x.channels),
        bare("out_channels", filters),
        bare("kernel_size", one_or_all(kernels)),
        Arg("stride", one_or_all(strides), 1),
        Arg("padding", one_or_all(padding), 0),
        Arg("dilation", one_or_all(dilations), 1),
        Arg("groups", groups, 1),
        Arg("bias", layer.bias, True),
        last,
    )


def _convolution(layer: conv.Convolution, x: Shape) -> list[Part]:
    pads = lowering.margins(layer, x)
    even = all(before == after for before, after in pads)
    mode = Arg("padding_mode", layer.padding_mode if even else "zeros", "zeros")
    made = Part(_conv_call("Conv", layer, x, [before * even for before, _ in pads], mode))
    return [made] if even else [Part(_pad(pads, layer.padding_mode), "pad"), made]


def _transposed(layer: conv.ConvTranspose, x: Shape) -> list[Part]:
    padding, extras, cuts = [], [], []
    for w, (before, after) in zip(
        layer.windows(x), lowering.transposed_margins(layer, x), strict=True
    ):
        fits = 0 <= before - after < max(w.stride, w.dilation)
        both = before if fits else max(min(before, after), 0)
        padding.append(both)
        extras.append(max(both - after, 0))
        cuts.append((before - both, max(after - both, 0)))
    extra = Arg("output_padding", one_or_all(extras), 0)
    made = Part(_conv_call("ConvTranspose", layer, x, padding, extra))
    return [made, Part(_crop(cuts), "crop")] if is_padded(cuts) else [made]


def _pool_call(layer: pool.Pool, windows: Sequence[Window], counts: bool = True) -> Call:
    kernel, stride, dilation, pads, ceil_mode = zip(*windows, strict=True)
    padding = one_or_all(before for before, _ in pads)
    average = isinstance(layer, pool.AvgPool)
    return call(
        f"nn.{'Avg' if average else 'Max'}Pool{len(windows)}d",
        bare("kernel_size", one_or_all(kernel)),
        Arg("stride", one_or_all(stride)),
        Arg("padding", padding, 0),
        Arg("count_include_pad", counts or not padding, True)
        if average
        else Arg("dilation", one_or_all(dilation), 1),
        Arg("ceil_mode", ceil_mode[0], False),
    )


def _pool(layer: pool.Pool, x: Shape, y: Shape) -> list[Part]:
    """PyTorch pads a pool evenly, and by at most half its kernel."""
    windows, pads = layer.windows(x), lowering.margins(layer, x)
    average = isinstance(layer, pool.AvgPool)
    counts = isinstance(layer, pool.AvgPool) and layer.counts_padding

    def too_small(sizes: Sequence[int]) -> bool:  # for avg_pool3d, whatever its padding
        short = (n < w.kernel for n, w in zip(sizes, windows, strict=True))
        return average and x.spatial_rank == 3 and any(short)

    even = all(a == b <= w.kernel // 2 for w, (a, b) in zip(windows, pads, strict=True))
    if even and not too_small(x.spatial):
        ceil_mode = layer.ceil_mode and layer.padding != "same"
        exact = [Window(*w[:3], p, ceil_mode) for w, p in zip(windows, pads, strict=True)]
        return [Part(_pool_call(layer, exact, counts))]
    zeros, ignored = lowering.pool_margins(layer, x)
    parts = [Part(_pad(zeros), "pad")] if is_padded(zeros) else []
    sizes = [n + sum(pair) for n, pair in zip(x.spatial, zeros, strict=True)]
    plain = [Window(*window[:3]) for window in windows]
    for ceil_mode in () if too_small(sizes) else (False, True):
        axes = zip(plain, sizes, ignored, y.spatial, strict=True)
        found = [_evenly(w._replace(ceil_mode=ceil_mode), n, p[0], out) for w, n, p, out in axes]
        if len(fitted := [one for one in found if one]) == x.spatial_rank:
            cuts = [cut for _, cut in fitted]
            parts.append(Part(_pool_call(layer, [window for window, _ in fitted], counts=False)))
            return [*parts, Part(_crop(cuts), "crop")] if is_padded(cuts) else parts
    if average:
        return [*parts, Part(call("PaddedMean", _pad(ignored), _pool_call(layer, plain)))]
    return [Part(_pad(ignored, value=-math.inf), "pad"), Part(_pool_call(layer, plain))]


def _evenly(window: Window, n: int, before: int, out: int) -> tuple[Window, Pair] | None:
    """Even padding that gives all the wanted windows, and how many surplus ones to crop."""
    for surplus in (0, 1):
        pad = before + surplus * window.stride
        even = window._replace(padding=(pad, pad))
        if pad <= window.kernel // 2 and even.output(n) >= out + surplus:
            return even, (surplus, even.output(n) - out - surplus)
    return None
