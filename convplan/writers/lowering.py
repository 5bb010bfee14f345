"""What the exporters share: the lowering passes in their order, and how a layer is refused."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from convplan.diagnostics import Diagnostic
from convplan.dtypes import COMPLEX, has_fractions
from convplan.geometry import Dims, Pair, Shape
from convplan.graph.formulas import Size
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, Value, shape_of
from convplan.layers.conv import ConvTranspose
from convplan.layers.resize import Pad, Upsample
from convplan.layers.sliding import Sliding
from convplan.layers.tensors import Opaque
from convplan.passes.lower.basics import (
    NodeTest,
    fix_sizes,
    following_inputs,
    name_weights,
    never,
    split_activations,
    unlabelled,
)
from convplan.passes.lower.devices import finite_pool_pads, in_device_kinds
from convplan.passes.lower.kinds import decompose
from convplan.passes.lower.layout import move_channels
from convplan.passes.lower.pads import cuts_and_extras, explicit_pads
from convplan.passes.lower.placement import takes_any_batch
from convplan.passes.lower.types import explicit_casts, in_float32
from convplan.passes.lower.weights import PairTest, separate_weights
from convplan.passes.rewriter import only_relabels
from convplan.planner.plan import Plan

T = TypeVar("T")


class Inexpressible(Exception):
    """The target can't do what a layer does. The message reads on from the layer's name."""

    def __init__(self, message: str, key: str | None, help: str) -> None:
        super().__init__(message)
        self.message = message
        self.key = key
        self.help = help

    def at(self, node: Node) -> Diagnostic:
        return node.finding("not-exportable", self.message, self.key, self.help)


class Refused(Exception):
    """All that a target can't express."""

    def __init__(self, findings: list[Diagnostic]) -> None:
        super().__init__(findings)
        self.findings = findings


class Framework(NamedTuple):
    """What a framework can do, as the lowering passes ask it."""

    channels_first: bool
    pads_itself: NodeTest
    can_share: PairTest
    lacks: NodeTest
    must_separate: NodeTest = never
    stays_fused: NodeTest = never
    id_dtype: str = "int64"
    for_device: bool = False  # the model is to be converted for a microcontroller


class Lowered(NamedTuple):
    """A network in the layers that a target has."""

    plan: Plan  # of the network as it was written
    graph: Graph
    batched: set[Value]  # the tensors whose first axis takes any size

    def layers(self) -> list[Node]:
        """The layers that a target has to write."""
        return [node for node in self.graph.nodes if not only_relabels(node)]

    def outputs(self) -> dict[str, Value]:
        return {name: unlabelled(y) for name, y in self.graph.outputs.items()}

    def sizes(self, tensor: Value, free: str | None = None) -> tuple[int | str | None, ...]:
        """A tensor's shape, with `free` for a batch size that is free."""
        dims = shape_of(tensor).dims
        if tensor in self.batched:
            return (free, *dims[1:])
        return dims


def lower(plan: Plan, framework: Framework) -> Lowered:
    """Raises Refused where no target can express a layer."""
    write_each(plan.graph.nodes, _need_known_values)
    graph = fix_sizes(name_weights(plan.graph))
    if framework.for_device:
        graph = finite_pool_pads(graph, framework.pads_itself)
    graph = in_float32(split_activations(graph, framework.stays_fused), framework.id_dtype)
    graph = explicit_pads(graph, framework.pads_itself)
    graph = separate_weights(graph, framework.can_share, framework.must_separate)
    any_batch = takes_any_batch(graph)
    graph = explicit_casts(move_channels(graph, framework.channels_first))
    if framework.for_device:
        graph = in_device_kinds(graph)
    graph = decompose(graph, framework.lacks)
    if not any_batch:
        return Lowered(plan, graph, batched=set())
    return Lowered(plan, graph, batched=following_inputs(graph))


def _need_known_values(node: Node) -> None:
    if isinstance(node.layer, Opaque):
        message = f"stands for {node.layer.operator}, of which convplan knows only the shapes"
        raise Inexpressible(message, "type", "write it with other kinds, or leave it out")
    if any(value.dtype in COMPLEX for value in (*node.reads, *node.outputs)):
        help = "hold the real and the imaginary parts as channels"
        raise Inexpressible("works on complex numbers, which no export does", None, help)


def write_each(nodes: Iterable[Node], write: Callable[[Node], T]) -> dict[Node, T]:
    """Each layer in the target's terms. Raises Refused, with every layer that fails."""
    written, findings = {}, []
    for node in nodes:
        try:
            written[node] = write(node)
        except Inexpressible as reason:
            findings.append(reason.at(node))
    if findings:
        raise Refused(findings)
    return written


def no_mapping(node: Node) -> Inexpressible:
    return Inexpressible(f"is a {node.type}, which has no mapping", "type", "use another kind")


def operands(node: Node) -> list[Value]:
    """What a layer's code names: its inputs, the weights it reads, and tensors it measures."""
    weights = () if node.shares else node.borrowed.values()
    measured = (size.operands[0] for _, size in followed_sizes(node))
    return [unlabelled(x) for x in (*node.inputs, *weights, *measured)]


def followed_sizes(node: Node) -> Iterator[tuple[int, Size]]:
    """For an expand: each position of its shape that holds the size of another tensor's axis."""
    if not node.computed:
        return
    for position, size in enumerate(node.computed.settings["shape"]):
        if isinstance(size, Size):
            yield position, size


def are_set_alike(node: Node, other: Node) -> bool:
    return vars(node.layer) == vars(other.layer)


def number_for(x: Value, number: float) -> float:
    """A layer's constant, as a whole number where it meets integers."""
    return int(number) if x.dtype == "int64" else number


def typed_values(values: float | tuple[float, ...], dtype: str) -> float | tuple[float, ...]:
    """The values of a constant, as whole numbers where its type has no fractions."""
    number = float if has_fractions(dtype) else int
    if isinstance(values, tuple):
        return tuple(map(number, values))
    return number(values)


def pad_widths(layer: Pad, x: Shape, y: Shape) -> tuple[Pair, ...]:
    """What a pad adds before and after every axis."""
    pads = layer.margins_by_position(x, y)
    return tuple(pads.get(position, (0, 0)) for position in range(len(x.dims)))


class FirstValues(NamedTuple):
    """What a weight starts as: `constant`, or random values around 0 with this `deviation`."""

    constant: float = 0.0
    deviation: float = 0.0


def first_values(node: Node, weight: str) -> FirstValues:
    """For a weight that the framework does not fill. A kernel keeps the variance of its input."""
    stored = node.claims[weight].stored
    name = stored.name.rpartition(".")[2]
    if name.endswith("kernel"):
        units = min(stored.dims[0], stored.dims[-1])
        if node.inputs:
            units = shape_of(node.output).channels
        return FirstValues(deviation=math.sqrt(units / math.prod(stored.dims)))
    if name == "table":
        return FirstValues(deviation=1.0)
    if name == "value" and stored.learned:
        return FirstValues(deviation=0.02)
    return FirstValues({"scale": 1.0, "variance": 1.0, "slope": 0.25}.get(name, 0.0))


# Windows


def window_sizes(layer: Sliding, x: Shape) -> tuple[Dims, Dims, Dims]:
    """The kernel, the strides and the dilations, each with a size for every spatial axis."""
    kernel, strides, dilations, _, _ = zip(*layer.windows(x), strict=True)
    return kernel, strides, dilations


def extends_past_stride(layer: ConvTranspose, x: Shape) -> bool:
    """PyTorch allows that where the dilation is larger; Keras and onnxruntime do not."""
    extras = cuts_and_extras(layer, x)[1]
    return any(extra >= w.stride for extra, w in zip(extras, layer.windows(x), strict=True))


def even_windows(n: int, out: int) -> Pair | None:
    """The kernel and stride of an adaptive pool, where all its windows are alike."""
    stride, rest = divmod(n, out)
    if rest == 0 or (rest == 1 and stride):
        return stride + rest, stride
    return None


def whole_factors(layer: Upsample, x: Shape, y: Shape) -> Dims | None:
    """An upsample's factors, where each is a whole number."""
    factors = tuple(out // n for n, out in zip(x.spatial, y.spatial, strict=True))
    exact = all(n * f == out for n, f, out in zip(x.spatial, factors, y.spatial, strict=True))
    if exact and follows_sizes(layer, x, y):
        return factors
    return None


def follows_sizes(layer: Upsample, x: Shape, y: Shape) -> bool:
    """False where the size was rounded down, so that `scale` places the samples elsewhere."""
    if layer.scale is None or layer.align_corners:
        return True
    axes = zip(x.spatial, layer.factors(x), y.spatial, strict=True)
    return all(math.isclose(n * factor, out) for n, factor, out in axes)
