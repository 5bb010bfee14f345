"""What the entries of the operators' table build with."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from convplan.geometry import Dims
from convplan.graph.code import LossCall
from convplan.graph.formulas import Size
from convplan.graph.nodes import Group, Node, Role, Value, failed_value, shape_of
from convplan.graph.stored import Stored
from convplan.readers.torch.operands import Array, Operand, dtype_name
from convplan.readers.torch.signals import Assumptions, ReadAgain, Rejected
from convplan.readers.translator import Translator

if TYPE_CHECKING:
    from convplan.readers.torch.varying import VaryingSizes

_MOST_WRITTEN_VALUES = 64
"""A larger constant would make its spec hard to read, so it counts as a buffer."""
_LARGEST_EXACT_INTEGER = 2**53


class Checkpoint(NamedTuple):
    """How much had been built before an operator."""

    nodes: int
    errors: int
    names: int
    owners: int
    tensors: int


class TorchBuilder(Translator):
    def __init__(self, name: str, dtype: str, assumptions: Assumptions, training: bool) -> None:
        super().__init__(name, dtype)
        self.assumptions = assumptions
        self.training = training
        self.varying: VaryingSizes | None = None
        """Set where sizes are to be kept as formulas."""
        self.stops_at_error = False
        self.arrays: dict[str, torch.Tensor] = {}
        """The model's arrays, by the keys that the layers' claims have."""
        self.losses: list[LossCall] = []
        self.attention_weights = failed_value("attention weights")
        """Stands for the weights that an `attention` layer does not give."""
        self._written_out: dict[Array, Value] = {}

    def open_group(self, name: str, type: str) -> Group:
        """As `group`, for a caller that closes it by setting `scope` again."""
        group = Group(self._unique(name, type.lower()), type)
        self.scope = self.scope._replace(groups=(*self.scope.groups, group))
        return group

    # The model's arrays

    def value_of(self, source: Value | Array) -> Value:
        if isinstance(source, Value):
            if source is self.attention_weights:
                raise ReadAgain(self.assumptions._replace(reads_attention_weights=True))
            return source
        earlier = self._written_out.get(source)
        if earlier is not None and self.graph.names.get(earlier.name) is earlier:
            return earlier
        if source.is_noise:
            value = self.noise(tuple(source.tensor.shape), source.tensor.dtype)
        elif source.parts and self.has_used(source.parts[0].key):
            value = self.concat([self.tensor(part) for part in source.parts], 0)
        elif (values := self._few_values(source)) is not None:
            tensor = source.tensor
            value = self.constant(values, tuple(tensor.shape), tensor.dtype, source.name or "")
        else:
            return self.tensor(self.stored(source))
        self._written_out[source] = value
        return value

    def tensor_of(self, array: Array) -> Value | None:
        """What `value_of` has given for it, if any layer has read it as a tensor."""
        if array.stored and array.stored.key in self._tensors:
            return self._tensors[array.stored.key]
        return self._written_out.get(array)

    def weight_of(self, source: Value | Array) -> Stored | Value:
        if isinstance(source, Value) or source.parts:
            return self.value_of(source)
        if not source.is_registered and not source.is_learned and source.stored is None:
            return self.value_of(source)
        return self.stored(source)

    def stored(self, array: Array) -> Stored:
        if array.stored is None:
            tensor = array.tensor
            if not array.is_registered and not array.is_learned:
                tensor = tensor.clone()  # the model may yet write into it
            key = array.name or f"#{len(self.arrays)}"
            array.stored = self._listed(key, array.name or "", tensor, array)
        return array.stored

    def rows_of(self, x: Operand, count: int) -> list[Stored] | None:
        """An array as so many runs of rows, unless it is computed or is already held whole."""
        array = x.source
        if not isinstance(array, Array) or not array.name:
            return None
        if array.stored and self.has_used(array.stored.key):
            return None
        if not array.parts:
            for number, rows in enumerate(array.tensor.detach().chunk(count)):
                name = f"{array.name}[{number}]"
                array.parts.append(self._listed(name, name, rows, array))
        return array.parts

    def holds(self, array: Array) -> bool:
        """Whether any layer has the array, whole or in parts."""
        return any(part and self.has_used(part.key) for part in (array.stored, *array.parts))

    def _listed(self, key: str, name: str, tensor: torch.Tensor, whole: Array) -> Stored:
        self.arrays[key] = tensor
        return Stored(
            key=key,
            name=name,
            dims=tuple(tensor.shape),
            dtype=dtype_name(tensor.dtype),
            learned=whole.is_learned,
            is_trainable=whole.tensor.requires_grad,
        )

    def _few_values(self, array: Array) -> float | tuple[float, ...] | None:
        """The values of a constant that is small, or is the same throughout."""
        tensor = array.tensor
        if array.is_learned or array.stored or tensor.is_meta or tensor.is_complex():
            return None
        if tensor.layout is not torch.strided:
            return None
        if tensor.numel() <= _MOST_WRITTEN_VALUES:
            values = tensor.flatten().tolist()
        elif not array.is_registered and bool(tensor.min() == tensor.max()):
            values = [tensor.min().item()]
        else:
            return None
        if not tensor.is_floating_point() and max(map(abs, values)) > _LARGEST_EXACT_INTEGER:
            return None
        if tensor.dtype is torch.float32:
            values = list(map(_shortest_float32, values))
        if len(set(values)) == 1:
            return float(values[0])
        return tuple(map(float, values))

    # Layers that many operators need

    def constant(self, values: Any, sizes: Dims, dtype: torch.dtype, name: str = "") -> Value:
        own_dtype = self.own_dtype(dtype_name(dtype))
        if isinstance(values, bool):
            values = int(values)
        return self.layer("constant", [], name, shape=sizes, values=values, dtype=own_dtype)

    def noise(self, sizes: Dims, dtype: torch.dtype) -> Value:
        own_dtype = self.own_dtype(dtype_name(dtype))
        return self.layer("constant", [], shape=sizes, noise=True, dtype=own_dtype)

    def cast(self, x: Value, dtype: torch.dtype) -> Value:
        if x.dtype == dtype_name(dtype) or x.shape is None:
            return x
        return self.layer("cast", [x], to=self.own_dtype(dtype_name(dtype)))

    def sizes(self, x: Value) -> Dims:
        """A tensor's sizes. One that follows the input's may be a Size."""
        if self.varying is None:
            return shape_of(x).dims
        return self.varying.sizes(x)

    def elementwise(self, type: str, inputs: Sequence[Value], name: str = "", **keys: Any) -> Value:
        # Sizes that only happen to be equal may stretch at another input.
        if (
            self.varying
            and type in ("add", "subtract", "maximum")
            and self.varying.may_differ(inputs)
        ):
            keys["broadcast"] = True
        return super().elementwise(type, inputs, name, **keys)

    def reshaped(self, x: Value, sizes: Sequence[int]) -> Value:
        """The tensor in another shape, in which 0 keeps a size and -1 takes the rest."""
        if self.varying is not None:
            sizes = self.varying.with_kept_sizes(x, sizes)
        return self.layer("view", [x], shape=tuple(sizes))

    def transposed(self, x: Value, order: Sequence[int]) -> Value:
        if list(order) == list(range(len(order))):
            return x
        return self.layer("transpose", [x], order=tuple(order))

    def expanded(self, x: Value, sizes: Sequence[int]) -> Value:
        if not sizes or are_same(self.sizes(x), sizes):
            return x
        return self.layer("expand", [x], shape=tuple(sizes))

    def opaque(
        self,
        operator: str,
        inputs: Sequence[Value],
        shapes: Sequence[Dims],
        dtypes: Sequence[str],
        macs: int | None,
        **keys: Any,
    ) -> Node:
        self.graph.conditions.fixed = True
        own_dtypes = None
        if any(dtype != self.graph.dtype for dtype in dtypes):
            own_dtypes = tuple(dtypes)
        return self.add(
            "opaque",
            inputs,
            operator=operator,
            shapes=tuple(shapes),
            dtypes=own_dtypes,
            known_macs=macs,
            **keys,
        )

    def copy_of(self, old: Node, x: Value) -> Node:
        """The same layer, on another first input."""
        name, inputs = self._unique("", old.type), (x, *old.inputs[1:])
        node = Node(name, old.type, old.layer, inputs, scope=self.scope, origin=self.origin)
        node.computed = old.computed
        self.append(node)
        return node

    def fail(self, operator: str, inputs: Sequence[Value], why: Rejected) -> Value:
        """A layer that stands for a call on which PyTorch raises."""
        name = self._unique("", operator)
        node = Node(name, operator, None, tuple(inputs), scope=self.scope, origin=self.origin)
        self.append(node)
        self.graph.errors.append(
            node.finding(why.rule, why.message, None, why.help, facts=why.facts)
        )
        return node.output

    def need_integers(self, indices: Operand) -> None:
        """Nothing says what type an input has, until it is used to look something up."""
        if not indices.is_float:
            return
        inputs, seen, waiting = set(), set(), [indices.value]
        while waiting:
            value = waiting.pop()
            if value.role is Role.INPUT:
                inputs.add(value.name)
            elif value not in seen and not value.producer.claims:
                seen.add(value)
                waiting += value.producer.inputs
        assumed = self.assumptions.integer_inputs
        if not inputs <= assumed:
            raise ReadAgain(self.assumptions._replace(integer_inputs=assumed | inputs))
        raise Rejected(
            f"needs whole numbers for its indices, but gets {dtype_name(indices.dtype)}",
            "convert them with .long()",
        )

    # Changing what has been built

    def checkpoint(self) -> Checkpoint:
        graph = self.graph
        return Checkpoint(
            len(graph.nodes),
            len(graph.errors),
            len(graph.names),
            len(self._owners),
            len(self._tensors),
        )

    def roll_back(self, to: Checkpoint) -> None:
        graph = self.graph
        for found in graph.errors[to.errors :]:
            graph.failures.pop(found, None)
        del graph.nodes[to.nodes :], graph.errors[to.errors :]
        while len(graph.names) > to.names:
            self._taken.discard(graph.names.popitem()[0])
        while len(self._owners) > to.owners:
            self._owners.popitem()
        while len(self._tensors) > to.tensors:
            self._tensors.popitem()

    def rename(self, node: Node, name: str) -> None:
        """Give a layer a name that has been set aside for it. Its errors follow."""
        graph, old = self.graph, node.name
        for value in node.outputs:
            graph.names.pop(value.name, None)
        graph.names.pop(old, None)
        node.name = name
        graph.names[name] = node.output
        for value in node.outputs:
            graph.names[value.name] = value
            self._taken.add(value.name)
        for position, found in enumerate(graph.errors):
            if found.layer == old:
                renamed = found._replace(layer=name, message=found.message.replace(old, name, 1))
                graph.errors[position] = renamed
                if found in graph.failures:
                    graph.failures[renamed] = graph.failures.pop(found)


def is_plain(number: object, value: float) -> bool:
    """Whether a number is this value at every input size. Asking assumes nothing of a Size."""
    return isinstance(number, int | float) and number == value


def are_same(first: Sequence[int], second: Sequence[int]) -> bool:
    """Whether two shapes are plainly the same at every input size."""
    return len(first) == len(second) and all(
        a is b or (not isinstance(b, Size) and is_plain(a, b))
        for a, b in zip(first, second, strict=True)
    )


def region_at(index: int, size: int) -> tuple[int, int, int]:
    """The start, stop and step that take one index of an axis of this size."""
    if index == -1:
        return index, size, 1
    return index, index + 1, 1


def _shortest_float32(value: float) -> float:
    """0.229 in place of 0.2290000021457672, which is the same in single precision."""
    short = float(f"{value:.7g}")
    if torch.tensor(short, dtype=torch.float32).item() == value:
        return short
    return float(f"{value:.9g}")
