"""Starting the process in which the user's code runs, asking it, and ending it."""

import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from convplan.diagnostics import CallError
from convplan.files_read import note_read
from convplan.runner.messages import Ended, Reply, send

COPIES_ITSELF = sys.platform == "linux"
"""Whether one process can import PyTorch for all runs. macOS's libraries may crash after a fork."""
_MOMENT = 0.1
_START = """\
import sys
sys.path[:] = sys.argv[1:]
from convplan.runner.starting import {0}
{0}()
"""


def import_path() -> list[str]:
    return [str(Path(entry).absolute()) for entry in sys.path]


def _python(function: str, **streams: Any) -> "subprocess.Popen[bytes]":
    """In a session of its own it has no terminal, at which it could ask for a password."""
    command = [sys.executable, "-c", _START.format(function), *import_path()]
    return subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True, **streams)


class _Nursery:
    """A process that has imported the libraries, and makes a copy of itself for each run.

    It runs none of the user's code, and ends with this process.
    """

    def __init__(self) -> None:
        self.libraries: dict[str, None] = {}
        self._lock = threading.Lock()
        self._started: tuple[int, subprocess.Popen[bytes], socket.socket] | None = None

    def start_copy(self, libraries: Iterable[str]) -> tuple[IO[bytes], IO[bytes]]:
        """The streams to the copy and from it."""
        their_requests, requests = os.pipe()
        answers, their_answers = os.pipe()
        with self._lock:
            names, self.libraries = ["convplan", *libraries, *self.libraries], {}
            message = " ".join(names).encode()
            socket.send_fds(self._connection(), [message], [their_requests, their_answers])
        os.close(their_requests)
        os.close(their_answers)
        return os.fdopen(requests, "wb"), os.fdopen(answers, "rb")

    def _connection(self) -> socket.socket:
        if self._started:
            owner, process, connection = self._started
            if owner == os.getpid() and process.poll() is None:
                return connection
            connection.close()
        connection, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            process = _python("make_copies", stdin=theirs, stdout=subprocess.DEVNULL)
        self._started = os.getpid(), process, connection
        return connection


_NURSERY = _Nursery()


class Process:
    """It ends on `end`, or when nothing refers to it any more."""

    def __init__(self, libraries: Iterable[str]) -> None:
        """`libraries` will be needed, and may be imported before the code runs."""
        self.files_read: set[str] = set()
        self._own: subprocess.Popen[bytes] | None = None
        if COPIES_ITSELF:
            self._requests, self._answers = _NURSERY.start_copy(libraries)
        else:
            self._own = _python("run_once", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            assert self._own.stdin and self._own.stdout, "it has pipes"  # noqa: PT018
            self._requests, self._answers = self._own.stdin, self._own.stdout
        scratch = Path(tempfile.mkdtemp(prefix="convplan-")).resolve()
        self._printed = (scratch / "printed").open("w+", encoding="utf-8", errors="replace")
        streams = (self._requests, self._answers, self._printed)
        self.end = weakref.finalize(self, _end, streams, scratch, self._own)
        send(self._requests, scratch)

    def ask(self, message: object, quiet: bool = False) -> Any:
        """What the code prints meanwhile goes to standard error, unless `quiet`."""
        with ThreadPoolExecutor(1) as reader:
            try:
                with suppress(BrokenPipeError):  # the answer will say how it has ended
                    send(self._requests, message)
                coming = reader.submit(self._receive)
                while not wait([coming], _MOMENT).done:
                    self._pass_on(quiet)
            except BaseException:
                self._requests.close()  # which ends the process, and so the reader
                raise
        self._pass_on(quiet)
        answer = coming.result()
        if isinstance(answer, Ended):
            raise CallError(
                f"the code crashed: its process ended with {described_ending(answer.status)}"
            )
        _NURSERY.libraries |= dict.fromkeys(answer.libraries)
        self.files_read.update(answer.files_read)
        for path in answer.files_read:
            note_read(path)
        if isinstance(answer.result, Exception):
            raise answer.result
        return answer.result

    def _receive(self) -> Reply | Ended:
        try:
            answer: Reply | Ended = pickle.load(self._answers)
        except (EOFError, pickle.UnpicklingError):
            return Ended(self._own.wait() if self._own else -signal.SIGKILL)
        return answer

    def _pass_on(self, quiet: bool) -> None:
        printed = self._printed.read()
        if printed and sys.stderr and not quiet:
            with suppress(OSError):  # a remark that can't be shown does not change the result
                print(printed, end="", file=sys.stderr, flush=True)


def _end(streams: Iterable[IO[Any]], scratch: Path, own: "subprocess.Popen[bytes] | None") -> None:
    for stream in streams:
        with suppress(OSError):
            stream.close()
    if own:
        own.wait()
    shutil.rmtree(scratch, ignore_errors=True)


def described_ending(status: int) -> str:
    if status < 0:
        return f"signal {-status} ({signal.strsignal(-status)})"
    return f"exit status {status}"
