"""For each shape error of a graph: how it came about, and the remedies that work, best first.

Of the text in which the network was written, this knows only what it calls the layers.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from convplan.graph.graph import Failure, Graph
from convplan.graph.nodes import Node, Value
from convplan.lint import causes
from convplan.lint.changes import Cause, Remedy, SetInput, SetKeys
from convplan.lint.context import OWN_NAMES, Names
from convplan.lint.remedies import axes, channels, joins, reshapes, windows
from convplan.lint.trial import Outcome, Trials
from convplan.text import count, dims

if TYPE_CHECKING:
    from convplan.lint.remedies.input_sizes import WorkingSizes

Proposer = Callable[[Graph, Failure], Iterator[Remedy]]
PROPOSERS: dict[str, tuple[Proposer, ...]] = {
    "channels-mismatch": (channels.wrong_channels,),
    "features-mismatch": (channels.wrong_features,),
    "missing-flatten": (channels.missing_flatten,),
    "not-divisible": (channels.not_divisible, reshapes.wrong_split),
    "missing-layout": (axes.missing_letters,),
    "rank-mismatch": (axes.wrong_rank,),
    "empty-output": (windows.empty_output,),
    "padding-too-large": (windows.too_much_padding,),
    "resize-mismatch": (windows.wrong_resize,),
    "expect-mismatch": (windows.unmet_expect,),
    "join-mismatch": (joins.wrong_join,),
    "reshape-mismatch": (reshapes.wrong_shape, reshapes.wrong_split),
    "product-mismatch": (reshapes.wrong_product,),
}

_STRUCTURAL = {
    Cause.SWAPPED_AXES,
    Cause.WRONG_AXIS,
    Cause.MISSING_AXIS,
    Cause.MISSING_FLATTEN,
    Cause.MISSING_STRIDE,
    Cause.EXCESS_STRIDE,
    Cause.WRONG_TENSOR,
}
"""Where one of these explains an error, making the numbers agree would spoil the network."""
_DECLARATIONS = ("channels-mismatch", "features-mismatch", "expect-mismatch")
"""The errors after which checking goes on, with the shape that really comes out."""
_WITH_ONE_ANSWER = ("join-mismatch", "missing-layout", "rank-mismatch")
"""The errors whose second remedy would be a mere guess."""
_MOST_TRIED = 16
_MOST_OFFERED = 2
_BUDGET = 300_000
"""Layers to look at in all. Past it, only what takes constant time is tried."""


class Tried(NamedTuple):
    """A remedy that mends its error, and breaks no layer that was sound."""

    remedy: Remedy
    outcome: Outcome
    revealed: list[Failure]  # the errors that it brings to light


class Diagnosis(NamedTuple):
    notes: list[str]  # about sizes and layers
    remedies: list[Tried]  # the best first
    consequences: list[Failure]  # later errors that are no faults of their own


class Diagnoser:
    """Diagnoses the failures of one graph, within one budget."""

    def __init__(self, graph: Graph, names: Names = OWN_NAMES) -> None:
        self.graph = graph
        self.names = names
        self.trials = Trials(graph)
        self._looks = 0  # at the whole graph
        self._index_failures()

    def _index_failures(self) -> None:
        failures = self.graph.failures.values()
        self.failures: dict[Node, list[Failure]] = {}
        for failure in failures:
            self.failures.setdefault(failure.node, []).append(failure)
        self._order = {failure: index for index, failure in enumerate(failures)}

    @cached_property
    def _working_sizes(self) -> "WorkingSizes":
        from convplan.lint.remedies.input_sizes import WorkingSizes

        return WorkingSizes(self.graph)

    def diagnose(self, failure: Failure) -> Diagnosis:
        rule = failure.error.rule
        is_thorough = self._looks * len(self.graph.nodes) + self.trials.work <= _BUDGET
        if not (is_thorough or rule in _DECLARATIONS):
            return Diagnosis(notes=[], remedies=[], consequences=[])
        self._looks += 1
        remedies = self._ranked(failure, is_thorough)
        notes: list[str] = []
        consequences: list[Failure] = []
        if is_thorough:
            notes += self._trails(failure)
            if resized := self._resized(failure, remedies):
                notes += self._notes_on_resizing(failure)
                remedies = _with_resizing(remedies, resized, rule)
            consequences = self._consequences(failure, remedies)
        if remedies:
            notes += _notes_on_cause(remedies[0].remedy, consequences, self.names)
        return Diagnosis(notes, remedies, consequences)

    def remedy_at_this_size(self, failure: Failure) -> Tried | None:
        """The best remedy, without a search for input sizes. None where that may find a better."""
        best = next(iter(self._ranked(failure, is_thorough=True)), None)
        if best is None or not failure.error.axes:
            return best
        is_join = failure.error.rule == "join-mismatch"
        if is_join and best.remedy.cause not in (Cause.ROUNDING, Cause.MISSING_CROP):
            return best  # its branches differ at every size
        return None

    def apply(self, remedy: Remedy) -> None:
        """Change the graph by a remedy that has been tried."""
        self.trials.apply(remedy.changes)
        self._index_failures()

    def attempt(self, remedy: Remedy, failure: Failure | None = None) -> Tried | None:
        """Try a remedy. None if it leaves the failure, or breaks a layer that was sound."""
        outcome = self.trials.run(remedy.changes)
        if outcome is None or (failure and failure.node not in outcome.visited):
            return None
        revealed = []
        for new in outcome.failures:
            if failure and new.node is failure.node and not _is_separate(failure, new, remedy):
                return None
            known = {old.error.rule for old in self.failures.get(new.node, ())}
            if new.error.rule in known:
                continue
            if not known and self._result(new.node).shape is not None:
                return None
            revealed.append(new)
        return Tried(remedy, outcome, revealed)

    def _result(self, node: Node) -> Value:
        """The tensor that a layer's `expect` is about, or else its output."""
        expectation = self.graph.expectations.get(node)
        return expectation.tensor if expectation else node.output

    def _proposals(self, failure: Failure) -> Iterator[Remedy]:
        if failure.shapes:
            yield from axes.swapped_inputs(self.graph, failure)
            for proposer in PROPOSERS.get(failure.error.rule, ()):
                yield from proposer(self.graph, failure)

    def _ranked(self, failure: Failure, is_thorough: bool) -> list[Tried]:
        """Remedies that leave the network sound come first; otherwise their order holds."""
        working: list[Tried] = []
        for remedy in islice(self._proposals(failure), _MOST_TRIED):
            is_new = all(remedy.changes != other.remedy.changes for other in working)
            if is_new and (tried := self.attempt(remedy, failure)):
                working.append(tried)
            if working and not is_thorough:
                break
        structural = [tried for tried in working if tried.remedy.cause in _STRUCTURAL]
        if structural and failure.error.rule != "expect-mismatch":
            working = structural
        if working and working[0].remedy.cause is Cause.SWAPPED_AXES:
            return working[:1]
        whole = [tried for tried in working if not tried.revealed]
        whole.sort(key=lambda tried: -len(self.mended(tried.outcome)))
        most = 1 if failure.error.rule in _WITH_ONE_ANSWER else _MOST_OFFERED
        return whole[:most] or sorted(working, key=lambda t: _fails_again(t, failure))[:1]

    def mended(self, outcome: Outcome) -> list[Failure]:
        """The graph's failures that are gone after a change."""
        left = {(failure.node, failure.error.rule) for failure in outcome.failures}
        return [old for old in self._touched(outcome) if (old.node, old.error.rule) not in left]

    def _touched(self, outcome: Outcome) -> list[Failure]:
        failures = [old for node in outcome.visited for old in self.failures.get(node, ())]
        return sorted(failures, key=self._order.__getitem__)

    def _consequences(self, failure: Failure, remedies: list[Tried]) -> list[Failure]:
        """The errors that were met only because checking went on with a shape that is wrong."""
        if failure.error.rule not in _DECLARATIONS:
            return []
        found = []
        if remedies and remedies[0].remedy.cause in _STRUCTURAL:
            found += self._touched(remedies[0].outcome)
        expectation = self.graph.expectations.get(failure.node)
        if failure.error.rule == "expect-mismatch" and expectation:
            wanted = windows.expected_shape(expectation.dims, failure.shapes[0])
            if wanted and (outcome := self.trials.run((), {expectation.tensor: wanted})):
                found += self.mended(outcome)
        return [other for other in found if other is not failure]

    def _trails(self, failure: Failure) -> list[str]:
        if failure.error.rule == "expect-mismatch":
            return list(causes.trails(self._result(failure.node), failure.error.axes))
        if not failure.shapes:
            return []
        return list(causes.size_trails(failure, self.names))

    def _resized(self, failure: Failure, others: list[Tried]) -> Tried | None:
        """Another input size, where the error is about sizes and nothing explains it better."""
        rule = failure.error.rule
        has_table = _has_cause(others, Cause.TABLE_SIZE)
        is_about_sizes = failure.error.axes or rule in causes.COUNTING_RULES or has_table
        if rule == "expect-mismatch" or not is_about_sizes or _has_cause(others, *_STRUCTURAL):
            return None
        if _frees_first_axis(failure.node):
            return None  # the sizes that pass may well change the number of samples
        remedy = self._working_sizes.remedy()
        if remedy is None:
            return None
        # Branches that agree only on tiny inputs were meant to agree on all.
        if rule == "join-mismatch" and not has_table and self._working_sizes.are_only_smaller():
            return None
        # The search has proved the sizes. The trial only finds the `expect`s that they outdate.
        outcome = self.trials.run(remedy.changes)
        if outcome is None:
            return None
        updates = []
        for stale in outcome.failures:
            if stale.error.rule == "expect-mismatch":
                old = self.graph.expectations[stale.node].dims
                new = windows.true_expect(old, stale.shapes[0])
                updates.append(SetKeys(stale.node, {"expect": new}))
        return Tried(remedy._replace(changes=(*remedy.changes, *updates)), outcome, revealed=[])

    def _notes_on_resizing(self, failure: Failure) -> list[str]:
        error, working = failure.error, self._working_sizes
        if not error.axes or working.nearest is None:
            return []
        notes = []
        if error.rule == "join-mismatch":
            notes += list(causes.roundings(failure.node, error.axes[0], self.names))[-2:]
        # Why axes that are not at fault here have to change too.
        sizes = list(working.nearest)
        for index, axis in enumerate(working.inputs.axes):
            if axis.places[0][1] not in error.axes:
                sizes[index] = axis.size
        if sizes == working.nearest:
            return notes
        tried = self.attempt(Remedy(Cause.INPUT_SIZE, working.changes_for(sizes)), failure)
        if tried and tried.revealed and tried.revealed[0].error.rule != error.rule:
            hidden = in_words(tried.revealed[0], self.names)
            notes.append(f"a second fault hides behind this one: at {dims(sizes)}, {hidden}")
        return notes


def in_words(failure: Failure, names: Names = OWN_NAMES) -> str:
    return f"{names.layer(failure.node)} {failure.error.message}"


def flattened_from(failure: Failure) -> str:
    """What the message about a number of features gains: the map that they came from."""
    if failure.error.rule == "features-mismatch":
        source = causes.last_map(failure.node.inputs[0]).shape
        if source and source.spatial_rank:
            return f" ({source.sample})"
    return ""


def failed_search(error: Exception) -> str:
    """The note for an exception of our own. The search is an extra, and never costs a finding."""
    kind = type(error).__name__
    return f"the search for a cause and a fix failed ({kind}), which is a fault in convplan"


def _has_cause(remedies: list[Tried], *wanted: Cause) -> bool:
    return any(tried.remedy.cause in wanted for tried in remedies)


def _with_resizing(remedies: list[Tried], resized: Tried, rule: str) -> list[Tried]:
    whole = [tried for tried in remedies if not tried.revealed]
    # A declared size or a table is easier to change than the data.
    if rule in causes.COUNTING_RULES or _has_cause(remedies, Cause.TABLE_SIZE):
        return [*(whole or remedies[:1]), resized]
    return [resized, *whole]


def _frees_first_axis(node: Node) -> bool:
    pattern = node.kind.new_shape or ()
    return node.type == "view" and pattern[:1] == (-1,)


def _fails_again(tried: Tried, failure: Failure) -> bool:
    return any(new.node is failure.node for new in tried.revealed)


def _is_separate(old: Failure, new: Failure, remedy: Remedy) -> bool:
    """True if a layer's new error is a fault of its own, and not the old one in another form."""
    if old.error.rule == new.error.rule:
        return False
    return remedy.cause is Cause.DECLARED_SIZE or new.error.rule in _DECLARATIONS


def _notes_on_cause(best: Remedy, consequences: list[Failure], names: Names) -> list[str]:
    notes = []
    change = best.changes[0]
    if best.cause is Cause.SWAPPED_AXES and isinstance(change, SetInput):
        if names.has_layouts and (x := change.tensor.shape):
            reading = f"{count(x.channels, 'channel')} of size {dims(x.spatial)}"
            notes.append(f"as {x.layout}, {x} is {reading}")
    elif best.cause is Cause.TABLE_SIZE and isinstance(change, SetKeys):
        notes.append(f"{change.node.name} is a table of {change.node.shape}, made for another size")
    if consequences:
        later = in_words(consequences[0], names)
        notes.append(f"a later layer fails for the same reason: {later}")
    return notes
