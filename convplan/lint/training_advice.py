"""What would bring the memory of training within a limit. Each way has been tried."""

import copy
from collections.abc import Callable, Iterator
from typing import NamedTuple

from convplan.geometry import Dims
from convplan.graph.graph import Graph
from convplan.planner.count import Tally
from convplan.planner.plan import Plan
from convplan.text import dims, listed
from convplan.training.batches import largest_batch
from convplan.units import rounded_bytes

_EIGHTHS = (7, 6, 5, 4, 3, 2, 1)


class Resizing(NamedTuple):
    """Another size for all the inputs of a network."""

    batch: int | None = None
    eighths: int = 8  # of each spatial size

    def side(self, size: int) -> int:
        return max(size * self.eighths // 8, 1)

    def sides(self, sizes: Dims) -> Dims:
        return tuple(map(self.side, sizes))


Resize = Callable[[Resizing], Graph | None]
"""Gives the network at another size, or None where it can't be had."""


def ways_to_fit(plan: Plan, limit: int, resize: Resize) -> str:
    ways = list(_ways(plan, limit, resize))
    if not ways:
        return "freeze layers with --freeze, use --optimizer sgd, or make the network smaller"
    return f"use {listed(ways, 'or')}"


def _bytes(graph: Graph | None) -> int | None:
    if graph is None or graph.errors:
        return None
    return Tally(graph, ("training_memory",)).totals().training_bytes


def _ways(plan: Plan, limit: int, resize: Resize) -> Iterator[str]:
    x, training = next(iter(plan.inputs.values())), plan.graph.training
    known: dict[int, int | None] = {}

    def at_batch(batch: int) -> int | None:
        known[batch] = _bytes(resize(Resizing(batch=batch)))
        return known[batch]

    own_batch = x.batch if x.layout else x.dims[0]
    if own_batch > 1 and (batch := largest_batch(at_batch, limit, own_batch // 2)):
        yield f"a batch of {batch:,} ({rounded_bytes(known[batch] or 0)})"
    if not training.amp:
        mixed = copy.copy(plan.graph)
        mixed.training = training._replace(amp=True)
        if (needed := _bytes(mixed)) and needed <= limit:
            yield f"--amp ({rounded_bytes(needed)})"
    for eighths in _EIGHTHS if x.spatial_rank else ():
        smaller = Resizing(eighths=eighths)
        if (needed := _bytes(resize(smaller))) and needed <= limit:
            yield f"an input of {dims(smaller.sides(x.spatial))} ({rounded_bytes(needed)})"
            return
