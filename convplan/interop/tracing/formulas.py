"""Recognising a layer that a model or an exporter has spelled out in arithmetic.

Each spells an activation in its own way. So every result keeps its `curves`: for each view that
it is a function of, its values at a few probes. A curve that matches an activation's makes the
whole formula one layer. The steps that led there are then unused, and drop out of the spec.
"""

import math
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from convplan.interop.draft import Tensor
from convplan.interop.tracing import learning
from convplan.interop.tracing.operands import Array
from convplan.interop.tracing.view import View
from convplan.layers.norm import Rescale
from convplan.layers.pool import AvgPool

_PROBES = (-7.0, -2.5, -1.0, -0.3, 0.4, 1.5, 2.7, 8.0)
_TOLERANCE = 5e-3  # constants may be in half precision
_LONGEST_FORMULA = 10


def _clip(x: float, low: float | None, high: float | None) -> float:
    return min(max(x, -math.inf if low is None else low), math.inf if high is None else high)


def _tanh_gelu(x: float) -> float:
    return x * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


_FUNCTIONS: dict[str, Callable[..., float]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": math.pow,
    "maximum": max,
    "minimum": min,
    "erf": math.erf,
    "exp": math.exp,
    "log": math.log,
    "tanh": math.tanh,
    "relu6": lambda x: _clip(x, 0, 6),
    "sigmoid": lambda x: 1 / (1 + math.exp(-x)),
    "softplus": lambda x: math.log1p(math.exp(x)),
    "clip": lambda x, min=None, max=None: _clip(x, min, max),
    "hardsigmoid": lambda x, slope=1 / 6: _clip(slope * x + 0.5, 0, 1),
}
_SPELLED_OUT: list[tuple[str, dict[str, Any], Callable[[float], float]]] = [
    ("silu", {}, lambda x: x * _FUNCTIONS["sigmoid"](x)),
    ("hardsigmoid", {}, _FUNCTIONS["hardsigmoid"]),
    ("hardswish", {}, lambda x: x * _FUNCTIONS["hardsigmoid"](x)),
    ("mish", {}, lambda x: x * math.tanh(_FUNCTIONS["softplus"](x))),
    ("gelu", {}, lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2),
    ("gelu", {"approximate": True}, _tanh_gelu),
]


def traced(y: View, how: str, operands: Sequence[View | Array], keys: dict[str, Any]) -> View:
    """Note on a result how it was made."""
    y.origin = (how, *operands)
    views = [x for x in operands if isinstance(x, View)]
    if how not in _FUNCTIONS or any(isinstance(x, Array) and x.size != 1 for x in operands):
        return y
    for root in [*views, *views[0].curves][:_LONGEST_FORMULA]:
        if all(x is root or root in x.curves for x in views):
            columns = [
                x.curves.get(root, _PROBES) if isinstance(x, View) else [*x.values()] * len(_PROBES)
                for x in operands
            ]
            with suppress(ArithmeticError, ValueError):
                y.curves[root] = [_FUNCTIONS[how](*v, **keys) for v in zip(*columns, strict=True)]
    return y


def spelled_activation(y: View) -> tuple[str, View, dict[str, Any]] | None:
    """The activation that a result amounts to, with its input and its settings."""
    least, found = _TOLERANCE, None
    for root, curve in y.curves.items():
        for type, keys, function in _SPELLED_OUT:
            error = max(abs(function(p) - v) for p, v in zip(_PROBES, curve, strict=True))
            if error < least:
                least, found = error, (type, root, keys)
    return found


def quotient(name: str, a: View, b: View) -> View | None:
    """No kind divides one tensor by another, but some are spelled that way."""
    return _layer_norm(name, a, b) or _response_norm(name, a, b) or _mean_without_padding(a, b)


def _operands(x: object, *hows: str) -> Sequence[Any]:
    """The two operands of a result, if it was made in one of these ways."""
    made = x.origin[1:] if isinstance(x, View) and x.origin[0] in hows else ()
    return (*made, None, None)[:2]


def _number(x: object) -> float | None:
    return x.values()[0] if isinstance(x, Array) and x.size == 1 else None


def _squared(x: object) -> Any:
    (base, power), (left, right) = _operands(x, "power"), _operands(x, "multiply")
    return base if _number(power) == 2 else left if left is right else None


def _layer_norm(name: str, centred: View, deviation: View) -> View | None:
    """(x − mean(x)) / sqrt(mean((x − mean(x))²) + epsilon), along one axis."""
    x, mean = _operands(centred, "subtract")
    variance, epsilon = _operands(_operands(deviation, "sqrt")[0], "add")
    square, axes = _operands(variance, "avg")
    if not (axes and len(axes) == 1 and _number(epsilon)):
        return None
    if _operands(mean, "avg") != (x, axes) or _operands(_squared(square), "subtract") != (x, mean):
        return None
    return learning.norm("layer_norm", name, x, None, None, axis=axes[0], epsilon=_number(epsilon))


def _before_moves(x: Tensor) -> Tensor:
    while x.type in ("reshape", "flatten", "permute"):
        x = x.sources[0]
    return x


def _response_norm(name: str, x: View, divisor: View) -> View | None:
    """x / (k + alpha × the mean square of the neighbouring channels) ^ beta."""
    total, beta = _operands(divisor, "power")
    if _number(beta) is None or not isinstance(line := total.base.layer, Rescale):
        return None
    mean = _before_moves(total.base.sources[0])
    if not isinstance(mean.layer, AvgPool):
        return None
    squares, factors = mean.sources[0].shape, _before_moves(mean.sources[0])
    across, *others = mean.layer.windows(squares)
    size = across.kernel
    if (
        (factors.type, factors.sources) != ("multiply", [x.lettered()[0].base] * 2)
        or (squares.channels, squares.spatial[0]) != (1, x.dims[1])
        or across.padding != (size // 2, (size - 1) // 2)
        or any(window.kernel > 1 for window in others)
    ):
        return None
    x = x.by_channel(1)
    return x.layer("lrn", name, size=size, alpha=line.scale, beta=_number(beta), k=line.offset)


def _mean_without_padding(total: View, share: View) -> View | None:
    """pool(pad(x)) / pool(pad(ones_like(x)))."""
    padded, ones = (_operands(_operands(x, "avg_pool")[0], "pad")[0] for x in (total, share))
    if not (padded and ones and ones.x.origin[0] == "ones_like"):
        return None
    if total.base.layer != share.base.layer or padded.margins != ones.margins:
        return None
    keys: dict[str, Any] = total.base.settings | {
        "padding": padded.margins,
        "count_include_pad": False,
    }
    x: View = padded.x
    return x.plain(first=True).layer("avg_pool", total.base.name, **keys)
