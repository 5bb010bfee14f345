"""What each of TFLite Micro's reference kernels can run, and what it takes from the arena.

The sizes are those of its structs in a 64-bit build, as the runtime asks its allocator for them.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from convplan.targets import Unfit, refusal
from convplan.targets.tflite_micro.program import Operator, Quantisation, Tensor

Sizes = Callable[[Operator], Sequence[int]]
POINTER = 8
INT = 4

_FLOAT = ("float32",)
_FLOAT_OR_INT8 = ("float32", "int8")
_QUANTISED = ("int8", "int16")
_USUAL = ("float32", *_QUANTISED)
_WITH_INT32 = (*_USUAL, "int32")
_COMPARABLE = (*_FLOAT_OR_INT8, "int32", "int64")
_ANY = (*_WITH_INT32, "float16", "uint8", "int64", "bool")


def _nothing(operator: Operator) -> Sequence[int]:
    return ()


class DeviceKernel(NamedTuple):
    options: int = 0  # the bytes of the operator's parsed options
    state: int = 0  # the bytes that the kernel's Init keeps
    dtypes: tuple[str, ...] = _USUAL  # of the tensor that it works on
    tables: Sizes = _nothing  # what its Prepare keeps
    scratch: Sizes = _nothing  # what it needs only while it runs
    options_alignment: int = 4


def channel_tables(channels: int) -> Sequence[int]:
    """A multiplier and a shift for each channel. Convolutions keep them even for floats."""
    return [INT * channels] * 2


def _output_tables(operator: Operator) -> Sequence[int]:
    return channel_tables(operator.outputs[0].dims[-1])


def _dense_tables(operator: Operator) -> Sequence[int]:
    if operator.inputs[1].scales > 1:
        return _output_tables(operator)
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
    "CONV_2D DEPTHWISE_CONV_2D": DeviceKernel(options=28, state=80, tables=_output_tables),
    "DEPTH_TO_SPACE SPACE_TO_DEPTH": DeviceKernel(
        options=4, dtypes=_FLOAT_OR_INT8, tables=_output_shape
    ),
    "DEQUANTIZE": DeviceKernel(state=32, dtypes=(*_QUANTISED, "uint8")),
    "DIV": DeviceKernel(options=4, state=28, dtypes=(*_FLOAT_OR_INT8, "int32")),
    "ELU": DeviceKernel(state=256, dtypes=_FLOAT_OR_INT8),
    "EQUAL NOT_EQUAL": DeviceKernel(state=32, dtypes=(*_COMPARABLE, "bool")),
    "EXPAND_DIMS TRANSPOSE": DeviceKernel(),
    "FULLY_CONNECTED": DeviceKernel(
        options=32, state=72, tables=_dense_tables, options_alignment=8
    ),
    "GATHER": DeviceKernel(options=8, dtypes=_FLOAT_OR_INT8, tables=_output_shape),
    "GREATER": DeviceKernel(state=32, dtypes=(*_COMPARABLE, "int16")),
    "GREATER_EQUAL LESS LESS_EQUAL": DeviceKernel(state=32, dtypes=_COMPARABLE),
    "HARD_SWISH": DeviceKernel(state=20, dtypes=_FLOAT_OR_INT8),
    "L2_NORMALIZATION": DeviceKernel(options=4, state=4, dtypes=_FLOAT_OR_INT8),
    "LEAKY_RELU": DeviceKernel(options=4, state=24),
    "LOGISTIC TANH": DeviceKernel(state=16),
    "LOG_SOFTMAX": DeviceKernel(dtypes=_FLOAT_OR_INT8, tables=partial(_if_quantised, 40)),
    "MAXIMUM MINIMUM": DeviceKernel(dtypes=(*_WITH_INT32, "int64")),
    "MEAN SUM": DeviceKernel(options=1, state=44, scratch=_sums, options_alignment=1),
    "MIRROR_PAD": DeviceKernel(options=4, state=20, dtypes=_FLOAT_OR_INT8, scratch=_positions),
    "MUL": DeviceKernel(options=4, state=36, dtypes=_WITH_INT32),
    "PACK": DeviceKernel(options=8, dtypes=(*_WITH_INT32, "int64")),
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
    "SLICE": DeviceKernel(dtypes=(*_WITH_INT32, "bool")),
    "SOFTMAX": DeviceKernel(options=4, state=80, tables=_softmax_tables),
    "SPACE_TO_BATCH_ND": DeviceKernel(state=4, dtypes=_FLOAT_OR_INT8),
    "SPLIT SPLIT_V": DeviceKernel(options=4, dtypes=_WITH_INT32),
    "SQUARED_DIFFERENCE": DeviceKernel(state=112, dtypes=_WITH_INT32),
    "STRIDED_SLICE": DeviceKernel(options=24, state=84, dtypes=(*_WITH_INT32, "bool")),
    "SUB": DeviceKernel(options=8, state=52, dtypes=_WITH_INT32),
    "TRANSPOSE_CONV": DeviceKernel(
        options=20, state=88, tables=_output_tables, scratch=_accumulators
    ),
    "UNPACK": DeviceKernel(options=8, dtypes=_WITH_INT32),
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


# What the kernels refuse, beside the types in the table above

_DATA_POSITION = {"TRANSPOSE_CONV": 2, "SPLIT": 1}
_MOST_JOINED = 10
_MOST_AXES = {
    **dict.fromkeys(("L2_NORMALIZATION", "STRIDED_SLICE"), 4),
    **dict.fromkeys(("BATCH_TO_SPACE_ND", "SPACE_TO_BATCH_ND"), 4),
    **dict.fromkeys(("BATCH_MATMUL", "PAD", "PADV2", "SLICE", "TRANSPOSE"), 5),
    "CONCATENATION": 6,
}
_MOST_AXES_IN_FLOATS = {**_MOST_AXES, "PRELU": 4}
_COMPARISONS = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
_INPUTS_OF_ONE_TYPE = (
    "ADD", "ADD_N", "BATCH_MATMUL", "CONCATENATION", "DIV", "MAXIMUM", "MINIMUM", "MUL", "PACK",
    "SQUARED_DIFFERENCE", "SUB", *_COMPARISONS,
)  # fmt: skip
_OUTPUT_TYPES = {
    **dict.fromkeys(("ARG_MAX", "ARG_MIN", "SHAPE"), ("int32",)),
    **dict.fromkeys(_COMPARISONS, ("bool",)),
    "CAST": (*_WITH_INT32, "bool"),
    "DEQUANTIZE": _FLOAT,
}
"""Whatever the input is. Most other kernels give the type that they take."""
_CONVERSIONS = {
    ("QUANTIZE", "float32"): _QUANTISED,
    ("QUANTIZE", "int8"): (*_QUANTISED, "int32", "uint8"),
    ("QUANTIZE", "int16"): (*_QUANTISED, "int32"),
    ("QUANTIZE", "int32"): _QUANTISED,
    ("QUANTIZE", "uint8"): ("int8",),
    ("SOFTMAX", "int8"): _QUANTISED,
}
_WEIGHT_TYPES = {"float32": "float32", "int8": "int8", "int16": "int8"}
_BIAS_TYPES = {"float32": _FLOAT, "int8": ("int32",), "int16": ("int32", "int64")}


class _Setting(NamedTuple):
    """The inputs that tell an operator what to do."""

    name: str
    positions: tuple[int, ...] = (1,)
    must_be_constant: bool = True


_SETTINGS = {
    **dict.fromkeys(("ARG_MAX", "ARG_MIN"), _Setting("axes", must_be_constant=False)),
    **dict.fromkeys(("MEAN", "SUM"), _Setting("axes", must_be_constant=False)),
    **dict.fromkeys(("REDUCE_MAX", "REDUCE_MIN"), _Setting("axes", must_be_constant=False)),
    **dict.fromkeys(("PAD", "PADV2"), _Setting("amounts")),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), _Setting("sizes")),
    **dict.fromkeys(("EXPAND_DIMS", "TRANSPOSE"), _Setting("axes")),
    "BATCH_TO_SPACE_ND": _Setting("sizes", (1, 2), must_be_constant=False),
    "SPACE_TO_BATCH_ND": _Setting("sizes", (1, 2), must_be_constant=False),
    "GATHER": _Setting("positions", must_be_constant=False),
    "SPLIT": _Setting("axes", (0,)),
    "SPLIT_V": _Setting("axes", (2,)),
    "STRIDED_SLICE": _Setting("bounds", (1, 2, 3)),
}
"""These must be int32. The other kernels take int64 too, or never read their settings."""
_FUSE_NOTHING = ("CONCATENATION", "L2_NORMALIZATION")
_CLIPS = ("RELU", "RELU6", "RELU_N1_TO_1")
"""A kernel that is given any other activation runs, but leaves it out."""
_KEEP_THE_SCALE = ("AVERAGE_POOL_2D", "CONCATENATION", "MAX_POOL_2D", "REDUCE_MAX", "REDUCE_MIN")
_INT8_OUTPUTS = {"SOFTMAX": Quantisation(1 / 256, -128), "LOG_SOFTMAX": Quantisation(1 / 16, 127)}

_FIX_THE_SIZES = "convert the model with every size fixed, and with a batch size of 1"
_QUANTISE_ALL = (
    "quantise the whole model to int8, with a representative dataset, or leave all of it float32"
)
_HELP_WITHOUT_KERNEL = {
    "TILE": (
        "Keras's UpSampling2D becomes TILE; "
        'layers.Resizing(h, w, interpolation="nearest") does the same, and has a kernel'
    ),
}


def _no_kernel(operator: Operator, what: str, help: str) -> Unfit:
    """`what` reads on from the operator's name."""
    is_arithmetic_on_shapes = operator.node is None and any(
        y.dtype in ("int32", "int64") for y in operator.outputs
    )
    if is_arithmetic_on_shapes:
        help = _FIX_THE_SIZES
    needed = f"{operator.code} {what}".rstrip()
    message = f"needs {needed}, for which TFLite Micro has no kernel"
    return refusal(operator.node, "no-kernel", message, help)


def check_kernel(operator: Operator) -> None:
    """Raise Unfit unless the runtime can run the operator, and its needs are known."""
    code = operator.code
    if code in _UNMEASURED:
        message = f"needs {code}, whose use of the arena convplan does not know"
        raise refusal(operator.node, "no-device-figure", message, "measure it in the runtime")
    if code not in KERNELS:
        raise _no_kernel(operator, "", _HELP_WITHOUT_KERNEL.get(code, "replace the layer"))
    x = operator.inputs[_DATA_POSITION.get(code, 0)]
    _check_input_types(operator, x)
    _check_output_type(operator, x)
    _check_weights(operator, x)
    _check_settings(operator)
    _check_sizes(operator, x)
    _check_options(operator)
    _check_scales(operator, x)


def _check_input_types(operator: Operator, x: Tensor) -> None:
    dtypes = KERNELS[operator.code].dtypes
    if x.dtype not in dtypes:
        help = f"it takes only {', '.join(dtypes)}; use such a type, or replace the layer"
        raise _no_kernel(operator, f"on {x.dtype}", help)
    if operator.code in _INPUTS_OF_ONE_TYPE:
        for other in operator.inputs:
            if other.dtype != x.dtype:
                raise _no_kernel(operator, f"on {x.dtype} and {other.dtype}", _QUANTISE_ALL)


def _check_output_type(operator: Operator, x: Tensor) -> None:
    code = operator.code
    dtypes = _OUTPUT_TYPES.get(code) or _CONVERSIONS.get((code, x.dtype)) or (x.dtype,)
    for y in operator.outputs:
        if y.dtype in dtypes:
            continue
        help = f"from {x.dtype} it gives only {', '.join(dtypes)}; ask for such a type"
        if code in ("ARG_MAX", "ARG_MIN"):
            help = "pass output_type=tf.int32 to TensorFlow, or find the position in your own code"
        raise _no_kernel(operator, f"from {x.dtype} to {y.dtype}", help)


def _check_weights(operator: Operator, x: Tensor) -> None:
    if operator.code not in (*WEIGHTED, "PRELU"):
        return
    weights = operator.inputs[1]
    if weights.dtype != _WEIGHT_TYPES[x.dtype]:
        raise _no_kernel(operator, f"on {x.dtype} with {weights.dtype} weights", _QUANTISE_ALL)
    for bias in operator.inputs[2:]:
        if bias is not x and bias.dtype not in _BIAS_TYPES[x.dtype]:
            raise _no_kernel(operator, f"on {x.dtype} with {bias.dtype} biases", _QUANTISE_ALL)


def _check_settings(operator: Operator) -> None:
    setting = _SETTINGS.get(operator.code)
    if setting is None:
        return
    for position, x in enumerate(operator.inputs):
        if position not in setting.positions:
            continue
        if setting.must_be_constant and not x.is_constant:
            help = f"give them as plain numbers, and {_FIX_THE_SIZES}"
            raise _no_kernel(operator, f"with computed {setting.name}", help)
        if x.dtype != "int32":
            raise _no_kernel(operator, f"with {x.dtype} {setting.name}", "give them as int32")


def _check_sizes(operator: Operator, x: Tensor) -> None:
    code, inputs = operator.code, operator.inputs
    if code == "CONCATENATION" and len(inputs) > _MOST_JOINED:
        help = f"join them in steps, each of at most {_MOST_JOINED} tensors"
        raise _no_kernel(operator, f"of {len(inputs)} tensors", help)
    axes = max(len(tensor.dims) for tensor in inputs)
    most_axes = _MOST_AXES_IN_FLOATS if x.dtype == "float32" else _MOST_AXES
    if code in most_axes and axes > most_axes[code]:
        help = f"reshape its input to at most {most_axes[code]} axes, and its result back"
        raise _no_kernel(operator, f"on {axes} axes", help)
    # Only the first such operator is refused, since those behind it have the same cause.
    is_behind = any(tensor.is_misstated for tensor in inputs)
    if not is_behind and any(y.is_misstated for y in operator.outputs):
        raise _no_kernel(operator, "with a size that the file leaves free", _FIX_THE_SIZES)


def _check_options(operator: Operator) -> None:
    code, activation = operator.code, operator.activation
    if activation and (code in _FUSE_NOTHING or activation not in _CLIPS):
        help = "make the activation an operator of its own"
        if code == "CONCATENATION":
            help = "apply the activation to each tensor before they are joined"
        raise _no_kernel(operator, f"with a fused {activation}", help)
    if code == "RESIZE_BILINEAR" and operator.switches >= {"AlignCorners", "HalfPixelCenters"}:
        what = "with both align_corners and half_pixel_centers"
        raise _no_kernel(operator, what, "set only one of them")
    if operator.switches & {"EllipsisMask", "NewAxisMask", "Offset"}:
        help = "give a start and an end for every axis, and add new axes with a reshape"
        raise _no_kernel(operator, "with an ellipsis, a new axis or an offset", help)
    if "WeightsFormat" in operator.switches:
        raise _no_kernel(operator, "with shuffled weights", "convert it with the default format")


def _check_scales(operator: Operator, x: Tensor) -> None:
    code, y = operator.code, operator.outputs[0]
    if x.dtype != "int8" or y.dtype != "int8" or not y.quantisation:
        return
    alike: Sequence[Tensor] = ()
    help = "quantise the model again with TensorFlow's converter, which gives them one scale"
    if code in _KEEP_THE_SCALE:
        alike = [y, *(tensor for tensor in operator.inputs if tensor.dtype == "int8")]
    elif code == "PADV2":
        alike = [y, *operator.inputs[2:]]
    elif code == "ADD_N":
        alike, help = operator.inputs, "add the tensors two at a time"
    if not all(_have_one_scale(code, alike[0], other) for other in alike):
        raise _no_kernel(operator, "on tensors with different scales or zero points", help)
    wanted = _INT8_OUTPUTS.get(code, y.quantisation)
    if code == "LOGISTIC":
        wanted = wanted._replace(zero_point=-128)
    if y.quantisation != wanted:
        help = f"give its output the scale {wanted.scale:g} and the zero point {wanted.zero_point}"
        raise _no_kernel(operator, "with another scale or zero point than its own", help)


def _have_one_scale(code: str, a: Tensor, b: Tensor) -> bool:
    if not a.quantisation or not b.quantisation:
        return True
    tolerance = 1e-6 if code.endswith("POOL_2D") else 0
    is_close = abs(a.quantisation.scale - b.quantisation.scale) <= tolerance
    return is_close and a.quantisation.zero_point == b.quantisation.zero_point
