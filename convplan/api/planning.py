"""Planning and checking a spec."""

from dataclasses import replace
from typing import NamedTuple, Unpack

from convplan.api.configuration import is_configuration, read_configuration
from convplan.api.loading import (
    Options,
    SpecLike,
    apply_choices,
    assembled,
    expected_sizes,
    located,
    make_policy,
    make_request,
    names_python,
    open_network,
    refuse_variant,
)
from convplan.api.models import ReadModel
from convplan.diagnostics import CallError, Diagnostic, SpecError
from convplan.lint.linter import lint_model, lint_spec, unmet_expect
from convplan.planner.count import make_plan
from convplan.planner.expand import expand
from convplan.planner.plan import Plan
from convplan.spec.positions import locate
from convplan.spec.recognise import is_block_file
from convplan.spec.source import Source, zoo_paths


class Checked(NamedTuple):
    """All findings, and as much of a plan as could be made. It is true only where it is `ok`."""

    diagnostics: tuple[Diagnostic, ...]
    plan: Plan | None

    @property
    def ok(self) -> bool:
        return all(found.severity != "error" for found in self.diagnostics)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        """The findings, errors first: this is what a failing `assert check(spec)` shows."""
        errors_first = sorted(self.diagnostics, key=lambda found: found.severity != "error")
        findings = str(SpecError(errors_first)).splitlines()
        return f"<Checked: {'; '.join(findings) or 'ok'}>"


def check(spec: SpecLike, *, fixes: bool = True, **options: Unpack[Options]) -> Checked:
    """Lint a spec with its variants, a file of blocks or a model. Errors are returned, not raised.

    Without `fixes` it saves the time of finding and verifying the findings' edits.
    """
    if names_python(spec):
        from convplan.api.python_checks import check_python

        return check_python(str(spec), options, with_fixes=fixes)
    try:
        source = open_network(spec, options)
        if isinstance(source, Source):
            source = assembled(source, variant=None)
            if is_configuration(source.main) or is_block_file(source.main.data):
                return Checked(_faults_of_part(source), None)
    except SpecError as error:
        return Checked(error.diagnostics, None)
    checked = check_network(source, fixes=fixes, **options)
    if not isinstance(source, Source) or not source.data.get("variants") or checked.plan is None:
        return checked
    from convplan.api.variants import with_variants

    found = with_variants(source, checked.diagnostics, options, fixes)
    return _checked(checked.plan, found)


def _faults_of_part(source: Source) -> tuple[Diagnostic, ...]:
    """The faults of a configuration, or of a file of blocks."""
    from convplan.spec.block_files import block_file_faults

    if is_configuration(source.main):
        read_configuration(source.main)
        return ()
    return locate(block_file_faults(source), source)


def check_network(spec: SpecLike, *, fixes: bool = True, **options: Unpack[Options]) -> Checked:
    """As `check`, but for one network: the spec itself, or the variant that is named."""
    if names_python(spec):
        from convplan.api.python_files import sole_target

        sole_target(str(spec), options)  # which refuses a file with several marks
        return check(spec, fixes=fixes, **options)
    try:
        source = open_network(spec, options)
        if isinstance(source, ReadModel):
            return _without_fixes(check_model(source, options))
        source = assembled(source, options.get("variant"))
        with located(source):
            graph = expand(make_request(source, options))
    except SpecError as error:
        return Checked(error.diagnostics, None)
    result = make_plan(graph, source.stem)
    found = lint_spec(graph, result, source, fixes) + unmet_expect(graph, expected_sizes(options))
    return _checked(result, locate(found, source))


def check_model(model: ReadModel, options: Options) -> Checked:
    """The findings about a model in Python carry edits that are yet to be verified."""
    if options.get("vars"):
        raise CallError("a model has no vars to set; only a spec does")
    refuse_variant(options)
    graph, policy = model.graph, make_policy(options, model.path)
    apply_choices(graph, options)
    result = make_plan(graph, model.stem)
    if model.python:
        from convplan.api.python_checks import subject_of
        from convplan.lint.code.linter import lint_code

        found = lint_code(subject_of(model), result, policy)
    else:
        found = lint_model(graph, result, policy)
    return _checked(result, tuple(d._replace(path=d.path or model.path) for d in found))


def _without_fixes(checked: Checked) -> Checked:
    """A model that is built already can't be built again, which verifying an edit needs."""
    if checked.plan is None:
        return checked
    return _checked(checked.plan, tuple(found._replace(fixes=()) for found in checked.diagnostics))


def _checked(result: Plan, found: tuple[Diagnostic, ...]) -> Checked:
    return Checked(found, replace(result, diagnostics=found))


def plan(spec: SpecLike, **options: Unpack[Options]) -> Plan:
    """Plan a spec, or raise SpecError. It takes `input`, `batch`, `vars` and `limits`."""
    checked = check_network(spec, fixes=False, **options)
    if checked.plan is None or not checked.ok:
        raise SpecError(checked.diagnostics)
    return checked.plan


def zoo() -> dict[str, Plan]:
    """The plan of each bundled spec, by name."""
    return {name: plan(f"zoo:{name}") for name in zoo_paths()}
