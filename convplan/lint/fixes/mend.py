"""Giving findings their causes, their help and their verified fixes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from convplan.diagnostics import Diagnostic, Fix, Location
from convplan.graph.graph import Failure, Graph
from convplan.graph.nodes import Node, Origin
from convplan.lint.changes import Cause
from convplan.lint.context import Context
from convplan.lint.diagnosis import Diagnoser, Tried, failed_search, flattened_from, in_words
from convplan.lint.fixes.proposals import Proposal, Proposer
from convplan.lint.fixes.slips import proposals_for_words
from convplan.lint.fixes.variables import NotEditable
from convplan.lint.fixes.verify import Verifier
from convplan.lint.fixes.wording import word_remedy
from convplan.lint.rules.registry import RULES
from convplan.planner.expansion import Expansion, entry_of
from convplan.spec.source import ZOO_PREFIX, Source


class _Option(NamedTuple):
    """One way to mend a finding."""

    words: str
    tried: Tried | None = None
    proposal: Proposal | None = None
    fix: Fix | None = None


class _Case(NamedTuple):
    finding: Diagnostic
    options: list[_Option]


def with_causes(findings: Sequence[Diagnostic], graph: Graph) -> list[Diagnostic]:
    """A model file's findings with causes and help. It has no text, and so gets no fixes."""
    return [_with_help(case) for case in _diagnosed(Diagnoser(graph), findings, None)]


def mend_spec(
    findings: Sequence[Diagnostic], context: Context, source: Source, with_fixes: bool
) -> list[Diagnostic]:
    """A spec's findings, its shape errors with causes and help.

    Help is verified in any case. Only `with_fixes` do findings get `fixes`.
    """
    mender = _SpecMender(context, source)
    cases = list(_diagnosed(mender.diagnoser, findings, mender.proposer))
    try:
        if with_fixes:
            cases = [mender.with_other_options(case) for case in cases]
        cases = mender.verified(cases)
    except Exception as error:
        return [_failed_search(case.finding, error) for case in cases]
    if not with_fixes:
        return [_with_help(case) for case in cases]
    return [_with_help(case)._replace(fixes=tuple(_fixes(case, source))) for case in cases]


def _fixes(case: _Case, source: Source) -> Iterator[Fix]:
    """A spec of the zoo is never edited for the sake of one that includes it."""
    for fix in (option.fix for option in case.options if option.fix):
        included = {edit.path for edit in fix.edits} - {source.path}
        if not any(path.startswith(ZOO_PREFIX) for path in included):
            yield fix


def _failed_search(found: Diagnostic, error: Exception) -> Diagnostic:
    return found._replace(notes=(*found.notes, failed_search(error)))


def _diagnosed(
    diagnoser: Diagnoser, findings: Sequence[Diagnostic], proposer: Proposer | None
) -> Iterator[_Case]:
    """Each finding with its options, less the errors that only follow from an earlier one."""
    consequences: set[Failure] = set()
    for found in findings:
        failure = diagnoser.graph.failures.get(found)
        if failure is None:
            yield _Case(found, [])
        elif failure not in consequences:
            try:
                diagnosis = diagnoser.diagnose(failure)
                options = [_option(found, failure.node, t, proposer) for t in diagnosis.remedies]
            except Exception as error:
                yield _Case(_failed_search(found, error), [])
                continue
            consequences.update(diagnosis.consequences)
            message = found.message + flattened_from(failure)
            notes = (*found.notes, *diagnosis.notes)
            yield _Case(found._replace(message=message, notes=notes), options)


def _option(found: Diagnostic, node: Node, tried: Tried, proposer: Proposer | None) -> _Option:
    proposal = None
    if proposer:
        with suppress(NotEditable):
            proposal = proposer.propose(found, node, tried.remedy, tried.outcome.shapes)
    return _Option(word_remedy(tried.remedy, node), tried, proposal)


def _with_help(case: _Case) -> Diagnostic:
    """A shape error's options replace its general help. Other findings keep their own."""
    found, choices = case.finding, []
    if found.severity != "error":
        return found
    for option in case.options:
        if option.tried and option.tried.revealed:
            later = in_words(option.tried.revealed[0])
            choices.append(f"{option.words}, but another fault then shows: {later}")
        elif option.tried:
            choices.append(option.words)
    return found._replace(help=_either(choices) or found.help)


def _either(choices: Sequence[str]) -> str:
    """The choices in one sentence. One that repeats the last for more layers only names them."""
    parts = list(choices)
    for index, (earlier, later) in enumerate(pairwise(choices)):
        if later.startswith(f"{earlier} on "):
            parts[index] = f"{earlier} on this layer"
            parts[index + 1] = later.removeprefix(f"{earlier} ")
    return ", or ".join(parts)


class _SpecMender:
    def __init__(self, context: Context, source: Source) -> None:
        assert isinstance(context.graph, Expansion), "only a spec has a text"
        self.context = context
        self.source = source
        self.graph = context.graph
        self.diagnoser = Diagnoser(self.graph)
        self.proposer = Proposer(self.graph)
        self._hits: dict[str, dict[Location, list[Node]]] = {}

    def with_other_options(self, case: _Case) -> _Case:
        """The options for a finding that is not a shape error."""
        found = case.finding
        if case.options:
            return case
        remedies = RULES[found.rule].remedies
        if remedies is None:
            proposals = proposals_for_words(found, self.source.data)
            return _Case(found, [_Option(p.title, proposal=p) for p in proposals])
        nodes = self._nodes_with(found)
        # An edit to a line changes every copy of its layer, so every copy must need it.
        if not nodes or len(set(nodes)) < self._copies.get(nodes[0].origin, 1):
            return case
        options = []
        for remedy in remedies(nodes[0]):
            if tried := self.diagnoser.attempt(remedy):
                options.append(_option(found, nodes[0], tried, self.proposer))
        return _Case(found, options)

    def _nodes_with(self, found: Diagnostic) -> list[Node]:
        """The layers, or the input, that have a warning which is shown once for all of them."""
        if found.rule not in self._hits:
            hits = self._hits[found.rule] = defaultdict(list)
            inputs = {entry_of(x.producer).location: x.producer for x in self.graph.inputs}
            for node, hit in RULES[found.rule].hits(self.context):
                if subject := node or inputs.get(hit.location[:-1]):
                    hits[hit.location].append(subject)
        return self._hits[found.rule][found.location]

    @cached_property
    def _copies(self) -> dict[Origin, int]:
        return self.graph.copies()

    def verified(self, cases: list[_Case]) -> list[_Case]:
        """The cases without the options that fail, and with a fix for each that holds."""
        numbered = [
            (rank, option.proposal)
            for case in cases
            for rank, option in enumerate(case.options)
            if option.proposal
        ]
        if not numbered:
            return cases
        verifier = Verifier(self.context, self.source, [proposal for _, proposal in numbered])
        # First choices go first. Warnings, and edits to vars, have tests of their own to pass.
        rounds: dict[tuple[int, str, bool], list[int]] = defaultdict(list)
        for index, (rank, proposal) in enumerate(numbered):
            edits_var = proposal.only_shapes is not None
            rounds[rank, proposal.finding.severity, edits_var].append(index)
        for _, indices in sorted(rounds.items()):
            verifier.verdicts.decide(indices)
        holds = verifier.verdicts.holds
        results = iter([(fix, holds.get(i)) for i, fix in enumerate(verifier.fixes)])
        return [_Case(case.finding, list(_surviving(case.options, results))) for case in cases]


def _surviving(
    options: list[_Option], results: Iterator[tuple[Fix, bool | None]]
) -> Iterator[_Option]:
    """`results` has the fix and the verdict for each option that has a proposal."""
    for option in options:
        if option.proposal is None:
            yield option
            continue
        fix, holds = next(results)
        if holds:
            yield option._replace(words=fix.title, fix=fix)
        elif option.tried and (holds is None or _holds_without_its_edits(option)):
            yield option


def _holds_without_its_edits(option: _Option) -> bool:
    """True if the advice is sound although a var, or an `expect`, could not be edited to suit."""
    edits_var = option.proposal is not None and option.proposal.only_shapes is not None
    return edits_var or (option.tried is not None and option.tried.remedy.cause is Cause.INPUT_SIZE)
