"""Running a spec in NumPy."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack

from convplan.api.loading import Options, SpecLike, argument
from convplan.api.planning import plan
from convplan.diagnostics import CallError, Diagnostic, SpecError
from convplan.executor import result
from convplan.executor.given import given_data, given_weights
from convplan.executor.loop import Executor, Progress
from convplan.executor.memory import estimate
from convplan.executor.supply import Supply, compute_dtype
from convplan.planner.plan import Plan, PlannedLayer
from convplan.text import quoted
from convplan.units import parse_amount, rounded_bytes
from convplan.values import Count, Natural

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Data: TypeAlias = "ArrayLike | os.PathLike[str] | Mapping[str, ArrayLike | os.PathLike[str]]"


class Run(result.Run):
    """Each layer's predicted and actual figures, and the outputs. It prints as its table."""

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        from click import unstyle

        from convplan.report.run import render_run

        return unstyle(render_run(self))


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
    _refuse_excess(planned, max_memory, data is not None, weights is not None, repeat > 1)
    with ExitStack() as files:
        supply = Supply(
            planned,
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
        planned,
        compute_dtype(planned).name,
        tuple(layer._replace(seconds=seconds) for layer, seconds in timed),
        MappingProxyType(outputs),
        executor.peak_bytes,
    )


def _refuse_excess(
    planned: Plan, max_memory: int | str, has_data: bool, has_weights: bool, repeats: bool
) -> None:
    try:
        limit = parse_amount(str(max_memory), in_bytes=True)
    except ValueError as error:
        raise CallError(f"--max-memory must be {error}, not {quoted(max_memory)}") from None
    need = estimate(planned, has_data, has_weights, repeats)
    if need.total > limit:
        tensors, weights, scratch = map(rounded_bytes, (need.tensors, need.weights, need.scratch))
        raise SpecError(
            [
                Diagnostic(
                    "too-large",
                    f"the run needs about {rounded_bytes(need.total)} at {need.layer}, "
                    f"over the limit of {rounded_bytes(limit)}",
                    help="raise --max-memory, "
                    + "leave out --repeat, which keeps all weights, " * repeats
                    + "or use a smaller --batch or --input",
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
        progress(done / total)

    return advance
