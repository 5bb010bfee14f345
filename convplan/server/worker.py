"""The process that checks marked files for the server, so that a check can be ended at any time.

Requests and answers are pickles on the standard streams. It ends when the server's end closes, and
the processes that run the user's code end with it.
"""

import os
import pickle
import threading
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, NamedTuple

from convplan.runner.messages import send
from convplan.server.marked import check_marked, warm_up


class CheckRequest(NamedTuple):
    path: str
    folder: str  # the current folder for the code


def main() -> None:
    stream, answers = _take_streams()
    requests: SimpleQueue[CheckRequest] = SimpleQueue()
    threading.Thread(target=_listen, args=[stream, requests], daemon=True).start()
    warm_up()
    send(answers, "ready")
    while True:
        request = requests.get()
        os.chdir(request.folder)
        send(answers, check_marked(request.path))


def _take_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Keep the server's pipes to ourselves. What the code prints goes nowhere."""
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nothing, descriptor)
    return requests, answers


def _listen(stream: IO[bytes], requests: "SimpleQueue[CheckRequest]") -> None:
    with suppress(EOFError, OSError):
        while True:
            requests.put(pickle.load(stream))
    os._exit(0)
