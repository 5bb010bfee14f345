"""Telling a model in Python from a spec, without importing any framework."""

import os
import re

_SOURCE = re.compile(r"(.+\.py|(?!zoo:)[^\W\d][\w.]*):([^\W\d][\w.]*)")


def is_python_source(source: str) -> bool:
    return bool(_SOURCE.fullmatch(source)) and not os.path.lexists(source)


def is_python_file(source: str) -> bool:
    """Whether it is `file.py` alone, without a name."""
    return source.endswith(".py")


def framework_of(model: object) -> str | None:
    """Whose model this is: "keras" or "torch". A Keras model may be a torch.nn.Module too."""
    bases = {f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in type(model).__mro__}
    if "keras.Layer" in bases:
        return "keras"
    return "torch" if "torch.Module" in bases else None
