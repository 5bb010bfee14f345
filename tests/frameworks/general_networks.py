"""Hypothesis strategies for small random specs of general tensors. No framework is imported.

They cover what `networks` leaves out: the general kinds, numbered axes, tensors without letters or
of other types, borrowed weights and several outputs. Every layer has a `name` and a `from`, and a
layer only gets types that PyTorch's operation takes.
"""

import math

from hypothesis import strategies as st

from convplan.diagnostics import LayerError
from convplan.geometry import Shape
from convplan.layers import KINDS
from convplan.layers.functions import Binary, Unary
from convplan.layers.reductions import Reduce
from tests.frameworks.networks import FILLS, MAP_KINDS, MERGES, MapBuilder, divisors

NEW_KINDS = [kind for kind in KINDS if kind not in (*MAP_KINDS, "opaque")]
CHANNELWISE = ["dense", "batch_norm", "scale", "rescale", "prelu", "lrn", "channel_shuffle"]
GENERAL_KINDS = [
    *NEW_KINDS, *MERGES, *CHANNELWISE, "layer_norm", "softmax", "log_softmax", "slice", "pad",
    "upsample", "embedding", "relu", "abs", "clip", "gelu", "dropout",
]  # fmt: skip
"""The new kinds, and the older ones that have new keys or take any tensor."""
RECURRENT = ["lstm", "gru", "rnn"]
FUNCTIONS = [kind for kind in NEW_KINDS if issubclass(KINDS[kind], Unary | Binary)]
REDUCTIONS = [kind for kind in NEW_KINDS if issubclass(KINDS[kind], Reduce)]

_MOVES = [
    "view", "transpose", "expand", "tile", "split", "stack", "gather", "overwrite", "roll", "flip",
    "frames", "slice", "concat",
]  # fmt: skip
_SMOOTH = [*_MOVES, "add", "multiply", "dense", "softmax", "sin", "matmul", "reduce_mean"]
"""What may stand around the kind in question: rounding errors stay small, and no NaN arises."""
_SENSITIVE = {
    *FUNCTIONS, "cast", "where", "argmax", "argmin", "top_k", "variance", "embedding",
    "reduce_any", "reduce_all", "reduce_product",
}  # fmt: skip
"""These jump or give NaN, so they read inputs directly, and nothing reads them."""
_TAKE_BOOL = {
    *_MOVES, "add", "multiply", "where", "cast", "equal", "not_equal", "less", "logical_not",
    "logical_and", "logical_or", "logical_xor", "reduce_sum", "reduce_any", "reduce_all",
    "reduce_max", "cumsum", "exp", "divide",
}  # fmt: skip
_TAKE_INTEGERS = {
    *_TAKE_BOOL, *FUNCTIONS, "subtract", "maximum", "reduce_min", "reduce_product", "argmax",
    "argmin", "logsumexp", "relu", "abs", "clip", "average",
}  # fmt: skip
_SPATIAL_RANKS = {
    **dict.fromkeys([*RECURRENT, "fold"], (1,)),
    **dict.fromkeys(["attention", "pixel_unshuffle"], (1, 2, 2, 3)),
    "unfold": (1, 2, 2),
    "upsample": (2,),
}
_MOST_VALUES = 5_000


def general_graphs(kind=None):
    """Valid specs that hold `kind`."""
    return st.randoms(use_true_random=True).map(lambda random: general_graph(random, kind))


def general_attempts(kind):
    """Specs whose last layer is a `kind`, and may be invalid."""
    return st.randoms(use_true_random=True).map(lambda random: _Builder(random).attempt(kind))


def general_graph(random, kind=None):
    while True:
        if spec := _Builder(random).graph(kind or random.choice(GENERAL_KINDS)):
            return spec


class _Builder(MapBuilder):
    def __init__(self, random):
        super().__init__(random)
        self.dtypes = {}  # None is the network's own

    # Tensors

    def dims(self, rank):
        return [self.pick(1, 2, 2, 3, 4, 5, 6) for _ in range(rank)]

    def dtype_for(self, kind):
        if kind == "embedding":
            return self.pick("int64", "int32")
        if kind in _TAKE_BOOL and self.chance(0.2):
            return "bool"
        if kind in _TAKE_INTEGERS and self.chance(0.3):
            return self.pick("int64", "int64", "int32", "int16", "uint8")
        return None

    def input(self, dims, layout="", dtype=None):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = {"shape": list(dims), "layout": layout or "none"}
        if dtype:
            self.inputs[name]["dtype"] = dtype
        self.shapes[name], self.dtypes[name] = Shape(tuple(dims), layout), dtype
        return name

    def first_input(self, kind):
        if kind in _SPATIAL_RANKS or (kind != "embedding" and self.chance(0.45)):
            layout = self.layout(self.pick(*_SPATIAL_RANKS.get(kind, (0, 1, 2, 2))))
            dims = self.dims(len(layout))
            if kind in ("pixel_unshuffle", "upsample", "unfold"):
                dims = [2 * size for size in dims]
            layout = "N" * len(self.batch) + layout
            return self.input(self.batch + dims, layout, self.dtype_for(kind))
        return self.input(self.dims(self.pick(0, 1, 2, 2, 3, 3, 4)), "", self.dtype_for(kind))

    def held(self, kind, dims, layout="", dtype=None):
        layer = {"type": kind, "shape": list(dims)}
        if layout:
            layer["layout"] = layout
        if dtype:
            layer["dtype"] = dtype
        if kind == "constant" and math.prod(dims) < 200 and self.chance(0.6):
            choices = {None: (-1.5, 0.25, 2), "bool": (0, 1)}.get(dtype, (1, 2, 3))
            values = [self.pick(*choices) for _ in range(math.prod(dims))]
            layer["values"] = self.pick(values, values, values[0])
        return self.add(layer, [])

    def tensor(self, dims, layout="", dtype=None):
        """A further operand: an input, a parameter or a constant."""
        kind = self.pick("input", "input", "constant", "constant" if dtype else "parameter")
        if kind == "input":
            return self.input(dims, layout, dtype)
        return self.held(kind, dims, layout, dtype)

    def nudged(self, dims):
        """The sizes, but now and then with one that is wrong."""
        dims = list(dims)
        if dims and self.chance(0.08):
            dims[self.random.randrange(len(dims))] += 1
        return dims

    def stretching(self, dims):
        """Sizes that mostly stretch to these."""
        kept = dims[self.random.randint(0, len(dims)) :] if self.chance(0.4) else dims
        return self.nudged([1 if self.chance(0.25) else size for size in kept])

    def partner(self, kind, x, dtype):
        """A tensor to join `x` value by value."""
        if not x.layout or self.chance(0.5):
            front = [2] if self.chance(0.1) else []
            return self.tensor(front + self.stretching(x.dims), "", dtype)
        like = self.pick(x, x.sample)
        return self.tensor(like.dims, like.layout, dtype)

    # Settings

    def position(self, rank):
        return rank if not rank or self.chance(0.04) else self.random.randrange(rank)

    def spelled(self, position, x):
        """One of the ways to name an axis."""
        if position >= len(x.dims):
            return position
        names = [position, position - len(x.dims)]
        if x.layout[position : position + 1] not in ("", "N"):
            names.append(x.layout[position])
        return self.pick(*names)

    def axis(self, x):
        return self.spelled(self.position(len(x.dims)), x)

    def positions(self, x):
        if not x.dims or self.chance(0.04):
            return [0, len(x.dims)]
        return self.random.sample(range(len(x.dims)), self.random.randint(1, min(len(x.dims), 3)))

    def axes(self, x, positions=None):
        names = [self.spelled(position, x) for position in positions or self.positions(x)]
        return names[0] if len(names) == 1 and self.chance(0.7) else names

    def size_at(self, x, position):
        return x.dims[position] if position < len(x.dims) else 2

    def letters(self, rank):
        """Now and then, a layout for so many axes."""
        if not 1 <= rank <= 4 or self.chance(0.6):
            return {}
        batched = rank > 1 and self.chance(0.5)
        return {"layout": "N" + self.layout(rank - 2) if batched else self.layout(rank - 1)}

    def view(self, x):
        if self.chance(0.15):
            return self.letters(len(x.dims)), []
        kept = list(x.dims[: self.pick(0, 0, 1, 2)])
        rest, sizes = x.size // math.prod(kept), []
        for _ in range(self.random.randint(0, 2)):
            sizes.append(self.pick(*divisors(rest)))
            rest //= sizes[-1]
        if rest > 1 or self.chance(0.5):
            sizes.append(rest)
        sizes = self.nudged(sizes)
        if sizes and self.chance(0.5):
            sizes[self.random.randrange(len(sizes))] = -1
        shape = [0] * len(kept) + sizes
        return {"shape": shape} | self.letters(len(shape)), []

    def transpose(self, x):
        order = self.random.sample(range(len(x.dims)), len(x.dims)) or [0]
        if len(order) > 1 and self.chance(0.05):
            order.pop()
        return {"order": [self.spelled(p, x) for p in order]} | self.letters(len(order)), []

    def expand(self, x):
        sizes = [self.pick(-1, 3 if n == 1 else n) for n in self.nudged(x.dims)]
        front = self.pick([], [], [2], [1, 2], [-1]) if x.dims else [2]
        return {"shape": front + sizes}, []

    def tile(self, x):
        return {"times": [self.pick(1, 1, 2, 3) for _ in range(self.random.randint(1, 4))]}, []

    def split(self, x):
        position = self.position(len(x.dims))
        size, keys = self.size_at(x, position), {"axis": self.spelled(position, x)}
        if self.chance(0.25):
            return keys | {"parts": self.pick(size, size, size, 1), "keep_dims": False}, []
        if self.chance(0.5):
            return keys | {"parts": self.divisor(size)}, []
        first = self.random.randint(1, size)
        sizes = self.pick([first, -1], [-1, first], [first, max(size - first, 1)], [1, -1, 1])
        return keys | {"sizes": sizes}, []

    def stack(self, x, dtype):
        others = [self.tensor(self.nudged(x.dims), "", dtype) for _ in range(self.pick(0, 1, 2))]
        return {"axis": self.random.randint(-len(x.dims) - 1, len(x.dims) + 1)}, others

    def concat(self, x, dtype):
        position, others = self.position(len(x.dims)), []
        for _ in range(self.pick(1, 1, 2)):
            dims = self.nudged(x.with_size(position, self.pick(1, 3)).dims[: len(x.dims)])
            other = Shape(tuple(dims), self.pick(x.layout, ""))
            if position and self.chance(0.5):
                other = other.sample
            others.append(self.tensor(other.dims, other.layout, dtype))
        return {"axis": self.spelled(position, x)}, others

    def gather(self, x):
        position = self.position(len(x.dims))
        size, keys = self.size_at(x, position), {"axis": self.spelled(position, x)}
        if self.chance(0.4):
            indices = [self.random.randint(-size, size - self.chance(0.9)) for _ in range(3)]
            return keys | {"index": self.pick(indices, indices[0])}, []
        if self.chance(0.5):
            return keys, [self.input(self.dims(self.pick(0, 1, 1, 2)), "", "int64")]
        dims = self.nudged([self.random.randint(1, n) for n in x.dims])
        return keys | {"elementwise": True}, [self.input(dims, "", "int64")]

    def overwrite(self, x, dtype):
        positions, part = self.positions(x), list(x.dims)
        keys = {"axis": self.axes(x, positions), "start": [], "stop": [], "step": []}
        for position in positions:
            bounds = self.pick(0, 0, 1, -2), self.pick(-1, 2, 3, 20), self.pick(1, 1, 2)
            for key, bound in zip(("start", "stop", "step"), bounds, strict=True):
                keys[key].append(bound)
            if position < len(part):
                part[position] = max(len(range(part[position])[slice(*bounds)]), 1)
        return keys, [self.tensor(self.stretching(part), "", dtype)]

    def matmul(self, x):
        inner = list(x.dims[-1:]) or [2]
        front = self.pick([], [2], self.stretching(x.dims[:-2]), self.stretching(x.dims[:-2]))
        dims = inner if self.chance(0.15) else [*front, *inner, *self.dims(1)]
        return {}, [self.tensor(self.nudged(dims))]

    def einsum(self, x):
        own = "abcdefgh"[: len(x.dims)]
        sizes, terms, others = dict(zip(own, x.dims, strict=True)), [own], []
        if self.chance(0.8):
            sizes |= {"y": self.pick(1, 3), "z": 2}
            term = self.random.sample(sorted(sizes), self.random.randint(0, min(len(sizes), 3)))
            if term and self.chance(0.1):
                term.append(term[0])
            dims = [1 if self.chance(0.1) else sizes[letter] for letter in term]
            terms.append("".join(term))
            others.append(self.tensor(self.nudged(dims)))
        letters = sorted(set("".join(terms)))
        result = "".join(self.random.sample(letters, self.random.randint(0, len(letters))))
        return {"equation": f"{','.join(terms)}->{result}{'q' * self.chance(0.03)}"}, others

    def attention(self, x):
        keys = {"heads": self.divisor(x.channels)} | self.some(bias=self.chance(0.5))
        if self.chance(0.6):
            return keys, []
        layout = self.layout(self.pick(1, 2))
        memory = Shape(tuple(self.dims(len(layout))), layout)
        memory = self.pick(memory, x.with_sample(memory), x.with_sample(memory))
        return keys, [self.tensor(self.nudged(memory.dims), memory.layout)]

    def dot_product_attention(self, x):
        front, count = list(x.dims[:-2]), self.pick(1, 3, 4)
        if self.chance(0.2):
            front = self.pick(self.stretching(front), [2, *front])
        others = [
            self.tensor(self.nudged([*front, count, *x.dims[-1:]])),
            self.tensor(self.nudged([*front, count, *self.dims(1)])),
        ]
        keys = self.some(scale=0.7)
        if self.chance(0.5):
            scores = [*self.stretching(x.dims[:-2]), *x.dims[-2:-1], count]
            others.append(self.tensor(self.nudged(scores), "", self.pick("bool", None)))
        return keys | ({"causal": True} if self.chance(0.3) else {}), others

    def recurrent(self, kind, x):
        keys = {"units": self.random.randint(1, 4)}
        flags = ["bidirectional", "sequences", "bias", "single_bias"]
        keys |= self.some(**{flag: self.chance(0.5) for flag in flags})
        if kind == "gru":
            keys |= self.some(reset_after=self.chance(0.5))
        if kind == "rnn":
            keys |= self.some(nonlinearity=self.pick("tanh", "relu"))
        width = keys["units"] * (2 if keys.get("bidirectional") else 1)
        state = x.with_sample(Shape((width,), "C"))
        count = self.pick(0, 0, 1, 2, 2) if kind == "lstm" else self.pick(0, 1)
        layout = self.pick(state.layout, "")
        return keys, [self.tensor(self.nudged(state.dims), layout) for _ in range(count)]

    def fold(self, x):
        kernel = self.pick(*divisors(x.channels), 2)
        stride, padding, length = self.pick(1, 2), self.pick(0, 0, 1), math.prod(x.spatial)
        rows = self.pick(*divisors(length))
        size = [(rows - 1) * stride + kernel - 2 * padding, (length // rows - 1) * stride + 1]
        keys = {"kernel": [kernel, 1], "stride": stride, "padding": [padding, 0]}
        if self.chance(0.3):
            keys["dilation"] = 2
            size[0] += kernel - 1
        return keys | {"size": [max(n, 1) for n in self.nudged(size)]}, []

    def pad(self, x):
        positions = self.positions(x)
        pairs = [[self.random.randint(0, 2) for _ in range(2)] for _ in positions]
        fill = self.pick({}, {"value": 1.5}, {"mode": self.pick(*FILLS)})
        return {"axis": self.axes(x, positions), "padding": self.pick(pairs, pairs, 1)} | fill, []

    def upsample(self, x):
        factors = [self.pick(1, 2, 0.3, 0.5, 0.7, 1.1, 1.5) for _ in x.axes]
        keys = self.pick({"scale": factors}, {"size": self.sizes(x, 1, 9)})
        flags = self.some(align_corners=self.chance(0.5), antialias=self.chance(0.8))
        return keys | {"mode": self.pick("linear", "cubic", "cubic")} | flags, []

    def function(self, kind, x, dtype):
        if issubclass(KINDS[kind], Unary):
            return {}, []
        if self.chance(0.4):
            return {"value": self.pick(2, 3, 0.5, 1.5)}, []
        return {}, [self.partner(kind, x, self.pick(dtype, self.dtype_for(kind)))]

    def reduction(self, kind, x):
        keys = {"axis": self.axis(x) if kind.startswith("arg") else self.axes(x)}
        if kind == "variance":
            keys |= self.some(correction=1)
        return keys | self.some(keep_dims=self.chance(0.5)), []

    def plain_keys(self, kind, x):
        """The settings of a kind that has one input."""
        some, pick = self.some, self.pick
        match kind:
            case "layer_norm" | "rms_norm":
                return some(axis=self.axes(x), scale=self.chance(0.5), center=self.chance(0.5))
            case "softmax" | "log_softmax" | "cumsum":
                return {"axis": self.axis(x)}
            case "slice":
                return {"axis": self.axis(x)} | some(start=pick(1, -2), stop=pick(-1, 3), step=2)
            case "flip":
                return {"axis": self.axes(x)}
            case "roll":
                positions = self.positions(x)
                shifts = [self.random.randint(-7, 7) for _ in positions] + [1] * self.chance(0.05)
                return {"axis": self.axes(x, positions), "shift": shifts}
            case "frames":
                return {"axis": self.axis(x), "size": pick(1, 2, 3)} | some(step=pick(2, 3))
            case "top_k":
                return {"k": pick(1, 2, 3)} | some(axis=self.axis(x), largest=self.chance(0.5))
            case "normalize":
                return some(axis=self.axes(x), power=pick(1, 3, 0.5), epsilon=pick(1e-6, 1.0))
        return self.keys_without_axis(kind, x)

    def keys_without_axis(self, kind, x):
        some, pick = self.some, self.pick
        match kind:
            case "cast":
                return some(to=pick("int64", "int32", "int16", "bool", "float64"))
            case "unfold":
                return self.window(x) | some(dilation=self.sizes(x, 1, 2))
            case "pixel_unshuffle":
                return {"scale": pick(1, 2, 2, 2, 3)}
            case "embedding":
                return {"vocabulary": pick(2, 5), "dim": pick(1, 3)}
            case "dense":
                return {"units": pick(1, 3), "axis": "C"} | some(bias=False, activation="tanh")
        return self.keys(kind, x._replace(dims=(x.channels,), layout="C"))

    def settings(self, kind, source):
        """A layer's keys and its further inputs. They are often valid, and not always."""
        x, dtype = self.shapes[source], self.dtypes[source]
        if kind in ("stack", "concat", "overwrite"):
            return getattr(self, kind)(x, dtype)
        if kind in RECURRENT:
            return self.recurrent(kind, x)
        if kind in FUNCTIONS:
            return self.function(kind, x, dtype)
        if kind in REDUCTIONS:
            return self.reduction(kind, x)
        if kind in MERGES:
            count = 1 if kind == "subtract" else self.pick(1, 1, 2)
            others = [self.partner(kind, x, self.dtype_for(kind)) for _ in range(count)]
            activation = {"activation": "tanh"} if dtype != "bool" and self.chance(0.15) else {}
            return {"broadcast": True} | activation, others
        if kind == "where":
            return {}, [self.partner(kind, x, self.dtype_for(kind)) for _ in range(2)]
        if kind in vars(_Builder):
            return getattr(self, kind)(x)
        return self.plain_keys(kind, x), []

    # Graphs

    def draft(self, kind, source):
        """A layer and all that it reads."""
        if kind in ("parameter", "constant"):
            x = self.shapes[source].sample
            return {"type": "add"}, [source, self.held(kind, x.dims, x.layout)]
        keys, others = self.settings(kind, source)
        sources = [source, *others]
        if kind in (*MERGES, "matmul") and self.chance(0.3):
            sources.reverse()
        return {"type": kind} | keys, sources

    def add(self, layer, sources):
        """Append the layer if it is valid and small, and give the name of one of its outputs."""
        settings, shapes = KINDS[layer["type"]].model_validate(layer), self.shapes
        operands = [shapes[name] for name in sources]
        try:
            outputs = settings.outputs(operands)
        except LayerError:
            return None
        if outputs[0].size > _MOST_VALUES:
            return None
        weights = {k: v for k, v in settings.weights(operands).items() if sources}
        if weights and self.chance(0.25):
            borrowed = self.pick(*weights)
            layer = layer | {"weights_from": {borrowed: self.tensor(weights.pop(borrowed))}}
        name = f"n{len(self.layers)}"
        self.layers.append({"name": name} | layer | ({"from": sources} if sources else {}))
        dtypes = settings.output_dtypes([self.dtypes[s] or "float32" for s in sources], "float32")
        names = [f"{name}.{port}" if port else name for port in settings.ports()]
        for own, shape, dtype in zip(names, outputs, dtypes, strict=True):
            shapes[own], self.dtypes[own] = shape, None if dtype == "float32" else dtype
        if weights and self.chance(0.15):  # go on from one of its weights
            weight = self.pick(*weights)
            names = [f"{name}.{weight}"]
            shapes[names[0]], self.dtypes[names[0]] = Shape(weights[weight], ""), None
        return self.pick(*names)

    def smooth_step(self, source):
        """The next tensor, or None where the layer that was drawn is invalid."""
        kind = self.pick(*(_MOVES if self.dtypes[source] else _SMOOTH))
        return self.add(*self.draft(kind, source))

    def spec(self):
        return {"inputs": self.inputs, "layers": self.layers}

    def attempt(self, kind):
        layer, sources = self.draft(kind, self.first_input(kind))
        self.layers.append({"name": "last", "from": sources} | layer)
        return self.spec()

    def graph(self, kind):
        last = self.first_input(kind)
        if kind not in (*_SENSITIVE, *_SPATIAL_RANKS) and self.chance(0.4):
            last = self.smooth_step(last)
        last = last and self.add(*self.draft(kind, last))
        if not last:
            return None
        outputs = [self.layers[-1]["name"]]
        if kind not in _SENSITIVE and self.chance(0.5):
            if not self.smooth_step(last):
                return None
            outputs = [*outputs[: self.pick(0, 1)], self.layers[-1]["name"]]
        return self.spec() | {"outputs": outputs}
