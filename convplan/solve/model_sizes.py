"""The input sizes at which a model runs: proved, or found by reading it again at each."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from convplan.diagnostics import CallError
from convplan.dtypes import has_fractions
from convplan.geometry import Shape
from convplan.graph.formulas import Size
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, Value
from convplan.graph.propagate import ShapeOf, output_shapes, propagate
from convplan.network.models import ModelNetwork, apply_choices, recognised
from convplan.network.options import Choices
from convplan.readers.files import read_model
from convplan.readers.inputs import EmptyResult
from convplan.sizes.limited import within_limits
from convplan.sizes.scan import Fault, fault_in, nearest_start
from convplan.sizes.search import Found, find_sizes, varied
from convplan.sizes.trial import Demands, Inputs
from convplan.spec.arguments import Sized
from convplan.targets import DEVICE_FIGURES
from convplan.targets.tflite_micro.program import InKeras

_SMALL_SIZES = (1, 2, 3, 4, 8, 16)
"""Where a map shrinks to 1 it stretches, and where it shrinks to nothing some models go on."""


def must_be_read_again(model: ModelNetwork) -> bool:
    """True where the model may run at sizes that its spec refuses, for what the reader assumed."""
    if _has_own_figures(model):
        return True
    if model.python:
        return model.python.is_torch
    if not model.path.lower().endswith(".onnx"):
        return False
    graph = model.graph
    return graph.conditions.fixed or (bool(graph.conditions.assumed) and not _pins_input(graph))


def _has_own_figures(model: ModelNetwork) -> bool:
    """Whether a figure that has a limit is another for the model than for its spec."""
    limits = model.choices.limits
    if model.graph.tape and "training_memory" in limits:
        return True
    is_for_device = any(figure in DEVICE_FIGURES for figure in limits)
    return is_for_device and isinstance(model.graph.compiled, InKeras)


def _pins_input(graph: Graph) -> bool:
    """True where the file's own numbers tie it to the spatial sizes of its inputs."""
    pinned = [each.operands[0] for each in graph.conditions.assumed if each.operation == "=="]
    axes = {size.operands for size in pinned if isinstance(size, Size) and size.operation == "axis"}
    return all(
        (x, x.shape.layout.index(letter)) in axes
        for x in graph.inputs
        if x.shape
        for letter in x.shape.axes
    )


class ModelSizes:
    def __init__(self, model: ModelNetwork, inputs: Inputs, demands: Demands) -> None:
        self.model = model
        self.inputs = inputs
        self.demands = demands

    def faults(self, demands: Demands, limits: Mapping[str, int]) -> Fault:
        model = self.model

        def fault(sizes: Sequence[int]) -> str | None:
            # These go to the model's own process, so they are only those that the figures need.
            choices = self._choices_at(sizes)._replace(arguments={}, real_inputs=None)
            judge = partial(_fault_in_operators, choices, demands, limits)
            if model.python:
                try:
                    return model.python.fault_at(choices.inputs, judge)
                except EmptyResult:
                    return "an empty result"
            try:
                operators = read_model(model.path, choices.inputs)
            except CallError:
                return model.graph.inputs[0].name  # the file fixes that size
            return judge(operators)

        return fault

    def faults_for_a_scan(self, limits: Mapping[str, int]) -> Fault:
        """The same answers, with fewer readings where only running is asked for."""
        fault, python = self.faults(self.demands, limits), self.model.python
        if python is None or any(self.demands) or limits:
            return fault

        def reading_at(sizes: Sequence[int]) -> Graph:
            return python.read_with_formulas(self._choices_at(sizes).inputs, any_batch=False)

        return _SparingReader(fault, reading_at, self.inputs).fault

    def _choices_at(self, sizes: Sequence[int]) -> Choices:
        model, shapes = self.model, self.inputs.at(sizes)
        changed: dict[str | None, Sized]
        if model.python is None:
            changed = {x.name: _as_in_file(x, shapes[x.name]) for x in model.graph.inputs}
            return model.choices._replace(sizes=changed, batch=None)
        pairs = zip(model.choices.sizes.items(), shapes.values(), strict=True)
        changed = {name: _spelled_like(old, shape) for (name, old), shape in pairs}
        return model.choices._replace(sizes=changed)

    def proved(self, span: range, budget: int) -> Found | None:
        """The answer for all sizes, where a model in Python takes one path at all of them."""
        if self.model.python is None or _has_own_figures(self.model):
            return None
        start = nearest_start(self.faults(Demands(), {}), self.inputs, span)[0]
        if start is None:
            return None
        choices = self._choices_at(start)._replace(marked_limits={})
        spec = ModelNetwork.of_python(self.model.python, choices).as_spec()
        if "fixed_input" in spec.written.data or "conditions" in spec.written.data:
            return None
        request = spec.request._replace(expects=False)
        found = find_sizes(request, self.inputs, self.demands, budget)
        if found is None or not self._is_borne_out(found, start):
            return None
        if found.nearest and request.limits:
            return within_limits(found, request, self.inputs)
        return found

    def _is_borne_out(self, found: Found, start: Sequence[int]) -> bool:
        """Whether the model itself agrees, at the smallest sizes and around the nearest."""
        fault = self.faults(self.demands, {})
        if found.nearest is None:
            return fault(start) is not None
        for axis, (sizes, nearest) in enumerate(zip(found.sets, found.nearest, strict=True)):
            least = sizes.closest(1)
            for size in {*_SMALL_SIZES, least - 1, least, nearest - 1, nearest + 1} - {0}:
                if (fault(varied(found.nearest, axis, size)) is None) != (size in sizes):
                    return False
        return True


class _Formulas:
    """A model's graph, in which each size remembers how it was computed."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._holds_for_one_input = graph.holds_for_one_input
        self._needs = {node: node.needs for node in graph.nodes}
        # Behind a stride, neighbouring input sizes give a layer the same shapes.
        self._latest: dict[Node, tuple[list[Shape], tuple[Shape, ...]]] = {}

    def vouch_for(self, inputs: Mapping[str, Shape]) -> bool:
        """True where the model takes the same path at these inputs, and no operator fails."""
        if self._holds_for_one_input:
            return False
        shapes, failed = propagate(self._graph, inputs, outputs_of=self._outputs)
        conditions = self._graph.conditions.assumed
        return not failed and all(each.at(shapes.__getitem__) for each in conditions)

    def _outputs(self, node: Node, shape_of: ShapeOf) -> tuple[Shape, ...]:
        given = list(map(shape_of, self._needs[node]))
        if node not in self._latest or self._latest[node][0] != given:
            self._latest[node] = given, output_shapes(node, shape_of)
        return self._latest[node][1]


class _SparingReader:
    """Reads a model only at sizes that its formulas do not vouch for."""

    def __init__(
        self, fault: Fault, reading_at: Callable[[Sequence[int]], Graph], inputs: Inputs
    ) -> None:
        self._fault = fault
        self._reading_at = reading_at
        self._inputs = inputs
        self._formulas: list[_Formulas] = []
        """The first, since each axis passes through the start, and the latest."""
        # Formulas are slow to read, so the pause doubles for as long as they spare nothing.
        self._pause = 1
        self._since_reading = 0

    def fault(self, sizes: Sequence[int]) -> str | None:
        shapes = self._inputs.at(sizes)
        if any(formulas.vouch_for(shapes) for formulas in reversed(self._formulas)):
            self._pause = 1
            return None
        if fault := self._fault(sizes):
            return fault
        self._since_reading += 1
        if self._since_reading >= self._pause:
            self._formulas = [*self._formulas[:1], _Formulas(self._reading_at(sizes))]
            self._pause, self._since_reading = 2 * self._pause, 0
        return None


def _fault_in_operators(
    choices: Choices, demands: Demands, limits: Mapping[str, int], graph: Graph
) -> str | None:
    if not graph.errors and (any(demands) or limits):
        graph = apply_choices(recognised(graph, choices), choices)
    return fault_in(graph, graph.input_shapes(), demands, limits)


def _spelled_like(old: Sized, shape: Shape) -> Sized:
    """With the axes and the letters that the caller gave."""
    if old.layout and not old.layout.startswith("N"):
        shape = shape.sample
    return old._replace(dims=shape.dims[: len(old.dims)])


def _as_in_file(x: Value, shape: Shape) -> Sized:
    """Token ids have a channel axis in a graph, but none in the file."""
    if shape.layout.endswith("LC") and shape.channels == 1 and not has_fractions(x.dtype):
        return Sized(shape.dims[:-1], shape.layout[:-1])
    return Sized(shape.dims, shape.layout)
