"""Runs a spec from `networks` with PyTorch's own operations. Nothing of convplan is imported.

An invalid spec raises one of `REFUSALS`: PyTorch's own error wherever PyTorch has the operation.
"""

import math
from typing import NamedTuple

import torch
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode


class Refused(Exception):
    """The spec breaks a rule of the format's own."""


REFUSALS = (Refused, RuntimeError, ValueError, IndexError)


class Traced(NamedTuple):
    value: torch.Tensor  # in its own layout
    layout: str
    params: int = 0
    buffers: int = 0
    macs: int = 0


def need(condition):
    if not condition:
        raise Refused


def to_torch(x):
    """As batch, channels and spatial axes."""
    value = x.value if x.layout[0] == "N" else x.value[None]
    return (value.movedim(-1, 1) if x.layout[-1] == "C" else value).contiguous()


def from_torch(value, layout):
    value = value.movedim(1, -1) if layout[-1] == "C" else value
    return Traced(value if layout[0] == "N" else value[0], layout)


def each(value, x):
    need(x.ndim > 2)
    return list(value) if isinstance(value, list) else [value] * (x.ndim - 2)


def sides(margins, x):
    return [pair if isinstance(pair, list) else [pair, pair] for pair in each(margins, x)]


def padded(x, pairs, mode="zeros", value=0.0):
    flat = [side for pair in reversed(pairs) for side in pair]
    if mode == "zeros":
        return functional.pad(x, flat, value=value)
    return functional.pad(x, flat, mode)


def by_rank(name, x):
    need(x.ndim > 2)
    return getattr(functional, f"{name}{x.ndim - 2}d")


def window(layer, x, default_stride):
    """The kernel, stride, dilation and padding pairs."""
    keys = layer["kernel"], layer.get("stride", default_stride), layer.get("dilation", 1)
    kernel, stride, dilation = (each(value, x) for value in keys)
    padding = layer.get("padding", 0)
    if not isinstance(padding, str):
        return kernel, stride, dilation, sides(padding, x)
    pairs = []
    for n, k, s, d in zip(x.shape[2:], kernel, stride, dilation, strict=True):
        extra = d * (k - 1)
        same = max((math.ceil(n / s) - 1) * s + extra + 1 - n, 0)
        words = {"valid": [0, 0], "half": [extra // 2] * 2, "full": [extra] * 2}
        words |= {"causal": [extra, 0], "same": [same // 2, same - same // 2]}
        pairs.append(words[padding])
    return kernel, stride, dilation, pairs


def pool(layer, x):
    kernel, stride, dilation, pairs = window(layer, x, layer["kernel"])
    padding, ceil_mode = layer.get("padding", 0), layer.get("ceil_mode", False)
    counts = layer.get("count_include_pad", padding != "same")
    is_max, function = layer["type"] == "max_pool", by_rank(layer["type"], x)
    own = {"dilation": dilation} if is_max else {"count_include_pad": counts}
    is_plain = not isinstance(padding, str) and not isinstance(each(padding, x)[0], list)
    # avg_pool3d alone refuses an input smaller than its kernel, even where padding makes it fit.
    is_3d_average = function is functional.avg_pool3d
    if is_plain and not (is_3d_average and any(map(int.__lt__, x.shape[2:], kernel))):
        return function(x, kernel, stride, each(padding, x), ceil_mode=ceil_mode, **own)
    for k, d, pair in zip(kernel, dilation, pairs, strict=True):
        need(max(pair) <= (k // 2 if is_plain else d * (k - 1)))

    def pooled(value):
        if not is_3d_average:
            return function(value, kernel, stride, ceil_mode=ceil_mode, **own)
        for axis, k, s in zip((2, 3, 4), kernel, stride, strict=True):
            rows = value.movedim(axis, -1)
            means = functional.avg_pool1d(rows.flatten(0, -2), k, s, ceil_mode=ceil_mode)
            value = means.unflatten(0, rows.shape[:-1]).movedim(-1, axis)
        return value

    y = pooled(padded(x, pairs, value=-math.inf if is_max else 0.0))
    if not (is_max or counts):
        y = y / pooled(padded(torch.ones_like(x), pairs))
    starts = zip(x.shape[2:], pairs, stride, strict=True)  # none may start beyond the input
    return y[:, :, *(slice(math.ceil((n + before) / s)) for n, (before, _), s in starts)]


def transposed(layer, x, weight, groups):
    kernel, stride, dilation, pairs = window(layer, x, 1)
    extra = each(layer.get("output_padding", 0), x)
    # PyTorch's kernel is [in, filters/groups, ...], where a spec's is [filters, in/groups, ...].
    weight = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    y = by_rank("conv_transpose", x)(x, weight, None, stride, 0, extra, groups, dilation)
    if layer.get("padding") == "causal":
        pairs = [pair[::-1] for pair in pairs]
    if layer.get("padding") == "same":
        totals = [d * (k - 1) + 1 - s for k, s, d in zip(kernel, stride, dilation, strict=True)]
        pairs = [[max(total, 0) // 2, total - max(total, 0) // 2] for total in totals]
    need(all(n > sum(pair) for n, pair in zip(y.shape[2:], pairs, strict=True)))
    if all(before == after for before, after in pairs):
        own = [before for before, _ in pairs]
        with torch.utils._python_dispatch._disable_current_modes():  # it was counted above
            return by_rank("conv_transpose", x)(
                x, weight, None, stride, own, extra, groups, dilation
            )
    return padded(y, [[-before, -after] for before, after in pairs])


def resize(layer, x, like):
    need(x.ndim > 2)
    size = each(layer["size"], x) if "size" in layer else like and list(to_torch(like).shape[2:])
    if layer["type"] == "upsample":
        mode = layer.get("mode", "nearest").replace("_", "-")
        if mode == "linear":
            mode = ["linear", "bilinear", "trilinear"][x.ndim - 3]
        factors = None if size else [float(factor) for factor in each(layer["scale"], x)]
        return functional.interpolate(x, size, factors, mode, layer.get("align_corners"))
    sign = 1 if layer["type"] == "pad" else -1
    if size:
        gaps = [sign * (new - old) for new, old in zip(size, x.shape[2:], strict=True)]
        need(min(gaps) >= 0)
        pairs = [[gap // 2, gap - gap // 2] for gap in gaps]
    else:
        pairs = sides(layer.get("padding", layer.get("margin")), x)
    pairs = [[sign * side for side in pair] for pair in pairs]
    return padded(x, pairs, layer.get("mode", "zeros"), layer.get("value", 0.0))


def pixel_shuffle(x, scale):
    need(x.ndim > 2)
    if x.ndim == 4:
        return functional.pixel_shuffle(x, scale)
    for axis in reversed(range(2, x.ndim)):  # the fastest digit of the channel is the last axis's
        x = x.unflatten(1, (-1, scale)).movedim(2, axis + 1).flatten(axis, axis + 1)
    return x


def rearranged(layer, x):
    batch, old = "N" * (x.layout[0] == "N"), x.layout.lstrip("N")
    if layer["type"] == "permute":
        order = layer.get("order") or layer["layout"]
        order = [old.index(axis) if isinstance(axis, str) else axis for axis in order]
        layout = layer.get("layout") or "".join(old[axis] for axis in order)
        value = x.value.permute(*[0] * len(batch), *(axis + len(batch) for axis in order))
        return Traced(value, batch + layout)
    shape = layer.get("shape", [-1])
    layout = layer.get("layout") or ("C" if len(shape) == 1 else old)
    return Traced(x.value.reshape(*x.value.shape[: len(batch)], *shape), batch + layout)


def joined(layer, inputs):
    first = max(inputs, key=lambda x: len(x.layout))
    if layer["type"] == "concat":
        axis = first.layout.index(layer.get("axis", "C"))
        return Traced(torch.cat([x.value for x in inputs], axis), first.layout)
    terms = [to_torch(x) for x in inputs]
    ndim = to_torch(first).ndim
    terms = [term.reshape(*term.shape, *[1] * (ndim - term.ndim)) for term in terms]
    stack = torch.stack(torch.broadcast_tensors(*terms))
    results = {"add": stack.sum(0), "multiply": stack.prod(0), "subtract": stack[0] - stack[1]}
    results |= {"maximum": stack.amax(0), "average": stack.mean(0)}
    return from_torch(results[layer["type"]], first.layout)


class Reference:
    """`data`, `weights` and `tensors` are by name, in the spec's own layouts."""

    def __init__(self, spec, dtype=torch.float64):
        self.spec, self.dtype = spec, dtype
        self.random = torch.Generator().manual_seed(0)
        self.data, self.weights, self.tensors = {}, {}, {}
        for name, declared in (spec.get("inputs") or {"input": spec["input"]}).items():
            self.data[name] = self.draw(declared["shape"], -2, 2)
        for layer, sources in self.wiring():
            if layer["type"] == "embedding":
                ids = self.draw(self.data[sources[0]].shape, 0, layer["vocabulary"] - 0.01)
                self.data[sources[0]] = ids.long()

    def draw(self, shape, low, high):
        return torch.rand(tuple(shape), generator=self.random).to(self.dtype) * (high - low) + low

    def wiring(self):
        previous = "input"
        for layer in self.spec["layers"]:
            sources, previous = layer.get("from", previous), layer["name"]
            yield layer, [sources] if isinstance(sources, str) else sources

    def run(self):
        for name, declared in (self.spec.get("inputs") or {"input": self.spec["input"]}).items():
            value, layout = self.data[name], declared["layout"]
            plain = "C" not in layout
            self.tensors[name] = Traced(value[..., None] if plain else value, layout + "C" * plain)
        for layer, sources in self.wiring():
            self.layer, self.counts = layer, {"params": 0, "buffers": 0}
            with FlopCounterMode(display=False) as counter:
                y = self.apply(layer, [self.tensors[name] for name in sources])
            if "activation" in layer:
                y = self.activate({"type": layer["activation"]}, y)
            need(y.value.numel())
            self.tensors[layer["name"]] = y._replace(
                macs=counter.get_total_flops() // 2, **self.counts
            )
        return self

    def array(self, key, shape, low=-1.0, high=1.0, figure="params"):
        name = f"{self.layer.get('weights_from', self.layer['name'])}.{key}"
        if name not in self.weights:
            self.weights[name] = self.draw(shape, low, high)
            self.counts[figure] += self.weights[name].numel()
        return self.weights[name]

    def kernel(self, x, filters, reads, sizes):
        """As [filters, reads, *sizes], whichever order the layout gives it."""
        bound = math.sqrt(3 / max(reads * math.prod(sizes), 1))
        if x.layout[-1] != "C":
            return self.array("kernel", (filters, reads, *sizes), -bound, bound)
        kernel = self.array("kernel", (*sizes, reads, filters), -bound, bound)
        return kernel.movedim((-1, -2), (0, 1)).contiguous()

    def bias(self, size):
        return self.array("bias", [size]) if self.layer.get("bias", True) else None

    def apply(self, layer, inputs):
        x, kind = inputs[0], layer["type"]
        axis = x.layout.find(layer.get("axis", "C"))
        need(layer.get("in_channels") in (None, to_torch(x).shape[1]))
        if len(inputs) > 1:
            return joined(layer, inputs)
        match kind:
            case "flatten" | "reshape" | "permute":
                return rearranged(layer, x)
            case "slice":
                part = slice(layer.get("start"), layer.get("stop"), layer.get("step"))
                return Traced(x.value[*[slice(None)] * axis, part], x.layout)
            case "dense":
                need("axis" in layer or x.layout[-1] == "C")
                features = layer.get("in_features", x.value.shape[axis])
                weight, bias = (
                    self.kernel(x, layer["units"], features, ()),
                    self.bias(layer["units"]),
                )
                y = functional.linear(x.value.movedim(axis, -1)[None], weight, bias)[0]
                return Traced(y.movedim(-1, axis), x.layout)
            case "global_avg_pool" | "global_max_pool":
                y = by_rank(kind.replace("global", "adaptive"), to_torch(x))(to_torch(x), 1)
                if layer.get("keep_dims"):
                    return from_torch(y, x.layout)
                return from_torch(y.flatten(1), "NC" if x.layout[0] == "N" else "C")
        y = self.on_map(layer, x, to_torch(x))
        return self.activate(layer, x) if y is None else from_torch(y, x.layout)

    def on_map(self, layer, traced, x):
        kind, channels = layer["type"], x.shape[1]
        per_channel = (-1, *[1] * (x.ndim - 2))
        match kind:
            case "conv" | "depthwise_conv" | "conv_transpose":
                return self.convolve(layer, traced, x)
            case "max_pool" | "avg_pool":
                return pool(layer, x)
            case "adaptive_avg_pool" | "adaptive_max_pool":
                return by_rank(kind, x)(x, each(layer["size"], x))
            case "embedding":
                table = self.array("table", (layer["vocabulary"], layer["dim"]))
                return functional.embedding(x[:, 0], table).movedim(-1, 1)
            case "batch_norm" | "layer_norm" | "group_norm" | "instance_norm":
                return self.normalise(layer, x)
            case "lrn":
                keys = {key: layer[key] for key in ("alpha", "beta", "k") if key in layer}
                rows = x.reshape(len(x), channels, -1)
                return functional.local_response_norm(rows, layer.get("size", 5), **keys).view_as(x)
            case "scale":
                x = x * self.array("scale", [channels]).view(per_channel)
                return (
                    x + self.array("bias", [channels]).view(per_channel) if layer.get("bias") else x
                )
            case "rescale":
                constants = layer.get("scale", 1), layer.get("offset", 0)
                scale, offset = (x.new_tensor(values).view(per_channel) for values in constants)
                return x * scale + offset
        return self.moved(layer, x)

    def moved(self, layer, x):
        channels = x.shape[1]
        match layer["type"]:
            case "dropout" | "identity":
                return functional.dropout(x, layer.get("rate", 0.5), training=False)
            case "channel_shuffle":
                rows = x.reshape(len(x), channels, -1)
                return functional.channel_shuffle(rows, layer["groups"]).view_as(x)
            case "pixel_shuffle":
                return pixel_shuffle(x, layer["scale"])
            case "pad" | "crop" | "upsample":
                return resize(layer, x, self.tensors.get(layer.get("like")))
        return None

    def convolve(self, layer, traced, x):
        channels = x.shape[1]
        groups = channels if layer["type"] == "depthwise_conv" else layer.get("groups", 1)
        filters = layer.get("filters") or channels * layer.get("multiplier", 1)
        kernel, stride, dilation, pairs = window(layer, x, 1)
        weight, bias = self.kernel(traced, filters, channels // groups, kernel), self.bias(filters)
        if layer["type"] == "conv_transpose":
            y = transposed(layer, x, weight, groups)
            return y if bias is None else y + bias.view(-1, *[1] * len(kernel))
        x = padded(x, pairs, layer.get("padding_mode", "zeros"))
        return by_rank("conv", x)(x, weight, bias, stride, 0, dilation, groups)

    def normalise(self, layer, x):
        kind, size, epsilon = layer["type"], [x.shape[1]], layer.get("epsilon", 1e-5)
        learns = kind != "instance_norm"
        scale = (
            self.array("scale", size, 0.5, 1.5) if layer.get("scale", learns) else x.new_ones(size)
        )
        bias = self.array("bias", size) if layer.get("center", learns) else None
        if kind == "batch_norm":
            mean = self.array("mean", size, figure="buffers")
            variance = self.array("variance", size, 0.5, 2, "buffers")
            return functional.batch_norm(x, mean, variance, scale, bias, eps=epsilon)
        if kind == "layer_norm":
            return functional.layer_norm(x.movedim(1, -1), size, scale, bias, epsilon).movedim(
                -1, 1
            )
        # The wrappers in `functional` refuse a single value per group, as useless for training.
        if kind == "group_norm":
            return torch.group_norm(x, layer["groups"], scale, bias, epsilon)
        need(x.ndim > 2)
        return torch.instance_norm(x, scale, bias, None, None, True, 0.0, epsilon, False)

    def activate(self, layer, traced):
        kind, x, layout = layer["type"], traced.value, traced.layout
        match kind:
            case "identity":
                y = x
            case "softmax" | "log_softmax":
                y = getattr(functional, kind)(x, layout.index(layer.get("axis", "C")))
            case "prelu" if layer.get("slopes") == "value":
                slopes = self.array("slope", x.shape[layout[0] == "N" :])
                y = functional.prelu(x.reshape(-1, slopes.numel()), slopes.flatten()).view(x.shape)
            case "prelu":
                x = to_torch(traced)
                size = x.shape[1] if layer.get("slopes") == "channel" else 1
                return from_torch(functional.prelu(x, self.array("slope", [size])), layout)
            case "gelu":
                y = functional.gelu(x, approximate="tanh" if layer.get("approximate") else "none")
            case "hardsigmoid" if "slope" in layer:
                y = functional.hardsigmoid(6 * layer["slope"] * x)
            case "clip":
                y = x.clamp(layer.get("min"), layer.get("max"))
            case "abs":
                y = x.abs()
            case _:
                y = getattr(functional, kind)(
                    x, *(layer[k] for k in ("slope", "alpha") if k in layer)
                )
        return Traced(y, layout)
