"""A framework's model, once it has been read into a graph."""

from pathlib import Path
from typing import NamedTuple

from convplan.graph.graph import Graph


class ReadModel(NamedTuple):
    """A model as a graph, at the input and batch size that the caller gave."""

    path: str
    graph: Graph

    @classmethod
    def of(cls, path: str, translated: Graph, adds_batch_axis: bool) -> "ReadModel":
        """From a reader's graph, which has the framework's operators one by one."""
        from convplan.rewrite.recognise import recognise

        return cls(path, recognise(translated, drop_batch_axis=adds_batch_axis))

    @property
    def stem(self) -> str:
        return Path(self.path).stem or "network"
