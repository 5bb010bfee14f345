"""Rules that give tensors their letters.

A rule must keep a tensor's shape, letters included. So one that finds letters for a tensor adds a
view that takes them off again. That view then moves down the graph, past each layer that means the
same with letters, until it meets the view that would have put them on.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from convplan.geometry import inverse, is_layout, layout_for
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, Value
from convplan.layers.activation import Activation, Prelu
from convplan.layers.base import as_tuple, axis_position
from convplan.layers.functions import Function
from convplan.layers.merge import Concat, Elementwise
from convplan.layers.norm import Channelwise, LayerNorm, Rescale
from convplan.layers.resize import Pad
from convplan.passes.axis_sizes import ONE, axis_order, is_computed
from convplan.passes.rewriter import Replacement, Rewrite, Rewriter, only_relabels, settings_of

_ALONG_AN_AXIS = (
    "softmax", "log_softmax", "layer_norm", "rms_norm", "slice", "split", "gather", "roll", "flip",
    "cumsum", "top_k", "normalize", "pad", "concat", "reduce_sum", "reduce_mean", "reduce_max",
    "reduce_min", "reduce_product", "reduce_any", "reduce_all", "logsumexp", "variance", "argmax",
    "argmin",
)  # fmt: skip
_BLIND_TO_LETTERS = ("matmul", "einsum", "stack", "dot_product_attention", "opaque")


def layout_of(value: Value) -> str:
    return value.shape.layout if value.shape else ""


def relabelled(rewriter: Rewriter, value: Value, layout: str) -> Value:
    """The tensor with these letters, or with none."""
    if value.shape is None or value.shape.layout == layout:
        return value
    return rewriter.layer("view", [value], layout=layout or None)


def in_place_of(rewriter: Rewriter, node: Node, heir: Node) -> list[Value]:
    """The outputs of `heir`, with the letters that those of `node` have."""
    pairs = zip(node.outputs, heir.outputs, strict=True)
    return [relabelled(rewriter, new, layout_of(old)) for old, new in pairs]


def replaced_by(
    rewriter: Rewriter, node: Node, type: str, inputs: Sequence[Value], **settings: Any
) -> list[Value]:
    """Add a layer `instead` of this one, and return its outputs with the old letters."""
    return in_place_of(rewriter, node, rewriter.instead(node, type, inputs, **settings))


def before_relabelling(value: Value) -> Value:
    while only_relabels(value.producer) and value.shape:
        value = value.producer.inputs[0]
    return value


def with_its_letters(value: Value) -> Value:
    """The tensor as it was before a view took its letters off."""
    return value if layout_of(value) else before_relabelling(value)


def means_the_same(node: Node, layout: str) -> bool:
    """Whether a layer that reads a tensor without letters could read it with these as well."""
    layer = node.layer
    if isinstance(layer, Elementwise | Concat | Function):
        return True
    if len(node.inputs) != 1 or is_computed(node, "axis"):
        return False
    ends_in_channels = layout.endswith("C")
    if isinstance(layer, Pad):
        return layer.axis is not None
    if isinstance(layer, Prelu):
        return layer.slopes == "one" or (layer.slopes == "channel" and ends_in_channels)
    if isinstance(layer, LayerNorm):
        return ends_in_channels or layer.in_channels is None
    if isinstance(layer, Rescale) and layer.in_channels is None:
        return ends_in_channels or tuple not in (type(layer.scale), type(layer.offset))
    if isinstance(layer, Channelwise) or node.type in ("dense", "channel_shuffle"):
        return ends_in_channels and node.type not in ("group_norm", "instance_norm")
    is_plain = isinstance(layer, Activation) or node.type in ("identity", "dropout", "cast")
    return is_plain or node.type in _ALONG_AN_AXIS


def wanted_letters(graph: Graph) -> dict[str, str]:
    """For tensors without letters, by name: those that a later layer reads them by."""
    wanted: dict[str, str] = {}
    for node in reversed(graph.nodes):
        bare = [x for x in node.inputs if x.shape and not x.shape.layout and not x.is_stored]
        if not bare or node.shape is None:
            continue
        layout = node.shape.layout or wanted.get(node.output.name, "")
        if not layout:
            continue
        if node.type == "transpose":
            layout = "".join(layout[position] for position in inverse(axis_order(node)))
        elif not only_relabels(node) and not means_the_same(node, layout):
            continue
        for x in bare:
            if x.shape and len(x.shape.dims) == len(layout) and is_layout(layout):
                wanted[x.name] = layout
    return wanted


def letters_for_samples(graph: Graph) -> dict[str, str]:
    """Letters for each view and transpose that has none, and that leaves the batch axis first.

    They end in C, since the last axis of a tensor without letters serves as its channels.
    """
    wanted: dict[str, str] = {}
    for node in graph.nodes:
        y = node.shape
        if node.type not in ("view", "transpose") or y is None or y.layout:
            continue
        keeps_first = node.type == "view" or axis_order(node)[0] == 0
        if keeps_first and 2 <= len(y.dims) <= 5 and y.dims[0] == 1:
            wanted[node.name] = "N" + layout_for(len(y.dims) - 1, first=False)
    return wanted


def name_axes(wanted: Mapping[str, str], rewriter: Rewriter, node: Node) -> Replacement:
    """A view or a transpose gives its result the letters that are wanted of it."""
    if layout_of(node.output) or only_relabels(node) or node.inputs[0].is_stored:
        return None
    layout = wanted.get(node.name) or _regrouped_positions(rewriter, node)
    if not layout:
        return None
    settings = settings_of(node) | {"layout": layout}
    return replaced_by(rewriter, node, node.type, node.inputs, **settings)


def _regrouped_positions(rewriter: Rewriter, node: Node) -> str:
    """The letters of a view that keeps a map's batch and channels, as when it becomes tokens."""
    x, y = node.input_shapes[0], node.shape
    if node.type != "view" or not (y and x.batched and x.spatial_rank and 3 <= len(y.dims) <= 5):
        return ""
    given, made = rewriter.sizes.of(node.inputs[0]), rewriter.sizes.of(node.output)
    channels = 1 if x.channels_first else -1
    if (given[0], given[channels]) != (made[0], made[channels]):
        return ""
    return "N" + layout_for(len(y.dims) - 1, x.channels_first, x.axes)


def _keep_letters(rewriter: Rewriter, node: Node) -> Replacement:
    """A layer reads its inputs as they were before their letters were taken off."""
    if not any(x.producer.type == "view" for x in node.inputs):
        return None
    inputs = [with_its_letters(x) for x in node.inputs]
    if node.type not in _BLIND_TO_LETTERS:
        inputs = _in_one_layout(node, inputs)
    if inputs == list(node.inputs):
        return None
    settings = settings_of(node)
    if node.type in _ALONG_AN_AXIS and not any(map(layout_of, node.inputs)):
        settings["axis"] = _by_position(vars(node.layer)["axis"])
    if isinstance(node.layer, Elementwise) and _stretches(rewriter, inputs):
        settings["broadcast"] = True
    return replaced_by(rewriter, node, node.type, inputs, **settings)


def _by_position(axes: object) -> object:
    """An `axis` of a tensor without letters, with -1 for C, so that letters can't change it."""
    if isinstance(axes, tuple):
        return tuple(map(_by_position, axes))
    return -1 if axes == "C" else axes


def _in_one_layout(node: Node, candidates: Sequence[Value]) -> list[Value]:
    """Those of the tensors with letters that the layer can read in place of its own inputs."""
    if own := [layout_of(x) for x in node.inputs if layout_of(x)]:
        layout = own[0]
    else:
        layout = max(map(layout_of, candidates), key=len)
    rank = max((len(x.dims) for x in node.input_shapes), default=0)
    if not layout or len(layout) != rank or not means_the_same(node, layout):
        return list(node.inputs)
    inputs = list(node.inputs)
    for position, candidate in enumerate(candidates):
        if layout_of(candidate) == layout:
            inputs[position] = candidate
    return inputs


def _stretches(rewriter: Rewriter, inputs: Sequence[Value]) -> bool:
    """Whether tensors with letters differ in size, or would in a larger batch."""
    lettered = [x for x in inputs if layout_of(x)]
    sizes = {x.shape.dims for x in lettered if x.shape}
    fixed_ones = {tuple(size == ONE for size in rewriter.sizes.of(x)) for x in lettered}
    return len(sizes) > 1 or len(fixed_ones) > 1


def _axes_as_letters(rewriter: Rewriter, node: Node) -> None:
    axes = vars(node.layer)["axis"]
    x = node.shape if node.type == "concat" else node.input_shapes[0]
    if axes is None or x is None or not x.layout or is_computed(node, "axis"):
        return
    letters = tuple(x.layout[axis_position(axis, x)] for axis in as_tuple(axes))
    if "N" in letters:
        return
    if len(letters) > 1 or (node.type == "pad" and isinstance(axes, tuple)):
        rewriter.amend(node, axis=letters)
    else:
        rewriter.amend(node, axis=letters[0])


def _embed_ids(rewriter: Rewriter, node: Node) -> Replacement:
    """An embedding reads an input of ids as it is declared, with its one channel."""
    ids, view = node.input_shapes[0], node.inputs[0].producer
    if view.type != "view" or ids.layout or settings_of(view) != {"shape": (0,) * len(ids.dims)}:
        return None
    declared = view.input_shapes[0]
    if declared.dims != (*ids.dims, 1) or not declared.layout.endswith("C"):
        return None
    return replaced_by(rewriter, node, "embedding", view.inputs, **settings_of(node))


RULES = (
    Rewrite((), _keep_letters, needs_shapes=False),
    Rewrite(_ALONG_AN_AXIS, _axes_as_letters),
    Rewrite(("embedding",), _embed_ids),
)
