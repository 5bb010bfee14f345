"""Working out a chain of layers that is written as on the command line."""

from convplan.api.planning import Checked, check_network, sound_plan, with_findings
from convplan.calculator.chain import Chain
from convplan.network.options import Choices
from convplan.network.specs import SpecNetwork
from convplan.planner.plan import Plan


def check_chain(chain: Chain, choices: Choices) -> Checked:
    """Lint a chain, with findings that point at the words that were typed."""
    checked = check_network(SpecNetwork(chain.source, choices), fixes=True)
    pointed = map(chain.point_at_words, checked.diagnostics)
    return with_findings(checked.plan, sorted(pointed, key=lambda finding: finding.column or 0))


def calc(shape: str, *layers: str) -> Plan:
    """Plan a chain written as on the command line: `calc("28x28x1", "conv:8,k=3")`."""
    return sound_plan(check_chain(Chain(shape, layers), Choices()))
