"""TensorFlow Lite for Microcontrollers: `flash` is the .tflite file, and `ram` is the arena."""

from collections.abc import Iterator

from convplan.diagnostics import Diagnostic
from convplan.graph.graph import Graph
from convplan.targets import Footprint, Share, Unfit, refusal
from convplan.targets.tflite_micro.arena import ALIGNMENT, Head, lay_out_head, lay_out_tail
from convplan.targets.tflite_micro.flash import file_shares, flash_shares
from convplan.targets.tflite_micro.kernels import check_kernel
from convplan.targets.tflite_micro.program import Compiled, Operator, Program, Tensor

_COPIES = {
    "PAD": 'is a padded copy; use padding = "same" or "valid", which need none',
    "PADV2": 'is a padded copy; use padding = "same" or "valid", which need none',
    "HARD_SWISH": "needs a tensor of its own; relu and relu6 are fused, and need none",
    "LEAKY_RELU": "needs a tensor of its own; relu and relu6 are fused, and need none",
    "PRELU": "needs a tensor of its own; relu and relu6 are fused, and need none",
    "LOGISTIC": "needs a tensor of its own; relu and relu6 are fused, and need none",
    "TANH": "needs a tensor of its own; relu and relu6 are fused, and need none",
    "TRANSPOSE": "is a transposed copy; a channels-last network needs none",
    "TRANSPOSE_CONV": "sums in 32 bits; an upsample and a conv need no such scratch space",
}


def footprint(graph: Graph) -> Footprint:
    compiled = graph.compiled
    if isinstance(compiled, Compiled) and compiled.dtype == graph.dtype:
        return _of_file(compiled)
    return _of_layers(graph)


def _of_file(compiled: Compiled) -> Footprint:
    program = compiled.program
    _check_kernels(program)
    if compiled.has_own_layout:
        message = "has a layout of the arena in its metadata, which convplan does not read"
        raise refusal(None, "no-device-figure", message, "check the file from before that step")
    found = _footprint(program, lay_out_head(program), file_shares(program, compiled.file_bytes))
    if found.starting_ram <= found.ram:
        return found
    message = f"the runtime keeps {found.ram:,} bytes, but needs {found.starting_ram:,} to start"
    help = "give it an arena of that size; a limit on ram is held to it"
    return found._replace(notes=(Diagnostic("device-note", message, help=help, severity="note"),))


def _of_layers(graph: Graph) -> Footprint:
    """The most that the network needs, however it is written in Keras."""
    from convplan.targets.tflite_micro.convert import check_layers, convert, styles_that_differ
    from convplan.targets.tflite_micro.orders import programs

    check_layers(graph)
    candidates = []
    for style in styles_that_differ(graph):
        orders = list(programs(convert(graph, style)))
        _check_kernels(orders[0])
        heads = [(program, lay_out_head(program)) for program in orders]
        program, head = max(heads, key=lambda pair: pair[1].bytes)
        candidates.append(_with_room_to_start(_footprint(program, head, flash_shares(program))))
    largest_file = max(candidates, key=lambda found: found.flash)
    return max(candidates, key=lambda found: found.ram)._replace(
        flash=largest_file.flash,
        flash_shares=largest_file.flash_shares,
        notes=tuple(_notes(graph)),
    )


def _check_kernels(program: Program) -> None:
    findings: list[Diagnostic] = []
    for operator in program.operators:
        try:
            check_kernel(operator)
        except Unfit as unfit:
            findings += unfit.findings
    if findings:
        raise Unfit(*dict.fromkeys(findings))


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
        peak_layer=head.peak.node.name if head.peak and head.peak.node else None,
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


def _notes(graph: Graph) -> Iterator[Diagnostic]:
    for node in graph.nodes:
        if node.type == "upsample" and getattr(node.layer, "mode", "") == "nearest":
            message = "is counted as RESIZE_NEAREST_NEIGHBOR"
            help = (
                'build it with Resizing(interpolation="nearest"): Keras 3\'s UpSampling2D '
                "becomes TILE, for which TFLite Micro has no kernel"
            )
            yield node.finding("device-note", message, "type", help, severity="note")
            return
