"""From the bytes of a .tflite file to its tensors and operators, all checked against its size."""

import struct
from typing import Any, NamedTuple

import tflite

from convplan.dtypes import BYTES_PER_VALUE
from convplan.geometry import MAX_RANK
from convplan.readers.errors import Damaged
from convplan.targets.tflite_micro.program import Operator, Program, Quantisation, Tensor

_MOST_SETTINGS = 4096
"""Longer lists of whole numbers are weights, whose values are never read."""
_MOST_OPERANDS = 4096
DECODING_ERRORS = (struct.error, TypeError, ValueError, IndexError, AttributeError, OverflowError)
"""What the library raises where an offset in the file leads astray."""


class Unreadable(Exception):
    """The file is sound, but holds something that convplan has no words for."""


def _names(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if isinstance(number, int)}


_CODES = _names(tflite.BuiltinOperator)
_TYPES = _names(tflite.TensorType)
_OPTIONS = _names(tflite.BuiltinOptions)
_ACTIVATIONS = _names(tflite.ActivationFunctionType)
_SWITCHES = (
    "AlignCorners", "HalfPixelCenters", "EllipsisMask", "NewAxisMask", "Offset", "WeightsFormat",
)  # fmt: skip


class FileTensor(Tensor):
    integers: tuple[int, ...] | None = None  # the values of a short constant, or of sizes
    number: float | None = None  # the value of a constant that has only one, unquantised
    is_variable = False
    free_axes: tuple[int, ...] = ()  # their sizes are known only when the model runs


class FileOperator(Operator):
    options: Any = None  # the library's table, if the operator has one
    custom_name = ""


class Decoded(NamedTuple):
    program: Program
    has_own_layout: bool


def decode(data: bytes) -> Decoded:
    """The main subgraph. Raises Damaged, Unreadable or one of DECODING_ERRORS."""
    if data[4:8] != b"TFL3":
        raise Damaged("it does not begin as one does")
    model = tflite.Model.GetRootAs(data)
    if not model.SubgraphsLength():
        raise Damaged("it holds no network")
    graph = model.Subgraphs(0)
    tensors = [_tensor(graph.Tensors(i), model, data) for i in range(graph.TensorsLength())]
    operators, operands = [], 0
    for index in range(graph.OperatorsLength()):
        operators.append(_operator(graph.Operators(index), model, tensors))
        operands += len(operators[-1].inputs) + len(operators[-1].outputs)
        if operands > len(data) // 4:
            raise Damaged("its operators have more operands than it has room for")
    program = Program(
        tensors=tensors,
        operators=operators,
        inputs=_picked(tensors, graph.InputsAsNumpy()),
        outputs=_picked(tensors, graph.OutputsAsNumpy()),
    )
    if not program.inputs or not program.outputs:
        raise Damaged("it has no input or no output")
    metadata = {model.Metadata(i).Name() for i in range(model.MetadataLength())}
    return Decoded(program, has_own_layout=b"OfflineMemoryAllocation" in metadata)


def _listed(vector: Any, most: int) -> list[int]:
    """The library gives 0 for a list that is left out."""
    if isinstance(vector, int):
        return []
    if len(vector) > most:
        raise Damaged(f"one of its lists has {len(vector):,} entries")
    return list(vector.tolist())


def _picked(tensors: list[FileTensor], numbers: Any) -> list[FileTensor]:
    """The number -1 stands for an optional tensor that is left out."""
    picked = _listed(numbers, _MOST_OPERANDS)
    if any(not -1 <= number < len(tensors) for number in picked):
        raise Damaged("it refers to a tensor that it does not have")
    return [tensors[number] for number in picked if number >= 0]


def _tensor(table: Any, model: Any, data: bytes) -> FileTensor:
    dtype = _TYPES.get(table.Type(), "unknown").lower()
    if dtype == "resource":
        dtype = "int32"  # the number of a variable
    if dtype not in BYTES_PER_VALUE:
        raise Unreadable(f"it has a tensor of the type {dtype}")
    dims = tuple(_listed(table.ShapeAsNumpy(), MAX_RANK))
    if any(size < 0 for size in dims) or table.Buffer() >= max(model.BuffersLength(), 1):
        raise Damaged("one of its tensors has a negative size, or no buffer")
    values = _values(model, table.Buffer(), data)
    quantisation, scales = table.Quantization(), 0
    if quantisation and quantisation.ZeroPointLength():
        scales = quantisation.ScaleLength()
    tensor = FileTensor("", dims, dtype, is_constant=len(values) > 0, scales=scales)
    tensor.is_variable = table.IsVariable()
    signature = _listed(table.ShapeSignatureAsNumpy(), MAX_RANK)
    tensor.free_axes = tuple(axis for axis, size in enumerate(signature) if size < 0)
    if scales:
        tensor.quantisation = Quantisation(quantisation.Scale(0), quantisation.ZeroPoint(0))
    if not tensor.is_constant:
        tensor.name = (table.Name() or b"")[:200].decode(errors="replace")
    elif len(values) < tensor.bytes and table.Sparsity() is None:
        raise Damaged("one of its tensors has fewer values than its shape says")
    elif dtype in ("int32", "int64") and not scales and tensor.size <= _MOST_SETTINGS:
        tensor.integers = struct.unpack_from(f"<{tensor.size}{_FORMATS[dtype]}", values)
    if tensor.is_constant and tensor.size == 1 and dtype in _FORMATS:
        tensor.number = struct.unpack_from(f"<{_FORMATS[dtype]}", values)[0]
        if scales:
            tensor.number = (tensor.number - quantisation.ZeroPoint(0)) * quantisation.Scale(0)
    return tensor


_FORMATS = {"int8": "b", "uint8": "B", "int16": "h", "int32": "i", "int64": "q", "float32": "f"}


def _values(model: Any, number: int, data: bytes) -> memoryview:
    """Without a copy. A large model keeps its values behind the tables, at an offset."""
    if not number:
        return memoryview(b"")
    buffer = model.Buffers(number)
    if buffer.Offset() > 1:
        if buffer.Offset() + buffer.Size() > len(data):
            raise Damaged("its weights lie past its end")
        return memoryview(data)[buffer.Offset() : buffer.Offset() + buffer.Size()]
    if not buffer.DataLength():
        return memoryview(b"")
    return memoryview(buffer.DataAsNumpy())


def _operator(table: Any, model: Any, tensors: list[FileTensor]) -> FileOperator:
    if table.OpcodeIndex() >= model.OperatorCodesLength():
        raise Damaged("one of its operators has no code")
    entry = model.OperatorCodes(table.OpcodeIndex())
    number = max(entry.BuiltinCode(), entry.DeprecatedBuiltinCode())
    operator = FileOperator(
        _CODES.get(number, f"OPERATOR_{number}"),
        _picked(tensors, table.InputsAsNumpy()),
        _picked(tensors, table.OutputsAsNumpy()),
    )
    operator.custom_name = (entry.CustomCode() or b"")[:200].decode(errors="replace")
    options, kind = table.BuiltinOptions(), _OPTIONS.get(table.BuiltinOptionsType(), "NONE")
    if options and kind != "NONE":
        operator.options = getattr(tflite, kind)()
        operator.options.Init(options.Bytes, options.Pos)
    if activation := _option(operator, "FusedActivationFunction"):
        operator.activation = _ACTIVATIONS.get(activation, f"ACTIVATION_{activation}")
    operator.switches = frozenset(name for name in _SWITCHES if _option(operator, name))
    return operator


def _option(operator: FileOperator, name: str) -> int:
    """0 where the operator has no such option."""
    if not hasattr(operator.options, name):
        return 0
    return int(getattr(operator.options, name)())
