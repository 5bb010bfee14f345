"""What the first layer of a chain says about the layout of its input."""

from collections.abc import Iterable

from convplan.layers.activation import Activation
from convplan.layers.reshape import Dropout
from convplan.layers.sliding import Sliding
from convplan.spec.aliases import Kind, find_kind
from convplan.spec.layouts import SPATIAL_RANKS, Clues
from convplan.spec.source import Document


def layer_clues(layer: Document, channels_first: bool | None) -> Clues | None:
    """What a first layer says about its input; None where it leaves that to the next one."""
    kind = find_kind(str(layer["type"]))
    if kind is None:
        return Clues()
    if issubclass(kind.model, Activation | Dropout):
        return None
    keys = {kind.keys.get(key.lower(), key): value for key, value in layer.items()}
    if kind.name == "embedding":
        return Clues(token_ids=True)
    if kind.model.is_recurrent:
        return Clues(ranks=(1,))
    if kind.name == "dense":
        features = keys.get("in_features")
        if features:
            return Clues(ranks=(0,), channels=features, features=True)
        return Clues(channels=features, features=True)
    ranks = kind.ranks or _ranks(kind, [keys.get("kernel"), keys.get("stride")])
    if ranks is None and "in_channels" not in keys:
        channels_first = None  # a flatten takes any layout
    return Clues(ranks=ranks, channels=keys.get("in_channels"), channels_first=channels_first)


def _ranks(kind: Kind, settings: Iterable[object]) -> tuple[int, ...] | None:
    for value in settings:
        if isinstance(value, list):
            return (len(value),)
    if issubclass(kind.model, Sliding) or kind.name.endswith("_pool"):
        return SPATIAL_RANKS
    return None
