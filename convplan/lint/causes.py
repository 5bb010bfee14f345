"""The evidence for a cause: where a tensor came from, and what happened to its sizes."""

from collections.abc import Iterator, Sequence

from convplan.geometry import Shape, one_or_all
from convplan.graph.graph import Failure
from convplan.graph.nodes import Node, Value
from convplan.layers.sliding import Sliding
from convplan.lint.context import Names
from convplan.text import listed

_LONGEST_TRAIL = 14
_NEARBY = 24
"""How many layers back a look for something close by goes, so that it takes constant time."""
PICTURE_CHANNELS = (1, 3, 4)
REARRANGING = ("view", "reshape", "permute", "transpose")
COUNTING_RULES = ("features-mismatch", "reshape-mismatch")
"""The errors about a number of values, to which every axis contributes."""


def nearby(tensor: Value) -> Iterator[Value]:
    """A tensor, and then the few that lead to it along first inputs."""
    for _ in range(_NEARBY):
        yield tensor
        if not tensor.producer.inputs:
            return
        tensor = tensor.producer.inputs[0]


def nearby_layers(tensor: Value) -> Iterator[Node]:
    """The layer that gives a tensor, and then the few before it along first inputs."""
    return (source.producer for source in nearby(tensor))


def first_input_shape(node: Node) -> Shape | None:
    return node.inputs[0].shape if node.inputs else None


def last_map(tensor: Value) -> Value:
    """The map that flat features were flattened from, or else the tensor itself."""
    for source in nearby(tensor):
        layer = source.producer.layer
        if source.shape and source.shape.spatial_rank:
            return source
        if layer is None or layer.storage == "new":
            break
    return tensor


def before_views(tensor: Value) -> Node:
    """The layer that computed a tensor's values, whatever only passed them on."""
    node = tensor.producer
    while node.layer and node.layer.storage == "view" and node.inputs:
        node = node.inputs[0].producer
    return node


def swapped(x: Shape) -> Shape:
    """The same sizes, read with the channels at the other end."""
    batch = "N" if x.batched else ""
    if x.channels_first:
        return Shape(x.dims, f"{batch}{x.axes}C")
    return Shape(x.dims, f"{batch}C{x.axes}")


def looks_swapped(x: Shape) -> bool:
    """True if the sizes look like an image's when read the other way round, and not as declared."""
    if x.spatial_rank < 2:
        return False
    other = swapped(x)
    return other.channels in PICTURE_CHANNELS and x.channels >= 16 and min(other.spatial) >= 8


def setting_of(node: Node, key: str, default: object = None) -> object:
    """One of a layer's keys. A model gives (2, 2) where a spec has 2, and both are 2 here."""
    value = getattr(node.layer, key, default)
    return one_or_all(value) if isinstance(value, tuple) and value else value


def channel_source(tensor: Value) -> Value:
    """The tensor at which these channels were decided: by a layer, a reshape or the input."""
    for source in nearby(tensor):
        node = source.producer
        x, y = first_input_shape(node), source.shape
        keeps_channels = x and y and (x.channels, x.layout) == (y.channels, y.layout)
        if node.kind.width_key or not keeps_channels:
            break
    return source


def lineage(tensor: Value) -> list[Value]:
    """The tensors of one rank that lead to this one, earliest first.

    It follows first inputs, or a `like`, which is where the size comes from.
    """
    tensors = [tensor]
    while tensor.producer.inputs and tensor.shape:
        rank, node = tensor.shape.spatial_rank, tensor.producer
        tensor = node.like or node.inputs[0]
        if not tensor.shape or tensor.shape.spatial_rank != rank:
            break
        tensors.append(tensor)
    return tensors[::-1]


def branches(tensors: Sequence[Value]) -> list[list[Node]]:
    """For each tensor, the layers that lead to it since the branches forked."""
    lines = [lineage(tensor) for tensor in tensors]
    shared = set(lines[0]).intersection(*lines[1:])
    return [[tensor.producer for tensor in line if tensor not in shared] for line in lines]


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
        verb = "go" if len(names) > 1 else "goes"
        yield f"{listed(names)} {verb} {trail}{then}"


def size_trails(failure: Failure, names: Names) -> Iterator[str]:
    """How the sizes that are at fault came about."""
    node, error, shapes = failure
    if error.rule == "join-mismatch":
        # A flat gate has none of the axes at fault.
        rank = max(shape.spatial_rank for shape in shapes)
        for source in node.inputs[:4]:
            if source.shape and source.shape.spatial_rank == rank:
                for trail in trails(source, error.axes):
                    yield f"to {names.tensor(source)}, {trail}"
    elif error.rule in COUNTING_RULES and node.inputs:
        source = last_map(node.inputs[0])
        if source.shape:
            yield from trails(source, range(source.shape.spatial_rank))
    elif error.axes:
        then = " → 0" if error.rule == "empty-output" else ""
        yield from trails(node.inputs[0], error.axes, then)


def roundings(join: Node, axis: int, names: Names) -> Iterator[str]:
    """The strided layers in a join's branches that had to round a size."""
    for node in dict.fromkeys(node for branch in branches(join.inputs) for node in branch):
        if not isinstance(node.layer, Sliding) or not node.layer.slides_over_input:
            continue
        x, y = node.inputs[0].shape, node.shape
        if not (x and y and axis < x.spatial_rank == y.spatial_rank):
            continue
        n, out, window = x.spatial[axis], y.spatial[axis], node.layer.windows(x)[axis]
        if window.ceil_mode and out != window._replace(ceil_mode=False).output(n):
            how = "ceil_mode"
        elif n % window.stride:
            how = f"stride {window.stride}"
        else:
            continue
        size = "the odd size" if n % 2 and window.stride == 2 else "the size"
        yield f"{names.layer(node)} rounds {size} {n} to {out} ({how})"
