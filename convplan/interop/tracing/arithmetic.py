"""Operators that work value by value.

Models and exporters spell some activations out, each in its own way. So every result keeps its
`curves`: for each view that it is a function of, its values at a few probes. A curve that
matches an activation's makes the whole formula one layer.
"""

import math
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from convplan.interop.tracing import learning
from convplan.interop.tracing.operands import Array, Unsupported
from convplan.interop.tracing.view import View
from convplan.layers import KINDS
from convplan.layers.base import total_size
from convplan.layers.norm import Rescale

Operand = View | Array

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


def activation(type: str, name: str, x: View, **keys: Any) -> View:
    """An activation, or a function such as `erf` that is expressible only within a formula."""
    if type == "clip":
        keys = {key: n for key, n in keys.items() if n is not None and abs(n) < 1e38}
        if not keys:
            return x
        if keys in ({"min": 0}, {"min": 0, "max": 6}):
            type, keys = "relu6" if "max" in keys else "relu", {}
    y = x.lettered()[0].layer(type, name, **keys) if type in KINDS else x.refused(type, name)
    return _traced(y, type, [x], keys)


def softmax(type: str, name: str, x: View, axis: int) -> View:
    if x.axis(axis) == 0:
        raise Unsupported("it normalises over the batch")
    view, letters = x.lettered(x.axis(axis))
    return view.layer(type, name, axis=letters[axis])


def combine(how: str, name: str, a: Operand, b: Operand) -> View:
    """Add, subtract, multiply, divide, power, maximum or minimum, with broadcasting."""
    if isinstance(a, View) and isinstance(b, View):
        y = _layer_norm(name, a, b) if how == "divide" else None
        y = y or (_join(how, name, a, b) if how in KINDS else a.refused(how, name, b))
    else:
        x, array = (a, b) if isinstance(a, View) else (b, a)
        assert isinstance(x, View)
        assert isinstance(array, Array)
        if array.learned:
            return _learned(how, name, x, array)
        y = _with_constant(how, name, x, array, reverse=x is b)
    y = _traced(y, how, [a, b], {})
    matches = [
        (max(abs(function(p) - v) for p, v in zip(_PROBES, curve, strict=True)), n, root)
        for root, curve in y.curves.items()
        for n, (_, _, function) in enumerate(_SPELLED_OUT)
    ]
    error, best, root = min(matches, key=lambda match: match[0], default=(math.inf, 0, y))
    if error < _TOLERANCE:
        type, keys, _ = _SPELLED_OUT[best]
        curves, y = y.curves, activation(type, name, root, **keys)
        y.curves = curves
    return y


def _traced(y: View, how: str, operands: Sequence[Operand], keys: dict[str, Any]) -> View:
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


def _join(type: str, name: str, a: View, b: View) -> View:
    if a.origin[0] == "expand" and a.dims == b.dims:
        a = a.origin[1]
    elif b.origin[0] == "expand" and a.dims == b.dims:
        b = b.origin[1]
    rank = max(len(a.dims), len(b.dims))
    pairs = list(zip(a.dims[::-1], b.dims[::-1], strict=False))
    fits = all(m == n or 1 in (m, n) for m, n in pairs)
    if fits:
        a, b = (
            x.unsqueeze("", range(rank - len(x.dims))) if len(x.dims) < rank else x for x in (a, b)
        )
    lead, letters = max(a, b, key=lambda x: (math.prod(x.dims), bool(x.letters))).lettered()
    # A gate of flat features needs no reshape to stretch over a map.
    gate = [
        lead.batch if letter == "N" else 1 if letter != "C" else n
        for letter, n in zip(letters, lead.dims, strict=True)
    ]
    sources = [
        x.base
        if not x.base.shape.rank and not x.order and list(x.dims) == gate != list(lead.dims)
        else x.beside(lead)
        for x in (a, b)
    ]
    broadcast = type == "multiply" or (fits and a.dims != b.dims)
    return lead.of(lead.draft.add(type, name, sources, broadcast=broadcast), lead.order)


def channel_axis(x: View, array: Array) -> int | None:
    """The one axis of x along which a broadcast array varies; None where there is no such one."""
    start = len(x.dims) - len(array.dims)
    axes = [start + axis for axis, n in enumerate(array.dims) if n > 1]
    return axes[0] if len(axes) == 1 and axes[0] > 0 else None


def _per_channel(x: View, array: Array) -> View:
    if len(array.dims) > len(x.dims):
        raise Unsupported("its other operand has more axes than its input")
    if array.size == 1:
        return x.lettered()[0]
    if (axis := channel_axis(x, array)) is None:
        raise Unsupported("its other operand is neither one number nor one per channel")
    return x.by_channel(axis)


def _learned(how: str, name: str, x: View, array: Array) -> View:
    """A learned factor or bias, which belongs to the layer before it if that lacks one."""
    x = _per_channel(x, array)
    host = x.base
    keys = host.layer.model_dump() if host.layer else {}
    lacking = {"multiply": ["scale"], "add": ["center", "bias"]}.get(how, [])
    for key in lacking:
        if keys.get(key) is False and not keys.get("center"):
            y = x.draft.amend(host, array.learned, **{key: True})
            assert y.layer and host.layer
            source = host.sources[0].shape
            added = total_size(y.layer.weights(source)) - total_size(host.layer.weights(source))
            if added == sum(array.learned.values()):
                return x.of(y, x.order)
            y.amended, host.amended = True, False
    if how != "multiply":
        raise Unsupported("its other operand is learned, and is not the bias of the layer before")
    return x.layer("scale", name, arrays=[array], in_channels=array.size)


def _with_constant(how: str, name: str, x: View, array: Array, reverse: bool) -> View:
    x = _per_channel(x, array)
    values = [float(value) for value in array.values()]
    if how in ("maximum", "minimum") and len(values) == 1:
        return activation("clip", name, x, **{"min" if how == "maximum" else "max": values[0]})
    if how == "power" and values == [2] and not reverse:
        return x.layer("multiply", name, x.base)
    scale, offset = [1.0], [0.0]
    if how == "add":
        offset = values
    elif how == "subtract":
        scale, offset = ([-1.0], values) if reverse else (scale, [-v for v in values])
    elif how == "multiply":
        scale = values
    elif how == "divide" and not reverse and all(values):
        scale = [1 / v for v in values]
    else:
        return x.refused(how, name)
    last = x.base.layer
    if isinstance(last, Rescale):  # a scale and an offset in turn are one layer
        old_scale, old_offset = (
            list(v) if isinstance(v, tuple) else [v] for v in (last.scale, last.offset)
        )
        if scale == [1] and old_offset == [0]:
            x, scale = x.of(x.base.sources[0], x.order), old_scale
        elif offset == [0] and old_scale == [1]:
            x = x.of(x.base.sources[0], x.order)
            length = max(len(scale), len(old_offset))
            offset = [
                scale[n % len(scale)] * old_offset[n % len(old_offset)] for n in range(length)
            ]
    keys = {"scale": scale, "offset": offset}
    return x.layer("rescale", name, **{k: v if len(v) > 1 else v[0] for k, v in keys.items()})


def _layer_norm(name: str, centred: View, deviation: View) -> View | None:
    """(x − mean(x)) / sqrt(mean((x − mean(x))²) + epsilon), along one axis."""

    def operands(x: object, *hows: str) -> Sequence[Any]:
        found = isinstance(x, View) and x.origin[0] in hows
        return (*x.origin[1:], None)[:2] if isinstance(x, View) and found else (None, None)

    x, mean = operands(centred, "subtract")
    variance, epsilon = operands(operands(deviation, "sqrt")[0], "add")
    square, axes = operands(variance, "avg")
    factor, power = operands(square, "power", "multiply")
    if not (
        isinstance(epsilon, Array)
        and epsilon.size == 1
        and len(axes or ()) == 1
        and operands(mean, "avg") == (x, axes)
        and operands(factor, "subtract") == (x, mean)
        and (
            power is factor
            or (
                square.origin[0] == "power"
                and isinstance(power, Array)
                and list(power.values()) == [2]
            )
        )
    ):
        return None
    return learning.norm(
        "layer_norm", name, x, None, None, axis=axes[0], epsilon=epsilon.values()[0]
    )
