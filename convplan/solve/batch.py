"""The largest batch that trains on a GPU of some size."""

from functools import cache

from convplan.diagnostics import CallError, Diagnostic, SpecError
from convplan.graph.graph import Graph
from convplan.network.opening import Network
from convplan.planner.count import Tally
from convplan.training.batches import LargestBatch, bytes_on_card, largest_batch
from convplan.training.peak import TrainingMemory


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
        return bytes_on_card(training) if isinstance(training, TrainingMemory) else None

    start = max(network.own_batch, 2)  # a batch norm may refuse to train on one sample
    first = training_at(start)
    if not isinstance(first, TrainingMemory):
        raise first
    batch = largest_batch(bytes_at, gpu_bytes, start)
    beyond = training_at(batch + 1)
    if batch and not isinstance(beyond, TrainingMemory):
        why = beyond.diagnostics[0].message if isinstance(beyond, SpecError) else beyond
        raise CallError(f"the network runs at a batch of {batch}, but not at {batch + 1}: {why}")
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
        raise SpecError(
            [Diagnostic("over-limit", message, help="check the network, to see what is not")]
        )
    assert tally.training.memory, "a graph without errors has one"
    return tally.training.memory
