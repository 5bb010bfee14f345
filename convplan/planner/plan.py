"""The Plan: every layer's shape and cost, and the totals."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from convplan.diagnostics import Diagnostic
from convplan.geometry import Dims, Shape
from convplan.layers import Layer
from convplan.planner.graph import Group

V = TypeVar("V")


class FrozenDict(Mapping[str, V]):
    """Unlike a mapping proxy, it can be pickled, so a plan can cross to another process."""

    def __init__(self, items: dict[str, V]) -> None:
        self._items = items

    def __getitem__(self, key: str) -> V:
        return self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(frozenset(self._items.items()))

    def __repr__(self) -> str:
        return repr(self._items)


class PlannedLayer(NamedTuple):
    """An expanded layer. `from` is a Python keyword, so the attribute is also spelled `from_`."""

    name: str
    type: str
    from_: tuple[str, ...]
    shape: Dims
    layout: str
    weights: Mapping[str, Dims]
    params: int  # 0 where `weights_from` names the layer that counts them
    buffers: int
    macs: int
    flops: int
    activation_bytes: int
    live_bytes: int  # of all tensors, while this layer runs
    receptive_field: Dims | None
    sees_whole_input: bool  # on some axis, by way of a global operation
    cumulative_stride: tuple[float | None, ...] | None
    weights_from: str | None
    like: str | None
    settings: Layer
    input_shapes: tuple[Shape, ...]  # of `from`, then of `like`
    parents: tuple[Group, ...]  # the blocks and repeats around it, outermost first

    @property
    def output(self) -> Shape:
        return Shape(self.shape, self.layout)

    def to_json(self) -> dict[str, Any]:
        fields = zip(self._fields[: self._fields.index("like")], self, strict=False)
        return {key.rstrip("_"): _plain(value) for key, value in fields}


setattr(PlannedLayer, "from", PlannedLayer.from_)


class UnplannedLayer(NamedTuple):
    """A layer that has no shape: it failed, or it depends on one that did."""

    name: str
    type: str
    from_: tuple[str, ...]
    parents: tuple[Group, ...]
    position: int  # how many of the plan's `layers` come before it
    reached: bool  # its inputs were sound, so the fault is its own


class Totals(NamedTuple):
    params: int
    buffers: int
    macs: int
    flops: int
    weight_bytes: int
    peak_activation_bytes: int
    peak_layer: str | None
    training_bytes: int
    receptive_field: Dims | None

    def figure(self, name: str) -> int | None:
        """A figure by the name that limits use; None where the network has none."""
        return {
            "params": self.params,
            "macs": self.macs,
            "flops": self.flops,
            "weight_memory": self.weight_bytes,
            "activation_memory": self.peak_activation_bytes,
            "receptive_field": max(self.receptive_field or (), default=None),
        }[name]

    def to_json(self) -> dict[str, Any]:
        return {key: _plain(value) for key, value in self._asdict().items()}


@dataclass(frozen=True, repr=False)
class Plan:
    name: str
    description: str
    dtype: str
    inputs: Mapping[str, Shape]
    layers: tuple[PlannedLayer, ...]
    outputs: Mapping[str, Dims]
    tensors: Mapping[
        str, str
    ]  # for each output, block and repeat: the layer or input that it means
    totals: Totals
    complete: bool  # if not, `layers` and `totals` cover only what lies before the errors
    unplanned: tuple[UnplannedLayer, ...]  # in the spec's order
    diagnostics: tuple[Diagnostic, ...] = ()

    def __repr__(self) -> str:
        return f"<Plan {self.name!r}: {len(self.layers)} layers, {self.totals.params:,} params>"

    def to_json(self) -> dict[str, Any]:
        """The report's JSON, as plain dictionaries and lists."""
        return {
            "name": self.name,
            "dtype": self.dtype,
            "inputs": {
                k: {"shape": list(x.dims), "layout": x.layout} for k, x in self.inputs.items()
            },
            "layers": [layer.to_json() for layer in self.layers],
            "outputs": _plain(self.outputs),
            "totals": self.totals.to_json() if self.complete else None,
            "diagnostics": [diagnostic.to_json() for diagnostic in self.diagnostics],
        }


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(value)
    if value is None or isinstance(value, int | str):
        return value
    return {key: list(item) for key, item in value.items()}
