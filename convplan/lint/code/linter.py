"""All findings about a model in Python, at their places in the user's own code."""

from collections.abc import Iterator

from convplan.diagnostics import Diagnostic, Related
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node
from convplan.lint.changes import Cause, SetKeys
from convplan.lint.code.exceptions import step_not_reached
from convplan.lint.code.gradients import backward_error
from convplan.lint.code.losses import IN_LOSSES
from convplan.lint.code.mixing import softmaxes_over_batch
from convplan.lint.code.model import (
    CodeModel,
    Explanation,
    Fault,
    Suggestion,
    Warned,
    with_suggestions,
)
from convplan.lint.code.rules import CODE_CHECKS, PARTLY_RUN, CodeContext
from convplan.lint.code.shared_lines import others_without_need
from convplan.lint.code.sources import Snippet
from convplan.lint.code.wording import on_a_line_of_its_own, word_remedy
from convplan.lint.context import Policy
from convplan.lint.linter import Linter
from convplan.lint.rules.registry import Rule
from convplan.lint.training_advice import Resizing
from convplan.planner.plan import Plan


class CodeLinter(Linter):
    """The fixes that its findings carry are yet to be verified on the edited code."""

    def __init__(self, plan: Plan, policy: Policy, model: CodeModel) -> None:
        super().__init__(plan, policy, model.names)
        self.model = model

    def resized(self, resizing: Resizing) -> Graph | None:
        model = self.model
        spatial = {size for x in self.graph.input_shapes().values() for size in x.spatial}
        inputs = model.with_batch(resizing.batch) if resizing.batch else model.inputs
        inputs = [
            (first, *(resizing.side(n) if n in spatial else n for n in others))
            for first, *others in inputs
        ]
        trace = model.sound_at(inputs)
        if trace is None:
            return None
        graph = trace.graph
        graph.dtype, graph.training, graph.step = (
            self.graph.dtype,
            self.graph.training,
            self.graph.step,
        )
        return graph

    def errors(self) -> list[Diagnostic]:
        """In the order in which the code runs. A line that fails in a loop is shown once."""
        errors, graph = super().errors(), self.graph
        if not errors:
            fault = self.model.replay.fault if self.model.replay else None
            is_certain = fault is not None and self.model.knows_gradients
            return [backward_error(fault, self.model.sources)] if fault and is_certain else []
        from convplan.lint.code.errors import Adviser

        adviser = Adviser(self.model, self.context.policy.expect)
        nodes = {node.name: node for node in [*(x.producer for x in graph.inputs), *graph.nodes]}
        order = {name: position for position, name in enumerate(nodes)}
        shown: dict[object, Diagnostic] = {}
        for found in sorted(errors, key=lambda found: order.get(found.layer or "", len(order))):
            node = nodes.get(found.layer or "")
            if node is None:
                shown[found] = found._replace(location=())
            elif explanation := adviser.explain(
                Fault(self.model, found, node, graph.failures.get(found))
            ):
                placed = self._finding(found, node, explanation)
                shown.setdefault((placed.rule, placed.place) if placed.line else found, placed)
                if explanation.explains_the_rest:
                    break
        return list(shown.values())

    def breaches(self, rule: Rule) -> Iterator[Diagnostic]:
        findings = [self._finding(*warned) for warned in self._warned(rule)]
        if rule is PARTLY_RUN and self.model.partly_run:
            findings.append(self.model.partly_run)
        if (
            rule is PARTLY_RUN
            and self.model.is_main
            and (step := self.model.step)
            and step.early_end
        ):
            findings.append(step_not_reached(step.early_end, self.model.sources))
        return (found for found in findings if not self._is_silenced(found, rule))

    def with_help(self, findings: list[Diagnostic]) -> list[Diagnostic]:
        return findings  # each got its help with its place, since that is where the cause is

    def _warned(self, rule: Rule) -> Iterator[Warned]:
        model, policy = self.model, self.context.policy
        code = CodeContext(model, policy.expect, with_libraries=rule.is_among(policy.select))
        if rule.name in CODE_CHECKS:
            if model.is_torch and not self.graph.errors:
                yield from CODE_CHECKS[rule.name](code)
            return
        if rule.name in IN_LOSSES:
            yield from IN_LOSSES[rule.name](model)
        hits = list(rule.hits(self.context))
        in_need = {node for node, _ in hits if node}
        for node, found in hits:
            # What was not read is the user's concern in a library's code too.
            is_shown = node is None or node.kind.why_cut_short or code.is_shown(node)
            if is_shown and self._holds_for_code(rule, node):
                yield Warned(
                    found, node, Explanation(self._suggestions(rule, node, found, in_need))
                )

    def _holds_for_code(self, rule: Rule, node: Node | None) -> bool:
        model = self.model
        if rule.name == "unread-input":
            return not self.graph.errors  # mending those may change the sizes
        if rule.name == "softmax-one-unit" and node and model.is_torch:
            over_batch = softmaxes_over_batch(model.trace, model.samples)
            return all(other.origin is not node.origin for other in over_batch)
        return True

    def _suggestions(
        self, rule: Rule, node: Node | None, found: Diagnostic, in_need: set[Node]
    ) -> list[Suggestion]:
        """For a rule that holds for any graph. `in_need` are all the layers that break it."""
        model = self.model
        if rule.name == "softmax-one-unit" and model.is_torch:
            return [Suggestion("use nn.Sigmoid for one unit, or give each class a unit")]
        general = Suggestion(rule.code_help or found.help or "")
        if node is None or rule.remedies is None:
            return [general]
        suggestions = []
        for remedy in rule.remedies(node):
            change = remedy.changes[0]
            if isinstance(change, SetKeys) and others_without_need(model, remedy, in_need):
                written = model.written(change.node)
                suggestions.append(on_a_line_of_its_own(written, change.values))
            elif suggestion := word_remedy(model, remedy._replace(cause=Cause.NEEDLESS), node):
                suggestions.append(suggestion)
        if not suggestions or rule.name == "unread-input":  # there the data is as likely to change
            suggestions.append(general)
        return suggestions

    def _is_silenced(self, found: Diagnostic, rule: Rule) -> bool:
        """A comment counts where the layer is made, and where it is called."""
        places = [(place.path, place.line) for place in found.related]
        places += [(found.path, found.line), (found.path, found.end_line)]
        return any(
            self.model.sources.file(path).silences(line, rule.name) for path, line in places if line
        )

    def _finding(
        self, found: Diagnostic, node: Node | None, explanation: Explanation
    ) -> Diagnostic:
        """A finding in the framework's words, at the place of its cause."""
        related: list[Related] = []
        snippet = explanation.at
        if node is not None:
            written = self.model.written(node)
            key = str(found.location[0]) if found.location else ""
            snippet = snippet or written.argument(key) or written.made or written.called
            related = written.places()
            found = found.naming(written.label)
        found = with_suggestions(found, explanation.suggestions)._replace(
            message=explanation.message or found.message,
            location=(),
            notes=(*found.notes, *explanation.notes),
        )
        if snippet := snippet or self._nearest(node):
            found = snippet.holding(found)
        return found._replace(related=_apart_from(found, [*related, *explanation.related]))

    def _nearest(self, node: Node | None) -> Snippet | None:
        """Where no line of the user's made or called a layer: theirs that asked, or a library's."""
        places = self.model.caller.users
        if not places and node is not None:
            origin = self.model.written(node).origin
            places = (origin.part.made.places if origin.part else ()) or origin.stack.places
            if not places and origin.part and origin.part.constructor and not origin.part.is_stock:
                places = (origin.part.constructor,)
        return self.model.sources.at(places[0]) if places else None


def _apart_from(found: Diagnostic, related: list[Related]) -> tuple[Related, ...]:
    """The places on other lines than the finding's, each line once."""
    lines = {(found.path, found.line)}
    kept = []
    for place in related:
        if (place.path, place.line) not in lines:
            lines.add((place.path, place.line))
            kept.append(place)
    return tuple(kept)
