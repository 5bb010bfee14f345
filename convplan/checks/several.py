"""Planning several networks with one set of options."""

from collections.abc import Sequence

from convplan.checks.checked import Checked
from convplan.checks.networks import check_network
from convplan.diagnostics import CallError, SpecError
from convplan.network.opening import Network, SpecLike, names_python, open_network
from convplan.network.options import Choices
from convplan.planner.plan import Plan


def as_far_as_it_goes(checked: Checked) -> Plan:
    if checked.plan is None:
        raise SpecError(checked.diagnostics)
    return checked.plan


def unchanged_plan(plan: Plan, choices: Choices) -> Plan:
    if any(choices):
        raise CallError("a plan can't be changed; give the options with its spec")
    return plan


def plan_each(specs: Sequence[SpecLike | Plan], choices: Choices) -> list[Plan]:
    """The whole plan of each, which may be over a limit.

    A var is set, a variant is chosen and an argument is given in those that can take it.
    """
    if specs.count("-") > 1:
        raise CallError("standard input can be read only once")
    has_python = any(map(names_python, specs))
    networks: dict[int, Network] = {}
    for index, spec in enumerate(specs):
        own = choices
        if has_python and not names_python(spec):
            own = choices._replace(arguments={})
        if not isinstance(spec, Plan):
            networks[index] = open_network(spec, own)
    plans = []
    for index, spec in enumerate(specs):
        if isinstance(spec, Plan):
            plans.append(unchanged_plan(spec, choices))
        else:
            network = _with_its_share(networks[index], list(networks.values()))
            plans.append(as_far_as_it_goes(check_network(network)))
    if broken := [plan for plan in plans if not plan.complete]:
        raise SpecError(found for plan in broken for found in plan.diagnostics)
    return plans


def _with_its_share(network: Network, all_networks: Sequence[Network]) -> Network:
    """Without the vars and the variant that only others have. What none has is an error in each."""

    def is_for_it(table: str, name: str | None) -> bool:
        is_known = any(one.declares(table, name) for one in all_networks)
        return network.declares(table, name) or not is_known

    choices = network.choices
    variables = {name: value for name, value in choices.vars.items() if is_for_it("vars", name)}
    if is_for_it("variants", choices.variant):
        return network.choosing(vars=variables)
    return network.choosing(vars=variables, variant=None)
