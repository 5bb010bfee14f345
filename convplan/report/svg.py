"""SVG elements, and the room that text takes. A user's text stays text."""

import math
from collections.abc import Iterable
from functools import lru_cache
from html import escape
from typing import NamedTuple
from unicodedata import combining, east_asian_width

from convplan.text import printable

INK, GREY, RED, AMBER = "#1d232a", "#59636e", "#b3261e", "#8a5300"
_CLASSES = {INK: "ink", GREY: "grey", RED: "red", AMBER: "amber"}
"""By these the HTML page gives text another colour in its dark theme."""
FONT = "Helvetica, Arial, 'Liberation Sans', sans-serif"

# Widths in ems, rounded up. These fonts share them; other scripts get more room to be safe.
_EMS = (
    dict.fromkeys(map(chr, range(32, 127)), 0.56)
    | dict.fromkeys("ABCDEFGHKNOPQRSTUVXYZ&w", 0.76)
    | dict.fromkeys("MWm@%…", 1.0)
    | dict.fromkeys(" !'(),-./:;I[\\]`fijlrt{|}", 0.33)
    | dict.fromkeys("×+<=>~", 0.59)
)


def safe(text: str) -> str:
    """Text for XML or HTML, between tags or in an attribute."""
    return escape(printable(text))


def shortened(text: str, most: int = 30) -> str:
    text = printable(text)
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def _ems(character: str) -> float:
    if character in _EMS:
        return _EMS[character]
    if combining(character):
        return 0
    if east_asian_width(character) in "WF":
        return 1.25
    if character.isupper():
        return 1.05
    return 0.85


@lru_cache(4096)
def text_width(text: str, size: float, bold: bool = False) -> float:
    # Python 3.12 changed how `sum` rounds, and a picture is to be the same on every version.
    width = math.fsum(map(_ems, text)) * size
    if bold:
        width *= 1.08
    return width


def number(value: float) -> str:
    return f"{value:.1f}".removesuffix(".0")


def text(
    x: float,
    y: float,
    words: str,
    size: float,
    colour: str = INK,
    anchor: str = "middle",
    bold: bool = False,
) -> str:
    weight = ' font-weight="bold"' if bold else ""
    return (
        f'<text class="{_CLASSES[colour]}" x="{number(x)}" y="{number(y)}" font-size="{size}" '
        f'fill="{colour}" text-anchor="{anchor}"{weight}>{safe(words)}</text>'
    )


def rect(x: float, y: float, width: float, height: float, attributes: str) -> str:
    return (
        f'<rect x="{number(x)}" y="{number(y)}" width="{number(width)}" '
        f'height="{number(height)}" {attributes}/>'
    )


def path(commands: Iterable[str | float], attributes: str) -> str:
    data = " ".join([part if isinstance(part, str) else number(part) for part in commands])
    return f'<path d="{data}" {attributes}/>'


class Strip(NamedTuple):
    """A part of a picture, as wide as all of it. A printed page may end between two strips."""

    top: float
    parts: list[str]
    leads_on: list[str]  # parts that start here and end in the next strip


def document(width: float, height: float, title: str, parts: Iterable[str]) -> str:
    """A picture on white, with no style sheet and no ids, so that it can be pasted anywhere."""
    w, h = round(width), round(height)
    start = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{w}" height="{h}" viewBox="0 0 {w} {h}" '
        f'role="img" font-family="{FONT}">'
    )
    paper = rect(0, 0, w, h, 'fill="#ffffff"')
    return "\n".join([start, f"<title>{safe(title)}</title>", paper, *parts, "</svg>\n"])
