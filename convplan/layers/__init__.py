"""The kinds of layer, a file per family. Importing a family registers its kinds."""

from convplan.layers import activation, conv, dense, merge, norm, pool, reshape, resize
from convplan.layers.base import KINDS, Layer

__all__ = [
    "KINDS", "Layer", "activation", "conv", "dense", "merge", "norm", "pool", "reshape", "resize",
]  # fmt: skip
