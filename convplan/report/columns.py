"""The columns of the layer table: each one's value, and how a person reads it."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from convplan.diagnostics import CallError
from convplan.planner.plan import Plan
from convplan.report.fold import Row, describe, describe_results
from convplan.report.incomplete import UNKNOWN, at_least
from convplan.text import compact, dims, suggest
from convplan.units import rounded_bytes


class Column(NamedTuple):
    header: str
    value: Callable[[Row, Plan], Any]  # a number, text, or None for an empty cell
    show: Callable[[Any], str] = str
    align: str = "right"
    figure: str = ""  # the total that it is a part of, where an opaque layer can leave that open
    is_share: bool = False


def _sum(figure: str) -> Callable[[Row, Plan], int]:
    return lambda row, plan: sum([getattr(layer, figure) for layer in row.layers])


def _share(figure: str) -> Callable[[Row, Plan], float | None]:
    def share(row: Row, plan: Plan) -> float | None:
        total: int = getattr(plan.totals, figure)
        if not total or not plan.complete:
            return None
        return _sum(figure)(row, plan) / total

    return share


def _count(number: int) -> str:
    return f"{number:,}" if number else ""


def _percent(share: float) -> str:
    if not share:
        return ""
    if share < 0.0005:
        return "<0.1%"
    return f"{share:.1%}"


def _sources(row: Row, plan: Plan) -> str:
    inside = {layer.node for layer in row.layers}
    sources = (x for layer in row.layers for x in layer.node.inputs if x.producer not in inside)
    return ", ".join(dict.fromkeys(x.name for x in sources))


def _dtypes(row: Row, plan: Plan) -> str:
    return ", ".join(dict.fromkeys(value.dtype for value in row.results))


def _weights(row: Row, plan: Plan) -> str | None:
    layer = row.layers[0]
    if row.group or not layer.weights:
        return None
    if layer.weights_from:
        return f"as {layer.weights_from}"
    words = []
    for name, sizes in layer.weights.items():
        if lender := layer.node.borrowed.get(name):
            words.append(f"as {lender.name}")
        else:
            words.append(dims(sizes) or "scalar")
    return ", ".join(words)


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
    if plan.unplanned:
        return None
    return max(layer.live_bytes for layer in row.layers)


def _kept_bytes(row: Row, plan: Plan) -> int | None:
    return _sum("kept_bytes")(row, plan) if plan.training else None


COLUMNS = {
    "name": Column("Layer", lambda row, plan: row.name, align="left"),
    "type": Column("Type", lambda row, plan: describe(row), align="left"),
    "class": Column("Class", lambda row, plan: row.class_name, align="left"),
    "from": Column("From", _sources, align="left"),
    "shape": Column("Output", lambda row, plan: describe_results(row)),
    "layout": Column("Layout", lambda row, plan: row.output.layout, align="left"),
    "dtype": Column("Dtype", _dtypes, align="left"),
    "weights": Column("Weights", _weights),
    "params": Column("Params", _sum("params"), _count, figure="params"),
    "param_share": Column("% params", _share("params"), _percent, figure="params", is_share=True),
    "trainable_params": Column("Trainable", _sum("trainable_params"), _count),
    "buffers": Column("Buffers", _sum("buffers"), _count),
    "macs": Column("MACs", _sum("macs"), _count, figure="macs"),
    "share": Column("% MACs", _share("macs"), _percent, figure="macs", is_share=True),
    "flops": Column("FLOPs", _sum("flops"), _count, figure="flops"),
    "activation_bytes": Column(
        "Memory", lambda row, plan: row.last and row.last.activation_bytes, rounded_bytes
    ),
    "live_bytes": Column("Live memory", _live_bytes, rounded_bytes),
    "kept_bytes": Column("Kept", _kept_bytes, rounded_bytes),
    "receptive_field": Column("Field", _field),
    "stride": Column("Stride", _stride),
}
COUNTS = {name for name, column in COLUMNS.items() if column.show is _count}
_DEFAULT_COLUMNS = ("name", "type", "shape", "params", "macs", "share", "receptive_field")
_SPELLINGS = {
    "layer": "name",
    "output": "shape",
    "memory": "activation_bytes",
    "activation_memory": "activation_bytes",
    "live": "live_bytes",
    "trainable": "trainable_params",
    "kept": "kept_bytes",
    "training_memory": "kept_bytes",
    "rf": "receptive_field",
    "field": "receptive_field",
    "cumulative_stride": "stride",
}


def default_columns(plan: Plan) -> list[str]:
    """The usual columns, and those of dtypes and trainable parameters where they tell anything."""
    columns = list(_DEFAULT_COLUMNS)
    outputs = (value for layer in plan.layers for value in layer.node.outputs)
    if len({value.dtype for value in outputs if not value.is_stored}) > 1:
        columns.insert(columns.index("shape") + 1, "dtype")
    if plan.totals.trainable_params != plan.totals.params:
        columns.insert(columns.index("params") + 1, "trainable_params")
    return columns


def choose_columns(names: Iterable[str]) -> list[str]:
    """The columns that a caller named, with the layer's name first unless it is placed."""
    chosen: list[str] = []
    for name in filter(None, (name.strip().lower().replace("-", "_") for name in names)):
        name = _SPELLINGS.get(name, name)
        if name == "all":
            chosen += COLUMNS
        elif name in COLUMNS:
            chosen.append(name)
        else:
            raise CallError(f'there is no column "{name}"; {suggest(name, COLUMNS, "columns")}')
    if "name" not in chosen:
        chosen.insert(0, "name")
    return list(dict.fromkeys(chosen))


def bound(column: Column, row: Row, plan: Plan, show: Callable[[Any], str]) -> str | None:
    """What is known of a value that an opaque layer leaves open; None for any other value."""
    if column.figure not in plan.totals.at_least:
        return None
    value = column.value(row, plan)
    if any(column.figure in layer.at_least for layer in row.layers):
        if column.is_share:
            return UNKNOWN
        return at_least(value, show)
    if column.is_share and value:
        return f"at most {show(value)}"
    return None


def cell(name: str, row: Row, plan: Plan) -> str:
    column = COLUMNS[name]
    if known := bound(column, row, plan, column.show):
        return known
    value = column.value(row, plan)
    return "" if value is None else column.show(value)


def unused_values(plan: Plan) -> dict[str, str | float]:
    """By column, the row of the parameters that a model has but never runs."""
    unused = plan.totals.unused_params
    values: dict[str, str | float] = {"name": "(unused)", "type": "never runs", "params": unused}
    if plan.complete:
        values["param_share"] = unused / plan.totals.params
    return values
