"""The allocator's books: what is held at each moment of a step, and at its peak."""

import math
from typing import NamedTuple

_MIB = 2**20


def allocated(size: int) -> int:
    """What PyTorch's allocator takes for a tensor.

    A large one gets a piece of whole 2 MiB, of which a rest of up to 1 MiB is not split off.
    """
    rest = -size % (2 * _MIB)
    if size >= 10 * _MIB and rest <= _MIB:
        return size + rest
    return size + -size % 512


class Storage:
    """A piece of memory. It is freed when the last that holds it lets go."""

    __slots__ = ("bytes", "checkpoint", "holders", "keepers", "last_write")

    def __init__(self, size: int, checkpoint: int = 0) -> None:
        self.bytes = allocated(size)
        self.checkpoint = checkpoint  # the one within which it was made
        self.holders = 0
        self.keepers = 0  # those of its holders that wait for the backward pass
        self.last_write: object = None


class Moment(NamedTuple):
    """The bytes beyond the weights and the optimiser's state, while one layer runs."""

    phase: str  # "forward", "backward" or "optimizer"
    layer: str
    bytes: int
    gradients: int
    kept: int

    def with_activations_times(self, factor: float) -> "Moment":
        activations = math.ceil((self.bytes - self.gradients) * factor)
        return self._replace(bytes=self.gradients + activations, kept=int(self.kept * factor))


class Books:
    def __init__(self) -> None:
        self.bytes = 0
        self.gradients = 0
        self.kept = 0
        self.largest = 0  # of all pieces
        self.largest_kept = 0  # of those that wait for the backward pass, as no gradient does
        self.moments: list[Moment] = []

    def hold(self, storage: Storage) -> None:
        if not storage.holders:
            self.bytes += storage.bytes
            self.largest = max(self.largest, storage.bytes)
        storage.holders += 1

    def release(self, storage: Storage) -> None:
        storage.holders -= 1
        if not storage.holders:
            self.bytes -= storage.bytes

    def keep(self, storage: Storage) -> int:
        """Hold it for the backward pass. Returns the bytes that nothing had kept before."""
        self.hold(storage)
        storage.keepers += 1
        if storage.keepers > 1:
            return 0
        self.kept += storage.bytes
        self.largest_kept = max(self.largest_kept, storage.bytes)
        return storage.bytes

    def let_go(self, storage: Storage) -> None:
        """The reverse of `keep`."""
        storage.keepers -= 1
        if not storage.keepers:
            self.kept -= storage.bytes
        self.release(storage)

    def note(self, phase: str, layer: str, scratch: int = 0) -> None:
        self.moments.append(Moment(phase, layer, self.bytes + scratch, self.gradients, self.kept))
