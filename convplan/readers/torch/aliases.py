"""Writes in place, in a graph where no tensor ever changes.

A write gives a tensor a new value. Where it is a view, the layers that made it are run backwards
to give the whole tensor a new value too, and the other views are then cut from that one anew.
"""

from convplan.graph.nodes import Node, Value, shape_of
from convplan.layers.axes import Transpose
from convplan.layers.indexing import Gather, Split
from convplan.layers.reshape import Slice
from convplan.readers.torch.builder import TorchBuilder, region_at
from convplan.readers.torch.operands import Array, Memory, Operand, Path, dtype_name


def share_memory(view: Operand, base: Operand) -> None:
    """Note that `view`, which has just been made from `base`, is a view of it."""
    if base.memory is None:
        base.memory = Memory(base.source)
    steps = []
    if view.source is not base.source and isinstance(view.source, Value):
        step, start = view.source, base.value
        while step is not start and step.producer.inputs:
            steps.append(step)
            step = step.producer.inputs[0]
    view.memory, view.seen_writes = base.memory, base.memory.writes
    view.path = (*base.path, *reversed(steps))


def write(target: Operand, new: Value | Array) -> None:
    """Give a tensor other values. It must be up to date."""
    target.source = new
    memory = target.memory
    if memory is None:
        return
    memory.writes += 1
    target.seen_writes = memory.writes
    if target.path:
        memory.unsaved = (target.path, target.value)
    else:
        memory.whole, memory.unsaved = new, None


def bring_up_to_date(x: Operand) -> None:
    """Take in what has been written through other views of the same memory."""
    memory, build = x.memory, x.builder
    if memory is None or x.seen_writes == memory.writes:
        return
    if memory.unsaved:
        path, new = memory.unsaved
        whole = build.value_of(memory.whole)
        memory.whole, memory.unsaved = _written(build, whole, path, new, x), None
    x.source = memory.whole
    for step in x.path:
        x.source = _again(build, step, x.value)
    x.seen_writes = memory.writes


def _again(build: TorchBuilder, step: Value, x: Value) -> Value:
    """The same view, of another tensor."""
    old = step.producer
    if old.inputs[0] is x:
        return step
    if old.type == "dropout":
        return x
    return build.copy_of(old, x).outputs[old.outputs.index(step)]


def _written(build: TorchBuilder, whole: Value, path: Path, new: Value, reader: Operand) -> Value:
    """The whole tensor, once `new` stands where the path leads."""
    tensors = [whole]
    for step in path[:-1]:
        tensors.append(_again(build, step, tensors[-1]))
    for step, before in zip(reversed(path), reversed(tensors), strict=True):
        undone = _undone(build, step, before, new)
        if undone is None:
            shapes, dtypes = [shape_of(before).dims], [dtype_name(reader.dtype)]
            undone = build.opaque("write through a view", [before, new], shapes, dtypes, 0).output
        new = undone
    return new


def _undone(build: TorchBuilder, step: Value, before: Value, new: Value) -> Value | None:
    """What `before` becomes when `new` is written over the view that `step` takes of it."""
    node = step.producer
    layer = node.layer
    if node.type == "dropout":
        return new
    if node.type in ("view", "flatten"):
        return build.reshaped(new, build.sizes(before))
    if isinstance(layer, Transpose):
        order = layer.permutation(shape_of(before))
        return build.transposed(new, [order.index(axis) for axis in range(len(order))])
    if not isinstance(layer, Slice | Gather | Split):
        return None
    axis, sizes = int(layer.axis), build.sizes(before)
    start, stop, stride = _region(build, step, sizes[axis], axis)
    if len(shape_of(new).dims) < len(sizes):
        new = build.reshaped(new, (*sizes[:axis], 1, *sizes[axis + 1 :]))
    return build.layer("overwrite", [before, new], axis=axis, start=start, stop=stop, step=stride)


def _region(build: TorchBuilder, step: Value, size: int, axis: int) -> tuple[int, int, int]:
    """The start, stop and step of the part that a slice, an index or a split takes."""
    node = step.producer
    if isinstance(node.layer, Slice):
        stop = size if node.layer.stop is None else _setting(node, "stop")
        return _setting(node, "start"), stop, _setting(node, "step")
    if isinstance(node.layer, Gather):
        return region_at(_setting(node, "index"), size)
    assert isinstance(node.layer, Split), "checked by the caller"
    position = node.outputs.index(step)
    if not node.layer.keep_dims:
        return position, position + 1, 1
    lengths = [build.sizes(part)[axis] for part in node.outputs[: position + 1]]
    return sum(lengths[:-1]), sum(lengths), 1


def _setting(node: Node, key: str) -> int:
    """A layer's setting, as a formula where it is one."""
    formulas = node.computed.settings if node.computed else {}
    setting: int = formulas.get(key, getattr(node.layer, key))
    return setting
