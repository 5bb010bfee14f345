"""The totals of several plans, side by side."""

from collections.abc import Sequence

from convplan.geometry import Dims
from convplan.planner.plan import Plan
from convplan.report.grid import as_text, grid, to_csv
from convplan.text import dims

FIGURES = {
    "params": "Parameters",
    "buffers": "Buffers",
    "macs": "MACs",
    "flops": "FLOPs",
    "weight_bytes": "Weight bytes",
    "peak_activation_bytes": "Peak activation bytes",
    "training_bytes": "Training bytes",
    "receptive_field": "Receptive field",
}
"""The label of each total."""


def figure_cell(value: int | Dims | None) -> str:
    return f"{value:,}" if isinstance(value, int) else dims(value or ())


def growth(old: int, new: int) -> str:
    if not old:
        return ""
    share = (new - old) / old
    return f"{share:+,.1%}" if abs(share) >= 0.0005 else "<0.1%"


def render_comparison(plans: Sequence[Plan], names: Sequence[str], table_format: str) -> str:
    """A column for each plan; in CSV, a row."""
    if table_format == "csv":
        values = ([getattr(plan.totals, key) for key in FIGURES] for plan in plans)
        records = (
            [name, len(plan.layers), *counts, dims(field or ()).replace("×", "x")]
            for name, plan, (*counts, field) in zip(names, plans, values, strict=True)
        )
        return to_csv(["name", "layers", *FIGURES], records)
    rows = [
        ["Input", *(", ".join(map(str, plan.inputs.values())) for plan in plans)],
        ["Output", *(", ".join(map(dims, plan.outputs.values())) for plan in plans)],
        ["Layers", *(f"{len(plan.layers):,}" for plan in plans)],
    ]
    for key, label in FIGURES.items():
        rows.append([label, *(figure_cell(getattr(plan.totals, key)) for plan in plans)])
    headers = ["Total", *(as_text(name, table_format) for name in names)]
    return grid(headers, rows, ["left", *["right"] * len(plans)], table_format)
