"""Each layer as statements of PyTorch code: a module and its call, a function, or a tensor."""

from collections.abc import Hashable
from typing import NamedTuple

from convplan.graph.nodes import Node
from convplan.layers.attention import Attention
from convplan.layers.recurrent import Recurrent
from convplan.layers.tensors import Constant, Held
from convplan.writers import lowering
from convplan.writers.source import Arg, Code, Placeholder, WrittenCall, bare, call
from convplan.writers.torch.write_functions import function
from convplan.writers.torch.write_layers import module

BUFFER = "self.register_buffer"


class Statement(NamedTuple):
    call: WrittenCall  # a function of the operands, or the constructor of a module or a tensor
    operands: tuple[Hashable, ...]
    results: tuple[Hashable, ...]
    role: str = ""  # what its name adds to the layer's
    arguments: tuple[Arg, ...] = ()  # of the module's call, where those are not just the operands
    unpacking: str = ""  # how the results stand in what it returns, such as "{}, _"
    runs: bool = True  # if not, it stands in `__init__` alone


def statements(node: Node) -> list[Statement]:
    """The first is the layer's own. Any others are left out if nothing reads their result."""
    layer, operands = node.layer, tuple(lowering.operands(node))
    if isinstance(layer, Held):
        return [Statement(_stored(node, layer), (), node.outputs, runs=False)]
    own = Statement(module(node) or function(node), operands, node.outputs)
    if isinstance(layer, Recurrent):
        return _recurrent(node, layer, own)
    if isinstance(layer, Attention):
        memory = Placeholder(len(operands) - 1)
        arguments = call("", Placeholder(0), memory, memory, Arg("need_weights", False)).args
        return [own._replace(arguments=arguments, unpacking="{}, _")]
    return [own]


def _stored(node: Node, layer: Held) -> WrittenCall:
    shape, dtype = bare("shape", layer.shape), node.output.dtype
    typed = Arg("dtype", Code(f"torch.{dtype}"), "torch.float32")
    if isinstance(layer, Constant) and layer.values is not None:
        values = lowering.typed_values(layer.values, dtype)
        if isinstance(values, tuple):
            tensor = call("torch.tensor", values, typed)
            if len(layer.shape) != 1:
                tensor = call("torch.reshape", tensor, shape)
        else:
            tensor = call("torch.full", shape, bare("value", values), typed)
        return call(BUFFER, tensor, Arg("persistent", False))
    first = lowering.first_values(node, "value")
    if first.deviation:
        deviation = bare("deviation", float(f"{first.deviation:.2g}"))
        tensor = call("{} * {}", deviation, call("torch.randn", shape))
    elif first.constant:
        tensor = call("torch.full", shape, bare("value", first.constant))
    else:
        tensor = call("torch.zeros", shape, typed)
    if node.type == "parameter":
        return call("nn.Parameter", tensor)
    return call(BUFFER, tensor)


def _recurrent(node: Node, layer: Recurrent, own: Statement) -> list[Statement]:
    """PyTorch stacks the states of the two directions, which a spec has side by side."""
    sequence, *states = node.outputs
    stacked = [(node, name) for name in layer.states]
    starts = [
        call("by_direction", Placeholder(number), len(layer.directions))
        for number in range(1, len(own.operands))
    ]
    if len(starts) == 2:
        starts = [call("()", *starts)]
    every_step: Hashable = sequence if layer.sequences else (node, "sequence")
    unpacking = "{}, ({}, {})" if len(states) == 2 else "{}, {}"
    own = own._replace(
        results=(every_step, *stacked),
        arguments=call("", Placeholder(0), *starts).args,
        unpacking=unpacking,
    )
    flat = call("side_by_side", Placeholder(0))
    others = [
        Statement(flat, (raw,), (state,), state.port)
        for raw, state in zip(stacked, states, strict=True)
    ]
    if not layer.sequences:
        others.append(Statement(flat, (stacked[0],), (sequence,), "last"))
    return [own, *others]
