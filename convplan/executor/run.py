"""What `run` gives."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from convplan.executor.kernels.base import Array
from convplan.executor.result import RunLayer
from convplan.planner.plan import Plan
from convplan.text import listed


@dataclass(frozen=True, repr=False, eq=False)
class Run:
    """Each layer's predicted and actual figures, and the outputs. It prints as its table."""

    plan: Plan
    dtype: str  # in which it computed
    layers: tuple[RunLayer, ...]  # they end at a kernel that failed
    outputs: Mapping[str, Array]  # in the spec's layouts; none where a kernel failed
    peak_activation_bytes: int  # as counted on the arrays
    planned_peak_bytes: int  # the plan's peak, for the types in which it computed

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        from click import unstyle

        from convplan.executor.table import render_run

        return unstyle(render_run(self))

    def __repr__(self) -> str:
        verdict = "as planned" if self.ok else "not as planned"
        return f"<Run {self.plan.name!r}: {len(self.layers)} layers, {verdict}>"

    @property
    def ok(self) -> bool:
        """Whether every layer's output and weights have the shapes that the plan gives them."""
        return all(layer.ok for layer in self.layers)

    @property
    def seconds(self) -> float:
        return sum(layer.seconds for layer in self.layers)

    @property
    def output(self) -> Array:
        """The sole output."""
        if len(self.outputs) != 1:
            raise ValueError(f"the run's outputs are {listed(self.outputs or ['missing'])}")
        return next(iter(self.outputs.values()))

    def is_finite(self, name: str) -> bool:
        return bool(np.isfinite([self.outputs[name].min(), self.outputs[name].max()]).all())

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.plan.name,
            "ok": self.ok,
            "dtype": self.dtype,
            "layers": [layer.to_json() for layer in self.layers],
            "outputs": {name: list(array.shape) for name, array in self.outputs.items()},
            "finite": all(map(self.is_finite, self.outputs)),
            "seconds": self.seconds,
            "peak_activation_bytes": self.peak_activation_bytes,
            "diagnostics": [found.to_json() for found in self.plan.diagnostics],
        }
