"""A plan as a notebook shows it."""

from convplan.planner.plan import Plan
from convplan.report.columns import default_columns
from convplan.report.page.findings import finding_text
from convplan.report.page.layers import plain_table
from convplan.report.rows import table_rows
from convplan.report.svg import safe
from convplan.report.table import Total, heading, total_rows

MAX_ROWS = 500


def _total(total: Total) -> str:
    return (
        f'<tr><td style="text-align:left">{total.label}</td>'
        f'<td style="text-align:right">{total.with_unit}</td>'
        f'<td style="text-align:left">{safe(total.aside)}</td></tr>'
    )


def render_notebook(plan: Plan) -> str:
    """The table, its totals and the findings, with no script and no style sheet."""
    columns = default_columns(plan)
    rows = list(table_rows(plan, columns, None))
    parts = [f"<p>{safe(heading(plan))}</p>", plain_table(rows[:MAX_ROWS], columns)]
    if len(rows) > MAX_ROWS:
        parts.append(f"<p>… and {len(rows) - MAX_ROWS:,} more</p>")
    if plan.complete:
        parts.append(f"<table>{''.join(map(_total, total_rows(plan)))}</table>")
    for found in plan.diagnostics:
        parts.append(f"<pre>{finding_text(found)}</pre>")
    # Jupyter would set the text between two dollar signs as mathematics.
    return "\n".join(['<div class="tex2jax_ignore mathjax_ignore">', *parts, "</div>"])
