"""The search for input sizes: a proof for all sizes, from symbolic passes."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from convplan.diagnostics import SpecError
from convplan.graph.formulas import Unavailable
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, Value
from convplan.planner.expand import expand
from convplan.planner.expansion import Request
from convplan.sizes.formula import output_formula
from convplan.sizes.polynomials import OpenAxes
from convplan.sizes.sets import SizeSet
from convplan.sizes.stairs import ENDLESS, NeedsSplit, SizeRun, Stairs, Unprovable
from convplan.sizes.trial import Demands, Inputs, try_shapes

_LONGEST_PERIOD = 65_536


class Found(NamedTuple):
    """The sizes that work. Lists have an item for each axis of the Inputs."""

    nearest: list[int] | None  # the working sizes nearest to the present ones; None: no solution
    sets: list[SizeSet]  # unless `independent`, each holds with the other axes at `nearest`
    independent: bool = True
    combinations: Sequence[list[SizeSet]] = ()  # where the axes are tied: all ways, nearest first
    searched: range | None = None  # None: proved for all sizes
    conflicts: Sequence[str] = ()
    output: str | None = None  # the layer that `formulas` are about
    formulas: Sequence[str | None] = ()
    largest: list[int] | None = None  # within the limits, in the present proportions

    @classmethod
    def nothing(
        cls, inputs: Inputs, conflicts: Iterable[str], searched: range | None = None
    ) -> "Found":
        sets = [SizeSet([]) for _ in inputs.axes]
        return cls(None, sets, searched=searched, conflicts=list(conflicts))


class _Piece(NamedTuple):
    """Sizes of one axis for which a single pass gives the verdict."""

    sizes: range
    failed: Node | None
    ties: tuple[int, ...]
    demands: frozenset[Hashable]  # on the later axes
    output: object


class _Combination(NamedTuple):
    """Sizes for each axis that work together."""

    nearest: list[int]
    sets: list[SizeSet]
    pieces: list[list[_Piece]]


class _Proof:
    """Settles the axes one after another: earlier ones fixed, later ones open."""

    def __init__(self, graph: Graph, inputs: Inputs, demands: Demands, budget: int) -> None:
        self.graph = graph
        self.inputs = inputs
        self.demands = demands
        self.budget = budget  # in layers passed
        self.tied = False
        self.failures: list[_Piece] = []
        self.output = _last_map(graph)

    def pieces(self, fixed: list[int]) -> Iterator[_Piece]:
        """All sizes of the next axis, in runs that each have one verdict."""
        _, index = self.inputs.axes[len(fixed)].places[0]
        pending = [(1, 1)]  # runs of sizes, each as its first size and its period
        while pending:
            first, period = pending.pop()
            run = SizeRun()
            later = OpenAxes(len(self.inputs.axes) - len(fixed) - 1)
            sizes: list[Any] = [*fixed, Stairs(run, height=period, base=first), *later.sizes]
            try:
                shapes, failed = try_shapes(self.graph, self.inputs.at(sizes), self.demands)
            except NeedsSplit as split:
                self._spend(len(self.graph.nodes), period * split.factor)
                pending += [
                    (first + period * j, period * split.factor) for j in range(split.factor)
                ]
                continue
            self._spend(len(shapes), period)
            stop = min(first + period * run.length, ENDLESS)
            output = None
            if self.output and not failed:
                output = shapes[self.output].spatial[index]
            yield _Piece(
                sizes=range(first, stop, period),
                failed=failed,
                ties=tuple(run.ties),
                demands=frozenset(later.demands),
                output=output,
            )
            if stop < ENDLESS:
                pending.append((stop, period))

    def _spend(self, layers: int, period: int) -> None:
        self.budget -= layers
        if self.budget < 0 or period > _LONGEST_PERIOD:
            raise Unprovable

    def combinations(self, fixed: list[int]) -> Iterator[_Combination]:
        if len(fixed) == len(self.inputs.axes):
            yield _Combination(fixed, [], [])
            return
        # Sizes that ask the same of the later axes, ties included, are all the same to them.
        alike: dict[Hashable, list[_Piece]] = {}
        for piece in self.pieces(fixed):
            if piece.failed:
                self.failures.append(piece)
            else:
                alike.setdefault((piece.ties, piece.demands), []).append(piece)
                self.tied |= bool(piece.ties)
        for pieces in alike.values():
            sizes = SizeSet(piece.sizes for piece in pieces)
            nearest = sizes.closest(self.inputs.axes[len(fixed)].size)
            for rest in self.combinations([*fixed, nearest]):
                yield _Combination(rest.nearest, [sizes, *rest.sets], [pieces, *rest.pieces])

    def conflicts(self) -> list[str]:
        """The layers that refuse endlessly many sizes, and the last that refuses only some."""
        order = {value.producer: index for index, value in enumerate(self.graph.values())}
        endless = {p.failed for p in self.failures if p.failed and p.sizes.stop >= ENDLESS}
        others = {p.failed for p in self.failures if p.failed} - endless
        last = sorted(others, key=order.__getitem__)[-1:]
        return [node.name for node in sorted([*endless, *last], key=order.__getitem__)]

    def result(self) -> Found:
        present = [axis.size for axis in self.inputs.axes]
        ways = sorted(self.combinations([]), key=lambda way: distance(way.nearest, present))
        if not ways:
            return Found.nothing(self.inputs, self.conflicts())
        if len(ways) > 1 and not self.tied:
            raise Unprovable  # the ways may overlap, so no one of them gives an axis's whole rule
        best = ways[0]
        combinations = [way.sets for way in ways] if self.tied else ()
        return Found(
            nearest=best.nearest,
            sets=best.sets,
            independent=not self.tied,
            combinations=combinations,
            output=self.output.name if self.output else None,
            formulas=[
                output_formula([(p.sizes, p.output) for p in pieces]) for pieces in best.pieces
            ],
        )


def _last_map(graph: Graph) -> Value | None:
    """The output, or else the last layer, that has the inputs' spatial axes."""
    ranks = {node.shape.spatial_rank for node in graph.inputs if node.shape} - {0}
    candidates = [*graph.outputs.values(), *(node.output for node in reversed(graph.nodes))]
    return next((y for y in candidates if y.shape and ranks == {y.shape.spatial_rank}), None)


def varied(sizes: Sequence[int], axis: int, size: int) -> tuple[int, ...]:
    return (*sizes[:axis], size, *sizes[axis + 1 :])


def distance(sizes: Sequence[int], present: Sequence[int]) -> float:
    return sum(math.log(a / b) ** 2 for a, b in zip(sizes, present, strict=True))


def find_sizes(request: Request, inputs: Inputs, demands: Demands, budget: int) -> Found | None:
    """The proved answer, or None where no proof comes within `budget` layers passed.

    Raises SpecError for a spec that is wrong at any size, other than in its shapes.
    """
    try:
        graph = expand(inputs.request(request, OpenAxes(len(inputs.axes)).sizes))
    except Unprovable:
        return None
    if faults := [found for found in graph.errors if found not in graph.failures]:
        raise SpecError(faults)
    if graph.errors:
        return Found.nothing(inputs, dict.fromkeys(str(found.layer) for found in graph.errors))
    if graph.lost_values:
        return None
    try:
        return _Proof(graph, inputs, demands, budget).result()
    except (Unprovable, Unavailable):
        return None
