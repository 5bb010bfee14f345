"""What the names in a spec refer to, judged by its outline so that no plan is needed."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from convplan.server.outline import Form, Item
from convplan.spec.aliases import find_kind

TENSOR_KEYS = ("from", "like", "weights_from", "outputs")
"""The keys whose values name layers."""


class PlacedItem(NamedTuple):
    """An item, and the file that it stands in."""

    path: str
    item: Item


def is_layer(item: Item) -> bool:
    location = item.location
    return len(location) > 1 and location[-2] == "layers" and isinstance(location[-1], int)


def named_key(value: Item) -> Item:
    """The key that a value belongs to, be it in a list or in a table of lent weights."""
    while value.parent and (isinstance(value.key, int) or value.parent.key == "weights_from"):
        value = value.parent
    return value


class SpecNames:
    """The blocks and layers of one file, and of those whose blocks it can use."""

    def __init__(self, path: str, outlines: Mapping[str, Item]) -> None:
        self.path = path
        self.root = outlines[path]
        self.blocks = {
            str(block.key): PlacedItem(file, block)
            for file, root in outlines.items()
            for block in root.members("blocks")
        }
        self._lower_case = {name.lower(): block for name, block in self.blocks.items()}

    def block(self, spelling: str) -> PlacedItem | None:
        return self.blocks.get(spelling) or self._lower_case.get(spelling.lower())

    def visible_from(self, key: Item) -> dict[str, PlacedItem]:
        """The inputs and layers that a key can name, in their order."""
        table = key.parent
        assert table, "a key stands in a table"
        if table.parent and table.parent.parent and is_layer(table):
            return self._local(PlacedItem(self.path, table.parent.parent), before=table)
        return self._local(PlacedItem(self.path, table))

    def inside(self, layer: PlacedItem) -> dict[str, PlacedItem]:
        """The layers of the block that a layer uses."""
        block = self.block(layer.item.word_at("type"))
        return dict(self._layers(block)) if block else {}

    def resolve(self, name: str, visible: Mapping[str, PlacedItem]) -> PlacedItem | None:
        """The layer that a path leads to. For an output or a weight, that is the layer it is of."""
        head, rest = name, ""
        while head and head not in visible:  # a layer's own name may have dots
            head = head.rpartition(".")[0]
            rest = name[len(head) + 1 :]
        if not head:
            return None
        layer = visible[head]
        copy, _, after_copy = rest.partition(".")
        if layer.item.get("repeat") and (copy == "*" or copy.isdigit()):
            rest = after_copy
        if not rest:
            return layer
        return self.resolve(rest, self.inside(layer)) or layer

    def definition(self, offset: int) -> PlacedItem | None:
        """Where the block or the layer that is named at an offset is written."""
        for item in self.root.descendants():
            if item.form is Form.SCALAR and item.has_value and item.start <= offset <= item.end:
                key = named_key(item)
                if str(key.key).lower() == "type":
                    return self.block(item.word)
                if str(key.key).lower() in TENSOR_KEYS:
                    return self.resolve(item.word, self.visible_from(key))
        return None

    def _local(self, owner: PlacedItem, before: Item | None = None) -> dict[str, PlacedItem]:
        names = dict(_inputs(owner))
        for name, layer in self._layers(owner):
            if layer.item is before:
                break
            names[name] = layer
        return names

    def _layers(self, owner: PlacedItem) -> Iterator[tuple[str, PlacedItem]]:
        """Each layer with its name, which is by default its type and a count, as in a plan."""
        layers = owner.item.members("layers")
        taken = {layer.word_at("name") for layer in layers} | dict(_inputs(owner)).keys()
        counts: dict[str, int] = {}
        for layer in layers:
            stem = self._stem(layer.word_at("type"))
            counts[stem] = counts.get(stem, 0) + 1
            name = layer.word_at("name")
            if not name:
                while f"{stem}{counts[stem]}" in taken:
                    counts[stem] += 1
                name = f"{stem}{counts[stem]}"
            yield name, PlacedItem(owner.path, layer)

    def _stem(self, spelling: str) -> str:
        if block := self.block(spelling):
            return str(block.item.key)
        if kind := find_kind(spelling):
            return kind.name
        return spelling or "layer"


def _inputs(owner: PlacedItem) -> Iterator[tuple[str, PlacedItem]]:
    """The inputs of the network or of a block. A sole one is also called `input`."""
    path, table = owner
    inputs = table.members("inputs")
    for item in inputs:
        yield item.word or str(item.key), PlacedItem(path, item)
    if len(inputs) == 1:
        yield "input", PlacedItem(path, inputs[0])
    elif not inputs:
        yield "input", PlacedItem(path, table.get("input") or table)
