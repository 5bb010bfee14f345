"""The caller's data and weights, checked against the plan before anything runs."""

import os
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from convplan.diagnostics import CallError
from convplan.executor.kernels.base import Array
from convplan.geometry import Dims
from convplan.planner.plan import Plan
from convplan.text import count, dims, listed, nearest, quoted, suggest

if TYPE_CHECKING:
    from convplan.executor.files import FileArray

Given = Mapping[str, "Array | FileArray"]


def _opened(value: Any, files: ExitStack) -> Any:
    if not isinstance(value, str | os.PathLike):
        return value
    from convplan.executor.files import open_arrays

    return open_arrays(Path(value), files)


def _numbers(value: Any, what: str) -> "Array | FileArray":
    array: Array | FileArray = value
    try:
        if not isinstance(getattr(value, "dtype", None), np.dtype):
            array = np.asarray(value)
    except ValueError:
        raise CallError(f"{what} is not an array: its rows differ in length") from None
    if array.dtype.kind not in "biuf":
        raise CallError(f"{what} must be one array of real numbers, not of {array.dtype} values")
    return array


def _need_names(given: Collection[str], wanted: Collection[str], what: str) -> None:
    unknown = [str(name) for name in given if name not in wanted]
    if missing := [name for name in wanted if name not in given]:
        message = f"no array is given for the {what} {quoted(missing[0])}"
        if len(missing) > 1:
            message += f" and {len(missing) - 1:,} more"
        if other := nearest(missing[0], unknown) or next(iter(unknown), None):
            message += f"; {quoted(other)} is given, but is no name of the spec's"
        raise CallError(message)
    if unknown:
        hint = suggest(unknown[0], wanted, what + "s")
        raise CallError(f"the spec has no {what} {quoted(unknown[0])}; {hint}")


def _spelled(shape: Dims) -> str:
    return dims(shape) or "a single number"


def given_data(plan: Plan, data: Any, files: ExitStack) -> Given:
    """`data` is an array or a path, or a mapping of those by input."""
    data = _opened(data, files)
    if not isinstance(data, Mapping):
        if len(plan.inputs) > 1:
            names = f"{count(len(plan.inputs), 'input')}, {listed(plan.inputs)}"
            raise CallError(f"the spec has {names}; give an array for each, by name")
        data = dict.fromkeys(plan.inputs, data)
    _need_names(data, plan.inputs, "input")
    arrays = {}
    for name, x in plan.inputs.items():
        what = f"the data for {quoted(name)}"
        array = arrays[name] = _numbers(_opened(data[name], files), what)
        lacks_only_channel = x.layout.endswith("C") and (*array.shape, 1) == x.dims
        if array.shape != x.dims and not lacks_only_channel:
            if x.layout and array.shape[1:] == x.sample.dims:
                help = f"pass --batch {array.shape[0]}"
            elif sorted(array.shape) == sorted(x.dims):
                help = "transpose it"
            else:
                help = "change it, or the spec's input with --input"
            takes = str(x)
            if x.layout:
                takes += f" ({x.layout})"
            raise CallError(
                f"{what} is {_spelled(array.shape)}, but the spec takes {takes}; {help}"
            )
    return arrays


def given_weights(plan: Plan, weights: Any, files: ExitStack) -> Given:
    """`weights` is a mapping of arrays by `LAYER.ARRAY`, or the path of an `.npz` file."""
    weights = _opened(weights, files)
    if not isinstance(weights, Mapping):
        raise CallError('weights must be arrays with names such as "conv1.kernel", as in an .npz')
    shapes = {}
    for node in plan.graph.nodes:
        for key, shape in node.arrays().items():
            name = f"{node.name}.{key}"
            if key not in node.borrowed:
                shapes[name] = shape
            elif name in weights:
                source = node.borrowed[key].name
                raise CallError(
                    f"{node.name} takes its {key} from {source}; leave {quoted(name)} out"
                )
    _need_names(weights, shapes, "weight")
    arrays = {}
    for name, shape in shapes.items():
        array = arrays[name] = _numbers(weights[name], f"the weight {quoted(name)}")
        if array.shape != shape:
            message = (
                f"the weight {quoted(name)} is {_spelled(array.shape)}, "
                f"but the layer takes {_spelled(shape)}"
            )
            if sorted(array.shape) == sorted(shape):
                message += "; its axes may be in another order"
            raise CallError(message)
    return arrays
