"""Small pieces of wording that every message and table shares."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import islice

_MOST_CHOICES = 1000  # compared with a misspelt word, so that many such words take linear time
_MANY_CHOICES = 100
_SHORTLIST = 8


def printable(text: str) -> str:
    """Spell out control characters, so that a user's text can't drive the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def dims(sizes: Iterable[object]) -> str:
    return "×".join(map(str, sizes))


def compact(sizes: Iterable[object]) -> str:
    """`2` where every axis has the same value, else `1×2×2`."""
    words = [str(size) for size in sizes]
    return words[0] if len(set(words)) == 1 else dims(words)


def count(number: int, noun: str, plural: str | None = None) -> str:
    """`1 layer`, or `1,024 layers`."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {plural or noun + 's'}"


def listed(items: Iterable[object], word: str = "and") -> str:
    """`a, b and c`."""
    *rest, last = [str(item) for item in items]
    if not rest:
        return last
    return f"{', '.join(rest)} {word} {last}"


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` most likely misspells."""
    from difflib import get_close_matches

    word = word[:100].lower()
    by_lower = {choice.lower(): choice for choice in islice(choices, _MOST_CHOICES)}
    candidates = list(by_lower)
    if len(candidates) > _MANY_CHOICES:
        # difflib is slow, so it sees only those that differ by the fewest pairs of letters.
        pairs = _letter_pairs(word)
        candidates.sort(key=lambda choice: len(pairs ^ _letter_pairs(choice)))
        del candidates[_SHORTLIST:]
    matches = get_close_matches(word, candidates, n=1)
    return by_lower[matches[0]] if matches else None


@lru_cache(2 * _MOST_CHOICES)
def _letter_pairs(word: str) -> frozenset[str]:
    padded = f" {word[:100]} "
    return frozenset(padded[start : start + 2] for start in range(len(padded) - 1))


class DidYouMean(str):
    """Help that offers other words for a misspelt one. It keeps the words, for the fix."""

    typed: str
    meant: tuple[str, ...]  # the likeliest first

    def __new__(cls, typed: str, *meant: str) -> "DidYouMean":
        choices = listed((f'"{word}"' for word in meant), "or")
        help = super().__new__(cls, f"did you mean {choices}?")
        help.typed, help.meant = typed, meant
        return help

    def __getnewargs__(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.typed, *self.meant


def some_of(names: Sequence[str], most: int = 5) -> str:
    """`a, b, c`, cut short where there are many."""
    if len(names) > most:
        names = [*names[:most], "…"]
    return ", ".join(names)


def suggest(word: str, choices: Iterable[str], what: str) -> str:
    """Help for an unknown word: its nearest match, or else what there is to choose from."""
    known = list(islice(choices, _MOST_CHOICES))
    if match := nearest(word, known):
        return DidYouMean(word, match)
    if not known:
        return f"there are no {what}"
    return f"the {what} are {some_of(known, 24)}"


def quoted(value: object, depth: int = 0) -> str:
    """A value as a spec spells it, cut short enough for a message."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        if len(value) > 60:
            value = value[:60] + "…"
        return f'"{value}"'
    if isinstance(value, dict):
        return "a table"
    if isinstance(value, list | tuple):
        items = ["…"]
        if depth < 3:
            items = [quoted(item, depth + 1) for item in value[:8]]
        if len(value) > 8:
            items.append("…")
        return f"[{', '.join(items)}]"
    if isinstance(value, int) and value.bit_length() > 128:
        return "a huge number"
    return "nothing" if value is None else str(value)


def described(error: BaseException) -> str:
    """An exception's class and the first line of its text."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}".rstrip(": ")
