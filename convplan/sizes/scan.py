"""Where there is no proof: planning the whole spec at each size of a range."""

from collections.abc import Callable, Iterator, Sequence

from convplan.diagnostics import SpecError
from convplan.planner.count import Tally
from convplan.planner.expand import expand
from convplan.planner.expansion import Request
from convplan.planner.limits import broken_limits
from convplan.sizes.limited import last_true
from convplan.sizes.search import Found, distance, varied
from convplan.sizes.sets import SizeSet
from convplan.sizes.trial import Demands, Inputs, try_shapes

_MOST_STARTS = 5000
_LONGEST_GAP = 64  # between sizes that work, when looking for where a limit falls
_LIMIT = "the limit on "


def _fault(request: Request, inputs: Inputs, demands: Demands, sizes: Sequence[int]) -> str | None:
    """What stands in the way of these sizes, if anything."""
    try:
        graph = expand(inputs.request(request, sizes))
    except SpecError as error:
        return error.diagnostics[0].rule
    if graph.errors:
        return graph.errors[0].layer or graph.errors[0].rule
    if any(demands) and (failed := try_shapes(graph, inputs.at(sizes), demands).failed):
        return failed.name
    if request.limits:
        totals = Tally(graph, with_fields="receptive_field" in request.limits).totals()
        if broken := broken_limits(totals, request.limits):
            return _LIMIT + broken[0]
    return None


def side_to_scan_around(request: Request, inputs: Inputs, demands: Demands) -> int:
    """The longest side of the input, scaled down to about where it comes within the limits.

    This only places the search, so it may assume that figures grow with the input.
    """
    present = [axis.size for axis in inputs.axes]
    longest = max(present)

    def is_small_enough(side: int) -> bool:
        for n in range(side, max(side - _LONGEST_GAP, 0), -1):
            sizes = [max(n * size // longest, 1) for size in present]
            fault = _fault(request, inputs, demands, sizes)
            if fault is None or fault.startswith(_LIMIT):
                return fault is None
        return side <= _LONGEST_GAP

    if not request.limits or is_small_enough(longest):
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


def scan_sizes(
    request: Request,
    inputs: Inputs,
    demands: Demands,
    span: range,
    progress: Callable[[float], object] | None = None,
) -> Found:
    """Find the nearest start that works, and from there vary each axis alone."""
    present = [axis.size for axis in inputs.axes]
    conflicts: dict[str, None] = {}
    for start in sorted(dict.fromkeys(_starts(present, span)), key=lambda s: distance(s, present)):
        if (fault := _fault(request, inputs, demands, start)) is None:
            break
        conflicts[fault] = None
    else:
        return Found.nothing(inputs, conflicts, span)
    sets = []
    for axis in range(len(present)):
        sizes = []
        for done, n in enumerate(span):
            if _fault(request, inputs, demands, varied(start, axis, n)) is None:
                sizes.append(n)
            if progress:
                progress((axis + done / len(span)) / len(present))
        sets.append(SizeSet.of(sizes))
    return Found(list(start), sets, independent=len(present) == 1, searched=span)
