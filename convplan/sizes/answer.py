"""What `solve input` gives."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from convplan.geometry import Dims


class AxisSizes(NamedTuple):
    axis: str
    present: int
    rule: str
    sizes: tuple[int, ...]  # those in the range asked for
    nearest: tuple[int, ...]  # below and above the present size
    works: bool  # the present size is among them
    output: str | None  # the size of `InputSizes.output` along this axis, in terms of n


class InputSizes(NamedTuple):
    axes: tuple[AxisSizes, ...]
    proved: bool  # for all sizes; if not, only `range` was searched
    range: Dims
    independent: bool  # if not, each rule holds with the other axes at `nearest`
    nearest: Dims | None  # the working sizes nearest to the present ones; None: no solution
    combinations: tuple[Mapping[str, str], ...]  # where axes are tied: a rule for each, per way
    output: str | None
    conflicts: tuple[str, ...]
    largest: Dims | None = None  # within the limits, in the present proportions, where proved
    without_demands: "InputSizes | None" = None
    """Where no size is `exact` or gives the `same_size`: the answer without those demands."""

    def __bool__(self) -> bool:
        return self.nearest is not None

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {
            "axes": [axis._asdict() for axis in self.axes],
            "without_demands": self.without_demands.to_json() if self.without_demands else None,
        }
