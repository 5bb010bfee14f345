"""What is known of each axis's size whatever the input is.

A rewrite must hold at every size, so it may not compare the sizes that tensors happen to have.
It compares Products: after a convolution with 16 filters, a flattened map is 16 × h × w.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from convplan.graph.formulas import Conditions, Size
from convplan.graph.nodes import Node, Role, Value
from convplan.graph.term_shapes import TermShapes
from convplan.graph.terms import Term
from convplan.layers.activation import Activation
from convplan.layers.axes import Transpose
from convplan.layers.conv import Conv
from convplan.layers.merge import Elementwise
from convplan.layers.norm import Channelwise
from convplan.layers.pool import Pool
from convplan.layers.reshape import Permute

_NEARBY = 4


class Product(NamedTuple):
    """A whole number times some sizes that follow the input. Those are told apart by number."""

    factor: int
    unknowns: tuple[int, ...] = ()

    @property
    def is_constant(self) -> bool:
        return not self.unknowns

    def over(self, divisor: "Product") -> "Product | None":
        """The quotient, if it is a whole number at every size."""
        left = list(self.unknowns)
        for unknown in divisor.unknowns:
            if unknown not in left:
                return None
            left.remove(unknown)
        if divisor.factor == 0 or self.factor % divisor.factor:
            return None
        return Product(self.factor // divisor.factor, tuple(left))


ONE = Product(1)
Products = tuple[Product, ...]


def multiplied(products: Iterable[Product]) -> Product:
    factor, unknowns = 1, list[int]()
    for product in products:
        factor *= product.factor
        unknowns += product.unknowns
    return Product(factor, tuple(sorted(unknowns)))


def axis_order(node: Node) -> tuple[int, ...]:
    """For a transpose or a permute: each output axis's position in the input, batch included."""
    x = node.input_shapes[0]
    if isinstance(node.layer, Transpose):
        return node.layer.permutation(x)
    assert isinstance(node.layer, Permute)
    order = node.layer.permutation(x)
    return (0, *(position + 1 for position in order)) if x.batched else order


def setting(node: Node, key: str) -> Any:
    """A layer's setting, as a formula if it has one."""
    if node.computed and key in node.computed.settings:
        return node.computed.settings[key]
    return getattr(node.layer, key)


def is_computed(node: Node, *keys: str) -> bool:
    return node.computed is not None and any(key in node.computed.settings for key in keys)


def pinned_axis(condition: Size) -> tuple[str, int] | None:
    """For a condition that an input's axis has a certain size: the input's name, and the axis."""
    if condition.operation != "==":
        return None
    size, number = condition.operands
    if not isinstance(size, Size) or size.operation != "axis" or isinstance(number, Size):
        return None
    tensor, axis = size.operands
    return (tensor.name, axis % len(tensor.shape.dims)) if tensor.role is Role.INPUT else None


class KnownSizes:
    """The Products of the tensors that it is asked about.

    An input's size that the conditions allow only one value for is constant.
    """

    def __init__(self, conditions: Conditions) -> None:
        self._is_fixed = conditions.fixed
        self._shapes = TermShapes(pinned=set(map(pinned_axis, conditions.assumed)))

    def of(self, value: Value) -> Products:
        if value.shape is None:
            return ()
        if self._is_fixed:
            return tuple(map(Product, value.shape.dims))
        return tuple(map(self._product, self._shapes.of(value).dims))

    def channels(self, value: Value) -> Product:
        assert value.shape, "only a tensor with a shape has channels"
        return self.of(value)[value.shape.layout.find("C")] if value.shape.dims else ONE

    def has_fixed_channels(self, value: Value) -> bool:
        """Whether `channels` is constant. A convolution close by settles that at little cost."""
        node = value.producer
        for _ in range(_NEARBY):
            if node.computed or value is not value.producer.output:
                break
            if isinstance(node.layer, Conv):
                return True
            if not _keeps_channels(node):
                break
            value = node.inputs[0]
            node = value.producer
        return self.channels(value).is_constant

    def spatial(self, value: Value) -> Products:
        assert value.shape, "only a tensor with a shape has spatial axes"
        pairs = zip(value.shape.layout, self.of(value), strict=False)
        return tuple(product for letter, product in pairs if letter not in "NC")

    def of_formula(self, size: Size | float) -> Product:
        """A formula that is no product is an unknown, and so is a number with a fraction."""
        if not isinstance(size, Size):
            return self._product(size)
        if self._is_fixed:
            return self._product(size.now())
        return self._product(size.at(self._shapes.of))

    def is_constant(self, size: Size | float) -> bool:
        """True for a formula that has the same value at every input size."""
        if not isinstance(size, Size):
            return True
        if size.operation == "axis":
            return self.of_formula(size).is_constant
        return all(map(self.is_constant, size.operands))

    def always_fits(self, node: Node) -> bool:
        """True for a view or a reshape that takes its input at every size."""
        return multiplied(self.of(node.inputs[0])) == multiplied(self.of(node.output))

    def _product(self, size: Term | float) -> Product:
        if isinstance(size, int):
            return Product(size)
        if not isinstance(size, Term):
            size = self._shapes.unknowns.new(size, size)
        elif size.offset:
            size = self._shapes.unknowns.new(("axis", size.form), size.value)
        return Product(size.times, size.factors)


def _keeps_channels(node: Node) -> bool:
    if isinstance(node.layer, Elementwise):
        return not node.layer.stretches(node.input_shapes)
    return isinstance(node.layer, Activation | Channelwise | Pool)
