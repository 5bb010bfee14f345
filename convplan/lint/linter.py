"""All findings about a planned network: its errors with their causes and fixes, then the rules."""

from collections.abc import Iterable, Iterator

from convplan.diagnostics import Diagnostic, Location
from convplan.lint import advice, arguments, errors, suspicious, unused  # noqa: F401  (rules)
from convplan.lint.limits import check_limits
from convplan.lint.registry import RULES, Context, Rule
from convplan.planner.graph import Graph
from convplan.planner.plan import Plan
from convplan.text import count, quoted, suggest

ALL = "all"
RULES["expect-skipped"] = Rule(
    "expect-skipped",
    "note",
    "`expect` was not checked, because another input was given.\n\n"
    "It describes the spec at its own input. This note is on without being selected.",
)


def all_rules() -> dict[str, Rule]:
    """Errors, then warnings, then notes."""
    order = ("error", "warning", "note")
    return dict(sorted(RULES.items(), key=lambda item: order.index(item[1].severity)))


def unknown_rules(lists: Iterable[tuple[Location, tuple[str, ...]]]) -> Iterator[Diagnostic]:
    for at, names in lists:
        for index, name in enumerate(names):
            if name.lower() not in (*RULES, ALL):
                help = suggest(name, [r.name for r in RULES.values() if r.check], "rules")
                yield Diagnostic(
                    "unknown-rule", f"there is no rule {quoted(name)}", (*at, index), help
                )


def lint(graph: Graph, plan: Plan) -> list[Diagnostic]:
    request, network = graph.request, graph.request.spec.network
    found = list(graph.errors)
    if graph.failures:
        from convplan.lint.mend import explain_errors

        found = explain_errors(graph)
    if plan.complete:
        found += check_limits(request, plan)
    lists = {("select",): network.select, ("ignore",): network.ignore, **graph.ignores}
    found += unknown_rules(lists.items())

    selected = {name.lower() for name in (*network.select, *request.select)}
    ignored = {name.lower() for name in (*network.ignore, *request.ignore)}
    context, seen = Context(graph, plan), set()
    for rule in RULES.values():
        is_on = rule.severity == "warning" or {rule.name, ALL} & selected
        if rule.check is None or not is_on or {rule.name, ALL} & ignored:
            continue
        for node, finding in rule.check(context):
            silenced = node and {rule.name, ALL} & node.frame.ignore
            if not silenced and (rule.name, finding.location) not in seen:
                seen.add((rule.name, finding.location))
                found.append(finding._replace(rule=rule.name, severity=rule.severity))

    skipped = dict.fromkeys(
        node.entry.locate("expect")
        for node, _, _ in graph.skipped_expects
        if not {"expect-skipped", ALL} & (ignored | node.frame.ignore)
    )
    if skipped:
        message = (
            f"{count(len(skipped), 'expect')} skipped: expect describes the spec at its own input"
        )
        found.append(Diagnostic("expect-skipped", message, next(iter(skipped)), severity="note"))
    return found
