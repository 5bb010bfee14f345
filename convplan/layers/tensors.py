"""Layers that hold a tensor, and the one that stands for an operator with no rule."""

import math
from collections.abc import Sequence
from typing import Annotated, ClassVar

from pydantic import Field

from convplan.diagnostics import LayerError
from convplan.geometry import Shape
from convplan.layers.backward import WITHOUT_GRADIENT, Backward, How, Keeps
from convplan.layers.base import Holds, Layer, Storage, Weights, kind, with_letters
from convplan.text import count, dims
from convplan.values import (
    LIST,
    AnyLayout,
    AnyShape,
    Dtype,
    Flag,
    ListOf,
    Name,
    Natural,
    Takes,
    Text,
    Unbounded,
)

MAX_VALUES = 4096
"""The most values that a spec keeps of one constant."""

_Values = Annotated[
    Unbounded | Annotated[tuple[Unbounded, ...], Field(min_length=1, max_length=MAX_VALUES), LIST],
    Takes(f"a number for all its values, or a flat list of up to {MAX_VALUES:,} numbers"),
]


class Held(Layer):
    """A tensor that is kept with the network. It reads nothing."""

    grows: ClassVar[bool] = True
    arity: ClassVar[tuple[int, float]] = (0, 0)
    storage: ClassVar[Storage] = "view"

    shape: AnyShape
    layout: AnyLayout = ""
    dtype: Dtype | None = None

    def output(self, inputs: Sequence[Shape]) -> Shape:
        return with_letters(self.shape, self.layout)

    def output_dtypes(self, given: Sequence[str], network_dtype: str) -> tuple[str, ...]:
        return (self.dtype or network_dtype,)

    def dtype_of_weight(self, name: str, network_dtype: str) -> str:
        return self.dtype or network_dtype

    def other_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        return 0

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        return WITHOUT_GRADIENT


@kind("parameter")
class Parameter(Held):
    """A learned tensor of this `shape`, such as a class token or a table of positions.

    With a `layout` that has no N, all samples of a batch share it.
    """

    @property
    def holds(self) -> Holds:
        return "parameter"

    def weights(self, inputs: Sequence[Shape]) -> Weights:
        return {"value": self.shape}


@kind("constant")
class Constant(Held):
    """A tensor of this `shape` that is not learned.

    Without `values` it counts as a buffer, and a run fills it like a weight. With `noise`, the
    model draws it anew in each pass, so it counts as an activation. Runs and exports fill it once.
    """

    values: _Values | None = None
    noise: Flag = False

    @property
    def holds(self) -> Holds:
        if self.noise:
            return "activation"
        return "buffer" if self.values is None else "constant"

    def output(self, inputs: Sequence[Shape]) -> Shape:
        if isinstance(self.values, tuple) and len(self.values) != math.prod(self.shape):
            raise LayerError(
                "reshape-mismatch",
                f"has {count(len(self.values), 'value')} for the shape {dims(self.shape)}",
                "values",
                "give one number, or one for each place, with the last axis running fastest",
            )
        return super().output(inputs)

    def buffers(self, inputs: Sequence[Shape]) -> Weights:
        return {"value": self.shape} if self.values is None else {}


@kind("opaque")
class Opaque(Layer):
    """An `operator` that convplan has no rule for, with the `shapes` that its framework gave.

    `params` are the learned values that it holds, and with `more_params` it may hold others. Its
    FLOPs are unknown, and so are its MACs unless `known_macs` gives them. A spec with such a layer
    takes no other input size. With `cut_short`, it stands for all that a model does from some point
    on, and that text says where and why.
    """

    goes_by_position: ClassVar[bool] = True
    arity: ClassVar[tuple[int, float]] = (0, math.inf)

    operator: Name
    shapes: Annotated[ListOf[AnyShape], Takes("a list with the shape of each output")]
    dtypes: Annotated[ListOf[Dtype], Takes("a list with the type of each output")] | None = None
    params: Natural = 0
    more_params: Flag = False
    known_macs: Natural | None = None
    cut_short: Text | None = None

    def ports(self) -> tuple[str, ...]:
        if len(self.shapes) == 1:
            return ("",)
        return tuple(map(str, range(len(self.shapes))))

    def outputs(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        if self.dtypes is not None and len(self.dtypes) != len(self.shapes):
            message = f"has {count(len(self.dtypes), 'dtype')} for {len(self.shapes)} shapes"
            raise LayerError("rank-mismatch", message, "dtypes", "give one for each shape")
        return tuple(Shape(sizes, "") for sizes in self.shapes)

    def output_dtypes(self, given: Sequence[str], network_dtype: str) -> tuple[str, ...]:
        return self.dtypes or (network_dtype,) * len(self.shapes)

    def weights(self, inputs: Sequence[Shape]) -> Weights:
        return {"value": (self.params,)} if self.params else {}

    def macs(self, inputs: Sequence[Shape], y: Shape) -> int:
        return self.known_macs or 0

    def other_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        return 0

    def unknown_figures(self) -> tuple[str, ...]:
        figures = ["flops"]
        if self.known_macs is None:
            figures.insert(0, "macs")
        if self.more_params:
            figures += ["params", "trainable_params"]
        if self.more_params or self.cut_short:
            figures += ["weight_bytes", "training_bytes"]
        if self.cut_short:
            figures += ["buffers", "peak_activation_bytes", "receptive_field"]
        return tuple(figures)

    @property
    def why_cut_short(self) -> str | None:
        return self.cut_short

    def summary(self, inputs: Sequence[Shape]) -> str:
        return self.operator

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        """Most operators keep no more than this."""
        return Backward(Keeps.INPUTS | Keeps.OUTPUT)
