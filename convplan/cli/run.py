"""`convplan run`"""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from convplan.cli.options import format_option, spec_argument, spec_options
from convplan.cli.output import (
    echo,
    emit,
    print_findings,
    progress_bar,
    protect_inputs,
    refuse_overwrite,
    to_json,
    writing,
)
from convplan.diagnostics import CallError, SpecError
from convplan.network.words import assignments
from convplan.text import printable

if TYPE_CHECKING:
    from convplan.network.options import Options


def _data_paths(words: tuple[str, ...]) -> str | dict[str, str] | None:
    if len(words) == 1 and ("=" not in words[0] or Path(words[0]).exists()):
        return words[0]
    return assignments("--data", "NAME=FILE when given more than once", words) or None


@click.command("run")
@spec_argument
@click.option("--seed", type=int, default=0, metavar="N", help="Seed of random data and weights.")
@click.option("--repeat", type=int, default=1, metavar="N", help="Time the best of N passes.")
@click.option(
    "--data", multiple=True, metavar="[NAME=]FILE", help="An .npy input, or an .npz of all by name."
)
@click.option("--weights", metavar="FILE", help="An .npz with LAYER.kernel, LAYER.bias and so on.")
@click.option("--save", metavar="FILE", help="Write the outputs to this .npz, by name.")
@click.option("--force", is_flag=True, help="Let --save replace a file.")
@click.option(
    "--max-memory", default="4GiB", metavar="SIZE", help="Refuse a larger run; 4GiB by default."
)
@format_option("text", "json")
@spec_options
def command(
    spec: str,
    seed: int,
    repeat: int,
    data: tuple[str, ...],
    weights: str | None,
    save: str | None,
    force: bool,
    max_memory: str,
    form: str,
    options: "Options",
) -> None:
    """Run a network in NumPy, and compare each layer with the plan.

    Data and weights are random unless --data and --weights give them.

    \b
    Examples:
      convplan run zoo:resnet50 --repeat 3
      convplan run net.toml --data x.npy --weights w.npz --save out.npz
    """
    # BLAS threads gain little on tiles, and cost several times the run on a shared machine.
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # read when NumPy is imported
    from convplan.api.running import run

    if save == "-":
        raise CallError("--save needs a file: standard output carries the table")
    data_files = [*data, *(word.partition("=")[2] for word in data)]
    protect_inputs(save, [spec, weights or "", *data_files])
    refuse_overwrite(save, force)
    try:
        with progress_bar("Running") as progress:
            result = run(
                spec,
                data=_data_paths(data),
                weights=weights,
                seed=seed,
                repeat=repeat,
                max_memory=max_memory,
                progress=progress,
                **options,
            )
    except SpecError as error:
        if form != "json":
            raise
        findings = [found.to_json() for found in error.diagnostics]
        emit(to_json({"ok": False, "layers": [], "diagnostics": findings}))
        raise SystemExit(1) from None
    if form == "json":
        emit(to_json(result.to_json()))
    else:
        from convplan.executor.table import render_run

        emit(render_run(result))
        print_findings(result.plan.diagnostics)
    if not result.ok:
        raise SystemExit(1)
    if save is not None:
        from convplan.executor.files import save_arrays

        with writing(save, force) as stream:
            save_arrays(stream, result.outputs)
        echo(f"wrote {printable(save)}", err=True)
