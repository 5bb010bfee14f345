"""TensorFlow Lite for Microcontrollers: `flash` is the .tflite file, and `ram` is the arena."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from convplan.diagnostics import Diagnostic
from convplan.dtypes import BYTES_PER_VALUE
from convplan.graph.dtypes import assign_dtypes
from convplan.graph.graph import Graph
from convplan.graph.nodes import shape_of
from convplan.targets import Footprint, Share, Unfit, check_each, refusal
from convplan.targets.tflite_micro.arena import ALIGNMENT, Head, lay_out_head, lay_out_tail
from convplan.targets.tflite_micro.flash import file_shares, flash_shares
from convplan.targets.tflite_micro.kernels import channel_tables, check_kernel
from convplan.targets.tflite_micro.program import Compiled, InKeras, Operator, Program, Tensor

if TYPE_CHECKING:
    from convplan.targets.tflite_micro.convert import Converted

_COPIES = {
    **dict.fromkeys(
        ("PAD", "PADV2", "MIRROR_PAD"),
        'is a padded copy; use padding = "same" or "valid", which need none',
    ),
    **dict.fromkeys(
        ("HARD_SWISH", "LEAKY_RELU", "PRELU", "LOGISTIC", "TANH"),
        "needs a tensor of its own; relu and relu6 are fused, and need none",
    ),
    "TRANSPOSE": "is a transposed copy; a channels-last network needs none",
    "TRANSPOSE_CONV": "sums in 32 bits; an upsample and a conv need no such scratch space",
}


def footprint(graph: Graph) -> Footprint:
    compiled = graph.compiled
    if isinstance(compiled, Compiled) and compiled.dtype == graph.dtype:
        return _of_file(compiled)
    if isinstance(compiled, InKeras):
        return _of_keras(compiled, graph.dtype)
    return _of_layers(graph)


def least_ram(graph: Graph) -> int:
    """The arena holds the tables of all convolutions, and all that one of them reads and writes."""
    assign_dtypes(graph)
    needed, tensors, tables = {y.producer for y in graph.outputs.values()}, 0, 0
    for node in reversed(graph.nodes):
        if node not in needed:
            continue
        needed.update(x.producer for x in node.inputs)
        if node.type in ("conv", "depthwise_conv") and not node.inputs[0].is_stored:
            ends = (node.inputs[0], node.output)
            held = sum(shape_of(x).size * BYTES_PER_VALUE[x.dtype] for x in ends)
            tensors = max(tensors, held)
            tables += sum(channel_tables(shape_of(node.output).channels))
    return tensors + tables


def _of_file(compiled: Compiled) -> Footprint:
    program = compiled.program
    check_each(program.operators, check_kernel)
    if compiled.has_own_layout:
        message = "has a layout of the arena in its metadata, which convplan does not read"
        raise refusal(None, "no-device-figure", message, "check the file from before that step")
    found = _footprint(program, lay_out_head(program), file_shares(program, compiled.file_bytes))
    if found.starting_ram <= found.ram:
        return found
    message = f"the runtime keeps {found.ram:,} bytes, but needs {found.starting_ram:,} to start"
    help = "give it an arena of that size; a limit on ram is held to it"
    note = Diagnostic("device-note", message, help=help, severity="note")
    return found._replace(notes=lambda: (note,))


def _of_layers(graph: Graph) -> Footprint:
    """What the network's export to Keras needs."""
    from convplan.targets.tflite_micro.convert import check_layers, convert

    check_layers(graph)
    found = _of_converted(convert(graph))
    return found._replace(notes=lambda: _notes_by_hand(graph, found.ram))


def _of_keras(model: InKeras, dtype: str) -> Footprint:
    """What a Keras model needs as it stands."""
    from convplan.passes.rewriter import Rewriter
    from convplan.targets.tflite_micro.convert import check_layers
    from convplan.targets.tflite_micro.keras_models import FIX_THE_BATCH, convert_keras, is_dilated

    layers = Rewriter(model.layers, []).run()  # a copy, which may get another type
    layers.dtype = dtype
    assign_dtypes(layers)
    check_layers(layers)
    found = _of_converted(convert_keras(layers, model.has_free_batch))
    if not model.has_free_batch:
        return found
    notes = []
    if dilated := next(filter(is_dilated, layers.nodes), None):
        message = f"{dilated.name} is dilated, and so gives wrong values at a free batch size"
        notes.append(Diagnostic("device-note", message, help=FIX_THE_BATCH, severity="note"))
    saved = found.ram - _of_converted(convert_keras(layers, has_free_batch=False)).ram
    if saved > 0:
        message = f"a fixed batch size of 1 would save {saved:,} bytes of ram"
        notes.append(Diagnostic("device-note", message, help=FIX_THE_BATCH, severity="note"))
        advice = f"{FIX_THE_BATCH}, which saves {saved:,} bytes; beyond that, {found.ram_advice}"
        found = found._replace(ram_advice=advice)
    return found._replace(notes=lambda: tuple(notes))


def _of_converted(converted: "Converted") -> Footprint:
    from convplan.targets.tflite_micro.orders import exported_programs

    orders = list(exported_programs(converted))
    check_each(orders[0].operators, check_kernel)
    return _of_worst(orders)


def _notes_by_hand(graph: Graph, exported_ram: int) -> tuple[Diagnostic, ...]:
    """A note where the same network may need more if it is not exported, but written by hand."""
    from convplan.targets.tflite_micro.convert import convert, pads_itself_by_hand
    from convplan.targets.tflite_micro.orders import any_programs

    try:
        ram = _of_worst(any_programs(convert(graph, pads_itself_by_hand))).ram
    except Unfit:  # it can't be written in that way
        ram = _of_worst(any_programs(convert(graph))).ram
    if ram <= exported_ram + ALIGNMENT:
        return ()
    message = f"ram is that of the export to Keras; written by hand, it may be {ram:,}"
    help = (
        "keep the export's padding and its layers' names, by which the converter orders branches, "
        "or check the .tflite file"
    )
    return (Diagnostic("device-note", message, help=help, severity="note"),)


def _of_worst(orders: Iterable[Program]) -> Footprint:
    heads = ((program, lay_out_head(program)) for program in orders)
    program, head = max(heads, key=lambda pair: pair[1].bytes)
    return _with_room_to_start(_footprint(program, head, flash_shares(program)))


def _footprint(program: Program, head: Head, flash: tuple[Share, ...]) -> Footprint:
    tail = lay_out_tail(program)
    makers = {y: operator for operator in program.operators for y in operator.outputs}
    tensors = [buffer.tensor for buffer in head.alive if buffer.tensor]
    ram = [Share(b.tensor.name, b.bytes) for b in head.alive if b.tensor]
    ram.append(Share("scratch space", sum(b.bytes for b in head.alive if not b.tensor)))
    ram.append(Share("gaps", head.bytes - sum(share.bytes for share in ram)))
    ram.append(Share("bookkeeping", tail.bytes))
    return Footprint(
        flash=sum(share.bytes for share in flash),
        ram=head.bytes + tail.bytes,
        flash_shares=tuple(share for share in flash if share.bytes),
        ram_shares=tuple(share for share in ram if share.bytes),
        peak_layer=head.peak_layer,
        ram_advice=_advice(tensors, makers, is_mostly_tail=tail.bytes > head.bytes),
        starting_ram=tail.starting_bytes,
    )


def _with_room_to_start(found: Footprint) -> Footprint:
    """With room for the tail to align otherwise, as it does in another order of operators."""
    ram = max(found.ram, found.starting_ram) + 2 * ALIGNMENT
    *tensors, bookkeeping = found.ram_shares
    bookkeeping = bookkeeping._replace(bytes=bookkeeping.bytes + ram - found.ram)
    return found._replace(ram=ram, ram_shares=(*tensors, bookkeeping))


def _advice(tensors: list[Tensor], makers: dict[Tensor, Operator], is_mostly_tail: bool) -> str:
    if is_mostly_tail:
        return "most of it is bookkeeping, which grows with the layers and their channels"
    for x in tensors:
        if x in makers and makers[x].code in _COPIES:
            return f"{x.name} {_COPIES[makers[x].code]}"
    if any(x.dtype == "float32" for x in tensors):
        return "int8 takes a quarter of the room of float32"
    return "use fewer channels there, an earlier stride or a smaller input"
