"""A model in Python. Unlike a file, it can be read again at any input."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from convplan.diagnostics import CallError, Diagnostic, SpecError
from convplan.graph.code import Trace
from convplan.graph.graph import Graph
from convplan.graph.steps import ScriptStep
from convplan.lint.code.sources import Sources
from convplan.network.options import Choices
from convplan.readers.extras import require
from convplan.readers.inputs import GivenInputs
from convplan.readers.making import Workshop
from convplan.readers.python_source import encoded, is_python_file, split_source
from convplan.readers.uses import ModelUse
from convplan.runner.messages import Broken, Built, NeedsWeights, Offer, Order
from convplan.runner.reading import Question, answer

_TORCH = ("torch", "convplan.readers.torch.patching", "convplan.readers.torch.read")
_IMPORTS_TORCH = re.compile(rb"^(import|from) (torch|torchvision|timm)\b", re.MULTILINE)


class InMemory(NamedTuple):
    """A model that the caller has built."""

    use: ModelUse
    unguarded: bool

    @property
    def built(self) -> Built:
        use = self.use
        return Built([Offer(use.name or "", use.is_torch, use.sizes if use.example else None)])

    def ask(self, question: Question) -> Any:
        from convplan.runner.guard import guarded_here

        with guarded_here(self.unguarded, question.quiet):
            return answer(self.use, Workshop(), question)


class InProcess:
    """A model that the user's code builds, in a process of its own. An exception is a SpecError."""

    def __init__(
        self, source: str, choices: Choices, texts: Mapping[str, str], is_trial: bool
    ) -> None:
        """`texts` are run in place of the files at those paths."""
        from convplan.runner.process import Process, import_path

        self.path, name = split_source(source)
        self.sources = Sources(self.path, texts)
        self._is_quiet = is_trial
        order = Order(
            place=self.path,
            name=name,
            arguments=_pickled(dict(choices.arguments)),
            texts={str(Path(path).resolve()): encoded(path, text) for path, text in texts.items()},
            folder=Path.cwd(),
            environment=dict(os.environ),
            path=import_path(),
            unguarded=choices.unguarded,
            is_trial=is_trial,
            why_real="code without a guard may save them" if choices.unguarded else "",
            argv=choices.argv,
            input_names=tuple(choices.sizes),
            real_inputs=_pickled(choices.real_inputs),
            follows=not name and not choices.gives_inputs,
        )
        libraries = _libraries(self.path)
        self.process = Process(libraries)
        built = self.process.ask(order, is_trial)
        if isinstance(built, NeedsWeights):
            self.process.end()
            self.process = Process(libraries)
            order = order._replace(why_real=built.why, unseen=built.made)
            built = self.process.ask(order, is_trial)
        if isinstance(built, Broken):
            from convplan.lint.code.exceptions import build_error

            self.process.end()
            raise SpecError([build_error(built.doing, built.raised, built.stack, self.sources)])
        self.built: Built = built
        self.partly_run: Diagnostic | None = None
        if built.doubt:
            from convplan.lint.code.exceptions import partly_run

            doing, stack, line, file = built.doubt
            self.partly_run = partly_run(doing, stack, line, file, self.sources)

    def ask(self, question: Question) -> Any:
        return self.process.ask(question, question.quiet or self._is_quiet)


def _pickled(arguments: object) -> bytes:
    """Plain pickle would refuse a lambda, and a class that a notebook has defined."""
    if not arguments:
        return b""
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(arguments))
    except Exception as error:
        advice = "build the model yourself, and pass that"
        raise CallError(f"the arguments can't go to another process ({error}); {advice}") from None


def _libraries(place: str) -> tuple[str, ...]:
    """Those that the code is sure to import."""
    if not is_python_file(place):
        text = f"import {place}".encode()
    elif Path(place).is_file():
        text = Path(place).read_bytes()
    else:
        raise CallError(f"there is no file {place}")
    if not _IMPORTS_TORCH.search(text):
        return ()
    require("torch")
    return _TORCH


class PythonModel(NamedTuple):
    home: InMemory | InProcess
    training: bool = False
    use: int = 0  # which of those that the home offers

    @property
    def offer(self) -> Offer:
        return self.home.built.offers[self.use]

    @property
    def step(self) -> ScriptStep | None:
        return self.home.built.step

    @property
    def code(self) -> InProcess | None:
        """Where it was named by its file or module."""
        return self.home if isinstance(self.home, InProcess) else None

    @property
    def path(self) -> str:
        return self.code.path if self.code else ""

    @property
    def is_torch(self) -> bool:
        return self.offer.is_torch

    @property
    def partly_run(self) -> Diagnostic | None:
        return self.code.partly_run if self.code else None

    def trace(self, given: GivenInputs, quiet: bool = False) -> Trace:
        """The model's operators at this input."""
        trace: Trace = self._ask(Question(given, quiet=quiet))
        return trace

    def read_with_formulas(self, given: GivenInputs, any_batch: bool = True) -> Graph:
        """The same, with the sizes that the model computes kept as formulas where that is sound."""
        trace: Trace = self._ask(Question(given, with_formulas=True, any_batch=any_batch))
        return trace.graph

    def fault_at(self, given: GivenInputs, judge: Callable[[Graph], str | None]) -> str | None:
        """What `judge` says of its operators. It may run in another process."""
        fault: str | None = self._ask(Question(given, judge=judge))
        return fault

    def _ask(self, question: Question) -> Any:
        return self.home.ask(question._replace(training=self.training, use=self.use))

    def close(self) -> None:
        """End its process now, and not only once nothing refers to it."""
        if self.code:
            self.code.process.end()
