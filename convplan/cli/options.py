"""Options that several commands share."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from convplan.cli.formats import format_of
from convplan.cli.output import protect_inputs, refuse_overwrite
from convplan.network.words import assignments, input_shapes, model_arguments

if TYPE_CHECKING:
    from convplan.network.options import Options

Command = Callable[..., None]
Decorator = Callable[[Command], Command]
SCRIPT_ARGUMENTS = "convplan.argv"
"""The key under which click's context has the words after `--`."""


def script_arguments() -> list[str]:
    return list(click.get_current_context().meta.get(SCRIPT_ARGUMENTS, ()))


limit_option = click.option(
    "--limit", "limits", multiple=True, metavar="FIGURE=VALUE", help="Set a limit, as in macs=300M."
)


target_option = click.option(
    "--target", metavar="NAME", help="Add the figures flash and ram on a device: tflite-micro."
)


argument_option = click.option(
    "--arg",
    "arguments",
    multiple=True,
    metavar="NAME=VALUE",
    help="An argument for the class or function of a model in Python.",
)


unguarded_option = click.option(
    "--unguarded", is_flag=True, help="Let a model's Python change files and start programs."
)


def spec_options(command: Command) -> Command:
    """Add --input, --set, --limit and the other changes to a spec. They arrive as `options`."""

    @click.option(
        "--input",
        "inputs",
        multiple=True,
        metavar="[NAME=]SHAPE",
        help="The input's shape, as in 320x320x3 or 8x512:int64.",
    )
    @click.option("--batch", type=int, help="The batch size.")
    @click.option("--dtype", metavar="TYPE", help="The type of the values, in place of the spec's.")
    @click.option("--variant", metavar="NAME", help="One of the spec's variants.")
    @click.option("--set", "variables", multiple=True, metavar="VAR=VALUE", help="Set a var.")
    @target_option
    @argument_option
    @unguarded_option
    @limit_option
    @click.option("--optimizer", metavar="NAME", help="For training: adam, momentum or sgd.")
    @click.option("--amp/--no-amp", default=None, help="Train in mixed precision.")
    @click.option("--freeze", multiple=True, metavar="NAME", help="A layer or block not to train.")
    @functools.wraps(command)
    def with_options(
        inputs: tuple[str, ...],
        batch: int | None,
        dtype: str | None,
        target: str | None,
        variant: str | None,
        variables: tuple[str, ...],
        arguments: tuple[str, ...],
        unguarded: bool,
        limits: tuple[str, ...],
        optimizer: str | None,
        amp: bool | None,
        freeze: tuple[str, ...],
        **rest: Any,
    ) -> None:
        from convplan.spec.arguments import parse_value

        values = assignments("--set", "VAR=VALUE", variables)
        options: Options = {
            "input": input_shapes(inputs),
            "batch": batch,
            "dtype": dtype,
            "target": target,
            "variant": variant,
            "vars": {name: parse_value(value) for name, value in values.items()},
            "arguments": model_arguments(arguments),
            "unguarded": unguarded,
            "limits": assignments("--limit", "FIGURE=VALUE", limits),
            "optimizer": optimizer,
            "amp": amp,
            "freeze": freeze,
            "argv": script_arguments(),
        }
        command(options=options, **rest)

    return with_options


def model_options(command: Command) -> Command:
    """Add --expect and --train to the `options` that `spec_options` gives."""

    @click.option("--expect", metavar="SHAPE", help="The shape that the first output must have.")
    @click.option("--train", is_flag=True, help="Read a model in Python in training mode.")
    @functools.wraps(command)
    def with_options(options: "Options", expect: str | None, train: bool, **rest: Any) -> None:
        command(options=options | {"expect": expect, "train": train}, **rest)

    return with_options


def file_options(command: Command) -> Command:
    """Add -o and --force, which reach the command as `output` and `force`."""
    force = click.option("--force", is_flag=True, help="Replace the file if it exists.")
    path = click.Path(readable=False)
    output = click.option("-o", "--output", type=path, metavar="FILE", help="Write to this file.")
    return output(force(command))


def output_options(command: Command) -> Command:
    """Add `file_options`, and refuse before any work a file that must not be replaced."""

    @functools.wraps(command)
    def with_output(output: str | None, force: bool, **rest: Any) -> None:
        protect_inputs(output, _path_arguments(click.get_current_context()))
        refuse_overwrite(output, force)
        command(output=output, force=force, **rest)

    return file_options(with_output)


def _path_arguments(ctx: click.Context) -> list[str]:
    paths: list[str] = []
    for param in ctx.command.params:
        if isinstance(param, click.Argument) and isinstance(param.type, click.Path):
            value = ctx.params[param.name or ""]
            paths += [value] if isinstance(value, str) else value or []
    return paths


def format_option(*formats: str, follows_output: bool = True) -> Decorator:
    """Add --format, which reaches the command as `form`.

    Without it the extension of -o decides, if `follows_output`, and else the first format.
    """

    def decorate(command: Command) -> Command:
        @click.option(
            "--format",
            "form",
            type=click.Choice(formats, case_sensitive=False),
            help=f"The output format; {formats[0]} by default.",
        )
        @functools.wraps(command)
        def with_format(form: str | None, **rest: Any) -> None:
            if form is None and follows_output:
                form = format_of(rest.get("output"), formats)
            command(form=form or formats[0], **rest)

        return with_format

    return decorate


SPEC_PATH = click.Path(readable=False, allow_dash=True)
spec_argument = click.argument("spec", type=SPEC_PATH)
depth_option = click.option(
    "--depth",
    type=click.IntRange(0),
    metavar="N",
    help="Open N levels of blocks. By default, as many as fit a screen.",
)
columns_option = click.option(
    "--columns",
    metavar="A,B,…",
    help="Columns to show: type, class, from, shape, layout, dtype, weights, params, param_share, "
    "trainable_params, buffers, macs, share, flops, activation_bytes, live_bytes, kept_bytes, "
    "receptive_field, stride, or all.",
)
