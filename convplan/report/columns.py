"""The columns of the layer table: each one's value, and how a person reads it."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from convplan.diagnostics import CallError
from convplan.planner.plan import Plan
from convplan.report.fold import Row, describe
from convplan.text import compact, dims, suggest
from convplan.units import rounded_bytes


class Column(NamedTuple):
    header: str
    value: Callable[[Row, Plan], Any]  # a number, text, or None for an empty cell
    show: Callable[[Any], str] = str
    align: str = "right"


def _sum(figure: str) -> Callable[[Row, Plan], int]:
    return lambda row, plan: sum([getattr(layer, figure) for layer in row.layers])


def _share(figure: str) -> Callable[[Row, Plan], float | None]:
    def share(row: Row, plan: Plan) -> float | None:
        total: int = getattr(plan.totals, figure)
        return _sum(figure)(row, plan) / total if total and plan.complete else None

    return share


def _count(number: int) -> str:
    return f"{number:,}" if number else ""


def _percent(share: float) -> str:
    return "" if not share else "<0.1%" if share < 0.0005 else f"{share:.1%}"


def _sources(row: Row, plan: Plan) -> str:
    inside = {layer.name for layer in row.layers}
    names = (name for layer in row.layers for name in layer.from_ if name not in inside)
    return ", ".join(dict.fromkeys(names))


def _weights(row: Row, plan: Plan) -> str | None:
    layer = row.layers[0]
    if row.group or not layer.weights:
        return None
    return (
        f"as {layer.weights_from}"
        if layer.weights_from
        else ", ".join(map(dims, layer.weights.values()))
    )


def _field(row: Row, plan: Plan) -> str | None:
    if row.last is None or not row.output.spatial_rank:
        return None
    if row.last.receptive_field is None or row.last.cumulative_stride is None:
        return None
    pairs = zip(row.last.receptive_field, row.last.cumulative_stride, strict=True)
    return compact("whole" if stride is None else extent for extent, stride in pairs)


def _stride(row: Row, plan: Plan) -> str | None:
    strides = row.last and row.last.cumulative_stride
    if not strides or not any(strides):
        return None
    return compact("-" if s is None else round(s, 3) for s in strides)


def _live_bytes(row: Row, plan: Plan) -> int | None:
    """Unknown while a layer is missing, since what it reads would have to be kept for it."""
    return None if plan.unplanned else max(layer.live_bytes for layer in row.layers)


COLUMNS = {
    "name": Column("Layer", lambda row, plan: row.name, align="left"),
    "type": Column("Type", lambda row, plan: describe(row), align="left"),
    "from": Column("From", _sources, align="left"),
    "shape": Column("Output", lambda row, plan: str(row.output)),
    "layout": Column("Layout", lambda row, plan: row.output.layout, align="left"),
    "weights": Column("Weights", _weights),
    "params": Column("Params", _sum("params"), _count),
    "param_share": Column("% params", _share("params"), _percent),
    "buffers": Column("Buffers", _sum("buffers"), _count),
    "macs": Column("MACs", _sum("macs"), _count),
    "share": Column("% MACs", _share("macs"), _percent),
    "flops": Column("FLOPs", _sum("flops"), _count),
    "activation_bytes": Column(
        "Memory", lambda row, plan: row.last and row.last.activation_bytes, rounded_bytes
    ),
    "live_bytes": Column("Live memory", _live_bytes, rounded_bytes),
    "receptive_field": Column("Field", _field),
    "stride": Column("Stride", _stride),
}
DEFAULT_COLUMNS = ("name", "type", "shape", "params", "macs", "share", "receptive_field")
_SPELLINGS = {
    "layer": "name",
    "output": "shape",
    "memory": "activation_bytes",
    "activation_memory": "activation_bytes",
    "live": "live_bytes",
    "rf": "receptive_field",
    "field": "receptive_field",
    "cumulative_stride": "stride",
}


def choose_columns(names: Iterable[str]) -> list[str]:
    """The columns that a caller named, with the layer's name first unless it is placed."""
    chosen: list[str] = []
    for name in filter(None, (name.strip().lower().replace("-", "_") for name in names)):
        name = _SPELLINGS.get(name, name)
        if name not in COLUMNS and name != "all":
            raise CallError(f'there is no column "{name}"; {suggest(name, COLUMNS, "columns")}')
        chosen += COLUMNS if name == "all" else [name]
    return list(dict.fromkeys(chosen if "name" in chosen else ["name", *chosen]))


def cell(column: str, row: Row, plan: Plan) -> str:
    value = COLUMNS[column].value(row, plan)
    return "" if value is None else COLUMNS[column].show(value)
