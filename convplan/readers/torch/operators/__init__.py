"""The table from PyTorch's operators to convplan's kinds, a file for each family."""

from convplan.readers.torch.operators import (
    arithmetic,
    composites,
    creation,
    fallbacks,
    indexing,
    losses,
    norms,
    packing,
    products,
    reductions,
    sequences,
    shapes,
    windows,
)
from convplan.readers.torch.operators.table import FALLBACKS, OPERATORS

__all__ = [
    "FALLBACKS", "OPERATORS", "arithmetic", "composites", "creation", "fallbacks", "indexing",
    "losses", "norms", "packing", "products", "reductions", "sequences", "shapes", "windows",
]  # fmt: skip
