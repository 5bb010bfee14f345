"""Fixes for a row of shape errors, each of which hides the next, without a check for each.

Each remedy is made on the graph itself, which brings the next error to light. The text is edited
once, at the end, and must then give that very graph.
"""

from collections import defaultdict
from collections.abc import Iterator

from convplan.diagnostics import Fix, Location
from convplan.geometry import Shape
from convplan.graph.nodes import Node
from convplan.lines import compatible
from convplan.lint.changes import Change, Insert, Rewire, SetKeys
from convplan.lint.diagnosis import Diagnoser
from convplan.lint.fixes.proposals import Proposal, Proposer
from convplan.lint.fixes.variables import NotEditable
from convplan.planner.expand import expand
from convplan.planner.expansion import Expansion, Request
from convplan.spec.edits import Editor, Operation, edited_source
from convplan.spec.model import Spec
from convplan.spec.source import Source


def fixes_ahead(request: Request, source: Source) -> list[Fix]:
    """As far as plain edits of the spec's own layers go. They hold only all together.

    Raises SpecError where the spec, or the edited one, can't be read.
    """
    graph = expand(request)
    proposals = list(_proposals(graph, source))
    editor = Editor(source, (operation for one in proposals for operation in one.operations))
    fixes = [Fix(one.title, one.safe, editor.edits(one.operations)) for one in proposals]
    if len(compatible(fixes)) < len(fixes):
        return []
    text = edited_source(source, [edit for fix in fixes for edit in fix.edits])
    edited = expand(request._replace(spec=Spec(text.data)))
    return fixes if _outline(edited) == _outline(graph) else []


def _outline(graph: Expansion) -> tuple[list[Shape | None], list[str]]:
    rules = [failure.error.rule for failure in graph.failures.values()]
    return [node.shape for node in graph.nodes], sorted(rules)


def _proposals(graph: Expansion, source: Source) -> Iterator[Proposal]:
    """Mend the graph's first error, over and over, and tell how the text must follow."""
    diagnoser, proposer, written = Diagnoser(graph), Proposer(graph), set(graph.nodes)
    made: dict[Location, list[Operation]] = defaultdict(list)
    while graph.failures:
        found, failure = next(iter(graph.failures.items()))
        tried = diagnoser.best_remedy(failure)
        if not tried or not all(_is_plain(change, written) for change in tried.remedy.changes):
            return
        try:
            proposal = proposer.propose(found, failure.node, tried.remedy, tried.outcome.shapes)
        except NotEditable:
            return
        is_own = all(source.home(op.location).file is source.main for op in proposal.operations)
        if proposal.only_shapes is not None or not is_own:
            return
        # Each copy of a block asks for the same edits, and two remedies may keep the same names.
        new = tuple(op for op in proposal.operations if op not in made[op.location])
        if any(made[op.location] for op in new):
            return  # one place would need two edits
        for operation in new:
            made[operation.location].append(operation)
        if new:
            yield proposal._replace(operations=new)
        diagnoser.make(tried.remedy)


def _is_plain(change: Change, written: set[Node]) -> bool:
    """True for a change to the settings or the inputs of a layer that the text already has."""
    if isinstance(change, SetKeys) and "expect" in change.values:
        return False
    return isinstance(change, SetKeys | Insert | Rewire) and change.node in written
