"""The best values of some vars within limits, by planning every candidate on a grid."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from convplan.diagnostics import Diagnostic, SpecError
from convplan.geometry import length
from convplan.planner.count import Tally
from convplan.planner.expansion import Request
from convplan.planner.limits import broken_limits, limits_of
from convplan.planner.plan import Totals
from convplan.solve.candidates import CandidateGraphs
from convplan.workers import Progress, in_chunks

MAX_CANDIDATES = 10_000_000
_CHUNK = 32

T = TypeVar("T")


class Objective(NamedTuple):
    name: str  # a figure, or a var that is varied
    maximize: bool

    @property
    def sign(self) -> int:
        """The factor that makes a cost of it, of which less is better."""
        return -1 if self.maximize else 1


class Candidate(NamedTuple):
    vars: Mapping[str, Any]
    totals: Totals

    def to_json(self) -> dict[str, Any]:
        return {"vars": dict(self.vars), "totals": self.totals.to_json()}


class Fit(NamedTuple):
    best: tuple[Candidate, ...]  # best first; for two objectives, the Pareto front
    tried: int
    over_limits: int
    invalid: int
    reason: str | None  # the commonest reason for being invalid
    tightest: str | None  # the limit that most candidates went over

    def __bool__(self) -> bool:
        return bool(self.best)


class _Ranked(NamedTuple):
    cost: tuple[float, ...]  # lower is better
    position: int  # on the grid, which settles ties
    values: Mapping[str, Any]


class _Score:
    """What came of trying some of the candidates."""

    def __init__(self) -> None:
        self.ranked: list[_Ranked] = []
        self.over_limits = 0
        self.broken_limits: Counter[str] = Counter()
        self.faults: Counter[tuple[str, str | None]] = Counter()
        self.examples: dict[tuple[str, str | None], str] = {}

    def add(self, other: "_Score") -> None:
        self.ranked += other.ranked
        self.over_limits += other.over_limits
        self.broken_limits += other.broken_limits
        self.faults += other.faults
        self.examples = other.examples | self.examples

    def fault(self, found: Diagnostic) -> None:
        key = found.rule, found.layer
        self.faults[key] += 1
        self.examples.setdefault(key, found.message)


class _Job(NamedTuple):
    """All that a worker needs to try any of the candidates."""

    request: Request
    grid: Mapping[str, Sequence[Any]]
    objectives: Sequence[Objective]

    def values(self, position: int) -> dict[str, Any]:
        """The candidate at this position; the last var changes fastest."""
        chosen = {}
        for name, values in reversed(list(self.grid.items())):
            position, index = divmod(position, len(values))
            chosen[name] = values[index]
        return {name: chosen[name] for name in self.grid}

    def run(self, positions: range) -> _Score:
        score = _Score()
        graphs = CandidateGraphs(self.request)
        objectives = [objective.name for objective in self.objectives]
        needed = [*limits_of(self.request), *objectives]
        for position in positions:
            values = self.values(position)
            try:
                graph = graphs.graph(values)
                if graph.errors:
                    raise SpecError(graph.errors)
            except SpecError as error:
                score.fault(error.diagnostics[0])
                continue
            tally = Tally(graph, needed)
            if tally.refusals:
                score.fault(tally.refusals[0])
                continue
            totals = tally.totals()
            limits = limits_of(self.request, totals)
            figures: dict[str, Any] = {name: totals.figure(name) for name in limits}
            for name in objectives:
                if name in values:
                    figures.setdefault(name, values[name])
                else:
                    figures[name] = totals.figure(name)
            if missing := [name for name, value in figures.items() if value is None]:
                score.fault(Diagnostic("over-limit", f"the network has no {missing[0]}"))
            elif broken := broken_limits(totals, limits):
                score.over_limits += 1
                score.broken_limits.update(broken)
            else:
                cost = tuple(figures[o.name] * o.sign for o in self.objectives)
                score.ranked.append(_Ranked(cost, position, values))
        return score


def _pareto(ranked: Sequence[_Ranked]) -> list[_Ranked]:
    """Of candidates in sorted order, those that no other beats or equals on both objectives."""
    front: list[_Ranked] = []
    for item in ranked:
        if not front or item.cost[1] < front[-1].cost[1] or item.cost == front[-1].cost:
            front.append(item)
    return front


def _count(values: Sequence[Any]) -> int:
    if isinstance(values, range):
        return length(values)
    return len(values)


def count_candidates(grid: Mapping[str, Sequence[Any]]) -> int:
    total = math.prod(map(_count, grid.values()))
    if total > MAX_CANDIDATES:
        message = f"that is {total:,} candidates, and a search takes at most 10 million"
        raise SpecError(
            [Diagnostic("too-large", message, help="use longer steps or narrower ranges")]
        )
    return total


def fit(
    request: Request,
    grid: Mapping[str, Sequence[Any]],
    objectives: Sequence[Objective],
    top: int,
    workers: int,
    progress: Progress,
) -> Fit:
    """Try every candidate, and keep the `top` best, or the Pareto front of two objectives."""
    total = count_candidates(grid)
    score = _Score()
    job = _Job(request, grid, objectives)
    for part in in_chunks(job.run, total, _CHUNK, workers, progress):
        score.add(part)
        score.ranked.sort(key=lambda item: (item.cost, item.position))
        if len(objectives) == 2:
            score.ranked = _pareto(score.ranked)
        else:
            score.ranked = score.ranked[:top]
    best = [Candidate(one.values, _totals(request, one.values)) for one in score.ranked]
    reason = tightest = None
    if score.faults:
        reason = score.examples[_commonest(score.faults)]
    if score.broken_limits:
        tightest = _commonest(score.broken_limits)
    return Fit(
        best=tuple(best),
        tried=total,
        over_limits=score.over_limits,
        invalid=score.faults.total(),
        reason=reason,
        tightest=tightest,
    )


def _totals(request: Request, values: Mapping[str, Any]) -> Totals:
    """Each winner gets a new graph: its training step is followed later, so none can be reused."""
    return Tally(CandidateGraphs(request).graph(values)).totals()


def _commonest(counts: Counter[T]) -> T:
    return max(counts, key=counts.__getitem__)
