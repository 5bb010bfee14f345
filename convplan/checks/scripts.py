"""Checking a script: each model with the inputs that it is given, and the step around them."""

from collections.abc import Iterator

from convplan.checks.checked import Checked, with_findings
from convplan.checks.covered import Covered, covered_step
from convplan.checks.networks import check_model
from convplan.checks.subjects import subject_of
from convplan.diagnostics import Diagnostic
from convplan.graph.steps import ScriptStep
from convplan.lint.code.exceptions import step_error
from convplan.network.models import ModelNetwork
from convplan.network.options import Choices
from convplan.text import count, listed


def check_script(main: ModelNetwork, choices: Choices) -> Checked:
    """The plan is that of the main model. `choices` are the caller's own."""
    python = main.python
    assert python and python.code and python.step, "a script has been followed"  # noqa: PT018
    step, offers = python.step, python.home.built.offers
    is_alone = len({offer.name for offer in offers}) == 1
    code = subject_of(main)
    results = [check_model(main, "the model" if is_alone else offers[0].name, code)]
    for use, offer in enumerate(offers[1:], start=1):
        theirs = choices._replace(expect=None, freeze=(), batch=None)
        results.append(
            check_model(ModelNetwork.as_offered(python._replace(use=use), theirs), offer.name)
        )
    findings = [
        _in_last_batch(found, offer.last_batch)
        for offer, checked in zip(offers, results, strict=True)
        for found in checked.diagnostics
        if found.severity == "error" or offer is offers[0] or (found.line and not offer.last_batch)
    ]
    fault = step.fault
    if fault and (fault.use is None or results[fault.use].ok):
        findings.append(_in_last_batch(step_error(fault, python.code.sources), fault.last_batch))
    covered = Covered()
    for checked in results:
        covered = covered.joined(checked.covered)
    if step.has_backward:
        covered = covered.joined(covered_step(code.knows_gradients))
    covered = covered.joined(Covered(tuple(step.checked), (*step.left_out, *_not_stepped(step))))
    findings.sort(key=lambda found: found.severity != "error")
    unique = {(found.rule, found.place, found.message): found for found in findings}
    return with_findings(results[0].plan, unique.values(), covered)


def _in_last_batch(found: Diagnostic, size: int) -> Diagnostic:
    if not size:
        return found
    help = (
        "take the batch's size from the tensor, as in x.size(0), or give the loader drop_last=True"
    )
    if size == 1 and found.help:
        help = found.help if "drop_last" in found.help else f"{found.help}, or use drop_last=True"
    message = f"in the last batch, of {count(size, 'sample')}, {found.message}"
    return found._replace(message=message, help=help, fixes=())


def _not_stepped(step: ScriptStep) -> Iterator[str]:
    waiting = [optimizer.name for optimizer in step.optimizers if not optimizer.has_stepped]
    if step.has_backward and waiting:
        yield f"the step of {listed(waiting)}, which is not reached"
