"""Which layer of a Keras config reads which, in the forms of Keras 2 and of Keras 3."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from convplan.readers.errors import Damaged
from convplan.readers.keras.config import Config
from convplan.text import quoted

T = TypeVar("T")
Key = tuple[str, int]


class TensorReference(NamedTuple):
    layer: str
    node: int  # which call of the layer
    tensor: int  # which of that call's results


class Declared(NamedTuple):
    """A tensor as a config records it. None is a size that the model leaves open."""

    shape: list[int | None] | None
    dtype: str | None


class RecordedCall(NamedTuple):
    """One call of a layer. Its arguments hold references in place of tensors."""

    entry: Config
    args: list[Any]
    kwargs: Config

    @property
    def sources(self) -> Iterator[TensorReference]:
        return leaves([self.args, self.kwargs], TensorReference)


def is_model(entry: Config) -> bool:
    config = entry["config"]
    is_chain = entry["class_name"] in ("Sequential", "Pipeline")
    return "layers" in config and (is_chain or "input_layers" in config)


def leaves(value: Any, cls: type[T]) -> Iterator[T]:
    """What is of this class in nested lists and tables. As in Keras, keys are taken in order."""
    if isinstance(value, cls):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item, cls)
    elif isinstance(value, dict):
        for key in sorted(value):
            yield from leaves(value[key], cls)


def unwrapped(items: list[T]) -> T | list[T]:
    """Keras passes a sole item without a list around it."""
    return items if len(items) > 1 else items[0]


def replaced(value: Any, cls: type[T], change: Callable[[T], Any]) -> Any:
    """A copy of nested lists and tables, with what is of this class changed."""
    if isinstance(value, cls):
        return change(value)
    if isinstance(value, list):
        return [replaced(item, cls, change) for item in value]
    if isinstance(value, dict):
        return {key: replaced(item, cls, change) for key, item in value.items()}
    return value


def _with_references(value: Any) -> Any:
    """A copy with a TensorReference for each of a reference's spellings."""
    match value:
        case {"class_name": "__keras_tensor__", "config": {"keras_history": history}}:
            return TensorReference(*history)
        case ["_CONSTANT_VALUE", -1, constant, *_]:
            return constant
        case [str(layer), int(node), int(tensor), *_]:
            return TensorReference(layer, node, tensor)
        case list():
            return [_with_references(item) for item in value]
        case dict():
            return {key: _with_references(item) for key, item in value.items()}
    return value


def _references(value: Any) -> list[TensorReference]:
    return list(leaves(_with_references(value), TensorReference))


def _node(entry: Config, call: Any) -> RecordedCall:
    if isinstance(call, dict) and call.keys() == {"args", "kwargs"}:
        args, kwargs = call["args"], call["kwargs"]
    else:
        # Keras 2 lists the first argument's tensors, each followed by all the other arguments.
        kwargs = _other_arguments(call)
        if isinstance(call, list):
            call = unwrapped(call)
        args = [call]
    return RecordedCall(entry, *_with_references([args, kwargs]))


def _other_arguments(item: Any) -> Any:
    """Those behind the first of the tensors, which may lie in nested lists and tables."""
    if not isinstance(item, list):
        return _other_arguments(next(iter(item.values()), None))
    if not isinstance(item[0], str):
        return _other_arguments(item[0])
    return item[3] if len(item) > 3 else {}


def _declared_input(config: Config) -> Declared:
    shape = config.get("batch_shape") or config.get("batch_input_shape")
    dtype = config.get("dtype")
    if shape and isinstance(dtype, str):
        return Declared(shape, dtype)
    return Declared(shape, None)


def built_shape(entry: Config) -> Any:
    """The shape that a layer was built for, or the shapes where it has several inputs."""
    return (entry.get("build_config") or {}).get("input_shape")


def _recorded(value: Any) -> Iterator[tuple[TensorReference, Declared]]:
    """The tensors among a call's arguments, whose shapes Keras 3 writes down."""
    match value:
        case {"class_name": "__keras_tensor__", "config": dict(config)}:
            declared = Declared(config.get("shape"), config.get("dtype"))
            yield TensorReference(*config["keras_history"]), declared
        case list():
            for item in value:
                yield from _recorded(item)
        case dict():
            for item in value.values():
                yield from _recorded(item)


class ModelWiring:
    """A model's inputs with their shapes, its calls in an order that works, and its outputs."""

    def __init__(self, model: Config) -> None:
        self.inputs: dict[str, Declared] = {}
        self.recorded: dict[Key, dict[int, Declared]] = {}
        """For each call, those of its results whose shapes the config holds."""
        self.nodes: dict[Key, RecordedCall] = {}
        self.outputs: list[TensorReference] = []
        if "input_layers" in model["config"]:
            self._graph(model["config"])
        else:
            self._chain(model)
        if not self.inputs or not self.outputs:
            raise Damaged("it names no input, or no output")
        for reference, shape in zip(self.outputs, model.get("output_shapes", ()), strict=False):
            self._record(reference, Declared(*shape))

    def _record(self, reference: TensorReference, declared: Declared) -> None:
        self.recorded.setdefault(reference[:2], {})[reference.tensor] = declared

    def _chain(self, model: Config) -> None:
        layers = model["config"]["layers"]
        name = "input"
        declared = Declared(model["config"].get("build_input_shape") or built_shape(model), None)
        if layers and is_model(layers[0]):
            if not declared.shape:
                declared = next(iter(ModelWiring(layers[0]).inputs.values()))
        elif layers:
            if (own := _declared_input(layers[0]["config"])).shape:
                declared = own
            if layers[0]["class_name"] == "InputLayer":
                name, layers = layers[0]["config"].get("name", name), layers[1:]
        self.inputs[name] = declared
        last = TensorReference(name, 0, 0)
        for number, entry in enumerate(layers, 1):
            if shape := built_shape(entry):
                self._record(last, Declared(shape, None))
            key = entry["config"].get("name", ""), number
            self.nodes[key] = RecordedCall(entry, [last], {})
            last = TensorReference(*key, 0)
        self.outputs = [last]

    def _graph(self, config: Config) -> None:
        entries = {entry["name"]: entry for entry in config["layers"]}
        for name, _, _ in _references(config["input_layers"]):
            self.inputs[name] = _declared_input(entries[name]["config"])
        calls = {name: entry["inbound_nodes"] for name, entry in entries.items()}
        nodes = {name: [_node(entries[name], call) for call in calls[name]] for name in calls}
        for name, own in nodes.items():
            # Keras 2 records only what a layer was built for, which tells if it has one input.
            sources = [source for node in own for source in node.sources]
            if len(sources) == 1 and (shape := built_shape(entries[name])):
                self._record(sources[0], Declared(shape, None))
        for reference, declared in _recorded(calls):
            self._record(reference, declared)
        self.outputs = _references(config["output_layers"])
        # A nested model's own construction can count as its call 0. In Keras 3 it does so only
        # among the outputs, and only for a functional model; in Keras 2, wherever it had inputs.
        first = {name: 1 for name, entry in entries.items() if is_model(entry)}
        if any(isinstance(call, list) for own in calls.values() for call in own):
            read = [source for own in nodes.values() for node in own for source in node.sources]
            first |= {source.layer: 0 for source in (*read, *self.outputs) if source.node == 0}
        else:
            late = {name for name in first if "input_layers" in entries[name]["config"]}
            for number, output in enumerate(self.outputs):
                if output.layer in late:
                    self.outputs[number] = output._replace(node=output.node - 1)
            first = {}
        self._sort(
            {
                (name, number): node
                for name, own in nodes.items()
                for number, node in enumerate(own, first.get(name, 0))
            }
        )

    def _sort(self, nodes: dict[Key, RecordedCall]) -> None:
        """Depth first from the outputs, which keeps each branch together."""
        done, opened = {(name, 0) for name in self.inputs}, set()
        stack = [reference[:2] for reference in reversed(self.outputs)]
        while stack:
            if (key := stack[-1]) in done:
                stack.pop()
                continue
            if key not in nodes:
                raise Damaged(f"it reads the layer {quoted(key[0])}, which it never calls")
            waiting = [source[:2] for source in nodes[key].sources if source[:2] not in done]
            if waiting and key in opened:
                raise Damaged(f"the layer {quoted(key[0])} reads its own result")
            opened.add(key)
            stack += reversed(waiting)
            if not waiting:
                self.nodes[key] = nodes[key]
                done.add(key)
