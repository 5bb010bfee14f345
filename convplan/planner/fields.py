"""Following each layer's receptive field on each input, through a whole graph."""

from collections.abc import Sequence
from typing import NamedTuple

from convplan.geometry import Dims, Shape
from convplan.graph.nodes import Node, Value
from convplan.layers.base import Dependence, Layer, Reads
from convplan.planner.receptive import View, merge

_CUTTING = {"slice", "crop", "split", "gather", "frames"}
_RECURRENT = {"lstm", "gru", "rnn"}

_BUDGET = 500_000
"""Positions of long patterns to follow, over all layers."""

_ALWAYS_GLOBAL = {
    "global_avg_pool", "global_max_pool", "adaptive_avg_pool", "adaptive_max_pool", "group_norm",
    "instance_norm", "softmax", "log_softmax", "dense",
}  # fmt: skip
"""These count as seeing the whole input, even behind a crop."""

Views = dict[Value, View]
"""By input: positions on two different inputs can't be compared."""


class ReceptiveField(NamedTuple):
    """What one position of a tensor sees of the input. All is None where that is not known."""

    extent: Dims | None = None
    is_global: bool = False
    strides: tuple[float | None, ...] | None = None

    @classmethod
    def of(cls, views: Views) -> "ReceptiveField":
        """On each axis, the widest field on any input."""
        if not views or not all(view.fields for view in views.values()):
            return cls()
        fields, *others = [view.fields or () for view in views.values()]
        for other in others:
            if len(other) != len(fields):
                return cls()
            fields = tuple(
                max(pair, key=lambda f: f.extent) for pair in zip(fields, other, strict=True)
            )
        strides = tuple([field.stride for field in fields])
        return cls(tuple([field.extent for field in fields]), None in strides, strides)


class Seen(NamedTuple):
    """What a tensor's positions see of the inputs."""

    views: Views
    is_partial: bool = False  # some positions may have been cut off on the way to it
    is_one_sided: bool = False  # it lies behind a recurrent layer with one direction

    @property
    def field(self) -> ReceptiveField:
        return ReceptiveField.of(self.views)

    @property
    def has_field(self) -> bool:
        return bool(self.views) and all(view.fields for view in self.views.values())


NOTHING = Seen({})


class FieldTracker:
    """Works out the receptive field of each layer, given the layers in the graph's order."""

    def __init__(self, inputs: Sequence[Value]) -> None:
        self._seen = {
            value: Seen({value: View.of_input(value.shape)})
            for value in inputs
            if value.shape and value.shape.spatial_rank
        }
        self._budget = _BUDGET
        self.last = NOTHING
        """The last field, unless positions have since been mixed in a way that was not followed."""

    def add(self, node: Node, layer: Layer, reading: Dependence, y: Shape) -> Seen:
        """`reading` is what the layer's `reach` gives."""
        sources = [value for value in node.reads if value in self._seen]
        if not sources:
            return NOTHING
        seen = self._seen[sources[0]]
        has_one_input = len(node.inputs) == 1 and not node.borrowed
        if has_one_input and reading is Reads.OWN_POSITION and node.type not in _CUTTING:
            loses_total = False
        else:
            seen, loses_total = self._after(node, layer, reading, sources, y)
        if seen.has_field:
            self.last = seen
        elif loses_total:
            self.last = NOTHING
        self._seen[node.output] = seen
        for value in node.outputs[1:]:
            is_alike = value.shape is not None and value.shape.spatial == y.spatial
            self._seen[value] = seen if is_alike else _rearranged(seen)
        return seen

    def _after(
        self, node: Node, layer: Layer, stated: Dependence, sources: list[Value], y: Shape
    ) -> tuple[Seen, bool]:
        """What the output sees, and whether an earlier field can no longer be the total."""
        before = [self._seen[value] for value in sources]
        is_partial = all(seen.is_partial for seen in before)
        is_one_sided = any(seen.is_one_sided for seen in before)
        is_cut = _cuts_positions(node, y)
        reading = _certain_reading(node, stated, sources, is_partial)
        if is_cut and is_one_sided:  # the position that saw everything may be gone
            views = {origin: view.unknown() for origin, view in before[0].views.items()}
        else:
            views = self._through(layer, reading, sources, y)
        seen = Seen(views, is_partial or is_cut, is_one_sided or _runs_one_way(layer))
        if seen.has_field:
            return seen, False
        if stated is Reads.EVERYTHING and not y.spatial_rank:
            reading = stated  # pooling all positions away leaves the total as it is
        lost_the_end = is_cut and is_one_sided and y.spatial_rank > 0
        is_mixed = _mixes_positions(reading, views, y) or _joins_distant_positions(node, before, y)
        return seen, lost_the_end or is_mixed

    def _through(self, layer: Layer, reading: Dependence, sources: list[Value], y: Shape) -> Views:
        branches: dict[Value, list[tuple[View, Shape]]] = {}
        for value in sources:
            assert value.shape, "a layer that has a shape reads only tensors that have one"
            for origin, view in self._seen[value].views.items():
                branches.setdefault(origin, []).append((view, value.shape))
        return {
            origin: self._within_budget(_view_after(layer, reading, origin, found, y))
            for origin, found in branches.items()
        }

    def _within_budget(self, view: View) -> View:
        for field in view.fields or ():
            if len(field.spans) > 64:
                self._budget -= len(field.spans)
                if self._budget < 0:
                    return view.unknown()
        return view


def _rearranged(seen: Seen) -> Seen:
    views = {origin: view.moved(None, 0) for origin, view in seen.views.items()}
    return seen._replace(views=views)


def _certain_reading(
    node: Node, stated: Dependence, sources: list[Value], is_partial: bool
) -> Dependence:
    """The layer's reading, or UNKNOWN where that would claim too much of this graph."""
    if node.borrowed and not set(sources).isdisjoint(node.borrowed.values()):
        return Reads.UNKNOWN  # its weights come from the input too
    reads_whole_axis = stated is Reads.EVERYTHING if isinstance(stated, Reads) else None in stated
    if not reads_whole_axis or node.type in _ALWAYS_GLOBAL:
        return stated
    # All of a part is not all of the input, and a start state is not the sequence.
    return Reads.UNKNOWN if is_partial or node.inputs[0] not in sources else stated


def _joins_distant_positions(node: Node, branches: list[Seen], y: Shape) -> bool:
    """True where a join that has no field may have brought distant positions together."""
    is_flat = bool(y.layout) and not y.spatial_rank
    if len(branches) < 2 or is_flat:
        return False
    if node.type in ("concat", "stack"):  # heads that were each reshaped only stand side by side
        return bool(y.layout) and any(seen.has_field for seen in branches)
    return True


def _view_after(
    layer: Layer, reading: Dependence, origin: Value, branches: list[tuple[View, Shape]], y: Shape
) -> View:
    """What a layer's output sees of one input, given what each tensor that it reads sees of it."""
    view, x = branches[0]
    has_other_batch = view.fields is None and origin.shape and x.batch != origin.shape.batch
    if has_other_batch and not any(other.is_whole for other, _ in branches):
        return view  # windows of the input have become samples, so all of one is not all of it
    if not isinstance(reading, Reads):
        return view.through(reading, y)
    if reading is Reads.MOVED and len(branches) == 1:
        return view.moved(layer.spatial_sources(x, y), y.spatial_rank)
    if reading is Reads.OWN_POSITION and _stay_in_place(branches, y):
        return merge(branches, y, stretch=layer.type != "concat")
    if reading is Reads.EVERYTHING or any(other.is_whole for other, _ in branches):
        return view.whole(y.spatial_rank)
    return view.unknown()


def _runs_one_way(layer: Layer) -> bool:
    return layer.type in _RECURRENT and not vars(layer)["bidirectional"]


def _cuts_positions(node: Node, y: Shape) -> bool:
    """True where a layer may pass on only some of the positions that it gets."""
    if node.type not in _CUTTING:
        return False
    x = node.input_shapes[0]
    if x.layout and y.layout:
        return y.size // y.channels < x.size // x.channels
    return y.size < x.size


def _stay_in_place(branches: Sequence[tuple[View, Shape]], y: Shape) -> bool:
    """True if the result of a join has the spatial axes of each branch."""
    return bool(y.spatial_rank) and all(x.spatial_rank == y.spatial_rank for _, x in branches)


def _mixes_positions(reading: Dependence, views: Views, y: Shape) -> bool:
    """True where the field has grown, or may have, so an earlier one is not the total."""
    if reading is Reads.UNKNOWN:
        return not all(view.is_whole for view in views.values())
    if reading is Reads.EVERYTHING:
        return bool(y.spatial_rank)
    return not isinstance(reading, Reads) and bool(reading)
