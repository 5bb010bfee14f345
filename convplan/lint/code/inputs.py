"""Advice where the model is sound, and its input is not what it was made for.

Each guess is tried by reading the model again.
"""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from convplan.geometry import Dims
from convplan.graph.code import Trace
from convplan.graph.nodes import Role
from convplan.layers.sliding import Sliding
from convplan.lint import causes
from convplan.lint.code.model import CodeModel, Explanation, Fault, Suggestion, first_output
from convplan.lint.code.wording import appended, opened, permutation
from convplan.text import dims

_USUAL_SIDES = (28, 32, 48, 64, 96, 112, 128, 150, 160, 192, 224, 227, 256, 299, 384, 448, 512)


class _Form(NamedTuple):
    """The input in another form, and the method calls that give it."""

    dims: Dims
    method: str
    cause: str
    is_callers: bool = False  # it is for the caller to mend, and not for `forward`


def wrong_form(fault: Fault) -> Explanation | None:
    """The input lacks an axis, has one too many, or has its axes in another order."""
    model = fault.model
    if len(model.inputs) != 1 or not model.is_torch or not _is_first(fault):
        return None
    readings = [(form, model.at([form.dims])) for form in _forms(fault, model.inputs[0])]
    working = [(form, trace) for form, trace in readings if trace and _gets_past(trace, fault)]
    if not working:
        return None
    form, _ = min(working, key=lambda pair: len(pair[1].graph.errors))
    suggestion = Suggestion(f"pass x{form.method}, which is {dims(form.dims)}")
    at = None
    if not form.is_callers:
        at = fault.written.called
        in_forward = appended(fault.written, form.method)
        if in_forward.edits and _reads_the_input(fault):
            suggestion = in_forward
    return Explanation([opened(f"{form.cause}: ", suggestion)], at, explains_the_rest=True)


def no_channel_axis(fault: Fault) -> Explanation | None:
    """A Keras convolution gets grey pictures, or plain series, without a last axis of 1."""
    x = fault.x
    if fault.found.rule != "rank-mismatch" or x is None or not _reads_the_input(fault):
        return None
    if not fault.written.module or f"{len(x.dims) - 1}D" not in fault.written.module.class_name:
        return None
    words = f"the input has no channel axis: pass x[..., None], which is {dims((*x.dims, 1))}"
    one_sample = f"give {dims((1, *x.dims))} if {dims(x.dims)} is one sample"
    return Explanation([Suggestion(words), Suggestion(one_sample)])


def _is_first(fault: Fault) -> bool:
    """Whether no layer before this one has failed."""
    failed = {found.layer for found in fault.model.graph.errors}
    first = next((node for node in fault.model.graph.nodes if node.name in failed), None)
    return first is fault.node


def _reads_the_input(fault: Fault) -> bool:
    return any(tensor.role is Role.INPUT for tensor in fault.model.given_to(fault.node)[:1])


def _forms(fault: Fault, x: Dims) -> Iterator[_Form]:
    rank, is_unbatched = len(x), _first_window_lacks_batch(fault.model)
    has_wrong_rank = fault.found.rule == "rank-mismatch" or bool(
        re.search(r"\d-?D|[Dd]imension|values to unpack", fault.text)
    )
    if _reads_the_input(fault) and _lacks_features(fault, x):
        yield _Form((*x, 1), ".unsqueeze(-1)", "the input has no axis for the features")
    if rank == 5 and fault.declared == x[2]:
        moved = (x[0], x[2], x[1], *x[3:])
        yield _Form(moved, ".transpose(1, 2)", "the input has its frames before its channels")
    no_batch = "the input has no batch axis"
    looks_like_one_sample = rank == 1 or (rank == 3 and x[0] in (1, 3))
    if is_unbatched or has_wrong_rank or looks_like_one_sample:
        yield _Form((1, *x), ".unsqueeze(0)", no_batch, is_callers=True)
    if (is_unbatched or has_wrong_rank) and rank > 1:
        yield _Form((x[0], 1, *x[1:]), ".unsqueeze(1)", "the input has no channel axis")
        yield _Form((1, 1, *x), "[None, None]", f"{no_batch} and no channel axis", is_callers=True)
    if _may_have_channels_last(fault, x):
        order = (0, rank - 1, *range(1, rank - 1))
        if not is_unbatched:
            moved = tuple(x[axis] for axis in order)
            yield _Form(moved, permutation(order), "the input has its channels last")
        if rank == 3:
            cause = f"{no_batch}, and has its channels last"
            yield _Form((1, x[2], *x[:2]), ".permute(2, 0, 1).unsqueeze(0)", cause, is_callers=True)
    if has_wrong_rank and 1 in x[1:]:
        axis = x.index(1, 1)
        yield _Form(x[:axis] + x[axis + 1 :], f".squeeze({axis})", "the input has an axis too many")
    if has_wrong_rank and rank == 2 and _reads_the_input(fault):
        yield _Form((*x, 1, 1), "[:, :, None, None]", "the input has no height and width")
        for channels in (1, 3):
            side = math.isqrt(x[1] // channels)
            if channels * side * side == x[1]:
                sizes = f"-1, {channels}, {side}, {side}"
                yield _Form((x[0], channels, side, side), f".view({sizes})", "the input is flat")


def _first_window_lacks_batch(model: CodeModel) -> bool:
    for node in model.graph.nodes:
        if isinstance(node.layer, Sliding):
            x = node.inputs[0].shape
            return x is not None and not x.batched
    return False


def _lacks_features(fault: Fault, x: Dims) -> bool:
    """True where a layer for one feature gets a plain series of numbers."""
    if len(x) == 1:
        return fault.declared == 1
    return len(x) == 2 and "Expected 1, got" in fault.text


def _may_have_channels_last(fault: Fault, x: Dims) -> bool:
    if len(x) < 3 or not fault.node.inputs:
        return len(x) == 4 and x[-1] in causes.PICTURE_CHANNELS
    if len(x) > 3 and x[-1] in causes.PICTURE_CHANNELS and x[1] > 4:
        return True
    is_picture = len(x) > 3 and x[1] in causes.PICTURE_CHANNELS
    comes_from_input = causes.channel_source(fault.node.inputs[0]).role is Role.INPUT
    return comes_from_input and fault.declared == x[-1] and not is_picture


def _gets_past(trace: Trace, fault: Fault) -> bool:
    """Whether another reading has no error, or only one that is later and about a layer's size."""
    if not trace.graph.errors:
        return True
    first = trace.graph.errors[0]
    names = [node.name for node in trace.graph.nodes]
    is_about_width = first.rule in ("features-mismatch", "channels-mismatch")
    if fault.node.type == "dense" or not is_about_width or first.layer not in names:
        return False
    return fault.node.name in names[: names.index(first.layer)]


def runs_at(model: CodeModel, inputs: Sequence[Dims]) -> bool:
    """Whether the model runs on these inputs, and gives one entry for each sample."""
    trace = model.sound_at(inputs)
    if trace is None:
        return False
    output = first_output(trace).shape
    return output is not None and inputs[0][0] in output.dims[:2]


def size_that_works(model: CodeModel, hint: str = "") -> list[Suggestion]:
    """A usual size of picture at which the model runs. The numbers in `hint` are tried first."""
    if len(model.inputs) != 1 or len(model.inputs[0]) != 4 or not model.is_torch:
        return []
    batch, channels, height, _ = model.inputs[0]
    hinted = [int(number) for number in re.findall(r"\b\d{2,4}\b", hint)]
    for side in dict.fromkeys([*hinted, *sorted(_USUAL_SIDES, key=lambda n: abs(n - height))]):
        if runs_at(model, [(batch, channels, side, side)]):
            return [Suggestion(f"use an input of {side}×{side}")]
    return []
