"""The layer table and its totals."""

from collections.abc import Sequence

from click import style

from convplan.geometry import Shape
from convplan.planner.plan import Plan
from convplan.report.columns import COLUMNS, DEFAULT_COLUMNS, cell
from convplan.report.fold import Row, fold
from convplan.report.grid import grid, to_csv
from convplan.spec.source import MAX_NESTING
from convplan.text import dims, printable
from convplan.units import rounded, rounded_bytes

ALL_LEVELS = 2 * MAX_NESTING + 1
CSV_COLUMNS = (
    "name", "type", "from", "shape", "params", "buffers", "macs", "flops", "activation_bytes",
    "receptive_field",
)  # fmt: skip


def total_rows(plan: Plan) -> list[tuple[str, str, str]]:
    """Each total: its label, its exact value, and a rounded one or a remark."""
    totals = plan.totals
    counts = {"Parameters": totals.params, "Buffers": totals.buffers or None}
    counts |= {"MACs": totals.macs, "FLOPs": totals.flops}
    memory = {
        "Weight memory": (totals.weight_bytes, ""),
        "Peak activations": (
            totals.peak_activation_bytes,
            totals.peak_layer and f", at {totals.peak_layer}",
        ),
        "Training memory": (totals.training_bytes, ", an estimate: Adam, every output kept"),
    }
    rows = [
        (k, f"{n:,}", rounded(n) if n > 999 else "") for k, n in counts.items() if n is not None
    ]
    rows += [(k, f"{n:,}", f"{rounded_bytes(n)}{note or ''}") for k, (n, note) in memory.items()]
    if totals.receptive_field:
        last = next(layer for layer in reversed(plan.layers) if layer.receptive_field)
        remark = "the whole input, " if last.sees_whole_input else ""
        rows.append(("Receptive field", dims(totals.receptive_field), f"{remark}at {last.name}"))
    return rows


def heading(plan: Plan) -> str:
    """The network's name, the axes that its shapes have, and its dtype."""
    shapes = [*plan.inputs.values(), *(layer.output for layer in plan.layers)]
    layouts = ", then ".join(dims(layout) for layout in dict.fromkeys(x.layout for x in shapes))
    return printable(f"{plan.name}: shapes are {layouts}; values are {plan.dtype}")


def _tree_names(rows: Sequence[Row]) -> list[str]:
    names, continues = [], [False] * (ALL_LEVELS + 1)  # has a later sibling, by level
    for row in reversed(rows):
        trunk = "".join("│ " if more else "  " for more in continues[1 : row.level])
        branch = "" if not row.level else "├ " if continues[row.level] else "└ "
        names.append(trunk + branch + row.short_name)
        continues[row.level : row.level + 2] = True, False
    return names[::-1]


def _input_cells(name: str, x: Shape, columns: Sequence[str]) -> list[str]:
    return [
        {"name": name, "shape": str(x), "layout": x.layout}.get(column, "") for column in columns
    ]


def _cells(
    plan: Plan, rows: Sequence[Row], names: Sequence[str], columns: Sequence[str]
) -> list[list[str]]:
    cells = [_input_cells(name, x, columns) for name, x in plan.inputs.items()]
    cells += [
        [name if column == "name" else cell(column, row, plan) for column in columns]
        for row, name in zip(rows, names, strict=True)
    ]
    for failed in (one for one in plan.unplanned if one.reached):
        known = {"name": failed.name, "type": failed.type, "shape": "error"}
        cells.append([known.get(column, "") for column in columns])
    return cells


def _grid(cells: list[list[str]], columns: Sequence[str], table_format: str) -> str:
    chosen = [COLUMNS[column] for column in columns]
    return grid([c.header for c in chosen], cells, [c.align for c in chosen], table_format)


def render_text(plan: Plan, columns: Sequence[str] | None = None, depth: int | None = None) -> str:
    """The table for a terminal, with colour codes."""
    columns, rows = columns or DEFAULT_COLUMNS, fold(plan, depth)
    parts = [heading(plan), _grid(_cells(plan, rows, _tree_names(rows), columns), columns, "text")]
    if depth is None and any(row.group and not row.is_open for row in rows):
        deeper = max(row.level for row in rows) + 1
        parts[-1] += "\n" + style(
            f"Blocks are folded; --depth {deeper} opens one more level.", dim=True
        )
    if plan.complete:
        parts.append(render_totals(plan))
    return "\n\n".join(parts)


def render_totals(plan: Plan) -> str:
    rows = total_rows(plan)
    width = max(len(exact) for _, exact, _ in rows)
    return "\n".join(
        f"{label:17}{style(exact.rjust(width), bold=True)}"
        + printable(f"  ({remark})" if remark else "")
        for label, exact, remark in rows
    )


def _unfolded(plan: Plan, depth: int | None) -> list[Row]:
    """Rows that add up to the totals: every layer, unless a depth is asked for."""
    return [row for row in fold(plan, ALL_LEVELS if depth is None else depth) if not row.is_open]


def render_table(
    plan: Plan, table_format: str, columns: Sequence[str] | None, depth: int | None
) -> str:
    """The table in one of tabulate's formats, with the totals as its last row."""
    columns, rows = columns or DEFAULT_COLUMNS, _unfolded(plan, depth)
    cells = _cells(plan, rows, [row.name for row in rows], columns)
    totals = {
        key: f"{getattr(plan.totals, key):,}" for key in ("params", "buffers", "macs", "flops")
    }
    totals |= {"name": "Total", "live_bytes": rounded_bytes(plan.totals.peak_activation_bytes)}
    return _grid([*cells, [totals.get(column, "") for column in columns]], columns, table_format)


def render_csv(plan: Plan, columns: Sequence[str] | None, depth: int | None) -> str:
    def value(column: str, row: Row) -> object:
        if column == "type":
            return row.group.type if row.group else row.layers[0].type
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
