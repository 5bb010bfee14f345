"""A model's own arrays, and how each is rearranged into a layer's weight."""

from collections.abc import Hashable
from typing import NamedTuple

from convplan.geometry import Dims


class Stored(NamedTuple):
    """A parameter, buffer or constant of a model, in the framework's order of axes."""

    key: Hashable  # equal for all uses of one array
    name: str
    dims: Dims
    dtype: str
    learned: bool
    is_trainable: bool = True  # False where the model has frozen it

    @property
    def kind(self) -> str:
        """The type of the layer that holds it as a tensor of its own."""
        return "parameter" if self.learned else "constant"


class Arrangement(NamedTuple):
    """From a framework's array to a layer's weight: reshape, transpose, and reshape to fit."""

    split: Dims | None = None  # the shape to take first; by default the array's own
    order: Dims | None = None  # by default no axis moves


AS_IT_IS = Arrangement()


class Claim(NamedTuple):
    """Says that a layer's weight is this array of the model."""

    stored: Stored
    arrangement: Arrangement
