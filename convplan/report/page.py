"""A plan as HTML: one page that needs no other file, and the table that a notebook shows."""

from collections.abc import Iterator, Sequence
from importlib.resources import files

from click import unstyle

from convplan.diagnostics import CallError
from convplan.planner.plan import Plan
from convplan.report.charts import CHARTS, render_chart
from convplan.report.columns import COLUMNS, DEFAULT_COLUMNS, cell
from convplan.report.diagram.figure import render_svg
from convplan.report.findings import render_finding, verdict
from convplan.report.fold import Row, fitting_depth, fold
from convplan.report.svg import safe
from convplan.report.table import ALL_LEVELS, heading, total_rows

NOTEBOOK_ROWS = 500
# Even if some text were to get through as markup, the page could fetch nothing.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:"


def _line(
    columns: Sequence[str], cells: Sequence[str], attributes: str = "", tag: str = "td"
) -> str:
    """A table row of cells that are HTML already. A notebook has no style sheet of ours."""
    parts = (
        f'<{tag} style="text-align:{COLUMNS[column].align}">{content}</{tag}>'
        for column, content in zip(columns, cells, strict=True)
    )
    return f"<tr{attributes}>{''.join(parts)}</tr>"


def _known(columns: Sequence[str], **cells: str) -> str:
    return _line(columns, [safe(cells.get(column, "")) for column in columns])


def _layer_line(plan: Plan, row: Row, columns: Sequence[str], depth: int | None) -> str:
    """With a depth the row can fold, and starts hidden if it lies deeper."""
    name, attributes = safe(row.short_name), ""
    if depth is not None:
        attributes = f' data-level="{row.level}"' + " hidden" * (row.level > depth)
        if row.group:
            name = f'<button aria-expanded="{str(row.level < depth).lower()}">{name}</button>'
    if row.level:
        name = f'<span style="margin-left:{1.25 * row.level:g}em">{name}</span>'
    cells = [name if column == "name" else safe(cell(column, row, plan)) for column in columns]
    return _line(columns, cells, attributes)


def _table(plan: Plan, columns: Sequence[str], layer_lines: Sequence[str]) -> str:
    head = _line(columns, [COLUMNS[column].header for column in columns], tag="th")
    lines = [
        *(_known(columns, name=k, shape=str(x), layout=x.layout) for k, x in plan.inputs.items()),
        *layer_lines,
        *(
            _known(columns, name=one.name, type=one.type, shape="error")
            for one in plan.unplanned
            if one.reached
        ),
    ]
    start = f'<table class="layers"><thead>{head}</thead><tbody>'
    return "\n".join([start, *lines, "</tbody></table>"])


def _totals(plan: Plan) -> str:
    lines = (_line(("name", "params", "type"), list(map(safe, row))) for row in total_rows(plan))
    return f'<table class="totals">{"".join(lines)}</table>' if plan.complete else ""


def _findings(plan: Plan) -> Iterator[str]:
    for found in plan.diagnostics:
        lines = map(safe, unstyle(render_finding(found)).split("\n"))
        yield f'<pre class="{found.severity}">' + "\n".join(lines) + "</pre>"


def render_notebook(plan: Plan) -> str:
    """The table, its totals and the findings, with no script and no style sheet."""
    rows = fold(plan)
    lines = [_layer_line(plan, row, DEFAULT_COLUMNS, None) for row in rows[:NOTEBOOK_ROWS]]
    if len(rows) > NOTEBOOK_ROWS:
        lines.append(_known(DEFAULT_COLUMNS, name=f"… and {len(rows) - NOTEBOOK_ROWS:,} more"))
    parts = [f"<p>{safe(heading(plan))}</p>", _table(plan, DEFAULT_COLUMNS, lines), _totals(plan)]
    # Jupyter would set the text between two dollar signs as mathematics.
    return "\n".join(
        ['<div class="tex2jax_ignore mathjax_ignore">', *parts, *_findings(plan), "</div>"]
    )


def _diagram(plan: Plan, depth: int | None) -> str:
    try:
        return f"<figure>{render_svg(plan, depth)}</figure>"
    except CallError as error:
        return f"<p>Not drawn: {safe(str(error))}.</p>"


def _body(plan: Plan, columns: Sequence[str], depth: int | None) -> Iterator[str]:
    yield f"<h1>{safe(plan.name)}</h1>"
    if plan.description:
        yield f"<p>{safe(' '.join(plan.description.split()))}</p>"
    yield _totals(plan)
    yield f"<h2>Diagram</h2>{_diagram(plan, depth)}"
    summary = unstyle(verdict(plan.diagnostics)) if plan.diagnostics else "There are none."
    yield f"<h2>Findings</h2><p>{summary}</p>"
    yield from _findings(plan)
    rows, shown = fold(plan, ALL_LEVELS), fitting_depth(plan) if depth is None else depth
    yield f"<h2>Layers</h2><p>{safe(heading(plan))}</p>"
    if any(row.group for row in rows):
        yield '<button data-all="true">Open all</button> <button data-all="false">Fold all</button>'
    table = _table(plan, columns, [_layer_line(plan, row, columns, shown) for row in rows])
    yield f"<figure>{table}</figure>"
    if plan.complete and plan.layers:
        yield "<h2>Along the depth</h2>"
        yield "<p>Layers run from left to right. Point at a bar for its name and value.</p>"
        for chart in CHARTS:
            yield f"<h3>{chart.title}</h3><figure>{render_chart(plan, chart)}</figure>"


def render_document(title: str, body: Sequence[str]) -> str:
    """A whole page around some HTML."""
    style, script = (
        files(__package__).joinpath(name).read_text("utf-8") for name in ("page.css", "page.js")
    )
    head = [
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<title>{safe(title)}</title>\n<link rel="icon" href="data:,">',
        f"<style>\n{style}</style>\n</head>\n<body>",
    ]
    return "\n".join([*head, *body, f"<script>\n{script}</script>\n</body>\n</html>\n"])


def render_page(plan: Plan, columns: Sequence[str] | None = None, depth: int | None = None) -> str:
    return render_document(plan.name, list(_body(plan, columns or DEFAULT_COLUMNS, depth)))
