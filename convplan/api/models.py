"""A framework's model, once it has been read into a graph."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from convplan.graph.graph import Graph

if TYPE_CHECKING:
    from convplan.api.python_models import PythonModel
    from convplan.graph.code import Trace
    from convplan.interop.inputs import GivenInputs


class ReadModel(NamedTuple):
    """A model as a graph, at the input and batch size that the caller gave."""

    path: str
    graph: Graph
    python: "PythonModel | None" = None  # what it was read from, if that can be read again
    given: "GivenInputs | None" = None
    trace: "Trace | None" = None

    @classmethod
    def of(cls, path: str, translated: Graph, adds_batch_axis: bool) -> "ReadModel":
        """From a reader's graph, which has the framework's operators one by one."""
        from convplan.rewrite.recognise import recognise

        graph = recognise(translated, drop_batch_axis=adds_batch_axis)
        graph.compiled = translated.compiled
        return cls(path, graph)

    @classmethod
    def of_python(cls, python: "PythonModel", given: "GivenInputs") -> "ReadModel":
        trace = python.trace(given)
        model = cls.of(python.path, trace.graph, given.adds_batch_axis)
        model.graph.is_in_doubt = python.partly_run is not None
        return model._replace(python=python, given=given, trace=trace)

    def for_any_size(self) -> Graph:
        """The graph to write down as a spec, which may then be asked about other sizes."""
        if self.python is None or self.given is None:
            return self.graph
        translated = self.python.read_with_formulas(self.given)
        return ReadModel.of(self.path, translated, self.given.adds_batch_axis).graph

    @property
    def stem(self) -> str:
        return Path(self.path).stem or "network"
