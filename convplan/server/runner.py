"""The server's side of the worker process: starting it, asking it, and ending it in time."""

import asyncio
import pickle
import subprocess
import sys

from convplan.runner.messages import send
from convplan.runner.process import described_ending
from convplan.server.marked import FileCheck
from convplan.server.worker import CheckRequest

_GRACE = 2.0
"""Seconds that a check may still take once its file has been saved again."""
_START = """\
import sys
sys.path[:] = sys.argv[1:]
from convplan.server.worker import main
main()
"""


class NoAnswer(Exception):
    """Why a check has no result."""

    def __init__(self, what: str, help: str) -> None:
        self.what = what  # reads on from the file's name
        self.help = help


class Runner:
    """Has one worker at a time, and replaces any that has ended."""

    def __init__(self, time_limit: float) -> None:
        self.time_limit = time_limit
        self._process: subprocess.Popen[bytes] | None = None
        self._is_ready = False
        self._deadline: asyncio.Timeout | None = None

    async def check(self, request: CheckRequest) -> FileCheck:
        """Raises NoAnswer. One check must have ended before the next is asked for."""
        try:
            return await self._ask(request)
        except TimeoutError:
            self._restart()
            help = "look for a loop that never ends, or raise timeLimit in the editor's options"
            raise NoAnswer(f"hit the time limit of {self.time_limit:g} seconds", help) from None
        except (EOFError, OSError, pickle.UnpicklingError):
            what = f"crashed: its process ended with {described_ending(self.stop())}"
            help = "run convplan check on it in a terminal, to see what it prints"
            raise NoAnswer(what, help) from None
        except asyncio.CancelledError:
            self.stop()
            raise

    def hurry(self) -> None:
        """The running check is no longer wanted. It may be a loop that has just been mended."""
        if self._deadline and not self._deadline.expired():
            soon = asyncio.get_running_loop().time() + _GRACE
            self._deadline.reschedule(min(soon, self._deadline.when() or soon))

    def stop(self) -> int:
        """End the worker, and return its exit status."""
        process, self._process = self._process, None
        if process is None:
            return 0
        process.kill()
        return process.wait()

    async def _ask(self, request: CheckRequest) -> FileCheck:
        if self._process is None or self._process.poll() is not None:
            self._restart()
        process = self._process
        assert process, "it has just been started"
        assert process.stdin, "it was started with pipes"
        assert process.stdout, "it was started with pipes"
        if not self._is_ready:  # importing PyTorch is not the user's time
            await asyncio.to_thread(pickle.load, process.stdout)
            self._is_ready = True
        send(process.stdin, request)
        try:
            async with asyncio.timeout(self.time_limit) as self._deadline:
                answer: FileCheck = await asyncio.to_thread(pickle.load, process.stdout)
        finally:
            self._deadline = None
        return answer

    def _restart(self) -> None:
        self.stop()
        self._is_ready = False
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
