"""The checks on shapes that a spec's own words ask for."""

from convplan.diagnostics import LayerError, Location
from convplan.geometry import Dims, Shape
from convplan.graph.formulas import Size, sizes_in
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node
from convplan.planner.expansion import Expansion, entry_of
from convplan.spec.aliases import Kind


def check_rank(kind: Kind, x: Shape) -> None:
    """Raise LayerError where a spelling such as conv2d meets another number of axes."""
    if kind.ranks and x.layout and x.spatial_rank not in kind.ranks:
        message = f"is a {kind.ranks[0]}D layer, but its input is {x.spatial_rank}D ({x.described})"
        help = f'check the layout; type = "{kind.name}" takes 1D, 2D and 3D alike'
        raise LayerError("rank-mismatch", message, "type", help)


def check_expect(expected: Dims, shape: Shape, any_batch: bool) -> None:
    """Raise LayerError unless the shape is as expected. Sizes pair up from the last axis."""
    letters = shape.layout or "?" * len(shape.dims)
    wrong = [
        letter
        for wanted, size, letter in zip(
            expected[::-1], shape.dims[::-1], letters[::-1], strict=False
        )
        if wanted not in (size, -1) and not (letter == "N" and any_batch)
    ]
    if wrong or len(expected) not in (len(shape.dims), len(shape.sample.dims)):
        layout = f" ({shape.layout})" if shape.layout else ""
        raise LayerError(
            "expect-mismatch",
            f"gives {list(shape.dims)}{layout}, but expect says {list(expected)}",
            key="expect",
            help="correct expect, or the layers before it",
            axes=[axis for axis, letter in enumerate(shape.axes) if letter in wrong],
        )


def new_expects(graph: Expansion) -> dict[Location, list[int]]:
    """For each skipped `expect` that no longer holds, one that does; -1 where copies differ."""
    shapes: dict[Location, list[Dims]] = {}
    stale = set()
    for node, expected, shape in graph.skipped_expects:
        if shape:
            shapes.setdefault(at := entry_of(node).locate("expect"), []).append(shape.dims)
            try:
                check_expect(expected, shape, any_batch=False)
            except LayerError:
                stale.add(at)
    return {at: _common_sizes(shapes[at]) for at in stale}


def _common_sizes(shapes: list[Dims]) -> list[int]:
    """The size of each axis, or -1 where the shapes differ."""
    return [sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*shapes, strict=False)]


def first_to_count_from_front(graph: Graph) -> Node | None:
    """A layer that would mean something else if the input gained or lost its batch axis."""
    for node in graph.nodes:
        if node.layer and node.layer.counts_axes_from_front():
            return node
        if node.computed:
            sizes = sizes_in(tuple(node.computed.settings.values()))
            if any(map(_from_front, sizes)):
                return node
    return None


def _from_front(size: Size) -> bool:
    if size.operation == "axis":
        return bool(size.operands[1] >= 0)
    return any(map(_from_front, sizes_in(size.operands)))
