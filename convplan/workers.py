"""Sharing a long search among processes."""

import signal
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

_SERIAL_SECONDS = 1.0  # a shorter search is over before workers would have paid off

T = TypeVar("T")
Progress = Callable[[float], object] | None
"""Is told the share of the search that is done."""


def in_chunks(
    work: Callable[[range], T], total: int, chunk: int, workers: int, progress: Progress
) -> Iterator[T]:
    """The results of `work` on each `chunk` of the positions below `total`, in order.

    With more than one worker, `work` and its results must be fit for pickling.
    """
    for done, result in enumerate(_results(work, total, chunk, workers), 1):
        yield result
        if progress:
            progress(min(done * chunk / total, 1))


def _results(work: Callable[[range], T], total: int, chunk: int, workers: int) -> Iterator[T]:
    starts = range(0, total, chunk)
    chunks = (range(start, min(start + chunk, total)) for start in starts)
    began = time.perf_counter()
    first = work(next(chunks, range(0)))
    expected = (time.perf_counter() - began) * len(starts)
    yield first
    if workers == 1 or expected < _SERIAL_SECONDS:
        yield from map(work, chunks)
        return
    from multiprocessing import Pool

    # Ctrl-C is for this process alone, which then ends the workers.
    with Pool(workers, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool:
        yield from pool.imap(work, chunks)
