"""The spec that a reader builds, layer by layer, and its tidy final form.

    draft = Draft("net", sizes)  # `sizes` is what --input gave
    x = draft.input("image", (None, None, None, 3), "NHWC")  # None is a dynamic size
    y = draft.add("conv", "stem", [x], filters=8, kernel=(3, 3), weights=[id(config)])
    y = draft.add("upsample", "up", [y], like=x)
    y = draft.refuse("LSTM", "memory", [y])
    document = draft.document([y])  # raises SpecError, which lists every refusal

A reader states every setting in the spec's own keys, defaults too, and adds each activation as
a layer. Tidying, unique names, `from`, `outputs` and `weights_from` are done here.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from convplan.diagnostics import CallError, Diagnostic, LayerError, SpecError
from convplan.geometry import Shape
from convplan.interop.tidy import folds_into, tidy_settings
from convplan.layers import KINDS, Layer
from convplan.layers.base import total_size
from convplan.planner.inputs import resized
from convplan.spec.arguments import Sized
from convplan.spec.model import Input
from convplan.spec.source import Document
from convplan.text import dims, listed, quoted, suggest
from convplan.values import validate

_CHECKS = ("in_channels", "in_features")
_LONGEST_NAME = 900  # leaves room for a suffix within the planner's limit


@dataclass(eq=False, repr=False)
class Tensor:
    """An input, or the output of a layer.

    At and after a fault or a refusal it is not `sound`, and `shape` is only a stand-in with
    which reading can go on.
    """

    name: str
    shape: Shape
    sound: bool = True
    layer: Layer | None = None
    sources: Sequence["Tensor"] = ()
    like: "Tensor | None" = None
    weights: tuple[Hashable, ...] = ()
    settings: Document = field(default_factory=dict)
    refusal: str | None = None
    superseded: bool = False  # another layer has taken its weights over
    trained: bool = False  # it, or a layer before it, has weights

    @property
    def type(self) -> str:
        return self.layer.type if self.layer else ""

    @property
    def params(self) -> int:
        return total_size(self.layer.weights([self.sources[0].shape])) if self.layer else 0


class Draft:
    def __init__(self, name: str | None, sizes: Mapping[str | None, Sized]) -> None:
        self.name = name
        self.sizes = sizes
        self.inputs: list[Tensor] = []
        self.tensors: list[Tensor] = []
        self.spellings: dict[str, str] = {}  # by name: the framework's own word for an operator
        self.remarks: list[str] = []  # what the spec lacks of the model; they are its description
        self._layers: dict[str, Layer] = {}  # networks repeat themselves

    def given(self, name: str) -> Sized | None:
        """What the caller said about an input. The first may be called `input`, as in a spec."""
        keys = (name,) if self.inputs else (name, "input", None)
        return next((self.sizes[key] for key in keys if key in self.sizes), None)

    def input(self, name: str, sizes: Sequence[int | None], layout: str) -> Tensor:
        """Declare an input, as the caller's sizes change it. A dynamic batch is 1."""
        declared = Input.model_construct(shape=tuple(n or 0 for n in sizes), layout=layout)
        shape = resized(declared, self.given(name))
        if shape.batched and not shape.dims[0]:
            shape = shape.with_size(0, 1)
        if 0 in shape.dims:
            example = "x".join(str(n or 224) for n in shape.dims)
            raise CallError(
                f"the input {quoted(name)} has dynamic sizes "
                f"({dims(n or '?' for n in shape.dims)}, {shape.layout}); "
                f"give them, as in --input {name}={example}"
            )
        given = self.given(name)
        spelled = given.layout if given and given.layout else layout
        axes = len(shape.dims) - ("C" not in spelled)
        settings = {"shape": list(shape.dims[:axes]), "layout": shape.layout[:axes]}
        self.inputs.append(Tensor(name, shape, settings=settings))
        return self.inputs[-1]

    def add(
        self,
        type: str,
        name: str,
        sources: Sequence[Tensor],
        *,
        like: Tensor | None = None,
        weights: Iterable[Hashable] = (),
        **settings: Any,
    ) -> Tensor:
        """Add a layer. Settings that are None are left out, and an empty name is made up.

        `weights` identifies the layer's arrays: layers with equal `weights` share them.
        """
        settings = {key: value for key, value in settings.items() if value is not None}
        data = {"type": type, **settings} | ({"like": "like"} if like else {})
        if (spelled := repr(data)) not in self._layers:
            try:
                self._layers[spelled] = validate(KINDS[type], data, (), type)
            except SpecError as error:
                return self.refuse(type, name, sources, error.diagnostics[0].message)
        layer = self._layers[spelled]
        if not layer.arity[0] <= len(sources) <= layer.arity[1]:
            return self.refuse(type, name, sources, f"it has {len(sources)} inputs")
        operands = [*sources, like] if like else sources
        shapes = [operand.shape for operand in operands]
        try:
            shape, sound = layer.output(shapes), all(operand.sound for operand in operands)
        except LayerError:
            shape, sound = _stand_in(layer, shapes), False
        tensor = Tensor(name, shape, sound, layer, sources, like, tuple(weights), settings)
        tensor.trained = bool(tensor.weights) or any(source.trained for source in sources)
        self.tensors.append(tensor)
        return tensor

    def amend(self, old: Tensor, weights: Iterable[Hashable] = (), **settings: Any) -> Tensor:
        """The same layer with more weights or other settings. The old one goes if it is unused."""
        old.superseded = True
        weights, settings = (*old.weights, *weights), old.settings | settings
        return self.add(old.type, old.name, old.sources, like=old.like, weights=weights, **settings)

    def refuse(
        self, operator: str, where: str, sources: Sequence[Tensor], reason: str = ""
    ) -> Tensor:
        """Note an operator that no kind expresses. It is an error if its result is used."""
        shape = sources[0].shape if sources else Shape((1,), "C")
        refusal = _cannot(self.spellings.get(where, operator), where, reason)
        self.tensors.append(Tensor(where, shape, False, sources=sources, refusal=refusal))
        return self.tensors[-1]

    def skip(self, sources: Sequence[Tensor]) -> Tensor:
        """Stands for an operator that is fine in itself, but reads the result of a refused one."""
        self.tensors.append(Tensor("", sources[0].shape, False, sources=sources))
        return self.tensors[-1]

    def document(self, outputs: Sequence[Tensor]) -> Document:
        """The spec. Raises SpecError where an operator was refused."""
        self._check_sizes()
        outputs = list(outputs)
        for index, x in enumerate(outputs):
            if x in self.inputs or x in outputs[:index]:  # each output is a layer of its own
                outputs[index] = self.add("identity", "", [x])
        tensors = self._used(outputs)
        owners = _owners(tensors)
        if refusals := dict.fromkeys(tensor.refusal for tensor in tensors if tensor.refusal):
            help = "import the part of the model without it, or write that part of the spec by hand"
            raise SpecError(Diagnostic("unsupported-operator", r, help=help) for r in refusals)
        hosts = _hosts(tensors, outputs)
        folded = {host: tensor for tensor, host in hosts.items()}
        tensors = [tensor for tensor in tensors if tensor not in hosts]
        names = self._names(tensors)
        names |= {tensor: names[host] for tensor, host in hosts.items()}

        layers: list[Document] = []
        previous = names[self.inputs[0]]
        for tensor in tensors:
            assert tensor.layer
            entry: Document = {"type": tensor.type, "name": names[tensor]}
            sources = [names[source] for source in tensor.sources]
            if sources != [previous] or (not layers and len(self.inputs) > 1):
                entry["from"] = sources if len(sources) > 1 else sources[0]
            entry |= tidy_settings(tensor.layer, tensor.settings, tensor.sources[0].shape)
            if tensor.sound and tensor.sources[0].layer:
                entry.pop("in_channels", None)  # it only repeats the layer before
            if tensor.like:
                entry["like"] = names[tensor.like]
            if tensor in folded and entry.pop("keep_dims", None) is None:
                entry["activation"] = folded[tensor].type
            if tensor in owners:
                entry["weights_from"] = names[owners[tensor]]
            layers.append(entry)
            previous = names[tensor]

        document: Document = {"name": _literal(self.name)} if self.name else {}
        inputs = {names[x]: x.settings for x in self.inputs}
        if self.remarks:
            document["description"] = " ".join(dict.fromkeys(self.remarks))
        document |= inputs if list(inputs) == ["input"] else {"inputs": inputs}
        if (last := [names[x] for x in outputs]) != [previous]:
            document["outputs"] = last
        return document | {"layers": layers}

    def _check_sizes(self) -> None:
        names = [x.name for x in self.inputs]
        for name in self.sizes:
            if name is None and len(names) > 1:
                raise CallError(
                    f"the model has the inputs {listed(names)}; name one: {names[0]}=SHAPE"
                )
            if name not in names and (len(names) > 1 or name not in (None, "input")):
                advice = suggest(str(name), names, "inputs")
                raise CallError(f"the model has no input {quoted(name)}; {advice}")

    def _used(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        """What the outputs need, and every layer with weights that the model runs."""
        used = set(outputs)
        for tensor in reversed(self.tensors):
            if tensor in used or (tensor.weights and not tensor.superseded):
                used.update([tensor, tensor.like or tensor], tensor.sources)
        return [tensor for tensor in self.tensors if tensor in used]

    def _names(self, tensors: Sequence[Tensor]) -> dict[Tensor, str]:
        """Unique names. Where several want one, inputs come first, then layers with weights."""
        names: dict[Tensor, str] = {}
        if len(self.inputs) == 1 and self.inputs[0].name not in self.sizes:
            names[self.inputs[0]] = "input"
        taken = set(names.values())
        everything = [*self.inputs, *sorted(tensors, key=lambda tensor: not tensor.weights)]
        for tensor in everything:
            if tensor not in names and (name := _literal(tensor.name)) and name not in taken:
                names[tensor] = name
                taken.add(name)
        numbers: dict[str, Iterator[int]] = {}
        for tensor in [*self.inputs, *tensors]:
            stem = f"{_literal(tensor.name)}_" if tensor.name else tensor.type or "input"
            while tensor not in names:
                number = next(numbers.setdefault(stem, count(2 if tensor.name else 1)))
                if (name := f"{stem}{number}") not in taken:
                    names[tensor] = name
                    taken.add(name)
        return names


def _cannot(operator: str, where: str, reason: str) -> str:
    at = f" at {where}" if where else ""
    return f"can't express {operator}{at}{': ' if reason else ''}{reason}"


def _literal(name: str) -> str:
    """A name that a spec won't take for an expression."""
    return name[:_LONGEST_NAME].replace("${", "$_{")


def _stand_in(layer: Layer, shapes: Sequence[Shape]) -> Shape:
    """What the model's author most likely expected of a layer that fails."""
    with suppress(LayerError):
        return layer.model_copy(update=dict.fromkeys(_CHECKS)).output(shapes)
    return shapes[0].resized(shapes[0].spatial, getattr(layer, "filters", None))


def _owners(tensors: Sequence[Tensor]) -> dict[Tensor, Tensor]:
    """For each layer that shares weights, the first that had them. A partial share is refused."""
    first: dict[Hashable, Tensor] = {}
    owners = {}
    for tensor in tensors:
        for owner in [first.setdefault(key, tensor) for key in tensor.weights]:
            if owner.weights != tensor.weights:
                reason = f"it shares only some of its weights with {owner.name or owner.type}"
                tensor.refusal = _cannot(tensor.type, tensor.name, reason)
            elif owner is not tensor:
                owners[tensor] = owner
    return owners


def _hosts(tensors: Sequence[Tensor], outputs: Sequence[Tensor]) -> dict[Tensor, Tensor]:
    """The layers that become a setting of the layer before them, and that layer."""
    readers = Counter([*outputs, *(source for tensor in tensors for source in tensor.sources)])
    return {
        tensor: host
        for tensor in tensors
        if readers[host := tensor.sources[0]] == 1 and folds_into(tensor.layer, host.layer)
    }
