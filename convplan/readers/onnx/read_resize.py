"""ONNX's Resize and Upsample.

Where one resamples as PyTorch does, it is an `upsample`. Otherwise its rows are gathered by index.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from convplan.geometry import Dims
from convplan.graph.nodes import Value
from convplan.layers.tensors import MAX_VALUES
from convplan.readers.errors import NoRule
from convplan.readers.onnx.constants import Array, Invalid, present
from convplan.readers.onnx.evaluate import is_exact_factor
from convplan.readers.onnx.operation import Number, Operation, is_axis, positions_of, reads
from convplan.text import quoted

_GRIDS = ("asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners", "tf_half_pixel_for_nn")
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda rows: np.ceil(rows - 0.5),
    "round_prefer_ceil": lambda rows: np.floor(rows + 0.5),
}
_PYTORCH_CUBIC = -0.75


class ResizedAxis(NamedTuple):
    """What becomes of one axis."""

    before: int
    after: int
    scale: float  # in single precision, as runtimes have it
    size: Number = None  # the setting, where the operator gives sizes in place of scales

    @property
    def is_even(self) -> bool:
        """True where the scale is the ratio of the two sizes, with nothing rounded away."""
        return math.isclose(self.before * self.scale, self.after, rel_tol=1e-6)


class Method(NamedTuple):
    mode: str
    grid: str
    rounding: str


# `extrapolation_value` only acts in a crop, which makes the layer opaque.
@reads(
    "Resize",
    "Upsample",
    attributes="axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
    "extrapolation_value mode nearest_mode scales",
)
def _resize(op: Operation) -> Value:
    targets = _targets(op)
    method = _method(op, targets)
    x = op.value()
    if any(target.after < 1 for target in targets.values()):
        raise NoRule("it makes a tensor with no values")
    changed = {axis: target for axis, target in targets.items() if not _stays(op, x, axis, target)}
    if not changed:
        return x
    mode = _upsample_mode(op, method, list(changed.values()))
    if mode and 3 <= op.rank <= 5 and 0 not in changed:
        if 1 not in changed:
            return _upsample(op, method, mode, changed, channels_first=True)
        if op.rank - 1 not in changed:
            return _upsample(op, method, mode, changed, channels_first=False)
    if method.mode == "cubic" or max(target.after for target in changed.values()) > MAX_VALUES:
        raise NoRule("no layer resamples as it does")
    for axis, target in changed.items():
        x = _gathered(op, x, axis, target, method)
    return x


def scaled_dims(op: Operation) -> Dims | None:
    """The result's shape as runtimes round it, which ONNX's inference does not always do."""
    is_crop = op.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    if op.full_name not in ("Resize", "Upsample") or op.has(3) or is_crop:
        return None
    with suppress(NoRule):
        targets, dims = _targets(op), list(op.dims())
        for axis, target in targets.items():
            dims[axis] = target.after
        if 0 not in dims:
            return tuple(dims)
    return None


def _targets(op: Operation) -> dict[int, ResizedAxis]:
    scales_position = 1 if op.opset < 11 else 2
    scales, sizes = op.numbers(scales_position, "scales"), op.numbers(3)
    axes = positions_of(op.get("axes") or range(op.rank), op.rank)
    if bool(scales) == bool(sizes) or len(scales or sizes or ()) != len(axes):
        raise Invalid("it needs either a scale or a size for each axis")
    targets = {}
    for axis, setting in zip(axes, scales or sizes or (), strict=True):
        before = op.dims()[axis]
        if not 0 < present(setting) < math.inf:
            raise Invalid("its scales or sizes are not all above 0")
        if sizes:
            ratio = np.float32(present(setting)) / np.float32(before)
            targets[axis] = ResizedAxis(before, present(setting), float(ratio), size=setting)
        else:
            scale = np.float32(float(setting))
            targets[axis] = ResizedAxis(before, int(scale * np.float32(before)), float(scale))
    return targets


def _method(op: Operation, targets: dict[int, ResizedAxis]) -> Method:
    mode = op.get("mode")
    grid = op.get("coordinate_transformation_mode", "asymmetric")
    # Before opset 11, runtimes round down where a map grows, and up where it shrinks.
    shrinking = {target.scale < 1 for target in targets.values() if target.scale != 1}
    early_rounding = "ceil" if shrinking == {True} else "floor"
    rounding = op.get("nearest_mode", early_rounding)
    if mode not in ("nearest", "linear", "cubic") or rounding not in _ROUNDINGS:
        raise Invalid(f"it has the mode {quoted(mode)}, and the nearest_mode {quoted(rounding)}")
    if mode == "cubic" and op.rank not in (2, 4):
        raise Invalid("it is cubic, which onnxruntime runs only on two spatial axes")
    if op.operator == "Upsample" and True in shrinking:
        raise Invalid("it has a scale below 1")
    if grid not in _GRIDS or (op.opset < 11 and mode == "nearest" and len(shrinking) > 1):
        raise NoRule(f"its coordinates are {quoted(grid)}")
    if grid == "align_corners" and not all(target.is_even for target in targets.values()):
        raise NoRule("runtimes do not agree on where its corners lie")
    if mode == "cubic" and (op.get("cubic_coeff_a") != _PYTORCH_CUBIC or op.get("exclude_outside")):
        raise NoRule("its cubic filter is not PyTorch's")
    return Method(mode, grid, rounding)


def _stays(op: Operation, x: Value, axis: int, target: ResizedAxis) -> bool:
    """True for an axis that is not resized, at this input or at any other."""
    if target.size is None:
        return target.scale == 1
    if is_axis(target.size, x, axis):
        return True
    if axis == 0 and op.builder.fixed.is_batch(target.size, op.dims()):
        return True
    is_last = axis == op.rank - 1 and x.shape is not None and x.shape.layout.endswith("C")
    if axis < 2 or is_last:
        return bool(op.builder.size(x, axis) == target.size)
    return False


def _upsample_mode(op: Operation, method: Method, targets: list[ResizedAxis]) -> str | None:
    """The mode of `upsample` that resamples in the same way, if there is one."""
    is_centred = method.grid == "half_pixel" or (
        method.grid == "pytorch_half_pixel" and all(target.after > 1 for target in targets)
    )
    # PyTorch copies an axis whose size stays, whatever the scale.
    if any(target.before == target.after and target.scale != 1 for target in targets):
        return None
    if method.mode != "nearest":
        if is_centred or method.grid == "align_corners":
            return method.mode
        return None
    if (method.grid, method.rounding) == ("asymmetric", "floor"):
        return "nearest"
    if (method.grid, method.rounding) == ("tf_half_pixel_for_nn", "floor"):
        return "nearest_exact"
    if is_centred and method.rounding == "round_prefer_ceil":
        return "nearest_exact"
    # No row lies halfway between two others where each becomes a whole number of rows.
    is_whole = all(target.size is None and target.scale.is_integer() for target in targets)
    if is_centred and is_whole and method.rounding == "round_prefer_floor":
        return "nearest"
    return None


def _upsample(
    op: Operation, method: Method, mode: str, changed: dict[int, ResizedAxis], channels_first: bool
) -> Value:
    x = op.builder.as_map(op.value(), channels_first)
    axes = range(2, op.rank) if channels_first else range(1, op.rank - 1)
    keys = {"mode": mode, "align_corners": method.grid == "align_corners"}
    sizes = [op.builder.size(x, axis) for axis in range(op.rank)]
    if any(target.size is not None for target in changed.values()):
        for axis, target in changed.items():
            sizes[axis] = target.size
        return op.layer("upsample", [x], size=[sizes[axis] for axis in axes], **keys)
    factors = {axis: _factor(op, target) for axis, target in changed.items()}
    return op.layer("upsample", [x], scale=[factors.get(axis, 1) for axis in axes], **keys)


def _factor(op: Operation, target: ResizedAxis) -> float:
    """A scale that gives in double precision the size that a runtime gets in single."""
    if is_exact_factor(target.scale):
        return target.scale
    op.builder.graph.conditions.fixed = True  # at other sizes the two may round apart
    factor = target.after / target.before if target.is_even else target.scale
    while math.floor(target.before * factor) < target.after:
        factor = math.nextafter(factor, math.inf)
    return factor


def _source_rows(target: ResizedAxis, grid: str) -> Array:
    """Where in the input each row of the output lies."""
    rows, scale = np.arange(target.after, dtype=np.float32), np.float32(target.scale)
    if grid == "asymmetric":
        return rows / scale
    if grid == "tf_half_pixel_for_nn":
        return (rows + 0.5) / scale
    if grid != "half_pixel" and target.after == 1:
        return rows
    if grid == "align_corners":
        return rows * (target.before - 1) / (target.after - 1)
    return (rows + 0.5) / scale - 0.5


def _gathered(op: Operation, x: Value, axis: int, target: ResizedAxis, method: Method) -> Value:
    builder, last = op.builder, target.before - 1
    builder.graph.conditions.fixed = True  # the indices hold for this size alone
    rows = np.clip(_source_rows(target, method.grid), 0, last)
    if method.mode == "nearest":
        nearest = _ROUNDINGS[method.rounding](rows).astype(int)
        return op.layer("gather", [x], axis=axis, index=nearest.tolist())
    below = np.floor(rows).astype(int)
    above = np.minimum(below + 1, last)
    shape = (target.after, *[1] * (op.rank - 1 - axis))
    terms = []
    for index, share in ((below, 1 - (rows - below)), (above, rows - below)):
        picked = builder.layer("gather", [x], axis=axis, index=index.tolist())
        weights = builder.filled(shape, share.round(7).tolist(), "float32")
        terms.append(builder.elementwise("multiply", [picked, weights]))
    return builder.elementwise("add", terms, op.name)
