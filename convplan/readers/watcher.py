"""What the watchers of both frameworks need from the run of a script, and tell it."""

from collections.abc import Callable
from typing import NoReturn

from convplan.units import rounded_bytes

TRAINS = "starts to train"
NEEDS_VALUES = "needs the values of weights"
MOST_REAL_BYTES = 8 * 2**30
_FREE_BYTES = 8 * 2**20
"""So few weights are made faster than they could be left out, and the code can use them."""
_MANY_BYTES = 2**30


class Watcher:
    def __init__(
        self,
        stop: Callable[[str], NoReturn],
        count: Callable[[str, int, object], None],
        note: Callable[[str], None],
        why_real: str,
    ) -> None:
        """`why_real` is the reason for which weights get their values. Without one they don't."""
        self.stop = stop
        self.count = count
        self.why_real = why_real
        self.weight_bytes = 0
        """Of all the weights that the code has made, with values or without."""
        self.optimised: set[int] = set()
        """The ids of the weights that an optimiser holds."""
        self.once_held: set[int] = set()
        """The ids of the modules that are, or were, part of another."""
        self.loaded: set[int] = set()
        """The ids of the weights that have been loaded from saved ones."""
        self.follows_this_thread: Callable[[], bool] = lambda: False
        """Whether the script's own calls of its models are to be followed at present."""
        self.mute: Callable[[], None] = lambda: None
        """To be called before the script gets a value that is made up."""
        self._note = note

    @property
    def has_left_out_values(self) -> bool:
        return not self.why_real and self.weight_bytes > _FREE_BYTES

    def gives_values(self, size_in_bytes: int) -> bool:
        """Whether the next array of weights is to be real."""
        before, self.weight_bytes = self.weight_bytes, self.weight_bytes + size_in_bytes
        if not self.why_real:
            return not self.has_left_out_values
        if self.weight_bytes > MOST_REAL_BYTES:
            self.stop(too_many_weights(self.why_real))
        if before <= _MANY_BYTES < self.weight_bytes:
            self._note(f"taking over {rounded_bytes(_MANY_BYTES)} for weights, as {self.why_real}")
        return True

    def stop_training(self, *args: object, **kwargs: object) -> NoReturn:
        self.stop(TRAINS)


def too_many_weights(why_real: str) -> str:
    return f"needs over {rounded_bytes(MOST_REAL_BYTES)} for weights, as {why_real}"
