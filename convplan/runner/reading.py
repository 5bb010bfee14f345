"""Reading a model that has been built, in whichever process it is."""

from typing import Any, NamedTuple

from convplan.graph.code import Trace
from convplan.interop.inputs import GivenInputs
from convplan.interop.making import Workshop
from convplan.interop.python_source import framework_of


class Question(NamedTuple):
    given: GivenInputs
    training: bool = False
    stop_at_error: bool = False
    with_formulas: bool = False  # keep the sizes that the model computes as formulas, if sound
    quiet: bool = False  # drop what the model prints


def read(model: Any, name: str | None, workshop: Workshop, question: Question) -> Trace:
    """The model's operators at one input."""
    given, training = question.given, question.training
    if framework_of(model) == "keras":
        from convplan.interop.keras.places import read_with_places

        return Trace(read_with_places(model, given, workshop, training))
    from convplan.interop.torch.read import read_torch

    if question.with_formulas and not training:
        from convplan.interop.torch.other_sizes import read_with_formulas

        return Trace(read_with_formulas(model, given, name))
    reading = read_torch(
        model,
        given,
        name,
        training=training,
        workshop=workshop,
        stop_at_error=question.stop_at_error,
    )
    return Trace(reading.graph, reading.unused)
