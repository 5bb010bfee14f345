"""The NumPy type in which a run holds each type of the plan."""

from typing import Any

import numpy as np

from convplan.dtypes import has_fractions


def held_dtype(dtype: str, network_dtype: str) -> np.dtype[Any]:
    """NumPy has no fast arithmetic below float32, and a spec says nothing of quantisation."""
    if dtype in ("bool", "int64", "float64"):
        return np.dtype(dtype)
    if has_fractions(dtype) or not has_fractions(network_dtype):
        return np.dtype(np.float32)
    return np.dtype(dtype)
