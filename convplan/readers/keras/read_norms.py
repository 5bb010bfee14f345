"""Keras's layers that normalise or scale."""

import math
from collections.abc import Sequence
from functools import partial

from convplan.graph.builder import Weight
from convplan.graph.nodes import Value, rank_of, shape_of
from convplan.layers.base import axis_position
from convplan.readers.errors import NoRule
from convplan.readers.keras.call import (
    Constant,
    LayerCall,
    axis_names,
    flattened,
    listed,
    positions_of,
)
from convplan.readers.keras.config import Config
from convplan.readers.keras.read_operations import rescale
from convplan.readers.keras.table import layer, operation

KERAS_EPSILON = 1e-7


def _norm_keys(call: LayerCall, sizes: Sequence[int | None], scale: bool, center: bool) -> Config:
    """The keys for a norm's learned factor and offset, which Keras 2 may switch on with a 1."""
    weights: dict[str, Weight] = {}
    known = [size for size in sizes if size]
    if len(known) == len(sizes):
        if scale:
            weights["scale"] = call.weight("gamma", *known)
        if center:
            weights["bias"] = call.weight("beta", *known)
    return {"scale": bool(scale), "center": bool(center), "weights": weights}


@layer("BatchNormalization", "BatchNormalizationV1", "SyncBatchNormalization")
def _batch_norm(
    call: LayerCall,
    x: Value,
    mask: Value | None = None,
    *,
    axis: int | list[int] = -1,
    epsilon: float = 1e-3,
    center: bool = True,
    scale: bool = True,
) -> Value:
    """A mask changes only the statistics that training gathers."""
    position, *others = listed(axis)
    if others:
        raise NoRule("it acts on several axes at once")
    channels = call.built_size(x, position)
    keys = _norm_keys(call, [channels], scale, center)
    if call.training and call.entry["config"].get("trainable", True):
        if call.has_mask(x, mask):
            raise NoRule("it is called with training=True and a mask")
        return _by_batch_statistics(call, x, position, epsilon, keys["weights"])
    if channels:
        keys["weights"]["mean"] = call.weight("moving_mean", channels, learned=False)
        keys["weights"]["variance"] = call.weight("moving_variance", channels, learned=False)
    return call.on_channels(
        x,
        position,
        lambda x: call.add("batch_norm", x, epsilon=epsilon, in_channels=channels, **keys),
    )


def _by_batch_statistics(
    call: LayerCall, x: Value, axis: int, epsilon: float, weights: dict[str, Weight]
) -> Value:
    """A batch norm under training=True, which reads neither its mean nor its variance."""
    position = axis_position(axis, shape_of(x))
    others = [other for other in range(rank_of(x)) if other != position]
    y = call.add("layer_norm", x, axis=others, scale=False, center=False, epsilon=epsilon)
    sizes = call.weight_sizes(x, [position], start=position)
    if "scale" in weights:
        y = call.combine("multiply", y, call.parameter("gamma", sizes), role="scale")
    if "bias" in weights:
        y = call.combine("add", y, call.parameter("beta", sizes), role="center")
    return y


def _built_sizes(call: LayerCall, x: Value, axes: int | list[int]) -> list[int | None]:
    """The sizes of these axes in the tensor's order."""
    positions = listed(axes)
    if x.shape is not None:
        positions = sorted(positions_of(x, axes))
    return [call.built_size(x, position) for position in positions]


@layer("LayerNormalization")
def _layer_norm(
    call: LayerCall,
    x: Value,
    *,
    axis: int | list[int] = -1,
    epsilon: float = 1e-3,
    center: bool = True,
    scale: bool = True,
    rms_scaling: bool = False,
) -> Value:
    axes = axis_names(x, axis)
    if not rms_scaling:
        keys = _norm_keys(call, _built_sizes(call, x, axis), scale, center)
        return call.add("layer_norm", x, axis=axes, epsilon=epsilon, **keys)
    # Despite the key's name, Keras divides by the standard deviation.
    variance = call.step("variance", x, axis=axes, keep_dims=True)
    factor = call.step("rsqrt", call.step("rescale", variance, offset=epsilon))
    positions = positions_of(x, axis)
    sizes = call.weight_sizes(x, positions, start=min(positions))
    return call.combine("multiply", x, factor, call.parameter("gamma", sizes))


@layer("RMSNormalization")
def _rms_norm(
    call: LayerCall, x: Value, *, axis: int | list[int] = -1, epsilon: float = 1e-6
) -> Value:
    weights = {}
    if sizes := [size for size in _built_sizes(call, x, axis) if size]:
        weights["scale"] = call.weight("scale", *sizes)
    return call.add("rms_norm", x, axis=axis_names(x, axis), epsilon=epsilon, weights=weights)


@layer("GroupNormalization")
def _group_norm(
    call: LayerCall,
    x: Value,
    mask: Value | None = None,
    *,
    groups: int = 32,
    axis: int = -1,
    epsilon: float = 1e-3,
    center: bool = True,
    scale: bool = True,
) -> Value:
    if mask is not None:
        raise NoRule("it is given a mask")
    channels = call.built_size(x, axis)
    keys = _norm_keys(call, [channels], scale, center)
    keys["epsilon"] = epsilon
    kind = "group_norm"
    if groups != -1:
        keys["groups"] = groups
    elif rank_of(x) > 2:
        kind = "instance_norm"
    else:
        keys["groups"] = channels
    return call.on_channels(x, axis, lambda x: call.add(kind, x, in_channels=channels, **keys))


@layer("UnitNormalization")
def _unit_norm(call: LayerCall, x: Value, *, axis: int | list[int] | None = -1) -> Value:
    # Keras 2 holds the squared length above 1e-12.
    epsilon = 1e-6 if call.state.is_keras_2 else 1e-12
    return call.add("normalize", x, axis=axis_names(x, axis), epsilon=epsilon)


@operation("Normalize")
def _normalize(
    call: LayerCall,
    x: Value,
    *,
    axis: int | list[int] | None = -1,
    order: int = 2,
    epsilon: float | None = None,
) -> Value:
    axes = axis_names(x, axis)
    if order != 2 and isinstance(axes, list):
        raise NoRule("it takes the norm of a matrix")
    return call.add("normalize", x, axis=axes, power=order, epsilon=epsilon or KERAS_EPSILON)


@layer("Normalization")
def _normalization(
    call: LayerCall,
    x: Value,
    *,
    axis: int | list[int] | None = -1,
    mean: Constant | None = None,
    variance: Constant | None = None,
    invert: bool = False,
) -> Value:
    """An adapted layer has its constants among its weights, which are not read."""
    if mean is None or variance is None:
        call.state.remarks.append(
            f"{call.name} lacks its adapted constants, which are weights: fill in its scale "
            "(1 / the standard deviation) and its offset (-mean × scale)."
        )
        return call.add("rescale", x)
    (sizes, means), (_, variances) = flattened(mean), flattened(variance)
    deviations = [max(math.sqrt(value), KERAS_EPSILON) for value in variances]
    scales, offsets = deviations, means
    if not invert:
        scales = [1 / deviation for deviation in deviations]
        offsets = [-value * scale for value, scale in zip(means, scales, strict=True)]
    if len(means) == 1:
        return call.add("rescale", x, scale=scales[0], offset=offsets[0])
    if max(sizes) != len(means):
        raise NoRule("its constants vary along several axes")
    if axis is None:
        axis = -1
    kept = sorted(positions_of(x, axis))
    position = kept[0]
    if len(kept) > 1:
        position = kept[sizes.index(len(means)) - len(sizes)]
    return call.on_channels(x, position, partial(call.add, "rescale", scale=scales, offset=offsets))


@layer("Rescaling")
def _rescaling(call: LayerCall, x: Value, *, scale: Constant, offset: Constant = 0.0) -> Value:
    sizes, factors = flattened(scale)
    if len(sizes) == 1 and x.shape is not None and rank_of(x) >= 3 and not call.state.is_keras_2:
        # Where Keras is set to channels_first, a list of factors, but not of offsets, is for
        # those. A file does not record that setting, so the sizes decide where they can.
        fits_first, fits_last = (x.shape.dims[axis] == len(factors) for axis in (-3, -1))
        if fits_first and (call.state.rescales_first or not fits_last):
            scale = [[[factor]] for factor in factors]
    return rescale(call, x, scale, offset)


@layer("LayerScale")
def _layer_scale(
    call: LayerCall, x: Value, *, projection_dim: int, init_values: float = 0.0
) -> Value:
    """ConvNeXt's learned factor, in keras.applications."""
    weights = {"scale": call.weight("gamma", projection_dim)}
    return call.on_channels(x, -1, partial(call.add, "scale", weights=weights))
