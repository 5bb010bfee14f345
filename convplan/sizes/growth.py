"""Which figures never fall as an input grows, so that a limit on them can be found by bisection.

The claim is about sizes at which the network runs. It rests on each kind's arithmetic, which the
traits `grows` and `has_fixed_reach` vouch for. The exceptions here come from settings.
"""

import math
from collections.abc import Mapping

from convplan.geometry import Shape
from convplan.graph.formulas import Size, sizes_in
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, Value
from convplan.layers import (
    Layer,
    conv,
    pool,
    reshape,
)
from convplan.layers.base import Pointwise
from convplan.layers.sliding import Sliding
from convplan.targets import DEVICE_FIGURES


def never_falls(figure: str, largest: Mapping[Value, Shape]) -> bool:
    """`largest` holds each tensor's shape at the largest input that is in question."""
    if figure in DEVICE_FIGURES:
        return False  # a larger input may need no padded copy, or leave fewer gaps
    layers = {y.producer: y.producer.layer for y in largest if y.producer.layer}
    if not all(map(_output_grows, layers.values())) or not all(map(_settings_grow, layers)):
        return False
    if figure == "flops":
        return not any(
            _windows_overlap(layer, largest[node.output]) for node, layer in layers.items()
        )
    if figure == "activation_memory":
        return not any(_may_start_to_overwrite(node, largest) for node in layers)
    if figure == "training_memory":
        return not any(
            _may_start_to_overwrite(node, largest) or _pads_by_size(node, largest)
            for node in layers
        )
    if figure == "receptive_field":
        has_joins = any(len(node.inputs) > 1 for node in layers)
        gates = set(filter(_broadcasts, _after_global_pool(largest)))
        return all(node in gates or _reach_is_fixed(node, largest, has_joins) for node in layers)
    return True


def tensors_grow(graph: Graph) -> bool:
    """Whether each tensor is at least as large at any larger input, seen from one size."""
    if graph.conditions.assumed or any(node.computed for node in graph.nodes):
        return False
    return all(_output_grows(node.layer) for node in graph.nodes if node.layer)


def _output_grows(layer: Layer) -> bool:
    if isinstance(layer, reshape.Slice) and layer.stop is not None:
        # The slice -4:6 takes four values of six, and two of eight.
        return not layer.start < 0 <= layer.stop
    return layer.grows


def _settings_grow(node: Node) -> bool:
    """True unless a setting that is computed from the input's size may make the layer smaller."""
    for key, setting in node.computed.settings.items() if node.computed else ():
        varying = [size for size in sizes_in(setting) if size.value is None]
        if not varying:
            continue
        # The size that -1 stands for shrinks where the others grow.
        if key != "shape" or any(type(size) is int and size == -1 for size in setting):
            return False
        if not all(map(_formula_grows, varying)):
            return False
    return True


def _formula_grows(size: object) -> bool:
    if not isinstance(size, Size):
        return isinstance(size, int | float) and size >= 0
    if size.operation == "axis" or size.value is not None:
        return size.value is None or size.value >= 0
    first, *others = size.operands
    if size.operation in ("//", "/"):
        return _formula_grows(first) and not isinstance(others[0], Size) and others[0] > 0
    grows_with_operands = size.operation in ("+", "*", "min", "max", "floor", "ceil")
    return grows_with_operands and all(map(_formula_grows, size.operands))


def _windows_overlap(layer: Layer, y: Shape) -> bool:
    """An adaptive pool reads some rows twice, except at the sizes that divide evenly."""
    return isinstance(layer, pool.AdaptivePool) and math.prod(y.spatial) > 1


def _broadcasts(node: Node) -> bool:
    return isinstance(node.layer, Pointwise) and node.layer.stretches(node.input_shapes)


def _may_start_to_overwrite(node: Node, largest: Mapping[Value, Shape]) -> bool:
    """An operand that is stretched at one size may fill the output at a larger one.

    The join then works in place, and saves memory. That takes two operands that can grow.
    """
    shapes = [largest[source] for source in node.inputs if not source.is_stored]
    growing = [x for x in shapes if not x.layout or math.prod(x.spatial) > 1]
    return _broadcasts(node) and len(growing) > 1


def _pads_by_size(node: Node, largest: Mapping[Value, Shape]) -> bool:
    """With a stride, "same" pads unevenly at some sizes. That shifts windows, and takes a copy."""
    if not isinstance(node.layer, Sliding):
        return False
    windows = node.layer.windows(largest[node.inputs[0]])
    return any(window.padding == "same" and window.stride > 1 for window in windows)


def _after_global_pool(shapes: Mapping[Value, Shape]) -> set[Node]:
    """Layers that see the whole input at any size. With several inputs, none is certain to."""
    if sum(y.producer.layer is None for y in shapes) > 1:
        return set()
    whole: set[Node] = set()
    for node in (y.producer for y in shapes):
        follows_one = any(source.producer in whole for source in node.inputs)
        if isinstance(node.layer, pool.GlobalPool) or follows_one:
            whole.add(node)
    return whole


def _reach_is_fixed(node: Node, largest: Mapping[Value, Shape], has_joins: bool) -> bool:
    layer = node.layer
    if isinstance(layer, conv.ConvTranspose) or _broadcasts(node):
        return False
    if isinstance(layer, Sliding):
        return not (has_joins and _pads_by_size(node, largest))  # one branch against another
    if isinstance(layer, reshape.Slice):
        return layer.start >= 0
    if isinstance(layer, pool.AdaptivePool):
        return not _windows_overlap(layer, largest[node.output])
    return node.kind.has_fixed_reach
