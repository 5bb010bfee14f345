"""Remedies for the kernels, strides and padding of convolutions and pools."""

from collections.abc import Iterator, Sequence

from convplan.geometry import Dims, Shape, one_or_all
from convplan.graph.graph import Failure, Graph
from convplan.graph.nodes import Node
from convplan.layers.conv import Convolution
from convplan.layers.pool import Pool
from convplan.layers.sliding import Sliding
from convplan.lint.causes import lineage, nearby_layers, setting_of
from convplan.lint.changes import Cause, Remedy, SetKeys, setting

_MOST_EDITED = 8


def padded_convolutions(nodes: Sequence[Node]) -> Iterator[Remedy]:
    """Padding every convolution among these that does not keep the size."""
    unpadded = [node for node in nodes if _lacks_padding(node)]
    if unpadded and len({node.origin for node in unpadded}) <= _MOST_EDITED:
        changes = tuple(SetKeys(node, {"padding": "same"}) for node in unpadded)
        yield Remedy(Cause.MISSING_PADDING, changes)


def _lacks_padding(node: Node) -> bool:
    layer = node.layer
    if not isinstance(layer, Convolution) or layer.padding == "same":
        return False
    x, y = node.inputs[0].shape, node.shape
    if x is None or y is None:
        return True
    pairs = list(zip(x.spatial, layer.windows(x), strict=True))
    if node.type == "conv_transpose":
        return y.spatial != tuple(n * window.stride for n, window in pairs)
    return y.spatial != tuple(-(-n // window.stride) for n, window in pairs)


def empty_output(graph: Graph, failure: Failure) -> Iterator[Remedy]:
    node, x = failure.node, failure.shapes[0]
    if node.type == "conv_transpose":
        yield setting(Cause.WRONG_SETTING, node, padding=0)
        return
    if not isinstance(node.layer, Sliding):
        return
    is_pool = isinstance(node.layer, Pool)
    if is_pool:
        yield setting(Cause.ROUNDING, node, ceil_mode=True)
    else:
        yield setting(Cause.MISSING_PADDING, node, padding="same")
    yield from padded_convolutions([*(tensor.producer for tensor in lineage(node.inputs[0])), node])
    if is_pool:
        yield setting(Cause.MISSING_PADDING, node, padding="same")
    windows = zip(node.layer.windows(x), x.spatial, strict=True)
    fitting = [min(window.kernel, (n - 1) // window.dilation + 1) for window, n in windows]
    yield setting(Cause.WRONG_SETTING, node, kernel=one_or_all(fitting))


def too_much_padding(graph: Graph, failure: Failure) -> Iterator[Remedy]:
    node, key = failure.node, failure.error.key
    if key in ("padding_mode", "mode"):
        yield setting(Cause.WRONG_SETTING, node, **{key: "zeros"})
    elif isinstance(node.layer, Sliding):
        windows = node.layer.windows(failure.shapes[0])
        if key == "output_padding":
            most = [window.stride - 1 for window in windows]
            yield setting(Cause.WRONG_SETTING, node, output_padding=one_or_all(most))
        else:
            most = [min(max(window.pads(0)), window.kernel // 2) for window in windows]
            yield setting(Cause.WRONG_SETTING, node, padding=one_or_all(most))


def wrong_resize(graph: Graph, failure: Failure) -> Iterator[Remedy]:
    node = failure.node
    if node.type == "crop":
        yield setting(Cause.WRONG_SETTING, node, type="pad")
        yield setting(Cause.WRONG_SETTING, node, type="upsample")
    else:
        yield setting(Cause.WRONG_SETTING, node, type="crop")


def expected_shape(expected: Dims, y: Shape) -> Shape | None:
    """The shape that an `expect` describes, where it has the rank of the one that came out."""
    if len(expected) not in (len(y.dims), len(y.sample.dims)):
        return None
    wanted = y.dims[: len(y.dims) - len(expected)] + expected
    sizes = [size if want == -1 else want for want, size in zip(wanted, y.dims, strict=True)]
    return Shape(tuple(sizes), y.layout)


def true_expect(expected: Dims, y: Shape) -> Dims:
    """An `expect` that holds, and keeps the -1s and the rank of the old one where it can."""
    if expected_shape(expected, y) is None:
        return y.dims
    sizes = y.dims[len(y.dims) - len(expected) :]
    return tuple(-1 if want == -1 else size for want, size in zip(expected, sizes, strict=True))


def unmet_expect(graph: Graph, failure: Failure) -> Iterator[Remedy]:
    """`expect` says what the author meant, so a usual slip that explains it comes first."""
    node, y = failure.node, failure.shapes[0]
    expectation = graph.expectations.get(node)
    if expectation is None:
        return
    wanted = expected_shape(expectation.dims, y)
    if wanted and wanted.spatial != y.spatial:
        sources = nearby_layers(expectation.tensor)
        if sliding := next((n for n in sources if isinstance(n.layer, Sliding)), None):
            yield from _windows_that_give(wanted, y, sliding)
    yield setting(Cause.DECLARED_SIZE, node, expect=true_expect(expectation.dims, y))
    if wanted and wanted.channels != y.channels and (key := node.kind.width_key):
        yield setting(Cause.WRONG_SETTING, node, **{key: wanted.channels})


def _windows_that_give(wanted: Shape, y: Shape, node: Node) -> Iterator[Remedy]:
    yield setting(Cause.MISSING_PADDING, node, padding="same")
    if isinstance(node.layer, Pool):
        yield setting(Cause.ROUNDING, node, ceil_mode=not node.layer.ceil_mode)
    pairs = list(zip(y.spatial, wanted.spatial, strict=True))
    if node.type == "conv_transpose":
        extra = [want - size for size, want in pairs]
        yield setting(Cause.ROUNDING, node, output_padding=one_or_all(extra))
    elif setting_of(node, "stride") == 1:
        strides = [round(size / max(want, 1)) for size, want in pairs]
        if max(strides) == 2:
            yield setting(Cause.MISSING_STRIDE, node, stride=one_or_all(strides))
