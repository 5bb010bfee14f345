"""All that stands around the user's code in its own process: guards, watchers and output."""

import ast
import os
import site
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from convplan.graph.code import place_in
from convplan.patches import Patches
from convplan.readers.making import Workshop
from convplan.readers.uses import Followed
from convplan.readers.watcher import Watcher
from convplan.runner import imports, kernel
from convplan.runner.file_calls import WRITING, is_path, real_path
from convplan.runner.guard import LIBRARIES, Guard
from convplan.runner.messages import Order
from convplan.runner.overlay import Keeps, Overlay
from convplan.runner.stage import Stage, Stop
from convplan.text import printable

if TYPE_CHECKING:
    from convplan.readers.torch.patching import TorchScripts
    from convplan.readers.torch.script.following import Following

_CHANGING_EVENTS = {"open": 1, "os.remove": 1, "os.rmdir": 1, "os.truncate": 1, "os.rename": 2}
"""Python's audit events, each with the number of paths that come first among its arguments."""
_SYSTEM_FOLDERS = ("/proc", "/sys", "/dev", "/etc", "/usr/lib", "/usr/share")


class Skipped(NamedTuple):
    """A program that was not run, although the code went on."""

    stop: Stop
    looks_before: int  # how many times the code had looked at files by then


class Surroundings:
    def __init__(self, order: Order, scratch: Path) -> None:
        self.texts = imports.Texts(order.texts)
        self.workshop = Workshop()
        self.stage = Stage(self._enter_thread)
        self.stage.minds_waiting = not order.unguarded  # it may wait for a program
        self.skipped: list[Skipped] = []
        self.for_building = Patches(every_thread=True)
        """Closed once the model is built."""
        self._folder = order.folder
        self._mapped: set[int] = set()  # the numbers of the files that are mapped into memory
        self._notes = os.fdopen(os.dup(2), "w", encoding="utf-8")
        self._told: set[str] = set()
        self._files_told = 0
        self.following: Following | None = None
        self.keras_call: Followed | None = None
        """The last `fit` or `predict` of a script that is followed."""
        self.is_muted = False
        self.follows = order.follows
        self._torch: TorchScripts | None = None
        self._for_good = Patches(every_thread=True)
        # This thread starts before the kernel forbids writes, and so may still write.
        self._writer = ThreadPoolExecutor(1)
        writer = self._writer.submit(threading.get_ident).result()

        caches = _caches()
        not_data = [*_SYSTEM_FOLDERS, scratch, *caches, *_installations()]
        self._not_data = tuple(f"{folder}{os.sep}" for folder in not_data)
        overlay = self.overlay = Overlay(scratch, _keeps(order), self.stage.stop)
        overlay.really, overlay.caches = self.really, caches
        overlay.forget(order.unseen)
        overlay.lay_over(order.texts)
        self.guard = Guard(
            self._for_good, overlay, lambda: threading.get_ident() == writer, self._goes_without
        )
        self.watcher = Watcher(self.stage.stop, self.guard.count, self.note, order.why_real)
        self.watcher.mute = self._mute
        if order.follows:
            self.watcher.follows_this_thread = self.stage.is_in_first_run
        if not order.unguarded:
            sys.addaudithook(_hook(self._audit))
            kernel.forbid_writes(but_in=[scratch, Path("/dev"), *caches])
        after_import = imports.install(self.texts)
        for name in LIBRARIES:
            after_import.of(name, partial(self.guard.watch, name))
        after_import.of("torch", self._watch_torch)
        after_import.of("keras", self._watch_keras)
        for name in ("lightning.pytorch", "lightning.fabric", "pytorch_lightning"):
            after_import.of(name, partial(self._watch_lightning, name))
        after_import.of("tensorflow", self._watch_tensorflow)
        after_import.of("tf_keras", partial(self._watch_training, "tf_keras"))

    def really(self, function: Callable[..., Any], *args: Any) -> Any:
        return self._writer.submit(function, *args).result()

    # The frameworks

    def _watch_torch(self) -> None:
        from convplan.readers.torch.patching import TorchScripts, patch_distributions

        self.workshop.watch_torch(self.for_building)
        self._torch = TorchScripts(self.for_building, self.watcher, self._seen, not self.follows)
        if self.follows:
            from convplan.readers.torch.script.following import Following

            patch_distributions(self.for_building)
            mode = self._torch.mode
            self.following = Following(self.for_building, self.watcher, self.workshop, mode)
        self._enter_thread()

    def _seen(self, path: Any) -> Any:
        with self.guard.files.busy():
            return self.guard.files.seen(path)

    def _enter_thread(self) -> None:
        if self._torch:
            mode = self.following or self._torch.mode
            mode.__enter__()  # type: ignore[no-untyped-call]

    def _watch_lightning(self, package: str) -> None:
        from convplan.readers.torch.script.lightning import watch_lightning

        watch_lightning(self._for_good, package)

    def _watch_keras(self) -> None:
        from convplan.readers.keras.scripts import follow_data, put_off_weights

        self._watch_training("keras")
        if hasattr(sys.modules["keras"], "Variable"):  # Keras 2 has none of these
            self.workshop.watch_keras(self.for_building)
            put_off_weights(self._for_good, self.watcher)
            if self.follows:
                follow_data(self.for_building, self.watcher, partial(setattr, self, "keras_call"))
            if self._torch and sys.modules["keras"].config.backend() == "torch":
                self._torch.mode.leaves_values = True

    def _watch_tensorflow(self) -> None:
        from convplan.readers.keras.scripts import watch_gradients

        watch_gradients(self.for_building, self.watcher)

    def _watch_training(self, package: str) -> None:
        from convplan.readers.keras.scripts import watch_training

        watch_training(self.for_building, self.watcher, package)

    def end_building(self) -> None:
        """The readers have ways of their own with weights, devices and gradients."""
        self.for_building.close()
        self.stage.change_player()
        self._torch = None
        _redirect(self._notes.fileno())

    # Files and programs

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Stops what has found a way around the wrappers, such as `io.FileIO`."""
        if event == "mmap.__new__":
            if arguments[0] != -1:
                self._mapped.add(os.fstat(arguments[0]).st_ino)
            return
        if event == "open" and not arguments[2] & WRITING:
            return
        paths = arguments[: _CHANGING_EVENTS[event]]
        files = self.guard.files
        if not files.is_on_guard:
            return
        with files.busy():
            for path in map(real_path, filter(is_path, paths)):
                if (path.is_file() or path.is_dir()) and not self.overlay.is_own(path):
                    self.stage.stop(f"would change {path.name}")

    def _goes_without(self, caller: FrameType, command: str) -> bool:
        """The line can go on where it is a call alone, whose result nothing takes."""
        place = place_in(caller.f_code, caller.f_lasti)
        call = self.texts.call_at(place)
        nodes = ast.walk(self.texts.tree(place.file) or ast.Pass())
        if not any(isinstance(node, ast.Expr) and node.value is call for node in nodes):
            return False
        stop = Stop.at(caller, f"would start {command}")
        self.skipped.append(Skipped(stop, len(self.guard.files.looked_at)))
        self.note(f"{self.shown(place.file, place.line)} starts {command}, which is not run")
        return True

    def has_looked_at_data(self, since: int) -> bool:
        """Whether the code has looked at files that a script or a program might have changed."""
        return any(
            not path.endswith(".py") and not path.startswith(self._not_data)
            for path in self.guard.files.looked_at[since:]
        )

    def take_files_read(self) -> list[str]:
        looked_at = self.guard.files.looked_at[self._files_told :]
        self._files_told += len(looked_at)
        return list(set(looked_at))

    def give_up_open_files(self) -> None:
        """After a stop, an empty file would pass for a finished one in the script's next run."""
        for path in self.guard.files.flush():
            if path in self.overlay.made and path.is_file() and not path.stat().st_size:
                self.really(os.remove, path)
                self.overlay.spared[path] = None

    # Output

    def note(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            _flush()
            print(printable(f"note: {text}"), file=self._notes, flush=True)

    def tell_of_files(self) -> None:
        self.guard.files.flush()
        _flush()
        if self.is_muted:  # the name of a new file may hold a made-up value
            spared = self.overlay.spared
            self.overlay.spared = dict.fromkeys(self.really(list, filter(Path.exists, spared)))
        for text in self.really(self.guard.notes, self._folder):
            self.note(text)

    def where(self, stop: Stop) -> str:
        if not stop.calls:
            return "a library's code"
        place = stop.calls[0].place
        return self.shown(place.file, place.line)

    def shown(self, file: str, line: int) -> str:
        path = file.removeprefix(f"{self._folder}{os.sep}")
        return f"{path}:{line}"

    def _mute(self) -> None:
        """Nothing that the code writes from now on reaches a file, the terminal or the network."""
        if self.is_muted:
            return
        self.is_muted = True
        self.give_up_open_files()
        self.overlay.keeps = Keeps.NOTHING
        nowhere = self.really(os.open, os.devnull, os.O_RDWR)
        _redirect(nowhere)
        self.really(self._part_from_mapped_files)
        self.guard.files.lead_open_files_to(nowhere)
        for name in ("connect", "send", "sendall", "sendto"):
            self.for_building.wrap(socket.socket, name, self._use_network)

    def _part_from_mapped_files(self) -> None:
        """A copy takes the place of each, since what is mapped into memory can't be led away."""
        for path in self.overlay.made:
            if path.is_file() and path.stat().st_ino in self._mapped:
                contents = path.read_bytes()
                path.unlink()
                path.write_bytes(contents)

    def _use_network(self, *args: object, **kwargs: object) -> NoReturn:
        self.stage.stop("uses the network, where made-up values must not go")

    @contextmanager
    def only_defining(self) -> Iterator[None]:
        """Meanwhile the code prints nothing, and from now on it keeps no file."""
        self.overlay.keeps = Keeps.NOTHING
        _redirect(self.really(os.open, os.devnull, os.O_WRONLY))
        try:
            yield
        finally:
            _redirect(self._notes.fileno())


def _hook(audit: Callable[[str, tuple[Any, ...]], None]) -> Callable[..., None]:
    """Python calls it even for each `id()`, and calls a plain function far faster than a method."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _CHANGING_EVENTS or event == "mmap.__new__":
            audit(event, arguments)

    return hook


def _keeps(order: Order) -> Keeps:
    if order.unguarded:
        return Keeps.ALL
    return Keeps.NOTHING if order.is_trial else Keeps.NEW_FILES


def _caches() -> list[Path]:
    """Where the frameworks keep the weights that they download."""
    named = map(os.environ.get, ("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "TORCH_HOME"))
    folders = [*filter(None, named), "~/.cache", "~/.keras"]
    return [real_path(os.path.expanduser(folder)) for folder in folders]  # noqa: PTH111


def _installations() -> list[str]:
    """The folders of Python's own modules, and of those that are installed."""
    return [str(Path(os.__file__).parent), *site.getsitepackages(), site.getusersitepackages()]


def _flush() -> None:
    for stream in (sys.__stdout__, sys.__stderr__):
        if stream and not stream.closed:
            stream.flush()


def _redirect(descriptor: int) -> None:
    _flush()
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
