"""Getting a Keras model's config, as plain data, from a file."""

import json
import os
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path
from typing import Any

from convplan.diagnostics import CallError
from convplan.readers.errors import Damaged
from convplan.readers.extras import fails_to_import, require
from convplan.readers.keras.sharing import mark_first_uses
from convplan.spec.source import unreadable

MAX_BYTES = 64 * 2**20
Config = dict[str, Any]
EXPORTED = "convplan>"
"""Begins the registered name of each layer that `export` defines."""

_MEMBER = "config.json"
_HDF5_SIGNATURE = b"\x89HDF"
_TOO_LARGE = f"its config is over {MAX_BYTES >> 20} MiB"


def _revive(table: Config) -> Any:
    """Keras wraps what JSON lacks: tuples, arrays and the parts of an index."""
    match table:
        case {"class_name": "__tuple__", "config": items} | {
            "class_name": "__tuple__",
            "items": items,
        }:
            return items
        case {"class_name": "TensorShape", "items": items}:
            return items
        case {"class_name": "__numpy__" | "__tensor__", "config": {"value": value}}:
            return value
        case {"class_name": "__slice__", "config": {"start": start, "stop": stop, "step": step}}:
            return slice(start, stop, step)
        case {"class_name": "__ellipsis__"}:
            return ...
    return table


def parse(text: str | bytes) -> Any:
    try:
        return json.loads(text, object_hook=_revive)
    except (ValueError, RecursionError) as error:
        raise Damaged(f"its config is not valid JSON ({error})") from None


def is_built_in(entry: Config) -> bool:
    """False for a class of the model's author. Older configs do not say, and count as Keras's."""
    module = entry.get("module", "keras") or ""
    return module.partition(".")[0] in ("keras", "tf_keras")


def load(path: str) -> Any:
    """The config in a `.json` file, an HDF5 file, or a `.keras` archive or its folder."""
    file = Path(path)
    try:
        if file.is_dir():
            file /= _MEMBER
        with file.open("rb") as stream:
            if file.suffix.lower() == ".json":
                return _parse_limited(stream.read(MAX_BYTES + 1))
            # Keras 2 writes HDF5 under any name, even one that ends in .keras.
            start = stream.read(4)
            is_named_hdf5 = file.suffix.lower() != ".keras" and not start.startswith(b"PK")
            if start == _HDF5_SIGNATURE or is_named_hdf5:
                return _from_hdf5(file)
            return _from_archive(zipfile.ZipFile(stream))
    except OSError as error:
        raise unreadable(str(file), error) from None
    except CallError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError):
        raise Damaged("it is not a zip archive, or is damaged or cut short") from None


def _parse_limited(text: str | bytes) -> Any:
    if len(text) > MAX_BYTES:
        raise Damaged(_TOO_LARGE)
    return parse(text)


def _with_version(config: Any, version: Any) -> Any:
    """Say in the config which Keras wrote it, as Keras 2's `to_json` does."""
    if version and isinstance(config, dict):
        return config | {"keras_version": version}
    return config


def _from_archive(archive: zipfile.ZipFile) -> Any:
    if _MEMBER not in archive.namelist():
        raise Damaged(f"the archive has no {_MEMBER}")
    config = _member(archive, _MEMBER)
    mark_first_uses(config)
    if "metadata.json" not in archive.namelist():
        return config
    match _member(archive, "metadata.json"):
        case {"keras_version": version}:
            return _with_version(config, version)
    return config


def _member(archive: zipfile.ZipFile, name: str) -> Any:
    member = archive.getinfo(name)
    if member.file_size > MAX_BYTES:
        raise Damaged(_TOO_LARGE)
    # With the other methods, zipfile unpacks more than it is asked for.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise Damaged("it is compressed by a method that Keras does not use")
    with archive.open(member) as stream:
        return _parse_limited(stream.read(MAX_BYTES + 1))


def _from_hdf5(file: Path) -> Any:
    require("h5py", "reading an HDF5 file")
    script = Path(__file__).with_name("hdf5.py")
    result = subprocess.run(
        [sys.executable, "-P", script, file, str(MAX_BYTES)],
        capture_output=True,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # each thread counts towards its memory
        check=False,
    )
    if result.returncode != 0:
        _check_that_h5py_imports()
        raise Damaged("it is not an HDF5 file, or is damaged or cut short")
    found = json.loads(result.stdout)
    if found["model_config"] is not None:
        return _with_version(_parse_limited(found["model_config"]), found["keras_version"])
    if found["has_weights"]:
        raise Damaged(
            "it holds only weights, and no layers; save the whole model with model.save, "
            "or name the code that builds it, as in model.py:build"
        )
    raise Damaged("it is an HDF5 file, but holds no Keras model")


def _check_that_h5py_imports() -> None:
    """In a process of its own too, since a library that is badly installed may crash."""
    result = subprocess.run(
        [sys.executable, "-P", "-c", "import h5py"],
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if result.returncode != 0:
        last_line = result.stderr.strip().rpartition("\n")[2]
        raise fails_to_import("h5py", last_line or f"exit status {result.returncode}")
