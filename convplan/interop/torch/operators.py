"""PyTorch's functions as layers, by name.

Each takes the layer's name and then PyTorch's own arguments, where a tensor that comes from the
input is a View and any other an Array. Keywords that don't bear on the structure are left out.
"""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral
from typing import Any

from convplan.interop.tracing import arithmetic, learning, parts, spatial
from convplan.interop.tracing.operands import Array, Unsupported
from convplan.interop.tracing.view import View

Ints = int | Sequence[int]
Operator = Callable[..., View | Sequence[View] | tuple[View, None]]
"""None stands for a result that no layer gives, such as the positions of maxima."""


def _each(value: Any, rank: int) -> tuple[Any, ...]:
    values = tuple(value) if isinstance(value, list | tuple) else (value,)
    return values * rank if len(values) == 1 else values


def _listed(values: Sequence[Any], keyword: Any = None) -> list[int]:
    """Sizes or axes, which PyTorch takes one by one, as one sequence or by a keyword."""
    values = values or [keyword]
    values = values[0] if isinstance(values[0], list | tuple) else values
    return [n if isinstance(n, int) else n.__index__() for n in values]


def _conv(
    rank: int, name: str, input: View, weight: Array, bias: Array | None = None,
    stride: Ints = 1, padding: Ints | str = 0, dilation: Ints = 1, groups: int = 1,
) -> View:  # fmt: skip
    return learning.conv(
        name, input, weight, bias, groups,
        stride=_each(stride, rank),
        padding=padding if isinstance(padding, str) else _each(padding, rank),
        dilation=_each(dilation, rank),
    )  # fmt: skip


def _conv_transpose(
    rank: int, name: str, input: View, weight: Array, bias: Array | None = None, stride: Ints = 1,
    padding: Ints = 0, output_padding: Ints = 0, groups: int = 1, dilation: Ints = 1,
) -> View:  # fmt: skip
    window = {"stride": stride, "padding": padding, "output_padding": output_padding}
    window["dilation"] = dilation
    keys = {key: _each(value, rank) for key, value in window.items()}
    return learning.conv(name, input, weight, bias, groups, True, **keys)


def _pool(
    type: str, rank: int, name: str, x: View, kernel: Ints, stride: Ints | None, padding: Ints,
    **keys: Any,
) -> View:  # fmt: skip
    window = {"kernel": kernel, "stride": stride or kernel, "padding": padding}
    each = {key: _each(value, rank) for key, value in window.items()}
    return spatial.pool(type, name, x, rank, **each, **keys)


def _max_pool(
    rank: int, name: str, input: View, kernel_size: Ints, stride: Ints | None = None,
    padding: Ints = 0, dilation: Ints = 1, ceil_mode: bool = False, return_indices: bool = False,
) -> View | tuple[View, None]:  # fmt: skip
    keys = {"dilation": _each(dilation, rank), "ceil_mode": ceil_mode}
    y = _pool("max_pool", rank, name, input, kernel_size, stride, padding, **keys)
    return (y, None) if return_indices else y


def _avg_pool(
    rank: int, name: str, input: View, kernel_size: Ints, stride: Ints | None = None,
    padding: Ints = 0, ceil_mode: bool = False, count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> View:  # fmt: skip
    if divisor_override:
        raise Unsupported("it has a divisor of its own")
    keys = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    return _pool("avg_pool", rank, name, input, kernel_size, stride, padding, **keys)


def _adaptive_pool(
    how: str, rank: int, name: str, input: View, output_size: Any, return_indices: bool = False
) -> View:
    pairs = zip(_each(output_size, rank), input.dims[-rank:], strict=True)
    return spatial.adaptive_pool(how, name, input, [size or n for size, n in pairs])


def _mean(name: str, input: View, dim: Ints = (), keepdim: bool = False) -> View:
    return spatial.reduce("avg", name, input, _each(dim, 1), keepdim)


def _sum(name: str, input: View, dim: Ints = (), keepdim: bool = False) -> View:
    return arithmetic.total(name, input, _each(dim, 1), keepdim)


def _amax(name: str, input: View, dim: Ints = (), keepdim: bool = False) -> View:
    return spatial.reduce("max", name, input, _each(dim, 1), keepdim)


def _max(name: str, input: View, dim: Any = (), keepdim: bool = False) -> View | tuple[View, None]:
    if isinstance(dim, View | Array):
        return arithmetic.combine("maximum", name, input, dim)
    return _amax(name, input, dim, keepdim), None


def _batch_norm(
    name: str, input: View, running_mean: Array | None, running_var: Array | None,
    weight: Array | None = None, bias: Array | None = None, training: bool = False,
    momentum: float = 0.1, eps: float = 1e-5,
) -> View:  # fmt: skip
    if running_mean is None:
        raise Unsupported("it keeps no running statistics")
    return learning.norm("batch_norm", name, input, weight, bias, running_mean, epsilon=eps)


def _instance_norm(
    name: str, input: View, running_mean: Array | None = None, running_var: Array | None = None,
    weight: Array | None = None, bias: Array | None = None, use_input_stats: bool = True,
    momentum: float = 0.1, eps: float = 1e-5,
) -> View:  # fmt: skip
    type = "instance_norm" if use_input_stats else "batch_norm"
    return learning.norm(type, name, input, weight, bias, running_mean, epsilon=eps)


def _group_norm(
    name: str, input: View, num_groups: int, weight: Array | None = None,
    bias: Array | None = None, eps: float = 1e-5,
) -> View:  # fmt: skip
    return learning.norm("group_norm", name, input, weight, bias, groups=num_groups, epsilon=eps)


def _layer_norm(
    name: str, input: View, normalized_shape: Ints, weight: Array | None = None,
    bias: Array | None = None, eps: float = 1e-5,
) -> View:  # fmt: skip
    return learning.layer_norm(name, input, len(_each(normalized_shape, 1)), weight, bias, eps)


def _interpolate(
    name: str, input: View, size: Ints | None = None, scale_factor: Any = None,
    mode: str = "nearest", align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None, antialias: bool = False,
) -> View:  # fmt: skip
    rank = len(input.dims) - 2
    sizes = None if size is None else _each(size, rank)
    if mode == "area" and sizes:
        return spatial.adaptive_pool("avg", name, input, sizes)
    if antialias:
        raise Unsupported("it antialiases")
    factors = None if scale_factor is None else [float(f) for f in _each(scale_factor, rank)]
    return spatial.resize(name, input, sizes, factors, mode=mode, align_corners=align_corners)


def _pad(
    name: str, input: View, pad: Sequence[int], mode: str = "constant", value: Any = 0
) -> View:
    margins = {input.axis(-1 - n): (pad[2 * n], pad[2 * n + 1]) for n in range(len(pad) // 2)}
    return spatial.pad(name, input, margins, mode, value or 0)


def _getitem(name: str, x: View, index: Any) -> View:
    items = list(index) if isinstance(index, tuple) else [index]
    if not all(i is None or i is ... or isinstance(i, slice | Integral) for i in items):
        raise Unsupported("it indexes with a list or a tensor")
    if ... in items:
        at, named = items.index(...), sum(i is not None and i is not ... for i in items)
        items[at : at + 1] = [slice(None)] * (len(x.dims) - named)
    taken = dict(enumerate(i for i in items if i is not None))
    slices = {a: i if isinstance(i, slice) else slice(i, i + 1 or None) for a, i in taken.items()}
    y = parts.cut(name, x, slices)
    if picked := [axis for axis, i in taken.items() if not isinstance(i, slice)]:
        y = y.squeeze("", picked)
    kept = [i for i in items if i is None or isinstance(i, slice)]
    return y.unsqueeze(name, [a for a, i in enumerate(kept) if i is None]) if None in kept else y


def _split(name: str, tensor: View, split_size_or_sections: Ints, dim: int = 0) -> list[View]:
    sizes = split_size_or_sections
    sizes = parts.pieces(tensor.dims[dim], sizes) if isinstance(sizes, int) else sizes
    return parts.split(name, tensor, tensor.axis(dim), sizes)


def _transpose(name: str, input: View, dim0: int, dim1: int) -> View:
    order = list(range(len(input.dims)))
    order[dim0], order[dim1] = order[dim1], order[dim0]
    return input.permute(name, order)


def _movedim(name: str, input: View, source: int, destination: int) -> View:
    order = list(range(len(input.dims)))
    order.insert(input.axis(destination), order.pop(source))
    return input.permute(name, order)


def _unflatten(name: str, input: View, dim: int, sizes: Sequence[int]) -> View:
    axis = input.axis(dim)
    return input.reshape(name, (*input.dims[:axis], *sizes, *input.dims[axis + 1 :]))


def _softmax(type: str, name: str, input: View, dim: int | None = None) -> View:
    implicit = 0 if len(input.dims) in (1, 3) else 1
    return arithmetic.softmax(type, name, input, implicit if dim is None else dim)


def _binary(how: str, name: str, input: Any, other: Any, reverse: bool = False) -> View:
    a, b = (x if isinstance(x, View | Array) else Array.scalar(float(x)) for x in (input, other))
    return arithmetic.combine(how, name, *((b, a) if reverse else (a, b)))


def _softplus(name: str, input: View, beta: float = 1, threshold: float = 20) -> View:
    if beta != 1:
        raise Unsupported("its beta is not 1")
    return arithmetic.activation("softplus", name, input)


def _on_channels(type: str, name: str, x: View, **keys: Any) -> View:
    return x.by_channel(1).layer(type, name, **keys)


def _dropout(name: str, input: View, p: float = 0.5, training: bool = True) -> View:
    return input.lettered()[0].layer("dropout", name, rate=p)


_activation = arithmetic.activation
_PLAIN = (
    "relu", "relu6", "silu", "hardswish", "hardsigmoid", "sigmoid", "tanh", "selu", "mish",
    "softsign", "abs", "erf", "exp", "log", "sqrt",
)  # fmt: skip
_BINARY = {
    "add": "add", "sub": "subtract", "subtract": "subtract", "mul": "multiply",
    "multiply": "multiply", "div": "divide", "divide": "divide", "truediv": "divide",
    "pow": "power", "maximum": "maximum", "minimum": "minimum",
}  # fmt: skip
_RANKED: dict[str, Operator] = {
    "conv{}d": _conv,
    "conv_transpose{}d": _conv_transpose,
    "max_pool{}d": _max_pool,
    "max_pool{}d_with_indices": _max_pool,
    "avg_pool{}d": _avg_pool,
    "adaptive_avg_pool{}d": partial(_adaptive_pool, "avg"),
    "adaptive_max_pool{}d": partial(_adaptive_pool, "max"),
    "dropout{}d": lambda rank, *args, **keys: _dropout(*args, **keys),
}

OPERATORS: dict[str, Operator] = {
    **{form.format(rank): partial(f, rank) for form, f in _RANKED.items() for rank in (1, 2, 3)},
    **{type: partial(_activation, type) for type in _PLAIN},
    **{word: partial(_binary, how) for word, how in _BINARY.items()},
    **{f"r{word}": partial(_binary, how, reverse=True) for word, how in _BINARY.items()},
    **dict.fromkeys(["dropout", "alpha_dropout", "feature_alpha_dropout"], _dropout),
    **dict.fromkeys(
        ["cat", "concat", "concatenate"],
        lambda name, tensors, dim=0: parts.concat(name, tensors, dim),
    ),
    **dict.fromkeys(
        ["view", "reshape"],
        lambda name, x, *sizes, shape=None: x.reshape(name, _listed(sizes, shape)),
    ),
    **dict.fromkeys(["view_as", "reshape_as"], lambda name, x, other: x.reshape(name, other.dims)),
    **dict.fromkeys(["transpose", "swapaxes", "swapdims"], _transpose),
    **dict.fromkeys(["movedim", "moveaxis"], _movedim),
    **dict.fromkeys(
        ["clamp", "clip", "clamp_min"],
        lambda name, x, min=None, max=None: _activation("clip", name, x, min=min, max=max),
    ),
    "hardtanh": lambda name, x, min_val=-1.0, max_val=1.0: _activation(
        "clip", name, x, min=min_val, max=max_val
    ),
    "leaky_relu": lambda name, x, negative_slope=0.01: _activation(
        "leaky_relu", name, x, slope=negative_slope
    ),
    "elu": lambda name, x, alpha=1.0: _activation("elu", name, x, alpha=alpha),
    "gelu": lambda name, x, approximate="none": _activation(
        "gelu", name, x, approximate=approximate == "tanh"
    ),
    "softplus": _softplus,
    "prelu": lambda name, x, weight: learning.prelu(name, x, weight, 1),
    "softmax": partial(_softmax, "softmax"),
    "log_softmax": partial(_softmax, "log_softmax"),
    "ones_like": lambda name, x: _activation("ones_like", name, x),
    "neg": lambda name, x: _binary("multiply", name, x, -1),
    "square": lambda name, x: _binary("power", name, x, 2),
    "linear": lambda name, input, weight, bias=None: learning.dense(name, input, weight, bias),
    "matmul": lambda name, input, other: learning.dense(name, input, other, None, transposed=True),
    "embedding": lambda name, input, weight, *rest, **keys: learning.embedding(name, input, weight),
    "batch_norm": _batch_norm,
    "instance_norm": _instance_norm,
    "group_norm": _group_norm,
    "layer_norm": _layer_norm,
    "local_response_norm": lambda name, x, size, alpha=1e-4, beta=0.75, k=1.0: _on_channels(
        "lrn", name, x, size=size, alpha=alpha, beta=beta, k=k
    ),
    "channel_shuffle": lambda name, x, groups: _on_channels(
        "channel_shuffle", name, x, groups=groups
    ),
    "pixel_shuffle": lambda name, x, upscale_factor: x.plain(first=True).layer(
        "pixel_shuffle", name, scale=upscale_factor
    ),
    "mean": _mean,
    "sum": _sum,
    "stack": lambda name, tensors, dim=0: parts.concat(
        name, [x.unsqueeze("", [dim]) for x in tensors], dim
    ),
    "amax": _amax,
    "max": _max,
    "interpolate": _interpolate,
    "pad": _pad,
    "getitem": _getitem,
    "split": _split,
    "chunk": lambda name, x, chunks, dim=0: _split(name, x, -(-x.dims[dim] // chunks), dim),
    "narrow": lambda name, x, dim, start, length: parts.cut(
        name, x, {x.axis(dim): slice(start, start + length or None)}
    ),
    "repeat": lambda name, x, *copies: parts.tile(name, x, _listed(copies)),
    "expand": lambda name, x, *sizes: spatial.expand(name, x, _listed(sizes)),
    "expand_as": lambda name, x, other: spatial.expand(name, x, other.dims),
    "flatten": lambda name, x, start_dim=0, end_dim=-1: x.flatten(
        name, x.axis(start_dim), x.axis(end_dim) + 1
    ),
    "mT": lambda name, x: _transpose(name, x, -2, -1),
    "unflatten": _unflatten,
    "squeeze": lambda name, x, dim=None: x.squeeze(name, None if dim is None else _each(dim, 1)),
    "unsqueeze": lambda name, x, dim: x.unsqueeze(name, [dim]),
    "permute": lambda name, x, *axes, dims=None: x.permute(name, _listed(axes, dims)),
}
