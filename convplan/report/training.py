"""The memory of a training step, in words."""

from collections import Counter

from convplan.dtypes import has_fractions
from convplan.planner.plan import Plan
from convplan.report.fold import fold
from convplan.training.peak import PARTS, TrainingMemory
from convplan.units import rounded_bytes

_OPTIMIZERS = {"adam": "Adam", "momentum": "SGD with momentum", "sgd": "SGD"}
_MOST_SHARE = 0.6
"""A block that keeps more than this is opened, since naming it would tell little."""


def assumptions(training: TrainingMemory) -> str:
    precision = training.dtype if has_fractions(training.dtype) else "float32"
    if training.settings.amp:
        precision = "mixed precision"
    return f"{_OPTIMIZERS[training.settings.optimizer]} in {precision}"


def parts(training: TrainingMemory) -> str:
    sizes = {part.replace("_", " "): getattr(training, part) for part in PARTS}
    return ", ".join(f"{name} {rounded_bytes(size)}" for name, size in sizes.items() if size)


def training_detail(plan: Plan) -> str:
    assert plan.training, "only a whole plan has totals"
    detail = f"At the peak: {parts(plan.training)}"
    if kept := sum(layer.kept_bytes for layer in plan.layers):
        detail += f". The forward pass keeps {rounded_bytes(kept)}, most in {_keepers(plan, kept)}"
    return detail


def _keepers(plan: Plan, total: int) -> str:
    """The three blocks or layers that keep the most for the backward pass."""
    kept: Counter[str] = Counter()
    for depth in range(4):
        rows = [row for row in fold(plan, depth) if not row.is_open]
        kept = Counter({row.name: sum(x.kept_bytes for x in row.layers) for row in rows})
        if max(kept.values()) <= _MOST_SHARE * total:
            break
    return ", ".join(f"{name} {size / total:.0%}" for name, size in kept.most_common(3) if size)
