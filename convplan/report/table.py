"""The layer table and its totals."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from click import style

from convplan.planner.plan import Plan
from convplan.report.columns import COLUMNS, DEFAULT_COLUMNS
from convplan.report.fold import Row, fold
from convplan.report.grid import grid, to_csv
from convplan.report.rows import TableRow, table_rows
from convplan.spec.source import MAX_NESTING
from convplan.text import dims, printable
from convplan.units import rounded, rounded_bytes

ALL_LEVELS = 2 * MAX_NESTING + 1
_MOST_UNREACHED = 5
CSV_COLUMNS = (
    "name", "type", "from", "shape", "params", "buffers", "macs", "flops", "activation_bytes",
    "receptive_field",
)  # fmt: skip


class Total(NamedTuple):
    """One of the figures below the table."""

    label: str
    exact: str
    rounded: str = ""  # empty where it would only repeat the exact figure
    unit: str = ""  # of the exact figure
    remark: str = ""

    @property
    def with_unit(self) -> str:
        return f"{self.exact} {self.unit}".strip()


def _count(label: str, number: int) -> Total:
    return Total(label=label, exact=f"{number:,}", rounded=rounded(number) if number > 999 else "")


def _memory(label: str, size: int, remark: str = "") -> Total:
    return Total(
        label=label, exact=f"{size:,}", rounded=rounded_bytes(size), unit="bytes", remark=remark
    )


def total_rows(plan: Plan) -> list[Total]:
    totals = plan.totals
    rows = [_count("Parameters", totals.params)]
    if totals.buffers:
        rows.append(_count("Buffers", totals.buffers))
    peak_place = f"at {totals.peak_layer}" if totals.peak_layer else ""
    rows += [
        _count("MACs", totals.macs),
        _count("FLOPs", totals.flops),
        _memory("Weight memory", totals.weight_bytes),
        _memory("Peak activations", totals.peak_activation_bytes, peak_place),
        _memory("Training memory", totals.training_bytes, "an estimate: Adam, every output kept"),
    ]
    if totals.receptive_field:
        last = next(layer for layer in reversed(plan.layers) if layer.receptive_field)
        extent = "the whole input, " if last.sees_whole_input else ""
        field = dims(totals.receptive_field)
        rows.append(Total(label="Receptive field", exact=field, remark=f"{extent}at {last.name}"))
    return rows


def heading(plan: Plan) -> str:
    """The network's name, the axes that its shapes have, and its dtype."""
    shapes = [*plan.inputs.values(), *(layer.output for layer in plan.layers)]
    layouts = ", then ".join(dims(layout) for layout in dict.fromkeys(x.layout for x in shapes))
    return printable(f"{plan.name}: shapes are {layouts}; values are {plan.dtype}")


def _tree_names(rows: Sequence[TableRow]) -> list[str]:
    names, continues = [], [False] * (ALL_LEVELS + 1)  # has a later sibling, by level
    for row in reversed(rows):
        trunk = "".join("│ " if more else "  " for more in continues[1 : row.level])
        branch = "" if not row.level else "├ " if continues[row.level] else "└ "
        names.append(trunk + branch + row.short_name)
        continues[row.level : row.level + 2] = True, False
    return names[::-1]


def _cells(row: TableRow, name: str, columns: Sequence[str]) -> list[str]:
    return [name if column == "name" else row.cells[column] for column in columns]


def _grid(cells: list[list[str]], columns: Sequence[str], table_format: str) -> str:
    chosen = [COLUMNS[column] for column in columns]
    return grid([c.header for c in chosen], cells, [c.align for c in chosen], table_format)


def _abridged(rows: Iterable[TableRow]) -> Iterator[TableRow]:
    """The rows, with one standing for the rest of a long run that was not reached."""
    for is_idle, group in groupby(rows, lambda row: not row.is_reached and not row.marks):
        run = list(group)
        if not is_idle or len(run) <= _MOST_UNREACHED + 1:
            yield from run
            continue
        yield from run[:_MOST_UNREACHED]
        last, more = run[-1], f"… and {len(run) - _MOST_UNREACHED:,} more"
        yield last._replace(short_name=more, cells=last.cells | {"type": ""})


def _with_pointer(line: str, row: TableRow) -> str:
    """The line, pointed out if it is the innermost one shown for an error."""
    errors = [mark for mark in row.marks if mark.severity == "error"]
    if any(mark.layer == row.name or not row.is_open for mark in errors):
        return line + style("  ← error", fg="red", bold=True)
    return line


def render_text(plan: Plan, columns: Sequence[str] | None = None, depth: int | None = None) -> str:
    """The table for a terminal, with colour codes."""
    columns = columns or DEFAULT_COLUMNS
    rows = list(table_rows(plan, columns, depth))
    if depth is None:
        rows = list(_abridged(rows))
    cells = [_cells(row, name, columns) for row, name in zip(rows, _tree_names(rows), strict=True)]
    header, rule, *body = _grid(cells, columns, "text").split("\n")
    lines = [heading(plan), "", header, rule, *map(_with_pointer, body, rows)]
    folded = [row.level for row in rows if row.is_block and row.is_reached and not row.is_open]
    if depth is None and folded:
        hint = f"Blocks are folded; --depth {min(folded) + 1} opens one more level."
        lines.append(style(hint, dim=True))
    if plan.complete:
        lines += ["", render_totals(plan)]
    return "\n".join(lines)


def render_totals(plan: Plan) -> str:
    totals = total_rows(plan)
    width = max(len(total.exact) for total in totals)
    lines = []
    for total in totals:
        line = f"{total.label:17}{style(total.exact.rjust(width), bold=True)}"
        aside = ", ".join(filter(None, [total.rounded, total.remark]))
        lines.append(f"{line}  ({printable(aside)})" if aside else line)
    return "\n".join(lines)


def _unfolded(plan: Plan, depth: int | None) -> list[Row]:
    """Rows that add up to the totals: every layer, unless a depth is asked for."""
    return [row for row in fold(plan, ALL_LEVELS if depth is None else depth) if not row.is_open]


def render_table(
    plan: Plan, table_format: str, columns: Sequence[str] | None, depth: int | None
) -> str:
    """The table in one of tabulate's formats, with the totals as its last row."""
    columns = columns or DEFAULT_COLUMNS
    rows = table_rows(plan, columns, ALL_LEVELS if depth is None else depth)
    cells = [_cells(row, row.name, columns) for row in rows if not row.is_open]
    totals = {
        key: f"{getattr(plan.totals, key):,}" for key in ("params", "buffers", "macs", "flops")
    }
    totals |= {"name": "Total", "live_bytes": rounded_bytes(plan.totals.peak_activation_bytes)}
    return _grid([*cells, [totals.get(column, "") for column in columns]], columns, table_format)


def render_csv(plan: Plan, columns: Sequence[str] | None, depth: int | None) -> str:
    def value(column: str, row: Row) -> object:
        if column == "type":
            return row.type
        if column == "receptive_field":
            return row.last and dims(row.last.receptive_field or ()).replace("×", "x")
        found = COLUMNS[column].value(row, plan)
        return (
            found.replace("×", "x") if column in ("shape", "weights", "stride") and found else found
        )

    columns = columns or CSV_COLUMNS
    return to_csv(
        columns, ([value(column, row) for column in columns] for row in _unfolded(plan, depth))
    )
