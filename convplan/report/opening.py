"""Which blocks a table opens by itself, and which neighbours it shows as one."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count, groupby
from string import digits
from typing import NamedTuple

from convplan.graph.nodes import Group
from convplan.planner.plan import Plan, PlannedLayer
from convplan.report.fold import Gap, Row

_USUAL_ROWS = 24
"""With the totals, so many fill a screen."""
_MOST_ROWS = 45
"""A block that does most of the work is opened even if that takes more than a screen."""


class _Part(NamedTuple):
    """A layer, or a block with its layers."""

    group: Group | None
    layers: Sequence[PlannedLayer]
    level: int

    @property
    def work(self) -> tuple[int, int]:
        return sum(one.macs for one in self.layers), sum(one.params for one in self.layers)


def _parts(layers: Sequence[PlannedLayer], level: int) -> Iterator[_Part]:
    for groups, run in groupby(layers, lambda layer: layer.parents[level : level + 1]):
        if groups:
            yield _Part(groups[0], list(run), level)
        else:
            yield from (_Part(None, [layer], level) for layer in run)


def _likeness(group: Group | None, layers: Sequence[PlannedLayer]) -> object:
    """It is equal for blocks that have the same layers on the same shapes, and are numbered."""
    if group is None:
        return object()
    stem = group.name.rstrip(digits)
    return group.type, stem, [(one.settings, one.output, one.params) for one in layers]


def _runs(layers: Sequence[PlannedLayer], level: int) -> list[list[_Part]]:
    parts = _parts(layers, level)
    return [list(run) for _, run in groupby(parts, lambda part: _likeness(*part[:2]))]


def blocks_to_open(plan: Plan) -> set[str]:
    """As many as fit a screen, the ones with the most work first. Of equal ones, only the first."""
    opened: set[str] = set()
    waiting: list[tuple[int, int, int, list[_Part]]] = []
    order = count()

    def offer(runs: Iterable[list[_Part]]) -> None:
        for run in runs:
            if run[0].group:
                macs, params = run[0].work
                heapq.heappush(waiting, (-macs, -params, next(order), run))

    runs = _runs(plan.layers, 0)
    rows = len(runs)
    offer(runs)
    while waiting:
        first, *others = heapq.heappop(waiting)[-1]
        assert first.group, "only blocks wait"
        macs = first.work[0]
        runs = _runs(first.layers, first.level + 1)
        more = len(runs) + bool(others)
        does_most = 2 * macs * (1 + len(others)) > plan.totals.macs
        rows += more
        if rows > (_MOST_ROWS if does_most else _USUAL_ROWS):
            break  # a lesser block must not stand open beside work that is hidden
        opened.add(first.group.name)
        offer(runs)
    return opened


def collapsed(
    rows: Iterable[Row | Gap], stands_alone: Callable[[str], bool]
) -> Iterator[Row | Gap]:
    """Equal blocks in a row that are folded, as one row that has the sums of all."""

    def likeness(row: Row | Gap) -> object:
        if isinstance(row, Gap) or row.is_open or stands_alone(row.name):
            return object()
        return row.level, _likeness(row.group, row.layers)

    for _, same in groupby(rows, likeness):
        run = list(same)
        blocks = [row for row in run if isinstance(row, Row)]
        if len(run) == 1:
            yield run[0]
            continue
        first, last = blocks[0], blocks[-1]
        name = f"{first.name} to {last.name.removeprefix(last.name.rstrip(digits))}"
        copies = sum((row.group and row.group.copies) or 1 for row in blocks)
        layers = [layer for row in blocks for layer in row.layers]
        yield last._replace(name=name, layers=layers, group=Group(name, first.type, copies))
