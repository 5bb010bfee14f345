"""Verifying proposed fixes, by planning the edited text again."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from convplan.diagnostics import CallError, Diagnostic, Fix, Location, SpecError
from convplan.graph.nodes import Node
from convplan.lint.acceptance import Health
from convplan.lint.context import Context
from convplan.lint.fixes.proposals import Proposal
from convplan.lint.fixes.verdicts import Verdicts
from convplan.lint.limits import check_limits
from convplan.lint.rules.registry import RULES
from convplan.planner.count import make_plan
from convplan.planner.expand import expand
from convplan.planner.expansion import Expansion, Request, entry_of
from convplan.spec.edits import AddLayer, Delete, Editor, Operation, edited_source
from convplan.spec.model import Spec
from convplan.spec.source import Source

_BUDGET = 30_000
"""Layers to plan again in the trials that give a verdict, beyond those that any network gets."""
_FEWEST_PLANS = 4

Site = tuple[Location, ...]
"""A layer's table, then the uses of blocks that lead to it."""


def _table(location: Location) -> Location:
    """The layer or the input in which a location lies."""
    if not location:
        return ()
    depth = {"blocks": 4, "input": 1}.get(str(location[0]), 2)
    return location[:depth]


def _site(found: Diagnostic) -> Site:
    return (_table(found.location), *(place.location for place in found.related))


def _site_of_node(node: Node) -> Site:
    return (entry_of(node).location, *(use.location for use in node.scope.uses))


def _all_errors(graph: Expansion) -> list[Diagnostic]:
    """With those that repeat another for a later use of its block."""
    return [*graph.errors, *graph.failures]


class _Shift:
    """Where a layer stood before others were added or taken out."""

    def __init__(self, operations: Iterable[Operation]) -> None:
        steps: dict[Location, Counter[int]] = defaultdict(Counter)
        for operation in operations:
            index = operation.location[-1]
            if isinstance(operation, AddLayer) and isinstance(index, int):
                steps[operation.location[:-1]][index] += 1
            elif isinstance(operation, Delete) and isinstance(index, int):
                steps[operation.location[:-1]][index + 1] -= 1
        # For each list: from which new index on, how far its layers have moved.
        self.moves: dict[Location, list[tuple[int, int]]] = {}
        for layers, by_index in steps.items():
            moves = self.moves[layers] = [(0, 0)]
            for index, step in sorted(by_index.items()):
                distance = moves[-1][1] + step
                moves.append((index + distance, distance))

    def earlier(self, table: Location) -> Location:
        if table[:-1] not in self.moves or not isinstance(index := table[-1], int):
            return table
        moves = self.moves[table[:-1]]
        _, distance = moves[bisect_right(moves, index, key=lambda move: move[0]) - 1]
        return (*table[:-1], index - distance)


class ProposedText:
    """The edits for some proposals, and the graphs that the edited text gives."""

    def __init__(self, request: Request, source: Source, proposals: Sequence[Proposal]) -> None:
        self._request = request
        self._editor = Editor(source, (op for p in proposals for op in p.operations))
        self.fixes = [Fix(p.title, p.safe, self._editor.edits(p.operations)) for p in proposals]

    def expanded_with(self, fixes: Iterable[Fix]) -> Expansion:
        """Raises SpecError or CallError."""
        text = edited_source(self._editor.source, [edit for fix in fixes for edit in fix.edits])
        return expand(self._request._replace(spec=Spec(text.data)))


class Verifier:
    """Sorts the proposals for one spec into those that hold and those that do not."""

    def __init__(self, context: Context, source: Source, proposals: Sequence[Proposal]) -> None:
        assert isinstance(context.graph, Expansion), "only a spec has a text"
        self.context = context
        self.graph = context.graph
        self.proposals = proposals
        self._text = ProposedText(self.graph.request, source, proposals)
        self.fixes = self._text.fixes
        plans = _FEWEST_PLANS + _BUDGET // (len(self.graph.nodes) + 20)
        self.verdicts = Verdicts(self.fixes, self._holds, plans)
        self._hits: dict[str, int] = {}

    def _holds(self, indices: list[int]) -> bool:
        proposals = [self.proposals[index] for index in indices]
        try:
            edited = self._text.expanded_with(self.fixes[index] for index in indices)
        except (SpecError, CallError):
            return False
        shift = _Shift(op for proposal in proposals for op in proposal.operations)
        sites = {error: tuple(map(shift.earlier, _site(error))) for error in _all_errors(edited)}
        mended = {self._identity(p.finding, _table(p.finding.location)) for p in proposals}
        if any(self._identity(error, site[0], edited) in mended for error, site in sites.items()):
            return False
        # One line of a block stands for many layers: it must suit all, and break none.
        after = Health(faulty=set(sites.values()), sound=set())
        if any(proposal.finding.severity != "error" for proposal in proposals):
            context = Context(make_plan(edited, ""), self.context.policy)
            if not self._warnings_are_mended(proposals, context):
                return False
            after = after._replace(broken_limits=_broken_limits(context))
        return not after.is_worse_than(self._health) and self._keeps_other_shapes(proposals, edited)

    def _identity(
        self, found: Diagnostic, table: Location, graph: Expansion | None = None
    ) -> tuple[str, Location, str]:
        """A shape error is the same one with other figures, but two misspellings are two."""
        if found in (graph or self.graph).failures:
            return found.rule, table, ""
        return found.rule, table, found.message

    @cached_property
    def _health(self) -> Health:
        """By site, since an edit may change the names that layers get by their number."""
        graph = self.graph
        tensors = {node: node.output for node in graph.nodes}
        tensors |= {node: expectation.tensor for node, expectation in graph.expectations.items()}
        faulty = set(map(_site, _all_errors(graph)))
        unknown = {_site_of_node(node) for node, tensor in tensors.items() if not tensor.shape}
        sound = set(map(_site_of_node, tensors)) - faulty - unknown
        return Health(faulty, sound, _broken_limits(self.context))

    def _warnings_are_mended(self, proposals: list[Proposal], context: Context) -> bool:
        rules = Counter(p.finding.rule for p in proposals if p.finding.severity != "error")
        for rule, mended in rules.items():
            if rule not in self._hits:
                self._hits[rule] = _count_hits(rule, self.context)
            # Without one var, the vars that only it mentioned are unused in their turn.
            if rule != "unused-var" and _count_hits(rule, context) > self._hits[rule] - mended:
                return False
        return True

    def _keeps_other_shapes(self, proposals: list[Proposal], edited: Expansion) -> bool:
        if all(proposal.only_shapes is None for proposal in proposals):
            return True
        changed = {t: y for proposal in proposals for t, y in (proposal.only_shapes or {}).items()}
        after = {tensor.name: tensor.shape for tensor in edited.values()}
        return all(
            after.get(tensor.name) == changed.get(tensor, tensor.shape)
            for tensor in self.graph.values()
            if tensor.shape
        )


def _broken_limits(context: Context) -> int:
    if not context.plan.complete:
        return 0
    return Health.of(context.plan, check_limits(context.plan, context.policy)).broken_limits


def _count_hits(rule: str, context: Context) -> int:
    return len({found.location for _, found in RULES[rule].hits(context)})
