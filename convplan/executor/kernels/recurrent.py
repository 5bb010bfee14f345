"""Recurrent layers. Their gates lie side by side in PyTorch's order."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from convplan.executor.kernels.base import Array, ArraySpec, Fork, Weights, kernel
from convplan.executor.kernels.windows import TILE
from convplan.layers.recurrent import Gru, Recurrent, Rnn

_GATES = {"lstm": 4, "gru": 3, "rnn": 1}
_STATES = {"lstm": 2, "gru": 1, "rnn": 1}


class Direction(NamedTuple):
    """The weights of one direction. A bias that the layer lacks is zero."""

    kernel: Array
    recurrent_kernel: Array
    bias: Array
    recurrent_bias: Array


def _direction(layer: Recurrent, channels: int, weights: Weights, prefix: str) -> Direction:
    width, bound = _GATES[layer.type] * layer.units, layer.units**-0.5

    def array(name: str, *shape: int) -> Array:
        return weights(prefix + name, shape, -bound, bound)

    matrices = array("kernel", channels, width), array("recurrent_kernel", layer.units, width)
    bias = recurrent_bias = np.zeros(width, weights.dtype)
    if layer.bias:
        bias = array("bias", width)
        if not layer.single_bias:
            recurrent_bias = array("recurrent_bias", width)
    return Direction(*matrices, bias, recurrent_bias)


def _sigmoid(x: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(0.5 * x)


def _lstm_step(own: Direction, given: Array, hidden: Array, cell: Array) -> list[Array]:
    gates = given + hidden @ own.recurrent_kernel + own.recurrent_bias
    gates = gates.reshape(len(gates), 4, -1).swapaxes(0, 1)
    admit, forget, _, emit = _sigmoid(gates)
    cell = forget * cell + admit * np.tanh(gates[2])
    return [emit * np.tanh(cell), cell]


def _gru_step(layer: Gru, own: Direction, given: Array, hidden: Array) -> list[Array]:
    def recalled(state: Array, part: slice) -> Array:
        result: Array = state @ own.recurrent_kernel[:, part] + own.recurrent_bias[part]
        return result

    gates, new = slice(2 * layer.units), slice(2 * layer.units, None)
    opened = _sigmoid(given[:, gates] + recalled(hidden, gates))
    reset, update = opened[:, : layer.units], opened[:, layer.units :]
    if layer.reset_after:
        candidate = np.tanh(given[:, new] + reset * recalled(hidden, new))
    else:
        candidate = np.tanh(given[:, new] + recalled(reset * hidden, new))
    return [candidate + update * (hidden - candidate)]


def _step(layer: Recurrent, own: Direction, given: Array, states: list[Array]) -> list[Array]:
    """The next states, from the present ones and the projected input at one position."""
    if isinstance(layer, Gru):
        return _gru_step(layer, own, given, *states)
    if isinstance(layer, Rnn):
        total = given + states[0] @ own.recurrent_kernel + own.recurrent_bias
        if layer.nonlinearity == "tanh":
            return [np.tanh(total)]
        return [np.maximum(total, 0)]
    return _lstm_step(own, given, *states)


def _scan(
    layer: Recurrent, own: Direction, sequence: Array, states: list[Array], out: Array | None
) -> list[Array]:
    """Run one direction, and give its last states. The input is projected a tile at a time."""
    batch, length, channels = sequence.shape
    steps = max(TILE // (batch * max(own.kernel.shape)), 1)
    for start in range(0, length, steps):
        rows = sequence[:, start : start + steps].swapaxes(0, 1)
        projected = np.ascontiguousarray(rows).reshape(-1, channels) @ own.kernel + own.bias
        for position, given in enumerate(projected.reshape(len(rows), batch, -1), start):
            states = _step(layer, own, given, states)
            if out is not None:
                out[:, position] = states[0]
    return states


@kernel(*_GATES, copies=1)
def recurrent(layer: Recurrent, inputs: Sequence[ArraySpec], weights: Weights) -> Fork:
    x, state_count = inputs[0], _STATES[layer.type]
    directions = [(_direction(layer, x.channels, weights, ""), slice(None))]
    if layer.bidirectional:
        backward = _direction(layer, x.channels, weights, "backward_")
        directions.append((backward, slice(None, None, -1)))
    (batch, length, _), width = x.shape, len(directions) * layer.units

    def apply(array: Array, *starts: Array) -> list[Array]:
        states = [start.reshape(batch, width).copy() for start in starts]
        states = states or [np.zeros((batch, width), x.dtype) for _ in range(state_count)]
        result = None
        if layer.sequences:
            result = np.empty((batch, length, width), x.dtype)
        for side, (own, order) in enumerate(directions):
            units = slice(side * layer.units, (side + 1) * layer.units)
            out = None if result is None else result[:, order, units]
            ends = _scan(layer, own, array[:, order], [state[:, units] for state in states], out)
            for state, end in zip(states, ends, strict=True):
                state[:, units] = end
        if result is None:
            result = states[0].copy()
        return [result, *states]

    flat = x.behind_batch("C")
    layout = x.layout if layer.sequences else flat
    return Fork(apply, [layout, *[flat] * state_count])
