"""Keras's layers as layers of a spec."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from convplan.geometry import MAX_SIZE, Window
from convplan.interop.draft import Tensor
from convplan.interop.keras.config import Config
from convplan.interop.keras.read_operations import (
    OPERATIONS,
    Reader,
    activate,
    join,
    permute,
    relu,
    rescale,
    resize,
)
from convplan.interop.keras.site import Site, Unsupported, default_layout
from convplan.layers import KINDS
from convplan.spec.keras_meanings import transposed_keys

_OWN = "convplan>"
_RANKED = re.compile(r"(\w+?)([123])D(\w*)")
_TRAINING_ONLY = re.compile(
    "Identity|GaussianNoise|ActivityRegularization|StochasticDepth|AugMix|CutMix|MixUp|RandAugment"
    "|Random(Brightness|ColorDegeneration|ColorJitter|Contrast|ElasticTransform|Erasing|Flip"
    "|GaussianBlur|Grayscale|Height|Hue|Invert|Perspective|Posterization|Rotation|Saturation"
    "|Sharpness|Shear|Translation|Width|Zoom)"
)


def read_layer(entry: Config, site: Site) -> Tensor | list[Tensor]:
    name, module = entry["class_name"], entry.get("module", "keras") or ""
    if not site.tensors:
        raise Unsupported("it reads no tensor")
    if (registered := entry.get("registered_name") or "").startswith(_OWN):
        return _own(site, registered.removeprefix(_OWN))
    if module.partition(".")[0] not in ("keras", "tf_keras"):
        raise Unsupported("it is a custom layer, whose code is not read")
    if name in ("TFOpLambda", "SlicingOpLambda") or module.startswith("keras.src.ops"):
        operation = site.get("function", name).rpartition(".")[2].replace("_", "").lower()
        reader = OPERATIONS.get(operation)
    elif _TRAINING_ONLY.fullmatch(name):
        if name != "Identity":
            site.reading.draft.remarks.append(f"{name} acts only in training, and is left out.")
        return site.add("identity", site.x)
    elif (ranked := _RANKED.fullmatch(name)) and ranked[1] + ranked[3] in _SPATIAL:
        return _SPATIAL[ranked[1] + ranked[3]](site, site.as_map(int(ranked[2])))
    else:
        reader = _LAYERS.get(name)
    if reader is None:
        raise Unsupported
    return reader(site)


def _own(site: Site, kind: str) -> Tensor:
    """A layer that `export` wrote. Its config holds its kind's keys."""
    if kind not in KINDS:
        raise Unsupported
    keys = KINDS[kind].model_fields.keys() - {"type", "like"}
    settings = {key: value for key, value in site.config.items() if key in keys}
    if kind == "avg_pool":
        settings["count_include_pad"] = False
    x = site.labelled(site.x, channels_first=False)
    if kind in ("conv", "conv_transpose", "scale"):
        return site.learned(kind, x, **settings)
    return site.add(kind, x, **settings)


def _activated(site: Site, x: Tensor, role: str = "act") -> Tensor:
    """Apply the site's `activation`: a name, a function or a layer."""
    inner = replace(site, config={}, args=[x], kwargs={})
    match site.get("activation", "linear"):
        case str(name):
            return activate(inner, name, x, role)
        case {"class_name": "function", "config": str(name), "module": str(module)} if (
            module.startswith("keras")
        ):
            # As an operation, unlike as an activation, GELU is approximate by default.
            inner.config = {"approximate": module.startswith("keras.ops")}
            return activate(inner, name, x, role)
        case {"config": dict(config)} as entry:
            inner.config, inner.weights = config, (site.weights, role)
            inner.name += f"_{role}" if role else ""
            if isinstance(result := read_layer(entry, inner), Tensor):
                return result
    raise Unsupported("its activation is a custom function")


def _window(site: Site) -> dict[str, Any]:
    site.need_unset("lora_rank")
    return {
        "kernel": site.config["kernel_size"],
        "stride": site.get("strides"),
        "padding": site.get("padding"),
        "dilation": site.get("dilation_rate"),
    }


def _conv(site: Site, x: Tensor) -> Tensor:
    keys = _window(site) | {"groups": site.get("groups"), "bias": site.get("use_bias")}
    return _activated(site, site.learned("conv", x, filters=site.config["filters"], **keys))


def _depthwise(site: Site, x: Tensor) -> Tensor:
    keys = _window(site) | {
        "multiplier": site.get("depth_multiplier"),
        "bias": site.get("use_bias"),
    }
    return _activated(site, site.learned("depthwise_conv", x, **keys))


def _separable(site: Site, x: Tensor) -> Tensor:
    keys = _window(site) | {"multiplier": site.get("depth_multiplier"), "bias": False}
    x = site.learned("depthwise_conv", x, "depthwise", **keys)
    filters, bias = site.config["filters"], site.get("use_bias")
    return _activated(site, site.learned("conv", x, filters=filters, kernel=1, bias=bias))


def _transposed(site: Site, x: Tensor) -> Tensor:
    keys, extras = _window(site), site.get("output_padding")
    ones = [1] * len(keys["kernel"])
    windows = list(map(Window, keys["kernel"], keys["stride"] or ones, keys["dilation"] or ones))
    keys |= transposed_keys(windows, keys["padding"], extras)
    filters, bias = site.config["filters"], site.get("use_bias")
    return _activated(site, site.learned("conv_transpose", x, filters=filters, **keys, bias=bias))


def _pool(kind: str, site: Site, x: Tensor) -> Tensor:
    kernel, padding = site.config["pool_size"], site.get("padding", "valid")
    hidden = x.type == "pad" and x.settings.get("value") == -MAX_SIZE and x.sound
    if hidden and (kind, padding) == ("max_pool", "valid"):
        pairs = x.settings["padding"]
        if all(max(pair) < k for pair, k in zip(pairs, kernel, strict=True)):
            x, padding = x.sources[0], pairs
    return site.add(kind, x, kernel=kernel, stride=site.get("strides"), padding=padding)


def _global_pool(kind: str, site: Site, x: Tensor) -> Tensor:
    return site.add(kind, x, keep_dims=site.get("keepdims"))


def _adaptive_pool(kind: str, site: Site, x: Tensor) -> Tensor:
    return site.add(kind, x, size=site.config["output_size"])


def _margins(value: Any, x: Tensor) -> Any:
    """A 1D layer gives its one pair without a list around it."""
    return [value] if x.shape.spatial_rank == 1 and isinstance(value, list) else value


def _upsampling(site: Site, x: Tensor) -> Tensor:
    site = replace(site, config={"interpolation": "nearest"} | site.config)
    return resize(site, x, scale=site.config["size"])


def _dense(site: Site) -> Tensor:
    site.need_unset("lora_rank")
    x = site.x
    axis = x.shape.layout[-1] if x.shape.channels_first else None
    keys = {"units": site.config["units"], "bias": site.get("use_bias"), "axis": axis}
    return _activated(site, site.learned("dense", x, **keys))


def _embedding(site: Site) -> Tensor:
    site.need_unset("lora_rank")
    x = site.x
    if x not in site.reading.ids:
        sizes = (*x.shape.sample.dims, 1)
        x = site.add(
            "reshape", x, role="ids", shape=sizes, layout=default_layout(len(sizes), False)
        )
    keys = {"vocabulary": site.config["input_dim"], "dim": site.config["output_dim"]}
    return site.learned("embedding", x, **keys)


def _norm(kind: str, site: Site) -> Tensor:
    site.need_unset("rms_scaling")
    x = site.channels_at(site.get("axis", -1))
    keys = {"scale": site.get("scale", True), "center": site.get("center", True)}
    if kind == "group_norm":
        groups = site.config["groups"]
        if groups == -1 and x.shape.spatial_rank:
            kind = "instance_norm"
        else:
            keys["groups"] = x.shape.channels if groups == -1 else groups
    add = site.learned if kind == "batch_norm" or keys["scale"] or keys["center"] else site.add
    return add(kind, x, **keys, epsilon=site.get("epsilon", 1e-3))


def _normalization(site: Site) -> Tensor:
    """An adapted layer has its constants among its weights, which are not read."""
    if site.get("mean") is None:
        site.reading.draft.remarks.append(
            f"{site.name} lacks its adapted constants, which are weights: fill in its scale "
            "(1 / the standard deviation) and its offset (-mean × scale)."
        )
        return site.add("rescale", site.x)
    x = site.channels_at(site.get("axis")) if site.get("axis") else site.x
    means, variances = (_listed(site.config[key]) for key in ("mean", "variance"))
    deviations = [max(math.sqrt(variance), 1e-7) for variance in variances]
    if site.get("invert"):
        return rescale(site, deviations, means, x)
    offsets = [-mean / deviation for mean, deviation in zip(means, deviations, strict=True)]
    return rescale(site, [1 / deviation for deviation in deviations], offsets, x)


def _listed(value: Any) -> list[Any]:
    return [n for item in value for n in _listed(item)] if isinstance(value, list) else [value]


def _prelu(site: Site) -> Tensor:
    rank = site.x.shape.spatial_rank
    shared = {site.position(axis, site.x) for axis in _listed(site.get("shared_axes", []))}
    own = set(range(rank + 1)) - shared
    if len(own) == 1:
        return site.learned("prelu", site.channels_at(own.pop() + 1), slopes="channel")
    if own and shared:
        raise Unsupported("it shares its slopes along only some spatial axes")
    return site.learned("prelu", site.x, slopes="value" if own else "one")


def _flatten(site: Site) -> Tensor:
    x = site.x
    if site.get("data_format") == "channels_first" and x.shape.spatial_rank:
        x = site.labelled(x, channels_first=True)
        x = site.add("permute", x, role="order", layout=x.shape.axes + "C")
    return site.add("flatten", x)


def _size(site: Site) -> list[int]:
    return [site.config["height"], site.config["width"]]


def _scaled_sum(site: Site) -> Tensor:
    """InceptionResNetV2's residual connection."""
    x, branch = site.tensors
    return site.add("add", x, site.add("rescale", branch, role="scale", scale=site.config["scale"]))


def _dropout(site: Site) -> Tensor:
    return site.add("dropout", site.x, rate=site.config["rate"])


_SPATIAL: dict[str, Callable[[Site, Tensor], Tensor]] = {
    "Conv": _conv,
    "DepthwiseConv": _depthwise,
    "SeparableConv": _separable,
    "ConvTranspose": _transposed,
    "MaxPooling": partial(_pool, "max_pool"),
    "AveragePooling": partial(_pool, "avg_pool"),
    "GlobalMaxPooling": partial(_global_pool, "global_max_pool"),
    "GlobalAveragePooling": partial(_global_pool, "global_avg_pool"),
    "AdaptiveMaxPooling": partial(_adaptive_pool, "adaptive_max_pool"),
    "AdaptiveAveragePooling": partial(_adaptive_pool, "adaptive_avg_pool"),
    "ZeroPadding": lambda site, x: site.add("pad", x, padding=_margins(site.config["padding"], x)),
    "Cropping": lambda site, x: site.add("crop", x, margin=_margins(site.config["cropping"], x)),
    "UpSampling": _upsampling,
}
"""By their names without 1D, 2D or 3D."""

_LAYERS: dict[str, Reader] = {
    "Dense": _dense,
    "Embedding": _embedding,
    "BatchNormalization": partial(_norm, "batch_norm"),
    "LayerNormalization": partial(_norm, "layer_norm"),
    "GroupNormalization": partial(_norm, "group_norm"),
    "Normalization": _normalization,
    "Rescaling": lambda site: rescale(site, site.config["scale"], site.get("offset", 0)),
    "Activation": lambda site: _activated(site, site.x, role=""),
    "ReLU": relu,
    "PReLU": _prelu,
    **{name: OPERATIONS[name.lower()] for name in ("LeakyReLU", "ELU", "Softmax")},
    **{n: partial(join, n.lower()) for n in ("Add", "Subtract", "Multiply", "Maximum", "Average")},
    "Concatenate": partial(join, "concat"),
    "Flatten": _flatten,
    "Reshape": lambda site: site.reshape(site.x, site.config["target_shape"]),
    "Permute": lambda site: permute(site, site.config["dims"]),
    "Resizing": lambda site: resize(site, site.as_map(2), size=_size(site)),
    "CenterCrop": lambda site: site.add("crop", site.as_map(2), size=_size(site)),
    "RandomCrop": lambda site: site.add("crop", site.as_map(2), size=_size(site)),
    **dict.fromkeys(("Dropout", "AlphaDropout", "GaussianDropout"), _dropout),
    **{f"SpatialDropout{rank}D": _dropout for rank in (1, 2, 3)},
    # These two belong to keras.applications.
    "LayerScale": lambda site: site.learned("scale", site.channels_at(-1)),
    "CustomScaleLayer": _scaled_sum,
}
