"""Checking the models of a Python file, and verifying fixes by reading the edited code."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import reduce

from convplan.checks.checked import Checked, with_findings
from convplan.checks.covered import Covered
from convplan.checks.networks import check_model
from convplan.checks.scripts import check_script
from convplan.diagnostics import CallError, Diagnostic, Fix, Related, SpecError
from convplan.graph.graph import Graph
from convplan.network.opening import open_python
from convplan.network.options import Choices
from convplan.network.python_files import NamedModel, targets
from convplan.planner.plan import Plan

_MOST_VERIFIED = 12
"""Each fix builds the model again. The findings past this many get theirs in a later round."""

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
    verifier = _Verifier(chosen, results, texts, _MOST_VERIFIED if with_fixes else 0)
    found = tuple(one._replace(fixes=verifier.holding(one)) for one in found)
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


class _Verifier:
    def __init__(
        self,
        chosen: Sequence[NamedModel],
        results: Sequence[Checked],
        texts: Mapping[str, str],
        budget: int,
    ) -> None:
        self.chosen = chosen
        self.results = results
        self.texts = texts
        self.budget = budget

    def holding(self, found: Diagnostic) -> tuple[Fix, ...]:
        return tuple(fix for fix in found.fixes if self._holds(fix, found))

    def _holds(self, fix: Fix, found: Diagnostic) -> bool:
        """Whether the edited code loses the finding, and has no error where it was sound."""
        from convplan.checks.drafts import Drafts

        if self.budget <= 0:
            return False
        self.budget -= 1
        drafts = Drafts()
        drafts.edited = dict(self.texts)
        try:
            drafts.apply([fix])
            after = [check_target(target, drafts.edited, is_trial=True) for target in self.chosen]
        except CallError:
            return False
        return all(_is_better(*pair, found) for pair in zip(self.results, after, strict=True))


def _is_better(before: Checked, after: Checked, mended: Diagnostic) -> bool:
    def identity(found: Diagnostic) -> tuple[object, ...]:
        return found.rule, found.layer, found.path, found.line

    is_mended = identity(mended) not in map(identity, after.diagnostics)
    return is_mended and not after.is_worse_than(before)
