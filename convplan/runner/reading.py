"""Reading a model that has been built, in whichever process it is."""

from collections.abc import Callable
from typing import Any, NamedTuple

from convplan.graph.code import Trace
from convplan.graph.graph import Graph
from convplan.readers.inputs import GivenInputs
from convplan.readers.making import Workshop
from convplan.readers.python_source import framework_of


class Question(NamedTuple):
    given: GivenInputs
    training: bool = False
    with_formulas: bool = False  # keep the sizes that the model computes as formulas, if sound
    quiet: bool = False  # drop what the model prints
    judge: Callable[[Graph], object] | None = None
    """Gets the graph up to its first error. Its verdict is far quicker to send than the graph."""


def answer(model: Any, name: str | None, workshop: Workshop, question: Question) -> Any:
    """A Trace, or the verdict of the question's judge."""
    trace = _read(model, name, workshop, question)
    return question.judge(trace.graph) if question.judge else trace


def _read(model: Any, name: str | None, workshop: Workshop, question: Question) -> Trace:
    """The model's operators at one input."""
    given, training = question.given, question.training
    if framework_of(model) == "keras":
        from convplan.readers.keras.places import read_with_places

        return Trace(read_with_places(model, given, workshop, training))
    from convplan.readers.torch.read import read_torch

    if question.with_formulas and not training:
        from convplan.readers.torch.other_sizes import read_with_formulas

        return Trace(read_with_formulas(model, given, name))
    reading = read_torch(
        model,
        given,
        name,
        training=training,
        workshop=workshop,
        stop_at_error=question.judge is not None,
    )
    return Trace(reading.graph, reading.unused, reading.masks)
