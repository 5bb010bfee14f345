"""A model in Python. Unlike a file, it can be read again at any input."""

import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, redirect_stdout
from typing import Any, NamedTuple

from convplan.graph.graph import Graph
from convplan.interop.inputs import GivenInputs
from convplan.interop.python_source import framework_of
from convplan.interop.user_code import UserCode


class PythonModel(NamedTuple):
    model: Any  # a torch.nn.Module or a Keras model
    name: str | None = None
    code: UserCode | None = None  # where it was named on the command line

    @classmethod
    def named(cls, source: str, arguments: Mapping[str, Any]) -> "PythonModel":
        """Import `file.py:NAME` or `package.module:NAME`, and call it if it is no model yet."""
        code = UserCode(source)
        with code.running():
            return cls(code.build(arguments), code.name, code)

    @property
    def path(self) -> str:
        return self.code.place if self.code else ""

    @property
    def is_torch(self) -> bool:
        return framework_of(self.model) == "torch"

    def read(self, given: GivenInputs, stop_at_error: bool = False) -> Graph:
        """The model's operators at this input."""
        with self._running():
            if not self.is_torch:
                from convplan.interop.keras.read import read_keras_model

                return read_keras_model(self.model, given)
            from convplan.interop.torch.read import read_torch

            return read_torch(self.model, given, self.name, stop_at_error=stop_at_error).graph

    def read_with_formulas(self, given: GivenInputs) -> Graph:
        """The same, with the sizes that the model computes kept as formulas where that is sound."""
        if not self.is_torch:
            return self.read(given)
        from convplan.interop.torch.other_sizes import read_with_formulas

        with self._running():
            return read_with_formulas(self.model, given, self.name)

    def _running(self) -> AbstractContextManager[object]:
        return self.code.running() if self.code else redirect_stdout(sys.stderr)
