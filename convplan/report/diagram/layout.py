"""Places on a grid. A tensor keeps its lane until its last reader, so no route meets a box.

A skip therefore runs straight, and the branch that it passes hangs below it: a U-Net makes a U.
"""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from convplan.diagnostics import CallError
from convplan.report.diagram.steps import DiagramStep

MAX_STEPS = 20_000
MAX_LANES = 128


class Grid(NamedTuple):
    columns: list[list[int]]  # the steps in each
    lanes: list[int]  # of each step
    last_read: list[int]  # for each step, the column in which its route ends


def too_large(what: str) -> CallError:
    return CallError(
        f"the picture would have {what}; fold blocks with --depth, or use --format dot"
    )


def _column_of_each(steps: Sequence[DiagramStep]) -> list[int]:
    column: list[int] = []
    for step in steps:
        if step.sources:
            earliest = max(column[source] + 1 for source in step.sources)
            if step.like is not None:
                earliest = max(earliest, column[step.like])
            column.append(earliest)
        elif step.failed and not step.shape:
            column.append(max(column, default=-1) + 1)
        else:
            column.append(0)
    # An input, and what is made from stored tensors alone, stands just before its first reader.
    is_tied: list[bool] = []
    for step in steps:
        is_tied.append(any(is_tied[s] or steps[s].family == "input" for s in step.sources))
    first_read: dict[int, int] = {}
    for position in reversed(range(len(steps))):
        if not is_tied[position] and position in first_read:
            column[position] = first_read[position] - 1
        for source in steps[position].sources:
            first_read[source] = min(first_read.get(source, column[position]), column[position])
    return column


def place(steps: Sequence[DiagramStep]) -> Grid:
    if len(steps) > MAX_STEPS:
        raise too_large(f"{len(steps):,} boxes, and {MAX_STEPS:,} are the most")
    column = _column_of_each(steps)
    last_read, leads_to = column.copy(), column.copy()
    for position in reversed(range(len(steps))):
        for source in steps[position].sources:
            last_read[source] = max(last_read[source], column[position])
            leads_to[source] = max(leads_to[source], leads_to[position])
    columns: list[list[int]] = [[] for _ in range(max(column) + 1)]
    # The trunk chooses its lane before a side branch that soon ends.
    for position in sorted(range(len(steps)), key=lambda position: -leads_to[position]):
        columns[column[position]].append(position)

    lanes = [0] * len(steps)
    holders: dict[int, int] = {}
    for here, members in enumerate(columns):
        merged = Counter(s for m in members if len(steps[m].sources) > 1 for s in steps[m].sources)
        for member in members:
            sources = steps[member].sources
            # A merge on the lane of a tensor that another merge reads would seem to feed that one.
            ending = [
                lanes[source]
                for source in sources
                if last_read[source] == here
                and holders[lanes[source]] == source
                and (len(sources) == 1 or merged[source] == 1)
            ]
            start = min((lanes[source] for source in sources), default=0)
            free = (n for n in count(start) if n not in holders or last_read[holders[n]] < here)
            lanes[member] = min(ending) if ending else next(free)
            holders[lanes[member]] = member
            if lanes[member] >= MAX_LANES:
                raise too_large(f"more than {MAX_LANES} routes side by side")
    return Grid(columns, lanes, last_read)


def wrap(grid: Grid, widths: Sequence[float], width: float, stretch: float) -> list[range]:
    """Split the columns into rows of about `width`, at the places that cut the fewest routes.

    A row may be `stretch` times as long, where that saves it from breaking a skip.
    """
    ending = Counter(grid.last_read)
    routes = 0
    best: list[tuple[float, int]] = [(0, 0)]  # for each number of columns: the cost, the last break
    for stop, members in enumerate(grid.columns, 1):
        routes += len(members) - ending[stop - 1]
        choice, used = (math.inf, 0), 0.0
        for start in reversed(range(stop)):
            used += widths[start]
            if used > stretch * width and start < stop - 1:
                break
            penalty = 2 if used > width else 0.8  # a long row is worse than a short one
            misfit = penalty * (used / width - 1) ** 2
            choice = min(choice, (best[start][0] + misfit, start))
        best.append((choice[0] + 0.05 + max(routes - 1, 0) ** 0.5, choice[1]))
    rows, stop = [], len(grid.columns)
    while stop:
        rows.append(range(best[stop][1], stop))
        stop = best[stop][1]
    return rows[::-1]
