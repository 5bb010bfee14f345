"""An upsample as ONNX nodes. ONNX divides by a float32 scale where PyTorch multiplies."""

from typing import Any

import numpy as np

from convplan.geometry import Shape
from convplan.layers.resize import Upsample
from convplan.writers import lowering
from convplan.writers.onnx.write_graph import GraphWriter

_MOST_LISTED_ROWS = 2**20


def upsample(g: GraphWriter, layer: Upsample, x: Shape, y: Shape) -> None:
    mixing = "align_corners" if layer.align_corners else "half_pixel"
    mode, coordinates, rounding = {
        "nearest": ("nearest", "asymmetric", "floor"),
        "nearest_exact": ("nearest", "half_pixel", "round_prefer_ceil"),
        "linear": ("linear", mixing, None),
        "cubic": ("cubic", mixing, None),
    }[layer.mode]
    keys: dict[str, Any] = {
        "mode": mode,
        "coordinate_transformation_mode": coordinates,
        "nearest_mode": rounding,
    }
    if layer.antialias and layer.align_corners:
        message = "has antialias with align_corners, which ONNX defines otherwise than PyTorch"
        raise lowering.Inexpressible(message, "antialias", "leave out one of the two")
    if layer.antialias:
        keys |= {"antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5}
    if whole := lowering.whole_factors(layer, x, y):
        g.then("Resize", "", g.floats([1, 1, *whole]), main=True, **keys)
        return
    by_sizes = lowering.follows_sizes(layer, x, y)
    ratios = tuple(out / n for n, out in zip(x.spatial, y.spatial, strict=True))
    factors = scales = ratios
    if layer.scale:
        factors = layer.factors(x)
    if not by_sizes:
        scales = tuple(map(_scale, x.spatial, factors, y.spatial))
    if mode == "nearest" and max(y.spatial) <= _MOST_LISTED_ROWS:
        axes = list(zip(x.spatial, y.spatial, factors, scales, strict=True))
        wanted, given = zip(*(_nearest_rows(layer, *axis) for axis in axes), strict=True)
        if not all(map(np.array_equal, wanted, given)):
            for axis, rows in enumerate(wanted, 2):
                g.then("Gather", g.integers(rows), axis=axis, main=axis == x.spatial_rank + 1)
            return
    if by_sizes:
        spatial = list(range(2, x.spatial_rank + 2))
        g.then("Resize", "", "", g.integers(y.spatial), axes=spatial, main=True, **keys)
    else:
        g.then("Resize", "", g.floats([1, 1, *scales]), main=True, **keys)


def _nearest_rows(layer: Upsample, n: int, out: int, factor: float, scale: float) -> list[Any]:
    """The rows that PyTorch takes and those that Resize would. They can differ on a border."""
    points = np.arange(out, dtype=np.float32)
    if layer.mode == "nearest_exact":
        points += 0.5
    positions = points * np.float32(1 / factor), points / np.float32(scale)
    return [np.minimum(one.astype(np.int64), n - 1) for one in positions]


def _scale(n: int, factor: float, out: int) -> float:
    """A float32 near `factor` that gives `out`, whether n is multiplied in 32 bits or in 64."""
    if n == out:
        return 1
    scale = np.float32(factor)
    while n * float(scale) < out:
        scale = np.nextafter(scale, np.float32(np.inf))
    while np.float32(n) * scale >= out + 1:
        scale = np.nextafter(scale, np.float32(0))
    return float(scale)
