"""A plan as one page that needs no other file."""

from collections.abc import Iterator, Sequence
from importlib.resources import files

from convplan.planner.plan import Plan
from convplan.report.columns import COLUMNS, default_columns
from convplan.report.incomplete import why_incomplete
from convplan.report.page.charts import CHARTS, TRAINING_CHART, render_chart, render_training_chart
from convplan.report.page.diagram import render_diagram
from convplan.report.page.findings import render_findings
from convplan.report.page.layers import least_width, page_table, row_anchor
from convplan.report.page.terms import render_terms
from convplan.report.rows import TableRow, table_rows
from convplan.report.svg import safe
from convplan.report.table import Total, heading, total_rows
from convplan.report.training import assumptions, training_detail

# Even if some text were to get through as markup, the page could fetch nothing.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:"
_MARGINS = 32  # left and right of the body in `page.css`
_BODY_WIDTH = 1200


def _resource(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def _total(total: Total) -> str:
    details = [total.remark]
    if total.rounded:
        details.insert(0, total.with_unit)
    small = "".join(f"<small>{safe(detail)}</small>" for detail in details if detail)
    figure = (total.rounded or total.exact).replace("×", "×<wbr>")  # never break inside a number
    return f"<div><dt>{total.label}</dt><dd><b>{figure}</b>{small}</dd></div>"


def _header(plan: Plan) -> Iterator[str]:
    yield f"<h1>{safe(plan.name)}</h1>"
    if plan.description:
        yield f"<p>{safe(' '.join(plan.description.split()))}</p>"
    if plan.complete:
        yield f'<dl class="totals">{"".join(map(_total, total_rows(plan)))}</dl>'
    else:
        yield "<p>There are no totals until the errors below are mended.</p>"


def _charts(plan: Plan, rows: Sequence[TableRow]) -> Iterator[str]:
    note = "<p>Layers run from left to right, in the diagram's colours.</p>"
    yield f"<h2>Along the depth</h2>{note}"
    anchors = {row.name: row_anchor(position) for position, row in enumerate(rows)}
    for chart in CHARTS:
        title = chart.title
        if omitted := why_incomplete(plan, chart.total):
            title += f", {safe(omitted)}"
        if chart.total == "params" and plan.totals.unused_params:
            title += ", without those that never run"
        drawn = render_chart(plan, chart, anchors)
        yield f'<figure class="chart"><h3>{title}</h3>{drawn}</figure>'
    if plan.training and "training_bytes" not in plan.totals.at_least:
        title = f"{TRAINING_CHART.title} through one step, with {assumptions(plan.training)}"
        drawn = render_training_chart(plan.training, anchors)
        detail = f"<p>{safe(training_detail(plan))}.</p>"
        yield f'<figure class="chart"><h3>{title}</h3>{drawn}</figure>{detail}'


def _body(
    plan: Plan, rows: Sequence[TableRow], columns: Sequence[str], depth: int | None
) -> Iterator[str]:
    yield from _header(plan)
    yield f"<h2>Diagram</h2>{render_diagram(plan, depth)}"
    yield "<h2>Findings</h2>"
    yield from render_findings(plan.diagnostics, rows)
    yield f"<section><h2>Layers</h2><p>{safe(heading(plan))}</p>"
    yield f"{page_table(rows, columns)}</section>"
    headings = {COLUMNS[column].header for column in columns}
    if plan.complete:
        headings.update(total.label for total in total_rows(plan))
    if plan.complete and plan.layers:
        yield from _charts(plan, rows)
        headings.update(chart.title for chart in CHARTS)
    if plan.totals.at_least:
        headings.add("at least")
    yield f"<h2>Terms</h2>{render_terms(headings)}"


def render_document(title: str, body: Sequence[str], styles: Sequence[str] = ()) -> str:
    """A whole page around some HTML. `styles` are further elements for its head."""
    head = [
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<title>{safe(title)}</title>\n<link rel="icon" href="data:,">',
        f"<style>\n{_resource('page.css')}</style>",
        *styles,
        "</head>\n<body>",
    ]
    script = f"<script>\n{_resource('page.js')}</script>"
    return "\n".join([*head, *body, script, "</body>\n</html>\n"])


def _page_columns(plan: Plan) -> list[str]:
    """Where a network branches, the table says what each row reads."""
    columns = default_columns(plan)
    reads = [x for layer in plan.layers for x in set(layer.node.inputs) if not x.is_stored]
    if len(set(reads)) < len(reads) or len(plan.inputs) > 1:
        columns.insert(columns.index("type") + 1, "from")
    return columns


def render_page(plan: Plan, columns: Sequence[str] | None = None, depth: int | None = None) -> str:
    columns = columns or _page_columns(plan)
    rows = list(table_rows(plan, columns, depth, with_hidden=True))
    # Where the columns stop fitting depends on which they are, so the style sheet can't know it.
    needed = least_width(rows, columns)
    styles = [
        f"<style>body {{ max-width: {max(needed, _BODY_WIDTH)}px; }}</style>",
        f'<style media="(max-width: {needed + _MARGINS}px)">\n{_resource("stacked.css")}</style>',
    ]
    return render_document(plan.name, list(_body(plan, rows, columns, depth)), styles)
