"""The operators that TensorFlow's converter makes of a network in its export to Keras."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from convplan.geometry import Dims, Pair, Shape
from convplan.graph.dtypes import assign_dtypes
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, Value, shape_of
from convplan.layers import activation, axes, conv, dense, merge, norm, pool, reshape, resize
from convplan.layers.base import Layer, as_tuple
from convplan.layers.indexing import Split
from convplan.layers.reductions import Reduce
from convplan.layers.sliding import Sliding
from convplan.passes.lower.basics import NodeTest, fix_sizes, name_weights, split_activations
from convplan.passes.lower.devices import SHUFFLES, finite_pool_pads, in_device_kinds
from convplan.passes.lower.layout import move_channels
from convplan.passes.lower.pads import explicit_pads, is_padded, margins, pool_margins
from convplan.passes.lower.pads import transposed_margins as cut_margins
from convplan.passes.lower.weights import reads_its_weights, separate_weights
from convplan.targets import Unfit, check_each, refusal
from convplan.targets.tflite_micro.emitter import Draft, Emitter
from convplan.targets.tflite_micro.program import Tensor


class Converted(NamedTuple):
    """A file's operators, which do not have their order yet."""

    producers: dict[Tensor, Draft]
    inputs: list[Tensor]
    outputs: list[Tensor]


_WITHOUT_KERNEL = {
    "gelu": "GELU",
    "lrn": "LOCAL_RESPONSE_NORMALIZATION",
    "tile": "TILE",
    "top_k": "TOPK_V2",
    "power": "POW",
    "sign": "SIGN",
    "atan2": "ATAN2",
    "reduce_product": "REDUCE_PROD",
    "reduce_any": "REDUCE_ANY",
    **{kind: f"TensorFlow's {kind}" for kind in ("erf", "tan", "asin", "acos", "sinh", "cosh")},
}
_CHECK_THE_FILE = "convert the model, and check the .tflite file with this target"
_DTYPES = {"float32": "float32", "int8": "int8", "uint8": "int8"}
"""The converter quantises to int8, which takes the same room as uint8."""

# A tensor's name joins those of the operations behind it, each "MODEL/LAYER/OPERATION;".
_MODEL_NAME = len("functional_100_1/")
_LAYER_NUMBER = len("_100_1/")
_OPERATION_NAME = len("convolution;")
_KERAS_NAMES = {
    "batch_norm": "batch_normalization_",
    "conv": "conv2d",
    "depthwise_conv": "depthwise_conv2d",
    "conv_transpose": "conv2d_transpose/conv",
    "global_avg_pool": "global_average_pooling2d",
    "global_max_pool": "global_max_pooling2d",
    "avg_pool": "average_pooling2d",
}
_USUAL_KERAS_NAME = "activation"


def no_figure(node: Node | None, what: str, help: str = _CHECK_THE_FILE) -> Unfit:
    message = f"{what}, for which convplan has no sound figure on TFLite Micro"
    return refusal(node, "no-device-figure", message, help)


def _no_kernel(node: Node, what: str) -> Unfit:
    message = f"{what}, for which TFLite Micro has no kernel"
    return refusal(node, "no-kernel", message, "use another kind of layer")


def check_layers(graph: Graph) -> None:
    """Raise Unfit, with every layer that can't be converted."""
    if graph.dtype not in _DTYPES:
        raise no_figure(None, f"is {graph.dtype}", "use --dtype int8 or --dtype float32")
    check_each((*(x.producer for x in graph.inputs), *graph.nodes), _check_layer)


def _check_layer(node: Node) -> None:
    layer = node.layer
    for kind in (node.type, node.kind.ends_in):
        if kind in _WITHOUT_KERNEL:
            raise _no_kernel(node, f"needs {_WITHOUT_KERNEL[kind]}")
        if kind not in (*_RULES, *SHUFFLES, "split", "input"):
            raise no_figure(node, f"uses {kind}")
    if node.output.dtype not in _DTYPES:
        raise no_figure(node, f"gives {node.output.dtype}")
    if reads_its_weights(node):
        raise no_figure(node, "takes its weights from other tensors")
    if isinstance(layer, Sliding | resize.Upsample | pool.AdaptivePool):
        rank = node.input_shapes[0].spatial_rank
        if rank > 2:
            raise _no_kernel(node, f"is a 3D {node.type}")
    if isinstance(layer, Sliding) and (obstacle := _window_obstacle(layer, node.input_shapes[0])):
        raise no_figure(node, obstacle)


def _window_obstacle(layer: Sliding, x: Shape) -> str | None:
    """What Keras has no layer for."""
    windows = layer.windows(x)
    is_dilated = any(window.dilation > 1 for window in windows)
    if is_dilated and isinstance(layer, conv.ConvTranspose | pool.Pool):
        return f"is a dilated {layer.type}"
    if is_dilated and any(window.stride > 1 for window in windows):
        return "has both a stride and a dilation"
    if isinstance(layer, conv.ConvTranspose) and layer.groups > 1:
        return "is a conv_transpose in groups"
    return None


def _equals_same(layer: Sliding, x: Shape) -> bool:
    """Whether its windows lie where those of "same" do."""
    for window, n in zip(layer.windows(x), x.spatial, strict=True):
        same = window._replace(padding="same", ceil_mode=False)
        if (window.pads(n)[0], window.output(n)) != (same.pads(n)[0], same.output(n)):
            return False
    return True


def pads_itself_in_export(node: Node) -> bool:
    """False where the file gets a PAD before a layer's operator, or a crop behind it."""
    layer, x = node.layer, node.input_shapes[0]
    assert isinstance(layer, Sliding)
    if isinstance(layer, conv.ConvTranspose):
        same = [window._replace(padding="same").trims() for window in layer.windows(x)]
        return cut_margins(layer, x) == same and all(before == after for before, after in same)
    if isinstance(layer, pool.Pool):
        if is_padded(pool_margins(layer, x).zeros):
            return False
    elif getattr(layer, "padding_mode", "zeros") != "zeros":
        return False
    return _equals_same(layer, x)


def pads_itself_by_hand(node: Node) -> bool:
    """Where padding in numbers is a ZeroPadding layer. Only a 2D convolution takes that in."""
    is_merged = isinstance(node.layer, conv.Convolution) and node.input_shapes[0].spatial_rank == 2
    return pads_itself_in_export(node) and (
        is_merged or getattr(node.layer, "padding", None) == "same"
    )


def _activates_before_crop(node: Node) -> bool:
    """The activations that Keras knows by name are arguments of its layer."""
    layer = node.layer
    return isinstance(layer, conv.ConvTranspose) and layer.activation not in ("leaky_relu", "prelu")


def convert(source: Graph, pads_itself: NodeTest = pads_itself_in_export) -> Converted:
    """Raises Unfit. The graph must have passed `check_layers`."""
    return Converter(lowered(source, pads_itself)).run()


def lowered(source: Graph, pads_itself: NodeTest) -> Graph:
    graph = finite_pool_pads(fix_sizes(name_weights(source)), pads_itself)
    graph = explicit_pads(split_activations(graph, _activates_before_crop), pads_itself)
    if any(map(_activates_before_crop, graph.nodes)):
        graph = split_activations(graph)
    if any(node.borrowed for node in graph.nodes):
        graph = separate_weights(graph, can_share=lambda node, owner: True)
    graph = in_device_kinds(move_channels(graph, channels_first=False))
    assign_dtypes(graph)
    return graph


class Converter(Emitter):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph.inputs[0].producer)
        self.graph = graph
        joins = [node for node in graph.nodes if node.type in ("concat", "maximum")]
        self.scale_setters = {_source_of_scale(x): node for node in joins for x in node.inputs}
        self.rescaled = {
            _source_of_scale(x)
            for node in joins
            for x in node.inputs
            if x.producer.type in _KEEP_THE_SCALE
            and _source_of_scale(x).producer.type in _FIX_THE_SCALE
        }
        """Tensors of a fixed scale that reach a concat through other layers. All read a copy."""

    def run(self) -> Converted:
        graph, tensors = self.graph, dict[Value, Tensor]()
        readers = {value: len(nodes) for value, nodes in graph.readers().items()}
        for value in graph.outputs.values():
            readers[value] += 1
        for node in (*(x.producer for x in graph.inputs), *graph.nodes):
            self.node = node
            layer_name = _KERAS_NAMES.get(node.type, _USUAL_KERAS_NAME)
            self.name_bytes = (
                max(_MODEL_NAME, len(graph.name) + len("_1/"))
                + max(len(layer_name) + _LAYER_NUMBER, len(node.name) + len("_1/"))
                + _OPERATION_NAME
            )
            if node.layer is None:
                made = [self.tensor(self.dims, self.dtype)]
            elif isinstance(node.layer, Split):
                made = self.split(node.layer, tensors[node.inputs[0]])
            elif node.type in _RULES and not reads_its_weights(node):
                rule = getattr(self, _RULES[node.type])
                made = [rule(node.layer, *(tensors[x] for x in node.inputs))]
            else:
                raise no_figure(node, f"uses {node.type}")
            for value, y in zip(node.outputs, made, strict=True):
                if value in self.rescaled and y.dtype == "int8":
                    y = self.in_another_scale(y)
                tensors[value] = y
                self.readers[y] = self.readers.get(y, 1) + readers[value] - 1
        return Converted(
            producers=self.producers,
            inputs=[tensors[x] for x in graph.inputs],
            outputs=[tensors[y] for y in graph.outputs.values()],
        )

    @property
    def dims(self) -> Dims:
        """Of the output of the layer that is being converted."""
        return shape_of(self.node.output).dims

    @property
    def dtype(self) -> str:
        return _DTYPES[self.node.output.dtype]

    # Layers with weights

    def as_image(self, x: Tensor) -> Tensor:
        """A sequence is an image of one row."""
        return self.reshape(x, as_image_dims(x.dims))

    def weighted(self, code: str, inputs: list[Tensor], dims: Dims, name_bytes: int) -> Tensor:
        y = self.add(code, inputs, dims, self.dtype, names=3)
        self.producers[y].name_bytes += name_bytes
        return y

    def kernel(self, layer: Layer, x: Tensor, channels: int) -> Tensor:
        dims = self.node.arrays()["kernel"]
        is_whole = layer.dtype_of_weight("kernel", self.graph.dtype) in ("int8", "uint8")
        if len(dims) == 3:
            dims = (1, *dims)
        if is_whole:  # a shared kernel may be quantised anew for each use
            return self.weights(dims, "int8", channels)
        kernel = self.weights(dims, x.dtype, channels)
        # It is shared only if it takes in no factor of its input.
        if self.without_scaling(x, is_padded=False)[0] is x:
            kernel.made_of = [self.node.shares or self.node]
        return kernel

    def convolution(self, layer: conv.Convolution, x: Tensor) -> Tensor:
        if not isinstance(layer, conv.ConvTranspose):
            is_same = layer.padding == "same" or is_padded(
                margins(layer, self.node.input_shapes[0])
            )
            return self.plain_convolution(layer, x, is_same)
        dims = as_image_dims(self.dims)
        shape, x = self.output_shape(x, dims), self.as_image(x)
        y = self.weighted("TRANSPOSE_CONV", [shape, self.kernel(layer, x, dims[-1]), x], dims, 0)
        self.producers[y].inputs.append(self.bias(y))
        return self.reshape_back(y, self.dims)

    def output_shape(self, x: Tensor, dims: Dims) -> Tensor:
        """What tells a transposed convolution on `x` the shape of its result."""
        return self.settings(dims)

    def plain_convolution(self, layer: conv.Convolution, x: Tensor, is_same: bool) -> Tensor:
        dims = as_image_dims(self.dims)
        x = self.as_image(x)
        kernel = self.kernel(layer, x, dims[-1])
        x, name_bytes = self.without_scaling(x, is_same)
        if is_same and layer.padding != "same":
            name_bytes += self.name_bytes  # of the PAD that it took in
        code = "DEPTHWISE_CONV_2D" if layer.type == "depthwise_conv" else "CONV_2D"
        y = self.weighted(code, [x, kernel], dims, name_bytes)
        self.producers[y].inputs.append(self.bias(y))
        return self.reshape_back(y, self.dims)

    def dense(self, layer: dense.Dense, x: Tensor) -> Tensor:
        unscaled, name_bytes = self.without_scaling(x, is_padded=False)
        kernel = self.kernel(layer, x, layer.units)
        y = self.weighted("FULLY_CONNECTED", [unscaled, kernel], self.dims, name_bytes)
        if layer.bias or unscaled is not x:
            self.producers[y].inputs.append(self.bias(y))
        return y

    def batch_norm(self, layer: norm.BatchNorm, x: Tensor) -> Tensor:
        channels = x.dims[-1]
        return self.by_constant("ADD", self.by_constant("MUL", x, channels), channels, names=2)

    def scale(self, layer: norm.Scale, x: Tensor) -> Tensor:
        y = self.by_constant("MUL", x, x.dims[-1])
        if layer.bias:
            y = self.by_constant("ADD", y, x.dims[-1])
        return y

    def rescale(self, layer: norm.Rescale, x: Tensor) -> Tensor:
        for code, constants, neutral in (("MUL", layer.scale, 1), ("ADD", layer.offset, 0)):
            numbers = as_tuple(constants)
            if any(number != neutral for number in numbers):
                x = self.by_constant(code, x, len(numbers))
        return x

    def held(self, layer: Layer) -> Tensor:
        return self.tensor(self.dims, self.dtype, is_constant=True)

    # Activations

    def plain_function(self, layer: Layer, x: Tensor) -> Tensor:
        return self.function(_FUNCTIONS[layer.type], x)

    def relu(self, layer: Layer, x: Tensor) -> Tensor:
        """It fuses with the last step of a hardswish or a prelu, which then stays in pieces."""
        source = x
        while moved := self.made_for_one(source, "RESHAPE"):
            source = moved.inputs[0]
        if self.made_for_one(source, "PRELU"):
            raise no_figure(self.node, f"is a {layer.type} straight after a prelu")
        if hardswish := self.made_for_one(source, "HARD_SWISH"):
            y = hardswish.inputs[0]
            self.readers[y] = self.readers.get(y, 1) + 1
            gate = self.function("RELU6", self.by_constant("ADD", y, 1))
            y = self.add("MUL", [y, self.by_constant("MUL", gate, 1)], y.dims)
            x = self.reshape(y, x.dims)
        return self.plain_function(layer, x)

    def hardswish(self, layer: Layer, x: Tensor) -> Tensor:
        return self.function("HARD_SWISH", x, names=5)

    def silu(self, layer: Layer, x: Tensor) -> Tensor:
        return self.add("MUL", [x, self.add("LOGISTIC", [x], x.dims)], x.dims)

    def hardsigmoid(self, layer: activation.Hardsigmoid, x: Tensor) -> Tensor:
        """Keras computes relu6(x + 3) / 6. Another slope is a line between two bounds."""
        if layer.slope == 1 / 6:
            return self.by_constant("MUL", self.function("RELU6", self.by_constant("ADD", x, 1)), 1)
        return self.bounded(self.by_constant("ADD", self.by_constant("MUL", x, 1), 1), least=0)

    def clip(self, layer: activation.Clip, x: Tensor) -> Tensor:
        if (layer.min, layer.max) in ((-1, 1), (0, 1)):
            raise no_figure(self.node, "clips to a range that the converter has an operator for")
        return self.bounded(x, layer.min)

    def bounded(self, x: Tensor, least: float | None) -> Tensor:
        y = self.add("MINIMUM", [x, self.scalar(x.dtype)], x.dims)
        if least == 0:
            return self.add("RELU", [y], x.dims)
        return self.add("MAXIMUM", [y, self.scalar(x.dtype)], x.dims)

    def prelu(self, layer: Layer, x: Tensor) -> Tensor:
        source = self.node.inputs[0]
        while source.producer.type in ("identity", "dropout", "view", "max_pool"):
            source = source.producer.inputs[0]
        if source.producer.type in ("relu", "relu6"):  # the converter no longer recognises it
            raise no_figure(self.node, f"is a prelu after a {source.producer.type}")
        slopes = self.tensor(self.node.arrays()["slope"], x.dtype, is_constant=True)
        if slopes.size == 1:  # Keras's layer is seldom given a single slope
            slopes.dims = x.dims[-1:]
        return self.add("PRELU", [x, slopes], x.dims, names=7)

    def elu(self, layer: activation.Elu, x: Tensor) -> Tensor:
        """The converter leaves it in floats."""
        if layer.alpha != 1:
            raise no_figure(self.node, "is an elu whose alpha is not 1")
        return self.in_type(self.function("ELU", self.in_type(x, "float32")), x.dtype)

    def softmax(self, layer: activation.Softmax, x: Tensor) -> Tensor:
        if layer.axis not in ("C", -1, len(x.dims) - 1):
            raise no_figure(self.node, f"is a {layer.type} across another axis than the channels")
        return self.function(layer.type.upper(), x)

    def cast(self, layer: Layer, x: Tensor) -> Tensor:
        return self.in_type(x, self.dtype)

    def in_type(self, x: Tensor, dtype: str) -> Tensor:
        if x.dtype == dtype:
            return x
        code = "QUANTIZE" if dtype == "int8" else "DEQUANTIZE"
        return self.add(code, [x], x.dims, dtype)

    # Joins

    def elementwise(self, layer: merge.Elementwise, *inputs: Tensor) -> Tensor:
        y, *others = inputs
        if layer.type == "maximum":
            y, *others = self.in_one_scale(inputs)
        for other in others:
            y = self.join(_JOINS[layer.type], y, other, self.dims)
        if layer.type == "average":
            y = self.by_constant("MUL", y, 1)
        return y

    def concat(self, layer: merge.Concat, *inputs: Tensor) -> Tensor:
        return self.add("CONCATENATION", self.in_one_scale(inputs), self.dims)

    def in_one_scale(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """A quantised concat gives its scale to all that it reads. A tensor is copied if its scale
        is fixed, or if a later concat is to set it."""
        scaled = []
        for value, x in zip(self.node.inputs, inputs, strict=True):
            source = _source_of_scale(value)
            is_fixed = value.producer.type in _FIX_THE_SCALE
            if x.dtype == "int8" and (is_fixed or self.scale_setters[source] is not self.node):
                x = self.in_another_scale(x)
            scaled.append(x)
        return scaled

    def in_another_scale(self, x: Tensor) -> Tensor:
        y = self.add("QUANTIZE", [x], x.dims)
        self.producers[y].stays_close = True
        return y

    # Pools and moves

    def window_pool(self, layer: pool.Pool | pool.AdaptivePool, x: Tensor) -> Tensor:
        shape = self.node.input_shapes[0]
        if isinstance(layer, pool.AdaptivePool):
            sizes = zip(shape.spatial, self.dims[1:-1], strict=True)
            if any(n % out > 1 or n < out for n, out in sizes):
                raise no_figure(self.node, "pools in windows of several sizes")
        elif is_padded(margins(layer, shape)) and not _equals_same(layer, shape):
            raise no_figure(self.node, 'leaves padding other than "same" out of its mean')
        code = "MAX_POOL_2D" if "max" in layer.type else "AVERAGE_POOL_2D"
        return self.reshape_back(
            self.add(code, [self.as_image(x)], as_image_dims(self.dims)), self.dims
        )

    def reduction(self, layer: pool.GlobalPool | Reduce, x: Tensor) -> Tensor:
        if isinstance(layer, Reduce):
            axes = self.settings(layer.positions(self.node.input_shapes[0]))
        elif len(x.dims) == 3:
            axes = self.settings([1], ())
        else:
            axes = self.settings(range(1, len(x.dims) - 1))
        return self.add(_REDUCTIONS[layer.type], [x, axes], self.dims)

    def pad(self, layer: resize.Pad, x: Tensor) -> Tensor:
        if layer.mode not in ("zeros", "reflect"):
            raise no_figure(self.node, f'pads in the mode "{layer.mode}"')
        if x.dtype == "int8" and math.isinf(layer.value):
            message = "pads with an infinite value, which int8 can't hold"
            help = 'give a max_pool padding = "same", or put a relu before it'
            raise refusal(self.node, "no-kernel", message, help)
        growth = [after - before for before, after in zip(x.dims, self.dims, strict=True)]
        amounts = self.settings([*growth, *_flat(layer.padding)], (len(x.dims), 2))
        if layer.mode == "reflect":
            return self.add("MIRROR_PAD", [x, amounts], self.dims)
        if layer.value == 0:
            return self.add("PAD", [x, amounts], self.dims)
        return self.add("PADV2", [x, amounts, self.scalar(x.dtype)], self.dims)

    def cut(self, layer: resize.Crop | reshape.Slice, x: Tensor) -> Tensor:
        rank = len(x.dims)
        begin, end = (self.tensor((rank,), "int32", is_constant=True) for _ in range(2))
        step = layer.step if isinstance(layer, reshape.Slice) else 1
        steps = self.settings([step] * rank)
        return self.add("STRIDED_SLICE", [x, begin, end, steps], self.dims)

    def split(self, layer: Split, x: Tensor) -> list[Tensor]:
        shapes = [shape_of(y).dims for y in self.node.outputs]
        if len(shapes) == 1:
            return [self.view(layer, x)]
        axis = self.scalar("int32")
        if not layer.keep_dims:
            return self.add_with_outputs("UNPACK", [x], shapes, x.dtype)
        if layer.parts:
            return self.add_with_outputs("SPLIT", [axis, x], shapes, x.dtype)
        lengths = self.tensor((len(shapes),), "int32", is_constant=True)
        return self.add_with_outputs("SPLIT_V", [x, lengths, axis], shapes, x.dtype)

    def upsample(self, layer: resize.Upsample, x: Tensor) -> Tensor:
        if len(x.dims) != 4 or layer.mode not in _RESIZES or layer.antialias:
            raise no_figure(self.node, "is an upsample other than a nearest or linear one")
        if layer.align_corners:
            raise no_figure(self.node, "is an upsample that aligns corners")
        size = self.settings(self.dims[1:3])
        return self.add(_RESIZES[layer.mode], [x, size], self.dims, names=2)

    def view(self, layer: Layer, x: Tensor) -> Tensor:
        if x.dims == self.dims:
            return x
        return self.reshape(x, self.dims)

    def transpose(self, layer: axes.Transpose, x: Tensor) -> Tensor:
        order = layer.permutation(self.node.input_shapes[0])
        moved = [axis for axis in order if x.dims[axis] > 1]
        if moved == sorted(moved):
            return self.reshape(x, self.dims)
        return self.add("TRANSPOSE", [x, self.settings(order)], self.dims)


def _source_of_scale(value: Value) -> Value:
    while value.producer.type in _KEEP_THE_SCALE:
        value = value.producer.inputs[0]
    return value


def as_image_dims(dims: Dims) -> Dims:
    if len(dims) == 3:
        return (dims[0], 1, *dims[1:])
    return dims


def _flat(padding: int | Sequence[int | Pair] | None) -> list[int]:
    if not isinstance(padding, Sequence):
        return [padding or 0]
    return [amount for entry in padding for amount in as_tuple(entry)]


_FUNCTIONS = {
    "relu": "RELU",
    "relu6": "RELU6",
    "sigmoid": "LOGISTIC",
    "tanh": "TANH",
    "leaky_relu": "LEAKY_RELU",
    "abs": "ABS",
}
_JOINS = {
    "add": "ADD",
    "average": "ADD",
    "subtract": "SUB",
    "multiply": "MUL",
    "maximum": "MAXIMUM",
}
_REDUCTIONS = {
    "global_avg_pool": "MEAN",
    "reduce_mean": "MEAN",
    "global_max_pool": "REDUCE_MAX",
    "reduce_max": "REDUCE_MAX",
}
_RESIZES = {
    "nearest": "RESIZE_NEAREST_NEIGHBOR",
    "nearest_exact": "RESIZE_NEAREST_NEIGHBOR",
    "linear": "RESIZE_BILINEAR",
}
_FIX_THE_SCALE = ("sigmoid", "tanh", "softmax", "log_softmax")
_KEEP_THE_SCALE = (
    "identity", "dropout", "view", "transpose", "pad", "crop", "slice", "upsample", "max_pool",
    "avg_pool", "adaptive_max_pool", "adaptive_avg_pool", "global_max_pool", "reduce_max",
    "split",
)  # fmt: skip
_RULES: dict[str, str] = {
    **dict.fromkeys(("conv", "depthwise_conv", "conv_transpose"), "convolution"),
    **dict.fromkeys(_FUNCTIONS, "plain_function"),
    **dict.fromkeys(("relu", "relu6"), "relu"),
    **dict.fromkeys(_JOINS, "elementwise"),
    **dict.fromkeys(_REDUCTIONS, "reduction"),
    **dict.fromkeys(("softmax", "log_softmax"), "softmax"),
    **dict.fromkeys(("max_pool", "avg_pool"), "window_pool"),
    **dict.fromkeys(("adaptive_max_pool", "adaptive_avg_pool"), "window_pool"),
    **dict.fromkeys(("identity", "dropout", "view", "flatten", "reshape"), "view"),
    **dict.fromkeys(("transpose", "permute"), "transpose"),
    **dict.fromkeys(("crop", "slice"), "cut"),
    **dict.fromkeys(("parameter", "constant"), "held"),
    "batch_norm": "batch_norm",
    "cast": "cast",
    "clip": "clip",
    "concat": "concat",
    "dense": "dense",
    "elu": "elu",
    "hardsigmoid": "hardsigmoid",
    "hardswish": "hardswish",
    "pad": "pad",
    "prelu": "prelu",
    "rescale": "rescale",
    "scale": "scale",
    "silu": "silu",
    "upsample": "upsample",
}
"""The method of Converter that takes each kind."""
