"""Telling a model in Python from a spec, without importing any framework."""

import io
import os
import re

_SOURCE = re.compile(r"(.+?\.py|(?!zoo:)[^\W\d][\w.]*):([^\W\d][\w.]*|.*[(\[].*)", re.DOTALL)
WRAPPERS = ("DataParallel", "DistributedDataParallel", "_FabricModule")
"""The classes of modules that only hold a model, as `module`."""
_DECLARES_WITHIN = 1000
"""Characters. An encoding is declared in the first two lines."""


def is_python_source(source: str) -> bool:
    return bool(_SOURCE.fullmatch(source)) and not os.path.lexists(source)


def is_python_file(source: str) -> bool:
    """Whether it is `file.py` alone, without a name."""
    return source.endswith(".py")


def split_source(source: str) -> tuple[str, str]:
    """The file or module, and the name or expression. `file.py` alone has the name ""."""
    match = _SOURCE.fullmatch(source)
    if match is None or os.path.lexists(source):
        return source, ""
    return match[1], match[2]


def is_expression(name: str) -> bool:
    """True for what is more than a name such as `models.Net`."""
    return bool(re.search(r"[(\[]", name))


def encoding_of(path: str, data: bytes) -> str:
    """UTF-8, unless it is Python that declares another. A byte order mark stays in the text."""
    from tokenize import detect_encoding

    try:
        declared = detect_encoding(io.BytesIO(data).readline)[0]
    except SyntaxError:  # running the file will say so
        return "utf-8"
    return declared.removesuffix("-sig") if is_python_file(path) else "utf-8"


def decoded(path: str, data: bytes) -> str:
    """A file's text, without a byte order mark."""
    return data.decode(encoding_of(path, data), "surrogateescape").removeprefix("\ufeff")


def encoded(path: str, text: str) -> bytes:
    start = text[:_DECLARES_WITHIN].encode("ascii", errors="replace")
    return text.encode(encoding_of(path, start), "surrogateescape")


def framework_of(model: object) -> str | None:
    """Whose model this is: "keras" or "torch". A Keras model may be a torch.nn.Module too."""
    bases = {f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in type(model).__mro__}
    if "keras.Layer" in bases:
        return "keras"
    return "torch" if "torch.Module" in bases else None
