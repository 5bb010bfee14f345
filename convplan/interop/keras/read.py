"""A Keras model as a spec. Its config is read as data, so neither Keras nor its code is run."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from convplan.diagnostics import CallError
from convplan.geometry import MAX_SIZE
from convplan.interop.draft import Draft, Tensor
from convplan.interop.keras import config as configs
from convplan.interop.keras.config import Config, Malformed
from convplan.interop.keras.read_layers import read_layer
from convplan.interop.keras.site import Reading, Site, Unsupported, default_layout
from convplan.interop.keras.wiring import Reference, Wiring, is_model, leaves, resolved
from convplan.planner.bounds import MAX_LAYERS, too_many_layers
from convplan.spec.arguments import Sized
from convplan.spec.source import MAX_NESTING, Document
from convplan.text import count, quoted

Sizes = Mapping[str | None, Sized]
_WRONG_DATA = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)


def read_keras_file(path: str, sizes: Sizes) -> Document:
    """The spec of a `.keras` archive or of a config's `.json`, from Keras 2 or 3."""
    with _as_call_error(f"can't read {path} as a Keras model"):
        return _read(configs.load(path), sizes)


def read_keras_model(model: Any, sizes: Sizes) -> Document:
    with _as_call_error("can't read this Keras model"):
        return _read(configs.of_model(model), sizes)


@contextmanager
def _as_call_error(context: str) -> Iterator[None]:
    try:
        yield
    except Malformed as error:
        raise CallError(f"{context}: {error}") from None


@contextmanager
def _trusting(what: str) -> Iterator[None]:
    """The readers take a config's form on trust. This says where that was misplaced."""
    try:
        yield
    except CallError:
        raise
    except KeyError as error:
        raise Malformed(f"{what} lacks {quoted(error.args[0])}") from None
    except _WRONG_DATA:
        raise Malformed(f"{what} holds a value that Keras would not write") from None


def _read(entry: Any, sizes: Sizes) -> Document:
    match entry:
        case {"layers": [*_]}:  # what `get_config` gives
            entry = {"class_name": "Model", "config": entry}
        case {"class_name": str(), "config": {"layers": [*_]}}:
            pass
        case {"class_name": str(name), "config": dict()}:
            raise Malformed(
                f"its layers are wired in the code of the class {quoted(name)}; "
                "only a Sequential or a functional model lists them"
            )
        case _:
            raise Malformed("it holds no model's config")
    with _trusting("its config"):
        layers = list(_all_layers(entry))
        formats = {layer["config"].get("data_format") for layer in layers}
        reading = Reading(
            Draft(entry["config"].get("name"), sizes),
            channels_first="channels_first" in formats and "channels_last" not in formats,
            is_keras_2=any("batch_input_shape" in layer["config"] for layer in layers),
        )
        walk = _Walk(reading)
        outputs = walk.model(entry, walk.inputs(entry))
        return reading.draft.document(outputs)


def _all_layers(model: Config, depth: int = 0) -> Iterator[Config]:
    if depth > MAX_NESTING:
        raise Malformed(f"its models are nested more than {MAX_NESTING} deep")
    for layer in model["config"]["layers"]:
        yield from _all_layers(layer, depth + 1) if is_model(layer) else [layer]


def _roles(layout: str) -> list[bool]:
    """Which axes hold channels. The letters of the others are the caller's to choose."""
    return [letter == "C" for letter in layout.removeprefix("N")]


class _Walk:
    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.wirings: dict[int, Wiring] = {}
        self.calls = 0

    def wiring(self, model: Config) -> Wiring:
        if id(model) not in self.wirings:
            self.wirings[id(model)] = Wiring(model)
        return self.wirings[id(model)]

    def inputs(self, model: Config) -> list[Tensor]:
        wiring = self.wiring(model)
        readers: dict[str, set[str]] = {}
        for node in wiring.nodes.values():
            for source in node.sources:
                readers.setdefault(source.layer, set()).add(node.entry["class_name"])
        return [
            self.input(name, shape, readers.get(name) == {"Embedding"})
            for name, shape in wiring.inputs.items()
        ]

    def input(self, name: str, shape: Sequence[int | None] | None, is_ids: bool) -> Tensor:
        draft = self.reading.draft
        given = draft.given(name)
        if shape is None:
            if given is None:
                raise CallError("the model has no input shape; give one, as in --input 28x28x1")
            shape = [None] * (len(given.dims) + (not (given.layout or "").startswith("N")))
        if not all(n is None or (type(n) is int and 0 < n <= MAX_SIZE) for n in shape):
            raise Malformed(f"the input {quoted(name)} has {quoted(shape)}, which is not a shape")
        try:
            layout = default_layout(len(shape) - 1 + is_ids, self.reading.channels_first)
        except Unsupported as reason:
            return draft.refuse("the input", name, [], str(reason))
        layout = layout.replace("C", "") if is_ids else layout
        if given and given.layout and _roles(given.layout) != _roles(layout):
            raise CallError(
                f"the model's input {quoted(name)} has the layout {layout}, not {given.layout}"
            )
        x = draft.input(name, shape, "N" + layout)
        if is_ids:
            self.reading.ids.add(x)
        return x

    def model(self, model: Config, inputs: Sequence[Tensor]) -> list[Tensor]:
        wiring = self.wiring(model)
        if len(inputs) != len(wiring.inputs):
            raise Malformed(f"a model of {count(len(wiring.inputs), 'input')} gets {len(inputs)}")
        results = {(name, 0): [x] for name, x in zip(wiring.inputs, inputs, strict=True)}

        def tensor(reference: Reference) -> Tensor:
            tensors = results[reference[:2]]
            # A refused layer stands for all its results, however many they are.
            return tensors[reference.tensor if tensors[0].sound or tensors[1:] else 0]

        for key, node in wiring.nodes.items():
            args, kwargs = resolved([node.args, node.kwargs], tensor)
            results[key] = self.layer(key[0], node.entry, args, kwargs)
        return list(map(tensor, wiring.outputs))

    def layer(self, name: str, entry: Config, args: list[Any], kwargs: Config) -> list[Tensor]:
        self.calls += 1
        if self.calls > MAX_LAYERS:
            raise too_many_layers(())
        if is_model(entry):
            return self.model(entry, list(leaves([args, kwargs], Tensor)))
        weights = (
            ("shared", entry["shared_object_id"]) if "shared_object_id" in entry else id(entry)
        )
        site = Site(self.reading, name, entry["config"], args, kwargs, weights)
        with _trusting(f"the layer {quoted(name)}"):
            try:
                result = read_layer(entry, site)
            except Unsupported as reason:
                draft, sources = self.reading.draft, site.tensors
                operator = site.config.get("function") if "Op" in entry["class_name"] else None
                return [draft.refuse(operator or entry["class_name"], name, sources, str(reason))]
        return [result] if isinstance(result, Tensor) else result
