"""The arguments of a real call of a model, with a slot in the place of each tensor."""

import copy
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from convplan.geometry import Dims
from convplan.readers.torch.operands import dtype_name
from convplan.readers.torch.tensors import Traced
from convplan.signatures import signature
from convplan.spec.arguments import Sized
from convplan.unique_names import UniqueNames

_MOST_NESTED = 5
_NOT_LOOKED_INTO = (nn.Module, type, ModuleType, FunctionType, str)


@dataclass(eq=False)
class Slot:
    name: str
    dims: Dims
    dtype: torch.dtype
    meta: Tensor | None = field(repr=False)  # it has the strides, where they are not the usual ones
    values: Tensor | None = field(repr=False)  # of whole numbers and booleans

    @classmethod
    def of(cls, x: Tensor, name: str, with_values: bool = True) -> "Slot":
        slot = cls(name, tuple(x.shape), x.dtype, None, None)
        if not x.is_contiguous():
            slot.meta = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")
        values = x.operand.known if isinstance(x, Traced) else x
        has_fractions = x.is_floating_point() or x.is_complex()
        if with_values and not has_fractions and values is not None and not values.is_meta:
            slot.values = values.to("cpu", copy=True)
        return slot

    def values_at(self, dims: Dims) -> Tensor | None:
        """At other sizes, they are cut off or repeated along each axis."""
        if self.values is None or len(dims) != len(self.dims):
            return None
        values = self.values.clone()
        for axis, (size, own) in enumerate(zip(dims, self.dims, strict=True)):
            if size != own:
                values = values.index_select(axis, torch.arange(size) % own)
        return values


class Example(NamedTuple):
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    slots: Mapping[str, Slot]

    @classmethod
    def of(
        cls, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> "Example":
        """The slots are named after the function's parameters."""
        names = UniqueNames()
        slots: dict[int, Slot] = {}  # a tensor that is passed twice is one input

        def slot_for(x: Tensor, path: str) -> object:
            is_plain_number = x.dim() == 0 and not isinstance(x, Traced)
            is_array = isinstance(x, nn.Parameter) or x.layout is not torch.strided
            if is_plain_number or is_array or not x.numel():
                return x
            if id(x) not in slots:
                slots[id(x)] = Slot.of(x, names.take(path))
            return slots[id(x)]

        paths = _parameter_names(function, len(args))
        args = [replaced(x, Tensor, slot_for, path) for x, path in zip(args, paths, strict=True)]
        kwargs = {key: replaced(x, Tensor, slot_for, key) for key, x in kwargs.items()}
        return cls(args, kwargs, {slot.name: slot for slot in slots.values()})

    @property
    def sizes(self) -> dict[str | None, Sized]:
        return {
            name: Sized(slot.dims, dtype=dtype_name(slot.dtype))
            for name, slot in self.slots.items()
        }

    def filled(self, tensors: Mapping[str, Tensor]) -> tuple[list[Any], dict[str, Any]]:
        """The arguments, with these tensors in their slots."""
        given = [list(self.args), dict(self.kwargs)]
        args, kwargs = replaced(given, Slot, lambda slot, path: tensors[slot.name], depth=-2)
        return args, kwargs


def _parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    names: list[str] = []
    with suppress(ValueError):  # it is written in C
        parameters = signature(function).parameters.values()
        names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return [*names, *["input"] * count][:count]


def replaced(
    thing: Any, kind: type, change: Callable[[Any, str], object], path: str = "", depth: int = 0
) -> Any:
    """`thing` with each instance of `kind` changed. What holds none is not copied.

    `change` also gets a name for the place, such as `batch_image`.
    """
    if isinstance(thing, kind):
        return change(thing, path)
    parts = _parts(thing) if depth < _MOST_NESTED else {}
    new = {key: replaced(x, kind, change, f"{path}_{key}", depth + 1) for key, x in parts.items()}
    if all(new[key] is x for key, x in parts.items()):
        return thing
    if isinstance(thing, tuple) and hasattr(thing, "_fields"):
        return tuple.__new__(type(thing), new.values())  # its own constructor may check them
    if isinstance(thing, list | tuple):
        return type(thing)(list(new.values()))
    changed = copy.copy(thing)
    if isinstance(changed, MutableMapping):
        for key, x in new.items():
            changed[key] = x
    else:
        vars(changed).update(new)
    return changed


def _parts(thing: object) -> dict[Any, Any]:
    if isinstance(thing, list | tuple):
        return dict(enumerate(thing))
    if isinstance(thing, MutableMapping):
        return dict(thing)
    if isinstance(thing, (*_NOT_LOOKED_INTO, Tensor, Slot)):
        return {}
    return dict(getattr(thing, "__dict__", {}))
