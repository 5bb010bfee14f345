"""Normalisation and dropout."""

import math
from typing import Any

import torch

from convplan.graph.builder import Weight
from convplan.graph.nodes import Value
from convplan.readers.errors import NoRule
from convplan.readers.torch.builder import TorchBuilder, is_plain
from convplan.readers.torch.operands import Operand
from convplan.readers.torch.operators.table import (
    Ints,
    ResultLayout,
    axes_of,
    listed,
    need_floats,
    need_one_dtype,
    need_rank,
    operator,
)
from convplan.readers.torch.signals import Rejected
from convplan.text import dims

_SMALLEST_EPSILON = 1e-45
"""A layer's epsilon is above 0. In single precision this one adds next to nothing."""


def _norm(
    build: TorchBuilder, type: str, x: Value, input: Operand, eps: float,
    arrays: dict[str, Operand | None], **keys: Any,
) -> Value:  # fmt: skip
    given = {name: array for name, array in arrays.items() if array is not None}
    need_floats(input)
    # Half-precision values may be normalised with weights in single precision.
    if given and input.dtype.itemsize == 2 and next(iter(given.values())).dtype is torch.float32:
        need_one_dtype(*given.values())
    else:
        need_one_dtype(input, *given.values())
    return build.layer(
        type,
        [x],
        weights={name: Weight(array.weight) for name, array in given.items()},
        scale="scale" in given,
        center="bias" in given,
        epsilon=eps or _SMALLEST_EPSILON,
        **keys,
    )


def _by_channel(build: TorchBuilder, x: Operand) -> Value:
    if x.rank > 5:
        raise NoRule
    need_rank(x, 2, 3, 4, 5)
    return build.as_map(x.value, channels_first=True)


def _channels(*arrays: Operand | None) -> int | None:
    return next((math.prod(array.sizes) for array in arrays if array is not None), None)


@operator("batch_norm", result=ResultLayout.MAP)
def _batch_norm(
    build: TorchBuilder, input: Operand, weight: Operand | None, bias: Operand | None,
    running_mean: Operand | None, running_var: Operand | None, training: bool, momentum: float,
    eps: float, cudnn_enabled: bool,
) -> Value:  # fmt: skip
    has_statistics = running_mean is not None and running_var is not None
    # A model in training mode is planned with the layers that it has at inference.
    if has_statistics and (not training or build.training):
        arrays = {"scale": weight, "bias": bias, "mean": running_mean, "variance": running_var}
        x, channels = _by_channel(build, input), _channels(running_mean)
        return _norm(build, "batch_norm", x, input, eps, arrays, in_channels=channels)
    if not training or input.rank < 2:
        raise NoRule
    return _by_batch_statistics(build, input, weight, bias, eps, _channels(weight, running_mean))


@operator("F.batch_norm", result=ResultLayout.MAP)
def _batch_norm_at_inference(
    build: TorchBuilder, input: Operand, running_mean: Operand | None, running_var: Operand | None,
    weight: Operand | None = None, bias: Operand | None = None, training: bool = False,
    momentum: float = 0.1, eps: float = 1e-5,
) -> Value:  # fmt: skip
    """Saves following PyTorch's own code, for the usual call that passes all of its checks."""
    tensors = (input, running_mean, running_var, weight, bias)
    if training is not False or not all(isinstance(x, Operand) for x in tensors):
        raise NoRule
    if not isinstance(momentum, float) or not isinstance(eps, float) or eps <= 0:
        raise NoRule
    return _batch_norm(
        build, input, weight, bias, running_mean, running_var, training, momentum, eps, False
    )


def _by_batch_statistics(
    build: TorchBuilder, input: Operand, weight: Operand | None, bias: Operand | None, eps: float,
    channels: int | None,
) -> Value:  # fmt: skip
    """A batch's own statistics are those of one sample that holds the whole batch."""
    arrays = {"scale": weight, "bias": bias}
    batch, own_channels, *spatial = input.sizes
    if is_plain(batch, 1) and spatial:
        x = _by_channel(build, input)
        return _norm(build, "instance_norm", x, input, eps, arrays, in_channels=channels)
    order = (1, 0, *range(2, input.rank))
    swapped = build.transposed(input.value, order)
    x = build.layer("view", [swapped], shape=(1, own_channels, -1), layout="NCL")
    y = _norm(build, "instance_norm", x, input, eps, arrays, in_channels=channels)
    return build.transposed(build.reshaped(y, (own_channels, batch, *spatial)), order)


@operator("instance_norm")
def _instance_norm(
    build: TorchBuilder, input: Operand, weight: Operand | None, bias: Operand | None,
    running_mean: Operand | None, running_var: Operand | None, use_input_stats: bool,
    momentum: float, eps: float, cudnn_enabled: bool,
) -> Value:  # fmt: skip
    if not use_input_stats:
        return _batch_norm(
            build, input, weight, bias, running_mean, running_var, False, momentum, eps, False
        )
    x, arrays = _by_channel(build, input), {"scale": weight, "bias": bias}
    channels = _channels(weight, bias, running_mean)
    return _norm(build, "instance_norm", x, input, eps, arrays, in_channels=channels)


@operator("group_norm", result=ResultLayout.MAP)
def _group_norm(
    build: TorchBuilder, input: Operand, num_groups: int, weight: Operand | None = None,
    bias: Operand | None = None, eps: float = 1e-5, cudnn_enabled: bool = True,
) -> Value:  # fmt: skip
    x, arrays = _by_channel(build, input), {"scale": weight, "bias": bias}
    channels = _channels(weight, bias)
    return _norm(
        build, "group_norm", x, input, eps, arrays, groups=num_groups, in_channels=channels
    )


def _over_last_axes(
    build: TorchBuilder, type: str, input: Operand, normalized_shape: Ints, eps: float,
    arrays: dict[str, Operand | None],
) -> Value:  # fmt: skip
    sizes = listed(normalized_shape)
    if not sizes:
        raise NoRule
    for name, array in arrays.items():
        if array is not None and array.sizes != sizes:
            message = f"normalises {dims(sizes)}, but has a {name} of {dims(array.dims)}"
            raise Rejected(message, "give both one shape", "weights-mismatch")
    axis: Ints = -1
    if len(sizes) > 1:
        axis = tuple(range(-len(sizes), 0))
    return _norm(build, type, input.value, input, eps, arrays, axis=axis, sizes=sizes)


@operator("layer_norm")
def _layer_norm(
    build: TorchBuilder, input: Operand, normalized_shape: Ints, weight: Operand | None = None,
    bias: Operand | None = None, eps: float = 1e-5, cudnn_enable: bool = True,
) -> Value:  # fmt: skip
    arrays = {"scale": weight, "bias": bias}
    return _over_last_axes(build, "layer_norm", input, normalized_shape, eps, arrays)


@operator("rms_norm", result=ResultLayout.MAP)
def _rms_norm(
    build: TorchBuilder, input: Operand, normalized_shape: Ints, weight: Operand | None = None,
    eps: float | None = None,
) -> Value:  # fmt: skip
    need_floats(input)
    if eps is None:
        eps = torch.finfo(torch.promote_types(input.dtype, torch.float32)).eps
    return _over_last_axes(build, "rms_norm", input, normalized_shape, eps, {"scale": weight})


@operator("F.local_response_norm", result=ResultLayout.POINTWISE)
def _local_response_norm(
    build: TorchBuilder, input: Operand, size: int, alpha: float = 1e-4, beta: float = 0.75,
    k: float = 1.0,
) -> Value:  # fmt: skip
    need_floats(input)
    if not 3 <= input.rank <= 5:
        raise NoRule
    return build.layer("lrn", [_by_channel(build, input)], size=size, alpha=alpha, beta=beta, k=k)


@operator("F.normalize", result=ResultLayout.POINTWISE)
def _normalize(
    build: TorchBuilder, input: Operand, p: float = 2.0, dim: Ints = 1, eps: float = 1e-12
) -> Value:
    need_floats(input)
    if not 0 < p < math.inf:
        raise NoRule
    axes = axes_of(dim, input.rank)
    return build.layer(
        "normalize", [input.value], axis=axes, power=p, epsilon=eps or _SMALLEST_EPSILON
    )


@operator(
    "dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout", result=ResultLayout.VIEW
)
def _dropout(build: TorchBuilder, input: Operand, p: float, train: bool) -> Value:
    return build.layer("dropout", [input.value], rate=p)
