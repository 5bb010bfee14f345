"""The rows of the layer table with their cells, for the terminal and for HTML alike."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from convplan.geometry import Shape
from convplan.planner.plan import Plan
from convplan.report.columns import cell
from convplan.report.fold import Gap, Row, describe_group, fitting_depth, outline
from convplan.report.marks import Mark, Marks


class TableRow(NamedTuple):
    """An input, a layer, or a block or repeat."""

    name: str
    short_name: str  # the name within its block
    type: str
    level: int
    cells: dict[str, str]  # by column, without the name
    marks: Sequence[Mark] = ()  # its own errors and warnings, and those inside it
    is_block: bool = False
    is_open: bool = False
    is_hidden: bool = False  # it lies in a folded block
    is_reached: bool = True

    @property
    def own_marks(self) -> list[Mark]:
        return [mark for mark in self.marks if mark.layer == self.name]


def _input_row(name: str, shape: Shape, columns: Sequence[str], marks: Marks) -> TableRow:
    known = {"shape": str(shape), "layout": shape.layout}
    cells = {column: known.get(column, "") for column in columns}
    return TableRow(
        name=name, short_name=name, type="input", level=0, cells=cells, marks=marks.within(name)
    )


def _name_within_block(row: Row | Gap) -> str:
    if row.level == 0:
        return row.name
    block = row.layers[0].parents[row.level - 1]
    return row.name.removeprefix(f"{block.name}.")


def _state(gap: Gap, marks: Marks) -> str:
    """What stands in place of a shape that is not known."""
    if marks.has_error(gap.name):
        return "error"
    if not gap.is_reached:
        return "not reached"
    return "incomplete" if gap.group else "error"


def _gap_cells(gap: Gap, columns: Sequence[str], marks: Marks) -> dict[str, str]:
    """A gap has no figures: the sum over a part of a block would pass for the whole."""
    kind = describe_group(gap.group) if gap.group else gap.type
    known = {"type": kind, "shape": _state(gap, marks)}
    return {column: known.get(column, "") for column in columns}


def table_rows(
    plan: Plan, columns: Sequence[str], depth: int | None, *, with_hidden: bool = False
) -> Iterator[TableRow]:
    """The rows with `depth` levels of blocks open.

    By default as many are open as fit one screen, and so is the way to each error.
    """
    marks = Marks(plan)
    levels = fitting_depth(plan) if depth is None else depth
    figures = [column for column in columns if column != "name"]

    def is_open(row: Row | Gap) -> bool:
        if row.group is None:
            return False
        if depth is not None:
            return row.level < depth
        if marks.has_error_inside(row.name):
            return True
        return row.level < levels and row.is_reached

    for name, shape in plan.inputs.items():
        yield _input_row(name, shape, figures, marks)
    open_levels = 0  # how many of the blocks around the next row are open, from the outermost
    for row in outline(plan, lambda row: with_hidden or is_open(row)):
        is_hidden = row.level > open_levels
        if not is_hidden:
            open_levels = row.level + 1 if is_open(row) else row.level
        if isinstance(row, Gap):
            cells = _gap_cells(row, figures, marks)
        else:
            cells = {column: cell(column, row, plan) for column in figures}
        yield TableRow(
            name=row.name,
            short_name=_name_within_block(row),
            type=row.type,
            level=row.level,
            cells=cells,
            marks=marks.within(row.name),
            is_block=row.group is not None,
            is_open=is_open(row),
            is_hidden=is_hidden,
            is_reached=row.is_reached,
        )
