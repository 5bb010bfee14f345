"""Checking the models of a Python file, and verifying fixes by reading the edited code."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import reduce
from typing import NamedTuple

from convplan.checks.checked import Checked, with_findings
from convplan.checks.covered import Covered
from convplan.checks.networks import check_model
from convplan.checks.scripts import check_script
from convplan.diagnostics import CallError, Diagnostic, Fix, Related, SpecError
from convplan.graph.graph import Graph
from convplan.lint.fixes.verdicts import Verdicts
from convplan.network.opening import open_python
from convplan.network.options import Choices
from convplan.network.python_files import NamedModel, targets
from convplan.planner.plan import Plan

_MOST_TRIALS = 12
"""Each builds the model again. The findings that they leave get no fixes in this check."""

OnPlan = Callable[[Graph, Plan], None]
"""Is given each model that is checked: the framework's operators one by one, and their plan."""


def check_python(
    source: str,
    choices: Choices,
    *,
    with_fixes: bool,
    texts: Mapping[str, str] = {},
    on_plan: OnPlan | None = None,
) -> Checked:
    """Check `file.py`, `file.py:NAME` or `package.module:NAME`, which runs that code.

    Where marks ask for several checks, the result has the findings of all and no plan.
    `texts` are run in place of the files at those paths.
    """
    chosen = targets(source, choices, texts)
    results = [check_target(target, texts, on_plan) for target in chosen]
    found = _merged(chosen, results)
    if with_fixes:
        found = _Verifier(chosen, results, texts, found).verified()
    else:
        found = tuple(one._replace(fixes=()) for one in found)
    covered = reduce(Covered.joined, [checked.covered for checked in results])
    if len(results) > 1:
        return Checked(found, None, covered)
    return with_findings(results[0].plan, found, covered)


def check_target(
    target: NamedModel,
    texts: Mapping[str, str] = {},
    on_plan: OnPlan | None = None,
    is_trial: bool = False,
) -> Checked:
    """One model's findings and plan. The findings' fixes are not verified."""
    try:
        model = open_python(target.source, target.choices, texts, is_trial)
        assert model.python, "the model is in Python"
        with closing(model.python):
            if model.python.step:
                checked = check_script(model, target.choices)
            else:
                checked = check_model(model, target.mark.name if target.mark else "the model")
    except SpecError as error:
        return Checked(error.diagnostics, None)
    except CallError as error:
        if target.mark is None:
            raise
        raise CallError(f"{target.file}:{target.mark.line}: {error}") from error.__cause__
    if on_plan and model.trace and checked.plan:
        on_plan(model.trace.graph, checked.plan)
    if target.mark is None:
        return checked
    line = target.mark.line  # a limit that is broken has no other place
    found = (one._replace(line=one.line or line) for one in checked.diagnostics)
    return checked._replace(diagnostics=tuple(found))


def _merged(chosen: Sequence[NamedModel], results: Sequence[Checked]) -> tuple[Diagnostic, ...]:
    """A finding that several marks share is shown once."""
    merged: dict[object, Diagnostic] = {}
    for target, checked in zip(chosen, results, strict=True):
        for found in checked.diagnostics:
            key = found.rule, found.place, found.message if found.severity == "error" else ""
            if target.mark and len(chosen) > 1:
                mark = Related("checked by the mark", target.file, target.mark.line, 1)
                found = found._replace(related=(*found.related, mark))
            merged.setdefault(key, found)
    return tuple(merged.values())


class _Offer(NamedTuple):
    finding: int  # its position
    rank: int  # 0 for the finding's first choice
    fix: Fix


class _Verifier:
    """Tries the findings' fixes, by checking the edited code."""

    def __init__(
        self,
        chosen: Sequence[NamedModel],
        results: Sequence[Checked],
        texts: Mapping[str, str],
        findings: Sequence[Diagnostic],
    ) -> None:
        self._chosen = chosen
        self._results = results
        self._texts = texts
        self._findings = findings
        self._offers = [
            _Offer(position, rank, fix)
            for position, found in enumerate(findings)
            for rank, fix in enumerate(found.fixes)
        ]

    def verified(self) -> tuple[Diagnostic, ...]:
        """The findings, with those of their fixes that hold."""
        verdicts = Verdicts([offer.fix for offer in self._offers], self._hold, _MOST_TRIALS)
        for indices in self._batches():
            verdicts.decide(indices)
        holding: list[list[Fix]] = [[] for _ in self._findings]
        for index, offer in enumerate(self._offers):
            if verdicts.holds.get(index):
                holding[offer.finding].append(offer.fix)
        pairs = zip(self._findings, holding, strict=True)
        return tuple(found._replace(fixes=tuple(fixes)) for found, fixes in pairs)

    def _batches(self) -> Iterator[list[int]]:
        """The offers that are tried together, with the findings' first choices first."""
        by_rank: dict[tuple[int, str], list[int]] = defaultdict(list)
        for index, offer in enumerate(self._offers):
            by_rank[offer.rank, self._findings[offer.finding].severity].append(index)
        for _, indices in sorted(by_rank.items()):
            # A finding that has moved to another line would seem to be gone.
            alone = [index for index in indices if _moves_lines(self._offers[index].fix)]
            yield [index for index in indices if index not in alone]
            yield from ([index] for index in alone)

    def _hold(self, indices: list[int]) -> bool:
        """Whether the edited code loses the findings, and has no error where it was sound."""
        from convplan.checks.drafts import Drafts

        offers = [self._offers[index] for index in indices]
        drafts = Drafts()
        drafts.edited = dict(self._texts)
        try:
            drafts.apply([offer.fix for offer in offers])
            after = [check_target(one, drafts.edited, is_trial=True) for one in self._chosen]
        except CallError:
            return False
        mended = [self._findings[offer.finding] for offer in offers]
        pairs = list(zip(self._results, after, strict=True))
        if len(offers) > 1 and any(_ends_sooner(*pair) for pair in pairs):
            return False  # one fix may have hidden another's finding
        return all(_is_better(*pair, mended) for pair in pairs)


def _moves_lines(fix: Fix) -> bool:
    return any(edit.text.count("\n") != edit.end_line - edit.line for edit in fix.edits)


def _ends_sooner(before: Checked, after: Checked) -> bool:
    if after.ok or before.plan is None:
        return False
    return after.plan is None or len(after.plan.layers) < len(before.plan.layers)


def _is_better(before: Checked, after: Checked, mended: Sequence[Diagnostic]) -> bool:
    def identity(found: Diagnostic) -> tuple[object, ...]:
        # One fix may add a layer to a Sequential, and so rename the layer of another.
        return found.rule, found.layer if len(mended) == 1 else None, found.path, found.line

    is_mended = set(map(identity, mended)).isdisjoint(map(identity, after.diagnostics))
    return is_mended and not after.is_worse_than(before)
