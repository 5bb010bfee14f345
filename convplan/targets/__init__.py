"""What a network needs on a device: its flash and its RAM.

Each module or package in this folder is a target, which `--target` names with hyphens in place of
underscores. It has the two functions that end this file, and gets only sound graphs.
"""

from collections.abc import Callable, Iterable
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, TypeVar

from convplan.diagnostics import Diagnostic
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node

TARGETS = tuple(
    sorted(
        path.stem.replace("_", "-")
        for path in Path(__file__).parent.iterdir()
        if path.stem.isidentifier() and not path.stem.startswith("_")
    )
)
DEVICE_FIGURES = ("flash", "ram")
T = TypeVar("T")


class Share(NamedTuple):
    """A part of the flash or of the RAM."""

    name: str
    bytes: int


class Footprint(NamedTuple):
    flash: int
    ram: int
    flash_shares: tuple[Share, ...]  # they add up to `flash`
    ram_shares: tuple[Share, ...]  # they add up to `ram`; the tensors of the peak come first
    peak_layer: str | None
    ram_advice: str  # what would lower the RAM
    starting_ram: int  # what the runtime needs while it starts; for a spec, `ram` covers it
    notes: Callable[[], tuple[Diagnostic, ...]] = tuple  # a search needs none, so they wait

    def to_json(self) -> dict[str, object]:
        return {
            "flash": [share._asdict() for share in self.flash_shares],
            "ram": [share._asdict() for share in self.ram_shares],
            "peak_layer": self.peak_layer,
        }


class Unfit(Exception):
    """The target can't run a network, or its figures can't be worked out."""

    def __init__(self, *findings: Diagnostic) -> None:
        super().__init__(findings)
        self.findings = findings


def refusal(node: Node | None, rule: str, message: str, help: str) -> Unfit:
    """The message reads on from the layer's name. Without a layer, it is about the network."""
    if node is None:
        return Unfit(Diagnostic(rule, f"the network {message}", help=help))
    return Unfit(node.finding(rule, message, "type", help))


def check_each(items: Iterable[T], check: Callable[[T], None]) -> None:
    """Raise Unfit, with the findings of every item that fails the check."""
    findings: list[Diagnostic] = []
    for item in items:
        try:
            check(item)
        except Unfit as unfit:
            findings += unfit.findings
    if findings:
        raise Unfit(*dict.fromkeys(findings))


def _module(graph: Graph) -> ModuleType:
    assert graph.target, "only a graph with a target has a footprint"
    return import_module(f"{__name__}.{graph.target.replace('-', '_')}")


def footprint(graph: Graph) -> Footprint:
    """The figures of a graph on its `target`. Raises Unfit."""
    found: Footprint = _module(graph).footprint(graph)
    return found


def least_ram(graph: Graph) -> int:
    """A quick bound that `ram` is never below, and that grows with the tensors. It may be 0."""
    bound: int = _module(graph).least_ram(graph)
    return bound
