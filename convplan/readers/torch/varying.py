"""Which sizes of a graph follow its input's, and which of those are always equal.

Only such sizes need formulas. The others, such as channels, stay plain numbers in a spec.
"""

from collections.abc import Iterator, Sequence

from convplan.geometry import Dims, Shape
from convplan.graph.formulas import Size, value_at
from convplan.graph.graph import Graph
from convplan.graph.nodes import Lost, Value
from convplan.graph.term_shapes import TermShapes
from convplan.graph.terms import Term, form_of, is_certain
from convplan.readers.torch.operands import Operand


class VaryingSizes:
    """The sizes of a graph's tensors, as far as it has been built."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._shapes = TermShapes()
        self._sizes: dict[Value, Dims] = {}
        self._transposes: dict[object, list[Value]] = {}
        self.made_contiguous: set[Value] = set()
        """The views that the model has copied, at the sizes where they have gaps."""

    def sizes(self, x: Value) -> Dims:
        """A tensor's sizes, with a Size for each that may be another at another input."""
        if x not in self._sizes:
            self._sizes[x] = tuple(
                Size.of_axis(x, axis, self.graph.conditions) if isinstance(size, Term) else size
                for axis, size in enumerate(self._shape(x).dims)
            )
        return self._sizes[x]

    def with_kept_sizes(self, x: Value, sizes: Sequence[int]) -> list[int]:
        """A new shape for a tensor, in terms of its own sizes where that is the same. 0 keeps."""
        own = [form_of(size) for size in self._shape(x).dims]
        result = list(sizes)
        for position, size in enumerate(sizes):
            if not isinstance(size, Size):
                continue
            term = size.at(self._shape)
            form = form_of(term)
            if isinstance(term, int):
                result[position] = term
            elif own[position : position + 1] == [form]:
                result[position] = 0
            elif form in own:
                result[position] = self.sizes(x)[own.index(form)]
        return result

    def lay_out_like(self, result: Value, operands: Sequence[Operand]) -> None:
        """Note that a result has no gaps, but has its axes in memory as its operands have."""
        views = [view for x in operands for view in self._views_behind(x)]
        self._transposes[result] = [
            view for view in dict.fromkeys(views) if view.producer.type == "transpose"
        ]

    def _views_behind(self, x: Operand) -> Iterator[Value]:
        """The views that decide how a tensor lies in memory, the last first."""
        for view in reversed(x.path):
            if view in self.made_contiguous:
                return
            yield view
        whole = x.memory.whole if x.memory else x.source
        if whole not in self.made_contiguous:
            yield from self._transposes.get(whole, ())

    def keep_in_order(self, x: Operand) -> None:
        """Keep as conditions the accidents of size that let `view` take this tensor.

        A slice that takes a whole axis leaves no gaps, and an axis of size 1 can be moved anywhere.
        """
        batch = [form_of(size) for size in self._shape(self.graph.inputs[0]).dims[:1]]
        for view in self._views_behind(x):
            node = view.producer
            if node.type == "slice":
                for before, after in zip(self.sizes(node.inputs[0]), self.sizes(view), strict=True):
                    if _now(before) == _now(after):
                        bool(before == after)  # which records it
            if node.type in ("slice", "transpose"):
                for size, term in zip(self.sizes(view), self._shape(view).dims, strict=True):
                    if isinstance(size, Size) and size.now() == 1 and form_of(term) not in batch:
                        size.pinned()

    def may_differ(self, tensors: Sequence[Value]) -> bool:
        """Whether tensors with letters could have different shapes."""
        shapes = [shape for shape in map(self._shape, tensors) if shape.layout]
        return len({tuple(map(form_of, shape.dims)) for shape in shapes}) > 1

    def needed_conditions(self) -> list[Size]:
        """The graph's conditions, less those that always hold or that repeat an earlier one."""
        needed: dict[object, Size] = {}
        for condition in self.graph.conditions.assumed:
            left, right = value_at(condition.operands, self._shape)
            if not is_certain(condition.operation, left, right):
                needed.setdefault((condition.operation, form_of(left), form_of(right)), condition)
        return list(needed.values())

    def _shape(self, x: Value) -> Shape:
        """A tensor's shape in Terms."""
        if x.shape is None:
            raise Lost
        return self._shapes.of(x)


def _now(size: Size | int) -> float:
    return size.now() if isinstance(size, Size) else size
