"""For each shape error, the changes that might mend it, likeliest first. All get tried."""

import math
from collections.abc import Callable, Iterator
from itertools import permutations

from convplan.geometry import one_or_all
from convplan.graph.graph import Failure
from convplan.graph.nodes import Node, Role
from convplan.layers.conv import Conv, Convolution
from convplan.layers.dense import Dense
from convplan.layers.pool import Pool
from convplan.layers.reshape import Reshape
from convplan.layers.sliding import Sliding
from convplan.lint.causes import branches, layers_of, lineage
from convplan.lint.edits import Fix, insert_before, reroute, set_keys
from convplan.planner.expansion import Request, entry_of
from convplan.spec.arguments import Sized
from convplan.text import compact

Proposer = Callable[[Request, Failure], Iterator[Fix]]
PROPOSERS: dict[str, Proposer] = {}
_MOST_EDITED = 8


def mends(rule: str) -> Callable[[Proposer], Proposer]:
    return lambda proposer: PROPOSERS.setdefault(rule, proposer)


def _set(request: Request, node: Node, **changes: object) -> Fix:
    return set_keys(request, [node], node, **changes)


def _pad_convolutions(request: Request, nodes: list[Node], failing: Node) -> Iterator[Fix]:
    """Pad every convolution among these that does not keep the size."""
    unpadded = [
        node
        for node in nodes
        if isinstance(node.layer, Convolution)
        and node.layer.padding != "same"
        and node.layer.kernel != 1
        and not (
            node.shape
            and node.inputs[0].shape
            and node.shape.spatial == node.inputs[0].shape.spatial
        )
    ]
    entries = {entry_of(node) for node in unpadded}
    if entries - {entry_of(failing)} and len(entries) <= _MOST_EDITED:
        yield set_keys(request, unpadded, failing, padding="same")


@mends("features-mismatch")
def _features(request: Request, failure: Failure) -> Iterator[Fix]:
    node, x = failure.node, failure.shapes[0]
    assert isinstance(node.layer, Dense)
    if x.spatial_rank and x.sample.size == node.layer.in_features:
        yield insert_before(request, node, {"type": "flatten"})
    else:
        yield _set(request, node, in_features=node.layer.features(x))


@mends("channels-mismatch")
def _channels(request: Request, failure: Failure) -> Iterator[Fix]:
    if failure.error.key == "in_channels":
        yield _set(request, failure.node, in_channels=failure.shapes[0].channels)


@mends("missing-flatten")
def _flatten(request: Request, failure: Failure) -> Iterator[Fix]:
    yield insert_before(request, failure.node, {"type": "flatten"})
    yield insert_before(request, failure.node, {"type": "global_avg_pool"})


@mends("expect-mismatch")
def _expect(request: Request, failure: Failure) -> Iterator[Fix]:
    yield _set(request, failure.node, expect=list(failure.shapes[0].dims))
    if failure.error.axes and isinstance(failure.node.layer, Sliding):
        yield _set(request, failure.node, padding="same")


@mends("empty-output")
def _empty(request: Request, failure: Failure) -> Iterator[Fix]:
    node, x = failure.node, failure.shapes[0]
    if node.type == "conv_transpose":
        yield _set(request, node, padding=0)
    elif isinstance(node.layer, Sliding):
        if isinstance(node.layer, Pool):
            yield _set(request, node, ceil_mode=True)
        else:
            yield _set(request, node, padding="same")
        if len(line := [*layers_of(lineage(node.inputs[0])), node]) > 2:
            yield from _pad_convolutions(request, line, node)
        if isinstance(node.layer, Pool):
            yield _set(request, node, padding="same")
        windows = zip(node.layer.windows(x), x.spatial, strict=True)
        fitting = [min(w.kernel, (n - 1) // w.dilation + 1) for w, n in windows]
        yield _set(request, node, kernel=one_or_all(fitting))


@mends("not-divisible")
def _divisible(request: Request, failure: Failure) -> Iterator[Fix]:
    node, channels = failure.node, failure.shapes[0].channels
    groups: int = (
        getattr(node.layer, "groups", None)
        or getattr(node.layer, "scale", 1) ** failure.shapes[0].spatial_rank
    )
    filters = getattr(node.layer, "filters", channels)

    def multiple(size: int) -> int:
        return max(round(size / groups), 1) * groups

    if channels % groups == 0:
        yield _set(request, node, filters=multiple(filters))
    elif maker := _channel_maker(layers_of(lineage(node.inputs[0], by_size=False))):
        yield set_keys(request, [maker], node, filters=multiple(channels))
    elif (first := lineage(node.inputs[0], by_size=False)[0]).shape and first.role is Role.INPUT:
        shape = first.shape.resized(first.shape.spatial, multiple(channels))
        sizes = {**request.sizes, first.name: Sized(*shape)}
        yield Fix(f"give the input {shape.channels} channels", request._replace(sizes=sizes))
    if failure.error.key == "groups":
        common = math.gcd(channels, filters)
        divisors = (d for d in range(1, min(common, 2 * groups, 65536) + 1) if common % d == 0)
        yield _set(request, node, groups=min(divisors, key=lambda d: abs(d - groups)))


def _channel_maker(line: list[Node]) -> Node | None:
    return next((node for node in reversed(line) if isinstance(node.layer, Conv)), None)


@mends("padding-too-large")
def _padding(request: Request, failure: Failure) -> Iterator[Fix]:
    node, key = failure.node, failure.error.key
    if key in ("padding_mode", "mode"):
        yield _set(request, node, **{key: "zeros"})
    elif isinstance(node.layer, Sliding):
        windows = node.layer.windows(failure.shapes[0])
        if key == "output_padding":
            yield _set(request, node, output_padding=one_or_all([w.stride - 1 for w in windows]))
        else:
            most = [min(max(w.pads(0)), w.kernel // 2) for w in windows]
            yield _set(request, node, padding=one_or_all(most))


@mends("rank-mismatch")
def _rank(request: Request, failure: Failure) -> Iterator[Fix]:
    node, key = failure.node, failure.error.key or ""
    if key == "type":
        yield _set(request, node, type=node.type)
    elif isinstance(values := getattr(node.layer, key, None), tuple):
        if key == "padding" and len(values) == 2 and failure.shapes[0].spatial_rank == 1:
            yield _set(request, node, padding=[list(values)])
        yield _set(request, node, **{key: values[0]})


@mends("reshape-mismatch")
def _reshape(request: Request, failure: Failure) -> Iterator[Fix]:
    node, size = failure.node, failure.shapes[0].sample.size
    assert isinstance(node.layer, Reshape)
    shape = list(node.layer.shape)
    for position in range(len(shape)):
        others = abs(math.prod(shape[:position] + shape[position + 1 :]))
        if shape[position] != -1 and size % others == 0 and -1 not in shape:
            yield _set(
                request, node, shape=[*shape[:position], size // others, *shape[position + 1 :]]
            )


@mends("resize-mismatch")
def _resize(request: Request, failure: Failure) -> Iterator[Fix]:
    yield _set(request, failure.node, type="pad" if failure.node.type == "crop" else "crop")
    yield _set(request, failure.node, type="upsample")


@mends("join-mismatch")
def _join(request: Request, failure: Failure) -> Iterator[Fix]:
    node, shapes = failure.node, failure.shapes
    if len({(x.spatial_rank, x.channels_first) for x in shapes}) > 1:
        return
    lines, names = branches(node), entry_of(node).wiring.get("from")
    can_reroute = isinstance(names, list) and "from" not in entry_of(node).formulas
    pairs = list(permutations(range(min(len(shapes), 4)), 2))
    padded = [fix for line in lines[:4] for fix in _pad_convolutions(request, line, node)]
    if failure.error.axes:
        # A residual branch is meant to keep its size, but a skip that is concatenated gets cropped.
        yield from padded if node.type != "concat" else ()
        strided = [x for line in lines for x in line if isinstance(x.layer, Pool)]
        for pool in strided[-2:]:
            yield set_keys(request, [pool], node, ceil_mode=not getattr(pool.layer, "ceil_mode", 0))
    for big, small in pairs if can_reroute and names else ():
        a, b = shapes[big], shapes[small]
        strides = [-(-m // n) for m, n in zip(a.spatial, b.spatial, strict=True)]
        halved = all(
            (m - 1) // s + 1 == n for m, n, s in zip(a.spatial, b.spatial, strides, strict=True)
        )
        if node.type != "concat" and a != b and halved and not lines[big]:
            shortcut = {"type": "conv", "filters": b.channels, "kernel": 1}
            shortcut |= {"stride": one_or_all(strides)} if max(strides, default=1) > 1 else {}
            yield reroute(request, node, big, shortcut, "project the shortcut")
        elif a.spatial != b.spatial and all(map(int.__ge__, a.spatial, b.spatial)) and names:
            extra = [m - n for m, n in zip(a.spatial, b.spatial, strict=True)]
            is_even = not any(rows % 2 for rows in extra)
            amount = f"{compact(r // 2 for r in extra)} on each side" if is_even else compact(extra)
            crop = {"type": "crop", "like": names[small]}
            yield reroute(request, node, big, crop, f"crop {names[big]} by {amount}")
    yield from padded if failure.error.axes else ()
    for this, other in pairs:
        if not failure.error.axes and (maker := _channel_maker(lines[this])):
            yield set_keys(request, [maker], node, filters=shapes[other].channels)
    if can_reroute and names and failure.error.axes:
        yield reroute(request, node, 1, {"type": "upsample", "like": names[0]}, "resize")
