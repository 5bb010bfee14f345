"""Writing .tflite files operator by operator, and asking TFLite Micro about them."""

import os
import re
import tempfile

import flatbuffers
import numpy as np
from tflite_micro.python.tflite_micro import runtime
from tflite_micro.tensorflow.lite.micro.python import schema_py_generated as schema

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
RELU, RELU6 = schema.ActivationFunctionType.RELU, schema.ActivationFunctionType.RELU6


class File:
    """Tensors are known by their numbers. The last operator's outputs are the model's."""

    def __init__(self, dtype="int8"):
        self.dtype = dtype
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.operators, self.graph.inputs = [], [], []
        self.model = schema.ModelT()
        self.model.version, self.model.subgraphs = 3, [self.graph]
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []

    def tensor(self, shape, dtype=None, *, scale=1 / 256, zero=-128, scales=1, axis=0):
        dtype = dtype or self.dtype
        tensor = schema.TensorT()
        tensor.name, tensor.shape = f"t{len(self.graph.tensors)}", list(shape)
        tensor.type = getattr(schema.TensorType, dtype.upper())
        if scales and dtype not in ("float32", "float16", "bool"):
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale = [scale] * scales
            tensor.quantization.zeroPoint = [zero if dtype == "int8" else 0] * scales
            tensor.quantization.quantizedDimension = axis
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, *shape, dtype=None):
        self.graph.inputs.append(self.tensor(shape, dtype))
        return self.graph.inputs[-1]

    def sizes(self, length):
        return self.tensor([length], "int32", scales=0)

    def free(self, shape, *axes):
        """A tensor as the converter writes one of which some sizes are not fixed."""
        number = self.tensor([1 if axis in axes else n for axis, n in enumerate(shape)])
        signature = [-1 if axis in axes else n for axis, n in enumerate(shape)]
        self.graph.tensors[number].shapeSignature = signature
        return number

    def constant(self, array, **quantisation):
        number = self.tensor(array.shape, array.dtype.name, zero=0, **quantisation)
        buffer = schema.BufferT()
        buffer.data = np.frombuffer(array.tobytes(), np.uint8)
        self.graph.tensors[number].buffer = len(self.model.buffers)
        self.model.buffers.append(buffer)
        return number

    def integers(self, values):
        return self.constant(np.array(values, "int32"), scales=0)

    def weights(self, *shape, axis=0, per_channel=True):
        """A kernel and its bias. `axis` is that of the filters."""
        scales = shape[axis] if per_channel else 1
        is_float = self.dtype == "float32"
        kernel = np.ones(shape, "float32" if is_float else "int8")
        bias = np.ones(
            shape[axis], {"float32": "float32", "int8": "int32"}.get(self.dtype, "int64")
        )
        return [
            self.constant(kernel, scales=scales, axis=axis),
            self.constant(bias, scales=scales, scale=1 / 256**2),
        ]

    def add(self, code, inputs, outputs, options=None, **fields):
        """`outputs` is a shape, or a list of tensors. Returns the first of them."""
        if isinstance(outputs, tuple):
            outputs = [self.tensor(outputs)]
        known = schema.OperatorCodeT()
        known.builtinCode = getattr(schema.BuiltinOperator, code)
        known.deprecatedBuiltinCode = min(known.builtinCode, 127)
        operator = schema.OperatorT()
        operator.opcodeIndex = len(self.model.operatorCodes)
        operator.inputs, operator.outputs = list(inputs), outputs
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")()
            for field, value in fields.items():
                assert hasattr(operator.builtinOptions, field)
                setattr(operator.builtinOptions, field, value)
        self.model.operatorCodes.append(known)
        self.graph.operators.append(operator)
        self.graph.outputs = outputs
        return outputs[0]

    def save(self, path):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        path.write_bytes(builder.Output())
        return path


def interpreter(path, arena_size=1_000_000):
    return runtime.Interpreter.from_file(str(path), arena_size=arena_size)


def starts(path, arena_size):
    try:
        interpreter(path, arena_size)
    except RuntimeError:
        return False
    return True


def runs(path):
    """Some kernels refuse a type only when they are invoked."""
    try:
        interpreter(path).invoke()
    except RuntimeError:
        return False
    return True


def arena_bytes(path, arena_size=1_000_000):
    """What the runtime says that it uses. It prints that from C++, to standard error."""
    with tempfile.TemporaryFile() as printed:
        standard_error = os.dup(2)
        os.dup2(printed.fileno(), 2)
        try:
            interpreter(path, arena_size).print_allocations()
        finally:
            os.dup2(standard_error, 2)
            os.close(standard_error)
        printed.seek(0)
        return int(re.search(rb"allocation total (\d+)", printed.read())[1])


_MAP = (1, 6, 8, 4)
_STEP = {"strideH": 1, "strideW": 1}
_POOL = {"filterHeight": 2, "filterWidth": 2, "strideH": 2, "strideW": 2, "padding": VALID}


def _plain(code, options=None, operands=1, **fields):
    return lambda f, x: f.add(code, [x] * operands, _MAP, options, **fields)


def _with(code, settings, shape, options=None, **fields):
    """An operator whose further inputs are lists of whole numbers."""
    return lambda f, x: f.add(code, [x, *map(f.integers, settings)], shape, options, **fields)


def _compare(code):
    return lambda f, x: f.add(code, [x, x], [f.tensor(_MAP, "bool")])


def _halves(f):
    return [f.tensor((1, 6, 8, 2)), f.tensor((1, 6, 8, 2))]


def _dense(per_channel):
    return lambda f, x: f.add(
        "FULLY_CONNECTED",
        [x, *f.weights(5, 192, per_channel=per_channel)],
        (1, 5),
        "FullyConnected",
    )


def _transposed(f, x):
    kernel, bias = f.weights(5, 3, 3, 4)
    inputs = [f.integers([1, 12, 16, 5]), kernel, x, bias]
    return f.add("TRANSPOSE_CONV", inputs, (1, 12, 16, 5), "TransposeConv", strideH=2, strideW=2)


_MARGINS = [[0, 0], [1, 2], [0, 1], [0, 0]]
_UNARY = "ABS HARD_SWISH LOGISTIC RELU RELU6 RSQRT TANH ELU"
FLOAT_ONLY = ["CEIL", "COS", "EXP", "FLOOR", "LOG", "NEG", "ROUND", "SIN", "SQRT", "SQUARE"]

OPERATORS = {
    **{code: _plain(code) for code in [*_UNARY.split(), *FLOAT_ONLY]},
    **{code: _plain(code, code.title(), 2) for code in ["ADD", "SUB", "MUL", "DIV"]},
    **{code: _plain(code, None, 2) for code in ["MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"]},
    **{code: _compare(code) for code in ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL"]},
    **{code: _compare(code) for code in ["GREATER", "GREATER_EQUAL"]},
    **{
        code: _with(code, [[1, 2]], (1, 4), "Reducer")
        for code in ["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"]
    },
    **{
        code: _with(code, [], (1, 3, 4, 4), "Pool2D", **_POOL)
        for code in ["MAX_POOL_2D", "AVERAGE_POOL_2D"]
    },
    "ADD_N": _plain("ADD_N", None, 3),
    "ARG_MAX": lambda f, x: f.add(
        "ARG_MAX", [x, f.integers(3)], [f.tensor((1, 6, 8), "int32", scales=0)], "ArgMax"
    ),
    "BATCH_MATMUL": lambda f, x: f.add(
        "BATCH_MATMUL", [x, x], (1, 6, 8, 8), "BatchMatMul", adjY=True
    ),
    "BATCH_MATMUL by weights": lambda f, x: f.add(
        "BATCH_MATMUL", [x, f.constant(np.ones((4, 7), f.dtype))], (1, 6, 8, 7), "BatchMatMul"
    ),
    "SPACE_TO_BATCH_ND": _with("SPACE_TO_BATCH_ND", [[2, 2], [[0, 0]] * 2], (4, 3, 4, 4)),
    "BATCH_TO_SPACE_ND": _with("BATCH_TO_SPACE_ND", [[1, 1], [[0, 0]] * 2], _MAP),
    "CONCATENATION": lambda f, x: f.add(
        "CONCATENATION", [x, x], (1, 6, 8, 8), "Concatenation", axis=3
    ),
    "CONV_2D": lambda f, x: f.add(
        "CONV_2D", [x, *f.weights(5, 3, 3, 4)], (1, 4, 6, 5), "Conv2D", padding=VALID, **_STEP
    ),
    "DEPTHWISE_CONV_2D": lambda f, x: f.add(
        "DEPTHWISE_CONV_2D",
        [x, *f.weights(1, 3, 3, 8, axis=3)],
        (1, 6, 8, 8),
        "DepthwiseConv2D",
        depthMultiplier=2,
        fusedActivationFunction=RELU6,
        **_STEP,
    ),
    "DEPTH_TO_SPACE": _with("DEPTH_TO_SPACE", [], (1, 12, 16, 1), "DepthToSpace", blockSize=2),
    "SPACE_TO_DEPTH": _with("SPACE_TO_DEPTH", [], (1, 3, 4, 16), "SpaceToDepth", blockSize=2),
    "DEQUANTIZE": lambda f, x: f.add("DEQUANTIZE", [x], [f.tensor(_MAP, "float32")]),
    "QUANTIZE": lambda f, x: f.add("QUANTIZE", [x], [f.tensor(_MAP, "int8")]),
    "CAST": lambda f, x: f.add("CAST", [x], [f.tensor(_MAP, "int32", scales=0)]),
    "EXPAND_DIMS": _with("EXPAND_DIMS", [1], (1, 1, 6, 8, 4)),
    "FULLY_CONNECTED": _dense(per_channel=False),
    "FULLY_CONNECTED by channel": _dense(per_channel=True),
    "GATHER": _with("GATHER", [[0, 2]], (1, 2, 8, 4), "Gather", axis=1),
    "L2_NORMALIZATION": _plain("L2_NORMALIZATION", "L2Norm"),
    "LEAKY_RELU": _plain("LEAKY_RELU", "LeakyRelu", alpha=0.25),
    "LOG_SOFTMAX": lambda f, x: f.add("LOG_SOFTMAX", [x], [f.tensor(_MAP, scale=1 / 16, zero=127)]),
    "MIRROR_PAD": _with("MIRROR_PAD", [_MARGINS], (1, 9, 9, 4), "MirrorPad"),
    "PACK": lambda f, x: f.add("PACK", [x, x], (1, 2, 6, 8, 4), "Pack", valuesCount=2, axis=1),
    "PAD": _with("PAD", [_MARGINS], (1, 9, 9, 4)),
    "PADV2": _with("PADV2", [_MARGINS], (1, 9, 9, 4)),
    "PRELU": lambda f, x: f.add("PRELU", [x, f.constant(np.ones((1, 1, 4), f.dtype))], _MAP),
    "RESHAPE": _with("RESHAPE", [[1, -1]], (1, 192)),
    "RESIZE_BILINEAR": _with(
        "RESIZE_BILINEAR", [[12, 16]], (1, 12, 16, 4), "ResizeBilinear", halfPixelCenters=True
    ),
    "RESIZE_NEAREST_NEIGHBOR": _with(
        "RESIZE_NEAREST_NEIGHBOR", [[12, 16]], (1, 12, 16, 4), "ResizeNearestNeighbor"
    ),
    "SHAPE": lambda f, x: f.add("SHAPE", [x], [f.tensor([4], "int32", scales=0)], "Shape"),
    "SLICE": _with("SLICE", [[0, 1, 0, 0], [1, 3, -1, 4]], (1, 3, 8, 4)),
    "SOFTMAX": _plain("SOFTMAX", "Softmax", beta=1.0),
    "SPLIT": lambda f, x: f.add("SPLIT", [f.integers(3), x], _halves(f), "Split", numSplits=2),
    "SPLIT_V": lambda f, x: f.add(
        "SPLIT_V", [x, f.integers([2, 2]), f.integers(3)], _halves(f), "SplitV", numSplits=2
    ),
    "SQUEEZE": _with("SQUEEZE", [], (6, 8, 4), "Squeeze", squeezeDims=[0]),
    "STRIDED_SLICE": _with(
        "STRIDED_SLICE",
        [[0, 1, 2, 0], [0, -1, 3, 0], [1, 2, 1, 1]],
        (1, 2, 4),
        "StridedSlice",
        endMask=0b1001,
        shrinkAxisMask=0b0100,
    ),
    "TRANSPOSE": _with("TRANSPOSE", [[0, 3, 1, 2]], (1, 4, 6, 8)),
    "TRANSPOSE_CONV": _transposed,
    "UNPACK": lambda f, x: f.add(
        "UNPACK", [x], [f.tensor((1, 6, 8)) for _ in range(4)], "Unpack", num=4, axis=3
    ),
}
"""For each case, what adds its operator to a file, behind a 1×6×8×4 input."""


def single(case, dtype):
    file = File(dtype)
    OPERATORS[case](file, file.input(*_MAP))
    return file


def upsampler():
    """Keras's UpSampling2D((1, 2)) and a convolution, converted with a free batch size."""
    file = File("float32")
    x = file.input(*_MAP)
    y = file.add("EXPAND_DIMS", [x, file.integers(3)], [file.free((1, 6, 8, 1, 4), 0)])
    y = file.add("TILE", [y, file.integers([1, 1, 1, 2, 1])], [file.free((1, 6, 8, 2, 4), 0)])
    shape = file.add("SHAPE", [x], [file.sizes(4)], "Shape")
    bounds = map(file.integers, ([0], [2], [1]))
    lead = file.add("STRIDED_SLICE", [shape, *bounds], [file.sizes(2)], "StridedSlice")
    parts = [lead, file.integers([16, 4])]
    shape = file.add("CONCATENATION", parts, [file.sizes(4)], "Concatenation")
    y = file.add("RESHAPE", [y, shape], [file.free((1, 6, 16, 4), 0, 1)])
    inputs = [y, *file.weights(5, 3, 3, 4)]
    file.add("CONV_2D", inputs, [file.free((1, 6, 16, 5), 0, 1)], "Conv2D", **_STEP)
    return file


def classifier():
    """A convolution, a depthwise one with a shortcut around it, a mean and a dense layer."""
    file, shape = File("int8"), (1, 8, 8, 8)
    keys = {"strideH": 2, "strideW": 2, "fusedActivationFunction": RELU}
    x = file.input(1, 16, 16, 3)
    x = file.add("CONV_2D", [x, *file.weights(8, 3, 3, 3)], shape, "Conv2D", **keys)
    inputs = [x, *file.weights(1, 3, 3, 8, axis=3)]
    y = file.add("DEPTHWISE_CONV_2D", inputs, shape, "DepthwiseConv2D", depthMultiplier=1, **_STEP)
    x = file.add("ADD", [x, y], shape, "Add")
    x = file.add("MEAN", [x, file.integers([1, 2])], (1, 8), "Reducer")
    x = file.add("FULLY_CONNECTED", [x, *file.weights(3, 8)], (1, 3), "FullyConnected")
    file.add("SOFTMAX", [x], (1, 3), "Softmax", beta=1.0)
    return file
