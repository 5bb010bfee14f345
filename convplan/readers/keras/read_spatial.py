"""Keras's layers on maps: convolutions, pools, pads, crops and resizing."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from convplan.geometry import Dims, Window
from convplan.graph.builder import Weight
from convplan.graph.formulas import Size, computed
from convplan.graph.nodes import Value, rank_of, shape_of
from convplan.graph.stored import Arrangement
from convplan.readers.errors import NoRule
from convplan.readers.keras.call import Constant, LayerCall, need_rank, spread
from convplan.readers.keras.read_activations import Activation, activate
from convplan.readers.keras.table import LAYERS, OPERATIONS, layer, operation
from convplan.spec.keras_meanings import transposed_keys

PerAxis = int | Sequence[int]
_FIRST = "channels_first"
_MODES = {"nearest": "nearest_exact", "bilinear": "linear", "bicubic": "cubic"}
"""Keras samples at the centres of the pixels."""


def spatial_rank(call: LayerCall) -> int:
    """The 2 in Conv2D. It is 0 for an operation, which takes any number of axes."""
    found = re.search(r"([123])D", call.class_name)
    return int(found[1]) if found else 0


def _as_map(call: LayerCall, x: Value, data_format: str | None) -> Value:
    if rank := spatial_rank(call):
        need_rank(x, rank + 2)
    elif data_format is None:
        return call.as_map(x, call.state.channels_first)
    return call.as_map(x, data_format == _FIRST)


def per_axis(call: LayerCall, value: PerAxis) -> Dims:
    return spread(value, spatial_rank(call) or 1)


# Convolutions


def _channels(call: LayerCall, x: Value, data_format: str | None) -> int | None:
    if data_format == _FIRST:
        return call.built_size(x, 1)
    return call.built_size(x, -1)


def _kernel(
    call: LayerCall, name: str, sizes: Dims, data_format: str | None, swap: bool = False
) -> Weight:
    order = _kernel_order(len(sizes) - 2, data_format == _FIRST, swap)
    return Weight(call.array(name, sizes), Arrangement(order=order))


def _kernel_order(rank: int, channels_first: bool, swap: bool) -> Dims | None:
    """Keras keeps [*window, inputs, filters]; under `swap` the last two have changed places."""
    inputs, filters = rank, rank + 1
    if swap:
        inputs, filters = filters, inputs
    if channels_first:
        return (filters, inputs, *range(rank))
    if swap:
        return (*range(rank), inputs, filters)
    return None


def _convolve(
    call: LayerCall, kind: str, x: Value, array: Weight | None, units: int, **keys: Any
) -> Value:
    """The kernel's `array` is None where an earlier error has left the number of channels open."""
    weights = {}
    if array:
        weights["kernel"] = array
        if keys["bias"]:
            weights["bias"] = call.weight("bias", units)
    return call.add(kind, x, weights=weights, **keys)


@layer("Conv{}D")
def _conv(
    call: LayerCall,
    x: Value,
    *,
    filters: int,
    kernel_size: PerAxis,
    strides: PerAxis = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: PerAxis = 1,
    groups: int = 1,
    activation: Activation = None,
    use_bias: bool = True,
) -> Value:
    image, channels = _as_map(call, x, data_format), _channels(call, x, data_format)
    kernel = None
    if channels:
        sizes = (*per_axis(call, kernel_size), channels // groups, filters)
        kernel = _kernel(call, "kernel", sizes, data_format)
    y = _convolve(
        call, "conv", image, kernel, filters, kernel=kernel_size, stride=strides,
        padding=padding, dilation=dilation_rate, groups=groups, bias=bool(use_bias),
        filters=filters, in_channels=channels,
    )  # fmt: skip
    return activate(call, y, activation)


@layer("DepthwiseConv{}D", "SeparableConv{}D")
def _depthwise(
    call: LayerCall,
    x: Value,
    *,
    kernel_size: PerAxis,
    filters: int | None = None,
    strides: PerAxis = 1,
    padding: str = "valid",
    depth_multiplier: int = 1,
    data_format: str | None = None,
    dilation_rate: PerAxis = 1,
    activation: Activation = None,
    use_bias: bool = True,
) -> Value:
    """A separable convolution goes on to mix the channels into its `filters`."""
    image, channels = _as_map(call, x, data_format), _channels(call, x, data_format)
    is_separable = call.class_name.startswith("Separable")
    window, width = per_axis(call, kernel_size), (channels or 0) * depth_multiplier
    name, role = "kernel", ""
    if is_separable:
        name, role = "depthwise_kernel", "depthwise"
    kernel = None
    if channels:
        kernel = _kernel(call, name, (*window, 1, width), data_format)
    y = _convolve(
        call, "depthwise_conv", image, kernel, width, kernel=kernel_size, stride=strides,
        padding=padding, dilation=dilation_rate, multiplier=depth_multiplier, in_channels=channels,
        bias=bool(use_bias) and not is_separable, role=role,
    )  # fmt: skip
    if is_separable:
        units = filters or 0
        if channels:
            sizes = (*[1] * len(window), width, units)
            kernel = _kernel(call, "pointwise_kernel", sizes, data_format)
        y = _convolve(
            call, "conv", y, kernel, units, filters=filters, kernel=1, bias=bool(use_bias)
        )
    return activate(call, y, activation)


def transposed_padding(
    kernel: Sequence[int],
    strides: PerAxis,
    dilations: PerAxis,
    padding: str,
    output_padding: PerAxis | None,
    rank: int,
) -> dict[str, Any]:
    """As `transposed_keys`, for settings as a config writes them."""
    windows = list(map(Window, kernel, spread(strides, rank), spread(dilations, rank)))
    extras = None if output_padding is None else spread(output_padding, rank)
    return transposed_keys(windows, padding, extras)


@layer("Conv{}DTranspose")
def _transposed(
    call: LayerCall,
    x: Value,
    *,
    filters: int,
    kernel_size: PerAxis,
    strides: PerAxis = 1,
    padding: str = "valid",
    output_padding: PerAxis | None = None,
    data_format: str | None = None,
    dilation_rate: PerAxis = 1,
    activation: Activation = None,
    use_bias: bool = True,
) -> Value:
    image, channels = _as_map(call, x, data_format), _channels(call, x, data_format)
    window, rank = per_axis(call, kernel_size), spatial_rank(call)
    pads = {"padding": padding}
    pads |= transposed_padding(window, strides, dilation_rate, padding, output_padding, rank)
    kernel = None
    if channels:
        kernel = _kernel(call, "kernel", (*window, filters, channels), data_format, swap=True)
    y = _convolve(
        call, "conv_transpose", image, kernel, filters, kernel=kernel_size, stride=strides,
        dilation=dilation_rate, bias=bool(use_bias), filters=filters, in_channels=channels, **pads,
    )  # fmt: skip
    return activate(call, y, activation)


@operation("Conv", "ConvTranspose")
def _with_given_kernel(
    call: LayerCall,
    x: Value,
    kernel: Value | Constant,
    *,
    strides: PerAxis = 1,
    padding: str = "valid",
    output_padding: PerAxis | None = None,
    data_format: str | None = None,
    dilation_rate: PerAxis = 1,
) -> Value:
    """A convolution whose kernel is a tensor, and no weight of its own."""
    image, array = _as_map(call, x, data_format), call.tensor(kernel)
    *window, reads, filters = shape_of(array).dims
    is_transposed = call.class_name == "ConvTranspose"
    kind = "conv"
    keys: dict[str, Any] = {"padding": padding}
    if is_transposed:
        kind, filters, rank = "conv_transpose", reads, len(window)
        keys |= transposed_padding(window, strides, dilation_rate, padding, output_padding, rank)
    order = _kernel_order(len(window), shape_of(image).channels_first, swap=is_transposed)
    return call.add(
        kind, image, filters=filters, kernel=window, stride=strides, dilation=dilation_rate,
        bias=False, weights={"kernel": Weight(array, Arrangement(order=order))}, **keys,
    )  # fmt: skip


# Pools


def _pool(
    kind: str,
    call: LayerCall,
    x: Value,
    *,
    pool_size: PerAxis = 2,
    strides: PerAxis | None = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> Value:
    image = _as_map(call, x, data_format)
    return call.add(kind, image, kernel=pool_size, stride=strides, padding=padding)


def _adaptive_pool(
    kind: str, call: LayerCall, x: Value, *, output_size: PerAxis, data_format: str | None = None
) -> Value:
    return call.add(kind, _as_map(call, x, data_format), size=output_size)


def _global_pool(
    kind: str, call: LayerCall, x: Value, *, data_format: str | None = None, keepdims: bool = False
) -> Value:
    return call.add(kind, _as_map(call, x, data_format), keep_dims=bool(keepdims))


for _name, _kind in {"Max": "max_pool", "Average": "avg_pool"}.items():
    layer(_name + "Pooling{}D")(partial(_pool, _kind))
    layer(f"Adaptive{_name}" + "Pooling{}D")(partial(_adaptive_pool, f"adaptive_{_kind}"))
    layer(f"Global{_name}" + "Pooling{}D")(partial(_global_pool, f"global_{_kind}"))
    OPERATIONS[f"{_name}Pool"] = partial(_pool, _kind)
    OPERATIONS[f"Adaptive{_name}Pool"] = partial(_adaptive_pool, f"adaptive_{_kind}")


def _mean_of_steps(
    call: LayerCall,
    x: Value,
    mask: Value | None = None,
    *,
    data_format: str | None = None,
    keepdims: bool = False,
) -> Value:
    """The one pool that leaves masked steps out."""
    mask = call.mask(x, mask)
    if mask is None:
        return _global_pool("global_avg_pool", call, x, data_format=data_format, keepdims=keepdims)
    steps, channels = 1, 2
    if data_format == _FIRST:
        steps, channels = 2, 1
    counted = call.step("cast", call.new_axis(call.as_bool(mask), channels))
    kept = call.combine("multiply", _as_map(call, x, data_format), counted, role="kept")
    total = call.add("reduce_sum", kept, role="total", axis=steps, keep_dims=bool(keepdims))
    number = call.add("reduce_sum", counted, role="steps", axis=steps, keep_dims=bool(keepdims))
    return call.combine("divide", total, number)


LAYERS["GlobalAveragePooling1D"] = _mean_of_steps


# Pads and crops


def _margins(call: LayerCall, value: Any) -> Any:
    """A 1D layer gives its one pair without a list around it."""
    if spatial_rank(call) == 1 and isinstance(value, list):
        return [value]
    return value


@layer("ZeroPadding{}D")
def _zero_padding(
    call: LayerCall, x: Value, *, padding: Any = 1, data_format: str | None = None
) -> Value:
    return call.add("pad", _as_map(call, x, data_format), padding=_margins(call, padding))


@layer("Cropping{}D")
def _cropping(call: LayerCall, x: Value, *, cropping: Any, data_format: str | None = None) -> Value:
    return call.add("crop", _as_map(call, x, data_format), margin=_margins(call, cropping))


def _as_image(call: LayerCall, x: Value, data_format: str | None) -> Value:
    if x.shape is not None and rank_of(x) == 3:
        raise NoRule("it takes the batch axis for an image's height")
    need_rank(x, 4)
    return _as_map(call, x, data_format)


def _height_and_width(call: LayerCall, image: Value) -> list[Size]:
    sizes = list(call.sizes(image))
    if shape_of(image).channels_first:
        return sizes[2:4]
    return sizes[1:3]


@layer("CenterCrop")
def _center_crop(
    call: LayerCall, x: Value, *, height: int, width: int, data_format: str | None = None
) -> Value:
    image = _as_image(call, x, data_format)
    if image.shape is not None:
        rows, columns = _height_and_width(call, image)
        if not (rows >= height and columns >= width):
            size = [height, width]
            return _resize(
                call, image, size=size, crop_to_aspect_ratio=True, data_format=data_format
            )
    return call.add("crop", image, size=[height, width])


@layer("RandomCrop")
def _random_crop(
    call: LayerCall, x: Value, *, height: int, width: int, data_format: str | None = None
) -> Value:
    if call.training:
        raise NoRule("it crops at random, as it is called with training=True")
    if call.state.is_keras_2:
        return _resize(call, x, size=[height, width], crop_to_aspect_ratio=True)
    call.state.remarks.append("RandomCrop crops only in training, and is left out.")
    return call.add("identity", _as_image(call, x, data_format))


# Resizing


def _mode(call: LayerCall, interpolation: str) -> str:
    # TensorFlow's cubic filter is not PyTorch's, which Keras 3 uses on that backend.
    if interpolation not in _MODES or (interpolation == "bicubic" and call.state.is_keras_2):
        raise NoRule(f"it interpolates by the {interpolation} method")
    return _MODES[interpolation]


@layer("UpSampling{}D")
def _upsampling(
    call: LayerCall,
    x: Value,
    *,
    size: PerAxis = 2,
    data_format: str | None = None,
    interpolation: str = "nearest",
) -> Value:
    mode = _mode(call, interpolation)
    if interpolation == "nearest":
        # Under a whole factor it makes no difference where in a pixel the nearest one is sought.
        mode = "nearest"
    return call.add("upsample", _as_map(call, x, data_format), scale=size, mode=mode)


@layer("Resizing")
@operation("Resize")
def _resize(
    call: LayerCall,
    x: Value,
    *,
    size: Sequence[int] | None = None,
    height: int | None = None,
    width: int | None = None,
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    preserve_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0.0,
    data_format: str | None = None,
) -> Value:
    """The layer gives `height` and `width`, and the operation `size`."""
    target: Any = size or [height, width]
    if not all(isinstance(n, int) for n in target) or fill_mode != "constant":
        raise NoRule("its size is not two numbers, or it fills in more than a constant")
    mode, image = _mode(call, interpolation), _as_image(call, x, data_format)
    if crop_to_aspect_ratio or pad_to_aspect_ratio or preserve_aspect_ratio:
        own = _height_and_width(call, image)
        # The height that the target's proportions give to this width, and the other way round.
        fitting = [own[1] * target[0] // target[1], own[0] * target[1] // target[0]]
        if crop_to_aspect_ratio:
            sizes = [
                computed("max", computed("min", *pair), 1)
                for pair in zip(own, fitting, strict=True)
            ]
            image = call.step("crop", image, size=sizes)
        elif pad_to_aspect_ratio:
            pads = [computed("max", m - n, 0) // 2 for n, m in zip(own, fitting, strict=True)]
            image = call.step("pad", image, padding=pads, value=fill_value)
        else:
            factor = computed("min", target[0] / own[0], target[1] / own[1])
            target = [computed("round", factor * n) for n in own]
    antialias = bool(antialias) and interpolation != "nearest"
    return call.add("upsample", image, size=target, mode=mode, antialias=antialias)


def _channels_last_image(call: LayerCall, x: Value, data_format: str) -> Value:
    """For an operation that is read only with its channels last."""
    if data_format not in ("channels_last", "NHWC"):
        raise NoRule("its channels come first")
    return _as_image(call, x, "channels_last")


@operation("DepthToSpace")
def _depth_to_space(
    call: LayerCall, x: Value, *, block_size: int, data_format: str = "channels_last"
) -> Value:
    """Among the channels, the place in the block counts slowest; `pixel_shuffle` has it last."""
    image = _channels_last_image(call, x, data_format)
    reordered = call.step("channel_shuffle", image, groups=block_size**2)
    return call.add("pixel_shuffle", reordered, scale=block_size)


@operation("SpaceToDepth")
def _space_to_depth(
    call: LayerCall, x: Value, *, block_size: int, data_format: str = "channels_last"
) -> Value:
    image = _channels_last_image(call, x, data_format)
    cells = call.step("pixel_unshuffle", image, scale=block_size)
    return call.add("channel_shuffle", cells, groups=call.sizes(image)[-1])
