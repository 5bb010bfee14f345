"""Convolutions, pools, padding and resampling."""

import math
from collections.abc import Sequence
from typing import Any

from convplan.graph.builder import Weight
from convplan.graph.nodes import Value
from convplan.readers.errors import NoRule
from convplan.readers.torch.builder import TorchBuilder, is_plain
from convplan.readers.torch.operands import Operand
from convplan.readers.torch.operators.table import (
    Ints,
    ResultLayout,
    listed,
    need_floats,
    need_rank,
    number,
    operator,
    per_axis,
    variant,
)
from convplan.readers.torch.signals import Rejected
from convplan.readers.translator import transposed_kernel


def as_map(build: TorchBuilder, x: Operand, rank: int) -> Value:
    """A tensor with `rank` spatial axes behind its channels, and perhaps a batch axis."""
    need_rank(x, rank + 1, rank + 2)
    return build.as_map(x.value, channels_first=True, batched=x.rank == rank + 2)


def _weights(kernel: Weight, bias: Operand | None) -> dict[str, Weight]:
    if bias is None:
        return {"kernel": kernel}
    need_rank(bias, 1)
    return {"kernel": kernel, "bias": Weight(bias.weight)}


def _conv(
    rank: int, build: TorchBuilder, input: Operand, weight: Operand, bias: Operand | None = None,
    stride: Ints = 1, padding: Ints | str = 0, dilation: Ints = 1, groups: int = 1,
) -> Value:  # fmt: skip
    need_floats(input, weight, bias)
    need_rank(weight, rank + 2)
    strides = per_axis(stride, rank)
    if padding == "same" and any(step != 1 for step in strides):
        raise Rejected('has padding="same" with a stride', "give the padding in numbers")
    filters, channels, *kernel = weight.sizes
    x, weights = as_map(build, input, rank), _weights(Weight(weight.weight), bias)
    if not isinstance(padding, str):
        padding = per_axis(padding, rank)
    return build.layer(
        "conv",
        [x],
        weights=weights,
        filters=filters,
        kernel=tuple(kernel),
        stride=strides,
        padding=padding,
        dilation=per_axis(dilation, rank),
        groups=groups,
        bias=bias is not None,
        in_channels=channels * groups,
    )


def _conv_transpose(
    rank: int, build: TorchBuilder, input: Operand, weight: Operand, bias: Operand | None = None,
    stride: Ints = 1, padding: Ints = 0, output_padding: Ints = 0, groups: int = 1,
    dilation: Ints = 1,
) -> Value:  # fmt: skip
    need_floats(input, weight, bias)
    need_rank(weight, rank + 2)
    if groups < 1:
        raise NoRule
    channels, filters_per_group, *kernel = weight.sizes
    arranged = Weight(weight.weight, transposed_kernel(weight.sizes, groups))
    return build.layer(
        "conv_transpose",
        [as_map(build, input, rank)],
        weights=_weights(arranged, bias),
        filters=filters_per_group * groups,
        kernel=tuple(kernel),
        stride=per_axis(stride, rank),
        padding=per_axis(padding, rank),
        output_padding=per_axis(output_padding, rank),
        dilation=per_axis(dilation, rank),
        groups=groups,
        bias=bias is not None,
        in_channels=channels,
    )


@operator("convolution", result=ResultLayout.MAP)
def _convolution(
    build: TorchBuilder, input: Operand, weight: Operand, bias: Operand | None, stride: Ints,
    padding: Ints, dilation: Ints, transposed: bool, output_padding: Ints, groups: int,
) -> Value:  # fmt: skip
    rank = weight.rank - 2
    if transposed:
        return _conv_transpose(
            rank, build, input, weight, bias, stride, padding, output_padding, groups, dilation
        )
    return _conv(rank, build, input, weight, bias, stride, padding, dilation, groups)


def _window(rank: int, kernel: Ints, stride: Ints | None, padding: Ints) -> dict[str, Any]:
    if stride is None or not listed(stride):
        stride = kernel
    return {
        "kernel": per_axis(kernel, rank),
        "stride": per_axis(stride, rank),
        "padding": per_axis(padding, rank),
    }


def _max_pool(
    rank: int, build: TorchBuilder, input: Operand, kernel_size: Ints, stride: Ints | None = None,
    padding: Ints = 0, dilation: Ints = 1, ceil_mode: bool = False, return_indices: bool = False,
) -> Value:  # fmt: skip
    if return_indices:
        raise NoRule
    need_floats(input)
    return build.layer(
        "max_pool",
        [as_map(build, input, rank)],
        **_window(rank, kernel_size, stride, padding),
        dilation=per_axis(dilation, rank),
        ceil_mode=bool(ceil_mode),
    )


def _avg_pool(
    rank: int, build: TorchBuilder, input: Operand, kernel_size: Ints, stride: Ints | None = None,
    padding: Ints = 0, ceil_mode: bool = False, count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:  # fmt: skip
    need_floats(input)
    x, window = as_map(build, input, rank), _window(rank, kernel_size, stride, padding)
    if rank == 3 and any(n < k for n, k in zip(input.sizes[-3:], window["kernel"], strict=False)):
        message = "has a window that is larger than its input"
        raise Rejected(message, "use a larger input or a smaller kernel", "empty-output")
    if divisor_override is None:
        window |= {"ceil_mode": bool(ceil_mode), "count_include_pad": bool(count_include_pad)}
        return build.layer("avg_pool", [x], **window)
    if ceil_mode or divisor_override == 0:
        raise NoRule
    volume = math.prod(window["kernel"])
    mean = build.layer("avg_pool", [x], **window, count_include_pad=True)
    return build.layer("rescale", [mean], scale=volume / divisor_override)


def _adaptive_pool(
    how: str, rank: int, build: TorchBuilder, input: Operand, output_size: Any,
    return_indices: bool = False,
) -> Value:  # fmt: skip
    if return_indices:
        raise NoRule
    need_floats(input)
    x, asked = as_map(build, input, rank), listed(output_size)
    if not isinstance(output_size, list | tuple):
        asked *= rank
    if len(asked) != rank:
        raise NoRule
    if all(is_plain(size, 1) for size in asked):
        return build.layer(f"global_{how}_pool", [x], keep_dims=True)
    pairs = zip(asked, input.sizes[-rank:], strict=True)
    sizes = tuple(own if size is None else size for size, own in pairs)
    return build.layer(f"adaptive_{how}_pool", [x], size=sizes)


def _resampled(
    mode: str, rank: int, antialias: bool, build: TorchBuilder, input: Operand,
    output_size: Ints | None, align_corners: bool, scale_factors: Sequence[float] | None = None,
) -> Value:  # fmt: skip
    need_floats(input)
    need_rank(input, rank + 2)
    if (output_size is None) == (scale_factors is None):
        raise NoRule
    x = as_map(build, input, rank)
    if output_size is not None:
        output_size = per_axis(output_size, rank)
    if scale_factors is not None:
        scale_factors = per_axis(scale_factors, rank)
    return build.layer(
        "upsample",
        [x],
        size=output_size,
        scale=scale_factors,
        mode=mode,
        align_corners=bool(align_corners),
        antialias=antialias,
    )


def _nearest(
    mode: str, rank: int, build: TorchBuilder, input: Operand, output_size: Ints | None,
    scale_factors: Sequence[float] | None = None,
) -> Value:  # fmt: skip
    return _resampled(mode, rank, False, build, input, output_size, False, scale_factors)


for _rank, _linear in ((1, "linear"), (2, "bilinear"), (3, "trilinear")):
    variant(f"conv{_rank}d", _conv, _rank, result=ResultLayout.MAP)
    variant(f"conv_transpose{_rank}d", _conv_transpose, _rank, result=ResultLayout.MAP)
    variant(f"max_pool{_rank}d", _max_pool, _rank, result=ResultLayout.MAP)
    variant(f"F.max_pool{_rank}d", _max_pool, _rank, result=ResultLayout.MAP)
    variant(f"avg_pool{_rank}d", _avg_pool, _rank, result=ResultLayout.MAP)
    variant(f"adaptive_avg_pool{_rank}d", _adaptive_pool, "avg", _rank, result=ResultLayout.MAP)
    variant(f"F.adaptive_avg_pool{_rank}d", _adaptive_pool, "avg", _rank, result=ResultLayout.MAP)
    variant(f"F.adaptive_max_pool{_rank}d", _adaptive_pool, "max", _rank, result=ResultLayout.MAP)
    variant(f"upsample_nearest{_rank}d", _nearest, "nearest", _rank, result=ResultLayout.MAP)
    variant(
        f"upsample_nearest_exact{_rank}d", _nearest, "nearest_exact", _rank, result=ResultLayout.MAP
    )
    variant(
        f"upsample_{_linear}{_rank}d", _resampled, "linear", _rank, False, result=ResultLayout.MAP
    )
variant("upsample_bicubic2d", _resampled, "cubic", 2, False, result=ResultLayout.MAP)
variant("upsample_bicubic2d_aa", _resampled, "cubic", 2, True, result=ResultLayout.MAP)
variant("upsample_bilinear2d_aa", _resampled, "linear", 2, True, result=ResultLayout.MAP)


@operator("pad", result=ResultLayout.MAP)
def _pad(
    build: TorchBuilder, input: Operand, pad: Sequence[int], mode: str = "constant",
    value: float | None = None,
) -> Value | Operand:  # fmt: skip
    pad, fill = listed(pad), 0.0
    if value is not None:
        fill = number(value)
    padded = len(pad) // 2
    if len(pad) % 2 or padded > input.rank or input.dtype.is_complex:
        raise NoRule
    if mode != "constant":
        if fill != 0 or not 1 <= padded <= 3 or not input.is_float or any(n < 0 for n in pad):
            raise NoRule
        need_rank(input, padded + 1, padded + 2)
    x, margins = input.value, {}
    for number_from_end in reversed(range(padded)):
        axis = input.rank - 1 - number_from_end
        before, after = pad[2 * number_from_end : 2 * number_from_end + 2]
        if before < 0 or after < 0:
            start, stop = max(-before, 0), None
            if after < 0:
                stop = after
            x = build.layer("slice", [x], axis=axis, start=start, stop=stop)
            before, after = max(before, 0), max(after, 0)
        if not (is_plain(before, 0) and is_plain(after, 0)):
            margins[axis] = (before, after)
    fill = float(fill) if input.is_float else int(fill)
    return build.padded(x, margins, mode=mode, value=fill or None)


@operator("constant_pad_nd", result=ResultLayout.MAP)
def _constant_pad(
    build: TorchBuilder, input: Operand, pad: Sequence[int], value: float = 0
) -> Value | Operand:
    return _pad(build, input, pad, "constant", value)


@operator("pixel_shuffle", result=ResultLayout.MAP)
def _pixel_shuffle(build: TorchBuilder, input: Operand, upscale_factor: int) -> Value:
    return build.layer("pixel_shuffle", [as_map(build, input, 2)], scale=upscale_factor)


@operator("pixel_unshuffle", result=ResultLayout.MAP)
def _pixel_unshuffle(build: TorchBuilder, input: Operand, downscale_factor: int) -> Value:
    return build.layer("pixel_unshuffle", [as_map(build, input, 2)], scale=downscale_factor)


@operator("channel_shuffle", result=ResultLayout.MAP)
def _channel_shuffle(build: TorchBuilder, input: Operand, groups: int) -> Value:
    need_rank(input, 3, 4, 5)
    x = build.as_map(input.value, channels_first=True)
    return build.layer("channel_shuffle", [x], groups=groups)


def _need_pairs(*settings: Ints) -> None:
    """Unlike a convolution, these take no list of one number for both axes."""
    if any(isinstance(one, list | tuple) and len(one) != 2 for one in settings):
        raise NoRule


@operator("im2col")
def _unfold(
    build: TorchBuilder, input: Operand, kernel_size: Ints, dilation: Ints, padding: Ints,
    stride: Ints,
) -> Value:  # fmt: skip
    need_floats(input)
    _need_pairs(kernel_size, dilation, padding, stride)
    window = _window(2, kernel_size, stride, padding)
    return build.layer("unfold", [as_map(build, input, 2)], dilation=listed(dilation), **window)


@operator("col2im")
def _fold(
    build: TorchBuilder, input: Operand, output_size: Ints, kernel_size: Ints, dilation: Ints,
    padding: Ints, stride: Ints,
) -> Value:  # fmt: skip
    need_floats(input)
    _need_pairs(output_size, kernel_size, dilation, padding, stride)
    x, window = as_map(build, input, 1), _window(2, kernel_size, stride, padding)
    return build.layer("fold", [x], size=listed(output_size), dilation=listed(dilation), **window)
