"""Timing contenders in turn, round after round, so that a busy moment slows them all alike."""

import gc
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).parents[1]
CONVPLAN = str(Path(sys.executable).with_name("convplan"))

# A child's peak memory starts from its parent's, so a small process does the launching.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)]
child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(child, 0)
print(time.perf_counter() - start, usage.ru_maxrss, os.waitstatus_to_exitcode(status))
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


class Result(NamedTuple):
    """A row of the table."""

    work: str
    ours: str
    theirs: str
    ratio: str
    goal: str
    met: bool


def ms(seconds: float) -> str:
    return f"{seconds * 1000:,.{0 if seconds > 0.02 else 2}f} ms"


def faster(work: str, ours: float, peer: str, theirs: float, goal: float) -> Result:
    """The goal is to be `goal` times as fast as the peer."""
    ratio = theirs / ours
    return Result(
        work,
        ms(ours),
        f"{peer}: {ms(theirs)}",
        f"{ratio:.2f}× as fast",
        f"≥ {goal:g}×",
        ratio >= goal,
    )


def within(work: str, ours: float, base: str, theirs: float, goal: float) -> Result:
    """The goal is to take at most `goal` times as long as the baseline."""
    ratio = ours / theirs
    return Result(
        work,
        ms(ours),
        f"{base}: {ms(theirs)}",
        f"{ratio:.2f}× the time",
        f"≤ {goal:g}×",
        ratio <= goal,
    )


def within_memory(work: str, ours: float, base: str, theirs: float, goal: float) -> Result:
    ratio = f"{ours / theirs:.2f}× the memory"
    sizes = f"{ours:,.0f} MB", f"{base}: {theirs:,.0f} MB"
    return Result(work, *sizes, ratio, f"≤ {goal:.3g}×", ours <= goal * theirs)


def python(code: str, *args: object) -> list[str]:
    return [sys.executable, "-c", code, *map(str, args)]


def cost_of(command: Sequence[object], status: int = 0, folder: Path | None = None) -> Cost:
    """The time and peak memory of one run of a command, which must exit with `status`."""
    launch = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
    seconds, kibibytes, exited_with = subprocess.check_output(launch, cwd=folder).split()
    if int(exited_with) != status:
        raise RuntimeError(f"{command} exited with {int(exited_with)}")
    return Cost(seconds=float(seconds), megabytes=int(kibibytes) * 1024 / 1e6)


def processes(
    commands: Mapping[str, Sequence[object]], rounds: int = 3, failing: Sequence[str] = ()
) -> dict[str, Cost]:
    """Each command's median time and peak memory. Those named in `failing` must exit with 1."""
    runs: dict[str, list[Cost]] = {name: [] for name in commands}
    for _ in range(rounds + 1):
        for name, command in commands.items():
            runs[name].append(cost_of(command, status=1 if name in failing else 0))
    # The first round only warms the file cache.
    return {
        name: Cost(*map(statistics.median, zip(*costs[1:], strict=True)))
        for name, costs in runs.items()
    }


def megabytes_of_all(command: Sequence[str]) -> float:
    """The peak memory of a command and all its processes. What they share counts once."""
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    peak = 0
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(one.memory_full_info().pss for one in family))
        time.sleep(0.01)
    return peak / 1e6


def calls(
    functions: Mapping[str, Callable[[], object]], rounds: int = 15, tidy: bool = False
) -> dict[str, float]:
    """Each function's median time in this process, after one call to warm it.

    With `tidy`, garbage is collected before each call, so that none pays for another's.
    """
    runs: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(rounds + 1):
        for name, function in functions.items():
            if tidy:
                gc.collect()
            start = time.perf_counter()
            function()
            runs[name].append(time.perf_counter() - start)
    return {name: statistics.median(times[1:]) for name, times in runs.items()}
