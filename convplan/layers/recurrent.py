"""Recurrent layers, which run along the spatial axis of a 1D tensor."""

from collections.abc import Sequence
from typing import Annotated, ClassVar

from convplan.diagnostics import LayerError
from convplan.geometry import Shape
from convplan.layers.backward import Autocast, Backward, Extra, How, Keeps, Result
from convplan.layers.base import (
    Dependence,
    Reads,
    Weighted,
    Weights,
    kind,
    need_channels,
    need_spatial,
    total_size,
)
from convplan.text import count
from convplan.values import Count, Flag, MaybeCount, word

_CUDNN_SCRATCH = 10_000_000
"""The values that cuDNN works in, whatever the sizes are."""


class Recurrent(Weighted):
    """What the three recurrent kinds share."""

    grows: ClassVar[bool] = True
    has_fixed_reach: ClassVar[bool] = True
    is_recurrent: ClassVar[bool] = True
    gates: ClassVar[int]
    kept_per_unit: ClassVar[int]
    """The values that cuDNN keeps for each unit and step."""
    flops_per_unit: ClassVar[int]
    """The work of one unit in one step, beyond its products and biases."""
    states: ClassVar[tuple[str, ...]] = ("hidden",)
    arity: ClassVar[tuple[int, float]] = (1, 2)

    units: Count
    bidirectional: Flag = False
    sequences: Flag = True
    bias: Flag = True
    single_bias: Flag = False
    in_channels: MaybeCount = None

    @property
    def runs_one_way(self) -> bool:
        return not self.bidirectional

    @property
    def directions(self) -> tuple[str, ...]:
        """What each direction's weights begin with."""
        return ("", "backward_") if self.bidirectional else ("",)

    @property
    def biases(self) -> tuple[str, ...]:
        if not self.bias:
            return ()
        return ("bias",) if self.single_bias else ("bias", "recurrent_bias")

    def ports(self) -> tuple[str, ...]:
        return ("", *self.states)

    def outputs(self, inputs: Sequence[Shape]) -> tuple[Shape, ...]:
        x = inputs[0]
        need_spatial(x)
        if x.spatial_rank != 1:
            raise LayerError(
                "rank-mismatch",
                f"runs along one axis, but its input is {x.spatial_rank}D ({x.described})",
                "type",
                "pool the other axes away, or reshape them into the channels",
            )
        need_channels(self.in_channels, x)
        width = self.units * len(self.directions)
        state = x.with_sample(Shape((width,), "C"))
        self._need_states(inputs[1:], state)
        y = x.resized(x.spatial, width) if self.sequences else state
        return (y, *[state] * len(self.states))

    def _need_states(self, given: Sequence[Shape], state: Shape) -> None:
        if given and len(given) != len(self.states):
            message = "needs both a hidden state and a cell state to start from, or neither"
            raise LayerError("input-count", message, "from", "name both after the sequence")
        for start in given:
            if len(start.dims) != len(state.dims) or start.dims != state.dims:
                message = f"starts from a state of {start}, but its state is {state}"
                help = "a state has the units of each direction, side by side, for each sample"
                raise LayerError("join-mismatch", message, "from", help)

    def weights(self, inputs: Sequence[Shape]) -> Weights:
        width = self.gates * self.units
        weights: Weights = {}
        for direction in self.directions:
            weights[f"{direction}kernel"] = (inputs[0].channels, width)
            weights[f"{direction}recurrent_kernel"] = (self.units, width)
            weights |= {direction + name: (width,) for name in self.biases}
        return weights

    def _unit_steps(self, x: Shape) -> int:
        """How often one unit takes one step, over all samples and directions."""
        return x.batch * x.spatial[0] * len(self.directions) * self.units

    def macs(self, inputs: Sequence[Shape], y: Shape) -> int:
        x = inputs[0]
        return self._unit_steps(x) * self.gates * (x.channels + self.units)

    def other_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        return self._unit_steps(inputs[0]) * (self.flops_per_unit + self.gates * len(self.biases))

    def reach(self, inputs: Sequence[Shape], y: Shape) -> Dependence:
        # The widest field counts, and the last position has seen all the others.
        return Reads.EVERYTHING

    def summary(self, inputs: Sequence[Shape]) -> str:
        return f"2×{self.units}" if self.bidirectional else str(self.units)

    def explain(self, inputs: Sequence[Shape], y: Shape) -> list[str]:
        x, units = inputs[0], self.units
        both = "2 × " if self.bidirectional else ""
        biases = f" + {len(self.biases)}" if self.bias else ""
        params = count(total_size(self.weights(inputs)), "parameter")
        steps = x.batch * x.spatial[0]
        return [
            f"{both}gates × u × (in + u{biases}) = "
            f"{both}{self.gates} × {units} × ({x.channels} + {units}{biases}) = {params}",
            f"{both}gates × steps × u × (in + u) = {both}{self.gates} × {steps} × {units} × "
            f"({x.channels} + {units}) = {count(self.macs(inputs, y), 'MAC')}",
        ]

    @property
    def autocast(self) -> Autocast:
        return Autocast.HALF

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        """cuDNN keeps its gates for each step, and works in twice as much again."""
        x = inputs[0]
        unit_steps = self._unit_steps(x)
        scratch = x.size + 2 * self.gates * unit_steps + _CUDNN_SCRATCH
        return Backward(
            Keeps.INPUTS | Keeps.OUTPUT,
            (Extra(self.kept_per_unit * unit_steps),),
            Result.NEW_PERMUTED,
            forward_scratch=scratch,
            backward_scratch=scratch,
        )


@kind("lstm")
class Lstm(Recurrent):
    """A long short-term memory of `units` units for each direction, as `nn.LSTM` with one layer.

    Without `sequences` it gives only the last state, flat. `single_bias` gives it Keras's one bias
    in place of PyTorch's two. The last states are also `NAME.hidden` and `NAME.cell`, and two
    further inputs give the states to start from. `in_channels` is checked if given.
    """

    gates: ClassVar[int] = 4
    kept_per_unit: ClassVar[int] = 5
    flops_per_unit: ClassVar[int] = 22  # 4 sums, 3 sigmoids, 2 tanh, and 4 to mix them
    states: ClassVar[tuple[str, ...]] = ("hidden", "cell")
    arity: ClassVar[tuple[int, float]] = (1, 3)


@kind("gru")
class Gru(Recurrent):
    """Gated recurrent units, as `nn.GRU` with one layer. Its keys are those of `lstm`.

    The reset gate acts after the recurrent product, as in PyTorch, or without `reset_after` before
    it. The last state is also `NAME.hidden`, and a second input gives the state to start from.
    """

    gates: ClassVar[int] = 3
    kept_per_unit: ClassVar[int] = 6
    flops_per_unit: ClassVar[int] = 16  # 3 sums, 2 sigmoids, 1 tanh, and 4 to mix them

    reset_after: Flag = True


@kind("rnn")
class Rnn(Recurrent):
    """A plain recurrent layer, as `nn.RNN` with one layer. Its keys are those of `lstm`.

    The last state is also `NAME.hidden`, and a second input gives the state to start from.
    """

    gates: ClassVar[int] = 1
    kept_per_unit: ClassVar[int] = 1
    flops_per_unit: ClassVar[int] = 2

    nonlinearity: Annotated[str, word("tanh", "relu")] = "tanh"
