"""The result of a check."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from convplan.checks.covered import Covered
from convplan.diagnostics import Diagnostic, SpecError
from convplan.lint.acceptance import Health
from convplan.planner.plan import Plan
from convplan.text import printable


class CheckedPlan(Plan):
    """A plan as a caller gets it: with its findings, and it prints as its table."""

    def __str__(self) -> str:
        from click import unstyle

        from convplan.report.table import render_text

        return unstyle(render_text(self))

    def _repr_html_(self) -> str:
        from convplan.report.page.notebook import render_notebook

        return render_notebook(self)


class Checked(NamedTuple):
    """All findings, and as much of a plan as could be made. It is true only where it is `ok`."""

    diagnostics: tuple[Diagnostic, ...]
    plan: Plan | None
    covered: Covered = Covered()  # empty only where errors left the plan incomplete

    @property
    def ok(self) -> bool:
        return all(found.severity != "error" for found in self.diagnostics)

    @property
    def verdict(self) -> str:
        """Such as `ok (the model, at 8×1×28×28)`, or `1 error`."""
        from click import unstyle

        return unstyle(self.coloured_verdict)

    @property
    def coloured_verdict(self) -> str:
        from convplan.report.findings import verdict

        if not self.ok:
            return verdict(self.diagnostics)
        return f"{verdict(self.diagnostics)} ({printable(str(self.covered))})"

    def is_worse_than(self, before: "Checked") -> bool:
        """Whether the edit that came between the two checks has done harm."""
        health = Health.of(self.plan, self.diagnostics)
        return health.is_worse_than(Health.of(before.plan, before.diagnostics))

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        """The findings, errors first: this is what a failing `assert check(spec)` shows."""
        errors_first = sorted(self.diagnostics, key=lambda found: found.severity != "error")
        findings = str(SpecError(errors_first)).splitlines()
        return f"<Checked: {'; '.join(findings) or self.verdict}>"


def with_findings(plan: Plan | None, findings: Iterable[Diagnostic], covered: Covered) -> Checked:
    """The plan carries the findings too."""
    found = tuple(findings)
    if plan is None:
        return Checked(found, None, covered)
    fields: dict[str, Any] = vars(plan) | {"diagnostics": found}
    return Checked(found, CheckedPlan(**fields), covered)


def sound_plan(checked: Checked) -> Plan:
    """Raises SpecError where there is an error."""
    if checked.plan is None or not checked.ok:
        raise SpecError(checked.diagnostics)
    return checked.plan
