"""Checking a chain of layers that is written as on the command line."""

from convplan.calculator.chain import Chain
from convplan.checks.checked import Checked, with_findings
from convplan.checks.networks import check_network
from convplan.network.options import Choices
from convplan.network.specs import SpecNetwork


def check_chain(chain: Chain, choices: Choices) -> Checked:
    """Lint a chain, with findings that point at the words that were typed."""
    checked = check_network(SpecNetwork(chain.source, choices), fixes=True)
    pointed = map(chain.point_at_words, checked.diagnostics)
    in_order = sorted(pointed, key=lambda finding: finding.column or 0)
    return with_findings(checked.plan, in_order, checked.covered)
