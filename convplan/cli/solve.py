"""`convplan solve input`, `solve batch`, `solve layer` and `solve fit`"""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from convplan.cli.formats import format_of
from convplan.cli.options import (
    file_options,
    format_option,
    spec_argument,
    spec_options,
)
from convplan.cli.output import echo, emit, progress_bar, protect_inputs, refuse_overwrite, to_json
from convplan.cli.repeats import StrictGroup
from convplan.diagnostics import CallError
from convplan.network.words import assignments
from convplan.workers import cores

if TYPE_CHECKING:
    from convplan.network.opening import Network
    from convplan.network.options import Options


def _note_ideal_figures(network: "Network") -> None:
    from convplan.solve.asking import ideal_figures

    if note := ideal_figures(network):
        echo(f"note: {note.message}; {note.help}", err=True)


def _is_rewritten(spec: str, output: str | None) -> bool:
    """The winner is the spec's own text with other vars, so it may take that spec's place."""
    paths = [Path(spec), Path(output or "")]
    is_spec = paths[0].suffix.lower() == ".toml"
    return is_spec and all(map(Path.is_file, paths)) and paths[0].samefile(paths[1])


@click.group("solve", cls=StrictGroup)
def command() -> None:
    """Find input sizes and hyperparameters that work.

    \b
    Examples:
      convplan solve input zoo:unet --exact
      convplan solve batch zoo:resnet50 --gpu-memory 8GiB
      convplan solve layer --from 37 --to 17
      convplan solve fit zoo:tcn --vary filters=8..128:8 --limit params=100k --maximize params
    """


@command.command("input")
@spec_argument
@click.option("--exact", is_flag=True, help="Allow no dropped rows and no uneven crops.")
@click.option("--same-size", is_flag=True, help="Require an output as large as the input.")
@click.option("--range", "span", metavar="LO..HI", help="The sizes to list, or to search.")
@format_option("text", "json")
@spec_options
def solve_input(
    spec: str, exact: bool, same_size: bool, span: str | None, form: str, options: "Options"
) -> None:
    """Say which input sizes work.

    \b
    Examples:
      convplan solve input zoo:lenet5
      convplan solve input zoo:unet --exact --range 100..600
    """
    from convplan.network.opening import open_network
    from convplan.network.options import Choices
    from convplan.report.solutions import render_input_sizes, render_unmet_demands
    from convplan.sizes.trial import Demands
    from convplan.solve.input_sizes import input_sizes_of

    bounds = re.fullmatch(r"(\d{1,20})\.\.(\d{1,20})", span or "")
    if span is not None and not bounds:
        raise CallError(f'--range takes LO..HI, as in 1..600, not "{span}"')
    between = (int(bounds[1]), int(bounds[2])) if bounds else None
    network = open_network(spec, Choices.of(options))
    with progress_bar("Searching") as progress:
        demands = Demands(exact=exact, same_size=same_size)
        found = input_sizes_of(network, demands, between, cores(), progress)
    if form == "json":
        emit(to_json(found.to_json()))
    elif found.without_demands:
        emit(render_unmet_demands(found, exact, same_size))
    else:
        emit(render_input_sizes(found, bool(span)))
    if options.get("limits"):
        _note_ideal_figures(network)
    if found.nearest is None or (span and not all(axis.sizes for axis in found.axes)):
        raise SystemExit(1)


@command.command("batch")
@spec_argument
@click.option("--gpu-memory", required=True, metavar="SIZE", help="The card's memory, as in 8GiB.")
@format_option("text", "json")
@spec_options
def solve_batch(spec: str, gpu_memory: str, form: str, options: "Options") -> None:
    """Find the largest batch that trains on a GPU.

    \b
    Examples:
      convplan solve batch zoo:resnet50 --gpu-memory 8GiB
      convplan solve batch model.py --input 2x3x224x224 --gpu-memory 24GiB --amp
    """
    from convplan.api import solving
    from convplan.report.solutions import render_batch

    found = solving.solve_batch(spec, gpu_memory, **options)
    emit(to_json(found.to_json()) if form == "json" else render_batch(found))
    if not found:
        raise SystemExit(1)


@command.command("layer")
@click.option(
    "--from", "source", required=True, metavar="SIZE", help="The spatial size, as in 37 or 56x56."
)
@click.option("--to", "target", required=True, metavar="SIZE", help="The size to reach.")
@click.option(
    "--type",
    "kind",
    default="conv",
    help="conv (the default), depthwise_conv, conv_transpose, max_pool or avg_pool.",
)
@click.option("--kernel", type=int, help="The kernel's size, if it is known.")
@click.option("--stride", type=int, help="The stride, if it is known.")
@click.option("--padding", type=int, help="The padding at each end, if it is known.")
@click.option("--dilation", type=int, help="By default 1, and more only where needed.")
@click.option("--filters", type=click.IntRange(1), help="The filters to print; 32 by default.")
@click.option("--all", "show_all", is_flag=True, help="Print every choice, not only the first ten.")
@format_option("text", "json")
def solve_layer(
    source: str,
    target: str,
    kind: str,
    kernel: int | None,
    stride: int | None,
    padding: int | None,
    dilation: int | None,
    filters: int | None,
    show_all: bool,
    form: str,
) -> None:
    """Find a kernel, stride and padding from one size to another.

    \b
    Examples:
      convplan solve layer --from 37 --to 17
      convplan solve layer --from 63 --to 63 --kernel 7
      convplan solve layer --from 7x7 --to 14x14 --type conv_transpose
    """
    from convplan.api import solving
    from convplan.report.solutions import render_choices
    from convplan.spec.arguments import parse_shape

    choices = solving.solve_layer(
        source, target, type=kind, kernel=kernel, stride=stride, padding=padding, dilation=dilation
    )
    sizes, layout, _ = parse_shape(target)
    if len(sizes) == 3 and not layout:
        advice = "for a picture with its channels, add :HWC or :CHW to both shapes"
        echo(f"Read all three sizes as spatial; {advice}.", err=True)
    channels = sizes[layout.index("C")] if layout and "C" in layout else None
    given = {} if filters is None else {"filters": filters}
    if filters and choices and "filters" not in choices[0].layer(filters):
        raise CallError(f"{choices[0].type} has no filters; leave out --filters")
    if form == "json":
        emit(to_json([choice.to_json() | given for choice in choices]))
    elif choices:
        emit(render_choices(choices, filters or channels or 32, len(choices) if show_all else 10))
    if not choices:
        hint = "--type conv" if "transpose" in kind.lower() else "--type conv_transpose"
        if (kernel, stride, padding) != (None, None, None):
            hint = "to leave more of its settings open"
        echo(f"No {kind} takes {source} to {target}. Try {hint}.", err=True)
        raise SystemExit(1)


@command.command("fit")
@spec_argument
@click.option(
    "--vary",
    multiple=True,
    required=True,
    metavar="VAR=LO..HI[:STEP]",
    help="A var and its range, or its values: kernel=3,5,7.",
)
@click.option(
    "--maximize",
    "--maximise",
    multiple=True,
    metavar="FIGURE",
    help="The figure or varied var to make large.",
)
@click.option(
    "--minimize",
    "--minimise",
    multiple=True,
    metavar="FIGURE",
    help="The figure or varied var to make small.",
)
@click.option("--top", type=int, help="How many to list for one objective; 10 by default.")
@format_option("text", "json", follows_output=False)
@spec_options
@file_options
def solve_fit(
    spec: str,
    vary: tuple[str, ...],
    maximize: tuple[str, ...],
    minimize: tuple[str, ...],
    top: int | None,
    form: str,
    options: "Options",
    output: str | None,
    force: bool,
) -> None:
    """Find the best values of vars within limits.

    A FIGURE is params, macs, flops, weight_memory, activation_memory or receptive_field, and with
    a target flash or ram. Two objectives give the Pareto front. -o writes the winner as a spec.

    \b
    Example:
      convplan solve fit zoo:mobilenet_v2 --vary width=0.25..1:0.05 --vary resolution=96..224:32 \\
        --limit macs=150M --limit activation_memory=1MiB --maximize macs
    """
    from convplan.network.opening import open_as_spec
    from convplan.network.options import Choices
    from convplan.report.solutions import fit_summary, render_fit
    from convplan.solve.asking import fit_of
    from convplan.solve.rewriting import rewritten

    if output == "-" and form == "json":
        raise CallError("-o - and --format json both need standard output; write -o FILE")
    format_of(output, ["toml"])
    refuse_overwrite(output, force)
    grid, choices = assignments("--vary", "VAR=LO..HI[:STEP]", vary), Choices.of(options)
    if _is_rewritten(spec, output):
        network = open_as_spec(spec, choices)
        protect_inputs(output, [])  # from here on, and so its includes too
    else:
        protect_inputs(output, [spec])
        network = open_as_spec(spec, choices)
    with progress_bar("Searching") as progress:
        found = fit_of(network, grid, maximize, minimize, top, cores(), progress)
    if output != "-" and (form == "json" or found.best):
        asked = {*network.request.spec.limits, *choices.limits, *maximize, *minimize}
        if form == "json":
            emit(to_json([candidate.to_json() for candidate in found.best]))
        else:
            emit(render_fit(found, with_training="training_memory" in asked))
    echo(fit_summary(found, len(maximize + minimize)), err=form == "json" or output == "-")
    _note_ideal_figures(network)
    if not found.best:
        raise SystemExit(1)
    if output:
        text = rewritten(network, found.best[0].vars, options["limits"] or {}, output)
        # As bytes, so that the line ends stay those of the spec on every system.
        emit(text.encode(errors="backslashreplace"), output, force)
