"""The ways in which reading an operator, or a whole forward pass, comes to an early end."""

from typing import NamedTuple

from convplan.diagnostics import Diagnostic

MODEL_ERROR = "model-error"


class Rejected(Exception):
    """PyTorch raises on these arguments. The message reads on from the layer's name."""

    def __init__(
        self, message: str, help: str | None = None, rule: str = MODEL_ERROR, facts: object = None
    ) -> None:
        super().__init__(message)
        self.message = message
        self.help = help
        self.rule = rule
        self.facts = facts


class Refusal(RuntimeError):
    """A finding, raised inside the model's forward in the place of PyTorch's own exception."""

    def __init__(self, found: Diagnostic) -> None:
        super().__init__(found.message)
        self.found = found


class Assumptions(NamedTuple):
    """What a reading takes for granted, until the model shows otherwise."""

    integer_inputs: frozenset[str] = frozenset()  # the others hold fractions
    reads_attention_weights: bool = False
    masks: tuple[str, ...] = ()  # the inputs that are all ones, since the model needs their values


class Interruption(BaseException):
    """Leaves the model's forward. It is no Exception, so that the model can't catch it."""


class ReadAgain(Interruption):
    """An assumption was wrong, and the reading starts over with these."""

    def __init__(self, assumptions: Assumptions) -> None:
        self.assumptions = assumptions


class NeedsValues(Interruption):
    """What the model does next depends on values that only a real run has."""

    def __init__(self, operator: str) -> None:
        self.operator = operator


class OwnFault(Interruption):
    """An error in convplan's own code, for which the model must not be blamed."""


class CannotGoOn(Interruption):
    """After an error, there is no tensor to give the model that it could go on with."""
