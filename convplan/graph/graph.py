"""A network as a list of layers, each of which reads only what comes before it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from convplan.diagnostics import Diagnostic, LayerError
from convplan.geometry import MAX_RANK, MAX_SIZE, Dims, Shape
from convplan.graph.formulas import Conditions
from convplan.graph.nodes import NOWHERE, Node, Origin, Role, Value, shape_of
from convplan.graph.propagate import output_shapes, outputs_despite
from convplan.graph.tape import Tape, Training

if TYPE_CHECKING:
    from convplan.graph.steps import ScriptStep


class Failure(NamedTuple):
    """A shape error with what the linter needs to explain and mend it."""

    node: Node
    error: LayerError
    shapes: tuple[Shape, ...]


class Expectation(NamedTuple):
    """The sizes that a tensor is said to have, in which -1 stands for any."""

    node: Node  # where that is said: the tensor's layer, or a use of a block
    tensor: Value
    dims: Dims
    any_batch: bool


class Graph:
    """The inputs, layers and outputs of a network, and the errors met in putting it together."""

    def __init__(self, name: str = "", dtype: str = "float32") -> None:
        self.inputs: list[Value] = []
        self.nodes: list[Node] = []
        self.outputs: dict[str, Value] = {}
        self.names: dict[str, Value] = {}
        """What each path means: an input, a layer's output, or a block's or a repeat's."""
        self.name = name
        self.description = ""
        self.dtype = dtype
        """The type of the weights, and of every tensor that has no type of its own."""
        self.target: str | None = None
        """The runtime whose flash and RAM are to be worked out."""
        self.compiled: object = None
        """For a model that a target takes as it stands: what that target needs to know of it."""
        self.training = Training()
        self.tape: Tape | None = None
        """For a PyTorch model: the calls that its code makes."""
        self.step: ScriptStep | None = None
        """For a model that a script trains: the whole step, with its loss and its other models."""
        self.input_dtypes: dict[Value, str] = {}
        """The inputs that have a type of their own."""
        self.unused_params = 0
        """Learned values that a model has, but that no layer reads."""
        self.is_in_doubt = False
        """True where code was left out that could have changed the model."""
        self.conditions = Conditions()
        self.errors: list[Diagnostic] = []
        self.failures: dict[Diagnostic, Failure] = {}
        self.expectations: dict[Node, Expectation] = {}
        # Networks repeat themselves, so equal layers on equal shapes are worked out once.
        self._known_shapes: dict[tuple[int, tuple[Shape, ...]], tuple[Shape, ...]] = {}

    def add_input(
        self, name: str, shape: Shape | None, dtype: str | None = None, origin: Origin = NOWHERE
    ) -> Value:
        value = Node(name, "input", origin=origin).output
        value.role = Role.INPUT
        value.shape = shape
        value.dtype = dtype or self.dtype
        if dtype is not None:
            self.input_dtypes[value] = dtype
        self.inputs.append(value)
        self.names[name] = value
        return value

    def add(self, node: Node) -> None:
        """Append a layer, and give its outputs their shapes if all that it reads has one.

        Raises LayerError where it can't take its inputs. It is part of the graph all the same.
        """
        self.nodes.append(node)
        layer, shapes = node.layer, node.input_shapes
        if layer is None or len(shapes) < len(node.operands):
            return
        if node.borrowed and any(value.shape is None for value in node.borrowed.values()):
            return
        try:
            if node.borrowed or node.computed:
                results = _present_outputs(node)
            elif known := self._known_shapes.get(key := (id(layer), shapes)):
                results = known
            else:
                results = self._known_shapes[key] = _present_outputs(node)
        except LayerError as error:
            certain = outputs_despite(error, node, shape_of)
            for value, shape in zip(node.outputs, certain, strict=False):
                value.shape = shape
            raise
        for value, shape in zip(node.outputs, results, strict=True):
            value.shape = shape

    def explain(self, node: Node, error: LayerError, shapes: tuple[Shape, ...]) -> Diagnostic:
        """The finding for a shape error. What it came from is kept in `failures`."""
        found = node.finding(error.rule, error.message, error.key, error.help)
        self.failures[found] = Failure(node, error, shapes)
        return found

    @property
    def holds_for_one_input(self) -> bool:
        """True where nothing is known of the network at other sizes."""
        return self.conditions.fixed or any(node.type == "opaque" for node in self.nodes)

    def input_shapes(self) -> dict[str, Shape]:
        return {value.name: value.shape for value in self.inputs if value.shape}

    def values(self) -> Iterator[Value]:
        """The inputs and every layer's outputs, in order."""
        yield from self.inputs
        for node in self.nodes:
            yield from node.outputs

    def readers(self) -> dict[Value, list[Node]]:
        """For each tensor, the layers that need its values, once for each time that they do."""
        readers: dict[Value, list[Node]] = {value: [] for value in self.values()}
        for node in self.nodes:
            for value in node.reads:
                readers.setdefault(value, []).append(node)
        return readers


def _present_outputs(node: Node) -> tuple[Shape, ...]:
    outputs = output_shapes(node, shape_of)
    for shape in outputs:
        if any(size > MAX_SIZE for size in shape.dims):
            raise LayerError("too-large", "gives a size above 2^40", "type", "use smaller sizes")
        if len(shape.dims) > MAX_RANK:
            raise LayerError("too-large", f"gives over {MAX_RANK} axes", "type", "use fewer")
    return outputs
