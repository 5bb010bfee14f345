"""Names for entries, blocks and vars that do not clash."""

import re
from collections.abc import Iterable


class UniqueNames:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._counts = dict.fromkeys(taken, 1)

    def __contains__(self, name: str) -> bool:
        return name in self._counts

    def take(self, wanted: str) -> str:
        """The name itself if it is free, and else with the next number that is: `conv_2`."""
        name = wanted
        while name in self._counts:
            self._counts[wanted] += 1
            name = f"{wanted}_{self._counts[wanted]}"
        self._counts[name] = 1
        return name


def identifier(text: str) -> str:
    """A word that an expression can mention, and that TOML takes as a key without quotes."""
    word = re.sub(r"[^A-Za-z0-9]+", "_", text[-60:]).strip("_")
    return word if word[:1].isalpha() else f"layer_{word}".rstrip("_")
