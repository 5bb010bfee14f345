"""A kernel for each kind of layer, a file per family. Importing a family registers its kernels.

A kernel works out every size from its input arrays and the layer's settings. It must not use the
plan, `Window` or a kind's shape rules, or a wrong rule would agree with itself.
"""

from convplan.executor.kernels import activation, conv, dense, merge, norm, pool, reshape, resize
from convplan.executor.kernels.base import KERNELS

__all__ = [
    "KERNELS", "activation", "conv", "dense", "merge", "norm", "pool", "reshape", "resize",
]  # fmt: skip
