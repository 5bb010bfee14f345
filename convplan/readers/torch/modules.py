"""Following a model's modules: naming layers by them, and leaving them as they were."""

import copy
import sys
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from torch import nn
from torch.nn.modules import module as hooks
from torch.nn.parameter import is_lazy

from convplan.graph.code import CallStack, CodeOrigin, Part, Place, Raised
from convplan.graph.nodes import Group, Node, Scope, Value
from convplan.readers.torch.builder import TorchBuilder
from convplan.readers.torch.parts import ModelParts
from convplan.readers.torch.private import class_name, is_compiled
from convplan.readers.torch.tensors import Traced

_CONTAINERS = {dict, OrderedDict, defaultdict, list, set}
_HOLD_ARRAYS = ("parameter", "constant")
_REARRANGE = ("view", "transpose", "concat", "slice")
_PADDING_ADVICE = "warn_if_padding_and_no_attention_mask"
"""A method of transformers' models. It reads the values of the ids, but only to log a warning."""


class RunningModule(NamedTuple):
    module: nn.Module
    group: Group | None  # None for the model itself, and for a wrapper
    outer: Scope
    first_node: int
    part: Part
    inputs: tuple[object, ...]


class ModuleCalls:
    """Puts the layers of each call of a module in a group. A lone layer takes the module's name."""

    def __init__(self, build: TorchBuilder, model: nn.Module, parts: ModelParts) -> None:
        self.build = build
        self.model = model
        self.parts = parts
        self.running: list[RunningModule] = []
        self._thread = threading.get_ident()  # PyTorch's hooks also fire in other threads

    @contextmanager
    def followed(self) -> Iterator[None]:
        with (
            hooks.register_module_forward_pre_hook(self._enter),
            hooks.register_module_forward_hook(self._leave),
        ):
            yield

    def note_call(self, operator: str) -> None:
        """The layers that are added next come from the code that is running now."""
        stack = CallStack.of(sys._getframe(3), self.parts.outermost)
        part = self.running[-1].part if self.running else None
        self.build.origin = CodeOrigin(stack, operator, part)

    def note_definition(self) -> None:
        """As `note_call`, for a fault of the model's forward as a whole."""
        places: tuple[Place, ...] = ()
        if code := getattr(self.model.forward, "__code__", None):
            places = (Place(code.co_filename, code.co_firstlineno, code.co_firstlineno),)
        self.build.origin = CodeOrigin(CallStack([], places), "forward")

    def note_error(self, error: BaseException) -> list[Value]:
        """As `note_call`, for an exception. Returns the inputs of the layer that raised it."""
        raised, part = Raised.of(error), None
        inputs: tuple[object, ...] = ()
        if self.running:
            call = self.running[-1]
            part = call.part
            if part.is_stock:
                has_steps_first = not getattr(call.module, "batch_first", True)
                raised, inputs = raised._replace(has_steps_first=has_steps_first), call.inputs
        self.build.origin = CodeOrigin(CallStack.of_error(error), part=part, raised=raised)
        sources = [x.operand.source for x in inputs if isinstance(x, Traced)]
        return [source for source in sources if isinstance(source, Value)]

    def _enter(self, module: nn.Module, inputs: tuple[object, ...]) -> None:
        if threading.get_ident() != self._thread:
            return
        build, group = self.build, None
        outer, part = build.scope, self.parts.of(module)
        if isinstance(module, nn.RNNBase) and not part.holder:
            _leave_width_to_the_layer(module, inputs)
        if hasattr(type(module), _PADDING_ADVICE):
            vars(module)[_PADDING_ADVICE] = lambda *arguments: None  # until the reading ends
        if module is not self.model and not is_compiled(module):
            group = build.open_group(part.path, class_name(module))
        self.running.append(
            RunningModule(module, group, outer, len(build.graph.nodes), part, inputs)
        )

    def _leave(self, module: nn.Module, inputs: object, output: object) -> None:
        if threading.get_ident() != self._thread:
            return
        while self.running:
            call = self.running.pop()
            if call.module is module:
                self._close(call, output)
                return
            self._close(call, None)  # it raised an exception, which the model caught

    def close_all(self) -> None:
        """End the calls that an exception has left open."""
        while self.running:
            self._close(self.running.pop(), None)

    def _close(self, call: RunningModule, output: object) -> None:
        build = self.build
        inner, build.scope = build.scope, call.outer
        nodes = build.graph.nodes[call.first_node :]
        if call.group is None or not nodes:
            return
        lone = _lone_layer(call.part, nodes, inner)
        if lone is not None:
            for node in nodes:
                node.scope = call.outer
            lone.class_name = call.group.type
            build.rename(lone, call.group.name)
            return
        if isinstance(output, tuple | list) and output:
            output = output[0]
        if isinstance(output, Traced) and isinstance(output.operand.source, Value):
            build.graph.names[call.group.name] = output.operand.source


def _leave_width_to_the_layer(module: nn.RNNBase, inputs: tuple[object, ...]) -> None:
    """PyTorch would raise on a wrong input_size. The layer reports it, and the reading goes on."""
    x = inputs[0] if inputs else None
    if isinstance(x, Traced) and x.operand.rank == 3 and x.operand.dims[-1] != module.input_size:
        vars(module)["check_input"] = lambda *arguments: None  # until `left_as_they_are` ends


def _lone_layer(part: Part, nodes: list[Node], scope: Scope) -> Node | None:
    """The layer that a module is, if its others only name axes and hold arrays."""
    if any(node.scope is not scope or node.class_name for node in nodes):
        return None
    if len(nodes) == 1:
        return nodes[0]
    layers = [
        node
        for node in nodes
        if node.type not in _HOLD_ARRAYS and not _only_arranges(node, part.is_stock)
    ]
    return layers[0] if len(layers) == 1 else None


def _only_arranges(node: Node, is_pytorchs: bool) -> bool:
    """PyTorch's own attention and recurrent modules also move the batch axis and the states."""
    if is_pytorchs:
        return node.type in _REARRANGE
    return node.type == "view" and node.kind.new_shape is None


def with_own_lazy_layers(model: nn.Module, modules: list[nn.Module]) -> nn.Module:
    """Running a lazy module fixes its sizes, so a copy runs, whose lazy arrays hold no values."""
    if not any(isinstance(part, nn.modules.lazy.LazyModuleMixin) for part in modules):
        return model
    arrays: list[Any] = [*model.parameters(), *model.buffers()]
    memo = {id(x): x for x in arrays}
    memo |= {id(x): type(x)(device="meta") for x in arrays if bool(is_lazy(x))}
    return copy.deepcopy(model, memo)


class ModuleState:
    """What some modules hold at one moment, to be put back later."""

    def __init__(self, modules: list[nn.Module]) -> None:
        attributes = [(vars(part), vars(part).copy()) for part in modules]
        containers = [
            value for own, _ in attributes for value in own.values() if type(value) in _CONTAINERS
        ]
        self._filled = [*attributes, *((one, one.copy()) for one in containers if one)]
        self._empty = [container for container in containers if not container]

    def restore(self) -> None:
        for container in filter(None, self._empty):
            container.clear()
        for container, before in self._filled:
            container.clear()
            if isinstance(container, list):
                container.extend(before)
            else:
                container.update(before)


@contextmanager
def left_as_they_are(modules: list[nn.Module]) -> Iterator[None]:
    """Undo what `forward` stores in its modules, such as caches."""
    state = ModuleState(modules)
    try:
        yield
    finally:
        state.restore()
