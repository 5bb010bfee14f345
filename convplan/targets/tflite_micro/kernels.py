"""What each of TFLite Micro's reference kernels takes from the arena, in a 64-bit build.

The sizes are those of its structs, as the runtime asks its allocator for them.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from convplan.targets import Unfit, refusal
from convplan.targets.tflite_micro.program import Operator

Sizes = Callable[[Operator], Sequence[int]]
POINTER = 8
INT = 4

_FLOAT = ("float32",)
_FLOAT_OR_INT8 = ("float32", "int8")
_QUANTISED = ("int8", "int16")
_USUAL = ("float32", *_QUANTISED)
_WITH_INT32 = (*_USUAL, "int32")
_ANY = (*_WITH_INT32, "uint8", "int64", "bool")


def _nothing(operator: Operator) -> Sequence[int]:
    return ()


class DeviceKernel(NamedTuple):
    options: int = 0  # the bytes of the operator's parsed options
    state: int = 0  # the bytes that the kernel's Init keeps
    dtypes: tuple[str, ...] = _USUAL  # of the tensor that it works on
    tables: Sizes = _nothing  # what its Prepare keeps
    scratch: Sizes = _nothing  # what it needs only while it runs
    options_alignment: int = 4


def _channel_tables(operator: Operator) -> Sequence[int]:
    """A multiplier and a shift for each channel. Convolutions keep them even for floats."""
    return [INT * operator.outputs[0].dims[-1]] * 2


def _dense_tables(operator: Operator) -> Sequence[int]:
    if operator.inputs[1].scales > 1:
        return _channel_tables(operator)
    return ()


def _output_shape(operator: Operator) -> Sequence[int]:
    """A copy that the kernel can write to."""
    return [INT * (1 + len(operator.outputs[0].dims))]


def _if_quantised(size: int, operator: Operator) -> list[int]:
    if operator.outputs[0].dtype in _QUANTISED:
        return [size]
    return []


def _softmax_tables(operator: Operator) -> Sequence[int]:
    """For int16, two look-up tables of 513 values."""
    if operator.inputs[0].dtype == "int16":
        return [2 * 513] * 2
    return ()


def _product_tables(operator: Operator) -> Sequence[int]:
    """At most: a transposed copy of each side, with its tensor and its shape."""
    tables = _if_quantised(28, operator)
    for side in operator.inputs:
        tables += [24, INT * (1 + len(side.dims)), side.bytes]
    return [*tables, *_output_shape(operator)]


def _axis_lists(operator: Operator) -> Sequence[int]:
    x, axes = operator.inputs
    return [INT * len(x.dims), INT * axes.size]


def _sums(operator: Operator) -> Sequence[int]:
    sums = _if_quantised(INT * operator.outputs[0].size, operator)
    return [*sums, *_axis_lists(operator)]


def _accumulators(operator: Operator) -> Sequence[int]:
    """A quantised transposed convolution adds up its whole output in wider numbers."""
    return _if_quantised(4 * operator.outputs[0].bytes, operator)


def _positions(operator: Operator) -> Sequence[int]:
    return [INT * len(operator.inputs[0].dims)] * 2


def _addresses(operator: Operator) -> Sequence[int]:
    return [POINTER * len(operator.inputs)]


_TABLE = {
    "ABS RSQRT RELU": DeviceKernel(state=28),
    "ADD": DeviceKernel(options=8, state=60, dtypes=_WITH_INT32),
    "ADD_N": DeviceKernel(
        dtypes=_FLOAT_OR_INT8, tables=partial(_if_quantised, 40), scratch=_addresses
    ),
    "ARG_MAX ARG_MIN": DeviceKernel(options=4, dtypes=_FLOAT_OR_INT8),
    "AVERAGE_POOL_2D MAX_POOL_2D": DeviceKernel(options=40, state=32),
    "BATCH_MATMUL": DeviceKernel(options=3, state=32, tables=_product_tables),
    "BATCH_TO_SPACE_ND": DeviceKernel(dtypes=_FLOAT_OR_INT8),
    "CAST": DeviceKernel(options=8, dtypes=(*_WITH_INT32, "bool")),
    "CEIL COS EXP FLOOR LOG NEG ROUND SIN SQRT SQUARE": DeviceKernel(dtypes=_FLOAT),
    "CONCATENATION": DeviceKernel(options=8, state=80, dtypes=(*_WITH_INT32, "int64", "bool")),
    "CONV_2D DEPTHWISE_CONV_2D": DeviceKernel(options=28, state=80, tables=_channel_tables),
    "DEPTH_TO_SPACE SPACE_TO_DEPTH": DeviceKernel(
        options=4, dtypes=_FLOAT_OR_INT8, tables=_output_shape
    ),
    "DEQUANTIZE": DeviceKernel(state=32, dtypes=(*_QUANTISED, "uint8")),
    "DIV": DeviceKernel(options=4, state=28, dtypes=_WITH_INT32),
    "ELU": DeviceKernel(state=256, dtypes=_FLOAT_OR_INT8),
    "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL": DeviceKernel(
        state=32, dtypes=(*_FLOAT_OR_INT8, "int32", "int64")
    ),
    "EXPAND_DIMS TRANSPOSE": DeviceKernel(),
    "FULLY_CONNECTED": DeviceKernel(
        options=32, state=72, tables=_dense_tables, options_alignment=8
    ),
    "GATHER": DeviceKernel(options=8, dtypes=_FLOAT_OR_INT8, tables=_output_shape),
    "HARD_SWISH": DeviceKernel(state=20, dtypes=_FLOAT_OR_INT8),
    "L2_NORMALIZATION": DeviceKernel(options=4, state=4, dtypes=_FLOAT_OR_INT8),
    "LEAKY_RELU": DeviceKernel(options=4, state=24),
    "LOGISTIC TANH": DeviceKernel(state=16),
    "LOG_SOFTMAX": DeviceKernel(dtypes=_FLOAT_OR_INT8, tables=partial(_if_quantised, 40)),
    "MAXIMUM MINIMUM SLICE": DeviceKernel(dtypes=_WITH_INT32),
    "MEAN SUM": DeviceKernel(options=1, state=44, scratch=_sums, options_alignment=1),
    "MIRROR_PAD": DeviceKernel(options=4, state=20, dtypes=_FLOAT_OR_INT8, scratch=_positions),
    "MUL": DeviceKernel(options=4, state=36, dtypes=_WITH_INT32),
    "PACK UNPACK": DeviceKernel(options=8, dtypes=_WITH_INT32),
    "PAD PADV2": DeviceKernel(state=56, dtypes=_WITH_INT32),
    "PRELU": DeviceKernel(state=28),
    "QUANTIZE": DeviceKernel(state=32, dtypes=(*_WITH_INT32, "uint8")),
    "REDUCE_MAX REDUCE_MIN": DeviceKernel(
        options=1, state=44, dtypes=_FLOAT_OR_INT8, scratch=_axis_lists, options_alignment=1
    ),
    "RELU6": DeviceKernel(state=8),
    "RESHAPE SQUEEZE": DeviceKernel(options=36, dtypes=_ANY),
    "RESIZE_BILINEAR": DeviceKernel(options=2, dtypes=_FLOAT_OR_INT8, options_alignment=1),
    "RESIZE_NEAREST_NEIGHBOR": DeviceKernel(options=2, options_alignment=1),
    "SHAPE": DeviceKernel(options=4, dtypes=_ANY),
    "SOFTMAX": DeviceKernel(options=4, state=80, tables=_softmax_tables),
    "SPACE_TO_BATCH_ND": DeviceKernel(state=4, dtypes=_FLOAT_OR_INT8),
    "SPLIT SPLIT_V": DeviceKernel(options=4, dtypes=_WITH_INT32),
    "SQUARED_DIFFERENCE": DeviceKernel(state=112, dtypes=_WITH_INT32),
    "STRIDED_SLICE": DeviceKernel(options=24, state=84, dtypes=(*_WITH_INT32, "bool")),
    "SUB": DeviceKernel(options=8, state=52, dtypes=_WITH_INT32),
    "TRANSPOSE_CONV": DeviceKernel(
        options=20, state=88, tables=_channel_tables, scratch=_accumulators
    ),
}
KERNELS = {code: kernel for codes, kernel in _TABLE.items() for code in codes.split()}

_UNMEASURED = {
    "ASSIGN_VARIABLE", "BROADCAST_ARGS", "BROADCAST_TO", "CALL_ONCE", "CUMSUM", "CUSTOM",
    "DYNAMIC_UPDATE_SLICE", "EMBEDDING_LOOKUP", "FILL", "FLOOR_DIV", "FLOOR_MOD", "GATHER_ND", "IF",
    "L2_POOL_2D", "LOGICAL_AND", "LOGICAL_NOT", "LOGICAL_OR", "READ_VARIABLE", "REDUCE_ALL",
    "REVERSE_V2", "SELECT_V2", "SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM", "VAR_HANDLE", "WHILE",
    "ZEROS_LIKE",
}  # fmt: skip
"""The runtime's other kernels."""
WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")
_DATA_POSITION = {"TRANSPOSE_CONV": 2, "SPLIT": 1}


def no_kernel(operator: Operator, what: str) -> Unfit:
    message = f"needs {what}, for which TFLite Micro has no kernel"
    return refusal(operator.node, "no-kernel", message, "replace the layer, or use another type")


def check_kernel(operator: Operator) -> None:
    """Raise Unfit unless the runtime can run the operator, and its needs are known."""
    code = operator.code
    if code in _UNMEASURED:
        message = f"needs {code}, whose use of the arena convplan does not know"
        raise refusal(operator.node, "no-device-figure", message, "measure it in the runtime")
    if code not in KERNELS:
        raise no_kernel(operator, code)
    x = operator.inputs[_DATA_POSITION.get(code, 0)]
    if x.dtype not in KERNELS[code].dtypes:
        raise no_kernel(operator, f"{code} on {x.dtype}")
    if code in WEIGHTED and (x.dtype == "float32") != (operator.inputs[1].dtype == "float32"):
        raise no_kernel(operator, f"{code} on {x.dtype} with {operator.inputs[1].dtype} weights")
    if code == "TRANSPOSE" and len(x.dims) > 5:
        raise no_kernel(operator, f"TRANSPOSE of {len(x.dims)} axes")
    if code == "GATHER" and operator.inputs[1].dtype != "int32":
        raise no_kernel(operator, f"GATHER with {operator.inputs[1].dtype} positions")
