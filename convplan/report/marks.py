"""Which errors and warnings belong to a layer, or to anything inside a block."""

from collections.abc import Container, Sequence
from typing import NamedTuple

from convplan.diagnostics import Severity
from convplan.graph.nodes import Group
from convplan.planner.plan import Plan


class Pointer(NamedTuple):
    """A finding, as a table or a picture points at it."""

    severity: Severity
    number: int  # its place among the plan's findings, from 1
    layer: str

    @property
    def anchor(self) -> str:
        return finding_anchor(self.number)


def finding_anchor(number: int) -> str:
    """The id of a finding on the HTML page."""
    return f"finding-{number}"


def _blocks_around(plan: Plan) -> dict[str, tuple[Group, ...]]:
    """For each layer and block, the blocks that it lies in. A name's dots do not tell."""
    around = {layer.name: layer.parents for layer in plan.layers}
    around |= {layer.name: layer.parents for layer in plan.unplanned}
    for parents in set(around.values()):
        for level, group in enumerate(parents):
            around.setdefault(group.name, parents[:level])
    return around


def _nearest_known(name: str, known: Container[str]) -> str:
    """A copy of a repeat may fail before it is a layer. Then the repeat stands for it."""
    path = name
    while path and path not in known:
        path = path.rpartition(".")[0]
    return path or name


class Pointers:
    """A plan's errors and warnings by name. Notes are left to the list of findings."""

    def __init__(self, plan: Plan) -> None:
        marks = [
            Pointer(severity=found.severity, number=number, layer=found.layer)
            for number, found in enumerate(plan.diagnostics, 1)
            if found.layer and found.severity != "note"
        ]
        self._within: dict[str, list[Pointer]] = {}
        if not marks:
            return
        marks.sort(key=lambda mark: mark.severity != "error")
        around = _blocks_around(plan)
        for mark in marks:
            layer = _nearest_known(mark.layer, around)
            for name in (layer, *(group.name for group in around.get(layer, ()))):
                self._within.setdefault(name, []).append(mark._replace(layer=layer))

    def within(self, name: str) -> Sequence[Pointer]:
        """The marks of a layer, or of a block and all that it holds. Errors come first."""
        return self._within.get(name, ())

    def own(self, name: str) -> Sequence[Pointer]:
        """The marks of a layer, or of a block's use itself."""
        return [mark for mark in self.within(name) if mark.layer == name]

    def has_error(self, name: str) -> bool:
        return any(mark.severity == "error" for mark in self.own(name))

    def has_error_inside(self, block: str) -> bool:
        return any(mark.severity == "error" and mark.layer != block for mark in self.within(block))
