"""Working out a chain of layers that is written as on the command line."""

from convplan.calculator.chain import Chain
from convplan.checks.chains import check_chain
from convplan.checks.checked import sound_plan
from convplan.network.options import Choices
from convplan.planner.plan import Plan


def calc(shape: str, *layers: str) -> Plan:
    """Plan a chain written as on the command line: `calc("28x28x1", "conv:8,k=3")`."""
    return sound_plan(check_chain(Chain(shape, layers), Choices()))
