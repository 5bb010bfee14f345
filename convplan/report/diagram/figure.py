"""The whole SVG figure: a title, the network, the insides of its blocks, errors and a legend."""

import textwrap
from collections.abc import Iterator, Sequence

from convplan.planner.plan import Plan
from convplan.report import svg
from convplan.report.diagram.boxes import COLOURS, Box, BoxScale
from convplan.report.diagram.panel import LINE, SIZE, SMALL, Medium, Panel
from convplan.report.diagram.steps import DiagramStep, insets, network_steps
from convplan.report.incomplete import total_text
from convplan.text import count, dims, printable
from convplan.units import rounded

WIDTH, MAX_WIDTH = 1100, 20_000
_MARGIN = 16
_NARROWEST = 420
_MAX_INSET_STEPS = 40
_MAX_ERRORS = 5
_LEGEND_WORDS = {"other": "norm, activation or other"}
_FORMS = {
    0: Box(6, 16, rounded=True),
    1: Box(9, 16),
    2: Box(6, 12, 5),
    3: Box(2, 12, 5, slabs=3),
}


class Sheet:
    """Parts set one below the other, in strips."""

    def __init__(self, medium: Medium) -> None:
        self.medium = medium
        self.strips = [svg.Strip(top=0, parts=[], leads_on=[])]
        self.right: float = min(_NARROWEST, medium.width)
        self.bottom: float = _MARGIN

    @property
    def parts(self) -> list[str]:
        """Those of the strip being drawn."""
        return self.strips[-1].parts

    @property
    def width(self) -> int:
        return round(self.right + _MARGIN)

    @property
    def height(self) -> int:
        return round(self.bottom + _MARGIN)

    def start_strip(self) -> None:
        self.strips.append(svg.Strip(top=self.bottom, parts=[], leads_on=[]))

    def line(self, words: str, size: float, colour: str = svg.INK, bold: bool = False) -> None:
        self.parts.append(svg.text(_MARGIN, self.bottom + size, words, size, colour, "start", bold))
        self.right = max(self.right, _MARGIN + svg.text_width(words, size, bold))
        self.bottom += size + 5

    def paragraph(self, text: str, colour: str) -> None:
        letters = int(max(self.right, _NARROWEST / 2) / 7)
        for words in textwrap.wrap(printable(text), letters, max_lines=4, placeholder="…"):
            self.line(words, SIZE, colour)

    def panel(self, steps: Sequence[DiagramStep], scale: BoxScale) -> None:
        panel = Panel(steps, scale, (_MARGIN, self.bottom), self.medium)
        first, *others = panel.strips
        # The first row stays with its heading.
        self.parts.extend(first.parts)
        self.strips[-1].leads_on.extend(first.leads_on)
        self.strips += others
        self.right, self.bottom = max(self.right, panel.right), panel.bottom + LINE

    def errors(self, plan: Plan) -> None:
        errors = [found for found in plan.diagnostics if found.severity == "error"]
        for found in errors[:_MAX_ERRORS]:
            self.paragraph(f"error[{found.rule}]: {found.message}", svg.RED)
        if len(errors) > _MAX_ERRORS:
            self.line(f"and {count(len(errors) - _MAX_ERRORS, 'more error')}", SIZE, svg.RED)
        if unreached := [layer.name for layer in plan.unplanned if not layer.reached]:
            first = svg.shortened(unreached[0])
            self.paragraph(f"Not reached: {count(len(unreached), 'layer')}, from {first}", svg.GREY)
        if errors:
            self.bottom += LINE

    def legend(self, keys: Iterator[tuple[Box, str, str]]) -> None:
        x: float = _MARGIN
        self.parts.append('<g class="legend">')
        for box, family, words in keys:
            width = box.width + 6 + svg.text_width(words, SMALL)
            if x + width > self.right and x > _MARGIN:
                x, self.bottom = _MARGIN, self.bottom + 22
            y = self.bottom + 9
            self.parts.append(box.draw(x + box.width / 2, y, family))
            self.parts.append(svg.text(x + box.width + 6, y + 4, words, SMALL, svg.GREY, "start"))
            self.right, x = max(self.right, x + width), x + width + 14
        self.parts.append("</g>")
        self.bottom += 18


def _colour_keys(steps: Sequence[DiagramStep]) -> Iterator[tuple[Box, str, str]]:
    families = {step.family for step in steps}
    for family in COLOURS:
        if family in families:
            yield Box(12, 12), family, _LEGEND_WORDS.get(family, family)


def _form_keys(steps: Sequence[DiagramStep]) -> Iterator[tuple[Box, str, str]]:
    """How to read the box and the shape of each layout."""
    for x in {step.shape.layout: step.shape for step in steps if step.shape}.values():
        if not x.layout:
            words = "no letters: thickness follows the last axis, height the others"
            yield Box(14, 16, rounded=True), "input", words
            continue
        sides = {
            0: "height follows the features",
            1: f"height follows {x.axes}, thickness C",
            2: f"face follows {dims(x.axes)}, thickness C",
            3: f"face follows {dims(x.axes[1:])}, thickness C, slabs {x.axes[:1]}",
        }
        yield _FORMS[x.spatial_rank], "input", f"{dims(x.layout)}: {sides[x.spatial_rank]}"


def draw_network(sheet: Sheet, plan: Plan, depth: int | None) -> None:
    """All below the title. Unless a depth is given, each kind of folded block is also opened."""
    steps = network_steps(plan, depth)
    opened = {}
    if depth is None and plan.complete:
        blocks = insets(plan, steps)
        opened = {use: inner for use, inner in blocks.items() if len(inner) <= _MAX_INSET_STEPS}
    every = [step for panel in (steps, *opened.values()) for step in panel]
    scale = BoxScale.of(step.shape for step in every if step.shape)

    sheet.panel(steps, scale)
    for use, inner in opened.items():
        sheet.start_strip()
        sheet.bottom += 6
        title = f"Inside {svg.shortened(use.type)}, at {svg.shortened(use.name)}"
        sheet.line(title, 13, bold=True)
        sheet.panel(inner, scale)
    sheet.errors(plan)
    sheet.legend(_colour_keys(every))
    sheet.bottom += 4
    sheet.legend(_form_keys(every))


def render_svg(plan: Plan, depth: int | None = None, width: float = WIDTH) -> str:
    """The figure as a file of its own."""
    sheet = Sheet(Medium(width=width))
    sheet.line(svg.shortened(plan.name, 60), 16, bold=True)
    if plan.complete:
        params, macs = (total_text(plan.totals, key, rounded) for key in ("params", "macs"))
        sheet.line(f"{params} parameters, {macs} MACs", SIZE, svg.GREY)
    draw_network(sheet, plan, depth)
    parts = [part for strip in sheet.strips for part in strip.parts + strip.leads_on]
    return svg.document(sheet.width, sheet.height, plan.name, parts)
