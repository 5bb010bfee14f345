"""The totals of several plans, side by side."""

from collections.abc import Sequence

from convplan.planner.plan import Plan
from convplan.report.grid import as_text, grid, to_csv
from convplan.report.incomplete import field_text, total_text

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
_DEVICE_FIGURES = {"flash_bytes": "Flash bytes", "ram_bytes": "RAM bytes"}


def figures_of(plans: Sequence[Plan]) -> dict[str, str]:
    """FIGURES, and those of a target where any of the plans has one."""
    if any(plan.footprint for plan in plans):
        return FIGURES | _DEVICE_FIGURES
    return FIGURES


def total_cell(plan: Plan, key: str) -> str:
    """One of FIGURES for a table, with "at least" where it is incomplete."""
    if key == "receptive_field":
        return field_text(plan.totals)
    if getattr(plan.totals, key) is None:
        return ""
    return total_text(plan.totals, key)


def _csv_value(plan: Plan, key: str) -> str:
    return total_cell(plan, key).replace("×", "x").replace(",", "")


def _outputs(plan: Plan) -> str:
    return ", ".join(str(value.shape) for value in plan.graph.outputs.values())


def growth(old: int, new: int) -> str:
    if not old:
        return ""
    share = (new - old) / old
    if abs(share) < 0.0005:
        return "<0.1%"
    return f"{share:+,.1%}"


def render_comparison(plans: Sequence[Plan], names: Sequence[str], table_format: str) -> str:
    """A column for each plan; in CSV, a row."""
    figures = figures_of(plans)
    if table_format == "csv":
        records = (
            [name, len(plan.layers), *(_csv_value(plan, key) for key in figures)]
            for name, plan in zip(names, plans, strict=True)
        )
        return to_csv(["name", "layers", *figures], records)
    rows = [
        ["Input", *(", ".join(map(str, plan.inputs.values())) for plan in plans)],
        ["Output", *map(_outputs, plans)],
        ["Layers", *(f"{len(plan.layers):,}" for plan in plans)],
    ]
    for key, label in figures.items():
        rows.append([label, *(total_cell(plan, key) for plan in plans)])
        if key == "params" and any(p.totals.trainable_params != p.totals.params for p in plans):
            rows.append(
                ["Of those, trainable", *(total_cell(p, "trainable_params") for p in plans)]
            )
        if key == "params" and any(plan.totals.unused_params for plan in plans):
            rows.append(["Of those, unused", *(total_cell(p, "unused_params") for p in plans)])
    headers = ["Total", *(as_text(name, table_format) for name in names)]
    return grid(headers, rows, ["left", *["right"] * len(plans)], table_format)
