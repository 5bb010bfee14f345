"""Running pieces of the user's code, each of which can be stopped anywhere.

An exception would run `finally` blocks on its way out, and a bare `except` would swallow it. So a
thread that is stopped simply never goes on, and the next piece gets a new thread.
"""

import sys
import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue
from traceback import walk_tb
from types import FrameType
from typing import Any, NamedTuple, NoReturn

from convplan.graph.code import CallStack, Place, place_in
from convplan.readers.making import owner_of
from convplan.readers.python_source import framework_of
from convplan.runner.callers import frames_from, is_users
from convplan.runner.overlay import WOULD
from convplan.text import described

_PATIENCE = 5.0
"""Seconds. Code that does next to nothing for so long is waiting for something."""
_NEXT_TO_NOTHING = 0.005
"""Seconds of the processor's time."""


class Running(NamedTuple):
    """A frame of the user's code, and the expression that it was at."""

    frame: FrameType
    place: Place


class Stop(NamedTuple):
    """Why a piece of code did not reach its end."""

    doing: str  # reads on from "it"
    calls: list[Running]  # innermost first
    error: BaseException | None = None

    @property
    def is_the_end(self) -> bool:
        """Whether the code has ended by its own will, and without an error."""
        return isinstance(self.error, SystemExit) and not self.error.code

    @property
    def is_a_fault(self) -> bool:
        """False for what tells of the machine or of the command line, and not of the code."""
        outside = (OSError, ImportError, EOFError, SystemExit)
        return self.error is not None and not isinstance(self.error, outside)

    @property
    def is_for_the_guard(self) -> bool:
        """Whether `--unguarded` would have let it pass."""
        return self.doing.startswith(WOULD)

    @property
    def stack(self) -> CallStack:
        return CallStack([], tuple(running.place for running in self.calls))

    def comes_from(self, method: str) -> bool:
        """Whether its exception has come through this method of a module or a layer."""
        frames = [frame for frame, _ in walk_tb(self.error.__traceback__ if self.error else None)]
        return any(one.f_code.co_name == method and framework_of(owner_of(one)) for one in frames)

    @classmethod
    def at(cls, frame: FrameType | None, doing: str) -> "Stop":
        frames = filter(is_users, frames_from(frame))
        return cls(doing, [Running(one, place_in(one.f_code, one.f_lasti)) for one in frames])

    @classmethod
    def of_error(cls, error: BaseException) -> "Stop":
        calls, step = [], error.__traceback__
        while step is not None:
            if is_users(step.tb_frame):
                calls.append(Running(step.tb_frame, place_in(step.tb_frame.f_code, step.tb_lasti)))
            step = step.tb_next
        if isinstance(error, SystemExit):
            return cls(f"exits with {error.code!r}", calls[::-1], error)
        return cls(f"raises {described(error)}", calls[::-1], error)


class Stage:
    """One thread directs, and another one plays the pieces that it is given."""

    def __init__(self, on_new_thread: Callable[[], None]) -> None:
        self.minds_waiting = True
        self._has_stopped = False
        self._on_new_thread = on_new_thread
        self._pieces: SimpleQueue[Callable[[], Any]] = SimpleQueue()
        self._outcomes: SimpleQueue[Any] = SimpleQueue()
        self._player: threading.Thread | None = threading.current_thread()

    def play(self) -> NoReturn:
        """Call this in the thread that made the stage: scripts expect to be in the main thread."""
        pieces, outcomes = self._pieces, self._outcomes
        while True:
            piece = pieces.get()
            try:
                outcomes.put(piece())
            except BaseException as error:
                outcomes.put(Stop.of_error(error))

    def attempt(self, piece: Callable[[], Any]) -> Any:
        """What the piece returns, or a Stop."""
        if self._player is None:
            self._pieces, self._outcomes = SimpleQueue(), SimpleQueue()
            self._player = threading.Thread(target=self._take_over, daemon=True)
            self._player.start()
        self._pieces.put(piece)
        outcome = self._outcome(self._player)
        self._has_stopped |= isinstance(outcome, Stop)
        if isinstance(outcome, Stop) and outcome.error is None:
            self.change_player()
        return outcome

    def is_in_first_run(self) -> bool:
        """True in the script's own thread, until a piece has failed to reach its end."""
        return not self._has_stopped and threading.current_thread() is self._player

    def change_player(self) -> None:
        """The next piece gets a new thread, and nothing of the state that this one is in."""
        self._player = None

    def stop(self, doing: str) -> NoReturn:
        """End the calling thread's work. A thread that the code has started ends unnoticed."""
        if threading.current_thread() is self._player:
            self._outcomes.put(Stop.at(sys._getframe(), doing))
        while True:
            threading.Event().wait()

    def _take_over(self) -> None:
        self._on_new_thread()
        self.play()

    def _outcome(self, player: threading.Thread) -> Any:
        while True:
            worked = time.process_time()
            try:
                return self._outcomes.get(timeout=_PATIENCE)
            except Empty:
                if self.minds_waiting and time.process_time() - worked < _NEXT_TO_NOTHING:
                    return Stop.at(sys._current_frames().get(player.ident or 0), "waits")
