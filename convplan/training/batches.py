"""The largest batch that stays within some bytes. Each trial may be slow, so there are few."""

from collections.abc import Callable

_MOST = 2**24
_MOST_TRIALS = 40


def largest_batch(bytes_at: Callable[[int], int | None], room: int, start: int) -> int:
    """0 where none does. `bytes_at` gives None for a batch at which the network does not run.

    The bytes grow nearly in a straight line, so two trials point close to the answer.
    """
    fits, too_many = 0, _MOST + 1
    trials: list[tuple[int, int]] = []
    batch = start
    for _ in range(_MOST_TRIALS):
        needed = bytes_at(batch)
        if needed is not None and needed <= room:
            fits = batch
        else:
            too_many = batch
        if too_many - fits == 1:
            break
        if needed is not None:
            trials.append((batch, needed))
        batch = min(max(_next_trial(trials, room, fits, too_many), fits + 1), too_many - 1)
    return fits


def _next_trial(trials: list[tuple[int, int]], room: int, fits: int, too_many: int) -> int:
    if len(trials) > 1 and trials[-1][0] in (fits, too_many):
        (first, first_bytes), (second, second_bytes) = trials[-2:]
        per_sample = (second_bytes - first_bytes) / (second - first)
        if per_sample > 0:
            # While the peak lies in the optimiser, the line is far too flat.
            return min(second + int((room - second_bytes) // per_sample), 64 * second)
    return min(8 * fits or too_many, (fits + too_many) // 2)
