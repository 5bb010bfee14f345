"""Steps as rows of boxes, labels and routes.

From left to right a column has a gutter, where routes change lanes, then the arrow with the
operation above it, then the box with its shape and name below it.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from convplan.report import svg
from convplan.report.diagram.boxes import CROSSED_OUT, Box, BoxScale
from convplan.report.diagram.layout import place, wrap
from convplan.report.diagram.steps import DiagramStep

SIZE, SMALL, LINE = 12, 11, 14
TRACK = 8
"""The distance between parallel routes."""
STRETCH = 1.75
_BEND = 6
_ROUTE = f'class="route" fill="none" stroke="{svg.GREY}" stroke-width="1.2"'

Point = tuple[float, float]


class Medium(NamedTuple):
    """What a picture is drawn for."""

    width: float  # that a row aims at
    stretch: float = STRETCH  # how far a row may outgrow it to keep a skip whole
    links: bool = False  # a marked step leads to its finding, on the same page


class _Cell(NamedTuple):
    """A step as it is drawn, and the room that it needs around the middle of its box."""

    box: Box
    words: list[str]
    shape: str
    caption: str
    warning: str
    left: float
    right: float
    above: float
    below: float

    @classmethod
    def of(cls, step: DiagramStep, scale: BoxScale) -> "_Cell":
        box, warning = CROSSED_OUT, ""
        if step.shape and not step.failed:
            box = scale.box(step.shape)
        if step.mark and not step.failed:
            warning = "warning"
        words = [svg.shortened(word) for word in step.words]
        most_letters = 44 if step.row and step.row.class_name else 30
        shape, caption = step.gives or "error", svg.shortened(step.caption, most_letters)
        widths = [svg.text_width(word, SIZE, bold=line == 0) for line, word in enumerate(words)]
        arrow = 0.0
        if step.family != "input":
            arrow = max([20, *widths]) + 14
        under = max(
            svg.text_width(shape, SIZE),
            svg.text_width(caption, SMALL),
            svg.text_width(warning, SMALL, bold=True),
        )
        lines_under = len(list(filter(None, [shape, caption, warning])))
        return cls(
            box=box,
            words=words,
            shape=shape,
            caption=caption,
            warning=warning,
            left=max(arrow + box.width / 2, under / 2 + 8),
            right=max(box.width, under) / 2,
            above=max(box.height / 2, len(words) * LINE + 4),
            below=box.height / 2 + LINE * lines_under + 4,
        )


def _route(points: Sequence[Point]) -> str:
    """Level and upright runs through the points, with rounded corners."""

    def towards(a: Point, b: Point) -> Point:
        share = min(_BEND / (abs(b[0] - a[0]) + abs(b[1] - a[1]) or 1), 1)
        return a[0] + (b[0] - a[0]) * share, a[1] + (b[1] - a[1]) * share

    commands: list[str | float] = ["M", *points[0]]
    for before, corner, after in zip(points, points[1:], points[2:], strict=False):
        commands += ["L", *towards(corner, before), "Q", *corner, *towards(corner, after)]
    return svg.path([*commands, "L", *points[-1]], _ROUTE)


class Panel:
    """A drawing of `steps` from the given corner. It ends at `right` and `bottom`."""

    def __init__(
        self, steps: Sequence[DiagramStep], scale: BoxScale, corner: Point, medium: Medium
    ) -> None:
        self.steps, self.grid = steps, place(steps)
        self.cells = [_Cell.of(step, scale) for step in steps]
        self._named: set[int] = set()
        self.links = medium.links
        self.strips: list[svg.Strip] = []  # one for each row
        self.parts: list[str] = []  # of the row being drawn
        self.left, self.bottom = corner
        self.right = self.left
        self.reached: dict[int, Point] = {}  # how far the route of each live tensor is drawn
        self.gutters = [self._gutter(members) for members in self.grid.columns]
        rows = self._wrapped(medium)
        while self._name_wrapped_routes(rows, scale):  # a name may make its row too long
            rows = self._wrapped(medium)
        for columns in rows:
            self._row(columns)

    def _wrapped(self, medium: Medium) -> list[range]:
        widths = [math.fsum(self._spans(column)) for column in range(len(self.grid.columns))]
        return wrap(self.grid, widths, medium.width, medium.stretch)

    def _name_wrapped_routes(self, rows: Sequence[range], scale: BoxScale) -> bool:
        """Routes that go on from an earlier row look alike, so a skip is named where it arrives.

        True if there was one without a name.
        """
        before = len(self._named)
        places = {
            member: (row, column)
            for row, columns in enumerate(rows)
            for column in columns
            for member in self.grid.columns[column]
        }
        for member, step in enumerate(self.steps):
            row, column = places[member]
            skips = [s for s in step.sources if places[s][0] < row and places[s][1] < column - 1]
            if skips and member not in self._named:
                self._named.add(member)
                name = svg.shortened(self.steps[skips[0]].name, 20)
                words = f"from {name}" if len(skips) == 1 else f"from {name} +{len(skips) - 1}"
                self.cells[member] = _Cell.of(step._replace(words=(*step.words, words)), scale)
        return len(self._named) > before

    def _gutter(self, members: Iterable[int]) -> list[list[tuple[int, int]]]:
        """The edges that change lanes, by upright track: each fork's, and then each merge's."""
        lanes = self.grid.lanes
        tracks: dict[tuple[bool, int], list[tuple[int, int]]] = {}
        for member in members:
            sources = self.steps[member].sources
            for source in sources:
                if lanes[source] != lanes[member]:
                    owner = member if len(sources) > 1 else source
                    tracks.setdefault((owner == member, -lanes[owner]), []).append((source, member))
        return [tracks[key] for key in sorted(tracks)]

    def _spans(self, column: int) -> tuple[float, float, float]:
        """The widths of a column's gutter, and of its parts left and right of the boxes' centre."""
        cells, tracks = [self.cells[m] for m in self.grid.columns[column]], self.gutters[column]
        gutter = TRACK * (len(tracks) + 0.75) if tracks else 0
        return gutter, max(c.left for c in cells), max(c.right for c in cells)

    def _row(self, columns: range) -> None:
        lanes = self.grid.lanes
        carried = sorted(self.reached, key=lanes.__getitem__)
        tracks_above = len(carried) + 2 if carried else 1
        top = self.bottom + tracks_above * TRACK
        members = [member for column in columns for member in self.grid.columns[column]]
        heights, bottom = self._lane_heights(carried, members, top)
        x = self.left + len(carried) * TRACK
        # Routes that go on from the row above turn back side by side, and so never cross.
        end = max((x for x, _ in self.reached.values()), default=0)
        for order, source in enumerate(reversed(carried)):
            start, y = self.reached[source], heights[lanes[source]]
            out, back = end + (order + 1.5) * TRACK, self.bottom + (order + 1.5) * TRACK
            down = self.left + order * TRACK
            turns = [(out, start[1]), (out, back), (down, back), (down, y)]
            self.strips[-1].leads_on.append(_route([start, *turns, (x, y)]))
            self.reached[source], self.right = (x, y), max(self.right, out)
        self.parts = []
        self.strips.append(svg.Strip(top=self.bottom + TRACK / 2, parts=self.parts, leads_on=[]))
        for column in columns:
            x = self._column(column, x, heights)
        for source, start in self.reached.items():
            self.parts.append(_route([start, (x, start[1])]))
            self.reached[source] = x, start[1]
        self.right, self.bottom = max(self.right, x), bottom

    def _lane_heights(
        self, carried: Iterable[int], members: Iterable[int], y: float
    ) -> tuple[dict[int, float], float]:
        """Where each lane of a row lies, and where the row ends."""
        room = {self.grid.lanes[source]: (2.0, 2.0) for source in carried}
        for member in members:
            cell, lane = self.cells[member], self.grid.lanes[member]
            above, below = room.get(lane, (0, 0))
            room[lane] = max(above, cell.above), max(below, cell.below)
        heights = {}
        for lane, (above, below) in sorted(room.items()):
            heights[lane] = y + above
            y += above + below + TRACK
        return heights, y - TRACK

    def _column(self, column: int, x: float, heights: dict[int, float]) -> float:
        lanes, members = self.grid.lanes, self.grid.columns[column]
        gutter, left, right = self._spans(column)
        centre = x + gutter + left
        for order, edges in enumerate(self.gutters[column]):
            track = x + (order + 1) * TRACK
            for source, member in edges:
                start, y = self.reached[source], heights[lanes[member]]
                turns = [(track, start[1]), (track, y), (x + gutter, y)]
                self.parts.append(_route([start, *turns]))
                self.reached[source] = track - _BEND, start[1]
        for member in members:
            sources, y = self.steps[member].sources, heights[lanes[member]]
            level = [self.reached[source] for source in sources if lanes[source] == lanes[member]]
            tail = edge = x + gutter
            if level:
                tail = level[0][0]
            if not gutter:  # the operation is then centred on what shows of its arrow
                edge = max(tail, x - 4 * TRACK)
            self._step(member, tail, edge, (centre, y))
            if self.grid.last_read[member] > column:
                self.reached[member] = centre + self.cells[member].box.width / 2, y
        for source in {source for member in members for source in self.steps[member].sources}:
            if self.grid.last_read[source] == column:
                del self.reached[source]
        return centre + right

    def _step(self, member: int, start: float, edge: float, middle: Point) -> None:
        """The arrow from `start`, the operation right of `edge`, the box, its shape and name."""
        step, cell, (x, y) = self.steps[member], self.cells[member], middle
        tip, under = x - cell.box.width / 2 - 1.5, y + cell.box.height / 2 + LINE
        classes, ink, grey = "step", svg.INK, svg.GREY
        if step.failed:
            classes, ink, grey = "step failed", svg.RED, svg.RED
        parts = [f'<g class="{classes}">', f"<title>{svg.safe(step.name)}</title>"]
        if step.sources:
            parts.append(_route([(start, y), (tip - 5, y)]))
            head = ("M", tip, y, "l", -7, -3.2, "v", 6.4, "z")
            parts.append(svg.path(head, f'class="grey" fill="{svg.GREY}"'))
        for line, word in enumerate(cell.words):
            base = y - 7 - (len(cell.words) - 1 - line) * LINE
            parts.append(svg.text((edge + tip) / 2, base, word, SIZE, ink, bold=line == 0))
        parts.append(cell.box.draw(x, y, step.family))
        parts.append(svg.text(x, under, cell.shape, SIZE, ink))
        if cell.caption:
            parts.append(svg.text(x, under + LINE, cell.caption, SMALL, grey))
        if cell.warning:
            base = y + cell.below - 4
            parts.append(svg.text(x, base, cell.warning, SMALL, svg.AMBER, bold=True))
        parts.append("</g>")
        if step.mark and self.links:
            parts = [f'<a href="#{step.mark.anchor}">', *parts, "</a>"]
        self.parts.append("\n".join(parts))
