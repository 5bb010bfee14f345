"""The input sizes at which a PyTorch model runs: proved, or found by reading it at each."""

from collections.abc import Mapping, Sequence
from functools import partial

from convplan.api.loading import Options, apply_choices, load, make_request
from convplan.api.models import ReadModel
from convplan.api.python_models import PythonModel
from convplan.graph.graph import Graph
from convplan.interop.inputs import EmptyResult, GivenInputs
from convplan.sizes.limited import within_limits
from convplan.sizes.scan import Fault, fault_in, nearest_start
from convplan.sizes.search import Found, find_sizes, varied
from convplan.sizes.trial import Demands, Inputs
from convplan.spec.arguments import Sized

_SMALL_SIZES = (1, 2, 3, 4, 8, 16)
"""Where a map shrinks to 1 it stretches, and where it shrinks to nothing some models go on."""


def _fault_in_operators(
    adds_batch_axis: bool,
    demands: Demands,
    limits: Mapping[str, int],
    choices: Options,
    graph: Graph,
) -> str | None:
    if not graph.errors and (any(demands) or limits):
        graph = ReadModel.of("", graph, adds_batch_axis).graph
        apply_choices(graph, choices)
    return fault_in(graph, graph.input_shapes(), demands, limits)


class ModelSizes:
    def __init__(
        self, model: ReadModel, inputs: Inputs, demands: Demands, options: Options
    ) -> None:
        assert model.python, "only a model in Python can be read again"
        assert model.given, "such a model keeps its inputs"
        self.python: PythonModel = model.python
        self.given: GivenInputs = model.given
        self.inputs = inputs
        self.demands = demands
        self.options = options

    def _given_at(self, sizes: Sequence[int]) -> GivenInputs:
        """The caller's inputs, spelled as they were, at other sizes."""
        changed: dict[str | None, Sized] = {}
        shapes = self.inputs.at(sizes).values()
        for (name, old), shape in zip(self.given.sizes.items(), shapes, strict=True):
            lacks_batch = old.layout and not old.layout.startswith("N")
            dims = shape.sample.dims if lacks_batch else shape.dims
            changed[name] = Sized(dims[: len(old.dims)], old.layout)
        return self.given._replace(sizes=changed)

    def faults(self, demands: Demands, limits: Mapping[str, int]) -> Fault:
        def fault(sizes: Sequence[int]) -> str | None:
            given = self._given_at(sizes)
            choices: Options = {
                "dtype": self.options.get("dtype"),
                "target": self.options.get("target"),
            }
            judge = partial(_fault_in_operators, given.adds_batch_axis, demands, limits, choices)
            try:
                return self.python.fault_at(given, judge)
            except EmptyResult:
                return "an empty result"

        return fault

    def proved(self, span: range, budget: int) -> Found | None:
        """The answer for all sizes, where the model takes one path at all of them."""
        start = nearest_start(self.faults(Demands(), {}), self.inputs, span)[0]
        if start is None:
            return None
        source = load(ReadModel.of_python(self.python, self._given_at(start)), self.options)
        if "fixed_input" in source.data or "conditions" in source.data:
            return None
        request = make_request(source, self.options)._replace(expects=False)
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
