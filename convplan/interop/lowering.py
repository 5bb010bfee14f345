"""What all writers need to know of a layer once its tensors are in the target's layout.

In a target every tensor has a batch axis, and its channels stand where the target keeps them:
`first` is true for PyTorch and ONNX, and false for Keras.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from convplan.geometry import Dims, Pair, Shape
from convplan.layers import KINDS, Layer
from convplan.layers.activation import Activated
from convplan.layers.base import axis_position, per_axis
from convplan.layers.conv import ConvTranspose
from convplan.layers.pool import AvgPool, Pool
from convplan.layers.reshape import Permute
from convplan.layers.resize import Upsample
from convplan.layers.sliding import Sliding
from convplan.planner.plan import Plan, PlannedLayer

T = TypeVar("T")


class Inexpressible(Exception):
    """The target can't do what a layer does. The message reads on from the layer's name."""

    def __init__(self, message: str, key: str | None, help: str) -> None:
        super().__init__(message)
        self.message = message
        self.key = key
        self.help = help


class Refused(Exception):
    """All that a target can't express, by the name of the layer or input."""

    def __init__(self, reasons: dict[str, Inexpressible]) -> None:
        super().__init__(reasons)
        self.reasons = reasons


def no_mapping(layer: Layer) -> Inexpressible:
    return Inexpressible(f"is a {layer.type}, which has no mapping", "type", "use another kind")


def lower_all(plan: Plan, lower: Callable[[PlannedLayer], T]) -> dict[str, T]:
    """Each layer in the target's terms, by name. Raises Refused, with every layer that fails."""
    by_name = {layer.name: layer for layer in plan.layers}
    lowered, reasons = {}, {}
    for layer in plan.layers:
        try:
            if layer.weights_from:
                _need_same_arrangement(layer, by_name[layer.weights_from])
            lowered[layer.name] = lower(layer)
        except Inexpressible as reason:
            reasons[layer.name] = reason
    if reasons:
        raise Refused(reasons)
    return lowered


def _need_same_arrangement(layer: PlannedLayer, owner: PlannedLayer) -> None:
    """Weights of equal shape in a spec may stand in different orders in a framework."""

    def arrangement(one: PlannedLayer) -> tuple[object, ...]:
        ordered = any(len(shape) > 1 for shape in one.weights.values())
        groups = one.settings.groups if isinstance(one.settings, ConvTranspose) else None
        return one.type, ordered and one.input_shapes[0].channels_first, groups

    if arrangement(layer) != arrangement(owner):
        raise Inexpressible(
            f"shares the weights of {owner.name}, which a framework stores in another order",
            "weights_from",
            "share weights between layers of one kind, layout and number of groups",
        )


def stages(layer: PlannedLayer) -> list[tuple[str, Layer, Shape]]:
    """The layer, then the activation that it ends in: a role, the settings and their input."""
    settings = layer.settings
    own = [("", settings, layer.input_shapes[0])]
    if not isinstance(settings, Activated) or settings.activation == "identity":
        return own
    return [*own, ("act", KINDS[settings.activation](type=settings.activation), layer.output)]


def token_inputs(plan: Plan) -> set[str]:
    """The inputs that only embeddings read. They hold integers, and have no channel axis."""
    ids = {layer.from_[0] for layer in plan.layers if layer.type == "embedding"}
    values = {name for layer in plan.layers if layer.type != "embedding" for name in layer.from_}
    values.update(output_tensors(plan))
    return {name for name, x in plan.inputs.items() if x.spatial_rank and name in ids - values}


def output_tensors(plan: Plan) -> list[str]:
    return [plan.tensors[name] for name in plan.outputs]


def output_shapes(plan: Plan) -> list[Shape]:
    shapes = {**plan.inputs, **{layer.name: layer.output for layer in plan.layers}}
    return [shapes[name] for name in output_tensors(plan)]


# Axes


def letters(x: Shape, first: bool) -> str:
    """The target's layout, without the batch axis."""
    return "C" + x.axes if first else x.axes + "C"


def sizes(x: Shape, first: bool, tokens: bool = False) -> Dims:
    """The target's shape, without the batch axis."""
    if tokens:
        return x.spatial
    return (x.channels, *x.spatial) if first else (*x.spatial, x.channels)


def position(axis: str | int, x: Shape, first: bool) -> int:
    """Where an axis stands in the target, the batch axis being 0."""
    return 1 + letters(x, first).index(x.layout[axis_position(axis, x)])


class Move(NamedTuple):
    """A transpose to `order`, whose 0 is the batch axis; or, without one, a reshape."""

    sizes: Dims  # of the result, without the batch axis
    order: Dims | None = None


def moves(layer: Layer, x: Shape, y: Shape, first: bool) -> list[Move]:
    """A flatten, reshape or permute. These mean the spec's own order of values, so the tensor
    passes through the spec's layout wherever that differs from the target's."""
    start, end = sizes(x, first), sizes(y, first)
    into_spec = [letters(x, first).index(letter) for letter in x.sample.layout]
    into_target = [y.sample.layout.index(letter) for letter in letters(y, first)]
    if isinstance(layer, Permute):
        order = [into_spec[axis] for axis in layer.permutation(x)]
        # A layout without C adds a channel axis of size 1.
        if len(order) == len(end):
            return _transpose(start, [order[axis] for axis in into_target], always=True)
        before = _transpose(start, order)
    else:
        before = _transpose(start, into_spec)
    after = _transpose(y.sample.dims, into_target)
    held, wanted = before[0].sizes if before else start, y.sample.dims if after else end
    return [*before, *([Move(wanted)] if held != wanted else []), *after]


def _transpose(dims: Dims, order: Sequence[int], always: bool = False) -> list[Move]:
    """Nothing where no value moves: the reshape beside it can shift axes of size 1."""
    moved = [axis for axis in order if always or dims[axis] > 1]
    if moved == sorted(moved):
        return []
    return [Move(tuple(dims[axis] for axis in order), (0, *(axis + 1 for axis in order)))]


def to_last(axis: int, ndim: int) -> tuple[Dims, Dims]:
    """The order that moves an axis to the end, and the one that moves it back."""
    there = (*range(axis), *range(axis + 1, ndim), axis)
    return there, tuple(map(there.index, range(ndim)))


# Windows


def margins(layer: Sliding, x: Shape) -> list[Pair]:
    return [window.pads(n) for window, n in zip(layer.windows(x), x.spatial, strict=True)]


def is_padded(pads: Sequence[Pair]) -> bool:
    return any(map(any, pads))


def pool_margins(layer: Pool, x: Shape) -> tuple[list[Pair], list[Pair]]:
    """A pool without `ceil_mode` that does the same: the zeros to add first, which count in a
    mean, and around those the padding that it ignores."""
    counts = isinstance(layer, AvgPool) and layer.counts_padding
    zeros, ignored = [], []
    for window, n in zip(layer.windows(x), x.spatial, strict=True):
        before, after = window.pads(n)
        beyond = max((window.output(n) - 1) * window.stride + window.span - before - n, 0)
        zeros.append((before, after) if counts else (0, 0))
        ignored.append((0, max(beyond - after, 0)) if counts else (before, max(beyond, after)))
    return zeros, ignored


def transposed_margins(layer: ConvTranspose, x: Shape) -> list[Pair]:
    """What is cut from each end of the full output. A negative cut adds rows."""
    extras = per_axis(layer.output_padding, x, "output_padding")
    trims = [window.trims() for window in layer.windows(x)]
    return [(before, after - extra) for (before, after), extra in zip(trims, extras, strict=True)]


def cuts_and_extras(layer: ConvTranspose, x: Shape) -> tuple[list[Pair], Dims]:
    """The same as what is cut and the rows that are added, none of them negative."""
    pairs = transposed_margins(layer, x)
    return [(a, max(b, 0)) for a, b in pairs], tuple(max(-b, 0) for _, b in pairs)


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
    return factors if exact and follows_sizes(layer, x, y) else None


def follows_sizes(layer: Upsample, x: Shape, y: Shape) -> bool:
    """False where the size was rounded down, so that `scale` places the samples elsewhere."""
    if layer.scale is None or layer.align_corners:
        return True
    axes = zip(x.spatial, layer.factors(x), y.spatial, strict=True)
    return all(math.isclose(n * factor, out) for n, factor, out in axes)
