"""`convplan import`"""

import click

from convplan.cli.formats import format_of
from convplan.cli.options import argument_option, output_options, script_arguments, unguarded_option
from convplan.cli.output import echo, emit
from convplan.network.words import input_shapes, model_arguments
from convplan.text import count, printable


@click.command("import")
@click.argument("source", type=click.Path(readable=False))
@click.option(
    "--input",
    "inputs",
    multiple=True,
    metavar="[NAME=]SHAPE[:LAYOUT]",
    help="The input's shape. PyTorch needs it, and so does a file with dynamic sizes.",
)
@click.option("--batch", type=int, metavar="N", help="The batch size.")
@argument_option
@unguarded_option
@output_options
def command(
    source: str,
    inputs: tuple[str, ...],
    batch: int | None,
    arguments: tuple[str, ...],
    unguarded: bool,
    output: str | None,
    force: bool,
) -> None:
    """Write the spec of a PyTorch, Keras, ONNX or TFLite model.

    SOURCE is an .onnx, .keras, .h5 or .tflite file, or a Keras config's .json, and these are read
    as data. It may also be file.py:NAME or package.module:NAME, which names a class, a function
    or an instance. That code is run, so name only code that you trust.

    \b
    Examples:
      convplan import model.onnx -o model.toml
      convplan import torchvision.models:resnet50 --input 3x224x224:CHW
      convplan import my_net.py:Net --arg classes=10 --input 1x28x28:CHW
    """
    from convplan.api.importing import import_model
    from convplan.api.planning import check
    from convplan.spec.write import to_toml

    format_of(output, ["toml"])
    given = model_arguments(arguments)
    sizes, argv = input_shapes(inputs), script_arguments()
    spec = import_model(source, sizes, given, batch, unguarded=unguarded, argv=argv)
    emit(to_toml(spec), output, force)
    if "description" in spec:
        echo(f"note: {printable(spec['description'])}", err=True)
    if errors := sum(found.severity == "error" for found in check(spec).diagnostics):
        echo(f"the model has {count(errors, 'error')}, which `convplan check` explains", err=True)
