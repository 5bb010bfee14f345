"""The process that imports PyTorch once, and then runs the user's code at each request.

Each check runs in a copy of this process, so nothing that the code imports or changes outlasts
it. Where processes can't safely be copied, a worker does one check itself and ends.
Requests and answers are pickles on the standard streams. It ends when the server's end closes.
"""

import gc
import os
import pickle
import select
import signal
import sys
import threading
from contextlib import suppress
from importlib import import_module
from typing import IO, NamedTuple

from convplan.graph.code import is_users_file
from convplan.server.marked import Answer, check_marked, warm_up

_KEPT_PACKAGES = ("convplan", "torch", "torchvision", "timm")
"""What a check imports from these is imported ahead of the next one."""


class Request(NamedTuple):
    path: str
    folder: str  # the current folder for the code


class Ended(NamedTuple):
    """The answer where the code took its process down."""

    status: int  # negative for a signal


def main(copies_itself: bool) -> None:
    requests, answers = _take_streams()
    warm_up()
    with suppress(EOFError, BrokenPipeError):
        send(answers, "ready")
        while copies_itself:
            gc.freeze()  # a collection in the copy would make it copy all their memory
            _check_in_copy(pickle.load(requests), requests, answers)
        request = pickle.load(requests)
        threading.Thread(target=_end_with_server, args=[requests], daemon=True).start()
        send(answers, _check(request))
    _end()


def send(stream: IO[bytes], message: object) -> None:
    pickle.dump(message, stream)
    stream.flush()


def _take_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Keep the server's pipes to ourselves: `input()` finds nothing, and `print` goes nowhere."""
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nothing, descriptor)
    return requests, answers


def _check(request: Request) -> Answer:
    os.chdir(request.folder)
    return check_marked(request.path)


def _check_in_copy(request: Request, requests: IO[bytes], answers: IO[bytes]) -> None:
    reading, writing = os.pipe()
    copy = os.fork()
    if copy == 0:
        try:
            requests.close()
            answers.close()
            send(os.fdopen(writing, "wb"), (_check(request), _kept_modules()))
        finally:
            os._exit(1)
    os.close(writing)
    with os.fdopen(reading, "rb") as results:
        # The server sends nothing while it waits, so news from it means that it is gone.
        if requests in select.select([requests, results], [], [])[0]:
            os.kill(copy, signal.SIGKILL)
            os.waitpid(copy, 0)
            _end()
        try:
            answer, modules = pickle.load(results)
        except (EOFError, pickle.UnpicklingError):
            send(answers, Ended(os.waitstatus_to_exitcode(os.waitpid(copy, 0)[1])))
            return
    send(answers, answer)
    os.waitpid(copy, 0)
    for name in modules:
        if name not in sys.modules:
            with suppress(Exception):  # the next check then meets the fault, and reports it
                import_module(name)


def _kept_modules() -> list[str]:
    """Those of the kept packages that are installed, and so are not being edited."""
    return [
        name
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] in _KEPT_PACKAGES
        and isinstance(file := vars(module).get("__file__"), str)
        and not is_users_file(file)
    ]


def _end_with_server(requests: IO[bytes]) -> None:
    requests.read()
    _end()


def _end() -> None:
    """End this process, and any that the user's code has started."""
    if sys.platform != "win32":
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(0)
