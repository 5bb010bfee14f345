"""Putting a graph together in code, as the readers of models and the rewrites do.

    builder = Builder("net")
    x = builder.input("image", Shape((1, 3, 8, 8), "NCHW"))
    with builder.group("stem", "Stem"):
        y = builder.layer("conv", [x], "stem.conv", filters=8, kernel=3)
    graph = builder.finish([y])

Settings are a spec's own keys, and any number in them may be a Size. A layer that can't take its
inputs becomes one of the graph's errors, and what reads it has no shape.
"""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from convplan.diagnostics import LayerError, SpecError
from convplan.geometry import Dims, Shape, inverse
from convplan.graph.dtypes import assign_output_dtypes
from convplan.graph.formulas import Computed, Size, has_sizes, map_sizes, present_value
from convplan.graph.graph import Graph
from convplan.graph.nodes import NOWHERE, TOP_LEVEL, Group, Node, Origin, Value, failed_value
from convplan.graph.stored import AS_IT_IS, Arrangement, Claim, Stored
from convplan.layers import KINDS, Layer
from convplan.layers.base import Weighted, Weights
from convplan.text import count
from convplan.values import validate

_LONGEST_NAME = 900  # leaves room for a suffix within the limit on a spec's names


class Weight(NamedTuple):
    """What a model gives for one of a layer's weights: an array of its own, or any tensor."""

    source: Stored | Value
    arrangement: Arrangement = AS_IT_IS


class _Owner(NamedTuple):
    node: Node
    weight: str


class Builder:
    def __init__(self, name: str = "", dtype: str = "float32") -> None:
        self.graph = Graph(name, dtype)
        self.scope = TOP_LEVEL
        self.origin: Origin = NOWHERE
        """Where the layers that are added next are written."""
        self._taken: set[str] = set()
        self._numbers: dict[str, int] = {}
        self._layers: dict[str, Layer] = {}
        self._owners: dict[Hashable, _Owner] = {}
        self._tensors: dict[Hashable, Value] = {}

    def input(self, name: str, shape: Shape, dtype: str | None = None) -> Value:
        own_dtype = self.own_dtype(dtype)
        return self.graph.add_input(self._unique(name, "input"), shape, own_dtype, self.origin)

    @contextmanager
    def group(self, name: str, type: str) -> Iterator[Group]:
        """Layers added inside belong to one call of a module. `name` is its full path.

        Say which tensor is its result with `graph.names[group.name] = value`.
        """
        outer, group = self.scope, Group(self._unique(name, type), type)
        self.scope = outer._replace(groups=(*outer.groups, group))
        try:
            yield group
        finally:
            self.scope = outer

    def size(self, tensor: Value, axis: int) -> Size:
        """The size of an axis, for settings that follow it."""
        return Size.of_axis(tensor, axis, self.graph.conditions)

    def layer(self, type: str, inputs: Sequence[Value], name: str = "", **keys: Any) -> Value:
        """As `add`, for the first output."""
        return self.add(type, inputs, name, **keys).output

    def add(
        self,
        type: str,
        inputs: Sequence[Value],
        name: str = "",
        *,
        weights: Mapping[str, Weight] | None = None,
        borrowed: Mapping[str, Value] | None = None,
        like: Value | None = None,
        class_name: str = "",
        **settings: Any,
    ) -> Node:
        """Append a layer. A setting of None is left out. Without `name`, the type is counted.

        The first layer that is given an array of the model owns it, and later ones borrow it.
        `borrowed` is for tensors that already have the shapes of the layer's weights.
        """
        settings = {key: value for key, value in settings.items() if value is not None}
        if like is not None:
            settings["like"] = like.name
        if weights and issubclass(KINDS[type], Weighted):
            settings = self._weight_dtypes(weights) | settings
        formulas = {key: _as_tuples(value) for key, value in settings.items() if has_sizes(value)}
        present = settings | {key: present_value(value) for key, value in formulas.items()}
        name = self._unique(name, type)
        layer = self._validated(type, present, name)
        node = Node(name, type, layer, tuple(inputs), scope=self.scope, origin=self.origin)
        node.like = like
        node.class_name = class_name
        if formulas:
            node.computed = Computed(formulas)
        node.borrowed = borrowed or {}
        if weights and layer:
            self._give_weights(node, layer, weights)
        self.append(node)
        return node

    def append(self, node: Node) -> None:
        """Add a node that is ready, and whose name is free."""
        try:
            self.graph.add(node)
            _check_claims(node)
        except LayerError as error:
            self.graph.errors.append(self.graph.explain(node, error, node.input_shapes))
        assign_output_dtypes(node, self.graph.dtype)
        self.graph.names[node.name] = node.output
        self._taken.add(node.name)
        for value in node.outputs:
            if value.port:
                self.graph.names[value.name] = value
                self._taken.add(value.name)

    def tensor(self, stored: Stored) -> Value:
        """An array of the model as a tensor, in the framework's order of axes."""
        if stored.key not in self._tensors:
            if owner := self._owners.get(stored.key):
                self._tensors[stored.key] = self._as_stored(owner)
            else:
                self._tensors[stored.key] = self._held(stored)
        return self._tensors[stored.key]

    def has_used(self, key: Hashable) -> bool:
        """Whether any layer holds the model's array with this key."""
        return key in self._owners or key in self._tensors

    def finish(self, outputs: Sequence[Value]) -> Graph:
        for value in outputs:
            # A spec lists outputs by name, so each needs a layer of its own.
            if value.name in self.graph.outputs or not self.graph.nodes:
                value = self.layer("identity", [value])
            self.graph.outputs[value.name] = value
        return self.graph

    def free(self, name: str) -> None:
        """Let the next layer have the name of one that it replaces."""
        self._taken.discard(name)

    def own_dtype(self, dtype: str | None) -> str | None:
        """None for the network's type, which is left unsaid so that --dtype changes it."""
        return None if dtype == self.graph.dtype else dtype

    def _unique(self, wanted: str, type: str) -> str:
        """A free name that a spec would not take for an expression or a pattern."""
        name = wanted[:_LONGEST_NAME].replace("${", "$_{").replace("*", "_")
        if not name:
            prefix = ""
            if self.scope.groups:
                prefix = f"{self.scope.groups[-1].name}."
            name = self._numbered(prefix[:_LONGEST_NAME] + type, first=1)
        elif name in self._taken:
            name = self._numbered(f"{name}_", first=2)
        self._taken.add(name)
        return name

    def _numbered(self, stem: str, first: int) -> str:
        number = self._numbers.get(stem, first)
        while f"{stem}{number}" in self._taken:
            number += 1
        self._numbers[stem] = number + 1
        return f"{stem}{number}"

    def _validated(self, type: str, settings: dict[str, Any], name: str) -> Layer | None:
        key = f"{type}{settings}"
        if key not in self._layers:
            try:
                self._layers[key] = validate(KINDS[type], {"type": type, **settings}, (), name)
            except SpecError as error:
                for found in error.diagnostics:
                    setting = str(found.location[0]) if found.location else None
                    found = found._replace(layer=name, location=())
                    self.graph.errors.append(self.origin.placed(found, setting))
                return None
        return self._layers[key]

    # Weights

    def _weight_dtypes(self, weights: Mapping[str, Weight]) -> dict[str, str]:
        """The keys that give a layer's weights the types which the model's arrays have."""
        dtypes = {}
        for name, weight in weights.items():
            if isinstance(weight.source, Stored):
                dtypes[dtype_key(name)] = weight.source.dtype
        usual = dtypes.get("weight_dtype", self.graph.dtype)
        for key in ("bias_dtype", "statistics_dtype"):
            if dtypes.get(key) == usual:
                del dtypes[key]
        if usual == self.graph.dtype:
            dtypes.pop("weight_dtype", None)
        return dtypes

    def _give_weights(self, node: Node, layer: Layer, weights: Mapping[str, Weight]) -> None:
        learned: Weights = {}
        needed: Weights = {}
        if len(node.input_shapes) == len(node.operands):
            with suppress(LayerError):  # the layer's own rule is about to report it
                learned = layer.weights(node.input_shapes)
                needed = learned | layer.buffers(node.input_shapes)
        claims, borrowed = {}, dict(node.borrowed)
        for name, (source, arrangement) in weights.items():
            if (
                isinstance(source, Stored)
                and not self.has_used(source.key)
                # A fixed kernel is no parameter, although it stands in a learned one's place.
                and (name not in needed or source.learned == (name in learned))
            ):
                claims[name] = Claim(source, arrangement)
                self._owners[source.key] = _Owner(node, name)
            elif name in needed:
                borrowed[name] = self._as_weight(Weight(source, arrangement), needed[name])
        node.claims, node.borrowed = claims, borrowed

    def _held(self, stored: Stored) -> Value:
        dtype = self.own_dtype(stored.dtype)
        node = self.add(stored.kind, [], stored.name, shape=stored.dims, dtype=dtype)
        node.claims = {"value": Claim(stored, AS_IT_IS)}
        return node.output

    def _owned(self, owner: _Owner) -> Value:
        if owner.node.layer is None or owner.weight not in owner.node.arrays():
            return failed_value(owner.node.name)
        value = owner.node.weight(owner.weight)
        value.dtype = owner.node.layer.dtype_of_weight(owner.weight, self.graph.dtype)
        return value

    def _as_weight(self, weight: Weight, shape: Dims) -> Value:
        """A tensor that has the shape of a layer's weight."""
        source, (split, order) = weight
        if isinstance(source, Stored):
            owner = self._owners.get(source.key)
            if owner and owner.node.claims.get(owner.weight) == Claim(source, weight.arrangement):
                return self._viewed(self._owned(owner), shape)
            source = self.tensor(source)
        if split is not None:
            source = self._viewed(source, split)
        if order is not None:
            source = self.layer("transpose", [source], order=order)
        return self._viewed(source, shape)

    def _as_stored(self, owner: _Owner) -> Value:
        """A layer's weight, back in the framework's order of axes."""
        value = self._owned(owner)
        if value.shape is None:
            return value
        stored, (split, order) = owner.node.claims[owner.weight]
        if order is not None:
            value = self._viewed(value, tuple((split or stored.dims)[axis] for axis in order))
            value = self.layer("transpose", [value], order=inverse(order))
        return self._viewed(value, stored.dims)

    def _viewed(self, value: Value, sizes: Dims) -> Value:
        """The tensor in another shape. One of another size is left for the layer to refuse."""
        shape = value.shape
        if shape is None or shape.dims == sizes or shape.size != math.prod(sizes):
            return value
        return self.layer("view", [value], shape=sizes)


def _as_tuples(setting: Any) -> Any:
    """A layer's own settings hold tuples, so its formulas do too."""
    return map_sizes(setting, lambda size: size)


def dtype_key(weight: str) -> str:
    """The key that gives the type of one of a layer's arrays."""
    if weight in ("mean", "variance"):
        return "statistics_dtype"
    if weight.endswith("bias"):
        return "bias_dtype"
    return "weight_dtype"


def _check_claims(node: Node) -> None:
    """Raise LayerError where a model's array is not as large as the weight that it is."""
    if not node.claims or node.shape is None:
        return
    arrays = node.arrays()
    for name, claim in node.claims.items():
        given, needed = math.prod(claim.stored.dims), math.prod(arrays.get(name, (0,)))
        if given != needed:
            message = f"has a {name} of {count(given, 'value')}, but its input needs {needed:,}"
            help = "the layer was made for another input"
            raise LayerError("weights-mismatch", message, None, help)
