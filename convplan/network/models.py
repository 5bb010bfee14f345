"""A network that was read from a model file, or from a model in Python."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from convplan.diagnostics import CallError, Diagnostic, SpecError
from convplan.graph.graph import Graph
from convplan.network.options import Choices
from convplan.network.specs import SpecNetwork
from convplan.spec.source import Source

if TYPE_CHECKING:
    from convplan.graph.code import Trace
    from convplan.network.python_models import PythonModel


def recognised(operators: Graph, choices: Choices) -> Graph:
    """From a reader's graph, which has the framework's operators one by one."""
    from convplan.passes.recognise import recognise

    graph = recognise(operators, drop_batch_axis=choices.inputs.adds_batch_axis)
    graph.compiled = operators.compiled
    return graph


def apply_choices(graph: Graph, choices: Choices) -> Graph:
    graph.dtype = choices.dtype or graph.dtype
    graph.target = choices.target
    return graph


@dataclass(frozen=True)
class ModelNetwork:
    """A model as a graph, at the input and batch size that the caller gave."""

    path: str
    graph: Graph
    choices: Choices
    python: "PythonModel | None" = None  # what it was read from, if that can be read again
    trace: "Trace | None" = None

    @classmethod
    def of_python(cls, python: "PythonModel", choices: Choices) -> "ModelNetwork":
        trace = python.trace(choices.inputs)
        graph = recognised(trace.graph, choices)
        graph.is_in_doubt = python.partly_run is not None
        return cls(python.path, graph, choices, python, trace)

    @property
    def stem(self) -> str:
        return Path(self.path).stem or "network"

    @property
    def files(self) -> set[str]:
        """The paths of all that it was read from."""
        if self.python and self.python.code:
            return {self.path, *self.python.code.process.files_read}
        return {self.path} - {""}

    def declares(self, table: str, name: str | None) -> bool:
        return False

    def choosing(self, **changes: Any) -> "ModelNetwork":
        """For choices that do not bear on how it is read."""
        return replace(self, choices=self.choices._replace(**changes))

    def for_any_size(self) -> Graph:
        """The graph to write down as a spec, which may then be asked about other sizes."""
        if self.python is None:
            return self.graph
        return recognised(self.python.read_with_formulas(self.choices.inputs), self.choices)

    def as_spec(self) -> SpecNetwork:
        """For work that changes it. The spec has the caller's input as its own."""
        from convplan.spec.describe import describe

        self.refuse_variant()
        self.refuse_limits_in_doubt()
        source = Source(self.path, describe(self.for_any_size()))
        return SpecNetwork(source, self.choices._replace(sizes={}, batch=None, expect=None))

    def refuse_variant(self) -> None:
        if self.choices.variant is not None:
            raise CallError("a model has no variants; only a spec does")

    def refuse_limits_in_doubt(self) -> None:
        """For work on other graphs than this one, which would not know of the doubt."""
        if self.python and (warning := self.python.partly_run):
            policy = self.choices.policy(self.path)
            if policy.limits or policy.ceilings:
                message = "this may not be the model that the script builds, so it passes no limit"
                raise SpecError([warning, Diagnostic("over-limit", message, path=self.path)])
