"""A layer's settings as a person would write them."""

from collections.abc import Iterable
from typing import Any

from convplan.geometry import Shape
from convplan.layers import Layer
from convplan.layers.activation import Activated, Activation
from convplan.layers.pool import AvgPool, GlobalPool, Pool
from convplan.layers.reshape import Flatten
from convplan.spec.source import Document


def folds_into(layer: Layer | None, host: Layer | None) -> bool:
    """Whether `layer` says no more than `activation`, or the lack of `keep_dims`, on `host`."""
    if isinstance(host, GlobalPool):
        return host.keep_dims and isinstance(layer, Flatten)
    return (
        isinstance(layer, Activation)
        and layer.type not in ("clip", "prelu")  # a slope may be shared apart from its host
        and layer.model_dump(exclude_defaults=True).keys() == {"type"}
        and isinstance(host, Activated)
        and host.activation == "identity"
    )


def tidy_settings(layer: Layer, keys: Iterable[str], x: Shape) -> Document:
    """These keys without defaults, and with one value for all axes where they agree."""
    defaults = {key: field.default for key, field in type(layer).model_fields.items()}
    values = {key: getattr(layer, key) for key in keys}
    for key in values.keys() - {"shape", "order"}:
        per_channel = layer.type == "rescale"
        values[key] = _once(values[key], x.channels if per_channel else x.spatial_rank)
    if defaults.get("padding") == "valid" and "padding" in values and unpadded(values["padding"]):
        del values["padding"]
    if isinstance(layer, Pool):
        defaults["stride"] = values["kernel"]
        # A pool may pad further by a pair than by a number.
        if "padding" in values and not isinstance(layer.padding, str | int):
            kernels = layer.kernel if isinstance(layer.kernel, tuple) else [layer.kernel] * 3
            pairs = zip(layer.padding, kernels, strict=False)
            if any(isinstance(pad, tuple) and max(pad) > k // 2 for pad, k in pairs):
                values["padding"] = layer.padding
    if isinstance(layer, AvgPool):
        moot = layer.count_include_pad if "padding" not in values else layer.padding != "same"
        defaults["count_include_pad"] = moot
    return {key: _plain(value) for key, value in values.items() if value != defaults[key]}


def unpadded(padding: Any) -> bool:
    if isinstance(padding, list | tuple):
        return all(map(unpadded, padding))
    return padding in (0, "valid")


def _once(value: Any, length: int) -> Any:
    if not isinstance(value, tuple) or len(value) != length:
        return value
    items = tuple(v[0] if isinstance(v, tuple) and v[0] == v[1] else v for v in value)
    return items[0] if len(set(items)) == 1 and not isinstance(items[0], tuple) else items


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(map(_plain, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value
