"""Working out a chain of layers that is written as on the command line."""

from dataclasses import replace
from typing import Unpack

from convplan.api.loading import Options
from convplan.api.planning import Checked, check
from convplan.calculator.chain import Chain
from convplan.diagnostics import SpecError
from convplan.planner.plan import Plan


def check_chain(chain: Chain, **options: Unpack[Options]) -> Checked:
    """Lint a chain, with findings that point at the words that were typed."""
    checked = check(chain.source, **options)
    pointed = map(chain.point_at_words, checked.diagnostics)
    found = tuple(sorted(pointed, key=lambda finding: finding.column or 0))
    if checked.plan is None:
        return Checked(found, None)
    return Checked(found, replace(checked.plan, diagnostics=found))


def plan_chain(chain: Chain, **options: Unpack[Options]) -> Plan:
    """Plan a chain, or raise SpecError."""
    checked = check_chain(chain, **options)
    if checked.plan is None or not checked.ok:
        raise SpecError(checked.diagnostics)
    return checked.plan


def calc(shape: str, *layers: str) -> Plan:
    """Plan a chain written as on the command line: `calc("28x28x1", "conv:8,k=3")`."""
    return plan_chain(Chain(shape, layers))
