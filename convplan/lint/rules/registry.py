"""What a rule is: its documentation, its check and its remedies."""

from collections.abc import Callable, Iterable
from inspect import cleandoc
from typing import NamedTuple

from convplan.diagnostics import Diagnostic, Severity
from convplan.graph.nodes import Node
from convplan.lint.changes import Remedy
from convplan.lint.context import Context

ALL = "all"
"""In `select` and `ignore`, it stands for every rule."""

Hit = tuple[Node | None, Diagnostic]
"""A finding, and the layer whose `ignore` applies to it."""
Check = Callable[[Context], Iterable[Hit]]
Remedies = Callable[[Node], Iterable[Remedy]]
"""Gives the changes that might mend a finding at a layer or an input, likeliest first."""


class Rule(NamedTuple):
    name: str
    severity: Severity
    text: str  # a line that sums it up, then the reasons
    example: str | None = None  # `calc`'s arguments for a network that breaks it
    check: Check | None = None  # None for errors, and for the rules that only code can break
    remedies: Remedies | None = None
    code_help: str = ""  # for a model in Python, where the rule's own help names a spec's keys
    is_always_on: bool = False  # other notes must be selected

    @property
    def summary(self) -> str:
        return self.text.partition("\n")[0]

    def hits(self, context: Context) -> Iterable[Hit]:
        if self.check is None:
            return ()
        return self.check(context)

    def is_among(self, names: Iterable[str]) -> bool:
        return any(name.lower() in (self.name, ALL) for name in names)


RULES: dict[str, Rule] = {}


def rule(
    name: str,
    severity: Severity,
    example: str | None = None,
    *,
    remedies: Remedies | None = None,
    code_help: str = "",
    is_always_on: bool = False,
) -> Callable[[Check], Check]:
    """Register a function as a rule. Its docstring is the rule's documentation."""

    def register(check: Check) -> Check:
        text = cleandoc(check.__doc__ or "")
        RULES[name] = Rule(name, severity, text, example, check, remedies, code_help, is_always_on)
        return check

    return register


def hit(node: Node, message: str, key: str | None, help: str, facts: object = None) -> Hit:
    """A finding at a layer. The linter fills in the rule's name and severity."""
    return node, node.finding("", message, key, help, facts=facts)
