"""Laying out the arena as TFLite Micro's MicroAllocator and GreedyMemoryPlanner do.

The head holds the tensors, and the tail holds what the runtime keeps about them and the operators.
"""

from collections.abc import Sequence
from typing import NamedTuple

from convplan.targets.tflite_micro.kernels import INT, KERNELS, POINTER
from convplan.targets.tflite_micro.program import Operator, Program, Tensor, aligned

ALIGNMENT = 16
# The sizes of the runtime's structs.
_ALLOCATORS = 104 + 72 + 272 + 16 + 24  # with the planner, and the record of one subgraph
_EVAL_TENSOR = 24
_NODE = 64
_FULL_TENSOR = 64
_QUANTISATION = 24
_SCRATCH_REQUEST = 16
_SPARE_SCRATCH_REQUESTS = 12
_ALLOCATION_INFO = 32
_PLANNER_ENTRY = 40


class Buffer(NamedTuple):
    """A tensor or a kernel's scratch space, and the steps through which it is kept."""

    tensor: Tensor | None
    bytes: int
    first: int  # the inputs exist at step 0, and the first operator runs at step 1
    last: int


class Head(NamedTuple):
    bytes: int
    peak_layer: str | None  # where the most bytes are alive
    alive: Sequence[Buffer]  # there


class Tail(NamedTuple):
    bytes: int
    starting_bytes: int  # the whole arena that preparing the kernels and planning the head take


def _buffers(program: Program) -> list[Buffer]:
    first = dict.fromkeys(program.inputs, 0)
    last = dict(first)
    scratch = []
    for step, operator in enumerate(program.operators, 1):
        first.update(dict.fromkeys(operator.outputs, step))
        last.update(dict.fromkeys((*operator.inputs, *operator.outputs), step))
        for size in KERNELS[operator.code].scratch(operator):
            scratch.append(Buffer(None, aligned(size, ALIGNMENT), step, step))
    last.update(dict.fromkeys(program.outputs, len(program.operators)))
    tensors = [
        Buffer(x, aligned(x.bytes, ALIGNMENT), first.get(x, 0), last.get(x, 0))
        for x in program.tensors
        if not x.is_constant and x.bytes
    ]
    return tensors + scratch


def lay_out_head(program: Program) -> Head:
    """The largest buffer goes first, and of equal ones the later. Each takes the lowest gap."""
    steps = range(len(program.operators) + 1)
    taken: list[list[tuple[int, int]]] = [[] for _ in steps]
    alive: list[list[Buffer]] = [[] for _ in steps]
    top = 0
    by_size = sorted(_buffers(program), key=lambda buffer: buffer.bytes)
    for buffer in reversed(by_size):
        lifetime = range(buffer.first, buffer.last + 1)
        offset = 0
        for start, end in sorted({span for step in lifetime for span in taken[step]}):
            if start - offset >= buffer.bytes:
                break
            offset = max(offset, end)
        for step in lifetime:
            taken[step].append((offset, offset + buffer.bytes))
            alive[step].append(buffer)
        top = max(top, offset + buffer.bytes)
    peak = max(steps[1:], key=lambda step: sum(b.bytes for b in alive[step]), default=0)
    peak_layer = None
    if peak and (node := program.operators[peak - 1].node):
        peak_layer = node.name
    return Head(bytes=top, peak_layer=peak_layer, alive=alive[peak])


def lay_out_tail(program: Program) -> Tail:
    """The tail grows down from the end of the arena, so each allocation aligns its whole size."""
    kernels = [(operator, KERNELS[operator.code]) for operator in program.operators]
    used = _ALLOCATORS + _EVAL_TENSOR * len(program.tensors) + _NODE * len(kernels)
    for _, kernel in kernels:
        if kernel.options:
            used = aligned(used + kernel.options, kernel.options_alignment)
    for _, kernel in kernels:
        if kernel.state:
            used = aligned(used + kernel.state, ALIGNMENT)

    scratches = sum(len(kernel.scratch(operator)) for operator, kernel in kernels)
    requests = _SCRATCH_REQUEST * (scratches + _SPARE_SCRATCH_REQUESTS)
    starting = 0
    for operator, kernel in kernels:
        for size in kernel.tables(operator):
            used = aligned(used + size, ALIGNMENT)
        starting = max(starting, used + requests + _preparing_bytes(operator))
    used = aligned(used + POINTER * scratches, POINTER)
    records = requests + POINTER + _ALLOCATION_INFO * (len(program.tensors) + scratches)
    planned = scratches + sum(not x.is_constant for x in program.tensors)
    planning = aligned(records, ALIGNMENT) + aligned(_PLANNER_ENTRY * planned, ALIGNMENT)
    starting = max(starting, used + planning)

    for ends in (program.inputs, program.outputs):
        used = aligned(used + POINTER * len(ends), ALIGNMENT)
        used += sum(_full_tensor_bytes(x) for x in ends)
    return Tail(bytes=used, starting_bytes=aligned(starting, ALIGNMENT))


def _full_tensor_bytes(x: Tensor) -> int:
    """A TfLiteTensor, with a copy of its zero points."""
    if not x.scales:
        return _FULL_TENSOR
    return _FULL_TENSOR + _QUANTISATION + aligned(INT * (1 + x.scales), POINTER)


def _preparing_bytes(operator: Operator) -> int:
    """At most: a kernel unpacks each of its tensors twice, but a bias only once."""
    unpacked = 2 * sum(map(_full_tensor_bytes, (*operator.inputs, *operator.outputs)))
    biases = [x for x in operator.inputs[2:] if x.scales > 1]
    if operator.code == "FULLY_CONNECTED":
        return unpacked // 2
    return unpacked - sum(map(_full_tensor_bytes, biases))
