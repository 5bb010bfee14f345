"""A normal form, in which the ways that specs and exporters write one network come out alike.

It is what `recognise` makes, and more: these rules need to hold only at the present size.
"""

from collections.abc import Iterator
from functools import partial

from convplan.differences.meaning import extent, only_lays_out, rounded, sliced
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, Value
from convplan.layers.activation import FLOPS_PER_VALUE, Activated, Prelu
from convplan.layers.base import axis_position
from convplan.layers.conv import Projection
from convplan.layers.norm import Rescale
from convplan.layers.pool import Pool
from convplan.layers.reshape import Slice
from convplan.layers.resize import Crop, Pad
from convplan.passes.lower import pads
from convplan.passes.recognise import Recogniser
from convplan.passes.recognise.activations import has_default_settings
from convplan.passes.recognise.letters import in_place_of
from convplan.passes.rewriter import Replacement, Rewrite, Rewriter, settings_of
from convplan.writers import lowering

_MOST_PARTS = 128  # keeps a long chain of concats from taking quadratic time
_ASSOCIATIVE = ("add", "multiply", "maximum")
_POOLS = ("avg_pool", "max_pool")
_ADAPTIVE_POOLS = ("adaptive_avg_pool", "adaptive_max_pool")


def _is_bare(node: Node) -> bool:
    return isinstance(node.layer, Activated) and node.layer.activation == "identity"


def _bare_source(rewriter: Rewriter, node: Node) -> Node | None:
    """The layer without an activation whose result, however it is laid out, only this one reads."""
    x = node.inputs[0]
    while rewriter.is_read_once(x) and only_lays_out(x.producer):
        x = x.producer.inputs[0]
    if rewriter.is_read_once(x) and _is_bare(x.producer):
        return x.producer
    return None


def _pass_on(rewriter: Rewriter, node: Node) -> Replacement:
    return node.inputs[0]


def for_inference(graph: Graph) -> Graph:
    """The graph without dropout, and without the layers that lead to no output."""
    return Rewriter(graph, [Rewrite(("dropout",), _pass_on)], keeps_unread=lambda _: False).run()


def _fold_norm(rewriter: Rewriter, node: Node) -> Replacement:
    host = _bare_source(rewriter, node)
    if host is None or not isinstance(host.layer, Projection):
        return None
    rewriter.amend(host, bias=True, activation=node.kind.ends_in)
    return node.inputs[0]


def with_folded_norms(graph: Graph) -> Graph | None:
    """Each batch norm in the layer before it, as exporters have it. None if there is none such."""
    folded = Rewriter(graph, [Rewrite(("batch_norm",), _fold_norm)]).run()
    if len(folded.nodes) < len(graph.nodes):
        return folded
    return None


def _drop_idle(rewriter: Rewriter, node: Node) -> Replacement:
    if only_lays_out(node) and node.inputs[0].shape == node.shape:
        return node.inputs[0]
    return None


def _plainest_pool(rewriter: Rewriter, node: Node) -> Replacement:
    """A pool of the whole map is global, and an adaptive one with even windows slides."""
    layer, x, y = node.layer, node.input_shapes[0], node.shape
    assert y
    type = node.type.removeprefix("adaptive_")
    if isinstance(layer, Pool):
        kernel = tuple(window.kernel for window in layer.windows(x))
        if kernel != x.spatial or any(map(pads.is_padded, pads.pool_margins(layer, x))):
            return None
    if set(y.spatial) == {1}:
        return rewriter.instead(node, f"global_{type}", node.inputs, keep_dims=True).output
    windows = [window for window in map(lowering.even_windows, x.spatial, y.spatial) if window]
    if isinstance(layer, Pool) or len(windows) < x.spatial_rank:
        return None
    kernel, stride = zip(*windows, strict=True)
    return rewriter.instead(node, type, node.inputs, kernel=kernel, stride=stride).output


def _plainest_reshape(rewriter: Rewriter, node: Node) -> Replacement:
    """A view that keeps the batch is a reshape, and one to flat features a flatten."""
    x, y = node.input_shapes[0], node.shape
    assert y
    if not x.layout or only_lays_out(node):
        return None
    flat = [x.sample.size]
    if x.batched:
        flat.insert(0, x.batch)
    if list(y.dims) == flat and not y.spatial_rank:
        return in_place_of(rewriter, node, rewriter.instead(node, "flatten", node.inputs))
    if node.type == "view" and y.layout and (x.batched, x.batch) == (y.batched, y.batch):
        sample = y.sample
        heir = rewriter.instead(
            node, "reshape", node.inputs, shape=sample.dims, layout=sample.layout
        )
        return heir.output
    return None


def _slice_as_crop(rewriter: Rewriter, node: Node) -> Replacement:
    layer, x = node.layer, node.input_shapes[0]
    assert isinstance(layer, Slice)
    if not x.layout or layer.step != 1:
        return None
    letter, kept = x.layout[axis_position(layer.axis, x)], sliced(layer, x)
    if letter not in x.axes:
        return None
    margin, axis = [(0, 0)] * x.spatial_rank, x.axes.index(letter)
    margin[axis] = kept.start, x.spatial[axis] - kept.stop
    return rewriter.instead(node, "crop", node.inputs, margin=tuple(margin)).output


def _margins_in_numbers(rewriter: Rewriter, node: Node) -> Replacement:
    layer = node.layer
    assert isinstance(layer, Pad | Crop)
    assert node.shape
    if layer.named_axes is not None or not (layer.size or layer.like or node.computed):
        return None
    key = "padding" if node.type == "pad" else "margin"
    changes = {"size": None, key: tuple(layer.margins(node.input_shapes[0], node.shape))}
    return rewriter.instead(node, node.type, node.inputs, **settings_of(node) | changes).output


def _activation_as_key(rewriter: Rewriter, node: Node) -> Replacement:
    """Also where the layout changes in between, and for a prelu."""
    host = _bare_source(rewriter, node)
    if host is None or node.borrowed or node.weights_in_use or not has_default_settings(node):
        return None
    if isinstance(node.layer, Prelu) and host.borrowed:
        return None
    before, after = host.shape, node.shape
    if "softmax" in node.type and not (before and after and extent(before) == extent(after)):
        return None
    rewriter.amend(host, activation=node.type)
    return node.inputs[0]


def _forget_class(rewriter: Rewriter, node: Node) -> None:
    """An import keeps a model's own layers apart. Here they may merge like any others."""
    node.class_name = ""


_RULES = (
    Rewrite((), _forget_class),
    Rewrite((), _drop_idle),
    Rewrite((*_POOLS, *_ADAPTIVE_POOLS), _plainest_pool),
    Rewrite(("view", "reshape"), _plainest_reshape),
    Rewrite(("slice",), _slice_as_crop),
    Rewrite(("pad", "crop"), _margins_in_numbers),
    Rewrite(tuple(FLOPS_PER_VALUE.keys() - {"identity", "clip"}), _activation_as_key),
)


def _inner_sums(graph: Graph) -> set[str]:
    """The sums, products and maxima that are only a part of the next, by name."""
    outputs, inner = set(graph.outputs.values()), set()
    for value, readers in graph.readers().items():
        node = value.producer
        if node.type not in _ASSOCIATIVE or not _is_bare(node) or value in outputs:
            continue
        if len(readers) == 1 and readers[0].type == node.type and value in readers[0].inputs:
            layouts = {x.layout for x in (*node.input_shapes, *readers[0].input_shapes)}
            if len(layouts) == 1:
                inner.add(node.name)
    return inner


def _terms(node: Node, inner: set[str]) -> Iterator[Value]:
    pending = list(reversed(node.inputs))
    while pending:
        x = pending.pop()
        if x.producer.name in inner:
            pending += reversed(x.producer.inputs)
        else:
            yield x


def _merge_sums(inner: set[str], rewriter: Rewriter, node: Node) -> Replacement:
    """Only the outermost takes in the others, or a long sum would take quadratic time."""
    if node.name in inner or not any(x.producer.name in inner for x in node.inputs):
        return None
    settings = settings_of(node) | {"broadcast": True}
    return rewriter.instead(node, node.type, list(_terms(node, inner)), **settings).output


def _merge_concats(rewriter: Rewriter, node: Node) -> Replacement:
    """A concat of concats as one of all their parts: a DenseNet is written either way."""

    def along(concat: Node) -> tuple[str, int]:
        assert concat.shape
        return concat.shape.layout, axis_position(vars(concat.layer)["axis"], concat.shape)

    parts: list[Value] = []
    for x in node.inputs:
        source = x.producer
        if source.type == "concat" and _is_bare(source) and along(source) == along(node):
            parts += source.inputs
        else:
            parts.append(x)
    if not len(node.inputs) < len(parts) <= _MOST_PARTS:
        return None
    return rewriter.instead(node, "concat", parts, **settings_of(node)).output


def _sum_as_average(rewriter: Rewriter, node: Node) -> Replacement:
    line, total = node.layer, rewriter.replaceable(node.inputs[0], "add")
    assert isinstance(line, Rescale)
    if total is None or not _is_bare(total):
        return None
    if (rounded(line.scale), rounded(line.offset)) != (rounded(1 / len(total.inputs)), 0):
        return None
    settings = settings_of(total) | {"activation": line.activation}
    return rewriter.instead(total, "average", total.inputs, **settings).output


def normal_form(graph: Graph) -> Graph:
    """Its layers keep their names, so that a change can be told in the words of the spec."""
    recogniser = Recogniser(graph, _RULES, keeps_unread=lambda _: True)
    recogniser.renames = False
    plain = recogniser.run()
    joins = (
        Rewrite(_ASSOCIATIVE, partial(_merge_sums, _inner_sums(plain))),
        Rewrite(("concat",), _merge_concats),
        Rewrite(("rescale",), _sum_as_average),
    )
    merger = Rewriter(plain, joins)
    merger.renames = False
    return merger.run()
