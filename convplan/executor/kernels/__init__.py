"""A kernel for each kind of layer, a file per family. Importing a family registers its kernels.

A kernel works out every size from its input arrays and the layer's settings. It must not use the
plan, `Window` or a kind's shape rules, or a wrong rule would agree with itself.
"""

from importlib import import_module

from convplan.executor.kernels.base import KERNELS, Kernel
from convplan.layers import KINDS


def kernel_of(kind: str) -> Kernel:
    """A family of kernels is named as its kinds' is, and is imported when it is first needed."""
    if kind not in KERNELS:
        family = KINDS[kind].__module__.rpartition(".")[2]
        import_module(f"{__name__}.{family}")
    return KERNELS[kind]
