"""What TensorFlow's converter makes of a Keras model as it stands, where that is no export.

Keras leaves the batch size free by default. The converter then can't merge the reshapes around a
1D layer or take a dilation into a convolution, and each new shape is computed as the model runs.
"""

import math
from collections import Counter

from convplan.geometry import Dims, Pair
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, shape_of
from convplan.layers import conv, resize
from convplan.layers.base import Layer
from convplan.passes.lower.pads import is_padded, margins
from convplan.targets import check_each, refusal
from convplan.targets.tflite_micro.convert import (
    Converted,
    Converter,
    as_image_dims,
    lowered,
    pads_itself_in_export,
)
from convplan.targets.tflite_micro.program import Tensor

FIX_THE_BATCH = "write keras.Input(shape, batch_size=1)"


def is_dilated(node: Node) -> bool:
    if not isinstance(node.layer, conv.Convolution):
        return False
    return any(window.dilation > 1 for window in node.layer.windows(node.input_shapes[0]))


def convert_keras(layers: Graph, has_free_batch: bool) -> Converted:
    """Raises Unfit. `layers` are Keras's own, one by one, and have passed `check_layers`."""
    check_each(layers.nodes, lambda node: _check_layer(node, has_free_batch))
    classes = {node.name: node.class_name for node in layers.nodes}
    return _KerasConverter(lowered(layers, _pads_itself), classes, has_free_batch).run()


def _pads_itself(node: Node) -> bool:
    return node.type == "conv_transpose" or pads_itself_in_export(node)


def _check_layer(node: Node, has_free_batch: bool) -> None:
    layer, y = node.layer, shape_of(node.output)
    repeats = isinstance(layer, resize.Upsample) and layer.mode != "linear"
    if repeats and node.class_name.startswith("UpSampling"):
        if y.spatial_rank == 2:
            height, width = y.spatial
            help = f'use layers.Resizing({height}, {width}, interpolation="nearest") in its place'
        else:
            help = 'reshape it to a picture, and use layers.Resizing(…, interpolation="nearest")'
        raise _no_kernel(node, "needs TILE", help)
    if has_free_batch and node.type == "dense" and len(y.dims) > 2:
        raise _no_kernel(node, "needs REDUCE_PROD at a free batch size", FIX_THE_BATCH)


def _no_kernel(node: Node, what: str, help: str) -> Exception:
    return refusal(node, "no-kernel", f"{what}, for which TFLite Micro has no kernel", help)


class _KerasConverter(Converter):
    def __init__(self, graph: Graph, classes: dict[str, str], has_free_batch: bool) -> None:
        """`classes` has the Keras class of each layer, by its name."""
        super().__init__(graph)
        self.classes = classes
        self.has_free_batch = has_free_batch
        self._pads: dict[Tensor, list[Pair]] = {}  # what each ZeroPadding2D has added
        self._made: dict[object, Tensor] = {}  # the converter makes equal operators once
        self._alike = Counter(_dilated_input(node) for node in graph.nodes if is_dilated(node))

    def once(self, code: str, inputs: list[Tensor], dims: Dims, dtype: str = "") -> Tensor:
        key = (code, *inputs)
        if key not in self._made:
            self._made[key] = self.add(code, inputs, dims, dtype)
        return self._made[key]

    # Padding

    def pad(self, layer: resize.Pad, x: Tensor) -> Tensor:
        y = super().pad(layer, x)
        if self.made_by(y, "PAD") and self.classes.get(self.node.name) == "ZeroPadding2D":
            self._pads[y] = layer.margins(self.node.input_shapes[0], shape_of(self.node.output))
        return y

    def _takes_in_padding(self, layer: conv.Convolution, x: Tensor) -> bool:
        """Whether a ZeroPadding2D before it is what "same" would add."""
        shape = self.node.input_shapes[0]
        if x not in self._pads or is_padded(margins(layer, shape)):
            return False
        sizes = self.producers[x].inputs[0].dims[1:3]
        same = [window._replace(padding="same") for window in layer.windows(shape)]
        return self._pads[x] == [window.pads(n) for window, n in zip(same, sizes, strict=True)]

    # Convolutions

    def convolution(self, layer: conv.Convolution, x: Tensor) -> Tensor:
        if isinstance(layer, conv.ConvTranspose):
            return super().convolution(layer, x)
        is_shared = self._alike[_dilated_input(self.node)] > 1
        if is_dilated(self.node) and (self.has_free_batch or is_shared):
            return self._in_interleaved_parts(layer, x)
        if self._takes_in_padding(layer, x):
            return self.plain_convolution(layer, self.producers[x].inputs[0], is_same=True)
        return super().convolution(layer, x)

    def _in_interleaved_parts(self, layer: conv.Convolution, x: Tensor) -> Tensor:
        """A dilated convolution as a plain one, on every n-th row. Its bias comes afterwards."""
        shape = self.node.input_shapes[0]
        windows = layer.windows(shape)
        rates = [window.dilation for window in windows]
        lengths = [
            -(-(n + sum(pads)) // rate)
            for n, pads, rate in zip(shape.spatial, margins(layer, shape), rates, strict=True)
        ]
        # At a free batch size, the file declares a batch of 1 for the parts too.
        batch = 1 if self.has_free_batch else x.dims[0] * math.prod(rates)
        results = [n - window.kernel + 1 for n, window in zip(lengths, windows, strict=True)]
        parts_dims, results_dims = (batch, *lengths, x.dims[-1]), (batch, *results, self.dims[-1])
        is_depthwise = layer.type == "depthwise_conv"
        dims = self.dims
        if is_depthwise:  # Keras makes an image of a sequence before this step, not within it
            x, dims = self.as_image(x), as_image_dims(dims)
            parts_dims, results_dims = as_image_dims(parts_dims), as_image_dims(results_dims)

        table = (len(dims) - 2, 2)
        block = self.settings(rates, table[:1])
        before = self.settings([*lengths, *rates], table)
        parts = self.once("SPACE_TO_BATCH_ND", [x, block, before], parts_dims)
        self.producers[parts].stays_close = True
        parts = self.as_image(parts)
        code = "DEPTHWISE_CONV_2D" if is_depthwise else "CONV_2D"
        kernel = self.kernel(layer, parts, dims[-1])
        y = self.weighted(code, [parts, kernel], as_image_dims(results_dims), 0)
        self.producers[y].inputs.append(self.bias(y))
        y = self.reshape_back(y, results_dims)
        y = self.add("BATCH_TO_SPACE_ND", [y, block, self.settings(results, table)], dims)
        if layer.bias:
            y = self.by_constant("ADD", y, dims[-1])
        return self.reshape_back(y, self.dims)

    # Shapes at a free batch size

    def as_image(self, x: Tensor) -> Tensor:
        is_second_half = self.classes.get(self.node.name) == "SeparableConv1D"
        if not self.has_free_batch or len(x.dims) != 3 or is_second_half:
            return super().as_image(x)
        axis = -3 if self.node.type == "conv" else 1
        return self.once("EXPAND_DIMS", [x, self.settings([axis], ())], as_image_dims(x.dims))

    def output_shape(self, x: Tensor, dims: Dims) -> Tensor:
        if not self.has_free_batch:
            return super().output_shape(x, dims)
        batch = self._batch_size(x)
        if len(x.dims) == 3:
            batch = self._close("RESHAPE", [batch, self.settings([1])], (1,))
            rest = [self.settings(dims[1:2]), self.settings(dims[2:])]
            return self._close("CONCATENATION", [batch, *rest], (len(dims),))
        return self._packed(batch, dims)

    def view(self, layer: Layer, x: Tensor) -> Tensor:
        reshapes = x.dims != self.dims or self.classes.get(self.node.name) in ("Flatten", "Reshape")
        if not self.has_free_batch or not reshapes:
            return super().view(layer, x)
        shape = self._packed(self._batch_size(x), self.dims)
        if earlier := self.made_by(x, "RESHAPE"):
            x = earlier.inputs[0]
        y = self.add("RESHAPE", [x, shape], self.dims)
        self.producers[y].has_computed_shape = True
        return y

    def _batch_size(self, x: Tensor) -> Tensor:
        sizes = self._close("SHAPE", [x], (len(x.dims),))
        zero, one = self.settings([0]), self.settings([1])
        return self._close("STRIDED_SLICE", [sizes, zero, one, one], ())

    def _packed(self, batch: Tensor, dims: Dims) -> Tensor:
        sizes = [self.settings([size], ()) for size in dims[1:]]
        return self._close("PACK", [batch, *sizes], (len(dims),))

    def _close(self, code: str, inputs: list[Tensor], dims: Dims) -> Tensor:
        """A step of the arithmetic on a shape, which runs as soon as it can."""
        y = self.once(code, inputs, dims, "int32")
        self.producers[y].stays_close = True
        return y


def _dilated_input(node: Node) -> object:
    """Equal for two convolutions that would cut one tensor into the same parts."""
    source = node.inputs[0]
    if source.producer.type == "pad":  # each causal one has a pad of its own
        source = source.producer.inputs[0]
    assert isinstance(node.layer, conv.Convolution)
    windows = node.layer.windows(node.input_shapes[0])
    return source, tuple(window.dilation for window in windows), node.input_shapes[0]
