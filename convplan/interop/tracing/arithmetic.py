"""Operators that work value by value."""

import math
from collections.abc import Sequence
from typing import Any

from convplan.interop.draft import Tensor
from convplan.interop.tracing import formulas, spatial
from convplan.interop.tracing.operands import Array, Unsupported
from convplan.interop.tracing.view import View
from convplan.layers import KINDS
from convplan.layers.norm import Norm, Rescale

Operand = View | Array


def activation(type: str, name: str, x: View, **keys: Any) -> View:
    """An activation, or a function such as `erf` that is expressible only within a formula."""
    if type == "clip":
        keys = {key: n for key, n in keys.items() if n is not None and abs(n) < 1e38}
        if not keys:
            return x
        if keys in ({"min": 0}, {"min": 0, "max": 6}):
            type, keys = "relu6" if "max" in keys else "relu", {}
    y = x.lettered()[0].layer(type, name, **keys) if type in KINDS else x.refused(type, name)
    return formulas.traced(y, type, [x], keys)


def softmax(type: str, name: str, x: View, axis: int) -> View:
    if x.axis(axis) == 0:
        raise Unsupported("it normalises over the batch")
    view, letters = x.lettered(x.axis(axis))
    return view.layer(type, name, axis=letters[axis])


def total(name: str, x: View, axes: Sequence[int] | None, keep: bool) -> View:
    """A sum, as a mean times the number of its terms."""
    mean = spatial.reduce("avg", name, x, axes, keep)
    return combine("multiply", name, mean, Array.scalar(math.prod(x.dims) / math.prod(mean.dims)))


def combine(how: str, name: str, a: Operand, b: Operand) -> View:
    """Add, subtract, multiply, divide, power, maximum or minimum, with broadcasting."""
    if isinstance(a, View) and isinstance(b, View):
        y = formulas.quotient(name, a, b) if how == "divide" else None
        y = y or (_join(how, name, a, b) if how in KINDS else a.refused(how, name, b))
    else:
        x, array = (a, b) if isinstance(a, View) else (b, a)
        assert isinstance(x, View)
        assert isinstance(array, Array)
        if array.learned:
            return _learned(how, name, x, array)
        y = _with_constant(how, name, x, array, reverse=x is b)
    y = formulas.traced(y, how, [a, b], {})
    if found := formulas.spelled_activation(y):
        type, root, keys = found
        curves, y = y.curves, activation(type, name, root, **keys)
        y.curves = curves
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
    gate = tuple(n if a in "NC" else 1 for a, n in zip(letters, lead.dims, strict=True))

    def source(x: View) -> Tensor:
        """A gate of flat features needs no reshape to stretch over a map."""
        is_gate = not x.base.shape.spatial_rank and x.dims == gate != lead.dims
        return x.base if is_gate and not x.order else x.beside(lead)

    broadcast = type == "multiply" or (fits and a.dims != b.dims)
    return lead.of(
        lead.draft.add(type, name, [source(a), source(b)], broadcast=broadcast), lead.order
    )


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
    """A learned factor is a layer. A learned bias completes the layer before it."""
    if how == "multiply":
        if array.size == 1 != x.base.shape.channels:
            raise Unsupported("it learns one factor for all channels")
        return _per_channel(x, array).layer("scale", name, arrays=[array], in_channels=array.size)
    axis, host = channel_axis(x, array), x.base
    own_axis = host.settings.get("axis") or "C"  # a dense layer may act on another
    if how == "add" and x.letters and (axis is None or x.letters[axis] == own_axis):
        size = host.shape.dims[host.shape.layout.index(own_axis)]
        if sum(array.learned.values()) == array.size == size and (y := _biased(x, array)):
            return x.of(y, x.order)
    raise Unsupported("its other operand is learned, and is not the bias of the layer before")


def _biased(x: View, bias: Array) -> Tensor | None:
    host = x.base
    for key in ("bias", "center"):
        if host.settings.get(key) is False:
            return x.draft.amend(host, bias.learned, **{key: True})
    if host.type != "scale" or host.settings.get("bias"):
        return None
    norm = host.sources[0]
    if isinstance(norm.layer, Norm) and not norm.params:
        host.superseded = True
        return x.draft.amend(norm, [*host.weights, *bias.learned], scale=True, center=True)
    return x.draft.amend(host, bias.learned, bias=True)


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
    if (scale, offset) == ([1], [0]):  # Python's `sum` starts from 0
        return x.of(x.base, x.order)
    return _rescale(name, x, scale, offset)


def _rescale(name: str, x: View, scale: list[float], offset: list[float]) -> View:
    """A scale and an offset in turn, in either order, are one layer."""
    if isinstance(last := x.base.layer, Rescale):
        before = x.of(x.base.sources[0], x.order)
        factors, shifts = ([*v] if isinstance(v, tuple) else [v] for v in (last.scale, last.offset))
        if (scale, shifts) == ([1], [0]):
            x, scale = before, factors
        elif (factors, offset) == ([1], [0]):
            positions = range(max(len(scale), len(shifts)))
            x, offset = before, [scale[n % len(scale)] * shifts[n % len(shifts)] for n in positions]
    factor, shift = (v if len(v) > 1 else v[0] for v in (scale, offset))
    return x.layer("rescale", name, scale=factor, offset=shift)
