"""Checking what a search for a fit is asked, before it starts."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from convplan.diagnostics import CallError, Diagnostic, SpecError
from convplan.lint.limits import ideal_figure_note, need_target
from convplan.network.models import ModelNetwork
from convplan.network.native import native
from convplan.network.opening import Network
from convplan.network.options import argument
from convplan.network.overrides import check_overrides, check_var_types
from convplan.network.specs import SpecNetwork, located
from convplan.planner.expansion import Request
from convplan.planner.inputs import check_request
from convplan.planner.limits import limits_of
from convplan.solve import fit
from convplan.solve.grid import parse_values
from convplan.spec.arguments import parse_figure
from convplan.spec.model import Var
from convplan.text import quoted
from convplan.values import Count
from convplan.workers import Progress


def fit_of(
    network: SpecNetwork,
    vary: Mapping[str, str | Iterable[Any]],
    maximize: str | Sequence[str],
    minimize: str | Sequence[str],
    top: int | None,
    workers: int,
    progress: Progress,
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
        need_target([*limits_of(request), *figures], target)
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
