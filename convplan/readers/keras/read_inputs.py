"""A Keras model's inputs, from what it declares and what the caller gave."""

import re
from typing import NamedTuple

from convplan.diagnostics import CallError, Diagnostic, SpecError
from convplan.dtypes import BYTES_PER_VALUE, has_fractions
from convplan.geometry import MAX_RANK, MAX_SIZE
from convplan.graph.nodes import Value
from convplan.readers.errors import Damaged
from convplan.readers.inputs import GivenInputs, ModelInput
from convplan.readers.keras.call import default_layout
from convplan.readers.keras.config import Config
from convplan.readers.keras.wiring import Declared, ModelWiring, is_model
from convplan.readers.translator import Translator
from convplan.spec.arguments import Sized
from convplan.text import quoted

_RECURRENT = ("LSTM", "GRU", "SimpleRNN", "RNN", "Bidirectional")


class KerasInput(NamedTuple):
    name: str
    given: ModelInput
    as_built: ModelInput  # with the model's own sizes, as far as it declares any
    dtype: str | None
    is_ids: bool
    has_open_sizes: bool
    has_free_batch: bool

    def declare(self, builder: Translator) -> Value:
        dtype = self.dtype
        if self.is_ids and dtype != builder.graph.dtype and has_fractions(dtype or "float32"):
            dtype = None  # an embedding takes floating-point numbers for whole ones
        return builder.model_input(self.name, self.given, dtype)


def model_inputs(
    model: Config, wiring: ModelWiring, channels_first: bool, given: GivenInputs
) -> list[KerasInput]:
    given.check_names(list(wiring.inputs))
    readers: dict[str, set[str]] = {}
    for node in wiring.nodes.values():
        for source in node.sources:
            readers.setdefault(source.layer, set()).add(_first_class(node.entry))
    inputs: list[KerasInput] = []
    for name, declared in wiring.inputs.items():
        size = given.of(name, is_first=not inputs)
        shape = _checked(name, declared) or _open_shape(size, readers.get(name, set()))
        is_ids = readers.get(name) == {"Embedding"} and 2 <= len(shape) <= 4
        layout = default_layout(len(shape), channels_first)
        if is_ids:
            layout = default_layout(len(shape) + 1, channels_first).replace("C", "")
        if size and size.layout and _roles(size.layout) != _roles(layout):
            raise CallError(
                f"the model's input {quoted(name)} has the layout "
                f"{layout.removeprefix('N') or 'none'}, not {size.layout}"
            )
        tensor = given.declared(name, not inputs, shape, layout)
        built = tuple(own or n for own, n in zip(shape, tensor.dims, strict=True))
        inputs.append(
            KerasInput(
                name=name,
                given=tensor,
                as_built=tensor._replace(dims=built),
                dtype=declared.dtype,
                is_ids=is_ids,
                has_open_sizes=None in shape[1:],
                has_free_batch=None in shape[:1],
            )
        )
    return inputs


def _first_class(entry: Config) -> str:
    """The class of a layer; for a Sequential model, that of its first layer."""
    if is_model(entry) and entry["class_name"] == "Sequential":
        layers = [one for one in entry["config"]["layers"] if one["class_name"] != "InputLayer"]
        if not layers:
            return ""
        return _first_class(layers[0])
    return str(entry["class_name"])


def _checked(name: str, declared: Declared) -> list[int | None] | None:
    shape, dtype = declared
    if dtype is not None and dtype not in BYTES_PER_VALUE:
        message = f"can't express the input {quoted(name)}: its type is {quoted(dtype)}"
        raise SpecError([Diagnostic("unsupported-operator", message)])
    if shape is not None and not _is_shape(shape):
        raise Damaged(f"the input {quoted(name)} has {quoted(shape)}, which is not a shape")
    return shape


def _is_shape(sizes: list[int | None]) -> bool:
    if len(sizes) > MAX_RANK:
        return False
    return all(type(n) is int and 0 < n <= MAX_SIZE for n in sizes if n is not None)


def _open_shape(size: Sized | None, readers: set[str]) -> list[int | None]:
    """For a model that was never built: as many open sizes as the caller's tensor has axes."""
    if size is None:
        raise CallError("the model has no input shape; give one, as in --input 1x28x28x1")
    rank = len(size.dims)
    if size.layout:
        lacks_batch = not size.layout.startswith("N")
    else:
        # 28×28×1 can only be one picture. 8×28×28 or 32×100 may be a batch that lacks its
        # channel axis, so it stays as it is given, and the first layer reports it.
        is_one_sample = rank == 1 or (rank > 2 and size.dims[-1] <= 4)
        least = max(map(_least_rank, readers), default=2)
        lacks_batch = rank + 1 == least and is_one_sample
    if lacks_batch:
        rank += 1
    return [None] * rank


def _least_rank(class_name: str) -> int:
    """The fewest axes that a layer can take, the batch axis among them."""
    if found := re.search(r"([123])D", class_name):
        rank = int(found[1]) + 2  # with the batch and the channels
        if class_name.startswith("ConvLSTM"):
            rank += 1  # the steps
        return rank
    return 3 if class_name in _RECURRENT else 2


def _roles(layout: str) -> list[bool]:
    """Which axes hold channels. The letters of the others are the caller's to choose."""
    return [letter == "C" for letter in layout.removeprefix("N")]
