"""Giving each shape error its cause, and only such fixes as have been tried by planning again."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice

from convplan.diagnostics import CallError, Diagnostic, SpecError
from convplan.graph.graph import Failure, Graph
from convplan.lint import causes
from convplan.lint.edits import Fix
from convplan.lint.fixes import PROPOSERS
from convplan.lint.suspicious import looks_swapped, swapped_layout
from convplan.planner.expand import expand
from convplan.planner.expansion import Expansion, Request
from convplan.planner.shapes import new_expects
from convplan.sizes.scan import scan_sizes
from convplan.sizes.search import Found, find_sizes
from convplan.sizes.trial import Demands, Inputs
from convplan.spec.arguments import Sized
from convplan.spec.describe import describe
from convplan.spec.model import Spec
from convplan.text import count, dims, listed

_BUDGET = 30_000
"""Layers to plan again in all, so that help stays quick. Past it, the help is general."""
_MOST_TRIED = 8
SEARCH_FAILED = "the search for a cause and a fix failed"
_SIZE_RULES = ("features-mismatch", "reshape-mismatch")


def explain_errors(graph: Expansion) -> list[Diagnostic]:
    """The graph's errors, each with its cause and fix where those can be found."""
    mender = _Mender(graph)
    errors = []
    for found in graph.errors:
        try:
            errors.append(mender.explained(found))
        except Exception as error:  # the search is an extra, and must never cost the finding
            note = f"{SEARCH_FAILED} ({type(error).__name__}), which is a fault in convplan"
            errors.append(found._replace(notes=(*found.notes, note)))
    return errors


def explain_model_errors(graph: Graph) -> list[Diagnostic]:
    """The same for a model. Its fixes are tried on its spec, and are worded as changes to that."""
    try:
        explained = explain_errors(expand(Request(Spec(describe(graph)))))
    except SpecError:
        return list(graph.errors)
    by_layer = {(found.layer, found.rule): found for found in explained}
    errors = []
    for found in graph.errors:
        twin = by_layer.get((found.layer, found.rule), found)
        errors.append(found._replace(message=twin.message, notes=twin.notes, help=twin.help))
    return errors


class _Mender:
    def __init__(self, graph: Expansion) -> None:
        self.graph = graph
        self.known = {(found.layer, found.rule) for found in graph.errors}
        self.cost = len(graph.nodes) + 20
        self.budget = _BUDGET
        self.explanations = max(_BUDGET * 10 // self.cost, 1)

    @cached_property
    def inputs(self) -> Inputs:
        return Inputs.of(self.graph)

    def afford(self, plans: int) -> bool:
        self.budget -= plans * self.cost
        return self.budget >= 0

    def outcome(self, fix: Fix, found: Diagnostic) -> list[Diagnostic] | None:
        """The errors that the fix brings to light; None if it does not mend this layer."""
        try:
            errors = expand(fix.request).errors if self.afford(1) else [found]
        except (SpecError, CallError):
            return None
        if any(error.layer == found.layer for error in errors):
            return None
        errors = [error for error in errors if (error.layer, error.rule) not in self.known]
        # One line of a block stands for many layers, and must not break those that were sound.
        broken = (self.graph.names.get(error.layer or "") for error in errors)
        return None if any(node and node.shape for node in broken) else errors

    @cached_property
    def sizes(self) -> Found | None:
        if not self.inputs.axes or len(self.inputs.shapes) < len(self.graph.inputs):
            return None
        if not self.afford(10):
            return None
        request = self.graph.request._replace(limits={})
        try:
            found = find_sizes(request, self.inputs, Demands(), _BUDGET // 2)
        except SpecError:
            return None
        # Where there is no proof, the few sizes around the present one are tried.
        size, reach = self.inputs.axes[-1].size, min(_BUDGET // 20 // self.cost, 32)
        span = range(max(size - reach, 1), size + reach + 1)
        return found or scan_sizes(request, self.inputs, Demands(), span)

    def resize(self, failure: Failure) -> Iterator[Fix]:
        rule = failure.error.rule
        if rule == "expect-mismatch" or not (failure.error.axes or rule in _SIZE_RULES):
            return
        found, axes = self.sizes, self.inputs.axes
        if found is None or found.nearest is None:
            return
        changed = [i for i, axis in enumerate(axes) if found.nearest[i] != axis.size]
        # Branches that agree only on tiny inputs were meant to agree on all.
        if rule == "join-mismatch" and any(
            found.sets[i].around(axes[i].size)[-1:] < [axes[i].size] for i in changed
        ):
            return
        rules: dict[tuple[str, int], list[int]] = {}
        for i in changed:
            rules.setdefault((found.sets[i].rule, found.nearest[i]), []).append(i)
        if found.searched or not changed:
            text = f"use an input of {dims(found.nearest)}"
        else:
            parts = []
            for (rule, _), group in rules.items():
                labels = listed(axes[i].label for i in group)
                where = "a side" if len(group) == len(axes) > 1 else f"along {labels}"
                around = found.sets[group[0]].around(axes[group[0]].size)
                if len(around) > 1 or found.sets[group[0]].is_periodic:
                    parts.append(f"{listed(around, 'or')} {where} (sizes that work: {rule})")
                else:
                    parts.append(f"{rule} {where}")
            text = f"use an input of {' and '.join(parts)}"
        request = self.inputs.request(self.graph.request, found.nearest)
        if self.graph.request.expects and new_expects(expand(request)):
            text += " and update expect"
        yield Fix(text, request)

    def hidden_fault(self, failure: Failure, found: Diagnostic) -> list[str]:
        """Why axes that are not at fault here have to change too."""
        nearest = self.sizes and self.sizes.nearest
        if not nearest or not failure.error.axes:
            return []
        sizes = [
            n if axis.places[0][1] in failure.error.axes else axis.size
            for axis, n in zip(self.inputs.axes, nearest, strict=True)
        ]
        fix = Fix("", self.inputs.request(self.graph.request, sizes))
        errors = self.outcome(fix, found) if sizes != nearest else None
        return [
            f"a second fault hides behind this one: at {dims(sizes)}, {e.message}"
            for e in (errors or [])[:1]
            if e.rule != found.rule
        ]

    def swaps(self, failure: Failure) -> Iterator[Fix]:
        """Reading an input with its channels at the other end, where something hints at that."""
        request, declared = self.graph.request, getattr(failure.node.layer, "in_channels", None)
        for name, x in self.inputs.shapes.items():
            if not x.spatial_rank:
                continue
            layout = swapped_layout(x)
            other = x._replace(layout=layout)
            starved = (
                x.spatial_rank == 1 and other.channels <= 4 < x.channels and failure.error.axes
            )
            if looks_swapped(x) or starved or (declared == other.channels != x.channels):
                shape = list(x.resized(other.spatial, other.channels).dims)
                text = f'the layout looks swapped: write layout = "{layout}" (or shape = {shape})'
                yield Fix(text, request._replace(sizes={**request.sizes, name: Sized(*other)}))

    def explained(self, found: Diagnostic) -> Diagnostic:
        failure = self.graph.failures.get(found)
        if failure is None or not failure.shapes or not self.explanations:
            return found
        self.explanations -= 1
        whole, _ = self.tried(list(self.swaps(failure)), found, 1)
        is_swapped = bool(whole)
        proposer = PROPOSERS.get(found.rule)
        proposed = (
            list(islice(proposer(self.graph.request, failure), _MOST_TRIED)) if proposer else []
        )
        edits, partial = self.tried(proposed, found, 1 if found.rule == "join-mismatch" else 2)
        resized = [] if is_swapped else self.tried(list(self.resize(failure)), found, 1)[0]
        notes = list(self.causes(failure, rounding=bool(resized)))
        if resized:
            notes += self.hidden_fault(failure, found)
        if is_swapped:
            x = next(x for x in self.inputs.shapes.values() if x.spatial_rank)
            notes.append(
                f"as {x.layout}, {x} is {count(x.channels, 'channel')} of size {dims(x.spatial)}"
            )
        elif found.rule == "features-mismatch":
            whole = edits + resized
        else:
            whole = resized + edits
        if partial and whole and not edits and failure.error.key in ("in_channels", "in_features"):
            notes.append(f"you could {partial[0]}")
        return found._replace(
            message=found.message + _origin(failure),
            notes=tuple(notes),
            help=", or ".join(whole or partial[:1]) or found.help,
        )

    def tried(
        self, fixes: Sequence[Fix], found: Diagnostic, enough: int
    ) -> tuple[list[str], list[str]]:
        """The fixes that mend the error and show no other, and those after which another shows."""
        whole: list[str] = []
        partial = []
        for fix in {fix.text: fix for fix in fixes}.values():
            if len(whole) < enough and (errors := self.outcome(fix, found)) is not None:
                if errors:
                    partial.append(f"{fix.text}, but a later layer then fails: {errors[0].message}")
                else:
                    whole.append(fix.text)
        return whole, partial

    def causes(self, failure: Failure, rounding: bool) -> Iterator[str]:
        node, error, shapes = failure
        if error.rule == "join-mismatch":
            rank = max(
                shape.spatial_rank for shape in shapes
            )  # a flat gate has none of the axes at fault
            for source in node.inputs[:4]:
                if source.shape and source.shape.spatial_rank == rank:
                    yield from (f"to {source.name}, {t}" for t in causes.trails(source, error.axes))
            if rounding and error.axes:
                yield from list(causes.roundings(node, error.axes[0]))[-2:]
        elif error.rule in _SIZE_RULES:
            source = causes.last_map(node.inputs[0])
            yield from causes.trails(
                source, range(source.shape.spatial_rank if source.shape else 0)
            )
        elif error.rule == "expect-mismatch":
            yield from causes.trails(node.output, error.axes)
        elif error.axes:
            then = " → 0" if error.rule == "empty-output" else ""
            yield from causes.trails(node.inputs[0], error.axes, then)


def _origin(failure: Failure) -> str:
    """The map that mismatched features were flattened from."""
    if failure.error.rule != "features-mismatch":
        return ""
    source = causes.last_map(failure.node.inputs[0]).shape
    return f" ({source.sample})" if source and source.spatial_rank else ""
