"""Notes on what a result does not say. They are on without being selected."""

from collections.abc import Iterator

from convplan.diagnostics import Diagnostic
from convplan.lint.context import Context
from convplan.lint.limits import ideal_figure_note
from convplan.lint.rules.registry import RULES, Hit, rule
from convplan.planner.expansion import Expansion, entry_of
from convplan.text import count


@rule("expect-skipped", "note", is_always_on=True)
def expect_skipped(context: Context) -> Iterator[Hit]:
    """`expect` was not checked, because another input was given.

    It describes the spec at its own input. This note is on without being selected.
    """
    if not isinstance(context.graph, Expansion):
        return
    places = dict.fromkeys(
        entry_of(skipped.node).locate("expect")
        for skipped in context.graph.skipped_expects
        if not RULES["expect-skipped"].is_among(skipped.node.scope.ignore)
    )
    if places:
        expects = count(len(places), "expect")
        message = f"{expects} skipped: expect describes the spec at its own input"
        yield None, Diagnostic("", message, next(iter(places)))


@rule("ideal-figure", "note", is_always_on=True)
def ideal_figure(context: Context) -> Iterator[Hit]:
    """Under int8, a limit on `weight_memory` or `activation_memory` has no target beside it.

    A device needs more than these figures. This note is on without being selected.
    """
    policy = context.policy
    limited = {*policy.limits, *policy.own_limits, *policy.ceilings}
    if note := ideal_figure_note(context.plan.dtype, context.graph.target, limited):
        yield None, note


@rule("device-note", "note", is_always_on=True)
def device_note(context: Context) -> Iterator[Hit]:
    """A target's figure holds only if the model is built or started in a certain way.

    This note is on without being selected.
    """
    if context.plan.footprint:
        for note in context.plan.footprint.notes():
            yield None, note
