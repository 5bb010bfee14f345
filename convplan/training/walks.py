"""The forward pass of a step: through a graph's layers, or through a model's own calls."""

import math
from collections import Counter
from collections.abc import Sequence

from convplan.dtypes import BYTES_PER_VALUE, has_fractions
from convplan.geometry import Shape
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, Role, Value, shape_of
from convplan.graph.tape import IN_ORDER, Order, Tape, TapedCall, Variable
from convplan.layers.activation import activation_autocast, activation_backward
from convplan.layers.backward import Autocast, Backward, Gradient, How, Result
from convplan.training.memory import Storage
from convplan.training.step import COPY, Step, Tensor
from convplan.training.weights import is_trained

_VIEWS = (Result.SAME, Result.RESHAPED, Result.PERMUTED, Result.PART)
_SCATTERED = Order(is_contiguous=False, has_matrices_in_order=False)
_AS_EXPORTED = TapedCall("", (), (), ())


def float_width(dtype: str) -> int:
    """A quantised network is trained in float32."""
    return BYTES_PER_VALUE[dtype if has_fractions(dtype) else "float32"]


class Walk:
    """Runs layers on the tensors of a step."""

    def __init__(self, graph: Graph, own_dtype: str) -> None:
        """`own_dtype` is what the values of its layers call the network's type."""
        self.step = Step(graph.training.amp)
        self.training = graph.training
        self._own_dtype = own_dtype
        self._width = float_width(graph.dtype)
        self._weights: dict[tuple[Node, str], Tensor] = {}
        # Networks repeat themselves, so equal layers on equal shapes are asked once.
        self._rules: dict[tuple[int, tuple[Shape, ...], How], Backward] = {}

    def _is_float(self, dtype: str) -> bool:
        return dtype == self._own_dtype or has_fractions(dtype)

    def _width_of(self, dtype: str) -> int:
        return self._width if dtype == self._own_dtype else BYTES_PER_VALUE[dtype]

    def new(self, value: Value) -> Tensor:
        width, is_float = self._width_of(value.dtype), self._is_float(value.dtype)
        return self.step.new(shape_of(value).size, width, is_float)

    def input(self, value: Value) -> Tensor:
        """The caller holds it to the end."""
        x = self.new(value)
        self.step.books.keep(x.storage)
        return x

    def stored(self, value: Value) -> Tensor:
        """A weight, a buffer or a constant that a layer reads as a tensor."""
        node = value.producer
        name = value.port or "value"
        return self.weight(node, name, shape_of(value).size, value.role is Role.PARAMETER)

    def weight(self, node: Node, name: str, size: int, is_learned: bool) -> Tensor:
        """Its memory is counted with the weights, and so not here."""
        if (node, name) not in self._weights:
            dtype = node.kind.dtype_of_weight(name, self._own_dtype)
            width = self._width_of(dtype) if has_fractions(dtype) else self._width
            x = self._weights[node, name] = Tensor(Storage(0), size, width, self._is_float(dtype))
            x.is_weight = True
            x.needs_gradient = is_learned and is_trained(node, name, self.training)
        return self._weights[node, name]

    def label_of(self, node: Node) -> str:
        return node.name

    def run(self, node: Node, tensors: dict[Value, Tensor], call: TapedCall) -> None:
        """Run a layer up to its key `activation`, and add its outputs to the tensors."""
        step, layer = self.step, node.kind
        if node.output.is_stored:
            return
        step.layer = self.label_of(node)
        operands = [tensors.get(value) or self.stored(value) for value in node.inputs]
        for name, dims in layer.weights(node.input_shapes).items():
            if borrowed := node.borrowed.get(name):
                operands.append(tensors.get(borrowed) or self.stored(borrowed))
            else:
                operands.append(self.weight(node, name, math.prod(dims), is_learned=True))
        if layer.ends_in == "prelu":
            operands.pop()  # that is the activation's
        in_place = call.in_place and node is call.nodes[-1] and _is_first(call, operands, tensors)
        outputs = self._run_layer(node, operands, call, in_place)
        tensors.update(zip(node.outputs, outputs, strict=True))

    def _run_layer(
        self, node: Node, operands: list[Tensor], call: TapedCall, in_place: bool
    ) -> list[Tensor]:
        step, layer = self.step, node.kind
        copies: list[Tensor] = []
        if not in_place:
            autocast = Autocast.HALF if call.is_part_of_product else layer.autocast
            operands = step.prepared(operands, autocast, copies)
        inputs = len(node.inputs)
        width = self._working_width(node, operands)
        order = operands[0].order if inputs else IN_ORDER
        how = How(
            is_half=width == 2,
            in_place=in_place,
            is_contiguous=order.is_contiguous,
            has_channels_last=order.has_channels_last,
            operator=call.operator,
            with_scores=call.with_scores,
        )
        rule = self._rule(node, how)
        operands[:inputs] = [step.in_order(x, rule.needs, copies) for x in operands[:inputs]]
        outputs = [self._output(y, operands, rule, width, in_place) for y in node.outputs]
        step.call(rule, operands, outputs, in_place)
        for copy in copies:
            step.release(copy)
        return outputs

    def _rule(self, node: Node, how: How) -> Backward:
        shapes = node.input_shapes
        key = id(node.layer), shapes, how
        if key not in self._rules:
            self._rules[key] = node.kind.backward(shapes, shape_of(node.output), how)
        return self._rules[key]

    def _working_width(self, node: Node, operands: Sequence[Tensor]) -> int:
        """That of the widest tensor that it reads. A single number never widens a result."""
        if node.type != "cast":
            inputs = operands[: len(node.inputs)]
            for candidates in ([x for x in inputs if x.size > 1], inputs, operands):
                if widths := [x.width for x in candidates if x.is_float]:
                    return max(widths)
        return self._width_of(node.output.dtype)

    def _output(
        self, y: Value, operands: Sequence[Tensor], rule: Backward, width: int, in_place: bool
    ) -> Tensor:
        step, size, result = self.step, shape_of(y).size, rule.result
        if in_place:
            return step.view(operands[0], size, operands[0].order)
        if result in _VIEWS:
            return self._viewed(y, operands[0], result)
        if not self._is_float(y.dtype):
            return step.new(size, BYTES_PER_VALUE[y.dtype], is_float=False)
        made = step.new(size, width)
        if result is Result.NEW_PERMUTED:
            made.order = _SCATTERED
        elif result is Result.NEW_LIKE_INPUT and not operands[0].order.has_matrices_in_order:
            made.order = operands[0].order
        made.is_by_position = result is Result.NEW_BY_POSITION
        return made

    def _viewed(self, y: Value, x: Tensor, result: Result) -> Tensor:
        before, after = y.producer.input_shapes[0], shape_of(y)
        order = x.order
        if result is Result.RESHAPED and not order.is_contiguous and _merges(before, after):
            return self.step.copy(x, after.size)
        if result is Result.PART:
            order = order._replace(is_contiguous=False)
        elif result is Result.PERMUTED:
            keeps_front = before.dims[:-2] == after.dims[:-2]
            order = Order(False, keeps_front and order.has_matrices_in_order)
        return self.step.view(x, after.size, order)

    def activated(self, node: Node, x: Tensor) -> Tensor:
        """A layer's key `activation` is a module of its own in the export."""
        step, activation, copies = self.step, node.kind.ends_in, [x]
        operands = [x]
        if activation == "prelu":
            operands.append(self.weight(node, "slope", 1, is_learned=True))
        operands = step.prepared(operands, activation_autocast(activation), copies)
        y = step.new(x.size, operands[0].width, x.is_float, x.order)
        step.call(activation_backward(activation, x.size, in_place=False), operands, [y])
        for copy in copies:
            step.release(copy)
        return y


def _is_first(call: TapedCall, operands: Sequence[Tensor], tensors: dict[Value, Tensor]) -> bool:
    """Whether what a call writes into is its layer's first operand. For `where` it is not."""
    written = call.reads[0].value
    return written in tensors and bool(operands) and tensors[written].storage is operands[0].storage


def _merges(before: Shape, after: Shape) -> bool:
    return sum(n > 1 for n in after.dims) < sum(n > 1 for n in before.dims)


def through_layers(graph: Graph, nodes: Sequence[Node]) -> tuple[Step, list[Tensor]]:
    """As the export to PyTorch runs. A tensor is let go once the last layer has read it."""
    walk = Walk(graph, graph.dtype)
    tensors = {value: walk.input(value) for value in graph.inputs if value.shape}
    readers = Counter(value for node in nodes for value in node.reads)
    readers.update(graph.outputs.values())

    def let_go_unless_read(values: Sequence[Value]) -> None:
        for value in values:
            if not readers[value] and value in tensors:
                walk.step.release(tensors.pop(value))

    for node in nodes:
        walk.run(node, tensors, _AS_EXPORTED)
        readers.subtract(node.reads)
        let_go_unless_read(node.reads)
        if node.kind.ends_in != "identity":
            tensors[node.output] = walk.activated(node, tensors[node.output])
        let_go_unless_read(node.outputs)
    return walk.step, [tensors[y] for y in graph.outputs.values() if y in tensors]


def through_tape(graph: Graph, tape: Tape) -> tuple[Step, list[Tensor]]:
    walk = Walk(graph, tape.dtype)
    replay = Replay(walk, tape.in_training_mode)
    replay.held = {x.number: walk.input(x.value) for x in tape.inputs if x.value}
    for event in tape.events:
        replay.follow(event)
    return replay.step, [replay.held[y.number] for y in tape.outputs if y.number in replay.held]


class Replay:
    """Makes a model's calls again, on the tensors of a step."""

    def __init__(self, walk: Walk, in_training_mode: bool) -> None:
        self.walk = walk
        self.step = walk.step
        self.in_training_mode = in_training_mode
        self.held: dict[int, Tensor] = {}
        """The code's variables, by number."""

    def follow(self, event: TapedCall | int) -> None:
        step = self.step
        if not isinstance(event, int):
            step.has_gradient, step.checkpoint = event.has_gradient, event.checkpoint
            self._call(event)
        elif event in self.held:
            step.release(self.held.pop(event))

    def read(self, variable: Variable) -> Tensor | None:
        x = self.held.get(variable.number)
        if x is None:
            return self.first_read(variable)
        written = x.storage.last_write
        if isinstance(written, Tensor) and written is not x.seen_write:
            # A write through another view has made it depend on more.
            y = self.step.view(x, x.size, x.order)
            self.step.call(Backward(gradient=Gradient.SLICED), [x, written], [y])
            self._bind(variable, y)
            return y
        return x

    def first_read(self, variable: Variable) -> Tensor | None:
        value = variable.value
        if value is None:
            return None
        if value.role is not Role.CONSTANT:
            return self.walk.stored(value)
        self.held[variable.number] = self.walk.new(value)  # the code has made it, as with `zeros`
        return self.held[variable.number]

    def _bind(self, variable: Variable, x: Tensor) -> None:
        """The variable takes over the caller's hold on the tensor."""
        if earlier := self.held.get(variable.number):
            self.step.release(earlier)
        self.held[variable.number] = x

    def _call(self, call: TapedCall) -> None:
        step = self.step
        given = [(variable, self.read(variable)) for variable in call.reads]
        tensors = {variable.value: x for variable, x in reversed(given) if variable.value and x}
        first = given[0][1]
        before = set(tensors)
        moves = not call.in_place and all(node.kind.is_view for node in call.nodes)
        if first is None or not (moves or self._is_idle_dropout(call)):
            for node in call.nodes:
                self.walk.run(node, tensors, call)
            results = [self._result(y, tensors) for y in call.gives]
        else:
            results = self._moved(call, first)
        for variable, y in zip(call.gives, results, strict=True):
            if y is not None:
                y.order = variable.order
                if call.in_place and first is not None:
                    y = self._written(first, y)
                self._bind(variable, y)
        for value in tensors.keys() - before:
            step.release(tensors[value])

    def _is_idle_dropout(self, call: TapedCall) -> bool:
        """In a reading at inference all dropout is idle, and is taken to be at work in training."""
        return self.in_training_mode and call.is_view and "dropout" in call.operator

    def _result(self, variable: Variable, tensors: dict[Value, Tensor]) -> Tensor | None:
        y = tensors.get(variable.value) if variable.value else None
        if y is not None:
            self.step.books.hold(y.storage)
        return y

    def _moved(self, call: TapedCall, x: Tensor) -> list[Tensor | None]:
        """The results of a call that computes nothing: views of a tensor, or a copy of it."""
        step = self.step
        sizes = [shape_of(y.value).size if y.value else x.size for y in call.gives]
        if call.is_view:
            results = [step.view(x, size, IN_ORDER) for size in sizes]
        else:
            results = [step.copy(x, size) for size in sizes]
        if results:
            step.call(COPY, [x], results)
        return list(results)

    def _written(self, target: Tensor, y: Tensor) -> Tensor:
        """What a call in place has computed, where it really lies."""
        step = self.step
        if y.storage is not target.storage:
            moved = step.view(target, target.size, target.order)
            step.call(COPY, [y], [moved])
            step.release(y)
            y = moved
        target.storage.last_write = y.seen_write = y
        return y
