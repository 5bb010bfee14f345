"""The reader of half-typed TOML, against a real parser and against a real plan."""

import pytest
import tomli
from hypothesis import given, settings
from hypothesis import strategies as st
from pygls.workspace import PositionCodec

import convplan
from convplan.server.completion import complete, with_cursor
from convplan.server.names import PlacedItem, SpecNames
from convplan.server.outline import Form, read_outline
from convplan.server.texts import Text
from tests.helpers import ROOT

SPECS = sorted((ROOT / "specs").glob("*.toml"))
AWKWARD = '''\
"a.b" = { 'c d'.e = [[1, 2], [3]], f = "\\"}, # ]" }  # [x]
text = """
[[layers]]
"""
shape = [
[1, 2],
[true],
]
inline = {
  a = "",  # one
  b = 'x',
}
[[blocks.x.layers]]
type = "conv"
[[ blocks . x . layers ]]
[blocks.x.layers.weights_from]
kernel = "\\u00e9"
'''


def plain(item, text):
    if item.form is Form.SCALAR:
        return tomli.loads(f"value = {text[item.start : item.end]}")["value"]
    if item.form is Form.LIST:
        return [plain(child, text) for child in item.children.values()]
    return {key: plain(child, text) for key, child in item.children.items()}


def test_whole_toml_is_read_as_a_parser_reads_it():
    for text in [AWKWARD, *(path.read_text("utf-8") for path in SPECS)]:
        assert plain(read_outline(text), text) == tomli.loads(text)


@pytest.mark.parametrize("path", SPECS, ids=lambda path: path.stem)
def test_every_layer_of_a_plan_is_found_by_its_name(path):
    root = read_outline(path.read_text("utf-8"))
    names = SpecNames("spec", {"spec": root})
    visible = names.visible_from(root.get("layers"))
    for node in convplan.plan(path).graph.nodes:
        uses = [root.at(use.location) for use in node.scope.uses]
        table = root.at(node.origin.location)
        if not any("${" in x.word_at("type") + x.word_at("name") for x in [table, *uses]):
            assert names.resolve(node.name, visible) == PlacedItem("spec", table)


@settings(max_examples=200)
@given(st.data())
def test_completion_replaces_text_only_at_the_cursor_however_broken_the_spec(data):
    whole = (ROOT / "specs" / "resnet50.toml").read_text("utf-8") + AWKWARD
    at = data.draw(st.integers(0, len(whole)))
    typed = data.draw(st.text("\"'[]{},.=# \n\\a$", max_size=6))
    text = Text(whole[:at] + typed + whole[at + data.draw(st.integers(0, 40)) :], PositionCodec())
    cursor = at + len(typed)
    names = SpecNames("spec", {"spec": read_outline(with_cursor(text, cursor))})
    for item in complete(text, names):
        place = item.text_edit.range
        assert place.start <= text.position_at(cursor) <= place.end
        assert place.start.line == place.end.line


def test_nesting_without_end_is_read():
    for opening in ("[", "{ a = ", "b."):
        assert "a" in read_outline(f"a = {opening * 5000}\n{opening * 5000}").children
