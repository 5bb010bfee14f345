"""Where there is no proof: planning the whole spec at each size of a range."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from operator import ge

from convplan.diagnostics import SpecError
from convplan.geometry import Shape
from convplan.graph.graph import Graph
from convplan.planner.count import Tally
from convplan.planner.expand import expand
from convplan.planner.expansion import Request
from convplan.planner.limits import broken_limits
from convplan.sizes.growth import tensors_grow
from convplan.sizes.limited import last_true
from convplan.sizes.search import Found, distance, varied
from convplan.sizes.sets import SizeSet
from convplan.sizes.trial import Demands, Inputs, try_shapes
from convplan.targets import least_ram
from convplan.workers import Progress, in_chunks

_MOST_STARTS = 5000
_LONGEST_GAP = 64  # between sizes that work, when looking for where a limit falls
_CHUNK = 16
_LIMIT = "the limit on "


Fault = Callable[[Sequence[int]], str | None]
"""Tells what stands in the way of these sizes, if anything."""


class SpecFaults:
    """The Fault of a spec. It is a class so that it can be sent to other processes."""

    def __init__(self, request: Request, inputs: Inputs, demands: Demands) -> None:
        self._request = request
        self._inputs = inputs
        self._demands = demands
        self._known: dict[tuple[int, ...], str | None] = {}
        self._too_large: list[Sequence[int]] = []  # for the RAM, as is any input that is no smaller

    def __call__(self, sizes: Sequence[int]) -> str | None:
        key = tuple(sizes)
        if key not in self._known:
            self._known[key] = self._fault(key)
        return self._known[key]

    def _fault(self, sizes: Sequence[int]) -> str | None:
        if any(all(map(ge, sizes, known)) for known in self._too_large):
            return _LIMIT + "ram"
        try:
            graph = expand(self._inputs.request(self._request, sizes))
        except SpecError as error:
            return error.diagnostics[0].rule
        limits = self._request.limits
        if "ram" in limits and not graph.errors and least_ram(graph) > limits["ram"]:
            if tensors_grow(graph):
                self._too_large.append(sizes)
            return _LIMIT + "ram"
        return fault_in(graph, self._inputs.at(sizes), self._demands, limits)


def fault_in(
    graph: Graph, inputs: Mapping[str, Shape], demands: Demands, limits: Mapping[str, int]
) -> str | None:
    if graph.errors:
        return graph.errors[0].layer or graph.errors[0].rule
    if any(demands) and (failed := try_shapes(graph, inputs, demands).failed):
        return failed.name
    if limits:
        tally = Tally(graph, limits)
        if tally.refusals:
            return tally.refusals[0].layer or tally.refusals[0].rule
        if broken := broken_limits(tally.totals(), limits):
            return _LIMIT + broken[0]
    return None


def _in_proportion(inputs: Inputs, side: int) -> Iterator[list[int]]:
    """Sizes in the present proportions, with a longest side of `side` and then a little less."""
    present = [axis.size for axis in inputs.axes]
    for n in range(side, max(side - _LONGEST_GAP, 0), -1):
        yield [max(n * size // max(present), 1) for size in present]


def start_in_proportion(fault_at: Fault, inputs: Inputs, side: int) -> list[int] | None:
    """The largest sizes that work in the present proportions, just below a longest side."""
    return next((sizes for sizes in _in_proportion(inputs, side) if fault_at(sizes) is None), None)


def side_to_scan_around(fault_at: Fault, inputs: Inputs, has_limits: bool) -> int:
    """The longest side of the input, scaled down to about where it comes within the limits.

    This only places the search, so it may assume that figures grow with the input.
    """
    longest = max(axis.size for axis in inputs.axes)

    def is_small_enough(side: int) -> bool:
        for sizes in _in_proportion(inputs, side):
            fault = fault_at(sizes)
            if fault is None or fault.startswith(_LIMIT):
                return fault is None
        return side <= _LONGEST_GAP

    if not has_limits or is_small_enough(longest):
        return longest
    return last_true(lambda side: side < longest and is_small_enough(side), longest // 2)


def _starts(present: Sequence[int], span: range) -> Iterator[tuple[int, ...]]:
    """The present sizes, then equal sides, the present proportions, and one axis changed."""
    yield tuple(present)
    for n in span[:: len(span) // _MOST_STARTS + 1]:
        yield (n,) * len(present)
        yield tuple(max(round(n * size / present[-1]), 1) for size in present)
        yield tuple(max(n * size // max(present), 1) for size in present)
        yield from (varied(present, axis, n) for axis in range(len(present)))


def nearest_start(
    fault_at: Fault, inputs: Inputs, span: range
) -> tuple[Sequence[int] | None, list[str]]:
    """Sizes near the present ones that work, and what stood in the way of nearer ones."""
    present = [axis.size for axis in inputs.axes]
    conflicts: dict[str, None] = {}
    for start in sorted(dict.fromkeys(_starts(present, span)), key=lambda s: distance(s, present)):
        if (fault := fault_at(start)) is None:
            return start, list(conflicts)
        conflicts[fault] = None
    return None, list(conflicts)


def scan_sizes(
    fault_at: Fault, inputs: Inputs, span: range, workers: int = 1, progress: Progress = None
) -> Found:
    """Find the nearest start that works, and from there vary each axis alone."""
    start, conflicts = nearest_start(fault_at, inputs, span)
    if start is None:
        return Found.nothing(inputs, conflicts, span)
    return scan_from(start, fault_at, span, workers, progress)


def scan_from(
    start: Sequence[int], fault_at: Fault, span: range, workers: int, progress: Progress
) -> Found:
    """Vary each axis alone, from sizes that work."""
    work = partial(_working, start, fault_at, span)
    sizes: list[list[int]] = [[] for _ in start]
    for found in in_chunks(work, len(start) * len(span), _CHUNK, workers, progress):
        for axis, size in found:
            sizes[axis].append(size)
    sets = [SizeSet.of(along_axis) for along_axis in sizes]
    return Found(list(start), sets, independent=len(start) == 1, searched=span)


def _working(
    start: Sequence[int], fault_at: Fault, span: range, positions: range
) -> list[tuple[int, int]]:
    """The axes and sizes that work, where positions count through the span for each axis."""
    found = []
    for position in positions:
        axis, index = divmod(position, len(span))
        if fault_at(varied(start, axis, span[index])) is None:
            found.append((axis, span[index]))
    return found
