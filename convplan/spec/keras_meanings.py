"""What a `type` in Keras's spelling means, where that differs from the kind's own defaults."""

from collections.abc import Callable, Sequence
from typing import Any

from convplan.geometry import Dims, Window
from convplan.spec.source import Document

Meaning = Callable[[Document, int], Document]
"""From a layer's keys and the rank in its type, the keys that it has in Keras."""


def _defaults(**defaults: object) -> Meaning:
    return lambda keys, rank: defaults | keys


def _margins(key: str, default: int | None = None) -> Meaning:
    def meaning(keys: Document, rank: int) -> Document:
        value = keys.get(key)
        if rank == 1 and isinstance(value, list) and len(value) == 2:
            return keys | {key: [value]}  # a 1D layer gives its one pair without a list around it
        if default is not None and not keys.keys() & {key, "size", "like"}:
            return keys | {key: default}
        return keys

    return meaning


def _upsampling(keys: Document, rank: int) -> Document:
    if keys.keys() & {"size", "like"}:
        return keys
    return {"scale": 2} | keys


def transposed_keys(windows: Sequence[Window], padding: str, extras: Dims | None) -> Document:
    """The padding keys that give a transposed convolution the size that it has in Keras."""
    if padding != "same":
        # Even where the kernel is shorter than the stride, the last input gets a whole stride.
        return {"output_padding": list(extras or [max(w.stride - w.span, 0) for w in windows])}
    if extras is None:
        return {}
    # Keras then cuts half the kernel from each end, and gives `extra` rows back in turn.
    cuts = [w.span - w.span % 2 - extra for w, extra in zip(windows, extras, strict=True)]
    return {
        "padding": [[max(cut, 0) // 2, max(cut + 1, 0) // 2] for cut in cuts],
        "output_padding": [max(-cut, 0) for cut in cuts],
    }


def _per_axis(values: Any, rank: int) -> Dims | None:
    """None for a value that is wrong, which is left for validation to report."""
    if not isinstance(values, list | tuple):
        values = [values] * rank
    if len(values) != rank or not all(isinstance(v, int | float) and v % 1 == 0 for v in values):
        return None
    return tuple(map(int, values))


def _transposed(keys: Document, rank: int) -> Document:
    kernel = _per_axis(keys.get("kernel"), rank)
    stride = _per_axis(keys.get("stride", 1), rank)
    dilation = _per_axis(keys.get("dilation", 1), rank)
    extras = _per_axis(keys.get("output_padding"), rank)
    padding = str(keys.get("padding", "valid")).strip().lower()
    if not (kernel and stride and dilation) or padding not in ("valid", "same"):
        return keys
    if "output_padding" in keys and extras is None:
        return keys
    if extras and not all(0 <= extra < step for extra, step in zip(extras, stride, strict=True)):
        return keys
    windows = list(map(Window, kernel, stride, dilation))
    return keys | transposed_keys(windows, padding, extras)


OPTIONAL_KEYS = {
    "kernel": ["MaxPooling1D", "MaxPooling2D", "MaxPooling3D"],
    "groups": ["GroupNormalization"],
}
"""For the JSON Schema: the required keys that have a default under these spellings."""

KERAS_ONLY: dict[str, Meaning] = {
    "convndtranspose": _transposed,
    "convolutionndtranspose": _transposed,
    "maxpoolingnd": _defaults(kernel=2),
    "upsamplingnd": _upsampling,
    "zeropaddingnd": _margins("padding", default=1),
    "croppingnd": _margins("margin"),
    "batchnormalization": _defaults(epsilon=1e-3),
    "layernormalization": _defaults(epsilon=1e-3),
    "groupnormalization": _defaults(epsilon=1e-3, groups=32),
}
"""Keyed by the spelling in lower case, without underscores and with `nd` for its 1d, 2d or 3d."""

SHARED: dict[str, Meaning] = {
    "PReLU": _defaults(slopes="value"),
    "LeakyReLU": _defaults(slope=0.3),
}
"""PyTorch has these very names, so they mean this only among layers that are spelled as Keras's."""
