"""The model that is linted, and what is said about one of its faults."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from convplan.diagnostics import Diagnostic, Edit, Fix, Related
from convplan.geometry import Dims, Shape, with_batch
from convplan.graph.code import CallStack, LossCall, Raised, Trace
from convplan.graph.graph import Failure, Graph
from convplan.graph.nodes import Node, Origin, Value
from convplan.graph.steps import ScriptStep
from convplan.layers.norm import LayerNorm
from convplan.lint.causes import first_input_shape, nearby
from convplan.lint.code.samples import Samples, follow_samples
from convplan.lint.code.sources import Snippet, Sources
from convplan.lint.code.written import LayerInCode, Line
from convplan.lint.context import Names
from convplan.training.scripts import ScriptReplay

_BUDGET = 20_000
"""Layers to read again in all, so that help stays quick."""


def first_output(trace: Trace) -> Value:
    return next(iter(trace.graph.outputs.values()))


@dataclass
class CodeModel:
    """A model in Python, read at one input."""

    graph: Graph  # as it is planned, after recognition
    trace: Trace
    inputs: Sequence[Dims]  # exactly as the model gets them; none if it declares its own
    is_torch: bool
    training: bool
    read_again: Callable[[Sequence[Dims], bool], Trace | None]  # at these inputs, training or not
    sources: Sources
    caller: CallStack  # of a model in memory: the code that asked for the check
    partly_run: Diagnostic | None = None
    step: ScriptStep | None = None  # where a script calls the model
    is_main: bool = True  # of a script's models. What is said of the step goes with this one
    _spent: int = 0

    @property
    def losses(self) -> Sequence[LossCall]:
        if self.step is None:
            return self.trace.losses
        return self.step.losses if self.is_main else ()

    @cached_property
    def replay(self) -> ScriptReplay | None:
        """The script's steps, followed through their backward passes."""
        if not (self.step and self.is_main and self.step.events):
            return None
        return ScriptReplay(self.step, self.step.dtype, self.step.training)

    @property
    def knows_gradients(self) -> bool:
        has_track = self.replay is not None and not self.replay.has_lost_track
        return has_track and self.step is not None and self.step.knows_gradients

    def written(self, node: Node) -> LayerInCode:
        return LayerInCode(
            node, self.sources, self.is_torch, lambda line: self._by_line.get(line, [])
        )

    def label(self, node: Node) -> str:
        return self.written(node).label

    def source_label(self, tensor: Value) -> str:
        """The layer that a tensor comes from, as the user knows it."""
        for source in nearby(tensor):
            written = self.written(source.producer)
            if written.module or not source.producer.inputs:
                return written.label
        return self.label(tensor.producer)

    @property
    def names(self) -> Names:
        return Names(layer=self.label, tensor=self.source_label, has_layouts=False)

    @cached_property
    def _by_line(self) -> dict[Line | None, list[Node]]:
        layers: dict[Line | None, list[Node]] = {}
        for node in self.graph.nodes:
            layers.setdefault(self.written(node).line, []).append(node)
        return layers

    def at(self, inputs: Sequence[Dims], training: bool | None = None) -> Trace | None:
        """The model at other inputs. None where that can't be had, or not quickly."""
        if self._spent > _BUDGET or not self.inputs:
            return None
        if training is None:
            training = self.training
        trace = self.read_again(inputs, training)
        self._spent += 20
        if trace:
            self._spent += len(trace.graph.nodes)
        return trace

    def sound_at(self, inputs: Sequence[Dims]) -> Trace | None:
        """The model at other inputs, if it has no error there."""
        trace = self.at(inputs)
        return trace if trace and not trace.graph.errors else None

    def with_batch(self, size: int) -> list[Dims]:
        """The inputs with another number of samples."""
        return with_batch(self.inputs, size)

    @cached_property
    def samples(self) -> dict[Value, Samples]:
        """Where the samples are, in each tensor of the trace."""
        return follow_samples(self.trace.graph)

    @cached_property
    def _first_of_call(self) -> dict[Origin, Node]:
        return {node.origin: node for node in reversed(self.trace.graph.nodes) if node.inputs}

    def traced(self, node: Node) -> Node:
        """The last layer of the trace that comes from the same call as a planned one."""
        return next((n for n in reversed(self.trace.graph.nodes) if n.origin is node.origin), node)

    def given_to(self, node: Node) -> tuple[Value, ...]:
        """The tensors of the trace that the call behind a planned layer was given."""
        first = self._first_of_call.get(node.origin)
        return first.inputs if first else ()


class Suggestion(NamedTuple):
    """One way to mend a fault."""

    words: str
    edits: Sequence[Edit] = ()
    safe: bool = False


def with_suggestions(found: Diagnostic, suggestions: Sequence[Suggestion]) -> Diagnostic:
    """The finding with these as its help, and as its fixes where they have edits."""
    return found._replace(
        help=", or ".join(one.words for one in suggestions) or None,
        fixes=tuple(Fix(one.words, one.safe, tuple(one.edits)) for one in suggestions if one.edits),
    )


class Explanation(NamedTuple):
    """What is said about a fault, beyond its first message."""

    suggestions: Sequence[Suggestion]  # the best first
    at: Snippet | None = None  # where the cause is
    notes: Sequence[str] = ()
    related: Sequence[Related] = ()
    message: str = ""  # in place of the first one
    explains_the_rest: bool = False  # the later errors only follow from this one
    explains: Sequence[Node] = ()  # the errors of these layers do


class Fault(NamedTuple):
    """An error, with all that is known of its layer."""

    model: CodeModel
    found: Diagnostic
    node: Node
    failure: Failure | None  # None where PyTorch refused the call, or the code raised

    @property
    def written(self) -> LayerInCode:
        return self.model.written(self.node)

    @property
    def x(self) -> Shape | None:
        """The shape of the layer's first input."""
        return first_input_shape(self.node)

    @property
    def declared(self) -> int | None:
        """The channels or features that the layer was made for, if others arrive."""
        if self.found.rule not in ("channels-mismatch", "features-mismatch"):
            return None
        layer = self.node.kind
        if isinstance(layer, LayerNorm) and layer.sizes and len(layer.sizes) == 1:
            return layer.sizes[0]
        return layer.declared_width

    @property
    def own_help(self) -> list[Suggestion]:
        """The help that the finding came with."""
        return [Suggestion(self.found.help)] if self.found.help else []

    @property
    def text(self) -> str:
        """What the framework said, where it raised an exception."""
        raised = self.written.origin.raised or self.found.facts
        if isinstance(raised, Raised):
            return raised.text
        return ""


class Warned(NamedTuple):
    """A warning, before it has its place."""

    found: Diagnostic
    node: Node | None
    explanation: Explanation
