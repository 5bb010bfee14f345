"""Following each layer's receptive field on each input, through a whole graph."""

from collections.abc import Sequence
from typing import NamedTuple

from convplan.geometry import Dims, Shape
from convplan.graph.nodes import Node, Value
from convplan.layers.base import Layer, Reading, Reads
from convplan.planner.receptive import View, merge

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


class _Known(NamedTuple):
    views: Views
    field: ReceptiveField


_NOTHING = _Known({}, ReceptiveField())


class FieldTracker:
    """Works out the receptive field of each layer, given the layers in the graph's order."""

    def __init__(self, inputs: Sequence[Value]) -> None:
        self._known: dict[Value, _Known] = {}
        for value in inputs:
            if value.shape and value.shape.spatial_rank:
                views = {value: View.of_input(value.shape)}
                self._known[value] = _Known(views, ReceptiveField.of(views))
        self._partial: set[Value] = set()  # the tensors from which positions may have been cut
        self._one_sided: set[Value] = set()  # those behind a recurrent layer with one direction
        self._budget = _BUDGET
        self.last: Dims | None = None
        """The last field, unless positions have since been mixed in a way that was not followed."""

    def add(self, node: Node, layer: Layer, reading: Reading, y: Shape) -> ReceptiveField:
        """`reading` is what the layer's `reach` gives."""
        seeing = [value for value in node.reads if value in self._known]
        if not seeing:
            return _NOTHING.field
        stated, reading = reading, self._certain(node, reading, seeing)
        is_cut = _cuts_positions(node, y)
        if is_cut or self._partial.issuperset(seeing):
            self._partial.update(node.outputs)
        is_one_sided = not self._one_sided.isdisjoint(seeing)
        if is_one_sided or _runs_one_way(layer):
            self._one_sided.update(node.outputs)
        before = self._known[seeing[0]]
        if is_cut and is_one_sided:  # the position that saw everything may be gone
            known = _Known({x: view.unknown() for x, view in before.views.items()}, _NOTHING.field)
            self.last = None if y.spatial_rank else self.last
        elif reading is Reads.OWN_POSITION and len(node.inputs) == 1:
            known = before
        else:
            views = self._through(layer, reading, seeing, y)
            known = _Known(views, ReceptiveField.of(views))
        self._known[node.output] = known
        for value in node.outputs[1:]:
            is_alike = value.shape is not None and value.shape.spatial == y.spatial
            self._known[value] = known if is_alike else self._blurred(known.views)
        if stated is Reads.EVERYTHING and not y.spatial_rank:
            reading = stated  # pooling all positions away leaves the total as it is
        if known.field.extent or _mixes_positions(reading, known.views, y):
            self.last = known.field.extent
        elif len(seeing) > 1 and self._joins_unlike_positions(node, seeing, y):
            self.last = None
        return known.field

    def _certain(self, node: Node, reading: Reading, seeing: list[Value]) -> Reading:
        """The layer's reading, or UNKNOWN where that would claim too much of this graph."""
        if node.borrowed and any(value in self._known for value in node.borrowed.values()):
            return Reads.UNKNOWN  # its weights come from the input too
        reads_whole_axis = (
            reading is Reads.EVERYTHING if isinstance(reading, Reads) else None in reading
        )
        if not reads_whole_axis or node.type in _ALWAYS_GLOBAL:
            return reading
        # All of a part is not all of the input, and a start state is not the sequence.
        if self._partial.issuperset(seeing) or node.inputs[0] not in seeing:
            return Reads.UNKNOWN
        return reading

    def _joins_unlike_positions(self, node: Node, seeing: list[Value], y: Shape) -> bool:
        """True where a join with no field may have brought distant positions together."""
        if y.layout and not y.spatial_rank:
            return False
        if node.type in (
            "concat",
            "stack",
        ):  # heads that were each reshaped only stand side by side
            return any(self._known[value].field.extent for value in seeing) and bool(y.layout)
        return True

    def _through(self, layer: Layer, reading: Reading, seeing: list[Value], y: Shape) -> Views:
        branches: dict[Value, list[tuple[View, Shape]]] = {}
        for value in seeing:
            assert value.shape, "a layer that has a shape reads only tensors that have one"
            for origin, view in self._known[value].views.items():
                branches.setdefault(origin, []).append((view, value.shape))
        return {
            origin: self._within_budget(_view_after(layer, reading, origin, found, y))
            for origin, found in branches.items()
        }

    def _blurred(self, views: Views) -> _Known:
        blurred = {origin: view.moved(None, 0) for origin, view in views.items()}
        return _Known(blurred, _NOTHING.field)

    def _within_budget(self, view: View) -> View:
        for field in view.fields or ():
            if len(field.spans) > 64:
                self._budget -= len(field.spans)
                if self._budget < 0:
                    return view.unknown()
        return view


def _view_after(
    layer: Layer, reading: Reading, origin: Value, branches: list[tuple[View, Shape]], y: Shape
) -> View:
    """What a layer's output sees of one input, given what each tensor that it reads sees of it."""
    view, x = branches[0]
    has_whole = any(other.is_whole for other, _ in branches)
    if view.fields is None and not has_whole and origin.shape and x.batch != origin.shape.batch:
        return view  # windows of the input have become samples, so all of one is not all of it
    if not isinstance(reading, Reads):
        return view.through(reading, y)
    if reading is Reads.MOVED and len(branches) == 1:
        return view.moved(layer.spatial_sources(x, y), y.spatial_rank)
    if reading is Reads.OWN_POSITION and _stay_in_place(branches, y):
        return merge(branches, y, stretch=layer.type != "concat")
    if reading is Reads.EVERYTHING or has_whole:
        return view.whole(y.spatial_rank)
    return view.unknown()


def _runs_one_way(layer: Layer) -> bool:
    return layer.type in ("lstm", "gru", "rnn") and not vars(layer)["bidirectional"]


def _cuts_positions(node: Node, y: Shape) -> bool:
    """True where a layer may pass on only some of the positions that it gets."""
    if node.type not in ("slice", "crop", "split", "gather", "frames"):
        return False
    x = node.input_shapes[0]
    if x.layout and y.layout:
        return y.size // y.channels < x.size // x.channels
    return y.size < x.size


def _stay_in_place(branches: Sequence[tuple[View, Shape]], y: Shape) -> bool:
    """True if the result of a join has the spatial axes of each branch."""
    return bool(y.spatial_rank) and all(x.spatial_rank == y.spatial_rank for _, x in branches)


def _mixes_positions(reading: Reading, views: Views, y: Shape) -> bool:
    """True where the field has grown, or may have, so an earlier one is not the total."""
    if reading is Reads.UNKNOWN:
        return not all(view.is_whole for view in views.values())
    if reading is Reads.EVERYTHING:
        return bool(y.spatial_rank)
    return not isinstance(reading, Reads) and bool(reading)
