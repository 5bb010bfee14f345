"""The Plan: every layer's shape and cost, and the totals."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from convplan.diagnostics import Diagnostic
from convplan.geometry import Dims, Shape
from convplan.graph.graph import Graph
from convplan.graph.nodes import Group, Node
from convplan.layers import Layer
from convplan.planner.fields import FieldOfView
from convplan.targets import Footprint
from convplan.training.peak import TrainingMemory, TrainingOnDemand

if TYPE_CHECKING:
    from convplan.graph.code import Place

V = TypeVar("V")
R = TypeVar("R", "Cost", "Totals")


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


class AtLeast(int):
    """A figure that is incomplete. It computes as the part that is known, and prints as a bound."""

    def __repr__(self) -> str:
        return f"at least {int(self)}"


def marked(figures: R, incomplete: Iterable[str]) -> R:
    """The record, with those of its numbers that are incomplete as AtLeast."""
    values = {name: getattr(figures, name) for name in incomplete if name in figures._fields}
    bounds: dict[str, Any] = {
        name: AtLeast(value) for name, value in values.items() if isinstance(value, int)
    }
    return figures._replace(**bounds)


class Cost(NamedTuple):
    """What one layer costs. The counts leave out the weights that it borrows."""

    weights: Mapping[str, Dims]
    params: int
    buffers: int
    param_bytes: int
    buffer_bytes: int
    macs: int
    flops: int


_JSON_KEYS = (
    "name", "type", "from", "shape", "layout", "dtype", "outputs", "weights", "params",
    "trainable_params", "buffers", "macs", "flops", "at_least", "activation_bytes", "live_bytes",
    "kept_bytes", "receptive_field", "sees_whole_input", "cumulative_stride", "weights_from",
)  # fmt: skip


class PlannedLayer(NamedTuple):
    """A layer of the graph, with its figures. `from` is a keyword, so it is also `from_`."""

    node: Node
    cost: Cost
    activation_bytes: int
    live_bytes: int  # of all tensors, while this layer runs
    seen: FieldOfView
    trainable_params: int
    lazy_training: TrainingOnDemand  # of the whole network

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def type(self) -> str:
        return self.node.type

    @property
    def from_(self) -> tuple[str, ...]:
        return tuple([value.name for value in self.node.inputs])

    @property
    def settings(self) -> Layer:
        assert self.node.layer, "only a layer with settings is planned"
        return self.node.layer

    @property
    def output(self) -> Shape:
        """The shape of its first output."""
        assert self.node.shape, "only a layer with a shape is planned"
        return self.node.shape

    @property
    def shape(self) -> Dims:
        return self.output.dims

    @property
    def layout(self) -> str:
        return self.output.layout

    @property
    def dtype(self) -> str:
        return self.node.output.dtype

    @property
    def outputs(self) -> Mapping[str, Dims]:
        """The shape of each of its outputs, by the name that `from` gives it."""
        return {value.name: value.shape.dims for value in self.node.outputs if value.shape}

    @property
    def input_shapes(self) -> tuple[Shape, ...]:
        """Those of `from`, then that of `like`."""
        return self.node.input_shapes

    @property
    def like(self) -> str | None:
        return self.node.like.name if self.node.like else None

    @property
    def parents(self) -> tuple[Group, ...]:
        """The blocks and repeats around it, outermost first."""
        return self.node.scope.groups

    @property
    def called_at(self) -> "tuple[Place, ...]":
        """For a model in Python: the calls in the user's code that lead to it, innermost first."""
        from convplan.graph.code import calls_of

        return calls_of(self.node)

    @property
    def weights(self) -> Mapping[str, Dims]:
        return self.cost.weights

    @property
    def weights_from(self) -> str | None:
        return owner.name if (owner := self.node.shares) else None

    @property
    def params(self) -> int:
        return self.cost.params

    @property
    def buffers(self) -> int:
        return self.cost.buffers

    @property
    def macs(self) -> int:
        return self.cost.macs

    @property
    def flops(self) -> int:
        return self.cost.flops

    @property
    def kept_bytes(self) -> int:
        """For the backward pass, of what no earlier layer keeps."""
        memory = self.lazy_training.memory
        return memory.kept_by.get(self.name, 0) if memory else 0

    @property
    def at_least(self) -> tuple[str, ...]:
        """The figures to which it adds more than is known."""
        return self.settings.unknown_figures()

    @property
    def receptive_field(self) -> Dims | None:
        return self.seen.field.extent

    @property
    def sees_whole_input(self) -> bool:
        """True if it does so on some axis, by way of a global operation."""
        return self.seen.field.is_global

    @property
    def cumulative_stride(self) -> tuple[float | None, ...] | None:
        return self.seen.field.strides

    def to_json(self) -> dict[str, Any]:
        return {key: _plain(getattr(self, key)) for key in _JSON_KEYS}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, PlannedLayer):
            return False
        return self.settings == other.settings and self.to_json() == other.to_json()

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((self.name, self.shape))

    def __repr__(self) -> str:
        return f"<PlannedLayer {self.name!r}: {self.type}, {self.output}>"


setattr(PlannedLayer, "from", PlannedLayer.from_)


class UnplannedLayer(NamedTuple):
    """A layer that has no shape: it failed, or it depends on one that did."""

    name: str
    type: str
    from_: tuple[str, ...]
    parents: tuple[Group, ...]
    position: int  # how many of the plan's `layers` come before it
    reached: bool  # its inputs were sound, so the fault is its own


TOTAL_OF = {
    "params": "params",
    "macs": "macs",
    "flops": "flops",
    "weight_memory": "weight_bytes",
    "activation_memory": "peak_activation_bytes",
    "training_memory": "training_bytes",
    "receptive_field": "receptive_field",
    "flash": "flash_bytes",
    "ram": "ram_bytes",
}
"""What the totals, and their `at_least`, call each figure that a limit can name."""


class Totals(NamedTuple):
    params: int
    buffers: int
    macs: int
    flops: int
    weight_bytes: int
    peak_activation_bytes: int
    peak_layer: str | None
    lazy_training: TrainingOnDemand
    receptive_field: Dims | None
    unused_params: int = 0  # the part of `params` that never runs
    at_least: tuple[str, ...] = ()  # the figures that an opaque layer leaves incomplete
    flash_bytes: int | None = None  # these two need a target
    ram_bytes: int | None = None
    in_doubt: bool = False  # they may be those of another model than the script builds
    trainable_params: int = 0

    @property
    def training_bytes(self) -> int:
        peak = self.lazy_training.peak
        return AtLeast(peak) if "training_bytes" in self.at_least else peak

    def figure(self, name: str) -> int | None:
        """A figure by the name that limits use; None where the network has none."""
        if name == "receptive_field":
            return max(self.receptive_field or (), default=None)
        total: int | None = getattr(self, TOTAL_OF[name])
        return total

    def _by_name(self) -> dict[str, Any]:
        names = ["training_bytes" if name == "lazy_training" else name for name in self._fields]
        return {name: getattr(self, name) for name in names}

    def __repr__(self) -> str:
        figures = [f"{name}={value!r}" for name, value in self._by_name().items()]
        return f"Totals({', '.join(figures)})"

    def to_json(self) -> dict[str, Any]:
        found = {name: _plain(value) for name, value in self._by_name().items()}
        if self.flash_bytes is None:
            del found["flash_bytes"], found["ram_bytes"]
        if not self.in_doubt:
            del found["in_doubt"]
        return found


@dataclass(frozen=True, repr=False)
class Plan:
    """A network's layers, shapes and costs."""

    graph: Graph = field(compare=False)
    name: str
    description: str
    dtype: str
    inputs: Mapping[str, Shape]
    layers: tuple[PlannedLayer, ...]
    outputs: Mapping[str, Dims]
    tensors: Mapping[str, str]  # for each output, block and repeat: the tensor that it means
    totals: Totals
    complete: bool  # if not, `layers` and `totals` cover only what lies before the errors
    unplanned: tuple[UnplannedLayer, ...]  # in the spec's order
    diagnostics: tuple[Diagnostic, ...] = ()
    footprint: Footprint | None = None  # on the graph's target
    refusals: tuple[Diagnostic, ...] = ()  # why a target has no footprint

    @property
    def training(self) -> TrainingMemory | None:
        """None after an error."""
        return self.totals.lazy_training.memory

    def __repr__(self) -> str:
        params = f"{self.totals.params:,} params"
        if "params" in self.totals.at_least or not self.complete:
            params = f"at least {params}"
        return f"<Plan {self.name!r}: {len(self.layers)} layers, {params}>"

    def to_json(self) -> dict[str, Any]:
        """The report's JSON, as plain dictionaries and lists."""
        return {
            "name": self.name,
            "dtype": self.dtype,
            "inputs": {
                x.name: {"shape": list(x.shape.dims), "layout": x.shape.layout, "dtype": x.dtype}
                for x in self.graph.inputs
                if x.shape
            },
            "layers": [layer.to_json() for layer in self.layers],
            "outputs": _plain(self.outputs),
            "totals": self.totals.to_json() if self.complete else None,
            "training": self.training.to_json() if self.training else None,
            **self._target_json(),
            "diagnostics": [diagnostic.to_json() for diagnostic in self.diagnostics],
        }

    def _target_json(self) -> dict[str, Any]:
        if self.footprint is None:
            return {}
        return {"target": {"name": self.graph.target, **self.footprint.to_json()}}


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, AtLeast):
        return int(value)
    if value is None or isinstance(value, int | str):
        return value
    return {key: list(item) for key, item in value.items()}
