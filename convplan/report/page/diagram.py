"""The diagram as the page shows it: wrapped for each width, in strips that a printer can part."""

from collections.abc import Iterator

from convplan.diagnostics import CallError
from convplan.planner.plan import Plan
from convplan.report import svg
from convplan.report.diagram.figure import Sheet, draw_network
from convplan.report.diagram.panel import STRETCH, Medium
from convplan.report.diagram.steps import network_steps
from convplan.report.page.widths import WIDTHS

_MAX_STEPS_FOR_EACH_WIDTH = 1000
"""A larger picture is drawn once, to keep the file small."""
_STRETCH = 1.12
"""The page shrinks a row that is too long, so it may be only a little so."""
_MARGINS = 30


def _strips(sheet: Sheet) -> Iterator[str]:
    """Each strip as a picture. A route that joins two is drawn in both, and cut at their edge."""
    tops = [round(strip.top) for strip in sheet.strips]
    arriving: list[str] = []
    for strip, top, bottom in zip(sheet.strips, tops, [*tops[1:], sheet.height], strict=True):
        yield f'<svg viewBox="0 {top} {sheet.width} {bottom - top}" font-family="{svg.FONT}">'
        yield from (*arriving, *strip.parts, *strip.leads_on, "</svg>")
        arriving = strip.leads_on


def _sheet(plan: Plan, depth: int | None, pixels: int, stretch: float = _STRETCH) -> Sheet:
    sheet = Sheet(Medium(width=pixels - _MARGINS, stretch=stretch, links=True))
    draw_network(sheet, plan, depth)
    return sheet


def _sheets(plan: Plan, depth: int | None) -> dict[str, Sheet]:
    """The drawings, by the class that shows each."""
    widest = WIDTHS[-1].pixels
    if len(network_steps(plan, depth)) > _MAX_STEPS_FOR_EACH_WIDTH:
        return {"only": _sheet(plan, depth, widest)}
    sheets = {width.name: _sheet(plan, depth, width.pixels) for width in WIDTHS}
    wide = _sheet(plan, depth, widest, STRETCH)
    if wide.width > widest * _STRETCH:
        sheets["wide"] = wide
    return sheets


def _drawing(name: str, sheet: Sheet) -> str:
    start = f'<div class="drawing {name}" style="--width:{sheet.width}px">'
    return "\n".join([start, *_strips(sheet), "</div>"])


def render_diagram(plan: Plan, depth: int | None) -> str:
    try:
        drawings = [_drawing(name, sheet) for name, sheet in _sheets(plan, depth).items()]
    except CallError as error:
        return f"<p>Not drawn: {svg.safe(str(error))}.</p>"
    tools = (
        '<div class="tools"><button data-zoom="1.5">Enlarge</button>'
        '<button data-zoom="fit">Fit</button></div>'
    )
    return "\n".join([tools, '<figure class="diagram">', *drawings, "</figure>"])
