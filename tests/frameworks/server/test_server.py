"""The language server on specs, driven as an editor drives it."""

import pytest
import pytest_asyncio

from tests.frameworks.editor import started
from tests.helpers import ROOT

pytestmark = pytest.mark.asyncio(loop_scope="module")

NET = """\
input = { shape = [3, 32, 32], layout = "CHW" }
layers = [
  { type = "conv", name = "stem", filters = 8, kernel = 5, activation = "relu" },
  { type = "down", name = "stage", repeat = 2 },
  { type = "flatten" },
  { type = "dense", units = 10 },
]

[blocks.down]
vars = { act = "relu" }
layers = [
  { type = "conv", name = "main", filters = 4, kernel = 3, padding = 1, activation = "${act}" },
  { type = "max_pool", kernel = 2 },
]
"""
SHAPES = {
    2: "8×28×28",
    3: "4×7×7",
    4: "196",
    5: "10",
    11: "4×28×28 | 4×14×14",
    12: "4×14×14 | 4×7×7",
}
TABLES = """\
[input]
shape = [3, 32, 32]
layout = "CHW"

[[layers]]
type = "conv"
name = "stem"
filters = 8
kernel = 5

[[layers]]
type = "max_pool"
kernel = 2
"""
HEAD = 'input = { shape = [3, 32, 32], layout = "CHW" }\n'


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared(tmp_path_factory):
    async with started(tmp_path_factory.mktemp("editor")) as editor:
        yield editor


@pytest.fixture
def editor(shared, tmp_path):
    """One server serves all the tests, each in its own folder."""
    shared.folder = tmp_path
    return shared


async def test_findings_come_and_go_as_one_types(editor):
    editor.open("net.toml", NET)
    assert await editor.findings("net.toml") == []
    editor.change("net.toml", NET.replace("units = 10", "units = 10, in_features = 100"))
    (finding,) = await editor.findings("net.toml")
    assert editor.between("net.toml", finding.range) == "100"
    assert "196" in finding.message
    (action, *_) = await editor.actions("net.toml", finding.range)
    fixed = editor.edited("net.toml", action.edit.changes[editor.uri("net.toml")])
    assert fixed == NET.replace("units = 10", "units = 10, in_features = 196")
    editor.change("net.toml", fixed)
    assert await editor.findings("net.toml") == []


async def test_a_finding_in_a_block_points_to_the_use(editor):
    editor.open("net.toml", NET.replace("repeat = 2", "repeat = 5"))
    (finding,) = [x for x in await editor.findings("net.toml") if x.code == "empty-output"]
    assert finding.range.start.line == 12
    assert 3 in [place.location.range.start.line for place in finding.related_information]


async def test_closing_a_file_clears_its_findings(editor):
    editor.open("net.toml", NET.replace("flatten", "flaten"))
    assert await editor.rules("net.toml") == ["unknown-type"]
    editor.close("net.toml")
    assert await editor.findings("net.toml") == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
async def test_positions_after_wide_characters(tmp_path, encoding):
    layers = (
        'layers = [{ name = "😀卷积\u2028é", type = "conv", filters = 8, kernel = 5 },',
        '{ name = "🧪池", type = "max_pol", kernel = 2 },',
        '{ name = "𠮷", type = "relu", from = "😀卷积\u2028é" }]',
    )
    async with started(tmp_path, encoding) as editor:
        for start, end, gap in [("", "\n", "\n"), ("\ufeff", "\r\n", " "), ("", "\r\n", "\r\n")]:
            text = start + gap.join(layers) + end + HEAD.replace("\n", end)
            editor.open("net.toml", text)
            (finding,) = await editor.findings("net.toml")
            assert editor.between("net.toml", finding.range) == '"max_pol"'
            (action, *_) = await editor.actions("net.toml", finding.range)
            fixed = editor.edited("net.toml", action.edit.changes[editor.uri("net.toml")])
            assert fixed == text.replace("max_pol", "max_pool")
            (hint, _) = await editor.hints("net.toml")
            assert text[: editor.offset("net.toml", hint.position)].endswith("kernel = 5 },")
            assert "(relu)" in await editor.hover("net.toml", '{ name = "𠮷"')
            target = await editor.definition("net.toml", 'from = "😀')
            assert target.range.start == editor.position_of("net.toml", '"😀')
            offered = await editor.completions("net.toml", text.replace("max_pol", "max_‸pol"))
            assert offered["max_pool"] == fixed


async def test_shapes_of_layers_blocks_and_repeats(editor):
    editor.open("net.toml", NET)
    assert await editor.labels("net.toml") == SHAPES
    editor.open("tables.toml", TABLES)
    assert await editor.labels("tables.toml") == {5: "8×28×28", 11: "8×14×14"}


async def test_every_bundled_spec_has_shapes_and_no_finding(editor):
    for path in (ROOT / "specs").glob("*.toml"):
        editor.open(path.name, path.read_text("utf-8"))
        assert await editor.findings(path.name) == []
        assert await editor.hints(path.name)


async def test_hover_has_the_figures_and_the_formula(editor):
    editor.open("net.toml", NET)
    hover = await editor.hover("net.toml", '"stem"')
    assert f"parameters: {8 * (3 * 25 + 1)}" in hover
    assert f"MACs: {8 * 28 * 28 * 3 * 25:,}" in hover
    assert "receptive field: 5" in hover
    assert "⌊(32 + 0 − 5) / 1⌋ + 1 = 28" in hover
    stage = await editor.hover("net.toml", '"stage"')
    assert f"parameters: {4 * (8 * 9 + 1) + 4 * (4 * 9 + 1)}" in stage
    assert "stage.0.main\n  H, W: ⌊" in stage
    assert await editor.hover("net.toml", "[blocks") is None


async def test_a_name_stays_text_in_a_hover(editor):
    editor.open("net.toml", NET.replace("stem", r"\n````\n![x](y) <b>"))
    first, *inside, last = (await editor.hover("net.toml", "filters = 8")).split("\n")
    assert (first, last) == ("`````text", "`````")
    assert inside[0].startswith(r"\n````\n![x](y) <b> (conv")


async def test_shapes_stay_at_their_lines_while_the_toml_is_half_typed(editor):
    editor.open("net.toml", NET)
    await editor.findings("net.toml")
    half = "# a note\n" + NET.replace(
        '  { type = "flatten"', '  { type = "dr\n  { type = "flatten"'
    )
    editor.change("net.toml", half)
    assert await editor.rules("net.toml") == ["syntax"]
    moved = {line + (1 if line < 4 else 2): label for line, label in SHAPES.items()}
    assert await editor.labels("net.toml") == moved
    assert "before your latest edits" in await editor.hover("net.toml", '"dense"')

    editor.change("net.toml", NET.replace("units = 10 },", "units = \n  { ty"))
    assert (await editor.labels("net.toml"))[5] == "10"
    editor.change("net.toml", NET.replace("units = 10 },", "units = "))
    assert await editor.labels("net.toml") == SHAPES
    editor.change("net.toml", NET.replace('  { type = "flatten" },\n', "") + "[")
    kept = {line - (line > 4): label for line, label in SHAPES.items() if line != 4}
    assert await editor.labels("net.toml") == kept


async def test_shapes_stay_while_a_table_is_half_typed(editor):
    editor.open("net.toml", TABLES)
    await editor.findings("net.toml")
    editor.change("net.toml", TABLES.replace("[[layers]]", '[[layers]]\ntype = "\n\n[[layers]]', 1))
    assert await editor.labels("net.toml") == {8: "8×28×28", 14: "8×14×14"}


async def test_only_a_shape_error_takes_the_later_shapes_away(editor):
    editor.open("net.toml", NET)
    await editor.findings("net.toml")
    editor.change("net.toml", NET.replace('{ type = "dense"', '{ type = "" },\n{ type = "dense"'))
    labels = await editor.labels("net.toml")
    assert (labels[4], labels.get(5), labels[6]) == ("196", None, "10?")
    editor.change("net.toml", NET.replace("kernel = 5", "kernel = 50"))
    assert await editor.labels("net.toml") == {}


@pytest.mark.parametrize(
    ("typed", "label", "result"),
    [
        ('{ type = "co‸', "conv", '{ type = "conv"'),
        ('{ type = "co‸nx" },', "conv", '{ type = "conv" },'),
        ('{ type = "‸, name = "x" },', "down", '{ type = "down", name = "x" },'),
        ("{ type = ‸ },", "attention", '{ type = "attention" },'),
        ("{ ‸", "type", "{ type = "),
        ('{ type = "Conv2d", fil‸ },', "filters", '{ type = "Conv2d", filters =  },'),
        ('{ ker‸ = 3, type = "conv" },', "kernel", '{ kernel = 3, type = "conv" },'),
        ('{ type = "down", ‸', "act", '{ type = "down", act = '),
        ('{ type = "down", act = "‸" },', "gelu", '{ type = "down", act = "gelu" },'),
        ("{ type = 'conv', padding = '‸", "same", "{ type = 'conv', padding = 'same'"),
        ('{ type = "conv", use_bias = f‸', "false", '{ type = "conv", use_bias = false'),
        ('{ ignore = ["‸"]', "cancelled-bias", '{ ignore = ["cancelled-bias"]'),
        ('{ from = ["stem", "‸ },', "stage", '{ from = ["stem", "stage" },'),
        ('{ from = "stage.‸" },', "stage.*", '{ from = "stage.*" },'),
        ('{ from = "stage.1.‸', "stage.1.max_pool1", '{ from = "stage.1.max_pool1"'),
        ('{ units = "${2 * in‸}" },', "in_channels", '{ units = "${2 * in_channels}" },'),
    ],
)
async def test_completion_in_a_half_typed_inline_table(editor, typed, label, result):
    def with_line(line):
        return NET.replace('  { type = "flatten"', f'  {line}\n  {{ type = "flatten"')

    offered = await editor.completions("net.toml", with_line(typed))
    assert offered[label] == with_line(result)


@pytest.mark.parametrize(
    ("typed", "label", "result"),
    [
        ("str‸", "stride", "stride = "),
        ("‸", "ceil_mode", "ceil_mode = "),
        ('from = "‸', "stem", 'from = "stem"'),
        ('[[layers]]\ntype = "de‸', "dense", '[[layers]]\ntype = "dense"'),
        ("[variants.big]\nva‸", "vars", "[variants.big]\nvars = "),
        ("[lim‸]", "limits", "[limits]"),
        ("[limits]\npa‸", "params", "[limits]\nparams = "),
    ],
)
async def test_completion_below_a_header(editor, typed, label, result):
    offered = await editor.completions("net.toml", TABLES + typed)
    assert offered[label] == TABLES + result


async def test_completion_offers_only_what_fits(editor):
    names = await editor.completions("a.toml", NET.replace('"dense",', '"dense", from = "‸",'))
    assert list(names) == ["flatten1", "stage", "stem", "input"]
    names = await editor.completions("b.toml", NET.replace("kernel = 2", 'from = "‸'))
    assert list(names) == ["main", "input"]
    keys = await editor.completions("c.toml", NET.replace("units = 10", "out_features = 10, ‸"))
    assert "bias" in keys
    assert not keys.keys() & {"type", "units", "kernel"}
    assert await editor.completions("d.toml", NET + '# type = "‸') == {}
    assert await editor.completions("e.toml", NET.replace('"flatten"', '"flatten"‸')) == {}
    assert "conv" in await editor.completions("new.toml", 'layers = [{ type = "‸')


async def test_definitions(editor):
    sources = 'from = ["stem", "stage.0.main", "stage.*.max_pool1", "flatten1", "input", "none"]'
    editor.open("net.toml", NET.replace("units = 10", sources) + "half = [")

    async def line(words):
        target = await editor.definition("net.toml", words)
        return target and target.range.start.line

    assert await line('type = "down') == 8
    assert await line('["stem') == 2
    assert await line("stage.0.main") == 11
    assert await line("max_pool1") == 12
    assert await line("flatten1") == 4
    assert await line(', "input') == 0
    assert await line('"none') is None
    assert await line('"dense') is None


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", '[project]\nname = "x"\n‸\n[tool.other]\nlayers = ["a", "b"]\n'),
        ("Cargo.toml", '[package]\nname = "x"\nversion = "‸\n'),
        ("map.toml", 'zoom = 3\n[[layers]]\ntype = "‸tiles"\n'),
    ],
)
async def test_other_toml_files_get_nothing(editor, name, text):
    assert await editor.completions(name, text) == {}
    assert await editor.hints(name) == []
    assert await editor.actions(name) == []
    assert editor.uri(name) not in editor.client.diagnostics


INCLUDER = 'include = ["parts/blocks.toml"]\n' + NET.partition("[blocks")[0]
BLOCKS = NET[NET.index("[blocks") :]


async def test_a_fault_in_an_included_block_shows_in_both_files(editor):
    editor.write("parts/blocks.toml", BLOCKS.replace("kernel = 2", "kernel = 2, strid = 2"))
    editor.open("net.toml", INCLUDER)
    (here,) = await editor.findings("net.toml")
    (there,) = await editor.findings("parts/blocks.toml")
    assert editor.between("parts/blocks.toml", there.range) == "strid"
    assert here.range.start.line == 4
    assert here.related_information[0].location.uri == editor.uri("parts/blocks.toml")
    assert there.related_information[0].location.uri == editor.uri("net.toml")
    (action, *_) = await editor.actions("net.toml", here.range)
    edits = action.edit.changes[editor.uri("parts/blocks.toml")]
    assert "stride = 2" in editor.edited("parts/blocks.toml", edits)
    editor.close("net.toml")
    assert await editor.findings("parts/blocks.toml") == []


async def test_a_spec_follows_the_unsaved_text_of_what_it_includes(editor):
    editor.write("parts/blocks.toml", BLOCKS)
    editor.open("net.toml", INCLUDER)
    editor.open("parts/blocks.toml", BLOCKS)
    assert await editor.labels("parts/blocks.toml") == {3: SHAPES[11], 4: SHAPES[12]}
    refreshes = editor.refreshes
    editor.change("parts/blocks.toml", BLOCKS.replace("filters = 4", "filters = 5"))
    assert (await editor.labels("net.toml"))[4] == "5×7×7"
    assert editor.refreshes > refreshes
    editor.change("parts/blocks.toml", BLOCKS.replace("kernel = 2", "kernel = 14"))
    assert "empty-output" in await editor.rules("net.toml")
    editor.close("parts/blocks.toml")
    assert (await editor.labels("net.toml"))[4] == "4×7×7"
    assert await editor.findings("net.toml") == []


async def test_an_included_file_that_appears_on_disk_is_seen(editor):
    editor.open("net.toml", INCLUDER)
    assert await editor.rules("net.toml") == ["bad-include"]
    assert editor.registered == ["workspace/didChangeWatchedFiles"]
    editor.write_outside("parts/blocks.toml", BLOCKS)
    assert await editor.findings("net.toml") == []


async def test_definitions_and_completion_across_files(editor):
    editor.write("parts/blocks.toml", BLOCKS)
    text = INCLUDER.replace("units = 10", 'from = "stage.1.main"')
    assert "down" in await editor.completions("net.toml", text.replace('"flatten"', '"‸'))
    for words, name in [('type = "down', "down"), ("stage.1.main", '"main"')]:
        target = await editor.definition("net.toml", words)
        assert target.uri == editor.uri("parts/blocks.toml")
        assert editor.between("parts/blocks.toml", target.range) == name


async def test_the_configuration_is_honoured_and_followed(editor):
    editor.write("pyproject.toml", '[tool.convplan]\nlimits = { params = "1k" }\n')
    editor.open("net.toml", NET)
    assert await editor.rules("net.toml") == ["over-limit"]
    editor.write_outside("pyproject.toml", "[tool.convplan]\nignor = []\n")
    assert await editor.rules("net.toml") == ["unknown-key"]
    assert await editor.rules("pyproject.toml") == ["unknown-key"]
    editor.write_outside("pyproject.toml", '[tool.convplan]\nexclude = ["net.toml"]\n')
    assert await editor.findings("net.toml") == await editor.findings("pyproject.toml") == []
    assert await editor.hints("net.toml") == []


async def test_variants_are_checked(editor):
    variant = '[variants.small]\ninput = { shape = [3, 6, 6], layout = "CHW" }\n'
    editor.open("net.toml", NET + variant)
    (finding,) = await editor.findings("net.toml")
    assert 'variant "small"' in finding.message
    assert await editor.labels("net.toml") == SHAPES
