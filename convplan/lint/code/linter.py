"""All findings about a model in Python, at their places in the user's own code."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from convplan.diagnostics import Diagnostic, Fix, Related
from convplan.graph.nodes import Node
from convplan.lint.code.sources import Site
from convplan.lint.code.subject import Answer, Fault, Subject, Warned
from convplan.lint.code.warnings import find_warnings
from convplan.lint.limits import check_limits, device_notes
from convplan.lint.linter import ALL, Policy, chosen_rules, unmet_expect
from convplan.lint.registry import Context
from convplan.planner.plan import Plan

if TYPE_CHECKING:
    from convplan.lint.code.errors import Adviser


def lint_code(subject: Subject, plan: Plan, policy: Policy) -> list[Diagnostic]:
    """The fixes that the findings carry are yet to be verified on the edited code."""
    linter = _Linter(subject, policy)
    found = list(linter.errors())
    if plan.complete:
        found += check_limits(plan, {}, policy.limits, policy.ceilings, subject.label)
    found += linter.warnings(Context(subject.graph, plan, subject.label))
    return found + device_notes(plan, {*policy.limits, *policy.ceilings}, policy.ignore)


class _Linter:
    def __init__(self, subject: Subject, policy: Policy) -> None:
        self.subject = subject
        self.policy = policy

    @cached_property
    def adviser(self) -> "Adviser":
        from convplan.lint.code.errors import Adviser

        return Adviser(self.subject, self.policy.expect)

    def errors(self) -> Iterator[Diagnostic]:
        """In the order in which the code runs. A line that fails in a loop is shown once."""
        graph = self.subject.graph
        errors = graph.errors or unmet_expect(graph, self.policy.expect)
        if not errors:
            return
        nodes = {node.name: node for node in [*(x.producer for x in graph.inputs), *graph.nodes]}
        order = {name: position for position, name in enumerate(nodes)}
        shown: set[object] = set()
        for found in sorted(errors, key=lambda found: order.get(found.layer or "", len(order))):
            node = nodes.get(found.layer or "")
            if node is None:
                yield found._replace(location=())
                continue
            answer = self.adviser.answer(
                Fault(self.subject, found, node, graph.failures.get(found))
            )
            if answer is None:
                continue
            found = self._finding(found, node, answer)
            if not found.line or (found.rule, found.place) not in shown:
                shown.add((found.rule, found.place))
                yield found
            if answer.explains_the_rest:
                return

    def warnings(self, context: Context) -> Iterator[Diagnostic]:
        """Each once for a line. Those about installed code are shown only if they are selected."""
        selected = {name.lower() for name in self.policy.select}
        shown: set[object] = set()
        for rule in chosen_rules(self.policy.select, self.policy.ignore):
            stopped = self.subject.partly_run
            if stopped and rule.name == stopped.rule and not self._is_silenced(stopped):
                yield stopped
            with_libraries = bool({rule.name, ALL} & selected)
            for warned in find_warnings(
                rule, self.subject, context, self.policy.expect, with_libraries
            ):
                found = warned.found._replace(rule=rule.name, severity=rule.severity)
                found = self._finding(found, warned.node, warned.answer)
                key = (
                    rule.name,
                    found.path,
                    found.line,
                    "" if _has_site(warned, self.subject) else found.message,
                )
                if key not in shown and not self._is_silenced(found):
                    shown.add(key)
                    yield found

    def _is_silenced(self, found: Diagnostic) -> bool:
        """A comment counts where the layer is made, and where it is called."""
        places = [(place.path, place.line) for place in found.related]
        places += [(found.path, found.line), (found.path, found.end_line)]
        return any(
            self.subject.sources.file(path).silences(line, found.rule)
            for path, line in places
            if line
        )

    def _finding(self, found: Diagnostic, node: Node | None, answer: Answer) -> Diagnostic:
        """A finding in the framework's words, at the place of its cause."""
        related: list[Related] = []
        site, message = answer.at, found.message
        if node is not None:
            written = self.subject.written(node)
            key = str(found.location[0]) if found.location else ""
            site = site or written.argument(key) or written.made or written.called
            related = written.places()
            if message.startswith(f"{node.name} "):
                message = written.label + message.removeprefix(node.name)
        site = site or self._nearest(node)
        suggestions = answer.suggestions
        found = found._replace(
            message=answer.message or message,
            location=(),
            help=", or ".join(one.words for one in suggestions) or None,
            notes=(*found.notes, *answer.notes),
            fixes=tuple(
                Fix(title=one.words, safe=one.safe, edits=tuple(one.edits))
                for one in suggestions
                if one.edits
            ),
        )
        found = site.holding(found) if site else found
        return found._replace(related=_apart_from(found, [*related, *answer.related]))

    def _nearest(self, node: Node | None) -> Site | None:
        """Where no line of the user's made or called a layer: theirs that asked, or a library's."""
        places = self.subject.caller.users
        if not places and node is not None:
            origin = self.subject.written(node).origin
            places = (origin.part.made.places if origin.part else ()) or origin.stack.places
            if not places and origin.part and origin.part.constructor and not origin.part.is_stock:
                places = (origin.part.constructor,)
        return self.subject.sources.at(places[0]) if places else None


def _has_site(warned: Warned, subject: Subject) -> bool:
    written = subject.written(warned.node) if warned.node else None
    return bool(warned.answer.at or (written and (written.made or written.called)))


def _apart_from(found: Diagnostic, related: list[Related]) -> tuple[Related, ...]:
    """The places on other lines than the finding's, each line once."""
    lines = {(found.path, found.line)}
    kept = []
    for place in related:
        if (place.path, place.line) not in lines:
            lines.add((place.path, place.line))
            kept.append(place)
    return tuple(kept)
