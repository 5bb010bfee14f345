import json
import os
from pathlib import Path

import jsonschema
import pytest

import convplan
from convplan.spec.includes import with_includes
from convplan.spec.source import parse, read, zoo_paths

pytestmark = pytest.mark.usefixtures("convplan")

BLOCKS = """\
[blocks.unit]
vars = { filters = 4 }
layers = [
  { type = "conv", filters = "${filters}", kernel = 3 },
]
[blocks.spare]
layers = [{ type = "relu" }]
"""
NET = """\
include = ["parts/blocks.toml"]
input = { shape = [3, 8, 8], layout = "CHW" }
layers = [{ type = "unit", filters = 8 }]
"""
PARAMS = 8 * (3 * 9 + 1)


def write(**files):
    for name, text in files.items():
        path = Path(name.replace("__", "/") + ".toml")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def only_finding(path="net.toml"):
    (found,) = convplan.check(path).diagnostics
    return found


def test_blocks_come_from_a_file_beside_the_spec():
    write(a__net=NET, a__parts__blocks=BLOCKS)
    assert convplan.check("a/net.toml").diagnostics == ()
    assert convplan.plan("a/net.toml").totals.params == PARAMS


def test_a_file_that_two_others_include_is_read_once():
    write(
        net=NET.replace('"parts/blocks.toml"', '"parts/all.toml", "parts/../parts/blocks.toml"'),
        parts__all='include = ["blocks.toml"]',
        parts__blocks=BLOCKS,
    )
    assert convplan.plan("net.toml").totals.params == PARAMS


@pytest.mark.parametrize("name", [n for n in zoo_paths() if "blocks" in read(f"zoo:{n}").data])
def test_the_blocks_of_the_zoo_are_the_same_when_included(name):
    data = read(f"zoo:{name}").data
    borrowed = {key: data[key] for key in data if key != "blocks"} | {"include": [f"zoo:{name}"]}
    assert convplan.plan(borrowed).totals == convplan.plan(data).totals


def test_a_block_takes_its_own_files_var_unless_the_spec_has_one():
    blocks = "vars = { k = 3 }\n" + BLOCKS.replace("kernel = 3", 'kernel = "${k}"')
    write(net=NET, own="vars = { k = 1 }\n" + NET, parts__blocks=blocks)
    assert convplan.plan("net.toml").totals.params == PARAMS
    assert convplan.plan("own.toml").totals.params == 8 * (3 + 1)


def test_a_finding_in_a_block_names_both_files_and_its_fix_edits_the_block():
    write(net=NET, parts__blocks=BLOCKS.replace("kernel", "kernle"))
    found = only_finding()
    assert (found.path, found.line) == ("parts/blocks.toml", 4)
    assert [(place.path, place.line) for place in found.related] == [("net.toml", 3)]
    assert convplan.fix("net.toml")
    assert Path("parts/blocks.toml").read_text() == BLOCKS
    assert Path("net.toml").read_text() == NET


def test_a_fix_to_the_shapes_of_a_shared_block_is_not_safe():
    write(net=NET, parts__blocks=BLOCKS.replace("kernel = 3", "kernel = 3, in_channels = 1"))
    assert not convplan.fix("net.toml").applied
    assert convplan.fix("net.toml", unsafe=True)


@pytest.mark.parametrize("broken", ["a.toml", "c.toml"])
def test_a_fix_to_a_shared_block_breaks_no_other_spec_of_the_run(convplan, broken):
    blocks = '[blocks.head]\nlayers = [{ type = "dense", in_features = 4, units = 2 }]\n'
    spec = (
        'include = ["blocks.toml"]\ninput = { shape = [4], layout = "C" }\n'
        'layers = [{ type = "head" }]\n'
    )
    write(blocks=blocks, b=spec)
    Path(broken).write_text(spec.replace("[4]", "[5]"))
    assert convplan("check", ".", "--fix", "--unsafe-fixes").exit_code == 1
    assert Path("blocks.toml").read_text() == blocks
    Path("b.toml").write_text(spec.replace("[4]", "[5]"))
    assert convplan("check", ".", "--fix", "--unsafe-fixes").exit_code == 0


def test_a_fault_of_structure_names_both_files():
    write(net=NET, parts__blocks=BLOCKS.replace("vars", "vras"))
    found = only_finding()
    assert (found.path, found.line, found.related[0].path) == ("parts/blocks.toml", 2, "net.toml")


@pytest.mark.parametrize(
    ("blocks", "rule", "words"),
    [
        (None, "bad-include", "can't include parts/blocks.toml: no such file"),
        ('include = ["../net.toml"]\n' + BLOCKS, "bad-include", "parts/blocks.toml → net.toml"),
        ('include = ["zoo:resnet5"]\n' + BLOCKS, "bad-include", 'the zoo has no "resnet5"'),
        ("include = 3\n" + BLOCKS, "wrong-value", "include must be a list of files"),
        ("limits = {}\n" + BLOCKS, "unknown-key", 'a file of blocks has no key "limits"'),
        (BLOCKS + "oops", "syntax", "not valid TOML"),
    ],
)
def test_faults(blocks, rule, words):
    write(net=NET)
    if blocks:
        write(parts__blocks=blocks)
    found = only_finding()
    assert found.rule == rule
    assert words in found.message
    assert "net.toml" in [found.path, *(place.path for place in found.related)]


def test_a_clash_names_both_places():
    write(net=NET + '[blocks.Spare]\nlayers = [{ type = "tanh" }]', parts__blocks=BLOCKS)
    found = only_finding()
    assert (found.rule, found.path, found.line) == ("duplicate-name", "net.toml", 4)
    assert (found.related[0].path, found.related[0].line) == ("parts/blocks.toml", 6)


@pytest.mark.parametrize(
    "text",
    ["hunter2 x", 'hunter2 = "x"', 'include = ["hunter2"]', "[blocks.hunter2]", "hunter2=1\n" * 2],
)
def test_another_kind_of_file_is_refused_without_a_word_of_it(convplan, text):
    write(net=NET, parts__blocks=text)
    result = convplan("check", "net.toml")
    assert "is not a convplan file" in result.output
    assert "hunter2" not in result.output


def test_a_pipe_is_not_opened():
    write(net=NET, parts__other=BLOCKS)
    os.mkfifo("parts/blocks.toml")
    assert "not a regular file" in only_finding().message


def test_the_limit_on_size_counts_all_files():
    padding = "#" * 9 * 2**20
    write(net=NET + padding, parts__blocks=BLOCKS + padding)
    assert only_finding().rule == "too-large"


def test_check_knows_a_file_of_blocks(convplan):
    write(net=NET, parts__blocks=BLOCKS, ruff='include = ["*.py"]')
    result = convplan("check", ".", "--strict")
    assert result.exit_code == 0
    assert "parts/blocks.toml: ok" in result.output
    assert "file of blocks" in convplan("report", "parts/blocks.toml").output
    write(parts__blocks=BLOCKS.replace("relu", "rleu"))
    (found,) = json.loads(convplan("check", "parts/blocks.toml", "--format", "json").output)
    assert (found["rule"], found["line"]) == ("unknown-type", 7)


def test_unsaved_text_takes_the_place_of_a_file():
    source = with_includes(parse("net.toml", NET), lambda path: BLOCKS.encode())
    assert convplan.plan(source).totals.params == PARAMS


@pytest.mark.parametrize("expect", ["", ", expect = [8, 6, 6]"])
def test_a_fit_in_another_folder_still_opens(convplan, expect):
    net = "vars = { w = 8 }\n" + NET.replace("= 8", '= "${w}"')
    write(net=net, parts__blocks=BLOCKS.replace("kernel = 3", "kernel = 3" + expect))
    Path("out").mkdir()
    convplan("solve", "fit", "net.toml", "--vary", "w=1..5", "--maximize", "w", "-o", "out/a.toml")
    result = convplan("report", "out/a.toml", "--format", "json")
    assert json.loads(result.output)["totals"]["params"] == 5 * (3 * 9 + 1)


def test_vars_and_blocks_may_have_the_names_of_the_new_keys():
    spec = """
        input = { shape = [4], layout = "C" }
        vars = { include = 2, variants = 3 }
        layers = [{ type = "include" }, { type = "variants", include = "${include}" }]
        blocks.include.layers = [{ type = "dense", units = "${variants}" }]
        blocks.variants = { vars.include = 1, layers = [{ type = "dense", units = "${include}" }] }
    """
    assert convplan.plan(parse("net.toml", spec)).totals.params == 5 * 3 + 4 * 2


@pytest.mark.parametrize("text", [NET, BLOCKS])
def test_the_schema_takes_both_files(text):
    jsonschema.validate(parse("", text).data, convplan.schema())


def test_a_file_that_several_specs_share_is_fixed_once(convplan):
    spec = NET.replace("parts/", "")
    write(x=spec, y=spec, blocks=BLOCKS.replace("kernel", "kernle"))
    assert convplan("check", ".", "--diff").stdout.count("--- blocks.toml") == 1
    assert "kernle" in Path("blocks.toml").read_text()
    assert convplan("check", ".", "--fix").exit_code == 0
    assert Path("blocks.toml").read_text() == BLOCKS


def test_a_file_of_blocks_takes_no_input(convplan):
    write(blocks=BLOCKS)
    assert convplan("check", "blocks.toml", "--input", "3x3").exit_code == 2
