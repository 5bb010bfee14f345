"""The cause of each error in a model's code, and the help that an engineer would give first.

Causes that only code can have are looked for first. Then come the remedies that suit any graph.
"""

import ast
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from convplan.diagnostics import Edit, Related
from convplan.geometry import Dims
from convplan.graph.graph import Failure, Graph
from convplan.graph.nodes import Node, Role
from convplan.lint import causes
from convplan.lint.changes import Cause, Remedy, SetInput, SetKeys
from convplan.lint.code import (
    attention,
    axes,
    batches,
    constructors,
    exceptions,
    inputs,
    outputs,
    wiring,
)
from convplan.lint.code.model import CodeModel, Explanation, Fault, Suggestion
from convplan.lint.code.sources import Snippet
from convplan.lint.code.wording import rewritten, word_remedy
from convplan.lint.code.written import LayerInCode
from convplan.lint.diagnosis import Diagnoser, failed_search, flattened_from

_TORCH_ADVISERS: tuple[Callable[[Fault], Explanation | None], ...] = (
    attention.mask_without_heads,
    axes.squeezed_batch,
    axes.no_channel_axis,
    inputs.wrong_form,
    batches.mixed_earlier,
    batches.failed_view,
    wiring.dropped_result,
    wiring.wrong_variable,
    axes.dense_on_map,
    axes.channels_elsewhere,
    wiring.wrong_layer,
    constructors.overwritten_layer,
    constructors.swapped_widths,
    constructors.width_not_carried_on,
    constructors.forgotten_pool,
    constructors.transposed_weight,
    constructors.longer_table,
    constructors.fixed_batch,
    wiring.joined_along_a_side,
    wiring.wrong_features,
    wiring.unlike_operands,
    axes.wrong_rank,
    axes.no_such_axis,
)
_KERAS_ADVISERS = (outputs.declared_input, inputs.no_channel_axis)
_GENERAL_HELP = {
    "channels-mismatch": "make the layer for the channels that arrive",
    "features-mismatch": "make the layer for the features that arrive",
    "empty-output": "use a larger input, or fewer pools and strides before this layer",
    "join-mismatch": "give both tensors one shape before they are joined",
    "reshape-mismatch": "the new sizes must multiply to the number of values; -1 computes one",
    "product-mismatch": "the last size on the left must be the last but one on the right",
    "unknown-axis": "dims count from 0, and -1 is the last",
}
_MOST_OFFERED = 3
_MOST_EXPLAINED = 200
"""Each explanation looks at the whole model. `--fix` comes to the other errors in a later round."""
_DECLARED_KEYS = ("in_channels", "in_features", "sizes")


class Adviser:
    def __init__(self, model: CodeModel, expected: Dims | None) -> None:
        self.model = model
        self.expected = expected
        self.diagnoser = Diagnoser(model.graph, model.names)
        self._explained: set[Node] = set()
        self._explanations_left = _MOST_EXPLAINED

    def explain(self, fault: Fault) -> Explanation | None:
        """None for an error that only follows from an earlier one."""
        if fault.node in self._explained:
            return None
        if not self._explanations_left:
            general = _GENERAL_HELP.get(fault.found.rule)
            return Explanation([Suggestion(general)] if general else fault.own_help)
        self._explanations_left -= 1
        try:
            return self._explanation(fault)
        except Exception as error:
            return Explanation([], notes=[failed_search(error)])

    def _explanation(self, fault: Fault) -> Explanation:
        if fault.found.rule == "expect-mismatch" and self.expected:
            return outputs.unmet_expect(fault, self.expected)
        if fault.found.rule == "loss-mismatch":
            return Explanation(fault.own_help, fault.written.called)
        advisers = _TORCH_ADVISERS if self.model.is_torch else _KERAS_ADVISERS
        for adviser in advisers:
            if explanation := adviser(fault):
                self._explained.update(explanation.explains)
                return explanation
        if explanation := exceptions.raised_error(fault):
            return explanation
        if fault.failure is None:
            return Explanation(fault.own_help)
        return self._diagnosed(fault, fault.failure)

    def _diagnosed(self, fault: Fault, failure: Failure) -> Explanation:
        model, node = self.model, fault.node
        with _at_any_size(model.graph):
            diagnosis = self.diagnoser.diagnose(failure)
        worded = [(tried, self._worded(tried.remedy, fault)) for tried in diagnosis.remedies]
        offered = [(tried, one) for tried, one in worded if one]
        suggestions = [one for _, one in offered]
        offered_causes = {tried.remedy.cause for tried, _ in offered}
        is_about_sizes = (
            fault.found.rule in ("empty-output", "reshape-mismatch")
            or Cause.TABLE_SIZE in offered_causes
        )
        if not offered or (is_about_sizes and Cause.INPUT_SIZE not in offered_causes):
            suggestions += inputs.size_that_works(model)
        if fault.found.rule == "empty-output" and fault.written.is_editable and _shrinks(node):
            suggestions.insert(2, Suggestion("drop a pool or a stride"))
        self._explained.update(other.node for other in diagnosis.consequences)
        at, related = None, list(self._sources(fault))
        if offered:
            best = offered[0][0]
            at = self._place_of(best.remedy, fault)
            if best.remedy.cause is not Cause.INPUT_SIZE:
                self._explained.update(other.node for other in self.diagnoser.mended(best.outcome))
            related += [
                place for tried, _ in offered for place in self._changed(tried.remedy, node)
            ]
        suggestions = axes.global_pool(fault) + suggestions
        if not suggestions:
            suggestions = [Suggestion(_GENERAL_HELP.get(fault.found.rule) or failure.error.help)]
        notes = [*diagnosis.notes, *_recurrent_notes(fault)]
        message = f"{fault.written.label} {failure.error.message}{flattened_from(failure)}"
        return Explanation(suggestions[:_MOST_OFFERED], at, notes, related, message)

    def _worded(self, remedy: Remedy, fault: Fault) -> Suggestion | None:
        model, change = self.model, remedy.changes[0]
        if remedy.cause is Cause.INPUT_SIZE and not self._model_agrees(remedy):
            return None
        if _is_far_fetched(remedy, fault):
            return None
        if remedy.cause is Cause.DECLARED_SIZE and not model.is_torch:
            return Suggestion("build the model for this input: give its Input these sizes")
        if remedy.cause is Cause.DECLARED_SIZE and isinstance(change, SetKeys):
            return _at_its_source(fault, change) or word_remedy(model, remedy, fault.node)
        return word_remedy(model, remedy, fault.node)

    def _model_agrees(self, remedy: Remedy) -> bool:
        """The graph holds the sizes that the code computed, so only the code can confirm others."""
        given = dict(zip(self.model.graph.inputs, self.model.inputs, strict=False))
        for change in remedy.changes:
            if isinstance(change, SetInput) and change.tensor in given:
                old = given[change.tensor]
                given[change.tensor] = old[: len(old) - len(change.shape.dims)] + change.shape.dims
        trace = self.model.sound_at(list(given.values()))
        return not self.model.is_torch or trace is not None

    def _place_of(self, remedy: Remedy, fault: Fault) -> Snippet | None:
        """The argument that the best remedy changes."""
        change = remedy.changes[0]
        if remedy.cause is Cause.INPUT_SIZE:
            return None
        if not isinstance(change, SetKeys) or change.node.type == "constant":
            return fault.written.called
        written, key = self.model.written(change.node), next(iter(change.values))
        if remedy.cause is Cause.DECLARED_SIZE and _comes_from_outside(fault):
            for snippet in reversed(list(written.passed_in(key))):
                return snippet
        return written.argument(key) or written.made or written.called

    def _changed(self, remedy: Remedy, at: Node) -> Iterator[Related]:
        for change in remedy.changes:
            if isinstance(change, SetKeys) and change.node is not at:
                written = self.model.written(change.node)
                if snippet := written.made or written.called:
                    yield snippet.related(f"{written.label} is made")

    def _sources(self, fault: Fault) -> Iterator[Related]:
        """Where the channels that arrive were decided."""
        if fault.declared is None and fault.found.rule != "join-mismatch":
            return
        for tensor in fault.node.inputs[:2]:
            source = causes.channel_source(causes.last_map(tensor))
            written = self.model.written(source.producer)
            if written.made and written.is_editable and source.role is not Role.INPUT:
                yield written.made.related(f"it reads {written.label}, which is made")


@contextmanager
def _at_any_size(graph: Graph) -> Iterator[None]:
    """Let the search for sizes propose others, although the graph was read at one."""
    is_fixed, graph.conditions.fixed = graph.conditions.fixed, False
    try:
        yield
    finally:
        graph.conditions.fixed = is_fixed


def _shrinks(node: Node) -> bool:
    """Whether a pool or a stride lies on the way to a layer's output."""
    layers = [node, *(tensor.producer for tensor in causes.lineage(node.inputs[0]))]
    return any(
        one.type.endswith("_pool") or causes.setting_of(one, "stride", 1) != 1 for one in layers
    )


def _is_far_fetched(remedy: Remedy, fault: Fault) -> bool:
    """True for a change after which the numbers agree, but that nobody would make."""
    change = remedy.changes[0]
    if isinstance(change, SetInput) and remedy.cause is Cause.INPUT_SIZE and change.tensor.shape:
        old, new = change.tensor.shape.spatial, change.shape.spatial
        loses_its_form = len(set(old)) == 1 and len(set(new)) > 1
        return loses_its_form or 8 * min(new) < min(old)
    if not isinstance(change, SetKeys):
        return False
    if fault.found.rule == "empty-output" and change.node.type.endswith("_pool"):
        return "ceil_mode" not in change.values or not fault.written.is_editable
    return change.node is not fault.node and not fault.model.written(change.node).is_editable


def _comes_from_outside(fault: Fault) -> bool:
    """Whether the channels that arrive were decided outside the function that makes the layer."""
    source = causes.channel_source(causes.last_map(fault.node.inputs[0])).producer
    ours, theirs = fault.written.module, fault.model.written(source).module
    return ours is None or theirs is None or ours.made.users[1:] != theirs.made.users[1:]


def _at_its_source(fault: Fault, change: SetKeys) -> Suggestion | None:
    """Advice for a declared size that is no literal of the layer's own call."""
    written = fault.written
    key, value = next(iter(change.values.items()))
    argument = written.argument(key)
    if key not in _DECLARED_KEYS or not isinstance(value, int):
        return None
    if written.made and written.made.callee == "create_model" and key == "in_channels":
        is_first_layer = causes.channel_source(fault.node.inputs[0]).role is Role.INPUT
        if is_first_layer:
            return _with_in_chans(written.made, value)
    if argument is None or argument.is_literal:
        return None
    if written.constructor and value == 2 * (fault.declared or 0) and any(_recurrent_notes(fault)):
        return rewritten(written.constructor, _doubled(argument))
    if _comes_from_outside(fault):
        return _where_passed_in(written, key, value)
    # Inside a block, the width that arrives has a name of its own.
    source = causes.channel_source(fault.node.inputs[0]).producer
    width = fault.model.written(source).argument(source.kind.width_key or "")
    if width is None or written.constructor is None or width.function is not argument.function:
        return None
    if width.text == argument.text or source.shape is None or source.shape.channels != value:
        return None
    return Suggestion(f"write {written.constructor.with_edits([argument.replaced(width.text)])}")


def _with_in_chans(create_model: Snippet, channels: int) -> Suggestion:
    words = f"pass in_chans={channels} to create_model"
    edit = create_model.with_keyword("in_chans", str(channels))
    if edit is None or create_model.argument(None, "in_chans"):
        return Suggestion(words)
    return Suggestion(words, [edit])


def _doubled(argument: Snippet) -> list[Edit]:
    if isinstance(argument.node, ast.Name | ast.Attribute):
        return [argument.before("2 * ")]
    return [argument.before("2 * ("), argument.after(")")]


def _where_passed_in(written: LayerInCode, key: str, value: int) -> Suggestion | None:
    """Advice to change the literal that is handed on to a layer's key."""
    for snippet in reversed(list(written.passed_in(key))):
        call = next((snippet.of(n) for n in snippet.around() if isinstance(n, ast.Call)), None)
        if call and snippet.is_literal:
            return rewritten(call, [snippet.replaced(str(value))])
    return None


def _recurrent_notes(fault: Fault) -> Iterator[str]:
    if fault.declared is None:
        return
    for tensor in causes.nearby(fault.node.inputs[0]):
        layer = tensor.producer.layer
        if getattr(layer, "bidirectional", False) and getattr(layer, "units", 0) == fault.declared:
            label = fault.model.written(tensor.producer).label
            yield f"{label} is bidirectional, so it gives twice its hidden_size"
            return
