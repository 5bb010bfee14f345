"""Whether one of PyTorch's losses takes its output and its target, and if not, why not.

PyTorch itself is the judge, on tiny tensors. The rules here only find the words.
"""

import math
from collections.abc import Iterator
from contextlib import suppress

import torch
from torch import Tensor

from convplan.geometry import Dims
from convplan.graph.code import NO_CALLS, CodeOrigin, LossCall
from convplan.graph.nodes import Value
from convplan.patches import without_warnings
from convplan.readers.targets import LOSS_MISMATCH, Words, classes_out_of_range, no_probabilities
from convplan.readers.torch.builder import TorchBuilder
from convplan.readers.torch.calls import Call
from convplan.readers.torch.operands import Operand, dtype_name
from convplan.readers.torch.signals import Rejected
from convplan.text import dims

_OF_CLASSES = ("cross_entropy", "nll_loss")
_OF_TWO_CLASSES = ("binary_cross_entropy", "binary_cross_entropy_with_logits")
_OF_DISTANCES = ("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "kl_div")
LOSSES = {*_OF_CLASSES, *_OF_TWO_CLASSES, *_OF_DISTANCES}


def check_loss(build: TorchBuilder, call: Call, has_gradient: bool) -> None:
    """Raises Rejected, or else notes the call. Its tensors are Operands."""
    name, (output, target) = call.function.name, call.args[:2]
    if not (isinstance(output, Operand) and isinstance(target, Operand)):
        return
    if name in _OF_CLASSES and target.rank == output.rank - 1:
        with suppress(Rejected):
            build.need_integers(target)  # an input whose type is left open becomes one of those
    if refusal := _refusal(call, has_gradient):
        causes = _of_classes(call) if name in _OF_CLASSES else _of_pairs(output, target)
        said = f"can't take an output of {_sizes(output)} and a target of {_sizes(target)}"
        message, help = next(causes, (f"{said}: {refusal}", ""))
        raise Rejected(message, help or None, LOSS_MISMATCH)
    if words := _out_of_range(call, output, target):
        raise Rejected(*words, LOSS_MISMATCH)
    note_loss(build, name, output, target, is_reduced=call.kwargs.get("reduction") != "none")


def note_loss(
    build: TorchBuilder, name: str, output: Operand, target: Operand, is_reduced: bool = True
) -> None:
    stack = build.origin.stack if isinstance(build.origin, CodeOrigin) else NO_CALLS
    value = output.source if isinstance(output.source, Value) else None
    build.losses.append(LossCall(name, stack, value, output.dims, target.dims, is_reduced))


def _sizes(x: Operand) -> str:
    return dims(x.dims) or "one number"


def _refusal(call: Call, has_gradient: bool) -> str | None:
    """A loss asks only which sizes are equal, so small ones that are equal alike will do."""
    operands = [x for x in call.leaves() if isinstance(x, Operand)]
    sizes = sorted({size for x in operands for size in x.dims} | {0, 1})

    def tiny(x: object) -> object:
        if not isinstance(x, Operand):
            return x
        small = [sizes.index(size) for size in x.dims]
        needs_gradient = has_gradient and x is operands[0] and x.is_float
        return torch.zeros(small, dtype=x.dtype, device="cpu", requires_grad=needs_gradient)

    try:
        with without_warnings(), torch.inference_mode(False), torch.set_grad_enabled(True):
            loss = call.mapped(tiny).run()
            if loss.grad_fn:  # some types are refused only in the backward pass
                loss.grad_fn(torch.ones_like(loss))
    except (RuntimeError, ValueError, IndexError) as error:
        text = str(error).strip().partition("\n")[0]
        # Its sizes are those of the tiny tensors.
        return "their sizes or those of its weights differ" if "size" in text else text
    return None


def _of_classes(call: Call) -> Iterator[Words]:
    output, target = call.args[:2]
    x, y, wanted = output.dims, target.dims, output.dims[:1] + output.dims[2:]
    weight = call.kwargs.get("weight")
    if not output.is_float:
        message = f"needs a score for each class, but gets {dtype_name(output.dtype)}"
        yield message, "pass the model's output itself first, and then the labels; take no argmax"
    elif len(x) == 1 or (x == y and x[1] == 1):
        message = f"needs a score for each class, but the output is {_sizes(output)}"
        yield message, "give the last layer a unit for each class, or use BCEWithLogitsLoss"
    elif y == wanted and target.dtype is not torch.int64:
        message = f"needs labels of the type int64, but gets {dtype_name(target.dtype)}"
        yield message, "convert the target with .long()"
    elif y == x and (call.function.name == "nll_loss" or not target.is_float):
        message = f"needs a label for each sample, but gets a row of {x[1]} for each"
        yield message, "for one-hot rows, pass target.argmax(1)"
    elif y not in (x, wanted):
        message = (
            f"needs a target of {dims(wanted)} for an output of {_sizes(output)}, "
            f"but gets {_sizes(target)}"
        )
        yield message, _reshaping_for_classes(x, y, wanted)
    elif isinstance(weight, Operand) and weight.dims != x[1:2]:
        message = f"has {_sizes(weight)} weights, but the output has {x[1]} classes"
        yield message, "give it one weight for each class"
    elif isinstance(weight, Operand) and weight.dtype is not output.dtype:
        message = f"has weights of the type {dtype_name(weight.dtype)}"
        yield message, "convert them with .float()"


def _reshaping_for_classes(x: Dims, y: Dims, wanted: Dims) -> str:
    if y[1:2] == (1,) and y[:1] + y[2:] == wanted:
        return "drop the target's axis of size 1: pass target.squeeze(1)"
    if len(x) > 2 and y == x[:-1]:
        return "the classes must lie along dim 1: pass output.movedim(-1, 1)"
    if len(x) > 2 and y == (math.prod(x[:-1]),):
        return f"give each position a row: pass output.reshape(-1, {x[-1]})"
    if len(x) == 2 and math.prod(y) == x[0]:
        return "give each row of the output one label: pass target.reshape(-1)"
    if y[:1] != x[:1]:
        return _OTHER_BATCH
    if len(y) == 1:
        return "make one row of scores for each sample: pool, flatten, or take the last step"
    if len(y) == len(wanted):
        return "resize the output to the target's size, as with F.interpolate"
    return "give it one label for each row of scores"


_OTHER_BATCH = (
    "their numbers of samples differ: see whether a view or a reshape changes the first axis, "
    "and whether the target is of the same batch"
)


def _of_pairs(output: Operand, target: Operand) -> Iterator[Words]:
    x, y = output.dims, target.dims
    if x != y:
        message = f"compares an output of {_sizes(output)} with a target of {_sizes(target)}"
        if output.numel == target.numel and sorted(x) == sorted(y) and len(x) > 2:
            yield message, "put the axes of both in one order, with permute"
        elif output.numel == target.numel:
            yield message, "give both one shape: pass target.view_as(output)"
        elif x[:1] != y[:1]:
            yield message, _OTHER_BATCH
        elif len(x) == 2 and target.numel == x[0]:
            yield message, "give the last layer one unit, or use CrossEntropyLoss for classes"
        else:
            yield message, "make the model's output as large as the target"
    elif output.dtype is not target.dtype:
        types = f"{dtype_name(output.dtype)} with a target of {dtype_name(target.dtype)}"
        odd = "target" if output.is_float else "output"
        yield f"compares an output of {types}", f"convert the {odd} with .float()"


def _out_of_range(call: Call, output: Operand, target: Operand) -> Words | None:
    name, values = call.function.name, target.known
    if name == "binary_cross_entropy" and _is_unbounded(output):
        message = "needs an output from 0 to 1, but gets that of a layer without a sigmoid"
        return message, "use BCEWithLogitsLoss, or end the model in a sigmoid"
    if values is None or values.is_meta:
        return None
    if name in _OF_CLASSES and not target.is_float:
        values = values[values != call.kwargs.get("ignore_index", -100)]
        classes = output.dims[min(1, output.rank - 1)]
        return classes_out_of_range(*_extremes(values), classes) if values.numel() else None
    if name == "binary_cross_entropy" and values.numel():
        return no_probabilities(float(values.min()), float(values.max()))
    return None


def _extremes(values: Tensor) -> tuple[int, int]:
    return int(values.min()), int(values.max())


def _is_unbounded(output: Operand) -> bool:
    """True for what comes straight from a layer with weights, and so has either sign."""
    value = output.source
    while isinstance(value, Value) and value.producer.kind.is_view and value.producer.inputs:
        value = value.producer.inputs[0]
    return isinstance(value, Value) and value.producer.type in ("dense", "conv", "conv_transpose")
