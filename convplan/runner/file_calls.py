"""Leading the calls that read, write and delete files through an overlay."""

import builtins
import errno
import glob
import io
import os
import shutil
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, Self, TypeGuard

from convplan.patches import Patches, Wrapper
from convplan.runner.overlay import Keeps, Overlay

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_CHANGE_DETAILS = ("chmod", "chown", "lchown", "utime", "setxattr", "removexattr", "chflags")
_Function = Callable[..., Any]


def real_path(path: Any, follows_link: bool = True) -> Path:
    """Without `follows_link`, a path that names a link stands for the link itself."""
    named = Path(os.fsdecode(path))
    if follows_link or named.name in ("", ".."):
        return Path(os.path.realpath(named))
    return Path(os.path.realpath(named.parent), named.name)


def is_path(path: object) -> TypeGuard[str | bytes | os.PathLike[str]]:
    return isinstance(path, str | bytes | os.PathLike)


class FileCalls:
    """Wrappers for Python's own functions. Each is given the original and its arguments."""

    def __init__(self, overlay: Overlay, is_exempt: Callable[[], bool]) -> None:
        self.overlay = overlay
        self.looked_at: list[str] = []
        """Each path that the code has read, listed or asked about, in order."""
        self._is_exempt = is_exempt
        self._busy: set[int] = set()  # threads
        self._files: weakref.WeakKeyDictionary[IO[Any], Path] = weakref.WeakKeyDictionary()

    def install(self, patches: Patches) -> None:
        wrappers: dict[str, Wrapper] = {
            "open": self._open_descriptor,
            "stat": self._look,
            "lstat": self._look,
            "access": self._look,
            "listdir": self._list_names,
            "scandir": self._list_entries,
            "mkdir": self._make_folder,
            "remove": self._remove_file,
            "unlink": self._remove_file,
            "rmdir": self._remove_folder,
            "rename": self._rename,
            "replace": self._rename,
            "truncate": self._truncate,
            "symlink": self._link,
            "link": self._hard_link,
        }
        wrappers |= {name: self._change_details for name in _CHANGE_DETAILS if hasattr(os, name)}
        for name, wrapper in wrappers.items():
            patches.wrap(os, name, partial(self.outermost, wrapper))
        patches.wrap(shutil, "rmtree", partial(self.outermost, self._remove_tree))
        if sys.version_info[:2] == (3, 13):  # its `Path.glob` has kept these two for itself
            for name in ("scandir", "lstat"):
                patches.wrap(glob._StringGlobber, name, partial(self.outermost, wrappers[name]))
        for module in (builtins, io):
            patches.wrap(module, "open", partial(self.outermost, self.open))

    @property
    def is_on_guard(self) -> bool:
        """False inside a wrapper too, whose own calls are not the user's."""
        if threading.get_ident() in self._busy or self.overlay.keeps is Keeps.ALL:
            return False
        return not self._is_exempt()

    @contextmanager
    def busy(self) -> Iterator[None]:
        self._busy.add(threading.get_ident())
        try:
            yield
        finally:
            self._busy.discard(threading.get_ident())

    def outermost(self, wrapper: Wrapper, original: _Function, /, *args: Any, **kwargs: Any) -> Any:
        if not self.is_on_guard:
            if self.overlay.keeps is Keeps.ALL and wrapper == self.open and args:
                self.seen(args[0])
                return self._noted(original(*args, **kwargs), args[0])
            return original(*args, **kwargs)
        with self.busy():
            return wrapper(original, *args, **kwargs)

    def flush(self) -> list[Path]:
        """Write out what open files still hold, as Python does at its exit. Returns their paths."""
        unclosed = {file: path for file, path in self._files.items() if not file.closed}
        for file in unclosed:
            with suppress(OSError, RuntimeError):
                file.flush()
        return list(unclosed.values())

    def lead_open_files_to(self, descriptor: int) -> None:
        """What the code writes to the files that it has open goes there from now on."""
        for file in list(self._files):
            if not file.closed:
                os.dup2(descriptor, file.fileno())

    # Reading

    def seen(self, path: Any, follows_link: bool = True) -> Any:
        """The path as it was given, unless it has a stand-in."""
        if not is_path(path):
            return path
        if follows_link:  # asking about a link is most often a step in resolving some path
            self.looked_at.append(os.path.abspath(os.fsdecode(path)))  # noqa: PTH100
        if not self.overlay.stand_ins:
            return path
        for real in (real_path(path, follows_link=False), real_path(path, follows_link)):
            if (seen := self.overlay.seen(real)) != real:
                return str(seen)
        return path

    def _look(self, look: _Function, path: Any, *args: Any, **options: Any) -> Any:
        if options.get("dir_fd") is None:
            path = self.seen(path, follows_link=look.__name__ != "lstat")
        return look(path, *args, **options)

    def _changed_in(self, folder: Any) -> dict[str, Path]:
        if not (self.overlay.stand_ins and is_path(folder)):
            return {}
        return self.overlay.changed_in(real_path(folder))

    def _list_names(self, listdir: _Function, path: Any = ".") -> list[Any]:
        changed = self._changed_in(path)
        names = [name for name in listdir(self.seen(path)) if name not in changed]
        return names + [name for name, stand_in in changed.items() if stand_in.exists()]

    def _list_entries(self, scandir: _Function, path: Any = ".") -> Any:
        entries, changed = scandir(self.seen(path)), self._changed_in(path)
        if not changed:
            return entries
        kept = [entry for entry in entries if entry.name not in changed]
        return _Entries(kept + [entry for one in changed.values() for entry in scandir(one.parent)])

    # Writing

    def open(self, open: _Function, file: Any, *args: Any, **options: Any) -> Any:
        """Through an opener, the file object keeps the name that the code gave it."""
        if not is_path(file):
            return open(file, *args, **options)
        if options.get("opener"):
            options["opener"] = partial(self._open_its_own_way, options["opener"])
            return open(file, *args, **options)
        options["opener"] = partial(self._open_descriptor, os.open, mode=0o666)
        return self._noted(open(file, *args, **options), file)

    def _noted(self, stream: IO[Any], file: Any) -> IO[Any]:
        if is_path(file) and stream.writable():
            self._files[stream] = real_path(file)
        return stream

    def _open_its_own_way(self, opener: _Function, path: Any, flags: int) -> Any:
        """An opener may choose another path, and then comes here again by way of `os.open`."""
        self._busy.discard(threading.get_ident())
        return opener(path, flags)

    def _open_descriptor(
        self, open: _Function, path: Any, flags: int, *args: Any, **options: Any
    ) -> Any:
        if not flags & WRITING:
            return self._look(open, path, flags, *args, **options)
        self._refuse_descriptors(path, **options)
        if flags & os.O_RDWR:
            self.seen(path)
        target = self.overlay.to_write(real_path(path), keeps_contents=not flags & os.O_TRUNC)
        if target.exists() and not target.is_file():
            return open(path, flags, *args, **options)
        return self.overlay.really(partial(open, target, flags, *args, **options))

    def _make_folder(self, mkdir: _Function, path: Any, mode: int = 0o777, **options: Any) -> None:
        self._refuse_descriptors(path, **options)
        self.overlay.really(mkdir, self._to_make(path), mode)

    def _link(self, symlink: _Function, src: Any, dst: Any, *args: Any, **options: Any) -> None:
        self._refuse_descriptors(dst, **options)
        self.overlay.really(partial(symlink, src, self._to_make(dst), *args, **options))

    def _hard_link(self, link: _Function, src: Any, dst: Any, **options: Any) -> None:
        """A write under the new name would change the old file, so the code gets a copy."""
        self._refuse_descriptors(dst, **options)
        self.overlay.really(shutil.copyfile, self.seen(src), self._to_make(dst))

    def _to_make(self, path: Any) -> Path:
        real = real_path(path, follows_link=False)
        if os.path.lexists(self.overlay.seen(real)):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), os.fspath(path))
        return self.overlay.to_write(real, keeps_contents=False)

    def _truncate(self, truncate: _Function, path: Any, length: int) -> None:
        if is_path(path):
            path = self.overlay.to_write(real_path(path), keeps_contents=length > 0)
        self.overlay.really(truncate, path, length)

    def _change_details(self, change: _Function, path: Any, *args: Any, **options: Any) -> None:
        """Times, owners and rights do not bear on a model, so they need no stand-in."""
        if is_path(path) and options.get("dir_fd") is None:
            seen = self.overlay.seen(real_path(path))
            seen.stat()  # the code may count on the error for a missing file
            if self.overlay.is_own(seen.resolve()):
                change(seen, *args, **options)

    # Deleting and renaming

    def _remove_file(self, remove: _Function, path: Any, **options: Any) -> None:
        self._refuse_descriptors(path, **options)
        self.overlay.remove(remove, real_path(path, follows_link=False))

    def _remove_folder(self, rmdir: _Function, path: Any, **options: Any) -> None:
        self._refuse_descriptors(path, **options)
        if self._list_names(os.listdir, path):
            raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY), os.fspath(path))
        self.overlay.remove(rmdir, real_path(path, follows_link=False))

    def _remove_tree(
        self, rmtree: _Function, path: Any, ignore_errors: bool = False, *args: Any, **options: Any
    ) -> None:
        self._refuse_descriptors(path, **options)
        try:
            self.overlay.remove(rmtree, real_path(path, follows_link=False))
        except OSError:
            if not (ignore_errors or args or options):  # the others are handlers of errors
                raise

    def _rename(self, rename: _Function, src: Any, dst: Any, **options: Any) -> None:
        self._refuse_descriptors(dst, **options)
        self.overlay.rename(real_path(src, follows_link=False), real_path(dst, follows_link=False))

    def _refuse_descriptors(self, path: Any, **options: Any) -> None:
        """The overlay goes by paths, and a folder's descriptor does not tell its path."""
        if any(name.endswith("dir_fd") and value is not None for name, value in options.items()):
            self.overlay.stop(f"would change {os.fsdecode(path)}")


class _Entries:
    """What `os.scandir` gives."""

    def __init__(self, entries: list[os.DirEntry[str]]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> os.DirEntry[str]:
        return next(self._entries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def close(self) -> None:
        pass
