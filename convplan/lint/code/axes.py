"""Advice where a layer gets the right values, but on other axes than it reads."""

import math

from convplan.geometry import Shape, one_or_all
from convplan.graph.nodes import Node, Role
from convplan.lint import causes
from convplan.lint.code.model import Explanation, Fault, Suggestion
from convplan.lint.code.wording import (
    appended,
    both,
    opened,
    permutation,
    put_before,
    rewritten,
    set_keys,
)
from convplan.text import dims


def _reads_last_axis(node: Node) -> bool:
    return node.kind.is_recurrent or node.type in ("dense", "layer_norm", "rms_norm", "attention")


def _gives_channels_last(node: Node) -> bool:
    return node.type == "embedding" or _reads_last_axis(node)


def _flatten(fault: Fault) -> Suggestion:
    in_forward = appended(fault.written, ".flatten(1)")
    return in_forward if in_forward.edits else put_before(fault.written, "Flatten()")


def dense_on_map(fault: Fault) -> Explanation | None:
    """A Linear reads the last axis of what should have been flattened or pooled."""
    x, declared = fault.x, fault.declared
    if fault.node.type != "dense" or x is None or declared is None or len(x.dims) < 3:
        return None
    written, features = fault.written, math.prod(x.dims[1:])
    notes = [f"it gets {x}, and a Linear reads only the last axis"]
    is_map = x.channels_first or (len(x.dims) == 4 and x.dims[1] in (1, 3))
    if features == declared:
        suggestions = [opened("flatten first: ", _flatten(fault))]
    elif is_map and x.dims[1] == declared:
        suggestions = _by_channel(fault, x)
    elif is_map:
        wider = set_keys(written, {"in_features": str(features)})
        if written.edits_for({"in_features": ""}) is not None:
            wider = wider._replace(words=f"give it in_features={features}")
        suggestions = [opened("flatten first: ", both(_flatten(fault), wider))]
    else:
        return None
    return Explanation(suggestions, written.direct_call, notes)


def _by_channel(fault: Fault, x: Shape) -> list[Suggestion]:
    """The Linear is made for the channels."""
    rank = len(x.dims)
    pooled = appended(fault.written, f".mean({one_or_all(range(2, rank))})")
    if not pooled.edits:
        pooled = put_before(fault.written, f"AdaptiveAvgPool{rank - 2}d(1)", "Flatten()")
    moved = permutation([0, *range(2, rank), 1])
    return [
        opened("pool the map first: ", pooled),
        Suggestion(f"pass it x{moved} for a result at each position"),
    ]


def channels_elsewhere(fault: Fault) -> Explanation | None:
    """The size that a layer is made for stands at the other end of the tensor."""
    x, declared, node = fault.x, fault.declared, fault.node
    given = fault.model.given_to(node)
    if x is None or declared is None or len(x.dims) < 3 or not given:
        return None
    rank = len(x.dims)
    to_last, to_first = [0, *range(2, rank), 1], [0, rank - 1, *range(1, rank - 1)]
    maker = next(filter(_decides_axes, causes.nearby_layers(given[0])), None)
    made_by = maker.type if maker else "input"
    if _reads_last_axis(node):
        if x.dims[1] != declared or (maker and _gives_channels_last(maker)):
            return None
        order, back, where = to_last, to_first, "the last axis"
        other_norm = f"nn.GroupNorm(1, {declared})"
    else:
        is_picture = rank > 3 and x.dims[1] in causes.PICTURE_CHANNELS
        if x.dims[-1] != declared or "conv" in made_by or is_picture:
            return None
        order, back, where = to_first, to_last, "axis 1"
        other_norm = f"nn.LayerNorm({declared})"
    moved = appended(fault.written, permutation(order))
    suggestions = [moved]
    if node.type.endswith("_norm"):
        call = fault.written.called
        if moved.edits and call:
            edits = [*moved.edits, call.after(permutation(back))]
            moved = rewritten(call, edits)
        else:
            moved = Suggestion(f"{moved.words}, and call {permutation(back)} on the result")
        suggestions = [moved, Suggestion(f"use {other_norm}")]
    suggestions[0] = opened(f"it looks for its {declared} on {where}: ", suggestions[0])
    # A series has more steps than features far more often than the reverse.
    if node.kind.is_recurrent and made_by == "input" and declared > x.dims[-1]:
        resized = set_keys(fault.written, {"in_channels": str(x.dims[-1])})
        opening = "input_size counts the features of one step, and not the steps: "
        return Explanation([opened(opening, resized), moved])
    return Explanation(suggestions, fault.written.called)


def _decides_axes(node: Node) -> bool:
    """True for a layer that says where the channels are, or that moves them."""
    if node.type == "view":
        return node.kind.new_shape is not None
    return node.type in ("conv", "conv_transpose", "transpose") or _gives_channels_last(node)


def no_channel_axis(fault: Fault) -> Explanation | None:
    """A convolution for one channel gets a layer's result, and takes its samples for channels."""
    x, model = fault.x, fault.model
    if fault.node.type != "conv" or fault.declared != 1 or x is None or x.batched:
        return None
    if not model.inputs or x.dims[0] != model.inputs[0][0]:
        return None
    if not any(map(_gives_channels_last, causes.nearby_layers(fault.node.inputs[0]))):
        return None
    suggestion = opened("it has no channel axis: ", appended(fault.written, ".unsqueeze(1)"))
    return Explanation([suggestion], fault.written.called, explains_the_rest=True)


def global_pool(fault: Fault) -> list[Suggestion]:
    """For a Linear that is made for a backbone's channels, and gets them at several positions."""
    if fault.node.type != "dense" or not fault.model.is_torch:
        return []
    tensor = causes.last_map(fault.node.inputs[0])
    x = tensor.shape
    if x is None or not x.spatial_rank or x.channels != fault.declared:
        return []
    adaptive = f"AdaptiveAvgPool{x.spatial_rank}d(1)"
    written = fault.model.written(tensor.producer)
    if tensor.producer.type == "avg_pool" and written.is_editable:
        edits = []
        if made := written.constructor:
            edits.append(made.replaced(made.text.partition(made.callee)[0] + adaptive))
        return [Suggestion(f"make {written.label} an nn.{adaptive}, which suits any size", edits)]
    if not fault.model.written(causes.channel_source(tensor).producer).is_editable:
        return [Suggestion(f"pool the map with nn.{adaptive} before it is flattened")]
    return []


def squeezed_batch(fault: Fault) -> Explanation | None:
    """`squeeze()` without an axis takes the batch axis too, where the batch has one sample."""
    model = fault.model
    if not model.inputs or model.inputs[0][0] != 1:
        return None
    for node in reversed(model.trace.graph.nodes):
        written = model.written(node)
        if written.origin.operator != "squeeze":
            continue
        call = written.own_call
        if call and call.text.endswith("squeeze()") and (x := node.inputs[0].shape):
            if model.sound_at(model.with_batch(2)) is None:
                return None
            axes = tuple(axis for axis in range(1, len(x.dims)) if x.dims[axis] == 1)
            edit = call.with_keyword("dim", str(one_or_all(axes)))
            edits = [edit] if edit else []
            words = f"squeeze() also removes a batch axis of 1: write {call.with_edits(edits)}"
            return Explanation([Suggestion(words, edits)], call, explains_the_rest=True)
    return None


def wrong_rank(fault: Fault) -> Explanation | None:
    """A layer for one number of axes gets another."""
    module, x = fault.written.module, fault.x
    is_about_rank = (
        fault.found.rule == "rank-mismatch" or "D input" in fault.text or "D instead" in fault.text
    )
    if module is None or x is None or not is_about_rank:
        return None
    rank, name = len(x.dims), module.class_name
    if name in ("LSTM", "GRU", "RNN") and rank == 4:
        features = x.dims[1] * x.dims[2]
        steps = appended(fault.written, ".flatten(1, 2).transpose(1, 2)")
        words = f"{steps.words}, which is {dims((x.dims[0], x.dims[3], features))}"
        suggestion = Suggestion(f"make the map a sequence of columns: {words}", steps.edits)
        return Explanation([suggestion], fault.written.called)
    if not name.endswith(("1d", "2d", "3d")):
        return None
    spatial = rank - 2
    if "Norm" in name:
        spatial = max(spatial, 1)  # BatchNorm1d takes flat features too
    if not 1 <= spatial <= 3:
        return Explanation(
            [_as_map(fault, x, module.in_channels, int(name[-2]))], fault.written.called
        )
    other, made = f"{name[:-2]}{spatial}d", fault.written.constructor
    edits = []
    if made and made.span.line == made.span.end_line:
        edits.append(made.replaced(made.text.replace(name, other, 1)))
    suggestions = [Suggestion(f"use nn.{other} for a tensor of {x}", edits)]
    if rank == 5 and fault.node.inputs[0].role is Role.INPUT:
        by_frame = Suggestion("pass x.flatten(0, 1) to take each frame as a sample")
        if x.dims[2] in (1, 3):  # the channels of pictures, behind the frames
            suggestions.insert(0, by_frame)
        else:
            suggestions.append(by_frame)
    return Explanation(suggestions, made)


def _as_map(fault: Fault, x: Shape, channels: int | None, spatial_rank: int) -> Suggestion:
    """A decoder's flat features, as the square map that its first convolution is made for."""
    if channels and len(x.dims) == 2:
        side = round((x.dims[1] / channels) ** (1 / spatial_rank))
        if channels * side**spatial_rank == x.dims[1]:
            sizes = ", ".join(map(str, [channels, *[side] * spatial_rank]))
            return opened("it needs a map: ", appended(fault.written, f".view(-1, {sizes})"))
    return Suggestion(
        f"it needs a map, so reshape the {x} tensor to (batch, channels, …) before it"
    )


def no_such_axis(fault: Fault) -> Explanation | None:
    """A `dim` past the last one."""
    x, written = fault.x, fault.written
    if fault.found.rule != "unknown-axis" or x is None or not x.dims:
        return None
    opening = f"the dims of {x} count from 0 to {len(x.dims) - 1}"
    if "softmax" not in fault.node.type:
        return Explanation([Suggestion(opening)], written.argument("axis"))
    classes = len(x.dims) - 1
    if x.channels_first and x.batched:
        classes = 1
    suggestion = opened(f"{opening}: ", set_keys(written, {"axis": str(classes)}))
    return Explanation([suggestion], written.argument("axis"))
