"""The layer table and its totals."""

import re
import textwrap
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from click import style

from convplan.lint.limits import in_words
from convplan.planner.plan import Plan
from convplan.report.columns import COLUMNS, COUNTS, bound, default_columns, unused_values
from convplan.report.fold import Row, fold, with_class
from convplan.report.grid import grid, to_csv
from convplan.report.incomplete import field_text, total_text, why_incomplete
from convplan.report.kinds import kinds_in_words
from convplan.report.rows import TableRow, table_rows
from convplan.report.training import assumptions, training_detail
from convplan.spec.source import MAX_NESTING
from convplan.text import dims, listed, printable
from convplan.units import rounded, rounded_bytes

ALL_LEVELS = 2 * MAX_NESTING + 1
_MOST_UNREACHED = 5
_WIDEST_DETAIL = 96
_NO_BREAK = "\N{NO-BREAK SPACE}"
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
    detail: str = ""  # too long for the figure's own line

    @property
    def with_unit(self) -> str:
        return f"{self.exact} {self.unit}".strip()

    @property
    def aside(self) -> str:
        return ", ".join(filter(None, [self.rounded, self.remark]))


def _count(label: str, plan: Plan, figure: str) -> Total:
    short = ""
    if getattr(plan.totals, figure) > 999:
        short = total_text(plan.totals, figure, rounded)
    return Total(
        label=label,
        exact=total_text(plan.totals, figure),
        rounded=short,
        remark=why_incomplete(plan, figure),
    )


def _memory(label: str, plan: Plan, figure: str, remark: str = "") -> Total:
    return Total(
        label=label,
        exact=total_text(plan.totals, figure),
        rounded=total_text(plan.totals, figure, rounded_bytes),
        unit="bytes",
        remark=why_incomplete(plan, figure) or remark,
    )


def _called(plan: Plan, name: str) -> str:
    """A layer of a Sequential has only a number for its name, so its class goes with it."""
    if name.rpartition(".")[2].isdigit():
        for node in plan.graph.nodes:
            if node.name == name:
                return with_class(name, node.class_name, node.type)
    return name


def _training_row(plan: Plan) -> Total:
    training = plan.training
    assert training, "only a whole plan has totals"
    row = _memory("Training memory", plan, "training_bytes", assumptions(training))
    if "training_bytes" in plan.totals.at_least:
        return row
    return row._replace(detail=f"{training_detail(plan)}.")


def total_rows(plan: Plan) -> list[Total]:
    totals = plan.totals
    rows = [_count("Parameters", plan, "params")]
    if totals.trainable_params != totals.params:
        rows.append(_count("Trainable", plan, "trainable_params"))
        frozen = totals.params - totals.trainable_params
        rows.append(Total("Frozen", f"{frozen:,}", rounded(frozen) if frozen > 999 else ""))
    if totals.buffers:
        rows.append(_count("Buffers", plan, "buffers"))
    peak_place = ""
    if totals.peak_layer:
        peak_place = f"at {_called(plan, totals.peak_layer)}"
    rows += [
        _count("MACs", plan, "macs"),
        _count("FLOPs", plan, "flops"),
        _memory("Weight memory", plan, "weight_bytes"),
        _memory("Peak activations", plan, "peak_activation_bytes", peak_place),
        _training_row(plan),
    ]
    if plan.footprint:
        target, place = plan.graph.target, plan.footprint.peak_layer
        flash, ram = in_words(plan.footprint.flash_shares), in_words(plan.footprint.ram_shares)
        if place:
            ram = f"at {place}: {ram}"
        rows.append(_memory("Flash", plan, "flash_bytes", f"on {target}: {flash}"))
        rows.append(_memory("RAM", plan, "ram_bytes", ram))
    if totals.receptive_field:
        last = next(layer for layer in reversed(plan.layers) if layer.receptive_field)
        field = field_text(totals)
        remark = f"at {_called(plan, last.name)}"
        if last.sees_whole_input:
            remark = f"the whole input, {remark}"
        rows.append(Total(label="Receptive field", exact=field, remark=remark))
    return rows


def _weight_dtypes(plan: Plan) -> list[str]:
    """Those of the weights that the layers own, each once."""
    dtypes = (
        layer.settings.dtype_of_weight(name, plan.dtype)
        for layer in plan.layers
        for name in layer.weights
        if name not in layer.node.borrowed
    )
    return list(dict.fromkeys(dtypes))


def heading(plan: Plan) -> str:
    """The network's name, the axes that its shapes have, and the types of its numbers."""
    tensors = [value for value in plan.graph.values() if value.shape]
    layouts = dict.fromkeys(value.shape.layout for value in tensors if value.shape)
    shapes = ", then ".join(dims(layout) for layout in layouts if layout)
    if "" in layouts:
        shapes = ", or ".join(filter(None, [shapes, "without letters"]))
    dtypes = list(dict.fromkeys(value.dtype for value in tensors if value.dtype)) or [plan.dtype]
    text = f"{plan.name}: shapes are {shapes}; values are {listed(dtypes)}"
    weight_dtypes = _weight_dtypes(plan)
    if weight_dtypes and weight_dtypes != dtypes:
        text += f"; weights are {listed(weight_dtypes)}"
    return printable(text)


def _tree_names(rows: Sequence[TableRow]) -> list[str]:
    """Each row's name behind the lines of the tree. They are drawn from the last row up."""
    names = []
    continues = [False] * (ALL_LEVELS + 2)  # by level: a sibling follows further down
    for row in reversed(rows):
        lines = ["│ " if more else "  " for more in continues[1 : row.level]]
        if row.level:
            lines.append("├ " if continues[row.level] else "└ ")
        names.append("".join(lines) + row.short_name)
        continues[row.level] = True
        continues[row.level + 1] = False
    return names[::-1]


def _cells(row: TableRow, name: str, columns: Sequence[str]) -> list[str]:
    cells = row.cells | {"name": name}
    return [cells[column] for column in columns]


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


def render_text(
    plan: Plan,
    columns: Sequence[str] | None = None,
    depth: int | None = None,
    totals: Container[str] | None = None,
) -> str:
    """The table for a terminal, with colour codes. `totals` has the labels of those to show."""
    columns = columns or default_columns(plan)
    rows = list(table_rows(plan, columns, depth))
    if depth is None:
        rows = list(_abridged(rows))
    cells = [_cells(row, name, columns) for row, name in zip(rows, _tree_names(rows), strict=True)]
    header, rule, *body = _grid(cells, columns, "text").split("\n")
    lines = [heading(plan), "", header, rule, *map(_with_pointer, body, rows)]
    folded = [row.level for row in rows if row.is_block and row.is_reached and not row.is_open]
    if depth is None and folded:
        hint = f"Blocks are folded; --depth {max(folded) + 1} opens one more level."
        lines.append(style(hint, dim=True))
    if plan.complete:
        shown = [one for one in total_rows(plan) if totals is None or one.label in totals]
        if folded and (kinds := kinds_in_words(plan)):
            shown = [
                one._replace(detail=f"By kind: {kinds}.") if one.label == "MACs" else one
                for one in shown
            ]
        lines += ["", _render_totals(shown)] if shown else []
    return "\n".join(lines)


def _render_totals(totals: Sequence[Total]) -> str:
    width = max(len(total.exact) for total in totals)
    lines = []
    for total in totals:
        line = f"{total.label:17}{style(total.exact.rjust(width), bold=True)}"
        if total.aside:
            line += f"  ({printable(total.aside)})"
        lines.append(line)
        lines += [style(f"  {one}", dim=True) for one in _wrapped(printable(total.detail))]
    return "\n".join(lines)


def _wrapped(text: str) -> list[str]:
    """Lines end only after punctuation, so that a figure stays with its name and its unit."""
    joined = re.sub(r"(?<![,.:]) ", _NO_BREAK, text)
    lines = textwrap.wrap(joined, _WIDEST_DETAIL, break_long_words=False, break_on_hyphens=False)
    return [line.replace(_NO_BREAK, " ") for line in lines]


def _or_all_levels(depth: int | None) -> int:
    return ALL_LEVELS if depth is None else depth


def render_table(
    plan: Plan,
    table_format: str,
    columns: Sequence[str] | None,
    depth: int | None,
    is_rounded: bool = False,
) -> str:
    """The table in one of tabulate's formats, with the totals as its last row."""
    columns = columns or default_columns(plan)
    rows = table_rows(plan, columns, _or_all_levels(depth))
    cells = [
        _cells(row, with_class(row.name, row.class_name, row.type), columns)
        for row in rows
        if not row.is_open
    ]
    totals = {key: total_text(plan.totals, key) for key in ("params", "buffers", "macs", "flops")}
    peak = total_text(plan.totals, "peak_activation_bytes", rounded_bytes)
    totals |= {"name": "Total", "live_bytes": peak}
    cells.append([totals.get(column, "") for column in columns])
    if is_rounded:
        cells = [list(map(_rounded, row, columns)) for row in cells]
    return _grid(cells, columns, table_format)


def _rounded(text: str, column: str) -> str:
    if column not in COUNTS:
        return text
    return re.sub(r"\d[\d,]*", lambda number: rounded(int(number[0].replace(",", ""))), text)


def _csv_value(column: str, row: Row, plan: Plan) -> object:
    """A cell for programs: plain numbers, and only the shape of the first output."""
    if known := bound(COLUMNS[column], row, plan, str):
        return known
    if column == "type":
        return row.type
    if column == "shape":
        found = str(row.output)
    elif column == "receptive_field":
        field = row.last and row.last.receptive_field
        found = dims(field or ())
    elif column in ("weights", "stride"):
        found = COLUMNS[column].value(row, plan) or ""
    else:
        return COLUMNS[column].value(row, plan)
    return found.replace("×", "x")


def render_csv(plan: Plan, columns: Sequence[str] | None, depth: int | None) -> str:
    columns = columns or CSV_COLUMNS
    # Without the open blocks, the rows add up to the totals.
    rows = [row for row in fold(plan, _or_all_levels(depth)) if not row.is_open]
    records = [[_csv_value(name, row, plan) for name in columns] for row in rows]
    if plan.totals.unused_params:
        nothing = dict.fromkeys(("buffers", "macs", "flops", "activation_bytes"), 0)
        unused = {**nothing, **unused_values(plan)}
        records.append([unused.get(name) for name in columns])
    return to_csv(columns, records)
