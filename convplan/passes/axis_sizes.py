"""What is known of each axis's size whatever the input is.

A rewrite must hold at every size, so it may not compare the sizes that tensors happen to have.
It compares Products: after a convolution with 16 filters, a flattened map is 16 × h × w.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from convplan.graph.formulas import Conditions, Size
from convplan.graph.nodes import Node, Role, Value
from convplan.layers.activation import Activation
from convplan.layers.axes import Expand, Transpose, View
from convplan.layers.base import axis_position, per_axis
from convplan.layers.conv import Conv, ConvTranspose, DepthwiseConv
from convplan.layers.dense import Dense, Embedding
from convplan.layers.functions import Function
from convplan.layers.indexing import Gather, Split
from convplan.layers.merge import Concat, Elementwise
from convplan.layers.norm import Channelwise
from convplan.layers.pool import AdaptivePool, GlobalPool, Pool
from convplan.layers.reductions import Reduce
from convplan.layers.reshape import Flatten, Permute, PixelShuffle, PixelUnshuffle, Reshape, Slice
from convplan.layers.resize import Resize, Upsample
from convplan.layers.sliding import Sliding

_MOST_UNKNOWNS = 32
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
_Partial = Sequence[Product | None]
"""A Product for each axis of which something is known."""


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
    """Works out the Products of the tensors that it is asked about, each once.

    An input's size that the conditions allow only one value for is constant.
    """

    def __init__(self, conditions: Conditions) -> None:
        self._is_fixed = conditions.fixed
        self._pinned = set(map(pinned_axis, conditions.assumed))
        self._known: dict[Value, Products] = {}
        self._unknowns: dict[Hashable, Product] = {}

    def of(self, value: Value) -> Products:
        if self._is_fixed:
            return tuple(map(Product, value.shape.dims)) if value.shape else ()
        pending = [value]
        while value not in self._known:
            node = pending[-1].producer
            needed = [*node.operands, *node.computed.tensors()] if node.computed else node.operands
            if missing := [other for other in needed if other not in self._known]:
                pending += missing
            elif (ready := pending.pop()) not in self._known:
                self._known[ready] = self._work_out(ready)
        return self._known[value]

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
        if isinstance(size, int):
            return Product(size)
        if not isinstance(size, Size):
            return self._unknown(size)
        if size.operation == "axis":
            tensor, axis = size.operands
            return self.of(tensor)[int(axis)]
        if type(size.value) is int and self.is_constant(size):
            return Product(size.value)
        parts = tuple(map(self.of_formula, size.operands))
        found = _combined(size.operation, parts) if type(size.value) is int else None
        return found or self._unknown((size.operation, parts))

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

    def _unknown(self, key: Hashable) -> Product:
        return self._unknowns.setdefault(key, Product(1, (len(self._unknowns),)))

    def _work_out(self, value: Value) -> Products:
        node, shape = value.producer, value.shape
        if shape is None:
            return ()
        found: _Partial = ()
        if value.role is Role.INPUT:
            axes = enumerate(shape.dims)
            found = [Product(n) if (value.name, axis) in self._pinned else None for axis, n in axes]
        elif node.layer and value in node.outputs and len(node.input_shapes) == len(node.operands):
            found = _rule_for(node)(self, node, value)
        if len(found) != len(shape.dims):
            found = [None] * len(shape.dims)
        products = []
        for axis, product in enumerate(found):
            if product is None or len(product.unknowns) > _MOST_UNKNOWNS:
                product = self._unknown((value, axis))
            products.append(product)
        return tuple(products)


def _keeps_channels(node: Node) -> bool:
    if isinstance(node.layer, Elementwise):
        return not node.layer.broadcast and all(x.layout for x in node.input_shapes)
    return isinstance(node.layer, Activation | Channelwise | Pool)


def _combined(operation: str, parts: Products) -> Product | None:
    if operation == "*":
        return multiplied(parts)
    if operation == "//":
        return parts[0].over(parts[1])
    if operation == "%" and parts[0].over(parts[1]):
        return Product(0)
    if operation == "+":
        return _summed(parts)
    return None


def _summed(parts: Sequence[Product]) -> Product | None:
    if any(part.unknowns != parts[0].unknowns for part in parts):
        return None
    return Product(sum(part.factor for part in parts), parts[0].unknowns)


def _with(products: _Partial, position: int, product: Product | None) -> _Partial:
    changed = list(products)
    changed[position] = product
    return changed


def _as_map(sizes: KnownSizes, node: Node, channels: Product | None, spatial: _Partial) -> _Partial:
    """The output of a layer that keeps its input's batch axis."""
    assert node.shape
    along = iter(spatial)
    named = {"N": sizes.of(node.inputs[0])[0], "C": channels}
    return [named[letter] if letter in named else next(along, None) for letter in node.shape.layout]


def _unchanged(sizes: KnownSizes, node: Node, _: Value) -> _Partial:
    return sizes.of(node.inputs[0])


def _constant_if_all_are(sizes: KnownSizes, node: Node, value: Value) -> _Partial:
    assert value.shape
    if node.computed or any(size.unknowns for x in node.operands for size in sizes.of(x)):
        return ()
    return [Product(size) for size in value.shape.dims]


def _stretched(columns: Iterable[Products], rank: int, must_agree: bool = False) -> _Partial:
    """The sizes that tensors stretch to, paired from the last axis."""
    padded = [(ONE,) * (rank - len(products)) + products for products in columns]
    found: list[Product | None] = []
    for column in zip(*padded, strict=False):
        options = [product for product in dict.fromkeys(column) if product != ONE] or [ONE]
        options = [product for product in options if product.is_constant] or options
        found.append(options[0] if must_agree or len(options) == 1 else None)
    return found


def _joined(sizes: KnownSizes, node: Node, value: Value) -> _Partial:
    assert value.shape
    y, shapes = value.shape, node.input_shapes
    columns = []
    for operand, x in zip(node.inputs, shapes, strict=True):
        products = sizes.of(operand)
        if x.layout and y.layout and len(x.dims) < len(y.dims):
            by_letter = dict(zip(x.layout, products, strict=True))
            if not by_letter.keys() <= set(y.layout):
                return ()
            products = tuple(by_letter.get(letter, ONE) for letter in y.layout)
        columns.append(products)
    is_strict = isinstance(node.layer, Elementwise) and not node.layer.broadcast
    return _stretched(columns, len(y.dims), is_strict and all(x.layout for x in shapes))


def _concatenated(sizes: KnownSizes, node: Node, value: Value) -> _Partial:
    assert isinstance(node.layer, Concat)
    assert value.shape
    columns = [sizes.of(x) for x in node.inputs]
    if any(len(products) != len(value.shape.dims) for products in columns):
        return ()
    position = axis_position(node.layer.axis, value.shape)
    total = _summed([products[position] for products in columns])
    return _with(_stretched(columns, len(value.shape.dims), must_agree=True), position, total)


def _slid(sizes: KnownSizes, node: Node, _: Value) -> _Partial:
    layer, source = node.layer, node.inputs[0]
    assert isinstance(layer, Sliding)
    assert source.shape
    assert node.shape
    if not node.shape.spatial_rank or node.type == "unfold":
        return ()
    channels = sizes.channels(source)
    if isinstance(layer, Conv):
        channels = sizes.of_formula(setting(node, "filters"))
    elif isinstance(layer, DepthwiseConv):
        channels = multiplied([channels, sizes.of_formula(setting(node, "multiplier"))])
    if node.computed or isinstance(layer, ConvTranspose):
        return _as_map(sizes, node, channels, ())
    spatial: list[Product | None] = []
    for window, size in zip(layer.windows(source.shape), sizes.spatial(source), strict=False):
        if size.is_constant:
            spatial.append(Product(window.output(size.factor)))
        else:
            keeps_size = window.stride == 1 and sum(window.pads(1)) == window.span - 1
            spatial.append(size if keeps_size else None)
    return _as_map(sizes, node, channels, spatial)


def _resized(sizes: KnownSizes, node: Node, _: Value) -> _Partial:
    layer, source = node.layer, node.inputs[0]
    assert source.shape
    if getattr(layer, "axis", None) is not None:
        return ()
    spatial: _Partial = ()
    if isinstance(layer, GlobalPool):
        spatial = [ONE] * source.shape.spatial_rank
    elif node.like:
        spatial = sizes.spatial(node.like)
    elif (target := setting(node, "size")) is not None:
        spatial = [sizes.of_formula(size) for size in per_axis(target, source.shape, "size")]
    elif isinstance(layer, Upsample) and not node.computed:
        pairs = zip(sizes.spatial(source), layer.factors(source.shape), strict=True)
        spatial = [multiplied([n, Product(int(k))]) if k % 1 == 0 else None for n, k in pairs]
    return _as_map(sizes, node, sizes.channels(source), spatial)


def _shuffled(sizes: KnownSizes, node: Node, _: Value) -> _Partial:
    source, scale = node.inputs[0], sizes.of_formula(setting(node, "scale"))
    channels, spatial = sizes.channels(source), sizes.spatial(source)
    cell = multiplied([scale] * len(spatial))
    if isinstance(node.layer, PixelShuffle):
        return _as_map(sizes, node, channels.over(cell), [multiplied([n, scale]) for n in spatial])
    return _as_map(sizes, node, multiplied([channels, cell]), [n.over(scale) for n in spatial])


def _projected(sizes: KnownSizes, node: Node, value: Value) -> _Partial:
    assert value.shape
    x = sizes.of(node.inputs[0])
    if isinstance(node.layer, Dense):
        position = axis_position(node.layer.axis or "C", value.shape)
        return _with(x, position, sizes.of_formula(setting(node, "units")))
    dim = sizes.of_formula(setting(node, "dim"))
    return _with(x, value.shape.layout.index("C"), dim) if value.shape.layout else (*x, dim)


def _viewed(sizes: KnownSizes, node: Node, _: Value) -> _Partial:
    x = sizes.of(node.inputs[0])
    pattern = (-1,) if isinstance(node.layer, Flatten) else setting(node, "shape")
    if pattern is None:
        return x
    if not isinstance(node.layer, View) and node.input_shapes[0].batched:
        pattern = (0, *pattern)
    asked = [sizes.of_formula(size) for size in pattern]
    found = [x[axis] if size == Product(0) else size for axis, size in enumerate(asked)]
    if Product(-1) not in found:
        return found
    given = multiplied(size for size in found if size != Product(-1))
    return _with(found, found.index(Product(-1)), multiplied(x).over(given))


def _transposed(sizes: KnownSizes, node: Node, _: Value) -> _Partial:
    x = sizes.of(node.inputs[0])
    return [x[position] for position in axis_order(node)]


def _expanded(sizes: KnownSizes, node: Node, _: Value) -> _Partial:
    asked = [sizes.of_formula(size) for size in setting(node, "shape")]
    x = sizes.of(node.inputs[0])
    pairs = zip((ONE,) * (len(asked) - len(x)) + x, asked, strict=True)
    return [old if new == Product(-1) else new for old, new in pairs]


def _reduced(sizes: KnownSizes, node: Node, _: Value) -> _Partial:
    assert isinstance(node.layer, Reduce)
    x, gone = sizes.of(node.inputs[0]), node.layer.positions(node.input_shapes[0])
    if node.layer.keep_dims:
        return [ONE if axis in gone else size for axis, size in enumerate(x)]
    return [size for axis, size in enumerate(x) if axis not in gone]


def _cut(sizes: KnownSizes, node: Node, value: Value) -> _Partial:
    """A slice, a part of a split, or a gather by fixed indices."""
    assert isinstance(node.layer, Slice | Split | Gather)
    assert value.shape
    if len(node.inputs) > 1:
        return ()
    x, position = sizes.of(node.inputs[0]), axis_position(node.layer.axis, node.input_shapes[0])
    if len(value.shape.dims) < len(x):
        return x[:position] + x[position + 1 :]
    is_fixed = x[position].is_constant and not node.computed
    return _with(x, position, Product(value.shape.dims[position]) if is_fixed else None)


def _matrix_product(sizes: KnownSizes, node: Node, value: Value) -> _Partial:
    """A matmul, or attention, whose result is its scores times its third input."""
    assert value.shape
    columns = [sizes.of(x) for x in node.inputs[:3]]
    if min(map(len, columns)) < 2:
        return ()
    front = _stretched([products[:-2] for products in columns], len(value.shape.dims) - 2)
    return [*front, columns[0][-2], columns[-1][-1]]


def _recurred(sizes: KnownSizes, node: Node, value: Value) -> _Partial:
    assert value.shape
    if value is not node.output or node.computed:
        return ()
    return _as_map(sizes, node, Product(value.shape.channels), sizes.spatial(node.inputs[0]))


_Rule = Callable[[KnownSizes, Node, Value], _Partial]
_BY_TYPE: dict[str, _Rule] = {
    **dict.fromkeys(("identity", "dropout", "cast", "channel_shuffle", "roll", "flip"), _unchanged),
    **dict.fromkeys(("cumsum", "normalize", "attention", "overwrite"), _unchanged),
    **dict.fromkeys(("matmul", "dot_product_attention"), _matrix_product),
    **dict.fromkeys(("lstm", "gru", "rnn"), _recurred),
}
_BY_CLASS: list[tuple[tuple[type, ...], _Rule]] = [
    ((Activation, Channelwise), _unchanged),
    ((Elementwise, Function), _joined),
    ((Concat,), _concatenated),
    ((Sliding,), _slid),
    ((GlobalPool, AdaptivePool, Resize), _resized),
    ((PixelShuffle, PixelUnshuffle), _shuffled),
    ((Dense, Embedding), _projected),
    ((View, Reshape, Flatten), _viewed),
    ((Transpose, Permute), _transposed),
    ((Expand,), _expanded),
    ((Reduce,), _reduced),
    ((Slice, Split, Gather), _cut),
]


def _rule_for(node: Node) -> _Rule:
    if node.type not in _BY_TYPE:
        fitting = (rule for classes, rule in _BY_CLASS if isinstance(node.layer, classes))
        _BY_TYPE[node.type] = next(fitting, _constant_if_all_are)
    return _BY_TYPE[node.type]
