"""Telling which of many fixes hold, with few trials."""

from collections.abc import Callable, Sequence

from convplan.diagnostics import Fix
from convplan.lines import compatible


class Verdicts:
    """Fixes are tried together, and apart only if that fails, so time is linear in findings."""

    def __init__(
        self, fixes: Sequence[Fix], hold: Callable[[list[int]], bool], most_trials: int
    ) -> None:
        """`hold` tries the fixes at some indices, all at once.

        Only the trials that give a verdict count. There are about as many others at most.
        """
        self._fixes = fixes
        self._hold = hold
        self._trials_left = most_trials
        self.holds: dict[int, bool] = {}
        """By index. A fix for which the trials did not last has no verdict."""

    def decide(self, indices: Sequence[int]) -> None:
        """Give a verdict on some fixes, each of which is for another finding."""
        waiting = list(indices)
        while waiting and self._trials_left > 0:
            chosen = compatible([self._fixes[index] for index in waiting])
            self._try([waiting[position] for position in chosen])
            waiting = [index for index in waiting if index not in self.holds]

    def _try(self, indices: list[int]) -> None:
        if self._trials_left <= 0:
            return
        holds = self._hold(indices)
        if holds or len(indices) == 1:
            self._trials_left -= 1
            self.holds.update(dict.fromkeys(indices, holds))
            return
        middle = len(indices) // 2
        self._try(indices[:middle])
        self._try(indices[middle:])
