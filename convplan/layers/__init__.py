"""The kinds of layer, a file per family. Importing a family registers its kinds."""

from collections.abc import Iterator, Mapping
from importlib import import_module

from convplan.layers import activation, conv, dense, merge, norm, pool, reshape, resize
from convplan.layers.base import REGISTERED, Layer

__all__ = [
    "KINDS", "Layer", "activation", "conv", "dense", "merge", "norm", "pool", "reshape", "resize",
]  # fmt: skip

_LATER_FAMILIES = (
    "attention", "recurrent", "tensors", "products", "functions", "reductions", "axes", "indexing",
    "patches",
)  # fmt: skip
"""Imported only when they are asked for, so that a plain CNN does not wait for them."""


class _Kinds(Mapping[str, type[Layer]]):
    """Every kind's class, by the name that a spec gives as its `type`."""

    def __init__(self) -> None:
        self._known = dict(REGISTERED)
        self._is_complete = False

    def _all(self) -> dict[str, type[Layer]]:
        if not self._is_complete:
            for family in _LATER_FAMILIES:
                module = import_module(f"{__name__}.{family}").__name__
                self._known |= {n: cls for n, cls in REGISTERED.items() if cls.__module__ == module}
            self._is_complete = True
        return self._known

    def __getitem__(self, name: str) -> type[Layer]:
        return self._known.get(name) or self._all()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._all())

    def __len__(self) -> int:
        return len(self._all())


KINDS = _Kinds()
