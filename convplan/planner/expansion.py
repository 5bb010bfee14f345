"""What the planner is asked, and the graph that it expands from that."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from convplan.diagnostics import Location, Related
from convplan.geometry import Dims, Shape
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, Origin, Scope, Value
from convplan.spec.arguments import Sized
from convplan.spec.entry import Entry
from convplan.spec.expressions import Vars
from convplan.spec.model import Spec


class Ceiling(NamedTuple):
    """A limit from the project's configuration, which a spec can lower but not raise."""

    amount: int
    place: Related


class Request(NamedTuple):
    """A spec, and what the caller changes about it."""

    spec: Spec
    sizes: Mapping[str | None, Sized] = {}  # by input; None is the sole one
    batch: int | None = None
    vars: Mapping[str, Any] = {}
    limits: Mapping[str, int] = {}  # beyond those of the spec
    expects: bool = True
    select: tuple[str, ...] = ()  # rules, beyond those of the spec
    ignore: tuple[str, ...] = ()
    dtype: str | None = None
    target: str | None = None
    ceilings: Mapping[str, Ceiling] = {}
    optimizer: str | None = None
    amp: bool | None = None
    freeze: tuple[str, ...] = ()


class Frame(NamedTuple):
    """Where an entry is being expanded: in the network itself, or in one use of a block."""

    prefix: str
    vars: Vars
    scope: Scope


class Site:
    """One copy of an entry, while it is being expanded into a layer or a block."""

    __slots__ = ("entry", "frame", "inputs", "name", "type")

    def __init__(
        self, name: str, type: str, entry: Entry, frame: Frame, inputs: tuple[Value, ...] = ()
    ) -> None:
        self.name = name
        self.type = type
        self.entry = entry
        self.frame = frame
        self.inputs = inputs

    def as_node(self) -> Node:
        """A node with no settings and no shape, for findings about the entry."""
        scope = self.frame.scope
        return Node(self.name, self.type, None, self.inputs, scope=scope, origin=self.entry)


class SkippedExpect(NamedTuple):
    node: Node
    expected: Dims
    shape: Shape | None


class Expansion(Graph):
    """The graph of a spec, with what the linter needs to know of how it came from the text."""

    def __init__(self, request: Request) -> None:
        network = request.spec.network
        super().__init__(network.name or "", request.dtype or network.dtype)
        self.target = request.target or network.target
        self.training = request.spec.training.changed(
            request.optimizer, request.amp, request.freeze
        )
        self.description = network.description
        self.unused_params = network.unused_params
        self.errors += request.spec.faults
        self.request = request
        self.vars: Vars = {}
        """The values of the network's own vars."""
        self.used_blocks: set[str] = set()
        self.offered: set[Value] = set()
        """The outputs that blocks declare. Nothing needs to read them."""
        self.ignores: dict[Location, tuple[str, ...]] = {}
        self.skipped_expects: list[SkippedExpect] = []
        self.lost_values = False
        """True if an expression needed a size that was not known."""

    def copies(self) -> Counter[Origin]:
        """How many layers each entry of the text stands for."""
        return Counter(node.origin for node in self.nodes)


def entry_of(node: Node) -> Entry:
    """The table in the spec that a node was expanded from."""
    assert isinstance(node.origin, Entry), "the node comes from a spec"
    return node.origin
