"""A model, and the way in which it is called."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from convplan.graph.steps import ScriptStep
from convplan.readers.python_source import framework_of
from convplan.spec.arguments import Sized

if TYPE_CHECKING:
    from convplan.readers.torch.examples import Example


class ModelUse(NamedTuple):
    model: Any  # a torch.nn.Module, a Keras model, or a function that calls modules
    name: str | None = None
    method: str = ""  # to be called in the place of the model itself
    example: "Example | None" = None  # real arguments
    # The rest is known only of a call that a script has made.
    restore: Callable[[], None] | None = None  # puts the model back into the state of that time
    autocast: bool = False
    has_samples_first: bool | None = None  # whether the script shows the first axis as the batch

    @property
    def is_torch(self) -> bool:
        return framework_of(self.model) != "keras"

    @property
    def function(self) -> Callable[..., Any]:
        """That whose parameters take the inputs."""
        if not framework_of(self.model):
            return self.model  # type: ignore[no-any-return]
        return getattr(self.model, self.method or "forward")  # type: ignore[no-any-return]

    @property
    def sizes(self) -> Mapping[str | None, Sized]:
        return self.example.sizes if self.example else {}


class ScriptUse(NamedTuple):
    """A script's call of a model."""

    use: ModelUse
    sizes: Mapping[str | None, Sized]  # none where the model declares them
    batch: int | None  # for a model that does
    training: bool
    last_batch: int


class Followed(NamedTuple):
    """What a script has done with its models."""

    uses: Sequence[ScriptUse]  # the main one first
    step: ScriptStep
    has_trained: bool

    @property
    def is_final(self) -> bool:
        """False where the script has only predicted so far, perhaps with some other model."""
        return self.has_trained or self.step.fault is not None


def counted_as(optimizers: Sequence[str], has_momentum: bool) -> str:
    """From the names of their classes. No usual one has more state than Adam."""
    if set(optimizers) != {"SGD"}:
        return "adam"
    return "momentum" if has_momentum else "sgd"
