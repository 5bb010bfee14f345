"""A normal form, in which the ways that specs and exporters write one network come out alike."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from zlib import crc32

from convplan.geometry import Shape
from convplan.interop import lowering
from convplan.layers import KINDS, Layer
from convplan.layers.activation import Activation, Clip
from convplan.layers.pool import AdaptivePool, GlobalPool, Pool
from convplan.layers.reshape import Flatten, Permute, Reshape, Slice
from convplan.layers.resize import Resize
from convplan.report.diff.meaning import Setting, extent, meaning, rounded, sliced
from convplan.report.diff.outline import Operation, Outline

_MOST_PARTS = 128  # keeps a long chain of concats from taking quadratic time
_NO_ACTIVATION = {"activation": Setting("identity", "identity")}


def _is_bare(op: Operation) -> bool:
    return "activation" in op.settings and op.settings["activation"].effect == "identity"


def foldable_norms(outline: Outline) -> Iterator[tuple[Operation, Operation]]:
    """Each convolution or dense layer whose batch norm an exporter could fold into it."""
    for first, op in outline.followers():
        if op.kind == "batch_norm" and "bias" in first.settings and _is_bare(first):
            yield first, op


def fold_norms(outline: Outline) -> Outline:
    pairs = list(foldable_norms(outline))
    for first, norm in pairs:
        first.amend(bias=Setting(True, True), activation=norm.settings["activation"])
    return outline.without(norm for _, norm in pairs)


def _does_nothing(layer: Layer, x: Shape, y: Shape) -> bool:
    """Whether it changes only how a tensor is laid out, if that."""
    if extent(x) != extent(y) or x.size != y.size:
        return False
    is_flat = not extent(x)[0]
    if isinstance(layer, Permute):
        return is_flat or layer.spatial_sources(x, y) == list(range(y.spatial_rank))
    if isinstance(layer, Flatten | Reshape):
        return is_flat or x.channels == 1 or x.channels_first == y.channels_first
    if isinstance(layer, Pool):
        return all(w.kernel == w.stride == 1 for w in layer.windows(x))
    return isinstance(layer, AdaptivePool | GlobalPool | Resize | Slice) or layer.type == "identity"


def _become(op: Operation, kind: str, **keys: object) -> None:
    layer = KINDS[kind].model_construct(None, type=kind, **keys)
    op.kind, op.settings = meaning(layer, op.planned[1], op.shape)


def _simplify(op: Operation) -> None:
    """Where two kinds can do the same, one stands for both."""
    layer, x, y = op.planned
    pool = "avg_pool" if "avg" in op.kind else "max_pool"
    if isinstance(layer, AdaptivePool):
        windows = [w for w in map(lowering.even_windows, x.spatial, y.spatial) if w]
        if not extent(y)[0]:
            _become(op, f"global_{pool}")
        elif len(windows) == x.spatial_rank:
            kernel, stride = zip(*windows, strict=True)
            _become(op, pool, kernel=kernel, stride=stride)
    elif isinstance(layer, Pool) and not extent(y)[0]:
        kernel = tuple(w.kernel for w in layer.windows(x))
        if kernel == x.spatial and not any(
            map(lowering.is_padded, lowering.pool_margins(layer, x))
        ):
            _become(op, f"global_{pool}")
    elif isinstance(layer, Reshape) and not y.spatial_rank:
        _become(op, "flatten")
    elif isinstance(layer, Clip) and (layer.min, layer.max) == (0, 6):
        _become(op, "relu6")
    elif isinstance(layer, Slice) and layer.axis in tuple(x.axes) and layer.step == 1:
        kept = sliced(layer, x)
        sizes = zip(x.axes, x.spatial, strict=True)
        cuts = [(kept.start, n - kept.stop) if a == layer.axis else (0, 0) for a, n in sizes]
        _become(op, "crop", margin=tuple(cuts))


def _merge_crops(outline: Outline) -> Iterator[Operation]:
    for first, op in outline.followers():
        if first.kind == op.kind == "crop":
            axes = zip(first.settings["margin"].effect, op.settings["margin"].effect, strict=True)
            _become(op, "crop", margin=tuple((a[0] + b[0], a[1] + b[1]) for a, b in axes))
            yield first


def _merge_sums(outline: Outline) -> Outline:
    """(a + b) + c as one sum, and so for products and maxima."""
    readers, merged = outline.readers(), set()
    for op in outline.layers:
        first = op.sources[0]
        alike = op.commutes and op.kind == first.kind != "average"
        if alike and _is_bare(first) and readers[first] == 1:
            first.sources += op.sources[1:]  # in place, or a long sum would take quadratic time
            op.sources = first.sources
            merged.add(first)
    layers = [op for op in outline.layers if op not in merged]
    return Outline(outline.inputs, layers, outline.outputs)


def _merge_concats(outline: Outline) -> Outline:
    """A concat of concats as one of all their parts: a DenseNet is written either way."""
    read_before = outline.readers()
    for op in outline.layers:
        if op.kind == "concat":
            bare = Operation("", "concat", op.shape, op.settings | _NO_ACTIVATION).effect
            parts = [one.sources if one.effect == bare else [one] for one in op.sources]
            if sum(map(len, parts)) <= _MOST_PARTS:
                op.sources = list(chain.from_iterable(parts))
    read = outline.readers()
    layers = [op for op in outline.layers if op in read or op not in read_before]
    return Outline(outline.inputs, layers, outline.outputs)


def _merge_averages(outline: Outline) -> Iterator[Operation]:
    for first, op in outline.followers():
        if (first.kind, op.kind) == ("add", "rescale") and _is_bare(first):
            line = op.settings["scale"].effect, op.settings["offset"].effect
            if line == (rounded(1 / len(first.sources)), 0):
                first.kind = "average"
                first.amend(activation=op.settings["activation"])
                yield op


@lru_cache
def _default_effect(kind: str, x: Shape) -> tuple[object, ...]:
    return Operation("", kind, x, meaning(KINDS[kind](type=kind), x, x)[1]).effect


def _merge_activations(outline: Outline) -> Iterator[Operation]:
    """Only an activation with its default settings can be the key of another layer."""
    for first, op in outline.followers():
        is_function = isinstance(op.planned[0], Activation) and op.kind != "clip"
        if is_function and _is_bare(first) and op.effect == _default_effect(op.kind, op.shape):
            first.amend(activation=Setting(op.kind, op.kind))
            yield op


def _merge_pads(outline: Outline) -> Iterator[Operation]:
    for first, op in outline.followers():
        if (first.kind, op.kind) == ("pad", "conv") and not op.settings["padding_mode"].effect:
            pads, mode = first.settings["padding"].effect, first.settings["mode"]
            if not first.settings["value"].effect:
                op.amend(padding=Setting(pads, pads), padding_mode=mode)
                yield first


def _in_graph_order(outline: Outline) -> Outline:
    """The layers in an order that depends on the wiring alone: each branch whole, longest first."""
    # For each tensor: the longest way to it, and a checksum of all that leads to it.
    marks = dict.fromkeys(outline.inputs, (0, 0))
    for op in outline.layers:
        if op.commutes:
            op.sources.sort(key=marks.__getitem__, reverse=True)
        before = [marks[source] for source in op.sources]
        marks[op] = max(before)[0] + 1, crc32(repr([op.effect, before]).encode())
    seen, ordered = set(outline.inputs), []
    stack = [(op, False) for op in (*outline.layers[::-1], *outline.outputs[::-1])]
    while stack:
        op, ready = stack.pop()
        if ready:
            ordered.append(op)
        elif op not in seen:
            seen.add(op)
            stack += [(op, True), *((source, False) for source in reversed(op.sources))]
    return Outline(outline.inputs, ordered, outline.outputs)


def normalised(outline: Outline) -> Outline:
    """The normal form. It is made of the same operations, which it changes."""
    outline = outline.without(op for op in outline.layers if _does_nothing(*op.planned))
    for op in outline.layers:
        _simplify(op)
    outline = _merge_concats(_merge_sums(outline))
    for merge in (_merge_crops, _merge_averages, _merge_activations, _merge_pads):
        outline = outline.without(merge(outline))
    return _in_graph_order(outline)
