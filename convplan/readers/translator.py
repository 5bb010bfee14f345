"""Writing down a framework's operators with the framework's own meaning.

A framework numbers its axes and stretches shapes from the last one. Letters are only added where
an operator says what the axes are, and are taken off again where they would change a meaning.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from convplan.geometry import Dims, Pair, Shape, layout_for
from convplan.graph.builder import Builder, Weight
from convplan.graph.nodes import Value
from convplan.graph.stored import Arrangement, Stored
from convplan.readers.inputs import ModelInput

_MOST_PADDED_AXES = 3
_STRETCH_ON_DEMAND = ("add", "subtract", "maximum", "average")


class Translator(Builder):
    """A builder with the operators that all frameworks have."""

    def model_input(self, name: str, given: ModelInput, dtype: str | None = None) -> Value:
        """Declare an input, and return the tensor that the framework gets for it."""
        x = self.input(name, Shape.of(given.dims, given.layout), given.dtype or dtype)
        if not given.layout or "C" in given.layout:
            return x
        # In a spec, a layout without C has one channel. The framework's tensor has no such axis.
        return self.layer("view", [x], shape=[0] * len(given.dims))

    def as_map(self, x: Value, channels_first: bool, batched: bool = True) -> Value:
        """The tensor with the letters that a convolution or a pool reads it by."""
        if x.shape is None:
            return x
        axes = len(x.shape.dims) - (1 if batched else 0)
        if not 1 <= axes <= 4:
            return self.without_letters(x)  # the layer will say what it needs
        fits = x.shape.batched == batched and (
            axes == 1 or x.shape.channels_first == channels_first
        )
        if x.shape.layout and fits:
            return x
        letters = layout_for(axes, channels_first, x.shape.axes)
        return self.layer("view", [x], layout=f"N{letters}" if batched else letters)

    def without_letters(self, x: Value) -> Value:
        return self.layer("view", [x]) if x.shape and x.shape.layout else x

    def aligned(self, inputs: Sequence[Value]) -> list[Value]:
        """The tensors, with letters only where those pair axes up as their positions do."""
        shapes = [x.shape for x in inputs if x.shape and x.shape.layout]
        if len(shapes) < 2:
            return list(inputs)
        lead = max(shapes, key=lambda shape: len(shape.dims))
        form = (lead.spatial_rank, lead.batched, lead.channels_first)
        return [
            x
            if x.shape is None
            or (x.shape.spatial_rank, x.shape.batched, x.shape.channels_first) == form
            else self.without_letters(x)
            for x in inputs
        ]

    def elementwise(self, type: str, inputs: Sequence[Value], name: str = "", **keys: Any) -> Value:
        """A function of several tensors, value by value, whose shapes stretch as in NumPy."""
        inputs = self.aligned(inputs)
        lettered = {x.shape.dims for x in inputs if x.shape and x.shape.layout}
        if type in _STRETCH_ON_DEMAND and len(lettered) > 1:
            keys["broadcast"] = True
        return self.layer(type, inputs, name, **keys)

    def concat(self, inputs: Sequence[Value], axis: int, name: str = "", **keys: Any) -> Value:
        if len(inputs) == 1:
            return inputs[0]
        return self.layer("concat", self.aligned(inputs), name, axis=axis, **keys)

    def padded(self, x: Value, margins: Mapping[int, Pair], name: str = "", **keys: Any) -> Value:
        """`margins` are by axis, and leave out those that get nothing."""
        if not margins:
            return x
        spatial = [x.shape.layout.index(letter) for letter in x.shape.axes] if x.shape else []
        if margins.keys() <= set(spatial):
            padding = [margins.get(axis, (0, 0)) for axis in spatial]
            return self.layer("pad", [x], name, padding=padding, **keys)
        axes = list(margins)
        for first in range(0, len(axes), _MOST_PADDED_AXES):
            some = axes[first : first + _MOST_PADDED_AXES]
            padding = [margins[axis] for axis in some]
            x = self.layer("pad", [x], name, axis=some, padding=padding, **keys)
        return x

    def celu(self, x: Value, alpha: float, name: str = "", **keys: Any) -> Value:
        """For an alpha above 0."""
        if alpha == 1:
            return self.layer("elu", [x], name, **keys)
        x = self.layer("rescale", [x], scale=1 / alpha)
        return self.layer("rescale", [self.layer("elu", [x], name, **keys)], scale=alpha)

    def dense(
        self,
        x: Value,
        kernel: Stored | Value,
        bias: Stored | Value | None,
        name: str = "",
        *,
        units_first: bool,
        **keys: Any,
    ) -> Value:
        """A dense layer on the last axis. With `units_first` the kernel is units × features."""
        sizes = dims_of(kernel)
        units, features = sizes if units_first else sizes[::-1]
        on_map = x.shape is not None and x.shape.channels_first
        if x.shape and on_map:
            keys["axis"] = x.shape.layout[-1]
        # A layer's own kernel has its units first on a channels-first tensor, and else last.
        weights = {
            "kernel": Weight(kernel, Arrangement(order=None if on_map == units_first else (1, 0)))
        }
        if bias is not None:
            weights["bias"] = Weight(bias)
        keys |= {"units": units, "in_features": features, "bias": bias is not None}
        return self.layer("dense", [x], name, weights=weights, **keys)


def dims_of(array: Stored | Value) -> Dims:
    if isinstance(array, Stored):
        return array.dims
    assert array.shape, "a reader does not go on from a tensor that is lost"
    return array.shape.dims


def transposed_kernel(sizes: Dims, groups: int) -> Arrangement:
    """From PyTorch's and ONNX's [in, filters/groups, *kernel] to [filters, in/groups, *kernel]."""
    channels, filters_per_group, *kernel = sizes
    split = (groups, channels // groups, filters_per_group, *kernel)
    return Arrangement(split, order=(0, 2, 1, *range(3, len(split))))
