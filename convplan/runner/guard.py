"""Keeping code from changing files, from starting programs and from waiting."""

import builtins
import gc
import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple, NoReturn

from convplan.diagnostics import CallError
from convplan.patches import Patches
from convplan.runner.callers import direct_user, is_importing_library, libraries_between
from convplan.runner.file_calls import FileCalls, is_path, real_path
from convplan.runner.overlay import WOULD, Keeps, Overlay
from convplan.text import listed, printable

_MOST_NAMED = 20
_MOST_SLEEPS = 1000
_MOST_PROMPTS = 10
_STARTERS = (
    "system", "execv", "execve", "fork", "forkpty", "posix_spawn", "posix_spawnp", "spawnv",
    "spawnve", "startfile",
)  # fmt: skip
_ASK_ABOUT_THE_MACHINE = ("platform", "ctypes.util", "uuid", "typeshed_client.finder")
"""These modules start programs that change nothing."""
_Function = Callable[..., Any]


class _Opener(NamedTuple):
    """A library's function that opens a file from C, where no wrapper of Python's sees it."""

    function: str
    position: int  # of the path among its arguments
    keyword: str
    mode: str  # as `open` has it; "" where the argument after the path says


_OPENERS = {
    "torch": [_Opener("save", 1, "f", "w"), _Opener("jit.save", 1, "f", "w")],
    "h5py": [_Opener("File.__init__", 1, "name", "")],
    "safetensors": [
        _Opener("serialize_file", 1, "filename", "w"),
        _Opener("safe_open", 0, "filename", "r"),
    ],
    "cv2": [_Opener("imwrite", 0, "filename", "w"), _Opener("imread", 0, "filename", "r")],
    "pyarrow.parquet": [_Opener("ParquetWriter.__init__", 1, "where", "w")],
    "sqlite3": [_Opener("connect", 0, "database", "a")],
}
_KEEP_OPEN = {"tarfile": "bltn_open", "bz2": "_builtin_open"}
"""These have a name of their own for `open`, and may be imported before it is wrapped."""
LIBRARIES = (
    *_OPENERS,
    *_KEEP_OPEN,
    "numpy.lib._datasource",
    "tempfile",
    "multiprocessing.pool",
    "multiprocessing.process",
)
"""The modules that `Guard.watch` is to be told of."""


class Guard:
    def __init__(
        self,
        patches: Patches,
        overlay: Overlay,
        is_exempt: Callable[[], bool],
        goes_without: Callable[[FrameType, str], bool] = lambda frame, command: False,
    ) -> None:
        """`goes_without` says whether the line that starts a command can go on as if it had run."""
        self.overlay = overlay
        self.files = FileCalls(overlay, is_exempt)
        self._patches = patches
        self._goes_without = goes_without
        self._repeats: Counter[tuple[str, int]] = Counter()
        self.files.install(patches)
        for name in _STARTERS:
            if hasattr(os, name):
                patches.wrap(os, name, self._start_program)
        patches.wrap(subprocess, "run", self._start_program)
        patches.wrap(subprocess, "call", self._start_program)
        patches.wrap(subprocess, "check_call", self._start_program)
        patches.wrap(subprocess.Popen, "__init__", self._start_program)
        patches.wrap(time, "sleep", self._sleep)
        patches.wrap(builtins, "input", self._input)

    def watch(self, name: str) -> None:
        """Guard one of the `LIBRARIES`, which has been imported."""
        module, patches, outermost = sys.modules[name], self._patches, self.files.outermost
        for opener in _OPENERS.get(name, ()):
            *steps, function = opener.function.split(".")
            owner = reduce(getattr, steps, module)
            if hasattr(owner, function):
                patches.wrap(owner, function, partial(self._open_from_c, opener))
        if name in _KEEP_OPEN:
            patches.wrap(module, _KEEP_OPEN[name], partial(outermost, self.files.open))
        if name == "numpy.lib._datasource":  # through which `savetxt` and `loadtxt` open files
            patches.wrap(module._FileOpeners, "__getitem__", _present_opener)
        if name == "tempfile":
            patches.wrap(module, "NamedTemporaryFile", self._named_temporary_file)
        if name == "multiprocessing.process":
            patches.wrap(module.BaseProcess, "start", self._start_process)
        if name == "multiprocessing.pool":
            patches.wrap(module.Pool, "__init__", partial(_pool_of_threads, module))

    def count(self, doing: str, most: int, with_what: object = None) -> None:
        """Stop a loop that would not end by itself."""
        key = doing, id(with_what)
        self._repeats[key] += 1
        if self._repeats[key] > most:
            del self._repeats[key]
            self.overlay.stop(doing)

    def notes(self, folder: Path) -> list[str]:
        """What became of the files that the code wrote. Paths are shown from `folder`."""
        made = [path for path in self.overlay.made if os.path.lexists(path)]
        downloads = [c for c in self.overlay.caches if any(x.is_relative_to(c) for x in made)]
        made = [path for path in made if not any(map(path.is_relative_to, downloads))]
        notes = [f"the code has added to {_named(downloads, folder)}"] if downloads else []
        if made:
            notes.append(f"the code has made {_named(made, folder)}")
        if self.overlay.spared:
            spared = _named(list(self.overlay.spared), folder)
            notes.append(f"its changes to {spared} were thrown away")
        return notes

    def _open_from_c(self, opener: _Opener, open: _Function, /, *args: Any, **kwargs: Any) -> Any:
        """Most of these save weights, which have no true values here. So no new file is kept."""
        at = opener.position
        path = args[at] if len(args) > at else kwargs.get(opener.keyword)
        if not is_path(path) or path in ("", ":memory:") or not self.files.is_on_guard:
            return open(*args, **kwargs)
        mode = opener.mode or (args[at + 1] if len(args) > at + 1 else kwargs.get("mode", "r"))
        with self.files.busy():
            seen = self.files.seen(path) if mode != "w" else path
            if mode != "r":
                seen = str(self.overlay.to_write(real_path(path), mode != "w", may_be_real=False))
        if len(args) > at:
            return open(*args[:at], seen, *args[at + 1 :], **kwargs)
        return open(*args, **kwargs | {opener.keyword: seen})

    def _named_temporary_file(self, make: _Function, /, *args: Any, **kwargs: Any) -> Any:
        """It deletes itself in a way that no wrapper sees, so it goes to the usual folder."""
        if self.files.is_on_guard and kwargs.get("delete", True):
            kwargs.pop("dir", None)
        return make(*args, **kwargs)

    def _start_program(self, start: _Function, /, *args: Any, **kwargs: Any) -> Any:
        if self.overlay.keeps is Keeps.ALL or _is_part_of_starting_up():
            return start(*args, **kwargs)
        command = _command(args, kwargs)
        caller = direct_user()
        waits_for_it = start.__name__ in ("system", "run", "call", "check_call")
        if caller and waits_for_it and self._goes_without(caller, command):
            return None
        return self.overlay.stop(f"would start {command}")

    def _start_process(self, start: _Function, process: object) -> NoReturn:
        """Even without a guard on programs, since nothing could stop it from training."""
        self.overlay.stop("starts another process")

    def _sleep(self, sleep: _Function, seconds: float) -> None:
        if direct_user():
            self.count("waits in a loop", _MOST_SLEEPS)
        else:
            sleep(seconds)

    def _input(self, input: _Function, prompt: object = "") -> NoReturn:
        self.count("waits for input", _MOST_PROMPTS)
        raise EOFError("standard input is empty")


def _pool_of_threads(module: Any, init: _Function, pool: Any, /, *args: Any, **kwargs: Any) -> None:
    """Data is often loaded by a pool. Threads give the same results, and stay under the guard."""
    pool.__class__ = module.ThreadPool
    init(pool, *args, **kwargs)


def _present_opener(opener_for: _Function, openers: object, extension: str | None) -> Any:
    return opener_for(openers, extension) if extension else builtins.open


def _is_part_of_starting_up() -> bool:
    """Libraries look for compilers, fonts and drivers, most often as they are imported."""
    modules = [frame.f_globals.get("__name__") for frame in libraries_between()]
    return is_importing_library() or any(name in _ASK_ABOUT_THE_MACHINE for name in modules)


def _command(args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    for given in (*args, kwargs.get("args"), kwargs.get("command")):
        if is_path(given):
            return f"`{os.fsdecode(given)[:80]}`"
        if isinstance(given, list | tuple):
            return f"`{' '.join(map(str, given))[:80]}`"
    return "another process"


def _named(paths: list[Path], folder: Path) -> str:
    """A folder stands for all that is in it."""
    all_paths = set(paths)
    tops = [path for path in paths if all_paths.isdisjoint(path.parents)]
    names = [str(path).removeprefix(f"{folder}{os.sep}") for path in tops[:_MOST_NAMED]]
    if len(tops) > _MOST_NAMED:
        names.append(f"{len(tops) - _MOST_NAMED:,} more")
    return listed(names)


def note(text: str) -> None:
    print(printable(f"note: {text}"), file=sys.stderr)


class _Refused(BaseException):
    """It is no Exception, so that the model's code can't catch it."""


@contextmanager
def _collecting_no_garbage() -> Iterator[None]:
    """An old object that removes its files as it is collected would be taken for the model."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def guarded_here(unguarded: bool, quiet: bool) -> Iterator[None]:
    """For the `forward` of a model that the caller has built, and that runs in their process.

    No file gets a stand-in here, since the caller's own code might go on writing to that.
    """

    def stop(doing: str) -> NoReturn:
        raise _Refused(doing)

    def print_aside(print: _Function, /, *args: Any, **kwargs: Any) -> None:
        if kwargs.get("file"):
            print(*args, **kwargs)
        elif not quiet:
            print(*args, **kwargs | {"file": sys.stderr})

    overlay = Overlay(None, Keeps.ALL if unguarded else Keeps.NEW_FILES, stop)
    with _collecting_no_garbage(), Patches() as patches:
        guard = Guard(patches, overlay, is_exempt=is_importing_library)
        for name in LIBRARIES:
            if name in sys.modules:
                guard.watch(name)
        patches.wrap(builtins, "print", print_aside)
        try:
            yield
        except _Refused as refused:
            advice = "; unguarded=True allows that" if str(refused).startswith(WOULD) else ""
            raise CallError(f"the model's code {refused}{advice}") from None
    for text in guard.notes(Path.cwd()) if overlay.made else ():
        note(text)
