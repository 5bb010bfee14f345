"""The frameworks' spellings of kinds and keys. Only unambiguous ones belong here."""

import re
from collections.abc import Iterable
from functools import cache, lru_cache
from itertools import islice
from typing import NamedTuple

from convplan.layers import KINDS, Layer
from convplan.layers.activation import SYNONYMS
from convplan.layers.base import REGISTERED
from convplan.spec import keras_meanings
from convplan.spec.source import Document
from convplan.text import DidYouMean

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
    "div": "divide",
    "pow": "power",
    "neg": "negative",
    "rmsnormalization": "rms_norm",
    "simplernn": "rnn",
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
_KERAS_STYLE = re.compile(r"[A-Z][a-z]\w*[123]D\w*|Dense|(Batch|Layer|Group)Normalization")
_TORCH_STYLE = re.compile(r"[A-Z][a-z]\w*[123]d|(Lazy)?Linear|(Layer|Group)Norm")
_MOST_COMPARED = 300  # names, so that many unknown types take linear time


class Kind(NamedTuple):
    """What a `type` means."""

    name: str
    model: type[Layer]
    keys: dict[str, str]  # every spelling of its keys, to the key
    ranks: tuple[int, ...] | None  # the numbers of spatial axes that the spelling allows
    keras_meaning: keras_meanings.Meaning | None = None

    def completed(self, keys: Document) -> Document:
        """A layer's keys, with those that the spelling of its type implies."""
        if self.keras_meaning is None:
            return keys
        rank = self.ranks[0] if self.ranks else 0
        return self.keras_meaning(keys, rank)


@cache
def key_spellings(model: type[Layer]) -> dict[str, str]:
    keys = {key: key for key in model.model_fields if key != "type"}
    return {alias: key for alias, key in KEYS.items() if key in keys} | keys


def _kind_spelled(word: str) -> str | None:
    """The kind whose name is this word once its underscores are left out."""
    # Going through KINDS imports every family, so those that are loaded are looked at first.
    for names in (REGISTERED, KINDS):
        for name in names:
            if name.replace("_", "") == word:
                return name
    return None


@lru_cache(1024)
def find_kind(spelling: str, among_keras_layers: bool = False) -> Kind | None:
    word = re.sub(r"[-_ ]", "", spelling.lower())
    rank = _RANK.search(word)
    meaning = keras_meanings.KERAS_ONLY.get(_RANK.sub("nd", word, 1))
    if among_keras_layers:
        meaning = keras_meanings.SHARED.get(spelling, meaning)
    word = _RANK.sub("", word, 1)
    name = TYPES.get(word) or _kind_spelled(word)
    if name is None:
        return None
    keys = key_spellings(KINDS[name])
    if word == "upsampling":  # Keras's `size` is the factor
        keys = keys | {"size": "scale"}
    ranks: tuple[int, ...] | None = (int(rank[1]),) if rank else None
    if ranks == (1,) and name == "batch_norm":  # PyTorch's BatchNorm1d takes flat features too
        ranks = (1, 0)
    return Kind(name=name, model=KINDS[name], keys=keys, ranks=ranks, keras_meaning=meaning)


def is_spelled_as_keras(lists: Iterable[Iterable[object]]) -> bool:
    """Whether lists of layers have types that only Keras spells so, and none that PyTorch does."""
    types = {
        layer["type"]
        for layers in lists
        for layer in layers
        if isinstance(layer, dict) and isinstance(layer.get("type"), str)
    }
    # Both frameworks begin a name with a capital. Blocks mostly do not, and are not looked up.
    spellings = [name for name in types if name[:1].isupper() and find_kind(name)]
    if any(map(_TORCH_STYLE.fullmatch, spellings)):
        return False
    return any(map(_KERAS_STYLE.fullmatch, spellings))


def nearest_few(word: str, choices: Iterable[str]) -> list[str]:
    """Up to four choices that `word` may stand for, the likeliest first."""
    from difflib import get_close_matches

    word = word[:100].lower()
    names = list(dict.fromkeys(choices))
    lower = list(dict.fromkeys(name.lower() for name in names))
    close = get_close_matches(word, lower, n=3, cutoff=0.7)
    containing = [name for name in lower if len(word) > 2 and word in name]
    ranked = dict.fromkeys(close + containing) or get_close_matches(word, lower, n=3)
    return [name for match in ranked for name in names if name.lower() == match][:4]


def unknown_type_help(spelling: str, blocks: Iterable[str]) -> str:
    """The few kinds and blocks that are nearest to an unknown type, under any of their names."""
    meanings = TYPES | {name: name for name in [*KINDS, *islice(blocks, _MOST_COMPARED)]}
    near = nearest_few(_RANK.sub("", spelling.lower(), 1), meanings)
    if near:
        return DidYouMean(spelling, *dict.fromkeys(meanings[name] for name in near))
    return "the commonest types are conv, max_pool, flatten and dense; docs/layers.md has them all"
