"""Finding input sizes and hyperparameters that work."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, Unpack

from convplan.diagnostics import CallError
from convplan.geometry import Shape
from convplan.lint.limits import need_target
from convplan.network.native import native
from convplan.network.opening import (
    SpecLike,
    names_python,
    open_as_spec,
    open_network,
)
from convplan.network.options import (
    Choices,
    NetworkDtype,
    Options,
    ShapeLike,
    argument,
    optional_argument,
    parse_limits,
)
from convplan.sizes.answer import InputSizes
from convplan.sizes.trial import Demands
from convplan.solve import fit, layer, starter
from convplan.solve.asking import fit_of
from convplan.solve.batch import solve_batch_of
from convplan.solve.input_sizes import input_sizes_of
from convplan.spec.aliases import find_kind
from convplan.spec.arguments import parse_limit, parse_shape
from convplan.spec.layouts import SPATIAL_RANKS, Clues, Reading, read_input
from convplan.spec.model import limit_amount
from convplan.text import listed, quoted
from convplan.training.batches import LargestBatch
from convplan.values import Count, word


def solve_input(
    spec: SpecLike,
    *,
    exact: bool = False,
    same_size: bool = False,
    range: Sequence[int] | None = None,
    workers: int = 1,
    progress: Callable[[float], object] | None = None,
    **options: Unpack[Options],
) -> InputSizes:
    """Which spatial sizes the inputs may have. `expect` and the spec's limits play no part.

    With `exact`, no window drops a row and every crop is even. With `same_size`, the output is as
    large as the input. `range` gives the first and last size to list, or to search, or is a
    Python range of those sizes. With `workers` above 1, a long search runs in that many processes.
    """
    network = open_network(spec, Choices.of(options))
    demands = Demands(exact=exact, same_size=same_size)
    return input_sizes_of(network, demands, range, argument("workers", workers, Count), progress)


def solve_batch(spec: SpecLike, gpu_memory: int | str, **options: Unpack[Options]) -> LargestBatch:
    """The largest batch that trains on a card with this memory, such as `"8GiB"`."""
    try:
        gpu_bytes = limit_amount("training_memory", native(gpu_memory))
    except ValueError as error:
        raise CallError(f"the GPU's memory must be {error}, not {quoted(gpu_memory)}") from None
    choices = Choices.of(options)
    if choices.limits:
        raise CallError("solve batch takes no limits; the GPU's memory is its only one")
    is_python = names_python(spec) or callable(spec)
    return solve_batch_of(open_network(spec, choices._replace(train=is_python)), gpu_bytes)


def solve_layer(
    source: ShapeLike,
    target: ShapeLike,
    *,
    type: str = "conv",
    kernel: int | None = None,
    stride: int | None = None,
    padding: int | None = None,
    dilation: int | None = None,
) -> list[layer.Choice]:
    """The settings that take one spatial size to another, the conventional ones first."""
    kind = find_kind("max_pool" if type.lower() == "pool" else type)
    if kind is None or kind.name not in layer.TYPES:
        raise CallError(f'the type must be {listed(layer.TYPES, "or")}, not "{type}"')
    given = layer.Given(
        kernel=optional_argument("kernel", kernel, Count),
        stride=optional_argument("stride", stride, Count),
        padding=padding and optional_argument("padding", padding, Count),
        dilation=optional_argument("dilation", dilation, Count),
    )
    if dilation not in (None, 1) and kind.name == "avg_pool":
        raise CallError("avg_pool has no dilation")
    sizes, targets = (
        Shape.of(dims, layout).spatial if layout else dims
        for dims, layout, _ in map(parse_shape, native([source, target]))
    )
    rank = max(len(sizes), len(targets))
    if not 0 < rank <= 3 or {len(sizes), len(targets)} - {1, rank}:
        raise CallError("give one to three spatial sizes, as many before as after, as in 37x37")
    if kind.ranks and rank > 1 and rank not in kind.ranks:  # one size serves for every axis
        raise CallError(
            f"{type} is a {kind.ranks[0]}D layer, but the sizes are {rank}D; "
            f"the type {kind.name} takes 1D, 2D and 3D alike"
        )
    return layer.choose_layer(
        kind.name, sizes * (rank // len(sizes)), targets * (rank // len(targets)), given
    )


def solve_fit(
    spec: SpecLike,
    vary: Mapping[str, str | Iterable[Any]],
    *,
    maximize: str | Sequence[str] = (),
    minimize: str | Sequence[str] = (),
    top: int | None = None,
    workers: int = 1,
    progress: Callable[[float], object] | None = None,
    **options: Unpack[Options],
) -> fit.Fit:
    """Try every combination of `vary`'s values, and rank those within the limits.

    An objective is a figure or a varied var. One gives the `top` best, 10 by default, and two the
    Pareto front. With `workers` above 1, a long search runs in that many processes.
    """
    network = open_as_spec(spec, Choices.of(options))
    return fit_of(network, vary, maximize, minimize, top, workers, progress)


def draft_input(shape: str) -> Reading:
    """How `new` reads its shape: as something to convolve."""
    return read_input(shape, Clues(ranks=SPATIAL_RANKS))


def new(
    shape: str,
    classes: int,
    *,
    limits: Mapping[str, int | str] | None = None,
    style: str = "plain",
    dtype: str = "float32",
    target: str | None = None,
) -> str:
    """Draft a classifier for `SHAPE[:LAYOUT]`, as wide as the limits allow. Returns its TOML."""
    reading, limits = draft_input(shape), native(limits)
    need_target(parse_limits(limits), target)
    if not reading.shape.spatial_rank:
        raise CallError(f"{shape} is flat; a convolutional network needs one to three spatial axes")
    brief = starter.Brief(
        input=reading.table,
        classes=argument("classes", classes, Count),
        style=argument("style", style, Annotated[str, word(*starter.STYLES)]),
        dtype=argument("dtype", dtype, NetworkDtype),
        limits={
            parse_limit(figure, amount)[0]: amount for figure, amount in (limits or {}).items()
        },
        target=Choices.of({"target": target}).target,
    )
    return starter.draft(brief)
