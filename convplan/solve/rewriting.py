"""Writing a spec again, with the caller's changes made part of it."""

from collections.abc import Mapping
from typing import Any

from convplan.diagnostics import Location
from convplan.network.specs import SpecNetwork
from convplan.planner.expand import expand
from convplan.planner.expansion import entry_of
from convplan.planner.shapes import new_expects
from convplan.spec.arguments import parse_limit
from convplan.spec.includes import moved_includes
from convplan.spec.source import Source
from convplan.spec.variants import read_variant
from convplan.spec.write import with_values


def rewritten(
    network: SpecNetwork,
    values: Mapping[str, Any] = {},
    limits: Mapping[str, int | str] = {},
    destination: str = "-",
) -> str:
    """The spec's text with these vars and the caller's other changes, and its comments kept.

    `limits` are the caller's as they were spelled. The changes to a variant go into that variant.
    The text is for a file at `destination`.
    """
    source, request = network.source, network.request
    request = request._replace(vars={**request.vars, **values}, expects=False)
    graph = expand(request)
    changes: dict[Location, Any] = {("vars", name): value for name, value in request.vars.items()}
    for figure, amount in limits.items():
        changes["limits", parse_limit(figure, amount)[0]] = amount
    are_inputs_changed = bool(network.choices.sizes or request.batch)
    for tensor in graph.inputs:
        if are_inputs_changed and tensor.shape:
            at = entry_of(tensor.producer).location
            changes[(*at, "shape")] = tensor.shape.dims
            changes[(*at, "layout")] = tensor.shape.layout or "none"
    expects = new_expects(graph)
    if source.variant is not None:
        changes, expects = _into_variant(changes, source, source.variant), {}
    if request.target:
        changes["target",] = request.target
    if request.dtype:
        changes["dtype",] = request.dtype
    if any(source.home(at).file is not source.main for at in expects):
        # An included file is not ours to change, so the new spec gets its own copy of the blocks.
        return with_values(Source(source.path, source.data), changes | expects)
    if source.included:
        changes["include",] = moved_includes(source.main, destination)
    return with_values(source.main, changes | expects)


def _into_variant(changes: dict[Location, Any], source: Source, name: str) -> dict[Location, Any]:
    moved: dict[Location, Any] = {}
    if ("input", "shape") in changes and isinstance(read_variant(source, name).input, str):
        moved["variants", name, "input"] = {}  # a table takes the place of the short form
    return moved | {("variants", name, *at): value for at, value in changes.items()}
