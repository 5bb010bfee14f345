"""Hypothesis strategies for small random specs, as dictionaries. No framework is imported.

They cover MAP_KINDS with every option, in 1D to 3D, in both layouts, with and without a batch or a
channel axis. Every layer has a `name`. An embedding only ever reads an input, and no other layer
reads that input. The kinds' shape rules steer the choices, but give no expected value.
`general_networks` has the other kinds, and tensors without letters.
"""

import math

from hypothesis import strategies as st

from convplan.diagnostics import LayerError
from convplan.geometry import Shape
from convplan.layers import KINDS
from convplan.layers.activation import FLOPS_PER_VALUE

ACTIVATIONS = [name for name in FLOPS_PER_VALUE if name != "clip"]
MERGES = ["add", "subtract", "multiply", "maximum", "average", "concat"]
WINDOWED = ["conv", "depthwise_conv", "conv_transpose", "max_pool", "avg_pool"]
_FAMILIES = ("activation", "conv", "dense", "merge", "norm", "pool", "reshape", "resize")
MAP_KINDS = [
    kind
    for kind, model in KINDS.items()
    if model.__module__.rpartition(".")[2] in _FAMILIES
    and kind not in ("rms_norm", "pixel_unshuffle")
]
"""The kinds that these networks are made of."""
UNARY = [kind for kind in MAP_KINDS if kind not in (*MERGES, "embedding")]
PADDING_WORDS = ["valid", "same", "half", "causal", "full"]
FILLS = ["zeros", "reflect", "replicate", "circular"]
AXES = [[""], ["L", "T"], ["HW"], ["DHW", "THW"]]
MOST_VALUES = 30_000


def chains(kind=None):
    """Specs without branches, whose last layer may be invalid. It is a `kind`, if one is given."""
    return st.randoms(use_true_random=True).map(lambda random: MapBuilder(random).chain(kind))


def graphs(kind=None):
    """Valid specs with branches, shared weights and several inputs and outputs, holding `kind`."""
    return st.randoms(use_true_random=True).map(lambda random: _graph(random, kind))


def _graph(random, kind):
    while True:
        spec = MapBuilder(random).graph(kind)
        kinds = [layer["type"] for layer in spec["layers"]]
        if kinds and kind in (None, *kinds):
            return spec


class MapBuilder:
    def __init__(self, random):
        self.random = random
        self.inputs, self.layers = {}, []
        self.shapes = {}  # of the tensors that a new layer may read
        self.batch = [random.randint(1, 3)] if self.chance(0.5) else []

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *choices):
        return self.random.choice(choices)

    def some(self, **keys):
        return {key: value for key, value in keys.items() if self.chance(0.55)}

    def sizes(self, x, low, high):
        """One integer, or one per spatial axis."""
        if self.chance(0.5) or not x.spatial_rank:
            return self.random.randint(low, high)
        return [self.random.randint(low, high) for _ in x.axes]

    def margins(self, x, most):
        if self.chance(0.6) or not x.spatial_rank:
            return self.sizes(x, 0, most)
        return [[self.random.randint(0, most) for _ in range(2)] for _ in x.axes]

    def divisor(self, n):
        """Now and then it is none."""
        return self.pick(2, 3) if self.chance(0.1) else self.pick(*divisors(n))

    def layout(self, rank):
        axes = self.pick(*AXES[rank])
        return self.pick("C" + axes, axes + "C")

    def window(self, x):
        padding = self.pick(*PADDING_WORDS) if self.chance(0.5) else self.margins(x, 2)
        keys = {"kernel": self.sizes(x, 1, 4)} | self.some(stride=self.sizes(x, 1, 3))
        return keys | ({"padding": padding} if self.chance(0.8) else {})

    def convolution(self, kind, x):
        keys = self.window(x) | self.some(bias=self.chance(0.5))
        if self.chance(0.4):
            keys["dilation"] = self.sizes(x, 1, 3)
        if kind == "depthwise_conv":
            keys |= self.some(multiplier=self.pick(1, 2, 3))
        else:
            keys |= self.some(groups=self.divisor(x.channels))
            keys["filters"] = keys.get("groups", 1) * self.pick(1, 2, 3, 4) + self.chance(0.05)
        if kind == "conv_transpose" and keys.get("padding") != "same":
            keys |= self.some(output_padding=self.sizes(x, 0, self.pick(1, 2)))
        elif kind != "conv_transpose" and self.chance(0.3):
            keys["padding_mode"] = self.pick(*FILLS)
        return keys

    def reshape(self, x):
        rank, rest, shape = self.random.randint(0, 3), x.sample.size, []
        for _ in range(rank):
            shape.append(self.pick(*divisors(rest)))
            rest //= shape[-1]
        shape.append(rest + self.chance(0.1))
        self.random.shuffle(shape)
        if self.chance(0.4):
            shape[self.random.randint(0, rank)] = -1
        told = rank in (0, x.spatial_rank) and self.chance(0.5)
        return {"shape": shape} | ({} if told else {"layout": self.layout(rank)})

    def permute(self, x):
        old = x.sample.layout
        if self.chance(0.4):
            return {"layout": self.pick("C" + x.axes, x.axes + "C")}
        order = self.random.sample(range(len(old)), len(old))
        letters = "".join(old[position] for position in order)
        told = "C" in (letters[0], letters[-1]) and self.chance(0.5)
        layout = {} if told else {"layout": self.layout(x.spatial_rank)}
        return {"order": self.pick(order, letters)} | layout

    def resize(self, x, own):
        """One of the three ways to name a target; `own` is the kind's own key with a value."""
        peers = [
            name for name, shape in self.shapes.items() if shape.spatial_rank == x.spatial_rank
        ]
        near = [max(1, n + self.random.randint(-3, 3)) for n in x.spatial] or 3
        return self.pick(own, own, {"size": self.pick(near, 4)}, {"like": self.pick(*peers)})

    def keys(self, kind, x):
        """Settings for a layer that reads `x`. They are often valid, and not always."""
        flag = self.chance(0.5)
        axis = self.some(axis=self.pick(*x.sample.layout))
        for family in (self.mixing_keys, self.pointwise_keys, self.moving_keys):
            if (keys := family(kind, x, flag, axis)) is not None:
                return keys
        return {}

    def mixing_keys(self, kind, x, flag, axis):
        pick, some = self.pick, self.some
        match kind:
            case "conv" | "depthwise_conv" | "conv_transpose":
                return self.convolution(kind, x)
            case "max_pool":
                return self.window(x) | some(ceil_mode=flag, dilation=self.sizes(x, 1, 2))
            case "avg_pool":
                return self.window(x) | some(ceil_mode=flag, count_include_pad=pick(True, False))
            case "global_avg_pool" | "global_max_pool":
                return some(keep_dims=flag)
            case "adaptive_avg_pool" | "adaptive_max_pool":
                return {"size": self.sizes(x, 1, 6)}
            case "dense":
                return {"units": self.random.randint(1, 6)} | axis | some(bias=flag)
            case "batch_norm" | "layer_norm" | "instance_norm" | "group_norm":
                groups = {"groups": self.divisor(x.channels)} if kind == "group_norm" else {}
                return groups | some(scale=flag, center=pick(True, False), epsilon=pick(1e-3, 0.1))
            case "lrn":
                return some(size=pick(1, 2, 3, 4), alpha=0.5, beta=pick(0.5, 1.0), k=2.0)
            case "add" | "subtract" | "multiply" | "maximum" | "average":
                return some(broadcast=self.chance(0.8))
        return None

    def pointwise_keys(self, kind, x, flag, axis):
        pick, some = self.pick, self.some
        match kind:
            case "scale":
                return some(bias=flag)
            case "rescale":
                each = [self.random.randint(-8, 8) / 4 for _ in range(x.channels)]
                return some(scale=pick(0.5, each), offset=pick(-1.0, each))
            case "leaky_relu" | "hardsigmoid":
                return some(slope=pick(0.2, 1.5, -0.3))
            case "prelu":
                return some(slopes=pick("one", "channel", "value"))
            case "elu":
                return some(alpha=pick(0.5, 2.0))
            case "gelu":
                return some(approximate=flag)
            case "clip":
                return pick({"min": -0.5}, {"max": 0.25}, {"min": -0.25, "max": 0.5})
            case "softmax" | "log_softmax" | "concat":
                return axis
            case "dropout":
                return some(rate=0.25)
        return None

    def moving_keys(self, kind, x, flag, axis):
        pick, some = self.pick, self.some
        match kind:
            case "reshape":
                return self.reshape(x)
            case "permute":
                return self.permute(x)
            case "slice":
                start, stop = self.random.randint(-4, 2), pick(-2, -1, 1, 2, 3, 5, 20)
                return axis | some(start=start, stop=stop, step=pick(1, 2, 3))
            case "channel_shuffle":
                return {"groups": self.divisor(x.channels)}
            case "pixel_shuffle":
                return {"scale": 3 if x.channels % 3**x.spatial_rank == 0 else pick(1, 2, 2, 2)}
            case "pad":
                fill = pick({}, {"value": 1.5}, {"mode": pick(*FILLS)}, {"mode": pick(*FILLS)})
                return self.resize(x, {"padding": self.margins(x, 3)}) | fill
            case "crop":
                return self.resize(x, {"margin": self.margins(x, 2)})
            case "upsample":
                factors = [pick(1, 2, 2, 3, 0.5, 0.7, 1.5, 2.3) for _ in range(x.spatial_rank or 1)]
                linear = {"mode": "linear"} | some(align_corners=flag)
                mode = pick({}, {"mode": "nearest_exact"}, linear, linear)
                return self.resize(x, {"scale": pick(factors, factors[0])}) | mode
        return None

    def layer(self, kind, *sources):
        x = self.shapes[sources[0]]
        layer = {"type": kind} | self.keys(kind, x)
        fields = KINDS[kind].model_fields
        if "activation" in fields and self.chance(0.3):
            layer["activation"] = self.pick(*ACTIVATIONS)
        if "in_channels" in fields and self.chance(0.15):
            layer["in_channels"] = x.channels + self.chance(0.3)
        if "in_features" in fields and self.chance(0.3):
            features = x.dims[x.layout.index(layer.get("axis", "C"))]
            layer["in_features"] = features + self.chance(0.3)
        return layer

    def append(self, layer, *sources, **wiring):
        """Add the layer if it is valid and small, and return its name."""
        operands = [self.shapes[name] for name in (*sources, layer.get("like")) if name]
        try:
            y = KINDS[layer["type"]].model_validate(layer).output(operands)
        except LayerError:
            return None
        if y.size > MOST_VALUES:
            return None
        name = f"n{len(self.layers)}"
        previous = self.layers[-1]["name"] if self.layers else "input"
        if sources != (previous,):
            wiring["from"] = list(sources) if len(sources) > 1 else sources[0]
        self.layers.append({"name": name} | layer | wiring)
        self.shapes[name] = y
        return name

    def start(self, name, tokens):
        """Add an input, and return the tensor to go on from."""
        rank = self.pick(0, 1, 1, 1, 2, 2, 2, 2, 3, 3)
        layout = self.layout(rank)
        if rank and (tokens or self.chance(0.1)):
            layout = layout.strip("C")
        channels = 1 if tokens else self.pick(1, 2, 3, 4, 4, 6, 8, 9)
        longest = (0, 20, 12, 7)[rank]
        sizes = [channels if a == "C" else self.random.randint(1, longest) for a in layout]
        shape, layout = self.batch + sizes, "N" * len(self.batch) + layout
        self.inputs[name] = {"shape": shape, "layout": layout}
        self.shapes[name] = Shape.of(shape, layout)
        if not tokens:
            return name
        keys = {"vocabulary": self.random.randint(2, 9), "dim": self.pick(1, 2, 4, 6)}
        embedded = self.append({"type": "embedding"} | keys, name)
        del self.shapes[name]
        return embedded

    def step(self, source, kind=None):
        for _ in range(6):
            chosen = kind or self.pick(*self.pick(UNARY, UNARY, WINDOWED))
            if name := self.append(self.layer(chosen, source), source):
                return name
        return source

    def branch(self, source):
        """A tensor that may well join `source`: as large, a gate, a twin, or any other."""
        x, style = self.shapes[source], self.pick("same", "same", "gate", "resized", "twin", "any")
        if style == "same":
            keys = {"filters": x.channels, "kernel": self.sizes(x, 1, 3), "padding": "same"}
            layer = {"type": "conv"} | keys if x.spatial_rank else {"type": "tanh"}
            return self.append(layer, source)
        if style == "gate":
            return self.step(source, "global_avg_pool")
        if style == "resized":
            smaller = self.step(source, self.pick("max_pool", "avg_pool", "depthwise_conv"))
            return self.append({"type": self.pick("upsample", "pad"), "like": source}, smaller)
        last = self.layers[-1] if self.layers else {}
        if style == "twin" and last.get("type") in ("conv", "dense", "batch_norm"):
            origin = last.get("from") or ["input", *(one["name"] for one in self.layers)][-2]
            twin = {k: v for k, v in last.items() if k not in ("name", "from", "weights_from")}
            other = self.append({"type": "tanh"}, origin)
            return self.append(twin, other, weights_from=last.get("weights_from", last["name"]))
        return self.pick(*self.shapes)

    def join(self, source, kind=None):
        kind = kind or self.pick(*MERGES)
        others = [self.branch(source) for _ in range(1 + (kind != "subtract" and self.chance(0.3)))]
        sources = [source, *(other or source for other in others)]
        self.random.shuffle(sources)
        return self.append(self.layer(kind, *sources), *sources) or source

    def chain(self, kind):
        last = self.start("input", tokens=kind == "embedding" or self.chance(0.05))
        for _ in range(self.random.randint(0, 1 if kind else 4)):
            last = self.step(last)
        kind = kind if kind in UNARY else self.pick(*self.pick(UNARY, WINDOWED))
        final = {"name": "last"} | self.layer(kind, last)
        return {"input": self.inputs["input"], "layers": [*self.layers, final]}

    def graph(self, kind):
        for name in ("left", "right") if self.chance(0.15) else ("input",):
            last = self.start(name, tokens=kind == "embedding" or self.chance(0.05))
        wanted = [kind if kind != "embedding" else None, *[None] * self.random.randint(0, 5)]
        self.random.shuffle(wanted)
        for one in wanted:
            if one in MERGES or (one is None and self.chance(0.3)):
                last = self.join(last, one)
            else:
                last = self.step(self.pick(*self.shapes) if self.chance(0.1) else last, one)
        spec = {"inputs": self.inputs} if len(self.inputs) > 1 else {"input": self.inputs["input"]}
        if len(self.layers) > 1 and self.chance(0.25):
            names = [layer["name"] for layer in self.layers]
            spec["outputs"] = [self.pick(*names[:-1]), names[-1]]
        return spec | {"layers": self.layers}


def divisors(n):
    small = [d for d in range(1, math.isqrt(n) + 1) if n % d == 0]
    return sorted({*small, *(n // d for d in small)})
