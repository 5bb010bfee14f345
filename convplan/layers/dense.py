"""Dense layers and embeddings."""

from collections.abc import Sequence
from typing import ClassVar

from convplan.diagnostics import LayerError
from convplan.geometry import Shape
from convplan.layers.backward import Backward, How, Keeps, Needs
from convplan.layers.base import (
    Dependence,
    Pointwise,
    Reads,
    Weighted,
    Weights,
    across,
    axis_position,
    kind,
)
from convplan.layers.conv import Projection
from convplan.values import Axis, Count, MaybeCount

_LEAST_STAGED_ROWS = 1024
_MOST_STAGING_BYTES = 132 * 2**20
"""The bias's gradient is a sum over rows. CUDA stages a long one, in up to 1 MiB per processor."""


@kind("dense")
class Dense(Projection):
    """A fully connected layer, on the channel axis where that is last, or else on `axis`.

    On a tensor without letters it acts on the last axis. `in_features` is checked if given.
    """

    grows: ClassVar[bool] = True
    has_fixed_reach: ClassVar[bool] = True
    is_global: ClassVar[bool] = True
    width_key: ClassVar[str | None] = "units"

    units: Count
    in_features: MaybeCount = None
    axis: Axis | None = None

    @property
    def declared_width(self) -> int | None:
        return self.in_features

    def features(self, x: Shape) -> int:
        return x.dims[axis_position(self.axis or "C", x)]

    def output(self, inputs: Sequence[Shape]) -> Shape:
        x = inputs[0]
        if self.axis is None and x.channels_first:
            raise LayerError(
                "missing-flatten",
                f"gets a channels-first map ({x.described}), not flat features",
                "type",
                "flatten or pool the map first, or name the axis to act on",
            )
        features = self.features(x)
        if self.in_features is not None and self.in_features != features:
            arrive = "arrives" if features == 1 else "arrive"
            raise LayerError(
                "features-mismatch",
                f"expects {self.in_features} features, but {features} {arrive}",
                "in_features",
                "correct in_features, or leave it out: it is only a check",
            )
        return x.with_size(axis_position(self.axis or "C", x), self.units)

    def output_despite_error(self, inputs: Sequence[Shape]) -> Shape | None:
        x = inputs[0]
        if x.spatial_rank or not x.dims or self.axis not in (None, "C"):
            return None
        return x.with_size(len(x.dims) - 1, self.units)

    def own_weights(self, x: Shape) -> Weights:
        return self.projection_weights(x, (), self.features(x), self.units)

    def macs(self, inputs: Sequence[Shape], y: Shape) -> int:
        return inputs[0].size * self.units

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        x = inputs[0]
        if x.layout and not x.spatial_rank:  # flat features
            return Reads.EVERYTHING
        return across(self.axis or "C", x)

    def explain(self, inputs: Sequence[Shape], y: Shape) -> list[str]:
        x = inputs[0]
        return self.explain_cost(x, y, ("features", "units"), str(self.features(x)), self.units)

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        needs = Needs.ROWS if len(y.dims) > 2 else Needs.NOTHING
        staging = 0
        if self.bias and y.size // self.units >= _LEAST_STAGED_ROWS:
            staging = min(8 * y.size, _MOST_STAGING_BYTES) // (2 if how.is_half else 4)
        return Backward(Keeps.FACTORS, needs=needs, backward_scratch=staging)


@kind("embedding")
class Embedding(Weighted, Pointwise):
    """Looks up a vector of `dim` values for each token id: `L` becomes `LC`.

    A tensor without letters gains a last axis.
    """

    width_key: ClassVar[str | None] = "dim"

    vocabulary: Count
    dim: Count

    def output(self, inputs: Sequence[Shape]) -> Shape:
        x = inputs[0]
        if not x.layout:
            return Shape((*x.dims, self.dim), "")
        if x.channels != 1:
            raise LayerError(
                "channels-mismatch",
                f"needs one token id at each position, but gets {x.channels} channels "
                f"({x.described})",
                "type",
                'token ids have a layout without C, such as "L" or "NL"',
            )
        return x.resized(x.spatial, self.dim)

    def weights(self, inputs: Sequence[Shape]) -> Weights:
        return {"table": (self.vocabulary, self.dim)}

    def output_dtypes(self, given: Sequence[str], network_dtype: str) -> tuple[str, ...]:
        return (self.weight_dtype or network_dtype,)

    def other_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        return 0  # a look-up only copies

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        return Backward(Keeps.FACTORS)
