"""ONNX's LSTM, GRU and RNN. Each packs the weights of all its directions and gates together."""

from typing import Any, NamedTuple

from convplan.geometry import Dims
from convplan.graph.builder import Weight
from convplan.graph.nodes import Value
from convplan.graph.stored import AS_IT_IS
from convplan.layers import tensors
from convplan.readers.errors import NoRule
from convplan.readers.onnx.constants import ArrayKey, Invalid, KnownTensor, RecurrentPart
from convplan.readers.onnx.operation import Operation, reads
from convplan.readers.onnx.read_weighted import TRANSPOSED
from convplan.text import dims, quoted


class OnnxCell(NamedTuple):
    type: str
    gates: Dims  # for each of the layer's gates, which of ONNX's it is
    activations: list[str]


_CELLS = {
    "LSTM": OnnxCell("lstm", gates=(0, 2, 3, 1), activations=["sigmoid", "tanh", "tanh"]),
    "GRU": OnnxCell("gru", gates=(1, 0, 2), activations=["sigmoid", "tanh"]),
    "RNN": OnnxCell("rnn", gates=(0,), activations=["tanh"]),
}
_DIRECTIONS = {"forward": 1, "reverse": 1, "bidirectional": 2}
_KERNEL, _RECURRENT_KERNEL, _BIASES, _LENGTHS, _HIDDEN, _CELL, _PEEPHOLES = range(1, 8)


@reads(
    *_CELLS,
    attributes="activations direction hidden_size layout linear_before_reset",
    outputs=3,
)
def _recurrent(op: Operation) -> list[Value | None]:
    builder, cell = op.builder, _CELLS[op.operator]
    directions, units = _check(op, cell)
    keys = _cell_keys(op, cell, directions)
    is_reversed = op.get("direction") == "reverse"
    if _batch_axis(op) == 0:
        x = builder.as_map(op.value(), channels_first=False)
    else:
        x = builder.layer("transpose", [op.value()], order=(1, 0, 2), layout="NLC")
    if is_reversed:
        x = builder.layer("flip", [x], axis=1)
    node = builder.add(
        cell.type,
        [x, *_first_states(op)],
        op.name,
        class_name=op.place.class_name,
        units=units,
        bidirectional=directions == 2,
        bias=op.has(_BIASES),
        in_channels=op.dims(_KERNEL)[2],
        weights=_weights(op, cell, directions, units),
        **keys,
    )
    results: list[Value | None] = [None] * len(op.node.output)
    if op.gives(0):
        y = node.output
        if is_reversed:
            y = builder.layer("flip", [y], axis=1)
        y = builder.reshaped(y, (0, 0, directions, units))
        results[0] = _with_batch_moved(op, y, order=(1, 2, 0, 3))
    for position in filter(op.gives, range(1, len(node.outputs))):
        y = builder.reshaped(node.outputs[position], (0, directions, units))
        results[position] = _with_batch_moved(op, y, order=(1, 0, 2))
    return results


def _batch_axis(op: Operation) -> int:
    return 0 if op.get("layout") else 1


def _with_batch_moved(op: Operation, x: Value, order: Dims) -> Value:
    """A layer has its batch first, so nothing moves where the operator has too."""
    if _batch_axis(op) == 0:
        return x
    return op.builder.layer("transpose", [x], order=order)


def _check(op: Operation, cell: OnnxCell) -> tuple[int, int]:
    """The numbers of directions and of units, once the inputs are seen to agree on them."""
    if op.get("direction") not in _DIRECTIONS or op.rank != 3:
        raise Invalid(f"it has the direction {quoted(op.get('direction'))} on {dims(op.dims())}")
    directions = _DIRECTIONS[op.get("direction")]
    units = op.get("hidden_size", op.dims(_RECURRENT_KERNEL)[-1])
    rows = len(cell.gates) * units
    needed = {
        _KERNEL: (directions, rows, op.dims(_KERNEL)[-1]),
        _RECURRENT_KERNEL: (directions, rows, units),
        _BIASES: (directions, 2 * rows),
    }
    for position, shape in needed.items():
        if op.has(position) and op.dims(position) != shape:
            raise Invalid(f"it has an array of {dims(op.dims(position))} for {dims(shape)}")
    _check_states(op, directions, units)
    if op.has(_PEEPHOLES):
        raise NoRule("it has peepholes")
    if op.has(_LENGTHS):
        steps = op.builder.sizes(op.tensor(0))[1 - _batch_axis(op)]
        if any(length != steps for length in op.numbers(_LENGTHS) or ()):
            raise NoRule("its sequences have lengths of their own")
    return directions, units


def _check_states(op: Operation, directions: int, units: int) -> None:
    """States of zeros become no inputs of the layer, so it is not left to check them."""
    batch_axis = _batch_axis(op)
    for position in filter(op.has, (_HIDDEN, _CELL)):
        sizes = list(op.dims(position))
        batch = sizes.pop(batch_axis)
        is_for_batch = batch in (op.dims()[batch_axis], op.builder.fixed.batch)
        if sizes != [directions, units] or not is_for_batch:
            raise Invalid(f"it starts from a state of {dims(op.dims(position))}")
        if isinstance(op.tensor(position), KnownTensor) and op.builder.fixed.batch is None:
            op.builder.size(op.value(), batch_axis).pinned()


def _cell_keys(op: Operation, cell: OnnxCell, directions: int) -> dict[str, Any]:
    usual = cell.activations * directions
    given = [name.lower() for name in op.get("activations", usual)][: len(usual)]
    if cell.type == "rnn" and given == ["relu"] * directions:
        return {"nonlinearity": "relu"}
    if given != usual:
        raise NoRule("it has activations of its own")
    if cell.type == "gru":
        return {"reset_after": bool(op.get("linear_before_reset"))}
    return {}


def _first_states(op: Operation) -> list[Value]:
    """The states to start from, each with its directions side by side. None where all are 0."""
    positions = (_HIDDEN, _CELL) if op.operator == "LSTM" else (_HIDDEN,)
    given = [position for position in positions if op.has(position)]
    if all(_is_zero(op, position) for position in given):
        return []
    states = {}
    for position in given:
        state = _with_batch_moved(op, op.value(position), order=(1, 0, 2))
        states[position] = op.builder.reshaped(state, (0, -1))
    if len(states) < len(positions):
        (other,) = states.values()
        zeros = op.builder.filled(op.builder.sizes(other), 0, other.dtype)
        return [states.get(position, zeros) for position in positions]
    return list(states.values())


def _is_zero(op: Operation, position: int) -> bool:
    state = op.tensor(position)
    if isinstance(state, KnownTensor):
        return state.is_all(0)
    # For a dynamic batch, exporters stretch a 0 and then cut out each layer's part.
    node = state.producer
    while node.type in ("expand", "slice", "split", "view"):
        node = node.inputs[0].producer
    is_computed = node.computed is not None and "values" in node.computed.settings
    return isinstance(node.layer, tensors.Constant) and node.layer.values == 0 and not is_computed


def _weights(op: Operation, cell: OnnxCell, directions: int, units: int) -> dict[str, Weight]:
    # ONNX lays the recurrent biases behind the others.
    later_gates = tuple(len(cell.gates) + gate for gate in cell.gates)
    weights = {}
    for direction, prefix in enumerate(("", "backward_")[:directions]):
        part = RecurrentPart(direction, cell.gates, units)
        weights[f"{prefix}kernel"] = _piece(op, _KERNEL, part)
        weights[f"{prefix}recurrent_kernel"] = _piece(op, _RECURRENT_KERNEL, part)
        if op.has(_BIASES):
            weights[f"{prefix}bias"] = _piece(op, _BIASES, part)
            later = part._replace(blocks=later_gates)
            weights[f"{prefix}recurrent_bias"] = _piece(op, _BIASES, later)
    return weights


def _piece(op: Operation, position: int, part: RecurrentPart) -> Weight:
    packed, columns = op.tensor(position), op.dims(position)[2:]
    shape = (len(part.blocks) * part.units, *columns)
    arrangement = TRANSPOSED if columns else AS_IT_IS
    if isinstance(packed, KnownTensor) and packed.stored and packed.arrangement.order is None:
        stored = packed.stored
        if stored.dims == packed.dims and isinstance(stored.key, ArrayKey):
            return Weight(
                stored._replace(key=stored.key._replace(part=part), dims=shape), arrangement
            )
    builder, blocks_each = op.builder, op.dims(position)[1] // part.units
    blocks = builder.reshaped(op.value(position), (-1, part.units, *columns))
    index = [part.direction * blocks_each + block for block in part.blocks]
    picked = builder.layer("gather", [blocks], axis=0, index=index)
    return Weight(builder.reshaped(picked, shape), arrangement)
