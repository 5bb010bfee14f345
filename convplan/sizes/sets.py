"""A set of sizes, possibly endless, and the rule that says it in few words."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain

from convplan.geometry import length
from convplan.sizes.formula import plus
from convplan.sizes.stairs import ENDLESS
from convplan.text import listed

_MOST_LISTED = 1_000_000
_MOST_RUNS = 8


class SizeSet:
    """The union of some disjoint arithmetic progressions. An endless one stops at ENDLESS."""

    def __init__(self, runs: Iterable[range]) -> None:
        self.runs = sorted(filter(None, runs), key=lambda run: run.start)

    @classmethod
    def of(cls, sizes: Sequence[int]) -> "SizeSet":
        """From sizes in rising order."""
        return cls(_progressions(sizes))

    def __bool__(self) -> bool:
        return bool(self.runs)

    def __contains__(self, size: int) -> bool:
        return any(size in run for run in self.runs)

    def between(self, low: int, high: int) -> list[range]:
        """The runs cut to low ≤ size ≤ high."""
        cut = []
        for run in self.runs:
            first = max(run.start, low + (run.start - low) % run.step)
            if part := range(first, min(run.stop, high + 1), run.step):
                cut.append(part)
        return cut

    def within(self, span: range) -> list[int]:
        return sorted(chain(*self.between(span.start, span.stop - 1)))

    def around(self, size: int) -> list[int]:
        """The nearest member below this size and the nearest above, where they exist."""
        below = [run[-1] for run in self.between(1, size - 1)]
        above = [run[0] for run in self.between(size + 1, ENDLESS)]
        nearest = []
        if below:
            nearest.append(max(below))
        if above:
            nearest.append(min(above))
        return nearest

    def closest(self, size: int) -> int:
        if size in self:
            return size
        return min(self.around(size), key=lambda n: abs(n - size))

    def round_down(self, size: int) -> int:
        """The largest member up to this size, or the least member if all are larger."""
        return max((run[-1] for run in self.between(1, size)), default=self.runs[0].start)

    def up_to(self, size: int) -> "SizeSet":
        return SizeSet(self.between(1, size))

    @property
    def _tails(self) -> list[range]:
        return [run for run in self.runs if run.stop >= ENDLESS]

    @property
    def is_periodic(self) -> bool:
        """True if it goes on for ever, with gaps."""
        return bool(self._tails) and _pattern(self._tails)[0] > 1

    @property
    def rule(self) -> str:
        if not (tails := self._tails):
            return _finite_rule(self.runs)
        period, residues = _pattern(tails)
        start = self._pattern_start(period, residues)
        endless = _endless_rule(period, residues, start)
        if head := self.between(1, start - 1):
            return f"{_finite_rule(head)}; or {endless}"
        return endless

    def _pattern_start(self, period: int, residues: list[int]) -> int:
        """The least size from which membership is the endless pattern and nothing else."""
        cycle = math.lcm(period, *(run.step for run in self.runs))
        tops: dict[int, dict[int, int]] = {}  # by residue: each stretch's last size, to its first
        for run in self.runs:
            for first in run[: cycle // run.step]:
                last = ENDLESS
                if run.stop < ENDLESS:
                    last = range(first, run.stop, cycle)[-1]
                tops.setdefault(first % cycle, {})[last] = first
        misfit = 0  # the largest size that breaks the pattern
        for stretches in tops.values():
            size = max(stretches)
            if size == ENDLESS:
                while size in stretches:
                    size = stretches[size] - cycle
            misfit = max(misfit, size)
        return min(misfit + 1 + (residue - misfit - 1) % period for residue in residues)


def _pattern(tails: Sequence[range]) -> tuple[int, list[int]]:
    """The shortest period of these endless runs together, and their residues."""
    cycle = math.lcm(*(run.step for run in tails))
    residues = {size % cycle for run in tails for size in run[: cycle // run.step]}
    shifts = sorted({(r - min(residues)) or cycle for r in residues})
    period = next(
        shift
        for shift in shifts
        if cycle % shift == 0 and all((r + shift) % cycle in residues for r in residues)
    )
    return period, sorted({residue % period for residue in residues})


def _endless_rule(period: int, residues: list[int], start: int) -> str:
    if period == 1:
        return "any size" if start == 1 else f"at least {start}"
    if residues == [0]:
        forms = f"multiples of {period}"
    elif len(residues) <= 3:
        forms = listed((plus(f"{period}k", residue) for residue in residues), "or")
    else:
        forms = f"{period}k + ({', '.join(map(_run_rule, _progressions(residues)))})"
    smallest = min(residue or period for residue in residues)
    if start == smallest:
        return forms
    return f"{forms}, at least {start}"


def _progressions(sizes: Sequence[int]) -> list[range]:
    """Rising sizes as runs: of neighbours, or of three or more evenly spaced."""
    runs, first = [], 0
    while first < len(sizes):
        step, last = sizes[min(first + 1, len(sizes) - 1)] - sizes[first], first
        while last + 1 < len(sizes) and sizes[last + 1] - sizes[last] == step:
            last += 1
        if step != 1 and last - first < 2:
            step, last = 1, first
        runs.append(range(sizes[first], sizes[last] + 1, step))
        first = last + 1
    return runs


def _run_rule(run: range) -> str:
    if length(run) == 1:
        return str(run[0])
    rule = f"{run[0]} to {run[-1]}"
    if run.step > 1:
        rule += f" in steps of {run.step}"
    return rule


def _finite_rule(runs: Sequence[range]) -> str:
    if not runs:
        return "no size"
    if len(runs) > 1 and sum(map(length, runs)) <= _MOST_LISTED:
        runs = _progressions(sorted(chain(*runs)))
    words = list(map(_run_rule, runs[:_MOST_RUNS]))
    if len(runs) > _MOST_RUNS:
        words.append(f"some others up to {max(run[-1] for run in runs)}")
    return listed(words, "or")
