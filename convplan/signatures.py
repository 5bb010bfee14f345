"""The parameters of a function or a class that the user may have written."""

import inspect
import sys
from collections.abc import Callable

if sys.version_info >= (3, 14):
    from annotationlib import Format


def signature(function: Callable[..., object]) -> inspect.Signature:
    """As `inspect.signature`, but an annotation may name what only a type checker imports.

    From 3.14 on, Python runs such code, and raises NameError only when asked for the annotation.
    """
    if sys.version_info >= (3, 14):
        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)
