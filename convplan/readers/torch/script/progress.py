"""How far a script has come, and when enough of it has been seen."""

from collections import Counter
from collections.abc import Callable

from convplan.readers.watcher import TRAINS, Watcher

_MOST_CALLS = 3000
_MOST_LAYERS = 50_000
_PASSES = 2
"""The second pass shows what the first has left behind, such as a state that was not detached."""
_MOST_PASSES = 8
"""An optimiser may wait for several passes, as it does where gradients add up."""
_MOST_PASSES_OF_A_LOADER = 24


class Progress:
    def __init__(self, watcher: Watcher, have_all_stepped: Callable[[], bool]) -> None:
        self.watcher = watcher
        self.model_calls = 0
        self.steps = 0
        """Backward passes."""
        self.updates = 0
        self.guesses = 0
        self.autocasts = 0
        """How many are in force."""
        self.last_batch = 0
        """Its size, while a loader's smaller last batch is at work."""
        self.trained_last_batch = 0
        """The same, for good, once a backward pass has been made on it."""
        self.awaits_loader = False
        """True once a loader feeds the steps. It then says when they are enough."""
        self.has_cut_data = False
        self._have_all_stepped = have_all_stepped
        self._passes: Counter[object] = Counter()  # by the place of their `backward`

    @property
    def is_followed(self) -> bool:
        return self.watcher.follows_this_thread()

    @property
    def marks(self) -> tuple[int, int]:
        """It changes with each backward pass, and with each value that is made up."""
        return self.steps, self.guesses

    def note_model_call(self, layers_so_far: int) -> None:
        self.model_calls += 1
        if self.model_calls > _MOST_CALLS or layers_so_far > _MOST_LAYERS:
            self.watcher.stop("calls a model over and over")

    def note_guess(self) -> None:
        self.guesses += 1
        self.watcher.mute()

    def note_backward(self, place: object) -> None:
        self.watcher.mute()
        self.steps += 1
        self.trained_last_batch = self.last_batch or self.trained_last_batch
        self._passes[place] += 1
        if self.awaits_loader:
            is_enough = self._passes[place] >= _MOST_PASSES_OF_A_LOADER
        else:
            is_enough = self.are_enough(self._passes[place])
        if is_enough:
            self.watcher.stop(TRAINS)

    def note_update(self) -> None:
        """A script that has no backward pass must end too."""
        self.updates += 1
        if self.updates > self.steps + _MOST_PASSES_OF_A_LOADER:
            self.watcher.stop(TRAINS)

    def are_enough(self, passes: int) -> bool:
        return passes >= _MOST_PASSES or (passes >= _PASSES and self._have_all_stepped())
