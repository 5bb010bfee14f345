"""Reading a model that has been built, in whichever process it is."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from convplan.diagnostics import CallError
from convplan.graph.code import Trace
from convplan.graph.graph import Graph
from convplan.readers.inputs import GivenInputs
from convplan.readers.making import Workshop
from convplan.readers.python_source import framework_of
from convplan.readers.uses import ModelUse

RealInputs = tuple[Sequence[Any], Mapping[str, Any]]
"""A caller's `args` and `kwargs`."""


class Question(NamedTuple):
    given: GivenInputs
    training: bool = False
    with_formulas: bool = False  # keep the sizes that the model computes as formulas, if sound
    any_batch: bool = True  # those formulas must hold at other batch sizes too
    quiet: bool = False  # drop what the model prints
    judge: Callable[[Graph], object] | None = None
    """Gets the graph up to its first error. Its verdict is far quicker to send than the graph."""
    use: int = 0  # which of a script's uses of models is meant


def use_of(thing: Any, name: str | None, real: RealInputs | None) -> ModelUse:
    """For a model, a module's method, or a function that calls modules."""
    use = ModelUse(thing, name)
    owner = getattr(thing, "__self__", None)
    if framework_of(owner) and not framework_of(thing):
        use = ModelUse(owner, name, method=thing.__name__)
    if real is None:
        return use
    if not use.is_torch:
        raise CallError("args and kwargs are for PyTorch; give a Keras model its input")
    from convplan.readers.torch.examples import Example

    return use._replace(example=Example.of(use.function, *real))


def answer(use: ModelUse, workshop: Workshop, question: Question) -> Any:
    """A Trace, or the verdict of the question's judge."""
    trace = _read(use, workshop, question)
    return question.judge(trace.graph) if question.judge else trace


def _read(use: ModelUse, workshop: Workshop, question: Question) -> Trace:
    """The model's operators at one input."""
    given, training = question.given, question.training
    if not use.is_torch:
        from convplan.readers.keras.places import read_with_places

        return Trace(read_with_places(use.model, given, workshop, training))
    from convplan.readers.torch.read import read_torch

    if question.with_formulas and not training:
        from convplan.readers.torch.other_sizes import read_with_formulas

        return Trace(read_with_formulas(use, given, question.any_batch))
    stops = question.judge is not None
    return read_torch(use, given, training=training, workshop=workshop, stop_at_error=stops).trace
