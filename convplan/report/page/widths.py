"""The widths that pictures are laid out for. `page.css` shows the one that suits the reader."""

from typing import NamedTuple


class Width(NamedTuple):
    name: str  # the class in `page.css`
    pixels: int  # the least room that the page has for a picture


WIDTHS = (
    Width(name="phone", pixels=340),
    Width(name="paper", pixels=680),
    Width(name="desktop", pixels=1140),
)
