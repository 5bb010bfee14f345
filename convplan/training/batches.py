"""What a step needs of a card, and the largest batch that stays within some bytes."""

from collections.abc import Callable
from typing import Any, NamedTuple

from convplan.training.peak import TrainingMemory
from convplan.units import rounded_bytes

_MOST = 2**32
_MOST_TRIALS = 40
_CONTEXT = 512 * 2**20
"""What CUDA itself takes in each process, outside PyTorch's allocator."""
_WORKSPACES = 65 * 2**20
"""Those of cuBLAS on an H100. Older cards have smaller ones."""
_GAPS = 0.10
"""The allocator's blocks can't be filled to the brim. This is the least share that is lost."""


class LargestBatch(NamedTuple):
    """It is true only where some batch fits. The figures are for `batch`, or else for the least."""

    batch: int
    gpu_bytes: int
    training: TrainingMemory

    @property
    def fragmentation_bytes(self) -> int:
        return _fragmentation(self.training)

    @property
    def needed_bytes(self) -> int:
        return bytes_on_card(self.training)

    def __bool__(self) -> bool:
        return self.batch > 0

    def __repr__(self) -> str:
        return f"<LargestBatch {self.batch:,} in {rounded_bytes(self.gpu_bytes)}>"

    def to_json(self) -> dict[str, Any]:
        return {
            "batch": self.batch,
            "gpu_bytes": self.gpu_bytes,
            "training_bytes": self.training.peak,
            "context_bytes": _CONTEXT,
            "workspace_bytes": _WORKSPACES,
            "fragmentation_bytes": self.fragmentation_bytes,
            "training": self.training.to_json(),
        }


def _fragmentation(training: TrainingMemory) -> int:
    """Where a few tensors are most of the memory, a gap can be as large as they are."""
    return int(max(_GAPS * training.peak, (1 + _GAPS) * training.largest_tensor))


def bytes_on_card(training: TrainingMemory) -> int:
    return training.peak + _fragmentation(training) + _WORKSPACES + _CONTEXT


def largest_batch(bytes_at: Callable[[int], int | None], room: int, start: int) -> int:
    """0 where none does. `bytes_at` gives None for a batch at which the network does not run.

    A trial may be slow. But the bytes grow nearly in a straight line, so two point close to it.
    """
    fits, too_many = 0, _MOST + 1
    trials: list[tuple[int, int]] = []
    batch = start
    for _ in range(_MOST_TRIALS):
        needed = bytes_at(batch)
        if needed is not None and needed <= room:
            fits = batch
        else:
            too_many = batch
        if too_many - fits == 1:
            break
        if needed is not None:
            trials.append((batch, needed))
        batch = min(max(_next_trial(trials, room, fits, too_many), fits + 1), too_many - 1)
    return fits


def _next_trial(trials: list[tuple[int, int]], room: int, fits: int, too_many: int) -> int:
    if len(trials) > 1 and trials[-1][0] in (fits, too_many):
        (first, first_bytes), (second, second_bytes) = trials[-2:]
        per_sample = (second_bytes - first_bytes) / (second - first)
        if per_sample > 0:
            # While the peak lies in the optimiser, the line is far too flat.
            return min(second + int((room - second_bytes) // per_sample), 64 * second)
    return min(8 * fits or too_many, (fits + too_many) // 2)
