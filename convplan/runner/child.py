"""The process in which the user's code runs. It builds one model, and answers questions on it."""

import io
import os
import pickle
import shutil
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import IO, NoReturn

from convplan.diagnostics import CallError, SpecError
from convplan.graph.code import is_users_file
from convplan.runner.building import ModelMaker
from convplan.runner.messages import Order, Reply, send
from convplan.runner.reading import Question
from convplan.runner.surroundings import Surroundings

_KEPT_PACKAGES = ("convplan", "torch", "torchvision", "timm")
"""What a run imports from these is imported ahead of the next one."""


def serve(requests_descriptor: int, answers_descriptor: int) -> NoReturn:
    requests, answers = os.fdopen(requests_descriptor, "rb"), os.fdopen(answers_descriptor, "wb")
    scratch: Path = pickle.load(requests)
    _take_streams(scratch / "printed")
    order: Order = pickle.load(requests)
    _take_on(order, scratch)
    child = _Child(order, scratch)
    threading.Thread(target=child.listen, args=[requests], daemon=True).start()
    threading.Thread(target=child.answer_all, args=[answers], daemon=True).start()
    child.surroundings.stage.play()


def _take_streams(printed: Path) -> None:
    """Standard input is empty, and all output goes to a file that convplan passes on."""
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    output = os.open(printed, os.O_WRONLY | os.O_APPEND)
    for descriptor, stream in ((1, sys.stdout), (2, sys.stderr)):
        os.dup2(output, descriptor)
        assert isinstance(stream, io.TextIOWrapper), "nothing has replaced it yet"
        stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)


def _take_on(order: Order, scratch: Path) -> None:
    os.chdir(order.folder)
    os.environ.clear()
    os.environ.update(order.environment)
    os.environ.update(MPLBACKEND="Agg", PYTHONBREAKPOINT="0")  # no window and no debugger waits
    if not order.unguarded:
        tempfile.tempdir = os.environ["TMPDIR"] = tempfile.mkdtemp(dir=scratch)
    sys.path[:], sys.dont_write_bytecode = order.path, True
    sys.argv = [order.place, *order.argv]
    sys.path_importer_cache.clear()


class _Child:
    def __init__(self, order: Order, scratch: Path) -> None:
        self._told_of: set[str] = set()  # modules
        self._imported_ahead = set(sys.modules)
        self._scratch = scratch
        self._questions: SimpleQueue[Question] = SimpleQueue()
        self.surroundings = Surroundings(order, scratch)
        self._builder = ModelMaker(order, self.surroundings)

    def listen(self, requests: IO[bytes]) -> NoReturn:
        """When convplan hangs up, this process ends at once, with any that it has started."""
        with suppress(EOFError, OSError):
            while True:
                self._questions.put(pickle.load(requests))
        with suppress(OSError):
            self.surroundings.really(shutil.rmtree, self._scratch)
        if sys.platform != "win32":
            os.killpg(os.getpid(), signal.SIGKILL)
        os._exit(0)

    def answer_all(self, answers: IO[bytes]) -> NoReturn:
        self._answer(answers, self._builder.build)
        while True:
            self._answer(answers, partial(self._builder.answer, self._questions.get()))

    def _answer(self, answers: IO[bytes], work: Callable[[], object]) -> None:
        try:
            try:
                result = work()
            except (CallError, SpecError) as error:
                result = error
            self.surroundings.tell_of_files()
            modules = self._new_modules()
            read = [*modules.values(), *self.surroundings.take_files_read()]
            libraries = [name for name, file in modules.items() if self._is_kept(name, file)]
            send(answers, Reply(result, read, libraries))
        except BaseException as error:  # a fault of convplan's, which must not pass for a hang
            send(answers, Reply(RuntimeError("".join(traceback.format_exception(error))), [], []))

    def _new_modules(self) -> dict[str, str]:
        """The files of those that no answer has named yet."""
        files = {}
        for name, module in list(sys.modules.items()):
            if name not in self._told_of:
                self._told_of.add(name)
                files[name] = getattr(module, "__dict__", {}).get("__file__")
        return {name: file for name, file in files.items() if isinstance(file, str)}

    def _is_kept(self, name: str, file: str) -> bool:
        is_new = name not in self._imported_ahead
        return is_new and name.partition(".")[0] in _KEPT_PACKAGES and not is_users_file(file)
