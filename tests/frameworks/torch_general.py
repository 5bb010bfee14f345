"""Runs a spec from `general_networks` with PyTorch's own operations, as `torch_reference` does."""

import functools
import re

import torch
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from tests.frameworks.torch_reference import (
    Reference,
    Traced,
    each,
    from_torch,
    need,
    padded,
    to_torch,
    window,
)

_TORCH_NAMES = {
    "equal": "eq", "power": "pow", "reduce_sum": "sum", "reduce_mean": "mean",
    "reduce_max": "amax", "reduce_min": "amin", "reduce_any": "any", "reduce_all": "all",
}  # fmt: skip
_REDUCTIONS = ("logsumexp", "variance", "argmax", "argmin")
_JOINS = ("add", "subtract", "multiply", "maximum", "average", "where")
_BINARY = (
    "divide", "power", "minimum", "remainder", "floor_divide", "atan2", "equal", "not_equal",
    "less", "less_equal", "greater", "greater_equal", "logical_and", "logical_or", "logical_xor",
)  # fmt: skip
_CHANNELWISE = ("dense", "batch_norm", "scale", "rescale", "prelu", "lrn", "channel_shuffle")


def listed(value):
    return value if isinstance(value, list) else [value]


def position(axis, x):
    """PyTorch lets a scalar have the axis 0, which a spec does not."""
    if isinstance(axis, str) and x.layout:
        return x.layout.index(axis)
    return range(x.value.ndim)[-1 if axis == "C" else axis]


def positions(layer, x, key="axis"):
    found = [position(axis, x) for axis in listed(layer.get(key, "C"))]
    need(len(set(found)) == len(found))
    return found


def lettered(value, letters):
    """The value with these letters if they are a layout for it, and else with none."""
    fits = re.fullmatch("N?(C[DHWLT]*|[DHWLT]+C)", letters) and len(letters) == value.ndim
    return Traced(value, letters if fits else "")


def without(value, x, gone):
    return lettered(value, "".join(a for p, a in enumerate(x.layout) if p not in gone))


def named(value, layer):
    layout = layer.get("layout", "")
    need(not layout or len(layout) == value.ndim)
    return Traced(value, layout)


def function_of(kind):
    return getattr(torch, _TORCH_NAMES.get(kind, kind))


def joined_layout(inputs):
    """Operands with letters differ only in having the batch axis, so positions pair them up."""
    layout, rank = inputs[0].layout, inputs[0].value.ndim
    for x in inputs[1:]:
        layout, rank = max(layout, x.layout, key=len), max(rank, x.value.ndim)
        if len(layout) != rank:
            layout = ""
    return layout


def join(layer, inputs):
    kind, values = layer["type"], [x.value for x in inputs]
    if "value" in layer:
        values.append(layer["value"])
        if kind in ("minimum", "atan2") or kind.startswith("logical"):  # they take no number
            values[1] = torch.tensor(layer["value"])
    if kind == "where":
        y = torch.where(values[0].bool(), *values[1:])
    elif kind == "average":
        y = sum(value * torch.ones(()) for value in values) / len(values)
    else:
        if len(values) > 2:  # one layer converts all of its inputs at once
            dtype = functools.reduce(function_of(kind), values).dtype
            values = [value.to(dtype) for value in values]
        y = functools.reduce(function_of(kind), values)
    return Traced(y, joined_layout(inputs))


def reduce(layer, x):
    kind, dims, keep = layer["type"], positions(layer, x), layer.get("keep_dims", False)
    if kind == "variance":
        y = x.value.var(dims, correction=layer.get("correction", 0), keepdim=True)
    elif kind == "reduce_product":
        y = functools.reduce(lambda value, dim: value.prod(dim, keepdim=True), dims, x.value)
    else:
        y = function_of(kind)(x.value, dims[0] if kind.startswith("arg") else dims, keepdim=True)
    if kind in ("reduce_any", "reduce_all"):
        y = y.bool()  # PyTorch keeps uint8 for old programs' sake
    return Traced(y, x.layout) if keep else without(y.squeeze(dims), x, dims)


def as_sequence(x):
    """As batch, positions and channels."""
    need(len(x.layout.strip("NC")))
    return to_torch(x).flatten(2).mT


class General(Reference):
    """`tensors` has every output of every layer. On "meta" it has the MACs, and no values."""

    def __init__(self, spec, dtype=torch.float64, device="cpu"):
        self.spec, self.dtype, self.device = spec, dtype, device
        self.random = torch.Generator().manual_seed(0)
        self.weights, self.tensors = {}, {}
        self.data = {name: self.typed(declared) for name, declared in spec["inputs"].items()}

    def draw(self, shape, low, high):
        return super().draw(shape, low, high).to(self.device)

    def typed(self, declared):
        """Random values. Whole numbers are never 0, so that they can divide."""
        value, dtype = self.draw(declared["shape"], -2, 2), declared.get("dtype")
        if dtype is None:
            return value
        if dtype == "bool":
            return value > 0
        whole = (2 * value).abs().floor() + 1
        # A scalar takes the type of what it joins, and a negative one would wrap round in uint8.
        is_positive = dtype == "uint8" or not value.ndim
        return (whole if is_positive else whole * value.sign()).to(getattr(torch, dtype))

    def run(self):
        usual = torch.get_default_dtype()
        torch.set_default_dtype(self.dtype)  # what whole numbers become where they need fractions
        try:
            for name, declared in self.spec["inputs"].items():
                self.tensors[name] = Traced(self.data[name], declared["layout"].replace("none", ""))
            for layer in self.spec["layers"]:
                self.run_layer(layer)
        finally:
            torch.set_default_dtype(usual)
        return self

    def run_layer(self, layer):
        self.layer, self.counts = layer, {"params": 0, "buffers": 0}
        inputs = [self.tensors[name] for name in layer.get("from", [])]
        with FlopCounterMode(display=False) as counter:
            results = self.outputs(layer, inputs)
        results = results if isinstance(results, dict) else {"": results}
        for port, y in results.items():
            need(y.value.numel())
            self.tensors[f"{layer['name']}.{port}"] = y
        first = next(iter(results.values()))
        if "activation" in layer:
            first = first._replace(value=function_of(layer["activation"])(first.value))
        macs = counter.get_total_flops() // 2
        self.tensors[layer["name"]] = first._replace(macs=macs, **self.counts)

    def array(self, key, shape, low=-1.0, high=1.0, figure="params"):
        if source := self.layer.get("weights_from", {}).get(key):
            return self.tensors[source].value
        name = f"{self.layer['name']}.{key}"
        self.weights[name] = self.draw(shape, low, high)
        self.tensors[name] = Traced(self.weights[name], "")
        self.counts[figure] += self.weights[name].numel()
        return self.weights[name]

    def outputs(self, layer, inputs):
        """One tensor, or several by port."""
        kind = layer["type"]
        if method := getattr(self, f"_{kind}", None):
            return method(layer, *inputs)
        if kind in (*_JOINS, *_BINARY):
            return join(layer, inputs)
        (x,) = inputs
        if kind in _REDUCTIONS or kind.startswith("reduce_"):
            return reduce(layer, x)
        if kind not in (*_CHANNELWISE, "gelu", "dropout", "conv"):
            return Traced(function_of(kind)(x.value), x.layout)
        if x.layout:
            return self.apply(layer, inputs)
        need(x.value.ndim or kind != "dense")
        if layer.get("slopes") == "value":
            slopes = self.array("slope", x.value.shape)
            return Traced(torch.where(x.value > 0, x.value, slopes * x.value), "")
        rows = x.value.reshape(-1, *x.value.shape[-1:] or [1])
        y = self.apply(layer, [Traced(rows, "NC")]).value
        return Traced(y.reshape(*x.value.shape[:-1], -1) if x.value.ndim else y[0, 0], "")

    def _parameter(self, layer):
        return named(self.array("value", layer["shape"]), layer)

    def _constant(self, layer):
        if "values" not in layer:
            value = self.weights[f"{layer['name']}.value"] = self.typed(layer)
            self.counts["buffers"] += value.numel()
            return named(value, layer)
        dtype = getattr(torch, layer["dtype"]) if "dtype" in layer else self.dtype
        value = torch.tensor(layer["values"]).to(self.device, dtype)
        shape = layer["shape"]
        return named(value.reshape(shape) if value.ndim else value.expand(shape), layer)

    def _cast(self, layer, x):
        return Traced(
            x.value.to(getattr(torch, layer["to"]) if "to" in layer else self.dtype), x.layout
        )

    def _clip(self, layer, x):
        return Traced(x.value.clamp(layer.get("min"), layer.get("max")), x.layout)

    def _view(self, layer, x):
        sizes = layer.get("shape", x.value.shape)
        return named(x.value.reshape([n or x.value.shape[p] for p, n in enumerate(sizes)]), layer)

    def _transpose(self, layer, x):
        order = positions(layer, x, "order")
        y = x.value.permute(order)
        if "layout" in layer or not x.layout:
            return named(y, layer)
        return lettered(y, "".join(x.layout[p] for p in order))

    def _expand(self, layer, x):
        return lettered(x.value.expand(layer["shape"]), x.layout)

    def _tile(self, layer, x):
        return lettered(x.value.tile(layer["times"]), x.layout)

    def _split(self, layer, x):
        (dim,) = positions(layer, x)
        if "parts" in layer:
            parts = x.value.unflatten(dim, (layer["parts"], -1)).unbind(dim)
        else:
            rest = x.value.shape[dim] - sum(size for size in layer["sizes"] if size > 0)
            parts = x.value.split([size if size > 0 else rest for size in layer["sizes"]], dim)
        if layer.get("keep_dims", True):
            return {n: Traced(part, x.layout) for n, part in enumerate(parts)}
        need(parts[0].shape[dim] == 1)
        return {n: without(part.squeeze(dim), x, [dim]) for n, part in enumerate(parts)}

    def _stack(self, layer, *inputs):
        return Traced(torch.stack([x.value for x in inputs], layer["axis"]), "")

    def _concat(self, layer, *inputs):
        lead = max(inputs, key=lambda x: len(x.layout))
        parts = [
            x.value.expand(len(lead.value), *x.value.shape)
            if 0 < len(x.layout) < len(lead.layout)
            else x.value
            for x in inputs
        ]
        return Traced(torch.cat(parts, *positions(layer, lead)), lead.layout)

    def _gather(self, layer, x, indices=None):
        (dim,) = positions(layer, x)
        size = x.value.shape[dim]
        if indices is None:
            y = x.value[*[slice(None)] * dim, layer["index"]]
            return without(y, x, [dim] if y.ndim < x.value.ndim else [])
        if self.device != "meta":  # only this layer reads them, so they can be made to fit
            indices.value.fmod_(size)
        if layer.get("elementwise"):
            return Traced(x.value.gather(dim, indices.value % size), x.layout)
        y = x.value.index_select(dim, indices.value.flatten() % size)
        shape = (*y.shape[:dim], *indices.value.shape, *y.shape[dim + 1 :])
        return lettered(y.reshape(shape), x.layout)

    def _overwrite(self, layer, x, update):
        part, y = [slice(None)] * x.value.ndim, x.value.clone()
        bounds = (layer[key] for key in ("start", "stop", "step"))
        for dim, *own in zip(positions(layer, x), *bounds, strict=True):
            part[dim] = slice(*own)
        y[*part] = update.value
        return Traced(y, x.layout)

    def _roll(self, layer, x):
        return Traced(x.value.roll(layer["shift"], positions(layer, x)), x.layout)

    def _flip(self, layer, x):
        return Traced(x.value.flip(positions(layer, x)), x.layout)

    def _slice(self, layer, x):
        (dim,) = positions(layer, x)
        part = slice(layer.get("start"), layer.get("stop"), layer.get("step"))
        return Traced(x.value[*[slice(None)] * dim, part], x.layout)

    def _frames(self, layer, x):
        return Traced(x.value.unfold(*positions(layer, x), layer["size"], layer.get("step", 1)), "")

    def _pad(self, layer, x):
        y, dims, pairs = x.value, positions(layer, x), layer["padding"]
        for dim, pair in zip(dims, [[1, 1]] * len(dims) if pairs == 1 else pairs, strict=True):
            rows = y.movedim(dim, -1)
            wide = rows.reshape(1, -1, rows.shape[-1])
            wide = padded(wide, [pair], layer.get("mode", "zeros"), layer.get("value", 0.0))
            y = wide.reshape(*rows.shape[:-1], -1).movedim(-1, dim)
        return Traced(y, x.layout)

    def _upsample(self, layer, x):
        def resized(value, order):
            size = each(layer["size"], value)[::order] if "size" in layer else None
            factors = None if size else [float(factor) for factor in layer["scale"][::order]]
            mode, keys = "bi" + layer["mode"], {"antialias": layer.get("antialias", False)}
            return functional.interpolate(
                value, size, factors, mode, layer.get("align_corners"), **keys
            )

        y = resized(to_torch(x), 1)
        if y.shape[-1] == 1:  # PyTorch's antialiasing gives a single column wrong, but not a row
            y = resized(to_torch(x).mT.contiguous(), -1).mT
        return from_torch(y, x.layout)

    def _pixel_unshuffle(self, layer, x):
        y = to_torch(x)
        if y.ndim == 4:
            return from_torch(functional.pixel_unshuffle(y, layer["scale"]), x.layout)
        for dim in range(2, y.ndim):
            y = y.unflatten(dim, (-1, layer["scale"])).movedim(dim + 1, 2).flatten(1, 2)
        return from_torch(y, x.layout)

    def _unfold(self, layer, x):
        y = to_torch(x)
        *settings, pairs = window(layer, y, 1)
        y = padded(y, pairs)
        if y.ndim == 3:
            y, settings = y[:, :, None], [[1, *values] for values in settings]
        y = functional.unfold(y, settings[0], stride=settings[1], dilation=settings[2])
        return from_torch(y, re.sub("[^NC]+", "L", x.layout))

    def _fold(self, layer, x):
        keys = {key: layer[key] for key in ("stride", "padding", "dilation") if key in layer}
        y = functional.fold(to_torch(x), layer["size"], layer["kernel"], **keys)
        return from_torch(y, re.sub("[^NC]", "HW", x.layout))

    def _embedding(self, layer, x):
        if self.device != "meta":
            x.value.remainder_(layer["vocabulary"])
        table = self.array("table", (layer["vocabulary"], layer["dim"]))
        return Traced(functional.embedding(x.value, table), "")

    def _softmax(self, layer, x):
        return Traced(function_of(layer["type"])(x.value, *positions(layer, x)), x.layout)

    _log_softmax = _cumsum = _softmax

    def _top_k(self, layer, x):
        both = x.value.topk(layer["k"], *positions(layer, x), layer.get("largest", True))
        return {"": Traced(both.values, x.layout), "indices": Traced(both.indices, x.layout)}

    def _normalize(self, layer, x):
        power, epsilon = layer.get("power", 2), layer.get("epsilon", 1e-12)
        return Traced(functional.normalize(x.value, power, positions(layer, x), epsilon), x.layout)

    def _layer_norm(self, layer, x):
        dims, is_rms = sorted(positions(layer, x)), layer["type"] == "rms_norm"
        last, sizes = list(range(-len(dims), 0)), [x.value.shape[dim] for dim in dims]
        scale = self.array("scale", sizes) if layer.get("scale", True) else None
        normalise = functional.rms_norm if is_rms else functional.layer_norm
        y = normalise(x.value.movedim(dims, last), sizes, scale, eps=1e-5)
        if layer.get("center", not is_rms):
            y = y + self.array("bias", sizes)
        return Traced(y.movedim(last, dims), x.layout)

    _rms_norm = _layer_norm

    def _matmul(self, layer, a, b):
        # Whether PyTorch takes a counted product with a vector depends on strides, which a spec
        # does not have. So they are the usual ones, and an axis of size 1 changes nothing.
        if a.value.ndim == 1 and b.value.ndim > 2 and 1 in b.value.shape:
            return Traced((a.value[None] @ b.value).squeeze(-2), "")
        left, right = (x.value.clone(memory_format=torch.contiguous_format) for x in (a, b))
        return Traced(left @ right, "")

    def _einsum(self, layer, *inputs):
        return Traced(torch.einsum(layer["equation"], *[x.value for x in inputs]), "")

    def _dot_product_attention(self, layer, *inputs):
        queries, keys, values, *masks = (x.value for x in inputs)
        need(min(queries.ndim, keys.ndim, values.ndim) >= 2 and keys.shape[-2] == values.shape[-2])
        mask, causal = next(iter(masks), None), layer.get("causal", False)
        if masks:  # only under its counter does PyTorch let a mask stretch the scores
            front = torch.broadcast_shapes(queries.shape[:-2], keys.shape[:-2])
            scores = (*front, queries.shape[-2], keys.shape[-2])
            need(torch.broadcast_shapes(mask.shape, scores) == scores)
        if masks and causal:  # PyTorch takes only one of them
            seen = queries.new_ones(queries.shape[-2], keys.shape[-2], dtype=torch.bool).tril()
            hidden = False if mask.dtype == torch.bool else -torch.inf
            need(torch.broadcast_shapes(mask.shape[-2:], seen.shape) == seen.shape)
            mask, causal = torch.where(seen, mask, hidden), False
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            y = functional.scaled_dot_product_attention(
                queries, keys, values, mask, is_causal=causal, scale=layer.get("scale")
            )
        return Traced(y, "")

    def _attention(self, layer, x, memory=None):
        queries, remembered = as_sequence(x), as_sequence(memory or x)
        width, reads, has_bias = queries.shape[-1], remembered.shape[-1], layer.get("bias", True)
        need(width % layer["heads"] == 0)
        if memory and not memory.layout.startswith("N"):
            remembered = remembered.expand(len(queries), -1, -1)
        need(len(remembered) == len(queries))
        rows = {"query": width, "key": reads, "value": reads, "output": width}
        kernels = [self.array(f"{name}_kernel", (n, width)).T for name, n in rows.items()]
        biases = [self.array(f"{name}_bias", [width]) for name in rows if has_bias]
        y, _ = functional.multi_head_attention_forward(
            *(array.transpose(0, 1) for array in (queries, remembered, remembered)),
            width, layer["heads"], None, torch.cat(biases[:3]) if biases else None, None, None,
            False, 0.0, kernels[3], biases[3] if biases else None, use_separate_proj_weight=True,
            q_proj_weight=kernels[0], k_proj_weight=kernels[1], v_proj_weight=kernels[2],
        )  # fmt: skip
        return from_torch(y.permute(1, 2, 0).reshape(to_torch(x).shape), x.layout)

    def _recurrent_weights(self, layer, channels):
        """Under the names of PyTorch's modules. A bias that the layer lacks is zero."""
        width = {"lstm": 4, "gru": 3, "rnn": 1}[layer["type"]] * layer["units"]
        biases = ["bias", "recurrent_bias"][: 1 if layer.get("single_bias") else 2]
        directions = (
            {"": "l0", "backward_": "l0_reverse"} if layer.get("bidirectional") else {"": "l0"}
        )
        weights = {}
        for ours, theirs in directions.items():
            weights[f"weight_ih_{theirs}"] = self.array(f"{ours}kernel", (channels, width)).T
            recurrent = self.array(f"{ours}recurrent_kernel", (layer["units"], width))
            weights[f"weight_hh_{theirs}"] = recurrent.T
            for name, part in ("bias", "ih"), ("recurrent_bias", "hh"):
                is_there = layer.get("bias", True) and name in biases
                bias = self.array(ours + name, [width]) if is_there else recurrent.new_zeros(width)
                weights[f"bias_{part}_{theirs}"] = bias
        return weights

    def _lstm(self, layer, x, *starts):
        need(len(each(1, to_torch(x))) == 1)
        sequence, kind, units = as_sequence(x), layer["type"], layer["units"]
        sides, flat = 2 if layer.get("bidirectional") else 1, re.sub("[^NC]", "", x.layout)
        ports = ["hidden", "cell"] if kind == "lstm" else ["hidden"]
        state_shape = (len(sequence), sides * units)[-len(flat) :]
        need(len(starts) in (0, len(ports)) and all(s.value.shape == state_shape for s in starts))
        states = [s.value for s in starts] or [sequence.new_zeros(state_shape)] * len(ports)
        states = [state.reshape(-1, sides, units).transpose(0, 1).contiguous() for state in states]
        weights = self._recurrent_weights(layer, sequence.shape[-1])
        if layer.get("reset_after", True):
            keys = {"nonlinearity": layer["nonlinearity"]} if "nonlinearity" in layer else {}
            module = getattr(torch.nn, kind.upper())(
                sequence.shape[-1], units, batch_first=True, bidirectional=sides == 2, **keys
            )
            start = tuple(states) if kind == "lstm" else states[0]
            y, ends = torch.func.functional_call(module, weights, (sequence, start))
        else:
            y, ends = gru_reset_before(sequence, states[0], weights)
        ends = [
            Traced(end.transpose(0, 1).reshape(state_shape), flat)
            for end in (ends if kind == "lstm" else [ends])
        ]
        first = from_torch(y.mT, x.layout) if layer.get("sequences", True) else ends[0]
        return {"": first} | dict(zip(ports, ends, strict=True))

    _gru = _rnn = _lstm


def gru_reset_before(sequence, starts, weights):
    """The GRU of Cho et al., 2014, for which PyTorch has no module."""
    outputs, ends = [], []
    for hidden, side in zip(starts, ["l0", "l0_reverse"], strict=False):
        given = functional.linear(
            sequence, weights[f"weight_ih_{side}"], weights[f"bias_ih_{side}"]
        )
        matrices, biases = (
            weights[f"weight_hh_{side}"].chunk(3),
            weights[f"bias_hh_{side}"].chunk(3),
        )
        order, steps = -1 if side == "l0_reverse" else 1, []
        for step in given.unbind(1)[::order]:
            parts = step.chunk(3, -1)
            reset, update = (
                torch.sigmoid(parts[i] + functional.linear(hidden, matrices[i], biases[i]))
                for i in (0, 1)
            )
            new = torch.tanh(parts[2] + functional.linear(reset * hidden, matrices[2], biases[2]))
            hidden = (1 - update) * new + update * hidden
            steps.append(hidden)
        outputs.append(torch.stack(steps[::order], 1))
        ends.append(hidden)
    return torch.cat(outputs, -1), torch.stack(ends)
