"""Rules for activations: those that are spelled out in arithmetic, and those that are a key.

Each model and exporter spells an activation in its own way. So a formula is not matched by its
form. It is computed at a few probes, and is the activation that has the same values there.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any, NamedTuple

from convplan.dtypes import BYTES_PER_VALUE, has_fractions
from convplan.graph.nodes import Node, Value
from convplan.layers import KINDS
from convplan.layers.activation import FLOPS_PER_VALUE, Activated, Clip
from convplan.passes.recognise.arithmetic import constant_values
from convplan.passes.recognise.letters import replaced_by
from convplan.passes.rewriter import Replacement, Rewrite, Rewriter, only_relabels

_PROBES = (-1e4, -7.0, -4.0, -2.5, -1.0, -0.3, 0.4, 1.5, 2.7, 4.0, 8.0, 1e4)
_TOLERANCE = 1e-4
_HALF_PRECISION_TOLERANCE = 2e-3
_LONGEST_FORMULA = 10

_KEYS = tuple(name for name in FLOPS_PER_VALUE if name not in ("identity", "clip", "prelu"))
"""A prelu stays a layer, since its slope may be shared apart from its host."""


def _sigmoid(x: float) -> float:
    return (1 + math.tanh(x / 2)) / 2


def _softplus(x: float) -> float:
    return max(x, 0) + math.log1p(math.exp(-abs(x)))


def _clip(x: float, low: float | None, high: float | None) -> float:
    if low is not None:
        x = max(x, low)
    if high is not None:
        x = min(x, high)
    return x


def _hardsigmoid(x: float, slope: float = 1 / 6) -> float:
    return _clip(slope * x + 0.5, 0, 1)


def _tanh_gelu(x: float) -> float:
    return x * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


_OF_ONE: dict[str, Callable[[float], float]] = {
    "identity": float,
    "erf": math.erf,
    "tanh": math.tanh,
    "sigmoid": _sigmoid,
    "softplus": _softplus,
    "hardsigmoid": _hardsigmoid,
    "negative": operator.neg,
    "square": lambda x: x * x,
    "relu": lambda x: max(x, 0),
    "relu6": lambda x: _clip(x, 0, 6),
}
_OF_TWO: dict[str, Callable[[float, float], float]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": math.pow,
}


class _Spelled(NamedTuple):
    type: str
    settings: dict[str, Any]
    function: Callable[[float], float]


_SPELLED_OUT = (
    _Spelled("silu", {}, lambda x: x * _sigmoid(x)),
    _Spelled("hardsigmoid", {}, _hardsigmoid),
    _Spelled("hardswish", {}, lambda x: x * _hardsigmoid(x)),
    _Spelled("mish", {}, lambda x: x * math.tanh(_softplus(x))),
    _Spelled("gelu", {}, lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2),
    _Spelled("gelu", {"approximate": True}, _tanh_gelu),
)


def _function_of(node: Node) -> Callable[[Sequence[float]], float] | None:
    """What a layer makes of one value from each input, before its `activation`."""
    if node.layer is None or node.computed:
        return None
    keys = vars(node.layer)
    if only_relabels(node):
        return operator.itemgetter(0)
    if node.type == "clip":
        return lambda given: _clip(given[0], keys["min"], keys["max"])
    if node.type == "hardsigmoid":
        return lambda given: _hardsigmoid(given[0], keys["slope"])
    if node.type == "rescale" and tuple not in (type(keys["scale"]), type(keys["offset"])):
        return lambda given: given[0] * keys["scale"] + keys["offset"]
    if node.type in _OF_ONE:
        return lambda given: _OF_ONE[node.type](given[0])
    if node.type not in _OF_TWO:
        return None
    if keys.get("value") is None:
        return lambda given: reduce(_OF_TWO[node.type], given)
    return lambda given: reduce(_OF_TWO[node.type], [*given, keys["value"]])


def _curve(value: Value, known: dict[Value, Sequence[float]], depth: int) -> Sequence[float] | None:
    """A tensor's values at the probes, if it is a function of the known ones alone."""
    if value in known:
        return known[value]
    if (numbers := constant_values(value)) and len(numbers) == 1:
        return numbers * len(_PROBES)
    node = value.producer
    function, last = _function_of(node), _OF_ONE.get(node.kind.ends_in)
    if function is None or last is None or depth == 0:
        return None
    columns = []
    for source in node.inputs:
        if (column := _curve(source, known, depth - 1)) is None:
            return None
        columns.append(column)
    try:
        known[value] = [last(function(given)) for given in zip(*columns, strict=True)]
    except (ArithmeticError, ValueError):
        return None
    return known[value]


@cache
def _closest(curve: tuple[float, ...]) -> tuple[float, _Spelled]:
    """The largest relative error of the activation that is most like a curve, and that one."""

    def error(spelled: _Spelled) -> float:
        pairs = zip(map(spelled.function, _PROBES), curve, strict=True)
        return max(abs(wanted - got) / max(abs(wanted), 1) for wanted, got in pairs)

    best = min(_SPELLED_OUT, key=error)
    return error(best), best


def _spelled_activation(rewriter: Rewriter, node: Node) -> Replacement:
    dtype, root = node.output.dtype, node.output
    if not has_fractions(dtype):
        return None
    tolerance = _TOLERANCE if BYTES_PER_VALUE[dtype] > 2 else _HALF_PRECISION_TOLERANCE
    # Every way back from the result leads through the formula's input, so any one way will do.
    for _ in range(_LONGEST_FORMULA):
        sources = [x for x in root.producer.inputs if not x.is_stored]
        if not sources or _function_of(root.producer) is None:
            return None
        root = sources[0]
        curve = _curve(node.output, {root: _PROBES}, _LONGEST_FORMULA)
        if curve is None or not all(map(math.isfinite, curve)) or not _is_like(root, node.output):
            continue
        error, spelled = _closest(tuple(curve))
        if error < tolerance:
            return replaced_by(rewriter, node, spelled.type, [root], **spelled.settings)
    return None


def _is_like(x: Value, y: Value) -> bool:
    return bool(x.shape and y.shape and x.shape.dims == y.shape.dims and x.dtype == y.dtype)


def _clip_as_relu(rewriter: Rewriter, node: Node) -> Replacement:
    assert isinstance(node.layer, Clip)
    if node.computed or node.layer.min != 0 or node.layer.max not in (None, 6):
        return None
    type = "relu" if node.layer.max is None else "relu6"
    return rewriter.instead(node, type, node.inputs).output


def _cap_relu(rewriter: Rewriter, node: Node) -> Replacement:
    """A bound of 6 on a layer that ends in a relu."""
    assert isinstance(node.layer, Clip)
    x = node.inputs[0]
    if node.computed or (node.layer.min, node.layer.max) != (None, 6):
        return None
    if x.producer.kind.ends_in != "relu" or not rewriter.is_read_once(x):
        return None
    rewriter.amend(x.producer, activation="relu6")
    return x


def _activation_as_key(rewriter: Rewriter, node: Node) -> Replacement:
    x = node.inputs[0]
    host = x.producer
    if not isinstance(host.layer, Activated) or host.layer.activation != "identity":
        return None
    if node.computed or not rewriter.is_read_once(x) or x is not host.output:
        return None
    if not has_default_settings(node) or (node.shape and node.output.dtype != x.dtype):
        return None
    rewriter.amend(host, activation=node.type)
    return x


def has_default_settings(node: Node) -> bool:
    """Only such an activation can be the key of another layer."""
    return node.layer == _by_default(node.type)


@cache
def _by_default(type: str) -> object:
    return KINDS[type](type=type)


RULES = (
    Rewrite(("multiply", "divide", "rescale", "clip"), _spelled_activation),
    Rewrite(("clip",), _clip_as_relu, needs_shapes=False),
    Rewrite(("clip",), _cap_relu),
    Rewrite(_KEYS, _activation_as_key, needs_shapes=False),
)
