"""Following each layer's receptive field on each input, through a whole graph."""

from collections.abc import Sequence
from typing import NamedTuple

from convplan.geometry import Dims, Shape
from convplan.graph.nodes import Node, Value
from convplan.layers.base import Dependence, Layer, Reads
from convplan.planner.receptive import Coverage, merge

_BUDGET = 500_000
"""Positions of long patterns to follow, over all layers."""

Coverages = dict[Value, Coverage]
"""By input: positions on two different inputs can't be compared."""


class ReceptiveField(NamedTuple):
    """What one position of a tensor sees of the input. All is None where that is not known."""

    extent: Dims | None = None
    is_global: bool = False
    strides: tuple[float | None, ...] | None = None

    @classmethod
    def of(cls, coverages: Coverages) -> "ReceptiveField":
        """On each axis, the widest field on any input."""
        if not coverages or not all(coverage.fields for coverage in coverages.values()):
            return cls()
        fields, *others = [coverage.fields or () for coverage in coverages.values()]
        for other in others:
            if len(other) != len(fields):
                return cls()
            fields = tuple(
                max(pair, key=lambda f: f.extent) for pair in zip(fields, other, strict=True)
            )
        strides = tuple([field.stride for field in fields])
        return cls(tuple([field.extent for field in fields]), None in strides, strides)


class FieldOfView(NamedTuple):
    """What a tensor's positions see of the inputs."""

    coverages: Coverages
    is_partial: bool = False  # some positions may have been cut off on the way to it
    is_one_sided: bool = False  # it lies behind a recurrent layer with one direction

    @property
    def field(self) -> ReceptiveField:
        return ReceptiveField.of(self.coverages)

    @property
    def has_field(self) -> bool:
        """True if its field is known on every input that leads to it."""
        for coverage in self.coverages.values():
            if not coverage.fields:
                return False
        return bool(self.coverages)


NOTHING = FieldOfView({})


class FieldTracker:
    """Works out the receptive field of each layer, given the layers in the graph's order."""

    def __init__(self, inputs: Sequence[Value]) -> None:
        self._seen = {
            value: FieldOfView({value: Coverage.of_input(value.shape)})
            for value in inputs
            if value.shape and value.shape.spatial_rank
        }
        self._budget = _BUDGET
        self.last = NOTHING
        """The last field, unless positions have since been mixed in a way that was not followed."""

    def add(self, node: Node, layer: Layer, dependence: Dependence, y: Shape) -> FieldOfView:
        """`dependence` is what the layer's `reach` gives."""
        sources = [value for value in node.reads if value in self._seen]
        if not sources:
            return NOTHING
        seen = self._seen[sources[0]]
        loses_total = False
        if not _passes_field_on(node, dependence, seen):
            seen, loses_total = self._after(node, layer, dependence, sources, y)
        if seen.has_field:
            self.last = seen
        elif loses_total:
            self.last = NOTHING
        self._seen[node.output] = seen
        for value in node.outputs[1:]:
            if value.shape is not None and value.shape.spatial == y.spatial:
                self._seen[value] = seen
            else:
                self._seen[value] = _rearranged(seen)
        return seen

    def _after(
        self, node: Node, layer: Layer, stated: Dependence, sources: list[Value], y: Shape
    ) -> tuple[FieldOfView, bool]:
        """What the output sees, and whether an earlier field can no longer be the total."""
        before = [self._seen[value] for value in sources]
        is_partial = all(seen.is_partial for seen in before)
        is_one_sided = any(seen.is_one_sided for seen in before)
        is_cut = _cuts_positions(node, y)
        dependence = _certain_dependence(node, stated, sources, is_partial)
        if is_cut and is_one_sided:  # the position that saw everything may be gone
            coverages = {
                network_input: coverage.unknown()
                for network_input, coverage in before[0].coverages.items()
            }
        else:
            coverages = self._through(layer, dependence, sources, y)
        seen = FieldOfView(coverages, is_partial or is_cut, is_one_sided or layer.runs_one_way)
        if seen.has_field:
            return seen, False
        if stated is Reads.EVERYTHING and not y.spatial_rank:
            dependence = stated  # pooling all positions away leaves the total as it is
        lost_the_end = is_cut and is_one_sided and y.spatial_rank > 0
        is_mixed = _mixes_positions(dependence, coverages, y)
        return seen, lost_the_end or is_mixed or _joins_distant_positions(node, before, y)

    def _through(
        self, layer: Layer, dependence: Dependence, sources: list[Value], y: Shape
    ) -> Coverages:
        branches: dict[Value, list[tuple[Coverage, Shape]]] = {}
        for value in sources:
            assert value.shape, "a layer that has a shape reads only tensors that have one"
            for network_input, coverage in self._seen[value].coverages.items():
                branches.setdefault(network_input, []).append((coverage, value.shape))
        return {
            network_input: self._within_budget(
                _coverage_after(layer, dependence, network_input, found, y)
            )
            for network_input, found in branches.items()
        }

    def _within_budget(self, coverage: Coverage) -> Coverage:
        for field in coverage.fields or ():
            if len(field.spans) > 64:
                self._budget -= len(field.spans)
                if self._budget < 0:
                    return coverage.unknown()
        return coverage


def _passes_field_on(node: Node, dependence: Dependence, seen: FieldOfView) -> bool:
    """True for a layer such as a norm or a 1×1 convolution, which sees just what its input does."""
    if len(node.inputs) != 1 or node.borrowed or node.kind.cuts:
        return False
    if isinstance(dependence, Reads):
        return dependence is Reads.OWN_POSITION
    for reach in dependence:
        if reach is None or not reach.is_own_position:
            return False
    for coverage in seen.coverages.values():
        for field in coverage.fields or ():
            if len(field.spans) > 1:
                return False  # a pattern is followed in full, and counts towards the budget
    return bool(dependence) and seen.has_field


def _rearranged(seen: FieldOfView) -> FieldOfView:
    coverages = {
        network_input: coverage.moved(None, 0) for network_input, coverage in seen.coverages.items()
    }
    return seen._replace(coverages=coverages)


def _certain_dependence(
    node: Node, stated: Dependence, sources: list[Value], is_partial: bool
) -> Dependence:
    """The layer's dependence, or UNKNOWN where that would claim too much of this graph."""
    if node.borrowed and not set(sources).isdisjoint(node.borrowed.values()):
        return Reads.UNKNOWN  # its weights come from the input too
    if not _reads_whole_axis(stated) or node.kind.is_global:
        return stated
    # All of a part is not all of the input, and a start state is not the sequence.
    if is_partial or node.inputs[0] not in sources:
        return Reads.UNKNOWN
    return stated


def _reads_whole_axis(dependence: Dependence) -> bool:
    if isinstance(dependence, Reads):
        return dependence is Reads.EVERYTHING
    return None in dependence


def _joins_distant_positions(node: Node, branches: list[FieldOfView], y: Shape) -> bool:
    """True where a join that has no field may have brought distant positions together."""
    is_flat = bool(y.layout) and not y.spatial_rank
    if len(branches) < 2 or is_flat:
        return False
    if node.type in ("concat", "stack"):  # heads that were each reshaped only stand side by side
        return bool(y.layout) and any(seen.has_field for seen in branches)
    return True


def _coverage_after(
    layer: Layer,
    dependence: Dependence,
    network_input: Value,
    branches: list[tuple[Coverage, Shape]],
    y: Shape,
) -> Coverage:
    """What a layer's output sees of one input, given what each tensor that it reads sees of it."""
    coverage, x = branches[0]
    has_other_batch = (
        coverage.fields is None and network_input.shape and x.batch != network_input.shape.batch
    )
    if has_other_batch and not any(other.is_whole for other, _ in branches):
        return coverage  # windows of the input have become samples, so all of one is not all of it
    if not isinstance(dependence, Reads):
        return coverage.through(dependence, y)
    if dependence is Reads.MOVED and len(branches) == 1:
        return coverage.moved(layer.spatial_sources(x, y), y.spatial_rank)
    if dependence is Reads.OWN_POSITION and _stay_in_place(branches, y):
        return merge(branches, y, stretch=layer.type != "concat")
    if dependence is Reads.EVERYTHING or any(other.is_whole for other, _ in branches):
        return coverage.whole(y.spatial_rank)
    return coverage.unknown()


def _cuts_positions(node: Node, y: Shape) -> bool:
    """True where a layer may pass on only some of the positions that it gets."""
    if not node.kind.cuts:
        return False
    x = node.input_shapes[0]
    if x.layout and y.layout:
        return y.size // y.channels < x.size // x.channels
    return y.size < x.size


def _stay_in_place(branches: Sequence[tuple[Coverage, Shape]], y: Shape) -> bool:
    """True if the result of a join has the spatial axes of each branch."""
    return bool(y.spatial_rank) and all(x.spatial_rank == y.spatial_rank for _, x in branches)


def _mixes_positions(dependence: Dependence, coverages: Coverages, y: Shape) -> bool:
    """True where the field has grown, or may have, so an earlier one is not the total."""
    if dependence is Reads.UNKNOWN:
        return not all(coverage.is_whole for coverage in coverages.values())
    if dependence is Reads.EVERYTHING:
        return bool(y.spatial_rank)
    return not isinstance(dependence, Reads) and bool(dependence)
