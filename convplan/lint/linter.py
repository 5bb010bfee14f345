"""All findings about a planned network: its errors with their causes and fixes, then the rules."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from convplan.diagnostics import Diagnostic, Location
from convplan.geometry import Dims
from convplan.graph.graph import Graph
from convplan.lint import advice, arguments, errors, suspicious, unused  # noqa: F401  (rules)
from convplan.lint.code import rules  # noqa: F401
from convplan.lint.limits import check_limits, device_notes
from convplan.lint.registry import RULES, Context, Rule
from convplan.planner.expansion import Ceiling, Expansion, entry_of
from convplan.planner.limits import limits_of
from convplan.planner.plan import Plan
from convplan.spec.source import Source
from convplan.text import count, dims, quoted, suggest

ALL = "all"
RULES["expect-skipped"] = Rule(
    "expect-skipped",
    "note",
    "`expect` was not checked, because another input was given.\n\n"
    "It describes the spec at its own input. This note is on without being selected.",
)
RULES["ideal-figure"] = Rule(
    "ideal-figure",
    "note",
    "Under int8, a limit on `weight_memory` or `activation_memory` has no target beside it.\n\n"
    "A device needs more than these figures. This note is on without being selected.",
)
RULES["device-note"] = Rule(
    "device-note",
    "note",
    "A target's figure holds only if the model is built or started in a certain way.\n\n"
    "This note is on without being selected.",
)


class Policy(NamedTuple):
    """What the caller asks of a network, beyond what its spec asks."""

    limits: Mapping[str, int]
    select: tuple[str, ...]
    ignore: tuple[str, ...]
    ceilings: Mapping[str, Ceiling]
    expect: Dims | None = None  # of the first output


def all_rules() -> dict[str, Rule]:
    """Errors, then warnings, then notes, in whatever order their modules were imported."""
    severities = ("error", "warning", "note")

    def position(rule: Rule) -> tuple[int, bool, str]:
        module = rule.check.__module__ if rule.check else ""
        return severities.index(rule.severity), rule.check is None, module

    return {rule.name: rule for rule in sorted(RULES.values(), key=position)}


def unknown_rules(lists: Iterable[tuple[Location, tuple[str, ...]]]) -> Iterator[Diagnostic]:
    for at, names in lists:
        for index, name in enumerate(names):
            if name.lower() not in (*RULES, ALL):
                help = suggest(name, [r.name for r in RULES.values() if r.check], "rules")
                yield Diagnostic(
                    "unknown-rule", f"there is no rule {quoted(name)}", (*at, index), help
                )


def lint_spec(graph: Expansion, plan: Plan, source: Source, with_fixes: bool) -> list[Diagnostic]:
    request, network = graph.request, graph.request.spec.network
    found = list(graph.errors)
    if plan.complete:
        found += check_limits(plan, request.spec.limits, request.limits, request.ceilings)
    lists = {("select",): network.select, ("ignore",): network.ignore, **graph.ignores}
    found += unknown_rules(lists.items())
    ignored = (*network.ignore, *request.ignore)
    context = Context(graph, plan)
    advice_found = _run_rules(context, (*network.select, *request.select), ignored)
    found += [one for one in advice_found if not _is_used_elsewhere(one, source)]
    if graph.failures or (found and with_fixes and source.text is not None):
        from convplan.lint.mend import mend_spec

        found = mend_spec(found, context, source, with_fixes)
    found += device_notes(plan, limits_of(request), ignored)
    return found + _skipped_expects(graph, ignored)


def _is_used_elsewhere(found: Diagnostic, source: Source) -> bool:
    """An included file serves other specs too, and a variant leaves a var to the other variants."""
    if found.rule not in ("unused-block", "unused-var"):
        return False
    return source.variant is not None or source.home(found.location).file is not source.main


def lint_model(graph: Graph, plan: Plan, policy: Policy) -> list[Diagnostic]:
    """The findings about a graph that was read from a model, and has no spec."""
    found = list(graph.errors)
    if graph.failures:
        from convplan.lint.mend import explain_model_errors

        found = explain_model_errors(graph)
    if plan.complete:
        found += check_limits(plan, {}, policy.limits, policy.ceilings)
    found += unmet_expect(graph, policy.expect)
    found += _run_rules(Context(graph, plan), policy.select, policy.ignore)
    return found + device_notes(plan, {*policy.limits, *policy.ceilings}, policy.ignore)


def unmet_expect(graph: Graph, expected: Dims | None) -> list[Diagnostic]:
    """The error, if the first output has another shape than the caller expects."""
    output = next(iter(graph.outputs.values()), None)
    if expected is None or output is None or output.shape is None or graph.errors:
        return []
    if output.shape.dims == expected:
        return []
    message = f"gives {output.shape}, but {dims(expected)} is expected"
    help = "correct the layers that lead to it, or the expected shape"
    return [output.producer.finding("expect-mismatch", message, None, help)]


def chosen_rules(select: Iterable[str], ignore: Iterable[str]) -> Iterator[Rule]:
    """The warnings and notes that are on."""
    selected = {name.lower() for name in select}
    ignored = {name.lower() for name in ignore}
    for rule in RULES.values():
        is_on = rule.severity == "warning" or {rule.name, ALL} & selected
        if rule.severity != "error" and is_on and not {rule.name, ALL} & ignored:
            yield rule


def _run_rules(context: Context, select: Iterable[str], ignore: Iterable[str]) -> list[Diagnostic]:
    """The warnings and notes, each once for a place in the text."""
    found: dict[object, Diagnostic] = {}
    for rule in chosen_rules(select, ignore):
        for node, finding in rule.hits(context):
            if node and {rule.name, ALL} & node.scope.ignore:
                continue
            place = finding.location or (finding.place if finding.line else finding.message)
            finding = finding._replace(rule=rule.name, severity=rule.severity)
            found.setdefault((rule.name, place), finding)
    return list(found.values())


def _skipped_expects(graph: Expansion, ignore: Iterable[str]) -> list[Diagnostic]:
    ignored = {name.lower() for name in ignore}
    skipped = dict.fromkeys(
        entry_of(node).locate("expect")
        for node, _, _ in graph.skipped_expects
        if not {"expect-skipped", ALL} & (ignored | node.scope.ignore)
    )
    if not skipped:
        return []
    message = f"{count(len(skipped), 'expect')} skipped: expect describes the spec at its own input"
    return [Diagnostic("expect-skipped", message, next(iter(skipped)), severity="note")]
