"""One call of a Keras layer, and the means to turn it into layers of a spec.

Keras numbers axes where a spec names them. Each tensor keeps Keras's order of axes, and is
relabelled where a layer looks for the channels at the other end.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from convplan.geometry import layout_for
from convplan.interop.draft import Draft, Tensor
from convplan.interop.keras.config import Config
from convplan.interop.keras.wiring import leaves


class Unsupported(Exception):
    """No kind expresses the layer. The message, if any, says which of its settings."""


def default_layout(ndim: int, channels_first: bool) -> str:
    """For a tensor with so many axes beside the batch."""
    if not 1 <= ndim <= 4:
        raise Unsupported(f"it has {ndim} axes beside the batch, and a spec's tensors have 1 to 4")
    return layout_for(ndim, channels_first)


@dataclass
class Reading:
    draft: Draft
    channels_first: bool  # where nothing says otherwise
    is_keras_2: bool
    ids: set[Tensor] = field(default_factory=set)  # inputs that have no channel axis in Keras


@dataclass
class Site:
    reading: Reading
    name: str
    config: Config
    args: list[Any]
    kwargs: Config
    weights: Hashable  # equal for the calls that share them

    @property
    def tensors(self) -> list[Tensor]:
        return list(leaves([self.args, self.kwargs], Tensor))

    @property
    def x(self) -> Tensor:
        return self.tensors[0]

    def get(self, key: str, default: Any = None) -> Any:
        """A setting or a keyword argument."""
        value = self.kwargs.get(key, self.config.get(key))
        return default if value is None else value

    def need_unset(self, *keys: str) -> None:
        for key in keys:
            if self.get(key):
                raise Unsupported(f"it sets {key}")

    def add(self, kind: str, *sources: Tensor, role: str = "", **settings: Any) -> Tensor:
        """Add a layer under this one's name. Several are told apart by their roles."""
        name = f"{self.name}_{role}" if role else self.name
        return self.reading.draft.add(kind, name, sources, **settings)

    def learned(self, kind: str, x: Tensor, role: str = "", **settings: Any) -> Tensor:
        """Add a layer that has weights."""
        return self.add(kind, x, role=role, weights=[(self.weights, role)], **settings)

    def reshape(self, x: Tensor, sizes: Sequence[int], role: str = "") -> Tensor:
        if len(sizes) == 1 and sizes[0] in (-1, x.shape.sample.size):
            return self.add("flatten", x, role=role)
        layout = default_layout(len(sizes), self.reading.channels_first)
        return self.add("reshape", x, role=role, shape=sizes, layout=layout if sizes[1:] else None)

    def labelled(self, x: Tensor, channels_first: bool) -> Tensor:
        """The same values in the same order, with the channels at the wanted end."""
        if not x.shape.spatial_rank or x.shape.channels_first == channels_first:
            return x
        sizes = x.shape.sample.dims
        layout = default_layout(len(sizes), channels_first)
        return self.add("reshape", x, role="layout", shape=sizes, layout=layout)

    def as_map(self, rank: int) -> Tensor:
        """The input of a layer that has so many spatial axes and a `data_format`."""
        if self.x.sound and self.x.shape.spatial_rank != rank:
            raise Unsupported(f"it is {rank}D, but gets {self.x.shape} ({self.x.shape.layout})")
        return self.labelled(self.x, self.get("data_format") == "channels_first")

    def position(self, axis: int | list[int], x: Tensor) -> int:
        """Where one of Keras's axes stands among those beside the batch."""
        if isinstance(axis, list):
            if len(axis) != 1:
                raise Unsupported("it acts on several axes at once")
            axis = axis[0]
        ndim = x.shape.spatial_rank + 1
        position = axis + ndim if axis < 0 else axis - 1
        if 0 <= position < ndim:
            return position
        if not x.sound:  # its shape is a stand-in, and the cause is reported
            return ndim - 1
        raise Unsupported(
            "it acts on the batch axis" if position == -1 else f"it has no axis {axis}"
        )

    def letter(self, axis: int | list[int], x: Tensor) -> str:
        return x.shape.sample.layout[self.position(axis, x)]

    def channels_at(self, axis: int | list[int]) -> Tensor:
        """The input, with that axis as its channels."""
        position = self.position(axis, self.x)
        if position not in (0, self.x.shape.spatial_rank):
            raise Unsupported("it acts on an axis between others")
        return self.labelled(self.x, position == 0)
