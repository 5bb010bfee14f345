"""The layer table as HTML."""

from collections.abc import Mapping, Sequence

from convplan.report.columns import COLUMNS
from convplan.report.marks import Pointer
from convplan.report.page.terms import TERMS
from convplan.report.rows import TableRow
from convplan.report.svg import safe

# About how many pixels `page.css` gives a letter, a cell's padding, and a column that can wrap.
_LETTER, _PADDING, _WRAPPED = 8.5, 12, 130
_FOLDED = "Blocks marked ▸ are folded, and stand for the layers in them."
_WRAPPING_COLUMNS = ("name", "type", "class", "from", "weights")


def row_anchor(position: int) -> str:
    return f"row-{position}"


def least_width(rows: Sequence[TableRow], columns: Sequence[str]) -> int:
    """The pixels that the table needs in order to show its columns side by side."""
    width = 0.0
    for column in columns:
        if column in _WRAPPING_COLUMNS:
            width += _WRAPPED
        else:
            texts = [*COLUMNS[column].header.split(), *(row.cells[column] for row in rows)]
            width += _LETTER * max(map(len, texts)) + _PADDING
    return round(width)


def _head(columns: Sequence[str]) -> str:
    cells = []
    for column in columns:
        header, align = COLUMNS[column].header, COLUMNS[column].align
        attributes = f'style="text-align:{align}"'
        if header in TERMS:
            attributes += f' title="{safe(TERMS[header])}"'
        cells.append(f"<th {attributes}>{header}</th>")
    return f"<thead><tr>{''.join(cells)}</tr></thead>"


def _table(columns: Sequence[str], lines: Sequence[str]) -> str:
    return "\n".join([f'<table class="layers">{_head(columns)}<tbody>', *lines, "</tbody></table>"])


def _cells(row: TableRow, name: str, columns: Sequence[str]) -> Mapping[str, str]:
    """Each column's content as HTML; `name` is HTML already."""
    cells = {column: safe(text) for column, text in row.cells.items()} | {"name": name}
    return {column: cells[column] for column in columns}


def plain_table(rows: Sequence[TableRow], columns: Sequence[str]) -> str:
    """The table for a notebook, which has no script and no style sheet of ours."""
    lines = []
    for row in rows:
        name = safe(row.short_name)
        if row.level:
            name = f'<span style="margin-left:{1.25 * row.level:g}em">{name}</span>'
        if row.marks:
            name += f" <b>({row.marks[0].severity})</b>"
        cells = (
            f'<td style="text-align:{COLUMNS[column].align}">{content}</td>'
            for column, content in _cells(row, name, columns).items()
        )
        lines.append(f"<tr>{''.join(cells)}</tr>")
    return _table(columns, lines)


def _badges(row: TableRow) -> str:
    """Links to a row's own findings, and to the gravest of those inside it."""
    inside = [mark for mark in row.marks if mark.layer != row.name]
    labelled: list[tuple[Pointer, str]] = [(mark, mark.severity) for mark in row.own_marks]
    labelled += [(mark, f"{mark.severity} inside") for mark in inside[:1]]
    return "".join(
        f' <a class="badge {mark.severity}" href="#{mark.anchor}">{label}</a>'
        for mark, label in labelled
    )


def _line(position: int, row: TableRow, columns: Sequence[str]) -> str:
    name = safe(row.short_name)
    if row.is_block:
        name = f'<button aria-expanded="{str(row.is_open).lower()}">{name}</button>'
    cells = []
    for column, content in _cells(row, name + _badges(row), columns).items():
        classes = [column, COLUMNS[column].align]
        if column in _WRAPPING_COLUMNS:
            classes.append("wraps")
        label = COLUMNS[column].header
        cells.append(f'<td class="{" ".join(classes)}" data-label="{label}">{content}</td>')

    attributes = [f'data-name="{safe(row.name)}" data-type="{safe(row.type)}"']
    attributes.append(f'data-level="{row.level}" style="--level:{row.level}"')
    attributes.append(f'id="{row_anchor(position)}"')
    for figure in ("params", "macs"):  # for the sums of a search
        if total := sum(int(getattr(layer, figure)) for layer in row.layers):
            attributes.append(f'data-{figure}="{total}"')
    if any({"params", "macs"}.intersection(layer.at_least) for layer in row.layers):
        attributes.append("data-at-least")
    if own := row.own_marks:
        attributes.append(f'class="{own[0].severity}"')
    elif not row.is_reached:
        attributes.append('class="unreached"')
    if row.is_hidden:
        attributes.append("hidden")
    return f"<tr {' '.join(attributes)}>{''.join(cells)}</tr>"


def page_table(rows: Sequence[TableRow], columns: Sequence[str]) -> str:
    """The table that folds and can be searched, below its controls."""
    tools = ['<input type="search" placeholder="Find a layer" aria-label="Find a layer">']
    if any(row.is_block for row in rows):
        tools.append('<button data-all="true">Open all</button>')
        tools.append('<button data-all="false">Fold all</button>')
    tools.append("<output></output>")
    lines = [_line(position, row, columns) for position, row in enumerate(rows)]
    state = f'<p class="state">{_FOLDED if any(row.is_hidden for row in rows) else ""}</p>'
    return f'{state}<div class="tools finder">{"".join(tools)}</div>\n{_table(columns, lines)}'
