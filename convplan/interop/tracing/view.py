"""A framework's tensor, as a reshaped and transposed view of a layer's output.

Reshapes and transposes make no layer until something needs their result. By then they have
often cancelled out, or turned out to be a flatten or a shuffle.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from convplan.geometry import Dims, Shape, is_layout, layout_for
from convplan.interop.draft import Draft, Tensor
from convplan.interop.tracing.operands import Array, Size, Unsupported, measured
from convplan.text import count, dims


def _sizes(x: Tensor, batch: int) -> Dims:
    pairs = zip(x.shape.sample.dims, x.shape.sample.layout, strict=True)
    return batch, *(n if letter == "C" else Size(n, [x]) for n, letter in pairs)


def _ordered(sizes: Dims, order: Sequence[int] | None) -> Dims:
    return tuple(sizes[axis] for axis in order) if order else sizes


@dataclass(eq=False, repr=False)
class View:
    """`base`, reshaped to `split`, transposed by `order`, and reshaped to `dims`.

    Axes are numbered as in the framework, with the batch axis at 0.
    """

    draft: Draft
    batch: int
    base: Tensor
    dims: Dims
    split: Dims = ()
    order: Dims | None = None
    name: str = ""  # of the last reshape or transpose
    origin: tuple[Any, ...] = ("",)  # the operator that made it, then that operator's operands
    curves: dict["View", Sequence[float]] = field(default_factory=dict)  # see `formulas`
    _settled: list[Tensor] = field(default_factory=list)

    @classmethod
    def of_input(cls, draft: Draft, x: Tensor, batch: int) -> "View":
        """An input whose layout has no C has no axis for it either."""
        return cls(draft, batch, x, _sizes(x, batch)[: None if "C" in x.settings["layout"] else -1])

    def of(self, x: Tensor, order: Dims | None = None) -> "View":
        """A view of another tensor of the same network."""
        sizes = _sizes(x, self.batch)
        return View(self.draft, self.batch, x, _ordered(sizes, order), sizes, order, self.name)

    @property
    def letters(self) -> str | None:
        """The letter of each axis, unless the view splits or joins the axes of its base."""
        shape = self.base.shape.sample
        whole = (self.batch, *shape.dims)
        if (self.order and self.split != whole) or self.dims != _ordered(whole, self.order):
            return None
        layout = "N" + shape.layout
        return "".join(layout[axis] for axis in self.order) if self.order else layout

    def axis(self, number: int) -> int:
        if not -len(self.dims) <= number < len(self.dims):
            raise Unsupported(f"its input ({dims(self.dims)}) has no axis {number}")
        return int(number) % len(self.dims)

    # Making layers

    def layer(
        self, type: str, name: str, *more: Tensor, arrays: Sequence[Array | None] = (), **keys: Any
    ) -> "View":
        """Add a layer on the base, and view its output in the same order. Needs `letters`."""
        learned = {key: size for a in arrays if a for key, size in a.learned.items()}
        y = self.draft.add(type, name, [self.base, *more], weights=learned, **keys)
        theirs = sum(size for a in arrays if a for size in a.learned.values())
        if arrays and y.sound and y.params != theirs:
            y.superseded = True
            raise Unsupported(f"it learns {count(theirs, 'value')}, where {type} has {y.params:,}")
        return self.of(
            y, self.order if y.shape.spatial_rank == self.base.shape.spatial_rank else None
        )

    def refused(self, operator: str, name: str, *more: "View", reason: str = "") -> "View":
        """A stand-in of the same shape for the result of an operator that can't be expressed."""
        y = self.draft.refuse(operator, name, [x.base for x in (self, *more)], reason)
        return View(self.draft, self.batch, y, self.dims, self.split, self.order)

    def stand_in(self, y: Tensor, sizes: Dims, first: bool = True) -> "View":
        """Give a tensor that is not sound the shape that the model takes it to have."""
        if 2 <= len(sizes) <= 5:
            layout = layout_for(len(sizes) - 1, first)
            y.shape = self.base.shape.with_sample(Shape(tuple(map(int, sizes[1:])), layout))
        return View(self.draft, self.batch, y, sizes)

    # Rearranging

    def reshape(self, name: str, sizes: Sequence[int]) -> "View":
        """One size may be -1. A shape that does not fit becomes a layer that `check` faults."""
        if any(n == 0 or n < -1 for n in sizes) or list(sizes).count(-1) > 1:
            raise Unsupported(f"{dims(sizes)} is not a shape")
        total, known = math.prod(self.dims), abs(math.prod(sizes))
        free = Size(max(total // known, 1), measured(self.dims) or [self.base])
        new = tuple(free if n == -1 else n for n in sizes)
        # `view(-1, 400)` on the wrong number of values fails, or else changes the batch size.
        rebatches = len(new) > 1 and sizes[0] == -1 and free != self.batch
        if math.prod(new) == total and not (rebatches and new[1:] != self.dims[1 - len(new) :]):
            # Only a shuffle has more axes than a map, and is recognised by the map it splits.
            splits_a_map = len(new) > 5 >= len(self.dims) and self.dims[0] == self.batch
            x = self.plain() if splits_a_map else self
            return View(self.draft, self.batch, x.base, new, x.split, x.order, name)
        if not 2 <= len(new) <= 5:
            raise Unsupported(f"{dims(self.dims)} does not fit the shape {dims(sizes)}")
        layout = layout_for(len(new) - 1, first=True)
        y = self.draft.add("reshape", name, [self.settle()], shape=sizes[1:], layout=layout)
        if y.sound:
            raise Unsupported("it changes the batch size")
        return self.stand_in(y, (self.batch, *new[1:]))

    def flatten(self, name: str, start: int, stop: int) -> "View":
        joined = math.prod(self.dims[start:stop])
        return self.reshape(name, (*self.dims[:start], joined, *self.dims[stop:]))

    def unsqueeze(self, name: str, axes: Sequence[int]) -> "View":
        sizes, rank = list(self.dims), len(self.dims) + len(axes)
        for axis in sorted(axis % rank for axis in axes):
            sizes.insert(axis, 1)
        return self.reshape(name, sizes)

    def squeeze(self, name: str, axes: Sequence[int] | None = None) -> "View":
        """Without `axes`, the batch axis stays, as it would at any batch size but 1."""
        gone = range(1, len(self.dims)) if axes is None else [self.axis(a) for a in axes]
        return self.reshape(name, [n for a, n in enumerate(self.dims) if n > 1 or a not in gone])

    def permute(self, name: str, axes: Sequence[int]) -> "View":
        order, unmoved = tuple(map(self.axis, axes)), tuple(range(len(self.dims)))
        if tuple(sorted(order)) != unmoved:
            raise Unsupported(f"{list(axes)} does not reorder {count(len(unmoved), 'axis number')}")
        if order == unmoved:
            return self
        if self.order and self.dims != _ordered(self.split, self.order):
            return self.plain().reshape(self.name, self.dims).permute(name, order)
        split = self.split if self.order else self.dims
        both = _ordered(self.order or unmoved, order)
        new = _ordered(split, both)
        return View(
            self.draft, self.batch, self.base, new, split, None if both == unmoved else both, name
        )

    # Turning the view into layers

    def plain(self, first: bool | None = None) -> "View":
        """The same values as a layer's own output, with the channels first, last or anywhere."""
        return self.of(self.settle(first))

    def lettered(self, channel_axis: int | None = None) -> tuple["View", str]:
        """The same values in a view that has `letters`, and those letters."""
        if (letters := self.letters) and letters[0] == "N":
            return self, letters
        view = self.plain({len(self.dims) - 1: False, 1: True}.get(channel_axis or 0))
        return view, "N" + view.base.shape.sample.layout

    def by_channel(self, axis: int) -> "View":
        """The same values in a view that has `letters`, with C at this axis."""
        view, letters = self.lettered(axis)
        if letters[axis : axis + 1] == "C":
            return view
        if axis not in (1, len(self.dims) - 1):
            raise Unsupported(f"it acts on axis {axis}, which can't hold the channels")
        return self.plain(axis == 1)

    def beside(self, lead: "View") -> Tensor:
        """The tensor that can be joined with the base of `lead`, which has `letters`."""
        view = self
        if lead.order and len(lead.order) == len(self.dims):
            view = self.permute(self.name, [lead.order.index(a) for a in range(len(self.dims))])
        return view.settle(lead.base.shape.channels_first)

    def output(self) -> Tensor:
        """A model may drop a batch axis of 1 from its result, or the axis of a sole score."""
        if len(self.dims) < 2 and math.prod(self.dims) == self.batch:
            return self.reshape(self.name, (self.batch, 1)).settle()
        if self.batch == 1 and self.dims[0] != 1:
            return self.unsqueeze(self.name, [0]).settle()
        return self.settle()

    def settle(self, first: bool | None = None) -> Tensor:
        for x in self._settled:
            if not x.shape.spatial_rank or first in (None, x.shape.channels_first):
                return x
        try:
            x = self._reshaped(self._transposed(first), self.dims, first)
        except Unsupported as error:
            operator = "the transpose" if self.order else "the reshape"
            x = self.draft.refuse(operator, self.name, [self.base], str(error))
            self.stand_in(x, self.dims, first is not False)
        self._settled.append(x)
        return x

    def _transposed(self, first: bool | None) -> Tensor:
        if not self.order:
            return self.base
        if self.order[0] != 0:
            raise Unsupported("it moves the batch axis")
        if shuffle := self._shuffle():
            return shuffle
        x = self._reshaped(self.base, self.split, None, self.order[1] != len(self.order) - 1)
        shape, order = x.shape.sample, [axis - 1 for axis in self.order[1:]]
        moved = "".join(shape.layout[axis] for axis in order)
        if self.dims != _ordered(self.split, self.order):
            first = None
        if not is_layout(moved) or first not in (None, moved[0] == "C"):
            layout = layout_for(len(order), first is not False, shape.axes)
            return self.draft.add("permute", self.name, [x], order=order, layout=layout)
        if moved.strip("C") == shape.axes:
            return self.draft.add("permute", self.name, [x], layout=moved)
        return self.draft.add("permute", self.name, [x], order=moved)

    def _shuffle(self) -> Tensor | None:
        """The one layer, if any, that a reshape, a transpose and a reshape spell out."""
        x, split = self.base.shape, self.split
        if not x.channels_first or len(split) < 4 or self.dims == _ordered(split, self.order):
            return None
        swapped = (0, 2, 1, *range(3, len(split)))
        if self.order == swapped and split[1] * split[2] == x.channels:
            return self.draft.add("channel_shuffle", self.name, [self.base], groups=split[1])
        woven = (
            0,
            1,
            *(a + step for a in range(2, x.spatial_rank + 2) for step in (x.spatial_rank, 0)),
        )
        if self.order == woven and split[2:] == (*[split[2]] * x.spatial_rank, *x.spatial):
            return self.draft.add("pixel_shuffle", self.name, [self.base], scale=split[2])
        return None

    def _reshaped(self, x: Tensor, sizes: Dims, first: bool | None, hint: bool = True) -> Tensor:
        """`hint` says whether a map that is made of flat features has its channels first."""
        old, new = x.shape.sample, sizes[1:]
        if not new or sizes[0] != self.batch:
            raise Unsupported(f"its shape ({dims(sizes)}) does not begin with the batch axis")
        if len(new) > 4:
            raise Unsupported(f"its shape ({dims(sizes)}) has more than three spatial axes")
        if new == old.dims and (not old.spatial_rank or first in (None, old.channels_first)):
            return x
        if len(new) == 1:
            return self.draft.add("flatten", self.name, [x])
        if first is None:
            first = old.channels_first if old.spatial_rank else hint
            first = first or (new[0] == 1 and new[1:] == old.spatial)
        layout = layout_for(len(new), first, old.axes)
        if old.channels == 1 and new == ((1, *old.spatial) if first else (*old.spatial, 1)):
            return self.draft.add("permute", self.name, [x], layout=layout)
        if new == old.dims:  # the axes only change their meaning
            order = list(range(len(new)))
            return self.draft.add("permute", self.name, [x], order=order, layout=layout)
        # The one size that follows the input's, if there is just one, is left free.
        varying = [axis for axis, n in enumerate(new) if isinstance(n, Size)]
        if len(varying) > 1:
            varying = [axis for axis in varying if new[axis] > 1]
        shape = [-1 if varying == [axis] else n for axis, n in enumerate(new)]
        stated = None if layout == old.layout else layout
        return self.draft.add("reshape", self.name, [x], shape=shape, layout=stated)
