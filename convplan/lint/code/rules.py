"""The warnings that only a model in Python can get."""

import ast
from collections.abc import Callable, Iterable, Iterator
from inspect import cleandoc
from typing import NamedTuple

from convplan.geometry import Dims
from convplan.graph.nodes import Node
from convplan.layers.activation import Softmax
from convplan.lint.code import batches, gradients, losses, mixing, reshapes, weights
from convplan.lint.code.model import CodeModel, Explanation, Suggestion, Warned
from convplan.lint.code.wording import opened, set_keys
from convplan.lint.rules.registry import RULES, Rule


class CodeContext(NamedTuple):
    """What these rules look at: a PyTorch model that has no error."""

    model: CodeModel
    expected: Dims | None  # the shape of the first output
    with_libraries: bool  # installed code is linted only for the rules that are selected

    def is_shown(self, node: Node) -> bool:
        return self.with_libraries or self.model.written(node).is_editable


CodeCheck = Callable[[CodeContext], Iterable[Warned]]
CODE_CHECKS: dict[str, CodeCheck] = {}
"""By rule. For a rule that has a check for graphs too, this one takes its place."""

PARTLY_RUN = RULES["partly-run"] = Rule(
    "partly-run",
    "warning",
    "Code was left out that could have changed the model.\n\n"
    "The run stopped, as it does where data is missing, so the model may not be the one that "
    "the script builds. Its figures then pass no limit, even if this warning is silenced. "
    "It is also given where a script calls its model, but stops short of its training step.",
)


def code_rule(name: str) -> Callable[[CodeCheck], CodeCheck]:
    """Register a function as a warning. Its docstring is the rule's documentation."""

    def register(check: CodeCheck) -> CodeCheck:
        RULES[name] = Rule(name, "warning", cleandoc(check.__doc__ or ""))
        CODE_CHECKS[name] = check
        return check

    return register


@code_rule("unregistered-layer")
def unregistered_layer(context: CodeContext) -> Iterator[Warned]:
    """Weights run, but are not in `model.parameters()`.

    They sit in a plain list or dictionary, or are made in `forward`. No optimiser trains them,
    `state_dict()` leaves them out, and `.to(device)` does not move them.
    """
    return weights.unregistered(context.model, context.with_libraries)


@code_rule("unused-parameters")
def unused_parameters(context: CodeContext) -> Iterator[Warned]:
    """Weights run neither in evaluation nor in training mode.

    They get no gradient. Most often `forward` calls one layer twice, and another never.
    """
    return weights.unused(context.model, context.with_libraries)


@code_rule("batch-changed")
def batch_changed(context: CodeContext) -> Iterator[Warned]:
    """An output no longer has one entry for each sample.

    A wrong `view(-1, N)` does this, and so do `cat` and `mean` along the first axis. The error
    then shows only in the loss. If it is meant, give the shape with `--expect`.
    """
    model, graph = context.model, context.model.trace.graph
    ends = (*graph.inputs, *graph.outputs.values())
    if context.expected or (model.step and model.step.losses and not model.step.fault):
        return  # a loss has taken the output as it is
    if len({value.shape.dims[:1] for value in ends if value.shape}) < 2:
        return
    samples = model.samples
    for node in mixing.confirmed(model, mixing.changed_batches, context.is_shown):
        y = next(y for y in graph.outputs.values() if y in samples and samples[y].since is node)
        message = (
            f"loses the batch axis: a batch of {samples[y].batch} gives an output of {y.shape}"
        )
        yield Warned(node.finding("", message), node, batches.mend_mixing(model, node))


@code_rule("softmax-over-batch")
def softmax_over_batch(context: CodeContext) -> Iterator[Warned]:
    """A softmax runs across the samples.

    Each sample's result then depends on the others in its batch, and does not sum to 1.
    """
    model = context.model
    if not any(isinstance(node.layer, Softmax) for node in model.trace.graph.nodes):
        return  # which is far quicker to tell than where the samples are
    for node in mixing.confirmed(model, mixing.softmaxes_over_batch, context.is_shown):
        x = node.shape
        assert x, "samples are followed only where there are shapes"
        axis = "1" if len(x.dims) == 2 or x.channels_first else "-1"
        suggestion = set_keys(model.written(node), {"axis": axis})
        found = node.finding("", f"runs across the samples of {x}, not within each", "axis")
        yield Warned(
            found, node, Explanation([opened("let it run over the classes: ", suggestion)])
        )


@code_rule("scrambled-axes")
def scrambled_axes(context: CodeContext) -> Iterator[Warned]:
    """A reshape stands where a permute was meant.

    A reshape keeps the order of the values. Where it moves a size to another axis, the shape looks
    right, but each row holds values of other channels or positions.
    """
    return reshapes.scrambled(context.model, context.is_shown)


@code_rule("sequence-over-batch")
def sequence_over_batch(context: CodeContext) -> Iterator[Warned]:
    """A recurrent or attention layer runs along the samples.

    PyTorch's layers take the steps first unless they are made with `batch_first=True`.
    """
    model = context.model
    if not any(map(batches.reads_sequence, model.trace.graph.nodes)):
        return
    for node in mixing.confirmed(model, mixing.sequences_over_batch, context.is_shown):
        count = model.inputs[0][0]
        message = (
            f"takes the batch of {count} for the steps of a sequence, and so mixes the samples"
        )
        yield Warned(node.finding("", message), node, batches.batch_first(model, node))


@code_rule("loss-broadcast")
def loss_broadcast(context: CodeContext) -> Iterator[Warned]:
    """An output and a target of different shapes are compared pair by pair.

    With N×1 against N, each output is held to every target. The model then learns their mean.
    """
    return losses.broadcasts(context.model)


@code_rule("no-gradient")
def no_gradient(context: CodeContext) -> Iterator[Warned]:
    """Weights that are meant to learn get no gradient, or no optimiser holds them.

    A branch is detached, the loss is a new tensor, or a layer is made after the optimiser. Weights
    that are frozen or run under `torch.no_grad()` are taken to be meant so.
    """
    return gradients.untrained(context.model)


def _lost_results(context: CodeContext) -> Iterator[Warned]:
    """Code computes much that only another mode uses. But a call on a line of its own is lost."""
    model, graph = context.model, context.model.trace.graph
    readers, outputs = graph.readers(), set(graph.outputs.values())
    for node in graph.nodes:
        if not node.inputs or any(readers[y] or y in outputs for y in node.outputs):
            continue
        written = model.written(node)
        call = written.direct_call
        if call is None or call.callee.endswith("_") or not isinstance(call.node, ast.Call):
            continue
        if isinstance(next(call.around(), None), ast.Expr) and "inplace" not in call.text:
            explanation = Explanation([Suggestion("assign its result, or remove the call")], call)
            yield Warned(node.finding("", "gives a result that is never used"), node, explanation)


CODE_CHECKS["unused-layer"] = _lost_results
