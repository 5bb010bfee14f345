"""Receptive fields, exact through strides, branches, upsampling and transposed convolutions.

Along an endless axis, the input span that a position sees repeats with some period: 1 in a plain
chain, 2 after upsampling by 2. A Field holds the span of each position in one period.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from convplan.geometry import Dims, Pair, Reach, Shape, length
from convplan.layers.base import Reaches

MAX_PERIOD = 16_384


class Field(NamedTuple):
    """What the positions along one axis of a tensor see of the same axis of the input."""

    size: int  # of the network's input along this axis
    step: int = 0  # input positions per period
    spans: tuple[Pair | None, ...] = ()  # first and last position seen; empty: the whole input

    @property
    def extent(self) -> int:
        if not self.spans:
            return self.size
        return max([span[1] - span[0] + 1 for span in self.spans if span], default=0)

    @property
    def stride(self) -> float | None:
        if not self.spans:
            return None
        quotient, rest = divmod(self.step, len(self.spans))
        return self.step / len(self.spans) if rest else quotient

    def span(self, position: int) -> Pair | None:
        periods, phase = divmod(position, len(self.spans))
        span, shift = self.spans[phase], periods * self.step
        return span and (span[0] + shift, span[1] + shift)


class Coverage(NamedTuple):
    """What a tensor sees of the input whose spatial sizes are `input_sizes`."""

    input_sizes: Dims
    fields: tuple[Field, ...] | None  # None: it can't be told

    @classmethod
    def of_input(cls, shape: Shape) -> "Coverage":
        return cls(shape.spatial, tuple(Field(n, 1, ((0, 0),)) for n in shape.spatial))

    @property
    def is_whole(self) -> bool:
        return self.fields is not None and not any(field.spans for field in self.fields)

    def whole(self, rank: int) -> "Coverage":
        """The coverage of a tensor with so many spatial axes, each position of which sees all."""
        if not rank:
            return Coverage(self.input_sizes, ())
        return Coverage(self.input_sizes, tuple(map(Field, self.input_sizes)))

    def unknown(self) -> "Coverage":
        return Coverage(self.input_sizes, None)

    def through(self, reaches: Reaches, y: Shape) -> "Coverage":
        """The coverage behind a layer that reads so far along each axis, and gives the shape y."""
        if self.fields is None:
            if any(reaches):
                return self
            return self.whole(y.spatial_rank)  # it reads all of every axis
        if not reaches or (len(self.fields) != len(reaches) and self.is_whole):
            return self.whole(y.spatial_rank)
        fields = list(map(_compose, self.fields, reaches, y.spatial))
        return Coverage(self.input_sizes, _all_known(fields))

    def moved(self, sources: Sequence[int | None] | None, rank: int) -> "Coverage":
        """The coverage once values are rearranged, given which axis each new one was."""
        is_traced = sources is not None and None not in sources
        if self.fields and sources and is_traced and len(sources) == len(self.fields):
            return Coverage(self.input_sizes, tuple(self.fields[axis or 0] for axis in sources))
        return self.whole(rank) if self.is_whole else self.unknown()


def merge(branches: Sequence[tuple[Coverage, Shape]], y: Shape, stretch: bool) -> Coverage:
    """What a join sees of one input. With `stretch`, a smaller branch is broadcast."""
    first, _ = branches[0]
    if any(coverage.is_whole for coverage, _ in branches):
        return first.whole(y.spatial_rank)
    if any(not coverage.fields for coverage, _ in branches):
        return first.unknown()
    fields = []
    unions: dict[tuple[int, tuple[Field, ...]], Field | None] = {}  # most axes are alike
    fields_by_axis = zip(*[coverage.fields or () for coverage, _ in branches], strict=False)
    sizes_by_axis = zip(*[x.spatial for _, x in branches], strict=True)
    for size, arriving, sizes in zip(y.spatial, fields_by_axis, sizes_by_axis, strict=False):
        if sizes.count(size) == len(sizes):
            key = size, arriving
            if key not in unions:
                unions[key] = _union(list(dict.fromkeys(arriving)), size)
            fields.append(unions[key])
        elif stretch:
            fields.append(Field(arriving[0].size))
        else:  # laid end to end, each position comes from one input
            fields.append(max(arriving, key=lambda field: (not field.spans, field.extent)))
    return Coverage(first.input_sizes, _all_known(fields))


def _all_known(fields: Sequence[Field | None]) -> tuple[Field, ...] | None:
    return None if None in fields else tuple(filter(None, fields))


def _hull(spans: Sequence[Pair | None]) -> Pair | None:
    """The least span that holds all of these."""
    hull = None
    for span in spans:
        if hull is None:
            hull = span
        elif span:
            hull = min(hull[0], span[0]), max(hull[1], span[1])
    return hull


def _shortened(period: int, step: int, size: int) -> tuple[int, int]:
    """A period longer than the axis never comes round, so only real positions are worked out."""
    if period <= max(size, 64):
        return period, step
    return size, round(step * size / period)


def _compose(field: Field, reach: Reach | None, size: int) -> Field | None:
    """The field behind one more layer, whose output has this size. None where it is too long."""
    if reach is None or not field.spans:
        return Field(field.size)
    inner = len(field.spans)
    if inner == reach.period == 1 and (span := field.spans[0]) and (taps := reach.taps(0)):
        span = span[0] + taps[0] * field.step, span[1] + taps[-1] * field.step
        return Field(field.size, field.step * reach.step, (span,))
    common = math.gcd(inner, reach.step)
    period, step = _shortened(
        reach.period * inner // common, field.step * reach.step // common, size
    )
    if period > MAX_PERIOD:
        return None
    spans = []
    for position in range(period):
        periods, phase = divmod(position, reach.period)
        taps = reach.taps(phase)
        # Later periods only move a span along, so its ends come from the first and last taps.
        ends: Sequence[int] = taps
        if length(taps) > 2 * inner:
            ends = [*taps[:inner], *taps[-inner:]]
        spans.append(_hull([field.span(tap + periods * reach.step) for tap in ends]))
    return Field(field.size, step, tuple(spans))


def _union(fields: Sequence[Field], size: int) -> Field | None:
    """The field of a position that sees all that it sees in each branch."""
    first = fields[0]
    if len(fields) == 1:
        return first
    if not all(field.spans for field in fields):
        return Field(first.size)
    if all(len(field.spans) == 1 and field.step == first.step for field in fields):
        return Field(first.size, first.step, (_hull([field.spans[0] for field in fields]),))
    period = math.lcm(*(len(field.spans) for field in fields))
    steps = {field.step * period // len(field.spans) for field in fields}
    if len(steps) == 1:
        period, step = _shortened(period, steps.pop(), size)
    else:  # the branches drift apart, so nothing repeats
        period, step = size, round(first.step * size / len(first.spans))
    if period > MAX_PERIOD:
        return None
    spans = [_hull([field.span(position) for field in fields]) for position in range(period)]
    return Field(first.size, step, tuple(spans))
