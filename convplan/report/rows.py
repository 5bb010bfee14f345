"""The rows of the layer table with their cells, for the terminal and for HTML alike."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from convplan.graph.nodes import Value
from convplan.planner.plan import Plan, PlannedLayer
from convplan.report.columns import COLUMNS, cell, unused_values
from convplan.report.fold import (
    Gap,
    Row,
    describe_group,
    name_within,
    outline,
    with_class,
)
from convplan.report.marks import Pointer, Pointers
from convplan.report.opening import blocks_to_open, collapsed


class TableRow(NamedTuple):
    """An input, a layer, a block or repeat, or the parameters that never run."""

    name: str
    short_name: str  # the name within its block, with a model's own class
    type: str
    level: int
    cells: dict[str, str]  # by column, without the name
    marks: Sequence[Pointer] = ()  # its own errors and warnings, and those inside it
    is_block: bool = False
    is_open: bool = False
    is_hidden: bool = False  # it lies in a folded block
    is_reached: bool = True
    class_name: str = ""
    layers: Sequence[PlannedLayer] = ()  # those that its figures are the sums of

    @property
    def own_marks(self) -> list[Pointer]:
        return [mark for mark in self.marks if mark.layer == self.name]


def _cells(known: dict[str, str], columns: Sequence[str]) -> dict[str, str]:
    return {column: known.get(column, "") for column in columns}


def _input_row(x: Value, columns: Sequence[str], marks: Pointers) -> TableRow:
    assert x.shape, "only an input with a shape has a row"
    known = {"shape": str(x.shape), "layout": x.shape.layout, "dtype": x.dtype}
    return TableRow(
        name=x.name,
        short_name=x.name,
        type="input",
        level=0,
        cells=_cells(known, columns),
        marks=marks.within(x.name),
    )


def _unused_row(plan: Plan, columns: Sequence[str]) -> TableRow:
    known = {name: COLUMNS[name].show(value) for name, value in unused_values(plan).items()}
    cells = _cells(known, columns)
    return TableRow(
        name=known["name"], short_name=known["name"], type=known["type"], level=0, cells=cells
    )


def _short_name(row: Row | Gap) -> str:
    name = row.name
    if row.level > 0:
        name = name_within(name, row.layers[0].parents[row.level - 1])
    return with_class(name, row.class_name, row.type)


def _state(gap: Gap, marks: Pointers) -> str:
    """What stands in place of a shape that is not known."""
    if marks.has_error(gap.name):
        return "error"
    if not gap.is_reached:
        return "not reached"
    if gap.group:
        return "incomplete"
    return "error"


def _gap_cells(gap: Gap, columns: Sequence[str], marks: Pointers) -> dict[str, str]:
    """A gap has no figures: the sum over a part of a block would pass for the whole."""
    known = {"type": gap.type, "class": gap.class_name, "shape": _state(gap, marks)}
    if gap.group:
        known["type"] = describe_group(gap.group)
    return _cells(known, columns)


def table_rows(
    plan: Plan, columns: Sequence[str], depth: int | None, *, with_hidden: bool = False
) -> Iterator[TableRow]:
    """The rows with `depth` levels of blocks open.

    By default as many are open as fit one screen, and so is the way to each error. Equal blocks
    in a row are then one, unless the rows that are hidden are asked for too.
    """
    marks = Pointers(plan)
    opened = blocks_to_open(plan) if depth is None else set()
    figures = [column for column in columns if column != "name"]

    def is_open(row: Row | Gap) -> bool:
        if row.group is None:
            return False
        if depth is not None:
            return row.level < depth
        if marks.has_error_inside(row.name):
            return True
        return row.name in opened

    yield from (_input_row(x, figures, marks) for x in plan.graph.inputs if x.shape)
    open_levels = 0  # how many of the blocks around the next row are open, from the outermost
    rows = outline(plan, lambda row: with_hidden or is_open(row))
    if depth is None and not with_hidden:
        rows = collapsed(rows, stands_alone=lambda name: bool(marks.within(name)))
    for row in rows:
        is_hidden = row.level > open_levels
        if not is_hidden:
            open_levels = row.level
            if is_open(row):
                open_levels += 1
        if isinstance(row, Gap):
            cells = _gap_cells(row, figures, marks)
        else:
            cells = {column: cell(column, row, plan) for column in figures}
        yield TableRow(
            name=row.name,
            short_name=_short_name(row),
            type=row.type,
            level=row.level,
            cells=cells,
            marks=marks.within(row.name),
            is_block=row.group is not None,
            is_open=is_open(row),
            is_hidden=is_hidden,
            is_reached=row.is_reached,
            class_name=row.class_name,
            layers=row.layers if isinstance(row, Row) else (),
        )
    if plan.totals.unused_params:
        yield _unused_row(plan, figures)
