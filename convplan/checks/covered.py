"""What a check has looked at, and what it has not. Every verdict is worded from this."""

from typing import NamedTuple

from convplan.lint.context import Policy
from convplan.planner.limits import ceilings_for
from convplan.planner.plan import Plan
from convplan.text import count, listed, some_of


class Covered(NamedTuple):
    """Each entry is a phrase, such as `the model, at 8×1×28×28`."""

    checked: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()

    def joined(self, other: "Covered") -> "Covered":
        checked = dict.fromkeys([*self.checked, *other.checked])
        left_out = dict.fromkeys([*self.left_out, *other.left_out])
        return Covered(tuple(checked), tuple(left_out))

    @property
    def omissions(self) -> list[str]:
        return [f"left out {phrase}" for phrase in self.left_out]

    def __str__(self) -> str:
        return "; ".join([*self.checked, *self.omissions])


def covered_by(plan: Plan, policy: Policy, subject: str) -> Covered:
    """What is checked where this plan is held to this policy. `subject` is what the user gave."""
    if not plan.complete:
        return Covered()
    checked = [f"{subject}, at {_inputs(plan)}"]
    left_out = _not_read(plan)
    ceilings = ceilings_for(plan.totals, policy.ceilings)
    limits = {**policy.own_limits, **ceilings, **policy.limits}
    if limits:
        noun = "limit" if len(limits) == 1 else "limits"
        checked.append(f"the {noun} on {listed(limits)}")
    for figure in policy.ceilings:
        if figure not in limits:
            left_out.append(f"the project's limit on {figure}, since that is not known here")
    if plan.footprint:
        checked.append(f"on {plan.graph.target}")
    return Covered(tuple(checked), tuple(left_out))


def covered_step(knows_gradients: bool) -> Covered:
    """For a script that has been followed through a backward pass."""
    if knows_gradients:
        return Covered(("the loss and the backward pass of the first steps",))
    return Covered(
        ("the loss of the first steps",),
        ("the backward pass, where gradients take a way of their own",),
    )


def _inputs(plan: Plan) -> str:
    if len(plan.inputs) <= 1:
        return "".join(map(str, plan.inputs.values()))
    return listed(f"{name}={shape}" for name, shape in plan.inputs.items())


def _not_read(plan: Plan) -> list[str]:
    phrases, without_rule = [], []
    for layer in plan.layers:
        if layer.settings.why_cut_short:
            phrases.append(layer.settings.summary(layer.input_shapes))
        elif layer.at_least:
            without_rule.append(layer.name)
    if without_rule:
        layers = count(len(without_rule), "opaque layer")
        phrases.append(f"the work of {layers} ({some_of(without_rule)})")
    if plan.graph.is_in_doubt:
        phrases.append("code of the script that could change the model")
    return phrases
