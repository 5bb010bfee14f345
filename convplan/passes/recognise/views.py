"""Rules for views and transposes: those that cancel, and those that have a plainer name."""

from collections.abc import Sequence
from typing import Any

from convplan.geometry import Dims, inverse
from convplan.graph.formulas import Size
from convplan.graph.nodes import Node, Value
from convplan.graph.stored import Arrangement
from convplan.layers.activation import Activation
from convplan.layers.axes import View
from convplan.layers.base import as_tuple
from convplan.layers.dense import Dense
from convplan.layers.norm import Channelwise
from convplan.layers.reshape import Reshape
from convplan.passes.axis_sizes import ONE, Product, Products, axis_order, multiplied, setting
from convplan.passes.recognise.letters import before_relabelling, layout_of, relabelled, replaced_by
from convplan.passes.rewriter import Replacement, Rewrite, Rewriter, only_relabels, settings_of

RESHAPES = ("view", "reshape", "flatten")
TRANSPOSES = ("transpose", "permute")
_LONGEST_DETOUR = 8


def _pattern(wanted: Products, given: Products = ()) -> Dims | None:
    """A shape that has these sizes at every input size. It may keep those of `given` by a 0."""
    pattern = []
    for position, size in enumerate(wanted):
        if size.is_constant:
            pattern.append(size.factor)
        elif given[position : position + 1] == (size,):
            pattern.append(0)
        elif -1 in pattern:
            return None
        else:
            pattern.append(-1)
    return tuple(pattern)


def _kept_axes(pattern: Sequence[Any]) -> list[int]:
    """Where a view's shape has a 0. Comparing a formula with 0 would record a condition."""
    return [axis for axis, size in enumerate(pattern) if type(size) is int and size == 0]


def _simplify_shape(rewriter: Rewriter, node: Node) -> None:
    """A formula for an axis that is kept is 0, and one for all that is left is -1."""
    if not node.computed:
        return
    sizes = rewriter.sizes
    given, pattern = sizes.of(node.inputs[0]), list(setting(node, "shape"))
    for position, size in enumerate(pattern):
        if isinstance(size, Size) and given[position : position + 1] == (sizes.of_formula(size),):
            pattern[position] = 0
    open_axes = [axis for axis, size in enumerate(pattern) if isinstance(size, Size) or size == -1]
    if len(open_axes) == 1 and sizes.always_fits(node):
        pattern[open_axes[0]] = -1
    rewriter.amend(node, shape=tuple(pattern))


def _drop_idle_view(rewriter: Rewriter, node: Node) -> Replacement:
    """A view that changes no size only changes the letters, if that."""
    x, layout = node.inputs[0], layout_of(node.output)
    if not only_relabels(node):
        if rewriter.sizes.of(x) == rewriter.sizes.of(node.output):
            return relabelled(rewriter, x, layout)
        return None
    source = before_relabelling(x)
    if source is not x or layout_of(x) == layout:
        return relabelled(rewriter, source, layout)
    return None


def _relabel_at_source(rewriter: Rewriter, node: Node) -> Replacement:
    """The view or the transpose before it can give the letters itself."""
    layout = layout_of(node.output)
    if not layout or not only_relabels(node):
        return None
    source = rewriter.replaceable(node.inputs[0], "view", *TRANSPOSES)
    if source is None:
        return None
    if source.type == "view":
        type, settings = "view", settings_of(source)
    else:
        type, settings = "transpose", {"order": axis_order(source)}
    return rewriter.instead(source, type, source.inputs, **settings | {"layout": layout}).output


def _merge_views(rewriter: Rewriter, node: Node) -> Replacement:
    """A view of a view reads the first one's input, unless that one can fail."""
    first, sizes = node.inputs[0].producer, rewriter.sizes
    if only_relabels(node) or first.type not in RESHAPES or not rewriter.is_sound(first):
        return None
    pattern = setting(node, "shape")
    if not only_relabels(first):
        if not sizes.always_fits(first) or _is_plain_flatten(first, node):
            return None
        if sizes.always_fits(node):
            pattern = _pattern(sizes.of(node.output), sizes.of(first.inputs[0]))
        elif _kept_axes(pattern):
            return None
    if pattern is None:
        return None
    layout = layout_of(node.output) or None
    return rewriter.instead(node, "view", first.inputs, shape=pattern, layout=layout).output


def _is_plain_flatten(first: Node, node: Node) -> bool:
    """True where flat features become a map, which reads better from the features."""
    return first.type == "flatten" and len(layout_of(node.output)) > 2


def _as_flatten_or_reshape(rewriter: Rewriter, node: Node) -> Replacement:
    """A view of a tensor with letters that leaves the batch axis alone."""
    x, y = node.input_shapes[0], node.shape
    assert y
    if only_relabels(node) or not x.batched or len(y.dims) < 2:
        return None
    sizes = rewriter.sizes
    given, made = sizes.of(node.inputs[0]), sizes.of(node.output)
    is_flat = len(y.dims) == 2 and y.layout in ("", "NC")
    if not (is_flat or y.batched) or not _keeps_batch(node, given, made):
        return None
    if sizes.always_fits(node) and made[0] == given[0]:
        pattern = (-1,) if is_flat else _pattern(made[1:])
    else:
        pattern = _plain_sizes(setting(node, "shape")[1:], made[1:])
    if pattern is None:
        return None
    if pattern == (-1,):
        return replaced_by(rewriter, node, "flatten", node.inputs)
    layout = None
    if not is_flat and y.layout != x.layout:
        layout = y.sample.layout
    return replaced_by(rewriter, node, "reshape", node.inputs, shape=pattern, layout=layout)


def _as_reshape_by_formulas(rewriter: Rewriter, node: Node) -> Replacement:
    """A view that keeps the batch axis, as a reshape that spells out the other sizes it keeps."""
    x, y = node.inputs[0], node.shape
    pattern = setting(node, "shape") or ()
    kept = _kept_axes(pattern)
    if not (y and y.batched and node.input_shapes[0].batched and 0 in kept):
        return None
    sizes = list(pattern)
    for axis in kept:
        sizes[axis] = rewriter.size(x, axis)
    shape, layout = tuple(sizes[1:]), y.sample.layout
    return rewriter.instead(node, "reshape", [x], shape=shape, layout=layout).output


RESHAPE_BY_FORMULAS = Rewrite(("view",), _as_reshape_by_formulas)
"""Harder to read than the view, so it is not among the RULES."""


def _keeps_batch(node: Node, given: Products, made: Products) -> bool:
    """`view(-1, 400)` counts where it keeps the batch now.

    As a reshape it refuses the other sizes, at which it would have mixed up the samples.
    """
    assert isinstance(node.layer, View)
    assert node.layer.shape
    assert node.shape
    is_free = node.layer.shape[0] == -1 and all(size.is_constant for size in made[1:])
    return made[0] == given[0] or (is_free and node.shape.dims[0] == node.input_shapes[0].batch)


def _plain_sizes(pattern: Sequence[Any], made: Products) -> Dims | None:
    """A view's sizes for a reshape, which has no 0."""
    plain = []
    for asked, size in zip(pattern, made, strict=True):
        if type(asked) is int and asked == -1:
            plain.append(-1)
        elif size.is_constant:
            plain.append(size.factor)
        else:
            return None
    return tuple(plain)


def _failed_flatten(rewriter: Rewriter, node: Node) -> Replacement:
    """`view(-1, 400)` on a map of another size fails as a reshape too, with a plainer message."""
    assert isinstance(node.layer, View)
    x, pattern = before_relabelling(node.inputs[0]), node.layer.shape or ()
    if node.shape or node.computed or not x.shape or not x.shape.batched:
        return None
    if len(pattern) != 2 or pattern[0] > 0 or pattern[1] < 1:
        return None
    return rewriter.instead(node, "reshape", [x], shape=pattern[1:]).output


def _flatten_before_dense(rewriter: Rewriter, node: Node) -> Replacement:
    """A reshape to the features that a dense layer checks anyway is a flatten."""
    assert isinstance(node.layer, Dense)
    source = rewriter.replaceable(node.inputs[0], "reshape")
    if source is None or source.computed or not isinstance(source.layer, Reshape):
        return None
    if source.layer.shape != (node.layer.in_features,) or source.layer.layout:
        return None
    flat = rewriter.instead(source, "flatten", source.inputs).output
    return rewriter.instead(node, "dense", [flat], **settings_of(node)).output


def _merge_transposes(rewriter: Rewriter, node: Node) -> Replacement:
    x, order = before_relabelling(node.inputs[0]), axis_order(node)
    unmoved, layout = tuple(range(len(order))), layout_of(node.output)
    if x.producer.type in TRANSPOSES and x.shape:
        first = axis_order(x.producer)
        both = tuple(first[position] for position in order)
        if both == unmoved or (rewriter.is_read_once(x) and rewriter.is_read_once(node.inputs[0])):
            x, order = x.producer.inputs[0], both
    if order == unmoved:
        return relabelled(rewriter, x, layout)
    given = node.inputs[0]
    if x is given or (layout_of(given) and x is before_relabelling(given)):
        return None
    return replaced_by(rewriter, node, "transpose", [x], order=order, layout=layout or None)


def _as_permute(rewriter: Rewriter, node: Node) -> Replacement:
    x, y, order = node.input_shapes[0], node.shape, axis_order(node)
    if not (y and x.batched and y.batched and order[0] == 0):
        return None
    moved = "".join(x.layout[position] for position in order[1:])
    if moved != y.sample.layout:
        settings = {"order": moved, "layout": y.sample.layout}
    elif x.axes == y.axes:
        settings = {"layout": moved}
    else:
        settings = {"order": moved}
    return rewriter.instead(node, "permute", node.inputs, **settings).output


def _skip_detour(rewriter: Rewriter, node: Node) -> Replacement:
    """Layers that go by letters need no permute before them and none back after them."""
    steps: list[Node] = []
    x = node.inputs[0]
    while len(steps) < _LONGEST_DETOUR and (step := rewriter.replaceable(x, x.producer.type)):
        if not _goes_by_letters(step):
            break
        steps.append(step)
        x = step.inputs[0]
    first = x.producer
    if not steps or first.type != "permute" or not _only_moves_channels(first):
        return None
    if not _only_moves_channels(node) or layout_of(first.inputs[0]) != layout_of(node.output):
        return None
    y = first.inputs[0]
    for step in reversed(steps):
        y = _in_other_layout(rewriter, step, y)
    return y


def _only_moves_channels(node: Node) -> bool:
    x, y = node.input_shapes[0], node.shape
    moved = "".join(x.layout[position] for position in axis_order(node))
    return y is not None and moved == y.layout and x.axes == y.axes


def _goes_by_letters(node: Node) -> bool:
    layer = node.kind
    if len(node.inputs) != 1 or node.borrowed or node.weights_in_use or node.computed:
        return False
    if as_tuple(layer.named_axes or "C") != ("C",):
        return False
    if isinstance(layer, Dense):
        kernel = node.claims.get("kernel")
        return kernel is None or kernel.arrangement.split is None
    if getattr(layer, "slopes", None) == "value" or layer.named_axes == 0:
        return False
    return isinstance(layer, Activation | Channelwise) or node.type == "dropout"


def _in_other_layout(rewriter: Rewriter, node: Node, x: Value) -> Value:
    """The layer again, on a tensor whose channels are at the other end."""
    if node.type != "dense":
        return rewriter.instead(node, node.type, [x], **settings_of(node)).output
    axis = None if layout_of(x).endswith("C") else "C"
    heir = rewriter.instead(node, "dense", [x], **settings_of(node) | {"axis": axis})
    if kernel := node.claims.get("kernel"):  # its units are at the other end too
        order = None if kernel.arrangement.order == (1, 0) else (1, 0)
        heir.claims = {
            **node.claims,
            "kernel": kernel._replace(arrangement=Arrangement(order=order)),
        }
    return heir.output


def _as_shuffle(rewriter: Rewriter, node: Node) -> Replacement:
    """A view that splits axes, a transpose, and a view that joins them again."""
    middle = before_relabelling(node.inputs[0]).producer
    if only_relabels(node) or middle.type not in TRANSPOSES:
        return None
    first = before_relabelling(middle.inputs[0]).producer
    if first.type not in RESHAPES or not layout_of(first.inputs[0]).startswith("N"):
        return None
    x, sizes = first.inputs[0], rewriter.sizes
    split, order = sizes.of(first.output), axis_order(middle)
    given, made = sizes.of(x), sizes.of(node.output)
    at = layout_of(x).index("C")
    if made == given and _shuffles_channels(given, split, order, at):
        type, settings = "channel_shuffle", {"groups": split[at].factor}
    elif at == 1 and _weaves(given, split, order, made):
        type, settings = "pixel_shuffle", {"scale": split[2].factor}
    elif at == 1 and _weaves(made, sizes.of(middle.output), inverse(order), given):
        type, settings = "pixel_unshuffle", {"scale": split[-1].factor}
    else:
        return None
    return replaced_by(rewriter, node, type, [x], **settings)


def _shuffles_channels(given: Products, split: Products, order: Dims, at: int) -> bool:
    swapped = (*range(at), at + 1, at, *range(at + 2, len(given) + 1))
    joined = (*split[:at], multiplied(split[at : at + 2]), *split[at + 2 :])
    return order == swapped and joined == given and split[at].is_constant


def _weaves(small: Products, split: Products, order: Dims, large: Products) -> bool:
    """Whether the three steps lead from a small map to a large one, as a pixel shuffle does."""
    rank = len(small) - 2
    woven = (0, 1, *(axis + step for axis in range(2, rank + 2) for step in (rank, 0)))
    if rank < 1 or order != woven:
        return False
    batch, channels, scale = split[:3]
    cell: list[Product] = [scale] * rank
    return (
        scale.is_constant
        and scale != ONE
        and split[2:] == (*cell, *small[2:])
        and small[:2] == (batch, multiplied([channels, *cell]))
        and large == (batch, channels, *(multiplied([size, scale]) for size in small[2:]))
    )


RULES = (
    Rewrite(("view",), _failed_flatten, needs_shapes=False),
    Rewrite(("view",), _simplify_shape),
    Rewrite(("view",), _as_shuffle),
    Rewrite(("view",), _drop_idle_view),
    Rewrite(("view",), _relabel_at_source),
    Rewrite(("view",), _merge_views),
    Rewrite(("view",), _as_flatten_or_reshape),
    Rewrite(("dense",), _flatten_before_dense),
    Rewrite(TRANSPOSES, _merge_transposes),
    Rewrite(("transpose",), _as_permute),
    Rewrite(("permute",), _skip_detour),
)
