"""Running a spec in NumPy."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack

from convplan.api.planning import plan
from convplan.diagnostics import CallError, Diagnostic, SpecError
from convplan.dtypes import COMPLEX
from convplan.executor.given import given_data, given_weights
from convplan.executor.loop import Executor, Progress
from convplan.executor.memory import estimate, planned_bytes
from convplan.executor.run import Run
from convplan.executor.supply import Supply
from convplan.graph.graph import Graph
from convplan.network.opening import SpecLike
from convplan.network.options import (
    Options,
    argument,
)
from convplan.planner.plan import Plan, PlannedLayer
from convplan.text import quoted
from convplan.units import parse_amount, rounded_bytes
from convplan.values import Count, Natural

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Data: TypeAlias = "ArrayLike | os.PathLike[str] | Mapping[str, ArrayLike | os.PathLike[str]]"


def run(
    spec: SpecLike,
    *,
    data: "Data | None" = None,
    weights: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    seed: int = 0,
    repeat: int = 1,
    max_memory: int | str = "4GiB",
    progress: Callable[[float], object] | None = None,
    **options: Unpack[Options],
) -> Run:
    """Execute a spec on `data` and `weights`; where either is left out it is drawn from `seed`.

    Arrays have the plan's shapes, and weights are named `LAYER.kernel`, `LAYER.bias` and so on.
    Times are the least of `repeat` passes. `progress` is told the share of the work that is done.
    A mismatch with the plan is not raised: see `Run.ok`.
    """
    seed, repeat = argument("seed", seed, Natural), argument("repeat", repeat, Count)
    planned = plan(spec, **options)
    _refuse_unknown(planned.graph)
    _refuse_excess(planned, max_memory, data is not None, weights is not None, repeat > 1)
    with ExitStack() as files:
        supply = Supply(
            planned.graph,
            seed,
            None if data is None else given_data(planned, data, files),
            None if weights is None else given_weights(planned, weights, files),
        )
        executor = Executor(planned, supply, keep=repeat > 1)
        advance = progress and _in_shares(progress, planned, repeat)
        try:
            outputs = executor.check(advance)
            for _ in range(repeat - 1 if outputs else 0):
                outputs.clear()  # frees them before the next pass
                outputs = executor.forward(advance)
        except MemoryError:
            raise CallError("the machine ran out of memory; use a smaller batch or input") from None
    timed = zip(executor.layers, executor.seconds, strict=True)
    return Run(
        plan=planned,
        dtype="float64" if planned.dtype == "float64" else "float32",
        layers=tuple(layer._replace(seconds=seconds) for layer, seconds in timed),
        outputs=MappingProxyType(outputs),
        peak_activation_bytes=executor.peak_bytes,
        planned_peak_bytes=max(planned_bytes(planned.graph), default=executor.peak_bytes),
    )


def _refuse_unknown(graph: Graph) -> None:
    """Raise SpecError at the first thing that no kernel computes."""
    for value in graph.values():
        node = value.producer
        if node.type == "opaque":
            operator = vars(node.layer)["operator"]
            message = f"can't be run: it is opaque, and convplan has no kernel for {operator}"
            help = "write it with other kinds of layer; check and report take it as it is"
        elif value.dtype in COMPLEX:
            message = f"can't be run: it is {value.dtype}, and a run has real numbers only"
            help = "keep the real and imaginary parts in an axis of their own"
        else:
            continue
        raise SpecError([node.finding("unsupported-operator", message, "type", help)])


def _refuse_excess(
    planned: Plan, max_memory: int | str, has_data: bool, has_weights: bool, repeats: bool
) -> None:
    try:
        limit = parse_amount(str(max_memory), in_bytes=True)
    except ValueError as error:
        raise CallError(f"--max-memory must be {error}, not {quoted(max_memory)}") from None
    need = estimate(planned.graph, has_data, has_weights, repeats)
    if need.total > limit:
        without_repeat = "leave out --repeat, which keeps all weights, " if repeats else ""
        tensors, weights, scratch = map(rounded_bytes, (need.tensors, need.weights, need.scratch))
        raise SpecError(
            [
                Diagnostic(
                    "too-large",
                    f"the run needs about {rounded_bytes(need.total)} at {need.layer}, "
                    f"over the limit of {rounded_bytes(limit)}",
                    help=f"raise --max-memory, {without_repeat}or use a smaller --batch or --input",
                    layer=need.layer,
                    notes=(f"{tensors} of tensors, {weights} of weights and {scratch} of scratch",),
                )
            ]
        )


def _in_shares(progress: Callable[[float], object], planned: Plan, passes: int) -> Progress:
    def work(layer: PlannedLayer) -> int:
        return layer.flops + layer.activation_bytes  # copying counts no FLOPs, but takes time

    done, total = 0, passes * sum(map(work, planned.layers))

    def advance(layer: PlannedLayer) -> None:
        nonlocal done
        done += work(layer)
        progress(done / total if total else 1.0)

    return advance
