"""Sharing a long search among processes."""

import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from convplan.diagnostics import CallError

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
    yield from _from_workers(work, chunks, workers)


def _from_workers(work: Callable[[range], T], chunks: Iterator[range], workers: int) -> Iterator[T]:
    import multiprocessing

    others = set(multiprocessing.active_children())
    with multiprocessing.Pool(workers, _prepare_worker) as pool:
        started = set(multiprocessing.active_children()) - others
        results = pool.imap(work, chunks)
        # A pool would wait for ever for the chunk of a worker that the system has killed.
        while all(worker.is_alive() for worker in started):
            try:
                yield results.next(timeout=1)
            except multiprocessing.TimeoutError:
                continue
            except StopIteration:
                return
    raise CallError("a process of the search was killed, perhaps for lack of memory")


def _prepare_worker() -> None:
    """Ctrl-C is for the main process, which ends the workers. If that is gone, they end quietly."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "win32":
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)


def cores() -> int:
    """Those that this process may use."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
