"""Warnings for a model in Python that runs, and is wrong all the same."""

import ast
from collections.abc import Callable, Iterator
from typing import NamedTuple

from convplan.diagnostics import Diagnostic
from convplan.geometry import Dims
from convplan.graph.code import Trace
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, Value
from convplan.layers.base import axis_position
from convplan.lint import causes
from convplan.lint.changes import Cause, SetKeys
from convplan.lint.code import batches, reshapes, weights
from convplan.lint.code.samples import Samples, follow_samples, keeps_features
from convplan.lint.code.shared_lines import others_without_need
from convplan.lint.code.subject import Answer, Subject, Suggestion, Warned
from convplan.lint.code.wording import on_a_line_of_its_own, opened, set_keys, word_remedy
from convplan.lint.registry import Context, Rule
from convplan.lint.remedies.warnings import WARNING_REMEDIES

_HELP = {
    "unread-input": "choose an input size that the strides divide",
    "softmax-one-unit": "use a sigmoid for one unit, or give each class a unit",
    "double-activation": "keep only one of the two",
    "layout-swapped": "the channels look to be at the wrong end; permute the input",
}
"""For the rules of all graphs, whose own help is in the words of a spec."""
_SOFTMAXES = ("softmax", "log_softmax")


def find_warnings(
    rule: Rule, subject: Subject, context: Context, expected: Dims | None, with_libraries: bool
) -> Iterator[Warned]:
    def is_shown(node: Node) -> bool:
        return with_libraries or subject.written(node).is_editable

    if rule.name == "unused-layer":
        yield from _lost_results(subject) if subject.is_torch and not subject.graph.errors else ()
    elif rule.check:
        hits = list(rule.check(context))
        warned = {node for node, _ in hits if node}
        for node, found in hits:
            if node is None or (is_shown(node) and _holds_for_code(rule, subject, node)):
                yield Warned(found, node, _general_answer(rule, subject, node, found, warned))
    elif not subject.is_torch or subject.graph.errors:
        return
    elif rule.name == "unregistered-layer":
        yield from weights.unregistered(subject, with_libraries)
    elif rule.name == "unused-parameters":
        yield from weights.unused(subject, with_libraries)
    elif rule.name == "scrambled-axes":
        yield from reshapes.scrambled(subject, is_shown)
    elif rule.name in _ABOUT_SAMPLES and not (rule.name == "batch-changed" and expected):
        yield from _ABOUT_SAMPLES[rule.name].warnings(subject, is_shown)


def _lost_results(subject: Subject) -> Iterator[Warned]:
    """Code computes much that only another mode uses. But a call on a line of its own is lost."""
    graph = subject.trace.graph
    readers, outputs = graph.readers(), set(graph.outputs.values())
    for node in graph.nodes:
        if not node.inputs or any(readers[y] or y in outputs for y in node.outputs):
            continue
        written = subject.written(node)
        call = written.called if written.is_called_by_user else None
        if call is None or call.callee.endswith("_") or not isinstance(call.node, ast.Call):
            continue
        if isinstance(next(call.around(), None), ast.Expr) and "inplace" not in call.text:
            answer = Answer([Suggestion("assign its result, or remove the call")], call)
            yield Warned(node.finding("", "gives a result that is never used"), node, answer)


def _holds_for_code(rule: Rule, subject: Subject, node: Node) -> bool:
    if rule.name == "unread-input":
        return not subject.graph.errors  # mending those may change the sizes
    if rule.name == "softmax-one-unit" and subject.is_torch:
        over_batch = _softmaxes_over_batch(subject.trace, subject.samples)
        return all(other.origin is not node.origin for other in over_batch)
    return True


def _general_answer(
    rule: Rule, subject: Subject, node: Node | None, found: Diagnostic, warned: set[Node]
) -> Answer:
    """`warned` are all the layers that break this rule."""
    suggestions = []
    remedies = WARNING_REMEDIES.get(rule.name)
    for remedy in remedies(node) if remedies and node else ():
        change = remedy.changes[0]
        if isinstance(change, SetKeys) and others_without_need(subject, remedy, warned):
            suggestions.append(on_a_line_of_its_own(subject.written(change.node), change.values))
        elif node and (
            suggestion := word_remedy(subject, remedy._replace(cause=Cause.NEEDLESS), node)
        ):
            suggestions.append(suggestion)
    if rule.name == "softmax-one-unit" and subject.is_torch:
        return Answer([Suggestion("use nn.Sigmoid for one unit, or give each class a unit")])
    if rule.name in _HELP and (not suggestions or rule.name == "unread-input"):
        suggestions.append(Suggestion(_HELP[rule.name]))
    return Answer(suggestions or [Suggestion(found.help or "")])


# Where the samples are

Finder = Callable[[Trace, dict[Value, Samples]], Iterator[Node]]


def _confirmed(subject: Subject, find: Finder, is_shown: Callable[[Node], bool]) -> list[Node]:
    """An axis of size 1 can't be told from another, so a batch of one is read again as two."""
    nodes = [node for node in find(subject.trace, subject.samples) if is_shown(node)]
    if not nodes or subject.inputs[0][0] > 1:
        return nodes
    trace = subject.at(subject.with_batch(2))
    if trace is None or trace.graph.errors:
        return []
    places = {
        subject.written(n).origin.stack.places for n in find(trace, follow_samples(trace.graph))
    }
    return [node for node in nodes if subject.written(node).origin.stack.places in places]


def _over_batch(trace: Trace, samples: dict[Value, Samples]) -> list[Node]:
    """The sequence layers whose steps are the input's first axis."""
    return [
        node
        for node in trace.graph.nodes
        if node.type in batches.SEQUENCE_LAYERS
        and (own := samples.get(node.inputs[0]))
        and own.axis == 1
        and own.are_apart
    ]


def _has_steps_first(trace: Trace, samples: dict[Value, Samples]) -> bool:
    """True where the input's first axis is meant as the steps, as PyTorch's default has it.

    Only a convolution says for sure which axis the batch is. Otherwise it is the shorter one.
    """
    layers = _over_batch(trace, samples)
    x = layers[0].inputs[0].shape if layers else None
    if x is None or any(t.producer.type == "conv" for t in causes.nearby(layers[0].inputs[0])):
        return False
    takes_last_of_batch = any(
        node.type == "gather" and getattr(node.layer, "axis", None) == 1
        and node.inputs[0].producer.inputs[:1] == (layers[-1].output,)
        for node in trace.graph.nodes
    )  # fmt: skip
    return x.dims[1] >= x.dims[0] and not takes_last_of_batch


def _changed_batches(trace: Trace, samples: dict[Value, Samples]) -> Iterator[Node]:
    for position, output in enumerate(trace.graph.outputs.values()):
        own, y = samples.get(output), output.shape
        if own is None or own.since is None or y is None or not y.dims:
            continue
        is_summary = own.since.type not in ("view", "concat") and (position > 0 or y.size == 1)
        if y.dims[0] == own.batch or is_summary or keeps_features(own.since):
            continue
        if not _has_steps_first(trace, samples):
            yield own.since


def _softmaxes_over_batch(trace: Trace, samples: dict[Value, Samples]) -> Iterator[Node]:
    for node in trace.graph.nodes:
        if node.type in _SOFTMAXES and node.shape and node.shape.dims:
            own = samples.get(node.inputs[0])
            axis = axis_position(getattr(node.layer, "axis", "C"), node.shape)
            if own and own.are_apart and own.axis == axis and not _has_steps_first(trace, samples):
                yield node


def _sequences_over_batch(trace: Trace, samples: dict[Value, Samples]) -> Iterator[Node]:
    layers = _over_batch(trace, samples)
    if not layers or _has_steps_first(trace, samples):
        return
    if set(layers).isdisjoint(_changed_batches(trace, samples)):
        yield from layers


def _batch_changed(subject: Subject, node: Node) -> Warned:
    outputs = subject.trace.graph.outputs.values()
    y = next(y for y in outputs if y in subject.samples and subject.samples[y].since is node)
    count = subject.samples[y].batch
    message = f"loses the batch axis: a batch of {count} gives an output of {y.shape}"
    return Warned(node.finding("", message), node, batches.mend_mixing(subject, node))


def _softmax_over_batch(subject: Subject, node: Node) -> Warned:
    written, x = subject.written(node), node.shape
    assert x, "samples are followed only where there are shapes"
    axis = "1" if len(x.dims) == 2 or x.channels_first else "-1"
    suggestion = opened("let it run over the classes: ", set_keys(written, {"axis": axis}))
    found = node.finding("", f"runs across the samples of {x}, not within each", "axis")
    return Warned(found, node, Answer([suggestion]))


def _sequence_over_batch(subject: Subject, node: Node) -> Warned:
    count = subject.inputs[0][0]
    message = f"takes the batch of {count} for the steps of a sequence, and so mixes the samples"
    return Warned(node.finding("", message), node, batches.batch_first(subject, node))


def _changes_first_axis(graph: Graph) -> bool:
    ends = (*graph.inputs, *graph.outputs.values())
    return len({value.shape.dims[:1] for value in ends if value.shape}) > 1


def _has_softmax(graph: Graph) -> bool:
    return any(node.type in _SOFTMAXES for node in graph.nodes)


def _has_sequence_layer(graph: Graph) -> bool:
    return any(node.type in batches.SEQUENCE_LAYERS for node in graph.nodes)


class _SampleRule(NamedTuple):
    may_apply: Callable[[Graph], bool]  # far quicker to tell than where the samples are
    find: Finder
    explain: Callable[[Subject, Node], Warned]

    def warnings(self, subject: Subject, is_shown: Callable[[Node], bool]) -> Iterator[Warned]:
        if self.may_apply(subject.trace.graph):
            for node in _confirmed(subject, self.find, is_shown):
                yield self.explain(subject, node)


_ABOUT_SAMPLES = {
    "batch-changed": _SampleRule(
        may_apply=_changes_first_axis, find=_changed_batches, explain=_batch_changed
    ),
    "softmax-over-batch": _SampleRule(
        may_apply=_has_softmax, find=_softmaxes_over_batch, explain=_softmax_over_batch
    ),
    "sequence-over-batch": _SampleRule(
        may_apply=_has_sequence_layer, find=_sequences_over_batch, explain=_sequence_over_batch
    ),
}
