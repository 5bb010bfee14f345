"""Finding every use of a layer that the nested models or wrappers of a `.keras` file share."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

_ID = "shared_object_id"


def mark_first_uses(config: Any) -> None:
    """Give the first use of each shared layer the id that its later uses have.

    Keras 3 learns that a layer is shared when it meets it again. By then it has copied the first
    use's config, which so stays without the id. That use has the same class, name and settings.
    """
    layers = list(_layers(config))
    shared_names = {layer["config"]["name"] for layer in layers if _ID in layer}
    unmarked: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
    seen_ids = set()
    for layer in layers:
        if layer["config"]["name"] not in shared_names:
            continue
        twins = unmarked[_description(layer)]
        if _ID not in layer:
            twins.append(layer)
        elif str(layer[_ID]) not in seen_ids:
            seen_ids.add(str(layer[_ID]))
            if twins:
                twins.pop()[_ID] = layer[_ID]


def _layers(part: Any) -> Iterator[dict[str, Any]]:
    """The entries of the layers that have been built, in the order in which Keras wrote them."""
    match part:
        case {"config": {"name": str()} as settings, "build_config": _} if "layers" not in settings:
            yield part
    if isinstance(part, dict):
        part = list(part.values())
    if isinstance(part, list):
        for item in part:
            yield from _layers(item)


def _description(layer: dict[str, Any]) -> str:
    described = [layer.get("class_name"), _without_ids(layer["config"])]
    return json.dumps(described, sort_keys=True, default=repr)


def _without_ids(part: Any) -> Any:
    if isinstance(part, dict):
        return {key: _without_ids(value) for key, value in part.items() if key != _ID}
    if isinstance(part, list):
        return [_without_ids(item) for item in part]
    return part
