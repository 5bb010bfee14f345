"""The graphs of a search's candidates. Those that differ only in the input's size share one."""

from collections.abc import Mapping
from typing import Any

from convplan.diagnostics import CallError, LayerError, SpecError
from convplan.geometry import Shape
from convplan.graph.formulas import Unavailable
from convplan.planner.expand import expand
from convplan.planner.expansion import Expansion, Request
from convplan.planner.inputs import changed_input, declared_input, declared_inputs
from convplan.spec.expressions import names_in
from convplan.spec.model import Spec

_MOST_KEPT_LAYERS = 20_000


class CandidateGraphs:
    """Expands a spec for one candidate after another, with its `expect` keys left unchecked."""

    def __init__(self, request: Request) -> None:
        self._request = request._replace(expects=False)
        self._size_vars = _size_vars(request.spec)
        self._kept: dict[str, Expansion] = {}  # by the values of the other vars

    def graph(self, values: Mapping[str, Any]) -> Expansion:
        """The graph at these values of the vars. It holds only until the next call."""
        request = self._request._replace(vars={**self._request.vars, **values})
        sizes = {name: value for name, value in values.items() if name in self._size_vars}
        if not sizes:
            return expand(request)
        # Unlike ==, a value's spelling tells true from 1.
        key = repr({name: value for name, value in values.items() if name not in sizes})
        graph = self._kept.pop(key, None)
        if graph is None or not _resize(graph, request, sizes):
            graph = expand(request)
        kept_layers = sum(len(kept.nodes) for kept in self._kept.values())
        if kept_layers < _MOST_KEPT_LAYERS and _can_resize(graph, request):
            self._kept[key] = graph
        return graph


def _size_vars(spec: Spec) -> set[str]:
    """The vars that decide nothing but the inputs' sizes."""
    network = spec.network
    tables: list[Any] = [network.vars, *network.layers]
    for block in spec.blocks.values():
        tables += [block.vars, *block.layers]
    for table in (network.input, *network.inputs.values()):
        if isinstance(table, dict):
            tables.append({key: value for key, value in table.items() if key != "shape"})
    mentioned = {
        name
        for table in tables
        if isinstance(table, dict)
        for value in table.values()
        for name in names_in(value)
    }
    if "shape" in mentioned or network.conditions:
        return set()  # the layers, or whether the spec holds at all, follow the sizes
    return network.vars.keys() - mentioned


def _can_resize(graph: Expansion, request: Request) -> bool:
    """Whether the layers' own rules are all that there is to check at another size."""
    if graph.errors or graph.lost_values or graph.conditions.fixed:
        return False
    if graph.request.batch != request.batch:
        return False
    return not any(node.borrowed or node.weights_in_use for node in graph.nodes)


def _resize(graph: Expansion, request: Request, sizes: Mapping[str, Any]) -> bool:
    """Take new input sizes through a graph. If False, it is spoilt, and must be expanded anew."""
    graph.request = request
    graph.vars.update(sizes)
    before = {value: value.shape for value in graph.values()}
    inputs = declared_inputs(request.spec.network)
    nodes, graph.nodes = graph.nodes, []
    try:
        for value, (name, (raw, at)) in zip(graph.inputs, inputs.items(), strict=True):
            value.shape = changed_input(name, declared_input(name, raw, at, graph.vars), request)
        for node in nodes:
            graph.add(node)
    except (CallError, LayerError, SpecError, Unavailable):
        return False
    return all(_expands_alike(shape, value.shape) for value, shape in before.items())


def _expands_alike(old: Shape | None, new: Shape | None) -> bool:
    """Without `shape()`, an expansion reads only a tensor's axes and its channels."""
    if old is None or new is None:
        return False
    if old.layout != new.layout or len(old.dims) != len(new.dims):
        return False
    return old.channels == new.channels
