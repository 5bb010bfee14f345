"""Checking a spec with all its variants, so that each finding shows once and no fix breaks one."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from convplan.checks.checked import Checked, with_findings
from convplan.checks.covered import Covered
from convplan.diagnostics import CallError, Diagnostic, Fix, SpecError
from convplan.geometry import Shape
from convplan.lint.acceptance import Health
from convplan.lint.limits import check_limits
from convplan.lint.linter import SpecLinter, policy_of
from convplan.network.options import Choices
from convplan.network.specs import SpecNetwork
from convplan.planner.count import make_plan
from convplan.planner.expand import expand
from convplan.spec.edits import edited_source
from convplan.spec.positions import locate
from convplan.spec.source import Source
from convplan.spec.variants import variant_names
from convplan.text import count, listed, quoted

_MOST_WITH_FIXES = 20
"""Variants that get fixes, and fixes that are tried on all variants. Each costs a pass over the
whole file, and `--fix` comes to the others in its next round."""
_MOST_NAMED = 5


def with_variants(network: SpecNetwork, own: Checked, with_fixes: bool) -> Checked:
    """The check of the spec itself, with the findings that only its variants have.

    Where the caller names a variant, `own` is its check, and the others only vet the fixes.
    """
    source, choices = network.with_includes, network.choices
    trial = _Trial(source, choices)
    if (chosen := choices.variant) is not None:
        results = [in_variants(trial.vetted(found), [chosen]) for found in own.diagnostics]
        return with_findings(own.plan, results, own.covered)
    names = variant_names(source)
    findings = {_identity(found): found for found in own.diagnostics}
    seen_in: dict[object, list[str | None]] = {identity: [None] for identity in findings}
    fixes_left = _MOST_WITH_FIXES if with_fixes else 0
    for name in names:
        found_here = _findings(source._replace(text=None), name, choices)
        if fixes_left and any(_identity(found) not in findings for found in found_here):
            found_here = _findings(source, name, choices)
            fixes_left -= 1
        for identity, found in {_identity(found): found for found in found_here}.items():
            findings.setdefault(identity, found)
            seen_in.setdefault(identity, []).append(name)

    results = []
    for identity, found in findings.items():
        results.append(in_variants(trial.vetted(found), seen_in[identity]))
    covered = own.covered.joined(Covered((count(len(names), "variant"),)))
    return with_findings(own.plan, locate(results, source), covered)


def in_variants(found: Diagnostic, names: Sequence[str | None]) -> Diagnostic:
    """Say which variants have a finding, unless the spec itself, which is None here, has it."""
    if None in names:
        return found
    shown = [quoted(name) for name in names[:_MOST_NAMED]]
    if len(names) > _MOST_NAMED:
        shown.append(f"{len(names) - _MOST_NAMED:,} more")
    noun = "variant" if len(names) == 1 else "variants"
    return found._replace(message=f"{found.message} (in {noun} {listed(shown)})")


def _identity(found: Diagnostic) -> object:
    """An error with other figures needs another fix, but a warning stays the same advice."""
    return found.rule, found.location, found.message if found.severity == "error" else ""


def _findings(source: Source, name: str, choices: Choices) -> list[Diagnostic]:
    """A variant's findings, at their locations in the spec as it is written."""
    variant = source
    try:
        network = SpecNetwork(source, choices._replace(variant=name))
        variant = network.source
        graph = expand(network.request)
        found = SpecLinter(make_plan(graph, source.stem), variant, with_fixes=True).findings()
    except SpecError as error:
        found = list(error.diagnostics)
    except CallError as error:  # the spec itself took the caller's options, so it is the variant
        found = [Diagnostic("wrong-value", str(error), ("variants", name), on_key=True)]
    return [
        one._replace(location=variant.home(one.location).location)
        for one in found
        if one.rule != "expect-skipped"
    ]


class _Outcome(NamedTuple):
    """How one variant fares."""

    health: Health
    costs: tuple[int, int, list[Shape | None]] | None = None  # params, MACs and the outputs


class _Trial:
    """Tries fixes on the spec and on every variant."""

    def __init__(self, source: Source, choices: Choices) -> None:
        self.source = source
        self.choices = choices
        self.names: list[str | None] = [None, *variant_names(source)]
        self.trials_left = _MOST_WITH_FIXES

    def vetted(self, found: Diagnostic) -> Diagnostic:
        fixes = [self._vetted(fix, found) for fix in found.fixes]
        return found._replace(fixes=tuple(fix for fix in fixes if fix))

    def _vetted(self, fix: Fix, found: Diagnostic) -> Fix | None:
        """None if the fix breaks a variant. A slip is one in all of them."""
        if fix.safe:
            return fix
        if not self.trials_left:
            return None
        self.trials_left -= 1
        edited = edited_source(self.source, fix.edits)
        for name, before in self._before.items():
            after = self._outcome(edited, name)
            if after.health.is_worse_than(before.health):
                return None
            if found.severity == "error" and before.costs and after.costs != before.costs:
                return None  # this one was sound, and must stay the network that it is
        return fix

    @cached_property
    def _before(self) -> dict[str | None, _Outcome]:
        return {name: self._outcome(self.source, name) for name in self.names}

    def _outcome(self, source: Source, name: str | None) -> _Outcome:
        try:
            request = SpecNetwork(source, self.choices._replace(variant=name)).request
            graph = expand(request)
        except (SpecError, CallError):
            return _Outcome(Health(faulty={None}, sound=set(), is_planned=False))
        plan = make_plan(graph, "")
        if not plan.complete:
            return _Outcome(Health.of(plan, graph.errors))
        costs = plan.totals.params, plan.totals.macs, [y.shape for y in graph.outputs.values()]
        return _Outcome(Health.of(plan, check_limits(plan, policy_of(graph))), costs)
