"""How an entry names the tensors and layers that it needs, within its own list of layers."""

from collections.abc import Callable
from typing import NamedTuple

EVERY_COPY = "*"


class Reference(NamedTuple):
    """A path such as `stage.2.conv`, in parts."""

    head: str  # an input, or an entry of the same list
    copy: str = ""  # of a repeat: its number, EVERY_COPY, or nothing for the last
    tail: str = ""  # the way from there to an output, a weight or an inner layer

    def __str__(self) -> str:
        return ".".join(part for part in self if part)


class EntryWiring(NamedTuple):
    sources: tuple[Reference, ...]
    like: Reference | None = None
    lender: Reference | None = None  # the layer or block whose weights it shares
    borrowed: tuple[tuple[str, Reference], ...] = ()  # or else, a tensor for some of its weights
    measured: tuple[Reference, ...] = ()  # what its formulas ask the sizes of

    def changed(self, change: Callable[[Reference], Reference]) -> "EntryWiring":
        def if_given(reference: Reference | None) -> Reference | None:
            return change(reference) if reference else None

        return EntryWiring(
            sources=tuple(map(change, self.sources)),
            like=if_given(self.like),
            lender=if_given(self.lender),
            borrowed=tuple((weight, change(tensor)) for weight, tensor in self.borrowed),
            measured=tuple(map(change, self.measured)),
        )
