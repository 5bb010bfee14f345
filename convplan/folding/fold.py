"""Choosing which modules become blocks, and checking the result."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from convplan.diagnostics import SpecError
from convplan.folding.bodies import Folding
from convplan.folding.calls import CallTree, ModuleCall, Outline, containers
from convplan.folding.equality import are_equal
from convplan.folding.forms import LayerForm
from convplan.folding.templates import Template, Templates
from convplan.folding.writing import write
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node
from convplan.planner.expand import expand
from convplan.planner.expansion import Request
from convplan.spec.describe import describe
from convplan.spec.model import Spec
from convplan.spec.source import Document

_LINES_AROUND_A_BLOCK = 5
_MOST_ROUNDS = 6


class _Means(NamedTuple):
    """What a spec may use besides blocks and vars."""

    when: bool
    repeats: bool


_ATTEMPTS = (
    _Means(when=True, repeats=True),
    _Means(when=False, repeats=True),
    _Means(when=False, repeats=False),
)


def fold(graph: Graph) -> Document:
    """The spec of a graph, with blocks and repeats where they make it shorter.

    A graph with errors stays flat, so that each finding has a line of its own to point at.
    Raises SpecError where settings are not valid.
    """
    if graph.errors or not graph.nodes:
        return describe(graph)
    tree = CallTree(graph)
    forms = {node: LayerForm(node) for node in graph.nodes}
    for means in _ATTEMPTS:
        folding = _worthwhile_folding(tree, forms, means)
        if len(folding.network.entries) == len(graph.nodes):
            break
        document = write(folding)
        if _expands_to(document, graph):
            return document
    return describe(graph)


def _worthwhile_folding(tree: CallTree, forms: Mapping[Node, LayerForm], means: _Means) -> Folding:
    """Inlining a call changes the call around it, so this takes a few rounds."""
    inlined = containers(tree)
    for _ in range(_MOST_ROUNDS):
        folding = Folding(Outline(tree, inlined), forms, Templates(means.when), means.repeats)
        needless = set(_needless_calls(folding))
        if not needless:
            break
        inlined = inlined | needless
    return folding


def _needless_calls(folding: Folding) -> Iterator[ModuleCall]:
    """The calls whose block takes more lines than it saves."""
    entries: Counter[Template] = Counter()  # that have the block as their type
    copies: Counter[Template] = Counter()  # that those entries stand for
    needed = {folding.templates.all[-1]}  # the network itself
    for template in reversed(folding.templates.all):
        lines, times_written = len(template.fullest.entries), 1
        as_block = entries[template] + lines + _LINES_AROUND_A_BLOCK
        if template not in needed and copies[template] * lines < as_block:
            yield from (use.call for use in template.uses)
            times_written = copies[template]
        for name, entry in template.fullest.entries.items():
            if not isinstance(entry.type, Template):
                continue
            lengths = {
                len(use.entries[name].copies) for use in template.uses if name in use.entries
            }
            entries[entry.type] += times_written
            copies[entry.type] += times_written * max(lengths)
            # Without this repeat, each of its lengths would need a block of its own around it.
            if len(lengths) > 1:
                needed.add(entry.type)


def _expands_to(document: Document, graph: Graph) -> bool:
    try:
        expanded = expand(Request(Spec(document)))
    except SpecError:
        return False
    return not expanded.errors and are_equal(expanded, graph)
