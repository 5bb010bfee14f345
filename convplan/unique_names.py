"""Handing out names that do not clash, for the specs and the code that convplan writes."""

from collections.abc import Iterable


class UniqueNames:
    """Hands out names that differ from each other and from those reserved."""

    def __init__(self, reserved: Iterable[str] = (), separator: str = "_") -> None:
        self._counts = dict.fromkeys(reserved, 1)
        self._separator = separator

    def __contains__(self, name: str) -> bool:
        return name in self._counts

    def take(self, wanted: str) -> str:
        """The name itself if it is free, and else with the next number that is: `conv_2`."""
        name = wanted
        while name in self._counts:
            self._counts[wanted] += 1
            name = f"{wanted}{self._separator}{self._counts[wanted]}"
        self._counts[name] = 1
        return name
