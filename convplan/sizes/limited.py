"""Narrowing the sizes that work to those within some limits, by bisection."""

from collections.abc import Callable, Sequence

from convplan.geometry import MAX_SIZE, Shape
from convplan.graph.nodes import Value
from convplan.graph.propagate import settings_at
from convplan.planner.count import Tally
from convplan.planner.expand import expand
from convplan.planner.expansion import Request
from convplan.planner.limits import broken_limits
from convplan.sizes.growth import never_falls
from convplan.sizes.polynomials import OpenAxes
from convplan.sizes.search import Found, distance, varied
from convplan.sizes.sets import SizeSet
from convplan.sizes.trial import Demands, Inputs, try_shapes


def last_true(holds: Callable[[int], bool], guess: int) -> int:
    """The last size, up to MAX_SIZE, at which a test holds. It must hold at all smaller ones.

    The steps double away from `guess`, so a good guess needs few tests.
    """
    low, high, step = 0, MAX_SIZE + 1, 1  # it holds at low, and not at high
    size = guess
    while high - low > 1:
        if not low < size < high:
            size = (low + high) // 2
            step = MAX_SIZE  # the answer is enclosed, so only halve from now on
        if holds(size):
            low, size = size, size + step
        else:
            high, size = size, size - step
        step *= 2
    return low


class _Search:
    """Counts one graph at many sizes. Each must be a size at which the network runs."""

    def __init__(self, request: Request, inputs: Inputs) -> None:
        self.limits = request.limits
        self.inputs = inputs
        self.present = [axis.size for axis in inputs.axes]
        self.graph = expand(inputs.request(request, OpenAxes(len(inputs.axes)).sizes))
        self._broken: dict[tuple[int, ...], list[str]] = {}

    def shapes(self, sizes: Sequence[int]) -> dict[Value, Shape]:
        return try_shapes(self.graph, self.inputs.at(sizes), Demands()).shapes

    def broken(self, sizes: Sequence[int]) -> list[str]:
        key = tuple(sizes)
        if key not in self._broken:
            shapes = self.shapes(sizes)
            for value, shape in shapes.items():
                value.shape = shape
            for node in self.graph.nodes:
                if node.computed:
                    node.layer = settings_at(node, shapes.__getitem__)
            tally = Tally(self.graph, self.limits)
            self._broken[key] = broken_limits(tally.totals(), self.limits)
        return self._broken[key]

    def can_bisect(self, sets: Sequence[SizeSet]) -> bool:
        largest = self.shapes(_largest(sets))
        return all(never_falls(figure, largest) for figure in self.limits)

    def in_proportion(self, sets: Sequence[SizeSet]) -> list[int]:
        """The largest sizes within the limits that keep closest to the present proportions."""
        longest = max(self.present)

        def scaled(side: int) -> list[int]:
            pairs = zip(sets, self.present, strict=True)
            return [sizes.round_down(side * size // longest) for sizes, size in pairs]

        return scaled(last_true(lambda side: not self.broken(scaled(side)), longest))

    def start(self, sets: Sequence[SizeSet]) -> list[int]:
        """The sizes nearest to the present ones, scaled down if they are over a limit."""
        nearest = [sizes.closest(size) for sizes, size in zip(sets, self.present, strict=True)]
        if self.broken(nearest):
            return self.in_proportion(sets)
        return nearest

    def along(self, axis: int, sizes: SizeSet, start: Sequence[int]) -> SizeSet:
        """One axis's sizes within the limits, with the other axes at `start`."""

        def fits(size: int) -> bool:
            return not self.broken(varied(start, axis, sizes.round_down(size)))

        if fits(MAX_SIZE):
            return sizes
        return sizes.up_to(last_true(fits, start[axis]))

    def together(self, sets: list[SizeSet]) -> list[SizeSet]:
        """Sizes that are within the limits in every combination."""
        if not self.broken(_largest(sets)):
            return sets
        return [sizes.up_to(n) for sizes, n in zip(sets, self.in_proportion(sets), strict=True)]


def _smallest(sets: Sequence[SizeSet]) -> list[int]:
    return [sizes.closest(1) for sizes in sets]


def _largest(sets: Sequence[SizeSet]) -> list[int]:
    return [sizes.round_down(MAX_SIZE) for sizes in sets]


def within_limits(found: Found, request: Request, inputs: Inputs) -> Found | None:
    """A proved answer, cut to the request's limits. None where a figure may fall and rise."""
    search = _Search(request, inputs)
    ways = list(found.combinations) or [found.sets]
    if not all(map(search.can_bisect, ways)):
        return None
    if not any(search.broken(_largest(way)) for way in ways):
        return found
    possible = [way for way in ways if not search.broken(_smallest(way))]
    if not possible:
        figures = search.broken(_smallest(ways[0]))
        return Found.nothing(inputs, [f"the limit on {figure}" for figure in figures])
    possible.sort(key=lambda way: distance(search.start(way), search.present))
    best = possible[0]
    start = search.start(best)
    found = found._replace(
        nearest=start,
        sets=[search.along(axis, sizes, start) for axis, sizes in enumerate(best)],
        independent=len(best) == 1,
        largest=search.in_proportion(best),
    )
    if found.combinations:
        found = found._replace(combinations=[search.together(way) for way in possible])
    if best is not ways[0]:  # the formulas are those of the first combination
        found = found._replace(formulas=())
    return found
