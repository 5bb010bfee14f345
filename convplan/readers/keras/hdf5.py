"""A script that prints what a Keras `.h5` file says about its model, as JSON.

It runs in a process of its own, because the HDF5 library can crash, loop or ask for gigabytes on
a damaged file. Only attributes of the file's root are read, so no link is followed.
"""

import faulthandler
import json
import sys
from contextlib import suppress

import h5py  # type: ignore[import-untyped]

_SECONDS = 3
_MEMORY = 2**30


def _text(file: h5py.File, name: str, most_bytes: int) -> str | None:
    if name not in file.attrs:
        return None
    attribute = file.attrs.get_id(name)
    if attribute.shape != () or attribute.dtype.itemsize > most_bytes:
        raise ValueError(f"{name} is not a text")
    value = file.attrs[name]
    return value.decode() if isinstance(value, bytes) else str(value)


def main(path: str, most_bytes: int) -> None:
    faulthandler.dump_traceback_later(_SECONDS, exit=True)
    with suppress(ImportError, ValueError):  # not every system has this limit
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY, _MEMORY))
    with h5py.File(path, "r", locking=False) as file:
        found = {name: _text(file, name, most_bytes) for name in ("model_config", "keras_version")}
        has_weights = "layer_names" in file.attrs or not {"layers", "vars"}.isdisjoint(list(file))
    json.dump(found | {"has_weights": has_weights}, sys.stdout)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
