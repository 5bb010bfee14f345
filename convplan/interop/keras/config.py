"""Getting a Keras model's config, as plain data, from a file or from the model."""

import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

from convplan.diagnostics import CallError
from convplan.spec.source import unreadable

MAX_BYTES = 64 * 2**20
Config = dict[str, Any]

_MEMBER = "config.json"
_TOO_LARGE = f"its config is over {MAX_BYTES >> 20} MiB"


class Malformed(Exception):
    """The data is not what Keras writes. The message says how."""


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
        raise Malformed(f"its config is not valid JSON ({error})") from None


def load(path: str) -> Any:
    """The config in a `.json` file, a `.keras` archive, or such an archive saved as a folder."""
    file = Path(path)
    try:
        if file.is_dir():
            file /= _MEMBER
        with file.open("rb") as stream:
            if file.suffix.lower() == ".json":
                text = stream.read(MAX_BYTES + 1)
            elif stream.read(4) == b"\x89HDF":
                raise Malformed("it is in the old HDF5 format; load it in Keras and save it again")
            else:
                text = _member(zipfile.ZipFile(stream))
    except OSError as error:
        raise unreadable(str(file), error) from None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError):
        raise Malformed("it is not a zip archive, or is damaged or cut short") from None
    if len(text) > MAX_BYTES:
        raise Malformed(_TOO_LARGE)
    return parse(text)


def _member(archive: zipfile.ZipFile) -> bytes:
    if _MEMBER not in archive.namelist():
        raise Malformed(f"the archive has no {_MEMBER}")
    member = archive.getinfo(_MEMBER)
    if member.file_size > MAX_BYTES:
        raise Malformed(_TOO_LARGE)
    # With the other methods, zipfile unpacks more than it is asked for.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise Malformed("it is compressed by a method that Keras does not use")
    with archive.open(member) as stream:
        return stream.read(MAX_BYTES + 1)


def of_model(model: Any) -> Any:
    if not (hasattr(model, "to_json") and hasattr(model, "get_layer")):
        raise CallError(f"expected a Keras model, not a {type(model).__name__}")
    try:
        config = parse(model.to_json())
    except (NotImplementedError, TypeError) as error:
        raise Malformed(f"Keras can't write its config: {str(error).strip()[:200]}") from None
    _mark_shared(config, model)
    return config


def _mark_shared(entry: Config, layer: Any) -> None:
    """Only an archive says which layers its nested models have in common; say it here too."""
    entry["shared_object_id"] = id(layer)
    if layers := {inner.name: inner for inner in getattr(layer, "layers", ())}:
        for inner in entry["config"].get("layers", ()):
            if (name := inner.get("name") or inner["config"].get("name")) in layers:
                _mark_shared(inner, layers[name])
