"""Telling a slip of the fingers from another word."""

from collections.abc import Iterator
from string import ascii_lowercase

_LONG_WORD = 5
"""Shorter words lie so close together that one letter makes another: elu, gelu, geglu, glu."""


def is_slip(typed: str, choice: str, is_key: bool = False) -> bool:
    """Whether nothing but `choice` can have been meant.

    People name kinds and activations that convplan lacks, so there a wrong or an extra letter may
    be meant. The keys of a layer are few and far apart.
    """
    return _plain(typed) in _misspellings(choice, _LONG_WORD, with_other_letters=is_key)


def could_be_slip(typed: str, choice: str) -> bool:
    """Whether `choice` is worth suggesting, and is not just a name that looks much the same."""
    if typed[:1].lower() != choice[:1].lower():
        return False
    return _plain(typed) in _misspellings(choice, 3, with_other_letters=True)


def _plain(name: str) -> str:
    return name.lower().replace("_", "")


def _misspellings(name: str, shortest: int, with_other_letters: bool) -> Iterator[str]:
    """The name itself, and with one slip in one of its words."""
    words = name.lower().split("_")
    yield "".join(words)
    for index, word in enumerate(words):
        before, after = "".join(words[:index]), "".join(words[index + 1 :])
        for slip in _slips(word, len(word) >= shortest, with_other_letters):
            yield before + slip + after


def _slips(word: str, is_long: bool, with_other_letters: bool) -> Iterator[str]:
    """Its first letter and its digits stay, since those are what sets related names apart."""
    for position in range(1, len(word)):
        start, letter, end = word[:position], word[position], word[position + 1 :]
        if not letter.isalpha():
            continue
        yield start + letter + letter + end
        if end[:1].isalpha():
            yield start + end[0] + letter + end[1:]
        if is_long or letter == start[-1]:
            yield start + end
        if not (is_long and with_other_letters):
            continue
        for other in ascii_lowercase:
            yield start + other + letter + end
            yield start + letter + other + end
            if end:  # the last letter tells `convq` from `convk`
                yield start + other + end
