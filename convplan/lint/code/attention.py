"""Causes of what PyTorch's attention layers raise, of which it says only the sizes."""

import math
import re

from convplan.graph.code import Raised
from convplan.lint.code.model import Explanation, Fault, Suggestion
from convplan.lint.code.wording import set_keys
from convplan.text import dims, listed

_MOST_HEADS = 32


def mask_on_other_axes(fault: Fault) -> Explanation | None:
    raised, x = fault.written.origin.raised, fault.x
    if raised is None or x is None or len(x.dims) != 3 or "mask" not in raised.text:
        return None
    steps, samples = x.dims[:2] if raised.has_steps_first else x.dims[1::-1]
    takes = f"it takes {x} for {samples} samples of {steps} steps"
    given = re.search(r"2D attn_mask is torch.Size\(\[(\d+), (\d+)\]\)", raised.text)
    mask = tuple(map(int, given.groups())) if given else ()
    if mask == (samples, samples):
        return _other_order(fault, raised, f"{takes}, but the mask is for {samples} steps")
    if mask == (samples, steps):
        words = "a mask with a row for each sample goes into key_padding_mask"
    elif mask and min(mask) > steps:
        words = f"cut the mask to the length of the sequence: pass mask[:{steps}, :{steps}]"
    elif mask:
        words = f"{takes}, so make the mask {steps}×{steps}"
    elif "3D attn_mask" in raised.text:
        words = "it needs a mask for each sample and head: pass mask.repeat_interleave(heads, 0)"
    elif re.search("key_padd(ing|ed)_mask", raised.text):
        cause = f"{takes}, so key_padding_mask must be {dims((samples, steps))}"
        return _other_order(fault, raised, f"{cause}; transpose the mask, or")
    else:
        return None
    return Explanation([Suggestion(words)], fault.written.called)


def _other_order(fault: Fault, raised: Raised, cause: str) -> Explanation:
    opening = f"{cause} " if cause.endswith(" or") else f"{cause}: "
    if raised.has_steps_first:
        suggestion = set_keys(fault.written, {"batch_first": "True"})
        return Explanation([suggestion._replace(words=opening + suggestion.words)])
    words = "keep the samples first, without a permute, since the layer has batch_first=True"
    return Explanation([Suggestion(opening + words)], fault.written.called)


def mask_without_heads(fault: Fault) -> Explanation | None:
    """A mask for each sample meets scores of samples × heads × queries × keys."""
    shapes = sorted((x.dims for x in fault.node.input_shapes if x.dims), key=len)
    if fault.found.rule != "join-mismatch" or len(shapes) < 2 or len(shapes[-1]) != 4:
        return None
    mask, scores = shapes[0], shapes[-1]
    call = fault.written.called
    is_mask = call is not None and "mask" in call.text.lower()
    if not is_mask or len(mask) not in (2, 3) or (mask[0], mask[-1]) != (scores[0], scores[-1]):
        return None
    index = "[:, None, None, :]" if len(mask) == 2 else "[:, None]"
    words = f"shapes line up from their last axis, so add the axis of the heads: mask{index}"
    return Explanation([Suggestion(words)], call)


def heads_that_divide(raised: Raised) -> list[Suggestion]:
    numbers = dict(raised.numbers)
    width, heads = numbers.get("embed_dim"), numbers.get("num_heads")
    if "divisible by num_heads" not in raised.text or not width or not heads:
        return []
    wider = heads * math.ceil(width / heads)
    project = f"project to a width of {wider} first, with nn.Linear({width}, {wider})"
    divisors = [str(n) for n in range(2, min(width, _MOST_HEADS + 1)) if width % n == 0]
    if not divisors:
        words = f"the width {width} is prime, so {heads} heads can't share it: {project}"
        return [Suggestion(words), Suggestion("use 1 head")]
    words = f"{heads} heads can't share a width of {width}: use {listed(divisors, 'or')} heads"
    return [Suggestion(words), Suggestion(project)]
