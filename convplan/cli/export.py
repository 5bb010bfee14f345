"""`convplan export`"""

import sys
from typing import TYPE_CHECKING

import click

from convplan.cli.formats import format_of
from convplan.cli.options import output_options, spec_argument, spec_options
from convplan.cli.output import emit, is_terminal
from convplan.diagnostics import CallError

if TYPE_CHECKING:
    from convplan.network.options import Options


@click.command("export")
@spec_argument
@click.option(
    "--to",
    "framework",
    type=click.Choice(["torch", "keras", "onnx"], case_sensitive=False),
    required=True,
    help="The framework.",
)
@spec_options
@output_options
def command(spec: str, framework: str, options: "Options", output: str | None, force: bool) -> None:
    """Write a spec as PyTorch or Keras source, or as an ONNX model.

    The source has a function build(), and writing it needs no framework. The ONNX model has random
    weights. PyTorch and ONNX take channels first and Keras channels last, behind a batch axis.

    \b
    Examples:
      convplan export zoo:resnet18 --to torch --set classes=10 -o resnet.py
      convplan export zoo:unet --to onnx -o unet.onnx
    """
    from convplan.api.exporting import export

    if framework == "onnx" and output in (None, "-") and is_terminal(sys.stdout):
        raise CallError("an ONNX model is binary; write it to a file with -o FILE")
    if framework != "onnx" and (output or "").lower().endswith((".keras", ".h5", ".pt", ".onnx")):
        raise CallError(f"--to {framework} writes Python source, not a model file; use -o NAME.py")
    format_of(output, ["onnx" if framework == "onnx" else "python"])
    emit(export(spec, framework, **options), output, force)
