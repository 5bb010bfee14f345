"""Arrays in `.npy` and `.npz` files. Nothing is ever unpickled."""

import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy

from convplan.diagnostics import CallError
from convplan.executor.kernels.base import Array
from convplan.spec.source import unreadable

# What zipfile and NumPy's parser raise on a damaged, encrypted or foreign file.
_DAMAGED = (ValueError, EOFError, BadZipFile, zlib.error, RuntimeError, SyntaxError, TokenError)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise unreadable(str(path), error) from None
    except _DAMAGED:
        raise CallError(
            f"can't read {path}: it is damaged, or not written by numpy.save or numpy.savez"
        ) from None


class FileArray:
    """An array in a file. Its header is read at once, and its values only when they are needed."""

    def __init__(self, path: Path, opener: Callable[[], IO[bytes]]) -> None:
        self._path, self._opener = path, opener
        with opener() as stream:
            if npy.read_magic(stream) == (1, 0):
                header = npy.read_array_header_1_0(stream)
            else:
                header = npy.read_array_header_2_0(stream)
        self.shape, _, self.dtype = header

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        with _reading(self._path), self._opener() as stream:
            return np.asarray(npy.read_array(stream, allow_pickle=False), dtype)


def open_arrays(path: Path, files: ExitStack) -> FileArray | dict[str, FileArray]:
    """The one array of an `.npy` file, or the named ones of an `.npz`, which `files` closes."""
    with _reading(path):
        with path.open("rb") as stream:
            if stream.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX:
                return FileArray(path, lambda: path.open("rb"))
        archive = files.enter_context(ZipFile(path))
        return {
            member.removesuffix(".npy"): FileArray(path, partial(archive.open, member))
            for member in archive.namelist()
        }


def save_arrays(stream: IO[bytes], arrays: Mapping[str, Array]) -> None:
    """As `numpy.savez`, which would take an array named "file" for its own argument."""
    with ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, array, allow_pickle=False)
