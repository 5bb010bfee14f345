"""Reading a .tflite file into a graph, operator by operator."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from convplan.diagnostics import CallError
from convplan.dtypes import NETWORK_DTYPES
from convplan.geometry import Dims
from convplan.graph.graph import Graph
from convplan.graph.nodes import Value
from convplan.readers.errors import Damaged, NoRule
from convplan.readers.inputs import GivenInputs
from convplan.readers.tflite.decode import (
    DECODING_ERRORS,
    Decoded,
    FileOperator,
    FileTensor,
    Unreadable,
    decode,
)
from convplan.readers.tflite.operators import ACTIVATIONS, TRANSLATIONS, FileTranslator
from convplan.readers.tflite.sizes import computed_sizes
from convplan.spec.source import unreadable
from convplan.targets.tflite_micro.program import Compiled, Program, Tensor
from convplan.text import dims


def read_tflite(path: str, given: GivenInputs) -> Graph:
    """At the file's own input, the graph also keeps the file's operators, for a target."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise unreadable(path, error) from None
    try:
        return _read(decode(data), given, Path(path).stem, len(data))
    except CallError:
        raise  # about the caller's input; it is a ValueError too
    except Unreadable as error:
        raise CallError(f"{path} can't be read: {error}") from None
    except Damaged as error:
        reason = str(error)
    except DECODING_ERRORS:
        reason = "it is cut short, or its tables are damaged"
    raise CallError(f"{path} is not a sound TensorFlow Lite model: {reason}")


def _read(decoded: Decoded, given: GivenInputs, name: str, file_bytes: int) -> Graph:
    program = decoded.program
    own = _Reading(program, name, GivenInputs({})).graph()
    if own.errors:
        raise Damaged(own.errors[0].message)
    own.compiled = Compiled(program, own.dtype, file_bytes, decoded.has_own_layout)
    if not given.sizes and given.batch is None:
        return own
    reading = _Reading(program, name, given)
    if reading.is_at_own_size:
        graph = reading.graph()
        graph.compiled = own.compiled
        return graph
    if own.conditions.fixed:
        sizes = ", ".join(dims(x.dims) for x in program.inputs)
        raise CallError(f"{name} has sizes written into its operators, so it takes only {sizes}")
    return reading.graph()


def _network_dtype(program: Program) -> str:
    """The type that most of the computed values have."""
    values: Counter[str] = Counter()
    for operator in program.operators:
        for y in operator.outputs:
            if y.dtype not in NETWORK_DTYPES:
                continue
            if operator.code == "DEQUANTIZE":
                values.setdefault(y.dtype, 0)  # it is chosen only where nothing else is computed
            else:
                values[y.dtype] += y.size
    if not values:
        return "float32"
    return values.most_common(1)[0][0]


def _correct(y: Tensor, found: Dims, code: str) -> None:
    """Where a size is left free, the file has a 1 in its place."""
    assert isinstance(y, FileTensor)
    stated = list(y.dims)
    if len(stated) == len(found):
        for axis in y.free_axes:
            stated[axis] = found[axis]
    if tuple(stated) != found:
        raise Damaged(f"its {code} gives {dims(found)}, but it says {dims(y.dims)}")
    y.dims, y.is_misstated = found, True


class _Reading:
    def __init__(self, program: Program, name: str, given: GivenInputs) -> None:
        self.program = program
        self.builder = FileTranslator(name, _network_dtype(program))
        self.is_at_own_size = True
        names = [x.name.removeprefix("serving_default_").removesuffix(":0") for x in program.inputs]
        given.check_names(names)
        for position, (x, own_name) in enumerate(zip(program.inputs, names, strict=True)):
            layout = {2: "NC", 3: "NLC", 4: "NHWC"}.get(len(x.dims), "")
            found = given.declared(own_name, position == 0, x.dims, layout)
            self.is_at_own_size &= found.dims == x.dims
            label = own_name if len(names) > 1 else "input"
            self.builder.values[x] = self.builder.model_input(label, found, x.dtype)

    def graph(self) -> Graph:
        builder = self.builder
        for operator in self.program.operators:
            assert isinstance(operator, FileOperator)
            self.translate(operator)
            if builder.graph.errors:
                return builder.finish([builder.graph.nodes[-1].output])
        graph = builder.finish([builder.value(y) for y in self.program.outputs])
        for x, value in zip(self.program.inputs, graph.inputs, strict=True):
            x.name = value.name
        return graph

    def translate(self, operator: FileOperator) -> None:
        builder = self.builder
        computed = [x for x in operator.inputs if not x.is_constant]
        reads_sizes = operator.code == "SHAPE" or (computed and builder.shapes.issuperset(computed))
        if reads_sizes and all(y.dtype in ("int32", "int64") for y in operator.outputs):
            for y in operator.outputs:
                assert isinstance(y, FileTensor)
                y.integers = computed_sizes(operator)
                builder.shapes.add(y)
            return
        if operator.code == "DEQUANTIZE" and not computed:
            builder.stored_as[operator.outputs[0]] = operator.inputs[0]
            return
        try:
            if operator.code not in TRANSLATIONS or operator.activation not in (None, *ACTIVATIONS):
                raise NoRule
            made = TRANSLATIONS[operator.code](builder, operator, *operator.inputs)
        except NoRule:
            made = builder.opaque(operator)
        results: Sequence[Value] = [made] if isinstance(made, Value) else made
        if builder.graph.errors or not operator.outputs:
            return
        operator.node = operator.node or results[0].producer
        for y, value in zip(operator.outputs, results, strict=True):
            if self.is_at_own_size and value.shape and value.shape.dims != y.dims:
                _correct(y, value.shape.dims, operator.code)
            if len(results) == 1:
                y.name = operator.node.name
            else:
                y.name = value.name
            if value.dtype != y.dtype:
                value = builder.layer("cast", [value], to=y.dtype)
            builder.values[y] = value
