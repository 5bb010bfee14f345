"""The inputs of an ONNX graph: their sizes, and which of their axes holds the channels."""

from collections import deque
from collections.abc import Mapping, Sequence

from onnx import NodeProto, ValueInfoProto

from convplan.diagnostics import CallError
from convplan.geometry import MAX_SIZE, layout_for
from convplan.readers.errors import Damaged
from convplan.readers.inputs import GivenInputs, ModelInput
from convplan.readers.onnx.constants import KnownTensor, is_float
from convplan.readers.onnx.survey import Survey
from convplan.text import count, dims, quoted

Axes = tuple[int | None, ...]
"""For each axis of a tensor, which axis of the input it is, if any."""

_CHANNELS_FIRST = (
    "Conv", "ConvTranspose", "QLinearConv", "ConvInteger", "MaxPool", "AveragePool",
    "GlobalAveragePool", "GlobalMaxPool", "BatchNormalization", "InstanceNormalization",
    "GroupNormalization", "LRN", "DepthToSpace", "SpaceToDepth",
)  # fmt: skip
_CHANNELS_LAST = ("MatMul", "LayerNormalization", "LSTM", "GRU", "RNN")
_KEEP_AXES = (
    "Cast", "Identity", "Add", "Sub", "Mul", "Div", "Clip", "Pad", "Resize", "Slice", "Concat",
    "QuantizeLinear", "DequantizeLinear", "Relu", "Log", "Dropout",
)  # fmt: skip


def declared_sizes(info: ValueInfoProto, named: Mapping[str, int]) -> list[int | None] | None:
    """None for a size that is left open, or for all where even the rank is."""
    tensor = info.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    sizes: list[int | None] = []
    for axis in tensor.shape.dim:
        if axis.dim_value > 0:
            sizes.append(axis.dim_value)
        else:
            sizes.append(named.get(axis.dim_param))
    return sizes


class InputReader:
    """Works out each input in turn. A size that has a name is the same in all of them."""

    def __init__(self, survey: Survey, constants: Mapping[str, KnownTensor], given: GivenInputs):
        self.survey = survey
        self.constants = constants
        self.given = given
        self.named_sizes: dict[str, int] = {}
        self.are_as_declared = True
        """False once the caller has changed a size that the file fixes."""

    def read(self, info: ValueInfoProto, is_first: bool) -> ModelInput:
        sizes, given = declared_sizes(info, self.named_sizes), self.given.of(info.name, is_first)
        if sizes is None:
            if given is None:
                message = f"the input {quoted(info.name)} has no shape; give it with --input"
                raise CallError(message)
            return self.given.called_with(given)
        if any(size and size > MAX_SIZE for size in sizes):
            raise Damaged(f"the input {quoted(info.name)} has a size above 2^40")
        found = self.given.declared(info.name, is_first, sizes, self._layout(info, sizes))
        if len(found.dims) != len(sizes):
            raise CallError(
                f"the input {quoted(info.name)} has {count(len(sizes), 'axis', 'axes')} "
                f"({dims(size or '?' for size in sizes)}), but was given {dims(found.dims)}"
            )
        for axis, size in zip(info.type.tensor_type.shape.dim, found.dims, strict=True):
            if axis.dim_param.isidentifier():
                self.named_sizes.setdefault(axis.dim_param, size)
            if axis.dim_value > 0 and axis.dim_value != size:
                self.are_as_declared = False
        return found

    def _layout(self, info: ValueInfoProto, sizes: Sequence[int | None]) -> str:
        rank, uses = len(sizes), self.survey.uses[info.name]
        if not 2 <= rank <= 5:
            return ""
        are_ids = any(use.node.op_type == "Gather" and use.position == 1 for use in uses)
        if rank == 2 and (are_ids or not is_float(info.type.tensor_type.elem_type)):
            return "NL"
        if are_ids or any(use.node.op_type in ("LSTM", "GRU", "RNN") for use in uses):
            return ""  # a recurrent operator has the batch second
        is_last = self._channel_axis(info.name, sizes) == rank - 1
        return "N" + layout_for(rank - 1, first=not is_last)

    def _channel_axis(self, name: str, sizes: Sequence[int | None]) -> int | None:
        """Follow the input's axes to the nearest operator that says which holds the channels."""
        last = len(sizes) - 1
        start: Axes = tuple(range(len(sizes)))
        waiting, seen = deque([(name, start)]), {name}
        while waiting:
            tensor, axes = waiting.popleft()
            for node, position in self.survey.uses[tensor]:
                if node.op_type in _CHANNELS_FIRST and position == 0 and len(axes) > 1:
                    return axes[1]
                if node.op_type in _CHANNELS_LAST and position == 0:
                    return axes[-1]
                # Converters move a single channel by a mere reshape.
                if node.op_type == "Reshape" and sizes[last] == 1 and sizes[1] != 1:
                    return last
                moved = self._moved(node, axes)
                if moved and node.output and node.output[0] not in seen:
                    seen.add(node.output[0])
                    waiting.append((node.output[0], moved))
        return None

    def _moved(self, node: NodeProto, axes: Axes) -> Axes | None:
        if node.op_type in _KEEP_AXES:
            return axes
        listed = next((list(attribute.ints) for attribute in node.attribute), [])
        if node.op_type == "Transpose" and sorted(listed) == list(range(len(axes))):
            return tuple(axes[axis] for axis in listed)
        if node.op_type != "Unsqueeze":
            return None
        if len(node.input) > 1 and node.input[1] in self.constants:
            added = self.constants[node.input[1]]
            if not added.is_known:
                return None
            listed = added.numbers
        if not listed:
            return None
        widened = list(axes)
        for axis in sorted(int(axis) % (len(axes) + len(listed)) for axis in listed):
            widened.insert(axis, None)
        return tuple(widened)
