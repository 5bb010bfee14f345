"""Finding input sizes and hyperparameters that work."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Annotated, Any, NamedTuple, Unpack

from convplan.design import fit, layer, starter
from convplan.design.grid import parse_values
from convplan.diagnostics import CallError, Diagnostic, SpecError
from convplan.geometry import Shape
from convplan.graph.graph import Graph
from convplan.lint.limits import NEEDS_A_TARGET, ideal_figure_note
from convplan.network.models import ModelNetwork
from convplan.network.native import native
from convplan.network.opening import (
    Network,
    SpecLike,
    open_as_spec,
    open_network,
)
from convplan.network.options import (
    Choices,
    NetworkDtype,
    Options,
    ShapeLike,
    argument,
    parse_limits,
)
from convplan.network.overrides import check_overrides, check_var_types
from convplan.network.specs import SpecNetwork, located
from convplan.planner.count import Tally
from convplan.planner.expand import expand
from convplan.planner.expansion import Request
from convplan.planner.inputs import check_request
from convplan.planner.limits import limits_of
from convplan.sizes.answer import AxisSizes, InputSizes
from convplan.sizes.limited import within_limits
from convplan.sizes.scan import (
    Fault,
    scan_from,
    scan_sizes,
    side_to_scan_around,
    spec_faults,
    start_in_proportion,
)
from convplan.sizes.search import Found, find_sizes
from convplan.sizes.trial import Demands, Inputs
from convplan.spec.aliases import find_kind
from convplan.spec.arguments import parse_figure, parse_limit, parse_shape
from convplan.spec.layouts import SPATIAL_RANKS, Clues, Reading, read_input
from convplan.spec.model import Var
from convplan.targets import DEVICE_FIGURES
from convplan.text import listed, quoted
from convplan.values import Count, word

_Progress = Callable[[float], object] | None
_PROOF_BUDGET = 400_000  # layers passed, beyond a hundred passes of the whole network


def solve_input(
    spec: SpecLike,
    *,
    exact: bool = False,
    same_size: bool = False,
    range: Sequence[int] | None = None,
    progress: Callable[[float], object] | None = None,
    **options: Unpack[Options],
) -> InputSizes:
    """Which spatial sizes the inputs may have. `expect` and the spec's limits play no part.

    With `exact`, no window drops a row and every crop is even. With `same_size`, the output is as
    large as the input. `range` gives the first and last size to list, or to search, or is a
    Python range of those sizes.
    """
    network = open_network(spec, Choices.of(options))
    return input_sizes_of(network, Demands(exact=exact, same_size=same_size), range, progress)


def input_sizes_of(
    network: Network, demands: Demands, asked: Sequence[int] | None, progress: _Progress
) -> InputSizes:
    if network.choices.expect and isinstance(network, SpecNetwork):
        raise CallError("expect goes with check and plan only")
    network = network.choosing(marked_limits={})
    if isinstance(network, SpecNetwork):
        search = _search_spec(network, demands, asked, progress)
    else:
        search = _search_model(network, demands, asked, progress)
    answer = _answer(search, asked)
    if not answer and any(demands) and (plain := input_sizes_of(network, Demands(), asked, None)):
        return answer._replace(without_demands=plain)
    return answer


class _Search(NamedTuple):
    inputs: Inputs
    found: Found
    span: range  # the sizes to list, or that were searched


def _answer(search: _Search, asked: Sequence[int] | None) -> InputSizes:
    inputs, found, span = search
    formulas = found.formulas or [None] * len(inputs.axes)
    all_work = found.nearest == [axis.size for axis in inputs.axes]
    caveat = f" (searched from {span[0]} to {span[-1]})" if found.searched else ""
    axes = tuple(
        AxisSizes(
            axis=axis.label,
            present=axis.size,
            rule=sizes.rule + caveat,
            sizes=tuple(_asked(sizes.within(span), asked)),
            nearest=tuple(sizes.around(axis.size)),
            works=all_work or axis.size in sizes,
            output=formula,
        )
        for axis, sizes, formula in zip(inputs.axes, found.sets, formulas, strict=True)
    )
    combinations = tuple(
        {axis.axis: sizes.rule for axis, sizes in zip(axes, way, strict=True)}
        for way in found.combinations
    )
    return InputSizes(
        axes=axes,
        proved=found.searched is None,
        range=(span[0], span[-1]),
        independent=found.independent,
        nearest=tuple(found.nearest) if found.nearest else None,
        combinations=combinations,
        output=found.output,
        conflicts=tuple(found.conflicts),
        largest=tuple(found.largest) if found.largest else None,
    )


def _search_spec(
    network: SpecNetwork, demands: Demands, asked: Sequence[int] | None, progress: _Progress
) -> _Search:
    with located(network.source):
        request = network.request._replace(expects=False)
        graph = expand(request)
        if not all(node.shape for node in graph.inputs):
            raise SpecError(graph.errors)
        _need_target(request.limits, graph.target)
        if refusals := Tally(graph, request.limits).refusals:
            raise SpecError(refusals)
        inputs, budget = _open_inputs(graph), _budget(graph)
        found = find_sizes(request, inputs, demands, budget)
        if found and not found.nearest and any(len(axis.places) > 1 for axis in inputs.axes):
            inputs = Inputs(inputs.shapes, linked=False)
            found = find_sizes(request, inputs, demands, budget)
        if found and found.nearest and request.limits:
            found = within_limits(found, request, inputs)
        if found is None:
            fault_at = spec_faults(request, inputs, demands)
            return _scan(fault_at, inputs, request.limits, asked, progress)
    return _Search(inputs, found, _span(asked, _longest(inputs), 50_000))


def _search_model(
    model: ModelNetwork, demands: Demands, asked: Sequence[int] | None, progress: _Progress
) -> _Search:
    from convplan.api.model_sizes import ModelSizes, must_be_read_again

    limits = model.choices.limits
    model.refuse_variant()
    model.refuse_limits_in_doubt()
    _need_target(limits, model.choices.target)
    if not must_be_read_again(model):
        return _search_spec(model.as_spec(), demands, asked, progress)
    inputs = _open_inputs(model.graph)
    sizes = ModelSizes(model, inputs, demands)
    found = sizes.proved(_span(None, _longest(inputs), 500), _budget(model.graph))
    if found is None:
        return _scan(sizes.faults(demands, limits), inputs, limits, asked, progress)
    return _Search(inputs, found, _span(asked, _longest(inputs), 50_000))


def _scan(
    fault_at: Fault,
    inputs: Inputs,
    limits: Mapping[str, int],
    asked: Sequence[int] | None,
    progress: _Progress,
) -> _Search:
    side = side_to_scan_around(fault_at, inputs, bool(limits))
    # A device's figures are slow to count, so sizes far beyond their limit are left out.
    is_for_device = any(figure in DEVICE_FIGURES for figure in limits)
    stays_near_limit = asked is None and is_for_device and side < _longest(inputs)
    if stays_near_limit and (start := start_in_proportion(fault_at, inputs, side)):
        reach = min(side, 500)
        span = range(max(side - reach, 1), side + reach + 1)
        return _Search(inputs, scan_from(start, fault_at, span, progress), span)
    span = _span(asked, side, 500)
    return _Search(inputs, scan_sizes(fault_at, inputs, span, progress), span)


def _open_inputs(graph: Graph) -> Inputs:
    inputs = Inputs.of(graph)
    if inputs.axes:
        return inputs
    if any(not shape.layout for shape in inputs.shapes.values()):
        raise CallError("nothing says which axes are spatial; add a layout, as in 1x8x100:NCL")
    raise CallError("the input is flat, so it has no spatial size to solve for")


def _budget(graph: Graph) -> int:
    return _PROOF_BUDGET + 100 * len(graph.nodes)


def _longest(inputs: Inputs) -> int:
    return max(axis.size for axis in inputs.axes)


def _bounds(given: Sequence[int]) -> tuple[int, int]:
    """The least and greatest size of a pair, a range or an array."""
    if isinstance(given, range) and given:
        return min(given[0], given[-1]), max(given[0], given[-1])
    sizes = native(given)
    if not isinstance(sizes, list) or len(sizes) < 2:
        raise CallError(f"range must be (first, last) or a range of sizes, not {quoted(sizes)}")
    sizes = [argument("a size of the range", size, Count) for size in sizes]
    if len(sizes) == 2:
        return sizes[0], sizes[1]
    return min(sizes), max(sizes)


def _asked(sizes: Iterable[int], given: Sequence[int] | None) -> Iterable[int]:
    """Those of the sizes that the caller's range holds, which may have a step."""
    if given is None or (not isinstance(given, range) and len(given) == 2):
        return sizes
    wanted = given if isinstance(given, range) else set(native(given))
    return (size for size in sizes if size in wanted)


def _span(given: Sequence[int] | None, size: int, reach: int) -> range:
    if given is None:
        low, high = max(size - reach, 1), max(size + min(size, reach), 600)
    else:
        low, high = _bounds(given)
    span = range(argument("the range's start", low, Count), argument("its end", high, Count) + 1)
    if not span:
        raise CallError(f"the range {low}..{high} holds no size")
    fit.count_candidates({"size": span})
    return span


def solve_layer(
    source: ShapeLike, target: ShapeLike, *, type: str = "conv", dilation: int | None = None
) -> list[layer.Choice]:
    """The settings that take one spatial size to another, the conventional ones first."""
    kind = find_kind("max_pool" if type.lower() == "pool" else type)
    if kind is None or kind.name not in layer.TYPES:
        raise CallError(f'the type must be {listed(layer.TYPES, "or")}, not "{type}"')
    if dilation is not None:
        dilation = argument("dilation", dilation, Count)
    if dilation not in (None, 1) and kind.name == "avg_pool":
        raise CallError("avg_pool has no dilation")
    sizes, targets = (
        Shape.of(dims, layout).spatial if layout else dims
        for dims, layout in map(parse_shape, native([source, target]))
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
        kind.name, sizes * (rank // len(sizes)), targets * (rank // len(targets)), dilation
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


def fit_of(
    network: SpecNetwork,
    vary: Mapping[str, str | Iterable[Any]],
    maximize: str | Sequence[str],
    minimize: str | Sequence[str],
    top: int | None,
    workers: int,
    progress: _Progress,
) -> fit.Fit:
    grid = {name: _values(name, values) for name, values in vary.items()}
    if not grid or not fit.count_candidates(grid):
        raise CallError("give at least one var to vary, and at least one value for each")
    objectives = _objectives(grid, maximize, minimize)
    if len(objectives) == 2 and top is not None:
        raise CallError("--top goes with one objective; two give their whole Pareto front")
    top = 10 if top is None else argument("top", top, Count)
    with located(network.source):
        request = network.request
        if request.spec.faults:
            raise SpecError(request.spec.faults)
        check_request(request._replace(vars={**request.vars, **grid}))
        _check_grid(request, grid)
        figures = [objective.name for objective in objectives if objective.name not in grid]
        target = request.target or request.spec.network.target
        _need_target([*limits_of(request), *figures], target)
    return fit.fit(request, grid, objectives, top, argument("workers", workers, Count), progress)


def _objectives(
    grid: Mapping[str, Sequence[Any]], maximize: str | Sequence[str], minimize: str | Sequence[str]
) -> list[fit.Objective]:
    """One or two different figures, or varied vars whose values are numbers."""
    objectives = []
    for given, is_maximized in ((maximize, True), (minimize, False)):
        names = [given] if isinstance(given, str) else given
        for name in names:
            known_name = name if name in grid else parse_figure(name)
            objectives.append(fit.Objective(name=known_name, maximize=is_maximized))
    if not 1 <= len(objectives) <= 2:
        raise CallError("give one figure to maximize or minimize, or two for their Pareto front")
    for objective in objectives:
        values = grid.get(objective.name)
        if isinstance(values, list | tuple) and any(isinstance(v, str | list) for v in values):
            raise CallError(f"{objective.name} is not a number, so it has no best value")
    if len(objectives) == 2 and objectives[0].name == objectives[1].name:
        raise CallError(f"{objectives[0].name} is given twice as an objective; keep one")
    return objectives


def ideal_figures(network: Network) -> Diagnostic | None:
    """The note for a search that was held to ideal figures, where a device was probably meant."""
    if isinstance(network, ModelNetwork):
        choices = network.choices
        dtype = choices.dtype or network.graph.dtype
        return ideal_figure_note(dtype, choices.target, choices.limits)
    request = network.request
    own = request.spec.network
    dtype, target = request.dtype or own.dtype, request.target or own.target
    return ideal_figure_note(dtype, target, limits_of(request))


def _need_target(figures: Iterable[str], target: str | None) -> None:
    for figure in figures:
        if figure in DEVICE_FIGURES and not target:
            raise CallError(f"{figure} needs a target; {NEEDS_A_TARGET}")


def _values(name: str, given: str | Iterable[Any]) -> Sequence[Any]:
    """The values to try for a var. A range stays one, because it may be too long to list."""
    if isinstance(given, str):
        return parse_values(name, given)
    if isinstance(given, range):
        return given[: sys.maxsize]
    values = native(given)
    if not isinstance(values, Iterable):
        raise CallError(f"give a list or a range of values for {name}, not {quoted(values)}")
    return [native(value) for value in islice(values, fit.MAX_CANDIDATES + 1)]


def _check_grid(request: Request, grid: Mapping[str, Sequence[Any]]) -> None:
    """Refuse values that do not fit their var, and a var that another option would override."""
    for name, values in grid.items():
        if name in request.vars:
            raise CallError(f"the var {name} is both set and varied; give only one of the two")
        ends = [values[0], values[-1]]
        # All values of a range have one type, and there may be millions of them.
        checked = values if isinstance(values, list) else ends
        for value in checked:
            check_var_types(request.spec.network.vars, {name: argument(name, value, Var)})
        for value in ends:
            check_overrides(request._replace(vars={**request.vars, name: value}))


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
    _need_target(parse_limits(limits), target)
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
