"""A Keras model as a graph. Its config is read as data, so neither Keras nor its code is run."""

import json
import shlex
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from convplan.diagnostics import CallError, Diagnostic, LayerError, SpecError
from convplan.geometry import Dims
from convplan.graph.code import RefusalReason
from convplan.graph.formulas import Unavailable
from convplan.graph.graph import Graph
from convplan.graph.nodes import Lost, Node, Value, failed_value, shape_of
from convplan.planner.bounds import MAX_LAYERS, too_many_layers
from convplan.readers.errors import Damaged, NoRule
from convplan.readers.inputs import GivenInputs
from convplan.readers.keras import live
from convplan.readers.keras.call import DtypePolicy, LayerCall, ModelState, policy_of, rejected
from convplan.readers.keras.config import Config, load
from convplan.readers.keras.read_call import as_opaque, is_operation, operator_name, read_call
from convplan.readers.keras.read_inputs import KerasInput, model_inputs
from convplan.readers.keras.wiring import (
    Declared,
    Key,
    ModelWiring,
    TensorReference,
    built_shape,
    is_model,
    leaves,
    replaced,
)
from convplan.readers.translator import Translator
from convplan.spec.source import MAX_NESTING
from convplan.targets.tflite_micro.program import InKeras
from convplan.text import count, dims, quoted

_WRONG_DATA = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)
_FLOAT32 = DtypePolicy(weights="float32", compute="float32")


def read_keras_file(path: str, given: GivenInputs) -> Graph:
    """A `.keras` archive, an HDF5 file or a config's `.json`, from Keras 2 or 3."""
    with _as_call_error(f"can't read {path} as a Keras model"):
        config = load(path)
        _refuse_hugging_face(config, path)
        return _read(config, given)


def _refuse_hugging_face(config: Any, path: str) -> None:
    match config:
        case {"architectures": [str(name), *_]} if name.isidentifier():
            maker = name
        case {"model_type": str()}:
            maker = "AutoModel.from_config"
        case _:
            return
    source = f"transformers:{maker}(AutoConfig.from_pretrained({json.dumps(path)}))"
    raise CallError(
        f"{path} is a Hugging Face config, whose layers are in the code of transformers; "
        f"to run that, give {shlex.quote(source)} with --input"
    )


def read_keras_model(model: Any, given: GivenInputs, training: bool = False) -> Graph:
    """A model in memory: Sequential, functional or subclassed, or a single layer."""
    with _as_call_error("can't read this Keras model"):
        if not live.is_wired_in_code(model):
            return _read(live.config_of(model), given)
        graph = _read(live.config_of(live.as_functional(model, given, training)), given)
        graph.conditions.fixed = True  # its code may have computed with the sizes
        graph.compiled = InKeras(graph, has_free_batch=True)  # it has no Input that could fix that
        return graph


@contextmanager
def _as_call_error(context: str) -> Iterator[None]:
    try:
        yield
    except Damaged as error:
        raise CallError(f"{context}: {error}") from None


@contextmanager
def _trusting(what: str) -> Iterator[None]:
    """The readers take a config's form on trust. This says where that was misplaced."""
    try:
        yield
    except (CallError, SpecError):
        raise
    except KeyError as error:
        raise Damaged(f"{what} lacks {quoted(error.args[0])}") from None
    except _WRONG_DATA:
        raise Damaged(f"{what} holds a value that Keras would not write") from None


def _as_model(entry: Any) -> Config:
    match entry:
        # The first two are what `get_config` gives.
        case {"layers": [*_], "input_layers": _}:
            return {"class_name": "Model", "config": entry}
        case {"layers": [*_]}:
            return {"class_name": "Sequential", "config": entry}
        case {"class_name": "Sequential", "config": [*layers]}:  # before Keras 2.2.3
            return dict(entry, config={"layers": layers})
        case {"class_name": str(), "config": {"layers": [*_]}}:
            return dict(entry)
        case {"class_name": str(name), "config": dict()}:
            raise Damaged(
                f"its layers are wired in the code of the class {quoted(name)}, which its config "
                f"does not hold; name that class instead, as in model.py:{name[:80]} --input SHAPE"
            )
    raise Damaged("it holds no model's config")


def _read(entry: Any, given: GivenInputs) -> Graph:
    with _trusting("its config"):
        model = _Model(_as_model(entry))
        inputs = model_inputs(model.entry, model.wiring(model.entry), model.channels_first, given)
        resized = any(x.as_built.dims[1:] != x.given.dims[1:] for x in inputs)
        if any(x.as_built.dims != x.given.dims for x in inputs):
            # The weights have the sizes that the model's own input gave them.
            first = _Walk(model, [x._replace(given=x.as_built) for x in inputs])
            resized = resized and not first.graph.errors
        walk = _Walk(model, inputs, is_resized=resized)
        if walk.has_leftovers:
            walk = _Walk(model, inputs, is_resized=resized)
    if walk.refusals:
        raise SpecError([*walk.graph.errors, *walk.refusals])
    walk.graph.compiled = InKeras(walk.graph, any(x.has_free_batch for x in inputs))
    return walk.graph


def _all_layers(model: Config, depth: int = 0) -> Iterator[Config]:
    if depth > MAX_NESTING:
        raise Damaged(f"its models are nested more than {MAX_NESTING} deep")
    for layer in model["config"]["layers"]:
        if is_model(layer):
            yield from _all_layers(layer, depth + 1)
        else:
            yield layer


class _Model:
    """What holds for a config at any input, and what earlier walks through it have found."""

    def __init__(self, entry: Config) -> None:
        self.entry = entry
        layers = [layer for layer in _all_layers(entry) if not is_operation(layer)]
        formats = {layer["config"].get("data_format") for layer in layers}
        self.channels_first = "channels_first" in formats and "channels_last" not in formats
        self.is_keras_2 = _is_keras_2(entry, layers)
        policies = Counter(
            policy_of(layer["config"]) for layer in layers if layer["class_name"] != "InputLayer"
        )
        self.policy = next((policy for policy, _ in policies.most_common() if policy), _FLOAT32)
        self.built_for: dict[Hashable, list[Dims]] = {}
        self.unsupported: dict[Key, str] = {}
        """The calls that no kind expresses, and why."""
        self._wirings: dict[int, ModelWiring] = {}

    def wiring(self, model: Config) -> ModelWiring:
        if id(model) not in self._wirings:
            self._wirings[id(model)] = ModelWiring(model)
        return self._wirings[id(model)]


def _is_keras_2(model: Config, layers: Sequence[Config]) -> bool:
    if "keras_version" in model:
        return str(model["keras_version"]).startswith(("1.", "2."))
    if any("batch_input_shape" in layer["config"] for layer in layers):
        return True
    return not any("module" in layer or "batch_shape" in layer["config"] for layer in layers)


class _Walk:
    """One pass through a model's calls, which builds its graph."""

    def __init__(
        self, model: _Model, inputs: Sequence[KerasInput], is_resized: bool = False
    ) -> None:
        self.model = model
        self.is_resized = is_resized
        """True where the caller has changed sizes that the model declares."""
        self.has_open_sizes = any(x.has_open_sizes for x in inputs)
        self.refusals: list[Diagnostic] = []
        self.has_leftovers = False
        """True where a layer was found to be unsupported only after a part of it was added."""
        self.calls = 0
        entry = model.entry
        self.builder = Translator(str(entry["config"].get("name") or ""), model.policy.weights)
        rescales_first = model.channels_first
        if data_format := entry.get("image_data_format"):
            rescales_first = data_format == "channels_first"
        self.state = ModelState(
            builder=self.builder,
            read=self.call,
            channels_first=model.channels_first,
            rescales_first=rescales_first,
            is_keras_2=model.is_keras_2,
            built_for=model.built_for,
        )
        tensors = [x.declare(self.builder) for x in inputs]
        whole = LayerCall(
            state=self.state,
            name="",
            entry=entry,
            args=tensors,
            kwargs={},
            inputs=tensors,
            policy=model.policy,
        )
        self.graph = self.builder.finish(self.layers(whole))
        self.graph.description = " ".join(dict.fromkeys(self.state.remarks))

    def layers(self, model: LayerCall) -> list[Value]:
        wiring = self.model.wiring(model.entry)
        results = {(name, 0): {0: x} for name, x in zip(wiring.inputs, model.inputs, strict=True)}

        def tensor(reference: TensorReference) -> Value:
            found = results[reference[:2]]
            if reference.tensor not in found and 0 in found and found[0].shape is None:
                return found[0]  # a failed layer stands for all its results
            return found[reference.tensor]

        for (name, number), node in wiring.nodes.items():
            args, kwargs = replaced([node.args, node.kwargs], TensorReference, tensor)
            path = f"{model.name}.{name}" if model.name else name
            inputs = list(leaves([args, kwargs], Value))
            call = replace(
                model, name=path, entry=node.entry, args=args, kwargs=kwargs, inputs=inputs
            )
            with _trusting(f"the layer {quoted(call.name)}"):
                recorded = wiring.recorded.get((name, number), {})
                results[name, number] = self.results(call, number, recorded)
        return list(map(tensor, wiring.outputs))

    def results(
        self, call: LayerCall, number: int, recorded: dict[int, Declared]
    ) -> dict[int, Value]:
        """A call's results by their numbers, whether it can be read or not."""
        nodes, unsupported = self.builder.graph.nodes, self.model.unsupported
        before, key = len(nodes), (call.name, number)
        try:
            if key not in unsupported:
                try:
                    return dict(enumerate(self.call(call)))
                except NoRule as reason:
                    unsupported[key] = str(reason)
                    self.has_leftovers |= len(nodes) > before
            return self.stand_in(call, recorded, unsupported[key])
        except LayerError as error:
            return {0: self.failed(call, error)}
        except Lost:
            return {0: self.failed(call, None)}

    def call(self, call: LayerCall) -> list[Value]:
        self.calls += 1
        if self.calls > MAX_LAYERS or len(self.builder.graph.nodes) > MAX_LAYERS:
            raise too_many_layers(())
        if call.kwargs.get("training") is not None:
            call = replace(call, training=call.kwargs["training"] is True)
        self.note_first_call(call)
        if "body" in call.entry and not self.is_resized and not call.training:
            self.builder.graph.conditions.fixed = True  # its code may have computed with the sizes
            return self.nested(replace(call, entry=call.entry["body"]))
        if is_model(call.entry):
            return self.nested(call)
        return read_call(call)

    def note_first_call(self, call: LayerCall) -> None:
        if call.key in self.model.built_for:
            return
        shapes = [x.shape.dims for x in call.inputs if x.shape]
        match built_shape(call.entry):
            case [*sizes] if len(call.inputs) == 1 and not any(isinstance(n, list) for n in sizes):
                # The layer may have been built before the model was.
                given = (0,) * len(sizes)
                if shapes and len(shapes[0]) == len(sizes):
                    given = shapes[0]
                built = tuple(int(size or n) for size, n in zip(sizes, given, strict=True))
                self.model.built_for[call.key] = [built]
            case _ if len(shapes) == len(call.inputs):
                self.model.built_for[call.key] = shapes

    def nested(self, call: LayerCall) -> list[Value]:
        declared = self.model.wiring(call.entry).inputs
        inputs = list(leaves([call.args, call.kwargs.get("inputs")], Value))
        if len(inputs) != len(declared):
            raise Damaged(f"a model of {count(len(declared), 'input')} gets {len(inputs)}")
        if call.kwargs.get("mask") is not None:
            for x, mask in zip(inputs, leaves(call.kwargs["mask"], Value), strict=False):
                call.set_mask(x, lambda mask=mask: mask)  # type: ignore[misc]
        inputs = [self.fitted(call, *pair) for pair in zip(inputs, declared.values(), strict=True)]
        with self.builder.group(call.name, call.class_name) as group:
            outputs = self.layers(replace(call, name=group.name, inputs=inputs))
        self.builder.graph.names[group.name] = outputs[0]
        return outputs

    def fitted(self, call: LayerCall, x: Value, declared: Declared) -> Value:
        """The tensor as a nested model takes it. Keras adds or drops a last axis of size 1."""
        if x.shape is None or declared.shape is None:
            return x
        wanted, arriving = declared.shape, x.shape
        rank = len(arriving.dims)
        if rank == len(wanted) + 1 and arriving.dims[-1] == 1:
            x = call.with_letters(call.view(x, rank - 1))
        elif rank == len(wanted) - 1 and wanted[-1] == 1:
            x = call.with_letters(call.view(x, rank, 1))
        sizes: Sequence[object] = shape_of(x).dims
        if self.has_open_sizes:
            sizes = call.sizes(x)  # so that the comparisons become the model's conditions
        pairs = zip(sizes[1:], wanted[1:], strict=False)
        has_rank = len(sizes) == len(wanted)
        if has_rank and (self.is_resized or all(size == n for size, n in pairs if n is not None)):
            return x
        shape = dims("?" if size is None else size for size in wanted[1:])
        message = f"declares an input of {shape}, but gets {dims(arriving.dims[1:])}"
        raise rejected("join-mismatch", message, RefusalReason.DECLARED_INPUT)

    def stand_in(
        self, call: LayerCall, recorded: dict[int, Declared], reason: str
    ) -> dict[int, Value]:
        """An opaque layer where the config tells the shapes; else the layer is refused."""
        if any(x.shape is None for x in call.inputs):
            raise Unavailable
        if not self.is_resized and (results := as_opaque(call, recorded)):
            return results
        message = f"can't express {operator_name(call.entry)} at {call.name}"
        if reason:
            message += f": {reason}"
        help = "its output's shape is not recorded at this input, so it can't be an opaque layer"
        self.refusals.append(Diagnostic("unsupported-operator", message, help=help))
        return {0: failed_value(call.name)}

    def failed(self, call: LayerCall, error: LayerError | None) -> Value:
        """A layer without settings. Without `error`, its cause lies before it."""
        node = Node(call.name, "opaque", None, tuple(call.inputs), scope=self.builder.scope)
        node.class_name = call.class_name
        self.builder.append(node)
        if error:
            self.builder.graph.errors.append(
                node.finding(error.rule, error.message, None, error.help, facts=error.facts)
            )
        return node.output
