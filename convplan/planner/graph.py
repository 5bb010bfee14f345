"""What the planner is asked, and the graph of layers that it expands from that."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from convplan.diagnostics import Diagnostic, LayerError, Location, Severity, Use
from convplan.geometry import Dims, Shape
from convplan.layers import Layer
from convplan.spec.arguments import Sized
from convplan.spec.entry import Entry
from convplan.spec.expressions import Scope
from convplan.spec.model import Spec


class Request(NamedTuple):
    """A spec, and what the caller changes about it."""

    spec: Spec
    sizes: Mapping[str | None, Sized] = MappingProxyType({})  # by input; None is the sole one
    batch: int | None = None
    vars: Mapping[str, Any] = MappingProxyType({})
    limits: Mapping[str, int] = MappingProxyType({})  # beyond those of the spec
    expects: bool = True
    select: tuple[str, ...] = ()  # rules, beyond those of the spec
    ignore: tuple[str, ...] = ()


class Group(NamedTuple):
    """A use of a block, or a repeat of `copies` layers or blocks."""

    name: str
    type: str
    copies: int | None = None


class Frame(NamedTuple):
    """Where an entry is being expanded: in the network itself, or in one use of a block."""

    prefix: str
    scope: Scope
    parents: tuple[Group, ...] = ()
    uses: tuple[Use, ...] = ()  # innermost first
    ignore: frozenset[str] = frozenset()


class Node:
    """An input or an expanded layer. Its shape is None where it, or a layer before it, failed."""

    __slots__ = ("entry", "frame", "inputs", "layer", "like", "name", "shape", "shares", "type")

    def __init__(
        self, name: str, type: str, entry: Entry, frame: Frame, inputs: tuple["Node", ...] = ()
    ) -> None:
        self.name = name
        self.type = type
        self.entry = entry
        self.frame = frame
        self.inputs = inputs
        self.layer: Layer | None = None
        self.like: Node | None = None
        self.shape: Shape | None = None
        self.shares: Node | None = None  # the layer that owns its weights

    @property
    def operands(self) -> tuple["Node", ...]:
        """The nodes whose shapes its `output` rule takes."""
        return (*self.inputs, self.like) if self.like else self.inputs

    def poisoned(self, name: str) -> "Node":
        """A stand-in with no shape, which silences whatever reads it."""
        return Node(name, "", self.entry, self.frame)

    def finding(
        self,
        rule: str,
        message: str,
        key: str | None = None,
        help: str | None = None,
        severity: Severity = "error",
    ) -> Diagnostic:
        """A finding at one of this layer's keys. The message reads on from the layer's name."""
        location, uses = self.entry.locate(key), self.frame.uses
        return Diagnostic(
            rule, f"{self.name} {message}", location, help, severity, self.name, uses=uses
        )


class Failure(NamedTuple):
    """A shape error with what the linter needs to explain and mend it."""

    node: Node
    error: LayerError
    shapes: tuple[Shape, ...]


class Graph:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.inputs: list[Node] = []
        self.nodes: list[Node] = []
        self.dropped: dict[int, list[Node]] = {}  # entries that gave no layer, by place in `nodes`
        self.outputs: dict[str, Node] = {}
        self.names: dict[str, Node] = {}  # what each path means: a layer, or a block's output
        self.errors: list[Diagnostic] = list(request.spec.faults)
        self.failures: dict[Diagnostic, Failure] = {}
        self.used_blocks: set[str] = set()
        self.ignores: dict[Location, tuple[str, ...]] = {}
        self.skipped_expects: list[tuple[Node, Dims, Shape | None]] = []
        self.lost_values = False  # an expression needed channels that were not known
