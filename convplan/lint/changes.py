"""Why a network is wrong and how to change it, as data about its graph.

Nothing here is worded, and nothing knows whether the graph came from a spec or from code.
"""

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

from convplan.geometry import Shape
from convplan.graph.nodes import Node, Value

Settings = Mapping[str, object]
"""Keys of a layer, as its kind names them."""


class Cause(Enum):
    """What the author most likely got wrong."""

    SWAPPED_AXES = auto()  # the sizes are right, and their order is not
    WRONG_AXIS = auto()  # a layer acts along another axis than was meant
    MISSING_AXIS = auto()  # a tensor lacks an axis, or an axis of size 1 does not stretch
    MISSING_LETTERS = auto()
    MISSING_FLATTEN = auto()  # a map must first become features, or a sequence
    MISSING_STRIDE = auto()
    EXCESS_STRIDE = auto()  # a branch takes its stride twice
    MISSING_UPSAMPLING = auto()
    MISSING_PROJECTION = auto()  # a shortcut needs a 1×1 convolution
    WRONG_TENSOR = auto()
    MISSING_PADDING = auto()
    MISSING_CROP = auto()
    ROUNDING = auto()  # branches round an odd size differently
    TABLE_SIZE = auto()  # a learned or constant tensor was made for another size
    INPUT_SIZE = auto()
    DECLARED_SIZE = auto()  # in_channels, in_features or expect, which only state what arrives
    WRONG_SETTING = auto()
    NEEDLESS = auto()  # a layer or a weight does nothing


class SetKeys(NamedTuple):
    """Give a layer other settings. The key `expect` stands for what is expected of its output."""

    node: Node
    values: Settings


class Insert(NamedTuple):
    """Pass one input of a layer through new layers, each given by its `type` and its keys."""

    node: Node
    position: int  # among the node's inputs
    layers: tuple[Settings, ...]
    like: int | None = None  # the node's input whose size a new crop or upsample takes


class Rewire(NamedTuple):
    """Let a layer read another tensor in place of one of its inputs."""

    node: Node
    position: int
    source: Value


class Remove(NamedTuple):
    """Take out a layer that keeps its input's shape."""

    node: Node


class SetInput(NamedTuple):
    """Give an input of the network other sizes or other letters."""

    tensor: Value
    shape: Shape


Change = SetKeys | Insert | Rewire | Remove | SetInput


class Remedy(NamedTuple):
    """Changes that belong together, and the cause that they answer."""

    cause: Cause
    changes: tuple[Change, ...]
    sizes: str = ""  # for INPUT_SIZE, those that work: "32 to 35 a side"


def setting(cause: Cause, node: Node, **values: object) -> Remedy:
    """The remedy that changes keys of one layer."""
    return Remedy(cause, (SetKeys(node, values),))


def inserting(cause: Cause, node: Node, *layers: Settings, position: int = 0) -> Remedy:
    """The remedy that puts new layers before one input of a layer."""
    return Remedy(cause, (Insert(node, position, layers),))
