"""The input sizes at which a network works: proved where that can be done, and else scanned."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from convplan.diagnostics import CallError, SpecError
from convplan.graph.graph import Graph
from convplan.lint.limits import need_target
from convplan.network.models import ModelNetwork
from convplan.network.native import native
from convplan.network.opening import Network
from convplan.network.options import argument
from convplan.network.specs import SpecNetwork, located
from convplan.planner.count import Tally
from convplan.planner.expand import expand
from convplan.sizes.answer import AxisSizes, InputSizes
from convplan.sizes.limited import within_limits
from convplan.sizes.scan import (
    Fault,
    SpecFaults,
    scan_from,
    scan_sizes,
    side_to_scan_around,
    start_in_proportion,
)
from convplan.sizes.search import Found, find_sizes
from convplan.sizes.trial import Demands, Inputs
from convplan.solve import fit
from convplan.targets import DEVICE_FIGURES
from convplan.text import quoted
from convplan.values import Count
from convplan.workers import Progress

_PROOF_BUDGET = 400_000  # layers passed, beyond a hundred passes of the whole network


def input_sizes_of(
    network: Network,
    demands: Demands,
    asked: Sequence[int] | None,
    workers: int,
    progress: Progress,
) -> InputSizes:
    if network.choices.expect and isinstance(network, SpecNetwork):
        raise CallError("expect goes with check and plan only")
    network = network.choosing(marked_limits={})
    if isinstance(network, SpecNetwork):
        search = _search_spec(network, demands, asked, workers, progress)
    else:
        search = _search_model(network, demands, asked, workers, progress)
    answer = _answer(search, asked)
    if answer or not any(demands):
        return answer
    plain = input_sizes_of(network, Demands(), asked, workers, None)
    return answer._replace(without_demands=plain or None)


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
    network: SpecNetwork,
    demands: Demands,
    asked: Sequence[int] | None,
    workers: int,
    progress: Progress,
) -> _Search:
    with located(network.source):
        request = network.request._replace(expects=False)
        graph = expand(request)
        if not all(node.shape for node in graph.inputs):
            raise SpecError(graph.errors)
        need_target(request.limits, graph.target)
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
            fault_at = SpecFaults(request, inputs, demands)
            return _scan(fault_at, inputs, request.limits, asked, workers, progress)
    return _Search(inputs, found, _span(asked, _longest(inputs), 50_000))


def _search_model(
    model: ModelNetwork,
    demands: Demands,
    asked: Sequence[int] | None,
    workers: int,
    progress: Progress,
) -> _Search:
    from convplan.solve.model_sizes import ModelSizes, must_be_read_again

    limits = model.choices.limits
    model.refuse_variant()
    model.refuse_limits_in_doubt()
    need_target(limits, model.choices.target)
    if not must_be_read_again(model):
        return _search_spec(model.as_spec(), demands, asked, workers, progress)
    inputs = _open_inputs(model.graph)
    sizes = ModelSizes(model, inputs, demands)
    found = sizes.proved(_span(None, _longest(inputs), 500), _budget(model.graph))
    if found is None:
        fault_at = sizes.faults_for_a_scan(limits)  # it asks the model, which no worker has
        return _scan(fault_at, inputs, limits, asked, workers=1, progress=progress)
    return _Search(inputs, found, _span(asked, _longest(inputs), 50_000))


def _scan(
    fault_at: Fault,
    inputs: Inputs,
    limits: Mapping[str, int],
    asked: Sequence[int] | None,
    workers: int,
    progress: Progress,
) -> _Search:
    side = side_to_scan_around(fault_at, inputs, bool(limits))
    # A device's figures are slow to count, so sizes far beyond their limit are left out.
    is_for_device = any(figure in DEVICE_FIGURES for figure in limits)
    stays_near_limit = asked is None and is_for_device and side < _longest(inputs)
    if stays_near_limit and (start := start_in_proportion(fault_at, inputs, side)):
        reach = min(side, 500)
        span = range(max(side - reach, 1), side + reach + 1)
        return _Search(inputs, scan_from(start, fault_at, span, workers, progress), span)
    span = _span(asked, side, 500)
    return _Search(inputs, scan_sizes(fault_at, inputs, span, workers, progress), span)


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
