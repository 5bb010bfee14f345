"""Attention: the whole layer with its projections, and the bare product."""

import math
from collections.abc import Sequence
from typing import ClassVar

from convplan.diagnostics import LayerError
from convplan.geometry import Shape
from convplan.layers.backward import Autocast, Backward, Extra, How, Keeps, Result
from convplan.layers.base import (
    Dependence,
    Layer,
    Reads,
    Weighted,
    Weights,
    kind,
    need_channels,
    need_spatial,
    total_size,
)
from convplan.layers.merge import broadcast
from convplan.text import count, dims
from convplan.values import Count, Flag, MaybeCount, Number

PROJECTIONS = ("query", "key", "value", "output")
_FLOPS_PER_SCORE = 6
"""A score is scaled, and goes through a softmax."""


def _positions(x: Shape) -> int:
    return math.prod(x.spatial)


@kind("attention")
class Attention(Weighted):
    """Self-attention with `heads` heads over all positions of a sequence or a map.

    It holds the projections of queries, keys, values and output, as `nn.MultiheadAttention` does,
    and keeps its input's shape. With `from = [queries, memory]` the keys and values come from the
    second input. `in_channels` is checked if given.
    """

    grows: ClassVar[bool] = True
    has_fixed_reach: ClassVar[bool] = True
    arity: ClassVar[tuple[int, float]] = (1, 2)

    heads: Count
    bias: Flag = True
    in_channels: MaybeCount = None

    def output(self, inputs: Sequence[Shape]) -> Shape:
        x, memory = inputs[0], inputs[-1]
        need_spatial(x)
        need_spatial(memory)
        need_channels(self.in_channels, x)
        if x.channels % self.heads != 0:
            raise LayerError(
                "not-divisible",
                f"has {x.channels} channels, which do not divide into {self.heads} heads",
                "heads",
                f"the channels must be a multiple of {self.heads}",
            )
        if memory.batched and memory.batch != x.batch:
            message = f"has queries of {x} and a memory of {memory}, whose batch sizes differ"
            raise LayerError("join-mismatch", message, "from", "give both the same batch size")
        return x

    def output_despite_error(self, inputs: Sequence[Shape]) -> Shape | None:
        if inputs[0].spatial_rank and self.in_channels is None:
            return inputs[0]
        return None

    def weights(self, inputs: Sequence[Shape]) -> Weights:
        channels, memory = inputs[0].channels, inputs[-1].channels
        weights: Weights = {}
        for name, reads in zip(PROJECTIONS, (channels, memory, memory, channels), strict=True):
            weights[f"{name}_kernel"] = (reads, channels)
            if self.bias:
                weights[f"{name}_bias"] = (channels,)
        return weights

    def macs(self, inputs: Sequence[Shape], y: Shape) -> int:
        x, memory = inputs[0], inputs[-1]
        # As in PyTorch, a memory that all samples share is projected for each of them.
        projections = 2 * (x.size + x.batch * memory.sample.size) * x.channels
        return projections + 2 * x.size * _positions(memory)

    def other_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        x, memory = inputs[0], inputs[-1]
        scores = x.batch * self.heads * _positions(x) * _positions(memory)
        flops = _FLOPS_PER_SCORE * scores
        if self.bias:
            flops += 2 * x.size + 2 * x.batch * _positions(memory) * x.channels
        return flops

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        # In cross-attention a query reads all of the memory, but only its own place in the queries.
        return Reads.EVERYTHING if len(inputs) == 1 else Reads.UNKNOWN

    def summary(self, inputs: Sequence[Shape]) -> str:
        return count(self.heads, "head")

    def explain(self, inputs: Sequence[Shape], y: Shape) -> list[str]:
        if len(inputs) > 1:
            return super().explain(inputs, y)
        channels, length = y.channels, _positions(y)
        if self.bias:
            rule = f"4C(C + 1) = 4 × {channels} × {channels + 1}"
        else:
            rule = f"4C² = 4 × {channels}²"
        params = total_size(self.weights(inputs))
        work = f"4 × {length} × {channels}² + 2 × {length}² × {channels}"
        macs = count(self.macs(inputs, y) // y.batch, "MAC")
        if y.batch > 1:
            macs += f", for each of {y.batch} samples"
        return [
            f"{rule} = {count(params, 'parameter')}",
            f"4LC² + 2L²C = {work} = {macs}",
        ]

    @property
    def autocast(self) -> Autocast:
        return Autocast.HALF

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        x, memory = inputs[0], inputs[-1]
        given = sum(one.size for one in inputs)  # each is copied, with its positions first
        projected = x.size + 2 * x.batch * _positions(memory) * x.channels
        # In float32 the result is copied once more, for the last projection.
        results = x.size if how.is_half else 2 * x.size
        extras = [Extra(given + projected + results)]
        scratch = projected + 2 * x.size
        if how.with_scores:  # no fused kernel gives them
            scores = x.batch * self.heads * _positions(x) * _positions(memory)
            extras.append(Extra(scores, "float32"))
            if how.is_half:
                extras.append(Extra(scores))
            scratch += 2 * scores
        return Backward(extras=tuple(extras), forward_scratch=projected, backward_scratch=scratch)


@kind("dot_product_attention")
class DotProductAttention(Layer):
    """softmax(queries × keysᵀ × `scale` + mask) × values, with no weights.

    `from` names the queries, keys and values, and a mask if there is one. In each, the last two
    axes are the positions and the features. `scale` is by default 1 / √features. A mask of type
    bool is true where a query may look, and under `causal` no query looks at a later key.
    """

    grows: ClassVar[bool] = True
    goes_by_position: ClassVar[bool] = True
    arity: ClassVar[tuple[int, float]] = (3, 4)

    scale: Number | None = None
    causal: Flag = False

    def output(self, inputs: Sequence[Shape]) -> Shape:
        queries, keys, values = inputs[:3]
        if min(len(queries.dims), len(keys.dims), len(values.dims)) < 2:
            raise self._mismatch(inputs, "each needs an axis of positions and one of features")
        if queries.dims[-1] != keys.dims[-1]:
            raise self._mismatch(inputs, "queries and keys must have the same features")
        if keys.dims[-2] != values.dims[-2]:
            raise self._mismatch(inputs, "there must be a value for each key")
        scored = broadcast(queries.dims[:-2], keys.dims[:-2])
        if scored is None or (front := broadcast(scored, values.dims[:-2])) is None:
            raise self._mismatch(inputs, "the batch sizes and the heads must agree")
        scores = (*scored, queries.dims[-2], keys.dims[-2])
        for mask in inputs[3:]:
            if len(mask.dims) > len(scores) or broadcast(scores, mask.dims) != scores:
                message = f"has a mask of {mask} for scores of {dims(scores)}"
                help = "sizes pair up from the last axis, and only a size of 1 stretches"
                raise LayerError("join-mismatch", message, "from", help)
        return Shape((*front, queries.dims[-2], values.dims[-1]), "")

    def _mismatch(self, inputs: Sequence[Shape], help: str) -> LayerError:
        queries, keys, values = inputs[:3]
        message = f"has queries of {queries}, keys of {keys} and values of {values}"
        return LayerError("product-mismatch", message, "from", help)

    def _scores(self, inputs: Sequence[Shape]) -> int:
        queries, keys = inputs[:2]
        front = broadcast(queries.dims[:-2], keys.dims[:-2]) or ()
        return math.prod(front) * queries.dims[-2] * keys.dims[-2]

    def macs(self, inputs: Sequence[Shape], y: Shape) -> int:
        return self._scores(inputs) * inputs[0].dims[-1] + y.size * inputs[1].dims[-2]

    def other_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        masks = len(inputs) - 3
        return (_FLOPS_PER_SCORE + masks) * self._scores(inputs)

    def output_dtypes(self, given: Sequence[str], network_dtype: str) -> tuple[str, ...]:
        return super().output_dtypes(given[:3], network_dtype)

    @property
    def autocast(self) -> Autocast:
        return Autocast.HALF

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        """The fused kernels keep no scores, but one number for each query."""
        extras = [Extra(y.size // y.dims[-1], "float32")]
        extras += [Extra(mask.size) for mask in inputs[3:]]  # it is made into floats
        return Backward(
            Keeps.INPUTS | Keeps.OUTPUT,
            tuple(extras),
            # In 16 bits, the result lies in memory as the queries do.
            Result.NEW if how.is_half and how.is_contiguous else Result.NEW_BY_POSITION,
            backward_scratch=2 * inputs[0].size,
        )
