"""Bar charts of where a figure goes along a network's depth."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

from convplan.planner.plan import Plan
from convplan.report import svg
from convplan.report.diagram.boxes import COLOURS
from convplan.report.diagram.steps import family_of
from convplan.report.fold import fold
from convplan.units import rounded, rounded_bytes

_MAX_BARS = 340
_LEFT, _RIGHT, _TOP, _BASE, _MARGIN = 70, 1170, 12, 132, 30
_SIZE = 11


class Chart(NamedTuple):
    title: str
    figure: str
    combine: Callable[[Iterable[int]], int]  # for layers that share a bar
    show: Callable[[int], str]


CHARTS = (
    Chart("Parameters", "params", sum, rounded),
    Chart("MACs", "macs", sum, rounded),
    Chart("Live memory", "live_bytes", max, rounded_bytes),
)


def _bands(plan: Plan) -> Iterator[str]:
    """A stripe for every other row of the folded table, and the names that there is room for."""
    rows, pitch = fold(plan, 0), (_RIGHT - _LEFT) / len(plan.layers)
    edges = accumulate((len(row.layers) * pitch for row in rows), initial=float(_LEFT))
    spans = list(zip(rows, pairwise(edges), strict=True))
    for _, (start, stop) in spans[1::2] if len(rows) <= _MAX_BARS else ():
        yield svg.rect(start, _TOP, stop - start, _BASE - _TOP, 'fill="#f1f3f5"')
    taken = [(0.0, _LEFT / 2), (_RIGHT + _MARGIN, math.inf)]
    # The largest blocks are named first.
    named = sorted(spans[:: len(spans) // _MAX_BARS + 1], key=lambda span: -len(span[0].layers))
    for row, (start, stop) in named:
        name, centre = svg.shortened(row.name), (start + stop) / 2
        half = svg.text_width(name, _SIZE) / 2 + 4
        if all(centre + half <= left or right <= centre - half for left, right in taken):
            taken.append((centre - half, centre + half))
            yield svg.path(("M", centre, _BASE, "v", 4), f'stroke="{svg.GREY}"')
            yield svg.text(centre, _BASE + 18, name, _SIZE, svg.GREY)


def render_chart(plan: Plan, chart: Chart) -> str:
    layers = plan.layers
    each, pitch = -(-len(layers) // _MAX_BARS), (_RIGHT - _LEFT) / len(layers)
    runs = [layers[start : start + each] for start in range(0, len(layers), each)]
    values = [chart.combine([getattr(layer, chart.figure) for layer in run]) for run in runs]
    top, parts = max(values), list(_bands(plan))
    for tick in {0, top // 2, top}:
        y = _BASE - (_BASE - _TOP) * tick / (top or 1)
        parts.append(svg.path(("M", _LEFT, y, "H", _RIGHT), 'stroke="#c9cfd6" stroke-width="0.7"'))
        parts.append(svg.text(_LEFT - 6, y + 4, chart.show(tick), _SIZE, svg.GREY, "end"))
    for position, (run, value) in enumerate(zip(runs, values, strict=True)):
        if value:
            room, height = len(run) * pitch, max((_BASE - _TOP) * value / top, 1)
            width = min(0.8 * room, 60)
            x = _LEFT + position * each * pitch + (room - width) / 2
            colour = COLOURS[family_of(max(run, key=lambda one: getattr(one, chart.figure)))]
            paint = f'fill="{colour}" stroke="{svg.INK}" stroke-width="0.3"'
            names = run[0].name if len(run) == 1 else f"{run[0].name} to {run[-1].name}"
            tip = f"<title>{svg.safe(names)}: {chart.show(value)}</title>"
            parts.append(
                f'<g class="bar">{tip}{svg.rect(x, _BASE - height, width, height, paint)}</g>'
            )
    return svg.document(_RIGHT + _MARGIN, _BASE + 26, f"{chart.title} by layer", parts)
