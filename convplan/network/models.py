"""A network that was read from a model file, or from a model in Python."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from convplan.diagnostics import CallError, Diagnostic, SpecError
from convplan.graph.graph import Graph
from convplan.graph.tape import Training
from convplan.network.options import Choices
from convplan.network.specs import SpecNetwork
from convplan.readers.files import read_model
from convplan.spec.source import Source
from convplan.training.weights import refuse_unknown

if TYPE_CHECKING:
    from convplan.graph.code import Trace
    from convplan.network.python_models import PythonModel


def recognised(operators: Graph, choices: Choices) -> Graph:
    """From a reader's graph, which has the framework's operators one by one."""
    from convplan.passes.recognise import recognise

    graph = recognise(operators, drop_batch_axis=choices.inputs.adds_batch_axis)
    graph.compiled, graph.tape = operators.compiled, operators.tape
    return graph


def apply_choices(graph: Graph, choices: Choices) -> Graph:
    graph.dtype = choices.dtype or graph.dtype
    graph.target = choices.target
    graph.training = Training().changed(choices.optimizer, choices.amp, choices.freeze)
    if not graph.errors:
        refuse_unknown(graph, choices.freeze)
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

    @classmethod
    def as_offered(cls, python: "PythonModel", choices: Choices) -> "ModelNetwork":
        """With the inputs and the training settings of a real call, where there was one."""
        offer, step = python.offer, python.step
        python = python._replace(training=offer.training or choices.reads_in_training(python.path))
        if step and offer.is_torch and offer.sizes is None and not choices.gives_inputs:
            raise CallError(
                "the run stops before the script calls its model; mend what stops it, or else "
                "check the model alone, which needs its input, as in --input 1x3x224x224"
            )
        if step:
            amp = step.training.amp if choices.amp is None else choices.amp
            choices = choices._replace(
                optimizer=choices.optimizer or step.training.optimizer, amp=amp
            )
        if offer.batch and not (choices.batch or choices.target):  # a device gets one at a time
            choices = choices._replace(batch=offer.batch)
        if offer.sizes is None or (not offer.sizes and not offer.is_torch):
            return cls.of_python(python, choices)
        model = cls.of_python(python, choices._replace(sizes=offer.sizes, batch=None))
        if step and python.use == 0:
            step.main_tape, model.graph.step = model.graph.tape, step
        if choices.batch is None:
            return model
        sizes = model.choices.inputs.at_batch(choices.batch, model.batch_axis).sizes
        other = cls.of_python(python, choices._replace(sizes=sizes, batch=None))
        other.graph.step = model.graph.step
        return other

    @property
    def stem(self) -> str:
        return Path(self.path).stem or "network"

    @property
    def files(self) -> set[str]:
        """The paths of all that it was read from."""
        if self.python and self.python.code:
            return {self.path, *self.python.code.process.files_read}
        return {self.path} - {""}

    @property
    def own_batch(self) -> int:
        sizes = list(self.choices.sizes.values())
        if self.python and sizes:
            return self.choices.inputs.called_with(sizes[0]).dims[self.batch_axis]
        return self.choices.batch or 1

    @property
    def batch_axis(self) -> int:
        """That of the first input. PyTorch's sequence layers take the steps first by default."""
        from convplan.lint.code.mixing import batch_axis

        return batch_axis(self.trace) if self.trace else 0

    def at_batch(self, batch: int) -> Graph:
        """The model, read again with this many samples in each of its inputs."""
        given = self.choices.inputs
        if self.python is None:
            operators = read_model(self.path, given._replace(batch=batch))
        elif self.trace and batch == self.own_batch:
            operators = self.trace.graph
        elif not given.sizes:  # it declares them
            operators = self.python.trace(given._replace(batch=batch), quiet=True).graph
        else:
            operators = self.python.trace(given.at_batch(batch, self.batch_axis), quiet=True).graph
        graph = recognised(operators, self.choices._replace(batch=batch))
        graph.is_in_doubt, graph.step = self.graph.is_in_doubt, self.graph.step
        return apply_choices(graph, self.choices)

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
        return SpecNetwork(
            source, self.choices._replace(sizes={}, batch=None, expect=None, real_inputs=None)
        )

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
