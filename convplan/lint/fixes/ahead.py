"""Fixes for a chain of shape errors, each of which hides the next, without a check for each.

Each remedy is applied to the graph itself, which brings the next error to light. The text is edited
once, at the end, and must then give that very graph.
"""

from collections import defaultdict
from collections.abc import Iterator

from convplan.diagnostics import Fix, Location
from convplan.graph.nodes import Node
from convplan.lines import compatible
from convplan.lint.changes import Change, Insert, Rewire, SetKeys
from convplan.lint.diagnosis import Diagnoser
from convplan.lint.fixes.proposals import Proposal, Proposer
from convplan.lint.fixes.variables import NotEditable
from convplan.lint.fixes.verify import ProposedText
from convplan.planner.expand import expand
from convplan.planner.expansion import Expansion, Request
from convplan.spec.edits import Operation
from convplan.spec.source import Source


def fixes_ahead(request: Request, source: Source) -> list[Fix]:
    """As far as edits go that each concern one layer of the spec. They hold only all together.

    Raises SpecError where the spec, or the edited one, can't be read.
    """
    graph = expand(request)
    text = ProposedText(request, source, list(_proposals(graph, source)))
    fixes = text.fixes
    if not fixes or len(compatible(fixes)) < len(fixes):
        return []
    edited = text.expanded_with(fixes)
    return fixes if _outline(edited) == _outline(graph) else []


def _outline(graph: Expansion) -> list[object]:
    """Each layer's settings, shape and error, without the names that new layers may shift."""
    rules = {failure.node: failure.error.rule for failure in graph.failures.values()}
    return [(vars(node.kind) | {"like": None}, node.shape, rules.get(node)) for node in graph.nodes]


def _proposals(graph: Expansion, source: Source) -> Iterator[Proposal]:
    """Mend the graph's first error, over and over, and tell how the text must follow."""
    diagnoser, proposer = Diagnoser(graph), Proposer(graph)
    copies = graph.copies()
    with_own_line = {node for node in graph.nodes if copies[node.origin] == 1}
    earlier: dict[Location, list[Operation]] = defaultdict(list)
    while graph.failures:
        found, failure = next(iter(graph.failures.items()))
        tried = diagnoser.remedy_at_this_size(failure)
        if not tried or not all(_is_plain(one, with_own_line) for one in tried.remedy.changes):
            return
        try:
            proposal = proposer.propose(found, failure.node, tried.remedy, tried.outcome.shapes)
        except NotEditable:
            return
        edits_var = proposal.only_shapes is not None
        # Each new layer has the later layers' automatic names written out, which is needed once.
        new = tuple(op for op in proposal.operations if op not in earlier[op.location])
        is_edited_twice = any(earlier[op.location] for op in new)
        is_included = any(source.home(op.location).file is not source.main for op in new)
        if edits_var or is_edited_twice or is_included or not new:
            return
        for operation in new:
            earlier[operation.location].append(operation)
        yield proposal._replace(operations=new)
        diagnoser.apply(tried.remedy)


def _is_plain(change: Change, layers: set[Node]) -> bool:
    """True for a change to the settings or the inputs of one of these layers."""
    if isinstance(change, SetKeys) and "expect" in change.values:
        return False
    return isinstance(change, SetKeys | Insert | Rewire) and change.node in layers
