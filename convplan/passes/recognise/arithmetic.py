"""Rules for arithmetic with constants, and for operands that stretch by themselves."""

import math
from collections.abc import Sequence

from convplan.dtypes import has_fractions
from convplan.geometry import MAX_SIZE, Shape, one_or_all
from convplan.graph.nodes import Node, Value
from convplan.layers.base import as_tuple
from convplan.layers.merge import Elementwise
from convplan.layers.norm import Rescale
from convplan.layers.tensors import Constant
from convplan.passes.axis_sizes import ONE
from convplan.passes.recognise.letters import before_relabelling, layout_of, replaced_by
from convplan.passes.rewriter import Replacement, Rewrite, Rewriter, settings_of

Numbers = tuple[float, ...]


def constant_values(value: Value) -> Numbers | None:
    """The values that are written for a constant, through views of it. One may stand for all."""
    node = value.producer
    while node.type == "view" and not node.computed:
        node = node.inputs[0].producer
    if isinstance(node.layer, Constant) and node.layer.values is not None and not node.computed:
        return as_tuple(node.layer.values)
    return None


def is_per_channel(operand: Shape, x: Shape) -> bool:
    """Whether a tensor has one value for each channel of x, when the two are joined."""
    if not x.dims or len(operand.dims) > len(x.dims) or operand.size != x.channels:
        return False
    if operand.layout and x.layout:
        return operand.channels == x.channels
    from_end = -1
    if x.layout:
        from_end = x.layout.index("C") - len(x.dims)
    return len(operand.dims) >= -from_end and operand.dims[from_end] == x.channels


def _constant_operand(node: Node) -> tuple[Value, Numbers] | None:
    """The input of a function of two, and the number or the numbers per channel that it meets."""
    if (number := getattr(node.layer, "value", None)) is not None:
        return node.inputs[0], (number,)
    if len(node.inputs) != 2:
        return None
    for x, other in (node.inputs, node.inputs[::-1]):
        numbers = constant_values(other)
        if not (numbers and x.shape and other.shape) or x.shape != node.shape:
            continue
        if other.shape.size == 1 or is_per_channel(other.shape, x.shape):
            return x, numbers
    return None


def _with_constant(rewriter: Rewriter, node: Node) -> Replacement:
    """Arithmetic with a constant is a rescale, and a bound is a clip."""
    if node.computed or (found := _constant_operand(node)) is None:
        return None
    x, numbers = found
    if x.dtype != node.output.dtype or not has_fractions(x.dtype):
        return None
    activation = node.kind.ends_in
    if node.type in ("maximum", "minimum"):
        if len(numbers) > 1 or not _are_ordinary(numbers) or activation != "identity":
            return None
        key = "min" if node.type == "maximum" else "max"
        return rewriter.instead(node, "clip", [x], **{key: numbers[0]}).output
    scale, offset = _as_line(node.type, numbers, x_is_first=x is node.inputs[0])
    if not _are_ordinary(scale + offset):
        return None
    settings = {"scale": one_or_all(scale), "offset": one_or_all(offset), "activation": activation}
    return rewriter.instead(node, "rescale", [x], **settings).output


def _as_line(type: str, numbers: Numbers, x_is_first: bool) -> tuple[Numbers, Numbers]:
    """The scale and the offset. The scale is not finite where the function is no line."""
    if type == "add":
        return (1.0,), numbers
    if type == "multiply":
        return numbers, (0.0,)
    if type == "subtract" and x_is_first:
        return (1.0,), tuple(0.0 - n for n in numbers)
    if type == "subtract":
        return (-1.0,), numbers
    if x_is_first and all(numbers):
        return tuple(1 / n for n in numbers), (0.0,)
    return (math.inf,), (0.0,)


def _are_ordinary(numbers: Sequence[float]) -> bool:
    return all(abs(number) <= MAX_SIZE for number in numbers)


def _merge_rescales(rewriter: Rewriter, node: Node) -> Replacement:
    """Two in turn are one, and one that changes nothing is none, as where a sum starts from 0."""
    second, x = node.layer, node.inputs[0]
    assert isinstance(second, Rescale)
    if node.computed or second.in_channels or x.dtype != node.output.dtype:
        return None
    # A model's own layer stays: it may stand for constants that were not read.
    is_idle = {*as_tuple(second.scale)} == {1} and {*as_tuple(second.offset)} == {0}
    if is_idle and not node.class_name and second.activation != "prelu":
        if second.activation == "identity":
            return x
        return rewriter.instead(node, second.activation, [x]).output
    source = rewriter.sole_source(x, "rescale")
    if source is None or source.computed or not isinstance(first := source.layer, Rescale):
        return None
    if first.activation != "identity" or (source.class_name and source.name != node.name):
        return None
    columns = [as_tuple(v) for v in (first.scale, first.offset, second.scale, second.offset)]
    channels = max(map(len, columns))
    columns = [column * channels if len(column) == 1 else column for column in columns]
    rows = list(zip(*columns, strict=True))
    scale, offset = [a * c for a, _, c, _ in rows], [b * c + d for _, b, c, d in rows]
    if not _are_ordinary(scale + offset):
        return None
    changes = {"scale": one_or_all(scale), "offset": one_or_all(offset)}
    rewriter.amend(source, activation=second.activation, **changes)
    return x


def _merge_clips(rewriter: Rewriter, node: Node) -> Replacement:
    """An upper bound after a lower one, or the other way round."""
    first = rewriter.sole_source(node.inputs[0], "clip", "relu")
    if first is None or first.computed or node.computed:
        return None
    before = {"min": 0.0} if first.type == "relu" else settings_of(first)
    after = settings_of(node)
    bounds = before | after
    if len(before) != 1 or len(after) != 1 or len(bounds) != 2 or bounds["min"] > bounds["max"]:
        return None
    return rewriter.instead(node, "clip", first.inputs, **bounds).output


def _stretch_in_join(rewriter: Rewriter, node: Node) -> Replacement:
    """A gate needs no expand to stretch over a map, and flat features need no reshape."""
    assert isinstance(node.layer, Elementwise)
    if len(node.inputs) != 2 or all(x.producer.type not in _STRETCHING for x in node.inputs):
        return None
    for position, other in enumerate(node.inputs[::-1]):
        gate = _unstretched(rewriter, node.inputs[position], other)
        if gate is not node.inputs[position]:
            inputs = list(node.inputs)
            inputs[position] = gate
            settings = settings_of(node) | {"broadcast": True}
            return replaced_by(rewriter, node, node.type, inputs, **settings)
    return None


_STRETCHING = ("expand", "view", "reshape")


def _unstretched(rewriter: Rewriter, gate: Value, other: Value) -> Value:
    sizes, layout, node = rewriter.sizes, layout_of(other), gate.producer
    if not layout.startswith("N") or layout_of(gate) not in ("", layout):
        return gate
    if node.type == "expand" and sizes.of(gate) == sizes.of(other):
        if layout_of(node.inputs[0]) in ("", layout):
            return node.inputs[0]
    elif node.type in ("view", "reshape") and len(layout) > 2:
        flat = before_relabelling(node.inputs[0])
        if layout_of(flat) == "NC":
            by_letter = dict(zip("NC", sizes.of(flat), strict=True))
            if sizes.of(gate) == tuple(by_letter.get(letter, ONE) for letter in layout):
                return flat
    return gate


RULES = (
    Rewrite(("add", "subtract", "multiply", "divide", "maximum", "minimum"), _with_constant),
    Rewrite(("rescale",), _merge_rescales),
    Rewrite(("clip",), _merge_clips),
    Rewrite(("add", "subtract", "multiply"), _stretch_in_join),
)
