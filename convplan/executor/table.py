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
    if not flops or not seconds:
        return ""
    return f"{flops / seconds / 1e9:,.1f}"


def _shape(sizes: Dims) -> str:
    return dims(sizes) or "scalar"


def _cells(layer: "RunLayer") -> list[str]:
    has_params = layer.predicted_params or layer.actual_params
    actual_shape, params, actual_params, milliseconds = "failed", "", "", ""
    if has_params:
        params = f"{layer.predicted_params:,}"
    if layer.actual is not None:
        actual_shape, milliseconds = _shape(layer.actual), f"{layer.seconds * 1000:,.2f}"
        if has_params:
            actual_params = f"{layer.actual_params:,}"
    speed = _speed(layer.flops, layer.seconds)
    verdict = "ok" if layer.ok else "MISMATCH"
    shapes = _shape(layer.predicted), actual_shape
    return [layer.name, *shapes, params, actual_params, milliseconds, speed, verdict]


def _totals(run: "Run") -> list[tuple[str, str]]:
    totals = run.plan.totals
    counted = sum(layer.actual_params or 0 for layer in run.layers)
    params = f"{totals.params - totals.unused_params:,} predicted, {counted:,} actual"
    if totals.unused_params:
        params += f"; {totals.unused_params:,} more never run"
    planned, actual = map(rounded_bytes, (run.planned_peak_bytes, run.peak_activation_bytes))
    time = f"{run.seconds * 1000:,.2f} ms"
    if speed := _speed(totals.flops, run.seconds):
        time += f" ({speed} GFLOP/s)"
    rows = [
        ("Parameters", params),
        ("Peak activations", f"{planned} predicted, {actual} actual"),
        ("Time in layers", time),
    ]
    for name, array in run.outputs.items():
        low, high = float(array.min()), float(array.max())
        if not run.is_finite(name):
            remark = "with infinite or NaN values"
        elif low == high:
            remark = f"equal to {low:.4g}"
        else:
            remark = f"values from {low:.4g} to {high:.4g}"
        rows.append(("Output", f"{name}: {_shape(array.shape)}, {remark}"))
    return rows


def _verdict(run: "Run") -> str:
    wrong = [layer for layer in run.layers if not layer.ok]
    if not wrong:
        label = style("ok", fg="green", bold=True)
        return f"{label}: {count(len(run.layers), 'layer')} ran as planned"
    label = style("mismatch", fg="red", bold=True)
    problem = printable(f"{wrong[0].name} {wrong[0].problem}")
    if len(wrong) > 1:
        problem += f" (and {count(len(wrong) - 1, 'later layer')})"
    return f"{label}: {problem}"


def render_run(run: "Run") -> str:
    """The table for a terminal, with colour codes."""
    title = f"{run.plan.name}: run in {run.dtype}"
    if run.dtype != run.plan.dtype:
        title += f", for the spec's {run.plan.dtype}"
    parts = [printable(title), grid(_HEADERS, map(_cells, run.layers), _ALIGNS)]
    if run.outputs:
        parts.append("\n".join(f"{label:18}{printable(text)}" for label, text in _totals(run)))
    return "\n\n".join([*parts, _verdict(run)])
