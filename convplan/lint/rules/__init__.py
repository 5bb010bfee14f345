"""The rules that hold for any graph, and choosing among all rules by name."""

from collections.abc import Iterable, Iterator

from convplan.diagnostics import Diagnostic, Location
from convplan.lint.context import Policy
from convplan.lint.rules import advice, arguments, errors, notes, suspicious, unused  # noqa: F401
from convplan.lint.rules.registry import ALL as ALL
from convplan.lint.rules.registry import RULES, Rule
from convplan.text import quoted, suggest

_SEVERITIES = ("error", "warning", "note")


def all_rules() -> dict[str, Rule]:
    """Errors, then warnings, then notes. This loads the rules for code, which a spec is spared."""
    import convplan.lint.code.rules  # noqa: F401

    return {rule.name: rule for rule in sorted(RULES.values(), key=_position)}


def _position(rule: Rule) -> tuple[int, bool, str]:
    """It does not depend on the order in which the modules were imported."""
    severity = _SEVERITIES.index(rule.severity)
    if rule.check is None:
        return severity, True, ""
    return severity, False, rule.check.__module__


def chosen_rules(policy: Policy) -> Iterator[Rule]:
    """The warnings and notes that are on."""
    for rule in sorted(RULES.values(), key=_position):
        if rule.severity == "error" or rule.is_among(policy.ignore):
            continue
        if rule.severity == "warning" or rule.is_always_on or rule.is_among(policy.select):
            yield rule


def unknown_rules(lists: Iterable[tuple[Location, tuple[str, ...]]]) -> Iterator[Diagnostic]:
    for at, names in lists:
        for index, name in enumerate(names):
            if name.lower() in (*RULES, ALL) or name.lower() in all_rules():
                continue
            known = [rule.name for rule in all_rules().values() if rule.severity != "error"]
            message, help = f"there is no rule {quoted(name)}", suggest(name, known, "rules")
            yield Diagnostic("unknown-rule", message, (*at, index), help)
