"""The remedy of another input size, from the search that `solve input` makes."""

from collections.abc import Sequence

from convplan.diagnostics import SpecError
from convplan.graph.graph import Graph
from convplan.lint.changes import Cause, Remedy, SetInput
from convplan.planner.expansion import Expansion, Request
from convplan.sizes.search import Found, find_sizes
from convplan.sizes.trial import Demands, Inputs
from convplan.spec.model import Spec
from convplan.text import dims, listed

_BUDGET = 15_000
"""Layers that the search may pass, so that help stays quick."""
_LARGEST_NETWORK = 3000


class WorkingSizes:
    """The input sizes at which a whole network is sound."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.inputs = Inputs.of(graph)
        self.found = self._search()

    def _search(self) -> Found | None:
        graph, inputs = self.graph, self.inputs
        if not inputs.axes or len(inputs.shapes) < len(graph.inputs):
            return None
        if len(graph.nodes) > _LARGEST_NETWORK:
            return None
        try:
            request = _request_for(graph)
            found = find_sizes(request, inputs, Demands(), _BUDGET)
        except SpecError:
            return None
        if found is not None:
            return found
        from convplan.sizes.scan import SpecFaults, scan_sizes

        # Where there is no proof, the few sizes around the present one are tried.
        size, reach = inputs.axes[-1].size, min(_BUDGET // 10 // (len(graph.nodes) + 20), 32)
        span = range(max(size - reach, 1), size + reach + 1)
        return scan_sizes(SpecFaults(request, inputs, Demands()), inputs, span)

    @property
    def nearest(self) -> list[int] | None:
        return self.found.nearest if self.found else None

    def changes_for(self, sizes: Sequence[int]) -> tuple[SetInput, ...]:
        shapes = self.inputs.at(sizes)
        changes = (SetInput(tensor, shapes[tensor.name]) for tensor in self.graph.inputs)
        return tuple(change for change in changes if change.shape != change.tensor.shape)

    def remedy(self) -> Remedy | None:
        if self.found is None or self.nearest is None or not self._changed_axes():
            return None
        return Remedy(Cause.INPUT_SIZE, self.changes_for(self.nearest), sizes=self._in_words())

    def are_only_smaller(self) -> bool:
        """True if, along some axis, nothing as large as the present size works."""
        assert self.found, "there are sizes that work"
        sizes = [axis.size for axis in self.inputs.axes]
        sets = self.found.sets
        return any(sets[i].around(sizes[i])[-1:] < [sizes[i]] for i in self._changed_axes())

    def _changed_axes(self) -> list[int]:
        pairs = zip(self.inputs.axes, self.nearest or (), strict=False)
        return [index for index, (axis, size) in enumerate(pairs) if size != axis.size]

    def _in_words(self) -> str:
        found, axes = self.found, self.inputs.axes
        assert found, "there are sizes that work"
        assert found.nearest, "there are sizes that work"
        if found.searched:
            return dims(found.nearest)
        alike: dict[tuple[str, int], list[int]] = {}
        for index in self._changed_axes():
            alike.setdefault((found.sets[index].rule, found.nearest[index]), []).append(index)
        parts = []
        for group in alike.values():
            sizes = found.sets[group[0]]
            where = f"along {listed(axes[index].label for index in group)}"
            if len(group) == len(axes) > 1:
                where = "a side"
            around = sizes.around(axes[group[0]].size)
            if len(around) > 1 or sizes.is_periodic:
                parts.append(f"{listed(around, 'or')} {where} (sizes that work: {sizes.rule})")
            else:
                parts.append(f"{sizes.rule} {where}")
        return " and ".join(parts)


def _request_for(graph: Graph) -> Request:
    """The search expands a spec, since sizes may decide what the graph is."""
    if isinstance(graph, Expansion):
        return graph.request._replace(limits={})
    from convplan.spec.describe import describe

    return Request(Spec(describe(graph)))
