"""Keras's operations, and the layers that do the same: activations, joins and rearrangements.

A function here takes a call of a layer, of a `keras.ops` operation or of Keras 2's TFOpLambda.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

from convplan.geometry import MAX_SIZE, is_layout
from convplan.interop.draft import Tensor
from convplan.interop.keras.site import Site, Unsupported, default_layout
from convplan.layers.activation import FLOPS_PER_VALUE, SYNONYMS
from convplan.planner.bounds import MAX_LAYERS

Reader = Callable[[Site], Tensor | list[Tensor]]

_ACTIVATIONS = {name.replace("_", ""): name for name in FLOPS_PER_VALUE if name != "clip"}
_ACTIVATIONS |= {name.replace("_", ""): kind for name, kind in SYNONYMS.items()}
_ACTIVATIONS |= {"absolute": "abs"}


def activate(site: Site, name: str, x: Tensor, role: str = "") -> Tensor:
    """An activation by any of Keras's names for it, with the settings that the site gives."""
    kind = _ACTIVATIONS.get(name.replace("_", "").lower())
    add = partial(site.add, role=role)
    match kind:
        case None if name == "hard_tanh":
            return add("clip", x, min=-1, max=1)
        case None | "prelu":
            raise Unsupported(f"there is no activation like {name}")
        case "identity" if role:
            return x
        case "leaky_relu":
            return add(kind, x, slope=site.get("negative_slope", site.get("alpha", 0.2)))
        case "elu":
            return add(kind, x, alpha=site.get("alpha"))
        case "gelu":
            return add(kind, x, approximate=site.get("approximate"))
        case "hardsigmoid" if site.reading.is_keras_2:
            return add(kind, x, slope=0.2)
        case "softmax" | "log_softmax":
            return add(kind, x, axis=site.letter(site.get("axis", -1), x))
    return add(kind, x)


def relu(site: Site) -> Tensor:
    site.need_unset("threshold")
    slope, most = site.get("negative_slope"), site.get("max_value")
    if slope:
        leaky = site.add("leaky_relu", site.x, slope=slope)
        return leaky if most is None else site.add("clip", leaky, role="max", max=most)
    if most is None or most == 6:
        return site.add("relu6" if most else "relu", site.x)
    return site.add("clip", site.x, min=0, max=most)


def _clip(site: Site) -> Tensor:
    bounds = (site.get(f"x_{end}", site.get(f"clip_value_{end}")) for end in ("min", "max"))
    low, high = (None if bound in (None, math.inf, -math.inf) else bound for bound in bounds)
    return site.add("clip", site.x, min=low, max=high)


def join(kind: str, site: Site) -> Tensor:
    """Keras gives the operands with fewer axes new ones at the front."""
    widest = max((x.shape for x in site.tensors), key=lambda shape: shape.spatial_rank)
    operands = []
    for x in site.tensors:
        if x.shape.spatial_rank < widest.spatial_rank and (
            x.shape.spatial_rank or widest.channels_first
        ):
            x = site.reshape(
                x,
                [1] * (widest.spatial_rank - x.shape.spatial_rank) + [*x.shape.sample.dims],
                "map",
            )
        operands.append(site.labelled(x, widest.channels_first))
    if len(operands) == 1:
        return site.add("identity", *operands)
    if kind == "concat":
        return site.add(kind, *operands, axis=site.letter(site.get("axis", -1), operands[0]))
    # Only an axis of size 1 stretches; any other difference is left for the planner to report.
    sizes = zip(*(x.shape.dims for x in operands), strict=False)
    stretches = any(x.shape.spatial_rank < widest.spatial_rank for x in operands) or any(
        min(axis) == 1 < max(axis) for axis in sizes
    )
    return site.add(kind, *operands, broadcast=stretches or None)


def rescale(site: Site, scale: Any, offset: Any, x: Tensor | None = None) -> Tensor:
    """Constants are numbers, or lists that hold a number for each channel."""

    def numbers(value: Any) -> Any:
        while isinstance(value, list) and len(value) == 1:
            value = value[0]
        if not isinstance(value, list):
            return value
        items = list(map(numbers, value))
        if any(isinstance(item, list) for item in items):
            raise Unsupported("its constant varies along several axes")
        return items

    return site.add("rescale", x or site.x, scale=numbers(scale), offset=numbers(offset))


def _each(change: Callable[[float], float], value: Any) -> Any:
    return [_each(change, item) for item in value] if isinstance(value, list) else change(value)


def _varies_along(constant: Any) -> int | None:
    """The axis, from the end, along which a constant is longer than 1."""
    sizes = []
    while isinstance(constant, list):
        sizes.append(len(constant))
        constant = constant[0]
    return next((axis - len(sizes) for axis, size in enumerate(sizes) if size > 1), None)


def _arithmetic(kind: str, site: Site) -> Tensor:
    named = (site.kwargs[key] for key in ("x1", "x2", "x", "y") if key in site.kwargs)
    left, right = *site.args, *named
    is_first = isinstance(left, Tensor)
    constant = right if is_first else left
    if kind == "divide" and (isinstance(right, Tensor) or not _each(bool, constant)):
        raise Unsupported("it divides by a tensor, or by zero")
    if isinstance(constant, Tensor):
        return join(kind, site)
    axis = _varies_along(constant)
    x = site.x if axis is None else site.channels_at(axis)
    match kind:
        case "add":
            return rescale(site, 1, constant, x)
        case "subtract" if is_first:
            return rescale(site, 1, _each(lambda value: -value, constant), x)
        case "subtract":
            return rescale(site, -1, constant, x)
        case "multiply":
            return rescale(site, constant, 0, x)
        case "divide":
            return rescale(site, _each(lambda value: 1 / value, constant), 0, x)
    return site.add("clip", x, min=constant)


def _minimum(site: Site) -> Tensor:
    bounds = [value for value in (*site.args, site.get("y")) if isinstance(value, int | float)]
    if not bounds:
        raise Unsupported("it compares tensors")
    return site.add("clip", site.x, max=bounds[0])


def _reduce(kind: str, site: Site) -> Tensor:
    site.need_unset("initial")
    axes, rank = site.get("axis", 0), site.x.shape.spatial_rank
    positions = {site.position(a, site.x) for a in (axes if isinstance(axes, list) else [axes])}
    if site.x.sound and positions not in (set(range(rank)), set(range(1, rank + 1))):
        raise Unsupported("it pools over other axes than all the spatial ones")
    x = site.labelled(site.x, 0 not in positions)
    return site.add(kind, x, keep_dims=site.get("keepdims"))


def _reshape(site: Site) -> Tensor:
    batch, *sizes = site.get("newshape") or site.get("shape")
    if batch not in (-1, None) and site.x.shape.batched and batch != site.x.shape.dims[0]:
        raise Unsupported("it changes the batch size")
    return site.reshape(site.x, sizes)


def permute(site: Site, axes: Sequence[int]) -> Tensor:
    """`axes` is the new order of those beside the batch."""
    order = [site.position(axis, site.x) for axis in axes]
    layout = "".join(site.x.shape.sample.layout[position] for position in order)
    if is_layout(layout):
        return site.add("permute", site.x, order=layout)
    layout = default_layout(len(order), site.reading.channels_first)
    return site.add("permute", site.x, order=order, layout=layout)


def _transpose(site: Site) -> Tensor:
    return permute(site, _beside_batch(site.get("axes") or site.get("perm", [None]), 0))


def _beside_batch(values: Sequence[Any], untouched: Any) -> Sequence[Any]:
    if values[0] != untouched:
        raise Unsupported("it acts on the batch axis")
    return values[1:]


def _expand_dims(site: Site) -> Tensor:
    sizes, axis = [None, *site.x.shape.sample.dims], site.get("axis")
    sizes.insert(axis % (len(sizes) + 1), 1)
    return site.reshape(site.x, _beside_batch(sizes, None))


def _squeeze(site: Site) -> Tensor:
    axes, sizes = site.get("axis"), site.x.shape.sample.dims
    if axes is None:
        return site.reshape(site.x, [n for n in sizes if n > 1])
    gone = {site.position(axis, site.x) for axis in (axes if isinstance(axes, list) else [axes])}
    return site.reshape(site.x, [n for position, n in enumerate(sizes) if position not in gone])


def _pad(site: Site) -> Tensor:
    pairs = _beside_batch(site.get("pad_width") or site.get("paddings"), [0, 0])
    ends = [end for end in (-1, 0) if pairs[end] == [0, 0]]
    if not ends:
        raise Unsupported("it pads the channels")
    first = site.x.shape.channels_first if ends[1:] else ends == [0]
    # A spec's numbers are finite. Before a max pool, the least of them does as well as -inf.
    value = max(site.get("constant_values", 0), -MAX_SIZE)
    padding, mode = pairs[1:] if first else pairs[:-1], site.get("mode", "constant")
    return site.add("pad", site.labelled(site.x, first), padding=padding, mode=mode, value=value)


def _get_item(site: Site) -> Tensor:
    key = site.args[1] if site.args[1:] else site.get("key", site.get("slice_spec"))
    key = [
        slice(item["start"], item["stop"], item["step"]) if isinstance(item, dict) else item
        for item in (key if isinstance(key, list) else [key])
    ]
    x, whole = site.x, slice(None)
    gap = key.index(...) if ... in key else len(key)
    given = sum(item is not None and item is not ... for item in key)
    key[gap : gap + 1] = [whole] * (x.shape.spatial_rank + 2 - given)
    key = list(_beside_batch(key, whole))
    taken = [item for item in key if item is not None]
    for letter, item in zip(x.shape.sample.layout, taken, strict=False):
        if isinstance(item, int):
            item = slice(item, item + 1 or None)
        elif not isinstance(item, slice):
            raise Unsupported("it indexes by an array")
        if item != whole:
            x = site.add("slice", x, start=item.start, stop=item.stop, step=item.step, axis=letter)
    if all(isinstance(item, slice) for item in key) or not x.sound:
        return x
    sizes = iter(x.shape.sample.dims)
    kept = [(1 if item is None else next(sizes), item) for item in key]
    return site.reshape(x, [size for size, item in kept if not isinstance(item, int)], "shape")


def _split(site: Site) -> list[Tensor]:
    axis = site.letter(site.get("axis", 0), site.x)
    n, cuts = site.x.shape.dims[site.x.shape.layout.index(axis)], site.get("indices_or_sections")
    if cuts is None and isinstance(cuts := site.get("num_or_size_splits"), list):
        cuts = list(accumulate(n - sum(cuts) - 1 if size == -1 else size for size in cuts))[:-1]
    if isinstance(cuts, int):
        if n % cuts or cuts > MAX_LAYERS:
            raise Unsupported(f"it splits {n} values into {cuts} equal parts")
        cuts = range(n // cuts, n, n // cuts)
    return [
        site.add("slice", site.x, role=str(number), start=start, stop=stop, axis=axis)
        for number, (start, stop) in enumerate(pairwise([0, *cuts, None]))
    ]


def resize(site: Site, x: Tensor, **target: Any) -> Tensor:
    site.need_unset("antialias", "crop_to_aspect_ratio", "pad_to_aspect_ratio")
    method = site.get("interpolation") or site.get("method", "bilinear")
    if method not in ("nearest", "bilinear"):
        raise Unsupported(f"it interpolates by the {method} method")
    # Keras samples at the pixels' centres, which makes no difference under a whole factor.
    nearest = "nearest" if "scale" in target else "nearest_exact"
    return site.add("upsample", x, mode=nearest if method == "nearest" else "linear", **target)


def _cast(site: Site) -> Tensor:
    if "float" not in str(site.get("dtype")):
        raise Unsupported("it rounds to whole numbers")
    return site.x


def _activation(name: str, site: Site) -> Tensor:
    return activate(site, name, site.x)


OPERATIONS: dict[str, Reader] = {
    **{name: partial(_activation, name) for name in _ACTIVATIONS},
    **{kind: partial(_arithmetic, kind) for kind in ("add", "subtract", "multiply", "maximum")},
    **dict.fromkeys(("divide", "truedivide", "truediv"), partial(_arithmetic, "divide")),
    **dict.fromkeys(("concatenate", "concat"), partial(join, "concat")),
    **dict.fromkeys(("mean", "reducemean"), partial(_reduce, "global_avg_pool")),
    **dict.fromkeys(("max", "amax", "reducemax"), partial(_reduce, "global_max_pool")),
    **dict.fromkeys(("clip", "clipbyvalue"), _clip),
    "hardtanh": partial(_activation, "hard_tanh"),
    "minimum": _minimum,
    "negative": lambda site: rescale(site, -1, 0),
    "reshape": _reshape,
    "transpose": _transpose,
    "expanddims": _expand_dims,
    "squeeze": _squeeze,
    "pad": _pad,
    "getitem": _get_item,
    "split": _split,
    "resize": lambda site: resize(site, site.as_map(2), size=site.get("size")),
    "cast": _cast,
    "stopgradient": lambda site: site.x,
}
"""By name, in lower case and without underscores."""
