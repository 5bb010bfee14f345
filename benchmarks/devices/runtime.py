"""Asking TFLite Micro about a file in a process of its own, since the runtime may crash."""

import bisect
import multiprocessing
import sys

from tests.frameworks.tflite_models import interpreter, starts


def _holds_apart(test):
    attempt = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(0 if test() else 1)
    )
    attempt.start()
    attempt.join()
    return attempt.exitcode == 0


def starts_apart(path, arena_size):
    return _holds_apart(lambda: starts(path, arena_size))


def runs_apart(path, arena_size):
    """Some kernels refuse a type only when they are invoked."""

    def runs():
        try:
            interpreter(path, arena_size).invoke()
        except RuntimeError:
            return False
        return True

    return _holds_apart(runs)


def least_to_start(path, kept):
    """The least arena that works. A tiny network needs more to start than it keeps."""
    if starts_apart(path, kept):
        return kept
    sizes = range(kept, 8 * kept, 16)
    return sizes[bisect.bisect(sizes, False, key=lambda size: starts_apart(path, size))]
