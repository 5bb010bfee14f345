"""The arithmetic on shapes that a model with a free batch size does as it runs."""

import math
import operator
from collections.abc import Callable

from convplan.readers.tflite.decode import FileOperator, FileTensor

Numbers = tuple[int, ...]

_PAIRWISE: dict[str, Callable[[int, int], int]] = {
    "ADD": operator.add,
    "SUB": operator.sub,
    "MUL": operator.mul,
    "FLOOR_DIV": operator.floordiv,
    "FLOOR_MOD": operator.mod,
    "MAXIMUM": max,
    "MINIMUM": min,
}


def computed_sizes(op: FileOperator) -> Numbers | None:
    """The values of its output, in one row. None where they can't be worked out."""
    if op.code == "SHAPE":
        return op.inputs[0].dims
    operands = []
    for x in op.inputs:
        if not isinstance(x, FileTensor) or x.integers is None:
            return None
        operands.append(x.integers)
    if op.activation or len(op.outputs) != 1:
        return None
    if op.code in ("CAST", "EXPAND_DIMS", "RESHAPE", "SQUEEZE"):
        return operands[0]
    if op.code in ("CONCATENATION", "PACK") and (op.options.Axis() == 0 or _gives_a_row(op)):
        return sum(operands, ())
    if any(len(x.dims) > 1 for x in op.inputs):
        return None
    if op.code in _PAIRWISE:
        return _pairwise(op.code, *operands)
    if op.code == "REDUCE_PROD":
        return (math.prod(operands[0]),)
    if op.code == "GATHER":
        return tuple(operands[0][position] for position in operands[1])
    if op.code == "STRIDED_SLICE":
        return _sliced(op, *operands)
    return None


def _gives_a_row(op: FileOperator) -> bool:
    return len(op.outputs[0].dims) == 1


def _pairwise(code: str, left: Numbers, right: Numbers) -> Numbers | None:
    if code in ("FLOOR_DIV", "FLOOR_MOD") and 0 in right:
        return None
    if len(left) == 1:
        left *= len(right)
    if len(right) == 1:
        right *= len(left)
    return tuple(map(_PAIRWISE[code], left, right))


def _sliced(
    op: FileOperator, row: Numbers, starts: Numbers, stops: Numbers, steps: Numbers
) -> Numbers | None:
    if op.switches:
        return None
    start = None if op.options.BeginMask() else starts[0]
    stop = None if op.options.EndMask() else stops[0]
    if op.options.ShrinkAxisMask():
        return (row[start or 0],)
    return row[start : stop : steps[0]]
