"""Bar charts of where a figure goes along a network's depth.

Places along a chart are shares of its width, so it fills any page while its text keeps its size.
Only the choice of labels depends on the width.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate, product
from typing import NamedTuple

from convplan.planner.plan import Plan, PlannedLayer
from convplan.report import svg
from convplan.report.diagram.boxes import COLOURS
from convplan.report.diagram.steps import family_of
from convplan.report.fold import fold
from convplan.report.page.widths import WIDTHS
from convplan.training.peak import TrainingMemory
from convplan.units import rounded, rounded_bytes

MAX_BARS = 500
_TOP, _BASE, _HEIGHT = 38, 158, 182
_AXIS = 56  # the room that `page.css` leaves on the left for the scale
_SIZE, _LINE = 11, 15
_ROOM_PER_LABEL = 140


class Chart(NamedTuple):
    title: str
    total: str  # the plan's total that it breaks down
    figure: Callable[[PlannedLayer], int]
    show: Callable[[int], str]
    has_peak: bool = False  # what matters is its largest value, not its sum


CHARTS = (
    Chart(title="Parameters", total="params", figure=lambda layer: layer.params, show=rounded),
    Chart(title="MACs", total="macs", figure=lambda layer: layer.macs, show=rounded),
    Chart(
        title="Live memory",
        total="peak_activation_bytes",
        figure=lambda layer: layer.live_bytes,
        show=rounded_bytes,
        has_peak=True,
    ),
)


TRAINING_CHART = Chart(
    title="Training memory",
    total="training_bytes",
    figure=lambda layer: layer.kept_bytes,
    show=rounded_bytes,
    has_peak=True,
)
_MOST_MOMENTS = 150
_PHASES = {"forward": "#8cc8f0", "backward": "#e69500", "optimizer": "#6b2e73"}


class _Area(NamedTuple):
    left: float
    right: float
    top: float
    bottom: float

    def meets(self, other: "_Area") -> bool:
        across = self.left < other.right and other.left < self.right
        return across and self.top < other.bottom and other.top < self.bottom


class _Bar(NamedTuple):
    name: str
    value: int
    colour: str
    centre: float  # a share of the chart's width, as is `width`
    width: float
    top: float

    def area(self, pixels: float) -> _Area:
        left, right = self.centre - self.width / 2, self.centre + self.width / 2
        return _Area(left=left * pixels, right=right * pixels, top=self.top, bottom=_BASE)


class _Span(NamedTuple):
    """The stretch of the chart that a top-level layer or block takes, in shares of the width."""

    name: str
    start: float
    width: float


def _percent(share: float) -> str:
    return f"{100 * share:.2f}%"


def _text(x: float, y: float, words: str, attributes: str) -> str:
    return f'<text x="{_percent(x)}" y="{svg.number(y)}" {attributes}>{svg.safe(words)}</text>'


def _rect(x: float, width: float, top: float, attributes: str) -> str:
    return (
        f'<rect x="{_percent(x)}" width="{_percent(width)}" y="{svg.number(top)}" '
        f'height="{svg.number(_BASE - top)}" {attributes}/>'
    )


def _bars(layers: Sequence[PlannedLayer], chart: Chart) -> list[_Bar]:
    """A bar for each layer that has a value; in a long network, for each run of neighbours."""
    each = math.ceil(len(layers) / MAX_BARS)
    runs = {start: layers[start : start + each] for start in range(0, len(layers), each)}
    combine = max if chart.has_peak else sum
    values = {start: combine(map(chart.figure, run)) for start, run in runs.items()}
    highest = max(values.values())
    bars = []
    for start, run in runs.items():
        if not values[start]:
            continue
        largest = max(run, key=chart.figure)
        name = largest.name
        if chart.figure(largest) != values[start]:
            name = f"{run[0].name} to {run[-1].name}"
        bars.append(
            _Bar(
                name=name,
                value=values[start],
                colour=COLOURS[family_of(largest)],
                centre=(start + len(run) / 2) / len(layers),
                width=min(0.8 * len(run) / len(layers), 0.08),
                top=_BASE - max((_BASE - _TOP) * values[start] / highest, 1),
            )
        )
    return bars


def _spans(plan: Plan) -> list[_Span]:
    rows = fold(plan, 0)
    widths = [len(row.layers) / len(plan.layers) for row in rows]
    starts = accumulate(widths, initial=0.0)
    return [
        _Span(name=row.name, start=start, width=width)
        for row, start, width in zip(rows, starts, widths, strict=False)
    ]


def _fits(span: _Span, pixels: float) -> bool:
    return svg.text_width(svg.shortened(span.name), _SIZE) + 4 <= span.width * pixels


def _stands_upright(spans: Sequence[_Span], pixels: float) -> bool:
    """True where names that lie flat would leave most of the axis without any."""
    return sum(span.width for span in spans if _fits(span, pixels)) < 0.7


def _axis_names(spans: Sequence[_Span], pixels: float) -> Iterator[str]:
    """Each stands under its own stretch, and so never under another's bar."""
    is_upright = _stands_upright(spans, pixels)
    for span in spans:
        centre = span.start + span.width / 2
        if is_upright and span.width * pixels >= _SIZE + 2:
            attributes = 'class="grey axis" writing-mode="vertical-rl"'
            yield _text(centre, _BASE + 5, svg.shortened(span.name, 12), attributes)
        elif not is_upright and _fits(span, pixels):
            attributes = 'class="grey axis" text-anchor="middle"'
            yield _text(centre, _BASE + 16, svg.shortened(span.name), attributes)


def _label(bar: _Bar, words: str, is_peak: bool, taken: list[_Area], pixels: float) -> str:
    """A label on a line up from its bar, at the lowest free place. It adds itself to `taken`."""
    x, width = bar.centre * pixels, svg.text_width(words, _SIZE, is_peak) + 4
    classes = "label peak" if is_peak else "label"
    lefts = {"middle": x - width / 2, "start": x, "end": x - width}
    for base, anchor in product(range(int(bar.top) - 9, _SIZE - 1, -_LINE), lefts):
        left = lefts[anchor]
        label = _Area(left=left, right=left + width, top=base - _SIZE, bottom=base + 3)
        line = _Area(left=x, right=x, top=base + 3, bottom=bar.top)
        is_inside = label.left >= 0 and label.right <= pixels
        if is_inside and not any(label.meets(area) or line.meets(area) for area in taken):
            taken += [label, line]
            at = _percent(bar.centre)
            return (
                f'<g class="{classes}"><line x1="{at}" x2="{at}" y1="{base + 3}" '
                f'y2="{svg.number(bar.top)}"/>'
                + _text(bar.centre, base, words, f'text-anchor="{anchor}"')
                + "</g>"
            )
    return ""


def _wordings(bar: _Bar, chart: Chart) -> Iterator[str]:
    """What a bar's label may say, with its name ever shorter."""
    value = chart.show(bar.value)
    for letters in (48, 32, 20, 10):
        name = svg.shortened(bar.name, letters)
        if chart.has_peak:
            yield f"peak {value} at {name}"
        else:
            yield f"{value} in {name}"
    yield value


def _labels(bars: Sequence[_Bar], chart: Chart, pixels: float) -> Iterator[str]:
    """The peak, or the tallest bars down to the first whose label has no room."""
    most = min(int(pixels / _ROOM_PER_LABEL), 5)
    if chart.has_peak:
        most = 1
    taken = [bar.area(pixels) for bar in bars]
    for rank, bar in enumerate(sorted(bars, key=lambda bar: -bar.value)[:most]):
        wordings = list(_wordings(bar, chart))
        if rank > 0:  # only the tallest bar is worth a label that has lost much of its name
            wordings = wordings[:2]
        for words in wordings:
            if label := _label(bar, words, chart.has_peak, taken, pixels):
                yield label
                break
        else:
            return


def _scale(highest: int, chart: Chart) -> Iterator[str]:
    for tick in sorted({0, highest // 2, highest}):
        y = _BASE - (_BASE - _TOP) * tick / (highest or 1)
        yield f'<line class="rule" x2="100%" y1="{svg.number(y)}" y2="{svg.number(y)}"/>'
        yield _text(0, y + 4, chart.show(tick), 'class="grey" dx="-6" text-anchor="end"')


def render_chart(plan: Plan, chart: Chart, anchors: Mapping[str, str]) -> str:
    """`anchors` are those of the table's rows, by name."""
    peak = anchors.get(plan.totals.peak_layer or "") if chart.has_peak else None
    return _drawn(_bars(plan.layers, chart), _spans(plan), chart, peak)


def render_training_chart(training: TrainingMemory, anchors: Mapping[str, str]) -> str:
    """The memory through a step. In a long one, each bar is the highest of its neighbours."""
    moments, fixed = training.moments, training.weights + training.optimizer_state
    each = math.ceil(len(moments) / _MOST_MOMENTS)
    starts = range(0, len(moments), each)
    highest = [max(moments[at : at + each], key=lambda moment: moment.bytes) for at in starts]
    bars = [
        _Bar(
            name=f"{moment.layer} ({moment.phase})" if moment.layer else "the optimiser",
            value=fixed + moment.bytes,
            colour=_PHASES[moment.phase],
            centre=(position + 0.5) / len(highest),
            width=min(0.8 / len(highest), 0.08),
            top=_BASE - (_BASE - _TOP) * (fixed + moment.bytes) / training.peak,
        )
        for position, moment in enumerate(highest)
    ]
    shares = {phase: n / len(highest) for phase, n in Counter(m.phase for m in highest).items()}
    edges = accumulate(shares.values(), initial=0.0)
    spans = [
        _Span(phase, start, shares[phase]) for phase, start in zip(shares, edges, strict=False)
    ]
    return _drawn(bars, spans, TRAINING_CHART, anchors.get(training.layer))


def _drawn(bars: Sequence[_Bar], spans: Sequence[_Span], chart: Chart, peak: str | None) -> str:
    """`peak` is the anchor of the row that the peak's label leads to."""
    upright = [
        f"upright-{one.name}" for one in WIDTHS if _stands_upright(spans, one.pixels - _AXIS)
    ]
    parts = [
        f'<svg class="{" ".join(upright)}" height="{_HEIGHT}" '
        f'role="img" aria-label="{chart.title} by layer" '
        f'font-size="{_SIZE}" font-family="{svg.FONT}">'
    ]
    if len(spans) <= MAX_BARS:
        parts += [_rect(span.start, span.width, _TOP, 'class="band"') for span in spans[1::2]]
    parts += _scale(max((bar.value for bar in bars), default=0), chart)
    for bar in bars:
        tip = f"<title>{svg.safe(bar.name)}: {chart.show(bar.value)}</title>"
        shape = _rect(bar.centre - bar.width / 2, bar.width, bar.top, f'fill="{bar.colour}"')
        parts.append(f'<g class="bar">{tip}{shape}</g>')
    for width in WIDTHS:
        pixels = width.pixels - _AXIS
        labels = list(_labels(bars, chart, pixels))
        if peak:
            labels = [f'<a href="#{peak}">', *labels, "</a>"]
        labels[:0] = _axis_names(spans, pixels)
        parts.append(f'<g class="{width.name}">{"".join(labels)}</g>')
    return "\n".join([*parts, "</svg>"])
