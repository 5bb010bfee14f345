"""The checks on a shape that hold for every kind of layer."""

from convplan.diagnostics import LayerError, Location
from convplan.geometry import MAX_SIZE, Dims, Shape
from convplan.layers import Layer
from convplan.planner.graph import Graph
from convplan.spec.aliases import Kind


def output_shape(layer: Layer, kind: Kind, shapes: tuple[Shape, ...]) -> Shape:
    x = shapes[0]
    if kind.ranks and x.rank not in kind.ranks:
        message = f"is a {kind.ranks[0]}D layer, but its input is {x.rank}D ({x}, {x.layout})"
        help = f'check the layout; type = "{kind.name}" takes 1D, 2D and 3D alike'
        raise LayerError("rank-mismatch", message, "type", help)
    y = layer.output(shapes)
    if any(size > MAX_SIZE for size in y.dims):
        raise LayerError("too-large", "gives a size above 2^40", "type", "use smaller sizes")
    return y


def check_expect(expected: Dims, shape: Shape, any_batch: bool) -> None:
    """Raise LayerError unless the shape is as expected. Sizes pair up from the last axis."""
    pairs = zip(expected[::-1], shape.dims[::-1], shape.layout[::-1], strict=False)
    wrong = [a for e, n, a in pairs if e not in (n, -1) and not (a == "N" and any_batch)]
    if wrong or len(expected) not in (len(shape.dims), len(shape.sample.dims)):
        raise LayerError(
            "expect-mismatch",
            f"gives {list(shape.dims)} ({shape.layout}), but expect says {list(expected)}",
            "expect",
            "correct expect, or the layers before it",
            [axis for axis, letter in enumerate(shape.axes) if letter in wrong],
        )


def new_expects(graph: Graph) -> dict[Location, list[int]]:
    """For each skipped `expect` that no longer holds, one that does; -1 where copies differ."""
    shapes: dict[Location, list[Dims]] = {}
    stale = set()
    for node, expected, shape in graph.skipped_expects:
        if shape:
            shapes.setdefault(at := node.entry.locate("expect"), []).append(shape.dims)
            try:
                check_expect(expected, shape, any_batch=False)
            except LayerError:
                stale.add(at)
    return {
        at: [sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*shapes[at], strict=False)]
        for at in stale
    }
