"""A run's table: predicted beside actual, with each layer's time."""

from typing import TYPE_CHECKING

from click import style

from convplan.geometry import Dims
from convplan.report.grid import grid
from convplan.text import count, dims, printable
from convplan.units import rounded_bytes

if TYPE_CHECKING:
    from convplan.executor.result import RunLayer
    from convplan.executor.run import Run

_HEADERS = ("Layer", "Predicted", "Actual", "Params", "Actual", "ms", "GFLOP/s", "")
_ALIGNS = ("left", *["right"] * 6, "left")


def _speed(flops: int, seconds: float) -> str:
    return f"{flops / seconds / 1e9:,.1f}" if flops and seconds else ""


def _shape(sizes: Dims) -> str:
    return dims(sizes) or "scalar"


def _cells(layer: "RunLayer") -> list[str]:
    has_params = layer.predicted_params or layer.actual_params
    has_run = layer.actual is not None
    return [
        layer.name,
        _shape(layer.predicted),
        "failed" if layer.actual is None else _shape(layer.actual),
        f"{layer.predicted_params:,}" if has_params else "",
        f"{layer.actual_params:,}" if has_params and has_run else "",
        f"{layer.seconds * 1000:,.2f}" if has_run else "",
        _speed(layer.flops, layer.seconds),
        "ok" if layer.ok else "MISMATCH",
    ]


def _totals(run: "Run") -> list[tuple[str, str]]:
    plan, speed = run.plan, _speed(run.plan.totals.flops, run.seconds)
    params = sum(layer.actual_params or 0 for layer in run.layers)
    used = plan.totals.params - plan.totals.unused_params
    unused = f"; {plan.totals.unused_params:,} more never run" if plan.totals.unused_params else ""
    planned, actual = map(rounded_bytes, (run.planned_peak_bytes, run.peak_activation_bytes))
    rate = f" ({speed} GFLOP/s)" if speed else ""
    rows = [
        ("Parameters", f"{used:,} predicted, {params:,} actual{unused}"),
        ("Peak activations", f"{planned} predicted, {actual} actual"),
        ("Time in layers", f"{run.seconds * 1000:,.2f} ms{rate}"),
    ]
    for name, array in run.outputs.items():
        low, high = float(array.min()), float(array.max())
        values = f"equal to {low:.4g}" if low == high else f"values from {low:.4g} to {high:.4g}"
        remark = values if run.is_finite(name) else "with infinite or NaN values"
        rows.append(("Output", f"{name}: {_shape(array.shape)}, {remark}"))
    return rows


def _verdict(run: "Run") -> str:
    wrong = [layer for layer in run.layers if not layer.ok]
    if not wrong:
        label = style("ok", fg="green", bold=True)
        return f"{label}: {count(len(run.layers), 'layer')} ran as planned"
    label = style("mismatch", fg="red", bold=True)
    later = f" (and {count(len(wrong) - 1, 'later layer')})" if len(wrong) > 1 else ""
    return f"{label}: {printable(f'{wrong[0].name} {wrong[0].problem}')}{later}"


def render_run(run: "Run") -> str:
    """The table for a terminal, with colour codes."""
    declared = f", for the spec's {run.plan.dtype}" if run.dtype != run.plan.dtype else ""
    parts = [printable(f"{run.plan.name}: run in {run.dtype}{declared}")]
    parts.append(grid(_HEADERS, map(_cells, run.layers), _ALIGNS))
    if run.outputs:
        parts.append("\n".join(f"{label:18}{printable(text)}" for label, text in _totals(run)))
    return "\n\n".join([*parts, _verdict(run)])
