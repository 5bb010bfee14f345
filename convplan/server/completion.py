"""What can be typed at the cursor: keys, types, fixed words and the names of layers."""

import re
from collections.abc import Iterable, Iterator
from inspect import cleandoc
from typing import NamedTuple

from lsprotocol import types
from lsprotocol.types import CompletionItemKind as ItemKind
from pydantic import TypeAdapter

from convplan.layers import KINDS
from convplan.lint.rules import ALL, all_rules
from convplan.server.names import TENSOR_KEYS, PlacedItem, SpecNames, is_layer, named_key
from convplan.server.outline import CURSOR, Form, Item
from convplan.server.texts import Text
from convplan.spec.aliases import KEYS, find_kind
from convplan.spec.model import FIGURES, WIRING, Block, Input, Network, TrainingTable, Variant
from convplan.spec.write import toml_value
from convplan.values import JsonSchema, ValueType, keys_of, wording

_LAYOUTS = (
    "CHW", "HWC", "NCHW", "NHWC", "CL", "LC", "NCL", "NLC", "CDHW", "DHWC", "NCDHW", "NDHWC",
    "HW", "C", "NC", "none",
)  # fmt: skip
"""The usual ones, of the many that letters can make."""
_MOST_COPIES = 100
_IDENTIFIER = re.compile(rf"\w*{CURSOR}\w*")


class Completion(NamedTuple):
    value: str | bool
    kind: ItemKind
    detail: str = ""


def with_cursor(text: Text, offset: int) -> str:
    """The text with a mark at the cursor, so that its outline has a word there."""
    return text.content[:offset] + CURSOR + text.content[offset:]


def complete(text: Text, names: SpecNames) -> list[types.CompletionItem]:
    """`names` are those of the text `with_cursor`."""
    for item in names.root.descendants():
        if CURSOR in str(item.key):
            return _keys(text, item, names)
        if CURSOR in item.written and item.word.startswith("${"):
            return _variables(text, item, names)
        if CURSOR in item.written:
            return _values(text, item, names)
    return []


def _item(choice: Completion, order: int, place: types.Range, new: str) -> types.CompletionItem:
    label = choice.value
    if not isinstance(label, str):
        label = toml_value(label)
    return types.CompletionItem(
        label=label,
        kind=choice.kind,
        detail=choice.detail or None,
        sort_text=f"{order:05}",
        text_edit=types.TextEdit(range=place, new_text=new),
    )


def _place(text: Text, start: int, end: int) -> types.Range:
    """The range of a word that holds the cursor's mark, which the editor's text has not."""
    return text.range_between(start, end - len(CURSOR))


def _keys(text: Text, item: Item, names: SpecNames) -> list[types.CompletionItem]:
    table = item.parent
    assert table, "a key stands in a table"
    if text.content[: item.key_start].rstrip(" \t")[-1:] not in "{,[.\r\n":
        return []  # a value has just ended, and a comma comes first
    is_header = item.form is not Form.SCALAR and not item.has_value
    given = {str(key).lower() for key in table.children}
    given |= {KEYS[key] for key in given if key in KEYS}
    place = _place(text, item.key_start, item.key_end)
    equals = "" if item.has_value or is_header else " = "
    return [
        _item(Completion(key, ItemKind.Property, takes), order, place, key + equals)
        for order, (key, takes) in enumerate(_key_wordings(table, names).items())
        if key.lower() not in given or is_header
    ]


def _key_wordings(table: Item, names: SpecNames) -> dict[str, str]:
    """The keys that a table can have, each with what it takes."""
    if table.key == "limits":
        return dict.fromkeys(FIGURES, 'an amount, such as "5M"')
    if table.key == "vars" and table.location[0] == "variants":
        return _vars_of(names.root)
    wordings = {}
    if is_layer(table) and (block := names.block(table.word_at("type"))):
        wordings = _vars_of(block.item)
    return wordings | {key: wording(takes) for key, takes in _key_types(table, names).items()}


def _vars_of(owner: Item) -> dict[str, str]:
    """The vars of the network or of a block, each with its default if that is short."""
    return {str(var.key): _default_of(var) for var in owner.members("vars")}


def _default_of(var: Item) -> str:
    return f"by default {var.written}" if var.written else ""


def _key_types(table: Item, names: SpecNames) -> dict[str, ValueType]:
    if is_layer(table):
        spelling = table.word_at("type")
        kind = find_kind(spelling)
        if kind is None or names.block(spelling):
            return WIRING
        own = keys_of(kind.model)
        required = [key for key, field in kind.model.model_fields.items() if field.is_required()]
        return {key: own[key] for key in [*required, *own] if key != "type"} | WIRING
    match table.location:
        case ():
            return keys_of(Network)
        case ("input",) | ("inputs", _) | ("variants", _, "input") | ("variants", _, "inputs", _):
            return keys_of(Input)
        case ("variants", _):
            return keys_of(Variant)
        case ("blocks", _):
            return keys_of(Block)
        case ("training",):
            return keys_of(TrainingTable)
    return {}


def _values(text: Text, item: Item, names: SpecNames) -> list[types.CompletionItem]:
    choices = list(_value_choices(item, names))
    quote = item.written[0]
    if quote not in "\"'":
        place = _place(text, item.start, item.end)
        return [_item(x, order, place, toml_value(x.value)) for order, x in enumerate(choices)]
    end, closing = item.end, quote
    if item.written.endswith(quote):
        end, closing = item.end - 1, ""
    place = _place(text, item.start + 1, end)
    return [
        _item(choice, order, place, _within_quotes(choice.value, quote) + closing)
        for order, choice in enumerate(choices)
        if isinstance(choice.value, str)
    ]


def _within_quotes(word: str, quote: str) -> str:
    return word if quote == "'" else toml_value(word)[1:-1]


def _value_choices(item: Item, names: SpecNames) -> Iterable[Completion]:
    key = named_key(item)
    table, name = key.parent, str(key.key).lower()
    assert table, "a key stands in a table"
    takes = _key_types(table, names)
    if name not in takes:
        name = KEYS.get(name, name)
    if name not in takes:
        return _argument_choices(table, str(key.key), names)
    if name == "type":
        return _types(table, names)
    if name in TENSOR_KEYS:
        return _tensors(item.word.partition(CURSOR)[0], names.visible_from(key), names)
    if name in ("select", "ignore"):
        return _rules()
    if name == "layout":
        return _word_choices(_LAYOUTS)
    return _word_choices(_words(TypeAdapter(takes[name]).json_schema()))


def _word_choices(words: Iterable[str | bool]) -> list[Completion]:
    return [Completion(word, ItemKind.EnumMember) for word in dict.fromkeys(words)]


def _words(schema: JsonSchema) -> Iterator[str | bool]:
    """The fixed words that a value's JSON Schema allows."""
    yield from (word for word in schema.get("enum", ()) if isinstance(word, str))
    if schema.get("type") == "boolean":
        yield from (True, False)
    for option in schema.get("anyOf", ()):
        yield from _words(option)


def _argument_choices(table: Item, key: str, names: SpecNames) -> list[Completion]:
    """For a block's argument: what the keys take that the block passes it on to."""
    block = names.block(table.word_at("type"))
    if block is None or not is_layer(table):
        return []
    words: list[str | bool] = []
    for var in block.item.members("vars"):
        if var.key == key and var.written in ("true", "false"):
            words += [True, False]
    for layer in block.item.members("layers"):
        for name, takes in _key_types(layer, names).items():
            if layer.word_at(name) == f"${{{key}}}":
                words += _words(TypeAdapter(takes).json_schema())
    return _word_choices(words)


def _types(layer: Item, names: SpecNames) -> Iterator[Completion]:
    for name, block in names.blocks.items():
        if layer not in block.item.members("layers"):  # a block may not use itself
            yield Completion(name, ItemKind.Module, block.item.word_at("description") or "a block")
    for name, model in KINDS.items():
        if not names.block(name):
            summary = cleandoc(model.__doc__ or "").partition("\n\n")[0]
            yield Completion(name, ItemKind.Class, summary.replace("\n", " "))


def _rules() -> Iterator[Completion]:
    for rule in all_rules().values():
        if rule.severity != "error":
            yield Completion(rule.name, ItemKind.EnumMember, rule.text.partition("\n")[0])
    yield Completion(ALL, ItemKind.EnumMember)


def _tensors(typed: str, visible: dict[str, PlacedItem], names: SpecNames) -> Iterator[Completion]:
    """The earlier layers, the nearest first. After a dot, also what is inside the one named."""
    outer = typed.rpartition(".")[0]
    paths = dict(reversed(visible.items()))
    if layer := names.resolve(outer, visible):
        inside = names.inside(layer)
        last = outer.rpartition(".")[2]
        if layer.item.get("repeat") and last != "*" and not last.isdigit():
            inside = dict.fromkeys(_copies(layer.item), layer)
        paths = {f"{outer}.{name}": member for name, member in inside.items()} | paths
    for path, member in paths.items():
        if "${" not in path:  # only a plan knows a name that an expression makes
            yield Completion(path, ItemKind.Reference, member.item.word_at("type") or "an input")


def _copies(layer: Item) -> list[str]:
    written = layer.word_at("repeat")
    copies = 1
    if re.fullmatch("[0-9]{1,9}", written):
        copies = int(written)
    return ["*", *map(str, range(min(copies, _MOST_COPIES)))]


def _variables(text: Text, item: Item, names: SpecNames) -> list[types.CompletionItem]:
    """In an expression: the vars of its block and of the network, and those that layers have."""
    known = _vars_of(names.root)
    if item.location[0] == "blocks" and (block := names.root.at(item.location[:2])):
        known |= _vars_of(block)
        known["block_channels"] = "the channels of the block's first input"
    if "layers" in item.location:
        known["in_channels"] = "the channels of this layer's first input"
    if (layer := named_key(item).parent) and layer.get("repeat"):
        known["index"] = "the copy's number, from 0"
    word = _IDENTIFIER.search(item.written)
    assert word, "the expression holds the cursor"
    place = _place(text, item.start + word.start(), item.start + word.end())
    return [
        _item(Completion(name, ItemKind.Variable, detail), order, place, name)
        for order, (name, detail) in enumerate(known.items())
    ]
