"""Operators that work value by value."""

import math
from typing import Any

from convplan.interop.tracing import formulas
from convplan.interop.tracing.operands import Array, Unsupported
from convplan.interop.tracing.view import View
from convplan.layers import KINDS
from convplan.layers.norm import Rescale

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
    host = x.base
    # A dense layer's bias lies along its own axis.
    axis = channel_axis(x, array)
    if not (x.letters and (axis is None or x.letters[axis] == (host.settings.get("axis") or "C"))):
        x = _per_channel(x, array)
        host = x.base
    keys = host.layer.model_dump() if host.layer else {}
    lacking = {"multiply": ["scale"], "add": ["center", "bias"]}.get(how, [])
    for key in lacking:
        if keys.get(key) is False and not keys.get("center"):
            y = x.draft.amend(host, array.learned, **{key: True})
            if y.params - host.params == sum(array.learned.values()):
                return x.of(y, x.order)
            y.amended, host.amended = True, False
    if how == "add" and host.type == "scale" and x.letters and host.params == array.size:
        # No kind but a norm has both; this one, too, is only a scale and a shift at inference.
        host.amended = True
        weights = [*host.weights, *array.learned]
        return x.of(x.draft.add("batch_norm", host.name, host.sources, weights=weights), x.order)
    if how != "multiply":
        raise Unsupported("its other operand is learned, and is not the bias of the layer before")
    if array.size == 1 != x.base.shape.channels:
        raise Unsupported("it learns one factor for all channels")
    return _per_channel(x, array).layer("scale", name, arrays=[array], in_channels=array.size)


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
