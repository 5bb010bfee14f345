"""All findings about a planned network: its errors, its limits, and then the rules."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from convplan.diagnostics import CallError, Diagnostic, SpecError
from convplan.geometry import Dims
from convplan.graph.graph import Graph
from convplan.lint.changes import Cause
from convplan.lint.context import OWN_NAMES, Context, Names, Policy
from convplan.lint.limits import check_limits
from convplan.lint.rules import chosen_rules, unknown_rules
from convplan.lint.rules.registry import Rule
from convplan.planner.expand import expand
from convplan.planner.expansion import Expansion
from convplan.planner.inputs import with_shapes
from convplan.planner.plan import Plan
from convplan.spec.source import Source
from convplan.text import dims

if TYPE_CHECKING:
    from convplan.lint.training_advice import Resizing


class Linter:
    """Lints any graph, such as that of a model file.

    A spec and a model in Python have a text, so their linters add places and fixes.
    """

    def __init__(self, plan: Plan, policy: Policy, names: Names = OWN_NAMES) -> None:
        self.context = Context(plan, policy, names)
        self.graph = plan.graph

    def findings(self) -> list[Diagnostic]:
        context = self.context
        found = self.errors()
        if context.plan.complete:
            found += check_limits(context.plan, context.policy, context.label, self.resized)
        for rule in chosen_rules(context.policy):
            # One place in a text may stand for many layers, and is reported once.
            by_place: dict[object, Diagnostic] = {}
            for one in self.breaches(rule):
                by_place.setdefault(_place_of(one), one)
            found += [
                one._replace(rule=rule.name, severity=rule.severity) for one in by_place.values()
            ]
        return self.with_help(found)

    def resized(self, resizing: "Resizing") -> Graph | None:
        """The network at another size, where that can be had."""
        return None

    def errors(self) -> list[Diagnostic]:
        return list(self.graph.errors) or list(self._unmet_expect())

    def breaches(self, rule: Rule) -> Iterator[Diagnostic]:
        """The findings of a warning or a note, but for those that are silenced."""
        for node, found in rule.hits(self.context):
            if node is None or not rule.is_among(node.scope.ignore):
                yield found

    def with_help(self, findings: list[Diagnostic]) -> list[Diagnostic]:
        """The findings with the causes of their shape errors, and the remedies that work."""
        if not self.graph.failures:
            return findings
        from convplan.lint.fixes.mend import with_causes

        return with_causes(findings, self.graph)

    def _unmet_expect(self) -> Iterator[Diagnostic]:
        """The error, if the first output has another shape than the caller expects."""
        expected = self.context.policy.expect
        output = next(iter(self.graph.outputs.values()), None)
        if expected is not None and output and output.shape and output.shape.dims != expected:
            message = f"gives {output.shape}, but {dims(expected)} is expected"
            help = "correct the layers that lead to it, or the expected shape"
            yield output.producer.finding("expect-mismatch", message, None, help)


def _place_of(found: Diagnostic) -> object:
    if found.location:
        return found.location
    if found.line and found.layer:
        return found.path, found.line
    return found.path, found.line, found.message


class SpecLinter(Linter):
    graph: Expansion

    def __init__(
        self, plan: Plan, source: Source, with_fixes: bool, expect: Dims | None = None
    ) -> None:
        assert isinstance(plan.graph, Expansion), "it is the plan of a spec"
        super().__init__(plan, policy_of(plan.graph)._replace(expect=expect))
        self.source = source
        self.with_fixes = with_fixes and source.text is not None

    def resized(self, resizing: "Resizing") -> Graph | None:
        shapes = self.graph.input_shapes()
        for name, x in shapes.items():
            if x.spatial_rank:
                shapes[name] = x.resized(resizing.sides(x.spatial))
        request = with_shapes(self.graph.request, shapes)
        try:
            return expand(request._replace(batch=resizing.batch or request.batch, expects=False))
        except (CallError, SpecError):
            return None

    def errors(self) -> list[Diagnostic]:
        network = self.graph.request.spec.network
        lists = {("select",): network.select, ("ignore",): network.ignore, **self.graph.ignores}
        return [*super().errors(), *unknown_rules(lists.items())]

    def breaches(self, rule: Rule) -> Iterator[Diagnostic]:
        for found in super().breaches(rule):
            if found.facts is Cause.INPUT_SIZE:  # its help ends in another input size
                found = found._replace(help=f"{found.help}{self._search_command()}")
            if rule.name not in ("unused-block", "unused-var") or not self._serves_others(found):
                yield found

    def with_help(self, findings: list[Diagnostic]) -> list[Diagnostic]:
        if not (self.graph.failures or (findings and self.with_fixes)):
            return findings
        from convplan.lint.fixes.mend import mend_spec

        return mend_spec(findings, self.context, self.source, self.with_fixes)

    def _search_command(self) -> str:
        """Only where it can be pasted, and is then about this very network."""
        path, request = self.source.path, self.graph.request
        has_file = path.startswith("zoo:") or (
            self.source.text is not None and Path(path).is_file()
        )
        if not has_file or request.vars or self.source.variant:
            return ""
        return f", from: {shlex.join(['convplan', 'solve', 'input', path, '--exact'])}"

    def _serves_others(self, found: Diagnostic) -> bool:
        """An included file serves other specs too, and a variant leaves a var to the others."""
        source = self.source
        return source.variant is not None or source.home(found.location).file is not source.main


def policy_of(graph: Expansion) -> Policy:
    """What a spec asks of itself, with what its caller and its project ask."""
    request, network = graph.request, graph.request.spec.network
    return Policy(
        limits=request.limits,
        own_limits=request.spec.limits,
        ceilings=request.ceilings,
        select=(*network.select, *request.select),
        ignore=(*network.ignore, *request.ignore),
    )
