"""The frameworks' spellings of kinds and keys. Only unambiguous ones belong here."""

import re
from functools import cache, lru_cache
from typing import NamedTuple

from convplan.layers import KINDS, Layer
from convplan.layers.activation import SYNONYMS

TYPES = {name.replace("_", ""): kind for name, kind in SYNONYMS.items()} | {
    "convolution": "conv",
    "lazyconv": "conv",
    "dwconv": "depthwise_conv",
    "deconv": "conv_transpose",
    "transposedconv": "conv_transpose",
    "convolutiontranspose": "conv_transpose",
    "maxpooling": "max_pool",
    "avgpooling": "avg_pool",
    "averagepool": "avg_pool",
    "averagepooling": "avg_pool",
    "globalaveragepool": "global_avg_pool",
    "globalaveragepooling": "global_avg_pool",
    "globalmaxpooling": "global_max_pool",
    "adaptiveaveragepooling": "adaptive_avg_pool",
    "adaptivemaxpooling": "adaptive_max_pool",
    "linear": "dense",
    "lazylinear": "dense",
    "fc": "dense",
    "fullyconnected": "dense",
    "bn": "batch_norm",
    "batchnormalization": "batch_norm",
    "layernormalization": "layer_norm",
    "groupnormalization": "group_norm",
    "instancenormalization": "instance_norm",
    "localresponsenorm": "lrn",
    "rescaling": "rescale",
    "spatialdropout": "dropout",
    "zeropadding": "pad",
    "cropping": "crop",
    "centercrop": "crop",
    "upsampling": "upsample",
    "interpolate": "upsample",
    "concatenate": "concat",
    "cat": "concat",
    "mul": "multiply",
    "sub": "subtract",
}
"""Keyed by the spelling in lower case, without underscores and without its 1d, 2d or 3d."""

KEYS = {
    "kernel_size": "kernel",
    "pool_size": "kernel",
    "strides": "stride",
    "dilation_rate": "dilation",
    "out_channels": "filters",
    "out_features": "units",
    "use_bias": "bias",
    "depth_multiplier": "multiplier",
    "num_features": "in_channels",
    "num_channels": "in_channels",
    "num_groups": "groups",
    "eps": "epsilon",
    "p": "rate",
    "negative_slope": "slope",
    "keepdims": "keep_dims",
    "keepdim": "keep_dims",
    "output_size": "size",
    "target_shape": "shape",
    "cropping": "margin",
    "scale_factor": "scale",
    "upscale_factor": "scale",
    "interpolation": "mode",
    "num_embeddings": "vocabulary",
    "input_dim": "vocabulary",
    "embedding_dim": "dim",
    "output_dim": "dim",
}
"""An alias holds for the kinds that have the key on its right."""

_RANK = re.compile(r"([123])d")


class Kind(NamedTuple):
    """What a `type` means."""

    name: str
    model: type[Layer]
    keys: dict[str, str]  # every spelling of its keys, to the key
    ranks: tuple[int, ...] | None  # the numbers of spatial axes that the spelling allows


@cache
def key_spellings(model: type[Layer]) -> dict[str, str]:
    keys = {key: key for key in model.model_fields if key != "type"}
    return {alias: key for alias, key in KEYS.items() if key in keys} | keys


@lru_cache(1024)
def find_kind(spelling: str) -> Kind | None:
    word = re.sub(r"[-_ ]", "", spelling.lower())
    rank = _RANK.search(word)
    word = _RANK.sub("", word, 1)
    name = TYPES.get(word) or next((k for k in KINDS if k.replace("_", "") == word), None)
    if name is None:
        return None
    keys = key_spellings(KINDS[name])
    if word == "upsampling":  # Keras's `size` is the factor
        keys = keys | {"size": "scale"}
    ranks: tuple[int, ...] | None = (int(rank[1]),) if rank else None
    if ranks == (1,) and name == "batch_norm":  # PyTorch's BatchNorm1d takes flat features too
        ranks = (1, 0)
    return Kind(name, KINDS[name], keys, ranks)
