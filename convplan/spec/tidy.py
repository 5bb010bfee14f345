"""A layer's settings as a person would write them."""

from typing import Any

from convplan.geometry import MAX_SIZE, Shape
from convplan.layers import Layer
from convplan.layers.pool import AvgPool, Pool
from convplan.spec.source import Document

_PER_AXIS = ("kernel", "stride", "dilation", "padding", "output_padding", "size", "margin", "scale")
_FIRST_KEYS = ("filters", "units", "kernel", "stride", "padding")
_LAST_KEYS = ("in_channels", "in_features", "activation")


def keys_in_order(layer: Layer) -> list[str]:
    """A kind's keys in the order in which people write them."""
    fields = type(layer).model_fields
    others = [key for key in fields if key not in ("type", *_FIRST_KEYS, *_LAST_KEYS)]
    others.sort(key=lambda key: not fields[key].is_required())
    return [key for key in (*_FIRST_KEYS, *others, *_LAST_KEYS) if key in fields]


def default_settings(layer: Layer) -> Document:
    """The keys that may be left out, and what each then is. Some are then nothing."""
    fields = type(layer).model_fields
    return {key: _plain(field.default) for key, field in fields.items() if not field.is_required()}


def tidy_settings(layer: Layer, x: Shape | None) -> Document:
    """The keys that are not at their defaults, with one value for all axes where they agree."""
    fields = type(layer).model_fields
    defaults = {key: field.default for key, field in fields.items()}
    values = {key: getattr(layer, key) for key in keys_in_order(layer)}
    if x is not None:
        values |= {key: _once(values[key], _length(layer, x)) for key in _PER_AXIS if key in values}
        if layer.type == "rescale":
            values["offset"] = _once(values["offset"], x.channels)
    if defaults.get("padding") == "valid" and unpadded(values["padding"]):
        values["padding"] = "valid"
    if isinstance(layer, Pool):
        _tidy_pool(layer, values)
    return {key: _plain(value) for key, value in values.items() if value != defaults[key]}


def _length(layer: Layer, x: Shape) -> int:
    """How many values a key has where it has one for each axis, or for each channel."""
    if layer.type == "rescale":
        return x.channels
    if layer.type == "pad" and isinstance(axes := layer.named_axes, tuple):
        return len(axes)
    if layer.type == "fold":
        return 2
    return x.spatial_rank


def _tidy_pool(layer: Pool, values: Document) -> None:
    if values["stride"] == values["kernel"]:
        values["stride"] = None
    # A pool may pad further by a pair than by a number.
    if isinstance(layer.padding, tuple):
        kernels = layer.kernel
        if not isinstance(kernels, tuple):
            kernels = (kernels,) * 3
        pairs = zip(layer.padding, kernels, strict=False)
        if any(isinstance(pad, tuple) and max(pad) > kernel // 2 for pad, kernel in pairs):
            values["padding"] = layer.padding
    if isinstance(layer, AvgPool):
        by_default = layer.padding != "same"
        if values["padding"] == "valid" or layer.count_include_pad == by_default:
            values["count_include_pad"] = None


def unpadded(padding: Any) -> bool:
    if isinstance(padding, list | tuple):
        return all(map(unpadded, padding))
    return padding in (0, "valid")


def _once(value: Any, length: int) -> Any:
    if not isinstance(value, tuple) or len(value) != length:
        return value
    items = tuple(map(_pair_once, value))
    if len(set(items)) == 1 and not isinstance(items[0], tuple):
        return items[0]
    return items


def _pair_once(item: Any) -> Any:
    if isinstance(item, tuple) and item[0] == item[1]:
        return item[0]
    return item


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(map(_plain, value))
    if isinstance(value, float) and value.is_integer() and abs(value) <= MAX_SIZE:
        return int(value)
    return value
