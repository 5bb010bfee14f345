"""Random small networks, as specs, of the kinds that a microcontroller runs."""

import random

import convplan

_ACTIVATIONS = ["relu"] * 6 + ["relu6", "identity", "hardswish", "leaky_relu", "silu", "tanh"]
_ACTIVATIONS += ["sigmoid", "hardsigmoid", "prelu"]


class _Drawing:
    def __init__(self, source):
        self.random = source
        self.pick = self.random.choice
        self.rank = self.pick([2] * 7 + [1, 1, 0])
        self.has_odd_names = self.pick([True, False])
        self.layers = []
        self.last = "input"
        self.channels = self.pick([1, 3, 8]) if self.rank else self.random.randint(8, 300)

    def add(self, type, *sources, **keys):
        name = f"{type}{len(self.layers)}"
        if self.has_odd_names:  # the converter orders operators by their names
            name = self.pick("abcxyz") + name
        self.layers.append({"type": type, "name": name, "from": sources or [self.last], **keys})
        self.last = name
        return name

    def width(self):
        return self.pick([4, 8, 12, 16, 24, 32, 48, self.random.randint(3, 70)])

    def unit(self, type, *sources, activation=None, **keys):
        """A layer with weights, perhaps a batch norm, and an activation."""
        activation = activation or self.pick(_ACTIVATIONS)
        if self.random.random() < 0.5:
            return self.add(type, *sources, activation=activation, **keys)
        self.add(type, *sources, bias=self.random.random() < 0.2, **keys)
        return self.add("batch_norm", activation=activation)

    def conv(self, *sources, filters=None, **keys):
        self.channels = filters or self.width()
        keys = {"kernel": self.pick([1, 3, 3, 5]), "padding": self.pick(["same", "half"])} | keys
        return self.unit("conv", *sources, filters=self.channels, **keys)

    def plain(self):
        self.conv(stride=self.pick([1, 2]), padding=self.pick(["same", "valid", "half"]))

    def dilated(self):
        self.conv(kernel=3, dilation=self.pick([2, 4]), padding=self.pick(["same", "valid", 2]))

    def separable(self):
        padding = self.pick(["same", "half"])
        self.unit("depthwise_conv", kernel=3, stride=self.pick([1, 2]), padding=padding)
        self.conv(kernel=1)

    def residual(self):
        x, stride = self.last, self.pick([1, 1, 2])
        filters = self.pick([self.channels, self.width()])
        projects = stride > 1 or filters != self.channels
        self.conv(stride=stride)
        main = self.conv(filters=filters, activation="identity")
        if projects:
            x = self.conv(x, filters=filters, kernel=1, stride=stride, activation="identity")
        self.add("add", *self.pick([(main, x), (x, main)]), activation=self.pick(_ACTIVATIONS))

    def gate(self):
        x, channels, keep_dims = self.last, self.channels, self.pick([True, False])
        self.add("global_avg_pool", keep_dims=keep_dims)
        for units, activation in ((4, "relu"), (channels, self.pick(["sigmoid", "hardsigmoid"]))):
            if keep_dims:
                self.add("conv", filters=units, kernel=1, activation=activation)
            else:
                self.add("dense", units=units, activation=activation)
        self.add("multiply", x, self.last)

    def branches(self):
        x, ends, channels = self.last, [], 0
        for _ in range(self.pick([2, 3])):
            self.conv(x)
            if self.random.random() < 0.4:
                self.conv()
            ends.append(self.last)
            channels += self.channels
        self.add("concat", *ends)
        self.channels = channels

    def skip(self):
        """A concat that reads a tensor which has other readers, as in a DenseNet or a U-Net."""
        x, channels = self.last, self.channels
        self.conv()
        self.add("concat", x, self.last)
        self.channels += channels

    def pool(self):
        kind, padding = self.pick(["max_pool", "avg_pool"]), self.pick(["valid", "same", 1])
        self.add(kind, kernel=self.pick([2, 3]), stride=2, padding=padding)

    def transposed(self):
        self.channels = self.width()
        keys = {"kernel": self.pick([2, 3, 4]), "padding": self.pick(["same", "valid"])}
        self.unit("conv_transpose", filters=self.channels, stride=2, **keys)

    def resized(self):
        choices = [("pad", {"padding": 1}), ("crop", {"margin": 1})]
        choices += [("pad", {"padding": 2, "mode": "reflect"})]
        choices += [("upsample", {"scale": 2, "mode": mode}) for mode in ("nearest", "linear")]
        kind, keys = self.pick(choices)
        self.add(kind, **keys)

    def halves(self):
        """A unit of a ShuffleNet."""
        half = self.width()
        self.conv(filters=2 * half)
        for _ in range(self.pick([1, 2])):
            split = self.add("split", **self.pick([{"parts": 2}, {"sizes": [half, -1]}]))
            self.add("concat", f"{split}.0", self.conv(f"{split}.1", filters=half))
            self.add("channel_shuffle", groups=2)
        self.channels = 2 * half

    def shuffled(self):
        self.conv(filters=16)
        self.add(self.pick(["pixel_shuffle", "pixel_unshuffle"]), scale=2)
        self.conv()

    def loose(self):
        kind = self.pick(["batch_norm", "batch_norm", "dropout", "relu", "rescale"])
        self.add(kind, **({"scale": 0.5, "offset": -1.0} if kind == "rescale" else {}))

    def spec(self):
        shape = [self.random.randint(12, 64) for _ in range(self.rank)] + [self.channels]
        blocks = [self.plain, self.separable, self.residual, self.pool] * 2
        blocks += [self.skip, self.halves, self.shuffled]
        blocks += [
            self.dilated,
            self.gate,
            self.branches,
            self.transposed,
            self.resized,
            self.loose,
        ]
        if self.rank:
            self.plain()
            for _ in range(self.random.randint(2, 5)):
                self.pick(blocks)()
            self.add(
                self.pick(["global_avg_pool", "global_avg_pool", "global_max_pool", "flatten"])
            )
        for _ in range(self.pick([0, 1] if self.rank else [1, 2, 6])):
            self.unit("dense", units=self.width())
        self.add("dense", units=self.pick([2, 10]), activation=self.pick(["softmax", "identity"]))
        return {
            "dtype": self.pick(["int8", "int8", "int8", "float32"]),
            "input": {"shape": shape, "layout": ["C", "LC", "HWC"][self.rank]},
            "layers": self.layers,
        }


def random_network(seed):
    """A sound spec that is small enough to convert quickly."""
    source = random.Random(seed)
    while True:
        spec = _Drawing(source).spec()
        checked = convplan.check(spec, fixes=False)
        totals = checked.plan.totals
        if checked.ok and totals.params < 500_000 and totals.peak_activation_bytes < 4_000_000:
            return spec
