"""Why a shape error came about: the trail of sizes, and where they were rounded."""

from collections.abc import Iterator, Sequence

from convplan.graph.nodes import Node, Value
from convplan.layers.sliding import Sliding
from convplan.text import listed

_LONGEST_TRAIL = 14


def last_map(tensor: Value) -> Value:
    """The map that flat features were flattened from, or else the tensor itself."""
    source = tensor
    while source.shape and not source.shape.spatial_rank:
        node = source.producer
        if node.layer is None or node.layer.storage == "new" or not node.inputs:
            break
        source = node.inputs[0]
    return source if source.shape and source.shape.spatial_rank else tensor


def lineage(tensor: Value, by_size: bool = True) -> list[Value]:
    """The tensors of one rank that lead to this one, earliest first.

    It follows first inputs; `by_size`, it follows a `like`, which is where the size comes from.
    """
    tensors = [tensor]
    while tensor.producer.inputs and tensor.shape:
        rank, node = tensor.shape.spatial_rank, tensor.producer
        tensor = node.like if by_size and node.like else node.inputs[0]
        if not tensor.shape or tensor.shape.spatial_rank != rank:
            break
        tensors.append(tensor)
    return tensors[::-1]


def layers_of(tensors: Sequence[Value]) -> list[Node]:
    return [tensor.producer for tensor in tensors]


def trails(tensor: Value, axes: Sequence[int], then: str = "") -> Iterator[str]:
    """`H and W go 28 → 24 → 12`; axes with one trail share a line."""
    shapes = [source.shape for source in lineage(tensor) if source.shape]
    letters: dict[str, list[str]] = {}
    for axis in axes:
        sizes = [shape.spatial[axis] for shape in shapes]
        steps = [str(n) for n, before in zip(sizes, [0, *sizes], strict=False) if n != before]
        if len(steps) > _LONGEST_TRAIL:
            steps[4 : 4 - _LONGEST_TRAIL] = ["…"]
        if len(steps) > 1:
            letters.setdefault(" → ".join(steps), []).append(shapes[-1].axes[axis])
    for trail, names in letters.items():
        yield f"{listed(names)} {'go' if len(names) > 1 else 'goes'} {trail}{then}"


def branches(join: Node) -> list[list[Node]]:
    """For each input of a join, its layers since the branches forked."""
    lines = [lineage(source) for source in join.inputs]
    shared = set(lines[0]).intersection(*lines[1:])
    return [[tensor.producer for tensor in line if tensor not in shared] for line in lines]


def roundings(join: Node, axis: int) -> Iterator[str]:
    """The strided layers in a join's branches that had to round a size."""
    for node in dict.fromkeys(node for branch in branches(join) for node in branch):
        if isinstance(node.layer, Sliding) and node.type not in ("conv_transpose", "fold"):
            x, y = node.inputs[0].shape, node.shape
            if x and y and axis < x.spatial_rank == y.spatial_rank:
                n, out, window = x.spatial[axis], y.spatial[axis], node.layer.windows(x)[axis]
                rounded_up = window.ceil_mode and out != window._replace(ceil_mode=False).output(n)
                if n % window.stride or rounded_up:
                    size = f"the odd size {n}" if n % 2 and window.stride == 2 else f"the size {n}"
                    how = "ceil_mode" if rounded_up else f"stride {window.stride}"
                    yield f"{node.name} rounds {size} to {out} ({how})"
