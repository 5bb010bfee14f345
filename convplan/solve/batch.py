"""The largest batch that trains on a GPU of some size."""

from functools import cache
from typing import Any, NamedTuple

from convplan.diagnostics import CallError, Diagnostic, SpecError
from convplan.graph.graph import Graph
from convplan.network.opening import Network
from convplan.planner.count import Tally
from convplan.training.batches import largest_batch
from convplan.training.peak import TrainingMemory
from convplan.units import rounded_bytes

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
        return _needed(self.training)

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


def _needed(training: TrainingMemory) -> int:
    return training.peak + _fragmentation(training) + _WORKSPACES + _CONTEXT


def solve_batch_of(network: Network, gpu_bytes: int) -> LargestBatch:
    """Raises SpecError where the network has an error, or is not known whole."""

    @cache
    def training_at(batch: int) -> TrainingMemory | SpecError | CallError:
        try:
            return _whole_step(network.at_batch(batch))
        except (SpecError, CallError) as error:
            return error

    def bytes_at(batch: int) -> int | None:
        training = training_at(batch)
        return _needed(training) if isinstance(training, TrainingMemory) else None

    start = max(network.own_batch, 2)  # a batch norm may refuse to train on one sample
    first = training_at(start)
    if not isinstance(first, TrainingMemory):
        raise first
    batch = largest_batch(bytes_at, gpu_bytes, start)
    beyond = training_at(batch + 1)
    if batch and not isinstance(beyond, TrainingMemory):
        raise CallError(f"the network runs at a batch of {batch}, but not at {batch + 1}: {beyond}")
    shown = training_at(batch or 1)
    if not isinstance(shown, TrainingMemory):
        shown = training_at(2)
    return LargestBatch(batch, gpu_bytes, shown if isinstance(shown, TrainingMemory) else first)


def _whole_step(graph: Graph) -> TrainingMemory:
    if graph.errors:
        raise SpecError(graph.errors)
    tally = Tally(graph, ("training_memory",))
    totals = tally.totals()
    if totals.in_doubt or "training_bytes" in totals.at_least:
        message = "not all of this network is known, so no batch is sure to fit"
        raise SpecError([Diagnostic("over-limit", message, help="convplan check says what is not")])
    assert tally.training, "a graph without errors has one"
    return tally.training
