"""What a run found at one layer: the plan's figures beside the actual ones."""

from typing import Any, NamedTuple

from convplan.geometry import Dims


class RunLayer(NamedTuple):
    name: str
    type: str
    predicted: Dims
    actual: Dims | None  # None where its kernel failed
    predicted_params: int
    actual_params: int | None
    flops: int
    seconds: float  # in its quickest pass
    problem: str | None  # how it differs from the plan; it reads on from the layer's name

    @property
    def ok(self) -> bool:
        return self.problem is None

    def to_json(self) -> dict[str, Any]:
        fields = self._asdict() | {"predicted": list(self.predicted), "ok": self.ok}
        if self.actual is not None:
            fields["actual"] = list(self.actual)
        return fields
