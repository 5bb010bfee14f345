"""A tensor as a box: its size on a compressed scale, its colour, and its outline."""

import math
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from convplan.geometry import Shape
from convplan.report import svg

COLOURS = {
    "input": "#ffffff",
    "convolution": "#8cc8f0",
    "pool or resize": "#e69500",
    "merge": "#009e73",
    "dense or embedding": "#6b2e73",
    "attention or product": "#a51d5d",
    "recurrent": "#0b3a3a",
    "stored tensor": "#d2d2d2",
    "opaque": "#c684af",
    "block": "#2f6db0",
    "other": "#f5e6a8",
    "error": "#fdecea",
}
"""Each has a lightness of its own, so they differ in grey and under any colour blindness.
An error is told by its cross."""

_SLANT = 0.36
_SLAB_GAP = 3


@cache
def _blend(colour: str, towards: int, share: float) -> str:
    mixed = (round(part + (towards - part) * share) for part in bytes.fromhex(colour[1:]))
    return "#" + bytes(mixed).hex()


class Box(NamedTuple):
    """Channels run along the page; height and width make the face that the arrows pass through."""

    thickness: float
    tall: float
    slant: float = 0
    slabs: int = 1  # a volume is a stack
    rounded: bool = False  # flat features, or a tensor without letters

    @property
    def width(self) -> float:
        return self.slabs * (self.thickness + _SLAB_GAP) - _SLAB_GAP + self.slant

    @property
    def height(self) -> float:
        return self.tall + self.slant

    def draw(self, centre: float, middle: float, family: str) -> str:
        left, top = centre - self.width / 2, middle - self.height / 2 + self.slant
        t, h, d = self.thickness, self.tall, self.slant
        colour = COLOURS[family]
        corners = ' rx="4"' if self.rounded else ""
        parts = []
        for slab in range(self.slabs):
            x = left + slab * (t + _SLAB_GAP)
            parts.append(svg.rect(x, top, t, h, f'fill="{colour}"{corners}'))
            if d:
                lid = ("M", x, top, "l", d, -d, "h", t, "l", -d, d, "z")
                side = ("M", x + t, top, "l", d, -d, "v", h, "l", -d, d, "z")
                parts.append(svg.path(lid, f'fill="{_blend(colour, 255, 0.4)}"'))
                parts.append(svg.path(side, f'fill="{_blend(colour, 0, 0.1)}"'))
        classes, stroke, weight = "box", svg.INK, 0.8
        if family == "error":
            classes, stroke, weight = "box crossed", svg.RED, 2
            x, y, size = centre - t / 4, middle - t / 4, t / 2
            cross = ("M", x, y, "l", size, size, "m", 0, -size, "l", -size, size)
            parts.append(svg.path(cross, 'fill="none"'))
        return (
            f'<g class="{classes}" stroke="{stroke}" stroke-width="{weight}" '
            f'stroke-linejoin="round">{"".join(parts)}</g>'
        )


CROSSED_OUT = Box(28, 28, rounded=True)


def _side(share: float) -> float:
    return 5 + 67 * math.sqrt(share)


def _is_flat(x: Shape) -> bool:
    """Features with no positions, which are drawn as a bar."""
    if x.layout:
        return x.spatial_rank == 0
    return x.size == x.channels


class BoxScale(NamedTuple):
    """The sizes that are drawn largest. Smaller ones shrink by their square root."""

    side: int
    length: int
    channels: int
    features: int
    rows: int  # of a tensor without letters: all its axes but the last

    @classmethod
    def of(cls, shapes: Iterable[Shape]) -> "BoxScale":
        distinct = set(shapes)
        return cls(
            side=max([32, *(max(x.spatial[-2:]) for x in distinct if x.spatial_rank > 1)]),
            length=max([32, *(x.spatial[0] for x in distinct if x.spatial_rank == 1)]),
            channels=max([64, *(x.channels for x in distinct if not _is_flat(x))]),
            features=max([1000, *(x.channels for x in distinct if _is_flat(x))]),
            rows=max([32, *(x.size // x.channels for x in distinct if not x.layout)]),
        )

    def box(self, x: Shape) -> Box:
        if _is_flat(x):
            return Box(9, 9 + 66 * math.log(x.channels, self.features) ** 2, rounded=True)
        thickness = 2 + 40 * math.sqrt(x.channels / self.channels)
        if not x.layout:
            return Box(thickness + 4, _side(x.size // x.channels / self.rows) + 4, rounded=True)
        if x.spatial_rank == 1:
            return Box(thickness, _side(x.spatial[0] / self.length))
        tall, wide = (_side(n / self.side) for n in x.spatial[-2:])
        if x.spatial_rank == 2:
            return Box(thickness, tall, wide * _SLANT)
        return Box(thickness / 2, tall, wide * _SLANT, min(x.spatial[0].bit_length(), 7))
