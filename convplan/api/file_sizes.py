"""The input sizes at which an ONNX model runs, found by reading its file again at each."""

from collections.abc import Mapping, Sequence

from convplan.api.loading import Options, apply_choices
from convplan.api.models import ReadModel
from convplan.diagnostics import CallError
from convplan.dtypes import has_fractions
from convplan.geometry import Shape
from convplan.graph.formulas import Size
from convplan.graph.graph import Graph
from convplan.graph.nodes import Value
from convplan.interop.files import read_model
from convplan.interop.inputs import GivenInputs
from convplan.sizes.scan import Fault, fault_in
from convplan.sizes.trial import Demands, Inputs
from convplan.spec.arguments import Sized


def must_be_read_again(model: ReadModel) -> bool:
    """True where the model may run at sizes that its spec refuses, for what the reader assumed."""
    if not model.path.lower().endswith(".onnx"):
        return False
    graph = model.graph
    return graph.conditions.fixed or (bool(graph.conditions.assumed) and not _pins_input(graph))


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


def file_faults(
    model: ReadModel, inputs: Inputs, demands: Demands, limits: Mapping[str, int], options: Options
) -> Fault:
    def fault(sizes: Sequence[int]) -> str | None:
        shapes = inputs.at(sizes)
        given = GivenInputs({x.name: _as_given(x, shapes[x.name]) for x in model.graph.inputs})
        try:
            graph = read_model(model.path, given)
        except CallError:
            return model.graph.inputs[0].name  # the file fixes that size
        if not graph.errors and (any(demands) or limits):
            graph = ReadModel.of("", graph, given.adds_batch_axis).graph
            apply_choices(graph, options)
        return fault_in(graph, graph.input_shapes(), demands, limits)

    return fault


def _as_given(x: Value, shape: Shape) -> Sized:
    """Token ids have a channel axis in a graph, but none in the file."""
    if shape.layout.endswith("LC") and shape.channels == 1 and not has_fractions(x.dtype):
        return Sized(shape.dims[:-1], shape.layout[:-1])
    return Sized(shape.dims, shape.layout)
