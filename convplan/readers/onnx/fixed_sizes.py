"""The sizes of the inputs that a file fixes, and whether its operators rely on them.

Most operators mean the same at any size, so a static file can be asked about another. But its
exporter wrote the numbers of each Reshape down from the one size that it saw.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from convplan.diagnostics import CallError
from convplan.geometry import Dims, Shape
from convplan.graph.formulas import Size, has_sizes
from convplan.graph.graph import Graph


class _Axis(NamedTuple):
    size: Size
    declared: int


class FixedSizes:
    def __init__(self) -> None:
        self._batch: _Axis | None = None
        self._positions: list[_Axis] = []
        self._needs_batch = self._needs_positions = False

    @property
    def batch(self) -> int | None:
        """The batch size that the file declares, if it declares one."""
        return self._batch.declared if self._batch else None

    def add_input(self, graph: Graph, declared: Sequence[int | None]) -> None:
        """Note the graph's latest input."""
        x = graph.inputs[-1]
        assert x.shape, "a model's inputs have shapes"
        for position, (letter, size) in enumerate(zip(x.shape.layout, declared, strict=False)):
            if size is None or letter == "C":
                continue
            axis = _Axis(Size.of_axis(x, position, graph.conditions), size)
            if letter != "N":
                self._positions.append(axis)
            elif self._batch is None:
                self._batch = axis

    def is_batch(self, setting: int | Size, x: Dims) -> bool:
        """True where a setting for the first axis of `x` only repeats the file's batch size."""
        if self._batch is None or isinstance(setting, Size):
            return False
        return setting == self._batch.declared and x[:1] == (self._batch.size.now(),)

    def pattern(self, numbers: Sequence[int | Size], x: Shape) -> list[int | Size]:
        """A Reshape's shape, as it is written but for a first size that repeats the batch size."""
        shape = list(numbers)
        is_flat = sum(isinstance(size, Size) or size != 1 for size in shape) <= 1
        if math.prod(x.spatial) > 1 and 0 not in shape[1:] and not is_flat:
            self._needs_positions = True
        if shape and self.is_batch(shape[0], x.dims):
            shape[0] = 0
        elif not has_sizes(shape) and (len(shape) < 2 or shape[0] > 0):
            self._needs_batch = True
        return shape

    def finish(self, graph: Graph) -> None:
        """Make conditions of what is relied on. Raises CallError where the caller changed it."""
        needed = []
        if self._batch and self._needs_batch:
            needed.append(self._batch)
        if self._needs_positions:
            needed += self._positions
        for size, declared in needed:
            if size.pinned() != declared and not graph.errors:
                raise CallError(
                    f"the file fixes a size of its input at {declared}, and its reshapes rely on "
                    f"that, so it can't be {size.now()}; export the model with dynamic sizes"
                )
