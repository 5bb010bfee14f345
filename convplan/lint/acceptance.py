"""The test that every fix must pass, for each network that its edits touch: it does no harm."""

from collections.abc import Iterable, Set
from typing import NamedTuple

from convplan.diagnostics import Diagnostic
from convplan.planner.plan import Plan


class Health(NamedTuple):
    """How a network fares, before or after an edit."""

    faulty: Set[object]  # the layers with an error; None stands for all that is no layer
    sound: Set[object]  # a layer behind an error is in neither set
    broken_limits: int = 0
    is_planned: bool = True
    is_in_doubt: bool = False  # its script was only partly run

    @classmethod
    def of(cls, plan: Plan | None, findings: Iterable[Diagnostic]) -> "Health":
        errors = [found for found in findings if found.severity == "error"]
        faulty = {found.layer for found in errors if found.rule != "over-limit"}
        if plan is None:
            return cls(faulty, sound=set(), is_planned=False)
        faulty |= {found.layer for found in plan.graph.errors}  # one finding may stand for several
        return cls(
            faulty=faulty,
            sound={node.name for node in plan.graph.nodes if node.shape} - faulty,
            broken_limits=sum(found.rule == "over-limit" for found in errors),
            is_in_doubt=plan.totals.in_doubt,
        )

    def is_worse_than(self, before: "Health") -> bool:
        """An error that comes to light behind a mended one is no harm."""
        if before.is_planned and not self.is_planned:
            return True
        if before.is_planned and self.is_in_doubt and not before.is_in_doubt:
            return True
        if before.faulty:
            return not self.faulty.isdisjoint(before.sound)
        return bool(self.faulty) or self.broken_limits > before.broken_limits
