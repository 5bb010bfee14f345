"""The types of a tensor's values: their sizes, and the type that mixing them gives."""

from collections.abc import Iterable

FLOATS = {"float8": 1, "float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}
COMPLEX = {"complex64": 8, "complex128": 16}
INTEGERS = {
    "int8": 1,
    "uint8": 1,
    "int16": 2,
    "uint16": 2,
    "int32": 4,
    "uint32": 4,
    "int64": 8,
    "uint64": 8,
}
BYTES_PER_VALUE = {**FLOATS, **COMPLEX, **INTEGERS, "bool": 1}

NETWORK_DTYPES = ("float32", "float64", "float16", "bfloat16", "int8", "uint8", "int16", "int32")
"""The types that a whole network may have."""


def has_fractions(dtype: str) -> bool:
    return dtype in FLOATS or dtype in COMPLEX


def fractional(dtype: str, network_dtype: str) -> str:
    """The type of a result with fractions. A quantised network keeps them in whole numbers."""
    is_quantised = not has_fractions(network_dtype) and dtype not in ("bool", "int64")
    if has_fractions(dtype) or is_quantised:
        return dtype
    return network_dtype


def promoted(dtypes: Iterable[str]) -> str:
    """The type that holds the values of all these, as PyTorch chooses it."""
    distinct = set(dtypes)
    if len(distinct) == 1:
        return distinct.pop()
    for family, wider in ((COMPLEX, "complex128"), (FLOATS, "float32"), (INTEGERS, "int16")):
        members = distinct & family.keys()
        if not members:
            continue
        most = max(family[dtype] for dtype in members)
        widest = sorted(dtype for dtype in members if family[dtype] == most)
        # Neither of float16 and bfloat16, or of int8 and uint8, holds the other's values.
        if len(widest) > 1 and family[wider] > most:
            return wider
        return widest[0]
    return "bool"


def index_dtype(count: int, least_bytes: int) -> str:
    """The narrowest integer type of at least `least_bytes` that holds 0 to `count` − 1."""
    limits = {"int8": 2**7, "uint8": 2**8, "int16": 2**15, "int32": 2**31}
    for dtype, limit in limits.items():
        if count <= limit and INTEGERS[dtype] >= least_bytes:
            return dtype
    return "int64"
