"""A model in Python. Unlike a file, it can be read again at any input."""

import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, redirect_stdout
from typing import Any, NamedTuple

from convplan.diagnostics import SpecError
from convplan.graph.code import Trace
from convplan.graph.graph import Graph
from convplan.interop.inputs import GivenInputs
from convplan.interop.making import Workshop
from convplan.interop.python_source import framework_of
from convplan.interop.user_code import BuildError, UserCode


class PythonModel(NamedTuple):
    model: Any  # a torch.nn.Module or a Keras model
    name: str | None = None
    code: UserCode | None = None  # where it was named on the command line
    training: bool = False

    @classmethod
    def named(
        cls, source: str, arguments: Mapping[str, Any], texts: Mapping[str, str] = {}
    ) -> "PythonModel":
        """Import `file.py:NAME` or `package.module:NAME`, and call it if it is no model yet.

        `texts` are run in place of the files at those paths. An exception is a SpecError.
        """
        code = UserCode(source, texts)
        try:
            with code.running():
                return cls(code.build(arguments), code.name, code)
        except BuildError as error:
            from convplan.lint.code.exceptions import build_error
            from convplan.lint.code.sources import Sources

            found = build_error(error.doing, error.raised, error.stack, Sources(code.place, texts))
            raise SpecError([found]) from error.__cause__

    @property
    def path(self) -> str:
        return self.code.place if self.code else ""

    @property
    def is_torch(self) -> bool:
        return framework_of(self.model) == "torch"

    def read(self, given: GivenInputs, stop_at_error: bool = False) -> Graph:
        """The model's operators at this input."""
        return self.trace(given, stop_at_error).graph

    def trace(self, given: GivenInputs, stop_at_error: bool = False) -> Trace:
        workshop = self.code.workshop if self.code else Workshop()
        with self._running():
            if not self.is_torch:
                from convplan.interop.keras.places import read_with_places

                return Trace(read_with_places(self.model, given, workshop, self.training))
            from convplan.interop.torch.read import read_torch

            reading = read_torch(
                self.model,
                given,
                self.name,
                training=self.training,
                workshop=workshop,
                stop_at_error=stop_at_error,
            )
            return Trace(reading.graph, reading.unused)

    def read_with_formulas(self, given: GivenInputs) -> Graph:
        """The same, with the sizes that the model computes kept as formulas where that is sound."""
        if not self.is_torch or self.training:
            return self.read(given)
        from convplan.interop.torch.other_sizes import read_with_formulas

        with self._running():
            return read_with_formulas(self.model, given, self.name)

    def _running(self) -> AbstractContextManager[object]:
        return self.code.running() if self.code else redirect_stdout(sys.stderr)
