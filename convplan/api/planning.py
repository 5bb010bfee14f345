"""Planning and checking a network."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple, Unpack

from convplan.diagnostics import CallError, Diagnostic, SpecError
from convplan.lint.acceptance import Health
from convplan.lint.linter import Linter, SpecLinter
from convplan.network.configuration import is_configuration, read_configuration
from convplan.network.models import ModelNetwork, apply_choices
from convplan.network.opening import Network, SpecLike, names_python, open_network
from convplan.network.options import Choices, Options
from convplan.network.specs import SpecNetwork
from convplan.planner.count import make_plan
from convplan.planner.plan import Plan
from convplan.spec.positions import locate
from convplan.spec.recognise import is_block_file
from convplan.spec.source import zoo_paths


class Checked(NamedTuple):
    """All findings, and as much of a plan as could be made. It is true only where it is `ok`."""

    diagnostics: tuple[Diagnostic, ...]
    plan: Plan | None

    @property
    def ok(self) -> bool:
        return all(found.severity != "error" for found in self.diagnostics)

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
        return f"<Checked: {'; '.join(findings) or 'ok'}>"


def with_findings(plan: Plan | None, findings: Iterable[Diagnostic]) -> Checked:
    """The plan carries the findings too."""
    found = tuple(findings)
    if plan is None:
        return Checked(found, None)
    return Checked(found, replace(plan, diagnostics=found))


def sound_plan(checked: Checked) -> Plan:
    """Raises SpecError where there is an error."""
    if checked.plan is None or not checked.ok:
        raise SpecError(checked.diagnostics)
    return checked.plan


def check(spec: SpecLike, *, fixes: bool = True, **options: Unpack[Options]) -> Checked:
    """Lint a spec with its variants, a file of blocks or a model. Errors are returned, not raised.

    Without `fixes` it saves the time of finding and verifying the findings' edits.
    """
    return check_all(spec, Choices.of(options), fixes)


def plan(spec: SpecLike, **options: Unpack[Options]) -> Plan:
    """Plan a spec, or raise SpecError. It takes `input`, `batch`, `vars` and `limits`."""
    return sound_plan(check_one(spec, Choices.of(options), fixes=False))


def zoo() -> dict[str, Plan]:
    """The plan of each bundled spec, by name."""
    return {name: plan(f"zoo:{name}") for name in zoo_paths()}


def check_all(spec: SpecLike, choices: Choices, fixes: bool) -> Checked:
    """All the networks that something stands for: each mark of a file, or each variant."""
    if names_python(spec):
        from convplan.api.python_checks import check_python

        return check_python(str(spec), choices, with_fixes=fixes)
    try:
        network = open_network(spec, choices)
    except SpecError as error:
        return Checked(error.diagnostics, None)
    return check_with_variants(network, fixes)


def check_one(spec: SpecLike, choices: Choices, fixes: bool) -> Checked:
    """One network: the spec itself or the variant that is chosen, or a file's one model."""
    if names_python(spec):
        from convplan.network.python_files import sole_target

        sole_target(str(spec), choices)  # which refuses a file with several marks
        return check_all(spec, choices, fixes)
    try:
        network = open_network(spec, choices)
    except SpecError as error:
        return Checked(error.diagnostics, None)
    return check_network(network, fixes)


def check_with_variants(network: Network, fixes: bool) -> Checked:
    """A configuration or a file of blocks is checked as what it is."""
    if isinstance(network, ModelNetwork):
        return check_network(network, fixes)
    try:
        source = network.with_includes
        if is_configuration(source.main):
            read_configuration(source.main)
            return Checked((), None)
        if is_block_file(source.main.data):
            from convplan.spec.block_files import block_file_faults

            return Checked(locate(block_file_faults(source), source), None)
    except SpecError as error:
        return Checked(error.diagnostics, None)
    checked = check_network(network, fixes)
    if checked.plan is None or not source.data.get("variants"):
        return checked
    from convplan.api.variants import with_variants

    return with_findings(checked.plan, with_variants(network, checked.diagnostics, fixes))


def check_network(network: Network, fixes: bool = False) -> Checked:
    """A model's findings get no fixes here, since only building it again can verify one."""
    try:
        if isinstance(network, SpecNetwork):
            return _check_spec(network, fixes)
        checked = check_model(network)
    except SpecError as error:
        return Checked(error.diagnostics, None)
    return with_findings(checked.plan, (found._replace(fixes=()) for found in checked.diagnostics))


def _check_spec(network: SpecNetwork, fixes: bool) -> Checked:
    graph, source = network.expanded(), network.source
    result = make_plan(graph, source.stem)
    found = SpecLinter(result, source, fixes, network.choices.expect).findings()
    return with_findings(result, locate(found, source))


def check_model(model: ModelNetwork) -> Checked:
    """The findings about a model in Python carry edits that are yet to be verified."""
    if model.choices.vars:
        raise CallError("a model has no vars to set; only a spec does")
    model.refuse_variant()
    policy = model.choices.policy(model.path)
    graph = apply_choices(model.graph, model.choices)
    result = make_plan(graph, model.stem)
    if model.python:
        from convplan.api.python_checks import subject_of
        from convplan.lint.code.linter import CodeLinter

        found = CodeLinter(result, policy, subject_of(model)).findings()
    else:
        found = Linter(result, policy).findings()
    return with_findings(result, (one._replace(path=one.path or model.path) for one in found))
