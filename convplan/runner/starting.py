"""The first steps of the processes that `process.py` starts."""

import gc
import os
import signal
import socket
import sys
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

_LONGEST_MESSAGE = 2**18
_RARELY = 200_000
"""New objects between two collections. Importing and reading make many, and little garbage."""


def run_once() -> NoReturn:
    from convplan.runner.child import serve

    serve(os.dup(0), os.dup(1))


def make_copies() -> NoReturn:
    """For each message, import the modules that it names, and start a run on its two pipes."""
    connection = socket.socket(fileno=0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # copies that have ended need no collecting
    gc.disable()  # importing makes many objects and no garbage
    while True:
        message, pipes, _, _ = socket.recv_fds(connection, _LONGEST_MESSAGE, 2)
        if not message:
            os._exit(0)
        for name in [*message.decode().split(), "convplan.runner.child"]:
            with suppress(Exception):  # a run that needs it then meets the fault, and reports it
                import_module(name)
        gc.freeze()  # a collection in the copy would make it copy all their memory
        if os.fork() == 0:
            connection.detach()
            _run_and_report(*pipes)
        for pipe in pipes:
            os.close(pipe)


def _run_and_report(requests: int, answers: int) -> NoReturn:
    """Only a parent learns how a process has ended, so the run is one more copy."""
    from convplan.runner.child import serve
    from convplan.runner.messages import Ended, send

    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
        run = os.fork()
        if run == 0:
            os.setsid()
            gc.enable()
            gc.set_threshold(_RARELY)
            serve(requests, answers)
        status = os.waitstatus_to_exitcode(os.waitpid(run, 0)[1])
        send(os.fdopen(answers, "wb"), Ended(status))
    finally:
        os._exit(1)
