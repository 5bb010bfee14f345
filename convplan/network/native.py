"""Turning NumPy's values, tensors and ranges into the plain values that a spec holds."""

from collections.abc import Mapping
from typing import Any

from convplan.spec.expressions import MAX_ITEMS
from convplan.spec.source import MAX_NESTING


def native(value: Any) -> Any:
    """A copy of the value in Python's own numbers, lists and dictionaries.

    What has no such form is left as it is, to be refused where it is used.
    """
    copies: dict[int, tuple[Any, Any]] = {}  # a part that is shared is copied once

    def convert(part: Any, depth: int) -> Any:
        if type(part) in (int, float, str, bool) or depth > 2 * MAX_NESTING:
            return part
        if id(part) not in copies:
            copies[id(part)] = (part, copy(part, depth + 1))  # keeping the part keeps its id
        return copies[id(part)][1]

    def copy(part: Any, depth: int) -> Any:
        if isinstance(part, Mapping):
            return {key: convert(item, depth) for key, item in part.items()}
        if isinstance(part, list | tuple):
            return [convert(item, depth) for item in part]
        if isinstance(part, range) and not part[MAX_ITEMS:]:
            return list(part)
        if hasattr(part, "tolist"):
            return part.tolist()
        return part

    return convert(value, 0)
