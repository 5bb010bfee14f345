"""Checking one network: a spec at one variant, or a model."""

from typing import TYPE_CHECKING

from convplan.checks.checked import Checked, with_findings
from convplan.checks.covered import Covered, covered_by
from convplan.diagnostics import CallError, SpecError
from convplan.lint.linter import Linter, SpecLinter
from convplan.network.models import ModelNetwork, apply_choices
from convplan.network.opening import Network
from convplan.network.specs import SpecNetwork
from convplan.planner.count import make_plan
from convplan.spec.positions import locate
from convplan.text import listed, quoted

if TYPE_CHECKING:
    from convplan.lint.code.model import CodeModel


def check_network(network: Network, fixes: bool = False) -> Checked:
    """A model's findings get no fixes here, since only building it again can verify one."""
    try:
        if isinstance(network, SpecNetwork):
            return _check_spec(network, fixes)
        checked = check_model(network)
    except SpecError as error:
        return Checked(error.diagnostics, None)
    findings = (found._replace(fixes=()) for found in checked.diagnostics)
    return with_findings(checked.plan, findings, checked.covered)


def _check_spec(network: SpecNetwork, fixes: bool) -> Checked:
    graph, source = network.expanded(), network.source
    result = make_plan(graph, source.stem)
    linter = SpecLinter(result, source, fixes, network.choices.expect)
    subject = "the spec"
    if source.variant is not None:
        subject = f"the variant {quoted(source.variant)}"
    covered = covered_by(result, linter.context.policy, subject)
    if graph.skipped_expects:
        covered = covered.joined(Covered(left_out=("each expect, which is for its own input",)))
    return with_findings(result, locate(linter.findings(), source), covered)


def check_model(
    model: ModelNetwork, subject: str = "the model", code: "CodeModel | None" = None
) -> Checked:
    """The findings about a model in Python carry edits that are yet to be verified."""
    if model.choices.vars:
        raise CallError("a model has no vars to set; only a spec does")
    model.refuse_variant()
    policy = model.choices.policy(model.path)
    graph = apply_choices(model.graph, model.choices)
    result = make_plan(graph, model.stem)
    if model.python:
        from convplan.checks.subjects import subject_of
        from convplan.lint.code.linter import CodeLinter

        found = CodeLinter(result, policy, code or subject_of(model)).findings()
    else:
        found = Linter(result, policy).findings()
    if model.python and model.python.training:
        subject += " in training mode"
    covered = covered_by(result, policy, subject)
    if model.trace and model.trace.masks:
        covered = covered.joined(Covered((f"with {listed(model.trace.masks)} all ones",)))
    findings = (one._replace(path=one.path or model.path) for one in found)
    return with_findings(result, findings, covered)
