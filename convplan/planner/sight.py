"""Following what each layer sees of each input, through a whole graph."""

from collections.abc import Sequence
from typing import NamedTuple

from convplan.geometry import Dims, Shape
from convplan.layers.base import Layer, Reaches
from convplan.planner.graph import Node
from convplan.planner.receptive import View, merge

_BUDGET = 500_000
"""Positions of long patterns to follow, over all layers."""

Views = dict[Node, View]
"""By input: positions on two different inputs can't be compared."""


class Seen(NamedTuple):
    field: Dims | None = None
    is_global: bool = False
    strides: tuple[float | None, ...] | None = None

    @classmethod
    def of(cls, views: Views) -> "Seen":
        """On each axis, the widest field on any input."""
        if not views or not all(view.fields for view in views.values()):
            return cls()
        fields, *others = [view.fields or () for view in views.values()]
        for other in others:
            fields = tuple(
                max(pair, key=lambda f: f.extent) for pair in zip(fields, other, strict=True)
            )
        strides = tuple([field.stride for field in fields])
        return cls(tuple([field.extent for field in fields]), None in strides, strides)


class Sight:
    """Give it the layers in order."""

    def __init__(self, inputs: dict[Node, Shape]) -> None:
        self._views: dict[Node, tuple[Views, Seen]] = {}
        for node, x in inputs.items():
            views = {node: View.of_input(x)} if x.rank else {}
            self._views[node] = views, Seen.of(views)
        self._reads: dict[object, tuple[Reaches | None, Sequence[int | None] | None]] = {}
        self._budget = _BUDGET
        self.last: Dims | None = None  # the last field, unless a window has since gone unfollowed

    def add(self, node: Node, shapes: Sequence[Shape], y: Shape, layer: Layer) -> Seen:
        before, seen = self._views[node.inputs[0]]
        if (key := (id(layer), shapes[0], y)) not in self._reads:
            self._reads[key] = layer.reach(shapes[0], y), layer.spatial_sources(shapes[0], y)
        reaches, sources = self._reads[key]
        if len(node.inputs) > 1:
            views = self._joined(node, shapes, y)
        elif sources is not None:
            views = {at: view.moved(sources) for at, view in before.items()}
        elif reaches is not None:
            views = {at: self._afforded(view.through(reaches, y)) for at, view in before.items()}
        else:
            views = before
        if views is not before:
            seen = Seen.of(views)
        self._views[node] = views, seen
        if seen.field or reaches:
            self.last = seen.field
        return seen

    def _joined(self, node: Node, shapes: Sequence[Shape], y: Shape) -> Views:
        branches: dict[Node, list[tuple[View, Shape]]] = {}
        for source, x in zip(node.inputs, shapes, strict=True):
            for key, view in self._views[source][0].items():
                branches.setdefault(key, []).append((view, x))
        stretch = getattr(node.layer, "broadcast", False)
        return {key: self._afforded(merge(found, y, stretch)) for key, found in branches.items()}

    def _afforded(self, view: View) -> View:
        for field in view.fields or ():
            if len(field.spans) > 64:
                self._budget -= len(field.spans)
                if self._budget < 0:
                    return View(view.origin, None)
        return view
